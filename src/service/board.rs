//! What a service is doing now, for `status`, the health checks and the progress bar.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
};

use serde::{Deserialize, Serialize};

use crate::model::{Error, Kind, TableName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Starting,
    Snapshot,
    Streaming,
    /// Running, but the copy lacks something until a person acts.
    Degraded,
    Retrying,
    /// Held at a schema change.
    Suspended,
    Stopped,
    /// The source no longer has a table of this name.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotProgress {
    pub rows: u64,
    pub estimate: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub ready: bool,
    /// What holds up every table, if anything.
    pub trouble: Option<String>,
    pub tables: BTreeMap<TableName, TableStatus>,
}

#[derive(Debug)]
pub struct Board {
    /// `source`, or `sink` with the sink's name.
    pub service: String,
    status: Mutex<Status>,
}

impl State {
    pub fn is_healthy(self) -> bool {
        matches!(self, State::Starting | State::Snapshot | State::Streaming | State::Dropped)
    }
}

impl Board {
    pub fn new(service: String) -> Self {
        Self { service, status: Mutex::default() }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("no panic while the board is locked")
    }

    pub fn update(&self, table: &TableName, change: impl FnOnce(&mut TableStatus)) {
        change(self.status().tables.entry(table.clone()).or_default());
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
        self.set_state(table, state, Some(error.message.clone()));
    }

    /// What stopped single tables is shown with each of them.
    pub fn set_trouble(&self, error: &Error) {
        self.status().trouble = matches!(error.kind, Kind::Retry | Kind::Process).then(|| error.message.clone());
    }

    pub fn events(&self) -> u64 {
        self.status().tables.values().map(|table| table.events).sum()
    }

    pub fn all_stopped(&self) -> Option<Error> {
        let status = self.status();
        let stop =
            |table: &TableStatus| table.detail.as_ref().filter(|_| table.state == State::Stopped).map(Error::table);
        Error::gather(status.tables.values().map(stop).collect::<Option<Vec<_>>>()?).err()
    }

    /// Everything that a person should look at.
    pub fn problems(&self) -> Vec<String> {
        let status = self.status();
        let tables = status.tables.values().filter(|table| !table.state.is_healthy());
        status.trouble.iter().chain(tables.filter_map(|table| table.detail.as_ref())).cloned().collect()
    }
}
