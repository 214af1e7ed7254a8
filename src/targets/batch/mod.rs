//! A batch: the events on their way to one table, held in Arrow columns.
//!
//! Under `merge`, a batch stages one row for each key, with the key's last values, op and commit time. Under the
//! other write modes it stages a row for each event.
//!
//! Times, bytes and long decimals are staged as text. No Parquet timestamp holds seven fractional digits across the
//! years 1 to 9999, and text means the same whatever options the server reads it with.

mod column;
mod copies;
mod keys;
mod rows;
mod selection;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use ahash::RandomState;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array, builder::StringBuilder};

pub use self::{
    column::{StagedColumn, StagedForm},
    copies::CLEAR,
    selection::Fate,
};
use self::{
    copies::Copies,
    keys::Keys,
    rows::{Entry, Rows, UNDONE},
};
use super::state::TableState;
use crate::{
    config::Write,
    format::avro::{
        event::{Event, Op},
        layout::Layout,
    },
    model::{Error, Result, Shape, Value, cursor::Mode, rejected::allowance_advice, value::TICKS_PER_MILLISECOND},
};

/// Under `history`, the op of a row that holds an event's before image. It sorts ahead of the other ops.
pub const BEFORE_IMAGE: &str = "b";
/// A batch of this size is probably part of a snapshot or a backlog, and followed by another like it.
const LARGE_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Batch {
    columns: Arc<[StagedColumn]>,
    write: Write,
    rows: Rows,
    /// For each schema id, the index of the event's field that fills each column.
    fields: HashMap<u32, Vec<usize>, RandomState>,
    /// The columns whose target type does not hold every source value, so that each value has to be checked.
    narrow: Vec<usize>,
    /// Filled only under `merge`.
    keys: Keys,
    copies: Copies,
    /// Whether correction events are dropped. See [`leaves_out_corrections`].
    pub leaves_out_corrections: bool,
    /// Whether an event with a value that does not fit is taken, and listed in [`Staged::unfit`].
    pub takes_unfit: bool,
    /// The entries of those events, each with the cause.
    unfit: BTreeMap<u32, String>,
    pub events: u64,
    /// Whether the batch has any event other than a snapshot read.
    pub has_changes: bool,
    pub size: usize,
}

#[derive(Clone)]
pub struct Staged {
    /// The source's columns, then `SEQ`, `OP`, `HAS_VALUES`, and with `has_times`, `COMMITTED_AT`.
    pub records: RecordBatch,
    pub columns: Arc<[StagedColumn]>,
    pub has_times: bool,
    /// The rows that have NULL in place of values that do not fit, each with the cause. They must not be loaded.
    pub unfit: BTreeMap<usize, String>,
}

impl Batch {
    pub fn new(state: &TableState) -> Result<Batch> {
        let merges = state.write.is_keyed();
        if merges && state.shape.key.is_empty() && !state.counts_copies() {
            return Err(Error::table(
                "it has no key, which its `write` needs. Set `key`, or another `write` with a new target",
            ));
        }
        if let Some(lacking) = state.shape.key_columns().find(|column| merges && state.column_for(column.id).is_none())
        {
            return Err(Error::table(format!(
                "the target lacks the key column `{}`. Add it by hand, and restart",
                lacking.name
            )));
        }
        Ok(Batch {
            leaves_out_corrections: leaves_out_corrections(state.write, state.mode, &state.shape)
                && state.snapshot_from.is_none(),
            copies: Copies::new(&state.shape),
            ..Batch::of(StagedColumn::all(state).into(), state.write)
        })
    }

    pub fn of(columns: Arc<[StagedColumn]>, write: Write) -> Batch {
        let narrow =
            (0..columns.len()).filter(|index| !columns[*index].target_type.holds(columns[*index].default_type));
        Batch {
            narrow: narrow.collect(),
            rows: Rows::new(&columns),
            columns,
            write,
            fields: HashMap::default(),
            keys: Keys::default(),
            copies: Copies::default(),
            leaves_out_corrections: false,
            takes_unfit: false,
            unfit: BTreeMap::new(),
            events: 0,
            has_changes: false,
            size: 0,
        }
    }

