//! Keeps one task running for each table that the pipeline file selects, and polls for them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use tracing::{info, warn};

use super::{
    capture_job,
    context::Context,
    poller::Watch,
    task::{Ended, Task},
};
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, reader::Until},
    model::{Error, Kind, Lsn, Result, TableName, checkpoint::Checkpoint, error::did_you_mean},
    service::{Backoff, joined},
    sqlserver::{
        capture,
        catalog::{self, Entry},
    },
};

const INSPECT_EVERY: Duration = Duration::from_secs(1);
/// For changes that the fingerprint cannot show to this login.
const LIST_EVERY: Duration = Duration::from_secs(60);

type Listing = BTreeMap<TableName, Entry>;

pub struct Discovery {
    context: Arc<Context>,
    listing: Listing,
    /// Those that no task has taken yet.
    checkpoints: BTreeMap<TableName, Checkpoint>,
    refused: BTreeMap<TableName, Error>,
    watches: BTreeMap<TableName, Arc<Watch>>,
    fingerprint: Option<(i32, Option<i32>)>,
    started: Instant,
    listed: Instant,
    inspected: Option<Instant>,
    captured_until: i64,
    stall: Option<Error>,
}

/// Refuses, before anything moves, a table that the file names but that was never there to read.
pub async fn check_names(pipeline: &Pipeline, cluster: &Arc<Cluster>, listing: &Listing) -> Result<()> {
    let user = &pipeline.source()?.user;
    let mut problems = Vec::new();
    let mut found_any = false;
    for pattern in pipeline.tables.patterns() {
        let found = pattern.select(listing.keys());
        found_any |= !found.is_empty();
        match (pattern.exact(), found.first().map(|name| &listing[*name])) {
            (Some(_), Some(entry)) if entry.instances.is_empty() => {
                problems.push((pattern, entry.no_capture(user).at(&entry.name)))
            }
            (_, Some(_)) => {}
            (exact, None) => {
                let hint = did_you_mean(&pattern.to_string(), listing.keys().map(TableName::to_string));
                let missing = format!("{pattern}: no such table, or the login {user} has no right on it.{hint}");
                match exact {
                    Some(_) => problems.push((pattern, Error::process(missing))),
                    None => warn!("{missing}"),
                }
            }
        }
    }
    if problems.is_empty() && found_any {
        return Ok(());
    }
    let known = checkpoints::read(cluster, Until::Committed).await?.tables;
    problems.retain(|(pattern, _)| !known.keys().any(|table| pattern.matches(table)));
    Error::gather(problems.into_iter().map(|(_, problem)| problem))?;
    match found_any || !known.is_empty() {
        true => Ok(()),
        false => Err(Error::process("no table matches [[tables]]")),
    }
}

