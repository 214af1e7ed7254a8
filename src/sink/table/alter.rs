//! Carrying out a schema change in the target, or holding the table until an operator has decided on it.
//!
//! The ALTER statements run before the state that describes their result is committed. If the sink dies between the
//! two, it comes to the same control event again, and runs only those statements that the table still needs.

use tracing::{info, warn};

use super::{Ended, loader::Loader};
use crate::{
    kafka::journal::Journal,
    metrics,
    model::{
        Result,
        change::Change,
        command::Commands,
        control::{ControlEvent, pending_dba_statement},
        rules::Outcome,
    },
    service::{crash_point, log_change},
    sink::{context::Stop, schema_change::SchemaChange},
    targets::{Lease, alteration::Alteration, state::ActualColumns},
};

/// Brings the target and the state to the shape of `event`, as far as the DDL rules allow. Returns how the task ends
/// if the table cannot go on.
pub async fn follow(
    loader: &mut Loader,
    commands: &mut Journal<Commands>,
    event: &ControlEvent,
) -> Result<Option<Ended>> {
    let (context, known) = (loader.context.clone(), loader.state.clone());
    let Some(change) = SchemaChange::new(&context.config, &known, event) else {
        // The shapes differ only in ways that no DDL rule covers. For example, the columns may have new ids.
        loader.state = Alteration::plan(&known, event, |_| false).state;
        return Ok(None);
    };
    let sql = &context.pool.sql;
    log_change(change.actions, event, &known.shape);
    let mut is_logged = false;
    loop {
        let mut lease = context.pool.lease().await?;
        let actual = loader.target.describe(&mut lease, &mut loader.state).await?;
        let by_hand = || change.done_by_hand(sql, &actual).then(|| change.changes.clone());
        if let Some(applied) = commands.with(|commands| change.to_apply(commands))?.or_else(by_hand) {
            if change.actions.report && !change.actions.holds() {
                let report = |events: &_| change.report(sql, &actual, pending_dba_statement(events, &event.database));
                warn!("{}", context.with_events(&known.table, report)?);
            }
            apply(loader, &mut lease, &change, &applied, &actual).await?;
            return Ok(None);
        }
        drop(lease);

        let hold = |commands: &Journal<Commands>| {
            context.with_events(&known.table, |events| commands.with(|it| change.hold(sql, &actual, events, it)))?
        };
        let held = hold(commands)?;
        context.run.status_store.set_failed(&known.table, &held);
        if change.actions.outcome == Some(Outcome::Stop) {
            context.flushes.note_stop();
            context.stops.lock().push(Stop { state: known.clone(), event: event.clone(), actual });
            return Ok(Some(Ended::StopsAll(held)));
        }
        context.hold_group(loader.group.as_deref(), &known.table, held.kind);
        if context.run.once {
            return Ok(Some(Ended::Stopped(held)));
        }
        if !std::mem::replace(&mut is_logged, true) {
            warn!("{held}");
        }
        let mut control = context.control.clone();
        while commands.with(|commands| change.to_apply(commands))?.is_none() {
            tokio::select! {
                () = context.wind_down.cancelled() => return Ok(Some(Ended::Done)),
                () = commands.changed() => {}
                () = control.changed() => context.run.status_store.set_failed(&known.table, &hold(commands)?),
            }
        }
    }
}

/// Alters the target for the `applied` parts of a change, and logs the other parts as ignored.
async fn apply(
    loader: &mut Loader,
    lease: &mut Lease<'_>,
    change: &SchemaChange<'_>,
    applied: &[Change],
    actual: &ActualColumns,
) -> Result<()> {
    let (table, alteration) = (&change.state.table, change.alteration(applied));
    for statement in alteration.statements(&loader.context.pool.sql, actual) {
        lease.execute(&statement).await?;
        info!("{table}: ran {statement}");
        crash_point("sink.after_alter");
    }
    let ignored: Vec<Change> =
        change.changes.iter().copied().filter(|one| !applied.contains(one) && *one != Change::Truncate).collect();
    if !ignored.is_empty() {
        warn!(
            "{table}: ignored the schema change {} at {}. The target keeps its columns",
            Change::list(&ignored),
            change.event.position
        );
        metrics::DDL_IGNORED.add(table, 1);
    }
    loader.state = alteration.state;
    loader.target.forget_definition();
    let altered = loader.target.describe(lease, &mut loader.state).await?;
    loader.state.reconcile_columns(&altered);
    Ok(())
}
