//! The events of a shared table that wait for their own database's cut, while those of other databases go past them.
//!
//! A partition mixes the commits of many databases, so no one offset separates what may be loaded from what may not.
//! The buffer therefore reads on, and for each database and partition remembers the range in which it has passed over
//! that database's events. The ranges are stored with the offsets. A short range also keeps its events in memory. Any
//! other is read from Kafka again when the cut reaches it.
//!
//! Within a partition, a database's events are still taken in order: once one has been set aside, so are all later
//! ones.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use super::{
    cut::Limit,
    memory::{Memory, Reservation},
};
use crate::{
    model::{Databases, Lsn, continuity::RecordId},
    targets::state::{SetAside, TenantsState},
};

/// The most that one database keeps in memory for one partition, so that one that is stuck leaves room for the others.
const KEPT_BYTES: usize = 1 << 20;
const RECORD_OVERHEAD: usize = 96;

/// What decides whether an event may be taken.
#[derive(Clone, Copy)]
pub struct Mark {
    pub epoch: i32,
    pub commit: Option<Lsn>,
}

/// Which events the buffer may take of each database.
#[derive(Default)]
pub struct Limits {
    pub by_database: HashMap<String, Limit>,
    /// The limit of any other database. With `None`, not even its snapshot rows are taken.
    pub others: Option<Limit>,
}

pub struct Ranges {
    only: Databases,
    limits: Arc<Limits>,
    /// For each database with a control event that has not been acted on, the epoch that its first such event begins.
    blocked_from: HashMap<String, i32>,
    ranges: BTreeMap<String, Vec<Range>>,
    memory: Reservation,
    /// The topic may have lost events to compaction, so the digests prove nothing.
    is_compacted: bool,
    /// The ranges differ from what was last drained.
    pub has_changed: bool,
}

struct Range {
    stored: SetAside,
    /// Its first events.
    kept: VecDeque<Kept>,
    kept_bytes: usize,
    /// The first event that is not kept, if it has been seen in this run.
    next: Option<Mark>,
    /// The consumer has gone back for it, and has delivered each of its events since.
    is_being_read: bool,
}

struct Kept {
    offset: i64,
    mark: Mark,
    record: Box<[u8]>,
}

/// The topic no longer has the events that were set aside.
pub struct Mismatch;

impl Range {
    fn new(stored: SetAside) -> Range {
        Range { stored, kept: VecDeque::new(), kept_bytes: 0, next: None, is_being_read: false }
    }

    /// The lowest offset that has neither been taken nor kept.
    fn unread(&self) -> i64 {
        self.kept.back().map_or(self.stored.first, |kept| kept.offset + 1)
    }

    fn is_done(&self) -> bool {
        self.stored.first > self.stored.last
    }

    /// Keeps the next event if there is room. Otherwise it will have to be read again.
    fn keep(&mut self, (offset, mark, record): (i64, Mark, &[u8]), memory: &mut Reservation) {
        let size = record.len() + RECORD_OVERHEAD;
        if self.kept_bytes + size <= KEPT_BYTES && memory.try_grow(size) {
            self.kept.push_back(Kept { offset, mark, record: record.into() });
            (self.kept_bytes, self.next) = (self.kept_bytes + size, None);
        } else {
            (self.next, self.is_being_read) = (Some(mark), false);
            if self.kept.is_empty() {
                self.stored.first = offset;
            }
        }
    }

    fn note_taken(&mut self, offset: i64, record: &[u8]) {
        self.stored.first = offset + 1;
        self.stored.digest = self.stored.digest.wrapping_sub(RecordId::of_event(offset, record).hash);
    }
}

impl Ranges {
    pub fn new(state: &TenantsState, memory: &Memory, is_compacted: bool) -> Ranges {
        let restore = |(database, ranges): (&String, &Vec<SetAside>)| {
            (database.clone(), ranges.iter().copied().map(Range::new).collect())
        };
        let mut ranges = Ranges {
            only: state.only.clone(),
            limits: Arc::default(),
            blocked_from: HashMap::new(),
            ranges: state.set_aside.iter().map(restore).collect(),
            memory: memory.reserve_for_held(),
            is_compacted,
            has_changed: false,
        };
        ranges.follow_pending(state);
        ranges
    }

