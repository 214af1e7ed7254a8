//! A canonical text form for values, so that rows from SQL Server, from the target and from events can be compared as
//! bytes.
//!
//! The three print the same value differently: `.50` and `0.5`, or `Z` and `+00:00`. Only such differences of
//! notation are removed. Values that differ in any digit stay different.

use twox_hash::XxHash64;

use crate::model::{LogicalType, SqlType, Value};

/// The marker for NULL, and the terminator of each cell. Neither byte can occur in UTF-8.
const NULL: u8 = 0xFE;
const END: u8 = 0xFF;

/// How a column's values are normalized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Text,
    Number,
    Float,
    Hex,
    Date,
    Time,
}

/// The canonical cells of a row's key. In a table with no key, a hash of the whole row.
pub type Key = Box<[u8]>;

/// One row in canonical form, with the key's cells first. It is reused from row to row to keep its buffers.
#[derive(Default)]
pub struct CanonicalRow {
    bytes: Vec<u8>,
    key_end: usize,
    /// Serves as the key in a table that has none.
    row_hash: [u8; 16],
    scratch: String,
}

impl Form {
    pub fn of(sql_type: SqlType) -> Form {
        match sql_type.logical() {
            LogicalType::Integer | LogicalType::Decimal(..) | LogicalType::Boolean => Form::Number,
            LogicalType::Float => Form::Float,
            LogicalType::Binary => Form::Hex,
            LogicalType::Date => Form::Date,
            LogicalType::Time | LogicalType::Timestamp | LogicalType::TimestampTz => Form::Time,
            LogicalType::Text => Form::Text,
        }
    }

    /// The canonical form of one value's text.
    pub fn of_text(self, text: &str) -> Vec<u8> {
        let mut canonical = Vec::new();
        self.write(text.strip_prefix("0x").filter(|_| self == Form::Hex).unwrap_or(text), &mut canonical);
        canonical
    }

    fn write(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Form::Text => out.extend_from_slice(text.as_bytes()),
            Form::Hex => out.extend(text.bytes().map(|digit| digit.to_ascii_lowercase())),
            Form::Float => match text.parse() {
                Ok(number) => write_float(number, out),
                Err(_) => out.extend_from_slice(text.as_bytes()),
            },
            Form::Number => {
                let digits = text.strip_prefix('-').inspect(|_| out.push(b'-')).unwrap_or(text);
                if digits.starts_with('.') {
                    out.push(b'0');
                }
                out.extend_from_slice(without_trailing_zeros(digits.as_bytes()));
            }
            Form::Date | Form::Time => {
                let (text, start) = (text.as_bytes(), out.len());
                let is_zoned = text.len() >= 25 && matches!(text[text.len() - 6], b'+' | b'-');
                let (clock, offset) = match text.strip_suffix(b"Z") {
                    // Snowflake prints a zero offset as `Z`.
                    Some(clock) => (clock, &b"+00:00"[..]),
                    None => text.split_at(if is_zoned { text.len() - 6 } else { text.len() }),
                };
                let mut clock = without_trailing_zeros(clock.trim_ascii_end());
                if self == Form::Date {
                    // The target may keep a date in a timestamp column, and then prints it with a time of midnight.
                    clock = clock.strip_suffix(b" 00:00:00").unwrap_or(clock);
                }
                out.extend_from_slice(clock);
                if clock.get(10) == Some(&b' ') {
                    out[start + 10] = b'T';
                }
                out.extend_from_slice(offset);
            }
        }
    }
}

fn without_trailing_zeros(text: &[u8]) -> &[u8] {
    let Some(point) = text.iter().position(|byte| *byte == b'.') else { return text };
    let last = text.iter().rposition(|byte| *byte != b'0').unwrap_or(point);
    &text[..if last == point { point } else { last + 1 }]
}

/// Writes the shortest text that parses back to this double. Adding 0.0 turns -0.0 into 0.0.
fn write_float(number: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(zmij::Buffer::new().format(number + 0.0).as_bytes());
}

