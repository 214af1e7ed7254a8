//! Detects that a topic has lost events, or holds different ones than the source wrote.
//!
//! Offsets cannot show this. A log that is truncated or created again fills up to the same offsets, and Kafka's
//! transactions leave gaps in the offsets anyway. So the source keeps a digest for each partition: the sum of a hash of
//! every event that it wrote there. It stores the digests in each checkpoint and control event. A reader sums the
//! events that it reads in the same way, and compares whenever it passes an offset that the source named.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::control::ControlEvent;

/// Only the end of an event is hashed. That part holds the time of publishing, which distinguishes the event from any
/// other that is later written at the same offset.
const HASHED_BYTES: usize = 16;

/// What the source stores in a checkpoint, to check its topics against.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceContinuity {
    /// For each partition, the digest of the stream's events. Empty in a checkpoint of the first release.
    pub digests: Vec<i64>,
    /// For each partition, the last event. At recovery the source checks that it is still there.
    pub last_events: Vec<Option<RecordId>>,
    /// The table's last record in the control topic.
    pub last_control: Option<RecordId>,
    /// The schema id in the Kafka keys of this epoch. It is part of the bytes that choose a key's partition, so it must
    /// not change within an epoch.
    pub key_schema: Option<u32>,
    /// [`Commands::last_request_ms`](super::command::Commands::last_request_ms) at the checkpoint's `next_command`.
    pub request_ms: Option<i64>,
    /// Describes a loss that was found in Kafka. The table stays stopped until an operator requests a reload.
    pub lost: Option<String>,
}

/// What a sink stores in a table's state, to check the topics against.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkContinuity {
    pub partitions: Vec<PartitionDigest>,
    /// The last control event that the sink has reached for this table.
    pub control: Option<ControlId>,
    /// Describes a loss that was found in Kafka. The table stays stopped until it is reloaded.
    pub lost: Option<String>,
}

/// Identifies a record by its offset and a hash of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordId {
    pub offset: i64,
    pub hash: i64,
}

/// Identifies a control event. The epoch alone would not: a source that resumes from an older checkpoint reuses epochs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlId {
    pub epoch: i32,
    pub ts_ms: i64,
}

/// The digest of the events that a reader has read from one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionDigest {
    /// The offset after the last event read, or the starting offset if none has been.
    pub end: i64,
    /// `None` until the reader reaches an offset for which the source has given a digest, since it may have started in
    /// the middle of the topic.
    pub digest: Option<i64>,
}

/// Sums the events that a reader reads, and compares the sums with the source's digests.
#[derive(Default)]
pub struct DigestVerifier {
    pub partitions: Vec<PartitionDigest>,
    /// For each partition, the offsets that the reader has yet to pass, with the source's digest at each.
    expected: Vec<VecDeque<(i64, i64)>>,
    /// Set for a compacted topic, from which events may rightly be missing. The source's digests are then adopted
    /// without a comparison.
    pub allows_holes: bool,
    /// The partition and the offset of the first mismatch.
    failed: Option<(usize, i64)>,
}

impl RecordId {
    pub fn of_event(offset: i64, record: &[u8]) -> RecordId {
        RecordId::of_whole(offset, &record[record.len().saturating_sub(HASHED_BYTES)..])
    }

    pub fn of_whole(offset: i64, record: &[u8]) -> RecordId {
        RecordId { offset, hash: XxHash64::oneshot(offset as u64, record) as i64 }
    }
}

impl ControlId {
    pub fn of(event: &ControlEvent) -> ControlId {
        ControlId { epoch: event.epoch, ts_ms: event.ts_ms }
    }
}

impl SourceContinuity {
    pub fn widen(&mut self, partitions: usize) {
        self.digests.resize(partitions, 0);
        self.last_events.resize(partitions, None);
    }

    pub fn add(&mut self, partition: usize, offset: i64, record: &[u8]) {
        let id = RecordId::of_event(offset, record);
        self.digests[partition] = self.digests[partition].wrapping_add(id.hash);
        self.last_events[partition] = Some(id);
    }
}

impl DigestVerifier {
    /// For a reader that resumes at `offsets` with the digests that it stored. Partitions that it has no digest for
    /// start as unknown.
    pub fn new(partitions: Vec<PartitionDigest>, offsets: &[i64], allows_holes: bool) -> DigestVerifier {
        let mut verifier = DigestVerifier { partitions, allows_holes, ..DigestVerifier::default() };
        verifier.widen(offsets);
        verifier
    }

    fn widen(&mut self, offsets: &[i64]) {
        self.partitions
            .extend(offsets.iter().skip(self.partitions.len()).map(|end| PartitionDigest { end: *end, digest: None }));
        self.expected.resize(self.partitions.len(), VecDeque::new());
    }

    /// Starts again with unknown digests, for a reader that skips the events below `offsets`.
    pub fn skip_to(&mut self, offsets: &[i64]) {
        *self = DigestVerifier::new(Vec::new(), offsets, self.allows_holes);
    }

