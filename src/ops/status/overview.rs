//! Derives lag, remaining retention and problems from the processes' reports. `status`, the status page, the gauges
//! and the health checks all use these figures.

use std::collections::HashSet;

use serde::Serialize;

use super::{
    backlog::{Backlog, Waiting},
    databases::{self, DatabaseLine},
    log_use,
    report::{Process, published},
};
use crate::{
    kafka::timestamps::RecordTime,
    model::{Shard, TableName, cursor::Mode, layout::commands_on_own_lines},
    service::{
        State, now_ms,
        status::{LogUse, SnapshotProgress, TableStatus},
    },
};

/// SQL Server's default CDC retention. It is assumed when the login may not read the real setting.
const CDC_RETENTION_S: i64 = 3 * 24 * 3600;
/// How long a table that is assigned to another process may go unreported. It covers starting the table, reporting
/// it, and reading that report here.
const HANDOVER_MS: i64 = 15_000;

/// One process of the source or of a sink.
#[derive(Serialize)]
pub struct Service {
    pub service: String,
    pub side: Side,
    pub process: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    #[serde(rename = "share")]
    pub shard: Shard,
    pub running: bool,
    /// The process is a `--once` run, or was one.
    pub once: bool,
    pub seconds_since_report: i64,
    /// A problem that holds up every table.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
    /// Problems that need attention soon, but hold nothing up yet.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub is_capture_stalled: bool,
    pub capture_lag_seconds: Option<f64>,
    pub log: Option<Log>,
    pub tables: Vec<TableLine>,
    /// In a source with `databases`, a line for each, with problems first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseLine>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Source,
    Sink,
}

#[derive(Serialize)]
pub struct Log {
    #[serde(flatten)]
    pub usage: LogUse,
    pub blocked: bool,
}

#[derive(Serialize)]
pub struct TableLine {
    #[serde(skip)]
    pub name: TableName,
    pub table: String,
    pub state: State,
    pub detail: Option<String>,
    pub position: String,
    pub events: u64,
    pub snapshot: Option<SnapshotProgress>,
    pub mode: Option<Mode>,
    pub rows: Option<u64>,
    /// The time from a commit in SQL Server until it is in Kafka (for the source) or in the target (for a sink).
    pub lag_seconds: Option<f64>,
    pub retention: Option<Retention>,
    /// The first line of the report on the schema change at which the table is held.
    pub pending_ddl: Option<String>,
    /// The table has work waiting and makes no progress, though there is no error.
    pub stalled: bool,
}

#[derive(Serialize)]
pub struct Retention {
    /// `cdc`, `change_tracking` or `kafka`.
    pub of: &'static str,
    /// If nothing moves from now on, the time until cleanup may remove changes that have not been passed on.
    pub seconds_left: i64,
    /// The retention setting could not be read, so the default is assumed.
    pub assumed: bool,
    /// The topic's `retention.bytes`. Records are removed sooner if a partition grows beyond it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<i64>,
}

impl Service {
    /// Everything that a person should look at now.
    pub fn problems(&self) -> impl Iterator<Item = &String> {
        let mut seen = HashSet::new();
        let tables = self.tables.iter().filter(|table| table.stalled || !table.state.is_healthy());
        // A degraded database has its problem in a table, whose line tells of it.
        let databases = self.databases.iter().filter(|it| !it.state.is_healthy() && it.state != State::Degraded);
        let details = tables.map(|table| &table.detail).chain(databases.map(|database| &database.detail));
        self.error.iter().chain(details.flatten()).filter(move |text| seen.insert(*text))
    }
}

