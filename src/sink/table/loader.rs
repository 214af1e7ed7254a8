//! Commits a table's buffered events to its target, exactly once.
//!
//! # Why each event is loaded exactly once
//!
//! 1. **Rows and offsets commit together.** The table's state, which holds its Kafka offsets, is a row in the target
//!    database. One transaction writes a batch and replaces that row. The batch holds exactly the events between the
//!    old offsets and the new ones, because the buffer hands over both at once. So whenever the sink dies, the target
//!    has the effect of every event below its stored offsets, and of no other.
//! 2. **The state is replaced by compare-and-swap.** The transaction commits only if the row still has the owner and
//!    the version that this loader knows. A sink that takes the table over first writes a new owner, and every commit
//!    raises the version. So neither a fenced sink nor a delayed duplicate of a load can commit.
//! 3. **A commit in doubt is never repeated.** After any failure the task discards its buffer and what it has spilled,
//!    reads the state again, and consumes from the offsets that it finds there. If the commit in doubt lands even
//!    later, it and the next load compete for the same version, and only one of them wins.
//! 4. **The consumer reads committed records only,** so the events of a source's aborted transaction never arrive.
//!
//! A batch that is *spilled* has only been sent to a session of the target, to free memory. It is part of the next
//! commit, and is lost with that session.
//!
//! A batch that `routing` sends to a work table counts as loaded. The state names that table, and a later transaction
//! moves its rows into the target. Two things happen outside the transaction, and so can happen twice: sending dead
//! letters, and running a hook that is not transactional.
//!
//! The argument takes for granted that the topic and the target have not been changed behind the sink's back.
//! `continuity` checks the topic. `restore` checks the target's rows, and `target` its columns.

use std::sync::Arc;

use tokio::sync::Notify;
use tracing::info;

use super::{
    routing::{self, Flush, Routing},
    screening::Screening,
    target::TargetTable,
};
use crate::{
    config::TableOptions,
    metrics,
    model::{Error, Kind, Result, TableName, continuity::DigestVerifier},
    service::{State, blocking, now_ms},
    sink::{
        buffer::{Buffer, Drained, SharedBuffer},
        context::Context,
        dead_letters,
        erasures::Erasures,
        groups::Group,
        memory::Reservation,
    },
    targets::{
        CompleteThrough, ProgressRow,
        batch::StagedColumn,
        commit::{Affinity, Changes, Effect, Failure, Load, Loaded, Route},
        state::{Stored, TableState, offsets_text},
    },
};

pub struct Loader {
    pub context: Arc<Context>,
    pub options: TableOptions,
    pub group: Option<Arc<Group>>,
    /// The state as the target has it. Only a commit changes it.
    stored: Stored,
    /// The state that the next commit will store, apart from the events that are still in the buffer. It runs ahead of
    /// `stored` after a spill, or a control event that needed no commit of its own.
    pub state: TableState,
    pub target: TargetTable,
    /// `None` while the table is not being consumed.
    buffer: Option<Arc<SharedBuffer>>,
    affinity: Affinity,
    uncommitted: Uncommitted,
    /// The last commit failed, so the next must not hold up other tables by sharing their transaction.
    has_failed: bool,
    /// The target has refused some row, so each batch is screened until the next commit.
    is_screening: bool,
    /// The rows that `erase` has removed, whose events are passed over.
    pub erasures: Arc<Erasures>,
    /// Events have been committed since the table's progress was last recorded.
    pub has_unrecorded_load: bool,
}

/// What has left the buffer since the last commit.
struct Uncommitted {
    changes: Changes,
    /// Effects that follow all the batches of the commit.
    deferred: Vec<Effect>,
    events: u64,
    /// Work tables to drop after the commit.
    to_drop: Vec<String>,
    memory: Vec<Reservation>,
}

impl Uncommitted {
    fn new(affinity: &Affinity) -> Uncommitted {
        let changes = Changes::new(affinity.clone());
        Uncommitted { changes, deferred: Vec::new(), events: 0, to_drop: Vec::new(), memory: Vec::new() }
    }
}

