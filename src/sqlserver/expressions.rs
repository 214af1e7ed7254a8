//! Small T-SQL expressions and statements that the source combines with a `Keyset` or a `Projection`.

use super::{Server, catalog::LiveColumn, quote, watermark::Watermark};
use crate::model::{Result, SqlType, TableName};

/// A checksum covers at most this many columns, which is enough to narrow a scan.
const CHECKSUM_COLUMNS: usize = 16;

/// An expression for a checksum of a row's small values. `selected` gives the expression for each of `types`, in a
/// projection's comparable form, so that a change row and the table's own row get the same checksum.
pub fn checksum(types: impl Iterator<Item = SqlType>, selected: impl Fn(usize) -> Option<String>) -> Option<String> {
    let is_small = |sql_type: &SqlType| !sql_type.is_large() && *sql_type != SqlType::Variant;
    let small = types.enumerate().filter(|(_, sql_type)| is_small(sql_type));
    let values: Vec<String> = small.take(CHECKSUM_COLUMNS).filter_map(|(index, _)| selected(index)).collect();
    (!values.is_empty()).then(|| format!("CHECKSUM({})", values.join(", ")))
}

/// A condition that `expression` is one of `values`, of which there must be at least one.
pub fn is_one_of(expression: &str, values: impl Iterator<Item = i32>) -> String {
    let listed: Vec<String> = values.map(|value| value.to_string()).collect();
    format!("{expression} IN ({})", listed.join(", "))
}

/// A condition that some of the columns is not NULL. `None` if there are no columns.
pub fn any_has_value<'a>(columns: impl Iterator<Item = &'a LiveColumn>) -> Option<String> {
    let tests: Vec<String> = columns.map(|column| format!("{} IS NOT NULL", column.value())).collect();
    (!tests.is_empty()).then(|| format!("({})", tests.join(" OR ")))
}

/// A `query` for the pipeline file that reads all of an object.
pub fn select_all(name: &TableName) -> String {
    format!("SELECT * FROM {}", quote::table(name))
}

/// The highest rowversion that the database has assigned, committed or not, as a value of `watermark`.
pub async fn last_rowversion(server: &Server, watermark: &Watermark) -> Result<Option<i64>> {
    watermark.mark(&server.row("SELECT @@DBTS").await?)
}
