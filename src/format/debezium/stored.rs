//! Reads a record that is in a Debezium topic already, and turns a row's last record into its delete.
//!
//! The record may have been written by any release of the connector, and with a schema that the table no longer has.
//! So it is read by its own schema, and its delete is written in that schema too.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
};

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value as Avro, writer::datum::GenericDatumWriter};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, value::RawValue};
use tokio::runtime::Handle;

use super::{envelope::Metadata, fields::DELETED, schema::Datum};
use crate::{
    config::{Debezium, debezium::Flatten},
    format::{avro::read_frame, registry::Registry},
    model::{Result, debezium::Part},
};

/// A JSON object whose values are left as they were written, so that no number is rounded.
type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Decodes records in either format. It blocks while it asks the registry for a schema.
pub struct Decoder {
    registry: Arc<Registry>,
    runtime: Handle,
    schemas: HashMap<u32, Option<Arc<Schema>>>,
}

pub struct Stored<'a> {
    record: &'a [u8],
    contents: Contents<'a>,
}

enum Contents<'a> {
    Json(Members<'a>),
    Avro(Avro, Arc<Schema>),
}

/// A field, or a field of a field.
type Path<'a> = (&'a str, Option<&'a str>);

impl Decoder {
    pub fn new(registry: &Arc<Registry>) -> Decoder {
        Decoder { registry: registry.clone(), runtime: Handle::current(), schemas: HashMap::new() }
    }

    /// `None` if the record holds no struct, or cannot be decoded.
    pub fn decode<'a>(&mut self, record: &'a [u8]) -> Result<Option<Stored<'a>>> {
        let contents = match read_frame(record) {
            Ok((id, mut datum)) => self.schema(id)?.and_then(|schema| {
                let value = GenericDatumReader::builder(&schema).build().ok()?.read_value(&mut datum).ok()?;
                Some(Contents::Avro(value, schema))
            }),
            Err(_) => json_payload(record).and_then(members).map(Contents::Json),
        };
        Ok(contents.map(|contents| Stored { record, contents }))
    }

    fn schema(&mut self, id: u32) -> Result<Option<Arc<Schema>>> {
        let Entry::Vacant(new) = self.schemas.entry(id) else { return Ok(self.schemas[&id].clone()) };
        let text = self.runtime.block_on(self.registry.schema(id))?;
        let schema = text.and_then(|text| Schema::parse(structure_of(serde_json::from_str(&text).ok()?)).ok());
        Ok(new.insert(schema.map(Arc::new)).clone())
    }
}

/// Leaves out what does not affect the encoding. Java accepts namespaces and defaults that `apache-avro` refuses.
fn structure_of(schema: Json) -> Json {
    let matters = |(name, _): &(String, Json)| ["type", "name", "fields", "items"].contains(&name.as_str());
    match schema {
        Json::Array(items) => items.into_iter().map(structure_of).collect(),
        Json::Object(members) => {
            members.into_iter().filter(matters).map(|(name, it)| (name, structure_of(it))).collect()
        }
        other => other,
    }
}

fn members(json: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(json.get()).ok()
}

fn json_payload(record: &[u8]) -> Option<&RawValue> {
    let whole: &RawValue = serde_json::from_slice(record).ok()?;
    let has_schema =
        |all: &Members<'_>| all.len() == 2 && all.get("schema").is_some_and(|it| it.get().starts_with('{'));
    Some(members(whole).filter(has_schema).and_then(|all| all.get("payload").copied()).unwrap_or(whole))
}

/// Whether this is JSON's null, which a flattened delete can be.
pub fn is_null_row(record: &[u8]) -> bool {
    json_payload(record).is_some_and(|payload| payload.get() == "null")
}

/// A key's values, without its schema and its fields' names. Those can change while the row stays the same.
pub fn key_values(key: &[u8]) -> Vec<u8> {
    if let Ok((_, datum)) = read_frame(key) {
        return datum.to_vec();
    }
    let Some(fields) = json_payload(key).and_then(members) else { return key.to_vec() };
    let mut values: Vec<&str> = fields.into_values().map(RawValue::get).collect();
    values.sort_by_key(|value| value.as_ptr());
    values.join(",").into_bytes()
}

/// Describes a key, or the start of one, without any of its values.
pub fn describe_key(key: &[u8]) -> String {
    let text = String::from_utf8_lossy(key);
    match (read_frame(key), text.split_once(",\"payload\":"), text.split_once(':')) {
        _ if key.is_empty() => "no fields".to_owned(),
        (Ok((id, _)), ..) => format!("the Avro schema {id}"),
        (_, Some((schema, _)), _) => format!("the JSON schema {}", schema.trim_start_matches("{\"schema\":")),
        (_, _, Some((first, _))) if first.starts_with("{\"") => {
            format!("JSON with no schema and the first field {}", &first[1..])
        }
        _ => "a format that is neither JSON nor Avro".to_owned(),
    }
}

fn avro_field<'a>(record: &'a mut Avro, name: &str) -> Option<&'a mut Avro> {
    match record {
        Avro::Union(_, inner) => avro_field(inner, name),
        Avro::Record(fields) => fields.iter_mut().find(|(own, _)| own == name).map(|(_, value)| value),
        _ => None,
    }
}

