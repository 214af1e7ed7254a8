//! `tailrace wait`, beside a sink that would otherwise not flush for an hour.

use crate::{
    harness::{Fixture, Process, Query, assert_holds, wait_until},
    modes::support::{self, EVERY_MODE},
};

const HOURLY: &str = "sink.flush_interval = '1h'";

fn loaded(tables: &[&str]) -> Fixture {
    let f = Fixture::with_items(tables);
    f.file.set(HOURLY);
    f.run("run --once");
    f
}

/// Starts `wait`, and returns once it has sent its request.
fn waiting(f: &Fixture) -> Process {
    let mut wait = f.start("wait");
    wait.wait_for_log("waiting for the sink default to load");
    wait
}

/// Waits until the progress that `wait` logs gives this reason.
#[track_caller]
fn wait_for_reason(wait: &mut Process, reason: &str) {
    wait.wait_for_log(reason);
    assert!(wait.is_running());
}

fn every_mode(f: Fixture) {
    f.file.set(HOURLY);
    // Only `wait` makes the source read these again within the test.
    EVERY_MODE[1..].iter().for_each(|table| f.file.table(table, "interval = '1h'"));
    let mut service = f.start("run");
    service.wait_for_log("sink: loading into");
    let changes =
        ["", "INSERT $t (id, v) VALUES (3, 'c'); UPDATE $t SET v = 'x' WHERE id = 1", "DELETE $t WHERE id = 2", ""];
    for change in changes {
        if !change.is_empty() {
            support::each(&f, &EVERY_MODE, change);
        }
        assert_holds(&f.run("wait --timeout 200s").stdout, &["is loaded: 5 tables"]);
        for table in EVERY_MODE {
            f.compare(table, "id, v").unwrap();
        }
    }
    service.stop();
}

#[test]
fn all_that_was_committed_is_loaded_in_every_mode() {
    every_mode(support::items(&EVERY_MODE));
}

#[test]
fn all_that_was_committed_is_loaded_into_sql_server_in_every_mode() {
    every_mode(support::items(&EVERY_MODE).into_sql_server());
}

#[test]
fn services_that_start_later_answer_with_a_new_table_too_and_no_secret_is_needed() {
    let f = Fixture::with_items(&["dbo.item"]).into_sql_server();
    f.file.set("sink.name = 'nightly'");
    f.run("run --once");
    f.source.execute("INSERT item VALUES (3, 'c')");
    f.source.create_items("dbo.new");
    let mut wait = f.start_with("wait", |command| command.env_remove("MSSQL_PASSWORD"));
    wait_for_reason(&mut wait, "dbo.item: the source is not running, and the sink nightly is not running");
    f.run("source --once");
    wait_for_reason(&mut wait, "dbo.item, dbo.new: the sink nightly is not running");
    f.run("sink --once");
    assert_holds(&wait.wait().exits(0).stdout, &["2 tables"]);
    support::assert_all_same(&f, &["dbo.item", "dbo.new"]);
}

#[test]
fn a_timeout_names_the_tables_and_what_holds_them_up() {
    let f = loaded(&["dbo.item", "dbo.other"]);
    let reason = "dbo.item, dbo.other: the source is not running, and the sink default is not running";
    wait_until("the time has run out after a look at the topics", || {
        f.fails("wait --timeout 2s", 1).says(&["has not caught up in 2s", "raise --timeout"]).stderr.contains(reason)
    });
}

#[test]
fn a_stopped_capture_job_is_named_and_waited_for() {
    let f = loaded(&["dbo.item"]);
    f.file.set("source.capture_timeout = '1s'");
    let mut service = f.start("run");
    service.wait_for_log("sink: loading into");
    f.source.execute("EXEC sys.sp_cdc_stop_job; INSERT item VALUES (3, 'c')");
    let mut wait = waiting(&f);
    wait_for_reason(&mut wait, "dbo.item: SQL Server's capture job has stopped or is stuck");
    f.source.execute("EXEC sys.sp_cdc_start_job");
    wait.wait().exits(0);
    f.assert_same("dbo.item");
}

