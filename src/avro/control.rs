//! Control events in Avro. They are rare, so they go through `apache-avro`'s value tree.

use std::sync::LazyLock;

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value, writer::datum::GenericDatumWriter};

use super::write_frame;
use crate::model::{Error, Result, control::ControlEvent, read_stored};

pub const SCHEMA: &str = include_str!("../../schemas/control.avsc");

static PARSED: LazyLock<Schema> = LazyLock::new(|| Schema::parse_str(SCHEMA).expect("the control schema is valid"));

pub fn write(schema_id: u32, event: &ControlEvent) -> Vec<u8> {
    let mut message = Vec::new();
    write_frame(schema_id, &mut message);
    let json = serde_json::to_value(event).expect("a control event is JSON");
    Value::try_from(json)
        .and_then(|value| value.resolve(&PARSED))
        .and_then(|value| GenericDatumWriter::builder(&PARSED).build()?.write_value(&mut message, value))
        .expect("a control event fits its schema");
    message
}

/// Fails with [`crate::model::Kind::Table`] for a record that is no control event.
pub fn read(writer_schema: &str, mut datum: &[u8]) -> Result<ControlEvent> {
    let mut decode = || {
        let other = (writer_schema != SCHEMA).then(|| Schema::parse_str(writer_schema)).transpose()?;
        let schema = other.as_ref().unwrap_or(&PARSED);
        let value = GenericDatumReader::builder(schema).build()?.read_value(&mut datum)?;
        serde_json::Value::try_from(value)
    };
    let json = decode().map_err(Error::table)?;
    if json.get("format").is_none() {
        return Err(Error::table("it is not a control event"));
    }
    read_stored("a control event", json.to_string().as_bytes())
}
