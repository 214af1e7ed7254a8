//! Where the sink stops, and what it says there.

use super::support::{ITEM, SUSPEND, section};
use crate::harness::{Fixture, Query, assert_holds, get, wait_until};

#[test]
fn the_sink_stops_exactly_at_the_change_in_every_partition_and_again_after_a_restart() {
    let f = Fixture::published(&["dbo.item", "dbo.other"]);
    f.source.insert("dbo.item", (3..=60).map(|id| format!("{id}, 'before'")));
    f.source.execute("ALTER TABLE item ADD note nvarchar(20)");
    f.source.execute("UPDATE item SET v = 'after'; DELETE item WHERE id < 9; INSERT other VALUES (3, 'c')");
    f.run("source --once");
    let events = f.events("dbo.item");
    for partition in 0..3 {
        let holds = |v: &str| events.iter().any(|event| event.partition == partition && event["after"]["v"] == v);
        assert!(holds("before") && holds("after"), "partition {partition} has events on both sides");
    }

    for command in ["sink --once", "sink", "run --once"] {
        let report = f.fails(command, 3).says(&["dbo.item: schema change ADD_COLUMN at "]).stderr;
        assert_eq!(section(&report, "Source statement"), ["ALTER TABLE item ADD note nvarchar(20)"]);
        assert_eq!(section(&report, "Columns"), ["+ note nvarchar(20) NULL"]);
        assert_eq!(
            section(&report, "Snowflake SQL that settles it"),
            [format!(r#"ALTER TABLE "{}"."DBO"."ITEM" ADD COLUMN "NOTE" VARCHAR(134217728);"#, f.name.to_uppercase())]
        );
        assert_holds(section(&report, "until a DBA runs")[0], &["sys.sp_cdc_enable_table", "[id], [v], [note]"]);
        assert_holds(&report, &["\n    tailrace ddl apply dbo.item\n", "\n    tailrace ddl skip dbo.item\n"]);
        assert_eq!(
            f.target.rows("SELECT v, COUNT(*) FROM dbo.item WHERE NOT _TR_DELETED GROUP BY v ORDER BY v"),
            ["a|1", "b|1", "before|58"]
        );
        f.assert_same("dbo.other");
    }
}

#[test]
fn stop_flushes_what_the_other_tables_hold_before_the_sink_exits() {
    let f = Fixture::loaded(&["dbo.item", "dbo.other"]);
    f.file.set("sink.flush_interval = '1h'");
    f.source.execute("INSERT other VALUES (3, 'c'); INSERT item VALUES (3, 'c')");
    f.run("source --once");
    let (_source, mut service) = (f.start("source"), f.start("sink"));
    service.wait_for_log("sink: loading into");
    f.source.execute("ALTER TABLE item DROP COLUMN v");
    service.wait().exits(3).says(&["- v varchar(9) NULL"]);
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|a 2|b 3|c"));
    f.assert_same("dbo.other");
}

#[test]
fn suspend_holds_one_table_and_shows_it_while_the_rest_go_on() {
    let f = Fixture::published(&["dbo.item", "dbo.other"]);
    f.set_rules("sink", &[SUSPEND]);
    let health = format!("{}/healthz", f.listen());
    let mut service = f.start("run");
    f.source.execute("ALTER TABLE item ALTER COLUMN v nvarchar(20)");
    f.source.execute("INSERT item VALUES (3, N'well over nine')");
    service.wait_for_log("~ v varchar(9) NULL -> nvarchar(20) NULL");
    f.source.execute("INSERT other VALUES (3, 'c')");
    f.wait_until_same("dbo.other");
    assert_eq!(f.picture("dbo.item"), format!("{ITEM}: 1|a 2|b"));
    let (status, problems) = get(&health).unwrap();
    assert_eq!(status, 503);
    assert_holds(&problems, &["dbo.item: schema change ALTER_COLUMN"]);
    wait_until("the status shows it", || f.state("sink default", "dbo.item").as_deref() == Some("suspended"));
    assert_holds(&f.run("ddl list").stdout, &["dbo.item: schema change ALTER_COLUMN"]);

    f.run("ddl apply dbo.item");
    f.wait_until_same("dbo.item");
    wait_until("it is healthy again", || get(&health).unwrap().0 == 200);
    service.stop();
}

#[test]
fn under_run_a_stop_ends_the_sink_alone_until_the_change_is_settled_by_command_or_by_hand() {
    let f = Fixture::loaded(&["dbo.item", "dbo.other"]);
    let health = format!("{}/healthz", f.listen());
    let mut service = f.start("run");
    service.wait_for_log("sink: loading into");
    f.source.execute("ALTER TABLE item ALTER COLUMN v nvarchar(20)");
    wait_until("the sink has stopped", || f.state("sink default", "dbo.other").as_deref() == Some("blocked"));
    f.source.execute("INSERT other VALUES (3, 'c'); ALTER TABLE item DROP COLUMN v");
    wait_until("the source goes on", || f.briefs("dbo.other").len() == 3);
    wait_until("health tells of both changes", || {
        let (status, problems) = get(&health).unwrap();
        status == 503 && problems.contains("dbo.item: schema change ALTER_COLUMN") && problems.contains("1 more change")
    });
    assert_eq!(f.picture("dbo.other"), format!("{ITEM}: 1|a 2|b"));
    f.fails("status --check", 3).says(&["dbo.item is held at a schema change in the sink"]);

    f.run("ddl apply --all");
    f.wait_until_same("dbo.other");
    wait_until("it is healthy again", || get(&health).unwrap().0 == 200);

    f.source.execute("ALTER TABLE other ADD note int");
    f.source.execute("INSERT item VALUES (3)");
    service.wait_for_log("+ note int NULL");
    f.settle_by_hand(&service.stderr());
    f.wait_until_same("dbo.item");

    f.source.execute("ALTER TABLE other DROP COLUMN v");
    service.wait_for_log("dbo.other: schema change DROP_COLUMN");
    service.stop();
}

#[test]
fn the_report_of_a_widening_says_nothing_of_a_new_column() {
    let f = Fixture::loaded(&["dbo.item"]);
    f.source.execute("ALTER TABLE item ADD note int");
    f.source.execute("ALTER TABLE item ALTER COLUMN v varchar(20)");
    f.fails("run --once", 3);
    f.run("ddl apply dbo.item");
    f.fails("sink --once", 3).says(&["ALTER_COLUMN"]).never_says("new column");
}
