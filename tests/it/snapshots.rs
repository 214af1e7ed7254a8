//! When a table is read whole, and what goes on meanwhile.

use std::collections::BTreeSet;

use crate::harness::{Fixture, Query, assert_holds, wait_until};

const ROWS: usize = 3000;
const KEY: &str = "PRIMARY KEY";
const LIVE_ROWS: &str = "SELECT COUNT(*) FROM dbo.big WHERE NOT _TR_DELETED";

fn create_big(f: &Fixture, table: &str, key: &str) {
    f.source.create(table, &format!("id int {key}, n int, filler char(400)"));
    f.source.insert(table, (0..ROWS).map(|id| format!("{id}, 0, ''")));
}

/// Writes `slow.toml`, under which the big table's snapshot outlasts every deadline of a test.
fn throttle(f: &Fixture) {
    f.file.copy("slow.toml").set("[source]\nmax_mb_per_second = 0.01\nmax_rows_per_query = 5");
}

#[test]
fn a_throttled_snapshot_holds_up_no_stream_and_resumes_where_it_was_killed() {
    let f = Fixture::with_items(&["dbo.item"]);
    create_big(&f, "dbo.big", KEY);
    throttle(&f);
    let slow = f.start("run -c slow.toml");
    wait_until("the snapshot is under way", || !f.events("dbo.big").is_empty());
    f.source
        .execute("UPDATE big SET n = 1 WHERE id IN (0, 2999); DELETE big WHERE id = 2998; DELETE item WHERE id = 1");
    f.wait_until_same("dbo.item");
    wait_until("the big table's changes are published", || f.events("dbo.big").iter().any(|event| event.op() == "d"));
    assert_eq!(f.announcements("dbo.big"), ["SNAPSHOT_START FIRST"]);
    drop(slow);

    f.run("run --once").says(&["dbo.big: snapshot done, 2999 rows"]);
    assert_eq!(f.announcements("dbo.big"), ["SNAPSHOT_START FIRST", "SNAPSHOT_END"]);
    assert_eq!(f.events("dbo.big").iter().filter(|event| event.op() == "r").count(), ROWS - 1);
    f.assert_same("dbo.big");
}

#[test]
fn an_interrupted_snapshot_of_a_keyless_table_starts_again_and_doubles_no_row() {
    let f = Fixture::new();
    create_big(&f, "dbo.big", "");
    throttle(&f);
    let slow = f.start("run -c slow.toml");
    wait_until("some rows are loaded", || {
        f.target.try_query(LIVE_ROWS).is_ok_and(|(_, rows)| rows != [[Some("0".into())]])
    });
    slow.stop();
    f.run("run --once");
    assert_eq!(f.announcements("dbo.big"), ["SNAPSHOT_START FIRST", "SNAPSHOT_START INTERRUPTED", "SNAPSHOT_END"]);
    f.assert_same("dbo.big");
}

#[test]
fn progress_is_a_bar_on_a_terminal_and_log_lines_elsewhere() {
    let f = Fixture::new();
    create_big(&f, "dbo.big", KEY);
    throttle(&f);
    let mut logged = f.start("source -c slow.toml");
    logged.wait_for_log(" left");
    logged.stop().says(&["snapshot of dbo.big: ", " of about 3,000 rows, ", " rows/s, "]).never_says("\u{1b}");

    let shown = f.start_on_terminal("source -c slow.toml");
    wait_until("the bar is drawn", || shown.stdout().contains(" left"));
    assert_holds(&shown.stdout(), &["snapshot of dbo.big", "░", "/3,000 rows, ", " rows/s, "]);
}

#[test]
fn the_three_levers_set_how_many_tables_and_ranges_are_read_at_once() {
    let (f, tables) = (Fixture::new(), ["dbo.a", "dbo.b", "dbo.c"]);
    tables.iter().for_each(|table| create_big(&f, table, KEY));
    // So slow that the first round never ends, and the topics show which ranges it holds.
    f.file.set(
        "[source]\nmax_mb_per_second = 0.02\n\
         max_concurrent_tables = 2\nmax_concurrent_queries = 3\nmax_rows_per_query = 700",
    );
    let service = f.start("source");
    let ids = |table| f.events(table).iter().map(|event| event.key["id"].as_i64().unwrap()).collect::<Vec<_>>();
    wait_until("each range has had several turns", || tables.map(ids).concat().len() > 60);
    service.stop();

    let mut range_starts = tables.map(|table| {
        let ids = ids(table);
        ids.iter().copied().filter(|id| !ids.contains(&(id - 1))).collect::<BTreeSet<_>>()
    });
    range_starts.sort();
    assert_eq!(range_starts, [BTreeSet::new(), [0, 700, 1400].into(), [0, 700, 1400].into()]);
}

