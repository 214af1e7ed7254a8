//! Reads a column's default from its definition, as Debezium does for its schemas.
//!
//! Debezium evaluates nothing. It cuts the definition's text at quotes and parentheses, so `(suser_sname())` gives an
//! empty string. That is followed here, because a default is part of the schema, and so of the bytes of a key.

use chrono::{NaiveDate, NaiveDateTime};

use super::{
    columns::{Conversion, Scratch, ticks},
    schema::Datum,
};
use crate::model::{SqlType, Value, value::TICKS_PER_DAY};

/// `definition` is as the catalog has it, such as `((0))` or `(N'new')`.
pub fn read(definition: &str, sql_type: SqlType, conversion: Conversion) -> Option<Datum<'static>> {
    use SqlType::*;
    let within = |margin: usize| definition.get(margin..definition.len().checked_sub(margin)?);
    let (bytes, time);
    let value = match sql_type.canonical() {
        Bit => Value::Bool(definition == "((1))"),
        TinyInt | SmallInt | Int => Value::Int(innermost(definition)?.parse::<i32>().ok()?.into()),
        BigInt => Value::Int(innermost(definition)?.trim_end_matches('.').parse().ok()?),
        Real => Value::Real(innermost(definition)?.parse().ok()?),
        Float => Value::Float(innermost(definition)?.parse().ok()?),
        Decimal(_, scale) | Numeric(_, scale) => decimal(within(2)?, scale)?,
        Char(_) | VarChar(_) | NChar(_) | NVarChar(_) | Text | NText => {
            let quoted = definition.split_once('\'').and_then(|(_, rest)| rest.rsplit_once('\''));
            Value::Text(innermost(quoted.map_or(definition, |(text, _)| text))?)
        }
        Binary(_) | VarBinary(_) => {
            bytes = hex::decode(within(1)?.strip_prefix("0x")?).ok()?;
            Value::Bytes(&bytes)
        }
        Date => Value::Date((timestamp(within(2)?)?.div_euclid(TICKS_PER_DAY)) as i32),
        Time(digits) => Value::Time { ticks: ticks(Value::Text(within(2)?))?, digits },
        SmallDateTime | DateTime | DateTime2(_) => Value::Timestamp { ticks: timestamp(within(2)?)?, digits: 7 },
        DateTimeOffset(_) => {
            time = chrono::DateTime::parse_from_rfc3339(within(2)?).ok()?.to_rfc3339();
            Value::Text(&time)
        }
        _ => return None,
    };
    let datum = conversion.apply(value, &mut Scratch::default()).map_or_else(|lossy| lossy.instead, Datum::into_owned);
    Some(datum).filter(|datum| *datum != Datum::Null)
}

/// The text between the last opening parenthesis and the first closing one. `None` for NULL.
fn innermost(text: &str) -> Option<&str> {
    let (start, end) = (text.rfind('(').map_or(0, |at| at + 1), text.find(')').unwrap_or(text.len()));
    text.get(start..end).filter(|inner| !inner.eq_ignore_ascii_case("NULL"))
}

fn decimal(text: &str, scale: u8) -> Option<Value<'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let zeros = "0".repeat(usize::from(scale).checked_sub(fraction.len())?);
    Some(Value::Decimal { unscaled: format!("{whole}{fraction}{zeros}").parse().ok()?, scale })
}

/// Reads ISO 8601, with or without a time of day. Other spellings depend on the login's language.
fn timestamp(text: &str) -> Option<i64> {
    let midnight = text.parse::<NaiveDate>().map(NaiveDateTime::from).map(|time| time.to_string());
    ticks(Value::Text(&midnight.as_deref().unwrap_or(text).replace(' ', "T"))).filter(|_| text.contains('-'))
}

#[cfg(test)]
mod tests {
    use super::{super::columns::Unit, *};

    #[test]
    fn definitions_are_read_as_the_connector_reads_them() {
        let plain = |definition, sql_type| read(definition, sql_type, Conversion::Unchanged);
        assert_eq!(plain("((-4))", SqlType::Int), Some(Datum::Int(-4)));
        assert_eq!(plain("((3147483648.))", SqlType::BigInt), Some(Datum::Int(3_147_483_648)));
        assert_eq!(plain("(N'new')", SqlType::NVarChar(None)), Some("new".into()));
        assert_eq!(plain("(suser_sname())", SqlType::NVarChar(None)), Some("".into()));
        assert_eq!(plain("('1970-01-03')", SqlType::Date), Some(Datum::Int(2)));
        for (definition, sql_type) in
            [("(NULL)", SqlType::Text), ("(getdate())", SqlType::Date), ("(newid())", SqlType::UniqueIdentifier)]
        {
            assert_eq!(plain(definition, sql_type), None, "{definition}");
        }
        let millis = read("('1970-01-01 00:00:01.5')", SqlType::DateTime, Conversion::Count(Unit::Milli));
        assert_eq!(millis, Some(Datum::Int(1500)));
        assert_eq!(read("((-1.5))", SqlType::Money, Conversion::DecimalAsText), Some("-1.5000".into()));
    }
}