/// One entry for each process, with the source's before the sinks'.
pub fn services(processes: &[Process], backlog: &Backlog) -> Vec<Service> {
    let sources = published(processes);
    let service = |process: &Process| {
        let (heartbeat, is_source) = (&process.heartbeat, process.is_source());
        let database = &heartbeat.database;
        // Only a few snapshots run at once. A table whose snapshot is queued is not stalled while another snapshot
        // makes progress.
        let snapshots = process.tables.values().filter(|table| table.snapshot.is_some());
        let snapshots_moved = snapshots.map(|table| table.progress.moved_ms).max();
        let line = |(name, table): (&TableName, &TableStatus)| {
            let source = sources.get(name).copied();
            let line = match is_source {
                true => source_line(process, name, table, snapshots_moved),
                false => sink_line(process, name, table, source, backlog),
            };
            let is_held_up = holds_up(process, table) || source.is_some_and(|(source, table)| holds_up(source, table));
            TableLine { state: process.condition(line.state, is_held_up), ..line }
        };
        let warning = log_use::warning(database);
        let mut tables: Vec<TableLine> = process.tables.iter().map(line).collect();
        if processes.iter().any(|process| process.tenants.is_some()) {
            tables.sort_by_key(|table| table.state.is_healthy() && !table.stalled);
        }
        let uses_cdc = process.tables.values().any(|table| table.mode.is_some_and(Mode::is_cdc));
        Service {
            service: process.service.clone(),
            side: if is_source { Side::Source } else { Side::Sink },
            process: process.id.clone(),
            host: heartbeat.host.clone(),
            pid: heartbeat.pid,
            shard: heartbeat.shard,
            running: process.is_running(),
            seconds_since_report: (now_ms() - heartbeat.ts_ms).max(0) / 1000,
            once: heartbeat.once,
            error: service_error(process)
                .or_else(|| unserved(process, processes))
                .as_deref()
                .map(commands_on_own_lines),
            is_capture_stalled: database.capture_stalled,
            capture_lag_seconds: uses_cdc.then(|| seconds(database.capture_lag_ms)),
            log: database.log.clone().map(|usage| Log { usage, blocked: warning.is_some() }),
            warnings: warning.into_iter().chain(process.tenants.iter().flat_map(|it| it.problems.clone())).collect(),
            tables,
            databases: databases::lines(process),
        }
    };
    let mut services: Vec<Service> = processes.iter().map(service).collect();
    services.sort_by(|a, b| (a.side, &a.service, a.shard.index).cmp(&(b.side, &b.service, b.shard.index)));
    services
}

fn service_error(process: &Process) -> Option<String> {
    process.heartbeat.error.clone().or_else(|| {
        let waited = overdue(process, process.heartbeat.database.polled_ms?)?;
        Some(format!(
            "the source has not finished a poll for {waited}, and no error says why. See that SQL Server answers"
        ))
    })
}

/// Whether a running process has a problem that keeps it from moving the table. The capture job matters only to CDC.
fn holds_up(process: &Process, table: &TableStatus) -> bool {
    let is_spared = process.heartbeat.database.capture_stalled && table.mode.is_some_and(|mode| !mode.is_cdc());
    process.is_running() && !is_spared && service_error(process).is_some()
}

/// Reports a table that is assigned to another process, but that no running process serves. That happens when the
/// other process has a different pipeline file and cannot find the table, as when its login may not see it.
fn unserved(process: &Process, processes: &[Process]) -> Option<String> {
    let group: Vec<&Process> = processes.iter().filter(|it| it.service == process.service && it.is_running()).collect();
    let is_served = |table: &TableName| group.iter().any(|member| member.tables.contains_key(table));
    let has_heard_all = group.len() == process.heartbeat.shard.count as usize;
    let mut due = process.left_to_others.iter().filter(|(_, since)| has_heard_all && now_ms() - **since > HANDOVER_MS);
    let (table, _) = due.find(|(table, _)| !is_served(table))?;
    Some(format!(
        "{table} is served by no process: it is assigned to one with another pipeline file, which does not find it. \
         Start every process with the same file"
    ))
}

fn line(name: &TableName, table: &TableStatus, stall: Option<String>) -> TableLine {
    let stall =
        stall.filter(|_| table.state.is_healthy() && table.state != State::Dropped && !table.state.is_on_hold());
    let held = table.detail.as_ref().filter(|_| table.state == State::Suspended);
    TableLine {
        name: name.clone(),
        table: name.to_string(),
        state: table.state,
        stalled: stall.is_some(),
        detail: table.detail.as_deref().map(commands_on_own_lines).or(stall),
        position: table.position.clone(),
        events: table.events,
        snapshot: table.snapshot,
        mode: table.mode,
        rows: table.rows,
        lag_seconds: None,
        retention: None,
        pending_ddl: held.and_then(|report| report.lines().next()).map(str::to_owned),
    }
}