#[test]
fn a_snapshot_under_a_busy_writer_ends_equal_to_the_source() {
    let f = Fixture::new();
    create_big(&f, "dbo.big", KEY);
    f.file.set("source.max_rows_per_query = 50");
    let mut reader = f.start("source --once");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut fresh_keys = (1..).flat_map(|step| [-step, ROWS as i32 + step]);
    wait_until("the snapshot has ended", || {
        for new in fresh_keys.by_ref().take(4) {
            let [a, b, c] = [(); 3].map(|()| rng.usize(..ROWS));
            f.source.execute(&format!("UPDATE big SET n = n + 1 WHERE id = {a}; DELETE big WHERE id = {b}; UPDATE big SET id = {new} WHERE id = {c}"));
        }
        !reader.is_running()
    });
    reader.wait().exits(0);
    f.run("run --once");
    f.assert_same("dbo.big");
}

#[test]
fn a_reload_flags_no_live_row_and_sweeps_only_once_it_has_ended() {
    let f = Fixture::new();
    create_big(&f, "dbo.big", KEY);
    throttle(&f);
    f.run("run --once");
    f.source.execute("DELETE big WHERE id >= 2990");
    f.source.lose_changes("dbo.big");

    let slow = f.start("source -c slow.toml");
    wait_until("the reload is under way", || f.events("dbo.big").len() > ROWS);
    slow.stop();
    f.run("sink --once");
    assert_eq!(f.target.value(LIVE_ROWS), ROWS.to_string());

    // A second gap abandons that reload, with the rows that it had read.
    f.source.execute("DELETE big WHERE id < 100");
    f.source.lose_changes("dbo.big");
    f.run("run --once");
    assert_eq!(f.announcements("dbo.big")[2..], ["SNAPSHOT_START GAP", "SNAPSHOT_START GAP", "SNAPSHOT_END"]);
    f.assert_same("dbo.big");
}

#[test]
fn the_snapshot_command_reloads_one_table_while_the_rest_stream() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    let service = f.start("run");
    f.wait_until_same("dbo.item");
    f.target.execute("UPDATE dbo.item SET v = 'damaged'");
    f.run("snapshot dbo.item");
    f.source.execute("DELETE other WHERE id = 1");
    f.wait_until_same("dbo.item");
    f.wait_until_same("dbo.other");
    f.fails("snapshot dbo.itme", 1).says(&["dbo.itme", "dbo.item"]);
    service.stop();

    // The request is not served a second time.
    f.run("source --once");
    assert_eq!(f.announcements("dbo.item")[2..], ["SNAPSHOT_START REQUESTED", "SNAPSHOT_END"]);
    assert_eq!(f.announcements("dbo.other").len(), 2);
}

#[test]
fn tables_added_to_the_file_or_newly_matching_are_picked_up_alone() {
    let f = Fixture::with_items(&["dbo.sales_1", "dbo.later", "dbo.never"]);
    f.file.set("tables = [{name = 'dbo.sales_*'}]");
    f.run("run --once");
    f.file.table("dbo.later", "");
    let _service = f.start("run");
    f.wait_until_same("dbo.later");
    f.source.create_items("dbo.sales_2");
    f.wait_until_same("dbo.sales_2");
    assert_eq!(f.target.tables(), ["DBO.LATER", "DBO.SALES_1", "DBO.SALES_2"]);
    assert_eq!(f.briefs("dbo.sales_1"), ["r 1|a", "r 2|b"]);
}

#[test]
fn start_takes_over_from_now_or_from_an_lsn_without_a_snapshot() {
    let f = Fixture::with_items(&["dbo.now", "dbo.lsn", "dbo.future", "dbo.expired"]);
    let handed_over = f.source.captured();
    f.source.execute("INSERT now VALUES (3, 'c'); INSERT lsn VALUES (3, 'c'); INSERT expired VALUES (3, 'c')");
    f.source.lose_changes("dbo.expired");
    f.file.table("dbo.now", "start = 'now'");
    f.file.table("dbo.lsn", &format!("start = '{handed_over}'"));
    f.file.table("dbo.future", "start = '0x7F000000000000000000'");
    f.file.table("dbo.expired", &format!("start = '{handed_over}'\non_gap = 'stop'"));
    f.fails("source --once", 1).says(&["dbo.future cannot start", "has only reached", "dbo.expired", "gap"]);

    f.file.set("tables = [{name = 'dbo.now', start = 'now'}, {name = 'dbo.lsn'}]");
    f.source.execute("UPDATE now SET v = 'z' WHERE id = 1; DELETE lsn WHERE id = 1");
    f.run("run --once");
    assert_eq!(f.briefs("dbo.now"), ["u 1|z"]);
    assert_eq!(f.briefs("dbo.lsn"), ["c 3|c", "d 1|a"]);
    assert_eq!(f.announcements("dbo.now"), ["START"]);
    assert_eq!(f.target.rows("SELECT id, v FROM dbo.now"), ["1|z"]);
}
