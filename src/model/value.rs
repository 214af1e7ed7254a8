//! One column value, which borrows its text or bytes from a row or a message, and its lossless text form.

use std::fmt;

use chrono::{Datelike, NaiveDate};
use serde::{Serialize, Serializer};

/// Times count ticks of 100 ns, SQL Server's finest unit. The years 1 to 9999 fit in 64 bits.
pub const TICKS_PER_SECOND: i64 = 10_000_000;
pub const TICKS_PER_MILLISECOND: i64 = 10_000;
pub const TICKS_PER_MINUTE: i64 = 60 * TICKS_PER_SECOND;
pub const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;
/// Days from 0001-01-01 to 1970-01-01.
pub const UNIX_DAY: i64 = 719_162;

/// Dates and timestamps count from 1970. `digits` is how many decimals of a second to print.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Real(f32),
    Float(f64),
    Decimal { unscaled: i128, scale: u8 },
    Text(&'a str),
    Bytes(&'a [u8]),
    Uuid(uuid::Uuid),
    Date(i32),
    Time { ticks: i64, digits: u8 },
    Timestamp { ticks: i64, digits: u8 },
    Zoned { utc_ticks: i64, offset_minutes: i16, digits: u8 },
}

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Appends the value as text, with no loss of precision. Times are ISO 8601, and bytes are hex.
    pub fn write_text(&self, out: &mut String) {
        self.write_to(out).expect("a string takes any text");
    }

    fn write_to(&self, out: &mut impl fmt::Write) -> fmt::Result {
        match *self {
            Value::Null => out.write_str("NULL"),
            Value::Bool(bit) => out.write_char(if bit { '1' } else { '0' }),
            Value::Int(number) => out.write_str(itoa::Buffer::new().format(number)),
            Value::Real(number) => write!(out, "{number:?}"),
            Value::Float(number) => write!(out, "{number:?}"),
            Value::Text(text) => out.write_str(text),
            Value::Bytes(bytes) => write!(out, "0x{}", hex::encode_upper(bytes)),
            Value::Uuid(uuid) => out.write_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())),
            _ => {
                let text = self.ascii().expect("only decimals, dates and times are left");
                out.write_str(str::from_utf8(text.as_bytes()).expect("it is ASCII"))
            }
        }
    }

    /// The text of a decimal, a date or a time, which has nothing that needs escaping. `None` for other values.
    #[inline(always)]
    pub fn ascii(&self) -> Option<Ascii> {
        let mut text = Ascii::default();
        match *self {
            Value::Decimal { unscaled, scale } => text.decimal(unscaled, scale.into()),
            Value::Date(days) => text.date(days.into()),
            Value::Time { ticks, digits } => text.time(ticks, digits),
            Value::Timestamp { ticks, digits } => text.timestamp(ticks, digits),
            Value::Zoned { utc_ticks, offset_minutes, digits } => {
                text.timestamp(utc_ticks + i64::from(offset_minutes) * TICKS_PER_MINUTE, digits);
                let minutes = u32::from(offset_minutes.unsigned_abs());
                let ([h1, h2], [m1, m2]) = (two_digits(minutes / 60), two_digits(minutes % 60));
                text.push(&[if offset_minutes < 0 { b'-' } else { b'+' }, h1, h2, b':', m1, m2]);
            }
            _ => return None,
        }
        Some(text)
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(f)
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Value::Null => out.serialize_unit(),
            Value::Bool(bit) => out.serialize_bool(bit),
            Value::Int(number) => out.serialize_i64(number),
            Value::Real(number) => out.serialize_f64(number.into()),
            Value::Float(number) => out.serialize_f64(number),
            Value::Text(text) => out.serialize_str(text),
            // Decimals become strings too, since most JSON readers would round them.
            other => out.collect_str(&other),
        }
    }
}

/// Whether a count of days since 1970 falls in the years 1 to 9999.
pub fn is_calendar_day(days: i64) -> bool {
    (-UNIX_DAY..=2_932_896).contains(&days)
}

fn two_digits(number: u32) -> [u8; 2] {
    [number / 10 % 10, number % 10].map(|digit| b'0' + digit as u8)
}

/// The text of a number or a time. Building it here is several times as fast as appending each character to a string.
pub struct Ascii {
    bytes: [u8; 64],
    length: usize,
}

impl Default for Ascii {
    fn default() -> Self {
        Ascii { bytes: [b'0'; 64], length: 0 }
    }
}

impl Ascii {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.length..self.length + bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    fn decimal(&mut self, unscaled: i128, scale: usize) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        if unscaled < 0 {
            self.push(b"-");
        }
        self.push(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            self.push(b".");
            // Unused bytes are zeros already.
            self.length += scale - fraction.len();
            self.push(fraction);
        }
    }

    fn date(&mut self, days: i64) {
        let date =
            NaiveDate::from_num_days_from_ce_opt((days + UNIX_DAY + 1) as i32).expect("days are checked when read");
        let year = date.year().unsigned_abs();
        let [[c1, c2], [y1, y2], [m1, m2], [d1, d2]] =
            [year / 100, year % 100, date.month(), date.day()].map(two_digits);
        self.push(&[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2]);
    }

    fn time(&mut self, ticks: i64, digits: u8) {
        let (seconds, fraction) = ((ticks / TICKS_PER_SECOND) as u32, (ticks % TICKS_PER_SECOND) as u32);
        let [[h1, h2], [m1, m2], [s1, s2]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
        self.push(&[h1, h2, b':', m1, m2, b':', s1, s2]);
        if digits > 0 {
            let places =
                [1_000_000, 100_000, 10_000, 1000, 100, 10, 1].map(|place| b'0' + (fraction / place % 10) as u8);
            self.push(b".");
            self.push(&places[..digits.into()]);
        }
    }

    fn timestamp(&mut self, ticks: i64, digits: u8) {
        self.date(ticks.div_euclid(TICKS_PER_DAY));
        self.push(b"T");
        self.time(ticks.rem_euclid(TICKS_PER_DAY), digits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_print_as_chrono_reads_them() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let utc_ticks = rng.i64((1 - UNIX_DAY) * TICKS_PER_DAY..2_932_896 * TICKS_PER_DAY);
            let offset_minutes = rng.i16(-840..=840);
            let text = Value::Zoned { utc_ticks, offset_minutes, digits: 7 }.to_string();
            let read = chrono::DateTime::parse_from_rfc3339(&text).unwrap();
            assert_eq!(read.timestamp() * TICKS_PER_SECOND + i64::from(read.timestamp_subsec_nanos() / 100), utc_ticks);
            assert_eq!(read.offset().local_minus_utc(), i32::from(offset_minutes) * 60);
        }
    }

    #[test]
    fn decimals_keep_every_digit_and_their_scale() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let bound = 10_i128.pow(rng.u32(1..=38));
            let (unscaled, scale) = (rng.i128(1 - bound..bound), rng.u8(..=38));
            let text = Value::Decimal { unscaled, scale }.to_string();
            assert_eq!(text.replace('.', "").parse(), Ok(unscaled));
            assert_eq!(text.split_once('.').map_or(0, |(_, fraction)| fraction.len()), usize::from(scale));
        }
        assert_eq!(Value::Decimal { unscaled: -1, scale: 4 }.to_string(), "-0.0001");
    }
}
