//! One table's task: commits its batches, epoch by epoch.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tracing::{error, info, warn};

use super::{
    Context,
    assignment::Assignment,
    drift,
    intake::{Cut, Inlet},
};
use crate::{
    config::TableOptions,
    kafka::journal::{ControlLog, Journal},
    metrics,
    model::{Error, Kind, Result, command::Commands},
    service::{Run, State, blocking},
    target::{
        Lease,
        state::{Actual, Stored, TableState},
        statements::Effect,
    },
};

/// A control event is committed no later than the events after it, so it is never this far behind.
const CONTROL_EVENT_OVERDUE: Duration = Duration::from_secs(120);

pub enum Ended {
    Done,
    Stopped(Error),
    /// A DDL rule says STOP.
    StopsAll(Error),
}

impl Ended {
    /// What the exit code must show. A service has reported its stopped tables as they stopped.
    pub fn error(self, run: &Run) -> Option<Error> {
        match self {
            Ended::StopsAll(error) => Some(error),
            Ended::Stopped(error) if run.once => Some(error),
            _ => None,
        }
    }
}

pub struct Table {
    pub context: Arc<Context>,
    pub options: TableOptions,
    pub control: Journal<ControlLog>,
    pub commands: Journal<Commands>,
    pub stored: Stored,
    /// Ahead of `stored` by control events that changed nothing in the target.
    pub state: TableState,
    pub inlet: Option<Arc<Inlet>>,
    /// Under `--once` or after a STOP, the epoch and the offsets to reach.
    pub goal: Option<(i32, Vec<i64>)>,
}

impl Table {
    pub async fn run(context: Arc<Context>, assignment: Assignment) -> Result<Ended> {
        let Assignment { table: name, options, placement } = assignment;
        let board = &context.run.board;
        board.set_state(&name, State::Starting, None);
        let stop = |failure: Error| {
            let failure = if failure.kind == Kind::Table { failure.at(format!("{name} stopped")) } else { failure };
            board.set_failed(&name, &failure);
            if !context.run.once {
                error!("{failure}");
            }
            Ended::Stopped(failure)
        };
        let stored = match super::recovery::open(&context, &name, &options, placement).await {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(Ended::Done),
            Err(failure) if failure.kind == Kind::Table => return Ok(stop(failure)),
            Err(failure) => return Err(failure.at(&name)),
        };
        let (control, commands, state) = (context.control.clone(), context.commands.clone(), stored.state.clone());
        let mut table =
            Table { context: context.clone(), options, control, commands, stored, state, inlet: None, goal: None };
        loop {
            let outcome = Box::pin(table.follow()).await;
            let had_consumer = table.inlet.take().inspect(|inlet| context.feed.leave(inlet)).is_some();
            let failure = match outcome {
                Err(failure) if matches!(failure.kind, Kind::Table | Kind::Drift) => failure,
                other => return other.map_err(|failure| failure.at(&name)),
            };
            if failure.kind == Kind::Drift {
                return Ok(stop(failure));
            }
            let mut reload = table.later_reload()?;
            if reload.is_none() {
                let ended = stop(failure.clone());
                while reload.is_none() {
                    if context.run.once
                        || context.wind_down.run_until_cancelled(table.control.changed()).await.is_none()
                    {
                        return Ok(ended);
                    }
                    reload = table.later_reload()?;
                }
            }
            warn!("{name}: skipping ahead to its reload, which clears this: {failure}");
            match table.skip_to(&reload.expect("just found")).await {
                // The consumer remembers the partitions that it has had, and where it was in them.
                Ok(()) if had_consumer => return Err(Error::retry(format!("{name}: starting again from its reload"))),
                Ok(()) => {}
                Err(failure) if failure.kind == Kind::Table => return Ok(stop(failure)),
                Err(failure) => return Err(failure.at(&name)),
            }
        }
    }

    async fn follow(&mut self) -> Result<Ended> {
        let context = self.context.clone();
        self.check_write_mode(None)?;
        self.check_topic().await?;
        let interval = context.config.flush_interval;
        let next_flush =
            || context.started + interval * (context.started.elapsed().div_duration_f64(interval) as u32 + 1);
        let mut flush_at = next_flush();
        loop {
            if self.goal.is_none() && context.wind_down.is_cancelled() && !context.finish.is_cancelled() {
                self.check_topic().await?;
            }
            let (offsets, fault, flush_wanted, held_since) = match &self.inlet {
                Some(inlet) => {
                    let intake = inlet.intake();
                    (intake.offsets.clone(), intake.fault.clone(), intake.flush_wanted, intake.held_since)
                }
                None => (self.state.offsets.clone(), None, false, None),
            };
            let reached = |ends: &[i64]| offsets.iter().zip(ends).all(|(offset, end)| offset >= end);
            if let Some(fault) = fault {
                self.commit(&[]).await?;
                return Err(fault);
            }
            let next = self.next_event()?;
            if let Some(event) = next.as_ref().filter(|event| reached(&event.ends) && !context.finish.is_cancelled()) {
                match self.cross(event).await? {
                    Some(ended) => return Ok(ended),
                    None => continue,
                }
            }
            if self.inlet.is_none() && !context.finish.is_cancelled() {
                self.attach().await?;
            }
            let done = context.finish.is_cancelled()
                || self.goal.as_ref().is_some_and(|(epoch, ends)| {
                    self.state.epoch >= *epoch && ends.len() <= offsets.len() && reached(ends)
                });
            if done || flush_wanted || Instant::now() >= flush_at {
                self.commit(&[]).await?;
                flush_at = next_flush();
            }
            if done {
                return Ok(Ended::Done);
            }
            if next.is_none() && held_since.is_some_and(|since| since.elapsed() > CONTROL_EVENT_OVERDUE) {
                return Err(self.lost_control_events());
            }
            let inlet = self.inlet.clone().expect("attached above");
            tokio::select! {
                () = inlet.wake.notified() => {}
                () = self.control.changed() => {}
                () = context.finish.cancelled() => {}
                () = context.wind_down.cancelled(), if self.goal.is_none() => {}
                () = tokio::time::sleep_until(flush_at) => {}
            }
        }
    }

