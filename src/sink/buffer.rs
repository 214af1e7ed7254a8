//! One table's buffer: the events that the consumer has fetched and the loader has not yet committed.
//!
//! The buffer keeps three invariants, on which exactly-once loading and whole transactions rest.
//!
//! - **The batch and the offsets agree.** Every record between the last drain and [`Buffer::offsets`] is in the batch
//!   or among the dead letters, unless it is of an erased row, or [`Buffer::skip_to`] was told to pass over it. No record
//!   beyond the offsets is.
//!   Both change under one lock, and are drained together.
//! - **No event overtakes a control event.** The first record of a later epoch, and everything behind it in its
//!   partition, is held back until the task has acted on the control event between. So a schema change or the end of
//!   a snapshot is ordered against the data of all partitions, however the consumer interleaves them.
//! - **No event passes the limit.** The first event of a later commit is held back in the same way. A batch keeps only
//!   the last event of each key, so an event that had joined it could not be taken out again.
//!
//! In a table that many databases share, each has a limit of its own, and the events beyond it are
//! [set aside](super::set_aside). Those are the exception to the first two invariants, and are drained with the
//! offsets.

mod late;
mod shared;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use rdkafka::{Message, message::OwnedMessage};
use tokio::sync::Notify;

use self::shared::Shared;
use super::{
    cut::Limit,
    dead_letters::DeadLetter,
    erasures::Erasures,
    held::{Held, Obstacle},
    memory::{Memory, Reservation},
    set_aside::Ranges,
};
use crate::{
    format::avro::{decoder::Decoder, event::Trailer},
    model::{
        Error, Lsn, Result, TableName,
        continuity::{DigestVerifier, PartitionDigest},
        control::ControlEvent,
    },
    targets::{
        batch::Batch,
        state::{SetAside, TableState},
    },
};

/// Roughly what a dead letter takes up besides its value.
const DEAD_LETTER_OVERHEAD: usize = 256;

/// A buffer as the consumer's thread and the table's task share it.
pub struct SharedBuffer {
    pub topic: String,
    /// The consumer wakes the task through this.
    pub wake: Arc<Notify>,
    buffer: Mutex<Buffer>,
}

impl SharedBuffer {
    pub fn new(topic: &str, wake: Arc<Notify>, buffer: Buffer) -> Arc<SharedBuffer> {
        Arc::new(SharedBuffer { topic: topic.to_owned(), wake, buffer: Mutex::new(buffer) })
    }

    pub fn lock(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().expect("no panic while a buffer is locked")
    }
}

pub struct Buffer {
    table: TableName,
    stream: i64,
    epoch: i32,
    /// For each partition, the next offset to take.
    offsets: Vec<i64>,
    held: Vec<Held>,
    /// When the first record of a later epoch was held back.
    held_since: Option<Instant>,
    limit: Limit,
    /// The highest commit that has been taken under a limit.
    highest_commit: Option<Lsn>,
    verifier: DigestVerifier,
    decoder: Decoder,
    batch: Batch,
    memory: Memory,
    reserved: Reservation,
    dead_letters: Vec<DeadLetter>,
    /// How many more records may go to the dead-letter topic.
    allowance: u64,
    pub erasures: Arc<Erasures>,
    /// Why a record could not be taken. Its partition's offset stands still from then on.
    fault: Option<Error>,
    /// Set when the batch should leave memory without waiting for the flush. A drain clears it.
    pub is_full: bool,
    shared: Option<Shared>,
}

/// The contents of a buffer, removed for loading.
pub struct Drained {
    pub batch: Batch,
    /// The offsets to store with the batch.
    pub offsets: Vec<i64>,
    /// The digest of each partition's events so far, to store with the offsets.
    pub digests: Vec<PartitionDigest>,
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    pub dead_letters: Vec<DeadLetter>,
    /// Keeps the batch counted against the memory budget while it is being loaded.
    pub memory: Reservation,
}

#[derive(Debug, PartialEq)]
pub enum Offered {
    /// The buffer has dealt with the record, and does not need it again.
    Taken,
    /// The partition must be paused, and deliver this record again when it is resumed.
    Refused,
    /// The buffer has dealt with the record, and needs no other below this offset.
    SkipTo(i64),
}

