//! The sink's main loop: recover, run a task for each table, and let the tasks finish.
//!
//! One pass through those three steps is an attempt. It ends at a shutdown, a failure that is worth retrying, a
//! rebalance among the sink processes, or the end of a replay. The next attempt starts from the states in the target.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::interval};
use tracing::{error, info, warn};

use super::{
    assignment::Assignments,
    binding,
    context::{Context, Journals, Sink, new_owner},
    groups::Groups,
    launcher::Launcher,
    replay_lease::ReplayLeases,
    stopped,
    table::Ended,
};
use crate::{
    config::Pipeline,
    kafka::{
        Cluster,
        membership::{self, Generation, Membership, Next},
        provision::settings,
        reader::Until,
    },
    model::{Error, Kind, Result, Shard, TableName, sharding::Ownership},
    service::{Backoff, Run, joined},
    targets::{Lease, state::States},
};

/// A new foreign key can move a table to another process's group, so processes that share tables all look for one.
const REGROUP_EVERY: Duration = Duration::from_secs(10);

/// What follows when a DDL rule says STOP.
#[derive(Clone, Copy, PartialEq)]
pub enum AtStop {
    Exit,
    /// The process has other work, so the sink waits in it until the change is settled.
    Wait,
}

/// Runs the sink until it is shut down or, under `--once`, has caught up.
pub async fn run(pipeline: Arc<Pipeline>, cluster: Arc<Cluster>, run: Run, at_stop: AtStop) -> Result<()> {
    let group = cluster.topics.sink_members(&pipeline.sink()?.name);
    let profile = membership::sink_profile(&pipeline)?;
    let mut sink = Sink::new(pipeline, cluster.clone(), run.clone())?;
    loop {
        let attempt_and_log_out = async |membership: &mut Membership, backoff: &mut Backoff| {
            sink.stops.lock().clear();
            let outcome = attempt(&mut sink, membership, backoff).await;
            sink.pool.close().await;
            outcome
        };
        let outcome = Membership::serve(&cluster, group.clone(), profile.clone(), &run, attempt_and_log_out).await;
        match outcome {
            Err(stop) if stop.kind == Kind::Drift && at_stop == AtStop::Wait && !run.shutdown.is_cancelled() => {
                error!("{stop}");
                warn!("sink: stopped until that is settled. The source goes on");
            }
            _ => return outcome,
        }
        let stops = std::mem::take(&mut *sink.stops.lock());
        let settled = run.shutdown.run_until_cancelled(stopped::wait_until_settled(&sink, &stops)).await;
        sink.pool.close().await;
        match settled {
            None => return Ok(()),
            Some(Ok(())) => info!("sink: resuming"),
            Some(Err(failure)) => warn!("sink: starting again, since it cannot follow the commands: {failure}"),
        }
    }
}

async fn attempt(sink: &mut Sink, membership: &mut Membership, backoff: &mut Backoff) -> Result<Next> {
    let shutdown = sink.run.shutdown.clone();
    let recovered = shutdown.run_until_cancelled(recover(sink, membership, backoff)).await;
    let Some((context, states)) = recovered.transpose()?.flatten() else { return Ok(Next::Recover) };
    let mut tasks = JoinSet::new();
    let (mut stops, mut background) = (Vec::new(), JoinSet::new());
    let mut outcome = supervise(&context, states, &mut tasks, &mut background, &mut stops).await;

    // Tasks are asked to finish and never aborted, because an abandoned statement would keep its locks in the target.
    context.finish.cancel();
    let drain = async {
        while let Some(ended) = tasks.join_next().await {
            match joined(ended) {
                Ok(ended) => stops.extend(ended.error(&context.run)),
                Err(failure) if outcome.is_ok() => outcome = Err(failure),
                Err(_) => {}
            }
        }
    };
    tokio::select! {
        () = drain => {}
        () = sink.pool.keep_state_table_unlocked(), if context.assignor.shard != Shard::ALL => {}
    }
    background.join_all().await;
    context.consumer.close().await;
    if outcome.is_ok() {
        match context.progress.write().await {
            Err(failure) if context.run.once => return Err(failure),
            written => written.unwrap_or_else(|failure| warn!("sink: cannot record its progress: {failure}")),
        }
    }
    match outcome? {
        Next::Exit => Error::combine(stops).map(|()| Next::Exit),
        Next::Recover => Ok(Next::Recover),
    }
}