    /// Starts consuming, once the target is known to be fit for it.
    async fn attach(&mut self) -> Result<()> {
        let context = self.context.clone();
        let mut lease = context.warehouse.lease().await?;
        let actual = self.describe(&mut lease).await?;
        for column in self.state.adopt(&actual) {
            warn!(
                "{}: now loading {column}, which was added by hand. To fill it for older rows, {}",
                self.state.table,
                self.reload_remedy()
            );
        }
        self.check_target(&actual)?;
        let inlet = Inlet::new(&self.state, self.options.error_allowance, context.feed.buffered.clone())?;
        context.feed.follow(&inlet);
        self.inlet = Some(inlet);
        self.show(0);
        Ok(())
    }

    /// Makes the table the first time. After that, a missing one has lost its rows.
    pub async fn describe(&mut self, lease: &mut Lease<'_>) -> Result<Actual> {
        if !self.state.created {
            lease.create_table(&self.state).await?;
            self.state.created = true;
        }
        lease.describe(&self.state.target).await?.ok_or_else(|| {
            let target = self.context.warehouse.sql.table(&self.state.target);
            Error::table(format!(
                "its target {target} has been dropped, or the role may no longer see it. To build it anew, {}",
                self.reload_remedy()
            ))
        })
    }

    fn check_target(&self, actual: &Actual) -> Result<()> {
        drift::target_report(&self.state, &self.context.warehouse.sql, actual)
            .map_or(Ok(()), |report| Err(Error::drift(report)))
    }

    pub fn reload_remedy(&self) -> String {
        format!("run `tailrace snapshot {}`", self.state.table.argument())
    }

    /// Commits the batch so far with the state. Sends nothing when there is nothing new.
    pub async fn commit(&mut self, effects: &[Effect]) -> Result<()> {
        let moved = self.inlet.as_ref().is_some_and(|inlet| inlet.intake().offsets != self.state.offsets);
        if !moved && effects.is_empty() && self.state == self.stored.state {
            return Ok(());
        }
        // The batch goes on growing while it waits for a session.
        let context = self.context.clone();
        let mut lease = context.warehouse.lease().await?;
        let mut next = self.state.clone();
        let (mut staged, mut events, mut _memory) = (None, 0, None);
        if let Some(Cut { batch, offsets, mut dead_letters, memory }) =
            self.inlet.as_ref().map(|inlet| inlet.intake().cut())
        {
            (next.offsets, events, _memory) = (offsets, batch.events, Some(memory));
            if events > 0 {
                let actual = self.describe(&mut lease).await?;
                self.check_target(&actual)?;
                staged = Some(blocking(move || batch.stage()).await?);
            }
            if !dead_letters.is_empty() {
                let topic = context.cluster.topics.dead_letters(&context.cluster.config);
                context.cluster.ensure(&topic).await?;
                dead_letters.iter_mut().for_each(|record| record.topic.clone_from(&topic.name));
                context.cluster.send(&dead_letters).await?;
                next.dead_letters += dead_letters.len() as u64;
                metrics::DEAD_LETTERS.add(&next.table, dead_letters.len() as u64);
            }
        }
        lease.commit(&self.stored, &next, staged, effects, self.options.deletes).await?;
        context.feed.mirror(&next.topic, &next.offsets);
        metrics::EVENTS_LOADED.add(&next.table, events);
        if events > 0 {
            info!("{}: loaded {events} events into {}", next.table, next.target);
        }
        self.stored.version += 1;
        self.stored.state.clone_from(&next);
        self.state = next;
        self.show(events);
        Ok(())
    }

    pub fn show(&self, events: u64) {
        let state = if self.state.snapshot_from.is_some() { State::Snapshot } else { State::Streaming };
        let offsets: Vec<String> =
            self.state.offsets.iter().enumerate().map(|(partition, offset)| format!("{partition}:{offset}")).collect();
        self.context.run.board.update(&self.state.table, |status| {
            (status.state, status.detail, status.position) = (state, None, offsets.join(","));
            status.events += events;
        });
    }
}