/// Why a record cannot join the batch.
enum Rejection {
    Early(Obstacle),
    /// It is not an event of this table. It can be skipped, which counts against the error allowance.
    Foreign(&'static str),
    /// It is a real change, which cannot be left out.
    Unloadable(Error),
}

impl Buffer {
    /// An empty buffer at the position of `state`, which takes no change until it is given a limit. The errors that
    /// `state` has counted use up part of `allowance`.
    pub fn new(state: &TableState, verifier: DigestVerifier, allowance: u64, memory: &Memory) -> Result<Buffer> {
        let mut batch = Batch::new(state)?;
        batch.takes_unfit = allowance > 0;
        Ok(Buffer {
            table: state.table.clone(),
            stream: state.stream,
            epoch: state.epoch,
            offsets: state.offsets.clone(),
            held: state.offsets.iter().map(|_| Held::new(memory)).collect(),
            held_since: None,
            limit: Limit::NOTHING,
            highest_commit: None,
            verifier,
            decoder: Decoder::new(&state.table, &state.shape),
            batch,
            memory: memory.clone(),
            reserved: memory.reserve(),
            dead_letters: Vec::new(),
            allowance: allowance.saturating_sub(state.errors()),
            erasures: Arc::default(),
            fault: None,
            is_full: false,
            shared: None,
        })
    }

    /// Makes this the buffer of a shared table, if `state` is of one. `events` are the table's control events.
    pub fn share(&mut self, state: &TableState, events: &[Arc<ControlEvent>], is_compacted: bool) {
        let ranges = state.tenants.as_ref().map(|tenants| Ranges::new(tenants, &self.memory, is_compacted));
        self.shared = ranges.map(|ranges| Shared::new(ranges, state, events));
    }

    /// Whether a drain would give anything that a state at these offsets lacks.
    pub fn has_moved_from(&self, offsets: &[i64]) -> bool {
        self.offsets != offsets || self.shared.as_ref().is_some_and(|shared| shared.ranges.has_changed)
    }

    /// Whether events that have been set aside may be within their limits, and have yet to be read again.
    pub fn has_late_events(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.ranges.has_work())
    }

    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    pub fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    /// The last commit that no fault keeps from being loaded whole, as far as is known.
    pub fn last_commit_before_fault(&self) -> Option<Lsn> {
        let commit = |held: &Held| if let Some(Obstacle::Fault(commit)) = held.obstacle { commit } else { None };
        self.held.iter().filter_map(commit).min().map(Lsn::previous)
    }

    pub fn held_since(&self) -> Option<Instant> {
        self.held_since
    }

    /// Whether a higher limit would let in more events.
    pub fn waits_for_limit(&self) -> bool {
        self.held.iter().any(|held| matches!(held.obstacle, Some(Obstacle::Commit(_))))
            || self.shared.as_ref().is_some_and(|shared| !shared.ranges.is_empty())
    }

    /// Whether every event below `ends` that lies within the limit has been taken. A partition that the buffer lacks
    /// does not count: the control event that adds it is where it begins.
    pub fn has_reached(&self, ends: &[i64]) -> bool {
        let is_beyond_limit = |held: &Held| match held.obstacle {
            Some(Obstacle::Commit(commit) | Obstacle::Fault(Some(commit))) => !self.limit.admits(self.epoch, commit),
            _ => false,
        };
        let mut partitions = self.offsets.iter().zip(ends).zip(&self.held);
        partitions.all(|((offset, end), held)| offset >= end || is_beyond_limit(held)) && !self.has_late_events()
    }

    /// The bytes taken since the last drain.
    pub fn size(&self) -> usize {
        self.reserved.bytes()
    }

    /// The verifier of the events taken so far, with the offsets that they reach.
    pub fn verifier(&mut self) -> (&mut DigestVerifier, &[i64]) {
        (&mut self.verifier, &self.offsets)
    }

    /// Takes the next record of a partition, or keeps a copy of it, made by `detach`, for later.
    pub fn offer<M: Message>(&mut self, message: &M, detach: impl FnOnce(&M) -> OwnedMessage) -> Offered {
        let partition = message.partition() as usize;
        self.held[partition].awaits_refetch = false;
        if self.shared.is_some() && message.offset() < self.offsets[partition] {
            return self.offer_again(message);
        }
        if std::mem::take(&mut self.held[partition].is_rewound) {
            self.pass_ranges(partition, message.offset());
        }
        if self.get_past(message) || self.held[partition].keep(message, detach) {
            Offered::Taken
        } else {
            Offered::Refused
        }
    }

