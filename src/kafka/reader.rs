//! Reads partitions from given offsets up to the end that they had when the reader was opened.
//!
//! Opening is async. Reading blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{
    Cluster,
    client::{
        BackgroundDrop, FetchOptions, Logger, TIMEOUT, is_unreadable,
        metadata::{Partition, list_offsets, partitions_of},
    },
};
use crate::{
    model::{Error, Kind, Result, continuity::RecordId},
    service::blocking,
};

/// How long a read may make no progress. It is longer than the timeout after which the broker aborts a dead
/// producer's transaction.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(250);
/// A short poll, for use while catching up. A topic usually ends with a transaction marker, which advances the position
/// without yielding a record, so the last poll always runs to its timeout.
const POLL_FOR_END: Duration = Duration::from_millis(3);
/// A broker acknowledges a commit before it writes the commit's markers, so the last stable offset can lag briefly.
/// A transaction that stays open for longer than this probably belongs to a dead source.
const MARKERS_DUE: Duration = Duration::from_secs(5);
/// Far larger than any record that the pipeline writes to an internal topic.
const MAX_INTERNAL_RECORD: usize = 16 << 20;
const MAX_WARNINGS: u32 = 10;
/// Reading past this many records of an internal topic costs about as much as opening another reader.
pub(super) const NEARBY: i64 = 2000;

/// Where [`Reader::catch_up`] stops. The offset is fixed when the reader is opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// Reads committed records up to the high watermark. This waits for every open transaction to end, so none of
    /// them can hide a committed record that follows it.
    HighWatermark,
    /// Reads committed records up to the last stable offset. Open transactions get a few seconds to end, and the read
    /// then stops at the first that is still open.
    LastStableOffset,
    /// Reads up to the high watermark without waiting, and includes the records of open and aborted transactions.
    UncommittedEnd,
}

pub struct Reader {
    cluster: Arc<Cluster>,
    /// Names what is being read, in error messages.
    subject: String,
    consumer: BackgroundDrop<BaseConsumer<Logger>>,
    partitions: Vec<Partition>,
    /// For each partition, the offset of the last assign or seek.
    starts: Vec<AtomicI64>,
    /// For each partition, the offset at which [`Reader::catch_up`] stops.
    pub(super) ends: Vec<i64>,
    skipped: AtomicU32,
    /// How often librdkafka has said that all brokers are down. It repeats that about once a second.
    pub(super) outage_reports: AtomicU32,
}

impl Reader {
    /// Opens all partitions of a topic. Returns `None` if the topic does not exist.
    pub async fn open(cluster: &Arc<Cluster>, topic: &str, from: Offset, until: Until) -> Result<Option<Reader>> {
        let Some(partitions) = cluster.partition_count(topic).await? else { return Ok(None) };
        let starts = cluster.offsets(topic, partitions, from).await?;
        Reader::open_at(cluster, topic, starts, until).await.map(Some)
    }

    /// Opens a topic at a given offset in each partition.
    pub async fn open_at(cluster: &Arc<Cluster>, topic: &str, starts: Vec<i64>, until: Until) -> Result<Reader> {
        Reader::open_in(cluster, topic, partitions_of(topic, starts.len()), starts, until).await
    }

    /// Opens what a single-partition topic has of these offsets. Reading waits for an open transaction among them.
    pub(super) async fn open_range(cluster: &Arc<Cluster>, topic: &str, offsets: Range<i64>) -> Result<Reader> {
        let (first, end) =
            tokio::try_join!(cluster.offsets(topic, 1, Offset::Beginning), cluster.offsets(topic, 1, Offset::End))?;
        let start = offsets.start.max(first[0]).min(end[0]);
        let mut reader = Reader::open_at(cluster, topic, vec![start], Until::HighWatermark).await?;
        reader.ends[0] = offsets.end.min(end[0]);
        Ok(reader)
    }

