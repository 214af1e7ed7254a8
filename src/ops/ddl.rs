//! `tailrace ddl list`, `apply` and `skip`: shows the schema changes at which tables are held, and settles them.
//!
//! A decision is written to the commands topic, so it takes effect whether the source or sink is running now or
//! starts later.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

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
        control::{ControlEvent, pending_dba_statement, section},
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

const NONE_WAITING: &str = "No schema change is waiting.";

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
    /// The same without the statement for the DBA.
    short_report: String,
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

fn dba_statement<'a>(log: &'a ControlLog, event: &ControlEvent) -> Option<&'a str> {
    pending_dba_statement(log.get(&event.table)?, &event.database)
}

pub(super) fn report_hold(event: &ControlEvent) -> String {
    let known = event.ddl.as_ref().map_or(&*event.shape, |ddl| &ddl.before);
    let (report, table) = (event.report(known), event.table.argument());
    format!("{report}\n  The source is held here. To go on, run:\n    tailrace ddl apply {table}")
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
                let [report, short_report] = [dba_statement(log, event), None].map(|statement| {
                    format!("{}\n{}", change.report(sql, &state.expected_columns(), statement), change.how_to_settle())
                });
                let pending = SinkChange { event: event.clone(), state: state.clone(), reached, report, short_report };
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

    async fn settle(
        &self,
        pipeline: &Pipeline,
        table: &TableName,
        Decision { apply, all }: Decision,
        print: &impl Fn(&str),
    ) -> Result<()> {
        let at_sink = self.at_sink.get(table).map_or(&[][..], Vec::as_slice);
        let (settled, left) = at_sink.split_at(if all { at_sink.len() } else { at_sink.len().min(1) });
        for change in settled {
            self.settle_at_sink(pipeline.sink()?, change, apply, print).await?;
        }
        if !left.is_empty() {
            print(&format!("{} more schema changes wait for this table: see `tailrace ddl list`.", left.len()));
        }
        let is_next = |held: &&Arc<ControlEvent>| at_sink.first().is_none_or(|first| held.epoch <= first.event.epoch);
        if let Some(event) = self.at_source.get(table).filter(|held| all || is_next(held)) {
            let release = Request::Release { stream: event.stream, epoch: event.epoch };
            journal::send_command(&self.cluster, table, release).await?;
            print(&format!("The source resumes {table} now if it is running, or else when it starts."));
        }
        Ok(())
    }

    async fn settle_at_sink(
        &self,
        sink: &Sink,
        waiting: &SinkChange,
        apply: bool,
        print: &impl Fn(&str),
    ) -> Result<()> {
        let (SinkChange { event, state, reached, .. }, pool) =
            (waiting, self.pool.as_ref().expect("a sink has a pool"));
        // The target is altered here only if the sink has reached the change. Otherwise earlier events still need the
        // old columns, and the sink alters the target when it gets there.
        if let Some(change) = SchemaChange::new(sink, state, event).filter(|_| apply && *reached) {
            let mut lease = pool.lease().await?;
            let actual = lease.describe(&state.target).await?.unwrap_or_default();
            for statement in change.alteration(&change.changes).statements(&pool.sql, &actual) {
                lease.execute(&statement).await?;
                crate::service::crash_point("sink.after_alter");
                print(&format!("Ran {statement};"));
            }
        }
        let request = Request::Settle { sink: sink.name.clone(), stream: event.stream, epoch: event.epoch, apply };
        journal::send_command(&self.cluster, &event.table, request).await?;
        print(&format!(
            "{} {}. The sink resumes now if it is running, or else when it starts.",
            if apply { "Applied" } else { "Skipped" },
            event.headline(&state.shape)
        ));
        Ok(())
    }

    /// The statements that give these tables the capture instances that they lack, as one script.
    fn dba_script<'a>(&self, tables: impl Iterator<Item = &'a TableName>) -> Option<String> {
        let last_events = tables.filter_map(|table| self.log.get(table)?.iter().rfind(|event| event.ddl.is_some()));
        let pending: Vec<_> = last_events.filter_map(|last| Some((last, dba_statement(&self.log, last)?))).collect();
        let (first, _) = pending.first()?;
        let mut script = "CDC does not capture the new columns yet.".to_owned();
        match first.shared {
            Some(_) => section(&mut script, "For the DBA's script for all databases, run", ["tailrace check --sql"]),
            None => {
                let title = format!("Unless that is done, have a DBA run this in {}", first.database);
                section(&mut script, &title, pending.iter().map(|(_, statement)| statement));
            }
        }
        Some(script)
    }

    async fn close(self) {
        if let Some(pool) = self.pool {
            pool.close().await;
        }
    }
}

pub async fn list(pipeline: &Pipeline) -> Result<String> {
    let pending = PendingChanges::find(pipeline).await?;
    let mut parts: Vec<String> = pending.at_source.values().map(|event| report_hold(event)).collect();
    let at_sink: Vec<&SinkChange> = pending.at_sink.values().flatten().collect();
    match parts.len() + at_sink.len() {
        0 => parts.push(NONE_WAITING.to_owned()),
        1 => parts.extend(at_sink.iter().map(|change| change.report.clone())),
        count => {
            parts.extend(at_sink.iter().map(|change| change.short_report.clone()));
            parts.extend(pending.dba_script(pending.log.keys()));
            parts.push(format!("To apply all {count} changes, run:\n    tailrace ddl apply --all"));
        }
    }
    let rollouts = rollout::describe(&pending.cluster, &pending.checkpoints).await;
    pending.close().await;
    Ok([parts, rollouts?].concat().join("\n\n"))
}

/// Which changes to settle, and how.
#[derive(Clone, Copy)]
pub struct Decision {
    pub apply: bool,
    /// Every waiting change of a table, and not only its first.
    pub all: bool,
}

/// Settles the changes of the tables that `pattern` matches, or of all tables. Prints what it does as it goes, since a
/// failure at one table does not keep it from the others.
pub async fn settle(
    pipeline: &Pipeline,
    pattern: Option<&Pattern>,
    decision: Decision,
    print: impl Fn(&str),
) -> Result<()> {
    let pending = PendingChanges::find(pipeline).await?;
    let mut tables: BTreeSet<TableName> = pending.at_sink.keys().chain(pending.at_source.keys()).cloned().collect();
    let mut problems = Vec::new();
    if let Some(pattern) = pattern {
        let chosen = table_argument::select(pattern, &pending.log.keys().cloned().collect())?;
        tables.retain(|table| chosen.contains(table));
        if tables.is_empty() && !decision.all {
            let name = pattern.exact().and(chosen.first()).map_or(pattern.to_string(), TableName::to_string);
            problems.push(Error::process(format!("no schema change is waiting for {name}")));
        }
    }
    if tables.is_empty() && decision.all {
        print(NONE_WAITING);
    }
    for table in &tables {
        problems.extend(pending.settle(pipeline, table, decision, &print).await.err().map(|error| error.at(table)));
    }
    pending.dba_script(tables.iter().filter(|_| decision.apply)).inspect(|script| print(script));
    pending.close().await;
    Error::combine(problems)
}
