//! Values, and rows packed for storage. A value means nothing without its `Type`.

use super::{Collation, KINDS, Type};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    /// An exact number times ten to its scale, or a date or time in 100 ns ticks.
    Int(i128),
    Float(f64),
    /// UTC ticks and an offset in minutes.
    Zoned(i64, i16),
    /// Text, binary and the rest, as on the wire: a range of a buffer, often of a stored row.
    Bytes(Arc<[u8]>, u32, u32),
    Variant(Arc<(Type, Value)>),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn int(&self) -> i128 {
        match self {
            Self::Int(number) => *number,
            Self::Zoned(ticks, _) => (*ticks).into(),
            _ => 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(buffer, start, end) => &buffer[*start as usize..*end as usize],
            _ => &[],
        }
    }

    /// The same bits, whatever a comparison would say.
    pub fn identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Bytes(..), Self::Bytes(..)) => self.bytes() == other.bytes(),
            _ => Row::pack(std::slice::from_ref(self)) == Row::pack(std::slice::from_ref(other)),
        }
    }

    pub fn truncated(self, length: usize) -> Self {
        match self {
            Self::Bytes(buffer, start, end) => {
                Self::Bytes(buffer, start, start + length.min((end - start) as usize) as u32)
            }
            other => other,
        }
    }

    pub fn variant(ty: Type, value: impl Into<Value>) -> Self {
        match value.into() {
            Self::Null => Self::Null,
            value => Self::Variant(Arc::new((ty, value))),
        }
    }
}

macro_rules! from_integers {
    ($($integer:ty),+) => {$(
        impl From<$integer> for Value {
            fn from(number: $integer) -> Self { Self::Int(number as i128) }
        }
    )+};
}
from_integers!(bool, u8, i32, u32, i64, u64, usize, i128);

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into(), 0, bytes.len() as u32)
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

/// As nvarchar.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>().into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::types::Value::from($value)),*] };
}
pub(crate) use values;

/// Packed values, shared by a table, its indexes and its change tables.
/// The first is the row's id; the column with id n is at position n.
#[derive(Clone, PartialEq)]
pub struct Row(pub Arc<[u8]>);

// Tags 1 to 16 are integers of that many bytes.
const NULL: u8 = 0;
const FLOAT: u8 = 17;
const ZONED: u8 = 18;
const VARIANT: u8 = 19;
const LONG_BYTES: u8 = 20;
const SHORT_BYTES: u8 = 21;

impl Row {
    pub fn pack(values: &[Value]) -> Self {
        let mut packed = Vec::with_capacity(256);
        values.iter().for_each(|value| pack(value, &mut packed));
        Self(packed.into())
    }

    /// Positions beyond the packed ones, which are columns added since, become NULL.
    pub fn unpack_into(&self, values: &mut [Value]) {
        let mut at = 0;
        for value in values {
            *value = if at < self.0.len() { self.unpack_one(&mut at) } else { Value::Null };
        }
    }

    pub fn unpack(&self, width: usize) -> Vec<Value> {
        let mut values = vec![Value::Null; width];
        self.unpack_into(&mut values);
        values
    }

    fn take<const N: usize>(&self, at: &mut usize) -> [u8; N] {
        *at += N;
        *self.0[*at - N..].first_chunk().expect("a whole row")
    }

    fn unpack_one(&self, at: &mut usize) -> Value {
        let [tag] = self.take(at);
        match tag {
            NULL => Value::Null,
            1..=16 => {
                *at += usize::from(tag);
                Value::Int(signed_le(&self.0[*at - usize::from(tag)..*at]))
            }
            FLOAT => Value::Float(f64::from_le_bytes(self.take(at))),
            ZONED => Value::Zoned(i64::from_le_bytes(self.take(at)), i16::from_le_bytes(self.take(at))),
            VARIANT => {
                let [kind, precision, scale, family, flags] = self.take(at);
                let length = i32::from_le_bytes(self.take(at));
                let ty = Type {
                    kind: KINDS[usize::from(kind)].0,
                    length,
                    precision,
                    scale,
                    collation: Collation { family, flags },
                };
                Value::variant(ty, self.unpack_one(at))
            }
            _ => {
                let length =
                    if tag == LONG_BYTES { u32::from_le_bytes(self.take(at)) } else { u32::from(tag - SHORT_BYTES) };
                let start = *at as u32;
                *at += length as usize;
                Value::Bytes(self.0.clone(), start, start + length)
            }
        }
    }
}

pub fn signed_le(bytes: &[u8]) -> i128 {
    let sign = bytes.last().map_or(0, |last| i128::from(*last as i8 >> 7));
    bytes.iter().rev().fold(sign, |number, byte| number << 8 | i128::from(*byte))
}

pub fn unsigned_le(bytes: &[u8]) -> i128 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | i128::from(*byte))
}

/// The fewest bytes that hold the number in two's complement.
pub fn signed_width(number: i128) -> usize {
    (128 - (number ^ (number >> 127)).leading_zeros() as usize) / 8 + 1
}

fn pack(value: &Value, packed: &mut Vec<u8>) {
    match value {
        Value::Null => packed.push(NULL),
        Value::Int(number) => {
            let width = signed_width(*number);
            packed.push(width as u8);
            packed.extend(&number.to_le_bytes()[..width]);
        }
        Value::Float(number) => {
            packed.push(FLOAT);
            packed.extend(number.to_le_bytes());
        }
        Value::Zoned(ticks, offset) => {
            packed.push(ZONED);
            packed.extend(ticks.to_le_bytes());
            packed.extend(offset.to_le_bytes());
        }
        Value::Variant(inner) => {
            let (ty, value) = &**inner;
            packed.extend([VARIANT, ty.kind as u8, ty.precision, ty.scale, ty.collation.family, ty.collation.flags]);
            packed.extend(ty.length.to_le_bytes());
            pack(value, packed);
        }
        Value::Bytes(_, start, end) => {
            match u8::try_from(end - start + u32::from(SHORT_BYTES)) {
                Ok(tag) => packed.push(tag),
                Err(_) => {
                    packed.push(LONG_BYTES);
                    packed.extend((end - start).to_le_bytes());
                }
            }
            packed.extend(value.bytes());
        }
    }
}
