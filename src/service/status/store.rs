//! The shared [`Status`] of one service, and the updates that its tasks make.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use super::{State, Status, TableStatus};
use crate::{
    model::{Error, Kind, Shard, TableName, checkpoint::Checkpoint, cursor::Mode, sharding::Ownership},
    service::now_ms,
};

const SCAN_PAUSE_PER_TABLE: Duration = Duration::from_millis(2);
const LONGEST_SCAN_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct StatusStore {
    /// `source`, or `sink` with the sink's name.
    pub service: String,
    /// A random id that distinguishes this process's reports from all others.
    pub process: String,
    status: Mutex<Status>,
}

impl StatusStore {
    pub fn new(service: String) -> Self {
        Self { service, process: uuid::Uuid::new_v4().to_string(), status: Mutex::default() }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("no panic while the status is locked")
    }

    pub fn update(&self, table: &TableName, change: impl FnOnce(&mut TableStatus)) {
        let tables = &mut self.status().tables;
        match tables.get_mut(table) {
            Some(status) => change(status),
            None => change(tables.entry(table.clone()).or_default()),
        }
    }

    /// Registers a table that the source starts to serve, with its stored checkpoint if it has one.
    pub fn open(&self, table: &TableName, interval: Option<Duration>, checkpoint: Option<&Checkpoint>) {
        self.update(table, |status| {
            status.state = State::Starting;
            status.progress.interval_s = interval.map_or(0, |interval| interval.as_secs() as i64);
            checkpoint.inspect(|checkpoint| status.reach(checkpoint, 0));
            let read_until = checkpoint.and_then(|checkpoint| checkpoint.read_until_ms);
            (status.progress.behind_since_ms, status.progress.moved_ms) = (read_until.or(Some(now_ms())), now_ms());
        });
    }

    /// Reports that the source starts to read a table's changes. Returns the commit time that the read will reach,
    /// which under CDC is behind the clock by the capture job's lag.
    pub fn begin_read(&self, table: &TableName, mode: Mode) -> i64 {
        let now = now_ms();
        let reaches = now - if mode.is_cdc() { self.status().database.capture_lag_ms } else { 0 };
        self.update(table, |status| {
            if status.progress.behind_since_ms.is_none() {
                (status.progress.behind_since_ms, status.progress.moved_ms) = (Some(reaches), now);
            }
        });
        reaches
    }

    /// Reports the end of a read. `since_ms` is `None` if the table has caught up. A table that returns to its snapshot
    /// passes the time from which changes wait unread.
    pub fn end_read(&self, table: &TableName, since_ms: Option<i64>) {
        self.update(table, |status| status.progress.behind_since_ms = since_ms);
    }

    pub fn set_state(&self, table: &TableName, state: State, detail: Option<String>) {
        self.update(table, |status| (status.state, status.detail) = (state, detail));
    }

    pub fn set_failed(&self, table: &TableName, error: &Error) {
        let state = match error.kind {
            Kind::Retry => State::Retrying,
            Kind::Drift => State::Suspended,
            _ => State::Stopped,
        };
        self.update(table, |status| {
            (status.state, status.detail) = (state, Some(error.message.clone()));
            status.progress.behind_since_ms.get_or_insert_with(now_ms);
        });
    }

    /// Records an error that blocks the whole service. Any other kind of error clears the record, since it is shown
    /// with its own table.
    pub fn set_service_error(&self, error: &Error) {
        self.status().service_error = matches!(error.kind, Kind::Retry | Kind::Process).then(|| error.message.clone());
    }

    /// Records the process's new shard, or `None` for standby, and drops the tables that may have moved to other
    /// processes.
    pub fn set_shard(&self, shard: Option<Shard>) {
        let status = &mut *self.status();
        let has_new_profiles = |shard: Shard| shard.is_mixed() && shard != status.shard;
        let (kept, is_same) = (shard.filter(|shard| !has_new_profiles(*shard)), shard == Some(status.shard));
        // The tables of a group need not hash to the shard that has them. If they stay, their tasks add them again.
        status.drop_tables(|table| !is_same && !kept.is_some_and(|shard| shard.may_hold(table)));
        (status.shard, status.stands_by) = (shard.unwrap_or_default(), shard.is_none());
        (status.left_to_others, status.has_refused_table) = (BTreeMap::new(), false);
    }

    /// Records all the selected tables that are assigned to other processes, so that the health checks can verify that
    /// someone serves them. Any that this process has served are dropped, as when a table has joined a group.
    pub fn set_assigned_elsewhere(&self, tables: BTreeSet<TableName>) {
        let status = &mut *self.status();
        status.drop_tables(|table| tables.contains(table));
        if status.shard.is_mixed() {
            let since = |table: &TableName| status.left_to_others.get(table).copied().unwrap_or_else(now_ms);
            status.left_to_others = tables.into_iter().map(|table| (table.clone(), since(&table))).collect();
        }
    }

    /// Returns the error if `ownership` is a refusal, and remembers that for [`StatusStore::all_stopped`].
    pub fn note_refusal(&self, ownership: Ownership) -> Option<Error> {
        let Ownership::Refuse(refusal) = ownership else { return None };
        self.status().has_refused_table = true;
        Some(refusal)
    }

    /// How long to pause between two scans of all tables: `shortest`, or more if there are very many.
    pub fn pause_between_scans(&self, shortest: Duration) -> Duration {
        (SCAN_PAUSE_PER_TABLE * self.status().tables.len() as u32).min(LONGEST_SCAN_PAUSE).max(shortest)
    }

    pub fn events(&self) -> u64 {
        let status = self.status();
        status.earlier_events + status.tables.values().map(|table| table.events).sum::<u64>()
    }

    /// The tables' errors, if every table has stopped and the process should therefore exit.
    ///
    /// Two cases return `None` even then. A process with only some of the tables would just hand them to the others.
    /// And a process that has refused a table would be restarted by its supervisor, which would make its outdated file
    /// the latest one.
    pub fn all_stopped(&self) -> Option<Error> {
        let status = Some(self.status()).filter(|status| status.shard == Shard::ALL && !status.has_refused_table)?;
        let stop =
            |table: &TableStatus| table.detail.as_ref().filter(|_| table.state == State::Stopped).map(Error::table);
        Error::combine(status.tables.values().map(stop).collect::<Option<Vec<_>>>()?).err()
    }
}

impl Status {
    fn drop_tables(&mut self, is_gone: impl Fn(&TableName) -> bool) {
        let gone = self.tables.extract_if(.., |table, _| is_gone(table));
        self.earlier_events += gone.map(|(_, table)| table.events).sum::<u64>();
    }
}
