//! Keeps one task running for each table that this process replicates, and drives the polls that they share.

mod capture_monitor;
mod catalog_watcher;
mod statistics;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use tokio::{sync::Notify, task::JoinSet};
use tracing::Instrument;

use self::{
    capture_monitor::CaptureMonitor,
    catalog_watcher::{CatalogWatcher, INSPECT_EVERY},
};
use super::{
    capture_job,
    context::Context,
    debezium::Notices,
    health,
    pace::Pause,
    poller::{PROBE_PAUSE_PER_TABLE, PollRequest, Subscription, TrackingPoller},
    preflight::mode,
    selection::{self, Listing},
    table::TaskState,
    task::{Ended, Task},
};
use crate::{
    config::TableOptions,
    model::{Error, Kind, Lsn, Result, TableName, checkpoint::Checkpoint, cursor::Anchor, sharding::Ownership},
    service::{Backoff, joined, now_ms},
    sqlserver::catalog,
};

/// The pause between polls of CDC while commits keep coming.
const BUSY_POLL: Duration = Duration::from_millis(20);
/// A database counts as quiet once CDC has captured nothing for this long.
const QUIET_AFTER: Duration = Duration::from_secs(2);
const LONGEST_QUIET_POLL: Duration = Duration::from_millis(500);

pub struct Supervisor {
    context: Arc<Context>,
    listing: Arc<Listing>,
    /// The checkpoints of tables that have no task yet.
    checkpoints: BTreeMap<TableName, Checkpoint>,
    /// Tables whose events the broker has refused. Their tasks only report that error.
    refused: BTreeMap<TableName, Error>,
    /// The tables that have a task.
    subscriptions: BTreeMap<TableName, Arc<Subscription>>,
    tracking_poller: TrackingPoller,
    catalog: CatalogWatcher,
    capture: CaptureMonitor,
    /// Some table may be read through CDC, so the capture job matters.
    uses_cdc: bool,
    /// The selected tables have been given their tasks.
    has_started: bool,
    /// Under `--once`, the time on the server's clock for which the run has waited for the capture job.
    awaited_until: i64,
    /// Under `--once`, the commit at which the tables are to end. The head is not polled while this is set.
    final_head: Option<Lsn>,
    /// The head when [`Supervisor::follow_commits`] was last called.
    followed_head: Option<Anchor>,
    head_moved_at: Instant,
    /// Asks for the database's statistics to be read ahead of their schedule.
    refresh_statistics: Arc<Notify>,
    /// For a tenant, the last [`Tenant::generations`](super::shared::Tenant::generations) that was acted on.
    generations: u64,
}

