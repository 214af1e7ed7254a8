//! The type table for Debezium: each source type's schema, and how its values are converted.

use std::borrow::Cow;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};
use chrono::{NaiveDateTime, NaiveTime};
use serde::Serialize;

use super::schema::{self, Datum, Schema, Type};
use crate::{
    config::{
        Debezium,
        debezium::{BinaryMode, DecimalFormat, DecimalMode, Format, TimeMode},
    },
    format::avro::datum::spare_bytes,
    model::{
        SqlType, Value,
        value::{TICKS_PER_MILLISECOND, TICKS_PER_SECOND},
    },
};

/// The variants' names are hashed into checkpoints, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Conversion {
    Unchanged,
    UpperCase,
    DecimalAsBytes,
    DecimalAsNumber,
    DecimalAsText,
    DecimalAsDouble,
    Binary(BinaryMode),
    /// A time or a timestamp, as a count of this unit.
    Count(Unit),
    /// A date, a time or a timestamp, as ISO 8601 text in UTC.
    Iso,
    /// A timestamp with its own offset.
    Zoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Unit {
    Milli,
    Micro,
    Nano,
}

/// A value that its field cannot hold exactly.
pub struct Lossy {
    /// What Debezium writes in its place.
    pub instead: Datum<'static>,
    /// Completes "its value".
    pub problem: &'static str,
    /// The setting under which it would be exact.
    pub remedy: &'static str,
}

const AS_TEXT: &str = "time_precision_mode = \"isostring\"";

/// A column's schema, as required and with no default.
pub fn of_type(config: &Debezium, format: Format, sql_type: SqlType) -> (Schema, Conversion) {
    use SqlType::*;
    let plain = |base: Type| (base.required(), Conversion::Unchanged);
    match sql_type.canonical() {
        Bit => plain(Type::Boolean),
        TinyInt | SmallInt => plain(Type::Int16),
        Int => plain(Type::Int32),
        BigInt => plain(Type::Int64),
        Real => plain(Type::Float32),
        Float => plain(Type::Float64),
        Decimal(precision, scale) | Numeric(precision, scale) => decimal(config, format, precision, scale),
        Binary(_) | VarBinary(_) | HierarchyId | Geography | Geometry => {
            let mode = config.binary_handling_mode;
            (if mode == BinaryMode::Bytes { Type::Bytes } else { Type::String }.required(), Conversion::Binary(mode))
        }
        UniqueIdentifier => (Type::String.required(), Conversion::UpperCase),
        Date => match config.time_precision_mode {
            TimeMode::Isostring => (Type::String.named("io.debezium.time.IsoDate"), Conversion::Iso),
            TimeMode::Connect => (Type::Int32.named(schema::DATE), Conversion::Unchanged),
            _ => (Type::Int32.named("io.debezium.time.Date"), Conversion::Unchanged),
        },
        Time(digits) => temporal(config.time_precision_mode, true, digits),
        SmallDateTime | DateTime => temporal(config.time_precision_mode, false, 3),
        DateTime2(digits) => temporal(config.time_precision_mode, false, digits),
        DateTimeOffset(_) => (Type::String.named("io.debezium.time.ZonedTimestamp"), Conversion::Zoned),
        _ => plain(Type::String),
    }
}

fn decimal(config: &Debezium, format: Format, precision: u8, scale: u8) -> (Schema, Conversion) {
    match config.decimal_handling_mode {
        DecimalMode::Double => (Type::Float64.required(), Conversion::DecimalAsDouble),
        DecimalMode::String => (Type::String.required(), Conversion::DecimalAsText),
        DecimalMode::Precise => {
            let parameters = vec![("scale", scale.to_string()), ("connect.decimal.precision", precision.to_string())];
            let is_number = format == Format::Json && config.decimal_format == DecimalFormat::Numeric;
            let conversion = if is_number { Conversion::DecimalAsNumber } else { Conversion::DecimalAsBytes };
            (Schema { parameters, ..Type::Bytes.named(schema::DECIMAL) }, conversion)
        }
    }
}

fn temporal(mode: TimeMode, is_time_of_day: bool, digits: u8) -> (Schema, Conversion) {
    let noun = if is_time_of_day { "Time" } else { "Timestamp" };
    let (unit, prefix) = match (mode, digits) {
        (TimeMode::Isostring, _) => {
            return (Type::String.named(&format!("io.debezium.time.Iso{noun}")), Conversion::Iso);
        }
        (TimeMode::Connect, _) => (Unit::Milli, "org.apache.kafka.connect.data."),
        (TimeMode::AdaptiveTimeMicroseconds, _) if is_time_of_day => (Unit::Micro, "io.debezium.time.Micro"),
        (TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds, ..=3) => (Unit::Milli, "io.debezium.time."),
        (TimeMode::Microseconds, _) | (TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds, ..=6) => {
            (Unit::Micro, "io.debezium.time.Micro")
        }
        _ => (Unit::Nano, "io.debezium.time.Nano"),
    };
    let base = if is_time_of_day && unit == Unit::Milli { Type::Int32 } else { Type::Int64 };
    (base.named(&format!("{prefix}{noun}")), Conversion::Count(unit))
}

