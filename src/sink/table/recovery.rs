//! Runs a task from start to end, and decides what follows each failure.
//!
//! | Failure | What follows |
//! |---|---|
//! | `Kind::Retry` | The task reads its states again, and resumes from them. Other tasks go on meanwhile |
//! | `Kind::Table`, `Kind::Drift` | The table stops, with its group, until a reload or a restart |
//! | Any other, or a retry that cannot read its states | The supervisor ends the attempt for all tables |

use std::sync::Arc;

use futures_util::future::try_join_all;
use tracing::warn;

use super::{
    Ended,
    loader::Loader,
    member::Member,
    reload,
    task::{Outcome, Task},
    withheld,
};
use crate::{
    config::TableOptions,
    model::{Error, Kind, Result, TableName, control::ControlEvent},
    service::{Backoff, State},
    sink::{
        assignment::{Assignment, Placement},
        context::Context,
        control_events,
        control_events::require_own_events,
        groups::Group,
        new_target,
    },
    targets::{CompleteThrough, commit::Affinity, state::Stored},
};

/// Loads one table, or the tables of `group`, until the sink ends, one of them stops for good, or a replay takes one
/// over.
pub async fn run(context: Arc<Context>, group: Option<Arc<Group>>, assignments: Vec<Assignment>) -> Result<Ended> {
    let tables: Vec<TableName> = assignments.iter().map(|assignment| assignment.table.clone()).collect();
    let outcome = match open_all(&context, group.as_ref(), assignments).await {
        Ok(Ok(members)) => load(Task::new(context.clone(), group, members)).await,
        Ok(Err(ended)) => Ok(ended),
        Err(failure) => Err(failure),
    };
    // After a STOP, the cut must stay before that schema change.
    if !matches!(outcome, Ok(Ended::StopsAll(_))) {
        tables.iter().for_each(|table| context.flushes.set_position(table, None));
    }
    outcome
}

/// The members, with their stored states. Returns how the task ends if one of them cannot start.
async fn open_all(
    context: &Arc<Context>,
    group: Option<&Arc<Group>>,
    assignments: Vec<Assignment>,
) -> Result<Result<Vec<Member>, Ended>> {
    assignments.iter().for_each(|it| context.run.status_store.set_state(&it.table, State::Starting, None));
    let (mut members, affinity) = (Vec::new(), Affinity::default());
    for Assignment { table, options, placement } in assignments {
        let stored = match stored_state(context, &table, &options, placement).await {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(Err(Ended::Done)),
            Err(failure) if failure.kind == Kind::Table => {
                context.hold_group(group.map(Arc::as_ref), &table, failure.kind);
                return Ok(Err(stop(context, &table, failure)));
            }
            Err(failure) => return Err(failure.at(&table)),
        };
        // The position is published now, so that a table which never gets to load still shows its lag.
        let state = &stored.state;
        context.run.status_store.update(&table, |status| status.progress.reach(&state.topic, &state.offsets));
        let known = if state.created { CompleteThrough::Unchanged } else { CompleteThrough::Nothing };
        let member = Member::new(Loader::new(context.clone(), options, group.cloned(), affinity.clone(), stored));
        member.record(known)?;
        members.push(member);
    }
    Ok(Ok(members))
}

/// The table's stored state, which is created if the target is new. `None` if the sink is ending, or must leave the
/// table to a replay.
async fn stored_state(
    context: &Context,
    table: &TableName,
    options: &TableOptions,
    placement: Result<Placement>,
) -> Result<Option<Stored>> {
    if !withheld::wait_for_source(context, table, options).await? {
        return Ok(None);
    }
    context.control.with(|log| log.get(table).map_or(Ok(()), |events| require_own_events(events)))??;
    let target = match placement? {
        placement if context.yields_to_replay(table, placement.target())? => return Ok(None),
        Placement::Existing(stored) if stored.owner == context.owner => return Ok(Some(*stored)),
        Placement::Existing(_) => return Err(Error::retry("its state has yet to be claimed")),
        Placement::New(target) => target,
    };
    let state = context
        .control
        .with(|log| new_target::first_state(&context.pipeline.name, &context.config, target, options, &log[table]))?;
    let state = state.ok_or_else(|| {
        Error::table(format!(
            "the control topic holds no snapshot of it. To make one, {}, and restart",
            table.reload_remedy()
        ))
    })?;
    new_target::register(context, state, options).await
}

