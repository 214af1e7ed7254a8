//! How the buffer of a shared table takes the events that it had set aside.

use std::sync::Arc;

use rdkafka::Message;

use super::{
    Buffer, Offered,
    shared::{Shared, mark},
};
use crate::{
    format::avro::{
        event::{Event, Trailer},
        translation::Translation,
    },
    model::Error,
    sink::set_aside::{Limits, Mismatch, Ranges},
};

/// Stands for the schema id of events that have been carried over from an earlier shape. No registry gives it out.
const CARRIED_OVER: u32 = u32::MAX;

impl Buffer {
    pub fn ranges(&mut self) -> Option<&mut Ranges> {
        self.shared.as_mut().map(|shared| &mut shared.ranges)
    }

    /// Sets each database's limit, and takes the events in memory that are within them.
    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        let Some(ranges) = self.ranges() else { return };
        ranges.set_limits(limits);
        match ranges.take_admitted() {
            Ok(records) => records.iter().for_each(|record| self.take_late(record, |_, _| true)),
            Err(Mismatch) => self.note_mismatch(),
        }
    }

    /// Deals with a record below the buffer's offsets.
    pub(super) fn offer_again(&mut self, message: &impl Message) -> Offered {
        let (partition, offset) = (message.partition() as usize, message.offset());
        let record = message.payload().unwrap_or_default();
        self.take_late(record, |ranges, event| {
            ranges.offer_again(event.database, partition, (offset, mark(event), record))
        });
        match self.pass_ranges(partition, offset + 1) {
            false if offset + 1 < self.offsets[partition] => Offered::SkipTo(self.offsets[partition]),
            _ => Offered::Taken,
        }
    }

    /// Returns whether the consumer is still going over the partition again.
    pub(super) fn pass_ranges(&mut self, partition: usize, offset: i64) -> bool {
        let passed = self.ranges().filter(|ranges| !ranges.is_empty()).map(|ranges| ranges.pass(partition, offset));
        passed.transpose().unwrap_or_else(|Mismatch| {
            self.note_mismatch();
            None
        }) == Some(true)
    }

    /// Adds an event of this or an earlier epoch to the batch, if `wants` says so.
    fn take_late(&mut self, record: &[u8], wants: impl FnOnce(&mut Ranges, &Event<'_>) -> bool) {
        let Some(Shared { ranges, layout, decoders }) = &mut self.shared else { return };
        // A record that cannot be read went to the dead letters when it was first met.
        let Ok(Trailer { metadata, .. }) = Trailer::find(&self.table, record) else { return };
        let Some(index) = decoders.iter().rposition(|(since, _)| *since <= metadata.epoch) else { return };
        let Ok((schema_id, own_layout, mut event)) = decoders[index].1.read(record) else { return };
        if event.stream != self.stream || !wants(ranges, &event) || self.erasures.covers(own_layout, &event) {
            return;
        }
        let before = self.batch.size;
        let pushed = if index + 1 == decoders.len() {
            self.batch.push(schema_id, own_layout, &event)
        } else {
            Translation::between(own_layout, layout).apply(layout, &mut event);
            self.batch.push(CARRIED_OVER, layout, &event)
        };
        self.reserved.grow(self.batch.size - before);
        self.fault = self.fault.take().or(pushed.err());
    }

    fn note_mismatch(&mut self) {
        self.fault.get_or_insert(Error::table(format!(
            "its topic no longer has the events that were waiting for the rest of their transaction. {}",
            self.table.reload_advice()
        )));
    }

    /// For each partition in which the consumer has to go back, the offset to go to.
    pub fn rewinds(&self) -> Vec<(usize, i64)> {
        self.shared.iter().flat_map(|shared| shared.ranges.rewinds()).collect()
    }

    /// Reports that the consumer has resumed the partition at `offset`.
    pub fn note_rewind(&mut self, partition: usize, offset: i64) {
        // Until a record arrives, the consumer's position is still the one from before.
        let held = &mut self.held[partition];
        (held.is_paused, held.awaits_refetch, held.is_rewound) = (false, true, true);
        self.ranges().into_iter().for_each(|ranges| ranges.note_rewind(partition, offset));
    }
}