    pub fn columns(&self) -> Arc<[StagedColumn]> {
        self.columns.clone()
    }

    /// Takes the events so far, and leaves an empty batch.
    pub fn take(&mut self) -> Batch {
        let mut empty = Batch {
            leaves_out_corrections: self.leaves_out_corrections,
            takes_unfit: self.takes_unfit,
            copies: self.copies.emptied(),
            ..Batch::of(self.columns.clone(), self.write)
        };
        if self.size >= LARGE_BYTES {
            empty.rows.expect_as_many_as(&self.rows);
        }
        std::mem::replace(self, empty)
    }

    /// Adds an event. On failure the batch is left as it was.
    pub fn push(&mut self, schema_id: u32, layout: &Layout, event: &Event<'_>) -> Result<()> {
        if self.leaves_out_corrections && event.metadata.commit_lsn.is_none() {
            return Ok(());
        }
        if !self.fields.contains_key(&schema_id) {
            let field = |column: &StagedColumn| {
                let found = layout
                    .fields
                    .iter()
                    .position(|field| (field.column_id, field.sql_type) == (column.column_id, column.sql_type));
                found.ok_or_else(|| {
                    Error::table(format!(
                        "its schema {schema_id} has no {} for the column {}",
                        column.sql_type, column.name
                    ))
                })
            };
            let fields = self.columns.iter().filter(|column| !column.is_ours()).map(field);
            self.fields.insert(schema_id, fields.collect::<Result<_>>()?);
        }
        let (row, fields) = (event.row(), &self.fields[&schema_id]);
        let mut unfit = self.narrow.iter().filter(|index| !self.columns[**index].fits(row[fields[**index]]));
        let is_unfit = unfit.clone().next().is_some();
        if let Some(column) = unfit.next().map(|index| &self.columns[*index]) {
            let (name, type_name) = (&column.name, column.spec.type_name(column.target_type));
            let has_key = !layout.key.is_empty() && !column.in_key && unfit.all(|index| !self.columns[*index].in_key);
            if !self.takes_unfit || !has_key {
                let key = layout.key.iter().map(|field| format!("{} = {}", layout.fields[*field].name, row[*field]));
                return Err(Error::table(format!(
                    "a {} value in the row with {} does not fit the target's column {name} {type_name}. Give that column the type {}, and restart{}",
                    column.sql_type,
                    key.collect::<Vec<_>>().join(", ").escape_debug(),
                    column.spec.type_name(column.default_type),
                    if has_key { format!(". {}", allowance_advice(0)) } else { String::new() }
                )));
            }
            // A delete needs only its key.
            let cause = format!("a {} value does not fit the target's column {name} {type_name}", column.sql_type);
            self.unfit.extend((event.op != Op::Delete).then_some((self.rows.entries.len() as u32, cause)));
        }
        self.events += 1;
        self.has_changes |= event.op != Op::Read;

        let Event { op, metadata, .. } = *event;
        let entry = Entry {
            row: 0,
            seq: metadata.seq,
            op: op.letter(),
            has_values: op != Op::Delete,
            committed_ms: metadata.committed_ms,
        };
        if self.columns.last().is_some_and(StagedColumn::is_ours) {
            self.size += self.copies.push(&mut self.rows, (layout, fields), event, entry);
            return Ok(());
        }
        if self.write == Write::Merge {
            let key = self.columns.iter().zip(fields).filter(|(column, _)| column.in_key);
            self.size += self.keys.push(key.map(|(column, field)| (column, row[*field])), &mut self.rows.scratch);
        }
        let value = |(column, field): (&StagedColumn, &usize)| if column.in_key { row[*field] } else { Value::Null };
        self.size += match is_unfit {
            true => self.rows.push(entry, self.columns.iter().zip(fields).map(value)),
            false => self.rows.push(entry, fields.iter().map(|field| row[*field])),
        };
        // A delete with no commit LSN was inferred by the source, and its before image has only the key.
        let before = event.before.as_ref().filter(|_| self.write == Write::History && metadata.commit_lsn.is_some());
        if let Some(before) = before {
            let fitting = |(column, field): (&StagedColumn, &usize)| {
                Some(before[*field]).filter(|value| column.fits(*value)).unwrap_or(Value::Null)
            };
            self.size +=
                self.rows.push(Entry { op: BEFORE_IMAGE, ..entry }, self.columns.iter().zip(fields).map(fitting));
        }
        Ok(())
    }

