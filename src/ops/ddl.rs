//! `tailrace ddl list`, `apply` and `skip`: shows the schema changes at which tables are held, and settles them.
//!
//! A decision is written to the commands topic, so it takes effect whether the source or sink is running now or
//! starts later.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{binding, rollout, stored, table_argument};
use crate::{
    config::{Pipeline, Sink},
    kafka::{
        Cluster, checkpoints,
        checkpoints::Checkpoints,
        journal::{self, ControlLog},
        reader::Until,
    },
    model::{
        Error, Pattern, Result, TableName,
        checkpoint::Checkpoint,
        command::{Commands, Request},
        control::ControlEvent,
        rules,
    },
    sink::{
        assignment::{Assignments, Placement},
        new_target,
        schema_change::SchemaChange,
    },
    targets::{
        SessionPool,
        state::{ActualColumns, States, TableState},
        statements::Sql,
    },
};

/// The schema changes that hold a table now, or will once the sink reaches them.
struct PendingChanges {
    cluster: Arc<Cluster>,
    pool: Option<SessionPool>,
    log: ControlLog,
    checkpoints: Checkpoints,
    at_source: BTreeMap<TableName, Arc<ControlEvent>>,
    at_sink: BTreeMap<TableName, Vec<SinkChange>>,
}

/// A schema change that waits for a decision at the sink.
pub(super) struct SinkChange {
    event: Arc<ControlEvent>,
    /// The state that the sink has, or will have, just before the change.
    pub state: TableState,
    /// The sink has loaded every event before the change.
    reached: bool,
    pub report: String,
}

impl SinkChange {
    /// Whether someone has already altered the target to match. The sink then passes the change without a decision.
    pub fn is_done_by_hand(&self, sink: &Sink, sql: &Sql, actual: &ActualColumns) -> bool {
        SchemaChange::new(sink, &self.state, &self.event).is_some_and(|change| change.done_by_hand(sql, actual))
    }
}

/// The tables that the source holds at a schema change, each with the control event that announced it.
pub(super) fn held_at_source(
    pipeline: &Pipeline,
    stored: &Checkpoints,
    log: &ControlLog,
    commands: &Commands,
) -> BTreeMap<TableName, Arc<ControlEvent>> {
    let held = |checkpoint: &Checkpoint| {
        let table = &checkpoint.table;
        let hold = checkpoint.hold.as_ref().filter(|hold| !commands.released(table, checkpoint.stream, hold.epoch))?;
        // The rule that caused the hold may have been removed from the pipeline file since.
        let rules_hold =
            pipeline.source.as_ref().is_none_or(|it| rules::decide_all(&it.ddl, table, &hold.changes).holds());
        let event = log.get(table)?.iter().rfind(|event| event.epoch == hold.epoch).filter(|_| rules_hold)?;
        Some((table.clone(), event.clone()))
    };
    let of_tenants = stored.tenants().filter_map(|checkpoint| held(&checkpoint));
    let mut holds: Vec<_> = stored.tables.values().filter_map(held).chain(of_tenants).collect();
    // Databases can be held at different changes of one table, and the earliest is settled first.
    holds.sort_by_key(|(_, event)| Reverse(event.epoch));
    holds.into_iter().collect()
}

pub(super) fn report_hold(event: &ControlEvent) -> String {
    let known = event.ddl.as_ref().map_or(&*event.shape, |ddl| &ddl.before);
    let (report, table) = (event.report(known), event.table.argument());
    format!("{report}\n  The source is held here. To go on, run `tailrace ddl apply {table}`")
}

/// The changes that need a decision at the sink, in order for each table. It replays the control log from each stored
/// state, and supposes that an undecided change will be applied, so that later ones can be described too.
pub(super) async fn held_at_sink(
    pipeline: &Pipeline,
    sink: &Sink,
    sql: &Sql,
    states: States,
    log: &ControlLog,
    commands: &Commands,
) -> Result<BTreeMap<TableName, Vec<SinkChange>>> {
    let mut held = BTreeMap::<TableName, Vec<SinkChange>>::new();
    for assignment in Assignments::new(pipeline, sink, states).take_new(log) {
        let events = log.get(&assignment.table).map_or(&[][..], Vec::as_slice);
        let state = match assignment.placement {
            Ok(Placement::Existing(stored)) => Some(stored.state),
            Ok(Placement::New(target)) => {
                new_target::first_state(&pipeline.name, sink, target, &assignment.options, events)
            }
            Err(_) => None,
        };
        let Some(mut state) = state else { continue };
        let (stream, epoch) = (state.stream, state.epoch);
        // An event that the log omits changes nothing, except for a table that has skipped to it past a schema change.
        let skipped_to = state.skipped_to.filter(|to| *to > epoch).unwrap_or(0);
        let reached_ms = state.continuity.control.map(|reached| reached.ts_ms);
        let events = log.complete(&assignment.table, stream, skipped_to..=skipped_to, reached_ms).await?;
        for event in events.iter().filter(|event| event.stream == stream && event.epoch > epoch) {
            let Some(change) = SchemaChange::new(sink, &state, event) else {
                state.shape.clone_from(&event.shape);
                continue;
            };
            let applied = change.to_apply(commands).unwrap_or_else(|| {
                let reached = state.created
                    && event.epoch == epoch + 1
                    && state.offsets.iter().zip(&event.ends).all(|(offset, end)| offset >= end);
                let report = format!("{}\n{}", change.report(sql, &state.expected_columns()), change.how_to_settle());
                let pending = SinkChange { event: event.clone(), state: state.clone(), reached, report };
                held.entry(assignment.table.clone()).or_default().push(pending);
                change.changes.clone()
            });
            state = change.alteration(&applied).state;
        }
    }
    Ok(held)
}

