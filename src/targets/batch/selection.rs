//! Reads the keys of a staged batch, and takes rows out of it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_schema::{ArrowError, DataType};
use arrow_select::{filter::filter_record_batch, nullif::nullif};

use super::{Staged, StagedColumn};
use crate::model::{Error, Result};

/// What becomes of a staged row.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Kept,
    /// A delete stays, without the row's last values.
    KeyOnly,
    Dropped,
}

impl Staged {
    pub fn seq(&self, row: usize) -> i64 {
        self.records["SEQ"].as_primitive::<Int64Type>().value(row)
    }

    pub fn is_delete(&self, row: usize) -> bool {
        self.records["OP"].as_string::<i32>().value(row) == "d"
    }

    /// The key's columns, each with its value in the row as it is staged. That is `None` for NULL.
    pub fn key(&self, row: usize) -> impl Iterator<Item = (&StagedColumn, Option<String>)> {
        let key = self.columns.iter().zip(self.records.columns()).filter(|(column, _)| column.in_key);
        key.map(move |(column, values)| (column, text(values, row)))
    }

    /// The rows of each event. There are two where a before image is staged.
    pub fn events(&self) -> Vec<Range<usize>> {
        let (seqs, mut start) = (self.records["SEQ"].as_primitive::<Int64Type>().values(), 0);
        let rows = |run: &[i64]| {
            start += run.len();
            start - run.len()..start
        };
        seqs.chunk_by(|one, other| one == other).map(rows).collect()
    }

    /// Keeps every row, but for those that do not fit.
    pub fn fitting(&self) -> Vec<Fate> {
        let mut fates = vec![Fate::Kept; self.records.num_rows()];
        for rows in self.events().into_iter().filter(|rows| self.unfit.contains_key(&rows.start)) {
            let fate = if self.is_delete(rows.start) { Fate::KeyOnly } else { Fate::Dropped };
            fates[rows].fill(fate);
        }
        fates
    }

    /// The batch with each row as its fate says.
    pub fn select(&self, fates: &[Fate]) -> Result<Staged> {
        let having =
            |wanted: &dyn Fn(Fate) -> bool| BooleanArray::from_iter(fates.iter().map(|fate| Some(wanted(*fate))));
        let (emptied, schema) = (having(&|fate| fate == Fate::KeyOnly), self.records.schema());
        let array = |(index, values): (usize, &ArrayRef)| match self.columns.get(index) {
            Some(column) if !column.in_key => nullif(values, &emptied),
            None if schema.field(index).name() == "HAS_VALUES" => {
                let has_values = values.as_boolean().values() & &!emptied.values();
                Ok(Arc::new(BooleanArray::new(has_values, None)) as ArrayRef)
            }
            _ => Ok(values.clone()),
        };
        let records = || -> Result<RecordBatch, ArrowError> {
            let arrays = self.records.columns().iter().enumerate().map(array).collect::<Result<_, _>>()?;
            filter_record_batch(&RecordBatch::try_new(schema.clone(), arrays)?, &having(&|fate| fate != Fate::Dropped))
        };
        let records = records().map_err(|cause| Error::table(format!("cannot stage a batch: {cause}")))?;
        Ok(Staged { records, columns: self.columns.clone(), has_times: self.has_times, unfit: BTreeMap::new() })
    }
}

fn text(values: &dyn Array, row: usize) -> Option<String> {
    Some(match values.data_type() {
        _ if values.is_null(row) => return None,
        DataType::Boolean => u8::from(values.as_boolean().value(row)).to_string(),
        DataType::Int64 => values.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Float64 => format!("{:?}", values.as_primitive::<Float64Type>().value(row)),
        _ => values.as_string::<i32>().value(row).to_owned(),
    })
}