impl Supervisor {
    pub fn new(
        context: Arc<Context>,
        listing: Listing,
        checkpoints: BTreeMap<TableName, Checkpoint>,
        refused: BTreeMap<TableName, Error>,
    ) -> Self {
        Self {
            context,
            listing: listing.into(),
            checkpoints,
            refused,
            subscriptions: BTreeMap::new(),
            tracking_poller: TrackingPoller::default(),
            catalog: CatalogWatcher::new(),
            capture: CaptureMonitor::new(),
            uses_cdc: false,
            has_started: false,
            awaited_until: 0,
            final_head: None,
            followed_head: None,
            head_moved_at: Instant::now(),
            refresh_statistics: Arc::default(),
            generations: 0,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut tasks = JoinSet::new();
        let context = self.context.clone();
        // For all of many databases, their common supervisor watches this.
        let until_recovery = health::until_recovery_is_needed(&context.registry, &context.commands);
        let cdc = self.checkpoints.values().filter(|checkpoint| checkpoint.mode.is_cdc());
        let mut notices = Notices::new(&context, cdc.map(|checkpoint| checkpoint.cdc().position.from).min());
        let until_notices_fail = OptionFuture::from(notices.as_mut().map(|notices| Box::pin(notices.follow())));
        let mut outcome = tokio::select! {
            outcome = context.run.shutdown.run_until_cancelled(self.supervise(&mut tasks)) => outcome,
            Some(failure) = until_notices_fail => Some(Err(failure)),
            failure = until_recovery, if context.tenant.is_none() => Some(Err(failure)),
        };
        tasks.shutdown().await;
        if let Some(notices) = notices.as_mut().filter(|_| context.run.once && self.has_started) {
            let written = context.run.shutdown.run_until_cancelled(Box::pin(notices.catch_up())).await;
            outcome = outcome.map(|outcome| outcome.and(written.unwrap_or(Ok(()))));
        }
        // Without tasks, a report would say that no table streams, and sinks would load whatever there is.
        let reported = if self.has_started { context.report_now() } else { Ok(()) };
        outcome.unwrap_or(Ok(())).and(reported)
    }

    async fn supervise(&mut self, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        let context = self.context.clone();
        let mut stops = Vec::new();
        let selected = self.select();
        if context.run.once && !self.uses_cdc {
            self.uses_cdc = self.has_unlisted_cdc_table().await;
        }
        if context.run.once && self.uses_cdc {
            match capture_job::wait_until_current(&context).await {
                Ok(start) => self.awaited_until = start,
                // The changes that the job captured before it stopped are still worth publishing.
                Err(stall) if stall.kind == Kind::Process => stops.push(stall),
                Err(error) => return Err(error),
            }
        }
        self.poll_cdc(false).await?;
        let goal = context.run.once.then(|| context.cdc_poller.progress().head_lsn());
        self.start_tasks(tasks, selected, goal)?;
        context.run.status_store.status().database.polled_ms = Some(now_ms());
        context.run.status_store.status().ready = true;
        let _background = (!context.run.once).then(|| self.spawn_background_polls());

        let (mut backoff, mut commands) = (Backoff::new(&context.run), context.commands.clone());
        while !(context.run.once && tasks.is_empty()) {
            // If a connection has reached another database, end this run. Only a recovery can judge whether that is
            // still the pipeline's own.
            context.server.ensure_same_database()?;
            match self.poll(tasks).await {
                Ok(()) => {
                    backoff.succeeded();
                    context.report_if_due()?;
                }
                Err(error) => {
                    // If CDC has just been turned off, the server only says that some object is missing. That is no
                    // table's fault, so retry.
                    let error = if error.kind == Kind::Table { Error::retry(error) } else { error };
                    self.capture.check_soon();
                    context.run.status_store.status().service_error = Some(error.message.clone());
                    let is_outage = !error.is_blocked();
                    backoff.after(error).await?;
                    if is_outage {
                        context.reporter.note_outage();
                    }
                }
            }
            let mut next_poll = self.next_poll();
            self.follow_commits(next_poll).await;
            while !self.can_end_sooner() {
                let ended = tokio::select! {
                    biased;
                    ended = tasks.join_next() => ended,
                    () = tokio::time::sleep_until(next_poll) => None,
                    () = context.ending.changed() => continue,
                    // A `wait` must not sit out the long pauses of a quiet tenant, nor miss a table that it has gained.
                    () = commands.changed(), if context.tenant.is_some() && !context.run.once => {
                        self.catalog.inspect_soon();
                        (self.head_moved_at, next_poll) = (Instant::now(), tokio::time::Instant::now());
                        None
                    }
                };
                let Some(ended) = ended else { break };
                match joined(ended)? {
                    Ended::CaughtUp => {}
                    Ended::Stopped(stop) => stops.push(stop),
                    Ended::StopsAll(stop) if context.run.once => stops.push(stop),
                    Ended::StopsAll(stop) => return Err(stop),
                }
            }
            if !context.run.once {
                tokio::time::sleep_until(next_poll).await;
            } else if let Some(stall) = self.capture.stall.clone().filter(|_| !tasks.is_empty() && self.all_waiting()) {
                stops.retain(|stop| *stop != stall);
                stops.push(stall);
                break;
            }
        }
        statistics::refresh(&context).await;
        Error::combine(stops)
    }

    /// Whether a CDC table that is missing from the listing may still exist. The listing omits a table whose drop is
    /// uncommitted, and `--once` lists the tables only once.
    async fn has_unlisted_cdc_table(&self) -> bool {
        for (name, checkpoint) in &self.checkpoints {
            if checkpoint.mode.is_cdc() && !self.listing.contains_key(name) {
                let found = catalog::locate(&self.context.server, name, checkpoint.shape.object_id).await;
                if found.map_or_else(|error| error.is_blocked(), |found| found.iter().any(|entry| entry.has_cdc)) {
                    return true;
                }
            }
        }
        false
    }

    /// Whether every remaining task is waiting for the capture job.
    fn all_waiting(&self) -> bool {
        let mut states = self.subscriptions.values().map(|subscription| subscription.state());
        self.context.ending.lowest(&self.context.subscriptions).is_none()
            && states.all(|state| state.is_waiting || state.has_ended)
    }

    /// Whether the tables of a `--once` run are waiting only for the next poll to take them toward their end.
    fn can_end_sooner(&self) -> bool {
        let Context { ending, subscriptions, run, .. } = &*self.context;
        run.once && !ending.is_over() && ending.lowest(subscriptions).is_some_and(|it| Some(it) >= self.final_head)
    }

    async fn poll_cdc(&self, is_last: bool) -> Result<()> {
        let context = &self.context;
        let request =
            PollRequest { captured_until: self.capture.captured_until, assumed_until: self.awaited_until, is_last };
        match self.uses_cdc {
            true => context.cdc_poller.poll(&context.server, &context.clock, &context.subscriptions, request).await,
            false => Ok(()),
        }
    }

    /// Tenants poll at the same moments, so that the reports which follow share a Kafka transaction.
    fn next_poll(&self) -> tokio::time::Instant {
        let pause = self.poll_pause();
        let elapsed_ms = if self.context.tenant.is_some() { now_ms() as u128 % pause.as_millis().max(1) } else { 0 };
        tokio::time::Instant::now() + pause - Duration::from_millis(elapsed_ms as u64)
    }

    /// The pause before the next poll. Each poll visits every table, and many tables are probed only now and then, so
    /// a quiet database with many tables is polled less often.
    fn poll_pause(&self) -> Duration {
        let (config, run) = (&self.context.config, &self.context.run);
        let half_a_probe = PROBE_PAUSE_PER_TABLE * self.subscriptions.len() as u32 / 2;
        let is_quiet = !run.once
            && self.head_moved_at.elapsed() > QUIET_AFTER
            && self.followed_head == self.context.cdc_poller.progress().head;
        let longest = if is_quiet { LONGEST_QUIET_POLL.min(5 * config.poll_interval) } else { Duration::ZERO };
        let pause = if is_quiet { Pause::QUIET_POLL } else { Pause::BUSY_POLL };
        self.context.pace.of(pause, config.poll_interval.max(half_a_probe.min(longest)))
    }

    /// If there have been commits since the last call, polls CDC more often until the next poll. A user who has raised
    /// `poll_interval` wants fewer queries, and gets none of these.
    async fn follow_commits(&mut self, next_poll: tokio::time::Instant) {
        let head = self.context.cdc_poller.progress().head;
        let is_busy = std::mem::replace(&mut self.followed_head, head).is_some_and(|before| Some(before) != head);
        if is_busy {
            self.head_moved_at = Instant::now();
        }
        let is_slowed = self.context.pace.of(Pause::BUSY_POLL, BUSY_POLL) > BUSY_POLL;
        if !is_busy || self.context.run.once || is_slowed || self.context.config.poll_interval > 5 * BUSY_POLL {
            return;
        }
        while tokio::time::Instant::now() + BUSY_POLL * 3 / 2 < next_poll {
            tokio::time::sleep(BUSY_POLL).await;
            // The next poll meets the same error, and reports it.
            if self.poll_cdc(false).await.is_err() {
                break;
            }
        }
    }

    /// Polls CDC under `--once`, and takes the steps that [`super::ending`] describes.
    async fn poll_cdc_until_end(&mut self) -> Result<()> {
        let context = self.context.clone();
        let lowest = || context.ending.lowest(&context.subscriptions);
        let have_caught_up = lowest().is_some();
        if !have_caught_up || self.final_head.is_none() {
            self.final_head = None;
            self.poll_cdc(have_caught_up).await?;
            self.final_head = have_caught_up.then(|| context.cdc_poller.progress().head_lsn());
        }
        if self.final_head.is_some() && lowest() >= self.final_head {
            context.ending.release(&context.subscriptions);
        }
        Ok(())
    }

    async fn poll(&mut self, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        // If the catalog is due for inspection, put off the capture job's check to the next poll, so that no poll makes
        // more than two queries.
        let is_deferred = self.catalog.is_due(&self.context) && !self.context.run.once;
        let job_every = self.context.pace.of(Pause::INSPECTION, INSPECT_EVERY) * if is_deferred { 2 } else { 1 };
        self.wake_outdated_tables();
        if !self.context.run.once {
            if let Some(listing) = self.catalog.poll(&self.context, &self.listing).await? {
                self.apply_listing(listing, tasks)?;
            }
            // This comes after the listing is applied, so that no altered table skips past its statement.
            self.context.cdc_poller.timeline().inspected = self.catalog.inspected(&self.context);
        }
        if !self.uses_cdc {
            self.capture.stall = None;
        } else if self.capture.is_due(job_every) {
            let was_stalled = self.capture.stall.is_some();
            self.capture.check(&self.context).await?;
            if self.capture.stall.is_some() != was_stalled {
                // A stopped job keeps the transaction log from being truncated, which the statistics show.
                self.refresh_statistics.notify_one();
            }
        }
        // Fails if the reader of the commands topic has failed.
        self.context.commands.with(|_| ())?;
        match self.context.run.once {
            true => self.poll_cdc_until_end().await?,
            false => self.poll_cdc(false).await?,
        }
        self.tracking_poller.poll(&self.context.server, &self.context.database, &self.context.subscriptions).await?;
        let mut status = self.context.run.status_store.status();
        status.service_error =
            self.capture.stall.as_ref().or(self.catalog.failure.as_ref()).map(|it| it.message.clone());
        status.database.capture_stalled = self.capture.stall.is_some();
        // Without CDC, only a finished catalog inspection shows that the server is responding.
        if self.uses_cdc || !self.catalog.is_running() {
            status.database.polled_ms = Some(now_ms());
        }
        Ok(())
    }

    /// Wakes the tables that have to reload because of what has happened in another database.
    fn wake_outdated_tables(&mut self) {
        let Some(tenant) = &self.context.tenant else { return };
        if std::mem::replace(&mut self.generations, tenant.generations()) != self.generations {
            let outdated = self.subscriptions.iter().filter(|(table, _)| tenant.is_outdated(table));
            outdated.for_each(|(_, subscription)| subscription.mark_stale());
        }
    }

    /// Starts the slow polls, which run until the returned set is dropped.
    fn spawn_background_polls(&self) -> JoinSet<()> {
        let (context, mut polls) = (self.context.clone(), JoinSet::new());
        polls.spawn(async move { context.partition_poller.run(&context.server, &context.pace).await });
        polls.spawn(statistics::keep_refreshing(self.context.clone(), self.refresh_statistics.clone()));
        polls
    }

    fn apply_listing(&mut self, listing: Listing, tasks: &mut JoinSet<Result<Ended>>) -> Result<()> {
        if listing == *self.listing {
            return Ok(());
        }
        for (table, subscription) in &self.subscriptions {
            // A name that is missing from the listing counts as changed, since its task may be following the table
            // under a new name.
            if !listing.contains_key(table) || listing.get(table) != self.listing.get(table) {
                subscription.mark_stale();
            }
        }
        self.listing = listing.into();
        let selected = self.select();
        self.start_tasks(tasks, selected, None)
    }

    fn select(&mut self) -> BTreeMap<TableName, TableOptions> {
        let mut selected = selection::select_tables(
            &self.context.pipeline,
            &self.listing,
            self.checkpoints.keys().chain(self.subscriptions.keys()),
        );
        let left = selected.extract_if(.., |table, _| self.context.assignor.ownership(table) == Ownership::Leave);
        self.context.run.status_store.set_assigned_elsewhere(left.map(|(table, _)| table).collect());
        // A table that is missing from the listing may have been renamed, and still be followed.
        let may_use_cdc = |(name, options)| match self.listing.get(name) {
            Some(entry) => mode::wants_cdc(options) && entry.has_cdc,
            None => mode::wants_cdc(options) && self.listing.values().any(|entry| entry.has_cdc),
        };
        self.uses_cdc = selected.iter().any(may_use_cdc);
        selected
    }

    fn start_tasks(
        &mut self,
        tasks: &mut JoinSet<Result<Ended>>,
        selected: BTreeMap<TableName, TableOptions>,
        goal: Option<Lsn>,
    ) -> Result<()> {
        let mut new = Vec::new();
        for (name, options) in selected {
            if self.subscriptions.contains_key(&name) {
                continue;
            }
            let subscription = self.context.subscriptions.subscribe(name.clone());
            self.subscriptions.insert(name.clone(), subscription.clone());
            let (checkpoint, refused) = (self.checkpoints.remove(&name), self.refused.remove(&name));
            let refused =
                self.context.run.status_store.note_refusal(self.context.assignor.ownership(&name)).or(refused);
            let state = TaskState::new(self.context.clone(), name, options, subscription, goal);
            new.push((Box::new(Task::new(state, checkpoint)), refused));
        }
        // A sink must learn of a table from a report, no later than from its first control event.
        self.has_started = true;
        self.context.report_now()?;
        new.into_iter().for_each(|(task, refused)| _ = tasks.spawn(task.run(refused).in_current_span()));
        Ok(())
    }
}
