//! A buffer of encoded events for one topic, which assigns each event to its partition.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::{Records, enqueue::Outgoing, partitioner::partition_of};
use crate::{kafka::Record, model::rejected::Outcome};

/// All keys and values share one buffer, so adding an event needs no allocation of its own.
#[derive(Default)]
pub struct Events {
    bytes: Vec<u8>,
    records: Vec<RecordSpan>,
    /// The bytes and records to make room for at the first event. Until then, a reader may wait long with a full batch.
    expected: (usize, usize),
    /// In watermark mode, the key and digest of each event, for the table's state store.
    pub key_digests: Vec<u8>,
    /// The rows that were left out, and the events for rows that had been.
    pub outcomes: Vec<Outcome>,
    /// Records for other topics, which commit together with the events.
    pub side_records: Vec<Record>,
    /// Records in Debezium's format, which commit together with the events.
    pub debezium: Option<Records>,
    /// The memory that was reserved for very large rows, which stays reserved while their events are here.
    pub reserved: Vec<Arc<OwnedSemaphorePermit>>,
}

struct RecordSpan {
    partition: i32,
    key_end: usize,
    value_end: usize,
}

impl From<Records> for Events {
    fn from(records: Records) -> Events {
        Events { debezium: Some(records), ..Events::default() }
    }
}

impl Events {
    /// Adds one event, whose key and value the closures append to the buffer. Returns the event's size.
    pub fn push(
        &mut self,
        partitions: usize,
        key: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        if self.records.is_empty() {
            self.bytes.reserve(self.expected.0);
            self.records.reserve(self.expected.1);
        }
        let start = self.bytes.len();
        key(&mut self.bytes);
        let key_end = self.bytes.len();
        let partition = partition_of(&self.bytes[start..], partitions) as i32;
        value(&mut self.bytes);
        self.records.push(RecordSpan { partition, key_end, value_end: self.bytes.len() });
        self.bytes.len() - start
    }

    /// Removes every event after the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.records.truncate(count);
        self.debezium.iter_mut().for_each(|records| records.truncate(count));
        self.bytes.truncate(self.records.last().map_or(0, |record| record.value_end));
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.debezium.as_ref().map_or(0, Records::size)
    }

    /// Each event's value, in the order in which they were added.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.records.iter().map(|record| &self.bytes[record.key_end..record.value_end])
    }

    /// An empty buffer for these events in another encoding. It takes over all that goes with them.
    pub fn successor(&mut self) -> Events {
        let (side_records, reserved) = (std::mem::take(&mut self.side_records), std::mem::take(&mut self.reserved));
        Events {
            expected: (self.bytes.len() + 64 * self.count(), self.count()),
            side_records,
            reserved,
            debezium: self.debezium.take(),
            ..Events::default()
        }
    }

    /// Takes the events, and leaves an empty buffer that expects a little more than as many.
    pub fn take(&mut self) -> Events {
        let expected = (self.bytes.len().min(1 << 20) * 9 / 8, self.count() * 9 / 8);
        std::mem::replace(self, Events { expected, ..Events::default() })
    }

    /// The events, grouped by partition, in their original order within each partition.
    pub(super) fn by_partition(&self) -> Vec<Outgoing<'_>> {
        let mut start = 0;
        let slice = |record: &RecordSpan| {
            let key = &self.bytes[std::mem::replace(&mut start, record.value_end)..record.key_end];
            let value = &self.bytes[record.key_end..record.value_end];
            Outgoing { partition: record.partition, key: Some(key).filter(|key| !key.is_empty()), value }
        };
        let mut records: Vec<_> = self.records.iter().map(slice).collect();
        records.sort_by_key(|record| record.partition);
        records
    }
}
