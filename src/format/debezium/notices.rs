//! The records that are not rows: heartbeats, the BEGIN and END of transactions, and schema changes.

use serde_json::{Value as Json, json};

use super::{
    converter::{Converter, Frame, payload},
    envelope::{self, Metadata, Origin},
    names,
    schema::{Schema, Type},
};
use crate::{
    config::Debezium,
    format::registry::Registry,
    model::{Column, Lsn, Result, TableName, checkpoint::Checkpoint, debezium::Part, jdbc_column::JdbcColumn},
};

/// A key and a value.
pub type Notice = (Vec<u8>, Vec<u8>);

/// Writes the records of one topic, whose key is one string.
struct Writer {
    key_field: &'static str,
    /// For keys, and for values.
    parts: [(Converter, Schema, Frame); 2],
}

impl Writer {
    async fn new(
        (config, registry): (&Debezium, &Registry),
        topic: &str,
        (key_name, key_field): (&str, &'static str),
        value: Schema,
    ) -> Result<Writer> {
        let key = Type::of_fields([(key_field, Type::String.required())]).named(key_name);
        let (keys, values) = (Converter::of_keys(config), Converter::of_values(config));
        let frames = (keys.frame(registry, topic, &key).await?, values.frame(registry, topic, &value).await?);
        Ok(Writer { key_field, parts: [(keys, key, frames.0), (values, value, frames.1)] })
    }

    fn write(&self, key: &str, value: Json) -> Notice {
        let write = |(converter, schema, frame): &(Converter, Schema, Frame), content| {
            frame.around(&payload(converter.format, schema, content))
        };
        (write(&self.parts[0], json!({ self.key_field: key })), write(&self.parts[1], value))
    }
}

pub async fn heartbeat(config: &Debezium, registry: &Registry, now_ms: i64) -> Result<Notice> {
    let value = Type::of_fields([("ts_ms", Type::Int64.required())]).named("io.debezium.connector.common.Heartbeat");
    let key = ("io.debezium.connector.common.ServerNameKey", "serverName");
    let writer = Writer::new((config, registry), &names::heartbeat_topic(config), key, value).await?;
    Ok(writer.write(&config.topic_prefix, json!({ "ts_ms": now_ms })))
}

pub struct TransactionWriter(Writer);

impl TransactionWriter {
    pub async fn new(config: &Debezium, registry: &Registry) -> Result<TransactionWriter> {
        let counted = [("data_collection", Type::String.required()), ("event_count", Type::Int64.required())];
        let collection = Type::of_fields(counted).named("event.collection").optional();
        let value = Type::of_fields([
            ("status", Type::String.required()),
            ("id", Type::String.required()),
            ("event_count", Type::Int64.optional()),
            ("data_collections", Type::Array(collection.into()).optional()),
            ("ts_ms", Type::Int64.required()),
        ]);
        let value = value.named("io.debezium.connector.common.TransactionMetadataValue");
        let key = ("io.debezium.connector.common.TransactionMetadataKey", "id");
        Writer::new((config, registry), &names::transaction_topic(config), key, value).await.map(TransactionWriter)
    }

    pub fn begin(&self, commit: Lsn, committed_ms: i64) -> Notice {
        self.0.write(&commit.to_string(), json!({ "status": "BEGIN", "id": commit, "ts_ms": committed_ms }))
    }

