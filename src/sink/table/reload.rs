//! Moving a stopped table to the start of a later snapshot, which needs none of the events that are skipped.

use std::sync::Arc;

use super::{loader::Loader, routing::Flush, tenant_reloads};
use crate::{
    config::Write,
    model::{
        Result,
        continuity::{ControlId, SinkContinuity},
        control::{ControlEvent, ControlKind},
    },
    sink::write_mode,
    targets::{
        commit::Effect,
        state::{EARLIER_STREAM, TableState, TenantsState},
    },
};

/// Stores a position just before `reload`, the control event that starts the snapshot.
pub async fn skip_to(loader: &mut Loader, reload: &ControlEvent) -> Result<()> {
    let (context, old) = (loader.context.clone(), loader.stored().state.clone());
    let mut lease = context.pool.lease().await?;
    let exists = lease.describe(&old.target).await?.is_some();
    for leftover in old.work_tables().filter(|_| !exists) {
        lease.drop_work_table(leftover).await?;
    }
    drop(lease);
    let write = write_mode::choose(&loader.options, reload);
    let fresh = TableState {
        tenants: old.tenants.as_ref().map(|tenants| TenantsState::of(tenants.only.clone())),
        skipped_to: Some(reload.epoch),
        continuity: SinkContinuity { control: Some(ControlId::of(reload)), ..SinkContinuity::default() },
        ..context.initial_state(&old.target, write, reload).with_renames(&loader.options.rename)
    };
    if !exists {
        loader.state = fresh;
        return loader.commit(Flush::Due, Vec::new()).await;
    }
    // An unfinished first load is completed at the old position first. The target may lack its sentinel rows, so
    // their check is suspended. A sink that dies after this commit sees that, stops the table, and skips again.
    loader.state = old.clone();
    loader.state.sentinels.is_suspended = true;
    loader.commit(Flush::EndOfSnapshot, Vec::new()).await?;
    let mut effects = reposition(&mut loader.state, &old, fresh, reload.seq);
    // No reload makes up for the removal of a database.
    let is_skipped = |event: &&Arc<ControlEvent>| {
        event.kind == ControlKind::DatabaseRemoved && (old.epoch + 1..reload.epoch).contains(&event.epoch)
    };
    let removals =
        |events: &[_]| events.iter().filter(is_skipped).map(|it| tenant_reloads::removal(it)).collect::<Vec<_>>();
    effects.splice(..0, context.with_events(&old.table, removals)?);
    loader.commit(Flush::Due, effects).await
}

/// Gives the `state` of an existing target the position of `fresh`, where the reload starts with `seq`. `old` is the
/// state in which the table stopped. Returns what must happen to the target's rows in the same commit.
fn reposition(state: &mut TableState, old: &TableState, fresh: TableState, seq: i64) -> Vec<Effect> {
    (state.topic, state.stream, state.epoch, state.offsets) = (fresh.topic, fresh.stream, fresh.epoch, fresh.offsets);
    (state.continuity, state.skipped_to, state.tenants) = (fresh.continuity, fresh.skipped_to, fresh.tenants);
    // A new stream numbers its events from the start. A source whose checkpoint was restored along with Kafka also
    // reuses numbers. In both cases the `seq` of the rows in the target must not outrank the events to come.
    let reuses_seq = state.stream != old.stream || old.continuity.lost.is_some();
    let mut effects = Vec::new();
    if reuses_seq {
        effects.extend(old.write.is_keyed().then_some(Effect::ResetSeq { key_since: old.key_since }));
        state.key_since =
            old.key_since.map(|since| if old.write == Write::History { since - EARLIER_STREAM } else { 0 });
        state.rejected = Default::default();
        state.snapshot_from.take_if(|_| state.stream != old.stream);
        (state.last_snapshot, state.settled_through, state.began_at) = (None, 0, 0);
    }
    state.sentinels = old.sentinels.before_reload(seq, old.write, reuses_seq);
    effects
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::control::ControlKind,
        sink::fixtures::{STREAM, control, state_after, state_before},
    };

    #[test]
    fn the_rows_give_up_their_seq_only_if_the_source_will_use_those_numbers_again() {
        let effects = |stream, lost: Option<&str>| {
            let mut old = state_after(Write::Merge, &control(ControlKind::Start, 1, &[4]));
            old.continuity.lost = lost.map(str::to_owned);
            let reload = ControlEvent { stream, ..control(ControlKind::SnapshotStart, 5, &[90]) };
            let mut state = old.clone();
            let effects = reposition(&mut state, &old, state_before(Write::Merge, &reload), reload.seq);
            assert_eq!((state.stream, state.epoch, state.offsets, state.continuity.lost), (stream, 4, vec![90], None));
            effects
        };
        assert_eq!(effects(STREAM, None), []);
        assert_eq!(effects(STREAM + 1, None), [Effect::ResetSeq { key_since: None }]);
        assert_eq!(effects(STREAM, Some("restored")), [Effect::ResetSeq { key_since: None }]);
    }
}
