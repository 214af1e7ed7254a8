//! One table's task. It describes the table, replicates it for as long as that description holds, and decides what
//! follows each [`Interrupt`]: another attempt, a reload, or a stop.
//!
//! A future is as large as its largest step, and every table has one. So here and in the modes, a large step is boxed,
//! and takes memory only while it runs.

mod own_events;
mod partition_switch;
mod replication;
mod topic;
mod value_changes;

use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use self::replication::Replication;
use super::{
    capture_job,
    control_batch::{ControlBatch, publish_drop},
    interrupt::Interrupt,
    poller::Standing,
    preflight::{self, mode},
    selection::{self, withholding},
    table::{Table, TaskState},
};
use crate::{
    config::{OnGap, Start},
    model::{
        Error, Kind, Result,
        change::Change,
        checkpoint::{Checkpoint, Presence},
        control::Reason,
        cursor::Cursor,
        finding::refuse,
        format_for,
        rules::{self, Outcome},
    },
    service::{State, now_ms},
    source,
    sqlserver::catalog::{self, LiveTable, query},
};

/// A stopped table retries at intervals up to this long, since nothing notifies it of a new grant or a corrected row.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// How a task ended. Except under `--once`, only a DDL rule ends one.
pub enum Ended {
    CaughtUp,
    Stopped(Error),
    /// A DDL rule with the action STOP has matched, which ends the whole source.
    StopsAll(Error),
}

pub struct Task {
    state: TaskState,
    /// `None` until the table has published its first control event.
    checkpoint: Option<Checkpoint>,
}

impl Task {
    pub fn new(mut state: TaskState, mut checkpoint: Option<Checkpoint>) -> Self {
        checkpoint.iter_mut().for_each(|checkpoint| checkpoint.has_interval = state.has_interval());
        state.subscription.state().standing =
            checkpoint.as_ref().map_or(Standing::Unpublished, |checkpoint| Standing::of(checkpoint, false));
        state.context.run.status_store.open(&state.name, state.options.interval, checkpoint.as_ref());
        state.restart = checkpoint.as_ref().is_some_and(Checkpoint::owes_reload).then_some(Reason::Requested);
        Self { state, checkpoint }
    }

    /// Replicates the table until it ends. With `refused`, only reports that error and reads nothing.
    pub async fn run(mut self: Box<Self>, refused: Option<Error>) -> Result<Ended> {
        let (mut reported, mut pause) = (None, FIRST_RETRY_PAUSE);
        loop {
            let outcome = match &refused {
                Some(refusal) => Err(refusal.clone().into()),
                None => Box::pin(self.attempt()).await,
            };
            self.forget_refused_batch();
            self.state.subscription.stop_probing();
            self.state.context.ending.note(&self.state.subscription, None);
            let failure = match outcome {
                Ok(()) => return Ok(self.end(Ended::CaughtUp)),
                Err(Interrupt::Degraded(lack)) => return Ok(self.end(Ended::Stopped(lack.at(&self.state.name)))),
                Err(Interrupt::OnHold(state, detail)) => match Box::pin(self.hold(state, detail)).await {
                    Some(ended) => return Ok(self.end(ended)),
                    None => continue,
                },
                Err(interrupt) => match Box::pin(self.recover(interrupt)).await {
                    Ok(()) => continue,
                    Err(failure) => self.locate_failure(failure),
                },
            };
            if self.state.context.publisher.has_ended() {
                return Err(failure);
            }
            self.state.context.run.status_store.set_failed(&self.state.name, &failure);
            self.state.is_blocked = failure.is_blocked();
            if !matches!(failure.kind, Kind::Table | Kind::Drift) {
                self.state.subscription.state().standing.hinder();
                Box::pin(self.state.backoff.after(failure)).await?;
                continue;
            }
            self.state.subscription.state().standing.leave();
            if failure.kind == Kind::Drift && self.hold_outcome() == Some(Outcome::Stop) {
                return Ok(self.end(Ended::StopsAll(failure)));
            }
            if self.state.goal.is_some() {
                return Ok(self.end(Ended::Stopped(failure)));
            }
            if reported.replace(failure.clone()).as_ref() != Some(&failure) {
                error!("{failure}");
                pause = FIRST_RETRY_PAUSE;
            }
            Box::pin(self.await_change(pause)).await;
            pause = LONGEST_RETRY_PAUSE.min(pause * 2);
        }
    }

