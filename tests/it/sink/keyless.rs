//! A CDC table with no key, whose equal rows are counted.

use crate::{
    harness::{Fixture, Query, assert_holds, wait_until},
    modes::support::{APPLY, each},
};

const FLAGGED: &str = "dbo.flagged";
const REMOVED: &str = "dbo.removed";
const BOTH: [&str; 2] = [FLAGGED, REMOVED];

/// With one `a` and three equal `b`s in each table, and nothing loaded.
fn heaps(f: Fixture) -> Fixture {
    for table in BOTH {
        f.source.create(table, "k varchar(9), n int");
        f.source.insert(table, ["'a', 1", "'b', 1", "'b', 1", "'b', 1"]);
    }
    f.file.table(REMOVED, "deletes = 'remove'");
    f.source.captured();
    f
}

fn on_each_target(test: impl Fn(Fixture)) {
    test(heaps(Fixture::new()));
    test(heaps(Fixture::new().into_sql_server()));
}

#[track_caller]
fn load(f: &Fixture, change: &str) {
    each(f, &BOTH, change);
    f.run("run --once");
    BOTH.iter().for_each(|table| f.assert_same(table));
}

#[test]
fn the_live_rows_are_the_sources_with_duplicates_counted() {
    on_each_target(|f| {
        f.run("run --once");
        load(&f, "UPDATE $t SET n = 2 WHERE k = 'a'; DELETE TOP (1) $t WHERE k = 'b'");
        assert_eq!(f.target.rows("SELECT k, n FROM dbo.removed ORDER BY k"), ["a|2", "b|1", "b|1"]);
        load(&f, "INSERT $t VALUES ('B', 1), ('b ', 1), (NULL, NULL), ('', NULL); UPDATE $t SET n = 1 WHERE k = 'a'");
        load(&f, "INSERT $t VALUES ('c', 1); DELETE $t WHERE k = 'c'");
        // The row that came back has taken its old place.
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.flagged WHERE k = 'a'"), "2");
        assert_eq!(f.run("verify").stdout, "dbo.flagged: equal, 7 rows\ndbo.removed: equal, 7 rows\n");
    });
}

#[test]
fn random_changes_end_in_the_same_rows_wherever_the_batches_are_cut() {
    on_each_target(|f| {
        if f.target.sql_server.is_some() {
            f.file.set("sink.sqlserver.batch_size = 3");
        }
        let (service, mut rng) = (f.start("run"), fastrand::Rng::with_seed(51));
        BOTH.iter().for_each(|table| f.wait_until_same(table));
        for _ in 0..6 {
            for _ in 0..rng.usize(1..15) {
                let (count, old, new) = (rng.u8(1..4), rng.u8(..3), rng.u8(..3));
                let change = match rng.u8(..3) {
                    0 => format!("INSERT $t SELECT 'b', {new} FROM GENERATE_SERIES(1, {count})"),
                    1 => format!("UPDATE TOP ({count}) $t SET n = {new} WHERE n = {old}"),
                    _ => format!("DELETE TOP ({count}) $t WHERE n = {old}"),
                };
                each(&f, &BOTH, &change);
            }
            BOTH.iter().for_each(|table| f.wait_until_same(table));
        }
        service.stop().never_says("stopped");
        f.run("run --once");
        f.run("replay dbo.flagged --from beginning --into again");
        let rows =
            |table| f.target.rows(&format!("SELECT k, n FROM {table} WHERE _TR_DELETED = 'false' ORDER BY 1, 2"));
        assert_eq!(rows("dbo.again"), rows(FLAGGED));
    });
}

#[test]
fn a_reload_takes_up_the_rows_that_are_there_and_retires_the_rest() {
    on_each_target(|f| {
        f.run("run --once");
        each(&f, &BOTH, "DELETE TOP (1) $t WHERE k = 'b'; INSERT $t VALUES ('a', 1)");
        BOTH.iter().for_each(|table| f.source.lose_changes(table));
        f.run("source --once");
        load(&f, "DELETE TOP (1) $t WHERE k = 'b'");
        assert_eq!(f.target.value("SELECT COUNT(*) FROM dbo.flagged"), "5");
    });
}

