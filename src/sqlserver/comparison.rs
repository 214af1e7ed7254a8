//! The expressions with which `verify` selects each column.
//!
//! They differ from replication's on purpose. The server itself prints decimals, times and GUIDs, and text arrives as
//! raw UTF-16. So if replication's casts or decoding corrupt a value, `verify` does not corrupt it in the same way and
//! find the two equal. Replication's code is shared only where Tailrace defines the text form itself, as for a
//! `sql_variant` or the input of a hash.

use super::{catalog::LiveColumn, projection::expression, types};
use crate::model::{Column, SqlType};

/// The form in which a column's values reach the client.
#[derive(Clone, Copy)]
pub enum Transfer {
    /// As replication decodes the selected type.
    Native,
    /// As the bytes of ASCII text that the server has printed.
    Ascii,
    /// As the bytes of UTF-16 text.
    Utf16,
    /// As a `sql_variant`, which replication's projection turns into text.
    Variant,
    /// As replication reads the column. The caller has yet to hash the value.
    Hashed,
}

/// Returns how the column's values arrive, the expression to select, and the type to read that expression as.
///
/// `live` is the column as the source has it now. Unless `exact` is set, times are cut to microseconds and
/// converted to UTC, as replication does under `time_precision = "micros"`.
pub fn select(column: &Column, live: &LiveColumn, exact: bool) -> (Transfer, String, SqlType) {
    use SqlType::*;
    let value = expression(column, live.value());
    let ascii = |text: String| (Transfer::Ascii, text, VarBinary(Some(50)));
    match column.source_type() {
        own if column.hashed_from.is_some() => (Transfer::Hashed, value, own),
        Variant => (Transfer::Variant, value, Variant),
        Money | SmallMoney => ascii(format!("CONVERT(varchar(50), {value}, 2)")),
        Decimal(..) | Numeric(..) => ascii(format!("CONVERT(varchar(50), {value})")),
        UniqueIdentifier => ascii(format!("LOWER(CONVERT(char(36), {value}))")),
        Time(_) if !exact => ascii(format!("CONVERT(varchar(15), {value}, 121)")),
        DateTime2(_) if !exact => ascii(format!("CONVERT(varchar(26), {value}, 121)")),
        DateTimeOffset(_) if !exact => ascii(format!(
            "CONVERT(varchar(26), CAST(SWITCHOFFSET({value}, '+00:00') AS datetime2(7)), 121) + '+00:00'"
        )),
        Date | Time(_) | SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_) => {
            ascii(format!("CONVERT(varchar(50), {value}, 121)"))
        }
        // These are read wider than declared, so that a mistake in the recorded length cannot truncate them.
        Char(..=4000) | VarChar(Some(..=4000)) | NChar(_) | NVarChar(Some(_)) => {
            (Transfer::Utf16, types::select(NVarChar(Some(4000)), &value, None), VarBinary(Some(8000)))
        }
        Binary(_) | VarBinary(Some(_)) => (Transfer::Native, value, VarBinary(Some(8000))),
        TinyInt | SmallInt | Int => (Transfer::Native, value, BigInt),
        own if types::is_text(own) => (Transfer::Utf16, types::select(own, &value, None), VarBinary(None)),
        own => (Transfer::Native, value, own),
    }
}