fn avro_at<'a>(record: &'a mut Avro, (outer, inner): Path<'_>) -> Option<&'a mut Avro> {
    let field = avro_field(record, outer)?;
    match inner {
        Some(inner) => avro_field(field, inner),
        None => Some(field),
    }
}

fn json_at<'a>(payload: &Members<'a>, (outer, inner): Path<'_>) -> Option<&'a RawValue> {
    let field = *payload.get(outer)?;
    inner.map_or(Some(field), |inner| members(field)?.remove(inner))
}

/// The fields to change in a delete, with their new values.
fn changes_for_delete<'a>(
    config: &Debezium,
    metadata: &Metadata<'a>,
) -> Vec<((String, Option<&'static str>), Datum<'a>)> {
    use Part::*;
    let varies = |part| !matches!(part, Version | Connector | Name | Database | Sequence | Schema | Table);
    let mut parts: Vec<((String, Option<&str>), Part)> = Vec::new();
    let other = match &config.flatten {
        Some(Flatten { add_fields, add_fields_prefix, .. }) => {
            parts.extend(add_fields.iter().map(|it| ((format!("{add_fields_prefix}{}", it.name), None), it.part)));
            (DELETED, "true".into())
        }
        None => {
            parts.extend(Part::OF_ENVELOPE.map(|(name, part)| ((name.to_owned(), None), part)));
            parts.extend(Part::OF_SOURCE.map(|(name, part)| (("source".to_owned(), Some(name)), part)));
            ("transaction", Datum::Null)
        }
    };
    let parts = parts.into_iter().filter(|(_, part)| varies(*part)).map(|(path, part)| (path, metadata.get(part)));
    parts.chain([((other.0.to_owned(), None), other.1)]).collect()
}

impl Stored<'_> {
    /// `None` if the field is absent, or holds no `T`.
    pub fn get<T: DeserializeOwned>(&mut self, path: Path<'_>) -> Option<T> {
        match &mut self.contents {
            Contents::Json(payload) => serde_json::from_str(json_at(payload, path)?.get()).ok(),
            Contents::Avro(record, _) => serde_json::from_value(avro_at(record, path)?.clone().try_into().ok()?).ok(),
        }
    }

    /// Whether the field holds this string.
    pub fn has(&mut self, path: Path<'_>, text: &str) -> bool {
        self.get::<String>(path).is_some_and(|own| own == text)
    }

    pub fn is_delete(&mut self, config: &Debezium) -> bool {
        let (field, mark) = if config.flatten.is_some() { (DELETED, "true") } else { ("op", "d") };
        self.has((field, None), mark)
    }

    /// The whole record that deletes this one's row. `None` if this one is not a change of a row.
    pub fn into_delete(self, config: &Debezium, metadata: &Metadata<'_>) -> Option<Vec<u8>> {
        let (changes, has_envelope) = (changes_for_delete(config, metadata), config.flatten.is_none());
        let changes = changes.iter().map(|((outer, inner), datum)| ((outer.as_str(), *inner), datum));
        match self.contents {
            Contents::Json(payload) => {
                let mut edits: Vec<_> =
                    changes.filter_map(|(path, it)| Some((json_at(&payload, path)?, it.json()))).collect();
                if has_envelope {
                    let (before, after) = (*payload.get("before")?, *payload.get("after")?);
                    edits.extend([(before, after.get().to_owned()), (after, "null".to_owned())]);
                }
                Some(splice(self.record, edits))
            }
            Contents::Avro(mut record, schema) => {
                if has_envelope {
                    let after = std::mem::replace(avro_field(&mut record, "after")?, Avro::Null);
                    *avro_field(&mut record, "before")? = after;
                }
                for (path, datum) in changes {
                    let value = match datum {
                        Datum::Int(number) => Avro::Long(*number),
                        Datum::Text(text) => Avro::String(text.to_string()),
                        _ => Avro::Null,
                    };
                    avro_at(&mut record, path).into_iter().for_each(|field| *field = value.clone());
                }
                let mut out = self.record[..self.record.len() - read_frame(self.record).ok()?.1.len()].to_vec();
                let writer = GenericDatumWriter::builder(&schema).build().ok()?;
                writer.write_value(&mut out, record.resolve(&schema).ok()?).ok().map(|_| out)
            }
        }
    }
}

/// Replaces values that lie within `record`.
fn splice(record: &[u8], mut edits: Vec<(&RawValue, String)>) -> Vec<u8> {
    edits.sort_by_key(|(old, _)| old.get().as_ptr());
    let (mut out, mut copied) = (Vec::with_capacity(record.len()), 0);
    for (old, new) in edits {
        let start = old.get().as_ptr().addr() - record.as_ptr().addr();
        out.extend_from_slice(&record[copied..start]);
        out.extend_from_slice(new.as_bytes());
        copied = start + old.get().len();
    }
    out.extend_from_slice(&record[copied..]);
    out
}