    /// Opens partitions of any topics, each at a given offset.
    pub(super) async fn open_in(
        cluster: &Arc<Cluster>,
        subject: &str,
        partitions: Vec<Partition>,
        starts: Vec<i64>,
        until: Until,
    ) -> Result<Reader> {
        let options = FetchOptions {
            reports_eof: true,
            long_poll: starts.len() == 1,
            read_uncommitted: until == Until::UncommittedEnd,
            ..FetchOptions::default()
        };
        let consumer = cluster.consumer(&cluster.topics.reader_group(), 512 << 20, options)?;
        let failed = |error| cluster.failure(&format!("read {subject}"), &error);
        let mut ends = cluster.offsets_in(subject, partitions.clone(), Offset::End).await?;
        if until == Until::LastStableOffset {
            let deadline = Instant::now() + MARKERS_DUE;
            ends = loop {
                let stable = tokio::task::block_in_place(|| list_offsets(&consumer, &partitions, Offset::End, TIMEOUT));
                let stable = stable.map_err(failed)?;
                if stable.iter().zip(&ends).all(|(stable, end)| stable >= end) || Instant::now() > deadline {
                    break stable;
                }
                tokio::time::sleep(3 * POLL_FOR_END).await;
            };
        }
        let mut assignment = TopicPartitionList::new();
        for ((topic, partition), start) in partitions.iter().zip(&starts) {
            assignment.add_partition_offset(topic, *partition, Offset::Offset(*start)).map_err(failed)?;
        }
        consumer.assign(&assignment).map_err(failed)?;
        Ok(Reader {
            cluster: cluster.clone(),
            subject: subject.to_owned(),
            consumer: BackgroundDrop::new(consumer),
            partitions,
            starts: starts.into_iter().map(AtomicI64::new).collect(),
            ends,
            skipped: AtomicU32::new(0),
            outage_reports: AtomicU32::new(0),
        })
    }

    /// Makes [`Reader::catch_up`] stop at these offsets, where they come before the partitions' ends.
    pub fn ending_at(mut self, ends: &[i64]) -> Reader {
        self.ends.iter_mut().zip(ends).for_each(|(end, earlier)| *end = *earlier.min(end));
        self
    }

    fn failed(&self, error: &KafkaError) -> Error {
        self.cluster.failure(&format!("read {}", self.subject), error)
    }

    /// Decodes a record of an internal topic. Any client may have written to that topic, so a record for which `decode`
    /// fails with [`Kind::Table`] is skipped with a warning.
    pub fn decode_internal<T>(
        &self,
        message: &BorrowedMessage<'_>,
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let record = message.payload().unwrap_or_default();
        let too_large = || Err(Error::table(format!("it has {} bytes", record.len())));
        match if record.len() > MAX_INTERNAL_RECORD { too_large() } else { decode(record) } {
            Err(error) if error.kind == Kind::Table => {
                self.warn_of_skip(message.offset(), &error.message);
                Ok(None)
            }
            decoded => decoded.map(Some),
        }
    }

    fn warn_of_skip(&self, offset: i64, cause: &str) {
        match self.skipped.fetch_add(1, Ordering::Relaxed) {
            // The cause is truncated, because it may quote the record.
            ..MAX_WARNINGS => warn!("{} offset {offset} is skipped: {cause:.200}", self.subject),
            MAX_WARNINGS => warn!("{} has more records that are skipped, from offset {offset} on", self.subject),
            _ => {}
        }
    }

    /// Seeks past a record that librdkafka cannot unpack. The error does not name the partition, so this works only
    /// for a reader of a single partition.
    fn seek_past(&self, error: &KafkaError) -> Result<()> {
        let [(topic, partition)] = &self.partitions[..] else { return Err(self.failed(error)) };
        let offset = self.positions()?[0];
        self.warn_of_skip(offset, &error.to_string());
        self.starts[0].store(offset + 1, Ordering::Relaxed);
        self.consumer.seek(topic, *partition, Offset::Offset(offset + 1), TIMEOUT).map_err(|error| self.failed(&error))
    }

