//! One table's task: finds the table, hands it to [`Table`] for as long as its description holds,
//! and decides what follows each failure.

use std::{sync::Arc, time::Duration};

use rdkafka::Offset;
use tracing::{error, info, warn};

use super::{
    announcement::{announce_drop, announce_partitions},
    capture_job,
    context::Context,
    poller::Watch,
    selection,
    table::Table,
};
use crate::{
    config::{OnGap, Start, TableOptions},
    kafka::journal::Journal,
    model::{
        Error, FORMAT, Kind, Lsn, Result, TableName,
        checkpoint::{Checkpoint, Position, Presence},
        command::Commands,
        control::{Change, Reason},
        rules::{self, Outcome},
    },
    service::{Backoff, State},
    sqlserver::{
        capture,
        catalog::{self, LiveTable},
    },
};

/// A stopped table looks again now and then, since a grant or a mended row tells us nothing.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

pub enum Ended {
    CaughtUp,
    Stopped(Error),
    /// A DDL rule says STOP.
    StopsAll(Error),
}

/// Why reading broke off.
pub enum Interrupt {
    /// The table must be described again.
    Stale,
    /// Changes have been lost before we read them.
    Gap(String),
    /// A row cannot be published, and reading it again will not help.
    BadRow(Error),
    Failed(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Interrupt::Failed(error)
    }
}

pub struct Task {
    pub context: Arc<Context>,
    pub name: TableName,
    pub options: TableOptions,
    pub watch: Arc<Watch>,
    pub commands: Journal<Commands>,
    /// Under `--once`, the commit to reach.
    pub goal: Option<Lsn>,
    pub backoff: Backoff,
    /// The last one handed to the publisher.
    checkpoint: Option<Checkpoint>,
    /// The position is of no use, and the table must be read anew.
    pub restart: Option<Reason>,
    topic_checked: bool,
}

impl Task {
    pub fn new(
        context: Arc<Context>,
        name: TableName,
        options: TableOptions,
        watch: Arc<Watch>,
        goal: Option<Lsn>,
        checkpoint: Option<Checkpoint>,
    ) -> Self {
        let (commands, backoff) = (context.commands.clone(), Backoff::new(&context.run));
        context.run.board.update(&name, |status| {
            status.state = State::Starting;
            status.position = checkpoint.as_ref().map(|checkpoint| checkpoint.position.to_string()).unwrap_or_default();
        });
        Self { context, name, options, watch, commands, goal, backoff, checkpoint, restart: None, topic_checked: false }
    }

    pub async fn run(mut self, refused: Option<Error>) -> Result<Ended> {
        let mut reported = None;
        loop {
            let outcome = match &refused {
                Some(refusal) => Err(refusal.clone().into()),
                None => Box::pin(self.attempt()).await,
            };
            self.watch.news().probe = None;
            let failure = match outcome {
                Ok(()) => return Ok(self.end(Ended::CaughtUp)),
                Err(interrupt) => match self.recover(interrupt).await {
                    Ok(()) => continue,
                    Err(failure) => self.locate_failure(failure),
                },
            };
            if self.context.publisher.has_ended() {
                return Err(failure);
            }
            self.context.run.board.set_failed(&self.name, &failure);
            if !matches!(failure.kind, Kind::Table | Kind::Drift) {
                self.backoff.after(failure).await?;
                continue;
            }
            if failure.kind == Kind::Drift && self.hold_outcome() == Some(Outcome::Stop) {
                return Ok(self.end(Ended::StopsAll(failure)));
            }
            if self.goal.is_some() {
                return Ok(self.end(Ended::Stopped(failure)));
            }
            if reported.replace(failure.clone()).as_ref() != Some(&failure) {
                error!("{failure}");
            }
            self.await_change(LOOK_AGAIN).await;
        }
    }

    fn end(&self, ended: Ended) -> Ended {
        self.watch.news().resting = true;
        ended
    }

    fn locate_failure(&self, failure: Error) -> Error {
        match (&self.checkpoint, failure.kind) {
            (Some(checkpoint), Kind::Table) => failure.at(format!("{} stopped at {}", self.name, checkpoint.position)),
            (None, Kind::Table) => failure.at(format!("{} cannot start", self.name)),
            _ => failure.at(&self.name),
        }
    }

    /// Waits for the catalog to change or a command to come.
    async fn await_change(&mut self, at_most: Duration) {
        let stale = async {
            while !self.watch.news().stale {
                self.watch.woken().await;
            }
        };
        tokio::select! {
            () = stale => {}
            () = self.commands.changed() => {}
            () = tokio::time::sleep(at_most) => {}
        }
    }

