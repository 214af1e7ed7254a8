//! The ways in which a load changes a target: by a batch on some route, or by an effect.

use crate::model::{control::ControlEvent, erasure::Erasure};

/// How a batch gets to the target.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// Inserts the rows into the target, without matching them against existing rows.
    Copy,
    /// Matches the events with the target's rows, as the table's write mode says.
    Merge,
    /// Adds the batch to this work table, so that one MERGE can later apply several batches.
    Defer(String),
    /// Adds the rows to this work table, in which a full refresh is being built.
    Refresh(String),
}

impl Route {
    pub(super) fn reaches_target(&self) -> bool {
        matches!(self, Route::Copy | Route::Merge)
    }
}

/// A change to the target's rows that does not come from a batch.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Sweep(Sweep),
    /// The same for one database of a shared table.
    SweepDatabase(String, Sweep),
    /// Deletes one database's rows that are older than the sweep, in every write mode.
    RemoveDatabase(String, Sweep),
    /// Deletes every trace of these rows, in every write mode.
    Erase(Vec<Erasure>),
    /// A new stream numbers its events from the start. This lowers every row's `seq`, so that the new events win.
    ResetSeq {
        key_since: Option<i64>,
    },
    /// Deletes the rows of an abandoned keyless snapshot that began at this `seq`, because it is being read again.
    DropSnapshot(i64),
    /// Replaces the target's rows with those of the finished refresh.
    ApplyRefresh,
    /// Keeps only the newest of the copied rows that share a key. A snapshot reads a row twice if the row moves.
    Deduplicate,
    /// Merges the batches that were deferred to this work table, and empties it.
    MergeDeferred(String),
}

impl Effect {
    pub(super) fn is_sweep(&self) -> bool {
        matches!(self, Effect::Sweep(_) | Effect::SweepDatabase(..))
    }
}

/// The end of a snapshot. Rows that have not been written since it began no longer exist at the source, and are deleted
/// or flagged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sweep {
    /// The snapshot's first `seq`.
    pub below: i64,
    /// The first `seq` after the snapshot.
    pub end: i64,
    pub at_ms: i64,
}

impl Sweep {
    pub fn of(event: &ControlEvent) -> Option<Sweep> {
        event.sweep.map(|below| Sweep { below, end: event.seq, at_ms: event.ts_ms })
    }
}
