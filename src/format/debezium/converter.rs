//! Writes Connect's values as JSON or Avro.
//!
//! A schema is walked once, to make a [`Template`]: the bytes that all records share, with a slot for each value that
//! varies.

use super::schema::{Datum, Schema, Type};
use crate::{
    config::{Debezium, debezium::Format},
    format::{
        avro::{datum::write_long, write_frame},
        registry::Registry,
    },
    model::Result,
};

/// The converter of keys, or of values.
#[derive(Clone, Copy)]
pub struct Converter {
    pub format: Format,
    has_schemas: bool,
    subject_suffix: &'static str,
}

/// What goes before and after each payload: the schema in JSON, or its id in Avro.
#[derive(Clone, Default)]
pub struct Frame {
    pub head: Vec<u8>,
    pub tail: &'static [u8],
}

/// What a record holds. A struct's fields are listed in the schema's order, and those left out are null.
pub enum Content<V> {
    Constant(Datum<'static>),
    Variable(V),
    Fields(Vec<(String, Content<V>)>),
    Items(Vec<Content<V>>),
}

pub struct Template<V> {
    /// Each variable, after the constant bytes that precede it.
    parts: Vec<(Vec<u8>, V, Slot)>,
    end: Vec<u8>,
}

/// How one value is written.
#[derive(Clone, Copy)]
pub struct Slot {
    format: Format,
    null_branch: Option<u8>,
}

impl Converter {
    pub fn of_keys(config: &Debezium) -> Converter {
        let has_schemas = config.key_schemas.unwrap_or(config.schemas);
        Converter { format: config.key_format(), has_schemas, subject_suffix: "key" }
    }

    pub fn of_values(config: &Debezium) -> Converter {
        Converter { format: config.format, has_schemas: config.schemas, subject_suffix: "value" }
    }

    /// Registers the schema if the format is Avro.
    pub async fn frame(self, registry: &Registry, topic: &str, schema: &Schema) -> Result<Frame> {
        let mut frame = Frame::default();
        match self.format {
            Format::Avro => {
                let subject = format!("{topic}-{}", self.subject_suffix);
                write_frame(registry.register_unchanged(&subject, &schema.avro()).await?, &mut frame.head);
            }
            Format::Json if self.has_schemas => {
                (frame.head, frame.tail) = (format!("{{\"schema\":{},\"payload\":", schema.json(None)).into(), b"}");
            }
            Format::Json => {}
        }
        Ok(frame)
    }
}

impl Frame {
    pub fn around(&self, payload: &[u8]) -> Vec<u8> {
        [&self.head, payload, self.tail].concat()
    }
}

impl<V> Content<V> {
    pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Content<V>)>) -> Self {
        Content::Fields(fields.into_iter().map(|(name, content)| (name.to_owned(), content)).collect())
    }
}

impl<V> From<serde_json::Value> for Content<V> {
    /// Numbers must be integers.
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value::*;
        match json {
            Null => Content::Constant(Datum::Null),
            Bool(bit) => Content::Constant(Datum::Bool(bit)),
            Number(number) => Content::Constant(Datum::Int(number.as_i64().expect("an integer"))),
            String(text) => Content::Constant(Datum::Text(text.into())),
            Array(items) => Content::Items(items.into_iter().map(Content::from).collect()),
            Object(fields) => Content::Fields(fields.into_iter().map(|(name, it)| (name, it.into())).collect()),
        }
    }
}

impl Slot {
    #[inline(always)]
    pub fn write(self, datum: &Datum<'_>, out: &mut Vec<u8>) {
        match self.format {
            Format::Json => datum.write_json(out),
            Format::Avro => {
                self.write_branch(matches!(datum, Datum::Null), out);
                datum.write_avro(out);
            }
        }
    }

    /// Says that a struct or an array follows.
    pub fn begin(self, out: &mut Vec<u8>) {
        if self.format == Format::Avro {
            self.write_branch(false, out);
        }
    }

    #[inline(always)]
    fn write_branch(self, is_null: bool, out: &mut Vec<u8>) {
        // The index is 0 or 1, which Avro's zigzag encoding doubles.
        out.extend(self.null_branch.map(|null| 2 * if is_null { null } else { 1 - null }));
    }
}

impl<V> Template<V> {
    pub fn new(format: Format, schema: &Schema, content: Content<V>) -> Self {
        let mut template = Template { parts: Vec::new(), end: Vec::new() };
        template.add(format, schema, content);
        template
    }

    fn add(&mut self, format: Format, schema: &Schema, content: Content<V>) {
        let slot = Slot { format, null_branch: schema.null_branch() };
        let json = |text: &str| if format == Format::Json { text.as_bytes().to_vec() } else { Vec::new() };
        match (content, &schema.base) {
            (Content::Constant(datum), _) => slot.write(&datum, &mut self.end),
            (Content::Variable(variable), _) => self.parts.push((std::mem::take(&mut self.end), variable, slot)),
            (Content::Fields(contents), Type::Struct(fields)) => {
                slot.begin(&mut self.end);
                let mut contents = contents.into_iter().peekable();
                self.end.extend(json("{"));
                for (index, (name, field)) in fields.iter().enumerate() {
                    let comma = if index == 0 { "" } else { "," };
                    self.end.extend(json(&format!("{comma}{}:", Datum::from(name.as_str()).json())));
                    let content = contents.next_if(|(listed, _)| listed == name).map(|(_, content)| content);
                    self.add(format, field, content.unwrap_or(Content::Constant(Datum::Null)));
                }
                assert!(contents.next().is_none(), "fields are listed in the schema's order");
                self.end.extend(json("}"));
            }
            (Content::Items(items), Type::Array(item_schema)) => {
                slot.begin(&mut self.end);
                match format {
                    Format::Json => self.end.push(b'['),
                    Format::Avro if items.is_empty() => {}
                    Format::Avro => write_long(items.len() as i64, &mut self.end),
                }
                for (index, item) in items.into_iter().enumerate() {
                    self.end.extend(json(if index == 0 { "" } else { "," }));
                    self.add(format, item_schema, item);
                }
                self.end.push(if format == Format::Json { b']' } else { 0 });
            }
            _ => unreachable!("the content fits its schema"),
        }
    }

    /// The bytes before the first variable.
    pub fn start(&self) -> &[u8] {
        self.parts.first().map_or(&self.end, |(constant, ..)| constant)
    }

    /// `fill` writes each variable's value into its slot.
    #[inline(always)]
    pub fn write<E>(
        &self,
        out: &mut Vec<u8>,
        mut fill: impl FnMut(&V, Slot, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        for (constant, variable, slot) in &self.parts {
            out.extend_from_slice(constant);
            fill(variable, *slot, out)?;
        }
        out.extend_from_slice(&self.end);
        Ok(())
    }
}

/// The payload of a record that has no variables.
pub fn payload(format: Format, schema: &Schema, content: serde_json::Value) -> Vec<u8> {
    Template::<()>::new(format, schema, content.into()).end
}
