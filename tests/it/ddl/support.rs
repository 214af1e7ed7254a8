//! What the schema-change tests share.

use serde_json::Value as Json;

use crate::harness::{Fixture, Query, spell, target_name, wait_until};

pub const APPLY: &str = "DDL INCLUDE ALL EVENTACTIONS (APPLY)";
pub const IGNORE: &str = "DDL INCLUDE ALL EVENTACTIONS (IGNORE)";
pub const SUSPEND: &str = "DDL INCLUDE OPTYPE (ALTER, DROP, RENAME) EVENTACTIONS (REPORT, SUSPEND)";

/// The columns of [`crate::harness::Source::create_items`], as [`Fixture::picture`] shows them.
pub const ITEM: &str = "ID, V VARCHAR";

impl Fixture {
    /// With these item tables in Kafka.
    pub(super) fn published(tables: &[&str]) -> Fixture {
        let f = Fixture::with_items(tables);
        f.run("source --once");
        f
    }

    /// With these item tables in the target.
    pub(super) fn loaded(tables: &[&str]) -> Fixture {
        let f = Fixture::with_items(tables);
        f.run("run --once");
        f
    }

    /// `side` is `source` or `sink`.
    pub(super) fn set_rules(&self, side: &str, rules: &[&str]) {
        self.file.set(&format!("{side}.ddl = {rules:?}"));
    }

    /// A second capture instance with every column.
    pub(super) fn capture_again(&self, table: &str) {
        self.source.capture(table, &format!(", @capture_instance = N'{}_v2'", table.replace('.', "_")));
    }

    pub(super) fn capture_instances(&self) -> Vec<String> {
        self.source.rows("SELECT capture_instance FROM cdc.change_tables ORDER BY capture_instance")
    }

    /// The target without our own columns, then its live rows: `ID, V VARCHAR: 1|a 2|b`.
    #[track_caller]
    pub(super) fn picture(&self, table: &str) -> String {
        let mut columns = self.target.columns(table);
        columns.retain(|column| !column.starts_with("_TR_"));
        let names: Vec<&str> = columns.iter().filter_map(|column| column.split(' ').next()).collect();
        let select =
            format!("SELECT {0} FROM {1} WHERE NOT _TR_DELETED ORDER BY {0}", names.join(", "), target_name(table));
        let short = |column: &String| match column.split_once(" VARCHAR") {
            Some((name, _)) => format!("{name} VARCHAR"),
            None => column.replace(" NUMBER(38,0)", ""),
        };
        let columns: Vec<String> = columns.iter().map(short).collect();
        format!("{}: {}", columns.join(", "), self.target.rows(&select).join(" "))
    }

    #[track_caller]
    pub(super) fn wait_for_picture(&self, table: &str, expected: &str) {
        let mut last = String::new();
        wait_until(&format!("{table} is `{expected}`"), || {
            if self.target.try_query(&format!("DESCRIBE TABLE {}", target_name(table))).is_err() {
                return false;
            }
            let now = self.picture(table);
            if std::mem::replace(&mut last, now) != last {
                eprintln!("{table} is `{last}`");
            }
            last == expected
        });
    }

    /// The `ddl` part of each of the table's DDL events.
    pub(super) fn ddl_events(&self, table: &str) -> Vec<Json> {
        self.control(table).into_iter().map(|mut event| event["ddl"].take()).filter(|ddl| !ddl.is_null()).collect()
    }

    /// The kinds of change in each of the table's DDL events, such as `ADD_COLUMN KEY`.
    pub(super) fn changes(&self, table: &str) -> Vec<String> {
        let kinds = |ddl: &Json| ddl["changes"].as_array().unwrap().iter().map(spell).collect::<Vec<_>>().join(" ");
        self.ddl_events(table).iter().map(kinds).collect()
    }

    /// What `tailrace status` says of a table. `service` is `source` or `sink default`.
    pub(super) fn state(&self, service: &str, table: &str) -> Option<String> {
        let status: Json = serde_json::from_str(&self.run("status --json").stdout).unwrap();
        let service = status["services"].as_array()?.iter().find(|one| one["service"] == service)?;
        Some(spell(&service["tables"].as_array()?.iter().find(|one| one["table"] == table)?["state"]))
    }

    /// Runs the SQL of a report on the target, as its reader would.
    #[track_caller]
    pub(super) fn settle_by_hand(&self, report: &str) {
        section(report, "Snowflake SQL that settles it").iter().for_each(|statement| self.target.execute(statement));
    }
}

/// The lines under the last such title in a report.
#[track_caller]
pub fn section<'a>(report: &'a str, title: &str) -> Vec<&'a str> {
    let Some((_, rest)) = report.rsplit_once(&format!("{title}:\n")) else { panic!("no `{title}` in:\n{report}") };
    rest.lines().map_while(|line| line.strip_prefix("    ")).collect()
}
