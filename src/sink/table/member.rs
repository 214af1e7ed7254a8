//! One table of a task, and the steps that concern it alone: opening it, reading its topic, and ending an epoch.

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;
use tracing::{info, warn};

use super::{
    Ended, continuity::Continuity, epoch, erasing, loader::Loader, restore, routing::Flush, tenant_reloads,
    tenants::Tenants,
};
use crate::{
    kafka::journal::Journal,
    model::{Lsn, Result, command::Commands, control::ControlEvent, progress::Cut, union},
    sink::{
        control_events,
        cut::{self, Limit, SourcePosition},
        groups,
        progress::Answers,
        renaming,
        set_aside::Limits,
        write_mode,
    },
    targets::CompleteThrough,
};

/// The source commits a control event no later than the events that follow it. If records of a later epoch have
/// waited this long for their control event, it has been lost.
const CONTROL_EVENT_OVERDUE: Duration = Duration::from_secs(120);

pub struct Member {
    pub loader: Loader,
    continuity: Continuity,
    /// The control event that ends the epoch, as of the last [`Member::verify`].
    next_event: Option<Arc<ControlEvent>>,
    /// The topic's latest epoch and end offsets when it was last checked.
    topic_end: (i32, Vec<i64>),
    /// The version of the state when the table was opened.
    first_version: i64,
    /// The offset of the latest `wait` command that the table has satisfied.
    answered_wait: Option<i64>,
    /// How far the commands topic has been searched for erasures.
    commands_seen: i64,
    /// Empty unless many databases share the table.
    pub tenants: Tenants,
}

/// A partition that `offsets` lacks does not count: the control event that adds it is where it begins.
fn has_reached(offsets: &[i64], ends: &[i64]) -> bool {
    offsets.iter().zip(ends).all(|(offset, end)| offset >= end)
}

impl Member {
    pub fn new(loader: Loader) -> Member {
        let continuity = Continuity::new(loader.context.clone());
        Member {
            loader,
            continuity,
            next_event: None,
            topic_end: (0, Vec::new()),
            first_version: 0,
            answered_wait: None,
            commands_seen: 0,
            tenants: Tenants::default(),
        }
    }

    /// Checks that the topic and the target still fit the state. A state without sentinel rows gets some.
    pub async fn open(&mut self) -> Result<()> {
        let loader = &self.loader;
        self.first_version = loader.stored().version;
        write_mode::check(&loader.state, &loader.options, None)?;
        self.check_topic().await?;
        let loader = &mut self.loader;
        if let Some(state) = renaming::follow(&loader.context.pool, &loader.state, &loader.options.rename).await? {
            loader.commit_state(state).await?;
        }
        renaming::unmatched(&loader.state)
            .filter(|_| loader.options.named_exactly)
            .for_each(|it| warn!("{}: {it}", loader.table()));
        if let Some(state) = restore::check(&loader.context.pool, loader.stored(), &loader.state).await? {
            loader.state = state;
            loader.commit(Flush::Due, Vec::new()).await?;
        }
        erasing::catch_up(loader).await
    }

    /// Whether an `erase` command has come since the table was opened.
    pub fn has_new_erasure(&mut self) -> Result<bool> {
        let Member { loader, commands_seen, .. } = self;
        loader.context.commands.with(|commands| {
            std::mem::replace(commands_seen, commands.next_offset()) != commands.next_offset()
                && erasing::outstanding(commands, &loader.state).next().is_some()
        })
    }

    pub async fn check_topic(&mut self) -> Result<()> {
        let mut ends = self.continuity.check(&mut self.loader.state).await?;
        let state = &self.loader.state;
        let latest = self.loader.context.with_events(&state.table, |events| events.last().cloned())?;
        let latest = latest.ok_or_else(|| self.continuity.missing_control_events(state))?;
        groups::check_mode(&self.loader.options, latest.mode)?;
        // The topic may have partitions that the source has not begun to use.
        ends.truncate(latest.ends.len());
        self.topic_end = (latest.epoch, ends);
        Ok(())
    }

    /// Extends `source` to the end of the topic, which may have records that the source's checkpoint does not cover.
    pub fn extend_to_topic_end(&self, source: &mut SourcePosition) {
        let (epoch, ends) = &self.topic_end;
        source.epoch = source.epoch.max(*epoch);
        source.ends.resize(source.ends.len().max(ends.len()), 0);
        source.ends.iter_mut().zip(ends).for_each(|(own, end)| *own = (*own).max(*end));
    }

    pub async fn start_consuming(&mut self, wake: &Arc<Notify>) -> Result<()> {
        self.loader.prepare_target().await?;
        let buffer = self.loader.open_buffer(self.continuity.new_verifier(&self.loader.state), wake.clone())?;
        // The verifier learns the source's current checkpoint before any event arrives. It could not compare a
        // checkpoint that the buffer had already passed.
        self.verify().await?;
        buffer.lock().set_limits(self.tenants.limits.clone());
        self.loader.context.consumer.assign(&buffer);
        self.loader.publish_status(0);
        Ok(())
    }

