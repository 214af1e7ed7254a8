//! `snapshot_window`: the hours of the day in which whole tables may be read.

use std::fmt;

use chrono::{NaiveTime, Timelike};
use serde::Deserialize;

const MINUTES_PER_DAY: i64 = 24 * 60;

/// From one minute of the day up to, and not including, another. It may span midnight.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Window {
    opens: i64,
    closes: i64,
}

impl Window {
    /// `local_ms` is the local time, in milliseconds since 1970.
    pub fn is_open_at(self, local_ms: i64) -> bool {
        let since_opening = |minute: i64| (minute - self.opens).rem_euclid(MINUTES_PER_DAY);
        since_opening(local_ms.div_euclid(60_000)) < since_opening(self.closes)
    }
}

impl TryFrom<String> for Window {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Window, Self::Error> {
        let minute = |time: &str| {
            let time = NaiveTime::parse_from_str(&time.trim().replace("24:00", "00:00"), "%H:%M").ok()?;
            Some(i64::from(time.num_seconds_from_midnight() / 60))
        };
        match text.split_once(['-', '–']).and_then(|(opens, closes)| minute(opens).zip(minute(closes))) {
            Some((opens, closes)) if opens == closes => {
                Err("the window opens and closes at the same time. To read at any hour, leave snapshot_window out")
            }
            Some((opens, closes)) => Ok(Window { opens, closes }),
            None => Err("expected two times of the 24-hour clock, such as \"22:00-05:00\""),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Window { opens, closes } = self;
        write!(f, "{:02}:{:02}-{:02}:{:02}", opens / 60, opens % 60, closes / 60, closes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_hours(text: &str) -> Vec<i64> {
        let window = Window::try_from(text.to_owned()).unwrap();
        (0..24).filter(|hour| window.is_open_at((20_000 * 24 + hour) * 3_600_000)).collect()
    }

    #[test]
    fn a_window_includes_its_start_and_may_span_midnight() {
        assert_eq!(open_hours("22:00-05:00"), [0, 1, 2, 3, 4, 22, 23]);
        assert_eq!(open_hours("1:30 – 4:01"), [2, 3, 4]);
        assert_eq!(open_hours("21:00-24:00"), [21, 22, 23]);
        for text in ["", "22-05", "22:00", "10pm-5am", "25:00-01:00", "03:00-03:00", "00:00-24:00", "1:00-2:00-3:00"] {
            assert!(Window::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