impl Discovery {
    pub fn new(
        context: Arc<Context>,
        listing: Listing,
        checkpoints: BTreeMap<TableName, Checkpoint>,
        refused: BTreeMap<TableName, Error>,
    ) -> Self {
        let now = Instant::now();
        Self {
            context,
            listing,
            checkpoints,
            refused,
            watches: BTreeMap::new(),
            fingerprint: None,
            started: now,
            listed: now,
            inspected: None,
            captured_until: 0,
            stall: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut tasks = JoinSet::new();
        let shutdown = self.context.run.shutdown.clone();
        let outcome = shutdown.run_until_cancelled(self.supervise(&mut tasks)).await;
        tasks.shutdown().await;
        outcome.unwrap_or(Ok(()))
    }

    async fn supervise(&mut self, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        let context = self.context.clone();
        let mut stops = Vec::new();
        if context.run.once {
            match capture_job::pass_now(&context).await {
                Ok(start) => self.captured_until = start,
                // What was captured before it stopped is still worth publishing.
                Err(stall) if stall.kind == Kind::Process => stops.push(stall),
                Err(error) => return Err(error),
            }
        }
        context.poller.poll(&context.server, self.captured_until).await?;
        let goal = context.run.once.then(|| context.poller.progress().head.map_or(Lsn::ZERO, |head| head.lsn));
        self.start_tasks(tasks, goal);
        context.run.board.status().ready = true;

        let mut backoff = Backoff::new(&context.run);
        while !(context.run.once && tasks.is_empty()) {
            match self.poll(tasks).await {
                Ok(()) => backoff.succeeded(),
                Err(error) => {
                    let error = self.name_cause(error).await;
                    context.run.board.status().trouble = Some(error.message.clone());
                    backoff.after(error).await?;
                }
            }
            let next_poll = tokio::time::Instant::now() + context.config.poll_interval;
            while let Ok(Some(ended)) = tokio::time::timeout_at(next_poll, tasks.join_next()).await {
                match joined(ended)? {
                    Ended::CaughtUp => {}
                    Ended::Stopped(stop) => stops.push(stop),
                    Ended::StopsAll(stop) if context.run.once => stops.push(stop),
                    Ended::StopsAll(stop) => return Err(stop),
                }
            }
            if !context.run.once {
                tokio::time::sleep_until(next_poll).await;
            } else if let Some(stall) = self.stall.clone().filter(|_| !tasks.is_empty() && self.all_waiting()) {
                stops.retain(|stop| *stop != stall);
                stops.push(stall);
                break;
            }
        }
        Error::gather(stops)
    }

    /// Whether the tables that are left can do nothing until capture moves.
    fn all_waiting(&self) -> bool {
        self.watches.values().all(|watch| watch.news().resting)
    }

    async fn poll(&mut self, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        if self.inspected.is_none_or(|at| at.elapsed() >= INSPECT_EVERY) {
            self.inspect_job().await?;
            if !self.context.run.once {
                self.inspect_catalog(tasks).await?;
            }
            self.inspected = Some(Instant::now());
        }
        self.context.commands.with(|_| ())?;
        self.context.poller.poll(&self.context.server, self.captured_until).await?;
        self.context.run.board.status().trouble = self.stall.as_ref().map(|stall| stall.message.clone());
        Ok(())
    }

    async fn inspect_job(&mut self) -> Result<()> {
        let activity = capture::job_activity(&self.context.server).await?;
        self.captured_until =
            activity.scans.and_then(|scans| scans.last_empty).unwrap_or(0).max(self.captured_until).min(activity.now);
        let stall = capture_job::stalled(&self.context, &activity, self.context.poller.progress().head, self.started);
        match (&self.stall, &stall) {
            (None, Some(stall)) => warn!("{stall}"),
            (Some(_), None) => info!("source: the capture job runs again"),
            _ => {}
        }
        self.stall = stall;
        Ok(())
    }

    async fn inspect_catalog(&mut self, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        let fingerprint = Some(catalog::fingerprint(&self.context.server).await?);
        if fingerprint == self.fingerprint && self.listed.elapsed() < LIST_EVERY {
            return Ok(());
        }
        let listing = catalog::list(&self.context.server).await?;
        (self.fingerprint, self.listed) = (fingerprint, Instant::now());
        if listing != self.listing {
            for (table, watch) in &self.watches {
                // A task may be following a table that has another name now.
                if !listing.contains_key(table) || listing.get(table) != self.listing.get(table) {
                    watch.mark_stale();
                }
            }
            self.listing = listing;
            self.start_tasks(tasks, None);
        }
        Ok(())
    }

    /// With CDC off, the server only says that some object is missing.
    async fn name_cause(&self, error: Error) -> Error {
        match error.kind {
            Kind::Table => Error::retry(catalog::database(&self.context.server).await.err().unwrap_or(error)),
            _ => error,
        }
    }

    fn start_tasks(&mut self, tasks: &mut JoinSet<Result<Ended>>, goal: Option<Lsn>) {
        let known: BTreeSet<&TableName> =
            self.listing.keys().chain(self.checkpoints.keys()).chain(self.watches.keys()).collect();
        for (name, options) in self.context.pipeline.tables.select(known.iter().copied()) {
            if self.watches.contains_key(&name) {
                continue;
            }
            let watch = self.context.poller.watch();
            self.watches.insert(name.clone(), watch.clone());
            let (checkpoint, refused) = (self.checkpoints.remove(&name), self.refused.remove(&name));
            tasks.spawn(Task::new(self.context.clone(), name, options, watch, goal, checkpoint).run(refused));
        }
    }
}
