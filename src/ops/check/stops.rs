//! Finds the tables that are stopped or held at a schema change, or will be when the source or the sink next starts.

use std::{collections::BTreeMap, sync::Arc};

use rdkafka::Offset;

use super::{kafka_state::KafkaState, report::Report};
use crate::{
    config::{OnGap, Pipeline, Sink, TableOptions, Write},
    kafka::Cluster,
    model::{
        Kind, Result, TableName,
        binding::{SOURCE, sink_service},
        control::{ControlEvent, ControlKind},
        finding::Finding,
    },
    ops::{ddl, status::overview::Service},
    service::State,
    sink::{
        assignment::{Assignment, Assignments, Placement},
        control_events::later_reload,
        drift,
    },
    targets::{
        Lease, PolicyCheck,
        state::{self, States, TableState},
    },
};

pub fn at_source(pipeline: &Pipeline, stored: &KafkaState, report: &mut Report) {
    let checkpoints = &stored.checkpoints.tables;
    let selected = pipeline.tables.select_for_sink(checkpoints.keys());
    for (table, event) in ddl::held_at_source(pipeline, &stored.checkpoints, &stored.log, &stored.commands) {
        report.add(&table, selected.contains_key(&table).then(|| Finding::problem(ddl::report_hold(&event))));
    }
    for (table, options) in selected.iter().filter(|(table, _)| !stored.awaits_reload(table)) {
        if let Some(loss) = &checkpoints[table].continuity.lost {
            report.add_stop(table, format!("{loss}. {}", table.reload_advice()));
        }
        let reloads_itself = pipeline.source.is_some() && options.on_gap == OnGap::Reload;
        if let Some(cause) = checkpoints[table].gap.as_ref().filter(|_| !reloads_itself) {
            report.add_stop(table, format!("a gap in the changes: {cause}. To reload it, {}", table.reload_remedy()));
        }
    }
    for (table, detail, running) in reported(&stored.services, SOURCE) {
        if pipeline.tables.select_for_sink([table]).is_empty() || stored.awaits_reload(table) {
            continue;
        }
        // A stop from a past run still counts only if it needs a reload. Any other cause has just been checked again
        // by the inspection of the table.
        if running || detail.contains(&format!("tailrace snapshot {}", table.argument())) {
            report.add_stop(table, as_reported(detail, running));
        }
    }
}

pub async fn at_sink(
    pipeline: &Pipeline,
    sink: &Sink,
    lease: &mut Lease<'_>,
    states: &States,
    stored: &KafkaState,
    report: &mut Report,
) -> Result<()> {
    let sql = lease.sql().clone();
    let held = ddl::held_at_sink(pipeline, sink, &sql, states.clone(), &stored.log, &stored.commands).await?;
    for (table, changes) in held {
        let actual = lease.describe(&changes[0].state.target).await?;
        let is_done = actual.is_some_and(|actual| changes[0].is_done_by_hand(sink, &sql, &actual));
        report.add(&table, changes.iter().skip(is_done.into()).map(|change| Finding::problem(&change.report)));
    }
    let service = sink_service(&sink.name);
    let reported: BTreeMap<_, _> = reported(&stored.services, &service)
        .map(|(table, detail, running)| (table, as_reported(detail, running)))
        .collect();
    for Assignment { table, options, placement } in
        Assignments::new(pipeline, sink, states.clone()).take_new(&stored.log)
    {
        let Ok(Placement::Existing(row)) = placement else {
            // The sink has no state for the table. It may have failed to start it, as when the target exists and may
            // not be adopted.
            let stop = reported.get(&table).filter(|_| !stored.awaits_reload(&table));
            stop.inspect(|stop| report.add_stop(&table, stop.to_string()));
            continue;
        };
        let (state, table) = (&row.state, &table);
        if stored.awaits_reload(table) || later_reload(state, stored.events(table)).is_some() {
            continue;
        }
        let loss = state.continuity.lost.clone().or(expired(stored.cluster.as_deref(), state).await?);
        let stop = match loss {
            Some(loss) => Some(format!("{loss}. {}", table.reload_advice())),
            None => match target_problem(lease, &row, &options, stored.events(table)).await {
                // The state changed during the check, so a sink is loading the table.
                Err(moved) if moved.kind == Kind::Retry => None,
                Err(refusal) if refusal.kind == Kind::Table => Some(refusal.message),
                found => found?,
            },
        };
        stop.or_else(|| reported.get(table).cloned()).into_iter().for_each(|stop| report.add_stop(table, stop));
    }
    Ok(())
}

/// Why the sink would refuse this target, if it would: the table was dropped, altered or restored by someone else.
async fn target_problem(
    lease: &mut Lease<'_>,
    row: &state::Stored,
    options: &TableOptions,
    events: &[Arc<ControlEvent>],
) -> Result<Option<String>> {
    let (mut state, target, remedy) = (row.state.clone(), &row.state.target, row.state.table.reload_advice());
    if options.write.is_some_and(|write| write != state.write) {
        return Ok(Some(format!("its target {target} was built with another `write` mode. Set another `target`")));
    }
    if !state.created {
        return Ok(None);
    }
    let Some(actual) = lease.describe(target).await? else {
        return Ok(Some(format!("its target {target} has been dropped. {remedy}")));
    };
    // `ddl apply` or a person may have altered the target for a schema change that the sink has yet to pass.
    if events.iter().any(|event| event.kind == ControlKind::Ddl && event.epoch > state.epoch) {
        return Ok(None);
    }
    state.reconcile_columns(&actual);
    if let Err(drift) = drift::check_target(&state, lease.sql(), &actual) {
        return Ok(Some(drift.message));
    }
    lease.check_policies(&state, PolicyCheck::default()).await?;
    let is_out_of_step = state.sentinels.is_suspended
        || lease.is_ahead(row, &state).await?
        || state.write != Write::Replace && lease.lacks_last_load(row, &state).await?;
    Ok(is_out_of_step.then(|| format!("its target {target} is not as the last load left it. {remedy}")))
}

/// Describes the loss, if Kafka's retention has removed events that the sink has not loaded.
async fn expired(cluster: Option<&Cluster>, state: &TableState) -> Result<Option<String>> {
    let Some(cluster) = cluster else { return Ok(None) };
    let Some(partitions) = cluster.partition_count(&state.topic).await? else { return Ok(None) };
    let starts = cluster.offsets(&state.topic, partitions, Offset::Beginning).await?;
    let has_expired = state.offsets.iter().zip(&starts).any(|(offset, start)| offset < start);
    Ok(has_expired.then(|| format!("events in {} have expired before they were loaded", state.topic)))
}

/// The tables that the service last reported as stopped, each with the cause and whether the process still runs.
fn reported<'a>(services: &'a [Service], name: &'a str) -> impl Iterator<Item = (&'a TableName, &'a str, bool)> {
    services.iter().filter(move |service| service.service == name).flat_map(|service| {
        let stopped = service.tables.iter().filter(|line| line.state == State::Stopped);
        stopped.filter_map(|line| Some((&line.name, line.detail.as_deref()?, service.running)))
    })
}

fn as_reported(detail: &str, running: bool) -> String {
    match running {
        true => detail.to_owned(),
        false => {
            format!("{detail}\n  This error is from the last run. If it has been fixed since, the next run clears it")
        }
    }
}
