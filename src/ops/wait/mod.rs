//! `tailrace wait`: returns once the target holds everything that SQL Server had committed when the command began.
//!
//! It needs only Kafka. It appends a [`Request::Wait`] to the commands topic. The source publishes all that has been
//! committed, and acknowledges the request in each table's checkpoint. The sink loads that, writes `TAILRACE.PROGRESS`,
//! and puts the request's offset in the table's status. The answer to a later request is as good, since it covers more.

mod databases;
mod survey;
mod ticket;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use self::{survey::Survey, ticket::Ticket};
use super::{
    databases::require_many,
    status::{self, overview::span, report::Reports},
    table_argument,
};
use crate::{
    config::Pipeline,
    kafka::{
        Cluster,
        journal::{self, Journal},
    },
    model::{
        Databases, Error, Kind, Pattern, Result, TableName,
        binding::sink_service,
        command::{Commands, Request},
    },
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A service that was started together with this command gets this long to publish its first status.
const STARTUP_GRACE: Duration = Duration::from_secs(10);

struct Waiter<'a> {
    pipeline: &'a Pipeline,
    cluster: Arc<Cluster>,
    /// The sink's name in the status topic.
    sink: String,
    pattern: Option<&'a Pattern>,
    databases: Databases,
    began: Instant,
    /// The tables that have answered. They are remembered, because a sink that restarts forgets its answers.
    answered: BTreeSet<TableName>,
    /// What the command is waiting for and why, a line for each reason. `None` until the topics have been read.
    outstanding: Option<String>,
}

pub async fn wait(
    pipeline: &Pipeline,
    pattern: Option<&Pattern>,
    databases: Databases,
    timeout: Duration,
) -> Result<String> {
    require_many(&databases, pipeline.source.is_none() || pipeline.has_many_databases())?;
    let sink = pipeline.sink_name().ok_or_else(|| {
        Error::usage("`wait` needs the sink's name, and this file gives none. Name the sink's file with -c FILE")
    })?;
    let mut waiter = Waiter {
        pipeline,
        cluster: Cluster::new(pipeline)?,
        sink: sink_service(sink),
        pattern,
        databases,
        began: Instant::now(),
        answered: BTreeSet::new(),
        outstanding: None,
    };
    let Ok(loaded) = tokio::time::timeout(timeout, waiter.run()).await else {
        return Err(Error::process(format!(
            "the target has not caught up in {}. See `tailrace status`, or raise --timeout. Still waiting for:\n{}",
            humantime::format_duration(timeout),
            waiter.outstanding.as_deref().unwrap_or("  Kafka, which has not answered yet")
        )));
    };
    let took = span(waiter.began.elapsed().as_secs_f64());
    Ok(format!("Everything that was committed before this command began is loaded: {} in {took}.", count(&loaded?)))
}

fn count(tables: &BTreeSet<TableName>) -> String {
    format!("{} table{}", tables.len(), if tables.len() == 1 { "" } else { "s" })
}

