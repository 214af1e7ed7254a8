//! Pipelines, control events, states and records for the sink's unit tests.

use std::sync::Arc;

use rdkafka::{Timestamp, message::OwnedMessage};

use crate::{
    config::{Pipeline, Write},
    format::avro::{
        event::{EventMetadata, Image, Op, Writer},
        layout::Layout,
    },
    model::{
        Column, FORMAT, Lsn, Shape, SqlType, TableName, Value,
        control::{ControlEvent, ControlKind},
        cursor::Mode,
        types::TimePrecision,
    },
    targets::{self, state::TableState},
};

pub const TOPIC: &str = "shop.dbo.item";
pub const STREAM: i64 = 7;

pub fn table() -> TableName {
    TableName::new("dbo", "item")
}

/// A pipeline that loads every table into Snowflake, with `sink_keys` under `[sink]`. Nothing connects to its servers.
pub fn pipeline(sink_keys: &str) -> Pipeline {
    let file = format!(
        r#"
        name = "shop"
        tables = [{{ name = "*.*" }}]
        kafka.brokers = "127.0.0.1:1"
        registry.url = "http://127.0.0.1:1"
        [sink]
        {sink_keys}
        [sink.snowflake]
        account = "test"
        user = "loader"
        token = "unused-token"
        warehouse = "loads"
        database = "lake"
        url = "http://127.0.0.1:1"
        "#
    );
    toml::from_str(&file).unwrap()
}

/// Integer columns with these ids and names. Column 1 is the key.
pub fn shape(columns: &[(i32, &str)]) -> Arc<Shape> {
    let columns = columns.iter().map(|(id, name)| Column::new(*id, *name, SqlType::Int, *id != 1));
    Arc::new(Shape { object_id: 1, columns: columns.collect(), key: vec![1] })
}

/// An event of a CDC table with the columns `id` and `qty`. Its `seq` is 100 times its epoch. The end of a snapshot
/// sweeps as if the snapshot had begun one epoch earlier.
pub fn control(kind: ControlKind, epoch: i32, ends: &[i64]) -> ControlEvent {
    let seq = i64::from(epoch) * 100;
    ControlEvent {
        shared: None,
        format: FORMAT,
        kind,
        database: "shop".to_owned(),
        table: table(),
        topic: TOPIC.to_owned(),
        mode: Mode::Cdc,
        stream: STREAM,
        epoch,
        ends: ends.to_vec(),
        seq,
        sweep: (kind == ControlKind::SnapshotEnd).then_some(seq - 100),
        position: String::new(),
        ts_ms: seq,
        reason: None,
        shape: shape(&[(1, "id"), (2, "qty")]),
        ddl: None,
        digests: Vec::new(),
    }
}

/// The same event for a table with no key.
pub fn keyless(event: ControlEvent) -> ControlEvent {
    ControlEvent { shape: Arc::new(Shape { key: Vec::new(), ..Shape::clone(&event.shape) }), ..event }
}

/// Control events of these kinds and ends, which begin the epochs from 1 on.
pub fn history(events: &[(ControlKind, &[i64])]) -> Vec<Arc<ControlEvent>> {
    (1..).zip(events).map(|(epoch, (kind, ends))| Arc::new(control(*kind, epoch, ends))).collect()
}

/// The state of a new target that is about to act on `start`.
pub fn state_before(write: Write, start: &ControlEvent) -> TableState {
    let pipeline = pipeline("");
    let sink = pipeline.sink().unwrap();
    TableState::initial(targets::spec(sink), "shop", &sink.name, TableName::new("DBO", "ITEM"), write, start)
}

/// The state of a target that is past its first load, and has just acted on `event`.
pub fn state_after(write: Write, event: &ControlEvent) -> TableState {
    TableState { epoch: event.epoch, created: true, first_load: None, ..state_before(write, event) }
}

/// A record of the epoch that `start` begins, with `key` in every column.
pub fn record(start: &ControlEvent, op: Op, key: i64, seq: i64) -> Vec<u8> {
    record_of_commit(start, op, key, seq, Lsn::ZERO)
}

pub fn lsn(number: u8) -> Lsn {
    Lsn([0, 0, 0, 0, 0, 0, 0, 0, 0, number])
}

pub fn record_of_commit(start: &ControlEvent, op: Op, key: i64, seq: i64, commit: Lsn) -> Vec<u8> {
    let commit = commit.to_string();
    let (layout, mut row, mut record) = (Layout::new(&start.shape, TimePrecision::Exact), Image::default(), Vec::new());
    layout.fields.iter().for_each(|field| row.push(field, Value::Int(key)).unwrap());
    let metadata = EventMetadata {
        epoch: start.epoch,
        seq,
        committed_ms: 0,
        commit_lsn: Some(&commit),
        change_version: None,
        published_ms: 0,
    };
    let writer = Writer::new(layout, None, start.epoch as u32, &start.database, &start.table, start.stream);
    writer.write_value(op, None, Some(&row), metadata, &mut record);
    record
}

pub fn message(partition: usize, offset: i64, record: Vec<u8>) -> OwnedMessage {
    OwnedMessage::new(Some(record), None, TOPIC.to_owned(), Timestamp::NotAvailable, partition as i32, offset, None)
}
