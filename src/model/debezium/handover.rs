//! Decides which of a table's changes a connector has already written, so that none is written twice and none is lost.
//!
//! A connector stores its offset only now and then, and one that crashes can have written more to one partition than to
//! another. So each partition's own last record decides for that partition, and the offset only where there is none.
//!
//! Within a transaction, positions cannot be compared. SQL Server runs some updates as all the deletes and then all the
//! inserts, and each insert has the `change_lsn` of its delete. So changes are skipped until the very one that the
//! partition ends with has gone by.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Lsn;

/// A position as the connector stores it in Kafka Connect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Offset {
    /// The last transaction that the connector has written, wholly or in part.
    #[schemars(with = "String")]
    pub commit_lsn: Lsn,
    /// Its last change that was written. Leave it out if the whole transaction was.
    #[schemars(with = "Option<String>")]
    pub change_lsn: Option<Lsn>,
    /// How many change rows with that `change_lsn` were written: 1 by default.
    pub event_serial_no: Option<u32>,
}

/// The last change in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastChange {
    pub commit_lsn: Lsn,
    /// `None` for a snapshot's row, which stands for all changes up to its commit.
    pub change_lsn: Option<Lsn>,
    pub is_delete: bool,
    /// A tombstone follows it.
    pub has_tombstone: bool,
}

/// A change that is about to be written.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub commit_lsn: Lsn,
    pub change_lsn: Lsn,
    pub is_delete: bool,
    /// `None` for a row with no key, which the connector may have put in any partition.
    pub partition: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// For each partition. `None` if it holds no change, or once its last one has gone by.
    pub partitions: Vec<Option<LastChange>>,
    /// `None` once it has gone by.
    pub offset: Option<Offset>,
    /// The partitions that go by `offset`.
    pub without_changes: Vec<usize>,
}

impl Offset {
    /// The first commit that may not have been written wholly.
    pub fn first_unfinished(self) -> Lsn {
        if self.change_lsn.is_some() { self.commit_lsn } else { self.commit_lsn.next() }
    }
}

impl From<LastChange> for Offset {
    fn from(last: LastChange) -> Offset {
        Offset { commit_lsn: last.commit_lsn, change_lsn: last.change_lsn, event_serial_no: None }
    }
}

impl Handover {
    pub fn new(partitions: Vec<Option<LastChange>>, offset: Option<Offset>) -> Handover {
        let without_changes = (0..partitions.len()).filter(|index| partitions[*index].is_none()).collect();
        Handover { partitions, offset, without_changes }
    }

    /// Takes in the partitions' last changes where a connector has written more.
    pub fn extend(&mut self, later: Vec<Option<LastChange>>) {
        self.partitions.resize(later.len(), None);
        self.without_changes.retain(|partition| later.get(*partition).is_some_and(Option::is_none));
        self.partitions.iter_mut().zip(later).for_each(|(last, later)| *last = later.or(*last));
    }

    /// Whether nothing is left to skip from this commit on.
    pub fn is_over(&self, from: Lsn) -> bool {
        let lasts = self.partitions.iter().flatten().map(|last| last.commit_lsn);
        lasts.chain(self.offset.map(|offset| offset.commit_lsn)).all(|commit| commit < from)
    }

    /// Returns whether the connector has written the change, and whether its tombstone too. Call it for every change,
    /// in the order of the change table. With `has_filter`, a partition's last change may never come by.
    pub fn pass(&mut self, change: Placed, has_filter: bool) -> (bool, bool) {
        let (mut is_written, mut has_tombstone) = (false, true);
        for (partition, slot) in self.partitions.iter_mut().enumerate() {
            let Some(last) = *slot else { continue };
            let in_last_commit = last.change_lsn.filter(|_| change.commit_lsn == last.commit_lsn);
            let is_last = in_last_commit == Some(change.change_lsn) && last.is_delete == change.is_delete;
            let is_beyond = change.commit_lsn > last.commit_lsn
                || has_filter && in_last_commit.is_some_and(|lsn| change.change_lsn > lsn);
            if !is_beyond && change.partition.is_none_or(|own| own == partition) {
                (is_written, has_tombstone) = (true, has_tombstone && (!is_last || last.has_tombstone));
            }
            slot.take_if(|_| is_last || is_beyond);
        }
        let goes_by_offset = match change.partition {
            Some(partition) => self.without_changes.contains(&partition),
            None => self.without_changes.len() == self.partitions.len(),
        };
        is_written |= self.pass_offset(change) && goes_by_offset;
        (is_written, is_written && has_tombstone)
    }

