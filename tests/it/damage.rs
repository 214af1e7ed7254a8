//! Topics and target tables that someone else has changed.

use crate::harness::{Fixture, Query};

#[test]
fn a_lost_topic_or_target_stops_its_table_until_the_remedy_is_taken() {
    let damaged = ["dbo.deleted", "dbo.recreated", "dbo.expired", "dbo.dropped"];
    let tables = [&damaged[..], &["dbo.spared"]].concat();
    let f = Fixture::with_items(&tables);
    f.file.set("kafka.partitions = 1");
    f.run("run --once");
    // Retention that takes only what has been loaded is no loss.
    f.kafka.expire(&f.topic("dbo.spared"));
    tables.iter().for_each(|table| f.source.execute(&format!("DELETE {table} WHERE id = 1")));
    f.run("source --once");

    f.kafka.delete_topic(&f.topic("dbo.deleted"));
    f.kafka.delete_topic(&f.topic("dbo.recreated"));
    f.kafka.create_topic(&f.topic("dbo.recreated"), 1, &[]);
    f.kafka.expire(&f.topic("dbo.expired"));
    f.target.execute("DROP TABLE dbo.dropped");
    let remedies = damaged.map(|table| format!("tailrace snapshot {table}"));
    let remedies = remedies.each_ref().map(String::as_str);
    f.fails("sink --once", 1).says(&remedies).never_says("dbo.spared stopped");
    f.fails("source --once", 1).says(&remedies[..2]);
    f.assert_same("dbo.spared");
    assert!(!f.target.tables().contains(&"DBO.DROPPED".to_owned()), "a part of the table would pass for the whole");

    damaged.iter().for_each(|table| _ = f.run(&format!("snapshot {table}")));
    f.run("source --once");
    f.run("sink --once");
    damaged.iter().for_each(|table| f.assert_same(table));
}

#[test]
fn a_running_service_notices_a_lost_topic_or_target_and_heals_without_a_restart() {
    let tables = ["dbo.recreated", "dbo.dropped", "dbo.spared"];
    let f = Fixture::with_items(&tables);
    let mut service = f.start("run");
    tables.iter().for_each(|table| f.wait_until_same(table));
    f.kafka.delete_topic(&f.topic("dbo.recreated"));
    f.kafka.create_topic(&f.topic("dbo.recreated"), 3, &[]);
    f.target.execute("DROP TABLE dbo.dropped");
    tables.iter().for_each(|table| f.source.execute(&format!("UPDATE {table} SET v = 'z' WHERE id = 1")));

    f.wait_until_same("dbo.spared");
    for table in &tables[..2] {
        service.wait_for_log(&format!("tailrace snapshot {table}"));
        f.run(&format!("snapshot {table}"));
        f.wait_until_same(table);
    }
}

#[test]
fn a_new_sink_refuses_a_topic_whose_snapshot_has_expired() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.run("source --once");
    f.kafka.expire(&f.topic("dbo.item"));
    f.source.execute("INSERT item VALUES (3, 'c')");
    f.fails("run --once", 1).says(&["tailrace snapshot dbo.item"]);
    f.run("snapshot dbo.item");
    f.run("run --once");
    f.assert_same("dbo.item");
}

#[test]
fn a_message_that_is_not_ours_stops_its_table_or_goes_to_the_dead_letters() {
    let f = Fixture::with_items(&["dbo.item", "dbo.other"]);
    f.file.set("kafka.partitions = 1");
    f.run("run --once");
    let topic = f.topic("dbo.item");
    let [ours, anothers] = ["dbo.item", "dbo.other"].map(|table| f.kafka.records(&f.topic(table)).remove(0));
    let unknown_schema = [&[0, 0x7f, 0, 0, 0], &ours.value[5..]].concat();
    let strangers: [&[u8]; 5] =
        [b"{\"id\": 1}", &ours.value[..ours.value.len() - 3], b"", &unknown_schema, &anothers.value];
    let offsets = strangers.map(|value| f.kafka.produce(&topic, 0, &ours.key, value));
    f.source.execute("DELETE item WHERE id = 1; DELETE other WHERE id = 1");

    let place = |offset| format!("offset {offset}");
    f.fails("run --once", 1).says(&["dbo.item", "partition 0", &place(offsets[0]), "error_allowance"]);
    f.assert_same("dbo.other");
    f.file.table("dbo.item", "error_allowance = 4");
    f.fails("sink --once", 1).says(&[&place(offsets[4])]);
    assert!(f.compare("dbo.item", "*").is_err(), "nothing after the stop is loaded");

    f.file.table("dbo.item", "error_allowance = 5");
    f.run("sink --once");
    f.assert_same("dbo.item");
    let letters = f.kafka.records(&format!("{}.dead-letters", f.name));
    for stranger in strangers {
        assert!(letters.iter().any(|letter| letter.value == stranger), "{stranger:?} is not among {letters:?}");
    }
}
