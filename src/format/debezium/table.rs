//! Writes the keys and values of one table's changes, from the rows of our own events.

use super::{
    columns::{Lossy, Scratch},
    converter::{Content, Converter, Frame, Slot, Template},
    envelope::{self, Metadata, Origin},
    fields::{Column, Columns, Variable, enveloped, flattened, refuse_unfit, row_template},
    names,
    schema::Datum,
};
use crate::{
    config::{
        Debezium,
        debezium::{Flatten, Format, OnLossyValue},
    },
    format::{
        avro::{
            event::{Image, Op},
            layout::{Field, Layout},
        },
        registry::Registry,
    },
    model::{Result, SqlType, Value, checkpoint::Checkpoint, debezium::Part, jdbc_column::JdbcColumn, rejected::Fault},
};

pub type Header = (String, Option<Vec<u8>>);

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub before: Option<&'a Image>,
    pub after: Option<&'a Image>,
    pub metadata: Metadata<'a>,
}

pub struct TableWriter {
    origin: Origin,
    /// `None` for a table with no key.
    key: Option<KeyWriter>,
    pub value_frame: Frame,
    value: Template<Variable>,
    /// For the envelope's `before` and `after`.
    row: Template<Column>,
    transaction: Template<Part>,
    flatten: Option<Flatten>,
    /// The whole value that a flattened delete has in the mode `tombstone`. Only in Avro is that no value at all.
    pub null_row: Option<Vec<u8>>,
    /// The `sql_variant` fields that are left out.
    omitted: Vec<(usize, Field)>,
    stops_at_loss: bool,
}

struct KeyWriter {
    frame: Frame,
    template: Template<Column>,
    /// The key as a header has it, which is JSON in every format.
    header: Template<Column>,
}

impl TableWriter {
    /// Registers the table's schemas, if a format is Avro.
    pub async fn new(
        (config, registry): (&Debezium, &Registry),
        checkpoint: &Checkpoint,
        layout: &Layout,
        described: &[JdbcColumn],
    ) -> Result<TableWriter> {
        refuse_unfit(&checkpoint.shape, checkpoint.mode)?;
        let origin = Origin::of(config, checkpoint);
        let topic = names::table_topic(config, &origin.database, &origin.table);
        let (keys, values) = (Converter::of_keys(config), Converter::of_values(config));
        let builder = Columns { config, checkpoint, layout, described };
        let mut key = None;
        if !layout.key.is_empty() {
            let (schema, columns) = builder.record("Key", keys.format, &layout.key)?;
            let header = row_template(Format::Json, &schema, columns.clone());
            let template = row_template(keys.format, &schema, columns);
            key = Some(KeyWriter { frame: keys.frame(registry, &topic, &schema).await?, template, header });
        }
        let is_omitted =
            |field: &Field| field.sql_type == SqlType::Variant && !config.sql_variant_as_string && !field.in_key;
        let fields = layout.fields.iter().cloned().enumerate();
        // A negative id is that of a column that Tailrace adds.
        let (omitted, written): (Vec<_>, Vec<_>) =
            fields.filter(|(_, it)| it.column_id > 0).partition(|(_, it)| is_omitted(it));
        let (row, columns) = builder.record("Value", values.format, &Vec::from_iter(written.iter().map(|it| it.0)))?;
        let (schema, content) = match &config.flatten {
            None => enveloped(builder.schema_name("Envelope"), &row, &origin),
            Some(flatten) => flattened(flatten, &row, &columns, &origin)?,
        };
        let null_row = match values.format {
            Format::Json => Some(values.frame(registry, &topic, &row.clone().optional()).await?.around(b"null")),
            Format::Avro => None,
        };
        let block = Content::fields(Part::OF_TRANSACTION.map(|(name, part)| (name, Content::Variable(part))));
        Ok(TableWriter {
            key,
            value_frame: values.frame(registry, &topic, &schema).await?,
            value: Template::new(values.format, &schema, content),
            row: row_template(values.format, &row, columns),
            transaction: Template::new(values.format, &envelope::transaction_schema(), block),
            flatten: config.flatten.clone(),
            null_row,
            omitted,
            stops_at_loss: config.on_lossy_value == OnLossyValue::Stop,
            origin,
        })
    }

    /// The bytes with which every key begins. `None` for a table with no key.
    pub fn key_start(&self) -> Option<Vec<u8>> {
        self.key.as_ref().map(|key| [&key.frame.head, key.template.start()].concat())
    }

