//! `snapshot_window`.

use crate::{
    harness::{Fixture, Query, assert_holds, wait_until},
    modes::support::{CAPTURED, EVERY_MODE, assert_all_same, items, live, loads},
};

/// Sets a window of four hours, which opens this many hours from now by the server's clock.
fn open_in(f: &Fixture, hours: i32) {
    let now: i32 = f.source.value("SELECT DATEPART(hour, GETDATE())").parse().unwrap();
    let [opens, closes] = [0, 4].map(|later| (now + hours + later).rem_euclid(24));
    f.file.set(&format!("source.snapshot_window = '{opens:02}:00-{closes:02}:00'"));
}

#[test]
fn first_loads_wait_for_the_window_in_every_mode() {
    let f = items(&EVERY_MODE);
    f.source.create("dbo.keyless", "v int");
    open_in(&f, 3);
    let log = f.fails("run --once", 1).stderr;
    for table in EVERY_MODE {
        assert!(log.lines().any(|line| line.contains(table) && line.contains("waits for snapshot_window")), "{table}");
        assert_eq!(f.briefs(table), [""; 0]);
    }
    open_in(&f, -1);
    f.run("run --once");
    assert_all_same(&f, &EVERY_MODE);
}

#[test]
fn a_reload_waits_and_says_so_while_changes_go_on_whoever_has_asked_for_it() {
    let f = items(&[CAPTURED, "dbo.captured_gap"]);
    f.run("run --once");
    open_in(&f, 3);
    assert_holds(&f.run("snapshot dbo.captured").stdout, &["within its snapshot_window"]);
    f.source.execute("DELETE captured_gap WHERE id = 1");
    f.source.lose_changes("dbo.captured_gap");
    let mut service = f.start("run");
    service.wait_for_log("dbo.captured: its reload waits for snapshot_window");
    service.wait_for_log("dbo.captured_gap: its snapshot waits for snapshot_window");
    f.source.execute("INSERT captured VALUES (3, 'c'); INSERT captured_gap VALUES (3, 'c')");
    f.wait_until_same(CAPTURED);
    wait_until("the status shows both", || f.run("status").stdout.matches("waits for snapshot_window").count() == 2);
    service.stop();
    f.source.execute("UPDATE captured SET v = 'z'");
    f.fails("run --once", 1).says(&["waits for snapshot_window"]);
    f.assert_same(CAPTURED);
    assert_eq!([CAPTURED, "dbo.captured_gap"].map(|table| loads(&f, table)), [1, 1]);

    open_in(&f, -1);
    f.run("run --once");
    assert_eq!([CAPTURED, "dbo.captured_gap"].map(|table| loads(&f, table)), [2, 2]);
    assert_eq!(live(&f, "dbo.captured_gap", "id"), ["2", "3"]);
}

#[test]
fn the_window_is_in_the_servers_time_zone() {
    let f = items(&[CAPTURED]);
    open_in(&f, 8);
    f.fails("source --once", 1).says(&["waits for snapshot_window"]);
    f.source.configure("time_zone", "Tokyo Standard Time");
    f.run("source --once");
    assert_eq!(loads(&f, CAPTURED), 1);
}
