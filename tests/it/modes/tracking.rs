//! Change Tracking.

use super::support::*;
use crate::harness::{Access, Event, Fixture, Query, spell, wait_for_count, wait_until};

const EXPIRE: &str = "EXEC sys.sp_flush_CT_internal_table_on_demand '$t'";
const STOPS: &str = "dbo.tracked_stops";

fn every_kind_of_change_arrives(f: &Fixture) {
    create(f, &[TRACKED], "a int, b date, v varchar(9), twice AS a * 2, PRIMARY KEY (b, a)");
    f.source.insert(TRACKED, (1..=4).map(|a| format!("{a}, '2020-01-01', 'old'")));
    f.limit_rights(Access::ChangeFunction, &[TRACKED]);
    f.source.execute(&format!("GRANT VIEW CHANGE TRACKING ON tracked TO {}", f.name));
    f.run("source --once");
    f.source.execute(
        "UPDATE tracked SET v = 'skipped' WHERE a = 1; UPDATE tracked SET v = 'new' WHERE a = 1; \
         DELETE tracked WHERE a IN (2, 3); INSERT tracked VALUES (3, '2020-01-01', NULL); \
         UPDATE tracked SET a = 5 WHERE a = 4",
    );
    f.run("run --once");
    f.assert_same(TRACKED);
    assert_eq!(
        streamed(f, TRACKED, Event::brief),
        ["c 5|18262|old|10", "d 2|18262|NULL|NULL", "d 4|18262|NULL|NULL", "u 1|18262|new|2", "u 3|18262|NULL|6"]
    );
    assert_eq!(f.target.rows("SELECT a, v FROM dbo.tracked WHERE _TR_DELETED ORDER BY a"), ["2|old", "4|old"]);
    let last = f.events(TRACKED).pop().unwrap();
    assert_eq!(spell(&last["source"]["change_version"]), f.source.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()"));
    assert!(f.events(TRACKED).iter().all(|event| event["deleted"] == (event.op() == "d")));
}

#[test]
fn every_kind_of_change_arrives_without_snapshot_isolation() {
    every_kind_of_change_arrives(&Fixture::new());
}

#[test]
fn every_kind_of_change_arrives_with_snapshot_isolation() {
    let f = Fixture::new();
    set_option(&f, "ALLOW_SNAPSHOT_ISOLATION ON");
    every_kind_of_change_arrives(&f);
}

#[test]
fn a_respelled_key_leaves_one_live_row_in_every_mode() {
    let f = Fixture::new();
    create(&f, &EVERY_MODE, "id varchar(9) PRIMARY KEY, v int");
    each(&f, &EVERY_MODE, "INSERT $t (id, v) VALUES ('case', 1), ('space', 1), ('gone', 1), ('again', 1)");
    f.run("source --once");
    each(
        &f,
        &EVERY_MODE,
        "UPDATE $t SET id = UPPER(id) WHERE id IN ('case', 'gone'); UPDATE $t SET id = 'space ' WHERE id = 'space'; \
         DELETE $t WHERE id = 'again'; INSERT $t (id, v) VALUES ('Again', 2)",
    );
    each(&f, &[CAPTURED, NET, TRACKED, REFRESHED], "DELETE $t WHERE id = 'gone'");
    f.run("run --once");
    assert_all_same(&f, &EVERY_MODE);
    let respelled = f.events(TRACKED).into_iter().rfind(|event| event["after"]["id"] == "space ").unwrap();
    assert_eq!(respelled.key, serde_json::json!({"_tr_key_id": "SPACE"}));
}

#[test]
fn one_large_version_streams_in_flat_memory() {
    const ROWS: usize = 80_000;
    let f = Fixture::new();
    create(&f, &[TRACKED], "id int PRIMARY KEY, body varbinary(2000)");
    let (url, mut service) = (f.listen(), f.start("source"));
    service.wait_for_log("dbo.tracked: snapshot done");
    f.source.execute(&format!("INSERT tracked SELECT value, CAST(0x AS binary(2000)) FROM GENERATE_SERIES(1, {ROWS})"));
    wait_for_count(&url, "source", TRACKED, ROWS);
    if cfg!(target_os = "linux") {
        assert!(service.peak_mib() < 128, "160 MB of rows took {} MiB", service.peak_mib());
    }
}

#[test]
fn a_kill_inside_one_version_or_one_watermark_loses_no_row() {
    const ROWS: usize = 400;
    let tied = "dbo.marked_tied";
    let (f, tables) = (Fixture::new(), [TRACKED, MARKED, tied]);
    create(&f, &tables, "id int PRIMARY KEY, day date, filler binary(8000)");
    f.file.table(tied, "watermark = 'day'");
    f.run("source --once");
    let insert = format!("INSERT $t (id, day, filler) SELECT value, '2020-01-01', 0x FROM GENERATE_SERIES(1, {ROWS})");
    each(&f, &tables, &insert);
    steer(&f, "row_delay_us", "10000");
    let source = f.start("source");
    for table in tables {
        wait_until("some of the rows are committed", || !f.kafka.records(&f.topic(table)).is_empty());
    }
    drop(source);
    steer(&f, "row_delay_us", "0");
    f.run("source --once");
    for table in tables {
        let mut keys: Vec<_> = f.kafka.records(&f.topic(table)).into_iter().map(|record| record.key).collect();
        assert!(table != TRACKED || keys.len() == ROWS, "{} events", keys.len());
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), ROWS, "{table}");
    }
}

