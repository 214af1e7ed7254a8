//! `[source] ddl`: the same rules, before anything reaches Kafka.

use crate::harness::{Fixture, Query, assert_holds, wait_until};

/// Two published tables with no sink, and a change on `item` between its third and fourth rows.
fn changed_under(rules: &[&str]) -> Fixture {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    f.file.remove("sink");
    f.set_rules("source", rules);
    f.run("source --once");
    f.source.execute("INSERT item VALUES (3, 'c')");
    f.source.execute("ALTER TABLE item DROP COLUMN v");
    f.source.execute("INSERT item VALUES (4); INSERT other VALUES (3, 'c')");
    f
}

#[test]
fn stop_publishes_up_to_the_change_and_exits_3_until_it_is_released() {
    let f = changed_under(&["DDL INCLUDE ALL EVENTACTIONS (REPORT, STOP)"]);
    f.fails("source --once", 3).says(&["ALTER TABLE item DROP COLUMN v", "\n    tailrace ddl apply dbo.item\n"]);
    f.fails("source", 3).says(&["held at the schema change DROP_COLUMN"]);
    assert_eq!(f.briefs("dbo.item")[2..], ["c 3|c"]);
    assert_eq!(f.briefs("dbo.other")[2..], ["c 3|c"]);
    assert_holds(&f.run("ddl list").stdout, &["- v varchar(9) NULL", "The source is held here"]);

    f.run("ddl apply dbo.item");
    f.run("source --once");
    assert_eq!(f.briefs("dbo.item")[2..], ["c 3|c", "c 4"]);
    assert_eq!(f.changes("dbo.item"), ["DROP_COLUMN"]);
}

#[test]
fn suspend_holds_one_table_while_the_source_goes_on() {
    let f = changed_under(&["DDL INCLUDE OPTYPE DROP_COLUMN OBJNAME dbo.item EVENTACTIONS (SUSPEND)"]);
    let mut source = f.start("source");
    source.wait_for_log("held at the schema change DROP_COLUMN");
    f.source.execute("ALTER TABLE other DROP COLUMN v");
    f.source.execute("INSERT other VALUES (4)");
    wait_until("the other table is past its own change", || f.briefs("dbo.other").len() == 4);
    assert_eq!(f.briefs("dbo.item")[2..], ["c 3|c"]);

    f.run("ddl skip dbo.item");
    wait_until("the table goes on", || f.briefs("dbo.item")[2..] == ["c 3|c", "c 4"]);
    source.stop();
}

#[test]
fn log_and_report_tell_of_the_change_and_hold_nothing() {
    let f = changed_under(&[
        "DDL INCLUDE OBJNAME dbo.item EVENTACTIONS (LOG INFO)",
        "DDL INCLUDE OPTYPE ALTER EVENTACTIONS (REPORT)",
    ]);
    f.source.execute("ALTER TABLE other ALTER COLUMN v varchar(20)");
    f.run("source --once")
        .says(&["INFO dbo.item: schema change DROP_COLUMN", "~ v varchar(9) NULL -> varchar(20) NULL"])
        .never_says("- v varchar(9)");
    assert_eq!(f.briefs("dbo.item")[2..], ["c 3|c", "c 4"]);
}

#[test]
fn one_ddl_apply_settles_a_change_that_holds_both_the_source_and_the_sink() {
    let f = Fixture::published(&["dbo.item"]);
    f.set_rules("source", &["DDL INCLUDE ALL EVENTACTIONS (STOP)"]);
    f.source.execute("ALTER TABLE item ADD note int NOT NULL DEFAULT 7");
    f.capture_again("dbo.item");
    f.fails("run --once", 3).says(&["the source is held", "Snowflake SQL that settles it"]);
    f.run("ddl apply dbo.item");
    f.run("run --once");
    f.assert_same("dbo.item");
}
