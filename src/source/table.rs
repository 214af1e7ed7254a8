//! A table under one description: the loop that alternates its stream and its snapshot.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    context::Context,
    encoder::Plan,
    task::{Interrupt, Task},
};
use crate::{
    kafka::{events::Events, publisher::Batch},
    model::{Error, Lsn, Result, checkpoint::Checkpoint, control::Reason},
    service::{State, board::SnapshotProgress},
    sqlserver::{
        capture::{self, CaptureInstance, DdlRecord},
        catalog::LiveTable,
        changes::Probe,
    },
};

/// An idle table's position must keep moving, or cleanup overtakes it and looks like loss.
const IDLE_CHECKPOINT: Duration = Duration::from_secs(5);

pub struct Table<'a> {
    pub task: &'a mut Task,
    pub context: Arc<Context>,
    pub live: LiveTable,
    /// Runs ahead of what was published only by a position with no changes before it.
    pub checkpoint: &'a mut Checkpoint,
    pub history: Vec<DdlRecord>,
    /// Capture has passed every DDL statement that shaped `live`, and all are published.
    pub settled: bool,
    /// The position has been checked against this description.
    pub verified: bool,
    pub plan: Option<Arc<Plan>>,
    /// When the position first ran ahead of the published one.
    pub unpublished_since: Option<Instant>,
    /// The epoch in which the capture instances were last looked after.
    pub instances_managed_at: i32,
}

impl<'a> Table<'a> {
    pub fn new(task: &'a mut Task, live: LiveTable, checkpoint: &'a mut Checkpoint) -> Self {
        let context = task.context.clone();
        Self {
            task,
            context,
            live,
            checkpoint,
            history: Vec::new(),
            settled: false,
            verified: false,
            plan: None,
            unpublished_since: None,
            instances_managed_at: 0,
        }
    }

    pub async fn follow(mut self) -> Result<(), Interrupt> {
        let outcome = self.keep_up().await;
        match outcome {
            // A table that changes under a statement fails it in many ways. The catalog tells the real one.
            Err(Interrupt::Failed(_) | Interrupt::BadRow(_)) if self.task.restart.is_none() => match self.guard().await
            {
                Err(cause @ (Interrupt::Stale | Interrupt::Gap(_))) => Err(cause),
                _ => outcome,
            },
            _ => outcome,
        }
    }

    async fn keep_up(&mut self) -> Result<(), Interrupt> {
        match self.task.restart {
            Some(reason) => self.restart(reason).await?,
            None => self.adopt_instance().await?,
        }
        loop {
            let requested = self.task.snapshot_requested(self.checkpoint)?;
            self.advance().await?;
            if requested {
                self.start_snapshot(Reason::Requested).await?;
            }
            self.manage_instances().await?;
            self.task.backoff.succeeded();
            self.show();

            if self.checkpoint.snapshot.is_some() && self.shape_is_current() {
                self.snapshot_round().await?;
                continue;
            }
            let caught_up = self.checkpoint.snapshot.is_none()
                && self.task.goal.is_some_and(|goal| self.checkpoint.position.from > goal);
            if self.unpublished_since.is_some_and(|since| caught_up || since.elapsed() >= IDLE_CHECKPOINT) {
                self.publish(Events::default()).await?;
            }
            if caught_up {
                return Ok(());
            }
            if let Some(interval) = self.task.options.interval.filter(|_| self.task.goal.is_none()) {
                tokio::time::sleep(interval).await;
            }
            self.task.rest(IDLE_CHECKPOINT).await;
        }
    }

    /// Streams up to the newest captured commit, with each schema change in its place.
    async fn advance(&mut self) -> Result<(), Interrupt> {
        loop {
            let probe = self
                .settled
                .then(|| Probe { instance: self.checkpoint.instance.clone(), direct: self.instance().direct });
            let quiet = {
                let mut news = self.task.watch.news();
                if news.stale {
                    return Err(Interrupt::Stale);
                }
                if news.probe != probe {
                    (news.probe, news.quiet) = (probe, None);
                }
                news.quiet
            };
            let position = self.checkpoint.position;
            if let Some((_, head)) =
                quiet.filter(|(since, _)| self.verified && position.after.is_none() && *since <= position.from)
            {
                self.pass(head.lsn, head);
                return Ok(());
            }

            let progress = self.context.poller.progress();
            let head = progress.head.ok_or(Interrupt::Stale)?;
            if self.settled {
                return self.stream(head.lsn, head).await;
            }
            // Read after the head, so the history holds every statement up to it.
            self.history = capture::ddl_history(&self.context.server, &self.checkpoint.instance).await?;
            self.follow_pipeline_file().await?;
            let barrier = self.next_barrier();
            self.stream(barrier.map_or(head.lsn, |barrier| barrier.lsn().previous().min(head.lsn)), head).await?;
            match barrier {
                Some(barrier) if self.checkpoint.position.from >= barrier.lsn() => self.cross(barrier).await?,
                None if self.history_is_complete(progress) => self.settle().await?,
                _ => return Ok(()),
            }
        }
    }

    pub fn instance(&self) -> &CaptureInstance {
        let ours = self.live.instances.iter().find(|instance| instance.id == self.checkpoint.instance);
        ours.or(self.live.instances.last()).expect("a followed table has an instance")
    }

    /// Nothing that was read may be published until this has passed after the read. A change table
    /// validates nothing: cleanup, a restore or an altered column all just give other rows.
    pub async fn guard(&mut self) -> Result<(), Interrupt> {
        let Checkpoint { instance, position, anchor, .. } = &*self.checkpoint;
        let footing = capture::footing(&self.context.server, instance, self.live.entry.object_id, anchor.lsn).await?;
        let min_lsn: Lsn =
            footing.min_lsn.filter(|_| footing.modified == Some(self.live.entry.modified)).ok_or(Interrupt::Stale)?;
        if min_lsn > position.from {
            return Err(Interrupt::Gap(format!(
                "the table is at {position}, but CDC keeps changes only from LSN {min_lsn}. Its retention has run out, or it was turned off and on"
            )));
        }
        if anchor.lsn >= min_lsn && footing.anchor_ticks != Some(anchor.local_ticks) {
            return Err(Interrupt::Gap(format!(
                "the commit at LSN {} is no longer in the log's history, so the database has been restored",
                anchor.lsn
            )));
        }
        self.verified = true;
        Ok(())
    }

    pub async fn publish(&mut self, events: Events) -> Result<()> {
        self.unpublished_since = None;
        self.context.publisher.publish(Batch { events, control: Vec::new(), checkpoint: self.checkpoint.clone() }).await
    }

    pub async fn plan(&mut self) -> Result<Arc<Plan>, Error> {
        if self.plan.is_none() {
            self.plan = Some(Arc::new(Plan::new(self.task, self.checkpoint).await?));
        }
        Ok(self.plan.clone().expect("just made"))
    }

    pub fn show(&self) {
        let snapshot = self.checkpoint.snapshot.as_ref().map(|snapshot| SnapshotProgress {
            rows: snapshot.rows,
            estimate: self.live.estimated_rows.max(snapshot.rows),
        });
        let detail = self.degradation();
        let state = match (&detail, snapshot) {
            (Some(_), _) => State::Degraded,
            (None, Some(_)) => State::Snapshot,
            (None, None) => State::Streaming,
        };
        self.context.run.board.update(&self.task.name, |status| {
            if let Some(warning) = detail.as_ref().filter(|_| status.detail != detail) {
                tracing::warn!("{warning}");
            }
            (status.state, status.detail, status.snapshot) = (state, detail, snapshot);
        });
    }
}
