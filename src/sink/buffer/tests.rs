use std::collections::BTreeSet;

use arrow_array::{cast::AsArray, types::Int64Type};
use fastrand::Rng;

use super::*;
use crate::{
    config::Write,
    format::avro::event::Op,
    model::control::{ControlEvent, ControlKind},
    sink::fixtures::{control, lsn, message, record, record_of_commit, shape, state_after},
};

/// The event that begins `epoch` in a topic of two empty partitions.
fn start(epoch: i32) -> ControlEvent {
    control(ControlKind::Start, epoch, &[0, 0])
}

fn buffer_at(state: &TableState, allowance: u64, memory: &Memory) -> Buffer {
    Buffer::new(state, DigestVerifier::new(Vec::new(), &state.offsets, false), allowance, memory).unwrap()
}

fn buffer_in_epoch(epoch: i32, allowance: u64) -> Buffer {
    buffer_at(&state_after(Write::Append, &start(epoch)), allowance, &Memory::new(1 << 20))
}

fn offer(buffer: &mut Buffer, partition: usize, offset: i64, record: Vec<u8>) -> Offered {
    buffer.offer(&message(partition, offset, record), OwnedMessage::clone)
}

fn event(epoch: i32, seq: i64) -> Vec<u8> {
    record(&start(epoch), Op::Create, seq, seq)
}

fn seqs(drained: Drained) -> Vec<i64> {
    drained.batch.stage().unwrap().records["SEQ"].as_primitive::<Int64Type>().values().to_vec()
}

fn commit_event(commit: u8, seq: i64) -> Vec<u8> {
    record_of_commit(&start(1), Op::Create, seq, seq, lsn(commit))
}

fn through(commit: u8) -> Limit {
    Limit::at(Some(lsn(commit)), &[])
}

#[test]
fn a_later_epoch_pauses_its_own_partition_until_that_epoch_begins() {
    let mut buffer = buffer_in_epoch(1, 0);
    assert_eq!(offer(&mut buffer, 0, 0, event(1, 10)), Offered::Taken);
    assert_eq!(offer(&mut buffer, 0, 2, event(3, 30)), Offered::Refused);
    assert_eq!(offer(&mut buffer, 1, 0, event(1, 11)), Offered::Taken);
    // The offset has passed the marker at 1, and stops at the refused record.
    assert_eq!(buffer.offsets(), [2, 1]);
    assert_eq!(seqs(buffer.drain()), [10, 11]);

    for (epoch, resumed) in [(2, vec![]), (3, vec![0])] {
        buffer.begin_epoch(&state_after(Write::Append, &start(epoch)), false).unwrap();
        buffer.set_limit(through(1));
        assert_eq!(buffer.take_partitions_to_resume(), resumed);
        assert_eq!(buffer.held_since().is_some(), resumed.is_empty());
        assert!(!buffer.pass_markers(0, 3), "the consumer's position is still beyond the refused record");
    }
    offer(&mut buffer, 0, 2, event(3, 30));
    assert_eq!(seqs(buffer.drain()), [30]);
}

#[test]
fn a_fault_tells_the_last_commit_that_can_be_loaded_whole() {
    let mut buffer = buffer_in_epoch(1, 0);
    buffer.set_limit(through(1));
    for (offset, record) in (0..).zip([commit_event(2, 1), b"junk".to_vec(), commit_event(7, 2), commit_event(8, 3)]) {
        offer(&mut buffer, 0, offset, record);
    }
    assert_eq!((buffer.fault(), buffer.last_commit_before_fault()), (None, None));
    assert_eq!(buffer.set_limit(through(9)), Some(lsn(2)));
    assert_eq!(buffer.last_commit_before_fault(), Some(lsn(6)));
    assert!(!buffer.has_reached(&[4, 0]));
    buffer.set_limit(through(6));
    assert!(buffer.has_reached(&[4, 0]));
    assert_eq!(seqs(buffer.drain()), [1]);
}

