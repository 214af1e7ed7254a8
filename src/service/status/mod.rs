//! What a service is doing, for `status`, `wait`, the health checks and the progress bar. Recovery reads none of it.
//!
//! Times are milliseconds since 1970. No field of an idle table changes over time, so its status need not be published
//! again.

mod store;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

pub use self::store::StatusStore;
use super::now_ms;
use crate::model::{Shard, TableName, checkpoint::Checkpoint, cursor::Mode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Starting,
    Snapshot,
    Streaming,
    /// An operator has paused the table.
    Paused,
    /// The table needs a read of all its rows, and waits for `snapshot_window`.
    Waiting,
    /// Running, but the copy lacks something until a person acts.
    Degraded,
    Retrying,
    /// Held at a schema change.
    Suspended,
    Stopped,
    /// Nothing is wrong with the table itself, but a problem of its whole service, or of the source, holds it up.
    Blocked,
    /// The process that last had the table is not running. No process reports this of itself.
    Down,
    /// The source no longer has a table or a database of this name.
    Dropped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStatus {
    pub state: State,
    pub detail: Option<String>,
    pub position: String,
    /// Events committed since the process started.
    pub events: u64,
    pub snapshot: Option<SnapshotProgress>,
    /// The table's row count, as the source's catalog estimates it.
    pub rows: Option<u64>,
    pub mode: Option<Mode>,
    #[serde(default)]
    pub progress: Progress,
    /// How many rows this service has left out of the copy, under `error_allowance`.
    #[serde(default)]
    pub rejected_rows: usize,
    /// In the sink: the offset, in the commands topic, of the latest `wait` that the table has satisfied.
    #[serde(default)]
    pub answered_wait: Option<i64>,
    /// The same for each `wait` that names only some databases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered_narrow_waits: Vec<i64>,
}

/// What the source knows of its `databases`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenants {
    pub by_name: BTreeMap<String, TenantStatus>,
    /// Every server has been asked for its databases since the commands below this offset were sent.
    pub listed_after: i64,
    /// Problems of whole servers.
    pub problems: Vec<String>,
}

/// One database, summed up over the tables that this process has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantStatus {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub tables: usize,
    /// The tables that are stopped, held or paused, if the database as a whole is not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stopped: Vec<(TableName, State)>,
    /// Changes committed since then may be unread. `None` when it has caught up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind_since_ms: Option<i64>,
}

/// The facts from which a table's lag is computed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub topic: String,
    /// For each partition, the offset after the last event that the source has published, or the sink has loaded.
    pub offsets: Vec<i64>,
    /// When the table last made progress, or began new work. The health checks detect a stall by this.
    pub moved_ms: i64,
    /// In the source: changes committed since then may be unread. `None` when it has caught up.
    pub behind_since_ms: Option<i64>,
    /// In the source: how old its latest events were when they were published.
    pub delay_ms: i64,
    /// In the source: how long it leaves changes unread on purpose.
    pub interval_s: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotProgress {
    pub rows: u64,
    pub estimate: u64,
}

/// What the source knows about its database as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatabaseStatus {
    /// The last poll that succeeded. Tables that have caught up are current as of then.
    pub polled_ms: Option<i64>,
    /// How far the capture job is behind the log.
    pub capture_lag_ms: i64,
    pub capture_stalled: bool,
    /// `None` if the login may not read the cleanup job's settings.
    pub cdc_retention_s: Option<i64>,
    /// `None` if Change Tracking cleans nothing up.
    pub tracking_retention_s: Option<i64>,
    pub log: Option<LogUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogUse {
    pub used_bytes: i64,
    pub size_bytes: i64,
    /// SQL Server's `log_reuse_wait_desc`.
    pub reuse_wait: String,
}

/// The status of one service in one process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// The service has finished starting.
    pub ready: bool,
    /// The process is a `--once` run.
    pub is_once: bool,
    /// When the process first reported, if it can send alerts.
    pub alerts_since_ms: Option<i64>,
    /// The error that blocks every table, if there is one.
    pub service_error: Option<String>,
    /// Why the last status report could not be written to Kafka.
    pub unreported: Option<String>,
    pub database: DatabaseStatus,
    pub tables: BTreeMap<TableName, TableStatus>,
    /// In a source with `databases`. `database` and `tables` are then summed up over all of them.
    pub tenants: Option<Tenants>,
    pub shard: Shard,
    /// The process is on standby, while another one has every table.
    pub stands_by: bool,
    /// If the processes' pipeline files differ: the tables that this file selects and that are assigned to other
    /// processes, with the time since when.
    pub left_to_others: BTreeMap<TableName, i64>,
    /// This process has refused a table, because another process's file withholds more of it.
    has_refused_table: bool,
    /// The events counted for tables that have since moved to other processes.
    earlier_events: u64,
}

impl State {
    pub fn is_healthy(self) -> bool {
        matches!(self, State::Starting | State::Snapshot | State::Streaming | State::Dropped) || self.is_on_hold()
    }

    /// Whether the table falls behind on purpose.
    pub fn is_on_hold(self) -> bool {
        matches!(self, State::Paused | State::Waiting)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl TableStatus {
    /// Updates the status from a checkpoint that the source has loaded, or has just committed with `events` events.
    pub fn reach(&mut self, checkpoint: &Checkpoint, events: u64) {
        if checkpoint.sharing.is_some() {
            self.events += events;
            return self.progress.reach(&checkpoint.topic, &checkpoint.ends);
        }
        let position = checkpoint.cursor.to_string();
        if position != self.position {
            // Changes that a filter leaves out are progress too.
            self.progress.moved_ms = now_ms();
        }
        (self.position, self.mode) = (position, Some(checkpoint.mode));
        self.events += events;
        let progress = &mut self.progress;
        progress.reach(&checkpoint.topic, &checkpoint.ends);
        if let Some(read_until) = checkpoint.read_until_ms {
            progress.behind_since_ms = progress.behind_since_ms.map(|since| since.max(read_until));
            if events > 0 {
                progress.delay_ms = (progress.moved_ms - read_until).max(0);
            }
        }
    }
}

impl Progress {
    pub fn reach(&mut self, topic: &str, offsets: &[i64]) {
        if self.topic != topic || self.offsets != offsets {
            (self.topic, self.offsets, self.moved_ms) = (topic.to_owned(), offsets.to_vec(), now_ms());
        }
    }
}
