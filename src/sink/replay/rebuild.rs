//! The first state of a target that a replay builds from nothing.

use tracing::warn;

use super::{job::Job, topic::Topic};
use crate::{
    config::Pipeline,
    model::{Error, Result},
    sink::write_mode,
    targets::{
        self,
        state::{States, TableState, TenantsState},
    },
};

/// `siblings` are the states of this table's targets in this sink. The new target does not wait at a schema change
/// that one of them has gone past, since that change has been decided on already.
pub fn first_state(pipeline: &Pipeline, job: &Job, topic: &Topic, siblings: &States) -> Result<TableState> {
    let config = pipeline.sink()?;
    if job.is_usual_target && !job.databases.is_all() {
        return Err(Error::table(format!(
            "its target {} has to be built, and would lack the other databases. Leave --database out, or add --into",
            job.target
        )));
    }
    let write = write_mode::choose(&job.options, topic.latest());
    let (start, offsets) = topic.first_position(&job.origin, topic.clamp(&job.asked), write)?;
    if topic.events.iter().all(|event| !event.begins_snapshot()) {
        warn!("{}: its stream began without a snapshot, so {} gets only the rows changed since", job.table, job.target);
    }
    let siblings = siblings.values().map(|stored| &stored.state).filter(|state| state.stream == start.stream);
    Ok(TableState {
        offsets,
        tenants: start.shared.as_ref().map(|_| TenantsState::of(job.databases.clone())),
        began_at: start.epoch,
        settled_through: siblings.map(|state| state.epoch.max(state.settled_through)).max().unwrap_or(0),
        ..TableState::initial(targets::spec(config), &pipeline.name, &config.name, job.target.clone(), write, start)
            .with_renames(&job.options.rename)
    })
}
