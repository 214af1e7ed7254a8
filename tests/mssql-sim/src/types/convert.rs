//! CAST, CONVERT and the implicit conversions.

use super::{
    Kind, Kind::*, MAX, Type, Value, hierarchy, number, spatial::Spatial, temporal, utf16, value::signed_le, xml,
};
use crate::error::{Error, Result, error, fail, unsupported};

#[derive(PartialEq)]
enum Legality {
    Implicit,
    Explicit,
    Never,
}

/// Microsoft's conversion chart.
fn legality(from: Type, to: Type) -> Legality {
    use Legality::*;
    let only = |allowed: bool, legality| if allowed { legality } else { Never };
    let legacy_date = |kind| matches!(kind, DateTime | SmallDateTime);
    let (source, target) = (from.kind, to.kind);
    match (source, target) {
        _ if source == target || source == Null => Implicit,
        (_, Variant) => only(from.length != MAX && source < Xml && source != RowVersion, Implicit),
        (Variant, _) => only(target < Xml && !target.is_legacy_lob() && target != RowVersion, Explicit),
        (Text | NText, _) => only(target.has_collation() || target == Xml, Implicit),
        (Image, _) => only(target.is_binary(), Implicit),
        (Json | Vector, _) => only(target.is_string(), Explicit),
        (Xml | HierarchyId | Geometry | Geography, _) => only(target.has_length(), Explicit),
        (NChar | NVarChar, Image) => Never,
        _ if source.is_string() => {
            if target.is_binary() {
                Explicit
            } else {
                Implicit
            }
        }
        _ if source.is_binary() => match target {
            Real | Float | Text | NText | Json | Vector => Never,
            Date | Time | DateTime2 | DateTimeOffset => Explicit,
            _ => Implicit,
        },
        _ if target.is_string() => Implicit,
        _ if target.is_binary() => {
            if source.is_temporal() {
                Explicit
            } else {
                Implicit
            }
        }
        _ if source.is_number() => only(target.is_number() || legacy_date(target), Implicit),
        (Date, Time) | (Time, Date) => Never,
        _ if legacy_date(source) && target.is_number() => Explicit,
        _ => only(source.is_temporal() && target.is_temporal(), Implicit),
    }
}

pub fn check_explicit(from: Type, to: Type) -> Result<()> {
    if legality(from, to) == Legality::Never {
        fail!(529, "Explicit conversion from data type {} to {} is not allowed.", from.kind.name(), to.kind.name());
    }
    Ok(())
}

pub fn check_implicit(from: Type, to: Type) -> Result<()> {
    let (source, target) = (from.kind.name(), to.kind.name());
    match legality(from, to) {
        Legality::Implicit => Ok(()),
        Legality::Explicit => fail!(
            257,
            "Implicit conversion from data type {source} to {target} is not allowed. Use the CONVERT function to run this query."
        ),
        Legality::Never => fail!(206, "Operand type clash: {source} is incompatible with {target}"),
    }
}

/// The type that holds values of both, as CASE, UNION and comparisons need.
pub fn common(a: Type, b: Type) -> Type {
    let (high, low) = if a.kind >= b.kind { (a, b) } else { (b, a) };
    if high.kind.is_decimal() && low.kind.is_exact() {
        let whole = (a.precision - a.scale).max(b.precision - b.scale);
        let scale = a.scale.max(b.scale).min(38 - whole);
        Type::decimal(high.kind, whole + scale, scale)
    } else if high.kind.has_length() && low.kind.has_length() {
        let length =
            if a.length.min(b.length) == MAX { MAX } else { a.length.max(b.length).min(Type::of(high.kind).length) };
        Type { length, kind: if length == MAX { varying(high.kind) } else { high.kind }, ..high }
    } else if high.kind.has_time_scale() && low.kind.is_temporal() {
        Type::timed(high.kind, a.scale.max(b.scale))
    } else {
        high
    }
}

pub fn varying(kind: Kind) -> Kind {
    match kind {
        Char => VarChar,
        NChar => NVarChar,
        Binary | RowVersion => VarBinary,
        other => other,
    }
}

