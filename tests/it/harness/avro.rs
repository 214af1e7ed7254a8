//! Confluent-framed Avro as JSON, by way of the registry and Apache's decoder.

use std::collections::HashMap;

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value};
use serde_json::{Value as Json, json};

use super::get;

pub struct Decoder<'a> {
    registry_url: &'a str,
    schemas: HashMap<u32, Schema>,
}

impl<'a> Decoder<'a> {
    pub fn new(registry_url: &'a str) -> Self {
        Decoder { registry_url, schemas: HashMap::new() }
    }

    /// No bytes give null.
    pub fn decode(&mut self, framed: &[u8]) -> Json {
        let Some(([magic, id @ ..], mut datum)) = framed.split_first_chunk::<5>() else {
            return Json::Null;
        };
        assert_eq!(*magic, 0, "the first byte of a framed message");
        let schema = self.schemas.entry(u32::from_be_bytes(*id)).or_insert_with_key(|id| {
            Schema::parse(registered(self.registry_url, &format!("schemas/ids/{id}"))).unwrap()
        });
        let value = GenericDatumReader::builder(schema).build().unwrap().read_value(&mut datum).unwrap();
        assert!(datum.is_empty(), "{} bytes follow the datum", datum.len());
        to_json(value)
    }
}

pub fn registered(registry_url: &str, path: &str) -> Json {
    let (status, body) = get(&format!("{registry_url}/{path}")).expect("the registry answers");
    assert_eq!(status, 200, "{path}: {body}");
    let reply: Json = serde_json::from_str(&body).unwrap();
    serde_json::from_str(reply["schema"].as_str().unwrap()).unwrap()
}

/// Bytes become hex, and a decimal the digits of its unscaled value. Times stay numbers.
fn to_json(value: Value) -> Json {
    match value {
        Value::Union(_, value) => to_json(*value),
        Value::Record(fields) => fields.into_iter().map(|(name, value)| (name, to_json(value))).collect(),
        Value::Array(items) => items.into_iter().map(to_json).collect(),
        Value::Bytes(bytes) => json!(hex::encode_upper(bytes)),
        Value::Decimal(decimal) => {
            let bytes = Vec::<u8>::try_from(decimal).unwrap();
            let sign = i128::from(bytes[0].cast_signed() >> 7);
            json!(bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte)).to_string())
        }
        plain => plain.try_into().unwrap(),
    }
}
