//! Dates and times, as 100 ns ticks since 0001-01-01 (or since midnight, for `time`).

use super::{Kind, Type, Value, number::power};
use crate::error::{Result, error, fail, unsupported};
use chrono::{Datelike, NaiveDate};
use std::time::SystemTime;

pub const MILLISECOND: i64 = 10_000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const YEAR_1900: i64 = 693_595 * DAY;
const YEAR_1753: i64 = 639_905 * DAY;
const YEAR_1970: i64 = 719_162 * DAY;
const YEAR_10000: i64 = 3_652_059 * DAY;

pub fn system_utc() -> i64 {
    YEAR_1970 + SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| (elapsed.as_nanos() / 100) as i64)
}

pub fn date_of(ticks: i64) -> NaiveDate {
    NaiveDate::from_num_days_from_ce_opt((ticks / DAY) as i32 + 1).unwrap_or_default()
}

pub fn midnight(date: NaiveDate) -> i64 {
    i64::from(date.num_days_from_ce() - 1) * DAY
}

/// datetime counts three-hundredths of a second.
pub fn to_300ths(time_of_day: i64) -> i64 {
    (time_of_day * 3 + 50_000) / 100_000
}

pub fn from_300ths(count: i64) -> i64 {
    (count * 100_000 + 1) / 3
}

pub fn round_to_datetime(ticks: i64) -> i64 {
    ticks - ticks % DAY + from_300ths(to_300ths(ticks % DAY))
}

/// The wall-clock ticks and the offset of a value.
pub fn local(value: &Value, kind: Kind) -> (i64, i16) {
    match value {
        Value::Zoned(utc, offset) => (utc + i64::from(*offset) * MINUTE, *offset),
        _ if kind == Kind::Time => (YEAR_1900 + value.int() as i64, 0),
        _ => (value.int() as i64, 0),
    }
}

/// Rounds a wall-clock time to the type and checks its range.
pub fn fit(ticks: i64, offset: i16, to: Type) -> Result<Value> {
    let round = |ticks: i64, step: i64| (ticks + step / 2) / step * step;
    let step = power(7 - to.scale) as i64;
    let (rounded, range) = match to.kind {
        Kind::Time => return Ok(round(ticks % DAY, step).min(DAY - step).into()),
        Kind::Date => (ticks - ticks.rem_euclid(DAY), 0..YEAR_10000),
        Kind::DateTime => (round_to_datetime(ticks), YEAR_1753..YEAR_10000),
        Kind::SmallDateTime => (round(round_to_datetime(ticks), MINUTE), YEAR_1900..YEAR_1900 + 65_536 * DAY),
        _ if (0..YEAR_10000).contains(&ticks) => (round(ticks, step).min(YEAR_10000 - step), 0..YEAR_10000),
        _ => (ticks, 0..YEAR_10000),
    };
    let utc = rounded - i64::from(offset) * MINUTE;
    match to.kind {
        Kind::DateTimeOffset if range.contains(&utc) && range.contains(&rounded) => Ok(Value::Zoned(utc, offset)),
        kind if kind != Kind::DateTimeOffset && range.contains(&rounded) => Ok(rounded.into()),
        kind => fail!(242, "The conversion to a {} data type resulted in an out-of-range value.", kind.name()),
    }
}

pub fn parse(text: &str, to: Type) -> Result<Value> {
    let legacy = matches!(to.kind, Kind::DateTime | Kind::SmallDateTime);
    let (ticks, offset) = parse_iso(text.trim(), legacy)
        .ok_or_else(|| error(241, "Conversion failed when converting date and/or time from character string."))?;
    fit(ticks, offset, to)
}

