//! Schema changes in the modes that have no history, where the catalog is compared by column id.

use super::support::*;
use crate::harness::{Fixture, Query, assert_holds};

const TABLES: [&str; 3] = [TRACKED, MARKED, REFRESHED];

fn applying(tables: &[&str]) -> Fixture {
    let f = items(tables);
    f.file.set(APPLY);
    f.run("source --once");
    f
}

#[test]
fn each_change_to_a_column_is_announced_and_no_value_is_lost() {
    let f = applying(&TABLES);
    // Neither a default nor a conversion touches a row's version, so only a reload brings their values.
    let steps = [
        ("ADD_COLUMN", "ALTER TABLE $t ADD n int NOT NULL CONSTRAINT [$t default] DEFAULT 7"),
        ("RENAME_COLUMN", "EXEC sp_rename '$t.v', 'w', 'COLUMN'; UPDATE $t SET w = 'c' WHERE id = 1"),
        (
            "ALTER_COLUMN",
            "ALTER TABLE $t DROP CONSTRAINT [$t default]; ALTER TABLE $t ALTER COLUMN n decimal(5,2) NOT NULL",
        ),
        ("ALTER_COLUMN", "ALTER TABLE $t ALTER COLUMN n decimal(5,2) NULL; INSERT $t (id) VALUES (3)"),
    ];
    for (_, change) in steps {
        each(&f, &TABLES, change);
        f.run("source --once");
    }
    f.run("sink --once");
    assert_all_same(&f, &TABLES);

    each(&f, &TABLES, "ALTER TABLE $t DROP COLUMN w; INSERT $t (id) VALUES (4)");
    f.run("run --once");
    for table in TABLES {
        assert_eq!(ddl_kinds(&f, table), [&steps.map(|(kind, _)| kind)[..], &["DROP_COLUMN"]].concat(), "{table}");
        f.assert_same(table);
    }
    assert_eq!(live(&f, TRACKED, "id, w"), ["1|c", "2|b", "3|NULL", "4|NULL"]);
}

#[test]
fn a_column_dropped_and_added_under_its_old_name_is_a_new_column() {
    let f = applying(&TABLES);
    each(&f, &TABLES, "ALTER TABLE $t DROP COLUMN v; ALTER TABLE $t ADD v varchar(9)");
    f.run("run --once");
    for table in TABLES {
        let mut kinds = ddl_kinds(&f, table);
        kinds.sort();
        assert_eq!(kinds, ["ADD_COLUMN", "DROP_COLUMN"], "{table}");
        f.assert_same(table);
    }
}

#[test]
fn a_rule_holds_the_sink_exactly_at_a_change_that_a_running_source_finds() {
    let f = items(&TABLES);
    [TRACKED, MARKED].iter().for_each(|table| f.file.table(table, "interval = '50ms'"));
    f.file.set("sink.ddl = ['DDL INCLUDE ALL EVENTACTIONS (REPORT, SUSPEND)']");
    let mut service = f.start("run");
    TABLES.iter().for_each(|table| f.wait_until_same(table));
    each(&f, &TABLES, "ALTER TABLE $t ADD note int");
    each(&f, &TABLES, "UPDATE $t SET v = 'after', note = 1");
    f.run("snapshot dbo.refreshed");
    for table in TABLES {
        service.wait_for_log(&format!("tailrace ddl apply {table}"));
        assert_eq!(live(&f, table, "id, v"), ["1|a", "2|b"], "{table}");
        f.run(&format!("ddl apply {table}"));
    }
    TABLES.iter().for_each(|table| f.wait_until_same(table));
    assert_holds(&service.stop().stderr, &["note", "ADD COLUMN"]);
}

#[test]
fn rows_merge_on_a_changed_key() {
    let f = Fixture::new();
    for table in TABLES {
        create(&f, &[table], &format!("id int CONSTRAINT [{table} key] PRIMARY KEY, v int NOT NULL"));
    }
    f.file.set(APPLY);
    each(&f, &TABLES, "INSERT $t (id, v) VALUES (1, 10), (2, 20)");
    f.run("source --once");
    f.source.execute("ALTER TABLE tracked DISABLE CHANGE_TRACKING");
    each(&f, &TABLES, "ALTER TABLE $t DROP CONSTRAINT [$t key]; ALTER TABLE $t ADD PRIMARY KEY (v)");
    track(&f.source, TRACKED);
    f.run("source --once");
    each(&f, &TABLES, "UPDATE $t SET id = 1");
    f.run("run --once");
    for table in TABLES {
        assert!(ddl_kinds(&f, table).contains(&"KEY".to_owned()), "{table}");
        f.assert_same(table);
    }
}

