//! Chooses how a batch gets into the target: copied, merged, or deferred in a staging table.
//!
//! Normally the write mode alone decides. The first snapshot into an empty target can take a cheaper path, on targets
//! whose states have a `first_load`:
//!
//! 1. As long as only snapshot rows have come, they are copied in, with no MERGE.
//! 2. From the first change on, any row may meet another with its key. A snapshot reads a row twice if the row moves,
//!    so the copied rows are deduplicated once. After that, full batches are deferred in a staging table, and one
//!    MERGE takes them all at each flush interval.
//!
//! In a table with no key, equal rows are legitimate and are counted batch by batch. Such a table is neither
//! deduplicated nor deferred.

use crate::{
    config::Write,
    targets::{
        batch::Batch,
        commit::{Effect, Route},
        state::TableState,
    },
};

/// Why the buffer is being flushed.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// To free memory. More events follow, and readers of the target need not see these yet.
    Full,
    /// Readers of the target must see every event so far.
    Due,
    /// As `Due`, and the snapshot under way ends here, whether or not it is complete.
    EndOfSnapshot,
}

#[derive(Debug, Default, PartialEq)]
pub struct Routing {
    /// What the transaction does before it writes the batch.
    pub before: Vec<Effect>,
    /// `None` if there is no batch.
    pub route: Option<Route>,
    /// What the transaction does after that.
    pub after: Vec<Effect>,
    /// A staging table to create before the transaction.
    pub to_create: Option<String>,
    /// A staging table to drop after it.
    pub to_drop: Option<String>,
}

/// Whether the flush has work to do even without a batch: merging deferred batches, or ending the first load.
pub fn has_work(state: &TableState, flush: Flush) -> bool {
    let first_load = state.first_load.as_ref();
    first_load.is_some_and(|first| flush == Flush::EndOfSnapshot || first.has_deferred && flush == Flush::Due)
}

/// Whether a full batch is spilled for the next flush, or else committed at once.
///
/// Streaming CDC events must wait for the cut. Others are committed if that is cheap, since a crash then loses less
/// work. On a target that bills for statements, it is cheap only during a first load, which needs no MERGE.
pub fn spills(state: &TableState) -> bool {
    state.mode.is_cdc() && state.snapshot_from.is_none()
        || state.tenants.is_some()
        || state.spec().capabilities.minimizes_statements && state.first_load.is_none()
}

