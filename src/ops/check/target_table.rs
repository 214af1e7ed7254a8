//! Checks that an existing target table can take the source's rows, or that a new one can be created for them.

use std::sync::Arc;

use super::plan::Plan;
use crate::{
    config::{Pipeline, Sink, TableOptions},
    model::{
        FORMAT, Result, TableName,
        control::{ControlEvent, ControlKind},
        finding::Finding,
    },
    sink::{assignment::Placement, renaming, write_mode},
    targets::{self, Lease, constraints::LoadedTargets, state::TableState},
};

/// The table's stored state, or the one that the sink would create if its first snapshot began now. `None` if the
/// table could not be inspected.
pub fn state(
    pipeline: &Pipeline,
    sink: &Sink,
    plan: &Plan,
    table: &TableName,
    placement: Placement,
) -> Option<TableState> {
    let target = match placement {
        Placement::Existing(stored) if stored.state.created => return Some(stored.state),
        other => other.target().clone(),
    };
    let start = ControlEvent {
        format: FORMAT,
        kind: ControlKind::SnapshotStart,
        database: plan.database_name.clone(),
        table: table.clone(),
        topic: String::new(),
        mode: *plan.modes.get(table)?,
        stream: 0,
        epoch: 1,
        ends: Vec::new(),
        seq: 0,
        sweep: None,
        position: String::new(),
        ts_ms: 0,
        reason: None,
        shared: None,
        shape: Arc::new(plan.shapes.get(table)?.clone()),
        ddl: None,
        digests: Vec::new(),
    };
    Some(
        TableState::initial(
            targets::spec(sink),
            &pipeline.name,
            &sink.name,
            target,
            write_mode::choose(&plan.tables[table], &start),
            &start,
        )
        .with_renames(&plan.tables[table].rename),
    )
}

pub async fn findings(
    lease: &mut Lease<'_>,
    mut state: TableState,
    options: &TableOptions,
    targets: &LoadedTargets,
) -> Result<Vec<Finding>> {
    let Some(actual) = lease.describe(&state.target).await? else {
        return Ok(Vec::from_iter(lease.sql().create_table(&state.target, &state).err().map(Finding::problem)));
    };
    state.reconcile_columns(&actual);
    Ok(lease.constraints(&state.target).await?.findings(&state, &actual, options.deletes, targets))
}

/// A pattern's `rename` may name a column that only some of its tables have.
pub fn rename_findings(state: &TableState, options: &TableOptions) -> Vec<Finding> {
    match renaming::plan(state, &options.rename) {
        Ok((next, _)) => renaming::unmatched(&next).filter(|_| options.named_exactly).map(Finding::problem).collect(),
        Err(clash) => vec![Finding::problem(clash.message)],
    }
}