/// Commits the buffered and spilled events of all `loaders` in one transaction. A table that has nothing new takes no
/// part, so an idle table costs nothing.
pub async fn commit_all(loaders: &mut [&mut Loader], flush: Flush) -> Result<(), Failure> {
    let (mut loads, mut loaded_by) = (Vec::new(), Vec::new());
    for (index, loader) in loaders.iter_mut().enumerate() {
        let deferred = std::mem::take(&mut loader.uncommitted.deferred);
        loader.collect(flush, deferred).await.map_err(|error| Failure { error, load: Some(index) })?;
        if let Some(load) = loader.take_load(flush) {
            loads.push(load);
            loaded_by.push(index);
        }
    }
    let Some(first) = loaded_by.first() else { return Ok(()) };
    let pool = loaders[*first].context.pool.clone();
    match pool.commit(loads).await {
        Ok(loaded) => {
            let finishing =
                loaded_by.iter().zip(loaded).map(|(index, loaded)| (*index, loaders[*index].committed(loaded)));
            for (index, to_drop) in finishing.collect::<Vec<_>>() {
                loaders[index].drop_consumed(to_drop).await.map_err(|error| Failure { error, load: Some(index) })?;
            }
            Ok(())
        }
        Err(Failure { mut error, load }) => {
            let index = loaded_by[load.unwrap_or(0)];
            let loader = &mut *loaders[index];
            loader.has_failed = load.is_some();
            if error.kind == Kind::Table && loader.target.forget_definition() {
                // If someone has altered the target, a report of the differences is more use than the server's error.
                error = loader.check_target().await.err().unwrap_or(error);
            }
            Err(Failure { error, load: Some(index) })
        }
    }
}

impl Loader {
    pub fn new(
        context: Arc<Context>,
        options: TableOptions,
        group: Option<Arc<Group>>,
        affinity: Affinity,
        stored: Stored,
    ) -> Loader {
        Loader {
            state: stored.state.clone(),
            target: TargetTable::new(context.clone()),
            uncommitted: Uncommitted::new(&affinity),
            buffer: None,
            has_failed: false,
            is_screening: false,
            erasures: Arc::default(),
            // An earlier sink may have died between a load and its record.
            has_unrecorded_load: true,
            context,
            options,
            group,
            stored,
            affinity,
        }
    }

