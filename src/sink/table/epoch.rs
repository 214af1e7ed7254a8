//! Moving a table into its next epoch, once every partition has reached the control event that ends the current one.
//!
//! The buffer enters the new epoch last. Until then it holds back the new epoch's records, so every commit made here
//! contains only events from before the control event.
//!
//! A control event that neither ends a snapshot nor changes the target gets no commit of its own. The new epoch is
//! then stored with the next batch. A table in a group spills where another would commit, since it may commit only
//! together with its group.

use super::{Ended, alter, loader::Loader, routing::Flush, tenant_reloads};
use crate::{
    config::Write,
    kafka::journal::Journal,
    model::{
        Result,
        command::Commands,
        control::{ControlEvent, ControlKind, Reason},
    },
    sink::{groups, write_mode},
    targets::{
        commit::{Effect, Sweep},
        state::TableState,
    },
};

/// Whether acting on `event` may alter the target, or stop the table.
pub fn changes_schema(state: &TableState, event: &ControlEvent) -> bool {
    *event.shape != state.shape || event.ddl.is_some()
}

/// Acts on `event`. Returns how the task ends if a schema change keeps the table from going on. Unless `may_commit` is
/// set, readers of the target see no new row.
pub async fn advance(
    loader: &mut Loader,
    commands: &mut Journal<Commands>,
    event: &ControlEvent,
    may_commit: bool,
) -> Result<Option<Ended>> {
    let end_batch = async |loader: &mut Loader, flush, effects| match may_commit {
        true => loader.commit(flush, effects).await,
        false => loader.spill(flush, effects).await,
    };
    if event.kind == ControlKind::SnapshotEnd && !loader.state.rejected.is_empty() {
        // The snapshot's last rows may be rejected again, which must be known before the others are forgotten.
        end_batch(loader, Flush::Due, Vec::new()).await?;
        loader.state.rejected.sweep(event.sweep.unwrap_or(0), None);
    } else if event.kind == ControlKind::SnapshotEnd && !loader.state.unique.is_empty() {
        // A stale row may hold a unique value that a snapshot row needs. A load makes stale rows give way only while
        // the state is in the snapshot, so the last snapshot rows are loaded before the state leaves it.
        end_batch(loader, Flush::Due, Vec::new()).await?;
    }
    let (context, state) = (loader.context.clone(), &loader.state);
    write_mode::check(state, &loader.options, Some(event))?;
    groups::check_mode(&loader.options, event.mode)?;
    let changes_schema = changes_schema(state, event);
    let (write, in_snapshot) = (state.write, state.snapshot_from.is_some());
    let (starts, ends) = (event.kind == ControlKind::SnapshotStart, event.kind == ControlKind::SnapshotEnd);
    let is_keyless = state.shape.key.is_empty() && write != Write::Replace;
    // The batch ends here if its events cannot share it with those that follow:
    // - before a schema change, which may also stop the table;
    // - when a snapshot starts while another is unfinished;
    // - when a snapshot starts in a history or a keyless table, where events are applied differently from then on.
    if changes_schema || starts && (in_snapshot || (write == Write::History || is_keyless) && state.created) {
        end_batch(loader, if in_snapshot { Flush::EndOfSnapshot } else { Flush::Due }, Vec::new()).await?;
    }
    if changes_schema && let Some(ended) = alter::follow(loader, commands, event).await? {
        return Ok(Some(ended));
    }

    tenant_reloads::pass(loader, event).await?;

    let state = &mut loader.state;
    if starts && write == Write::Replace {
        context.pool.lease().await?.create_refresh_table(&refresh_table(state, event), state).await?;
    }
    let Transition { effects, to_drop } = transition(state, event);
    if !state.created {
        context.pool.lease().await?.create_table(state).await?;
        state.created = true;
    }
    if let Some(buffer) = loader.buffer() {
        buffer.lock().add_partitions(&loader.state.offsets);
    }
    if changes_schema || to_drop.is_some() || !effects.is_empty() || ends {
        end_batch(loader, if ends { Flush::EndOfSnapshot } else { Flush::Due }, effects).await?;
    }
    if let Some(refresh) = to_drop {
        context.pool.lease().await?.drop_consumed_table(&loader.state.target, &refresh).await?;
    }

    if let Some(buffer) = loader.buffer() {
        buffer.lock().begin_epoch(&loader.state, changes_schema || is_keyless && (starts || ends))?;
        context.consumer.assign(buffer);
    }
    loader.publish_status(0);
    Ok(None)
}

/// What a control event requires of the target.
#[derive(Debug, Default, PartialEq)]
struct Transition {
    /// To commit together with the new state.
    effects: Vec<Effect>,
    /// A refresh table to drop after that commit.
    to_drop: Option<String>,
}

