//! The rows of a batch as they accumulate: one Arrow builder for each column, and an entry for each row to be staged.
//!
//! Values are only ever appended. Those of a row that a later event supersedes are left out when the batch is staged.

use arrow_array::{
    ArrayRef,
    builder::{ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder},
};

use super::column::{StagedColumn, StagedForm};
use crate::model::Value;

/// Roughly the bytes that a row needs besides its values: its entry, and its slot in the key index.
const ROW_OVERHEAD: usize = 96;
/// The op of an entry that a later event in the batch has cancelled. Such an entry is not staged.
pub const UNDONE: &str = "";

/// One row to be staged. Under `merge`, it is the outcome of all the batch's events for one key.
#[derive(Clone, Copy)]
pub struct Entry {
    pub row: u32,
    pub seq: i64,
    pub op: &'static str,
    /// False if the key's only events are deletes. A delete's image must not replace the last values in the target.
    pub has_values: bool,
    pub committed_ms: i64,
}

#[derive(Clone)]
pub struct Rows {
    pub builders: Vec<Builder>,
    pub entries: Vec<Entry>,
    /// A buffer for formatting values, which saves an allocation for each.
    pub scratch: String,
    /// The rows, and each column's bytes of text, to make room for when the first row comes.
    expected: Option<(usize, Vec<usize>)>,
}

impl Rows {
    pub fn new(columns: &[StagedColumn]) -> Rows {
        let builders = columns.iter().map(|column| Builder::new(column.staged_form())).collect();
        Rows { builders, entries: Vec::new(), scratch: String::new(), expected: None }
    }

    /// Expects a little more than `earlier` holds. Columns that grow step by step are copied at each step, into memory
    /// that costs a page fault for every 4 KiB.
    pub fn expect_as_many_as(&mut self, earlier: &Rows) {
        let text_bytes = |builder: &Builder| match builder {
            Builder::Text(column) => column.values_slice().len() * 9 / 8,
            _ => 0,
        };
        self.expected = Some((earlier.entries.len() * 9 / 8, earlier.builders.iter().map(text_bytes).collect()));
    }

    /// Appends one value to each column, and a new entry that points to them. Returns the bytes added.
    pub fn push<'a>(&mut self, entry: Entry, values: impl Iterator<Item = Value<'a>>) -> usize {
        if let Some((rows, text_bytes)) = self.expected.take() {
            self.entries.reserve(rows);
            self.builders.iter_mut().zip(text_bytes).for_each(|(builder, bytes)| builder.start_with_room(rows, bytes));
        }
        self.entries.push(Entry { row: self.entries.len() as u32, ..entry });
        let append = |(builder, value): (&mut Builder, _)| builder.append(value, &mut self.scratch);
        ROW_OVERHEAD + self.builders.iter_mut().zip(values).map(append).sum::<usize>()
    }
}

pub enum Builder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
}

impl Clone for Builder {
    fn clone(&self) -> Self {
        fn copy<B: Default + Extend<V>, V>(values: impl IntoIterator<Item = V>) -> B {
            let mut builder = B::default();
            builder.extend(values);
            builder
        }
        match self {
            Builder::Boolean(column) => Builder::Boolean(copy(&column.finish_cloned())),
            Builder::Integer(column) => Builder::Integer(copy(&column.finish_cloned())),
            Builder::Float(column) => Builder::Float(copy(&column.finish_cloned())),
            Builder::Text(column) => Builder::Text(copy(&column.finish_cloned())),
        }
    }
}

impl Builder {
    fn new(form: StagedForm) -> Builder {
        match form {
            StagedForm::Boolean => Builder::Boolean(BooleanBuilder::with_capacity(0)),
            StagedForm::Integer | StagedForm::Unscaled(..) | StagedForm::Days => {
                Builder::Integer(Int64Builder::with_capacity(0))
            }
            StagedForm::Float => Builder::Float(Float64Builder::with_capacity(0)),
            StagedForm::Text => Builder::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    fn start_with_room(&mut self, rows: usize, text_bytes: usize) {
        match self {
            Builder::Boolean(column) => *column = BooleanBuilder::with_capacity(rows),
            Builder::Integer(column) => *column = Int64Builder::with_capacity(rows),
            Builder::Float(column) => *column = Float64Builder::with_capacity(rows),
            Builder::Text(column) => *column = StringBuilder::with_capacity(rows, text_bytes),
        }
    }

    /// Returns the bytes added.
    fn append(&mut self, value: Value<'_>, scratch: &mut String) -> usize {
        match (self, value) {
            (Builder::Boolean(column), Value::Bool(bit)) => column.append_value(bit),
            (Builder::Integer(column), Value::Int(number)) => column.append_value(number),
            (Builder::Integer(column), Value::Decimal { unscaled, .. }) => column.append_value(unscaled as i64),
            (Builder::Integer(column), Value::Date(days)) => column.append_value(days.into()),
            (Builder::Float(column), Value::Float(number)) => column.append_value(number),
            (Builder::Float(column), Value::Real(number)) => column.append_value(number.into()),
            // The caller has checked that the value fits its column, so any other value here is NULL.
            (Builder::Boolean(column), _) => column.append_null(),
            (Builder::Integer(column), _) => column.append_null(),
            (Builder::Float(column), _) => column.append_null(),
            (Builder::Text(column), Value::Null) => column.append_null(),
            (Builder::Text(column), value) => {
                let before = column.values_slice().len();
                match value {
                    Value::Text(text) => column.append_value(text),
                    Value::Bytes(bytes) => column.append_value(hex::encode(bytes)),
                    other => {
                        scratch.clear();
                        other.write_text(scratch);
                        column.append_value(scratch);
                    }
                }
                return 4 + column.values_slice().len() - before;
            }
        }
        8
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Builder::Boolean(column) => ArrayBuilder::finish(column),
            Builder::Integer(column) => ArrayBuilder::finish(column),
            Builder::Float(column) => ArrayBuilder::finish(column),
            Builder::Text(column) => ArrayBuilder::finish(column),
        }
    }
}