    /// Adds a row that comes from a query and not from an event. Each value must have its column's source type.
    pub fn push_row(&mut self, values: &[Value<'_>]) {
        let entry = Entry { row: 0, seq: 0, op: Op::Read.letter(), has_values: true, committed_ms: 0 };
        self.size += self.rows.push(entry, values.iter().copied());
    }

    pub fn stage(mut self) -> Result<Staged> {
        let failed = |cause: &dyn std::fmt::Display| Error::table(format!("cannot stage a batch: {cause}"));
        drop(self.copies);
        self.keys.reduce(&mut self.rows.entries);
        let appended = self.rows.entries.len();
        self.rows.entries.retain(|entry| entry.op != UNDONE);
        let kept = (self.rows.entries.len() != appended)
            .then(|| UInt32Array::from_iter_values(self.rows.entries.iter().map(|entry| entry.row)));
        let mut arrays = Vec::new();
        for builder in &mut self.rows.builders {
            let all = builder.finish();
            arrays.push(match &kept {
                Some(kept) => arrow_select::take::take(&all, kept, None).map_err(|cause| failed(&cause))?,
                None => all,
            });
        }
        let entries = || self.rows.entries.iter();
        let has_times = matches!(self.write, Write::Merge | Write::Append | Write::History);
        let mut named: Vec<_> = (0..).zip(arrays).map(|(index, array)| (format!("C{index}"), array, true)).collect();
        let mut add = |name: &str, array: ArrayRef| named.push((name.to_owned(), array, true));
        add("SEQ", Arc::new(Int64Array::from_iter_values(entries().map(|entry| entry.seq))));
        add("OP", Arc::new(StringArray::from_iter_values(entries().map(|entry| entry.op))));
        add("HAS_VALUES", Arc::new(BooleanArray::from_iter(entries().map(|entry| Some(entry.has_values)))));
        if has_times {
            add("COMMITTED_AT", Arc::new(utc_texts(entries().map(|entry| entry.committed_ms))));
        }
        let records = RecordBatch::try_from_iter_with_nullable(named).map_err(|cause| failed(&cause))?;
        let unfit = entries().enumerate().take_while(|_| !self.unfit.is_empty());
        let unfit = unfit.filter_map(|(index, entry)| Some((index, self.unfit.get(&entry.row)?.clone()))).collect();
        Ok(Staged { records, columns: self.columns, has_times, unfit })
    }
}

/// Whether the table ignores correction events outside a snapshot. The source sends those, with no commit LSN, to fix
/// the row counts of a keyless snapshot. They describe no change, and an appended table must have each change exactly
/// once.
pub fn leaves_out_corrections(write: Write, mode: Mode, shape: &Shape) -> bool {
    (write, mode) == (Write::Append, Mode::Cdc) && shape.key.is_empty()
}

pub(super) fn utc_text(unix_ms: i64) -> String {
    Value::Zoned { utc_ticks: unix_ms * TICKS_PER_MILLISECOND, offset_minutes: 0, digits: 3 }.to_string()
}

/// The events of one transaction share their time, so a time is formatted only when it differs from the previous one.
fn utc_texts(times: impl ExactSizeIterator<Item = i64>) -> StringArray {
    let (mut previous, mut text) = (0, utc_text(0));
    let mut texts = StringBuilder::with_capacity(times.len(), times.len() * text.len());
    for unix_ms in times {
        if unix_ms != previous {
            (previous, text) = (unix_ms, utc_text(unix_ms));
        }
        texts.append_value(&text);
    }
    texts.finish()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use arrow_array::{cast::AsArray, types::Int64Type};

    use super::*;
    use crate::{
        format::avro::event::EventMetadata,
        model::{Column, LogicalType, TargetType, types::TimePrecision},
        targets::{snowflake::SPEC, state::TargetColumn},
    };

    fn batch(types: &[(&str, Option<TargetType>)]) -> (Batch, Layout) {
        let columns: Vec<Column> = (1..)
            .zip(types)
            .map(|(id, (name, _))| Column::new(id, format!("c{id}"), name.parse().unwrap(), true))
            .collect();
        let shape = Shape { object_id: 1, columns, key: vec![1] };
        let staged = shape.columns.iter().zip(types).map(|(column, (_, target_type))| {
            let target_type = target_type.unwrap_or(SPEC.type_for(column.sql_type));
            StagedColumn::for_source(
                &SPEC,
                &shape,
                column,
                &TargetColumn::new(column.id, column.name.clone(), target_type),
            )
        });
        (Batch::of(staged.collect(), Write::Merge), Layout::new(&shape, TimePrecision::Exact))
    }

    pub(super) fn event(op: Op, seq: i64, row: Vec<Value<'_>>) -> Event<'_> {
        let metadata =
            EventMetadata { epoch: 1, seq, committed_ms: 0, commit_lsn: None, change_version: None, published_ms: 0 };
        Event { op, before: None, after: Some(row), database: "", schema: "", table: "", stream: 1, metadata }
    }

    fn read(batch: Batch) -> RecordBatch {
        batch.stage().unwrap().records
    }

    #[test]
    fn a_batch_reduces_to_each_keys_last_values_and_last_op() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..200 {
            let (mut batch, layout) = batch(&[("int", None), ("bigint", None)]);
            let mut model = BTreeMap::<i64, (Option<i64>, i64, &str)>::new();
            for seq in 0..rng.i64(1..60) {
                let (key, op) = (rng.i64(0..8), rng.choice([Op::Create, Op::Update, Op::Delete]).unwrap());
                batch.push(1, &layout, &event(op, seq, vec![Value::Int(key), Value::Int(seq)])).unwrap();
                let kept = model.get(&key).and_then(|row| row.0);
                model.insert(key, (if op == Op::Delete { kept } else { Some(seq) }, seq, op.letter()));
            }
            let file = read(batch);
            let number = |column: usize, row| file.column(column).as_primitive::<Int64Type>().value(row);
            let row = |row| {
                let value = file.column(4).as_boolean().value(row).then(|| number(1, row));
                (number(0, row), (value, number(2, row), file.column(3).as_string::<i32>().value(row)))
            };
            assert_eq!(file.num_rows(), model.len());
            assert_eq!((0..file.num_rows()).map(row).collect::<BTreeMap<_, _>>(), model);
        }
    }

    #[test]
    fn the_file_keeps_the_seventh_digit_and_the_offset_and_one_instant_is_one_key() {
        let (mut batch, layout) = batch(&[("datetimeoffset(7)", None), ("datetime2(7)", None)]);
        let last = "9999-12-31T23:59:59.9999999";
        for (seq, key) in (1..).zip(["2020-01-01T10:00:00.1234567+00:00", "2020-01-01T12:00:00.1234567+02:00"]) {
            batch.push(1, &layout, &event(Op::Create, seq, vec![Value::Text(key), Value::Text(last)])).unwrap();
        }
        let file = read(batch);
        let texts = |column: usize| file.column(column).as_string::<i32>().iter().flatten().collect::<Vec<_>>();
        assert_eq!((texts(0), texts(1)), (vec!["2020-01-01T12:00:00.1234567+02:00"], vec![last]));
    }

    #[test]
    fn a_value_that_snowflake_would_round_is_refused() {
        let (mut batch, layout) =
            batch(&[("int", None), ("decimal(12,4)", Some(TargetType::Logical(LogicalType::Decimal(10, 2))))]);
        let mut fits = |unscaled| {
            batch
                .push(1, &layout, &event(Op::Create, 1, vec![Value::Int(1), Value::Decimal { unscaled, scale: 4 }]))
                .is_ok()
        };
        assert_eq!([123_400, -999_999_999_900, 123_456, 1_000_000_000_000].map(&mut fits), [true, true, false, false]);
    }
}
