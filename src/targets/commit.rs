//! Describes what the sink asks to be committed, in terms that hold for any target.

use super::state::{Stored, TableState};
pub use super::{
    changes::{Affinity, Changes},
    route::{Effect, Route, Sweep},
};
use crate::{config::TableOptions, model::Error};

/// One table's share of a transaction: its changes, and its next state.
pub struct Load {
    /// The stored state must still be this one. It is replaced by `next`.
    pub stored: Stored,
    pub next: TableState,
    pub changes: Changes,
    /// The digest of the target's definition when its columns were last checked. A load that writes values fails if it
    /// has changed.
    pub definition: Option<String>,
    pub options: TableOptions,
    /// A foreign key ties the target to another table of its group, or to itself.
    pub has_foreign_keys: bool,
    /// The load shares its transaction with no other caller's.
    pub alone: bool,
    /// The transaction is rolled back after its last statement, as if it had been overtaken.
    pub is_trial: bool,
}

/// The outcome of a [`Load`] that has been committed.
pub struct Loaded {
    /// The state as it is now stored, at the next version.
    pub state: TableState,
    /// The load's `definition`, or the new digest if the load has widened a column.
    pub definition: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub error: Error,
    /// The index of the load to blame, if that is known.
    pub load: Option<usize>,
}

impl Failure {
    /// A function that blames an error on the load with this index.
    pub(super) fn of(load: usize) -> impl Fn(Error) -> Failure {
        move |error| Failure { error, load: Some(load) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, load: None }
    }
}

/// The values that apply to every event of one batch. A staging table has them as constant columns.
#[derive(Clone, Copy, Default)]
pub struct BatchContext {
    /// A change with a before image may correct the snapshot rows whose `seq` is at least this.
    pub corrects_since: Option<i64>,
    /// In a replay, the first sweep that follows the batch's events.
    pub sweep: Option<Sweep>,
}

/// What a replay knows about its range of events as a whole.
pub struct ReplayScope {
    /// The last sweep that has been applied to the target.
    pub sweep: Option<Sweep>,
    /// The range includes all of that sweep's snapshot, and therefore has an event for every live key.
    pub is_whole: bool,
    /// Rows that were appended from an earlier stream may have the same `seq`s as the replayed events.
    pub shares_seq: bool,
    /// In a shared table, the last sweep of each database that has had one.
    pub database_sweeps: Vec<(String, Sweep)>,
    /// The databases that the range has an event for every live key of. The sweep stands for the replay itself.
    pub whole_databases: Option<(Vec<String>, Sweep)>,
}

impl Load {
    /// A load that stores a new state and changes no row.
    pub fn of_state(stored: Stored, next: TableState, options: TableOptions) -> Load {
        let changes = Changes::new(Affinity::default());
        Load {
            stored,
            next,
            changes,
            definition: None,
            options,
            has_foreign_keys: false,
            alone: false,
            is_trial: false,
        }
    }

    /// Whether any `pre_sql` or `post_sql` runs with this load.
    pub(super) fn has_hooks(&self) -> bool {
        self.changes.changes_target() && !(self.options.pre_sql.is_empty() && self.options.post_sql.is_empty())
    }
}
