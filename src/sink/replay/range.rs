//! Which events a replay may apply again to a target that exists.
//!
//! A replayed event overwrites the target's row, whatever that row's `seq`. So the range must hold, with any event,
//! every later event of the same key that the target has loaded. Otherwise the replay would bring back an old value.
//! The range always ends at the target's stored offsets, and its start is moved as far as that rule requires.

use super::{
    lineage::Epoch,
    offsets::{is_at_or_before, padded, raise},
    topic::Topic,
};
use crate::{
    config::Write,
    model::{
        LogicalType, Result,
        control::{ControlEvent, ControlKind},
        cursor::Mode,
    },
    targets::{
        commit::{ReplayScope, Sweep},
        state::TableState,
    },
};

/// The events that a target is made to agree with.
pub struct Range {
    pub from: Vec<i64>,
    pub until: Vec<i64>,
    pub scope: ReplayScope,
}

impl Range {
    /// The range nearest to `asked` that would leave an undamaged target unchanged. `None` if the target has loaded
    /// nothing that could be applied again.
    pub fn nearest(topic: &Topic, state: &TableState, epochs: &[Epoch], asked: Vec<i64>) -> Result<Option<Range>> {
        let until = state.offsets.clone();
        let (mut from, starts) = (asked[..until.len()].to_vec(), &topic.starts[..until.len()]);
        let events = || epochs.iter().map(|epoch| &*epoch.start);
        let last_end = events().rposition(|event| event.kind == ControlKind::SnapshotEnd);
        let last_snapshot =
            last_end.and_then(|end| events().take(end).rfind(|event| event.kind == ControlKind::SnapshotStart));
        let sweep = last_end.and_then(|end| Sweep::of(&epochs[end].start));
        let scope = |is_whole| ReplayScope {
            sweep,
            is_whole,
            shares_seq: topic.has_earlier_stream,
            database_sweeps: Vec::new(),
            whole_databases: None,
        };

        // A replaced table holds the last finished refresh and nothing else, whatever was asked.
        if state.write == Write::Replace {
            let Some((start, end)) = last_snapshot.zip(last_end) else { return Ok(None) };
            if !is_at_or_before(starts, start) {
                return Err(topic.no_whole_snapshot());
            }
            let (from, until) = (padded(start, until.len()), padded(&epochs[end].start, until.len()));
            return Ok(Some(Range { from, until, scope: scope(true) }));
        }
        // Events from before a change of the key cannot be matched with today's rows.
        let is_keyed = state.write.is_keyed();
        let has_current_key = |epoch: &&Epoch| {
            state.key_since.is_none_or(|since| epoch.start.seq >= since)
                && epoch.start.shape.key.len() == state.shape.key.len()
                && epoch.columns.iter().filter(|column| column.in_key).count() == state.shape.key.len()
        };
        let Some(first) = epochs.iter().rev().take_while(|epoch| !is_keyed || has_current_key(epoch)).last() else {
            return Ok(None);
        };
        if is_keyed {
            align_with_key_moves(&mut from, starts, epochs);
        }
        raise(&mut from, &first.start.ends);
        // The sink may have skipped the refreshes before the last, so their events must not be applied now.
        if let Some(refresh) =
            last_snapshot.filter(|start| (state.write, start.mode) == (Write::Merge, Mode::FullRefresh))
        {
            raise(&mut from, &refresh.ends);
        }
        let is_whole =
            last_snapshot.is_some_and(|start| start.epoch >= first.start.epoch && is_at_or_before(&from, start));
        Ok(Some(Range { from, until, scope: scope(is_whole) }))
    }
}

