//! `status`, from a machine that reaches only Kafka.

use std::time::Instant;

use serde_json::{Value as Json, json};

use crate::harness::{Access, Fixture, Query, assert_holds, free_port, get, wait_for, wait_until};

const DAY: i64 = 24 * 3600;

/// With no source, no sink and no registry to be reached.
fn run_status(f: &Fixture, arguments: &str) -> String {
    let file = f.file.copy("elsewhere.toml");
    ["source", "sink"].into_iter().for_each(|section| file.remove(section));
    file.set(&format!("registry.url = 'http://127.0.0.1:{}'", free_port()));
    f.run(&format!("status -c elsewhere.toml {arguments}")).stdout
}

fn find(list: &Json, key: &str, name: &str) -> Json {
    list.as_array().and_then(|list| list.iter().find(|item| item[key] == name)).cloned().unwrap_or_default()
}

fn service(f: &Fixture, name: &str) -> Json {
    find(&serde_json::from_str::<Json>(&run_status(f, "--json")).unwrap()["services"], "service", name)
}

fn line(f: &Fixture, name: &str, table: &str) -> Json {
    find(&service(f, name)["tables"], "table", table)
}

fn left(line: &Json) -> i64 {
    line["retention"]["seconds_left"].as_i64().unwrap()
}

#[test]
fn lag_is_the_age_of_the_oldest_change_not_loaded_and_eats_into_kafkas_retention() {
    let f = Fixture::with_items(&["dbo.item", "dbo.idle"]);
    f.file.set("kafka.retention = '1h'");
    f.run("run --once");
    let _source = f.start("source");
    let before = Instant::now();
    f.source.execute("INSERT item VALUES (3, 'c')");
    let lag = |table| line(&f, "sink default", table)["lag_seconds"].as_f64().unwrap();
    wait_until("the insert has waited", || lag("dbo.item") > 4.0 && line(&f, "source", "dbo.item")["events"] == 1);
    f.source.execute("INSERT item VALUES (4, 'd')");
    wait_until("the second insert is reported", || line(&f, "source", "dbo.item")["events"] == 2);

    let (waiting, idle) = (line(&f, "sink default", "dbo.item"), line(&f, "sink default", "dbo.idle"));
    let (lag, elapsed) = (waiting["lag_seconds"].as_f64().unwrap(), before.elapsed().as_secs_f64());
    assert!(4.0 < lag && lag < elapsed * 1.01 + 1.0, "{lag} s after {elapsed} s");
    assert!((3598 - elapsed as i64..=3596).contains(&left(&waiting)), "{waiting}");
    assert_eq!(idle["retention"], json!({"of": "kafka", "seconds_left": 3600, "assumed": false}));
    assert!(idle["lag_seconds"].as_f64().unwrap() < lag, "{idle}");
    assert_holds(&run_status(&f, ""), &["source: running", "sink default: not running", "1h 0m (kafka)", "LSN "]);

    f.run("sink --once");
    assert_eq!(left(&line(&f, "sink default", "dbo.item")), 3600);
}

#[test]
fn events_that_are_gone_leave_no_time() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    f.run("run --once");
    f.source.execute("DELETE item; DELETE other");
    f.run("source --once");
    f.kafka.expire(&f.topic("dbo.item"));
    f.kafka.delete_topic(&f.topic("dbo.other"));
    for table in ["dbo.item", "dbo.other"] {
        let lost = line(&f, "sink default", table);
        assert_eq!((left(&lost), &lost["lag_seconds"]), (0, &Json::Null), "{table}");
    }
}

#[test]
fn a_source_that_is_not_running_uses_up_the_retention_of_cdc_and_change_tracking() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source
        .execute("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 30 MINUTES, AUTO_CLEANUP = ON)");
    f.source.execute("CREATE TABLE tracked (id int PRIMARY KEY); ALTER TABLE tracked ENABLE CHANGE_TRACKING");
    f.source.execute(
        "INSERT tracked VALUES (1), (2), (3); EXEC sys.sp_cdc_change_job @job_type = 'cleanup', @retention = 120",
    );
    f.file.table("dbo.tracked", "interval = '10m'");
    f.run("source --once");
    for (table, of, kept, rows) in [("dbo.item", "cdc", 7200, 2), ("dbo.tracked", "change_tracking", 1800 - 600, 3)] {
        let line = wait_for("time has passed", || Some(line(&f, "source", table)).filter(|line| left(line) < kept));
        assert_eq!((&line["retention"]["of"], &line["retention"]["assumed"]), (&json!(of), &json!(false)));
        assert_eq!(left(&line), kept - line["lag_seconds"].as_f64().unwrap() as i64);
        assert_eq!(line["rows"], rows);
    }

    f.limit_rights(Access::ChangeFunction, &["dbo.item"]);
    f.file.set("tables = [{ name = 'dbo.item' }]");
    f.run("source --once");
    let line = line(&f, "source", "dbo.item");
    assert!(line["retention"]["assumed"] == true && left(&line) > 2 * DAY, "{line}");
    assert_holds(&run_status(&f, ""), &["(cdc, assuming the default)", "Transaction log: "]);
}

