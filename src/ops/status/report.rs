//! The records of the status topic: a heartbeat for each process, and a record for each of its tables.
//!
//! The topic is compacted, so a reader keeps the latest record for each key and groups those by process.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    config::{self, Pipeline},
    kafka::Record,
    model::{FORMAT, Result, Shard, TableName, binding::SOURCE, read_stored},
    service::{
        State, StatusStore, now_ms,
        process::host_name,
        status::{DatabaseStatus, Status, TableStatus, Tenants},
    },
};

/// A process whose last heartbeat is older than this counts as not running.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(30);
const ALERTS_KEY: &str = "alerts";

#[derive(Serialize, Deserialize)]
pub struct Report {
    format: i32,
    service: String,
    /// The id of the reporting process. It separates a process's table records from those that an earlier owner left.
    process: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Heartbeat(Heartbeat),
    Table {
        name: TableName,
        status: TableStatus,
    },
    Databases {
        shard: u32,
        tenants: Tenants,
    },
    /// The problems that the webhook has been told of: for each one's id, its summary.
    Alerts(BTreeMap<String, String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    pub ts_ms: i64,
    pub running: bool,
    /// A problem that holds up every table.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
    /// How long work may wait without progress before it counts as stalled.
    #[serde(rename = "patience_ms")]
    pub stall_after_ms: Option<i64>,
    #[serde(default, rename = "origin")]
    pub database: DatabaseStatus,
    #[serde(default, rename = "share")]
    pub shard: Shard,
    pub host: Option<String>,
    pub pid: Option<u32>,
    /// The process is a `--once` run, so it is meant to end.
    #[serde(default)]
    pub once: bool,
    /// Since when the process has been able to send alerts. The one that has been so longest sends them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alerts_since_ms: Option<i64>,
}

/// All that one process has reported: its heartbeat, and the tables that are assigned to it.
pub struct Process {
    pub service: String,
    pub id: String,
    pub heartbeat: Heartbeat,
    pub tables: BTreeMap<TableName, TableStatus>,
    pub tenants: Option<Tenants>,
    /// The tables that are assigned to other processes, each with the time since when. This is not published, so it
    /// is empty for every process but the local one.
    pub left_to_others: BTreeMap<TableName, i64>,
}

/// The latest record for each key.
#[derive(Default)]
pub struct Reports(BTreeMap<String, Report>);

impl Report {
    pub fn record(topic: &str, status_store: &StatusStore, content: Content) -> Record {
        let report = Report {
            format: FORMAT,
            service: status_store.service.clone(),
            process: status_store.process.clone(),
            content,
        };
        let value = serde_json::to_vec(&report).expect("a report is JSON");
        Record { topic: topic.to_owned(), key: report.key(), value }
    }

    pub fn read(json: &[u8]) -> Result<Report> {
        read_stored("a status report", json)
    }

    fn key(&self) -> String {
        match &self.content {
            Content::Heartbeat(Heartbeat { shard: Shard { index: 0, .. }, .. }) => self.service.clone(),
            Content::Heartbeat(heartbeat) => format!("{}#{}", self.service, heartbeat.shard.index),
            Content::Table { name, .. } => format!("{}/{name}", self.service),
            Content::Databases { shard, .. } => format!("{}#{shard} databases", self.service),
            Content::Alerts(_) => ALERTS_KEY.to_owned(),
        }
    }
}

impl Heartbeat {
    pub fn new(pipeline: &Pipeline, status_store: &StatusStore, status: &Status, running: bool) -> Heartbeat {
        let pause = match is_source(&status_store.service) {
            true => pipeline.source.as_ref().map(|source| source.poll_interval),
            false => pipeline.sink.as_ref().map(|sink| sink.flush_interval),
        };
        let timeout = pipeline.http.as_ref().map_or_else(config::Http::stall_timeout, |http| http.stall_timeout);
        Heartbeat {
            ts_ms: now_ms(),
            running,
            error: status.service_error.clone(),
            stall_after_ms: timeout.saturating_add(pause.unwrap_or_default()).as_millis().try_into().ok(),
            database: status.database.clone(),
            shard: status.shard,
            host: Some(host_name()),
            pid: Some(std::process::id()),
            once: status.is_once,
            alerts_since_ms: status.alerts_since_ms,
        }
    }
}

fn is_source(service: &str) -> bool {
    service == SOURCE
}

impl Process {
    /// A service of the local process, read straight from its status store.
    pub fn of(pipeline: &Pipeline, status_store: &StatusStore) -> Process {
        let status = status_store.status();
        let mut heartbeat = Heartbeat::new(pipeline, status_store, &status, true);
        // For an idle service, a failure to publish its status is the only sign that Kafka is unreachable.
        heartbeat.error = heartbeat.error.or_else(|| status.unreported.clone());
        let (tables, left_to_others) = (status.tables.clone(), status.left_to_others.clone());
        Process {
            service: status_store.service.clone(),
            id: status_store.process.clone(),
            heartbeat,
            tables,
            tenants: status.tenants.clone(),
            left_to_others,
        }
    }