impl Conversion {
    /// `value` is as our own events hold it, where GUIDs, offsets and times with seven digits are text. The result may
    /// be built in `scratch`.
    #[inline(always)]
    pub fn apply<'a>(self, value: Value<'a>, scratch: &'a mut Scratch) -> Result<Datum<'a>, Lossy> {
        let Scratch { text, bytes } = scratch;
        text.clear();
        Ok(match (self, value) {
            (_, Value::Null) => Datum::Null,
            (_, Value::Bool(bit)) => Datum::Bool(bit),
            (_, Value::Int(number)) => Datum::Int(number),
            (_, Value::Real(number)) => Datum::Float(number),
            (_, Value::Float(number)) => Datum::Double(number),
            (Conversion::Unchanged, Value::Date(days)) => Datum::Int(days.into()),
            (Conversion::Unchanged, Value::Text(text)) => text.into(),
            (Conversion::DecimalAsBytes, Value::Decimal { unscaled, .. }) => {
                *bytes = unscaled.to_be_bytes();
                Datum::Bytes(Cow::Borrowed(&bytes[spare_bytes(unscaled)..]))
            }
            (Conversion::Binary(mode), Value::Bytes(bytes)) => match mode {
                BinaryMode::Bytes => Datum::Bytes(bytes.into()),
                BinaryMode::Base64 => Datum::Text(BASE64_STANDARD.encode(bytes).into()),
                BinaryMode::Base64UrlSafe => Datum::Text(BASE64_URL_SAFE.encode(bytes).into()),
                BinaryMode::Hex => Datum::Text(hex::encode(bytes).into()),
            },
            (Conversion::Count(unit), _) => Datum::Int(unit.count(ticks(value).expect("the value is a time"))?),
            _ => {
                value.write_text(text);
                self.respell(text)?
            }
        })
    }

    fn respell(self, text: &mut String) -> Result<Datum<'_>, Lossy> {
        match self {
            Conversion::UpperCase => text.make_ascii_uppercase(),
            Conversion::DecimalAsNumber => return Ok(Datum::Number(text.as_str().into())),
            Conversion::DecimalAsDouble => return nearest_double(text),
            Conversion::Iso => {
                text.truncate(without_trailing_zeros(text).len());
                text.push('Z');
            }
            Conversion::Zoned => {
                let (time, offset) = text.split_at(text.len() - "+00:00".len());
                *text = format!("{}{}", without_trailing_zeros(time), if offset == "+00:00" { "Z" } else { offset });
            }
            _ => {}
        }
        Ok(text.as_str().into())
    }
}

/// Room for one converted value, so that most need no allocation.
#[derive(Default)]
pub struct Scratch {
    text: String,
    bytes: [u8; 16],
}

impl Unit {
    fn count(self, ticks: i64) -> Result<i64, Lossy> {
        let ticks_per_unit = match self {
            Unit::Milli => TICKS_PER_MILLISECOND,
            Unit::Micro => 10,
            Unit::Nano => {
                let problem = "is outside the years 1677 to 2262, which nanoseconds can count";
                return ticks.checked_mul(100).ok_or(Lossy { instead: Datum::Null, problem, remedy: AS_TEXT });
            }
        };
        let (count, problem) = (ticks.div_euclid(ticks_per_unit), "has more digits than its field's unit");
        if ticks % ticks_per_unit == 0 {
            Ok(count)
        } else {
            Err(Lossy { instead: Datum::Int(count), problem, remedy: AS_TEXT })
        }
    }
}

/// A time's ticks since midnight, or a timestamp's since 1970.
pub fn ticks(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Time { ticks, .. } | Value::Timestamp { ticks, .. } => Some(ticks),
        Value::Text(text) => {
            let time = match text.contains('T') {
                true => text.parse::<NaiveDateTime>().ok()?,
                false => NaiveDateTime::default().date().and_time(text.parse::<NaiveTime>().ok()?),
            };
            Some(
                time.and_utc().timestamp() * TICKS_PER_SECOND
                    + i64::from(time.and_utc().timestamp_subsec_nanos() / 100),
            )
        }
        _ => None,
    }
}

fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// A double stands for a decimal if its shortest spelling is that decimal.
fn nearest_double(decimal: &str) -> Result<Datum<'static>, Lossy> {
    let nearest: f64 = decimal.parse().expect("a decimal's text is a number");
    if nearest.to_string() == without_trailing_zeros(decimal) {
        return Ok(Datum::Double(nearest));
    }
    let (problem, remedy) = ("has more digits than a double", "decimal_handling_mode = \"precise\" or \"string\"");
    Err(Lossy { instead: Datum::Double(nearest), problem, remedy })
}