impl CanonicalRow {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.key_end = 0;
    }

    pub fn push(&mut self, form: Form, value: Value<'_>) {
        match value {
            Value::Null => self.bytes.push(NULL),
            Value::Text(text) => form.write(text, &mut self.bytes),
            Value::Real(number) if form == Form::Float => write_float(number.into(), &mut self.bytes),
            Value::Float(number) if form == Form::Float => write_float(number, &mut self.bytes),
            Value::Bytes(bytes) if form == Form::Hex => {
                let start = self.bytes.len();
                self.bytes.resize(start + bytes.len() * 2, 0);
                hex::encode_to_slice(bytes, &mut self.bytes[start..]).expect("there are two digits a byte");
            }
            other => {
                self.scratch.clear();
                other.write_text(&mut self.scratch);
                form.write(&self.scratch, &mut self.bytes);
            }
        }
        self.bytes.push(END);
    }

    /// Ends a row whose first `key_cells` cells are its key.
    pub fn finish(&mut self, key_cells: usize) {
        self.key_end = self.bytes.split_inclusive(|byte| *byte == END).take(key_cells).map(<[u8]>::len).sum();
        if key_cells == 0 {
            self.row_hash = wide_hash(&self.bytes).to_le_bytes();
        }
    }

    pub fn key(&self) -> &[u8] {
        if self.key_end == 0 { &self.row_hash } else { &self.bytes[..self.key_end] }
    }

    pub fn digest(&self) -> u64 {
        XxHash64::oneshot(0, &self.bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A 128-bit hash, wide enough that billions of keys do not collide.
pub fn wide_hash(bytes: &[u8]) -> u128 {
    u128::from(XxHash64::oneshot(1, bytes)) << 64 | u128::from(XxHash64::oneshot(2, bytes))
}

/// Splits a canonical key or row into its cells. NULL is `None`.
pub fn cells(canonical: &[u8]) -> impl Iterator<Item = Option<&str>> {
    canonical.split_inclusive(|byte| *byte == END).map(|cell| str::from_utf8(&cell[..cell.len() - 1]).ok())
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};

    use super::*;

    fn canonicalize(form: Form, value: Value<'_>) -> String {
        let mut row = CanonicalRow::default();
        row.push(form, value);
        cells(row.bytes()).next().unwrap().unwrap().to_owned()
    }

    #[test]
    fn a_time_has_one_form_from_source_target_and_event_and_keeps_every_digit_and_its_offset() {
        let mut rng = fastrand::Rng::with_seed(21);
        for _ in 0..5000 {
            let (seconds, offset_minutes) = (rng.i64(-62_135_000_000..253_402_000_000), rng.i16(-839..840));
            let ticks = rng.u32(..9_999_999);
            let ticks = ticks - ticks % 10_u32.pow(rng.u32(..8));
            let at = |nanos, minutes: i16| {
                let zone = FixedOffset::east_opt(i32::from(minutes) * 60).unwrap();
                DateTime::from_timestamp(seconds, ticks * 100 + nanos).unwrap().with_timezone(&zone)
            };
            let target = |nanos, minutes| {
                canonicalize(Form::Time, Value::Text(&at(nanos, minutes).format("%F %T%.9f%:z").to_string()))
            };
            let exact = at(0, offset_minutes);
            let source = format!("{}.{ticks:07} {}", exact.format("%F %T"), exact.format("%:z"));
            let source = canonicalize(Form::Time, Value::Text(&source));
            let event = Value::Zoned { utc_ticks: seconds * 10_000_000 + i64::from(ticks), offset_minutes, digits: 7 };
            assert_eq!([&target(0, offset_minutes), &canonicalize(Form::Time, event)], [&source; 2]);
            for wrong in [target(100, offset_minutes), target(1, offset_minutes), target(0, offset_minutes + 1)] {
                assert_ne!(wrong, source);
            }
        }
    }

    #[test]
    fn only_differences_of_notation_are_removed() {
        for (form, one, other, same) in [
            (Form::Number, "-.50", "-0.5000", true),
            (Form::Number, ".00", "0", true),
            (Form::Number, "100.0", "100", true),
            (Form::Number, "100", "10", false),
            (Form::Number, "1.05", "1.5", false),
            (Form::Float, "-0", "0.0", true),
            (Form::Float, "0.30000000000000004", "0.3", false),
            (Form::Time, "23:59:50", "23:59:50.000000000", true),
            (Form::Time, "23:59:59.9999999", "23:59:59.999999000", false),
            (Form::Time, "2020-01-01 10:00:00 +10:00", "2020-01-01 10:00:00.000000000+10:00", true),
            (Form::Time, "2020-01-01 10:00:00.50 +00:00", "2020-01-01 10:00:00.500000000Z", true),
            (Form::Time, "2020-01-01 10:00:00 +01:00", "2020-01-01 10:00:00.000000000Z", false),
            (Form::Time, "2020-01-01 10:00:00", "2020-01-01 10:00:00.000000000Z", false),
            (Form::Date, "2020-01-10", "2020-01-10 00:00:00.000000000", true),
            (Form::Date, "2020-01-10", "2020-01-10 00:00:00.000000001", false),
            (Form::Hex, "00FF", "00ff", true),
            (Form::Text, "a", "a ", false),
            (Form::Text, "1.0", "1", false),
        ] {
            assert_eq!(
                canonicalize(form, Value::Text(one)) == canonicalize(form, Value::Text(other)),
                same,
                "{one} and {other}"
            );
        }
    }

    #[test]
    fn cells_keep_their_bounds_and_null_is_no_text() {
        let values = [Value::Text(""), Value::Null, Value::Text("NULL"), Value::Text("þÿ")];
        let mut row = CanonicalRow::default();
        values.iter().for_each(|value| row.push(Form::Text, *value));
        row.finish(2);
        assert_eq!(cells(row.bytes()).collect::<Vec<_>>(), [Some(""), None, Some("NULL"), Some("þÿ")]);
        assert_eq!(cells(row.key()).collect::<Vec<_>>(), [Some(""), None]);
    }
}
