//! What the writer has committed: the truth that the topics are checked against.

use std::{collections::BTreeMap, ops::Range};

/// A key's counter starts at 0 and rises by one with each insert or update, across deletes too.
/// So a counter and whether it was deleted name one change, and sort in the order of the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub counter: i64,
    pub deleted: bool,
}

/// One key's steps, each with the number of its transaction.
pub type History = BTreeMap<Step, usize>;

/// The rows that were there before the pipeline, which only a snapshot carries.
pub const INITIAL_LOAD: usize = 0;

#[derive(Default)]
pub struct Ledger {
    pub tables: BTreeMap<&'static str, TableLedger>,
    /// For each transaction, the Unix milliseconds between which it committed.
    pub times: Vec<Range<i64>>,
}

#[derive(Default)]
pub struct TableLedger {
    pub keys: BTreeMap<i64, History>,
    /// The transactions that a cleanup of ours has put out of the source's reach.
    pub gaps: Vec<Range<usize>>,
}

impl Step {
    pub fn written(counter: i64) -> Step {
        Step { counter, deleted: false }
    }

    pub fn deleted(counter: i64) -> Step {
        Step { counter, deleted: true }
    }
}

impl TableLedger {
    fn last(&self, key: i64) -> Option<Step> {
        self.keys.get(&key)?.keys().next_back().copied()
    }

    /// The counter of the row, if there is one.
    pub fn live(&self, key: i64) -> Option<i64> {
        self.last(key).filter(|step| !step.deleted).map(|step| step.counter)
    }

    /// Records an insert or an update, and returns its counter.
    pub fn write(&mut self, key: i64, transaction: usize) -> i64 {
        let counter = self.last(key).map_or(0, |step| step.counter + 1);
        self.keys.entry(key).or_default().insert(Step::written(counter), transaction);
        counter
    }

    pub fn delete(&mut self, key: i64, transaction: usize) {
        let counter = self.live(key).expect("the row exists");
        self.keys.entry(key).or_default().insert(Step::deleted(counter), transaction);
    }
}

pub fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
