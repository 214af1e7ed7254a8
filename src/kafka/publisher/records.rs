//! A buffer of records for a topic in Debezium's format.
//!
//! In JSON, each value repeats a schema that is several times as long as its payload. So only payloads are buffered,
//! and each gets its frame as it is sent.

use std::{ops::Range, sync::Arc};

use super::{framed::FramedValue, partitioner::partition_of};
use crate::format::debezium::{Frame, Header};

/// What each record adds to the buffer's memory, beside its bytes.
const ENTRY_BYTES: usize = size_of::<Entry>();

pub struct Destination {
    pub topic: String,
    /// The end offset of each partition, from before this run wrote there.
    pub ends: Vec<i64>,
    /// The headers that all records have.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The topic is one table's, and nobody else may write rows to it.
    pub is_exclusive: bool,
}

pub struct Records {
    pub destination: Arc<Destination>,
    frame: Arc<Frame>,
    /// Keys and values are appended here, and entries refer to them.
    pub bytes: Vec<u8>,
    entries: Vec<Entry>,
}

pub struct Entry {
    /// How many of our own events came before this record's.
    pub event: usize,
    pub partition: usize,
    /// Empty for no key.
    pub key: Range<usize>,
    pub value: Body,
    /// These follow the destination's headers.
    pub headers: Vec<Header>,
}

pub enum Body {
    Tombstone,
    /// The value without its frame.
    Payload(Range<usize>),
    Whole(Range<usize>),
}

impl Records {
    pub fn new(destination: Arc<Destination>, frame: Arc<Frame>) -> Records {
        Records { destination, frame, bytes: Vec::new(), entries: Vec::new() }
    }

    /// For records whose values are given whole.
    pub fn unframed(destination: Arc<Destination>) -> Records {
        Records::new(destination, Arc::default())
    }

    pub fn partition_of(&self, key: &[u8]) -> usize {
        partition_of(key, self.destination.ends.len())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn add(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// Adds a record with the destination's headers alone.
    pub fn add_whole(&mut self, key: &[u8], value: &[u8]) {
        let (partition, key, value) = (self.partition_of(key), self.append(key), Body::Whole(self.append(value)));
        self.add(Entry { event: 0, partition, key, value, headers: Vec::new() });
    }

    /// Removes the records of all but the first `count` of our own events.
    pub(super) fn truncate(&mut self, count: usize) {
        self.entries.truncate(self.entries.partition_point(|entry| entry.event < count));
    }

    /// The buffer's memory.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * ENTRY_BYTES
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The parts of an entry's value, which are all empty in a tombstone.
    pub(super) fn value(&self, entry: &Entry) -> [&[u8]; 3] {
        match &entry.value {
            Body::Tombstone => [&[]; 3],
            Body::Payload(range) => [&self.frame.head, &self.bytes[range.clone()], self.frame.tail],
            Body::Whole(range) => [&[], &self.bytes[range.clone()], &[]],
        }
    }

    /// An entry's value in a buffer of its own, if [that saves work](FramedValue::new).
    pub(super) fn framed(&self, entry: &Entry, spare: &mut Vec<FramedValue>) -> Option<FramedValue> {
        let Body::Payload(range) = &entry.value else { return None };
        FramedValue::new(&self.frame, &self.bytes[range.clone()], spare)
    }

    /// The length of an entry's key and value.
    pub fn length(&self, entry: &Entry) -> usize {
        entry.key.len() + self.value(entry).iter().map(|part| part.len()).sum::<usize>()
    }
}
