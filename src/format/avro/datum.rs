//! Writes and reads single values in Avro's binary encoding.
//!
//! Rows bypass `apache-avro` for speed: its reader can neither borrow from a message nor follow a layout that is built
//! at run time. The tests check that it reads what this code writes.

use crate::{
    format::avro::encoding::Encoding,
    model::{
        Value,
        value::{TICKS_PER_DAY, is_calendar_day},
    },
};

/// Why some bytes are not a valid event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const CUT_SHORT: Malformed = Malformed("it is cut short");
const OUT_OF_RANGE: Malformed = Malformed("a value is outside the range of its type");

#[inline]
pub fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// How many leading bytes the shortest two's complement that keeps the sign bit can do without.
#[inline]
pub fn spare_bytes(unscaled: i128) -> usize {
    ((unscaled ^ (unscaled >> 127)).leading_zeros() as usize - 1) / 8
}

/// Writes a non-null value. A value that does not fit `encoding` is an error, but any value can be written as a string.
#[inline(always)]
pub fn write(encoding: Encoding, value: Value<'_>, scratch: &mut String, out: &mut Vec<u8>) -> Result<(), Malformed> {
    match (encoding, value) {
        (Encoding::Boolean, Value::Bool(bit)) => out.push(bit.into()),
        (Encoding::Int | Encoding::Long, Value::Int(number)) => write_long(number, out),
        (Encoding::Float, Value::Real(number)) => out.extend(number.to_le_bytes()),
        (Encoding::Double, Value::Float(number)) => out.extend(number.to_le_bytes()),
        (Encoding::Decimal(_, expected), Value::Decimal { unscaled, scale }) if scale == expected => {
            write_bytes(&unscaled.to_be_bytes()[spare_bytes(unscaled)..], out);
        }
        (Encoding::Bytes, Value::Bytes(bytes)) => write_bytes(bytes, out),
        (Encoding::String, Value::Text(text)) => write_bytes(text.as_bytes(), out),
        (Encoding::Uuid, Value::Uuid(uuid)) => {
            write_bytes(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes(), out);
        }
        (Encoding::String | Encoding::Uuid, other) => {
            scratch.clear();
            other.write_text(scratch);
            write_bytes(scratch.as_bytes(), out);
        }
        (Encoding::Date, Value::Date(days)) => write_long(days.into(), out),
        (Encoding::TimeMicros, Value::Time { ticks, .. })
        | (Encoding::LocalTimestampMicros, Value::Timestamp { ticks, .. })
        | (Encoding::TimestampMicros, Value::Zoned { utc_ticks: ticks, .. }) => write_long(ticks.div_euclid(10), out),
        _ => return Err(Malformed("the value is not of the column's type")),
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(OUT_OF_RANGE)
    }

    pub fn int(&mut self) -> Result<i32, Malformed> {
        self.long()?.try_into().map_err(|_| OUT_OF_RANGE)
    }

    pub fn boolean(&mut self) -> Result<bool, Malformed> {
        match self.array()? {
            [bit @ (0 | 1)] => Ok(bit == 1),
            _ => Err(OUT_OF_RANGE),
        }
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.long()?.try_into().map_err(|_| OUT_OF_RANGE)?;
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed("a string is not UTF-8"))
    }

    /// Reads the branch index of a `["null", T]` union, and returns whether a `T` follows.
    pub fn is_present(&mut self) -> Result<bool, Malformed> {
        match self.array()? {
            [branch @ (0 | 2)] => Ok(branch == 2),
            _ => Err(Malformed("a union has no such branch")),
        }
    }

    /// Reads microseconds as ticks. Fails unless `days` accepts the day that they fall on.
    fn ticks(&mut self, days: impl Fn(i64) -> bool) -> Result<i64, Malformed> {
        self.long()?.checked_mul(10).filter(|ticks| days(ticks.div_euclid(TICKS_PER_DAY))).ok_or(OUT_OF_RANGE)
    }

    #[inline(always)]
    pub fn value(&mut self, encoding: Encoding) -> Result<Value<'a>, Malformed> {
        Ok(match encoding {
            Encoding::Boolean => Value::Bool(self.boolean()?),
            Encoding::Int | Encoding::Long => Value::Int(self.long()?),
            Encoding::Float => Value::Real(f32::from_le_bytes(self.array()?)),
            Encoding::Double => Value::Float(f64::from_le_bytes(self.array()?)),
            Encoding::Decimal(_, scale) => {
                let bytes = self.bytes()?;
                let sign = bytes.first().filter(|_| bytes.len() <= 16).ok_or(OUT_OF_RANGE)?;
                let extended = if *sign < 0x80 { 0 } else { -1 };
                Value::Decimal {
                    unscaled: bytes.iter().fold(extended, |high, low| high << 8 | i128::from(*low)),
                    scale,
                }
            }
            Encoding::String | Encoding::Uuid => Value::Text(self.text()?),
            Encoding::Bytes => Value::Bytes(self.bytes()?),
            Encoding::Date => {
                Value::Date(Some(self.int()?).filter(|days| is_calendar_day((*days).into())).ok_or(OUT_OF_RANGE)?)
            }
            Encoding::TimeMicros => Value::Time { ticks: self.ticks(|day| day == 0)?, digits: 6 },
            Encoding::LocalTimestampMicros => Value::Timestamp { ticks: self.ticks(is_calendar_day)?, digits: 6 },
            Encoding::TimestampMicros => {
                Value::Zoned { utc_ticks: self.ticks(is_calendar_day)?, offset_minutes: 0, digits: 6 }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value as Reference};

    use super::*;
    use crate::format::avro::layout::avro_type;

    #[test]
    fn values_read_back_unchanged_here_and_in_apache_avro() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let long = rng.i64(..) >> rng.u32(..64);
            let unscaled = rng.i128(1 - 10_i128.pow(38)..10_i128.pow(38)) >> rng.u32(..127);
            let micros = rng.i64(-62_135_596_800_000_000..253_402_300_800_000_000);
            let text: String = (0..rng.usize(..200)).map(|_| rng.char(..)).collect();
            let (double, days) = (rng.f64() * long as f64, rng.i32(-719_162..=2_932_896));
            for (encoding, value, reference) in [
                (Encoding::Long, Value::Int(long), Reference::Long(long)),
                (Encoding::Double, Value::Float(double), Reference::Double(double)),
                (Encoding::Float, Value::Real(double as f32), Reference::Float(double as f32)),
                (Encoding::String, Value::Text(&text), Reference::String(text.clone())),
                (Encoding::Bytes, Value::Bytes(text.as_bytes()), Reference::Bytes(text.clone().into())),
                (Encoding::Date, Value::Date(days), Reference::Date(days)),
                (
                    Encoding::Decimal(38, 9),
                    Value::Decimal { unscaled, scale: 9 },
                    Reference::Decimal(apache_avro::Decimal::new(unscaled.to_be_bytes()).unwrap()),
                ),
                (
                    Encoding::LocalTimestampMicros,
                    Value::Timestamp { ticks: micros * 10, digits: 6 },
                    Reference::LocalTimestampMicros(micros),
                ),
            ] {
                let mut bytes = Vec::new();
                write(encoding, value, &mut String::new(), &mut bytes).unwrap();
                let schema = Schema::parse(avro_type(encoding)).unwrap();
                let read = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut bytes.as_slice());
                assert_eq!(read.unwrap(), reference);
                assert_eq!(Reader(&bytes).value(encoding), Ok(value));
                assert_eq!(Reader(&bytes[..bytes.len() - 1]).value(encoding), Err(CUT_SHORT));
            }
        }
    }
}
