//! The loop that replicates one table: poll for changes, serve requests, read a snapshot round, sleep.
//!
//! All of these take turns in one task. Snapshots and repairs rely on that: no change is published while they read.

use std::time::Duration;

use tracing::warn;

use super::{own_events, partition_switch, value_changes};
use crate::{
    config::Start,
    kafka::publisher::Events,
    model::{
        Result,
        checkpoint::{Presence, Withheld},
        control::Reason,
    },
    service::State,
    source::{
        control_batch::{Audience, ControlBatch},
        debezium, epochs,
        interrupt::Interrupt,
        modes::ModeReader,
        repair::{self, RepairQueue},
        selection::withholding,
        snapshot,
        table::Table,
    },
};

/// A mode whose read is due asks for no pause at all.
const SHORTEST_PAUSE_FOR_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_FOR_WINDOW: Duration = Duration::from_secs(5);

pub struct Replication<'a> {
    table: Table<'a>,
    mode: ModeReader,
    repairs: RepairQueue,
}

impl<'a> Replication<'a> {
    pub fn new(table: Table<'a>) -> Self {
        // A restart moves the checkpoint to the newly chosen mode before anything is read.
        let mode = if table.task.restart.is_some() { table.task.mode } else { table.checkpoint.mode };
        Self { mode: ModeReader::new(mode, &table.task.options), table, repairs: RepairQueue::default() }
    }

    /// Returns `Ok` only under `--once`, when the table has caught up.
    pub async fn run(&mut self) -> Result<(), Interrupt> {
        let outcome = self.replicate().await;
        match outcome {
            // DDL or a restore during a read can fail it with almost any error. Validation finds the real cause.
            Err(Interrupt::Failed(_) | Interrupt::BadRow(_)) if self.table.task.restart.is_none() => {
                match Box::pin(self.mode.validate(&mut self.table)).await {
                    Err(cause @ (Interrupt::Stale | Interrupt::Gap(_))) => Err(cause),
                    _ => outcome,
                }
            }
            _ => outcome,
        }
    }

    /// Each step is boxed, so that a table takes no memory for any of them while it sleeps.
    async fn replicate(&mut self) -> Result<(), Interrupt> {
        Box::pin(self.open()).await?;
        let mut had_caught_up = false;
        loop {
            self.table.task.check_not_paused()?;
            let pause = Box::pin(self.poll()).await?;
            if self.table.awaited_window.is_some() {
                Box::pin(self.await_window(pause)).await?;
                continue;
            }
            let caught_up = self.has_caught_up();
            let Self { table, mode, .. } = self;
            let (context, is_cdc) = (table.context.clone(), table.checkpoint.mode.is_cdc());
            let reached = table.checkpoint.cut().lsn.filter(|_| caught_up);
            context.ending.note(&table.task.subscription, reached);
            if table.checkpoint.snapshot.is_some() && table.shape_is_current() {
                debezium::reload::delete_outdated_keys(table).await?;
                snapshot::run_round(table, mode).await?;
                continue;
            }
            // The other modes apply `interval` themselves. CDC is woken by every change, so its interval is kept here,
            // but not while a sink waits to learn from which commit the snapshot is consistent.
            let keeps_interval = is_cdc && table.task.has_interval() && table.checkpoint.consistent_from().is_some();
            let ends = caught_up && (!is_cdc || context.ending.is_over());
            let is_urgent = ends || keeps_interval || caught_up && !had_caught_up;
            had_caught_up = caught_up;
            let idle = match table.has_fresh_events && table.dirty_since().is_some() {
                true => context.subscriptions.idle_checkpoint(),
                false => context.idle_checkpoint(),
            };
            if table.dirty_since().is_some_and(|since| is_urgent || since.elapsed() >= idle) {
                Box::pin(table.publish(Events::default())).await?;
            }
            if ends {
                Box::pin(mode.finish(table)).await?;
                return table
                    .checkpoint
                    .rejected
                    .error(&table.task.name)
                    .map_or(Ok(()), |it| Err(Interrupt::Degraded(it)));
            }
            if let Some(interval) = table.task.options.interval.filter(|_| keeps_interval) {
                Box::pin(repair::sleep_unless_requested(table, interval)).await?;
            }
            if context.tenant.is_some() {
                table.release_plan();
            }
            table.sleep(pause.min(idle)).await;
        }
    }

    /// Sleeps between two polls, while a read waits for `snapshot_window`. `--once` does not wait for that, and ends
    /// when it has published the changes.
    async fn await_window(&mut self, pause: Duration) -> Result<(), Interrupt> {
        let Self { table, mode, .. } = self;
        let ends = table.task.goal.is_some_and(|goal| mode.has_reached(table, goal));
        if table.dirty_since().is_some_and(|since| ends || since.elapsed() >= table.context.idle_checkpoint()) {
            table.publish(Events::default()).await?;
        }
        if let Some(detail) = table.awaited_window.clone().filter(|_| ends) {
            return Err(Interrupt::OnHold(State::Waiting, detail));
        }
        table.sleep(pause.clamp(SHORTEST_PAUSE_FOR_WINDOW, LONGEST_PAUSE_FOR_WINDOW)).await;
        Ok(())
    }