/// Conversion for storage in a column, where cutting anything but padding is an error.
pub fn assign(value: Value, from: Type, to: Type, column: &str) -> Result<Value> {
    if !(to.kind.has_length() && to.length != MAX && (from.kind.has_length() || from.kind.is_legacy_lob())) {
        return convert(value, from, to, None);
    }
    let unbounded = Type { kind: varying(to.kind), length: MAX, ..to };
    let value = convert(value, from, unbounded, None)?;
    let padding = &padding(to)[..to.unit()];
    let excess = value.bytes().get(to.length as usize * to.unit()..).unwrap_or_default();
    if excess.chunks(to.unit()).any(|unit| unit != padding) {
        fail!(2628, "String or binary data would be truncated in column '{column}'.");
    }
    convert(value, unbounded, to, None)
}

/// The caller has checked that the conversion is legal. Strings and binaries are cut silently.
pub fn convert(value: Value, from: Type, to: Type, style: Option<i32>) -> Result<Value> {
    match value {
        Value::Null => Ok(value),
        _ if from == to => Ok(value),
        Value::Variant(_) if to.kind == Variant => Ok(value),
        Value::Variant(inner) => {
            check_explicit(inner.0, to)?;
            convert(inner.1.clone(), inner.0, to, style)
        }
        _ if to.kind == Variant => Ok(Value::variant(from, value)),
        _ if to.kind.has_collation() => to_text(value, from, to, style),
        _ if to.kind.is_binary() || to.kind == Image => to_binary(value, from, to, style),
        _ if from.kind == to.kind && to.kind >= Xml => Ok(value),
        _ if from.kind.has_collation() => parse(&from.string(&value), from, to),
        _ if from.kind.is_binary() => from_binary(value, to),
        _ if from.kind.is_temporal() && to.kind.is_temporal() => {
            let (ticks, offset) = temporal::local(&value, from.kind);
            temporal::fit(ticks, offset, to)
        }
        _ if to.kind.is_temporal() => {
            let days = as_float(&value, from).clamp(-4e6, 4e6);
            temporal::fit(temporal::YEAR_1900 + (days * temporal::DAY as f64) as i64, 0, to)
        }
        _ if from.kind.is_temporal() => {
            let days = (value.int() as i64 - temporal::YEAR_1900) as f64 / temporal::DAY as f64;
            to_number(Value::Float(if to.kind.is_integer() { days.round() } else { days }), Type::of(Float), to)
        }
        _ if to.kind.is_number() => to_number(value, from, to),
        _ => Ok(value),
    }
}

fn as_float(value: &Value, ty: Type) -> f64 {
    match value {
        Value::Float(number) => *number,
        _ => value.int() as f64 / number::power(ty.scale) as f64,
    }
}

fn to_number(value: Value, from: Type, to: Type) -> Result<Value> {
    let exact = match value {
        _ if to.kind == Bit => return Ok((as_float(&value, from) != 0.0).into()),
        _ if to.kind.is_float() => return number::checked_float(as_float(&value, from), to),
        Value::Float(number) if to.kind.is_integer() => Some(number as i128),
        Value::Float(number) => number::parse(&format!("{number:.40}"), to.scale).flatten(),
        _ if to.kind.is_integer() && from.kind.is_decimal() => Some(value.int() / number::power(from.scale)),
        _ => number::rescale(value.int(), from.scale, to.scale),
    };
    number::checked(exact, to)
}

fn padding(ty: Type) -> [u8; 2] {
    if ty.kind.has_collation() { [b' ', 0] } else { [0, 0] }
}

/// Cuts or pads to the type's length.
fn fit(value: Value, to: Type) -> Value {
    let size = to.length as usize;
    match to.kind {
        _ if to.length == MAX => value,
        Char | NChar | Binary | RowVersion | Guid if value.bytes().len() < size * to.unit() => {
            let padding = padding(to).into_iter().take(to.unit()).cycle();
            value.bytes().iter().copied().chain(padding).take(size * to.unit()).collect::<Vec<_>>().into()
        }
        _ => value.truncated(size * to.unit()),
    }
}