#[test]
fn a_snapshot_is_named_and_waited_for() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.insert("dbo.item", (3..20_000).map(|id| format!("{id}, 'c'")));
    f.file.set("source.max_rows_per_query = 10\nsource.max_mb_per_second = 0.001");
    let mut slow = f.start("run");
    slow.wait_for_log("snapshot started");
    let mut wait = waiting(&f);
    wait_for_reason(&mut wait, "dbo.item: its snapshot is under way");
    slow.end();
    ["source.max_rows_per_query", "source.max_mb_per_second"].into_iter().for_each(|key| f.file.remove(key));
    let _service = f.start("run");
    wait.wait().exits(0);
    f.assert_same("dbo.item");
}

#[test]
fn nothing_to_wait_for_is_an_error_and_a_dropped_table_is_left_out() {
    let f = loaded(&["dbo.item", "dbo.gone", "dbo.other"]);
    f.file.set(support::APPLY);
    let _service = f.start("run");
    f.source.execute("DROP TABLE dbo.gone");
    assert_holds(&f.run("wait").stdout, &["2 tables"]);
    assert_holds(&f.run("wait dbo.o*").stdout, &["1 table "]);
    f.fails("wait dbo.iten", 1).says(&["no table dbo.iten", "Did you mean `dbo.item`?"]);
    f.fails("wait sales.*", 1).says(&["no table sales.*"]);

    let other = f.file.copy("other.toml");
    other.set("tables = [{ name = 'dbo.other' }]");
    f.fails("wait -c other.toml dbo.item", 1).says(&["this file's sink does not load dbo.item"]);
    other.set("tables = [{ name = 'sales.*' }]");
    f.fails("wait -c other.toml", 1).says(&["selects none that the source has"]);
    other.remove("sink");
    f.fails("wait -c other.toml", 2).says(&["needs the sink's name"]);
}

#[test]
fn a_pipeline_that_has_never_run_is_an_error_and_gets_no_topic() {
    let f = Fixture::new();
    f.fails("wait", 1).says(&["no source or sink has run", "Check `name`"]);
    assert_eq!(f.kafka.topics(), []);
}

#[test]
fn a_stopped_table_fails_only_the_waits_that_include_it() {
    let f = loaded(&["dbo.item", "dbo.other"]);
    f.target.execute("DROP TABLE dbo.item");
    f.source.execute("INSERT item VALUES (3, 'c'); INSERT other VALUES (3, 'c')");
    let _service = f.start("run");
    f.fails("wait", 1).says(&["dbo.item is stopped. The sink default reports", "tailrace snapshot dbo.item"]);
    f.run("wait dbo.other");
    f.assert_same("dbo.other");
}

#[test]
fn a_schema_change_is_exit_code_3_until_it_is_settled_even_though_the_sink_has_exited() {
    let f = loaded(&["dbo.item"]);
    f.source.execute("ALTER TABLE item DROP COLUMN v; INSERT item VALUES (3)");
    f.fails("run --once", 3);
    f.fails("wait", 3).says(&["dbo.item was held at a schema change", "\n    tailrace ddl apply dbo.item\n"]);

    f.run("ddl apply dbo.item");
    let mut wait = waiting(&f);
    wait_for_reason(&mut wait, "the sink default is not running");
    f.run("run --once");
    wait.wait().exits(0);
    f.assert_same("dbo.item");
}

#[test]
fn an_answer_from_before_the_commands_topic_was_recreated_does_not_count() {
    let f = loaded(&["dbo.item"]);
    let (commands, mut service) = (format!("{}.commands", f.name), f.start("run"));
    service.wait_for_log("sink: loading into");
    (0..3).for_each(|_| _ = f.run("wait"));
    service.stop();
    let answered = f.kafka.ends(&commands)[0] - 1;
    f.kafka.delete_topic(&commands);
    f.source.execute("INSERT item VALUES (3, 'c')");

    // Only the sink runs. The source's checkpoint also acknowledges offsets of the earlier topic.
    let mut sink = f.start("sink");
    sink.wait_for_log("sink: loading into");
    let mut waits = Vec::new();
    while f.kafka.ends(&commands)[0] <= answered {
        waits.push(waiting(&f));
    }
    assert!(waits.len() > 1, "one request is below the old answer, and one has its very offset");
    waits.iter_mut().for_each(|wait| wait_for_reason(wait, "dbo.item: the source is not running"));
    f.run("source --once");
    waits.into_iter().for_each(|wait| _ = wait.wait().exits(0));
    f.assert_same("dbo.item");
}