/// Moves `state` into the epoch that `event` begins.
fn transition(state: &mut TableState, event: &ControlEvent) -> Transition {
    let (write, mut effects, mut to_drop) = (state.write, Vec::new(), None);
    match (event.kind, write) {
        (ControlKind::SnapshotStart, Write::Replace) => {
            let refresh = refresh_table(state, event);
            to_drop = state.refresh_table.replace(refresh.clone()).filter(|old| *old != refresh);
            state.snapshot_from = Some(event.seq);
        }
        (ControlKind::SnapshotEnd, Write::Replace) => {
            effects.push(Effect::ApplyRefresh);
            (to_drop, state.snapshot_from) = (state.refresh_table.clone(), None);
        }
        (ControlKind::SnapshotStart, _) => {
            state.last_snapshot = (write == Write::History || state.counts_copies()).then_some(event.seq);
            // The target may have been restored from an older copy, which this reload is about to repair. Missing
            // sentinel rows must not stop the reload halfway.
            if state.created && (write == Write::Merge || event.reason == Some(Reason::Requested)) {
                state.sentinels = state.sentinels.cleared();
            }
            // Without a key, the rows that an unfinished snapshot has appended would be duplicated by this one.
            let unfinished = state.snapshot_from.replace(event.seq);
            effects.extend(
                unfinished.filter(|_| write == Write::Append && state.shape.key.is_empty()).map(Effect::DropSnapshot),
            );
        }
        (ControlKind::SnapshotEnd, _) => state.snapshot_from = None,
        (ControlKind::Start, _) if event.reason == Some(Reason::Requested) => {
            state.sentinels = state.sentinels.cleared()
        }
        _ => {}
    }
    // A target that was empty when this snapshot began has no older rows to sweep.
    let sweeps = event.kind == ControlKind::SnapshotEnd && write.follows_deletes() && state.first_load.is_none();
    effects.extend(Sweep::of(event).filter(|_| sweeps).map(Effect::Sweep));
    (state.epoch, state.mode) = (event.epoch, event.mode);
    state.offsets.extend(event.ends.iter().skip(state.offsets.len()));
    Transition { effects, to_drop }
}

/// Under `replace`, the table that collects the refresh which `start` begins.
fn refresh_table(state: &TableState, start: &ControlEvent) -> String {
    state.work_table_name("REFRESH", start.epoch)
}

#[cfg(test)]
mod tests {
    use ControlKind::{Repartition, SnapshotEnd, SnapshotStart, Start};

    use super::*;
    use crate::sink::fixtures::{control, keyless, state_after, state_before};

    #[test]
    fn the_end_of_a_reload_sweeps_and_the_end_of_a_first_load_does_not() {
        let (start, end) = (control(SnapshotStart, 2, &[5]), control(SnapshotEnd, 3, &[9]));
        let effects = |mut state: TableState| {
            assert_eq!(transition(&mut state, &start), Transition::default());
            assert_eq!(state.snapshot_from, Some(start.seq));
            let effects = transition(&mut state, &end).effects;
            assert_eq!((state.epoch, state.snapshot_from), (3, None));
            effects
        };
        let streaming = |write| state_after(write, &control(Start, 1, &[0]));
        assert_eq!(effects(streaming(Write::Merge)), [Effect::Sweep(Sweep::of(&end).unwrap())]);
        assert_eq!(effects(streaming(Write::Append)), []);
        assert_eq!(effects(state_before(Write::Merge, &start)), []);
    }

    #[test]
    fn a_keyless_snapshot_that_begins_again_removes_the_rows_that_it_had_appended() {
        let [first, second] = [1, 2].map(|epoch| keyless(control(SnapshotStart, epoch, &[0])));
        let mut state = state_before(Write::Append, &first);
        assert_eq!(transition(&mut state, &first).effects, []);
        assert_eq!(transition(&mut state, &second).effects, [Effect::DropSnapshot(first.seq)]);
    }

    #[test]
    fn each_refresh_has_a_table_of_its_own_and_only_a_finished_one_replaces_the_target() {
        let [first, second] = [1, 2].map(|epoch| control(SnapshotStart, epoch, &[0]));
        let mut state = state_before(Write::Replace, &first);
        let [abandoned, finished] = [&first, &second].map(|start| Some(refresh_table(&state, start)));
        assert_ne!(abandoned, finished);
        assert_eq!(transition(&mut state, &first), Transition::default());
        assert_eq!(transition(&mut state, &second), Transition { effects: Vec::new(), to_drop: abandoned });
        let end = transition(&mut state, &control(SnapshotEnd, 3, &[0]));
        assert_eq!(end, Transition { effects: vec![Effect::ApplyRefresh], to_drop: finished });
    }

    #[test]
    fn only_a_new_partition_takes_its_offset_from_the_control_event() {
        let mut state = state_after(Write::Merge, &control(Start, 1, &[3]));
        transition(&mut state, &control(Repartition, 2, &[8, 2]));
        assert_eq!(state.offsets, [3, 2]);
    }
}
