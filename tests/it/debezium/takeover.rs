//! Going on in topics that someone else has written. A second pipeline plays the connector.

use super::{assert_consumer_is_right, briefs, enable, prefix, read, topic};
use crate::harness::{Fixture, Query, meanwhile, wait_until};

const OTHER: &str = "source --once -c other.toml";

/// The other pipeline has written a snapshot and one change.
fn after_another_writer(settings: &str) -> Fixture {
    let f = Fixture::with_items(&["dbo.items"]);
    enable(&f, settings);
    let other = f.file.copy("other.toml");
    other.set(&format!("name = '{}_other'", f.name));
    f.run(OTHER);
    f.source.execute("UPDATE items SET v = 'x' WHERE id = 1");
    f.run(OTHER);
    f
}

#[test]
fn the_consumers_get_only_what_they_lack_while_the_sink_gets_a_snapshot() {
    let f = after_another_writer("");
    f.source.execute("DELETE items WHERE id = 2");
    f.run("run --once").says(&["taking over"]);
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "u 1|x", "r 2|b", "d 2|b", "- 2"]);
    f.assert_same("dbo.items");

    f.source.create_items("dbo.later");
    f.run("run --once");
    assert_eq!(briefs(&f, "dbo.later"), ["r 1|a", "r 2|b"]);
}

#[test]
fn a_pipeline_that_ran_beside_the_connector_goes_back_for_the_changes_between_them() {
    let f = after_another_writer("");
    let with_debezium = f.file.text();
    f.file.remove("debezium");
    f.source.execute("INSERT items VALUES (3, 'c')");
    f.run("run --once");
    f.file.write(&with_debezium);
    f.run("run --once");
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "u 1|x", "r 2|b", "c 3|c"]);
    f.assert_same("dbo.items");
}

#[test]
fn a_writer_that_is_still_at_work_is_refused() {
    let f = after_another_writer("");
    let other = f.start("source -c other.toml");
    let writer = f.source.connect();
    let update = || writer.execute("UPDATE items SET v = CASE v WHEN 'y' THEN 'z' ELSE 'y' END WHERE id = 2");
    meanwhile(update, || f.fails("source --once", 1).says(&["another producer is writing", "Stop the connector"]));
    other.stop();
    assert!(f.kafka.partitions(&f.topic("dbo.items")) == 0 || f.events("dbo.items").is_empty());
}

#[test]
fn a_writer_that_comes_back_ends_the_source_and_none_of_its_changes_is_repeated() {
    let f = after_another_writer("");
    let mut source = f.start("source");
    source.wait_for_log("snapshot done");
    source.signal("STOP");
    f.source.execute("UPDATE items SET v = 'y' WHERE id = 1");
    f.run(OTHER);
    source.signal("CONT");
    source.wait().exits(1).says(&["another producer is writing"]);

    f.source.execute("UPDATE items SET v = 'z' WHERE id = 1");
    f.run("source --once");
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "u 1|x", "u 1|y", "u 1|z", "r 2|b"]);
}

#[test]
fn keys_in_another_format_and_records_with_no_position_are_refused() {
    let f = after_another_writer("");
    f.file.set("debezium.schemas = false");
    f.fails("source --once", 1).says(&["the keys in its Debezium topic have the JSON schema", "JSON with no schema"]);
    f.file.set("debezium.take_over = false");
    f.run("source --once").says(&["2 rows are gone"]);
    assert_eq!(briefs(&f, "dbo.items").iter().filter(|it| it.starts_with("d ")).count(), 2);

    let f = after_another_writer("flatten = {}");
    f.fails("source --once", 1).says(&["do not show how far", "`offset`"]);
    f.file.set(&format!("debezium.offset = {{ commit_lsn = '{}' }}", f.source.captured().replace("0x", "")));
    f.source.execute("INSERT items VALUES (3, 'c')");
    f.run("source --once");
    assert_eq!(read(&f, &topic(&f, "dbo.items")).len(), 4);
}

#[test]
fn changes_that_cdc_has_lost_since_the_connector_stopped_cost_a_snapshot_or_a_stop() {
    let f = after_another_writer("");
    f.source.execute("DELETE items WHERE id = 2");
    f.source.lose_changes("dbo.items");
    f.file.table("dbo.items", "on_gap = 'stop'");
    f.fails("source --once", 1).says(&["the connector stopped at LSN"]);
    f.file.table("dbo.items", "on_gap = 'reload'");
    f.run("source --once");
    assert_eq!(briefs(&f, "dbo.items"), ["r 1|a", "u 1|x", "r 1|x", "r 2|b", "d 2|b", "- 2"]);
}

#[test]
fn a_source_that_is_killed_again_and_again_writes_each_change_and_each_transaction_once() {
    let f = Fixture::with_items(&["dbo.items", "dbo.more"]);
    enable(&f, "provide_transaction_metadata = true");
    f.run("source --once");
    let transactions = format!("{}.transaction", prefix(&f));
    for round in 0..4 {
        let (from, to) = (10 + round * 3000, 3009 + round * 3000);
        let insert = |table| format!("INSERT {table} SELECT value, 'n' FROM GENERATE_SERIES({from}, {to})");
        f.source.execute(&format!("BEGIN TRAN; {}; {}; COMMIT", insert("items"), insert("more")));
        let written = || f.kafka.ends(&topic(&f, "dbo.items")).iter().sum::<i64>();
        let (before, _source) = (written(), f.start("source"));
        wait_until("some records", || written() > before + 10);
    }
    f.run("source --once");
    assert_consumer_is_right(&f, "dbo.items");
    let records = ["dbo.items", "dbo.more"].map(|table| read(&f, &topic(&f, table))).concat();
    let mut places: Vec<_> = records.iter().filter_map(|(_, it)| it["transaction"]["total_order"].as_i64()).collect();
    places.sort();
    assert_eq!(places, Vec::from_iter((1..=6000).flat_map(|place| [place; 4])));
    let notices: Vec<_> =
        read(&f, &transactions).iter().map(|(_, it)| format!("{} {}", it["status"], it["event_count"])).collect();
    assert_eq!(notices, [r#""BEGIN" null"#, r#""END" 6000"#].repeat(4));
}
