//! What other Kafka consumers can rely on.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use crate::harness::{Fixture, Query, wait_until};

#[test]
fn events_have_debeziums_envelope_and_our_own_fields() {
    let f = Fixture::new();
    f.source.create("dbo.item", "id int PRIMARY KEY, [unit price] money NOT NULL");
    f.source.insert("dbo.item", ["1, 0.0005"]);
    f.run("source --once");
    f.source.execute("UPDATE item SET [unit price] = 0.0006; UPDATE item SET id = 2");
    f.run("source --once");

    let events = f.events("dbo.item");
    let row = |id, price| json!({"id": id, "unit_price": price});
    let found: Vec<Json> = events
        .iter()
        .map(|event| json!([event.key, event["op"], event["before"], event["after"], event["deleted"]]))
        .collect();
    assert_eq!(
        found,
        [
            json!([{"id": 1}, "r", null, row(1, "5"), false]),
            json!([{"id": 1}, "u", row(1, "5"), row(1, "6"), false]),
            json!([{"id": 1}, "d", row(1, "6"), null, true]),
            json!([{"id": 2}, "c", null, row(2, "6"), false]),
        ]
    );
    for event in &events {
        let source = &event["source"];
        assert_eq!([&source["db"], &source["schema"], &source["table"]], [&f.name, "dbo", "item"]);
        assert!(event["ts_ms"].is_i64() && source["ts_ms"].is_i64());
    }
    let commits: Vec<Option<&str>> = events.iter().map(|event| event["source"]["commit_lsn"].as_str()).collect();
    assert!(
        commits[0].is_none() && commits[0] < commits[1] && commits[1] < commits[2] && commits[2] == commits[3],
        "{commits:?}"
    );

    let schema = f.kafka.schema(&format!("{}-value", f.topic("dbo.item")));
    let [key, price] = [0, 1].map(|at| &schema["fields"][0]["type"][1]["fields"][at]);
    assert_eq!(key["type"], "int");
    assert_eq!((&price["type"][0], price.get("default")), (&json!("null"), Some(&Json::Null)));
    assert_eq!([&price["sqlserver.name"], &price["sqlserver.type"]], ["unit price", "money"]);
}

#[test]
fn a_key_keeps_to_javas_partition_and_seq_and_epochs_order_its_events() {
    let f = Fixture::new();
    f.file.set("kafka.partitions = 4");
    f.source.create("dbo.item", "id varchar(9) PRIMARY KEY, n int");
    f.source.insert("dbo.item", (0..40).map(|id| format!("'{}', 0", id * id * id)));
    f.run("source --once");
    f.source.execute("UPDATE item SET n = 1; UPDATE item SET n = 2");
    f.run("source --once");

    let (topic, control) = (f.topic("dbo.item"), f.control("dbo.item"));
    let records = f.kafka.records(&topic);
    let partitions: Vec<i32> = records.iter().map(|record| record.partition).collect();
    assert_eq!(partitions, f.kafka.java_partitions(records.iter().map(|record| &record.key[..]), 4));

    assert_eq!(f.announcements("dbo.item"), ["SNAPSHOT_START FIRST", "SNAPSHOT_END"]);
    assert_eq!([&control[0]["epoch"], &control[1]["epoch"]], [1, 2]);
    assert_eq!((&control[1]["topic"], &control[1]["sweep"]), (&json!(topic), &control[0]["seq"]));
    let mut histories: HashMap<String, Vec<(i64, Json)>> = HashMap::new();
    for event in f.kafka.read(&topic) {
        let in_snapshot = event.offset < control[1]["ends"][event.partition as usize].as_i64().unwrap();
        assert_eq!((event.op(), event.epoch()), if in_snapshot { ("r", 1) } else { ("u", 2) });
        histories.entry(event.key.to_string()).or_default().push((event.seq(), event["after"]["n"].clone()));
    }
    for history in histories.values() {
        assert!(
            history.is_sorted_by_key(|(seq, _)| seq) && history.iter().map(|(_, n)| n).eq(&[0, 1, 2]),
            "{history:?}"
        );
    }
    let mut seqs: Vec<i64> = histories.into_values().flatten().map(|(seq, _)| seq).collect();
    seqs.sort();
    seqs.dedup();
    assert_eq!(seqs.len(), 120);
}

#[test]
fn new_topics_get_the_settings_of_the_pipeline_file_and_old_ones_keep_their_own() {
    let f = Fixture::with_items(&["dbo.plain", "dbo.own", "dbo.ready"]);
    f.file.set("[kafka]\npartitions = 2\nretention = '2d'");
    f.file.table("dbo.own", "partitions = 1\nretention = 'forever'");
    f.kafka.create_topic(&f.topic("dbo.ready"), 5, &[("retention.ms", "86400000")]);
    f.run("source --once");

    let own = |name| format!("{}.{name}", f.name);
    for (topic, partitions, setting, value) in [
        (f.topic("dbo.plain"), 2, "retention.ms", "172800000"),
        (f.topic("dbo.own"), 1, "retention.ms", "-1"),
        (f.topic("dbo.ready"), 5, "retention.ms", "86400000"),
        (own("control"), 1, "retention.ms", "-1"),
        (own("checkpoints"), 1, "cleanup.policy", "compact"),
    ] {
        assert_eq!((f.kafka.partitions(&topic), &*f.kafka.setting(&topic, setting)), (partitions, value), "{topic}");
    }
    assert_eq!(f.control("dbo.ready")[1]["ends"].as_array().unwrap().len(), 5);
}

#[test]
fn more_partitions_start_a_new_epoch_and_the_last_change_still_wins() {
    let f = Fixture::new();
    f.file.set("kafka.partitions = 1");
    f.source.create("dbo.item", "id int PRIMARY KEY, n int");
    f.source.insert("dbo.item", (0..40).map(|id| format!("{id}, 0")));
    f.file.table("dbo.item", "deletes = 'remove'");
    f.run("run --once");
    f.source.execute("UPDATE item SET n = 1");
    f.run("source --once");

    f.kafka.grow_topic(&f.topic("dbo.item"), 3);
    f.source.execute("UPDATE item SET n = 2; DELETE item WHERE id < 20");
    f.run("run --once");
    assert_eq!(f.announcements("dbo.item")[2..], ["REPARTITION"]);
    assert!(f.kafka.ends(&f.topic("dbo.item")).iter().all(|end| *end > 0));
    f.assert_same("dbo.item");
}

#[test]
fn tail_prints_events_as_json_lines() {
    let f = Fixture::with_items(&["dbo.item"]);
    f.file.set("kafka.partitions = 1");
    f.run("source --once");
    let afters = |output: &str| -> Vec<Json> {
        let whole_lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str::<Json>(line).unwrap()["after"].clone()).collect()
    };
    let snapshot = [json!({"id": 1, "v": "a"}), json!({"id": 2, "v": "b"})];
    assert_eq!(afters(&f.run("tail dbo.item --from beginning --once").stdout), snapshot);
    assert_eq!(f.run("tail DBO.Item --once").stdout, "");
    f.fails("tail dbo.itme --once", 1).says(&["dbo.itme", "dbo.item"]);

    let tail = f.start("tail dbo.item --from beginning");
    f.source.execute("INSERT item VALUES (3, NULL)");
    f.run("source --once");
    wait_until("tail has printed the insert", || afters(&tail.stdout()).len() == 3);
    assert_eq!(afters(&tail.stop().stdout)[2], json!({"id": 3, "v": null}));
}
