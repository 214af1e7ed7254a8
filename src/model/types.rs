//! The types of source columns: each as the source declares it, and the logical type of its values.
//!
//! A declared type is stored by its name, in events, checkpoints and states. How its values are selected is in
//! `sqlserver::types`, how they are encoded is in `format::avro::encoding`, and each target has its own type table.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A declared length in characters or bytes; `None` is `(max)`.
pub type Length = Option<u16>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum SqlType {
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    Decimal(u8, u8),
    Numeric(u8, u8),
    Money,
    SmallMoney,
    Char(u16),
    VarChar(Length),
    NChar(u16),
    NVarChar(Length),
    Text,
    NText,
    Xml,
    Json,
    Vector(u16),
    Binary(u16),
    VarBinary(Length),
    Image,
    RowVersion,
    UniqueIdentifier,
    Date,
    Time(u8),
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    DateTimeOffset(u8),
    HierarchyId,
    Geography,
    Geometry,
    Variant,
}

/// What kind of value a column holds, in terms that belong to no server.
///
/// The serialized names appear in stored sink states, and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogicalType {
    Boolean,
    /// A signed integer of up to 64 bits.
    Integer,
    /// An exact number, with its precision and scale.
    #[serde(rename = "number")]
    Decimal(u8, u8),
    /// A floating-point number of up to 64 bits.
    Float,
    /// Unicode text. Values of the types that have no counterpart here, such as XML and UUIDs, are text too.
    #[serde(rename = "varchar")]
    Text,
    Binary,
    Date,
    Time,
    /// A date and a time of day, in no time zone.
    #[serde(rename = "timestamp_ntz")]
    Timestamp,
    /// A date and a time of day, with an offset from UTC.
    TimestampTz,
}

/// What to do with times that Avro's own types cannot hold whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TimePrecision {
    #[default]
    Exact,
    Micros,
}

use SqlType::*;

const PLAIN: [(&str, SqlType); 23] = [
    ("bit", Bit),
    ("tinyint", TinyInt),
    ("smallint", SmallInt),
    ("int", Int),
    ("bigint", BigInt),
    ("real", Real),
    ("float", Float),
    ("money", Money),
    ("smallmoney", SmallMoney),
    ("text", Text),
    ("ntext", NText),
    ("xml", Xml),
    ("json", Json),
    ("image", Image),
    ("rowversion", RowVersion),
    ("uniqueidentifier", UniqueIdentifier),
    ("date", Date),
    ("smalldatetime", SmallDateTime),
    ("datetime", DateTime),
    ("hierarchyid", HierarchyId),
    ("geography", Geography),
    ("geometry", Geometry),
    ("sql_variant", Variant),
];

impl SqlType {
    /// The type called `name`, with whichever of the arguments it takes. `None` for an unknown name, and for a
    /// fixed-length type without a length.
    pub fn named(name: &str, length: Length, precision: u8, scale: u8) -> Option<SqlType> {
        Some(match name {
            "decimal" => Decimal(precision, scale),
            "numeric" => Numeric(precision, scale),
            "char" => Char(length?),
            "varchar" => VarChar(length),
            "nchar" => NChar(length?),
            "nvarchar" => NVarChar(length),
            "binary" => Binary(length?),
            "varbinary" => VarBinary(length),
            "vector" => Vector(length?),
            "time" => Time(scale),
            "datetime2" => DateTime2(scale),
            "datetimeoffset" => DateTimeOffset(scale),
            _ => PLAIN.iter().find(|(known, _)| *known == name)?.1,
        })
    }

    /// The general type that has exactly the same values. `money`, for example, is a `decimal(19,4)`.
    pub fn canonical(self) -> SqlType {
        match self {
            Money => Decimal(19, 4),
            SmallMoney => Decimal(10, 4),
            Image => VarBinary(None),
            RowVersion => Binary(8),
            other => other,
        }
    }

    /// The varying-length counterpart of a fixed-length type. It stores a padded value with the padding intact.
    pub fn unpadded(self) -> SqlType {
        match self {
            Char(length) => VarChar(Some(length)),
            NChar(length) => NVarChar(Some(length)),
            Binary(length) => VarBinary(Some(length)),
            other => other,
        }
    }

    pub fn logical(self) -> LogicalType {
        match self.canonical() {
            Bit => LogicalType::Boolean,
            TinyInt | SmallInt | Int | BigInt => LogicalType::Integer,
            Real | Float => LogicalType::Float,
            Decimal(p, s) | Numeric(p, s) => LogicalType::Decimal(p, s),
            Binary(_) | VarBinary(_) => LogicalType::Binary,
            Date => LogicalType::Date,
            Time(_) => LogicalType::Time,
            SmallDateTime | DateTime | DateTime2(_) => LogicalType::Timestamp,
            DateTimeOffset(_) => LogicalType::TimestampTz,
            _ => LogicalType::Text,
        }
    }

