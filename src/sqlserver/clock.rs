//! Converts CDC's commit times to UTC.
//!
//! CDC records them in the server's local time, with no offset. Applying the server's present offset would be wrong for
//! commits from before a daylight-saving change, so the offset is looked up for each commit time, and cached.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use tracing::warn;
use windows_timezones::WindowsTimezone;

use super::{Server, Statement, errors::none_on_error};
use crate::{
    model::{
        Error, Parameter, Result, Value,
        value::{TICKS_PER_MILLISECOND, TICKS_PER_MINUTE},
    },
    service::now_ms,
};

/// The granularity of the cache. A zone's offset changes only at a quarter of an hour.
const QUARTER: i64 = 15 * TICKS_PER_MINUTE;
const MINUTE_MS: i64 = 60_000;
const ASK_TIME_EVERY: Duration = Duration::from_secs(10);
/// The error with which servers before 2022 reject `CURRENT_TIMEZONE_ID`.
const UNKNOWN_FUNCTION: [u32; 1] = [195];
/// Servers before 2016 reject `AT TIME ZONE` as a syntax error, and later ones may not know the zone's name.
const CANNOT_CONVERT: [u32; 3] = [102, 156, 9820];

enum Zone {
    /// The server converts with `AT TIME ZONE`. This is preferred, since its clock follows its own rules for the zone.
    ConvertedByServer(String),
    /// The server cannot convert, so the built-in time zone database is used.
    ConvertedHere(Tz),
}

pub struct Clock {
    /// `None` if the zone is unknown. The server's present offset is then used.
    zone: Option<Zone>,
    /// For each quarter of an hour of local time, the offset in minutes at that time and an hour later.
    offsets: Mutex<HashMap<i64, (i64, i64)>>,
    /// When the server's local time was last read, and by how much it was ahead of this machine's UTC.
    ahead: Mutex<Option<(Instant, i64)>>,
}

impl Clock {
    /// Finds the server's zone, from the `configured` name or else from the server. A zone is accepted only if it gives
    /// the server's present offset.
    pub async fn new(server: &Server, configured: Option<&str>) -> Result<Clock> {
        let name = match configured {
            Some(name) => Some(name.to_owned()),
            None => none_on_error(server.row("SELECT CURRENT_TIMEZONE_ID()").await, &UNKNOWN_FUNCTION)?
                .map(|row| row.get(0))
                .transpose()?
                .flatten(),
        };
        let now = server.row("SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET()), SYSUTCDATETIME()").await?;
        let (present, mut zone) = (now.get::<i64>(0)?, None);
        if let Some(name) = name {
            let sql = "SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET() AT TIME ZONE @P1)";
            let utc = to_datetime(now.get(1)?);
            zone = match none_on_error(server.row(Statement::new(sql, [name.as_str().into()])).await, &CANNOT_CONVERT)?
            {
                Some(row) => (row.get::<i64>(0)? == present).then_some(Zone::ConvertedByServer(name)),
                None => find_zone(&name)
                    .filter(|it| minutes(it.offset_from_utc_datetime(&utc)) == present)
                    .map(Zone::ConvertedHere),
            };
        }
        match (configured, &zone) {
            (Some(name), None) => {
                return Err(Error::usage(format!(
                    "[source] time_zone `{name}` is not the server's zone, which is {present} minutes from UTC now. Use its Windows name, as `tzutil /g` or sys.time_zone_info gives it"
                )));
            }
            (None, None) if present != 0 => warn!(
                "SQL Server does not name its time zone, so commit times from before a clock change may be an hour off. Set time_zone under [source]"
            ),
            _ => {}
        }
        Ok(Clock { zone, offsets: Mutex::default(), ahead: Mutex::default() })
    }

    /// The server's local time now, in milliseconds since 1970.
    pub async fn local_now_ms(&self, server: &Server) -> Result<i64> {
        let ahead = || self.ahead.lock().expect("no panic while the offset is locked");
        if let Some((_, ahead_ms)) = ahead().filter(|(read_at, _)| read_at.elapsed() < ASK_TIME_EVERY) {
            return Ok(now_ms() + ahead_ms);
        }
        let local_ms = server.row("SELECT SYSDATETIME()").await?.get::<i64>(0)?.div_euclid(TICKS_PER_MILLISECOND);
        *ahead() = Some((Instant::now(), local_ms - now_ms()));
        Ok(local_ms)
    }