    /// Fails if the events taken so far are not those that the source wrote, or a control event is missing.
    pub async fn verify(&mut self) -> Result<()> {
        self.continuity.verify(&mut self.loader)?;
        self.next_event = self.continuity.next_event(&self.loader.state).await?;
        let held_since = self.loader.buffer().and_then(|buffer| buffer.lock().held_since());
        if held_since.is_some_and(|since| since.elapsed() > CONTROL_EVENT_OVERDUE) && self.next_event.is_none() {
            return Err(self.continuity.missing_control_events(&self.loader.state));
        }
        Ok(())
    }

    pub fn is_shared(&self) -> bool {
        self.loader.state.tenants.is_some()
    }

    pub fn position(&self) -> (i64, i32) {
        (self.loader.state.stream, self.loader.state.epoch)
    }

    fn with_upcoming<R>(&self, look: impl FnOnce(&[Arc<ControlEvent>]) -> R) -> Result<R> {
        self.loader.context.with_events(self.loader.table(), |events| look(cut::upcoming(events, self.position())))
    }

    /// Lets the buffer take events up to the commit `lsn`. Returns the highest commit that it has taken.
    pub fn set_limit(&self, lsn: Option<Lsn>) -> Result<Option<Lsn>> {
        let Some(shared) = self.loader.buffer() else { return Ok(None) };
        let limit = self.with_upcoming(|upcoming| Limit::at(lsn, upcoming))?;
        let mut buffer = shared.lock();
        let highest = buffer.set_limit(limit);
        if self.is_shared() {
            buffer.set_limits(self.tenant_limits());
        }
        if buffer.has_partitions_to_resume() || !buffer.rewinds().is_empty() {
            self.loader.context.consumer.assign(shared);
        }
        Ok(highest)
    }

    fn tenant_limits(&self) -> Arc<Limits> {
        match &self.next_event {
            _ if self.must_take_everything() => {
                Arc::new(Limits { others: Some(Limit::EVERYTHING), ..Limits::default() })
            }
            // A schema change lies between two of its database's transactions, and the table may stop there.
            Some(event) if event.ddl.is_some() && self.loader.group.is_none() => {
                self.tenants.limits_through(&event.database, event.epoch)
            }
            _ => self.tenants.limits.clone(),
        }
    }

    /// Whether a shared table is at a schema change that its earlier events cannot be carried across.
    pub fn must_take_everything(&self) -> bool {
        let outdates = |event: &Arc<ControlEvent>| union::outdates_rows(&self.loader.state.shape, &event.shape);
        self.is_shared()
            && self.next_event.as_ref().is_some_and(|it| outdates(it) && has_reached(&self.offsets(), &it.ends))
    }

    /// The index of a database's pending control event that can be acted on now.
    pub fn due_reload(&self) -> Option<usize> {
        let is_forced = self.must_take_everything();
        tenant_reloads::next_due(&self.loader, |it| is_forced || self.tenants.covers(&it.database, it.epoch))
    }

    /// Whether a shared table has to take more events before it may pass a schema change.
    fn has_late_events(&self) -> bool {
        let Some(tenants) = &self.loader.state.tenants else { return false };
        match self.loader.buffer().map(|buffer| buffer.lock()) {
            Some(buffer) if buffer.has_late_events() => true,
            Some(buffer) => {
                let has_any = buffer.waits_for_limit();
                drop(buffer);
                has_any && self.must_take_everything()
            }
            None => !tenants.set_aside.is_empty(),
        }
    }

    /// The commit before the table's next schema change.
    pub fn before_schema_change(&self) -> Result<Option<Lsn>> {
        self.with_upcoming(|upcoming| {
            upcoming.iter().find(|event| epoch::changes_schema(&self.loader.state, event))?.last_commit_before()
        })
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.loader.buffer().map_or_else(|| self.loader.state.offsets.clone(), |it| it.lock().offsets().to_vec())
    }

    /// The control event that ends the epoch, if every partition has reached it.
    pub fn reached_event(&self) -> Option<Arc<ControlEvent>> {
        let waits = |event: &ControlEvent| epoch::changes_schema(&self.loader.state, event) && self.has_late_events();
        self.next_event.clone().filter(|event| has_reached(&self.offsets(), &event.ends) && !waits(event))
    }

