//! The part of a state that only a table with many databases has.
//!
//! The state's offsets and epoch say how far the sink has read. Most databases are loaded that far too. This lists the
//! exceptions, so its size does not grow with the number of databases.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::Databases;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantsState {
    /// The databases that the target is for. The events of others are passed over.
    pub only: Databases,
    /// By database, the events below the offsets that are not loaded, because they were beyond its cut.
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    /// The control events below the epoch that have not been acted on, oldest first.
    pub pending: Vec<PendingReload>,
    /// The first `seq` of each database's reload that has not ended.
    pub reloading: BTreeMap<String, i64>,
    /// The databases whose events expired while they were set aside. Each lacks rows until it is reloaded.
    pub lost: BTreeSet<String>,
}

/// All events of one database within a range of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub partition: usize,
    /// None of the events is below this offset.
    pub first: i64,
    /// The offset of the last one.
    pub last: i64,
    /// The sum of their hashes, by which the sink knows them when it reads them again.
    pub digest: i64,
}

/// The start or the end of one database's reload, which has to wait for that database's earlier events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingReload {
    pub database: String,
    pub epoch: i32,
    pub ends: Vec<i64>,
    pub seq: i64,
    /// Set for an end, to the reload's first `seq`.
    pub sweep: Option<i64>,
    pub ts_ms: i64,
}

impl TenantsState {
    pub fn of(only: Databases) -> TenantsState {
        TenantsState { only, ..TenantsState::default() }
    }

    /// Whether an event of `database` that lies below the state's offsets has yet to be loaded.
    pub fn has_set_aside(&self, database: &str, partition: usize, offset: i64) -> bool {
        let mut ranges = self.set_aside.get(database).into_iter().flatten();
        ranges.any(|range| range.partition == partition && range.first <= offset)
    }

    /// Whether the database has no event left below `ends`, and no control event up to `epoch`, that the sink has read.
    pub fn has_loaded(&self, database: &str, ends: &[i64], epoch: i32) -> bool {
        ends.iter().enumerate().all(|(partition, end)| !self.has_set_aside(database, partition, end - 1))
            && self.pending.iter().all(|pending| pending.database != database || pending.epoch > epoch)
    }

    /// Gives up the databases whose events are no longer in the topic, whose partitions begin at `starts`.
    pub fn note_expired(&mut self, starts: &[i64]) {
        let expired =
            self.set_aside.extract_if(.., |_, ranges| ranges.iter().any(|it| it.first < starts[it.partition]));
        self.lost.extend(expired.map(|(database, _)| database));
    }

    /// Whether the target lacks nothing of the database but what has been set aside.
    pub fn is_settled(&self, database: &str) -> bool {
        !self.reloading.contains_key(database)
            && !self.lost.contains(database)
            && self.pending.iter().all(|pending| pending.database != database)
    }
}