    pub fn table(&self) -> &TableName {
        &self.state.table
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn buffer(&self) -> Option<&Arc<SharedBuffer>> {
        self.buffer.as_ref()
    }

    /// Makes sure that the target exists and is fit to load into.
    pub async fn prepare_target(&mut self) -> Result<()> {
        if routing::has_work(&self.state, Flush::Due) {
            // Deferred batches have the columns of the stored state, so they are merged before those can change.
            self.commit(Flush::Due, Vec::new()).await?;
        }
        self.target.prepare(&mut self.state, &self.options).await
    }

    /// Creates the buffer at the state's offsets, for the caller to give to the consumer.
    pub fn open_buffer(&mut self, verifier: DigestVerifier, wake: Arc<Notify>) -> Result<Arc<SharedBuffer>> {
        let is_compacted = verifier.allows_holes;
        let mut buffer = Buffer::new(&self.state, verifier, self.options.error_allowance, &self.context.memory)?;
        buffer.erasures = self.erasures.clone();
        self.context.with_events(self.table(), |events| buffer.share(&self.state, events, is_compacted))?;
        Ok(self.buffer.insert(SharedBuffer::new(&self.state.topic, wake, buffer)).clone())
    }

    /// Whether leaving out some rows might get the table past this failure.
    ///
    /// A trial has neither the hooks nor the rest of a group, so it could not judge a foreign key. And a hook that runs
    /// after the commit can raise the same errors as a row.
    pub fn may_screen(&self, failure: &Error) -> bool {
        let Loader { state, options, .. } = self;
        !self.is_screening
            && options.error_allowance > 0
            && state.spec().may_refuse_row(failure)
            && !state.shape.key.is_empty()
            && !self.group.as_ref().is_some_and(|group| group.has_foreign_keys)
            && options.post_sql.iter().all(|hook| hook.is_transactional)
    }

    pub fn start_screening(&mut self) {
        info!("{}: the target has refused a batch, so it is searched for the rows at fault", self.table());
        self.is_screening = true;
    }

    /// Discards every event that is not committed. Returns whether the table was being consumed.
    pub fn stop_consuming(&mut self) -> bool {
        self.uncommitted = Uncommitted::new(&self.affinity);
        self.buffer.take().inspect(|buffer| self.context.consumer.unassign(buffer)).is_some()
    }

    /// Goes back to the stored state, as it is known or as it has just been read again.
    pub fn rewind(&mut self, stored: Option<Stored>) {
        self.stop_consuming();
        if let Some(stored) = stored {
            self.stored = stored;
        }
        self.state.clone_from(&self.stored.state);
        self.target.forget_definition();
    }

    /// Passes over the events below `offsets` without loading them.
    pub fn skip_to(&mut self, offsets: &[i64]) {
        match &self.buffer {
            Some(buffer) => buffer.lock().skip_to(offsets),
            None => (self.state.offsets, self.state.continuity.partitions) = (offsets.to_vec(), Vec::new()),
        }
    }

    /// Commits this table alone: its events so far, then `effects`, and its state.
    pub async fn commit(&mut self, flush: Flush, effects: Vec<Effect>) -> Result<()> {
        if !effects.is_empty() {
            self.collect(flush, effects).await?;
        }
        commit_all(&mut [self], flush).await.map_err(|failure| failure.error)
    }

    /// Moves the buffered events out of memory, and has the next commit apply them and then `effects`. Readers of the
    /// target see nothing yet.
    pub async fn spill(&mut self, flush: Flush, effects: Vec<Effect>) -> Result<()> {
        self.collect(flush, effects).await?;
        let mut definition = self.target.definition().map(str::to_owned);
        self.context.pool.spill(&mut self.uncommitted.changes, &mut self.state, &mut definition).await?;
        self.target.set_definition(definition);
        self.uncommitted.memory.clear();
        self.context.run.status_store.update(self.table(), |status| status.progress.moved_ms = now_ms());
        Ok(())
    }

    /// Has the next commit apply `effect` last.
    pub fn defer(&mut self, effect: Option<Effect>) {
        self.uncommitted.deferred.extend(effect);
    }

    pub fn progress_row(&self, database: &str, complete_through: CompleteThrough) -> ProgressRow {
        let state = &self.state;
        ProgressRow {
            pipeline: state.pipeline.clone(),
            sink: state.sink.clone(),
            database: database.to_owned(),
            table: state.table.clone(),
            target: state.target.clone(),
            complete_through,
            is_shared: state.tenants.is_some(),
        }
    }

    /// Drains the buffer into the uncommitted changes.
    async fn collect(&mut self, flush: Flush, effects: Vec<Effect>) -> Result<()> {
        let mut batch = None;
        let has_moved = |buffer: &&Arc<SharedBuffer>| buffer.lock().has_moved_from(&self.state.offsets);
        if let Some(drained) = self.buffer.as_ref().filter(has_moved).map(|buffer| buffer.lock().drain()) {
            let Drained { batch: events, offsets, digests, set_aside, dead_letters, memory } = drained;
            self.uncommitted.events += events.events;
            self.uncommitted.memory.push(memory);
            batch = Some(events).filter(|batch| batch.events > 0);
            (self.state.offsets, self.state.continuity.partitions) = (offsets, digests);
            if let Some(tenants) = &mut self.state.tenants {
                tenants.set_aside = set_aside;
            }
            if let count @ 1.. = dead_letters.len() as u64 {
                dead_letters::send(&self.context.cluster, dead_letters).await?;
                self.state.dead_letters += count;
            }
        }
        if batch.is_none() && effects.is_empty() && !routing::has_work(&self.state, flush) {
            return Ok(());
        }
        let Routing { before, route, mut after, to_create, to_drop } =
            routing::route(&mut self.state, batch.as_ref(), flush);
        after.extend(effects);
        self.uncommitted.to_drop.extend(to_drop);
        if let Some(staging) = to_create {
            self.context.pool.lease().await?.create_staging(Some(&staging), &StagedColumn::all(&self.state)).await?;
        }
        if route.as_ref().is_some_and(|route| !matches!(route, Route::Defer(_)))
            || after.iter().any(|effect| matches!(effect, Effect::MergeDeferred(_) | Effect::ApplyRefresh))
        {
            self.check_target().await?;
        }
        let mut rows = blocking(move || batch.map(|batch| batch.stage()).transpose()).await?.zip(route);
        let is_suspect = self.is_screening || !self.state.rejected.is_empty();
        if let Some((staged, route)) = rows.take_if(|(staged, _)| is_suspect || !staged.unfit.is_empty()) {
            let mut screening = Screening::new(staged);
            if self.is_screening {
                Box::pin(screening.find_refused(&self.context, (&self.stored, &self.state), &route, &self.options))
                    .await?;
            }
            rows = Some((screening.finish(&self.context, &mut self.state, self.options.error_allowance).await?, route));
        }
        for effect in &after {
            if let Effect::SweepDatabase(database, sweep) | Effect::RemoveDatabase(database, sweep) = effect {
                self.state.rejected.sweep(sweep.below, Some(database));
            }
        }
        self.uncommitted.changes.add(&mut self.state, before, rows, after);
        Ok(())
    }

    async fn check_target(&mut self) -> Result<()> {
        self.target.check(&self.stored, &mut self.state, &self.options).await
    }

    /// The table's part of a transaction, or `None` if it has nothing new.
    fn take_load(&mut self, flush: Flush) -> Option<Load> {
        if self.uncommitted.changes.is_empty() && self.state == self.stored.state {
            return None;
        }
        let changes = std::mem::replace(&mut self.uncommitted.changes, Changes::new(self.affinity.clone()));
        Some(Load {
            stored: self.stored.clone(),
            next: self.state.clone(),
            definition: self.target.definition().map(str::to_owned),
            changes,
            options: self.options.clone(),
            has_foreign_keys: self.group.as_ref().is_some_and(|group| group.has_foreign_keys),
            // A full batch is large, and others wait for its memory.
            alone: self.has_failed || flush == Flush::Full,
            is_trial: false,
        })
    }

    /// Takes note of a commit. Returns the work tables that it has made unnecessary.
    fn committed(&mut self, Loaded { state, definition }: Loaded) -> Vec<String> {
        let Uncommitted { events, to_drop, .. } =
            std::mem::replace(&mut self.uncommitted, Uncommitted::new(&self.affinity));
        if self.context.mirrors_offsets {
            self.context.consumer.mirror_offsets(&state.topic, &state.offsets);
        }
        metrics::EVENTS_LOADED.add(&state.table, events);
        if let count @ 1.. = state.dead_letters.saturating_sub(self.stored.state.dead_letters) {
            metrics::DEAD_LETTERS.add(&state.table, count);
        }
        if events > 0 {
            info!("{}: loaded {events} events into {}", state.table, state.target);
        }
        self.target.set_definition(definition);
        self.is_screening &= events == 0;
        self.has_unrecorded_load |= events > 0 || state.epoch != self.stored.state.epoch;
        (self.has_failed, self.stored.version) = (false, self.stored.version + 1);
        self.stored.state.clone_from(&state);
        self.state = state;
        self.publish_status(events);
        to_drop
    }

    async fn drop_consumed(&self, tables: Vec<String>) -> Result<()> {
        for table in tables {
            self.context.pool.lease().await?.drop_consumed_table(&self.state.target, &table).await?;
        }
        Ok(())
    }

    /// If `continuity` has just found that Kafka lost events, stores that finding and nothing else. The topic may
    /// refill, and a restarted sink could then no longer see the loss.
    pub async fn store_loss(&mut self) -> Result<()> {
        let lost = self.state.continuity.lost.clone();
        self.rewind(None);
        self.state.continuity.lost = lost;
        self.commit_state(self.state.clone()).await
    }

    /// Stores `state`, and changes no row. The table must have no uncommitted events.
    pub async fn commit_state(&mut self, state: TableState) -> Result<()> {
        self.state = state;
        let Some(load) = self.take_load(Flush::Full) else { return Ok(()) };
        self.context.pool.commit(vec![load]).await.map_err(|failure| failure.error)?;
        (self.stored.version, self.stored.state) = (self.stored.version + 1, self.state.clone());
        Ok(())
    }

    /// Shows the table as running at its stored position, with `events` more loaded.
    pub fn publish_status(&self, events: u64) {
        let detail = self.state.loss().map(|loss| loss.message);
        let state = match self.state.snapshot_from {
            _ if detail.is_some() => State::Degraded,
            Some(_) => State::Snapshot,
            None => State::Streaming,
        };
        let TableState { topic, offsets, .. } = &self.stored.state;
        self.context.run.status_store.update(self.table(), |status| {
            (status.state, status.detail, status.position) = (state, detail, offsets_text(offsets));
            status.events += events;
            status.rejected_rows = self.state.rejected.rows().len();
            status.progress.reach(topic, offsets);
        });
    }
}