    /// Shows why the table is not being read, and waits for that to change. Under `--once` the task ends instead.
    async fn hold(&mut self, state: State, detail: String) -> Option<Ended> {
        self.state.subscription.state().standing.leave();
        let is_once = self.state.goal.is_some();
        self.state.context.run.status_store.update(&self.state.name, |status| {
            if status.state != state && !is_once {
                warn!("{detail}");
            }
            (status.state, status.detail) = (state, Some(detail.clone()));
            status.progress.behind_since_ms.get_or_insert_with(now_ms);
        });
        if is_once {
            return Some(Ended::Stopped(Error::table(detail)));
        }
        self.await_change(LONGEST_RETRY_PAUSE).await;
        None
    }

    /// Describes the table, checks it, and replicates it. Returns `Ok` only under `--once`, when the table has caught
    /// up or is gone.
    async fn attempt(&mut self) -> Result<(), Interrupt> {
        let Some(live) = Box::pin(self.prepare()).await? else { return Ok(()) };
        let checkpoint = self.checkpoint.as_mut().expect("it has just been prepared");
        let mut replication = Replication::new(Table::new(&mut self.state, *live, checkpoint));
        let outcome = replication.run().await;
        drop(replication);
        // A stream exists only from its first control event on, so a checkpoint from before that is discarded.
        self.checkpoint.take_if(|checkpoint| checkpoint.epoch == 0);
        outcome
    }

    /// Describes and checks the table, and gives it a checkpoint. Returns `None` if `--once` finds that it is gone.
    async fn prepare(&mut self) -> Result<Option<Box<LiveTable>>, Interrupt> {
        self.state.subscription.state().stale = false;
        self.state.check_not_paused()?;
        self.check_hold()?;
        let began = Instant::now();
        let Some(live) = self.find().await? else {
            self.state.context.run.status_store.set_state(&self.state.name, State::Dropped, None);
            self.state.subscription.state().standing =
                self.checkpoint.as_ref().map_or(Standing::Apart, |checkpoint| Standing::of(checkpoint, false));
            if self.state.goal.is_some() {
                return Ok(None);
            }
            self.await_change(LONGEST_RETRY_PAUSE).await;
            return Err(Interrupt::Stale);
        };
        if let Some(tenant) = &self.state.context.tenant {
            // A withheld name is no typo if another database has that column. This one may be on another version.
            let matched = tenant.withheld_names(&self.state.name);
            self.state.options.own_secrets.retain(|name| !matched.contains(&withholding::hashed(name)));
        }
        let entry = (&self.state.name, &self.state.options);
        withholding::refuse_leaks(&self.state.context, entry, self.checkpoint.as_ref(), &live, began).await?;
        self.choose_mode(&live).await?;
        if self.state.mode.is_cdc() && !self.capture_has_begun(&live) {
            let waiting =
                format!("{} is waiting for the capture job to start filling its capture instance", self.state.name);
            self.state.context.run.status_store.set_state(&self.state.name, State::Starting, Some(waiting));
            self.state.subscription.state().standing.hinder();
            self.state.wait_for_work(Duration::from_secs(5)).await;
            return Err(Interrupt::Stale);
        }

        let checkpoint = match self.checkpoint.clone() {
            Some(checkpoint) if self.state.topic_checked => checkpoint,
            Some(checkpoint) => {
                self.checkpoint.insert(Box::pin(topic::check(&mut self.state, checkpoint)).await?).clone()
            }
            None => self.first_checkpoint(&live).await?,
        };
        if checkpoint.shape.object_id != live.entry.object_id || checkpoint.settings_hash != self.state.settings_hash()
        {
            self.state.restart.get_or_insert(Reason::Backfill);
        }
        if let Some(cause) = checkpoint.gap.clone().filter(|_| self.state.restart.is_none()) {
            return Err(Interrupt::Gap(cause));
        }
        self.checkpoint = Some(checkpoint);
        Ok(Some(Box::new(live)))
    }

