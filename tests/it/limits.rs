//! Large events, and backlogs larger than memory.

use crate::harness::{Fixture, Process, Query, wait_for_count, wait_until};

const MIB: usize = 1 << 20;

fn create_files(f: &Fixture, table: &str) {
    // SQL Server caps captured values at 64 KiB by default. mssql-sim has neither the cap nor the setting.
    let _ = f.source.try_query("EXEC sp_configure 'max text repl size', -1; RECONFIGURE");
    f.source.create(table, "id int PRIMARY KEY, body varbinary(max)");
}

fn body(bytes: usize) -> String {
    format!("CAST(REPLICATE(CAST('0123456789abcdef' AS varchar(max)), {}) AS varbinary(max))", bytes / 16)
}

/// More than the release build's code takes.
const RELEASE_CODE_MIB: usize = 40;

#[track_caller]
fn assert_within_128_mib(process: &Process) {
    if cfg!(target_os = "linux") {
        // A debug build's code alone takes about half of that, so code is counted at a fixed size.
        let used = process.peak_mib() - process.code_mib() + RELEASE_CODE_MIB;
        assert!(used < 128, "it grew to {used} MiB");
    }
}

/// A value of this size between two small rows.
fn insert_file(f: &Fixture, table: &str, first_id: i32, bytes: usize) {
    f.source.insert(table, (first_id..).zip(["0x01", &body(bytes), "0x02"]).map(|(id, body)| format!("{id}, {body}")));
}

#[test]
fn an_event_of_16_mib_flows_with_the_default_settings() {
    let f = Fixture::new();
    create_files(&f, "dbo.files");
    insert_file(&f, "dbo.files", 1, 2 * MIB);
    f.run("source --once");
    insert_file(&f, "dbo.files", 4, 16 * MIB);
    f.run("run --once");
    let lengths = f.target.rows("SELECT LENGTH(HEX_ENCODE(body)) FROM dbo.files ORDER BY id");
    assert_eq!(lengths, [1, 2 * MIB, 1, 1, 16 * MIB, 1].map(|length| (length * 2).to_string()));
}

#[test]
fn a_larger_event_stops_its_table_and_names_the_key_the_column_and_the_size() {
    let f = Fixture::with_items(&["dbo.item"]);
    create_files(&f, "dbo.in_snapshot");
    create_files(&f, "dbo.in_stream");
    insert_file(&f, "dbo.in_snapshot", 1, 17 * MIB);
    let mut service = f.start("source");
    service.wait_for_log("dbo.in_stream: snapshot done");
    insert_file(&f, "dbo.in_stream", 11, 130 * MIB);
    for (id, bytes) in [(2, 17 * MIB), (12, 130 * MIB)] {
        service.wait_for_log(&format!(
            "id = {id} makes an event larger than the limit of 16 MiB: its column `body` holds {bytes} bytes"
        ));
    }
    f.source.execute("DELETE item WHERE id = 1");
    wait_until("the other table goes on", || f.events("dbo.item").len() == 3);
    assert_eq!([f.briefs("dbo.in_snapshot"), f.briefs("dbo.in_stream")], [["r 1|01"], ["c 11|01"]]);
    assert_within_128_mib(&service);
    service.stop();

    f.file.set("tables = [{name = 'dbo.in_*', exclude_columns = ['body']}]");
    f.run("source --once");
    assert_eq!(f.briefs("dbo.in_stream")[1..], ["c 12", "c 13"]);
}

#[test]
fn an_event_that_an_existing_topic_refuses_stops_its_table_alone() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.source.create("dbo.files", "id int PRIMARY KEY, body varbinary(8000)");
    f.kafka.create_topic(&f.topic("dbo.files"), 1, &[("max.message.bytes", "1000")]);
    // Random, so that compression does not get it through.
    let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(8000).collect();
    f.source.insert("dbo.files", [format!("1, 0x{}", hex::encode(body))]);
    f.fails("source --once", 1).says(&["dbo.files", "max.message.bytes"]);
    assert_eq!(f.briefs("dbo.item"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_transaction_and_a_backlog_larger_than_the_memory_bounds_pass_within_them() {
    // 200 MiB of events, all for one row so that the target has little to do.
    const UPDATES: usize = 3200;
    let f = Fixture::new();
    f.source.create("dbo.files", "id int PRIMARY KEY, n int, body varbinary(max)");
    f.source.insert("dbo.files", [format!("1, 0, {}", body(MIB / 32))]);
    f.file.set("[sink]\nmax_memory_mb = 128\nflush_interval = '1s'");
    let url = f.listen();
    let mut source = f.start("source");
    source.wait_for_log("snapshot done");
    f.source.execute(&format!("BEGIN TRAN; {} COMMIT", "UPDATE files SET n = n + 1;".repeat(UPDATES)));
    wait_for_count(&url, "source", "dbo.files", 1 + UPDATES);
    assert_within_128_mib(&source);
    source.stop();

    let sink = f.start("sink");
    wait_for_count(&url, "sink", "dbo.files", 1 + UPDATES);
    assert_within_128_mib(&sink);
    f.assert_same("dbo.files");
}
