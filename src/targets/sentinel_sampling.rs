//! Chooses the sentinel rows that a commit stores, from the batches that it loads.

use arrow_array::{cast::AsArray, types::Int64Type};

use crate::{
    config::Write,
    targets::{
        batch::{CLEAR, Staged},
        route::{Effect, Route},
        state::sentinels::{MAX_DELETED_ROWS, MAX_WRITTEN_ROWS, SentinelRow, Sentinels},
    },
};

const MAX_KEY_VALUE_BYTES: usize = 2000;

/// What one batch contributes to the sentinels. It is taken at once, because the batch may leave memory before the
/// commit.
pub struct Sample {
    highest: i64,
    written: Vec<SentinelRow>,
    deleted: Vec<SentinelRow>,
}

/// The sentinels that should hold after the changes so far. A hook, a trigger or a later batch can prove them wrong, so
/// the commit tests them before it stores them.
pub struct Expected {
    pub sentinels: Sentinels,
    /// Whether any batch has written a live row.
    pub has_written: bool,
}

impl Sample {
    pub fn of(staged: &Staged, route: &Route, write: Write) -> Sample {
        let highest = staged.records["SEQ"].as_primitive::<Int64Type>().values().iter().copied().fold(0, i64::max);
        if !route.reaches_target() {
            return Sample { highest, written: Vec::new(), deleted: Vec::new() };
        }
        let (ops, has_values) = (staged.records["OP"].as_string::<i32>(), staged.records["HAS_VALUES"].as_boolean());
        let is_delete = |row| matches!(ops.value(row), "d" | CLEAR);
        let mut written = sample(staged, write, |row| matches!(ops.value(row), "r" | "c" | "u"));
        if written.is_empty() && write == Write::Append {
            written = sample(staged, write, is_delete);
        }
        let mut deleted = Vec::new();
        // Under `history`, a batch can also hold a later delete of each row that it writes, so its deletes are always
        // recorded.
        if write == Write::History || write == Write::Merge && written.is_empty() {
            // Deletes of rows from earlier batches come first. A row that was inserted and deleted within this batch
            // may never have been in the table, so its absence proves little.
            deleted = sample(staged, write, |row| is_delete(row) && !has_values.value(row));
            deleted.extend(sample(staged, write, |row| is_delete(row) && has_values.value(row)));
        }
        Sample { highest, written, deleted }
    }
}

impl Expected {
    pub fn after_batch(&mut self, sample: &Sample) {
        let sentinels = &mut self.sentinels;
        sentinels.highest = sentinels.highest.max(sample.highest);
        if !sample.written.is_empty() {
            *sentinels = Sentinels { written: sample.written.clone(), ..sentinels.cleared() };
            self.has_written = true;
        }
        for sentinel in sample.deleted.iter().cloned().chain(std::mem::take(&mut sentinels.deleted)) {
            if !sentinel.key.is_empty() && sentinels.deleted.iter().all(|newer| newer.key != sentinel.key) {
                sentinels.deleted.push(sentinel);
            }
        }
        sentinels.deleted.truncate(MAX_DELETED_ROWS);
        // Once there are both kinds of sentinel row, the sweep's condition is dropped. It scans the table, and looking
        // up a key is much cheaper.
        sentinels.swept_below.take_if(|_| !sentinels.written.is_empty() && !sentinels.deleted.is_empty());
    }

    pub fn after_effect(&mut self, effect: &Effect) {
        let sentinels = &mut self.sentinels;
        match effect {
            Effect::Sweep(sweep) => {
                sentinels.highest = sentinels.highest.max(sweep.below - 1);
                sentinels.swept_below = (!self.has_written).then_some(sweep.below);
            }
            Effect::SweepDatabase(_, sweep) => sentinels.highest = sentinels.highest.max(sweep.below - 1),
            Effect::ApplyRefresh | Effect::MergeDeferred(_) => {
                let written = vec![SentinelRow { seq: sentinels.highest, key: Vec::new() }];
                *sentinels = Sentinels { written, ..sentinels.cleared() };
            }
            // Any of them may be a row that is erased, and they name its key.
            Effect::Erase(_) => *sentinels = sentinels.cleared(),
            Effect::ResetSeq { .. } | Effect::DropSnapshot(_) | Effect::Deduplicate | Effect::RemoveDatabase(..) => {}
        }
    }
}

/// Splits the batch into a few equal stretches, and returns the last `wanted` row of each, newest first.
fn sample(staged: &Staged, write: Write, wanted: impl Fn(usize) -> bool) -> Vec<SentinelRow> {
    let rows = staged.records.num_rows();
    let sentinel = |row| {
        let key = staged.key(row).filter(|_| write.is_keyed());
        let key: Option<_> = key.map(|(_, text)| text.filter(|text| text.len() <= MAX_KEY_VALUE_BYTES)).collect();
        SentinelRow { seq: staged.seq(row), key: key.unwrap_or_default() }
    };
    let stretch =
        |part: usize| (rows * part / MAX_WRITTEN_ROWS..rows * (part + 1) / MAX_WRITTEN_ROWS).rfind(|row| wanted(*row));
    (0..MAX_WRITTEN_ROWS).rev().filter_map(stretch).map(sentinel).collect()
}
