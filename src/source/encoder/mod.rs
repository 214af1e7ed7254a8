//! Turns rows from the server into encoded Avro events.

pub mod debezium;
mod plan;
mod rejecting;

pub use debezium::DebeziumPlan;
pub use plan::{Cells, Plan, hash_key};

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use self::debezium::DebeziumEncoder;
use crate::{
    config::InvalidText,
    format::{
        avro::{
            event::{EventMetadata, Image, Op},
            layout::Field,
        },
        debezium::{Change, Metadata},
    },
    kafka::publisher::Events,
    metrics,
    model::{
        Result, Value,
        checkpoint::KeyCharset,
        rejected::{Fault, RejectedRows},
    },
    service::now_ms,
    source::limits::BATCH_BYTES,
    sqlserver::{Row, projection::Cell},
};

/// Encodes one reader's rows. The reader fills the `before` and `after` images, and then emits an event made of them.
pub struct Encoder {
    pub plan: Arc<Plan>,
    pub before: Image,
    pub after: Image,
    pub events: Events,
    /// Set if the events are to be written in Debezium's format too.
    pub debezium: Option<DebeziumEncoder>,
    /// The `seq` of the next event. The parallel readers of a snapshot round share it.
    next_seq: Arc<AtomicI64>,
    published_ms: i64,
    /// The ids of the rows that are left out of the copy, as far as this encoder knows.
    rejected: HashSet<u64>,
}

impl Encoder {
    pub fn new(plan: Arc<Plan>, next_seq: Arc<AtomicI64>, rejected: &RejectedRows) -> Self {
        Self {
            rejected: rejected.rows().iter().map(|row| row.id).collect(),
            debezium: plan.debezium.clone().map(DebeziumEncoder::new),
            plan,
            next_seq,
            before: Image::default(),
            after: Image::default(),
            events: Events::default(),
            published_ms: 0,
        }
    }

    pub fn fill(&mut self, side: Side, row: Cells<'_>) -> Result<()> {
        self.fill_from(side, row, |index| Some((row.row, index)))
    }

    /// Adds a delete that carries only the row's key, because no more is known or may be revealed.
    pub fn emit_absent(&mut self, commit: &Commit, row: Cells<'_>) -> Result<()> {
        self.fill_key(row)?;
        self.emit(Op::Delete, true, commit, row)
    }

    /// Fills the before image with the row's key, and NULL in every other field.
    pub fn fill_key(&mut self, row: Cells<'_>) -> Result<()> {
        self.encode_key(Side::Before, row)
    }

    fn encode_key(&mut self, side: Side, row: Cells<'_>) -> Result<()> {
        let plan = self.plan.clone();
        let encoded = self.encode(side, row, |index| plan.is_source_key[index].then_some((row.row, index)));
        encoded.map_err(|fault| plan.bad_row(row, &fault))
    }

    /// Fills an image. For each field, `pick` gives the row and the projection's index to take it from, or `None` for
    /// NULL.
    pub fn fill_from<'a>(
        &mut self,
        side: Side,
        row: Cells<'_>,
        pick: impl Fn(usize) -> Option<(&'a Row, usize)>,
    ) -> Result<()> {
        let encoded = match row.projection.oversize(row.row) {
            Some(largest) => Err(self.plan.too_large(largest)),
            None => self.encode(side, row, pick),
        };
        encoded.or_else(|fault| self.keep_only_key(side, row, fault))
    }

    fn encode<'a>(
        &mut self,
        side: Side,
        row: Cells<'_>,
        pick: impl Fn(usize) -> Option<(&'a Row, usize)>,
    ) -> Result<(), Fault> {
        let plan = &*self.plan;
        let image = match side {
            Side::Before => &mut self.before,
            Side::After => &mut self.after,
        };
        image.clear();
        for (index, field) in plan.layout().fields.iter().enumerate() {
            let cell = pick(index).map_or(Cell::Exact(Value::Null), |(picked, at)| row.projection.cell(picked, at));
            let value = match cell {
                Cell::Exact(value) => value,
                // Invalid text is never replaced in a key, since two keys could become equal.
                Cell::Lossy(text) if plan.invalid_text == InvalidText::Replace && !field.in_key => {
                    metrics::TEXT_REPLACED.add(&plan.table, 1);
                    Value::Text(text)
                }
                Cell::Lossy(_) => return Err(invalid_text(field)),
            };
            if plan.needs_serialized(&plan.columns[index])
                && let Some(Value::Bytes(bytes)) = pick(index).map(|(picked, at)| row.projection.serialized(picked, at))
            {
                image.serialized.push((index, bytes.to_vec()));
            }
            if plan.is_source_key[index]
                && let Value::Text(text) = value
                && let found @ (KeyCharset::Unicode | KeyCharset::SharedCapitals) = KeyCharset::of(text)
            {
                let mut key_charset = plan.key_charset();
                *key_charset = found.max(*key_charset);
            }
            let pushed = match plan.columns[index].hashed_from.is_some() && !value.is_null() {
                true => image.push(field, Value::Text(&plan.hash(value))),
                false => image.push(field, value),
            };
            pushed.map_err(|cause| Fault {
                problem: format!("cannot be encoded at its column `{}`: {cause}", field.name),
                remedy: "choose another `key`".to_owned(),
            })?;
        }
        Ok(())
    }