    /// Converts a commit time to milliseconds since 1970 in UTC.
    ///
    /// When the clocks go back, one local hour happens twice. A time in that hour is placed in the second pass if that
    /// makes it about now, or if the first pass would put it well before `previous_ms`, the time of the preceding
    /// commit.
    pub async fn utc_ms(&self, server: &Server, local_ticks: i64, previous_ms: i64) -> Result<i64> {
        let quarter = local_ticks.div_euclid(QUARTER);
        let known = self.offsets().get(&quarter).copied();
        let (offset, an_hour_later) = match known {
            Some(offsets) => offsets,
            None => self.look_up_offsets(server, quarter).await?,
        };
        let local_ms = local_ticks.div_euclid(TICKS_PER_MILLISECOND);
        let (first, second) = (local_ms - offset * MINUTE_MS, local_ms - an_hour_later * MINUTE_MS);
        let just_now = || (now_ms() - second).abs() < 5 * MINUTE_MS;
        Ok(if second > first && (just_now() || first < previous_ms - MINUTE_MS) { second } else { first })
    }

    /// Looks up and caches the two offsets for a quarter of an hour.
    async fn look_up_offsets(&self, server: &Server, quarter: i64) -> Result<(i64, i64)> {
        let ask = async |statement: Statement| {
            let row = server.row(statement).await?;
            Ok::<_, Error>((row.get(0)?, row.get(1)?))
        };
        let found = match &self.zone {
            Some(Zone::ConvertedHere(zone)) => {
                let local = to_datetime(quarter * QUARTER);
                (offset_at(*zone, local), offset_at(*zone, local + TimeDelta::hours(1)))
            }
            Some(Zone::ConvertedByServer(zone)) => {
                let sql = "SELECT DATEPART(TZOFFSET, CAST(@P1 AS datetime2(0)) AT TIME ZONE @P2), \
                     DATEPART(TZOFFSET, DATEADD(HOUR, 1, CAST(@P1 AS datetime2(0))) AT TIME ZONE @P2)";
                let local = Value::Timestamp { ticks: quarter * QUARTER, digits: 0 }.to_string();
                ask(Statement::new(sql, [Parameter::Text(local), zone.as_str().into()])).await?
            }
            None => {
                ask("SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET()), DATEPART(TZOFFSET, SYSDATETIMEOFFSET())".into())
                    .await?
            }
        };
        let mut offsets = self.offsets();
        if offsets.len() > 4096 {
            offsets.clear();
        }
        offsets.insert(quarter, found);
        Ok(found)
    }

    fn offsets(&self) -> std::sync::MutexGuard<'_, HashMap<i64, (i64, i64)>> {
        self.offsets.lock().expect("no panic while the offsets are locked")
    }
}

/// Finds a zone by its Windows or IANA name, ignoring case.
fn find_zone(name: &str) -> Option<Tz> {
    let mut windows = TZ_VARIANTS.iter().filter_map(|zone| WindowsTimezone::try_from(*zone).ok());
    let by_windows_name = windows.find(|zone| zone.name().eq_ignore_ascii_case(name)).map(Tz::from);
    by_windows_name.or_else(|| TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name)))
}

fn to_datetime(ticks: i64) -> NaiveDateTime {
    DateTime::from_timestamp_millis(ticks / TICKS_PER_MILLISECOND).unwrap_or_default().naive_utc()
}

fn minutes(offset: impl Offset) -> i64 {
    i64::from(offset.fix().local_minus_utc() / 60)
}

/// The offset at a local time, by the rules of `AT TIME ZONE`: a repeated hour gets the offset of its first pass, and a
/// skipped hour the offset that follows it.
fn offset_at(zone: Tz, local: NaiveDateTime) -> i64 {
    let offset = zone.offset_from_local_datetime(&local).earliest();
    minutes(offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&(local + TimeDelta::days(1)))))
}
