//! Which control event a table should act on next, decided from its state and its control events alone.
//!
//! Normally that is the event that begins the next epoch. Two shortcuts skip ahead, and both are safe for the same
//! reason: a snapshot brings every row, so it needs none of the events before it.
//!
//! The [log](crate::kafka::journal::ControlLog) omits superseded snapshots. The shortcuts need only the events that it
//! keeps. [`next`] and [`has_diverged`] must also be given those around the table's position.

use std::sync::Arc;

use crate::{
    config::Write,
    model::{
        Error, Result,
        continuity::ControlId,
        control::{ControlEvent, ControlKind, Reason},
        cursor::Mode,
        debezium::no_own_events,
    },
    targets::state::TableState,
};

/// The event that ends the epoch of `state`, or `None` if the source is still in that epoch.
/// Fails with `missing()` if the control topic should have that event and does not.
pub fn next(
    state: &TableState,
    events: &[Arc<ControlEvent>],
    missing: impl Fn() -> Error,
) -> Result<Option<Arc<ControlEvent>>> {
    let latest = events.last().ok_or_else(&missing)?;
    if latest.stream != state.stream {
        require_own_events(events)?;
        return Err(Error::table(format!(
            "the source has begun a new stream for it. To load the new stream, {}",
            state.table.reload_remedy()
        )));
    }
    match events.iter().rfind(|event| event.stream == state.stream && event.epoch == state.epoch + 1) {
        None if latest.epoch != state.epoch => Err(missing()),
        next => Ok(next.cloned()),
    }
}

/// Fails if the source publishes the table only in Debezium's format.
pub fn require_own_events(events: &[Arc<ControlEvent>]) -> Result<()> {
    if events.last().is_some_and(|latest| latest.ends.is_empty()) { Err(no_own_events()) } else { Ok(()) }
}

/// If `next` starts a full refresh and later ones have finished, the start of the last finished one.
///
/// A merged or replaced table that has fallen behind need only load that refresh. The search ends at any event that
/// is more than the start or end of a refresh, such as a schema change, because such an event must not be skipped.
pub fn later_refresh(write: Write, next: &ControlEvent, events: &[Arc<ControlEvent>]) -> Option<Arc<ControlEvent>> {
    if next.kind != ControlKind::SnapshotStart || !matches!(write, Write::Merge | Write::Replace) {
        return None;
    }
    let is_plain = |event: &ControlEvent| {
        matches!(event.kind, ControlKind::SnapshotStart | ControlKind::SnapshotEnd)
            && (event.mode, &event.shape, event.ends.len()) == (Mode::FullRefresh, &next.shape, next.ends.len())
    };
    let from_next = events.iter().skip_while(|event| event.stream != next.stream || event.epoch < next.epoch);
    let run: Vec<_> = from_next.take_while(|event| is_plain(event)).collect();
    let end = run.iter().rposition(|event| event.kind == ControlKind::SnapshotEnd)?;
    Some(run[end.checked_sub(1)?].clone())
        .filter(|start| start.kind == ControlKind::SnapshotStart && start.epoch > next.epoch)
}

/// The start of the newest snapshot after the position of `state`, to which a stopped table can skip.
///
/// Under `append`, `history` and `insert`, no snapshot makes up for the skipped events. There, only a snapshot that
/// an operator has requested counts.
pub fn later_reload<'a>(state: &TableState, events: &'a [Arc<ControlEvent>]) -> Option<&'a Arc<ControlEvent>> {
    let diverged_from = state.continuity.control.filter(|_| has_diverged(state, events));
    let is_later = |event: &ControlEvent| match diverged_from {
        // The source has reused epoch numbers, so only the timestamps can be compared. The same goes if the log has
        // omitted the event that was reached, since it cannot show that the source has not.
        Some(reached) => event.ts_ms > reached.ts_ms,
        None if event.stream != state.stream => true,
        None => {
            event.epoch > state.epoch && event.reason != Some(Reason::First) && state.skipped_to != Some(event.epoch)
        }
    };
    let clears = |event: &&Arc<ControlEvent>| {
        event.begins_snapshot()
            && is_later(event)
            && (matches!(state.write, Write::Merge | Write::Replace) || event.reason == Some(Reason::Requested))
    };
    let stream = events.last().filter(|latest| latest.stream == state.stream || !latest.ends.is_empty())?.stream;
    events.iter().rev().take_while(|event| event.stream == stream).find(clears)
}

