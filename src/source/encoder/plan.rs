//! All that encoding needs to know about a table during one epoch: its schemas, its columns and its limits.

use std::sync::{Arc, Mutex};

use ring::hmac;
use twox_hash::XxHash64;

use super::DebeziumPlan;
use crate::{
    config::{InvalidText, TableOptions},
    format::avro::{
        event::{Image, Writer},
        layout::Layout,
    },
    kafka::publisher::EventLimit,
    model::{
        Column, Error, Result, TableName, Value,
        checkpoint::{Checkpoint, KeyCharset},
        cursor::Mode,
        rejected::{self, Fault},
    },
    source::{context::Context, state_store::entry::EntryFormat},
    sqlserver::{
        Row,
        catalog::LiveTable,
        projection::{Projection, expression},
    },
};

/// How a table's rows are selected and encoded during one epoch.
pub struct Plan {
    pub(super) writer: Writer,
    /// Set in watermark mode, where each event also adds an entry to the table's state store.
    pub(super) entry_format: Option<EntryFormat>,
    /// Set if events also go to a topic in Debezium's format.
    pub debezium: Option<Arc<DebeziumPlan>>,
    /// The column that each field is read from.
    pub(super) columns: Vec<Column>,
    /// For each field, whether it is a key column, or the original of a companion column in the key.
    pub(super) is_source_key: Vec<bool>,
    hash_key: Option<hmac::Key>,
    pub(super) table: TableName,
    pub(super) epoch: i32,
    /// Zero if our own events are left out.
    pub(super) partitions: usize,
    pub(super) limit: EventLimit,
    pub(super) invalid_text: InvalidText,
    /// The table's `error_allowance`. `None` if no row can be left out: a table with no key could not say which, and
    /// the consumers of Debezium's topics would not learn of it.
    pub(super) allowance: Option<u64>,
    reload_remedy: String,
    /// The widest kind of text among the keys that have been encoded with this plan.
    key_charset: Mutex<KeyCharset>,
}

impl Plan {
    pub async fn new(context: &Context, options: &TableOptions, checkpoint: &Checkpoint) -> Result<Plan> {
        let shape = &checkpoint.shape;
        let is_source_key = |column: &Column| shape.key_columns().any(|key| key.source_id() == column.source_id());
        let writer = context.schemas().register(checkpoint).await?.0;
        Ok(Plan {
            is_source_key: shape.captured().map(is_source_key).collect(),
            entry_format: (checkpoint.mode == Mode::Watermark).then(|| EntryFormat::new(&writer.layout)),
            writer,
            debezium: None,
            columns: shape.captured().cloned().collect(),
            hash_key: hash_key(context),
            table: checkpoint.table.clone(),
            epoch: checkpoint.epoch,
            partitions: checkpoint.ends.len(),
            limit: EventLimit::of(&context.cluster, &checkpoint.topic),
            invalid_text: options.invalid_text,
            allowance: (!shape.key.is_empty() && context.pipeline.debezium.is_none())
                .then_some(options.error_allowance),
            reload_remedy: checkpoint.name().reload_remedy(),
            key_charset: Mutex::default(),
        })
    }

    /// The format of the table's state store entries. Only for a table in watermark mode.
    pub fn entry_format(&self) -> &EntryFormat {
        self.entry_format.as_ref().expect("a watermark table's plan has an entry format")
    }

    pub fn layout(&self) -> &Layout {
        &self.writer.layout
    }

    /// A projection of the layout's fields, in order. `reference` gives the T-SQL expression for a column, by its id.
    pub fn projection(
        &self,
        first_cell: usize,
        live: &LiveTable,
        reference: impl Fn(i32) -> Option<String>,
    ) -> Projection {
        let mut projection = Projection::new(first_cell, self.limit.bytes);
        self.select(&mut projection, live, reference);
        projection
    }

