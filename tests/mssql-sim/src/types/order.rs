//! Sort keys: bytes that order as SQL Server orders the values. Indexes, sorts, groups and
//! comparisons all use them. No key is a prefix of another, and none starts with 0xFF.

use super::{Kind, Type, Value, number::power, value::signed_width};
use std::cmp::Ordering;

/// Whether keys of the two types can be compared with each other.
pub fn same_keys(a: Type, b: Type) -> bool {
    family(a.kind) == family(b.kind)
        && (a.kind == Kind::Time) == (b.kind == Kind::Time)
        && (!a.kind.is_string() || (a.collation, a.unit()) == (b.collation, b.unit()))
}

/// In the order that sql_variant gives to values of different families.
fn family(kind: Kind) -> u8 {
    match kind {
        Kind::Guid => 1,
        _ if kind.is_binary() => 2,
        _ if kind.is_string() => 3,
        _ if kind.is_exact() => 4,
        _ if kind.is_float() => 5,
        _ if kind.is_temporal() => 6,
        _ => 7 + kind as u8,
    }
}

pub fn compare(a: &Value, a_type: Type, b: &Value, b_type: Type) -> Ordering {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) if a_type.scale == b_type.scale => a.cmp(b),
        _ if a_type.kind.is_binary() => trim(a.bytes(), 0).cmp(trim(b.bytes(), 0)),
        _ => key(a, a_type, false).cmp(&key(b, b_type, false)),
    }
}

pub fn key(value: &Value, ty: Type, descending: bool) -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    append_key(value, ty, descending, &mut key);
    key
}

pub fn append_key(value: &Value, ty: Type, descending: bool, key: &mut Vec<u8>) {
    let start = key.len();
    key.push(if value.is_null() { 1 } else { 2 });
    match value {
        Value::Null => {}
        Value::Int(number) if ty.kind.is_exact() && ty.scale > 0 => {
            let one = power(ty.scale);
            append_integer(number.div_euclid(one), key);
            append_integer(number.rem_euclid(one) * power(38 - ty.scale), key);
        }
        Value::Int(_) | Value::Zoned(..) => {
            append_integer(value.int(), key);
            append_integer(0, key);
        }
        Value::Float(number) => {
            let bits = (number + 0.0).to_bits();
            key.extend((if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).to_be_bytes());
        }
        Value::Variant(inner) => {
            key.push(family(inner.0.kind));
            append_key(&inner.1, inner.0, false, key);
        }
        Value::Bytes(..) if ty.kind == Kind::Guid => {
            key.extend([10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3].map(|at| value.bytes()[at]));
        }
        Value::Bytes(..) if ty.kind.is_string() => append_text(value.bytes(), ty, key),
        Value::Bytes(..) => append_bytes(trim(value.bytes(), 0), key),
    }
    if descending {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

pub fn trim<T: PartialEq>(items: &[T], padding: T) -> &[T] {
    &items[..items.iter().rposition(|item| *item != padding).map_or(0, |last| last + 1)]
}

fn append_integer(number: i128, key: &mut Vec<u8>) {
    let width = if number == 0 { 0 } else { signed_width(number) };
    key.push(if number < 0 { 128 - width } else { 128 + width } as u8);
    key.extend(&number.to_be_bytes()[16 - width..]);
}

fn append_bytes(bytes: &[u8], key: &mut Vec<u8>) {
    for byte in bytes {
        key.push(*byte);
        if *byte == 0 {
            key.push(1);
        }
    }
    key.extend([0, 0]);
}

fn append_text(bytes: &[u8], ty: Type, key: &mut Vec<u8>) {
    if ty.collation.is_binary() && !ty.kind.is_unicode() {
        return append_bytes(trim(bytes, b' '), key);
    }
    let by_word = !ty.collation.is_binary() && ty.collation.sorts_by_word(ty.kind.is_unicode());
    let (mut accents, mut cases, mut marks) = (Vec::new(), Vec::new(), Vec::new());
    for (at, &unit) in trim(&ty.units(bytes), 32).iter().enumerate() {
        if by_word && matches!(unit, 0x27 | 0x2D) {
            marks.extend([(at >> 8) as u8, at as u8, unit as u8]);
            continue;
        }
        let (letter, accent, case) = ty.collation.weights(unit);
        key.extend(&letter.to_be_bytes()[1..]);
        accents.push(accent);
        cases.push(case);
    }
    key.push(0);
    for level in [accents, cases, marks] {
        append_bytes(trim(&level, 0), key);
    }
}