#[test]
fn verify_counts_duplicates_and_a_repair_mends_them() {
    on_each_target(|f| {
        let service = f.start("run");
        BOTH.iter().for_each(|table| f.wait_until_same(table));
        f.target.execute("INSERT INTO dbo.flagged SELECT * FROM dbo.flagged WHERE k = 'a'");
        f.target
            .execute("DELETE FROM dbo.removed WHERE _TR_SEQ = (SELECT MIN(_TR_SEQ) FROM dbo.removed WHERE k = 'b')");
        let found = f.fails("verify", 4).stdout;
        assert_holds(&found, &["4 rows in the source and 5 in the target; 1 extra", "and 3 in the target; 1 missing"]);
        f.fails("replay dbo.flagged --from beginning", 1).says(&["no key", "  tailrace snapshot dbo.flagged\n"]);
        assert_holds(&f.run("verify --repair").stdout, &["dbo.flagged: repaired", "dbo.removed: repaired"]);
        BOTH.iter().for_each(|table| f.assert_same(table));
        service.stop();
    });
}

#[test]
fn verify_takes_no_copy_that_comes_and_goes_for_a_difference() {
    let f = heaps(Fixture::new());
    let service = f.start("run");
    f.wait_until_same(FLAGGED);
    for _ in 0..3 {
        let mut verify = f.start("verify dbo.flagged");
        wait_until("verify has ended", || {
            f.source.execute("UPDATE TOP (1) flagged SET n = 3 - n WHERE k = 'b'");
            !verify.is_running()
        });
        verify.wait().exits(0);
    }
    service.stop();
}

#[test]
fn verify_waits_for_the_rows_that_a_reload_has_miscounted() {
    let f = heaps(Fixture::new());
    let mut service = f.start("run");
    f.wait_until_same(FLAGGED);
    f.source.execute("EXEC sys.sp_cdc_stop_job; INSERT flagged VALUES ('c', 1)");
    f.run("snapshot dbo.flagged");
    service.wait_for_log("dbo.flagged: snapshot done, 5 rows");
    f.source.execute("INSERT flagged VALUES ('d', 1); EXEC sys.sp_cdc_start_job");
    f.run("verify dbo.flagged");
    service.stop();
}

#[test]
fn a_hashed_value_that_before_images_lack_keeps_no_row_from_going() {
    let f = Fixture::new();
    f.source.create(FLAGGED, "n int, body text");
    f.source.insert(FLAGGED, ["1, 'first'", "1, 'second'", "2, 'third'"]);
    f.file.set("source.hash_key = 'pepper'");
    f.file.table(FLAGGED, "hash_columns = ['body']");
    f.run("run --once");
    f.source.execute("DELETE flagged WHERE body LIKE 'first' OR n = 2");
    f.run("run --once");
    assert_eq!(f.run("verify").stdout, "dbo.flagged: equal, 1 rows\n");
}

#[test]
fn an_appended_table_gets_no_row_from_the_counting_that_follows_a_snapshot() {
    let f = heaps(Fixture::new());
    f.file.table(FLAGGED, "write = 'append'");
    f.source.execute("EXEC sys.sp_cdc_stop_job; INSERT flagged VALUES ('c', 1)");
    let mut service = f.start("run");
    service.wait_for_log("dbo.flagged: snapshot done");
    f.source.execute("EXEC sys.sp_cdc_start_job");
    service.wait_for_log("dbo.flagged: recounted");
    service.stop();
    f.run("run --once");
    assert_holds(&f.run("replay dbo.flagged --from beginning").stdout, &[" 0 rows repaired"]);
    assert_eq!(f.target.rows("SELECT _TR_OP FROM dbo.flagged ORDER BY _TR_SEQ").concat(), "rrrrrc");
}