#[test]
fn records_below_the_offsets_are_ignored() {
    let mut buffer = buffer_in_epoch(1, 0);
    buffer.skip_to(&[2, 0]);
    for offset in [0, 1, 2, 2, 3] {
        offer(&mut buffer, 0, offset, event(1, offset));
    }
    assert!(!buffer.pass_markers(0, 1));
    assert_eq!(seqs(buffer.drain()), [2, 3]);
}

#[test]
fn memory_is_counted_until_the_drained_batch_or_the_buffer_is_dropped() {
    let memory = Memory::new(1 << 20);
    let mut buffer = buffer_at(&state_after(Write::Merge, &start(1)), 0, &memory);
    offer(&mut buffer, 0, 0, event(1, 1));
    let one_event = buffer.size();
    assert!(one_event > 0);

    let drained = buffer.drain();
    assert_eq!((buffer.size(), memory.used()), (0, one_event));
    offer(&mut buffer, 0, 1, event(1, 2));
    assert_eq!(memory.used(), 2 * one_event);
    drop(drained);
    assert_eq!(memory.used(), one_event);
    drop(buffer);
    assert_eq!(memory.used(), 0);
}

#[test]
fn foreign_records_become_dead_letters_until_the_allowance_is_used_up() {
    let state = TableState { dead_letters: 2, conflicts: 1, ..state_after(Write::Append, &start(2)) };
    let mut buffer = buffer_at(&state, 5, &Memory::new(1 << 20));
    let records = [b"junk".to_vec(), event(2, 1), event(1, 2), b"more junk".to_vec(), event(2, 3)];
    for (offset, record) in (0..).zip(records) {
        offer(&mut buffer, 0, offset, record);
    }
    let fault = &buffer.fault().unwrap().message;
    assert!(fault.contains("partition 0 offset 3") && fault.contains("error_allowance"), "{fault}");
    assert!(!buffer.pass_markers(0, 5));

    let drained = buffer.drain();
    assert_eq!((drained.dead_letters.len(), &drained.offsets[..]), (2, &[3, 0][..]));
    assert_eq!(seqs(drained), [1]);
}

#[test]
fn no_allowance_skips_an_event_of_another_stream() {
    let mut buffer = buffer_in_epoch(1, 100);
    offer(&mut buffer, 0, 0, record(&ControlEvent { stream: 99, ..start(1) }, Op::Create, 1, 1));
    assert!(buffer.fault().unwrap().message.contains("another stream"));
    let drained = buffer.drain();
    assert_eq!((drained.dead_letters.len(), drained.offsets), (0, vec![0, 0]));
}

/// A topic as a source could have written it. Every other epoch has one more column.
struct Topic {
    /// The event that begins each epoch, from epoch 1 on.
    controls: Vec<ControlEvent>,
    partitions: Vec<Vec<Written>>,
    ends: Vec<i64>,
}

struct Written {
    offset: i64,
    epoch: i32,
    seq: i64,
    commit: u8,
    record: Vec<u8>,
}

impl Topic {
    fn random(rng: &mut Rng) -> Topic {
        let count = rng.usize(1..5);
        let mut topic =
            Topic { controls: Vec::new(), partitions: (0..count).map(|_| Vec::new()).collect(), ends: vec![0; count] };
        let mut commit = 1;
        for epoch in 1..=rng.i32(1..5) {
            let columns = &[(1, "id"), (2, "qty"), (3, "price")][..2 + epoch as usize % 2];
            let start = ControlEvent { shape: shape(columns), ..control(ControlKind::Ddl, epoch, &topic.ends) };
            for seq in start.seq..start.seq + rng.i64(0..12) {
                let partition = rng.usize(..count);
                // Transaction markers and aborted records take up offsets, before an event or after it.
                let offset = topic.ends[partition] + rng.i64(0..2);
                topic.ends[partition] = offset + 1 + rng.i64(0..2);
                commit += rng.u8(0..2);
                let record = record_of_commit(&start, Op::Create, seq, seq, lsn(commit));
                topic.partitions[partition].push(Written { offset, epoch, seq, commit, record });
            }
            topic.controls.push(start);
        }
        topic
    }