    /// As [`Plan::projection`], but selects all fields twice: first by `one`, then by `other`.
    pub fn two_projections(
        &self,
        first_cell: usize,
        live: &LiveTable,
        one: impl Fn(i32) -> Option<String>,
        other: impl Fn(i32) -> Option<String>,
    ) -> Projection {
        let mut projection = Projection::new(first_cell, 2 * self.limit.bytes);
        self.select(&mut projection, live, one);
        self.select(&mut projection, live, other);
        projection
    }

    fn select(&self, projection: &mut Projection, live: &LiveTable, reference: impl Fn(i32) -> Option<String>) {
        for column in &self.columns {
            let selected = reference(column.source_id()).map(|source| expression(column, source));
            // Once the type has been altered, the collation may not be the one that these rows were written in.
            let collation = live.source_of(column).and_then(|live| live.collation.as_deref());
            projection.push_collated(selected, column.source_type(), collation);
            if self.needs_serialized(column) {
                projection.push_serialized();
            }
        }
    }

    pub(super) fn needs_serialized(&self, column: &Column) -> bool {
        self.debezium.is_some() && column.sql_type.is_clr()
    }

    /// A projection of the layout's fields from the table itself.
    pub fn of_table(&self, first_cell: usize, live: &LiveTable) -> Projection {
        self.projection(first_cell, live, |id| Some(live.column(id)?.value()))
    }

    /// The indexes of the fields that hold the key's original columns, not their companions, in key order.
    pub fn source_key(&self) -> impl Iterator<Item = usize> {
        let source =
            |index: &usize| self.columns.iter().position(|column| column.id == self.columns[*index].source_id());
        self.layout().key.iter().filter_map(source)
    }

    /// The column that each field is read from.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn key_charset(&self) -> std::sync::MutexGuard<'_, KeyCharset> {
        self.key_charset.lock().expect("no panic while the key charset is locked")
    }

    pub(super) fn hash(&self, value: Value<'_>) -> String {
        let key = self.hash_key.as_ref().expect("the pipeline file has a key if it hashes");
        hex::encode(hmac::sign(key, value.to_string().as_bytes()))
    }

    /// Formats the row's key for a message. No other values of a row may be logged. `indexes` gives the projection's
    /// index of each key field.
    pub fn show_key(&self, row: Cells<'_>, indexes: impl Iterator<Item = usize>) -> String {
        let format_field = |(field, index): (usize, usize)| {
            let value = match self.columns[field].hashed_from {
                Some(_) => "(hashed)".to_owned(),
                None => row.projection.value(row.row, index).to_string(),
            };
            format!("{} = {}", self.layout().fields[field].name, value.escape_debug().take(200).collect::<String>())
        };
        self.source_key().zip(indexes).map(format_field).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn bad_row(&self, row: Cells<'_>, Fault { problem, remedy }: &Fault) -> Error {
        let key = self.show_key(row, self.source_key());
        let which = if key.is_empty() { "a row".to_owned() } else { format!("the row with {key}") };
        let advice = self.allowance.map(|it| format!(" {}.", rejected::allowance_advice(it))).unwrap_or_default();
        Error::table(format!(
            "{which} {problem}.{advice} To go on, {remedy}. Or correct the row, and {}",
            self.reload_remedy
        ))
    }

    pub(super) fn too_large(&self, (index, size): (usize, usize)) -> Fault {
        let (column, limit) = (&self.layout().fields[index % self.columns.len()].name, &self.limit);
        Fault {
            problem: format!("makes an event larger than {limit}: its column `{column}` holds {size} bytes"),
            remedy: format!("put the column in exclude_columns, or {}", limit.remedy),
        }
    }

    pub(super) fn may_reject(&self) -> bool {
        self.allowance > Some(0)
    }

    /// Stands for the row's key in the list of rejected rows.
    pub(super) fn row_id(&self, image: &Image) -> u64 {
        image.key(self.layout()).fold(0, XxHash64::oneshot)
    }
}

pub fn hash_key(context: &Context) -> Option<hmac::Key> {
    context.config.hash_key.as_ref().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.expose().as_bytes()))
}

/// A row, with the projection that selected it.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub projection: &'a Projection,
    pub row: &'a Row,
}
