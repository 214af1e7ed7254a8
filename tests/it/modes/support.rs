//! Tables for each mode. A table's name says how it is read.

use crate::harness::{Event, Fixture, Query, Source, spell, target_name};

pub const CAPTURED: &str = "dbo.captured";
pub const NET: &str = "dbo.net";
pub const TRACKED: &str = "dbo.tracked";
pub const MARKED: &str = "dbo.marked";
pub const REFRESHED: &str = "dbo.refreshed";
pub const EVERY_MODE: [&str; 5] = [CAPTURED, NET, TRACKED, MARKED, REFRESHED];

pub const ITEM: &str = "id int PRIMARY KEY, v varchar(9)";
pub const TWO_ITEMS: &str = "INSERT $t (id, v) VALUES (1, 'a'), (2, 'b')";
pub const APPLY: &str = "sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (REPORT, APPLY)']";
pub const FULL_REFRESH: &str = "mode = 'full_refresh'";

/// Creates each table in the mode of the constant that its name starts with. Those under a watermark also get the
/// column `rv`.
#[track_caller]
pub fn create(f: &Fixture, tables: &[&str], columns: &str) {
    for table in tables {
        let mode = EVERY_MODE.into_iter().find(|mode| table.starts_with(mode)).expect("a name that says its mode");
        let more = if mode == MARKED { ", rv rowversion" } else { "" };
        f.source.execute(&format!("CREATE TABLE {table} ({columns}{more})"));
        match mode {
            CAPTURED => f.source.capture(table, ""),
            NET => {
                f.source.capture(table, ", @supports_net_changes = 1");
                f.file.table(table, "changes = 'net'");
            }
            TRACKED => track(&f.source, table),
            MARKED => f.file.table(table, "watermark = 'rv'"),
            _ => f.file.table(table, FULL_REFRESH),
        }
    }
}

/// A fixture whose tables hold [`TWO_ITEMS`].
#[track_caller]
pub fn items(tables: &[&str]) -> Fixture {
    let f = Fixture::new();
    create(&f, tables, ITEM);
    each(&f, tables, TWO_ITEMS);
    f
}

#[track_caller]
pub fn track(source: &Source, table: &str) {
    source.execute(&format!(
        "IF CHANGE_TRACKING_CURRENT_VERSION() IS NULL ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON; \
         ALTER TABLE {table} ENABLE CHANGE_TRACKING"
    ));
}

/// Runs the statements for each table, with its name in place of `$t`.
#[track_caller]
pub fn each(f: &Fixture, tables: &[&str], sql: &str) {
    for table in tables {
        f.source.execute(&sql.replace("$t", table));
    }
}

#[track_caller]
pub fn set_option(f: &Fixture, option: &str) {
    f.source.execute(&format!("ALTER DATABASE CURRENT SET {option}"));
}

/// Changes a setting of mssql-sim, for what no real statement can arrange.
#[track_caller]
pub fn steer(f: &Fixture, setting: &str, value: &str) {
    f.source.execute(&format!("EXEC sim.configure '{setting}', '{value}'"));
}

#[track_caller]
pub fn assert_all_same(f: &Fixture, tables: &[&str]) {
    for table in tables {
        f.assert_same(table);
    }
}

/// These columns of the target's rows that are not deleted, sorted as text.
#[track_caller]
pub fn live(f: &Fixture, table: &str, columns: &str) -> Vec<String> {
    let mut rows = f.target.rows(&format!("SELECT {columns} FROM {} WHERE NOT _TR_DELETED", target_name(table)));
    rows.sort();
    rows
}

/// The events after the snapshots, sorted as text, since only those of one key have an order.
pub fn streamed(f: &Fixture, table: &str, describe: impl Fn(&Event) -> String) -> Vec<String> {
    let mut events: Vec<String> = f.events(table).iter().filter(|event| event.op() != "r").map(describe).collect();
    events.sort();
    events
}

/// The kinds of each of a table's DDL events, such as `ADD_COLUMN`.
pub fn ddl_kinds(f: &Fixture, table: &str) -> Vec<String> {
    let events = f.control(table);
    let kinds = events.iter().filter_map(|event| event["ddl"]["changes"].as_array()).flatten();
    kinds.map(spell).collect()
}

/// How many times a table has been read to its end.
pub fn loads(f: &Fixture, table: &str) -> usize {
    f.control(table).iter().filter(|event| event["kind"] == "SNAPSHOT_END").count()
}

/// The lines of a report that are about one table: from the first that names it to the next that names another.
#[track_caller]
pub fn about(report: &str, table: &str) -> String {
    let mut inside = false;
    let mut is_about = |line: &&str| {
        if line.contains("dbo.") {
            inside = line.contains(table);
        }
        inside
    };
    report.lines().filter(&mut is_about).collect::<Vec<_>>().join("\n")
}
