//! Writes a batch as a Parquet file, and finds the lowest and highest values of its key columns.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, RecordBatch,
    cast::AsArray,
    types::{Date32Type, Decimal128Type, Int64Type},
};
use arrow_schema::ArrowError;
use bytes::Bytes;
use parquet::{
    arrow::ArrowWriter,
    basic::Compression,
    errors::ParquetError,
    file::properties::{EnabledStatistics, WriterProperties},
};

use super::types;
use crate::{
    model::{LogicalType, SqlType},
    targets::{
        batch::{Staged, StagedColumn, StagedForm},
        statements::Bounds,
    },
};

const ROW_GROUP_BYTES: usize = 8 << 20;
/// A page of this size is still in the CPU's cache when it is compressed.
const PAGE_BYTES: usize = 128 << 10;

/// The lowest and the highest value of a key column.
pub struct KeyRange {
    column: usize,
    low: Extreme,
    high: Extreme,
}

/// A value, in a form that sorts as Snowflake sorts it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Extreme {
    /// A number's digits without the decimal point, or else 0.
    unscaled: i128,
    text: String,
    literal: String,
}

impl KeyRange {
    pub fn bounds(&self) -> Bounds {
        Bounds { column: self.column, low: self.low.literal.clone(), high: self.high.literal.clone() }
    }
}

pub fn parquet(Staged { records, columns, .. }: &Staged) -> Result<Bytes, ParquetError> {
    // The file is read once and whole, so statistics and dictionaries would only cost time.
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    // Snappy is at its slowest on the random hex digits of UUIDs, and saves nothing there.
    for (field, _) in
        records.schema_ref().fields().iter().zip(&**columns).filter(|(_, it)| it.sql_type == SqlType::UniqueIdentifier)
    {
        properties = properties.set_column_compression(field.name().as_str().into(), Compression::UNCOMPRESSED);
    }
    let schema = typed(&records.slice(0, 0), columns)?.schema();
    // Room that the file does not use is never touched, and so takes no memory.
    let size = records.get_array_memory_size();
    let mut writer = ArrowWriter::try_new(Vec::with_capacity(size), schema, Some(properties.build()))?;
    // The writer keeps several copies of a row group until it is finished, so large values get small row groups.
    let rows = records.num_rows();
    let per_group = (rows * ROW_GROUP_BYTES / size.max(1)).max(1);
    for start in (0..rows).step_by(per_group) {
        writer.write(&typed(&records.slice(start, per_group.min(rows - start)), columns)?)?;
        writer.flush()?;
    }
    Ok(writer.into_inner()?.into())
}

/// Gives decimals and dates, which a batch holds as integers, Parquet's own types.
fn typed(records: &RecordBatch, columns: &[StagedColumn]) -> Result<RecordBatch, ArrowError> {
    let mut named = Vec::new();
    for (index, (field, array)) in records.schema_ref().fields().iter().zip(records.columns()).enumerate() {
        let numbers = || array.as_primitive::<Int64Type>();
        let array: ArrayRef = match columns.get(index).map(StagedColumn::staged_form) {
            Some(StagedForm::Unscaled(precision, scale)) => {
                let wide = numbers().unary::<_, Decimal128Type>(i128::from);
                Arc::new(wide.with_precision_and_scale(precision, scale as i8)?)
            }
            Some(StagedForm::Days) => Arc::new(numbers().unary::<_, Date32Type>(|days| days as i32)),
            _ => array.clone(),
        };
        named.push((field.name(), array, true));
    }
    RecordBatch::try_from_iter_with_nullable(named)
}

pub fn key_ranges(staged: &Staged) -> Vec<KeyRange> {
    let keys = staged.columns.iter().zip(staged.records.columns()).enumerate().filter(|(_, (column, _))| column.in_key);
    keys.filter_map(|(index, (column, array))| {
        extremes(column, array).map(|(low, high)| KeyRange { column: index, low, high })
    })
    .collect()
}

/// The ranges that cover two batches. A column has one only if it has one in both.
pub fn widen(earlier: &[KeyRange], later: Vec<KeyRange>) -> Vec<KeyRange> {
    let both = |KeyRange { column, low, high }| {
        let other = earlier.iter().find(|range| range.column == column)?;
        Some(KeyRange { column, low: other.low.clone().min(low), high: other.high.clone().max(high) })
    };
    later.into_iter().filter_map(both).collect()
}

/// The column's lowest and highest value. `None` where the staged values do not sort as Snowflake sorts them, or would
/// make unwieldy literals.
fn extremes(column: &StagedColumn, array: &ArrayRef) -> Option<(Extreme, Extreme)> {
    if let Some(numbers) = array.as_primitive_opt::<Int64Type>() {
        let extreme =
            |number: &i64| Extreme { unscaled: (*number).into(), text: String::new(), literal: number.to_string() };
        return Some((extreme(numbers.values().iter().min()?), extreme(numbers.values().iter().max()?)));
    }
    let unscaled = |text: &str| match column.target_type.logical() {
        // All values of a column have the same scale, so their unscaled digits sort as the numbers do.
        LogicalType::Decimal(..) => {
            let digits =
                text.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
            if text.starts_with('-') { -digits } else { digits }
        }
        _ => 0,
    };
    let texts = array.as_string_opt::<i32>().filter(|_| column.target_type.logical() != LogicalType::TimestampTz)?;
    let values = || texts.iter().flatten().map(|text| (unscaled(text), text));
    let extreme = |(unscaled, text): (i128, &str)| {
        (text.len() <= 2000 && !text.contains(char::is_control)).then(|| Extreme {
            unscaled,
            text: text.to_owned(),
            literal: types::literal(column.target_type, text),
        })
    };
    Some((extreme(values().min()?)?, extreme(values().max()?)?))
}
