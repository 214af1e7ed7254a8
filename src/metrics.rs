//! The name and help text of every Prometheus metric, and thin wrappers that update them.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use crate::model::TableName;

/// A counter for each table.
pub struct Counter {
    name: &'static str,
    help: &'static str,
}

/// A counter for the whole process.
pub struct Total {
    name: &'static str,
    help: &'static str,
}

/// Counts the seconds during which at least one [`RunningGuard`] exists. Overlapping work is counted once.
pub struct Stopwatch {
    total: Total,
    state: Mutex<StopwatchState>,
}

struct StopwatchState {
    /// How many guards exist.
    running: usize,
    counted_until: Option<Instant>,
    /// The exact total. A Prometheus counter here takes only whole numbers, so fractions of a second accumulate in
    /// this.
    elapsed: Duration,
}

/// Keeps a [`Stopwatch`] running until it is dropped.
pub struct RunningGuard(&'static Stopwatch);

pub struct Gauge {
    name: &'static str,
    help: &'static str,
}

pub const EVENTS_PUBLISHED: Counter =
    Counter { name: "tailrace_source_events_total", help: "Change events committed to Kafka" };
pub const RELOADS: Counter = Counter { name: "tailrace_source_snapshots_total", help: "Snapshots started" };
pub const TEXT_REPLACED: Counter =
    Counter { name: "tailrace_source_replaced_text_total", help: "Values whose invalid UTF-16 was replaced" };
pub const ROWS_REJECTED: Counter =
    Counter { name: "tailrace_source_dead_letters_total", help: "Rows left out, and named in the dead-letter topic" };
pub const EVENTS_LOADED: Counter =
    Counter { name: "tailrace_sink_events_total", help: "Change events committed to the target" };
pub const DDL_IGNORED: Counter =
    Counter { name: "tailrace_sink_ignored_ddl_total", help: "Schema changes that the target did not follow" };
pub const DEAD_LETTERS: Counter =
    Counter { name: "tailrace_sink_dead_letters_total", help: "Records sent to the dead-letter topic" };

pub const SOURCE_COUNTERS: [Counter; 4] = [EVENTS_PUBLISHED, RELOADS, TEXT_REPLACED, ROWS_REJECTED];
pub const SINK_COUNTERS: [Counter; 3] = [EVENTS_LOADED, DDL_IGNORED, DEAD_LETTERS];

pub const RETRIES: Total = Total { name: "tailrace_retries_total", help: "Attempts that failed and were repeated" };
pub const STATEMENTS: Total =
    Total { name: "tailrace_snowflake_statements_total", help: "Statements sent to Snowflake" };
pub const STAGED_BYTES: Total =
    Total { name: "tailrace_snowflake_staged_bytes_total", help: "Bytes uploaded to Snowflake's stages" };
pub static BUSY: Stopwatch = Stopwatch {
    total: Total { name: "tailrace_snowflake_busy_seconds_total", help: "Time during which Snowflake ran a statement" },
    state: Mutex::new(StopwatchState { running: 0, counted_until: None, elapsed: Duration::ZERO }),
};

pub const BUILD: Gauge = Gauge { name: "tailrace_build_info", help: "Always 1, with the version as a label" };
pub const HEALTHY: Gauge =
    Gauge { name: "tailrace_healthy", help: "1 while the side has no problem that /healthz would list" };
pub const TABLE_STATE: Gauge = Gauge { name: "tailrace_table_state", help: "1 for the state that a table is in" };
pub const DATABASES: Gauge =
    Gauge { name: "tailrace_source_databases", help: "How many of the source's `databases` are in a state" };
pub const SOURCE_LAG: Gauge =
    Gauge { name: "tailrace_source_lag_seconds", help: "Age of the oldest change that may not be in Kafka yet" };
pub const SOURCE_RETENTION_LEFT: Gauge = Gauge {
    name: "tailrace_source_retention_left_seconds",
    help: "Time until CDC or Change Tracking may clean up unread changes",
};
pub const SNAPSHOT_ROWS: Gauge =
    Gauge { name: "tailrace_source_snapshot_rows", help: "Rows that the running snapshot has published" };
pub const SNAPSHOT_ESTIMATE: Gauge =
    Gauge { name: "tailrace_source_snapshot_estimated_rows", help: "Rows that the running snapshot expects" };
pub const CAPTURE_LAG: Gauge =
    Gauge { name: "tailrace_source_capture_lag_seconds", help: "How far the CDC capture job is behind the log" };
pub const LOG_USED: Gauge =
    Gauge { name: "tailrace_source_log_used_bytes", help: "Used space in the database's transaction log" };
pub const LOG_SIZE: Gauge =
    Gauge { name: "tailrace_source_log_size_bytes", help: "Size of the database's transaction log" };
pub const LOG_BLOCKED: Gauge =
    Gauge { name: "tailrace_source_log_blocked", help: "1 while the transaction log fills up and cannot be truncated" };
pub const SINK_LAG: Gauge =
    Gauge { name: "tailrace_sink_lag_seconds", help: "Age of the oldest change that may not be in the target yet" };
pub const SINK_RETENTION_LEFT: Gauge = Gauge {
    name: "tailrace_sink_retention_left_seconds",
    help: "Time until Kafka may drop events that are not loaded",
};

impl Counter {
    pub fn add(&self, table: &TableName, amount: u64) {
        metrics::counter!(self.name, "table" => label(&table.to_string())).increment(amount);
    }
}

impl Total {
    pub fn add(&self, amount: u64) {
        metrics::counter!(self.name).increment(amount);
    }
}

impl Stopwatch {
    pub fn start(&'static self) -> RunningGuard {
        self.count().running += 1;
        RunningGuard(self)
    }

    /// Brings the counter up to date, so that a scrape includes work that is still running.
    pub fn update(&self) {
        drop(self.count());
    }

    fn count(&self) -> MutexGuard<'_, StopwatchState> {
        let (mut state, now) = (self.state.lock().expect("no panic while a stopwatch is locked"), Instant::now());
        if let Some(since) = state.counted_until.replace(now).filter(|_| state.running > 0) {
            let before = state.elapsed.as_secs();
            state.elapsed += now - since;
            self.total.add(state.elapsed.as_secs() - before);
        }
        state
    }
}

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.count().running -= 1;
    }
}

impl Gauge {
    pub fn set(&self, labels: &[(&'static str, &str)], value: f64) {
        let labels: Vec<_> = labels.iter().map(|(name, text)| (*name, label(text))).collect();
        metrics::describe_gauge!(self.name, self.help);
        metrics::gauge!(self.name, &labels).set(value);
    }
}

/// Escapes backslashes. The exporter reads one as an escape where it can, so two tables could otherwise get the same
/// label.
fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}

/// Registers the counters' help texts. Totals start at zero, so that Prometheus sees their first increase.
pub fn describe() {
    for counter in SOURCE_COUNTERS.into_iter().chain(SINK_COUNTERS) {
        metrics::describe_counter!(counter.name, counter.help);
    }
    for total in [&RETRIES, &STATEMENTS, &STAGED_BYTES, &BUSY.total] {
        metrics::describe_counter!(total.name, total.help);
        total.add(0);
    }
}
