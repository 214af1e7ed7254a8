//! The task that loads one table, or all tables of a group: it decides how far to read, when an epoch has ended, and
//! when to spill or commit.
//!
//! A table outside any group is a task of one member. The members of a group read up to the same commit, and commit in
//! one transaction. If one of them cannot go on, none does.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};
use tracing::{error, info, warn};

use super::{
    Ended, epoch,
    flush::{self, Due, Plan},
    loader::{self, Loader},
    member::Member,
    retry::Retry,
    routing::{self, Flush},
    tenant_reloads, tenants,
};
use crate::{
    kafka::journal::{ControlLog, Journal},
    model::{
        Error, Lsn, Result,
        change::Change,
        command::Commands,
        control::{ControlEvent, ControlKind},
    },
    sink::{
        buffer::Buffer,
        context::Context,
        flushes::{Schedule, ScheduledFlush},
        groups::Group,
    },
    targets::commit::Failure,
};

/// When the sink ends, a table that has not reached the cut in this long leaves its events to the next sink.
const FINISH_WITHIN: Duration = Duration::from_secs(5);

/// Why [`Task::load`] has returned.
pub enum Outcome {
    Ended(Ended),
    /// The members must discard what they have not committed, and read it again.
    Rewind,
}

pub struct Task {
    pub context: Arc<Context>,
    pub group: Option<Arc<Group>>,
    pub members: Vec<Member>,
    /// The member that the last failure is about.
    pub blamed: usize,
    /// The task's own handles on what it waits for. Each remembers which changes the task has been woken for.
    pub control: Journal<ControlLog>,
    commands: Journal<Commands>,
    schedule: watch::Receiver<Schedule>,
    starts: watch::Receiver<()>,
    wake: Arc<Notify>,
    /// The number of the last flush that is done, and the flush that is under way.
    flushed: u64,
    due: Option<Due>,
    /// Why a record cannot be loaded, and whose it is. The task stops after one more flush.
    fault: Option<(usize, Error)>,
    /// The last commit before that record.
    ceiling: Option<Lsn>,
    retry: Retry,
}

impl Task {
    pub fn new(context: Arc<Context>, group: Option<Arc<Group>>, members: Vec<Member>) -> Task {
        Task {
            control: context.control.clone(),
            commands: context.commands.clone(),
            schedule: context.flushes.schedule.subscribe(),
            starts: context.flushes.starts.subscribe(),
            wake: Arc::default(),
            blamed: 0,
            flushed: 0,
            due: None,
            fault: None,
            ceiling: None,
            retry: Retry::default(),
            context,
            group,
            members,
        }
    }

    /// Checks that the topics and the targets still fit the states, and then loads flush after flush.
    pub async fn load(&mut self) -> Result<Outcome> {
        let outcome = self.load_until_end().await;
        self.due = None;
        if outcome.is_err() {
            (self.fault, self.ceiling, self.retry) = (None, None, Retry::default());
        }
        outcome
    }

