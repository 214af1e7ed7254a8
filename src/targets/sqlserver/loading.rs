//! Bulk-loads a batch into temporary tables.
//!
//! Values are sent much as they are staged, as numbers or as text, and the statements that read them cast them to the
//! target's types. A batch is split into parts of `batch_size` events, and each statement handles one part.

use std::sync::{Arc, Weak};

use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_schema::DataType;

use super::{
    session::SqlServerSession,
    set_tables,
    temp_table::TempTable,
    types::{declared_type, has_code_page, staged_as, staging_collation},
    width::fixed_bytes,
};
use crate::{
    model::{Code, Error, Result, SqlType},
    service::crash_point,
    sqlserver::{BulkCell, types::comparable},
    targets::batch::{BEFORE_IMAGE, Staged},
};

/// The type for the text of a number, a time or a GUID. That text is ASCII, so it is sent with one byte a character.
const SHORT_TEXT: SqlType = SqlType::VarChar(Some(48));
/// The driver does not know the code page of every collation that tempdb can have.
const SHORT_TEXT_COLLATION: &str = " COLLATE Latin1_General_BIN2";
const MAX_VARBINARY_LENGTH: u16 = 8000;

/// The index of a column whose code page cannot encode some text, and the `seq` of an event with such a text.
pub type Unencodable = (usize, i64);

pub async fn renew(session: &mut SqlServerSession, tables: TempTable, earlier: TempTable) -> Result<TempTable> {
    for request in tables.replace(&earlier) {
        session.connection.rows(&request).await?;
    }
    Ok(tables)
}

/// Like [`load`], but fails if a column cannot encode a value.
pub async fn load_whole(session: &mut SqlServerSession, staged: &Staged) -> Result<()> {
    load(session, staged).await?.first().map_or(Ok(()), |unencodable| Err(unfit(staged, *unencodable)))
}

/// Loads the batch in place of the previous one, unless it is loaded already. Values too long for a bulk load are sent
/// afterwards, one by one. Returns the columns that cannot encode their values.
pub async fn load(session: &mut SqlServerSession, staged: &Staged) -> Result<Vec<Unencodable>> {
    let (records, identity) = (&staged.records, Arc::downgrade(&staged.records["SEQ"]));
    if session.loaded.as_ref().is_some_and(|loaded| Weak::ptr_eq(loaded, &identity)) {
        return Ok(Vec::new());
    }
    set_tables::move_newest(session).await?;
    session.loaded = None;
    let (parts, types) = (parts(records, session.batch_size), transfer_types(staged));
    let earlier = std::mem::take(&mut session.batch);
    session.batch = renew(session, TempTable::new("#tailrace_batch", &layout(staged, &types)), earlier).await?;
    for slice in &session.batch.slices {
        let (arrays, types) = (&records.columns()[slice.columns.clone()], &types[slice.columns.clone()]);
        let in_bulk = |row: usize, column: usize| match types.get(column) {
            Some(sql_type) => {
                let array = &arrays[column];
                cell(array, *sql_type, Some(row).filter(|row| fits_bulk(array, *sql_type, *row)))
            }
            None => BulkCell::bigint(Some(if column == types.len() { parts[row] } else { row as i64 })),
        };
        session.connection.bulk_load(&slice.table, (records.num_rows(), types.len() + 2), in_bulk).await?;
        for ((name, array), sql_type) in slice.names.iter().zip(arrays).zip(types) {
            for row in (0..array.len()).filter(|row| !fits_bulk(array, *sql_type, *row)) {
                let update = format!("UPDATE {} SET {name} = @P1 WHERE PART = @P2 AND PLACE = @P3", slice.table);
                let [part, place] = [parts[row], row as i64].map(|number| BulkCell::bigint(Some(number)));
                session.connection.run(&update, vec![cell(array, *sql_type, Some(row)), part, place]).await?;
            }
        }
    }
    session.parts = parts.last().map_or(0, |last| last + 1);
    crash_point("sink.after_put");
    let unencodable = check_code_pages(session, staged).await?;
    session.loaded = unencodable.is_empty().then_some(identity);
    Ok(unencodable)
}

/// Finds text that would not survive in its column. The server would silently store `?` for a character that the code
/// page lacks, and truncate text that takes more bytes in it.
async fn check_code_pages(session: &mut SqlServerSession, staged: &Staged) -> Result<Vec<Unencodable>> {
    let mut unencodable = Vec::new();
    for (index, column) in staged.columns.iter().enumerate() {
        let own = declared_type(column.target_type);
        if !has_code_page(own) || staged.records.column(index).as_string::<i32>().values().is_ascii() {
            continue;
        }
        let (sent, stored) = (format!("C{index}"), staged_as(&format!("C{index}"), own, &column.attributes));
        let (sent, stored) = (comparable(SqlType::NText, &sent), comparable(SqlType::NText, &stored));
        let query = format!("SELECT TOP 1 SEQ FROM {} WHERE {sent} <> {stored}", session.batch.joined());
        if let Some(row) = session.run(&query).await?.pop() {
            unencodable.push((index, row.get(0)?));
        }
    }
    Ok(unencodable)
}