    /// Waits for the poller to have news, a command to come, or the time to pass.
    pub async fn rest(&mut self, at_most: Duration) {
        self.watch.news().resting = true;
        tokio::select! {
            () = self.watch.woken() => {}
            () = self.commands.changed() => {}
            () = tokio::time::sleep(at_most) => {}
        }
        self.watch.news().resting = false;
    }

    pub fn snapshot_requested(&self, checkpoint: &Checkpoint) -> Result<bool> {
        self.commands.with(|commands| commands.wants_snapshot(&self.name, checkpoint.next_command))
    }

    pub fn reload_remedy(&self) -> String {
        format!("run `tailrace snapshot {}`", self.name.argument())
    }

    async fn recover(&mut self, interrupt: Interrupt) -> Result<()> {
        let requested = self.checkpoint.as_ref().map_or(Ok(false), |checkpoint| self.snapshot_requested(checkpoint))?;
        match interrupt {
            // The catalog may still be on the move.
            Interrupt::Stale => tokio::time::sleep(Duration::from_millis(20)).await,
            Interrupt::Gap(_) | Interrupt::BadRow(_) if requested => {
                // The change that mended a bad row holds it too, as its before image.
                capture_job::pass_now(&self.context).await.map_err(Error::retry)?;
                self.restart = Some(Reason::Requested);
            }
            Interrupt::Gap(cause) if self.options.on_gap == OnGap::Reload => {
                warn!("{}: a gap in the changes: {cause}. Reloading the table", self.name);
                self.restart = Some(Reason::Gap);
            }
            Interrupt::Gap(cause) => {
                return Err(Error::table(format!(
                    "a gap in the changes: {cause}. To reload the table, {}",
                    self.reload_remedy()
                )));
            }
            Interrupt::BadRow(error) | Interrupt::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn hold_outcome(&self) -> Option<Outcome> {
        let hold = self.checkpoint.as_ref()?.hold.as_ref()?;
        rules::decide_all(&self.context.config.ddl, &self.name, &hold.changes).outcome
    }

    fn check_hold(&mut self) -> Result<()> {
        let held = self.hold_outcome().is_some();
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let Some(hold) = &checkpoint.hold else { return Ok(()) };
        if held && !self.commands.with(|commands| commands.released(&self.name, checkpoint.stream, hold.epoch))? {
            return Err(Error::drift(format!(
                "the source is held at the schema change {}, by its ddl rules. To go on, run `tailrace ddl apply {}`",
                Change::list(&hold.changes),
                self.name.argument()
            )));
        }
        checkpoint.hold = None;
        Ok(())
    }

    /// Returns only under `--once`, when the table has caught up.
    async fn attempt(&mut self) -> Result<(), Interrupt> {
        self.watch.news().stale = false;
        self.check_hold()?;
        let Some(live) = self.find().await? else {
            self.context.run.board.set_state(&self.name, State::Dropped, None);
            if self.goal.is_some() {
                return Ok(());
            }
            self.await_change(LOOK_AGAIN).await;
            return Err(Interrupt::Stale);
        };
        let Some(newest) = live.instances.last() else {
            let off = catalog::database(&self.context.server)
                .await
                .err()
                .unwrap_or_else(|| live.entry.no_capture(&self.context.config.user));
            // Someone may be turning CDC off and on, which a reload will mend.
            let waits = self.checkpoint.is_some() && self.goal.is_none();
            return Err(if waits { Error::retry(off) } else { Error::table(off) }.into());
        };
        let is_ours =
            |id| self.restart.is_none() && self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.instance == id);
        let usable = newest.min_lsn.is_some() || live.instances.iter().any(|instance| is_ours(instance.id.clone()));
        if !usable || self.context.poller.progress().head.is_none() {
            let waiting = format!("{} waits for the capture job to reach its capture instance", self.name);
            self.context.run.board.set_state(&self.name, State::Starting, Some(waiting));
            self.rest(Duration::from_secs(5)).await;
            return Err(Interrupt::Stale);
        }

        let mut checkpoint = match self.checkpoint.clone() {
            Some(checkpoint) => self.check_topic(checkpoint).await?,
            None => self.first_checkpoint(&live).await?,
        };
        if checkpoint.shape.object_id != live.entry.object_id {
            self.restart.get_or_insert(Reason::Backfill);
        }
        let outcome = Table::new(self, live, &mut checkpoint).follow().await;
        // Until its first control event, a stream does not exist.
        self.checkpoint = Some(checkpoint).filter(|checkpoint| checkpoint.epoch > 0);
        outcome
    }

    /// The table that this stream follows, wherever a rename has put it, or else the one that has
    /// taken its name. Publishes the drop of one that is gone.
    async fn find(&mut self) -> Result<Option<LiveTable>> {
        let object_id = self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.shape.object_id);
        let found = catalog::locate(&self.context.server, &self.name, object_id).await?;
        let named = found.iter().find(|entry| entry.name == self.name);
        let mut entry = named;
        if let Some(checkpoint) = self.checkpoint.as_mut().filter(|checkpoint| checkpoint.presence != Presence::Ended) {
            entry = found.iter().find(|entry| entry.object_id == object_id);
            if entry.is_none() {
                warn!("{} has been dropped, or this login has lost its rights on it", self.name);
                checkpoint.presence = Presence::Ended;
                announce_drop(&self.context, checkpoint).await?;
                self.check_hold()?;
                entry = named;
            }
        }
        let Some(entry) = entry else { return Ok(None) };
        let mut live = catalog::describe(&self.context.server, entry.clone()).await?;
        live.name_taken = named.is_some_and(|named| named.object_id != entry.object_id);
        Ok(Some(live))
    }