fn to_text(value: Value, from: Type, to: Type, style: Option<i32>) -> Result<Value> {
    let text = match from.kind {
        _ if from.kind.has_collation() => {
            let same = from.unit() == to.unit()
                && (to.unit() == 2 || from.collation.code_page_number() == to.collation.code_page_number());
            let mut value = if same { value } else { to.encode(&from.units(value.bytes())) };
            if to.unit() == 1 && to.length != MAX && value.bytes().len() > to.length as usize {
                let end = to.collation.whole_characters(value.bytes(), to.length as usize);
                value = value.truncated(end);
            }
            return Ok(fit(value, to));
        }
        _ if from.kind.is_binary() => {
            let text = match style {
                Some(1) => format!("0x{}", hex::encode_upper(value.bytes())),
                Some(2) => hex::encode_upper(value.bytes()),
                _ if !value.bytes().len().is_multiple_of(to.unit()) => {
                    return Ok(fit([value.bytes(), &[0]].concat().into(), to));
                }
                _ => return Ok(fit(value, to)),
            };
            return Ok(fit(to.encode(&utf16(&text)), to));
        }
        _ if from.kind.is_temporal() => return Ok(fit(to.encode(&utf16(&temporal::format(&value, from, style)?)), to)),
        Money | SmallMoney if !matches!(style, Some(2 | 126)) => {
            number::format(number::rescale(value.int(), 4, 2).unwrap_or(0), 2)
        }
        Real | Float => number::format_float(as_float(&value, from), style.unwrap_or(0)),
        Guid => {
            let hex = hex::encode_upper(swap_guid(value.bytes()));
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        HierarchyId => hierarchy::format(value.bytes()).ok_or_else(|| invalid_clr(from))?,
        Geometry | Geography => Spatial::from_bytes(value.bytes(), from.kind)
            .and_then(|shape| shape.text(4))
            .ok_or_else(|| invalid_clr(from))?,
        Xml | Json | Vector => from.string(&value),
        _ => number::format(value.int(), from.scale),
    };
    let units = utf16(&text);
    match from.kind {
        _ if to.length == MAX || units.len() <= to.length as usize => Ok(fit(to.encode(&units), to)),
        TinyInt | SmallInt | Int if to.unit() == 1 => Ok(fit(b"*"[..].into(), to)),
        Xml => fail!(6354, "Target string size is too small to represent the XML instance"),
        _ => Err(number::overflow(to)),
    }
}

/// Between the printed and the stored byte order.
fn swap_guid(bytes: &[u8]) -> Vec<u8> {
    [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|at| bytes[at]).into()
}

pub fn invalid_clr(ty: Type) -> Error {
    error(
        6522,
        format!(
            "A .NET Framework error occurred during execution of user-defined routine or aggregate \"{}\": the input is not valid.",
            ty.kind.name()
        ),
    )
}

fn to_binary(value: Value, from: Type, to: Type, style: Option<i32>) -> Result<Value> {
    let mut bytes = match (&value, style) {
        (Value::Bytes(..), Some(style @ (1 | 2))) if from.kind.is_string() => {
            let text = from.string(&value);
            let digits = if style == 1 { text.strip_prefix("0x") } else { Some(text.as_str()) };
            let bytes = digits.and_then(|digits| hex::decode(digits).ok());
            return Ok(fit(
                bytes.ok_or_else(|| error(8114, "Error converting data type varchar to varbinary."))?.into(),
                to,
            ));
        }
        (Value::Bytes(..), _) if from.kind == Xml => {
            return Ok(fit([&[0xFF, 0xFE], value.bytes()].concat().into(), to));
        }
        (Value::Bytes(..), _) => return Ok(fit(value, to)),
        (Value::Float(number), _) if from.kind == Real => (*number as f32).to_be_bytes().to_vec(),
        (Value::Float(number), _) => number.to_be_bytes().to_vec(),
        _ if (Bit..=Money).contains(&from.kind) => value.int().to_be_bytes()[16 - from.length as usize..].to_vec(),
        _ => return Err(unsupported(format!("conversion from {} to binary", from.kind.name()))),
    };
    // Numbers are cut and padded on the left.
    if to.length != MAX && (to.kind != VarBinary || bytes.len() > to.length as usize) {
        bytes.reverse();
        bytes.resize(to.length as usize, 0);
        bytes.reverse();
    }
    Ok(bytes.into())
}

fn from_binary(value: Value, to: Type) -> Result<Value> {
    let bytes = value.bytes();
    match to.kind {
        Guid => Ok(fit(value, to)),
        Bit => Ok(bytes.last().is_some_and(|byte| *byte != 0).into()),
        TinyInt => Ok(bytes.last().copied().unwrap_or(0).into()),
        SmallInt | Int | BigInt | SmallMoney | Money => {
            let low_first: Vec<u8> =
                bytes.iter().rev().copied().chain(std::iter::repeat(0)).take(to.length as usize).collect();
            Ok(signed_le(&low_first).into())
        }
        HierarchyId if hierarchy::format(bytes).is_some() => Ok(value),
        Geometry | Geography if Spatial::from_bytes(bytes, to.kind).is_some() => Ok(value),
        HierarchyId | Geometry | Geography => Err(invalid_clr(to)),
        Xml if bytes.starts_with(&[0xFF, 0xFE]) => parse(&to.string(&value), to, to),
        Xml => parse(&String::from_utf8_lossy(bytes), to, to),
        _ => Err(unsupported(format!("conversion from binary to {}", to.kind.name()))),
    }
}

fn parse(text: &str, from: Type, to: Type) -> Result<Value> {
    let (source, target, trimmed) = (from.kind.name(), to.kind.name(), text.trim_matches(' '));
    let invalid = || match to.kind {
        Bit | TinyInt | SmallInt | Int => {
            error(245, format!("Conversion failed when converting the {source} value '{text}' to data type {target}."))
        }
        Guid => error(8169, "Conversion failed when converting from a character string to uniqueidentifier."),
        Xml => error(9400, "XML parsing: the input is not well formed."),
        Json | Vector => error(13609, "JSON text is not properly formatted."),
        _ if to.kind.is_clr() => invalid_clr(to),
        _ => error(8114, format!("Error converting data type {source} to {target}.")),
    };
    let value = match to.kind {
        _ if to.kind.is_temporal() => return temporal::parse(text, to),
        _ if to.kind.is_number() && !to.kind.is_decimal() && trimmed.is_empty() => {
            return to_number(0.into(), Type::of(Int), to);
        }
        Bit if trimmed.eq_ignore_ascii_case("true") => Some(true.into()),
        Bit if trimmed.eq_ignore_ascii_case("false") => Some(false.into()),
        Bit => trimmed.parse::<i128>().ok().map(|number| (number != 0).into()),
        Real | Float => {
            return number::checked_float(
                trimmed.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(invalid)?,
                to,
            );
        }
        _ if to.kind.is_integer() && trimmed.contains('.') => None,
        _ if to.kind.is_exact() => return number::checked(number::parse(trimmed, to.scale).ok_or_else(invalid)?, to),
        Guid => {
            let text = text
                .trim_start_matches('{')
                .get(..36)
                .filter(|text| text.split('-').map(str::len).eq([8, 4, 4, 4, 12]));
            text.and_then(|text| hex::decode(text.replace('-', "")).ok()).map(|bytes| swap_guid(&bytes).into())
        }
        // A UTF-16 string cannot declare itself to be anything else.
        Xml if from.kind.is_string()
            && from.unit() == 2
            && text.split_once("?>").is_some_and(|(head, _)| head.to_lowercase().contains("encoding=\"utf-8")) =>
        {
            fail!(9402, "XML parsing: unable to switch the encoding")
        }
        Xml => xml::normalize(text).map(Value::from),
        Json => serde_json::from_str::<serde_json::Value>(text)
            .ok()
            .filter(|json| json.is_object() || json.is_array())
            .map(|_| text.into()),
        Vector => serde_json::from_str::<Vec<f32>>(text)
            .ok()
            .filter(|vector| 8 + 4 * vector.len() as i32 == to.length)
            .map(|vector| {
                let numbers: Vec<_> = vector.into_iter().map(|number| number::format_float(number.into(), 1)).collect();
                format!("[{}]", numbers.join(",")).into()
            }),
        HierarchyId => hierarchy::parse(text).map(Value::from),
        _ => Spatial::parse(text, if to.kind == Geography { 4326 } else { 0 }, to.kind)
            .map(|shape| shape.to_bytes(to.kind).into()),
    };
    value.ok_or_else(invalid)
}