#[test]
fn a_column_that_is_dropped_or_retyped_leaves_the_sources_rows() {
    on_each_target(|f| {
        f.file.set(APPLY);
        f.run("run --once");
        load(&f, "ALTER TABLE $t ALTER COLUMN n decimal(12,2); DELETE TOP (1) $t WHERE k = 'b'");
        load(&f, "UPDATE $t SET n = 1.5 WHERE k = 'a'");
        load(&f, "ALTER TABLE $t DROP COLUMN n; INSERT $t VALUES ('a')");
        load(&f, "DELETE TOP (1) $t WHERE k = 'b'");
    });
}

#[test]
fn a_key_that_is_gained_and_lost_again_leaves_the_sources_rows() {
    on_each_target(|f| {
        f.file.set(APPLY);
        f.run("run --once");
        load(&f, "DELETE TOP (2) $t WHERE k = 'b'");
        f.file.copy("keyed.toml").table("*", "key = ['k']");
        f.run("run --once -c keyed.toml");
        each(&f, &BOTH, "UPDATE $t SET n = 5 WHERE k = 'a'");
        f.run("run --once -c keyed.toml");
        BOTH.iter().for_each(|table| f.assert_same(table));
        load(&f, "INSERT $t VALUES ('b', 1), ('a', 1)");
        load(&f, "DELETE TOP (1) $t WHERE k = 'b'; DELETE $t WHERE n = 5");
    });
}

#[test]
fn a_table_that_loses_its_only_key_gets_the_columns_that_count_copies() {
    let f = heaps(Fixture::new());
    each(&f, &BOTH, "DELETE TOP (2) $t WHERE k = 'b'");
    f.file.copy("keyed.toml").table("*", "key = ['k']");
    f.run("run --once -c keyed.toml");
    f.fails("run --once", 3).says(&[r#"ADD COLUMN "_TR_ROW_HASH""#]);
    BOTH.iter().for_each(|table| _ = f.run(&format!("ddl apply {table}")));
    load(&f, "INSERT $t VALUES ('b', 1); DELETE $t WHERE k = 'a'");
}

#[test]
fn a_target_that_was_made_by_appending_stays_so_and_verify_does_not_call_it_equal() {
    let f = heaps(Fixture::new());
    f.file.copy("append.toml").table(FLAGGED, "write = 'append'");
    f.run("run --once -c append.toml");
    each(&f, &BOTH, "UPDATE $t SET n = 2 WHERE k = 'a'; DELETE TOP (1) $t WHERE k = 'b'");
    f.run("run --once");
    let ops = || f.target.rows("SELECT _TR_OP FROM dbo.flagged ORDER BY _TR_SEQ").concat();
    assert_eq!(ops(), "rrrrud");
    let said = f.run("verify --json").stdout;
    assert_holds(&said, &[r#"{"equal":false"#, r#""outcome":"skipped""#, "it is not compared"]);

    f.target.execute("DELETE FROM TAILRACE.STATE WHERE TARGET = 'DBO.FLAGGED'");
    f.fails("run --once", 1).says(&["would double them"]);
    f.run("snapshot dbo.flagged");
    f.run("run --once");
    assert_eq!(ops(), "rrrrudrrr");
}

#[test]
fn rows_that_another_tool_has_loaded_are_adopted_only_with_a_snapshot() {
    let f = heaps(Fixture::new());
    f.target.execute("CREATE SCHEMA dbo");
    for table in BOTH {
        f.target.execute(&format!("CREATE TABLE {table} (k VARCHAR, n NUMBER(38,0))"));
        f.target.execute(&format!("INSERT INTO {table} VALUES ('b', 1), ('b', 1), ('old', 1)"));
    }
    f.file.table(FLAGGED, "start = 'now'");
    f.file.table(REMOVED, "adopt = true");
    f.fails("run --once", 1).says(&["dbo.flagged stopped", "no key", "  tailrace snapshot dbo.flagged\n"]);
    assert_eq!(f.target.columns(FLAGGED).len(), 2);
    f.run("snapshot dbo.flagged");
    f.run("run --once");
    load(&f, "DELETE TOP (1) $t WHERE k = 'b'");
}