    /// Prepares the next attempt after an interrupt, or returns the error that stops or delays the table.
    async fn recover(&mut self, interrupt: Interrupt) -> Result<()> {
        let requested =
            self.checkpoint.as_ref().map_or(Ok(false), |checkpoint| self.state.snapshot_requested(checkpoint))?;
        if matches!(interrupt, Interrupt::Gap(_) | Interrupt::BadRow(_)) {
            self.state.subscription.state().standing.leave();
        }
        match interrupt {
            // More DDL may follow, so give the catalog a moment.
            Interrupt::Stale | Interrupt::OnHold(..) => tokio::time::sleep(Duration::from_millis(20)).await,
            Interrupt::Gap(_) | Interrupt::BadRow(_) if requested => {
                // The change that corrected a bad row still holds that row as its before image. Wait until that change
                // is captured, so that the reload starts after it.
                if self.state.mode.is_cdc() {
                    capture_job::wait_until_current(&self.state.context).await.map_err(Error::retry)?;
                }
                self.state.restart = Some(Reason::Requested);
            }
            Interrupt::Truncated => self.state.restart = Some(Reason::Truncate),
            Interrupt::Gap(cause) if self.state.options.on_gap == OnGap::Reload => {
                warn!("{}: a gap in the changes: {cause}. Reloading the table", self.state.name);
                self.state.restart = Some(Reason::Gap);
            }
            Interrupt::Gap(cause) => {
                self.store_gap(&cause).await?;
                let remedy = self.state.context.name_of(&self.state.name).reload_remedy();
                return Err(Error::table(format!("a gap in the changes: {cause}. To reload the table, {remedy}")));
            }
            Interrupt::BadRow(error) | Interrupt::Degraded(error) | Interrupt::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Takes a tenant back to its last published checkpoint, if the shared table has refused a later one.
    fn forget_refused_batch(&mut self) {
        let refusal = self.state.context.tenant.as_ref().and_then(|tenant| tenant.take_refusal(&self.state.name));
        if let Some(published) = refusal {
            self.checkpoint = published.map(|it| Checkpoint { has_interval: self.state.has_interval(), ..it });
        }
    }

    fn end(&self, ended: Ended) -> Ended {
        self.state.subscription.state().has_ended = true;
        ended
    }

    /// Prefixes the error with the table's name and, if it stops the table, its position.
    fn locate_failure(&self, failure: Error) -> Error {
        match (&self.checkpoint, failure.kind) {
            (Some(checkpoint), Kind::Table) => {
                failure.at(format!("{} stopped at {}", self.state.name, checkpoint.cursor))
            }
            (None, Kind::Table) => failure.at(format!("{} cannot start", self.state.name)),
            _ => failure.at(&self.state.name),
        }
    }

    /// Waits for the catalog to change or a command to come.
    async fn await_change(&mut self, at_most: Duration) {
        let stale = async {
            while !self.state.subscription.state().stale {
                self.state.subscription.woken().await;
            }
        };
        tokio::select! {
            () = stale => {}
            () = self.state.commands.changed() => {}
            () = tokio::time::sleep(at_most) => {}
        }
    }

    /// Stores the gap in the checkpoint, because its evidence can disappear, as when a restored database's LSNs grow
    /// past the position again.
    async fn store_gap(&mut self, cause: &str) -> Result<()> {
        let Some(checkpoint) = self.checkpoint.as_mut().filter(|checkpoint| checkpoint.gap.is_none()) else {
            return Ok(());
        };
        let mut batch = ControlBatch::new(checkpoint);
        batch.checkpoint.gap = Some(cause.to_owned());
        batch.publish(&self.state.context, checkpoint).await?;
        self.state.context.publisher.flush().await
    }

    fn hold_outcome(&self) -> Option<Outcome> {
        let hold = self.checkpoint.as_ref()?.hold.as_ref()?;
        rules::decide_all(&self.state.context.config.ddl, &self.state.name, &hold.changes).outcome
    }

    /// Fails while a DDL rule holds the table at a schema change that no operator has released.
    fn check_hold(&mut self) -> Result<()> {
        let held = self.hold_outcome().is_some();
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let Some(hold) = &checkpoint.hold else { return Ok(()) };
        if held
            && !self
                .state
                .commands
                .with(|commands| commands.released(&self.state.name, checkpoint.stream, hold.epoch))?
        {
            return Err(Error::drift(format!(
                "the source is held at the schema change {}, by its ddl rules. To go on, run:\n    tailrace ddl apply {}",
                Change::list(&hold.changes),
                self.state.name.argument()
            )));
        }
        checkpoint.hold = None;
        Ok(())
    }

    async fn choose_mode(&mut self, live: &LiveTable) -> Result<()> {
        let (context, so_far) = (&self.state.context, self.checkpoint.as_ref().map(|checkpoint| checkpoint.mode));
        let inspection =
            preflight::inspect(&context.server, &context.database, live.clone(), &self.state.options, so_far).await?;
        // Someone may be turning CDC or Change Tracking off and on again. So retry, and leave the resulting gap to the
        // usual rules.
        let waits = self.state.goal.is_none() && so_far.is_some_and(|mode| mode::is_turned_off(live, mode));
        refuse(&inspection.findings).map_err(|refusal| if waits { Error::retry(refusal) } else { refusal })?;
        // The sink could only stop the group for all databases.
        if let Some(mistake) = self.state.options.group_mistake(inspection.mode).filter(|_| context.tenant.is_some()) {
            return Err(Error::table(mistake));
        }
        (self.state.mode, self.state.has_masks) = (inspection.mode, inspection.has_masks);
        Ok(())
    }

    /// Whether the table has a capture instance to read. A new one has no start LSN until the capture job reaches it.
    fn capture_has_begun(&self, live: &LiveTable) -> bool {
        let ours =
            self.checkpoint.as_ref().filter(|_| self.state.restart.is_none()).map(|checkpoint| &checkpoint.cursor);
        let has_ours = matches!(ours, Some(Cursor::Cdc(cursor)) if live.instances.iter().any(|instance| instance.id == cursor.instance));
        let newest_begun = live.instances.last().is_some_and(|newest| newest.min_lsn.is_some());
        has_ours || newest_begun
    }

    /// Describes the table that this stream follows, even if it has been renamed. If that table is gone, publishes its
    /// drop, and describes any table that has taken its name.
    async fn find(&mut self) -> Result<Option<LiveTable>> {
        if self.state.options.query.is_some() {
            return preflight::describe(
                &self.state.context.server,
                query::entry(&self.state.name),
                &self.state.options,
            )
            .await
            .map(Some);
        }
        let object_id = self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.shape.object_id);
        let found = catalog::locate(&self.state.context.server, &self.state.name, object_id).await?;
        let named = found.iter().find(|entry| entry.name == self.state.name);
        let mut entry = named;
        if let Some(checkpoint) = self.checkpoint.as_mut().filter(|checkpoint| checkpoint.presence != Presence::Ended) {
            // The table is found by its object id. But after a `rebind` that id may be another database's, so then only
            // the name counts.
            entry = found.iter().find(|entry| entry.object_id == object_id);
            if checkpoint.owes_reload() {
                entry = named;
            }
            if entry.is_none() {
                warn!("{} has been dropped, or this login has lost its rights on it", self.state.name);
                checkpoint.presence = Presence::Ended;
                publish_drop(&self.state.context, checkpoint).await?;
                self.check_hold()?;
                entry = named;
            }
        }
        let Some(entry) = entry else { return Ok(None) };
        let mut live = preflight::describe(&self.state.context.server, entry.clone(), &self.state.options).await?;
        live.name_taken = named.is_some_and(|named| named.object_id != entry.object_id);
        Ok(Some(live))
    }

    /// Creates the topic and the checkpoint of a table that has never been published.
    async fn first_checkpoint(&mut self, live: &LiveTable) -> Result<Checkpoint> {
        let (context, instance) =
            (self.state.context.clone(), live.instances.last().filter(|_| self.state.mode.is_cdc()));
        let shape = selection::shape(live, self.state.mode, instance, &self.state.options, &[], &[])?;
        let (server, database) = (&context.server, &context.database);
        let findings =
            preflight::column_findings(server, database, live, self.state.mode, Some(&shape), &self.state.options)
                .await?;
        refuse(&findings)?;
        findings.iter().for_each(|note| warn!("{}: {note}", self.state.name));
        if self.state.options.start == Start::Now && self.state.goal.is_none() && self.state.mode.is_cdc() {
            capture_job::wait_until_current(&context).await.map_err(Error::retry)?;
        }
        let (name, options, is_tenant) = (&self.state.name, &self.state.options, context.tenant.is_some());
        let has_own_events = context.pipeline.debezium.as_ref().is_none_or(|debezium| debezium.own_events);
        let topic = match is_tenant {
            true => (String::new(), vec![0]),
            false if !has_own_events => (
                context.cluster.topics.data(&context.cluster.config, &context.label, name, options, false).name,
                Vec::new(),
            ),
            false => source::topic::create(&context.cluster, &context.label, name, options).await?,
        };
        let first = Checkpoint {
            format: format_for(is_tenant),
            settings_hash: self.state.settings_hash(),
            snapshot_ended_ms: now_ms(),
            binding: context.binding.clone(),
            key_charset: (options.start == Start::Snapshot).then(Default::default),
            has_interval: self.state.has_interval(),
            tenancy: is_tenant.then(Default::default),
            ..Checkpoint::new(context.label.clone(), name.clone(), topic, shape, self.state.mode)
        };
        if !is_tenant && has_own_events {
            source::topic::check_new(&context.cluster, options, &first).await?;
            info!("{name}: publishing to {}, by {}", first.topic, first.mode);
        }
        (self.state.restart, self.state.topic_checked) = (Some(Reason::First), true);
        Ok(first)
    }
}