    /// Takes the record, unless its partition has an obstacle or the record meets one.
    fn get_past(&mut self, message: &impl Message) -> bool {
        let partition = message.partition() as usize;
        if self.held[partition].obstacle == Some(Obstacle::Fault(None)) {
            self.held[partition].obstacle = Some(self.fault_at(message));
        }
        self.held[partition].obstacle.is_none() && self.take(message)
    }

    /// Returns false if the record has met an obstacle, which its partition then has.
    fn take(&mut self, message: &impl Message) -> bool {
        let (partition, offset) = (message.partition() as usize, message.offset());
        if offset < self.offsets[partition] {
            return true;
        }
        let place = || format!("{} partition {partition} offset {offset}", message.topic());
        let (record, before) = (message.payload().unwrap_or_default(), self.batch.size);
        let obstacle = match self.add_to_batch(record, (partition, offset)) {
            Ok(()) => {
                self.reserved.grow(self.batch.size - before);
                self.verifier.add(partition, offset, record);
                None
            }
            Err(Rejection::Early(obstacle)) => Some(obstacle),
            Err(Rejection::Foreign(cause)) if self.allowance > 0 => {
                self.allowance -= 1;
                tracing::warn!("{}: the record at {} goes to the dead-letter topic: {cause}", self.table, place());
                self.reserved.grow(record.len() + DEAD_LETTER_OVERHEAD);
                self.dead_letters.push(DeadLetter::new(message, cause));
                None
            }
            Err(Rejection::Foreign(cause)) => {
                self.fault.get_or_insert(Error::table(format!(
                    "the record at {} is not one of its events: {cause}. To send such records to the dead-letter \
                     topic, raise the table's error_allowance",
                    place()
                )));
                Some(Obstacle::Fault(None))
            }
            Err(Rejection::Unloadable(error)) => {
                self.fault.get_or_insert(error.at(format!("at {}", place())));
                Some(self.fault_at(message))
            }
        };
        match obstacle {
            None => self.offsets[partition] = offset + 1,
            Some(Obstacle::Epoch(_)) => {
                // Only transaction markers lie between the last event and this record. The control event may give an
                // end beyond such a marker, and the offset must reach that end.
                self.offsets[partition] = offset;
                self.held_since.get_or_insert_with(Instant::now);
            }
            Some(_) => {}
        }
        self.held[partition].obstacle = obstacle;
        obstacle.is_none()
    }

    fn fault_at(&self, message: &impl Message) -> Obstacle {
        let trailer = Trailer::find(&self.table, message.payload().unwrap_or_default()).ok();
        Obstacle::Fault(trailer.and_then(|trailer| Lsn::from_notation(trailer.metadata.commit_lsn?)))
    }

    fn add_to_batch(&mut self, record: &[u8], (partition, offset): (usize, i64)) -> Result<(), Rejection> {
        let decode_error = match self.decoder.read(record) {
            Ok((schema_id, layout, event)) if (event.stream, event.metadata.epoch) == (self.stream, self.epoch) => {
                if let Some(Shared { ranges, .. }) = &mut self.shared {
                    let takes = ranges.offer_new(event.database, partition, (offset, shared::mark(&event), record));
                    return if takes && !self.erasures.covers(layout, &event) {
                        self.batch.push(schema_id, layout, &event).map_err(Rejection::Unloadable)
                    } else {
                        Ok(())
                    };
                }
                let commit = event.metadata.commit_lsn.filter(|_| self.limit.applies_in(self.epoch));
                let commit = commit.and_then(Lsn::from_notation);
                if let Some(commit) = commit.filter(|commit| !self.limit.admits(self.epoch, *commit)) {
                    return Err(Rejection::Early(Obstacle::Commit(commit)));
                }
                if !self.erasures.covers(layout, &event) {
                    self.batch.push(schema_id, layout, &event).map_err(Rejection::Unloadable)?;
                }
                self.highest_commit = self.highest_commit.max(commit);
                return Ok(());
            }
            other => other.err(),
        };
        // An event of another epoch may have other columns, and fail to decode. Its stream and epoch can still be
        // read from the end of the record.
        let trailer = Trailer::find(&self.table, record).map_err(|cause| Rejection::Foreign(cause.0))?;
        if trailer.stream != self.stream {
            return Err(Rejection::Unloadable(Error::table(format!(
                "the event belongs to another stream than the one loaded so far. {}",
                self.table.reload_advice()
            ))));
        }
        Err(match decode_error {
            _ if trailer.metadata.epoch > self.epoch => Rejection::Early(Obstacle::Epoch(trailer.metadata.epoch)),
            Some(cause) if trailer.metadata.epoch == self.epoch => Rejection::Foreign(cause.0),
            _ => Rejection::Foreign("it belongs to an epoch that has ended"),
        })
    }

