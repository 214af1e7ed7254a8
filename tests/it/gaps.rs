//! Changes that SQL Server lost before we read them.

use crate::harness::{Access, Fixture, Query, get, wait_for, wait_until};

const LOADED: [&str; 2] = ["1|a", "2|b"];

/// Runs `lose` between two runs. It must cost `dbo.reloads` and `dbo.stops` some changes.
fn reloads_or_stops(f: &Fixture, cause: &str, lose: impl FnOnce()) {
    f.file.table("dbo.stops", "on_gap = 'stop'");
    f.run("run --once");
    let stops = "SELECT id, v FROM dbo.stops WHERE NOT _TR_DELETED ORDER BY id";
    let before = f.target.rows(stops);
    lose();

    f.fails("run --once", 1).says(&["dbo.reloads: a gap", "dbo.stops stopped", cause, "tailrace snapshot dbo.stops"]);
    f.assert_same("dbo.reloads");
    assert_eq!(f.announcements("dbo.reloads")[2..], ["SNAPSHOT_START GAP", "SNAPSHOT_END"]);
    assert_eq!(f.target.rows(stops), before);

    f.run("snapshot dbo.stops");
    f.run("run --once");
    f.assert_same("dbo.stops");
}

#[test]
fn retention_that_overtakes_a_table_reloads_or_stops_that_table_alone() {
    let f = Fixture::with_items(&["dbo.reloads", "dbo.stops", "dbo.emptied", "dbo.spared"]);
    f.file.table("dbo.emptied", "deletes = 'remove'");
    reloads_or_stops(&f, "retention", || {
        f.source.execute(
            "DELETE reloads WHERE id = 1; DELETE stops WHERE id = 1; DELETE emptied; DELETE spared WHERE id = 1",
        );
        ["dbo.reloads", "dbo.stops", "dbo.emptied"].iter().for_each(|table| f.source.lose_changes(table));
        f.source.execute("INSERT reloads VALUES (3, 'c'); INSERT stops VALUES (3, 'c')");
    });
    assert_eq!(f.target.value("SELECT v, _TR_DELETED FROM dbo.reloads WHERE id = 1"), "a|true");
    assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.emptied"), "0");
    assert_eq!(f.briefs("dbo.spared"), ["r 1|a", "r 2|b", "d 1|a"]);
}

#[test]
fn cdc_turned_off_and_on_for_a_table_is_a_gap() {
    let tables = ["dbo.reloads", "dbo.stops"];
    let f = Fixture::with_items(&tables);
    f.limit_rights(Access::ChangeFunction, &tables);
    reloads_or_stops(&f, "off and on", || {
        for table in tables {
            f.source.stop_capturing(table);
            f.source.execute(&format!("DELETE {table} WHERE id = 1"));
            f.source.capture(table, "");
        }
    });
}

#[test]
fn a_restore_is_a_gap_even_once_the_new_log_has_overtaken_the_old() {
    let f = Fixture::with_items(&["dbo.reloads", "dbo.stops"]);
    let insert = |ids: std::ops::Range<i32>| {
        ids.for_each(|id| {
            f.source.execute(&format!("INSERT reloads VALUES ({id}, 'x'); INSERT stops VALUES ({id}, 'x')"))
        });
    };
    f.source.captured();
    f.source.back_up();
    insert(10..15);
    reloads_or_stops(&f, "restored", || {
        f.source.restore();
        insert(20..40);
    });
}

#[test]
fn a_running_service_outlives_a_restore_and_cdc_turned_off_for_the_database() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.captured();
    f.source.back_up();
    f.source.execute("INSERT item VALUES (3, 'undone')");
    let mut service = f.start("run");
    f.wait_until_same("dbo.item");
    f.source.restore();
    f.wait_until_same("dbo.item");
    assert_eq!(f.source.rows("SELECT * FROM item"), LOADED);

    f.source.execute("EXEC sys.sp_cdc_disable_db; DELETE item WHERE id = 1");
    service.wait_for_log("CDC is turned off");
    f.source.execute("EXEC sys.sp_cdc_enable_db");
    f.source.capture("dbo.item", "");
    f.wait_until_same("dbo.item");
}

#[test]
fn an_idle_table_moves_on_so_that_cleanup_is_no_gap() {
    let tables = ["dbo.idle", "dbo.busy"];
    let f = Fixture::with_items(&tables);
    f.file.table("*", "on_gap = 'stop'");
    f.run("source --once");
    for round in 0..2 {
        f.source.execute(&format!("UPDATE busy SET v = '{round}'"));
        let read = f.source.captured();
        f.run("source --once");
        tables.iter().for_each(|table| f.source.clean_up(table, &read));
    }
    f.source.execute("DELETE idle WHERE id = 1");
    f.run("source --once");
    assert_eq!(f.briefs("dbo.idle"), ["r 1|a", "r 2|b", "d 1|a"]);
}

#[test]
fn a_stopped_capture_job_is_told_apart_from_a_quiet_database() {
    let (stopped, quiet) = (Fixture::with_items(&["dbo.item"]), Fixture::with_items(&["dbo.item"]));
    let [(stopped_health, service), (quiet_health, quiet_service)] = [&stopped, &quiet].map(|f| {
        f.file.copy("once.toml").set("source.capture_timeout = '1s'");
        f.file.set("source.capture_timeout = '2s'");
        let (health, service) = (f.listen() + "/healthz", f.start("source"));
        wait_until("the snapshot is published", || f.events("dbo.item").len() == 2);
        (health, service)
    });
    stopped.source.execute("EXEC sys.sp_cdc_stop_job; DELETE item WHERE id = 1");
    let (_, complaint) = wait_for("health turns bad", || get(&stopped_health).filter(|(status, _)| *status == 503));
    assert!(complaint.contains("capture job"), "{complaint}");
    assert_eq!(get(&quiet_health).unwrap().0, 200);
    quiet_service.stop().never_says("capture job");

    stopped.source.execute("EXEC sys.sp_cdc_start_job");
    wait_until("health is good again", || get(&stopped_health).unwrap().0 == 200);
    wait_until("the delete is published", || stopped.events("dbo.item").len() == 3);
    service.stop();

    stopped.source.execute("EXEC sys.sp_cdc_stop_job");
    stopped.fails("source --once -c once.toml", 1).says(&["capture job", "sp_cdc_start_job"]);
}