#[test]
fn a_stopped_table_stays_as_far_behind_after_a_restart() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    f.file.table("dbo.item", "on_gap = 'stop'");
    f.run("source --once");
    let stopped = Instant::now();
    f.source.execute("DELETE item WHERE id = 1");
    f.source.lose_changes("dbo.item");
    wait_until("time has passed", || line(&f, "source", "dbo.item")["lag_seconds"].as_f64() > Some(2.0));
    let away = stopped.elapsed().as_secs_f64();
    let _source = f.start("source");
    let line =
        wait_for("it has stopped", || Some(line(&f, "source", "dbo.item")).filter(|it| it["state"] == "stopped"));
    assert!(line["lag_seconds"].as_f64().unwrap() >= away, "{line}");
}

#[test]
fn a_log_that_a_stopped_capture_job_holds_is_reported_with_its_use() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.set("source.capture_timeout = '1s'");
    let url = f.listen();
    let _source = f.start("source");
    let free = wait_for("the log is reported", || Some(service(&f, "source")).filter(|it| !it["log"].is_null()));
    assert_eq!((&free["log"]["blocked"], &free["warnings"]), (&json!(false), &json!([])));

    let writer = &f.source;
    writer.execute("EXEC sys.sp_cdc_stop_job");
    writer.insert("dbo.item", (3..500).map(|id| format!("{id}, 'x'")));
    let held = wait_for("the log is held", || Some(service(&f, "source")).filter(|it| it["log"]["blocked"] == true));
    wait_until("no table counts as streaming", || line(&f, "source", "dbo.item")["state"] == "blocked");
    f.fails("status --check", 1).says(&["capture job has stopped"]);
    assert!(held["log"]["used_bytes"].as_i64() > free["log"]["used_bytes"].as_i64());
    assert!(find(&held["tables"], "table", "dbo.item")["lag_seconds"].as_f64() > Some(1.0), "{held}");
    assert_holds(&run_status(&f, ""), &["log cannot be truncated (REPLICATION)", "It uses ", "sp_cdc_start_job"]);
    assert_holds(
        &get(&format!("{url}/metrics")).unwrap().1,
        &["tailrace_source_log_blocked{reason=\"REPLICATION\"} 1"],
    );

    writer.execute("EXEC sys.sp_cdc_start_job");
    wait_until("the warning is gone", || service(&f, "source")["warnings"] == json!([]));
}

#[test]
fn a_pending_schema_change_is_named() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("run --once");
    f.source.execute("ALTER TABLE item DROP COLUMN v");
    f.fails("run --once", 3);
    assert_holds(line(&f, "sink default", "dbo.item")["pending_ddl"].as_str().unwrap(), &["DROP_COLUMN"]);
    assert_holds(&run_status(&f, ""), &["suspended at a schema change", "tailrace ddl apply dbo.item"]);
}

#[test]
fn reports_of_the_first_release_are_read_and_its_json_fields_stay() {
    let f = Fixture::new();
    let topic = format!("{}.status", f.name);
    f.kafka.create_topic(&topic, 1, &[]);
    let table = r#"{"format":1,"service":"source","process":"p","table":{"name":{"schema":"dbo","name":"item"},
        "status":{"state":"snapshot","detail":null,"position":"version 7","events":5,"snapshot":{"rows":5,"estimate":9}}}}"#;
    let heartbeat =
        r#"{"format":1,"service":"source","process":"p","heartbeat":{"ts_ms":1,"running":true,"trouble":"away"}}"#;
    f.kafka.produce(&topic, 0, b"source/dbo.item", table.as_bytes());
    f.kafka.produce(&topic, 0, b"source", heartbeat.as_bytes());
    assert_holds(&run_status(&f, ""), &["source: not running", "at 5 of about 9 rows", "version 7", "away"]);
    let (source, line) = (service(&f, "source"), line(&f, "source", "dbo.item"));
    assert_eq!((&source["running"], &source["trouble"]), (&json!(false), &json!("away")));
    assert!(source["seconds_since_report"].as_i64() > Some(DAY));
    let down = json!("down");
    for (field, value) in serde_json::from_str::<Json>(table).unwrap()["table"]["status"].as_object().unwrap() {
        assert_eq!(line.get(field), Some(if field == "state" { &down } else { value }), "{field}");
    }
    assert_eq!(line["lag_seconds"], Json::Null);
}

#[test]
fn the_check_fails_for_a_missing_side_a_dead_one_and_short_retention() {
    let f = Fixture::with_items(&["dbo.item"]);
    let passes = || f.start("status --check").wait().code == Some(0);
    let mut source = f.start("source");
    source.wait_for_log("snapshot done");
    f.fails("status --check", 1).says(&["the sink default has never reported"]);
    let sink = f.start("sink");
    wait_until("all is in order", passes);

    f.file.set("alerts.min_retention = '30d'");
    wait_until("retention counts", || f.start("status --check").wait().stderr.contains("of retention left in Kafka"));
    f.file.remove("alerts");
    sink.stop();
    f.fails("status --check", 1).says(&["the sink default is not running"]);
    assert_eq!(line(&f, "sink default", "dbo.item")["state"], "down");
}