impl Waiter<'_> {
    /// Returns the tables that it has waited for.
    async fn run(&mut self) -> Result<BTreeSet<TableName>> {
        self.require_pipeline().await?;
        loop {
            match self.attempt().await {
                Err(error) if error.kind == Kind::Retry => {
                    warn!("{error} (trying again)");
                    self.outstanding = Some(format!("  Kafka: {error}"));
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Following a topic creates it, which must not happen for a misspelt pipeline name.
    async fn require_pipeline(&mut self) -> Result<()> {
        while self.cluster.partition_count(&self.cluster.topics.commands().name).await?.is_none() {
            let unknown = format!("no source or sink has run for the pipeline `{}`", self.pipeline.name);
            if self.began.elapsed() > STARTUP_GRACE {
                return Err(Error::process(format!("{unknown}. Check `name` in the file, or start `tailrace run`")));
            }
            self.outstanding = Some(format!("  every table: {unknown}"));
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Sends a request and watches for its answers. After a failure of Kafka the request may be gone, so each attempt
    /// sends its own.
    async fn attempt(&mut self) -> Result<BTreeSet<TableName>> {
        let (cluster, databases) = (self.cluster.clone(), self.databases.clone());
        let (commands, checkpoints, reports) =
            tokio::try_join!(journal::commands(&cluster), journal::checkpoints(&cluster), status::follow(&cluster))?;
        let survey = || {
            let processes = reports.with(|reports| reports.processes(Vec::new()))?;
            checkpoints
                .with(|published| commands.with(|commands| Survey::new(processes, published, commands, &databases)))?
        };
        tokio::select! {
            outcome = self.watch(&commands, &reports, survey) => outcome,
            failure = commands.clone().wait_until_stale() => Err(failure),
        }
    }

    async fn watch(
        &mut self,
        commands: &Journal<Commands>,
        reports: &Journal<Reports>,
        survey: impl Fn() -> Result<Survey>,
    ) -> Result<BTreeSet<TableName>> {
        // No request is sent for a pattern that matches nothing.
        while self.select(&survey()?)?.is_none() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let mut covered = survey()?.databases.published;
        let mut ticket = self.new_ticket(reports).await?;
        let (first_offset, mut is_sent, mut logged) = (ticket.offset, false, Instant::now());
        loop {
            let (began, survey) = (Instant::now(), survey()?);
            // A survey of many databases takes a while, so it gets at most a tenth of the time.
            let pause = LOOK_EVERY.max(began.elapsed() * 10);
            let unready = survey.databases.unready(first_offset);
            if unready.is_empty() && survey.databases.published != covered {
                // The sink may have answered before it knew of a database that has been found since.
                (covered, ticket, is_sent) =
                    (survey.databases.published.clone(), self.new_ticket(reports).await?, false);
                self.answered.clear();
            }
            let Some(tables) = self.select(&survey)? else {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            };
            self.collect_answers(&ticket, commands, reports)?;
            let pending = if unready.is_empty() { &tables - &self.answered } else { tables.clone() };
            if pending.is_empty() && unready.is_empty() {
                survey.databases.require_known(&self.databases)?;
                survey.require_no_rejected_rows(&self.sink, &tables)?;
                let nothing = || Error::process(format!("there is no table to wait for in {}", self.databases));
                return if tables.is_empty() { Err(nothing()) } else { Ok(tables) };
            }
            if !is_sent || commands.with(|commands| pending.iter().any(|it| ticket.is_ambiguous(it, commands)))? {
                let request = Request::Wait { tables: self.pattern.cloned() };
                journal::send_service_command_for(&self.cluster, self.databases.clone(), request).await?;
                commands.catch_up().await?;
            }
            if !std::mem::replace(&mut is_sent, true) {
                info!("waiting for the {} to load {}", self.sink, count(&pending));
            }
            let is_patient = self.began.elapsed() < STARTUP_GRACE;
            commands.with(|commands| survey.require_no_stop(&self.sink, &pending, commands, is_patient))??;
            let outstanding = match unready.is_empty() {
                true => survey.explain(&self.sink, &pending, ticket.offset),
                false => unready.join("\n"),
            };
            if logged.elapsed() >= LOG_EVERY {
                info!("still waiting for {}:\n{outstanding}", count(&pending));
                logged = Instant::now();
            }
            self.outstanding = Some(outstanding);
            tokio::time::sleep(pause).await;
        }
    }

    async fn new_ticket(&self, reports: &Journal<Reports>) -> Result<Ticket> {
        let earlier = reports.with(|reports| reports.answers(&self.sink).map(|(_, offset, _)| offset).collect())?;
        Ticket::new(&self.cluster, earlier).await
    }

    fn collect_answers(
        &mut self,
        ticket: &Ticket,
        commands: &Journal<Commands>,
        reports: &Journal<Reports>,
    ) -> Result<()> {
        let answers: Vec<(TableName, i64, bool)> = reports.with(|reports| {
            reports.answers(&self.sink).map(|(table, offset, is_narrow)| (table.clone(), offset, is_narrow)).collect()
        })?;
        commands.with(|commands| {
            let is_accepted = |(table, offset, is_narrow): &(TableName, i64, bool)| {
                ticket.accepts(*offset, commands)
                    && (!is_narrow || commands.waits(table).any(|wait| wait == (*offset, &self.databases)))
            };
            self.answered.extend(answers.into_iter().filter(is_accepted).map(|(table, ..)| table));
        })
    }

    /// The tables to wait for. Returns `None` if there are none, but a source that is starting may yet name some.
    fn select(&mut self, survey: &Survey) -> Result<Option<BTreeSet<TableName>>> {
        let known = survey.tables(&self.sink);
        let loaded: BTreeSet<TableName> = self.pipeline.tables.select_for_sink(&known).into_keys().collect();
        let selected = match self.pattern {
            _ if known.is_empty() => Err(Error::process(
                "there is no table to wait for, since the source of this pipeline has none. See `tailrace status`",
            )),
            Some(pattern) if !pattern.select(&loaded).is_empty() => table_argument::select(pattern, &loaded),
            Some(pattern) => table_argument::select(pattern, &known).and(Err(Error::process(format!(
                "this file's sink does not load {pattern}. Add it to [[tables]], or name another file with -c"
            )))),
            None if loaded.is_empty() => Err(Error::process(
                "there is no table to wait for, since this file's [[tables]] selects none that the source has",
            )),
            None => Ok(loaded),
        };
        match selected {
            Err(error) if !survey.is_source_running() && self.began.elapsed() < STARTUP_GRACE => {
                self.outstanding = Some(format!("  the source to start: {error}"));
                Ok(None)
            }
            // The databases that have the tables may be yet to be found.
            Err(error) if survey.databases.is_starting() => {
                self.outstanding = Some(format!("  the source to start on its databases: {error}"));
                Ok(None)
            }
            selected => Ok(Some(selected?.into_iter().filter(|table| survey.databases.has(table)).collect())),
        }
    }
}