/// Whether the control topic no longer has the event that the table last reached, as after a restore of Kafka.
/// An event that is older than all those left in its stream has merely expired, which does not count.
pub fn has_diverged(state: &TableState, events: &[Arc<ControlEvent>]) -> bool {
    let Some(reached) = state.continuity.control else { return false };
    let mut of_stream = events.iter().rev().filter(|event| event.stream == state.stream).peekable();
    of_stream.peek().is_none()
        || of_stream.find(|event| event.epoch <= reached.epoch).is_some_and(|event| ControlId::of(event) != reached)
}

#[cfg(test)]
mod tests {
    use ControlKind::{Ddl, SnapshotEnd, SnapshotStart};

    use super::*;
    use crate::sink::fixtures::{control, state_after};

    /// Events of these kinds from epoch 1 on, each changed by `edit`.
    fn events(kinds: &[ControlKind], edit: impl Fn(&mut ControlEvent)) -> Vec<Arc<ControlEvent>> {
        let mut events: Vec<_> = (1..).zip(kinds).map(|(epoch, kind)| control(*kind, epoch, &[0])).collect();
        events.iter_mut().for_each(edit);
        events.into_iter().map(Arc::new).collect()
    }

    #[test]
    fn the_next_event_must_be_of_the_very_next_epoch_and_the_same_stream() {
        let all = events(&[SnapshotStart, SnapshotEnd, Ddl], |_| {});
        let state = state_after(Write::Merge, &all[0]);
        let next_epoch = |events: &[Arc<ControlEvent>]| {
            let found = next(&state, events, || Error::table("missing"));
            found.map(|event| event.map(|event| event.epoch)).map_err(|error| error.message)
        };
        assert_eq!(next_epoch(&all), Ok(Some(2)));
        assert_eq!(next_epoch(&all[..1]), Ok(None));
        assert_eq!(next_epoch(&all[2..]), Err("missing".to_owned()));
        assert_eq!(next_epoch(&[]), Err("missing".to_owned()));
        assert!(next_epoch(&events(&[SnapshotStart], |event| event.stream += 1)).unwrap_err().contains("new stream"));
    }

    #[test]
    fn refreshes_are_skipped_only_up_to_the_last_finished_one_and_never_past_a_schema_change() {
        let skips_to = |write, kinds: &[ControlKind]| {
            let all = events(kinds, |event| event.mode = Mode::FullRefresh);
            later_refresh(write, &all[0], &all).map(|event| event.epoch)
        };
        let [start, end] = [SnapshotStart, SnapshotEnd];
        assert_eq!(skips_to(Write::Replace, &[start, end, start, end, start, end, start]), Some(5));
        assert_eq!(skips_to(Write::Merge, &[start, end, start, end, Ddl, start, end]), Some(3));
        assert_eq!(skips_to(Write::Merge, &[start, end, start]), None);
        assert_eq!(skips_to(Write::History, &[start, end, start, end]), None);
    }

    #[test]
    fn a_table_that_keeps_every_event_skips_only_to_a_reload_that_was_requested() {
        let all = events(&[SnapshotStart, SnapshotEnd, SnapshotStart, SnapshotEnd, SnapshotStart], |event| {
            event.reason = Some(if event.epoch == 3 { Reason::Requested } else { Reason::Gap });
        });
        let reload = |state: TableState| later_reload(&state, &all).map(|event| event.epoch);
        assert_eq!(reload(state_after(Write::Merge, &all[1])), Some(5));
        assert_eq!(reload(state_after(Write::Append, &all[1])), Some(3));
        assert_eq!(reload(state_after(Write::History, &all[3])), None);
        // A reload that did not clear the failure is not tried again.
        assert_eq!(reload(TableState { skipped_to: Some(5), ..state_after(Write::Merge, &all[3]) }), None);
    }

    #[test]
    fn a_reused_epoch_is_a_divergence_and_an_expired_one_is_not() {
        let all = events(&[SnapshotStart, SnapshotEnd, Ddl], |_| {});
        let mut state = state_after(Write::Merge, &all[1]);
        state.continuity.control = Some(ControlId::of(&all[1]));
        assert!(!has_diverged(&state, &all) && !has_diverged(&state, &all[2..]));
        assert!(has_diverged(&state, &all[..1]) && has_diverged(&state, &[]));

        // Kafka was restored to epoch 1, and the source has since begun another epoch 2 with a reload.
        let restored = events(&[SnapshotStart, SnapshotStart], |event| event.ts_ms *= i64::from(event.epoch));
        assert!(has_diverged(&state, &restored));
        assert_eq!(later_reload(&state, &restored), Some(&restored[1]));
    }
}