    pub fn is_source(&self) -> bool {
        is_source(&self.service)
    }

    pub fn is_running(&self) -> bool {
        self.heartbeat.running && now_ms() - self.heartbeat.ts_ms < HEARTBEAT_TIMEOUT.as_millis() as i64
    }

    /// What has become of a table or a database since this process reported it as `state`.
    pub fn condition(&self, state: State, is_held_up: bool) -> State {
        match state {
            State::Dropped | State::Paused => state,
            _ if !state.is_healthy() => state,
            _ if !self.is_running() => State::Down,
            _ if is_held_up => State::Blocked,
            _ => state,
        }
    }

    /// The time against which this process's lag is measured. For a running process that is its last heartbeat, so
    /// that neither the report's age nor clock skew between machines shows as lag.
    pub fn now_ms(&self) -> i64 {
        if self.is_running() { self.heartbeat.ts_ms } else { now_ms() }
    }
}

impl Reports {
    pub fn add(&mut self, report: Report) {
        self.0.insert(report.key(), report);
    }

    pub fn forget(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub fn alerts(&self) -> BTreeMap<String, String> {
        match self.0.get(ALERTS_KEY).map(|report| &report.content) {
            Some(Content::Alerts(open)) => open.clone(),
            _ => BTreeMap::new(),
        }
    }

    /// The keys of the records about these tables, from every service.
    pub fn keys_of(&self, tables: &BTreeSet<TableName>) -> Vec<String> {
        let is_chosen =
            |report: &Report| matches!(&report.content, Content::Table { name, .. } if tables.contains(name));
        self.0.iter().filter(|(_, report)| is_chosen(report)).map(|(key, _)| key.clone()).collect()
    }

    /// The offsets of the `wait` commands that this sink's tables have satisfied. Each comes with its table, and with
    /// whether the command named only some databases.
    pub fn answers<'a>(&'a self, sink: &'a str) -> impl Iterator<Item = (&'a TableName, i64, bool)> {
        let tables = self.0.values().filter_map(move |report| match &report.content {
            Content::Table { name, status } if report.service == sink => Some((name, status)),
            _ => None,
        });
        tables.flat_map(|(name, status)| {
            let narrow = status.answered_narrow_waits.iter().map(move |offset| (name, *offset, true));
            narrow.chain(status.answered_wait.map(|offset| (name, offset, false)))
        })
    }

    /// Groups the records by process. `own` are the local services, which replace their published records. Heartbeats
    /// from before the last rebalance are left out.
    pub fn processes(&self, own: Vec<Process>) -> Vec<Process> {
        let process = |report: &Report| {
            let Content::Heartbeat(heartbeat) = &report.content else { return None };
            let (service, id) = (report.service.clone(), report.process.clone());
            Some(Process {
                service,
                id,
                heartbeat: heartbeat.clone(),
                tables: BTreeMap::new(),
                tenants: None,
                left_to_others: BTreeMap::new(),
            })
        };
        let mut reported: Vec<Process> = self.0.values().filter_map(process).collect();
        reported.sort_by_key(|process| Reverse((process.is_running(), process.heartbeat.ts_ms)));
        let (first_reported, mut current) = (own.len(), own);
        for process in reported {
            let Shard { index, count, .. } = process.heartbeat.shard;
            let supersedes = |newer: &Process| {
                let shard = newer.heartbeat.shard;
                newer.service == process.service
                    && (newer.id == process.id || shard.count != count || shard.index == index)
            };
            if !current.iter().any(supersedes) {
                current.push(process);
            }
        }
        for report in self.0.values() {
            if let Content::Databases { shard, tenants } = &report.content {
                let is_its = |it: &&mut Process| it.id == report.process && it.heartbeat.shard.index == *shard;
                current[first_reported..].iter_mut().filter(is_its).for_each(|it| it.tenants = Some(tenants.clone()));
            }
            let Content::Table { name, status } = &report.content else { continue };
            // A sink's table may be in a group, so its name does not tell its shard.
            let has_it = |process: &&mut Process| {
                process.id == report.process && (!process.is_source() || process.heartbeat.shard.may_hold(name))
            };
            if let Some(process) = current[first_reported..].iter_mut().find(has_it) {
                process.tables.insert(name.clone(), status.clone());
            }
        }
        current
    }
}

/// What the sources have reported of each table.
pub fn published(processes: &[Process]) -> BTreeMap<&TableName, (&Process, &TableStatus)> {
    let sources = processes.iter().filter(|process| process.is_source());
    sources.flat_map(|process| process.tables.iter().map(move |(name, table)| (name, (process, table)))).collect()
}