    fn pass_offset(&mut self, change: Placed) -> bool {
        let Some(offset) = &mut self.offset else { return false };
        let own = (change.commit_lsn, offset.change_lsn.map(|_| change.change_lsn));
        let order = own.cmp(&(offset.commit_lsn, offset.change_lsn));
        if order.is_lt() || order.is_eq() && offset.change_lsn.is_none() {
            return true;
        }
        // An insert with the same `change_lsn` can follow a delete.
        match order.is_eq() && change.is_delete && offset.event_serial_no > Some(1) {
            true => offset.event_serial_no = None,
            false => self.offset = None,
        }
        order.is_eq()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lsn(number: u8) -> Lsn {
        Lsn([0, 0, 0, 0, 0, 0, 0, 0, 0, number])
    }

    /// Transactions of statements that either change rows one by one, or delete them all and insert them again.
    fn changes(random: &mut fastrand::Rng, has_key: bool) -> Vec<Placed> {
        let mut all = Vec::new();
        for commit_lsn in (1..random.u8(2..6)).map(|number| lsn(number * 40)) {
            for statement in 0..random.u8(1..4) {
                let rows = (0..random.u8(1..5)).map(|row| lsn(commit_lsn.0[9] - 39 + statement * 5 + row));
                let ops = [&[true][..], &[false], &[true, false]][random.usize(..3)];
                for is_delete in ops.iter().copied() {
                    for change_lsn in rows.clone() {
                        let partition = has_key.then(|| random.usize(..3));
                        all.push(Placed { commit_lsn, change_lsn, is_delete, partition });
                    }
                }
            }
        }
        all
    }

    #[test]
    fn exactly_the_changes_that_each_partition_lacks_are_written() {
        for seed in 0..2000 {
            let (mut random, has_key) = (fastrand::Rng::with_seed(seed), seed % 4 > 0);
            let all = changes(&mut random, has_key);
            // After a crash, the partitions end at different changes.
            let stop = random.usize(..=all.len());
            let stops = [0; 3].map(|_| if has_key && seed % 2 == 0 { random.usize(..=stop) } else { stop });
            let homes: Vec<usize> = all.iter().map(|it| it.partition.unwrap_or_else(|| random.usize(..3))).collect();
            let is_there = |index: usize| index < stops[homes[index]];
            let last = |partition| {
                let index = (0..all.len()).rfind(|index| is_there(*index) && homes[*index] == partition)?;
                let Placed { commit_lsn, change_lsn, is_delete, .. } = all[index];
                Some(LastChange { commit_lsn, change_lsn: Some(change_lsn), is_delete, has_tombstone: true })
            };
            let mut handover = Handover::new((0..3).map(last).collect(), None);
            for (index, change) in all.iter().enumerate() {
                assert_eq!(handover.pass(*change, false).0, is_there(index), "seed {seed}, change {index}");
            }
            assert!(handover.is_over(Lsn::ZERO), "seed {seed}");
        }
    }

    #[test]
    fn an_offset_alone_never_skips_a_change_that_was_not_written() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let all = changes(&mut random, true);
            let stop = random.usize(..all.len());
            let Placed { commit_lsn, change_lsn, .. } = all[stop];
            let offset = Offset { commit_lsn, change_lsn: Some(change_lsn), event_serial_no: Some(1) };
            let mut handover = Handover::new(vec![None; 3], Some(offset));
            let skipped = all.iter().filter(|change| handover.pass(**change, false).0).count();
            let first_with_that_position = all.iter().position(|change| change.change_lsn == change_lsn);
            assert_eq!(Some(skipped - 1), first_with_that_position, "seed {seed}");
        }
    }

    #[test]
    fn a_delete_that_lacks_its_tombstone_gets_it() {
        let last = LastChange { commit_lsn: lsn(9), change_lsn: Some(lsn(5)), is_delete: true, has_tombstone: false };
        let delete = |at| Placed { commit_lsn: lsn(9), change_lsn: lsn(at), is_delete: true, partition: Some(0) };
        let mut handover = Handover::new(vec![Some(last)], None);
        assert_eq!([4, 5, 6].map(|at| handover.pass(delete(at), false)), [(true, true), (true, false), (false, false)]);
    }
}
