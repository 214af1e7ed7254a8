//! SQL Server's data types and their values.

pub mod collation;
pub mod convert;
pub mod hierarchy;
pub mod number;
pub mod order;
pub mod spatial;
pub mod temporal;
pub mod value;
pub mod xml;
pub mod zone;

use crate::error::{Result, fail};
pub use collation::Collation;
pub use value::Value;

/// In rising order of type precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The literal NULL, which takes the type of whatever it meets.
    Null,
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Decimal,
    Numeric,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    DateTimeOffset,
    Xml,
    Json,
    Vector,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}
use Kind::*;

/// Kind, name, user_type_id, storage bytes, precision and scale, in the order of `Kind`.
pub const KINDS: [(Kind, &str, i32, i32, u8, u8); 36] = [
    (Null, "int", 56, 4, 10, 0),
    (Binary, "binary", 173, 8000, 0, 0),
    (VarBinary, "varbinary", 165, 8000, 0, 0),
    (Char, "char", 175, 8000, 0, 0),
    (VarChar, "varchar", 167, 8000, 0, 0),
    (NChar, "nchar", 239, 4000, 0, 0),
    (NVarChar, "nvarchar", 231, 4000, 0, 0),
    (Guid, "uniqueidentifier", 36, 16, 0, 0),
    (RowVersion, "timestamp", 189, 8, 0, 0),
    (Image, "image", 34, MAX, 0, 0),
    (Text, "text", 35, MAX, 0, 0),
    (NText, "ntext", 99, MAX, 0, 0),
    (Bit, "bit", 104, 1, 1, 0),
    (TinyInt, "tinyint", 48, 1, 3, 0),
    (SmallInt, "smallint", 52, 2, 5, 0),
    (Int, "int", 56, 4, 10, 0),
    (BigInt, "bigint", 127, 8, 19, 0),
    (SmallMoney, "smallmoney", 122, 4, 10, 4),
    (Money, "money", 60, 8, 19, 4),
    (Decimal, "decimal", 106, 17, 38, 38),
    (Numeric, "numeric", 108, 17, 38, 38),
    (Real, "real", 59, 4, 24, 0),
    (Float, "float", 62, 8, 53, 0),
    (Time, "time", 41, 5, 16, 7),
    (Date, "date", 40, 3, 10, 0),
    (SmallDateTime, "smalldatetime", 58, 4, 16, 0),
    (DateTime, "datetime", 61, 8, 23, 3),
    (DateTime2, "datetime2", 42, 8, 27, 7),
    (DateTimeOffset, "datetimeoffset", 43, 10, 34, 7),
    (Xml, "xml", 241, MAX, 0, 0),
    (Json, "json", 244, MAX, 0, 0),
    (Vector, "vector", 255, MAX, 0, 0),
    (Variant, "sql_variant", 98, 8016, 0, 0),
    (HierarchyId, "hierarchyid", 128, 892, 0, 0),
    (Geometry, "geometry", 129, MAX, 0, 0),
    (Geography, "geography", 130, MAX, 0, 0),
];

/// The length of a `(max)` type.
pub const MAX: i32 = -1;

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }
    pub fn user_type_id(self) -> i32 {
        KINDS[self as usize].2
    }
    pub fn system_type_id(self) -> i32 {
        match self {
            Vector => VarBinary.user_type_id(),
            _ if self.is_clr() => 240,
            _ => self.user_type_id(),
        }
    }
    pub fn is_integer(self) -> bool {
        (TinyInt..=BigInt).contains(&self)
    }
    pub fn is_exact(self) -> bool {
        (Bit..=Numeric).contains(&self)
    }
    pub fn is_decimal(self) -> bool {
        matches!(self, Decimal | Numeric)
    }
    pub fn is_float(self) -> bool {
        matches!(self, Real | Float)
    }
    pub fn is_number(self) -> bool {
        (Bit..=Float).contains(&self)
    }
    pub fn is_temporal(self) -> bool {
        (Time..=DateTimeOffset).contains(&self)
    }
    pub fn has_time_scale(self) -> bool {
        matches!(self, Time | DateTime2 | DateTimeOffset)
    }
    pub fn is_string(self) -> bool {
        (Char..=NVarChar).contains(&self)
    }
    pub fn has_collation(self) -> bool {
        self.is_string() || matches!(self, Text | NText)
    }
    pub fn is_binary(self) -> bool {
        matches!(self, Binary | VarBinary | RowVersion)
    }
    pub fn has_length(self) -> bool {
        (Binary..=NVarChar).contains(&self)
    }
    pub fn is_legacy_lob(self) -> bool {
        matches!(self, Text | NText | Image)
    }
    pub fn is_clr(self) -> bool {
        self >= HierarchyId
    }
    pub fn is_spatial(self) -> bool {
        self >= Geometry
    }
    /// Whether values are held as UTF-16LE.
    pub fn is_unicode(self) -> bool {
        matches!(self, NChar | NVarChar | NText | Xml | Json | Vector)
    }
    pub fn is_comparable(self) -> bool {
        !(self.is_legacy_lob() || self.is_spatial() || matches!(self, Xml | Json | Vector))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// UTF-16 units for Unicode strings, otherwise bytes; or `MAX`.
    pub length: i32,
    pub precision: u8,
    pub scale: u8,
    pub collation: Collation,
}

