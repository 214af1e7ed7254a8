//! Full refresh.

use super::support::*;
use crate::harness::{Fixture, Query, wait_until};

const KEYLESS: &str = "dbo.refreshed_keyless";
const ROWS: usize = 100;

/// Each row's `v` is 0. Both tables take several batches to publish.
fn keyed_and_keyless() -> Fixture {
    let f = Fixture::new();
    create(&f, &[REFRESHED], "id int PRIMARY KEY, v int, filler binary(8000)");
    create(&f, &[KEYLESS], "id int, v int, filler binary(8000)");
    each(&f, &[REFRESHED, KEYLESS], &format!("INSERT $t SELECT value, 0, 0x FROM GENERATE_SERIES(1, {ROWS})"));
    f.file.set("source.max_rows_per_query = 20");
    f
}

#[test]
fn each_run_once_makes_tables_and_views_equal_with_or_without_a_key() {
    let f = items(&[REFRESHED]);
    create(&f, &[KEYLESS], "id int, v varchar(9)");
    f.source.insert(KEYLESS, ["1, 'twin'", "1, 'twin'", "2, 'b'", "NULL, NULL"]);
    f.source.execute("CREATE VIEW dbo.keyed_view AS SELECT id, v + '!' AS loud FROM refreshed");
    f.source.execute("CREATE VIEW dbo.totals AS SELECT v, COUNT(*) AS n FROM refreshed_keyless GROUP BY v");
    f.file.table("dbo.keyed_view", &format!("{FULL_REFRESH}\nkey = ['id']"));
    f.file.table("dbo.totals", FULL_REFRESH);
    for change in ["UPDATE $t SET v = v", "DELETE TOP (1) $t WHERE id = 1; INSERT $t VALUES (3, 'c')", "DELETE $t"] {
        each(&f, &[REFRESHED, KEYLESS], change);
        f.run("run --once");
        assert_all_same(&f, &[REFRESHED, KEYLESS, "dbo.keyed_view", "dbo.totals"]);
    }
    assert_eq!(loads(&f, REFRESHED), 3);
    assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.refreshed_keyless"), "0");
}

#[test]
fn readers_never_see_an_empty_or_half_filled_table() {
    let f = keyed_and_keyless();
    f.run("run --once");
    each(&f, &[REFRESHED, KEYLESS], "UPDATE $t SET v = 1");
    steer(&f, "row_delay_us", "2000");
    for table in [REFRESHED, KEYLESS] {
        f.run(&format!("snapshot {table}"));
    }
    let service = f.start("run");
    let state = |table| f.target.value(&format!("SELECT COUNT(*), MIN(v), MAX(v) FROM {table} WHERE NOT _TR_DELETED"));
    let [before, after] = [0, 1].map(|v| format!("{ROWS}|{v}|{v}"));
    wait_until("a refresh has brought the update", || {
        let (keyed, keyless) = (state(REFRESHED), state(KEYLESS));
        assert!(keyed.starts_with(&format!("{ROWS}|")), "with a key: {keyed}");
        assert!(keyless == before || keyless == after, "without a key: {keyless}");
        keyed == after && keyless == after
    });
    service.stop();
}

#[test]
fn a_refresh_that_dies_changes_nothing_for_the_worse() {
    let f = keyed_and_keyless();
    f.run("source --once");
    each(&f, &[REFRESHED, KEYLESS], "UPDATE $t SET v = 1; DELETE $t WHERE id = 1");
    f.source.execute("INSERT refreshed_keyless SELECT value, 1, 0x FROM GENERATE_SERIES(1, 2000)");
    let published = |table| f.kafka.ends(&f.topic(table)).iter().sum::<i64>();
    let before = [REFRESHED, KEYLESS].map(|table| (table, published(table)));
    steer(&f, "row_delay_us", "2000");
    f.file.set("source.max_concurrent_queries = 1\nsource.max_rows_per_query = 2");
    let source = f.start("source --once");
    wait_until("both refreshes are under way", || before.iter().all(|(table, end)| published(table) > *end + 3));
    drop(source);
    steer(&f, "row_delay_us", "0");

    // A source for no table but one fences the dead one, whose open transaction would hold the sink back.
    create(&f, &[TRACKED], ITEM);
    f.file.copy("fence.toml").set("tables = [{name = 'dbo.tracked'}]");
    f.run("source --once -c fence.toml");
    f.run("sink --once");
    assert_eq!(loads(&f, KEYLESS), 1);
    assert_eq!(live(&f, KEYLESS, "COUNT(*), MAX(v)"), [format!("{ROWS}|0")]);
    assert_eq!(live(&f, REFRESHED, "COUNT(*)"), [(ROWS + 1 - loads(&f, REFRESHED)).to_string()]);

    f.source.execute("DELETE refreshed_keyless WHERE id > 5");
    f.file.set("source.max_rows_per_query = 1000");
    f.run("run --once");
    assert_eq!([REFRESHED, KEYLESS].map(|table| f.compare(table, "id, v")), [Ok(()), Ok(())]);
}

#[test]
fn a_refresh_waits_for_its_interval_across_a_restart_unless_it_is_asked_for() {
    let often = "dbo.refreshed_often";
    let f = items(&[REFRESHED, often]);
    f.file.table(often, "interval = '100ms'");
    f.run("source --once");
    let service = f.start("source");
    wait_until("the short interval has passed three times", || loads(&f, often) > 3);
    assert_eq!(loads(&f, REFRESHED), 1);
    f.run("snapshot dbo.refreshed");
    wait_until("the request is met", || loads(&f, REFRESHED) == 2);
    service.stop();
}
