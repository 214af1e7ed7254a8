//! The rule syntax, from the pipeline file to its effect.

use super::support::{APPLY, ITEM};
use crate::harness::{Fixture, Query, assert_holds};

#[test]
fn filters_choose_the_action_and_the_first_matching_rule_decides() {
    let tables = ["dbo.told", "dbo.warned", "dbo.reported", "dbo.auto_in", "dbo.auto_out", "dbo.auto_slim"];
    let f = Fixture::with_items(&tables);
    f.file.set("kafka.partitions = 1");
    f.set_rules(
        "sink",
        &[
            "DDL INCLUDE OBJNAME dbo.told EVENTACTIONS (LOG) INCLUDE OBJNAME DBO.WARNED EVENTACTIONS (LOG WARNING, APPLY)",
            "ddl include optype alter objname *.reported eventactions (report, apply)",
            "DDL INCLUDE OPTYPE (ADD_COLUMN, KEY) OBJNAME dbo.auto_* EVENTACTIONS (APPLY) EXCLUDE OBJNAME *.*_out",
            "DDL INCLUDE ALL EVENTACTIONS (STOP) EXCLUDE OPTYPE TRUNCATE",
        ],
    );
    f.run("source --once");
    for table in tables {
        let change = if table == "dbo.auto_slim" { "DROP COLUMN v" } else { "ADD note int" };
        f.source.execute(&format!("ALTER TABLE {table} {change}"));
    }
    f.run("source --once");

    let log = f.fails("sink --once", 3).stderr;
    let (before_exit, stops) = log.split_once("error: ").unwrap();
    assert_holds(
        before_exit,
        &[
            "INFO dbo.told: schema change ADD_COLUMN",
            "WARN dbo.told: ignored the schema change",
            "WARN dbo.warned: schema change ADD_COLUMN",
            "WARN dbo.reported: schema change ADD_COLUMN",
            r#""REPORTED" ADD COLUMN "NOTE" NUMBER(38,0);"#,
        ],
    );
    assert!(!log.contains("dbo.auto_in: schema change"), "APPLY alone reports nothing");
    assert_eq!(log.matches("Source statement").count(), 1, "only REPORT shows the statement");
    let stopped = tables.map(|table| stops.contains(&format!("{table}: schema change")));
    assert_eq!(stopped, [false, false, false, false, true, true]);
    let altered = tables.map(|table| f.picture(table).contains("NOTE"));
    assert_eq!(altered, [false, true, true, true, false, false]);
}

#[test]
fn a_change_with_no_effect_on_the_copy_stops_the_sink_when_a_rule_asks() {
    let f = Fixture::published(&["dbo.item"]);
    f.set_rules("sink", &["DDL INCLUDE OPTYPE OTHER EVENTACTIONS (REPORT, STOP)", APPLY]);
    f.file.table("dbo.*", "exclude_columns = ['secret']");
    f.source.execute("ALTER TABLE item ADD secret int");
    f.source.execute("INSERT item VALUES (3, 'c', 3)");
    f.fails("run --once", 3).says(&["schema change OTHER", "Withheld"]).never_says("secret");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|a 2|b"));
    f.run("ddl apply dbo.item");
    f.run("sink --once");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|a 2|b 3|c"));
}

#[test]
fn a_mistake_in_a_rule_exits_2_with_a_caret_under_its_word() {
    let f = Fixture::new();
    for (side, rule, word, explanation) in [
        ("sink", "DDL INCLUDE ALL EVENTACTIONS (REPORT, STPO)", "STPO", "Did you mean `STOP`?"),
        ("sink", "DDL INCLUDE OPTYPE (ALTER DROP)", "DROP", "does not belong here"),
        ("sink", "DDL INCLUDE ALL EVENTACTIONS (APPLY, STOP)", "STOP", "only one of"),
        ("sink", "DDL INCLUDE ALL EXCLUDE OPTYPE DROP EVENTACTIONS (LOG)", "EVENTACTIONS", "takes no actions"),
        ("sink", "DDL INCLUDE MAPPED EVENTACTIONS (STOP)", "MAPPED", "is a GoldenGate word"),
        ("sink", "DDL INCLUDE ALL EVENTACTIONS (FORCESTOP)", "FORCESTOP", "is a GoldenGate word"),
        ("source", "DDL INCLUDE OBJTYPE 'TABLE'", "OBJTYPE", "is a GoldenGate word"),
        ("source", "DDL INCLUDE OPTYPE CREATE", "CREATE", "is a GoldenGate word"),
    ] {
        f.set_rules(side, &[rule]);
        let message = f.fails("run --once", 2).says(&[explanation]).stderr;
        let mut lines = message.lines().skip_while(|line| line.trim() != rule);
        let (shown, carets) = lines.next().zip(lines.next()).unwrap_or_else(|| panic!("no caret in:\n{message}"));
        assert_eq!((carets.find('^'), carets.trim().len()), (shown.find(word), word.len()), "{message}");
        f.set_rules(side, &[]);
    }
    f.set_rules("source", &[APPLY]);
    f.fails("run --once", 2).says(&["APPLY", "[sink]"]);
}