    pub fn same_key(&self) -> bool {
        self.before.key(self.plan.layout()).eq(self.after.key(self.plan.layout()))
    }

    /// Adds an event made of the images as last filled. `row` only serves to name the row in an error.
    pub fn emit(&mut self, op: Op, with_before: bool, commit: &Commit, row: Cells<'_>) -> Result<()> {
        self.emit_debezium(op, with_before, commit, row)?;
        self.emit_own(op, with_before, commit, row)
    }

    /// As [`Encoder::emit`], but returns false if the event cannot be written.
    pub fn try_emit(&mut self, op: Op, with_before: bool, commit: &Commit) -> bool {
        self.write_debezium(op, with_before, commit).is_ok() && self.write_own(op, with_before, commit)
    }

    /// The half of [`Encoder::emit`] that writes Debezium's records. They belong to the next of our own events.
    pub fn emit_debezium(&mut self, op: Op, with_before: bool, commit: &Commit, row: Cells<'_>) -> Result<()> {
        self.write_debezium(op, with_before, commit).map_err(|fault| self.plan.bad_row(row, &fault))
    }

    /// The other half.
    pub fn emit_own(&mut self, op: Op, with_before: bool, commit: &Commit, row: Cells<'_>) -> Result<()> {
        if let Some(fault) = self.after.fault.as_deref().filter(|_| op != Op::Delete) {
            return self.reject(row, &fault.clone());
        }
        let with_before = with_before && (op == Op::Delete || self.before.fault.is_none());
        if self.write_own(op, with_before, commit) {
            // A batch that is full is published at once, so that the memory is freed soon.
            if self.events.size() >= BATCH_BYTES {
                self.events.reserved.extend(row.row.reserved_memory());
            }
            return Ok(());
        }
        let images = with_before.then_some(&self.before).into_iter().chain((op != Op::Delete).then_some(&self.after));
        let fault = self.plan.too_large(images.map(Image::largest).max_by_key(|(_, size)| *size).unwrap_or_default());
        self.emit_oversized(op, with_before, commit, row, &fault)
    }

    /// The time that all events of a batch are said to be published at.
    fn published_ms(&mut self) -> i64 {
        if self.events.count() == 0 {
            self.published_ms = now_ms();
        }
        self.published_ms
    }

    fn write_debezium(&mut self, op: Op, with_before: bool, commit: &Commit) -> Result<(), Fault> {
        let now_ms = self.published_ms();
        let Some(debezium) = &mut self.debezium else { return Ok(()) };
        let metadata = Metadata {
            committed_ms: commit.utc_ms.unwrap_or(now_ms),
            ..Metadata::at(op, now_ms, commit.lsn.as_deref())
        };
        let (before, after) = (with_before.then_some(&self.before), (op != Op::Delete).then_some(&self.after));
        let event = self.events.count();
        debezium.write(&mut self.events.debezium, event, Change { before, after, metadata })
    }

    /// Returns false if the event is too large.
    fn write_own(&mut self, op: Op, with_before: bool, commit: &Commit) -> bool {
        let published_ms = self.published_ms();
        let plan = &*self.plan;
        let (before, after) = (with_before.then_some(&self.before), (op != Op::Delete).then_some(&self.after));
        let keyed = after.unwrap_or(&self.before);
        let metadata = EventMetadata {
            epoch: plan.epoch,
            seq: self.next_seq.fetch_add(1, Ordering::Relaxed),
            committed_ms: commit.utc_ms.unwrap_or(published_ms),
            commit_lsn: commit.lsn.as_deref(),
            change_version: commit.version,
            published_ms,
        };
        let count = self.events.count();
        let size = match plan.partitions {
            // An event that is left out still counts, for the checkpoint and the metrics.
            0 => self.events.push(1, |_| {}, |out| out.push(0)),
            partitions => self.events.push(
                partitions,
                |out| plan.writer.write_key(keyed, out),
                |out| plan.writer.write_value(op, before, after, metadata, out),
            ),
        };
        if size > plan.limit.bytes {
            self.events.truncate(count);
            return false;
        }
        if let Some(fields) = &plan.entry_format {
            fields.note_event(keyed, op == Op::Delete, &mut self.events.key_digests);
        }
        if !self.rejected.is_empty() {
            self.note_written(plan.row_id(keyed));
        }
        true
    }

    /// Takes the events, and frees the memory of any very large image.
    pub fn take_events(&mut self) -> Events {
        for image in [&mut self.before, &mut self.after].into_iter().filter(|it| it.bytes().len() > BATCH_BYTES) {
            *image = Image::default();
        }
        self.events.take()
    }

    pub fn next_seq(&self) -> i64 {
        self.next_seq.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    Before,
    After,
}

/// What is known of a change's commit.
#[derive(Default)]
pub struct Commit {
    pub lsn: Option<String>,
    pub version: Option<i64>,
    pub utc_ms: Option<i64>,
}

fn invalid_text(field: &Field) -> Fault {
    let problem = format!("holds half of a surrogate pair in its column `{}`, which is not valid Unicode", field.name);
    let remedy = match field.in_key {
        true => "choose another `key`",
        false => "set invalid_text = \"replace\" for the table to put U+FFFD in its place",
    };
    Fault { problem, remedy: remedy.to_owned() }
}