    /// `counts` has the number of changes of each table.
    pub fn end(&self, commit: Lsn, committed_ms: i64, database: &str, counts: &[(&TableName, u32)]) -> Notice {
        let name = |table: &TableName| format!("{database}.{}.{}", table.schema, table.name);
        let tables =
            counts.iter().map(|(table, count)| json!({ "data_collection": name(table), "event_count": count }));
        let value = json!({
            "status": "END",
            "id": commit,
            "event_count": counts.iter().map(|(_, count)| u64::from(*count)).sum::<u64>(),
            "data_collections": Json::from_iter(tables),
            "ts_ms": committed_ms,
        });
        self.0.write(&commit.to_string(), value)
    }
}

/// Announces the checkpoint's shape: as a new table if `metadata` is a snapshot's, and else as an altered one.
pub async fn schema_change(
    (config, registry): (&Debezium, &Registry),
    checkpoint: &Checkpoint,
    described: &[JdbcColumn],
    metadata: Metadata<'_>,
) -> Result<Notice> {
    let key = ("io.debezium.connector.sqlserver.SchemaChangeKey", "databaseName");
    let writer = Writer::new((config, registry), &config.topic_prefix, key, schema_change_schema()).await?;
    let (origin, Checkpoint { database, table, shape, .. }) = (Origin::of(config, checkpoint), checkpoint);
    let source = Part::OF_SOURCE.map(|(name, part)| {
        let datum = origin.get(part).unwrap_or_else(|| metadata.get(part));
        (name, serde_json::from_str::<Json>(&datum.json()).expect("a datum is JSON"))
    });
    let column = |column: &Column| {
        let jdbc = described.iter().find(|jdbc| jdbc.name == column.name)?;
        Some(json!({
            "name": jdbc.name,
            "jdbcType": jdbc.jdbc_type,
            "typeName": jdbc.type_name,
            "typeExpression": jdbc.type_name,
            "length": jdbc.length,
            "scale": jdbc.scale,
            "position": jdbc.position,
            "optional": column.nullable,
            "autoIncremented": jdbc.is_identity,
            "generated": jdbc.is_computed,
            "defaultValueExpression": jdbc.default,
        }))
    };
    let is_new = metadata.get(Part::Snapshot) == "true".into();
    let parts = [database, &table.schema, &table.name].map(|part| format!("\"{}\"", part.replace('"', "\"\"")));
    let change = json!({
        "type": if is_new { "CREATE" } else { "ALTER" },
        "id": parts.join("."),
        "table": {
            "primaryKeyColumnNames": Json::from_iter(shape.key_columns().map(|column| column.name.as_str())),
            "columns": Json::from_iter(shape.captured().filter_map(column)),
        },
    });
    let value = json!({
        "source": Json::from_iter(source),
        "ts_ms": metadata.written_ms,
        "databaseName": database,
        "schemaName": table.schema,
        "ddl": (!is_new).then_some("N/A"),
        "tableChanges": [change],
    });
    Ok(writer.write(database, value))
}

fn schema_change_schema() -> Schema {
    let (text, number, flag) = (|| Type::String.optional(), || Type::Int32.optional(), || Type::Boolean.optional());
    let texts = || Type::Array(Type::String.required().into()).optional();
    let column = Type::of_fields([
        ("name", Type::String.required()),
        ("jdbcType", Type::Int32.required()),
        ("nativeType", number()),
        ("typeName", Type::String.required()),
        ("typeExpression", text()),
        ("charsetName", text()),
        ("length", number()),
        ("scale", number()),
        ("position", Type::Int32.required()),
        ("optional", flag()),
        ("autoIncremented", flag()),
        ("generated", flag()),
        ("comment", text()),
        ("defaultValueExpression", text()),
        ("enumValues", texts()),
    ]);
    let table = Type::of_fields([
        ("defaultCharsetName", text()),
        ("primaryKeyColumnNames", texts()),
        ("columns", Type::Array(column.named("io.debezium.connector.schema.Column").into()).required()),
        ("comment", text()),
    ]);
    let change = Type::of_fields([
        ("type", Type::String.required()),
        ("id", Type::String.required()),
        ("table", table.named("io.debezium.connector.schema.Table").optional()),
    ]);
    let value = Type::of_fields([
        ("source", envelope::source_schema()),
        ("ts_ms", Type::Int64.required()),
        ("databaseName", text()),
        ("schemaName", text()),
        ("ddl", text()),
        ("tableChanges", Type::Array(change.named("io.debezium.connector.schema.Change").into()).required()),
    ]);
    value.named("io.debezium.connector.sqlserver.SchemaChangeValue")
}