    /// Makes every digest unknown, for a source that publishes none.
    pub fn forget(&mut self) {
        self.partitions.iter_mut().for_each(|read| read.digest = None);
    }

    /// Queues the source's digests at `ends`, to be compared when the reader passes those offsets. Calls must come in
    /// order of offset.
    pub fn expect(&mut self, ends: &[i64], digests: &[i64]) {
        for (expected, pair) in self.expected.iter_mut().zip(ends.iter().copied().zip(digests.iter().copied())) {
            expected.push_back(pair);
        }
    }

    /// Like [`DigestVerifier::expect`], with the digests of another reader that is further on.
    pub fn expect_digests(&mut self, partitions: &[PartitionDigest]) {
        for (expected, read) in self.expected.iter_mut().zip(partitions) {
            expected.extend(read.digest.map(|digest| (read.end, digest)));
        }
    }

    pub fn expects_any(&self) -> bool {
        self.expected.iter().any(|expected| !expected.is_empty())
    }

    pub fn add(&mut self, partition: usize, offset: i64, record: &[u8]) {
        self.reach_in(partition, offset);
        let read = &mut self.partitions[partition];
        read.end = offset + 1;
        read.digest = read.digest.map(|digest| digest.wrapping_add(RecordId::of_event(offset, record).hash));
    }

    /// Reports that every event below `offsets` has been added, and compares the digests that are queued up to there.
    pub fn reach(&mut self, offsets: &[i64]) {
        offsets.iter().enumerate().for_each(|(partition, offset)| self.reach_in(partition, *offset));
    }

    fn reach_in(&mut self, partition: usize, offset: i64) {
        while let Some((end, digest)) = self.expected[partition].pop_front_if(|(end, _)| *end <= offset) {
            // A digest can arrive after the reader has read beyond its offset. It cannot be compared then.
            if self.partitions[partition].end <= end {
                self.compare(partition, end, digest);
            }
        }
    }

    /// Reports that every event before this control event has been added, and compares the event's digests. An event
    /// that was read beyond the control event's offsets is a mismatch too.
    pub fn reach_control(&mut self, event: &ControlEvent) {
        self.widen(&event.ends);
        for (partition, (end, digest)) in event.ends.iter().zip(&event.digests).enumerate() {
            match self.partitions[partition] {
                read if read.end <= *end => self.compare(partition, *end, *digest),
                PartitionDigest { digest: Some(_), .. } => _ = self.failed.get_or_insert((partition, *end)),
                // A replay may start beyond this control event, in the middle of an epoch, and has nothing to compare
                // yet.
                PartitionDigest { digest: None, .. } => {}
            }
        }
    }

    fn compare(&mut self, partition: usize, end: i64, digest: i64) {
        let own = &mut self.partitions[partition].digest;
        if self.allows_holes || own.is_none() {
            *own = Some(digest);
        } else if *own != Some(digest) {
            self.failed.get_or_insert((partition, end));
        }
    }

    /// An error message for the first mismatch, if there has been one.
    pub fn loss(&self, topic: &str) -> Option<String> {
        self.failed.map(|(partition, end)| {
            format!(
                "the events below offset {end} of {topic} partition {partition} are not those that the source wrote: \
                 some have been lost, or the topic has been made again, compacted or put back from a copy"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a reader that starts at the beginning finds fault with `log`, given each checkpoint's end and digest.
    fn finds_loss(log: &[(i64, [u8; 8])], checkpoints: &[(i64, i64)]) -> bool {
        let mut verifier = DigestVerifier::new(Vec::new(), &[0], false);
        checkpoints.iter().for_each(|(end, digest)| verifier.expect(&[*end], &[*digest]));
        log.iter().for_each(|(offset, record)| verifier.add(0, *offset, record));
        verifier.reach(&[i64::MAX]);
        verifier.loss("topic").is_some()
    }

    #[test]
    fn a_reader_finds_any_event_that_is_lost_replaced_or_added_and_nothing_else() {
        let mut rng = fastrand::Rng::with_seed(63);
        for _ in 0..500 {
            let (mut written, mut log, mut checkpoints, mut end) =
                (SourceContinuity::default(), Vec::new(), vec![(0, 0)], 0);
            written.widen(1);
            for _ in 0..rng.usize(1..6) {
                // Markers and aborted records leave holes.
                end += rng.i64(1..4);
                for _ in 0..rng.usize(1..5) {
                    let record = rng.u64(..).to_le_bytes();
                    written.add(0, end, &record);
                    log.push((end, record));
                    end += 1;
                }
                checkpoints.push((end, written.digests[0]));
            }
            // A reader sees only some of the checkpoints.
            checkpoints.retain(|(at, _)| *at == 0 || *at == end || rng.bool());
            assert!(!finds_loss(&log, &checkpoints));

            let at = rng.usize(..log.len());
            match rng.u8(..3) {
                0 => _ = log.remove(at),
                1 => log[at].1 = rng.u64(..).to_le_bytes(),
                _ => log.insert(0, (0, log[at].1)),
            }
            assert!(finds_loss(&log, &checkpoints));
        }
    }
}