    async fn load_until_end(&mut self) -> Result<Outcome> {
        let (context, done) = (self.context.clone(), Ok(Outcome::Ended(Ended::Done)));
        let opened = join_all(self.members.iter_mut().map(Member::open)).await;
        self.blame_first(opened)?;
        let mut give_up_at = None;
        loop {
            if context.finish.is_cancelled() || self.fault().is_some() && !self.knows_ceiling() {
                give_up_at.get_or_insert(Instant::now() + FINISH_WITHIN);
            } else {
                give_up_at = None;
            }
            if self.yields_to_replay()? {
                return done;
            }
            if self.members.iter_mut().try_fold(false, |is_any, it| Ok::<_, Error>(is_any | it.has_new_erasure()?))? {
                return Ok(Outcome::Rewind);
            }
            // No one commit lies before a fault in a shared table, so it stops as the last flush has left it.
            if give_up_at.is_some_and(|at| at <= Instant::now()) || self.is_shared() && self.fault().is_some() {
                return self.fault().map_or(done, Err);
            }
            let plan = self.plan().await?;
            if plan.has_passed_ceiling {
                return Ok(Outcome::Rewind);
            }
            let verified = join_all(self.members.iter_mut().map(Member::verify)).await;
            self.blame_first(verified)?;
            if self.act_on_reloads().await? {
                continue;
            }
            if let Some((index, event)) = self.reached_event(&plan) {
                match self.end_epoch(index, &event, &plan).await? {
                    Some(ended) => return Ok(Outcome::Ended(ended)),
                    None => continue,
                }
            }
            if self.start_consuming().await? {
                continue;
            }
            if self.members.iter().any(|member| member.loader.buffer().is_none()) && context.finish.is_cancelled() {
                return done;
            }
            // A fault that has come since the plan was made may lie inside the cut.
            if self.fault.is_none() && self.fault().is_some() {
                continue;
            }
            if self.is_ready_to_flush(&plan)? {
                match self.flush(&plan).await? {
                    Some(outcome) => return Ok(outcome),
                    None => continue,
                }
            }
            if let Some(outcome) = self.free_memory().await? {
                return Ok(outcome);
            }
            let awaits_source = self.request_flush_for_wait(&plan)? || self.any_buffer(|it| it.waits_for_limit());
            let wake_at = give_up_at.into_iter().chain(self.due.as_mut().and_then(Due::expire)).min();
            tokio::select! {
                () = self.wake.notified() => {}
                () = self.control.changed() => {}
                () = self.commands.changed() => {}
                _ = self.starts.changed() => {}
                _ = self.schedule.changed(), if awaits_source || plan.awaits_schema_change => {}
                () = context.finish.cancelled(), if !context.finish.is_cancelled() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    /// Returns the first of the members' failures, and notes whose it is.
    fn blame_first<T>(&mut self, outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
        self.blamed = outcomes.iter().position(Result::is_err).unwrap_or(self.blamed);
        outcomes.into_iter().collect()
    }

    fn is_shared(&self) -> bool {
        self.members[0].is_shared()
    }

    /// Acts on the pending control events of single databases that are due. Returns whether there were any.
    async fn act_on_reloads(&mut self) -> Result<bool> {
        let mut has_acted = false;
        for (index, member) in self.members.iter_mut().enumerate() {
            while let Some(pending) = member.due_reload() {
                (self.blamed, has_acted) = (index, true);
                tenant_reloads::act(&mut member.loader, pending).await?;
            }
        }
        Ok(has_acted)
    }

    pub fn yields_to_replay(&self) -> Result<bool> {
        for Member { loader, .. } in &self.members {
            if self.context.yields_to_replay(loader.table(), &loader.state.target)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn any_buffer(&self, holds: impl Fn(&Buffer) -> bool) -> bool {
        self.members.iter().filter_map(|member| member.loader.buffer()).any(|buffer| holds(&buffer.lock()))
    }

    /// Why some record cannot be loaded. Its table gets the blame.
    fn fault(&mut self) -> Option<Error> {
        let of = |(index, member): (usize, &Member)| Some((index, member.loader.buffer()?.lock().fault()?.clone()));
        if self.fault.is_none() {
            self.fault = self.members.iter().enumerate().find_map(of);
        }
        let (index, fault) = self.fault.clone()?;
        self.blamed = index;
        Some(fault)
    }

    /// Lowers the ceiling to the last commit before any fault, and returns whether that commit is known.
    fn knows_ceiling(&mut self) -> bool {
        let buffers = self.members.iter().filter_map(|member| member.loader.buffer());
        let before_faults = buffers.filter_map(|buffer| buffer.lock().last_commit_before_fault());
        self.ceiling = before_faults.chain(self.ceiling).min();
        self.ceiling.is_some()
    }

    /// Joins a flush if one has begun, and gives each buffer its limit. A fault begins a last flush of its own, so that
    /// the table stops with every transaction before the bad record.
    async fn plan(&mut self) -> Result<Plan> {
        let context = self.context.clone();
        self.starts.mark_unchanged();
        self.knows_ceiling();
        let Schedule { cut, tenants: latest_tenants, latest } = self.schedule.borrow_and_update().clone();
        if self.due.is_none() && self.is_shared() {
            let common = if latest.number > self.flushed { &latest.tenants } else { &latest_tenants };
            let mut members: Vec<_> = self.members.iter_mut().map(|it| (&it.loader.state, &mut it.tenants)).collect();
            context
                .checkpoints
                .with(|published| tenants::follow(&mut members, published, common, self.group.is_some()))?;
        }
        if self.due.is_none() && latest.number > self.flushed {
            let is_final = latest.is_last && !context.finish.is_cancelled();
            if is_final && !context.run.once {
                let checked = join_all(self.members.iter_mut().map(Member::check_topic)).await;
                self.blame_first(checked)?;
            }
            self.due = Some(Due::begin(&context, latest, &self.members, is_final)?);
        } else if self.due.is_none() && self.fault.is_some() {
            let flush = ScheduledFlush { cut, ..latest };
            self.due = Some(Due::begin(&context, flush, &self.members, false)?);
        }
        flush::plan(&context, &self.members, self.group.is_some(), self.due.as_mut(), cut, self.ceiling)
    }

    /// A control event that a member has reached, and may act on. In a group, a schema change waits until every member
    /// has reached the commit before it.
    fn reached_event(&self, plan: &Plan) -> Option<(usize, Arc<ControlEvent>)> {
        let mut reached =
            self.members.iter().enumerate().filter_map(|(at, member)| Some((at, member.reached_event()?)));
        reached.find(|(index, event)| {
            let concerns_group = self.group.is_some()
                && !self.is_shared()
                && epoch::changes_schema(&self.members[*index].loader.state, event);
            !concerns_group || !plan.is_beyond(event) && plan.all_caught_up(&self.members, true)
        })
    }

    /// Whether a group that has caught up has all its tables, and they equal the source as of the cut.
    fn is_whole(&self, plan: &Plan) -> Result<bool> {
        let Context { pipeline, .. } = &*self.context;
        let lacks_member = |published: &_| self.group.as_ref().is_some_and(|it| it.lacks_member(pipeline, published));
        Ok(plan.is_consistent(&self.members) && !self.context.checkpoints.with(lacks_member)?)
    }

    async fn end_epoch(&mut self, index: usize, event: &ControlEvent, plan: &Plan) -> Result<Option<Ended>> {
        let state = &self.members[index].loader.state;
        let changes_schema = epoch::changes_schema(state, event);
        // Spilled batches name the columns that they were written for, so they cannot wait past a change of name.
        let renames =
            event.changes_from(&state.shape).iter().any(|it| matches!(it, Change::RenameColumn | Change::Key));
        let may_commit = match &event.shared {
            // The event lies between two transactions of its own database, but not always of the others.
            Some(shared) => {
                self.members[index].must_take_everything()
                    || changes_schema && self.group.is_none() && !shared.splits_transaction
            }
            None => self.group.is_none() || changes_schema && (renames || self.is_whole(plan)?),
        };
        if changes_schema {
            // The table may be held here for days, and no flush may wait for it.
            self.due = None;
        } else if let Some(due) = self.due.as_mut().filter(|_| event.kind == ControlKind::SnapshotEnd) {
            due.stop_expecting();
        }
        if may_commit && self.group.is_some() {
            self.commit(Flush::Due).await?;
        }
        self.blamed = index;
        self.members[index].end_epoch(&mut self.commands, event, may_commit).await
    }

    /// Starts consuming each topic that has events to read before its next control event. Returns whether it has
    /// started any.
    async fn start_consuming(&mut self) -> Result<bool> {
        let (wake, is_ending) = (&self.wake, self.context.finish.is_cancelled());
        let start = async |member: &mut Member| {
            let starts = member.loader.buffer().is_none() && !is_ending && member.reached_event().is_none();
            if starts {
                member.start_consuming(wake).await?;
            }
            Ok(starts)
        };
        if self.members.iter().all(|member| member.loader.buffer().is_some()) {
            return Ok(false);
        }
        let started = join_all(self.members.iter_mut().map(start)).await;
        Ok(self.blame_first(started)?.contains(&true))
    }

    fn is_ready_to_flush(&self, plan: &Plan) -> Result<bool> {
        let Some(is_last) = self.due.as_ref().map(|due| due.flush.is_last) else { return Ok(false) };
        // Without a limit a flush is right wherever it ends. It goes on to the source's position only so that the
        // table's progress can be recorded.
        let may_end_anywhere = plan.cut.lsn.is_none() && self.group.is_none() && !self.is_shared();
        let is_snapshot = self.members[0].loader.state.snapshot_from.is_some();
        let has_no_goal = is_snapshot && !is_last && !plan.satisfies_wait(&self.members)?;
        let is_urgent = has_no_goal || self.context.finish.is_cancelled() || self.fault.is_some();
        // The consumer may have taken the last event that a database's reload was waiting for.
        let is_settled = || self.members.iter().all(|member| member.due_reload().is_none());
        Ok(may_end_anywhere && is_urgent || plan.all_caught_up(&self.members, false) && is_settled())
    }

    /// Ends the flush that is due.
    async fn flush(&mut self, plan: &Plan) -> Result<Option<Outcome>> {
        let mut due = self.due.take().expect("a flush is due");
        due.stop_expecting();
        let (has_fault, is_last) = (self.fault.is_some(), due.flush.is_last);
        // This is read first, because the buffer of a table with no limit goes on filling during the commit.
        let has_caught_up = plan.all_caught_up(&self.members, false);
        let is_committed = match self.group.clone() {
            Some(group) if !self.is_whole(plan)? => {
                if is_last && self.context.run.once {
                    warn!("{} is not loaded yet, because the source has not finished its snapshots", group.name);
                }
                false
            }
            _ if is_last || has_fault => self.commit(Flush::Due).await.map(|()| true)?,
            _ if !self.is_worth_trying()? => false,
            _ if !self.try_commit(Flush::Due).await? => return Ok(Some(Outcome::Rewind)),
            _ => true,
        };
        if let Some(fault) = self.fault().filter(|_| has_fault) {
            return Err(fault);
        }
        if is_last && !self.context.finish.is_cancelled() {
            let confirmed = join_all(self.members.iter().map(Member::confirm_last_load)).await;
            self.blame_first(confirmed)?;
        }
        if is_committed && has_caught_up {
            for (member, source) in self.members.iter_mut().zip(&plan.sources) {
                member.record_progress(source, plan.cut, is_last)?;
            }
        }
        if let Some(group) = &self.group {
            plan.report_group(&self.context, group, &self.members);
        }
        self.flushed = due.flush.number;
        let loss = self.members.iter().find_map(|member| member.loader.state.loss());
        Ok(is_last.then_some(Outcome::Ended(loss.map_or(Ended::Done, Ended::Stopped))))
    }

    /// Spills or commits each batch that is full.
    async fn free_memory(&mut self) -> Result<Option<Outcome>> {
        for index in 0..self.members.len() {
            let (loader, most) = (&mut self.members[index].loader, self.context.config.batch_bytes());
            if !loader.buffer().map(|buffer| buffer.lock()).is_some_and(|it| it.is_full || it.size() >= most) {
                continue;
            }
            self.due.iter_mut().for_each(Due::stop_expecting);
            self.blamed = index;
            if self.group.is_some() || routing::spills(&loader.state) || self.retry.is_waiting() {
                loader.spill(Flush::Due, Vec::new()).await?;
            } else if !self.try_commit(Flush::Full).await? {
                return Ok(Some(Outcome::Rewind));
            }
        }
        Ok(None)
    }

    /// Asks for a flush if one would satisfy a `wait` command. Returns whether such a command is open.
    fn request_flush_for_wait(&self, plan: &Plan) -> Result<bool> {
        if self.due.is_none() && plan.satisfies_wait(&self.members)? {
            self.context.flushes.request();
        }
        self.members.iter().try_fold(false, |is_open, member| Ok(is_open || member.awaits_source()?))
    }

    async fn commit(&mut self, flush: Flush) -> Result<()> {
        let mut loaders: Vec<&mut Loader> = self.members.iter_mut().map(|member| &mut member.loader).collect();
        if let Err(Failure { error, load }) = loader::commit_all(&mut loaders, flush).await {
            self.blamed = load.unwrap_or(0);
            return Err(error);
        }
        self.retry.clear();
        Ok(())
    }

    fn offsets(&self) -> Vec<i64> {
        self.members.iter().flat_map(Member::offsets).collect()
    }

    /// False while a rejected batch has gained no event. After a while, the table then shows as stopped, or fails if
    /// it may leave the conflicting rows out.
    fn is_worth_trying(&mut self) -> Result<bool> {
        if let Some((failure, is_new)) = self.retry.overdue(Instant::now()) {
            if self.members[self.blamed].loader.may_screen(&failure) {
                return Err(failure);
            }
            let table = self.members[self.blamed].loader.table();
            let failure = failure.at(format!("{table} stopped, unless later events resolve this conflict"));
            self.context.run.status_store.set_failed(table, &failure);
            if is_new {
                error!("{failure}");
            }
        }
        Ok(self.retry.is_worth_trying(&self.offsets()))
    }

    /// Like [`Task::commit`], but returns false if a unique index has rejected the batch and later events may help.
    async fn try_commit(&mut self, flush: Flush) -> Result<bool> {
        let offsets = self.offsets();
        let Err(failure) = self.commit(flush).await else { return Ok(true) };
        let Loader { state, options, .. } = &self.members[self.blamed].loader;
        if !state.spec().is_duplicate_key(&failure) || !Retry::is_possible(state, options) {
            return Err(failure);
        }
        if !self.retry.is_waiting() {
            info!(
                "{}: a unique index has refused a batch, which now waits for later events that may resolve the conflict",
                state.table
            );
        }
        self.retry.note_rejection(failure, offsets, Instant::now());
        Ok(false)
    }
}