    pub fn follow_pending(&mut self, state: &TenantsState) {
        self.blocked_from = state.pending.iter().rev().map(|it| (it.database.clone(), it.epoch)).collect();
    }

    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        self.limits = limits;
    }

    fn admits(&self, database: &str, Mark { epoch, commit }: Mark) -> bool {
        let limit = self.limits.by_database.get(database).copied().or(self.limits.others);
        limit.is_some_and(|limit| commit.is_none_or(|commit| limit.admits(epoch, commit)))
            && self.blocked_from.get(database).is_none_or(|from| epoch < *from)
    }

    fn range_mut(&mut self, database: &str, partition: usize) -> Option<(&mut Range, &mut Reservation)> {
        let range = self.ranges.get_mut(database)?.iter_mut().find(|range| range.stored.partition == partition)?;
        Some((range, &mut self.memory))
    }

    /// Decides on an event that has not been read before. Returns whether to take it. If not, it has been dealt with.
    pub fn offer_new(
        &mut self,
        database: &str,
        partition: usize,
        event @ (offset, mark, record): (i64, Mark, &[u8]),
    ) -> bool {
        if !self.only.contains(database) {
            return false;
        }
        if self.range_mut(database, partition).is_none() {
            if self.admits(database, mark) {
                return true;
            }
            let stored = SetAside { partition, first: offset, last: offset - 1, digest: 0 };
            self.ranges.entry(database.to_owned()).or_default().push(Range::new(stored));
        }
        let (range, memory) = self.range_mut(database, partition).expect("it has a range now");
        if range.unread() > range.stored.last {
            range.keep(event, memory);
        }
        range.stored.last = offset;
        range.stored.digest = range.stored.digest.wrapping_add(RecordId::of_event(offset, record).hash);
        self.has_changed = true;
        false
    }

    /// The same for an event that the consumer has gone back for.
    pub fn offer_again(
        &mut self,
        database: &str,
        partition: usize,
        event @ (offset, mark, record): (i64, Mark, &[u8]),
    ) -> bool {
        let is_admitted = self.admits(database, mark);
        let is_wanted = |(range, _): &(&mut Range, _)| {
            range.is_being_read && (range.unread()..=range.stored.last).contains(&offset)
        };
        let Some((range, memory)) = self.range_mut(database, partition).filter(is_wanted) else { return false };
        let takes = is_admitted && range.kept.is_empty();
        match takes {
            true => range.note_taken(offset, record),
            false => range.keep(event, memory),
        }
        range.next.take_if(|_| takes);
        range.is_being_read &= offset < range.stored.last;
        self.has_changed = true;
        takes
    }

    /// Reports that the consumer has delivered everything below `offset` in the partition. Returns whether some range
    /// is still being read there.
    pub fn pass(&mut self, partition: usize, offset: i64) -> Result<bool, Mismatch> {
        let mut is_reading = false;
        for range in
            self.ranges.values_mut().flatten().filter(|it| it.stored.partition == partition && it.is_being_read)
        {
            // Its last event is gone from the topic. Unless compaction explains that, the digest shows it.
            if range.stored.last < offset {
                range.stored.last = range.unread() - 1;
                range.is_being_read = false;
            }
            is_reading |= range.is_being_read;
        }
        self.drop_finished().map(|()| is_reading)
    }

    /// Removes the kept events that the limits now admit, and returns them in order.
    pub fn take_admitted(&mut self) -> Result<Vec<Box<[u8]>>, Mismatch> {
        let (mut ranges, mut admitted) = (std::mem::take(&mut self.ranges), Vec::new());
        for (database, range) in
            ranges.iter_mut().flat_map(|(database, own)| own.iter_mut().map(move |it| (database, it)))
        {
            while let Some(Kept { offset, record, .. }) =
                range.kept.pop_front_if(|kept| self.admits(database, kept.mark))
            {
                range.kept_bytes -= record.len() + RECORD_OVERHEAD;
                self.memory.shrink(record.len() + RECORD_OVERHEAD);
                range.note_taken(offset, &record);
                admitted.push(record);
            }
        }
        self.ranges = ranges;
        self.has_changed |= !admitted.is_empty();
        self.drop_finished().map(|()| admitted)
    }

    fn drop_finished(&mut self) -> Result<(), Mismatch> {
        let (mut is_intact, mut has_dropped) = (true, false);
        self.ranges.retain(|_, ranges| {
            for done in ranges.extract_if(.., |range| range.is_done()) {
                (is_intact, has_dropped) = (is_intact && done.stored.digest == 0, true);
            }
            !ranges.is_empty()
        });
        self.has_changed |= has_dropped;
        if is_intact || self.is_compacted { Ok(()) } else { Err(Mismatch) }
    }

    /// Whether the consumer has to go back for the range, or has done so and is not finished.
    fn needs_reading(&self, database: &str, range: &Range) -> bool {
        range.kept.is_empty() && range.next.is_none_or(|next| self.admits(database, next))
    }

    fn all(&self) -> impl Iterator<Item = (&str, &Range)> {
        self.ranges.iter().flat_map(|(database, ranges)| ranges.iter().map(move |range| (database.as_str(), range)))
    }

    /// Whether some event that has been set aside may be within its limit by now.
    pub fn has_work(&self) -> bool {
        self.all().any(|(database, range)| self.needs_reading(database, range))
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// For each partition in which the consumer has to go back, the offset to go to.
    pub fn rewinds(&self) -> BTreeMap<usize, i64> {
        let mut rewinds = BTreeMap::new();
        for (database, range) in self.all().filter(|(_, range)| !range.is_being_read) {
            if self.needs_reading(database, range) {
                let to = rewinds.entry(range.stored.partition).or_insert(i64::MAX);
                *to = range.unread().min(*to);
            }
        }
        // A read that is under way in the same partition must not miss anything.
        for (_, range) in self.all().filter(|(_, range)| range.is_being_read) {
            rewinds.entry(range.stored.partition).and_modify(|to| *to = range.unread().min(*to));
        }
        rewinds
    }

    /// Reports that the consumer's next record of the partition will be the first at or after `offset`.
    pub fn note_rewind(&mut self, partition: usize, offset: i64) {
        for range in self.ranges.values_mut().flatten().filter(|range| range.stored.partition == partition) {
            range.is_being_read = (offset..=range.stored.last).contains(&range.unread());
        }
    }

    /// Whether an event of the database that lies below `ends` has yet to be taken.
    pub fn has_any_below(&self, database: &str, ends: &[i64]) -> bool {
        let first = |range: &Range| range.kept.front().map_or(range.stored.first, |kept| kept.offset);
        let is_below = |range: &Range| ends.get(range.stored.partition).is_some_and(|end| first(range) < *end);
        self.ranges.get(database).is_some_and(|ranges| ranges.iter().any(is_below))
    }

    /// Forgets the events of a database that has been removed.
    pub fn discard(&mut self, database: &str) {
        let bytes = self.ranges.remove(database).into_iter().flatten().map(|range| range.kept_bytes).sum();
        self.memory.shrink(bytes);
        self.has_changed = true;
    }

    /// The ranges, to be stored with all that has been taken so far.
    pub fn drain(&mut self) -> BTreeMap<String, Vec<SetAside>> {
        self.has_changed = false;
        let stored = |ranges: &Vec<Range>| ranges.iter().map(|range| range.stored).collect();
        self.ranges.iter().map(|(database, ranges)| (database.clone(), stored(ranges))).collect()
    }
}

#[cfg(test)]
mod tests;
