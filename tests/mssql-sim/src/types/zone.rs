//! Windows time zones. Today's daylight rules are applied to every year.

use super::temporal::{DAY, HOUR, MINUTE, date_of, midnight};
use crate::error::{Result, fail};
use chrono::{Datelike, NaiveDate};

#[derive(Clone, Copy)]
enum Daylight {
    Never,
    Europe,
    America,
    Australia,
}

#[derive(Clone, Copy)]
pub struct Zone(pub &'static str, i16, Daylight);

pub const UTC: Zone = Zone("UTC", 0, Daylight::Never);

const ZONES: [Zone; 13] = [
    UTC,
    Zone("GMT Standard Time", 0, Daylight::Europe),
    Zone("W. Europe Standard Time", 60, Daylight::Europe),
    Zone("Central European Standard Time", 60, Daylight::Europe),
    Zone("Russian Standard Time", 180, Daylight::Never),
    Zone("India Standard Time", 330, Daylight::Never),
    Zone("China Standard Time", 480, Daylight::Never),
    Zone("Tokyo Standard Time", 540, Daylight::Never),
    Zone("AUS Eastern Standard Time", 600, Daylight::Australia),
    Zone("Eastern Standard Time", -300, Daylight::America),
    Zone("Central Standard Time", -360, Daylight::America),
    Zone("Mountain Standard Time", -420, Daylight::America),
    Zone("Pacific Standard Time", -480, Daylight::America),
];

impl Zone {
    pub fn named(name: &str) -> Result<Self> {
        match ZONES.iter().find(|zone| zone.0.eq_ignore_ascii_case(name)) {
            Some(zone) => Ok(*zone),
            None => fail!(9820, "The time zone parameter '{name}' provided to AT TIME ZONE clause is invalid."),
        }
    }

    /// The wall-clock ticks and offset at an instant.
    pub fn at(self, utc: i64) -> (i64, i16) {
        let Self(_, offset, daylight) = self;
        let sunday_from = |month, day| {
            let date = NaiveDate::from_ymd_opt(date_of(utc).year(), month, day).unwrap_or_default();
            midnight(date) + i64::from(6 - date.weekday().num_days_from_monday()) * DAY
        };
        let standard = utc + i64::from(offset) * MINUTE;
        let summer = match daylight {
            Daylight::Never => false,
            Daylight::Europe => (sunday_from(3, 25) + HOUR..sunday_from(10, 25) + HOUR).contains(&utc),
            Daylight::America => (sunday_from(3, 8) + 2 * HOUR..sunday_from(11, 1) + HOUR).contains(&standard),
            Daylight::Australia => !(sunday_from(4, 1) + 2 * HOUR..sunday_from(10, 1) + 2 * HOUR).contains(&standard),
        };
        if summer { (standard + HOUR, offset + 60) } else { (standard, offset) }
    }

    /// The instant of a wall-clock time. A repeated hour is taken as its first pass, and a skipped
    /// one moves forward.
    pub fn instant(self, local: i64) -> i64 {
        let standard = local - i64::from(self.1) * MINUTE;
        if self.at(standard - HOUR).0 == local { standard - HOUR } else { standard }
    }
}
