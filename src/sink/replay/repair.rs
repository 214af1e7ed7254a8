//! Making a target that exists agree with the events that it has already loaded.
//!
//! The events are staged first, and one transaction then applies them. That transaction keeps the stored offsets, and
//! commits only if the state's version is unchanged. So a repair happens entirely or not at all, and cannot undo a
//! load that a sink has committed in the meantime.

use tracing::warn;

use super::{
    job::Job,
    lineage,
    range::Range,
    staging::RangeReader,
    tenants::TenantHistories,
    topic::{Origin, Topic},
};
use crate::{
    config::Write,
    kafka::journal::{self, ControlLog, Journal},
    model::{Error, Result},
    sink::{constraints, context::Sink, drift, erasures::Erasures, table::restore},
    targets::{
        Lease,
        state::{ActualColumns, Stored},
    },
};

#[derive(Clone, Copy)]
pub struct Repaired {
    /// The events that were read again.
    pub events: u64,
    /// The rows of the target that this changed.
    pub rows: usize,
}

/// Repairs the target of `stored`, whose columns are `actual`. Also returns the offsets from which it has read.
pub async fn run(
    sink: &Sink,
    control: &Journal<ControlLog>,
    job: &Job,
    topic: &Topic,
    lease: &mut Lease<'_>,
    stored: &Stored,
    actual: &ActualColumns,
) -> Result<(Vec<i64>, Repaired)> {
    let (sql, mut state) = (&sink.pool.sql, stored.state.clone());
    state.reconcile_columns(actual);
    drift::check_target(&state, sql, actual)?;
    let constraints =
        constraints::require_harmless(&sink.pipeline, control, lease, &state, actual, &job.options).await?;
    state.unique = constraints.conflicting_indexes(&state, actual);
    if state.counts_copies() {
        return Err(Error::table(format!(
            "it has no key, so its events cannot be matched to the rows of {}. To repair that table, {}. Or drop it, \
             and replay again",
            state.target,
            state.table.reload_remedy()
        )));
    }
    // The events of those rows would fail again.
    if let Some(rejected) = state.rejected.error(&state.table) {
        return Err(Error::table(format!("it cannot be replayed while {rejected}")));
    }
    if lease.is_ahead(stored, &state).await? {
        return Err(restore::target_is_ahead(stored, &sql.table(&state.target)));
    }
    // The target is an older copy, and the topic cannot bring back every row. Repairing the recent rows would restore
    // the sentinel rows, and so hide that older rows are still wrong.
    if job.origin == Origin::Beginning && !topic.has_every_row(&state) && lease.lacks_last_load(stored, &state).await? {
        return Err(topic.no_whole_snapshot());
    }

    let epochs = lineage::trace(&state, actual, topic.passed_by(&state)?);
    let Some(mut range) = Range::nearest(topic, &state, &epochs, topic.clamp(&job.asked))? else {
        return Ok((state.offsets, Repaired { events: 0, rows: 0 }));
    };
    if job.origin == Origin::Beginning && range.scope.sweep.is_some() && !range.scope.is_whole {
        if state.write != Write::Append && !lease.has_rows(&state).await? {
            return Err(topic.no_whole_snapshot());
        }
        warn!("{}: the topic holds no whole snapshot, so only the rows with an event in it are repaired", job.table);
    }

    let tenants = TenantHistories::new(&state, &epochs, &job.databases);
    let mut reader = RangeReader::new(sink, &state, (&epochs, tenants), &range, sink.pipeline.sink()?.batch_bytes());
    reader.takes_unfit = job.options.error_allowance > 0;
    reader.erasures = journal::commands(&sink.cluster).await?.with(|commands| Erasures::of(commands, &job.table))?;
    let columns = reader.columns.clone();
    // The staging table is a temporary one of this session, so a replay that dies leaves nothing behind.
    let staging = lease.create_staging(None, &columns).await?;
    let (events, tenants) = reader.stage_into(lease, &staging).await?;
    tenants.into_iter().for_each(|tenants| tenants.complete(&mut range.scope, &range.from, &epochs));
    let rows = lease.finish_replay((stored, &state), (staging, &columns), &range.scope, &job.options).await?;
    Ok((range.from, Repaired { events, rows }))
}