pub const INT: Type = Type::of(Int);
pub const BIGINT: Type = Type::of(BigInt);
pub const SYSNAME: Type = Type::sized(NVarChar, 128);
pub const LONG_TEXT: Type = Type::sized(NVarChar, MAX);
pub const LSN: Type = Type::sized(Binary, 10);

impl Type {
    /// The widest form of the kind, short of `(max)`.
    pub const fn of(kind: Kind) -> Self {
        let (_, _, _, length, precision, scale) = KINDS[kind as usize];
        Self { kind, length, precision, scale, collation: Collation::DEFAULT }
    }

    pub const fn sized(kind: Kind, length: i32) -> Self {
        Self { length, ..Self::of(kind) }
    }

    /// A string or binary type that holds `length` units, as `(max)` if it must.
    pub fn holding(kind: Kind, length: usize) -> Self {
        Self::sized(kind, if length > Self::of(kind).length as usize { MAX } else { length.max(1) as i32 })
    }

    pub fn decimal(kind: Kind, precision: u8, scale: u8) -> Self {
        let length = match precision {
            ..=9 => 5,
            10..=19 => 9,
            20..=28 => 13,
            _ => 17,
        };
        Self { length, precision, scale, ..Self::of(kind) }
    }

    pub fn timed(kind: Kind, scale: u8) -> Self {
        let widest = Self::of(kind);
        let length = widest.length
            - match scale {
                ..=2 => 2,
                3..=4 => 1,
                _ => 0,
            };
        Self { length, precision: widest.precision - 7 + scale - u8::from(scale == 0), scale, ..widest }
    }

    pub fn collated(self, collation: Collation) -> Self {
        Self { collation, ..self }
    }

    /// None if `name` is no built-in type. An omitted length is 1 in declarations but 30 in casts.
    pub fn named(name: &str, arguments: &[i32], default_length: i32) -> Result<Option<Self>> {
        let name = name.to_ascii_lowercase();
        let name = match name.as_str() {
            "sysname" => return Ok(Some(SYSNAME)),
            "rowversion" => "timestamp",
            "integer" => "int",
            "dec" => "decimal",
            other => other,
        };
        let Some(&(kind, ..)) = KINDS[1..].iter().find(|entry| entry.1 == name) else { return Ok(None) };
        let widest = Self::of(kind);
        Ok(Some(match *arguments {
            [] if kind.has_length() => Self::sized(kind, default_length),
            [] if kind.is_decimal() => Self::decimal(kind, 18, 0),
            [] if kind != Vector => widest,
            [MAX] if matches!(kind, VarChar | NVarChar | VarBinary) => Self::sized(kind, MAX),
            [n @ 1..=8000] if kind.has_length() && n <= widest.length => Self::sized(kind, n),
            [p @ 1..=38] if kind.is_decimal() => Self::decimal(kind, p as u8, 0),
            [p @ 1..=38, s @ 0..=38] if kind.is_decimal() && s <= p => Self::decimal(kind, p as u8, s as u8),
            [s @ 0..=7] if kind.has_time_scale() => Self::timed(kind, s as u8),
            [bits @ 1..=53] if kind == Float => Self::of(if bits <= 24 { Real } else { Float }),
            [n @ 1..=1998] if kind == Vector => Self::sized(kind, 8 + 4 * n),
            _ => fail!(2717, "The size {arguments:?} is not valid for data type {name}."),
        }))
    }

    /// Bytes per unit of `length`.
    pub fn unit(self) -> usize {
        if self.kind.is_unicode() { 2 } else { 1 }
    }

    /// As in sys.columns.
    pub fn max_length(self) -> i32 {
        match self.kind {
            Text | NText | Image => 16,
            NChar | NVarChar if self.length != MAX => self.length * 2,
            _ => self.length,
        }
    }

    /// The UTF-16 units of a textual value.
    pub fn units(self, bytes: &[u8]) -> Vec<u16> {
        if self.kind.is_unicode() {
            bytes.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect()
        } else {
            self.collation.decode(bytes)
        }
    }

    pub fn string(self, value: &Value) -> String {
        String::from_utf16_lossy(&self.units(value.bytes()))
    }

    /// Text in this type's encoding, not yet cut or padded to its length.
    pub fn encode(self, units: &[u16]) -> Value {
        if self.kind.is_unicode() {
            units.iter().flat_map(|unit| unit.to_le_bytes()).collect::<Vec<_>>().into()
        } else {
            self.collation.encode(units).into()
        }
    }
}

pub fn utf16(text: &str) -> Vec<u16> {
    text.encode_utf16().collect()
}