/// Joins the group of sink processes, claims this process's tables, and returns the states to resume from.
/// Returns `None` if the process has to start over, because it was a standby or the group changed as it joined.
async fn recover(
    sink: &mut Sink,
    membership: &mut Membership,
    backoff: &mut Backoff,
) -> Result<Option<(Arc<Context>, States)>> {
    let config = sink.pipeline.sink()?.clone();
    let until = if sink.run.once { Until::HighWatermark } else { Until::LastStableOffset };
    let (journals, mut lease, ()) = tokio::try_join!(
        Journals::open(sink, until),
        sink.pool.lease(),
        settings::check_internal_topics(&sink.cluster)
    )?;
    let Journals { control, commands, .. } = &journals;
    let found = binding::find(&config).await?;
    let verdict = match commands.with(|commands| commands.binding(&found.service).cloned())? {
        Some(bound) => binding::judge(&sink.pipeline, found, &bound)?,
        None => {
            let states = lease.states().await?;
            control.with(|log| binding::judge_first(&sink.pipeline, found, &states, log))??
        }
    };
    // A sink with the wrong target must fail before it joins the group, since a join rebalances the healthy sinks.
    let binding = verdict.require()?;
    backoff.started();
    let Some(Generation { assignor, ended }) = membership.join(commands, &binding).await? else {
        return Ok(None);
    };

    let replays = ReplayLeases::from_now(commands, &config.name)?;
    let states = lease.states().await?;
    drop(lease);
    // Kafka and the target answer again. The claim may take long, and a process that seems to be failing meanwhile
    // would leave the group, and so make every other process claim its tables anew.
    sink.run.status_store.status().service_error = None;
    let groups = Groups::find(&sink.pipeline, &sink.pool, &states, control, &journals.unpublished()?).await?;
    let ours = control
        .with(|log| Assignments::new(&sink.pipeline, &config, states.clone()).claimable(log, &assignor, &groups))?;
    let states = claim(&mut sink.pool.lease().await?, &mut sink.owner, ours, states, &replays).await?;
    info!("sink: loading into {}", sink.pool.database);
    let mut context = Context::start(sink, journals, &ended)?;
    (context.replays, context.assignor, context.groups) = (Some(replays), assignor, groups);
    Ok(Some((Arc::new(context), states)))
}

/// Fences the earlier owners of `targets`, and returns the states as they are after that.
async fn claim(
    lease: &mut Lease<'_>,
    owner: &mut String,
    targets: Vec<TableName>,
    mut states: States,
    replays: &ReplayLeases,
) -> Result<States> {
    // A target that a replay has leased is left out. Claiming it would fence the replay, and waste what it has staged.
    let mut free = Vec::new();
    for target in targets {
        if !replays.covers(&target)? {
            if states[&target].owner == *owner && replays.was_abandoned(&target)? {
                lease.interrupt(&target).await?;
                states = lease.states().await?;
            }
            free.push(target);
        }
    }
    if free.iter().any(|target| states[target].owner != *owner) {
        // The token is new, so that a load which this process sent before it lost a table cannot commit later.
        *owner = new_owner();
        lease.claim(owner, &free).await?;
        // The previous owner may have committed between the last read and the claim.
        states = lease.states().await?;
    }
    Ok(states)
}