/// The age of the oldest change that may not be in Kafka yet.
fn source_lag_ms(source: &Process, table: &TableStatus) -> Option<i64> {
    let database = &source.heartbeat.database;
    let capture_lag = if table.mode.is_some_and(Mode::is_cdc) { database.capture_lag_ms } else { 0 };
    let current_at = database.polled_ms.map(|polled| polled - capture_lag);
    let since = table.progress.behind_since_ms.into_iter().chain(current_at).min()?;
    (table.state != State::Dropped).then(|| (source.now_ms() - since).max(0))
}

fn source_line(source: &Process, name: &TableName, table: &TableStatus, snapshots_moved: Option<i64>) -> TableLine {
    let (database, lag) = (&source.heartbeat.database, source_lag_ms(source, table));
    let kept = match table.mode {
        Some(Mode::Cdc | Mode::NetChanges) => {
            Some(("cdc", database.cdc_retention_s.unwrap_or(CDC_RETENTION_S), database.cdc_retention_s.is_none()))
        }
        Some(Mode::ChangeTracking) => database.tracking_retention_s.map(|kept| ("change_tracking", kept, false)),
        _ => None,
    };
    let retention = kept.zip(lag).map(|((of, kept, assumed), lag)| Retention {
        of,
        seconds_left: (kept - table.progress.interval_s - lag / 1000).max(0),
        assumed,
        max_bytes: None,
    });
    let moved = table.snapshot.and(snapshots_moved).unwrap_or(table.progress.moved_ms);
    let stall = table.progress.behind_since_ms.and_then(|_| overdue(source, moved)).map(|waited| {
        format!("{name} is stalled: the source has published nothing of it for {waited}. Look for a blocked query in SQL Server")
    });
    TableLine { lag_seconds: lag.map(seconds), retention, ..line(name, table, stall) }
}

fn sink_line(
    sink: &Process,
    name: &TableName,
    table: &TableStatus,
    source: Option<(&Process, &TableStatus)>,
    backlog: &Backlog,
) -> TableLine {
    let Some((source, published)) =
        source.filter(|(_, it)| !it.progress.topic.is_empty() && !table.progress.topic.is_empty())
    else {
        return line(name, table, None);
    };
    let (waited, delay, stall) = match backlog.waiting(&sink.service, &published.progress, &table.progress) {
        Waiting::Unknown => return line(name, table, None),
        Waiting::Nothing => (Some(0), 0, None),
        Waiting::Since(RecordTime::Lost) => (None, 0, overdue(sink, table.progress.moved_ms)),
        Waiting::Since(RecordTime::At(at)) => {
            (Some((now_ms() - at).max(0)), published.progress.delay_ms, overdue(sink, at.max(table.progress.moved_ms)))
        }
    };
    let lag = waited.map(|waited| (waited + delay).max(source_lag_ms(source, published).unwrap_or(0)));
    let kept = backlog.retention(&table.progress.topic);
    let left = waited.map_or(Some(0), |waited| Some(kept.ms? - waited));
    let stall = stall.map(|waited| {
        format!("{name} is stalled: its events have waited for {waited}, and the sink has loaded none. Look for a blocked statement in the target")
    });
    TableLine {
        lag_seconds: lag.map(seconds),
        retention: left.map(|left| Retention {
            of: "kafka",
            seconds_left: left.max(0) / 1000,
            assumed: false,
            max_bytes: kept.bytes,
        }),
        ..line(name, table, stall)
    }
}

/// The time since `since_ms`, as text, if the process is running and that time exceeds its stall timeout.
fn overdue(process: &Process, since_ms: i64) -> Option<String> {
    let waited = process.now_ms() - since_ms;
    (process.is_running() && waited > process.heartbeat.stall_after_ms?).then(|| span(seconds(waited)))
}

fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}

/// Formats a duration in its two largest units, such as `3h 20m`.
pub fn span(seconds: f64) -> String {
    match seconds as u64 {
        0..10 => format!("{seconds:.1}s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        whole => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}