    /// Writes nothing for a table with no key.
    pub fn write_key(&self, row: &Image, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(KeyWriter { frame, template, .. }) = &self.key else { return Ok(()) };
        out.extend_from_slice(&frame.head);
        self.write_row(template, row, scratch, out)?;
        out.extend_from_slice(frame.tail);
        Ok(())
    }

    pub fn key_as_header(&self, row: &Image) -> Result<Option<Vec<u8>>, Fault> {
        let (Some(key), mut out) = (&self.key, Vec::new()) else { return Ok(None) };
        self.write_row(&key.header, row, &mut Scratch::default(), &mut out).map(|()| Some(out))
    }

    /// Writes the value without its frame.
    pub fn write_value(&self, change: &Change<'_>, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<(), Fault> {
        let row = change.after.or(change.before).expect("a change has a row");
        for (index, field) in self.omitted.iter().filter(|_| self.stops_at_loss && change.after.is_some()) {
            if row.value(*index, field).is_ok_and(|value| !value.is_null()) {
                let problem = "is a sql_variant, which Debezium leaves out";
                return Err(unwritable(
                    field,
                    &Lossy { instead: Datum::Null, problem, remedy: "sql_variant_as_string = true" },
                ));
            }
        }
        self.value.write(out, |variable, slot, out| {
            match (variable, change.before, change.after) {
                (Variable::Part(part), ..) => slot.write(&change.metadata.get(*part), out),
                (Variable::Before, Some(image), _) | (Variable::After, _, Some(image)) => {
                    slot.begin(out);
                    self.write_row(&self.row, image, scratch, out)?;
                }
                (Variable::Transaction, ..) if change.metadata.order.is_some() => {
                    slot.begin(out);
                    self.transaction.write(out, |part, slot, out| {
                        slot.write(&change.metadata.get(*part), out);
                        Ok(())
                    })?;
                }
                (Variable::Column(column), ..) => self.write_column(column, row, slot, scratch, out)?,
                (Variable::IsDeleted, _, after) => {
                    slot.write(&if after.is_none() { "true" } else { "false" }.into(), out)
                }
                _ => slot.write(&Datum::Null, out),
            }
            Ok(())
        })
    }

    fn write_row(
        &self,
        template: &Template<Column>,
        row: &Image,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        template.write(out, |column, slot, out| self.write_column(column, row, slot, scratch, out))
    }

    #[inline(always)]
    fn write_column(
        &self,
        column: &Column,
        row: &Image,
        slot: Slot,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let Column { index, field, conversion, missing } = column;
        let value = match field.sql_type.is_clr() {
            true => row.serialized.iter().find(|(at, _)| at == index).map_or(Value::Null, |(_, it)| Value::Bytes(it)),
            false => row.value(*index, field).expect("we have encoded the row ourselves"),
        };
        let datum = match conversion.apply(value, scratch) {
            Ok(datum) => datum,
            // Two keys could become one, so a key is never rounded.
            Err(lossy) if self.stops_at_loss || field.in_key => return Err(unwritable(field, &lossy)),
            Err(lossy) => lossy.instead,
        };
        slot.write(missing.as_ref().filter(|_| matches!(datum, Datum::Null)).unwrap_or(&datum), out);
        Ok(())
    }

    /// The headers that `add_headers` asks for. The tombstone after a delete gets the operation a second time.
    pub fn added_headers(&self, metadata: &Metadata<'_>, is_tombstone: bool) -> Vec<Header> {
        let Some(Flatten { add_headers, add_headers_prefix, .. }) = &self.flatten else { return Vec::new() };
        let again =
            add_headers.iter().filter(|added| is_tombstone && metadata.op == Op::Delete && added.part == Part::Op);
        let value = |part| match self.origin.get(part).unwrap_or_else(|| metadata.get(part)) {
            Datum::Null => None,
            Datum::Text(text) => Some(text.as_bytes().to_vec()),
            other => Some(other.json().into_bytes()),
        };
        add_headers.iter().chain(again).map(|it| (format!("{add_headers_prefix}{}", it.name), value(it.part))).collect()
    }
}

fn unwritable(field: &Field, Lossy { problem, remedy, .. }: &Lossy) -> Fault {
    let as_debezium = if field.in_key { "" } else { ", or on_lossy_value = \"write\" to lose it as Debezium does" };
    Fault {
        problem: format!("does not fit Debezium's format: the value of its column `{}` {problem}", field.name),
        remedy: format!("under [debezium] set {remedy}{as_debezium}"),
    }
}