    /// The epoch and `seq` of each event below `offsets`.
    fn below(&self, offsets: &[i64]) -> BTreeSet<(i32, i64)> {
        let partitions = self.partitions.iter().zip(offsets);
        let events = partitions.flat_map(|(events, end)| events.iter().filter(move |event| event.offset < *end));
        events.map(|event| (event.epoch, event.seq)).collect()
    }
}

#[test]
fn any_interleaving_loads_each_event_once_in_its_epoch_and_a_reached_limit_is_a_whole_cut() {
    let (mut rng, mut cuts) = (Rng::with_seed(16), 0);
    for _ in 0..200 {
        // With a small budget, few held records are kept, and partitions are paused instead.
        let (topic, memory) = (Topic::random(&mut rng), Memory::new(rng.usize(..40_000)));
        let (mut stored, mut loaded) = (state_after(Write::Append, &topic.controls[0]), BTreeSet::new());
        let (mut buffer, mut limit) = (buffer_at(&stored, 0, &memory), 0);
        let (mut positions, mut paused) = (stored.offsets.clone(), BTreeSet::new());
        for _ in 0..4000 {
            let partition = rng.usize(..positions.len());
            let upcoming = topic.partitions[partition].iter().find(|event| event.offset >= positions[partition]);
            let reached = topic.controls.get(stored.epoch as usize);
            let reached = reached.filter(|next| buffer.offsets().iter().zip(&next.ends).all(|(at, end)| at >= end));
            match (rng.u8(..40), upcoming) {
                // A crash loses the buffer, and the consumer starts again at the stored offsets.
                (0, _) => {
                    (buffer, positions, paused) = (buffer_at(&stored, 0, &memory), stored.offsets.clone(), [].into());
                }
                (1..8, _) => {
                    let is_at_cut = buffer.has_reached(&topic.ends);
                    let drained = buffer.drain();
                    stored.offsets.clone_from(&drained.offsets);
                    for seq in seqs(drained) {
                        assert!(loaded.insert((stored.epoch, seq)), "{seq} was loaded twice");
                    }
                    assert_eq!(loaded, topic.below(&stored.offsets));
                    let within = topic.partitions.iter().flatten().filter(|event| event.commit <= limit);
                    let within: BTreeSet<_> = within.map(|event| (event.epoch, event.seq)).collect();
                    let of_epoch = within.iter().filter(|(epoch, _)| *epoch <= stored.epoch);
                    assert!(loaded.is_subset(&within) && (!is_at_cut || of_epoch.eq(&loaded)));
                    cuts += usize::from(is_at_cut && stored.offsets != topic.ends);
                    if let Some(next) = reached {
                        stored = TableState { offsets: stored.offsets, ..state_after(Write::Append, next) };
                        buffer.begin_epoch(&stored, true).unwrap();
                    }
                }
                (8..12, _) => limit = limit.saturating_add(rng.u8(0..2)),
                (12..20, _) if paused.contains(&partition) => {
                    _ = buffer.pass_markers(partition, positions[partition] + 1)
                }
                _ if paused.contains(&partition) => {}
                (20.., Some(event)) => match offer(&mut buffer, partition, event.offset, event.record.clone()) {
                    Offered::Taken => positions[partition] = event.offset + 1,
                    Offered::Refused => _ = paused.insert(partition),
                    Offered::SkipTo(_) => unreachable!("only a shared table skips"),
                },
                _ => {
                    positions[partition] = upcoming.map_or(topic.ends[partition], |event| event.offset);
                    buffer.pass_markers(partition, positions[partition]);
                }
            }
            buffer.set_limit(through(limit));
            buffer.take_partitions_to_resume().iter().for_each(|partition| _ = paused.remove(partition));
            if stored.offsets == topic.ends {
                break;
            }
        }
        assert_eq!(stored.offsets, topic.ends, "the buffer got stuck");
        drop(buffer);
        assert_eq!(memory.used(), 0);
    }
    assert!(cuts > 100, "only {cuts} commits ended at a cut inside the topic");
}