    /// Whether the type has no practical limit on the size of a value.
    pub fn is_large(self) -> bool {
        matches!(self, VarChar(None) | NVarChar(None) | VarBinary(None) | Xml | Json | Geography | Geometry)
            || self.is_legacy_large()
    }

    pub fn is_clr(self) -> bool {
        matches!(self, HierarchyId | Geography | Geometry)
    }

    /// Whether this is `text`, `ntext` or `image`. CDC's before images never have the values of those types.
    pub fn is_legacy_large(self) -> bool {
        matches!(self, Text | NText | Image)
    }

    /// Whether altering a column to the type `new` leaves every stored value reading as it does now. The server
    /// converts rows without change events, so any other alteration needs a reload.
    pub fn widens_to(self, new: SqlType) -> bool {
        let longer = |old: Length, new: Length| new.is_none() || old.is_some() && new >= old;
        let rank = |integer| [TinyInt, SmallInt, Int, BigInt].iter().position(|known| *known == integer);
        match (self.canonical(), new.canonical()) {
            (VarChar(old), VarChar(new) | NVarChar(new))
            | (NVarChar(old), NVarChar(new))
            | (VarBinary(old), VarBinary(new)) => longer(old, new),
            (Text, VarChar(None) | NVarChar(None)) | (NText, NVarChar(None)) | (Real, Float) => true,
            (Decimal(p, s) | Numeric(p, s), Decimal(q, t) | Numeric(q, t)) => q >= p && t == s,
            (Time(old), Time(new)) | (DateTime2(old), DateTime2(new)) | (DateTimeOffset(old), DateTimeOffset(new)) => {
                new >= old
            }
            (old, new) => old == new || rank(old).is_some() && rank(new) > rank(old),
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |length: Length| length.map_or("max".to_owned(), |n| n.to_string());
        match *self {
            Decimal(p, s) => write!(f, "decimal({p},{s})"),
            Numeric(p, s) => write!(f, "numeric({p},{s})"),
            Char(n) => write!(f, "char({n})"),
            VarChar(n) => write!(f, "varchar({})", length(n)),
            NChar(n) => write!(f, "nchar({n})"),
            NVarChar(n) => write!(f, "nvarchar({})", length(n)),
            Vector(n) => write!(f, "vector({n})"),
            Binary(n) => write!(f, "binary({n})"),
            VarBinary(n) => write!(f, "varbinary({})", length(n)),
            Time(n) => write!(f, "time({n})"),
            DateTime2(n) => write!(f, "datetime2({n})"),
            DateTimeOffset(n) => write!(f, "datetimeoffset({n})"),
            plain => f.write_str(PLAIN.iter().find(|(_, known)| *known == plain).expect("every other type is plain").0),
        }
    }
}

impl FromStr for SqlType {
    type Err = String;

    /// Accepts exactly the text that `Display` writes.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, arguments) = text.trim_end_matches(')').split_once('(').unwrap_or((text, ""));
        let (first, second) = arguments.split_once(',').unwrap_or((arguments, arguments));
        SqlType::named(name, first.parse().ok(), first.parse().unwrap_or(0), second.parse().unwrap_or(0))
            .filter(|parsed| parsed.to_string() == text)
            .ok_or_else(|| format!("`{text}` is not a SQL Server type that this release knows"))
    }
}

impl TryFrom<String> for SqlType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SqlType> for String {
    fn from(sql_type: SqlType) -> String {
        sql_type.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_reads_back_from_its_name() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let (n, p, digits) = (rng.u16(1..=1998), rng.u8(1..=38), rng.u8(..=7));
            let (s, length) = (rng.u8(..=p), rng.bool().then_some(n));
            let sized = [
                Decimal(p, s),
                Numeric(p, s),
                Char(n),
                NChar(n),
                Binary(n),
                Vector(n),
                VarChar(length),
                NVarChar(length),
                VarBinary(length),
                Time(digits),
                DateTime2(digits),
                DateTimeOffset(digits),
            ];
            for sql_type in sized.into_iter().chain(PLAIN.map(|(_, plain)| plain)) {
                assert_eq!(sql_type.to_string().parse(), Ok(sql_type));
            }
        }
    }

    #[test]
    fn only_alterations_that_keep_every_value_count_as_widening() {
        let widens = |old: &str, new: &str| old.parse::<SqlType>().unwrap().widens_to(new.parse().unwrap());
        assert!(widens("int", "bigint") && widens("varchar(5)", "nvarchar(max)") && widens("money", "decimal(20,4)"));
        for (old, new) in [
            ("bigint", "int"),
            ("char(5)", "char(9)"),
            ("nvarchar(9)", "varchar(9)"),
            ("varchar(max)", "varchar(9)"),
            ("datetime", "datetime2(7)"),
            ("decimal(10,2)", "decimal(12,4)"),
            ("date", "int"),
        ] {
            assert!(!widens(old, new), "{old} to {new}");
        }
    }
}