#[test]
fn an_expired_version_reloads_or_stops_its_table_and_an_idle_one_keeps_up() {
    let (idle, toggled) = ("dbo.tracked_idle", "dbo.tracked_toggled");
    let f = items(&[TRACKED, STOPS, idle, toggled]);
    f.file.table(STOPS, "on_gap = 'stop'");
    f.run("source --once");
    each(&f, &[TRACKED, STOPS], &format!("DELETE $t WHERE id = 1; {EXPIRE}; UPDATE $t SET v = 'c'"));
    f.source.execute(&format!("ALTER TABLE {toggled} DISABLE CHANGE_TRACKING; DELETE {toggled} WHERE id = 1"));
    track(&f.source, toggled);
    f.fails("run --once", 1).says(&["dbo.tracked: a gap", "dbo.tracked_stops stopped", "snapshot dbo.tracked_stops"]);
    assert_all_same(&f, &[TRACKED, toggled]);
    assert_eq!(live(&f, STOPS, "id, v"), ["1|a", "2|b"]);

    each(&f, &[idle], EXPIRE);
    f.run("snapshot dbo.tracked_stops");
    f.run("run --once");
    f.assert_same(STOPS);
    assert_eq!(loads(&f, idle), 1);
}

/// The reader has found its version valid. Then, before it reads the changes, they are lost.
fn a_loss_after_the_check_is_noticed(isolation: &str) {
    let truncated = "dbo.tracked_truncated";
    let f = items(&[TRACKED, truncated]);
    set_option(&f, &format!("ALLOW_SNAPSHOT_ISOLATION {isolation}"));
    f.file.table("*", "interval = '50ms'");
    let service = f.start("run");
    for (table, loss) in [(TRACKED, EXPIRE), (truncated, "TRUNCATE TABLE $t; INSERT $t VALUES (3, 'c')")] {
        f.wait_until_same(table);
        steer(&f, "hold_changetable", table);
        each(&f, &[table], &format!("DELETE $t WHERE id = 1; EXEC sim.await_held_read; {loss}"));
        steer(&f, "hold_changetable", "");
        f.wait_until_same(table);
    }
    service.stop();
}

#[test]
fn cleanup_or_a_truncate_after_the_check_loses_nothing_without_snapshot_isolation() {
    a_loss_after_the_check_is_noticed("OFF");
}

#[test]
fn cleanup_or_a_truncate_after_the_check_loses_nothing_with_snapshot_isolation() {
    a_loss_after_the_check_is_noticed("ON");
}

#[test]
fn a_truncate_empties_the_target_even_when_the_reader_had_caught_up() {
    let refilled = "dbo.tracked_refilled";
    let f = items(&[TRACKED, refilled]);
    f.file.table("*", "on_gap = 'stop'");
    f.run("source --once");
    each(&f, &[TRACKED, refilled], "TRUNCATE TABLE $t");
    f.source.insert(refilled, ["2, 'new'"]);
    f.run("run --once");
    for table in [TRACKED, refilled] {
        f.assert_same(table);
        assert_eq!(ddl_kinds(&f, table), ["TRUNCATE"]);
    }
}

#[test]
fn a_truncate_is_seen_though_no_version_was_drawn_since_tracking_began() {
    let f = Fixture::new();
    let (same_key, other_key, untouched) = ("dbo.same_key", "dbo.other_key", "dbo.untouched");
    let tables = [same_key, other_key, untouched];
    each(&f, &tables, "CREATE TABLE $t (id int PRIMARY KEY, v varchar(9)); INSERT $t VALUES (1, 'old'), (2, 'old')");
    tables.iter().for_each(|table| track(&f.source, table));
    f.run("source --once");
    each(&f, &[same_key, other_key], "TRUNCATE TABLE $t");
    f.source.execute(
        "INSERT same_key VALUES (1, 'new'); INSERT other_key VALUES (3, 'new'); DELETE untouched WHERE id = 1",
    );
    f.run("run --once");
    tables.iter().for_each(|table| f.assert_same(table));
    assert_eq!(tables.map(|table| ddl_kinds(&f, table).join(",")), ["TRUNCATE", "TRUNCATE", ""]);
}

#[test]
fn a_restore_is_a_gap_even_once_versions_and_rowversions_have_been_used_again() {
    let tables = [TRACKED, MARKED];
    let f = items(&tables);
    f.source.back_up();
    each(&f, &tables, "INSERT $t (id, v) VALUES (3, 'undone')");
    f.run("source --once");
    f.source.restore();
    for id in 4..9 {
        each(&f, &tables, &format!("INSERT $t (id, v) VALUES ({id}, 'new')"));
    }
    f.run("run --once").says(&["restored"]);
    for table in tables {
        f.assert_same(table);
        assert_eq!(f.announcements(table)[2..], ["SNAPSHOT_START GAP", "SNAPSHOT_END"]);
    }
}

#[test]
fn a_stream_can_start_now_or_after_a_version() {
    let now = "dbo.tracked_now";
    let f = items(&[TRACKED, now]);
    f.file.table(TRACKED, &format!("start = {}", f.source.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()")));
    f.file.table(now, "start = 'now'");
    each(&f, &[TRACKED, now], "UPDATE $t SET v = 'early' WHERE id = 1");
    f.run("source --once");
    each(&f, &[TRACKED, now], "UPDATE $t SET v = 'late' WHERE id = 2");
    f.run("source --once");
    assert_eq!(f.briefs(TRACKED), ["u 1|early", "u 2|late"]);
    assert_eq!(f.briefs(now), ["u 2|late"]);
}
