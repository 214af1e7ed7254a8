//! Kafka Connect's schemas and values, and a schema's text in JSON and in Avro.

use std::{borrow::Cow, collections::HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::json_text::{self, quoted};
use crate::format::avro::datum::{write_bytes, write_long};

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";

/// A value that is neither a struct nor an array.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// The digits of a JSON number.
    Number(Cow<'a, str>),
}

#[derive(Clone, Debug)]
pub enum Type {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    String,
    Bytes,
    Array(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub base: Type,
    pub is_optional: bool,
    pub name: Option<String>,
    pub version: Option<u32>,
    pub parameters: Vec<(&'static str, String)>,
    pub default: Option<Datum<'static>>,
}

impl<'a> From<&'a str> for Datum<'a> {
    fn from(text: &'a str) -> Self {
        Datum::Text(text.into())
    }
}

impl Datum<'_> {
    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Datum::Null => Datum::Null,
            Datum::Bool(bit) => Datum::Bool(bit),
            Datum::Int(number) => Datum::Int(number),
            Datum::Float(number) => Datum::Float(number),
            Datum::Double(number) => Datum::Double(number),
            Datum::Text(text) => Datum::Text(text.into_owned().into()),
            Datum::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Datum::Number(digits) => Datum::Number(digits.into_owned().into()),
        }
    }

    #[inline(always)]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Datum::Null => out.extend_from_slice(b"null"),
            Datum::Bool(bit) => out.extend_from_slice(if *bit { b"true" } else { b"false" }),
            Datum::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Datum::Float(number) => json_text::write_float(*number, out),
            Datum::Double(number) => json_text::write_float(*number, out),
            Datum::Text(text) => json_text::write_string(text, out),
            Datum::Number(digits) => out.extend_from_slice(digits.as_bytes()),
            Datum::Bytes(bytes) => {
                let start = out.len() + 1;
                out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
                BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room");
            }
        }
    }

    #[inline(always)]
    pub fn write_avro(&self, out: &mut Vec<u8>) {
        match self {
            Datum::Null => {}
            Datum::Bool(bit) => out.push((*bit).into()),
            Datum::Int(number) => write_long(*number, out),
            Datum::Float(number) => out.extend(number.to_le_bytes()),
            Datum::Double(number) => out.extend(number.to_le_bytes()),
            Datum::Text(text) | Datum::Number(text) => write_bytes(text.as_bytes(), out),
            Datum::Bytes(bytes) => write_bytes(bytes, out),
        }
    }

    pub fn json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        String::from_utf8(out).expect("JSON is UTF-8")
    }

    /// As a default in an Avro schema, which has one character for each byte.
    fn avro_default(&self) -> String {
        match self {
            Datum::Bytes(bytes) => quoted(&bytes.iter().copied().map(char::from).collect::<String>()),
            other => other.json(),
        }
    }
}

/// A JSON object's members in order, with their values as text. `None` leaves a member out.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let members = members.into_iter().filter_map(|(name, value)| Some(format!("\"{name}\":{}", value?)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

fn array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

impl Type {
    pub fn required(self) -> Schema {
        Schema { base: self, is_optional: false, name: None, version: None, parameters: Vec::new(), default: None }
    }

    pub fn optional(self) -> Schema {
        self.required().optional()
    }

    /// A required schema with this name, at version 1.
    pub fn named(self, name: &str) -> Schema {
        Schema { name: Some(name.to_owned()), version: Some(1), ..self.required() }
    }

    pub fn of_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Type {
        Type::Struct(fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect())
    }

    fn json_and_avro_names(&self) -> (&'static str, &'static str) {
        match self {
            Type::Boolean => ("boolean", "boolean"),
            Type::Int16 => ("int16", "int"),
            Type::Int32 => ("int32", "int"),
            Type::Int64 => ("int64", "long"),
            Type::Float32 => ("float", "float"),
            Type::Float64 => ("double", "double"),
            Type::String => ("string", "string"),
            Type::Bytes => ("bytes", "bytes"),
            Type::Array(_) => ("array", "array"),
            Type::Struct(_) => ("struct", "record"),
        }
    }
}

impl Schema {
    pub fn optional(self) -> Schema {
        Schema { is_optional: true, ..self }
    }