#[test]
fn a_renamed_or_dropped_table_is_announced_and_its_target_kept() {
    let dropped = ["dbo.tracked_dropped", "dbo.marked_dropped", "dbo.refreshed_dropped"];
    let f = applying(&[TABLES, dropped].concat());
    f.file.set("tables = []");
    for (pattern, mode) in [("dbo.tracked*", ""), ("dbo.marked*", "watermark = 'rv'"), ("dbo.refreshed*", FULL_REFRESH)]
    {
        f.file.table(pattern, mode);
    }
    each(&f, &dropped, "DROP TABLE $t");
    for table in TABLES {
        let renamed = table.replace("dbo.", "renamed_");
        f.source.execute(&format!("EXEC sp_rename '{table}', '{renamed}'; UPDATE {renamed} SET v = 'c' WHERE id = 1"));
    }
    f.run("run --once");
    for (renamed, dropped) in TABLES.into_iter().zip(dropped) {
        assert_eq!([renamed, dropped].map(|table| ddl_kinds(&f, table)), [["RENAME"], ["DROP"]], "{renamed}");
        assert_eq!(live(&f, renamed, "id, v"), ["1|c", "2|b"], "{renamed}");
        assert_eq!(live(&f, dropped, "id, v"), ["1|a", "2|b"], "{dropped}");
    }
}

#[test]
fn a_recreated_table_replaces_the_rows_of_the_old_one() {
    let f = applying(&TABLES);
    each(&f, &TABLES, "DROP TABLE $t");
    create(&f, &TABLES, "n int, v varchar(9), id int PRIMARY KEY");
    each(&f, &TABLES, "INSERT $t (id, v, n) VALUES (2, 'new', 5)");
    f.run("run --once");
    for table in TABLES {
        f.assert_same(table);
        assert!(ddl_kinds(&f, table).contains(&"ADD_COLUMN".to_owned()), "{table}");
    }
}

#[test]
fn a_truncate_reaches_the_target_under_a_watermark_and_a_refresh() {
    let numbered = "dbo.marked_by_identity";
    let f = items(&[MARKED, REFRESHED]);
    create(&f, &[numbered], "id int IDENTITY PRIMARY KEY, v varchar(9)");
    f.file.table(numbered, "watermark = 'id'\noverlap = 0");
    f.source.execute("INSERT marked_by_identity (v) VALUES ('a'), ('b'), ('c')");
    f.run("source --once");
    each(&f, &[MARKED, REFRESHED, numbered], "TRUNCATE TABLE $t");
    // The identity starts again, below the watermark.
    f.source.execute("INSERT marked_by_identity (v) VALUES ('new')");
    f.run("run --once");
    assert_all_same(&f, &[MARKED, REFRESHED, numbered]);
    assert_eq!(ddl_kinds(&f, MARKED), ["TRUNCATE"]);
}

#[test]
fn a_view_or_query_that_gains_a_column_is_announced_too() {
    let f = items(&[REFRESHED]);
    f.source.execute("CREATE VIEW dbo.seen AS SELECT id, v FROM refreshed");
    f.file.table("dbo.seen", FULL_REFRESH);
    f.file.table("dbo.asked", &format!("{FULL_REFRESH}\nquery = 'SELECT id, v FROM refreshed'"));
    f.file.set(APPLY);
    f.run("source --once");
    // In the middle, where going by position would take it for a renamed and retyped `v`.
    let wider = "SELECT id, id * 2 AS twice, v FROM refreshed";
    f.source.execute("DROP VIEW seen");
    f.source.execute(&format!("CREATE VIEW dbo.seen AS {wider}"));
    f.file.table("dbo.asked", &format!("query = '{wider}'"));
    f.run("run --once");
    assert_eq!(ddl_kinds(&f, "dbo.asked"), ["ADD_COLUMN"]);
    for table in ["dbo.seen", "dbo.asked"] {
        assert_eq!(live(&f, table, "id, twice, v"), ["1|2|a", "2|4|b"], "{table}");
    }
}
