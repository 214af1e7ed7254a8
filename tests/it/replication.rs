//! The main job: a snapshot, then the stream, merged into the target.

use crate::harness::{Fixture, Query, assert_holds, get, wait_for_count, wait_until};

const CHANGES: &str = "UPDATE item SET v = 'c' WHERE id = 1; DELETE item WHERE id = 2; INSERT item VALUES (3, NULL)";
const EVENTS: [&str; 5] = ["r 1|a", "r 2|b", "u 1|c", "d 2|b", "c 3|NULL"];
const TARGET: &str = "SELECT id, v, _TR_DELETED FROM dbo.item ORDER BY id";
const MERGED: [&str; 3] = ["1|c|false", "2|b|true", "3|NULL|false"];

#[test]
fn run_once_loads_a_snapshot_and_then_only_what_has_changed() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("run --once");
    f.assert_same("dbo.item");
    let columns = ["ID NUMBER(38,0)", "V VARCHAR", "_TR_DELETED BOOLEAN", "_TR_SEQ NUMBER", "_TR_SYNCED_AT TIMESTAMP"];
    assert_holds(&f.target.columns("dbo.item").join(", "), &columns);

    f.source.execute(CHANGES);
    f.run("run --once");
    assert_eq!(f.target.rows(TARGET), MERGED);

    let everything = "SELECT * FROM dbo.item ORDER BY id";
    let loaded = f.target.rows(everything);
    assert_eq!(f.run("run --once").stdout, "");
    assert_eq!(f.briefs("dbo.item"), EVENTS);
    assert_eq!(f.target.rows(everything), loaded);
}

#[test]
fn the_source_needs_no_sink_and_the_sink_no_source_password() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.copy("source.toml").remove("sink");
    f.run("source --once -c source.toml");
    f.source.execute(CHANGES);
    f.run("source --once -c source.toml");
    assert_eq!(f.target.tables(), [""; 0]);

    f.start_with("sink --once", |command| command.env_remove("MSSQL_PASSWORD")).wait().exits(0);
    assert_eq!(f.target.rows(TARGET), MERGED);
    let seqs: Vec<String> = f.events("dbo.item")[2..].iter().map(|event| event.seq().to_string()).collect();
    assert_eq!(f.target.rows("SELECT _TR_SEQ FROM dbo.item ORDER BY id"), seqs);
}

#[test]
fn two_services_follow_the_database_and_resume_after_a_restart() {
    let f = Fixture::with_items(&["dbo.item"]);
    // The sink comes first, so it finds no topic at all.
    let services = [f.start("sink"), f.start("source")];
    f.wait_until_same("dbo.item");
    f.source.execute(CHANGES);
    f.wait_until_same("dbo.item");
    services.into_iter().for_each(|service| _ = service.stop());

    f.source.execute("INSERT item VALUES (2, 'back')");
    let _services = [f.start("source"), f.start("sink")];
    f.wait_until_same("dbo.item");
    assert_eq!(f.briefs("dbo.item"), [&EVENTS[..], &["c 2|back"]].concat());
}

#[test]
fn a_running_pipeline_reports_its_health_and_its_counts() {
    let f = Fixture::with_items(&["dbo.item"]);
    let url = f.listen();
    let _service = f.start("run");
    f.wait_until_same("dbo.item");
    f.source.execute(CHANGES);
    for end in ["source", "sink"] {
        wait_for_count(&url, end, "dbo.item", EVENTS.len());
    }
    assert_eq!(f.target.rows(TARGET), MERGED);
    for path in ["healthz", "readyz"] {
        assert_eq!(get(&format!("{url}/{path}")).unwrap().0, 200, "{path}");
    }
    wait_until("status shows the table streaming", || f.start("status --json").wait().stdout.contains("\"streaming\""));
    assert_holds(&f.run("status").stdout, &["dbo.item", "streaming"]);
}

#[test]
fn sigterm_and_ctrl_c_load_the_batch_in_hand_and_exit_0() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.set("sink.flush_interval = '1h'\nkafka.partitions = 1");
    f.file.table("dbo.item", "error_allowance = 2");
    f.run("run --once");
    for (id, signal) in [(3, "TERM"), (4, "INT")] {
        f.source.insert("dbo.item", [format!("{id}, '{signal}'")]);
        f.run("source --once");
        // The warning about this record shows that the sink has the one before it in hand.
        f.kafka.produce(&f.topic("dbo.item"), 0, b"", b"marker");
        let mut service = f.start("run");
        service.wait_for_log("dead-letter");
        assert!(f.compare("dbo.item", "*").is_err(), "the batch is not due yet");
        service.signal(signal);
        service.wait().exits(0);
        f.assert_same("dbo.item");
    }
}

#[test]
fn each_table_is_written_as_its_options_say() {
    let f = Fixture::with_items(&["dbo.flagged", "dbo.removed", "dbo.appended", "dbo.moved"]);
    f.file.table("dbo.removed", "deletes = 'remove'");
    f.file.table("dbo.appended", "write = 'append'");
    f.file.table("dbo.moved", "target = 'raw.{schema}_{table}'");
    f.run("run --once");
    for table in ["flagged", "removed", "appended"] {
        // Keys that come and go, and go and come, inside one batch.
        f.source.execute(&format!(
            "DELETE {table}; INSERT {table} VALUES (1, 'again'); INSERT {table} VALUES (3, 'brief'); DELETE {table} WHERE id = 3"
        ));
    }
    f.run("run --once");

    assert_eq!(f.target.tables(), ["DBO.APPENDED", "DBO.FLAGGED", "DBO.REMOVED", "RAW.DBO_MOVED"]);
    let rows = |table| f.target.rows(&format!("SELECT id, v, _TR_DELETED FROM {table} ORDER BY id"));
    assert_eq!(rows("dbo.flagged"), ["1|again|false", "2|b|true", "3|brief|true"]);
    assert_eq!(rows("dbo.removed"), ["1|again|false"]);
    assert_eq!(rows("raw.dbo_moved"), ["1|a|false", "2|b|false"]);
    let appended = f.target.rows("SELECT _TR_OP || ' ' || id, v FROM dbo.appended ORDER BY _TR_SEQ");
    assert_eq!(appended, ["r 1|a", "r 2|b", "d 1|a", "d 2|b", "c 1|again", "c 3|brief", "d 3|brief"]);
}

#[test]
fn sinks_with_different_names_read_the_same_topics_independently() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.copy("second.toml").set("[sink]\nname = 'second'\ntarget = 'second.{table}'");
    f.run("run --once");
    f.source.execute(CHANGES);
    f.run("run --once -c second.toml");
    assert_eq!(f.target.rows(&TARGET.replace("dbo", "second")), MERGED);
    assert_eq!(f.target.rows(TARGET), ["1|a|false", "2|b|false"]);
    f.run("sink --once");
    assert_eq!(f.target.rows(TARGET), MERGED);
}

#[test]
fn two_pipelines_never_share_a_target_table_unnoticed() {
    let (first, second) = (Fixture::with_items(&["dbo.item"]), Fixture::with_items(&["dbo.item"]));
    second.source.execute(CHANGES);
    second.file.set(&format!("sink.snowflake.database = '{}'", first.name.to_uppercase()));
    first.run("run --once");
    second.fails("run --once", 1).says(&["dbo.item", &first.name, "target"]);
    first.assert_same("dbo.item");
}