    /// Returns the next record, or `None` if none arrives within a short time.
    pub fn poll(&self) -> Result<Option<BorrowedMessage<'_>>> {
        self.poll_for(POLL)
    }

    fn poll_for(&self, timeout: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        let mut polled = self.consumer.poll(timeout);
        // After a `None`, callers check the position of every partition. Returning `None` for each partition's EOF
        // would make that quadratic.
        while matches!(polled, Some(Err(KafkaError::PartitionEOF(_)))) {
            polled = self.consumer.poll(Duration::ZERO);
        }
        match polled.transpose() {
            Err(error) if is_unreadable(&error) => self.seek_past(&error).map(|()| None),
            Err(error) if !is_transient(&error) => Err(self.failed(&error)),
            Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AllBrokersDown)) => {
                self.outage_reports.fetch_add(1, Ordering::Relaxed);
                Ok(None)
            }
            Err(_) => Ok(None),
            Ok(message) => Ok(message),
        }
    }

    /// Reads every record before the end that [`Until`] chose, and perhaps some after it.
    ///
    /// A timeout is an error, and is never taken for the end of the topic.
    pub fn catch_up(&self, mut each: impl FnMut(&BorrowedMessage<'_>) -> Result<()>) -> Result<()> {
        self.read_while(|message| each(message).map(|()| true))
    }

    /// Like [`Reader::catch_up`], but ends early if `each` returns false.
    pub(super) fn read_while(&self, mut each: impl FnMut(&BorrowedMessage<'_>) -> Result<bool>) -> Result<()> {
        let mut progressed = Instant::now();
        while !self.caught_up()? {
            // A poll of a busy topic never comes back empty, so check the position at least every 1,000 records.
            let mut has_read = false;
            for _ in 0..1000 {
                let Some(message) = self.poll_for(POLL_FOR_END)? else { break };
                if !each(&message)? {
                    return Ok(());
                }
                has_read = true;
            }
            if has_read {
                progressed = Instant::now();
            } else if progressed.elapsed() > STALL_TIMEOUT {
                return Err(self.failed(&KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)));
            }
        }
        Ok(())
    }

    fn caught_up(&self) -> Result<bool> {
        Ok(self.positions()?.iter().zip(&self.ends).all(|(position, end)| position >= end))
    }

    /// For each partition, the offset below which every record has been read.
    pub(super) fn positions(&self) -> Result<Vec<i64>> {
        let known = self.consumer.position().map_err(|error| self.failed(&error))?.to_topic_map();
        let position = |(partition, start): (&Partition, &AtomicI64)| {
            known.get(partition).and_then(|offset| offset.to_raw()).unwrap_or(0).max(start.load(Ordering::Relaxed))
        };
        Ok(self.partitions.iter().zip(&self.starts).map(position).collect())
    }
}

/// Tells a record from any other that a recreated or restored topic may have at the same offset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub id: RecordId,
    timestamp_ms: Option<i64>,
}

impl Fingerprint {
    pub fn of(message: &BorrowedMessage<'_>) -> Fingerprint {
        let id = RecordId::of_whole(message.offset(), message.payload().unwrap_or_default());
        Fingerprint { id, timestamp_ms: message.timestamp().to_millis() }
    }
}

/// Looks up the committed records at some offsets of a single-partition topic, without reading all that lies between.
///
/// An offset maps to `None` if it has no such record. It is left out if an open transaction hides it.
pub(super) async fn fingerprints(
    cluster: &Arc<Cluster>,
    topic: &str,
    offsets: BTreeSet<i64>,
) -> Result<BTreeMap<i64, Option<Fingerprint>>> {
    let (offsets, mut all) = (Vec::from_iter(offsets), BTreeMap::new());
    for nearby in offsets.chunk_by(|one, next| next - one <= NEARBY) {
        let mut reader = Reader::open_range(cluster, topic, nearby[0]..nearby[nearby.len() - 1] + 1).await?;
        let mut found: BTreeMap<_, _> = nearby.iter().map(|offset| (*offset, None)).collect();
        let read = blocking(move || {
            let stable = list_offsets(&reader.consumer, &reader.partitions, Offset::End, TIMEOUT);
            let end = reader.ends[0];
            reader.ends[0] = end.min(stable.map_err(|error| reader.failed(&error))?[0]);
            found.retain(|offset, _| !(reader.ends[0]..end).contains(offset));
            reader.read_while(|message| {
                found.entry(message.offset()).and_modify(|record| *record = Some(Fingerprint::of(message)));
                Ok(message.offset() + 1 < reader.ends[0])
            })?;
            Ok::<_, Error>(found)
        });
        all.extend(read.await?);
    }
    Ok(all)
}

/// Returns the key of a record that has no value. `tailrace destroy` writes these to remove a table's state.
pub fn tombstone<'m>(message: &'m BorrowedMessage<'_>) -> Option<&'m str> {
    message.key_view()?.ok().filter(|_| message.payload().is_none())
}

/// Whether a consumer recovers from this error by itself, without missing a record.
pub fn is_transient(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error,
        KafkaError::PartitionEOF(_)
            | KafkaError::MessageConsumption(
                Authentication | BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut
            )
    )
}