    /// Whether the table has taken all that its limit allows, of what the source had published at `source`. A control
    /// event that it has reached counts as work left, unless `is_beyond` says that it lies beyond the limit.
    pub fn has_caught_up(&self, source: &SourcePosition, is_beyond: impl Fn(&ControlEvent) -> bool) -> bool {
        let is_at = |ends: &[i64]| match self.loader.buffer() {
            Some(buffer) => buffer.lock().has_reached(ends),
            None => has_reached(&self.loader.state.offsets, ends),
        };
        if self.loader.state.epoch >= source.epoch {
            return is_at(&source.ends);
        }
        let Some(next) = &self.next_event else { return false };
        is_at(&next.ends) && (is_beyond(next) || !has_reached(&self.offsets(), &next.ends))
    }

    /// Acts on a control event that every partition has reached. Returns how the task ends, if it cannot go on.
    pub async fn end_epoch(
        &mut self,
        commands: &mut Journal<Commands>,
        event: &ControlEvent,
        may_commit: bool,
    ) -> Result<Option<Ended>> {
        let (context, write) = (self.loader.context.clone(), self.loader.state.write);
        let later = context.with_events(&event.table, |events| control_events::later_refresh(write, event, events))?;
        if let Some(later) = &later {
            info!("{}: continuing from its latest finished refresh, and skipping the earlier ones", later.table);
            self.loader.skip_to(&later.ends);
        }
        let event = later.as_deref().unwrap_or(event);
        self.continuity.reach(&mut self.loader, event)?;
        epoch::advance(&mut self.loader, commands, event, may_commit).await
    }

    /// The offset of a `wait` command that the table has yet to satisfy.
    fn open_wait(&self) -> Result<Option<i64>> {
        let latest = self.loader.context.commands.with(|commands| commands.last_wait(self.loader.table()))?;
        Ok(latest.filter(|_| latest != self.answered_wait))
    }

    /// Whether the table has anything to do once the source has published more.
    pub fn awaits_source(&self) -> Result<bool> {
        match &self.loader.state.tenants {
            Some(tenants) => Ok(!tenants.pending.is_empty() || self.tenants.has_open_wait(&self.loader)?),
            None => Ok(self.open_wait()?.is_some()),
        }
    }

    /// Whether a flush at `cut` would satisfy an open `wait` command.
    pub fn satisfies_wait(&self, source: &SourcePosition, cut: Cut) -> Result<bool> {
        match self.is_shared() {
            true => Ok(self.tenants.new_answers(&self.loader)?.is_some()),
            false => Ok(self.wait_satisfied_at(source, cut)?.is_some()),
        }
    }

    /// That offset, if a flush at `cut` would satisfy the command.
    fn wait_satisfied_at(&self, source: &SourcePosition, cut: Cut) -> Result<Option<i64>> {
        let (Some(wait), Some(acknowledged)) = (self.open_wait()?, source.acknowledged) else { return Ok(None) };
        let (commands, table) = (&self.loader.context.commands, self.loader.table());
        commands.with(|commands| acknowledged.satisfies(commands, table, wait, cut).then_some(wait))
    }

    /// Records that the target is complete up to `cut`, after a flush at which the table had caught up with `source`.
    pub fn record_progress(&mut self, source: &SourcePosition, cut: Cut, is_last: bool) -> Result<()> {
        if self.is_shared() {
            return self.tenants.record_progress(&mut self.loader, is_last);
        }
        let progress = self.loader.context.progress.clone();
        if self.loader.state.snapshot_from.is_some() {
            return Ok(());
        }
        if let Some(before_ms) = cut.before_ms {
            self.record(CompleteThrough::At(before_ms))?;
            if std::mem::take(&mut self.loader.has_unrecorded_load) {
                progress.request_write();
            }
        }
        if let Some(wait) = self.wait_satisfied_at(source, cut)? {
            progress.answer_wait(self.loader.table(), Answers { whole: Some(wait), narrow: Vec::new() });
            self.answered_wait = Some(wait);
        }
        Ok(())
    }

    pub fn record(&self, complete_through: CompleteThrough) -> Result<()> {
        let (context, state) = (&self.loader.context, &self.loader.state);
        let databases: Vec<String> = match &state.tenants {
            Some(tenants) => context.checkpoints.with(|published| {
                let having = published.tenants.iter().filter(|(_, own)| own.tables.contains_key(&state.table));
                having.map(|(database, _)| database.clone()).filter(|it| tenants.only.contains(it)).collect()
            })?,
            None => {
                vec![context.with_events(&state.table, |all| Some(all.last()?.database.clone()))?.unwrap_or_default()]
            }
        };
        databases.iter().for_each(|it| context.progress.record(self.loader.progress_row(it, complete_through)));
        Ok(())
    }

    /// A load that was silently rolled back shows when the next one fails. The last load has no next one.
    pub async fn confirm_last_load(&self) -> Result<()> {
        match self.loader.stored() {
            stored if stored.version > self.first_version => {
                self.loader.context.pool.confirm(&stored.state.target, stored.version).await
            }
            _ => Ok(()),
        }
    }
}
