//! Topics in Debezium's format. `benches/tests/test_replacing_debezium.py` compares them with the real connector's.

mod init;
mod reloads;
mod settings;
mod takeover;
mod values;

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::harness::{Fixture, Query, spell};

/// It begins with the pipeline's name, so that the fixture removes its topics.
fn prefix(f: &Fixture) -> String {
    format!("{}.old", f.name)
}

fn topic(f: &Fixture, table: &str) -> String {
    format!("{}.{}.{table}", prefix(f), f.name)
}

/// Adds `[debezium]`, with further keys that are separated by `;`.
fn enable(f: &Fixture, keys: &str) {
    f.file.set(&format!("[debezium]\ntopic_prefix = '{}'\n{}", prefix(f), keys.replace(';', "\n")));
}

/// Each record's key and value without their schemas, by partition and offset. A tombstone's value is null.
fn read(f: &Fixture, topic: &str) -> Vec<(Json, Json)> {
    let decode = |bytes: &[u8]| match bytes {
        [] => Json::Null,
        [0, ..] => f.kafka.decode(bytes),
        _ => {
            let whole: Json = serde_json::from_slice(bytes).unwrap();
            whole.get("payload").unwrap_or(&whole).clone()
        }
    };
    f.kafka.records(topic).iter().map(|record| (decode(&record.key), decode(&record.value))).collect()
}

/// The records of a table of items, such as `u 1|a`, or `- 1` for a tombstone. They are sorted by key.
fn briefs(f: &Fixture, table: &str) -> Vec<String> {
    let mut records = read(f, &topic(f, table));
    records.sort_by_key(|(key, _)| key["id"].as_i64());
    let brief = |(key, value): &(Json, Json)| match value["op"].as_str() {
        Some(op) => format!("{op} {}|{}", key["id"], spell(&value[if op == "d" { "before" } else { "after" }]["v"])),
        None => format!("- {}", key["id"]),
    };
    records.iter().map(brief).collect()
}

/// Asserts that a consumer who keeps the last row of each key has the source's items.
#[track_caller]
fn assert_consumer_is_right(f: &Fixture, table: &str) {
    let last: BTreeMap<_, _> =
        read(f, &topic(f, table)).into_iter().map(|(key, value)| (key["id"].as_i64(), value)).collect();
    let rows = last.values().map(|value| &value["after"]).filter(|row| !row.is_null());
    let rows: Vec<String> = rows.map(|row| format!("{}|{}", row["id"], spell(&row["v"]))).collect();
    assert_eq!(rows, f.source.rows(&format!("SELECT id, v FROM {table} ORDER BY id")));
}
