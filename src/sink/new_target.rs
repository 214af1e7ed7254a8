//! The first state of a target that this sink has not loaded before.
//!
//! The state is stored before the table is created. A table without a state is therefore never one that the sink
//! left half made, and has to go through `adoption`.

use std::sync::Arc;

use super::{adoption, context::Context, renaming, write_mode};
use crate::{
    config::{self, TableOptions},
    model::{
        Error, Result, TableName,
        control::{ControlEvent, ControlKind},
    },
    targets::{
        self,
        names::STATES,
        state::{Stored, TableState},
    },
};

/// The state of a target that is built from the beginning of the table's latest stream. `None` if `events` hold
/// neither the start of that stream nor the start of a snapshot in it.
pub fn first_state(
    pipeline: &str,
    sink: &config::Sink,
    target: TableName,
    options: &TableOptions,
    events: &[Arc<ControlEvent>],
) -> Option<TableState> {
    let stream = events.last()?.stream;
    let start = events.iter().find(|event| {
        event.stream == stream && matches!(event.kind, ControlKind::Start | ControlKind::SnapshotStart)
    })?;
    let write = write_mode::choose(options, start);
    Some(
        TableState::initial(targets::spec(sink), pipeline, &sink.name, target, write, start)
            .with_renames(&options.rename),
    )
}

/// Stores a target's first state, and adopts the table if it exists already. Returns `None` if the sink is ending.
pub(super) async fn register(context: &Context, state: TableState, options: &TableOptions) -> Result<Option<Stored>> {
    write_mode::check_key(&state)?;
    renaming::refuse_clashes(&state)?;
    state.spec().check_write_mode(state.write)?;
    let (pool, target) = (&context.pool, state.target.clone());
    let actual = pool.describe_unexpected(&target).await?;
    let mut first = Stored { owner: context.owner.clone(), version: 0, state_table: STATES.to_owned(), state };
    if context.finish.is_cancelled() {
        return Ok(None);
    }
    let Some(actual) = actual else { return pool.insert_state(first).await.map(Some) };
    let mut lease = pool.lease().await?;
    if context.finish.is_cancelled() {
        return Ok(None);
    }
    // Another sink may have created the table and its state since this one read the states.
    if lease.state_of(&target).await?.is_some() {
        return Err(Error::retry("another sink has just created its target"));
    }
    adoption::adopt(context, &mut lease, &mut first, &actual, options).await?;
    let placed = lease.state_of(&target).await?.ok_or_else(|| Error::retry("its first state has not been stored"))?;
    Ok(Some(Stored { state_table: placed.state_table, ..first }))
}
