//! Exact and approximate numbers: ranges, text and arithmetic.

use super::{Kind, Type, Value};
use crate::error::{Error, Result, error, fail};
use num_bigint::BigInt;

pub fn power(exponent: u8) -> i128 {
    const POWERS: [i128; 39] = {
        let (mut powers, mut at) = ([1; 39], 1);
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

pub fn overflow(to: Type) -> Error {
    error(8115, format!("Arithmetic overflow error converting expression to data type {}.", to.kind.name()))
}

pub fn checked(number: Option<i128>, ty: Type) -> Result<Value> {
    let fits = |number: &i128| match ty.kind {
        Kind::TinyInt => (0..=255).contains(number),
        Kind::Decimal | Kind::Numeric => number.unsigned_abs() < power(ty.precision) as u128,
        _ => matches!(number >> (ty.length * 8 - 1), 0 | -1),
    };
    number.filter(fits).map(Value::Int).ok_or_else(|| overflow(ty))
}

pub fn checked_float(number: f64, ty: Type) -> Result<Value> {
    let number = if ty.kind == Kind::Real { f64::from(number as f32) } else { number };
    if number.is_finite() { Ok(Value::Float(number)) } else { Err(overflow(ty)) }
}

/// Rounds half away from zero.
pub fn rescale(number: i128, from: u8, to: u8) -> Option<i128> {
    if to >= from {
        return number.checked_mul(power(to - from));
    }
    let divisor = power(from - to);
    Some(number / divisor + i128::from((number % divisor).abs() >= divisor / 2) * number.signum())
}

pub fn format(number: i128, scale: u8) -> String {
    if scale == 0 {
        return number.to_string();
    }
    let (sign, one, width) = (if number < 0 { "-" } else { "" }, power(scale), usize::from(scale));
    format!("{sign}{}.{:0width$}", (number / one).abs(), (number % one).abs())
}

/// The outer None is bad syntax; the inner one is overflow.
pub fn parse(text: &str, scale: u8) -> Option<Option<i128>> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let round_up = fraction.as_bytes().get(usize::from(scale)).is_some_and(|digit| *digit >= b'5');
    let mut digits = whole.bytes().chain(fraction.bytes().chain(std::iter::repeat(b'0')).take(scale.into()));
    let number = digits.try_fold(0i128, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some(number.map(|number| number.saturating_add(round_up.into()) * sign))
}

/// Style 0 keeps only six digits, which is why floats must not travel as text.
pub fn format_float(number: f64, style: i32) -> String {
    let digits = match style {
        1 => 7,
        2 | 126 => 15,
        3 => 16,
        _ => 5,
    };
    let scientific = format!("{number:.digits$e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or(0);
    match style {
        0 if (-4..6).contains(&exponent) => scientific.parse::<f64>().unwrap_or(number).to_string(),
        0 => format!("{}e{exponent:+04}", mantissa.trim_end_matches('0').trim_end_matches('.')),
        _ => format!("{mantissa}e{exponent:+04}"),
    }
}

/// The type of `a operator b` where either is a decimal.
pub fn decimal_result(operator: char, a: Type, b: Type) -> Type {
    let [p1, s1, p2, s2] = [a.precision, a.scale, b.precision, b.scale].map(i32::from);
    let (whole, scale) = match operator {
        '*' => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        '/' => (p1 - s1 + s2, 6.max(s1 + p2 + 1)),
        '%' => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        _ => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
    };
    let room = if matches!(operator, '*' | '/') { (38 - whole).max(6) } else { 39 - whole };
    let scale = scale.min(room);
    Type::decimal(a.kind.max(b.kind), (whole + scale).clamp(1, 38) as u8, scale as u8)
}

/// Each operand comes with its scale.
pub fn calculate(operator: char, a: (&Value, u8), b: (&Value, u8), result: Type) -> Result<Value> {
    if matches!(operator, '/' | '%') && matches!(b.0, Value::Int(0) | Value::Float(0.0)) {
        fail!(8134, "Divide by zero error encountered.");
    }
    if let (Value::Float(a), Value::Float(b)) = (a.0, b.0) {
        return checked_float(
            match operator {
                '+' => a + b,
                '-' => a - b,
                '*' => a * b,
                _ => a / b,
            },
            result,
        );
    }
    let (x, y) = (a.0.int(), b.0.int());
    if a.1 == 0 && b.1 == 0 && result.scale == 0 {
        let number = match operator {
            '+' => x.checked_add(y),
            '-' => x.checked_sub(y),
            '*' => x.checked_mul(y),
            '/' => x.checked_div(y),
            '%' => x.checked_rem(y),
            '&' => Some(x & y),
            '|' => Some(x | y),
            _ => Some(x ^ y),
        };
        return if result.kind == Kind::Bit { Ok(number.into()) } else { checked(number, result) };
    }
    let shifted = |number: i128, by: u8| BigInt::from(number) * BigInt::from(10).pow(by.into());
    let common = a.1.max(b.1);
    let (number, scale) = match operator {
        '+' => (shifted(x, common - a.1) + shifted(y, common - b.1), common),
        '-' => (shifted(x, common - a.1) - shifted(y, common - b.1), common),
        '%' => (shifted(x, common - a.1) % shifted(y, common - b.1), common),
        '*' => (BigInt::from(x) * y, a.1 + b.1),
        _ => (shifted(x, result.scale + b.1) / shifted(y, a.1), result.scale),
    };
    let divisor = shifted(1, scale - result.scale);
    let half = &divisor / if number < BigInt::ZERO { -2 } else { 2 };
    let rounded: BigInt = (number + half) / divisor;
    checked(i128::try_from(rounded).ok(), result)
}
