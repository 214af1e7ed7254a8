//! Acts on the control events that concern one database of a shared table.
//!
//! The table passes such an event like any other, when all partitions have reached it. But that database may still have
//! earlier events set aside, or its group may not be whole. So the event waits in the state, and holds back that
//! database's later events alone.

use super::{loader::Loader, routing::Flush};
use crate::{
    model::{
        Result,
        control::{ControlEvent, ControlKind},
    },
    targets::{
        CompleteThrough,
        commit::{Effect, Sweep},
        state::{PendingReload, TableState, TenantsState},
    },
};

fn tenants(state: &mut TableState) -> &mut TenantsState {
    state.tenants.as_mut().expect("the table is shared")
}

/// Takes note of a control event that the table is passing.
pub async fn pass(loader: &mut Loader, event: &ControlEvent) -> Result<()> {
    let ControlEvent { database, epoch, ends, seq, sweep, ts_ms, .. } = event.clone();
    if !loader.state.tenants.as_ref().is_some_and(|tenants| tenants.only.contains(&database)) {
        return Ok(());
    }
    match event.kind {
        ControlKind::DatabaseReloadStart | ControlKind::DatabaseReloadEnd => {
            tenants(&mut loader.state).pending.push(PendingReload { database, epoch, ends, seq, sweep, ts_ms });
        }
        ControlKind::DatabaseRemoved => {
            loader
                .buffer()
                .into_iter()
                .for_each(|it| it.lock().ranges().into_iter().for_each(|it| it.discard(&database)));
            apply(loader, Some(removal(event))).await?;
            let TenantsState { set_aside, pending, reloading, lost, .. } = tenants(&mut loader.state);
            pending.retain(|pending| pending.database != database);
            let _ = (set_aside.remove(&database), reloading.remove(&database), lost.remove(&database));
            loader.context.progress.record(loader.progress_row(&database, CompleteThrough::Removed));
            loader.has_unrecorded_load = true;
        }
        _ => {}
    }
    Ok(())
}

pub fn removal(event: &ControlEvent) -> Effect {
    Effect::RemoveDatabase(event.database.clone(), Sweep { below: event.seq, end: event.seq, at_ms: event.ts_ms })
}

/// The index of a pending event that is next for its database, has all earlier events behind it, and `is_covered`.
pub fn next_due(loader: &Loader, is_covered: impl Fn(&PendingReload) -> bool) -> Option<usize> {
    let tenants = loader.state.tenants.as_ref().filter(|tenants| !tenants.pending.is_empty())?;
    let mut buffer = loader.buffer().map(|buffer| buffer.lock());
    let ranges = buffer.as_mut().and_then(|buffer| buffer.ranges());
    let has_earlier = |it: &PendingReload| match &ranges {
        Some(ranges) => ranges.has_any_below(&it.database, &it.ends),
        None => tenants.set_aside.contains_key(&it.database),
    };
    // Whatever holds a database's event back holds back its later ones too, so the first that is due is next.
    tenants.pending.iter().position(|it| is_covered(it) && !has_earlier(it))
}

/// Acts on the pending event at `index`.
pub async fn act(loader: &mut Loader, index: usize) -> Result<()> {
    let PendingReload { database, seq, sweep, ts_ms, .. } = tenants(&mut loader.state).pending[index].clone();
    let effect = sweep.map(|below| Effect::SweepDatabase(database.clone(), Sweep { below, end: seq, at_ms: ts_ms }));
    apply(loader, effect.filter(|_| loader.state.write.follows_deletes())).await?;
    let state = tenants(&mut loader.state);
    state.pending.remove(index);
    if sweep.is_some() {
        state.reloading.remove(&database);
    } else {
        state.lost.remove(&database);
        state.reloading.insert(database, seq);
    }
    if let Some(buffer) = loader.buffer() {
        buffer
            .lock()
            .ranges()
            .zip(loader.state.tenants.as_ref())
            .into_iter()
            .for_each(|(ranges, it)| ranges.follow_pending(it));
    }
    loader.has_unrecorded_load = true;
    loader.publish_status(0);
    Ok(())
}

/// Has the next commit apply `effect` after the events so far.
///
/// An effect touches only rows with a lower `seq` than any later event's. So where it does not matter to those events
/// what the target holds, it can follow them too, and one MERGE serves the whole flush.
async fn apply(loader: &mut Loader, effect: Option<Effect>) -> Result<()> {
    match loader.state.reloads_in_statements() {
        Some(_) => loader.spill(Flush::Due, effect.into_iter().collect()).await,
        None => {
            loader.defer(effect);
            Ok(())
        }
    }
}