fn digits(text: &str) -> Option<i64> {
    (text.len() < 10 && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

/// Minutes east, from `+hh:mm`.
pub fn parse_offset(text: &str) -> Option<i16> {
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let total = digits(hours)? * 60 + digits(minutes).filter(|minutes| *minutes < 60)?;
    (total <= 840).then_some(if text.starts_with('-') { -total } else { total } as i16)
}

/// The legacy types take neither an offset nor more than three fractional digits.
fn parse_iso(text: &str, legacy: bool) -> Option<(i64, i16)> {
    let (date, time) = match text.split_once(['T', ' ']) {
        Some((date, time)) if !date.contains(':') => (date, time.trim_start()),
        _ if text.contains(':') => ("", text),
        _ => (text, ""),
    };
    let day = match date.split(['-', '/']).collect::<Vec<_>>()[..] {
        [""] => Some((1900, 1, 1)),
        [packed] if packed.len() == 8 => digits(packed).map(|n| (n / 10_000, n / 100 % 100, n % 100)),
        [year, month, day] if year.len() == 4 => Some((digits(year)?, digits(month)?, digits(day)?)),
        _ => None,
    };
    let (year, month, day) = day.filter(|day| day.0 > 0)?;
    let date = midnight(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?);
    let (time, offset) = match time.find(['+', '-']) {
        Some(_) if legacy => return None,
        Some(at) => (time[..at].trim_end(), parse_offset(&time[at..])?),
        None => (time.strip_suffix('Z').unwrap_or(time), 0),
    };
    let (clock, fraction) = time.split_once('.').unwrap_or((time, "0"));
    let (hour, minute, second) = match clock.split(':').collect::<Vec<_>>()[..] {
        [""] => (0, 0, 0),
        [hour, minute] => (digits(hour)?, digits(minute)?, 0),
        [hour, minute, second] => (digits(hour)?, digits(minute)?, digits(second)?),
        _ => return None,
    };
    let nanoseconds = digits(fraction)? * power(9 - fraction.len() as u8) as i64;
    let valid = hour < 24 && minute < 60 && second < 60 && !(legacy && fraction.len() > 3);
    valid.then_some((date + hour * HOUR + minute * MINUTE + second * SECOND + (nanoseconds + 50) / 100, offset))
}

/// Text in one of CONVERT's styles.
pub fn format(value: &Value, ty: Type, style: Option<i32>) -> Result<String> {
    let legacy = matches!(ty.kind, Kind::DateTime | Kind::SmallDateTime);
    let style = style.unwrap_or(if legacy { 0 } else { 121 });
    let (ticks, offset) = if style == 127 { (value.int() as i64, 0) } else { local(value, ty.kind) };
    let (date, hour, minute) = (date_of(ticks), ticks % DAY / HOUR, ticks % HOUR / MINUTE);
    let (year, month, day) = (date.year(), date.month(), date.day());
    let date_text = format!("{year:04}-{month:02}-{day:02}");
    let mut time = format!("{hour:02}:{minute:02}:{:02}", ticks % MINUTE / SECOND);
    let iso = matches!(style, 126 | 127);
    let separator = match style {
        0 | 100 => {
            let name = &"JanFebMarAprMayJunJulAugSepOctNovDec"[month as usize * 3 - 3..][..3];
            let half = if hour < 12 { "AM" } else { "PM" };
            return Ok(format!("{name} {day:2} {year} {:2}:{minute:02}{half}", (hour + 11) % 12 + 1));
        }
        23 => return Ok(date_text),
        112 => return Ok(date_text.replace('-', "")),
        8 | 108 => return Ok(time),
        20 | 21 | 25 | 120 | 121 => " ",
        126 | 127 => "T",
        _ => return Err(unsupported(format!("date style {style}"))),
    };
    let scale = if legacy { 3 } else { ty.scale };
    if scale > 0 && !matches!(style, 20 | 120) && !(iso && ticks % SECOND == 0) {
        let step = power(7 - scale) as i64;
        time += &format!(".{:01$}", (ticks % SECOND + step / 2) / step, usize::from(scale));
    }
    let zone = format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
    Ok(match ty.kind {
        Kind::Date => date_text,
        Kind::Time => time,
        Kind::DateTimeOffset if style == 127 => format!("{date_text}T{time}Z"),
        Kind::DateTimeOffset if iso => format!("{date_text}T{time}{zone}"),
        Kind::DateTimeOffset => format!("{date_text} {time} {zone}"),
        _ => format!("{date_text}{separator}{time}"),
    })
}