pub fn unfit(staged: &Staged, (index, seq): Unencodable) -> Error {
    let column = &staged.columns[index];
    let own = declared_type(column.target_type);
    Error::table(format!(
        "the event with seq {seq} has text that the column {} {own}{} cannot hold. Give that column the \
         source's collation, or make it nvarchar, and restart",
        column.name,
        staging_collation(own, &column.attributes)
    ))
    .with_code(Code::UnfitValue)
}

/// Numbers each row with its part, of `size` events each. A before image stays in the same part as its event.
fn parts(records: &RecordBatch, size: usize) -> Vec<i64> {
    let mut events = 0;
    let number = |op| {
        events += usize::from(op != Some(BEFORE_IMAGE));
        ((events - 1) / size) as i64
    };
    records["OP"].as_string::<i32>().iter().map(number).collect()
}

/// The types of the temporary tables' columns. `(max)` types are slow to load, so they are used only if a value in the
/// batch needs one. Then every column that could be `(max)` is, so a table has at most two sets of types, and the
/// server few plans.
fn transfer_types(staged: &Staged) -> Vec<SqlType> {
    let records = &staged.records;
    let widest = widest_types(staged);
    let has_long_value = widest.iter().zip(records.columns()).any(|(sql_type, array)| {
        let exceeds = |most: u16| array.as_string::<i32>().offsets().lengths().any(|length| length > most.into());
        match sql_type {
            SqlType::NVarChar(None) => exceeds(BulkCell::MAX_NVARCHAR_LENGTH),
            // Bytes are staged as hex, with two digits for each.
            SqlType::VarBinary(None) => exceeds(2 * MAX_VARBINARY_LENGTH),
            _ => false,
        }
    });
    let narrowed = |sql_type| match sql_type {
        SqlType::NVarChar(None) if !has_long_value => SqlType::NVarChar(Some(BulkCell::MAX_NVARCHAR_LENGTH)),
        SqlType::VarBinary(None) if !has_long_value => SqlType::VarBinary(Some(MAX_VARBINARY_LENGTH)),
        other => other,
    };
    widest.into_iter().map(narrowed).collect()
}

/// The columns of a temporary table that holds the batch with these types.
pub fn layout(staged: &Staged, types: &[SqlType]) -> Vec<(String, SqlType, String)> {
    let names = staged.records.schema_ref().fields().iter().map(|field| field.name().clone());
    let collation = |sql_type| if sql_type == SHORT_TEXT { SHORT_TEXT_COLLATION } else { "" };
    names.zip(types).map(|(name, sql_type)| (name, *sql_type, collation(*sql_type).to_owned())).collect()
}

pub fn widest_types(staged: &Staged) -> Vec<SqlType> {
    (0..staged.records.num_columns()).map(|index| widest_type(staged, index)).collect()
}

/// A type that can carry every staged value of the column.
fn widest_type(staged: &Staged, index: usize) -> SqlType {
    let source = staged.columns.get(index).map(|column| column.sql_type.canonical().unpadded());
    match (staged.records.column(index).data_type(), source) {
        (DataType::Boolean, _) => SqlType::Bit,
        (DataType::Int64, _) => SqlType::BigInt,
        (DataType::Float64, _) => SqlType::Float,
        (_, Some(bytes @ SqlType::VarBinary(_))) => bytes,
        (_, Some(SqlType::VarChar(length) | SqlType::NVarChar(length))) => {
            SqlType::NVarChar(length.filter(|length| *length <= BulkCell::MAX_NVARCHAR_LENGTH))
        }
        (_, Some(other)) if fixed_bytes(other).is_none() => SqlType::NVarChar(None),
        _ => SHORT_TEXT,
    }
}

fn fits_bulk(array: &dyn Array, sql_type: SqlType, row: usize) -> bool {
    let text = || array.as_string::<i32>().value(row);
    match sql_type {
        SqlType::VarBinary(None) => text().len() / 2 <= BulkCell::MAX_BYTES,
        // A character never takes more UTF-16 units than UTF-8 bytes, so this is an upper bound.
        SqlType::NVarChar(None) => text().len() * 2 <= BulkCell::MAX_BYTES,
        _ => true,
    }
}

/// The array's value at `row`, or NULL if there is no `row`.
fn cell(array: &dyn Array, sql_type: SqlType, row: Option<usize>) -> BulkCell<'_> {
    let row = row.filter(|row| array.is_valid(*row));
    let text = || row.map(|row| array.as_string::<i32>().value(row));
    match sql_type {
        SqlType::Bit => BulkCell::bit(row.map(|row| array.as_boolean().value(row))),
        SqlType::BigInt => BulkCell::bigint(row.map(|row| array.as_primitive::<Int64Type>().value(row))),
        SqlType::Float => BulkCell::float(row.map(|row| array.as_primitive::<Float64Type>().value(row))),
        SqlType::VarBinary(_) => {
            BulkCell::varbinary(text().map(|hex| hex::decode(hex).expect("bytes are staged as hex")))
        }
        _ => BulkCell::text(text()),
    }
}