/// Plans one commit, and updates `next` to the state that this commit must store.
pub fn route(next: &mut TableState, batch: Option<&Batch>, flush: Flush) -> Routing {
    let (mut routing, staging) = (Routing::default(), next.work_table_name("PARKED", next.epoch));
    let (has_key, may_be_restored) = (!next.counts_copies(), next.sentinels.is_suspended);
    let Some(first) = &mut next.first_load else {
        routing.route = batch.map(|_| match (next.write, &next.refresh_table) {
            (Write::Replace, Some(refresh)) => Route::Refresh(refresh.clone()),
            (Write::Replace | Write::Append, _) => Route::Copy,
            (Write::Merge | Write::History | Write::Insert, _) => Route::Merge,
        });
        return routing;
    };
    if first.is_copying && batch.is_some_and(|batch| batch.has_changes) {
        first.is_copying = false;
        routing.before.extend(has_key.then_some(Effect::Deduplicate));
    }
    routing.route = batch.map(|_| match first.is_copying {
        true => Route::Copy,
        false if has_key && flush == Flush::Full || first.has_deferred => {
            routing.to_create = first.deferred_table.is_none().then(|| staging.clone());
            first.has_deferred = true;
            Route::Defer(first.deferred_table.get_or_insert(staging).clone())
        }
        false => Route::Merge,
    });
    if flush != Flush::Full && std::mem::take(&mut first.has_deferred) {
        // A state that was restored from an older copy can name a staging table that has been dropped since.
        routing.to_create = routing.to_create.or(first.deferred_table.clone().filter(|_| may_be_restored));
        routing.after.extend(first.deferred_table.clone().map(Effect::MergeDeferred));
    }
    if flush == Flush::EndOfSnapshot {
        routing.after.extend((has_key && first.is_copying).then_some(Effect::Deduplicate));
        routing.to_drop = first.deferred_table.take();
        next.first_load = None;
    }
    routing
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::control::{ControlEvent, ControlKind},
        sink::fixtures::{control, keyless, state_after, state_before},
    };

    fn snapshot() -> ControlEvent {
        control(ControlKind::SnapshotStart, 1, &[0])
    }

    /// Routes a batch that holds only snapshot rows, or changes too.
    fn route_batch(state: &mut TableState, has_changes: bool, flush: Flush) -> Routing {
        let mut batch = Batch::new(state).unwrap();
        batch.has_changes = has_changes;
        route(state, Some(&batch), flush)
    }

    fn only(route: Route) -> Routing {
        Routing { route: Some(route), ..Routing::default() }
    }

    #[test]
    fn after_the_first_load_the_write_mode_decides() {
        let routed = |write| route_batch(&mut state_after(write, &snapshot()), true, Flush::Full);
        assert_eq!(
            [Write::Merge, Write::History, Write::Append].map(routed),
            [Route::Merge, Route::Merge, Route::Copy].map(only)
        );
        let mut state = TableState { refresh_table: Some("R".to_owned()), ..state_after(Write::Replace, &snapshot()) };
        assert_eq!(route_batch(&mut state, false, Flush::Due), only(Route::Refresh("R".to_owned())));
    }

    #[test]
    fn a_first_snapshot_with_no_changes_is_copied_and_deduplicated_at_its_end() {
        let mut state = state_before(Write::Merge, &snapshot());
        assert_eq!(route_batch(&mut state, false, Flush::Due), only(Route::Copy));
        assert!(!has_work(&state, Flush::Due) && has_work(&state, Flush::EndOfSnapshot));
        let last = route(&mut state, None, Flush::EndOfSnapshot);
        assert_eq!(
            (last, state.first_load),
            (Routing { after: vec![Effect::Deduplicate], ..Routing::default() }, None)
        );
    }

    #[test]
    fn a_keyless_table_is_neither_deduplicated_nor_deferred() {
        let mut state = state_before(Write::Merge, &keyless(snapshot()));
        assert_eq!(route_batch(&mut state, false, Flush::Full), only(Route::Copy));
        assert_eq!(route_batch(&mut state, true, Flush::Full), only(Route::Merge));
        assert_eq!(route(&mut state, None, Flush::EndOfSnapshot), Routing::default());
    }

    #[test]
    fn in_any_first_load_batches_reach_the_target_in_order_and_none_is_left_deferred() {
        let (mut rng, fresh) = (fastrand::Rng::with_seed(17), state_before(Write::Merge, &snapshot()));
        for _ in 0..500 {
            let (mut state, steps) = (fresh.clone(), rng.usize(1..10));
            let (mut sent, mut target, mut deferred) = (Vec::new(), Vec::new(), Vec::new());
            let (mut staging, mut deduplications, mut has_changed) = (None, 0, false);
            for step in 1..=steps {
                let flush =
                    if step == steps { Flush::EndOfSnapshot } else { rng.choice([Flush::Full, Flush::Due]).unwrap() };
                let routing = match rng.u8(..5) {
                    0 => route(&mut state, None, flush),
                    kind => {
                        sent.push(step);
                        has_changed |= kind == 1;
                        route_batch(&mut state, kind == 1, flush)
                    }
                };
                staging = staging.or(routing.to_create);
                deduplications += routing.before.len();
                match routing.route {
                    Some(Route::Defer(table)) => {
                        assert_eq!((Some(table), deduplications), (staging.clone(), 1));
                        deferred.push(step);
                    }
                    Some(direct) => {
                        assert_eq!((direct == Route::Merge, deduplications == 1), (has_changed, has_changed));
                        assert!(direct == Route::Copy || flush != Flush::Full, "a full batch got a MERGE of its own");
                        target.push(step);
                    }
                    None => {}
                }
                for effect in routing.after {
                    match effect {
                        Effect::Deduplicate => deduplications += 1,
                        _ => target.append(&mut deferred),
                    }
                }
                staging.take_if(|table| routing.to_drop.as_ref() == Some(table));
                assert_eq!(has_work(&state, Flush::Due), !deferred.is_empty());
                assert!(flush == Flush::Full || target == sent, "{target:?} of {sent:?}");
            }
            assert_eq!((deduplications, staging, state.first_load), (1, None, None));
        }
    }
}
