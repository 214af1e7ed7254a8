//! Control events in Avro. They are rare, so they go through `apache-avro`'s value tree.

use std::sync::LazyLock;

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value, writer::datum::GenericDatumWriter};

use super::{datum::Reader, read_frame, write_frame};
use crate::model::{Error, Result, control::ControlEvent, read_record};

pub const SCHEMA: &str = include_str!("../../../schemas/control.avsc");

static PARSED: LazyLock<Schema> = LazyLock::new(|| Schema::parse_str(SCHEMA).expect("the control schema is valid"));
static WRITER: LazyLock<GenericDatumWriter<'static>> =
    LazyLock::new(|| GenericDatumWriter::builder(&PARSED).build().expect("the control schema is valid"));

pub fn write(schema_id: u32, event: &ControlEvent) -> Vec<u8> {
    let mut message = Vec::new();
    write_frame(schema_id, &mut message);
    let json = serde_json::to_value(event).expect("a control event is JSON");
    Value::try_from(json)
        .and_then(|value| value.resolve(&PARSED))
        .and_then(|value| WRITER.write_value(&mut message, value))
        .expect("a control event fits its schema");
    message
}

/// Splits a record into its schema id and its datum. Fails unless the datum starts as a control event does, with a
/// format number and a kind, so that a foreign record causes no request to the registry.
pub fn unframe(record: &[u8]) -> Result<(u32, &[u8])> {
    let (id, datum) = read_frame(record).map_err(Error::table)?;
    let mut reader = Reader(datum);
    let is_kind = |kind: &[u8]| !kind.is_empty() && kind.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
    match i32::try_from(id).is_ok() && reader.int().is_ok_and(|format| format > 0) && reader.bytes().is_ok_and(is_kind)
    {
        true => Ok((id, datum)),
        false => Err(Error::table("it is not a control event")),
    }
}

/// Parses a schema from the registry. `None` if it is not a version of the control schema.
pub fn parse_schema(text: &str) -> Option<Schema> {
    Schema::parse_str(text).ok().filter(|schema| schema.name() == PARSED.name())
}

/// Decodes a control event, with the registry's schema if that works and otherwise with the built-in one. Only an event
/// from a later release needs the registry's, and the registry may have lost it or reused its id.
///
/// Fails with [`crate::model::Kind::Table`] for a record that is not a control event.
pub fn read(registered: Option<&Schema>, datum: &[u8]) -> Result<ControlEvent> {
    let decode = |schema: &Schema, mut datum: &[u8]| {
        let value = GenericDatumReader::builder(schema).build().ok()?.read_value(&mut datum).ok()?;
        serde_json::Value::try_from(value).ok().filter(|_| datum.is_empty())
    };
    // Older events lack `shared`, or `digests` too. A zero byte supplies either field, as null or as an empty array.
    let json = registered
        .and_then(|schema| decode(schema, datum))
        .or_else(|| (0..=2).find_map(|missing| decode(&PARSED, &[datum, &[0, 0][..missing]].concat())))
        .ok_or_else(|| Error::table("it is a damaged control event"))?;
    read_record("a control event", json.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_of_either_release_is_read_whichever_schema_the_registry_has_for_its_id() {
        let mut first: serde_json::Value = serde_json::from_str(SCHEMA).unwrap();
        for added in ["shared", "digests"] {
            assert_eq!(first["fields"].as_array_mut().unwrap().pop().unwrap()["name"], added);
        }
        let schemas = [None, parse_schema(SCHEMA), parse_schema(&first.to_string())];
        assert!(schemas[1..].iter().all(Option::is_some) && parse_schema("\"long\"").is_none());
        for digests in [vec![], vec![-7, i64::MAX]] {
            let event: ControlEvent = serde_json::from_value(json!({
                "format": 1, "kind": "START", "database": "d", "table": {"schema": "s", "name": "t"}, "topic": "t",
                "mode": "cdc", "stream": 3, "epoch": 1, "ends": [0, 4], "seq": 1, "position": "", "ts_ms": 5,
                "shape": {"object_id": 1, "columns": [], "key": []}, "digests": digests,
            }))
            .unwrap();
            let record = write(9, &event);
            let (_, datum) = unframe(&record).unwrap();
            // The first release's datum ends where the digests begin.
            for missing in 0..=if digests.is_empty() { 2 } else { 1 } {
                let datum = &datum[..datum.len() - missing];
                schemas.iter().for_each(|schema| assert_eq!(read(schema.as_ref(), datum).unwrap(), event));
            }
            assert!(read(None, &datum[..datum.len() / 2]).is_err());
        }
    }
}