    /// Moves a partition's offset up to the consumer's `position`, and returns whether it moved.
    pub fn pass_markers(&mut self, partition: usize, position: i64) -> bool {
        // The position is also beyond a record that was held back or refused, and such a record must not be passed.
        let held = &mut self.held[partition];
        if !held.awaits_refetch {
            held.position = position;
        }
        let moves = held.obstacle.is_none() && held.position > self.offsets[partition];
        if moves {
            self.offsets[partition] = held.position;
        }
        moves
    }

    pub fn drain(&mut self) -> Drained {
        self.is_full = false;
        Drained {
            batch: self.batch.take(),
            offsets: self.offsets.clone(),
            digests: self.verifier.partitions.clone(),
            set_aside: self.ranges().map(Ranges::drain).unwrap_or_default(),
            dead_letters: std::mem::take(&mut self.dead_letters),
            memory: self.reserved.take(),
        }
    }

    /// Adds the partitions that `offsets` has and the buffer lacks, at those offsets.
    pub fn add_partitions(&mut self, offsets: &[i64]) {
        self.offsets.extend(&offsets[self.offsets.len()..]);
        self.held.resize_with(self.offsets.len(), || Held::new(&self.memory));
    }

    /// Moves on to the epoch of `state`, which needs a new limit. With `new_batch` the batch is replaced by one built
    /// for `state`, so the buffer must have been drained first.
    pub fn begin_epoch(&mut self, state: &TableState, new_batch: bool) -> Result<()> {
        if new_batch {
            let takes_unfit = self.batch.takes_unfit;
            (self.decoder, self.batch) = (Decoder::new(&state.table, &state.shape), Batch::new(state)?);
            self.batch.takes_unfit = takes_unfit;
            self.shared.iter_mut().for_each(|shared| shared.follow_shape(state));
        }
        self.ranges().zip(state.tenants.as_ref()).into_iter().for_each(|(ranges, it)| ranges.follow_pending(it));
        // A snapshot may follow a restore of the source, after which LSNs start lower.
        self.highest_commit.take_if(|_| state.snapshot_from.is_some());
        (self.epoch, self.held_since, self.limit) = (state.epoch, None, Limit::NOTHING);
        Ok(())
    }

    /// Sets the limit, and takes the held records that are within it. Returns the highest commit taken so far, which
    /// is beyond a limit that has been lowered.
    pub fn set_limit(&mut self, limit: Limit) -> Option<Lsn> {
        self.limit = limit;
        for partition in 0..self.held.len() {
            let is_lifted = |obstacle: &mut Obstacle| match *obstacle {
                Obstacle::Epoch(epoch) => epoch <= self.epoch,
                Obstacle::Commit(commit) => limit.admits(self.epoch, commit),
                Obstacle::Fault(_) => false,
            };
            if self.held[partition].obstacle.take_if(is_lifted).is_some() {
                self.release(partition);
                // Otherwise the marker behind these records would need a commit of its own, at the next flush.
                self.pass_markers(partition, self.held[partition].position);
            }
            if matches!(self.held[partition].obstacle, Some(Obstacle::Epoch(_))) {
                self.held_since.get_or_insert_with(Instant::now);
            }
        }
        self.highest_commit
    }

    fn release(&mut self, partition: usize) {
        while let Some(message) = self.held[partition].pop() {
            if !self.get_past(&message) && self.held[partition].obstacle != Some(Obstacle::Fault(None)) {
                self.held[partition].put_back(message);
                break;
            }
        }
    }

    pub fn has_partitions_to_resume(&self) -> bool {
        self.held.iter().any(|held| held.is_paused && held.obstacle.is_none())
    }

    /// The paused partitions that can go on, which the caller must resume.
    pub fn take_partitions_to_resume(&mut self) -> Vec<usize> {
        let free = self.held.iter_mut().enumerate().filter(|(_, held)| held.obstacle.is_none());
        free.filter_map(|(partition, held)| std::mem::take(&mut held.is_paused).then_some(partition)).collect()
    }

    /// From here on, ignores every record below `offsets`.
    pub fn skip_to(&mut self, offsets: &[i64]) {
        self.offsets.iter_mut().zip(offsets).for_each(|(own, later)| *own = (*own).max(*later));
        self.verifier.skip_to(&self.offsets);
    }
}

#[cfg(test)]
mod tests;
