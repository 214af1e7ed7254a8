//! Estimates the credits that a sink's flushes use, for `init` and `check`.
//!
//! Snowflake bills the time that a warehouse runs, busy or not. Each flush resumes the warehouse, which then runs until
//! it has been idle for `AUTO_SUSPEND` seconds.

use std::time::Duration;

use humantime::format_duration;

use super::session::SnowflakeSession;
use crate::{
    model::{Result, finding::Finding},
    snowflake::Rows,
};

/// What the estimate assumes, in words for the user.
pub const ASSUMPTIONS: &str =
    "every table changes in every interval, and takes one MERGE of 1.5 s, up to eight at once";
const MERGE_SECONDS: f64 = 1.5;
/// How many statements a warehouse runs at once, unless its `MAX_CONCURRENCY_LEVEL` has been changed.
pub const CONCURRENCY: usize = 8;
/// Each resume is billed for at least this long.
const MINIMUM_SECONDS: f64 = 60.0;
/// The sizes as SHOW WAREHOUSES names them. The first costs 1 credit an hour, and each costs twice the one before.
const SIZES: [&str; 10] =
    ["X-Small", "Small", "Medium", "Large", "X-Large", "2X-Large", "3X-Large", "4X-Large", "5X-Large", "6X-Large"];
/// An interval with which `check` compares a shorter one.
const LONG_INTERVAL: Duration = Duration::from_secs(15 * 60);

pub struct Warehouse {
    size: &'static str,
    kind: &'static str,
    credits_an_hour: f64,
    /// `None` if the warehouse never suspends by itself.
    auto_suspend_seconds: Option<u32>,
}

/// The work of one sink.
#[derive(Clone, Copy)]
pub struct Flushes {
    pub interval: Duration,
    pub tables: usize,
    pub sessions: usize,
}

impl Flushes {
    fn seconds_each(&self) -> f64 {
        self.tables.max(1).div_ceil(self.sessions.min(CONCURRENCY)) as f64 * MERGE_SECONDS
    }
}

impl Warehouse {
    /// The warehouse that `connect/snowflake-setup.sql` creates.
    pub const OF_SETUP_SCRIPT: Warehouse =
        Warehouse { size: SIZES[0], kind: "generation 1", credits_an_hour: 1.0, auto_suspend_seconds: Some(60) };

    /// The session's warehouse in the result of SHOW WAREHOUSES. `None` if it is not there, or its rate is not known.
    fn current(listed: &Rows) -> Option<Warehouse> {
        let row = listed.rows.iter().find(|row| listed.cell(row, "is_current") == Some("Y"))?;
        let cell = |name| listed.cell(row, name).unwrap_or_default();
        let size = SIZES.iter().position(|size| size.eq_ignore_ascii_case(cell("size")))?;
        // Before Snowflake added the column `generation`, only `resource_constraint` showed it.
        let is_second_generation = cell("generation") == "2" || cell("resource_constraint") == "STANDARD_GEN_2";
        let (kind, factor) = match cell("type") {
            // This is the rate on AWS and Google Cloud. Azure's is a little lower.
            "STANDARD" if is_second_generation => ("generation 2", 1.35),
            "STANDARD" => ("generation 1", 1.0),
            "SNOWPARK-OPTIMIZED" => ("Snowpark-optimized", 1.5),
            _ => return None,
        };
        Some(Warehouse {
            size: SIZES[size],
            kind,
            credits_an_hour: f64::from(1 << size) * factor,
            auto_suspend_seconds: cell("auto_suspend").parse().ok().filter(|seconds| *seconds > 0),
        })
    }

    pub fn credits_a_day(&self, flushes: Flushes) -> f64 {
        let interval = flushes.interval.as_secs_f64();
        let running = flushes.seconds_each() + self.auto_suspend_seconds.map_or(f64::INFINITY, f64::from);
        let billed = if running >= interval { interval } else { running.max(MINIMUM_SECONDS) };
        24.0 * self.credits_an_hour * billed / interval
    }
}

impl std::fmt::Display for Warehouse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.auto_suspend_seconds {
            Some(seconds) => write!(f, "{}, {}, AUTO_SUSPEND = {seconds}", self.size, self.kind),
            None => write!(f, "{}, {}, no AUTO_SUSPEND", self.size, self.kind),
        }
    }
}

/// The estimate for the session's own warehouse. SHOW WAREHOUSES does not resume it.
pub(super) async fn estimate(session: &mut SnowflakeSession, flushes: Flushes) -> Result<Finding> {
    let found = session.run_if_allowed("SHOW WAREHOUSES").await?.as_ref().and_then(Warehouse::current);
    let is_known = found.is_some();
    let (name, warehouse) = (&session.account.config.warehouse, found.unwrap_or(Warehouse::OF_SETUP_SCRIPT));
    let credits = warehouse.credits_a_day(flushes);
    let mut text = format!(
        "an estimated {credits:.1} credits a day, with a flush_interval of {} and {} table{}, on the warehouse {name} \
         ({}{warehouse}). This assumes that {ASSUMPTIONS}",
        format_duration(flushes.interval),
        flushes.tables,
        if flushes.tables == 1 { "" } else { "s" },
        if is_known { "" } else { "its rate is not known, so taken to be " },
    );
    if warehouse.auto_suspend_seconds.is_none() {
        return Ok(Finding::note(format!(
            "{text}\n  To pay only for the flushes, run:\n    ALTER WAREHOUSE {name} SET AUTO_SUSPEND = 60;"
        )));
    }
    let less_often = warehouse.credits_a_day(Flushes { interval: LONG_INTERVAL, ..flushes });
    if flushes.interval < LONG_INTERVAL && less_often < credits {
        text += &format!(". A flush_interval of {} would cost {less_often:.1}", format_duration(LONG_INTERVAL));
    }
    Ok(Finding::ok(text))
}