/// Any start is safe while each key stays in one partition. Keys move when partitions are added or a key column
/// changes its type. If `from` is before such a control event in one partition, it is moved back to the event in all
/// the others. If those events have expired, it is moved forward to the event instead.
fn align_with_key_moves(from: &mut [i64], starts: &[i64], epochs: &[Epoch]) {
    // One instant written with two UTC offsets is one key to the target, but two keys to Kafka, which can be in
    // different partitions at any time. With such a key, the whole topic is read.
    let key = epochs.last().into_iter().flat_map(|epoch| &epoch.columns).filter(|column| column.in_key);
    if key.into_iter().any(|column| column.target_type.logical() == LogicalType::TimestampTz) {
        from.copy_from_slice(starts);
    }
    let partitioning = |event: &ControlEvent| {
        (event.ends.len(), event.shape.key_columns().map(|column| column.sql_type).collect::<Vec<_>>())
    };
    let moves_keys = |pair: &&[Epoch]| {
        pair[1].start.kind == ControlKind::Repartition || partitioning(&pair[0].start) != partitioning(&pair[1].start)
    };
    for pair in epochs.windows(2).rev().filter(moves_keys) {
        let (before, event) = (&pair[0].start, &pair[1].start);
        if event.ends.iter().zip(&*from).take(before.ends.len()).all(|(end, from)| end <= from) {
            return;
        }
        if !is_at_or_before(starts, event) {
            return raise(from, &event.ends);
        }
        let ends = padded(event, from.len());
        from.iter_mut().zip(ends).for_each(|(from, end)| *from = end.min(*from));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ControlKind::{Repartition, SnapshotEnd, SnapshotStart, Start};

    use super::*;
    use crate::sink::{
        fixtures::{control, history, state_after},
        replay::lineage,
    };

    /// The range for a target at `state`, in a topic whose partitions begin at `starts`.
    fn range(events: &[Arc<ControlEvent>], starts: &[i64], state: &TableState, asked: &[i64]) -> Result<Range> {
        let (starts, ends) = (starts.to_vec(), state.offsets.clone());
        let topic = Topic { events: events.to_vec(), has_earlier_stream: false, starts, ends };
        let epochs = lineage::trace(state, &state.expected_columns(), events);
        Range::nearest(&topic, state, &epochs, asked.to_vec()).map(Option::unwrap)
    }

    fn loaded_to(write: Write, events: &[Arc<ControlEvent>], offsets: &[i64]) -> TableState {
        TableState { offsets: offsets.to_vec(), ..state_after(write, events.last().unwrap()) }
    }

    #[test]
    fn a_range_is_whole_only_if_it_holds_all_of_the_last_snapshot() {
        let events = history(&[(Start, &[0, 0]), (SnapshotStart, &[5, 5]), (SnapshotEnd, &[9, 9])]);
        let state = loaded_to(Write::Merge, &events, &[20, 20]);
        for (asked, is_whole) in [([5, 2], true), ([6, 2], false)] {
            let Range { from, until, scope } = range(&events, &[0, 0], &state, &asked).unwrap();
            assert_eq!((from, until, scope.is_whole), (asked.to_vec(), vec![20, 20], is_whole));
        }
    }

    #[test]
    fn a_replaced_table_gets_its_last_finished_refresh_whatever_was_asked() {
        let events = history(&[(SnapshotStart, &[2]), (SnapshotEnd, &[9]), (SnapshotStart, &[9])]);
        let state = loaded_to(Write::Replace, &events, &[12]);
        let Range { from, until, .. } = range(&events, &[0], &state, &[11]).unwrap();
        assert_eq!((from, until), (vec![2], vec![9]));
        assert!(range(&events, &[3], &state, &[11]).is_err());
    }

    #[test]
    fn events_from_before_a_change_of_the_key_are_left_out() {
        let events = history(&[(Start, &[0]), (ControlKind::Ddl, &[6])]);
        let state = TableState { key_since: Some(events[1].seq), ..loaded_to(Write::Merge, &events, &[12]) };
        assert_eq!(range(&events, &[0], &state, &[0]).unwrap().from, [6]);
    }

    #[test]
    fn with_any_event_a_range_holds_every_later_event_of_its_key_however_the_keys_have_moved() {
        let (mut rng, mut replayed) = (fastrand::Rng::with_seed(18), 0);
        for _ in 0..300 {
            // The key, partition and offset of each event, in the order in which they were published.
            let (mut published, mut ends, mut events) = (Vec::new(), Vec::new(), Vec::new());
            for epoch in 1..=rng.i32(1..5) {
                ends.push(0);
                events.push(Arc::new(control(if epoch == 1 { Start } else { Repartition }, epoch, &ends)));
                for _ in 0..rng.usize(..15) {
                    let key = rng.usize(..6);
                    let partition = key % ends.len();
                    published.push((key, partition, ends[partition]));
                    ends[partition] += 1;
                }
            }
            let has_expired = rng.bool();
            let starts: Vec<i64> = ends.iter().map(|end| if has_expired { rng.i64(0..=*end) } else { 0 }).collect();
            let asked: Vec<i64> = starts.iter().zip(&ends).map(|(start, end)| rng.i64(*start..=*end)).collect();
            let from = range(&events, &starts, &loaded_to(Write::Merge, &events, &ends), &asked).unwrap().from;

            assert!(from.iter().zip(&starts).all(|(from, start)| from >= start), "{from:?} has expired");
            assert!(has_expired || from.iter().zip(&asked).all(|(from, asked)| from <= asked), "{from:?} {asked:?}");
            let mut is_replayed = [false; 6];
            for (key, partition, offset) in published {
                let is_in_range = offset >= from[partition];
                assert!(is_in_range || !is_replayed[key], "key {key} would get an old value from {from:?}");
                is_replayed[key] = is_in_range;
                replayed += usize::from(is_in_range);
            }
        }
        assert!(replayed > 1000);
    }
}