    /// Whether `--once` has nothing left to do for the table, but to end at the same commit as the others.
    fn has_caught_up(&self) -> bool {
        let Self { table, mode, repairs } = self;
        table.checkpoint.snapshot.is_none()
            && !repairs.is_pending()
            && table.task.goal.is_some_and(|goal| mode.has_reached(table, goal))
    }

    /// Brings the checkpoint in line with the table's description and the pipeline file.
    async fn open(&mut self) -> Result<(), Interrupt> {
        let Self { table, mode, .. } = self;
        let entry = (&table.task.name, &table.task.options);
        if withholding::is_stricter_under_new_name(&table.context.pipeline, entry, &table.live) {
            // The rename ends this stream at once, before it can publish what the new name withholds.
            epochs::publish_rename(table, table.live.entry.name.clone()).await?;
        }
        Box::pin(debezium::topic::open(table)).await?;
        match table.task.restart {
            Some(reason) => restart(table, mode, reason).await?,
            None => {
                if table.checkpoint.presence == Presence::Ended {
                    table.checkpoint.presence = Presence::Present;
                }
                mode.resume(table).await?;
            }
        }
        Box::pin(own_events::follow_pipeline_file(table)).await?;
        if table.context.pipeline.debezium.is_none() && table.checkpoint.debezium.take().is_some() {
            table.publish(Events::default()).await?;
        }
        if debezium::reload::changes_keys(table, table.checkpoint) {
            warn!("{}: the settings under [debezium] give its rows other keys. Reloading the table", table.task.name);
            epochs::start_snapshot(table, Reason::Backfill).await?;
        }
        value_changes::reload_if_changed(table, mode).await?;
        let withheld = withheld_record(table).await?;
        if withheld != table.checkpoint.withheld {
            table.checkpoint.withheld = withheld;
            table.publish(Events::default()).await?;
        }
        Ok(())
    }

    /// Publishes new changes, and does whatever has to follow them. Returns how long the table may sleep.
    async fn poll(&mut self) -> Result<Duration, Interrupt> {
        let Self { table, mode, repairs } = self;
        table.awaited_window = None;
        let requested = table.task.snapshot_requested(table.checkpoint)?;
        repairs.accept(table, mode).await?;
        let read_until_ms = table.context.run.status_store.begin_read(&table.task.name, table.checkpoint.mode);
        let pause = mode.poll(table).await?;
        if requested && table.task.snapshot_requested(table.checkpoint)? && table.may_read_all("reload").await? {
            epochs::start_snapshot(table, Reason::Requested).await?;
        }
        let pause = pause.min(partition_switch::check(table, mode).await?);
        let pause = pause.min(mode.reload_if_due(table).await?).min(repairs.serve(table, mode).await?);
        if table.checkpoint.snapshot.as_ref().is_some_and(|snapshot| !snapshot.ranges.is_empty()) {
            table.may_read_all("snapshot").await?;
        } else if table.checkpoint.snapshot.is_some() {
            table.awaited_window = None;
        }
        table.checkpoint.read_until_ms = Some(read_until_ms);
        if table.checkpoint.mode.is_cdc() {
            table.note_position().await?;
        }
        let status_store = &table.context.run.status_store;
        status_store.end_read(&table.task.name, table.checkpoint.snapshot.as_ref().and(Some(read_until_ms)));
        // A successful poll does not show that a blocked snapshot can go on. Only its next rows do.
        if !std::mem::take(&mut table.task.is_blocked) || table.checkpoint.snapshot.is_none() {
            table.task.backoff.succeeded();
            table.report_status();
        }
        Ok(pause)
    }
}

/// Starts the table from a new position, usually with a snapshot. The position is fixed first, so every change that
/// the snapshot misses is streamed later.
async fn restart(table: &mut Table<'_>, mode: &mut ModeReader, reason: Reason) -> Result<(), Interrupt> {
    let start = if reason == Reason::First { table.task.options.start } else { Start::Snapshot };
    table.withdraw()?;
    let mut batch = ControlBatch::new(table.checkpoint);
    let checkpoint = &mut batch.checkpoint;
    (checkpoint.mode, checkpoint.settings_hash) = (table.task.mode, table.task.settings_hash());
    (checkpoint.gap, checkpoint.value_dependencies) = (None, Some(value_changes::dependencies(table).await?));
    checkpoint.withheld = withheld_record(table).await?;
    if table.live.entry.name == table.task.name {
        checkpoint.presence = Presence::Present;
    }
    if start != Start::Snapshot {
        batch.audience = Audience::Nobody;
    }
    let takeover = Box::pin(debezium::takeover::begin(table, &mut batch)).await?;
    let shape = mode.start(table, &mut batch.checkpoint, takeover.after.map_or(start, Start::After)).await?;
    Box::pin(takeover.check_keys(table, &mut batch.checkpoint, &shape)).await?;
    epochs::change_shape(table, batch, shape, None, Some(reason)).await
}

async fn withheld_record(table: &Table<'_>) -> Result<Withheld> {
    let entry = (&table.task.name, &table.task.options);
    withholding::record(&table.context.server, entry, &table.live, table.checkpoint).await
}