async fn load(mut task: Task) -> Result<Ended> {
    let mut backoff = Backoff::new(&task.context.run);
    let versions = |task: &Task| task.members.iter().map(|member| member.loader.stored().version).sum::<i64>();
    loop {
        let before = versions(&task);
        let outcome = Box::pin(task.load()).await;
        let mut was_consuming = false;
        task.members.iter_mut().for_each(|member| was_consuming |= member.loader.stop_consuming());
        if versions(&task) > before {
            backoff.succeeded();
        }
        let table = task.members[task.blamed].loader.table().clone();
        let ended = match outcome {
            Ok(Outcome::Ended(ended)) => Some(ended),
            Ok(Outcome::Rewind) => None,
            Err(failure) if failure.kind == Kind::Retry => retry(&mut task, &mut backoff, failure.at(&table)).await?,
            Err(failure) if task.members[task.blamed].loader.may_screen(&failure) => {
                task.members[task.blamed].loader.start_screening();
                None
            }
            Err(failure) if stops_table(&failure) => stop_or_skip(&mut task, failure, was_consuming).await?,
            Err(failure) => return Err(failure.at(&table)),
        };
        match ended {
            Some(ended) => return Ok(ended),
            None => task.members.iter_mut().for_each(|member| member.loader.rewind(None)),
        }
    }
}

/// Waits a while, makes sure that no load in doubt can still commit, and reads the members' states again.
async fn retry(task: &mut Task, backoff: &mut Backoff, failure: Error) -> Result<Option<Ended>> {
    let context = task.context.clone();
    if !context.are_alive() || context.finish.is_cancelled() {
        return Err(failure);
    }
    context.run.status_store.set_failed(task.members[task.blamed].loader.table(), &failure);
    match context.finish.run_until_cancelled(backoff.after(failure.clone())).await {
        Some(waited) => waited?,
        None => return Err(failure),
    }
    if task.yields_to_replay()? {
        return Ok(Some(Ended::Done));
    }
    let states = try_join_all(task.members.iter().map(|member| context.pool.reopen(member.loader.stored()))).await?;
    for (Member { loader, .. }, stored) in task.members.iter_mut().zip(states) {
        let table = loader.table();
        let taken = || Error::retry(format!("{table}: another sink has taken it over, or its state has been deleted"));
        let stored = stored.ok_or_else(taken)?;
        loader.rewind(Some(stored));
    }
    Ok(None)
}

fn stops_table(failure: &Error) -> bool {
    matches!(failure.kind, Kind::Table | Kind::Drift)
}

/// Reports that the table has stopped.
fn stop(context: &Context, table: &TableName, failure: Error) -> Ended {
    let failure = if failure.kind == Kind::Table { failure.at(format!("{table} stopped")) } else { failure };
    context.report_stop(table, &failure);
    Ended::Stopped(failure)
}

/// Deals with a failure that stops the blamed table. Returns `None` if that table has skipped ahead to a reload and
/// can load again, and otherwise how the task ends.
async fn stop_or_skip(task: &mut Task, failure: Error, was_consuming: bool) -> Result<Option<Ended>> {
    // A replay or a sink that takes the table over may abort its load or alter its target. The failure then says
    // nothing about the table, and must not stop it.
    if task.yields_to_replay()? {
        return Ok(Some(Ended::Done));
    }
    let (context, loader) = (task.context.clone(), &mut task.members[task.blamed].loader);
    let table = loader.table().clone();
    let stop = |loader: &Loader, failure: Error| {
        context.hold_group(loader.group.as_deref(), &table, failure.kind);
        stop(&context, &table, failure)
    };
    match async { context.pool.lease().await?.is_claimed_by_another(loader.stored()).await }.await {
        Ok(true) => return Err(Error::retry(format!("{table}: another sink has taken it over"))),
        Err(outage) if outage.kind == Kind::Retry => return Err(outage.at(&table)),
        _ => {}
    }
    if context.groups.have_keys_changed(&context.pool).await.unwrap_or(false) {
        return Err(Error::retry(format!("{table}: the foreign keys of the target have changed")));
    }
    if failure.kind == Kind::Drift {
        return Ok(Some(stop(loader, failure)));
    }
    match loader.store_loss().await {
        Err(refusal) if refusal.kind == Kind::Table => return Ok(Some(stop(loader, failure))),
        stored => stored.map_err(|failure| failure.at(&table))?,
    }
    let mut reload = later_reload(loader)?;
    if reload.is_none() {
        let ended = stop(loader, failure.clone());
        while reload.is_none() {
            if context.run.once || context.wind_down.run_until_cancelled(task.control.changed()).await.is_none() {
                return Ok(Some(ended));
            }
            reload = later_reload(loader)?;
        }
    }
    warn!("{table}: skipping ahead to its reload, which clears this error: {failure}");
    match reload::skip_to(loader, &reload.expect("the loop ends with one")).await {
        // The topic may have been created again, and a consumer that has read the old one would wait in it for ever.
        Ok(()) if was_consuming => Err(Error::retry(format!("{table}: starting again from its reload"))),
        Ok(()) => Ok(None),
        Err(failure) if stops_table(&failure) => Ok(Some(stop(loader, failure))),
        Err(failure) => Err(failure.at(&table)),
    }
}

fn later_reload(loader: &Loader) -> Result<Option<Arc<ControlEvent>>> {
    let stored = &loader.stored().state;
    loader.context.with_events(&stored.table, |events| control_events::later_reload(stored, events).cloned())
}