impl PendingChanges {
    async fn find(pipeline: &Pipeline) -> Result<PendingChanges> {
        let cluster = Cluster::new(pipeline)?;
        let (log, commands, checkpoints) = tokio::try_join!(
            stored::control(pipeline, &cluster),
            stored::commands(&cluster),
            checkpoints::read(&cluster, Until::LastStableOffset)
        )?;
        let at_source = held_at_source(pipeline, &checkpoints, &log, &commands);
        let mut pending = PendingChanges { at_source, at_sink: BTreeMap::new(), pool: None, cluster, log, checkpoints };
        let Some(sink) = &pipeline.sink else { return Ok(pending) };

        // A decision applies to every sink of this name. So refuse a file that names another target than that sink's.
        binding::require_target(pipeline, &commands).await?;
        let pool = pending.pool.insert(SessionPool::new(&pipeline.name, sink)?);
        let states = pool.lease().await?.states().await?;
        pending.at_sink = held_at_sink(pipeline, sink, &pool.sql, states, &pending.log, &commands).await?;
        Ok(pending)
    }

    async fn close(self) {
        if let Some(pool) = self.pool {
            pool.close().await;
        }
    }
}

pub async fn list(pipeline: &Pipeline) -> Result<String> {
    let pending = PendingChanges::find(pipeline).await?;
    let at_source = pending.at_source.values().map(|event| report_hold(event));
    let reports: Vec<String> =
        at_source.chain(pending.at_sink.values().flatten().map(|change| change.report.clone())).collect();
    let rollouts = rollout::describe(&pending.cluster, &pending.checkpoints).await;
    pending.close().await;
    let waiting = if reports.is_empty() { vec!["No schema change is waiting.".to_owned()] } else { reports };
    Ok([waiting, rollouts?].concat().join("\n\n"))
}

/// Applies or skips the table's first pending change. Returns the text to print.
pub async fn settle(pipeline: &Pipeline, pattern: &Pattern, apply: bool) -> Result<String> {
    let pending = PendingChanges::find(pipeline).await?;
    let table = table_argument::resolve(pattern, pending.log.keys())?;
    let at_sink = pending.at_sink.get(table).map_or(&[][..], Vec::as_slice);
    let mut lines = Vec::new();
    if let (Some(first), Some(pool)) = (at_sink.first(), &pending.pool) {
        let (sink, ControlEvent { stream, epoch, .. }) = (pipeline.sink()?, &*first.event);
        // The target is altered here only if the sink has reached the change. Otherwise earlier events still need the
        // old columns, and the sink alters the target when it gets there.
        if let Some(change) = SchemaChange::new(sink, &first.state, &first.event).filter(|_| apply && first.reached) {
            let mut lease = pool.lease().await?;
            let actual = lease.describe(&first.state.target).await?.unwrap_or_default();
            for statement in change.alteration(&change.changes).statements(&pool.sql, &actual) {
                lease.execute(&statement).await?;
                crate::service::crash_point("sink.after_alter");
                lines.push(format!("Ran {statement};"));
            }
        }
        journal::send_command(
            &pending.cluster,
            table,
            Request::Settle { sink: sink.name.clone(), stream: *stream, epoch: *epoch, apply },
        )
        .await?;
        lines.push(format!(
            "{} {}. The sink resumes now if it is running, or else when it starts.",
            if apply { "Applied" } else { "Skipped" },
            first.event.headline(&first.state.shape)
        ));
        lines.extend(
            first
                .event
                .ddl
                .iter()
                .filter(|_| apply)
                .filter_map(|ddl| ddl.dba_statement.as_ref())
                .map(|statement| format!("If this has not been done yet, a DBA still has to run: {statement}")),
        );
        lines.extend((at_sink.len() > 1).then(|| {
            format!("{} more schema changes wait for this table: see `tailrace ddl list`.", at_sink.len() - 1)
        }));
    }
    if let Some(event) =
        pending.at_source.get(table).filter(|held| at_sink.first().is_none_or(|first| held.epoch <= first.event.epoch))
    {
        journal::send_command(&pending.cluster, table, Request::Release { stream: event.stream, epoch: event.epoch })
            .await?;
        lines.push(format!("The source resumes {table} now if it is running, or else when it starts."));
    }
    let outcome = if lines.is_empty() {
        Err(Error::process(format!("no schema change is waiting for {table}")))
    } else {
        Ok(lines.join("\n"))
    };
    pending.close().await;
    outcome
}
