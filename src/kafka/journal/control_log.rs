//! The control events that a process keeps in memory.
//!
//! Each refresh of a table writes two control events, so keeping them all would make memory grow with the pipeline's
//! age. The log therefore omits the start or end of a snapshot once later snapshots have superseded it, unless it
//! changes something about the table. For each table, it always has:
//!
//! - the first event and the first snapshot's start of each stream;
//! - every schema change, and every event that changes the mode, the topic or the partitions;
//! - the latest [`RECENT`] events, and as many before each of those changes;
//! - the latest end of a snapshot, and the start of the latest snapshot that an operator has requested.
//!
//! In a shared table, the reloads of single databases are kept only while they are recent.
//!
//! The log knows exactly which epochs it has omitted, so an omitted event is never taken for a lost one. A reader that
//! needs one gets it from the topic, through [`ControlLog::complete`].

use std::{
    collections::BTreeMap,
    ops::{Deref, RangeInclusive},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::archive::{Archive, Omitted};
use crate::{
    format::avro::decoder::TableDecoder,
    model::{
        Result, Shape, TableName,
        control::{ControlEvent, ControlKind, Reason},
    },
};

/// A sink that is no more than this many events behind never has to read the topic again.
const RECENT: usize = 8;

type Events = Vec<Arc<ControlEvent>>;

/// Dereferences to each table's control events, oldest first.
#[derive(Clone, Default)]
pub struct ControlLog {
    events: BTreeMap<TableName, Events>,
    indexes: BTreeMap<TableName, Index>,
    /// `None` in a log that was not read from a topic.
    pub(super) archive: Option<Arc<Archive>>,
}

/// Where a table's events are in the topic.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Index {
    /// One for each event that is kept.
    kept: Vec<Origin>,
    omitted: Vec<Omitted>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Origin {
    offset: i64,
    /// The event reused an epoch, so the topic has an outdated event of that epoch before it.
    replaces: bool,
}

impl Deref for ControlLog {
    type Target = BTreeMap<TableName, Events>;

    fn deref(&self) -> &Self::Target {
        &self.events
    }
}

impl ControlLog {
    /// Adds the event at an offset of the topic.
    pub(super) fn add(&mut self, (offset, mut event): (i64, ControlEvent)) {
        let is_omitted = self.omits(&event.table, event.stream, event.epoch);
        let events = self.events.entry(event.table.clone()).or_default();
        let index = self.indexes.entry(event.table.clone()).or_default();
        // A source whose checkpoints were restored from a backup reuses epoch numbers. The new event then replaces the
        // known events from that epoch on.
        let is_repeated = |known: &&Arc<ControlEvent>| known.stream == event.stream && known.epoch >= event.epoch;
        let kept = events.len() - events.iter().rev().take_while(is_repeated).count();
        // A copy of an omitted event cannot be compared with it. Unlike a replacement, it is no newer than the next.
        if events.get(kept).is_some_and(|known| **known == event || is_omitted && event.ts_ms <= known.ts_ms) {
            return;
        }
        let replaces = kept < events.len();
        if replaces {
            events.truncate(kept);
            index.kept.truncate(kept);
            index.forget_from(event.stream, event.epoch);
        }
        if let Some(last) = events.last().filter(|last| last.shape == event.shape) {
            // Equal shapes share one allocation.
            event.shape = last.shape.clone();
        }
        events.push(Arc::new(event));
        index.kept.push(Origin { offset, replaces });
        if let Some(at) = superseded(events) {
            index.omit(at, &events.remove(at));
        }
    }

    /// Forgets the table that a tombstone names.
    pub(super) fn remove(&mut self, key: &str) {
        self.events.retain(|table, _| table.to_string() != key);
        self.indexes.retain(|table, _| table.to_string() != key);
    }

    fn omitted(&self, table: &TableName) -> &[Omitted] {
        self.indexes.get(table).map_or(&[], |index| &index.omitted)
    }

    /// Whether the topic has the event that began this epoch, and the log has not kept it.
    pub fn omits(&self, table: &TableName, stream: i64, epoch: i32) -> bool {
        self.omitted(table).iter().any(|run| run.stream == stream && run.epochs.contains(&epoch))
    }

    /// The table's events, with those of `epochs` read from the topic if the log has omitted them.
    ///
    /// `since_ms` is a time at or shortly before the first of those events, if the caller knows one. It only shortens
    /// the search. The future does not borrow the log, so it can be made inside [`super::Journal::with`].
    pub fn complete(
        &self,
        table: &TableName,
        stream: i64,
        epochs: RangeInclusive<i32>,
        since_ms: Option<i64>,
    ) -> impl Future<Output = Result<Events>> + Send + use<> {
        let runs = self.omitted(table).iter().filter(|run| run.stream == stream);
        let runs: Vec<Omitted> = runs.filter_map(|run| run.within(&epochs)).collect();
        let (mut events, archive, table) =
            (self.get(table).cloned().unwrap_or_default(), self.archive.clone(), table.clone());
        async move {
            let Some(archive) = archive else { return Ok(events) };
            for run in runs {
                let before = predecessor(&events, &run);
                let shape = events[before].shape.clone();
                let read = archive.read(&table, run, shape, since_ms).await?;
                events.splice(before + 1..before + 1, read);
            }
            Ok(events)
        }
    }

    /// A decoder for the table's change events of every epoch, omitted or not.
    pub fn decoder(&self, table: &TableName) -> TableDecoder {
        let events = self.get(table).map_or(&[][..], Vec::as_slice);
        let mut decoder = TableDecoder::new(table, events);
        for run in self.omitted(table) {
            decoder.extend(&events[predecessor(events, run)], run.epochs.clone());
        }
        decoder
    }
}

/// The index of the last event before an omitted run. The run's events have its shape.
fn predecessor(events: &[Arc<ControlEvent>], run: &Omitted) -> usize {
    let precedes = |event: &Arc<ControlEvent>| event.stream == run.stream && event.epoch < *run.epochs.start();
    events.iter().rposition(precedes).expect("the first event of a stream is never omitted")
}

/// The index of the event that has just ceased to be recent, if it can be omitted.
fn superseded(events: &[Arc<ControlEvent>]) -> Option<usize> {
    let at = events.len().checked_sub(RECENT + 1).filter(|at| *at > 0)?;
    let (event, earlier, later) = (&events[at], &events[..at], &events[at + 1..]);
    use ControlKind::*;
    let is_plain = |pair: &[Arc<ControlEvent>]| {
        let (before, event) = (&pair[0], &pair[1]);
        matches!(event.kind, SnapshotStart | SnapshotEnd | DatabaseReloadStart | DatabaseReloadEnd)
            && event.ddl.is_none()
            && Arc::ptr_eq(&event.shape, &before.shape)
            && (event.stream, event.mode, &event.topic, event.ends.len())
                == (before.stream, before.mode, &before.topic, before.ends.len())
    };
    let is_requested = |event: &ControlEvent| event.reason == Some(Reason::Requested);
    let supersedes =
        |later: &Arc<ControlEvent>| later.kind == event.kind && (is_requested(later) || !is_requested(event));
    let is_start = |other: &Arc<ControlEvent>| other.stream == event.stream && other.begins_snapshot();
    let can_go = events[at - 1..].windows(2).all(is_plain)
        && events[at..].windows(2).all(|pair| pair[0].epoch.checked_add(1) == Some(pair[1].epoch))
        && (event.shared.is_some() || later.iter().any(supersedes))
        && earlier.iter().any(is_start);
    can_go.then_some(at)
}

impl Index {
    /// Records that `event`, which was kept at the index `at`, is now omitted.
    fn omit(&mut self, at: usize, event: &ControlEvent) {
        let (Origin { offset, replaces }, stream, epoch) = (self.kept.remove(at), event.stream, event.epoch);
        match self.omitted.last_mut() {
            // A replacement begins a run of its own, so that no run's offsets include an outdated event of its epochs.
            Some(run) if !replaces && (run.stream, run.epochs.end() + 1) == (stream, epoch) => {
                (run.epochs, run.offsets.end) = (*run.epochs.start()..=epoch, offset + 1);
            }
            _ => self.omitted.push(Omitted { stream, epochs: epoch..=epoch, offsets: offset..offset + 1 }),
        }
    }

    fn forget_from(&mut self, stream: i64, epoch: i32) {
        let earlier = i32::MIN..=epoch.saturating_sub(1);
        let rest = |run: Omitted| if run.stream == stream { run.within(&earlier) } else { Some(run) };
        self.omitted = self.omitted.drain(..).filter_map(rest).collect();
    }
}

/// One table in a summary.
#[derive(Serialize, Deserialize)]
struct StoredTable {
    table: TableName,
    index: Index,
    /// Each event, and whether it has the shape of the one before. Its own shape is then stored empty.
    events: Vec<(ControlEvent, bool)>,
}

impl Serialize for ControlLog {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let empty = Arc::new(Shape { object_id: 0, columns: Vec::new(), key: Vec::new() });
        out.collect_seq(self.events.iter().map(|(table, events)| {
            let mut last = None;
            let events = events.iter().map(|event| {
                let is_same = last.replace(&event.shape) == Some(&event.shape);
                let shape = if is_same { &empty } else { &event.shape };
                (ControlEvent { shape: shape.clone(), ..ControlEvent::clone(event) }, is_same)
            });
            StoredTable { table: table.clone(), index: self.indexes[table].clone(), events: events.collect() }
        }))
    }
}

impl<'de> Deserialize<'de> for ControlLog {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut log = ControlLog::default();
        for StoredTable { table, index, events: stored } in Vec::deserialize(input)? {
            let mut events = Events::new();
            for (mut event, is_same) in stored {
                if let Some(last) = events.last().filter(|_| is_same) {
                    event.shape = last.shape.clone();
                }
                events.push(Arc::new(event));
            }
            log.events.insert(table.clone(), events);
            log.indexes.insert(table, index);
        }
        Ok(log)
    }
}

#[cfg(test)]
mod tests;