    /// The index of null in the Avro union, if there is one. A default must be of the union's first type.
    pub fn null_branch(&self) -> Option<u8> {
        self.is_optional.then_some(self.default.is_some().into())
    }

    fn parameters_text(&self) -> Option<String> {
        let parameters = self.parameters.iter().map(|(name, value)| (*name, Some(quoted(value))));
        (!self.parameters.is_empty()).then(|| object(parameters))
    }

    /// As JsonConverter writes it. `field` is its name in the enclosing struct.
    pub fn json(&self, field: Option<&str>) -> String {
        let contents = match &self.base {
            Type::Array(items) => ("items", Some(items.json(None))),
            Type::Struct(fields) => ("fields", Some(array(fields.iter().map(|(name, it)| it.json(Some(name)))))),
            _ => ("", None),
        };
        object([
            ("type", Some(quoted(self.base.json_and_avro_names().0))),
            contents,
            ("optional", Some(self.is_optional.to_string())),
            ("name", self.name.as_deref().map(quoted)),
            ("version", self.version.map(|version| version.to_string())),
            ("parameters", self.parameters_text()),
            ("default", self.default.as_ref().map(Datum::json)),
            ("field", field.map(quoted)),
        ])
    }

    /// As Confluent's converter registers it. Some registries give a schema its old id only for the very same text.
    pub fn avro(&self) -> String {
        self.avro_in("", &mut HashSet::new())
    }

    /// `defined` has the names of the records that have been written out so far.
    fn avro_in(&self, namespace: &str, defined: &mut HashSet<String>) -> String {
        let own = self.avro_without_null(namespace, defined);
        match self.null_branch() {
            None => own,
            Some(0) => format!("[\"null\",{own}]"),
            Some(_) => format!("[{own},\"null\"]"),
        }
    }

    fn avro_without_null(&self, outer_namespace: &str, defined: &mut HashSet<String>) -> String {
        let full_name = self.name.as_deref().unwrap_or_default();
        let base = quoted(self.base.json_and_avro_names().1);
        let mut members = vec![("type", Some(base.clone()))];
        match &self.base {
            Type::Array(items) => members.push(("items", Some(items.avro_in(outer_namespace, defined)))),
            Type::Struct(fields) => {
                let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
                if !defined.insert(full_name.to_owned()) {
                    return quoted(if namespace == outer_namespace { name } else { full_name });
                }
                let fields = array(fields.iter().map(|(name, field)| field.avro_field(name, namespace, defined)));
                let namespace = (namespace != outer_namespace).then(|| quoted(namespace));
                members.extend([("name", Some(quoted(name))), ("namespace", namespace), ("fields", Some(fields))]);
            }
            Type::Bytes if full_name == DECIMAL => {
                members.extend(
                    ["scale", "precision"].into_iter().zip(self.parameters.iter().map(|it| Some(it.1.clone()))),
                );
            }
            _ => {}
        }
        let logical = [(DECIMAL, "decimal"), (DATE, "date"), (TIME, "time-millis"), (TIMESTAMP, "timestamp-millis")];
        members.extend([
            ("connect.version", self.version.map(|version| version.to_string())),
            ("connect.parameters", self.parameters_text()),
            ("connect.default", self.default.as_ref().map(Datum::avro_default)),
            ("connect.name", self.name.as_deref().map(quoted)),
            ("connect.type", matches!(self.base, Type::Int16).then(|| quoted("int16"))),
            ("logicalType", logical.iter().find(|(name, _)| *name == full_name).map(|(_, logical)| quoted(logical))),
        ]);
        if members[1..].iter().all(|(_, value)| value.is_none()) { base } else { object(members) }
    }

    fn avro_field(&self, name: &str, namespace: &str, defined: &mut HashSet<String>) -> String {
        let default = match &self.default {
            // Avro reads the field's default as a double.
            Some(Datum::Float(number)) => Some(Datum::Double((*number).into()).json()),
            Some(default) => Some(default.avro_default()),
            None => self.is_optional.then(|| "null".to_owned()),
        };
        object([("name", Some(quoted(name))), ("type", Some(self.avro_in(namespace, defined))), ("default", default)])
    }
}