    async fn first_checkpoint(&mut self, live: &LiveTable) -> Result<Checkpoint> {
        let (context, instance) = (self.context.clone(), live.instances.last().expect("the table has an instance"));
        let shape = selection::shape(live, instance, &self.options, &[], &[])?;
        selection::report_omissions(live, &shape, &self.options);
        if self.options.start == Start::Now && self.goal.is_none() {
            capture_job::pass_now(&context).await.map_err(Error::retry)?;
        }
        let (anchor, _) = capture::head(&context.server, None).await?;
        let anchor = anchor.ok_or_else(|| Error::retry("the capture job has not run yet"))?;
        let (topic, ends) = self.make_topic().await?;
        info!("{}: publishing to {topic}", self.name);
        self.restart = Some(Reason::First);
        self.topic_checked = true;
        Ok(Checkpoint {
            format: FORMAT,
            database: context.database.clone(),
            table: self.name.clone(),
            topic,
            stream: fastrand::i64(1..1 << 53),
            epoch: 0,
            next_seq: 1,
            ends,
            shape,
            instance: instance.id.clone(),
            position: Position::at(anchor.lsn),
            anchor,
            ddl_lsn: Lsn::ZERO,
            snapshot: None,
            next_command: 0,
            presence: Presence::Present,
            hold: None,
            retired_instance: None,
        })
    }

    async fn make_topic(&self) -> Result<(String, Vec<i64>)> {
        let cluster = &self.context.cluster;
        let named = |force_suffix| {
            cluster.topics.data(&cluster.config, &self.context.database, &self.name, &self.options, force_suffix)
        };
        let (topic, partitions) = match cluster.try_ensure(&named(false)).await? {
            Some(partitions) => (named(false).name, partitions),
            None => (named(true).name, cluster.ensure(&named(true)).await?),
        };
        let ends = cluster.offsets(&topic, partitions, Offset::End).await?;
        Ok((topic, ends))
    }

    /// Makes sure that the topic is still the one that the checkpoint describes.
    async fn check_topic(&mut self, mut checkpoint: Checkpoint) -> Result<Checkpoint> {
        if self.topic_checked {
            return Ok(checkpoint);
        }
        let cluster = &self.context.cluster;
        let ends = match cluster.partition_count(&checkpoint.topic).await? {
            Some(partitions) => cluster.offsets(&checkpoint.topic, partitions, Offset::End).await?,
            None => Vec::new(),
        };
        if ends.len() >= checkpoint.ends.len() && ends.iter().zip(&checkpoint.ends).all(|(now, then)| now >= then) {
            if ends.len() > checkpoint.ends.len() {
                checkpoint.ends.extend(&ends[checkpoint.ends.len()..]);
                announce_partitions(&self.context, &mut checkpoint).await?;
            }
        } else if self.snapshot_requested(&checkpoint)? {
            (checkpoint.topic, checkpoint.ends) = self.make_topic().await?;
            checkpoint.stream = fastrand::i64(1..1 << 53);
            self.restart = Some(Reason::Requested);
        } else {
            return Err(Error::table(format!(
                "its topic {} has been deleted or made again, and has lost events. To fill it anew, {}",
                checkpoint.topic,
                self.reload_remedy()
            )));
        }
        self.topic_checked = true;
        self.checkpoint = Some(checkpoint.clone());
        Ok(checkpoint)
    }
}