/// Starts a task for each table as it appears in the control topic, until something ends the attempt.
/// The errors of stopped tables that the exit code must show are added to `stops`.
async fn supervise(
    context: &Arc<Context>,
    states: States,
    tasks: &mut JoinSet<Result<Ended>>,
    background: &mut JoinSet<()>,
    stops: &mut Vec<Error>,
) -> Result<Next> {
    let unannounced = stop_unannounced(context, &states).await?;
    stops.extend(unannounced.into_iter().filter(|_| context.run.once));
    let mut launcher = Launcher::new(context, states);
    let (mut control, mut checkpoints) = (context.control.clone(), context.checkpoints.clone());
    let replays = context.replays.as_ref().expect("only a replay's context has no replay leases");
    launcher.start_new(tasks).await?;
    context.start_background(background);
    if tasks.is_empty() && !launcher.has_waiting() && context.assignor.shard == Shard::ALL {
        warn!(
            "sink: {} names no table to load yet. Tables appear in that topic once the source of this pipeline has run",
            context.cluster.topics.control().name
        );
    }
    context.run.status_store.status().ready = true;

    let is_ending = || context.run.once || context.wind_down.is_cancelled();
    let awaits_replays = || !context.wind_down.is_cancelled();
    let may_regroup = context.assignor.shard != Shard::ALL && context.pool.sql.spec().capabilities.enforces_constraints;
    let mut regroup = interval(REGROUP_EVERY);
    while !(is_ending() && tasks.is_empty()) || awaits_replays() && replays.covers_any(&launcher.targets)? {
        let keeps_groups = tokio::select! {
            () = context.finish.cancelled() => break,
            failure = context.kafka_failure() => return Err(failure),
            () = control.changed(), if !is_ending() => launcher.start_new(tasks).await?,
            () = checkpoints.changed(), if !is_ending() && launcher.heeds_unpublished() => {
                launcher.start_new(tasks).await?
            }
            _ = regroup.tick(), if may_regroup && !is_ending() => launcher.regroup().await?,
            ended = replays.one_ends(&launcher.targets), if awaits_replays() => return ended.map(|()| Next::Recover),
            Some(ended) = tasks.join_next() => {
                let ended = joined(ended)?;
                if matches!(ended, Ended::StopsAll(_)) && !context.run.once {
                    context.wind_down.cancel();
                }
                stops.extend(ended.error(&context.run));
                true
            }
        };
        if !keeps_groups {
            info!("sink: the groups have changed");
            return Ok(Next::Recover);
        }
    }
    stops.extend(launcher.unstarted().filter(|_| context.run.once));
    Ok(Next::Exit)
}

/// Reports as stopped each table that has a source checkpoint but no control event and no state.
///
/// The sink learns of tables from the control topic, so it would otherwise skip such a table in silence. A table
/// that has a state gets a task, which notices the missing control events itself.
async fn stop_unannounced(context: &Context, states: &States) -> Result<Vec<Error>> {
    let mut tables: BTreeSet<TableName> = context.checkpoints.with(|all| all.tables.keys().cloned().collect())?;
    let own = states.values().map(|stored| &stored.state);
    own.filter(|state| (&state.pipeline, &state.sink) == (&context.pipeline.name, &context.config.name))
        .for_each(|state| _ = tables.remove(&state.table));
    let unknown =
        || context.control.with(|log| tables.iter().filter(|table| !log.contains_key(table)).collect::<Vec<_>>());
    if !unknown()?.is_empty() {
        context.control.catch_up().await?;
    }
    let selected = context.pipeline.tables.select_for_sink(unknown()?).into_keys();
    let stop = |table: TableName| {
        let topic = context.cluster.topics.control().name;
        let stop =
            Error::table(format!("{table} stopped: {topic} lacks its control events. {}", table.reload_advice()));
        context.report_stop(&table, &stop);
        stop
    };
    Ok(selected
        .filter(|table| context.groups.ownership(&context.assignor, table) == Ownership::Serve)
        .map(stop)
        .collect())
}
