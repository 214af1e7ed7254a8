//! A table as every mode sees it: its description in the catalog, its checkpoint, and the way to publish.
//!
//! A [`Table`] lasts for as long as its description holds. After DDL or a failure, the task describes the table again
//! and builds a new one. It reads no changes itself, and calls no mode.

mod backpressure;
mod partitions;
mod progress;
mod rejected;
mod task_state;
mod window;

pub(crate) use backpressure::publish_or_release_locks;
pub use task_state::TaskState;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::time::timeout;
use tracing::info;

use self::partitions::PartitionSampler;
use super::{
    capture_instances,
    context::Context,
    control_batch::ControlBatch,
    encoder::{DebeziumPlan, Encoder, Plan},
    interrupt::Interrupt,
    preflight::masking,
    selection,
    state_store::chunk,
};
use crate::{
    format::avro::layout::Layout,
    kafka::{
        publisher::{Batch, Events},
        topics::Topic,
    },
    model::{
        Result,
        checkpoint::{Checkpoint, KeyCharset},
        cursor::Cursor,
        finding::Finding,
        watermark::WatermarkCursor,
    },
    service::{State, status::SnapshotProgress},
    sqlserver::catalog::LiveTable,
};

/// A read that has returned nothing for this long is reported as waiting.
const REPORT_WAIT_AFTER: Duration = Duration::from_secs(5);

pub struct Table<'a> {
    pub task: &'a mut TaskState,
    pub context: Arc<Context>,
    /// The table as the catalog described it when this value was built.
    pub live: LiveTable,
    /// May be ahead of the last published checkpoint, but only over a range in which the table had no changes. So
    /// losing the difference in a crash loses no event.
    pub checkpoint: &'a mut Checkpoint,
    pub partitions: PartitionSampler,
    /// Built on first use, and again in each epoch.
    plan: Option<Arc<Plan>>,
    /// When `checkpoint` first came to differ from the last published one.
    dirty_since: Option<Instant>,
    /// The last batch had events. A sink may be waiting for the checkpoint that follows, in order to load them.
    pub has_fresh_events: bool,
    /// Says which read has been put off since the last poll began, if any.
    pub awaited_window: Option<String>,
}

impl<'a> Table<'a> {
    pub fn new(task: &'a mut TaskState, live: LiveTable, checkpoint: &'a mut Checkpoint) -> Self {
        let (context, partitions) = (task.context.clone(), PartitionSampler::default());
        let (plan, dirty_since, awaited_window) = (None, None, None);
        Self { task, context, live, checkpoint, partitions, plan, dirty_since, has_fresh_events: false, awaited_window }
    }

    pub async fn plan(&mut self) -> Result<Arc<Plan>> {
        if self.plan.is_none() {
            let mut plan = Plan::new(&self.context, &self.task.options, self.checkpoint).await?;
            plan.debezium = Box::pin(self.debezium_plan(self.checkpoint, plan.layout())).await?.map(Arc::new);
            self.plan = Some(Arc::new(plan));
        }
        Ok(self.plan.clone().expect("just made"))
    }

    /// `None` if the pipeline writes no topics in Debezium's format.
    pub async fn debezium_plan(&self, checkpoint: &Checkpoint, layout: &Layout) -> Result<Option<DebeziumPlan>> {
        let Some((config, topic)) = self.context.pipeline.debezium.as_ref().zip(self.task.debezium_topic.clone())
        else {
            return Ok(None);
        };
        let table = (&self.live.entry.name, self.task.options.filter.is_some());
        DebeziumPlan::new((&self.context, config), topic, (checkpoint, layout), table).await.map(Some)
    }

    pub async fn encoder(&mut self) -> Result<Encoder> {
        let mut encoder =
            Encoder::new(self.plan().await?, Arc::new(self.checkpoint.next_seq.into()), &self.checkpoint.rejected);
        if let Some((debezium, state)) = encoder.debezium.as_mut().zip(self.checkpoint.debezium.as_ref()) {
            debezium.handover.clone_from(&state.handover);
        }
        Ok(encoder)
    }

    /// Advances the checkpoint with `advance`, and publishes the encoder's events together with it. With no events,
    /// the checkpoint is left for a later publish.
    ///
    /// The caller must have validated the read that produced the events, after that read. Each mode's own `publish`
    /// does both.
    pub async fn publish_validated(
        &mut self,
        encoder: &mut Encoder,
        advance: impl FnOnce(&mut Checkpoint),
    ) -> Result<(), Interrupt> {
        self.task.check_not_paused()?;
        let has_content = encoder.events.count() > 0 || !encoder.events.outcomes.is_empty();
        self.record_rejections(&mut encoder.events).await?;
        let before = self.checkpoint.cursor.clone();
        advance(self.checkpoint);
        if let (Some(debezium), Some(state), Cursor::Cdc(cursor)) =
            (&mut encoder.debezium, &mut self.checkpoint.debezium, &self.checkpoint.cursor)
        {
            debezium.handover.take_if(|handover| handover.is_over(cursor.position.from));
            state.handover.clone_from(&debezium.handover);
        }
        self.task.backoff.succeeded();
        if has_content {
            self.checkpoint.next_seq = encoder.next_seq();
            self.publish(encoder.take_events()).await?;
        } else if self.checkpoint.cursor != before {
            self.mark_dirty();
        }
        Ok(())
    }

    /// Queues the events and the current checkpoint for one Kafka transaction. Does not wait for the commit.
    pub async fn publish(&mut self, mut events: Events) -> Result<()> {
        self.append_to_state_store(&mut events);
        self.dirty_since = None;
        self.checkpoint.key_charset = Some(self.key_charset());
        self.has_fresh_events = events.count() > 0;
        self.context.publish(Batch::new(events, Vec::new(), Box::new(self.checkpoint.clone()))).await?;
        self.task.has_joined = true;
        Ok(())
    }

    /// Turns the state store entries that come with `events` into a chunk, which commits with them.
    fn append_to_state_store(&mut self, events: &mut Events) {
        let entries = std::mem::take(&mut events.key_digests);
        if !entries.is_empty() {
            let topic = self.state_store_topic().name;
            if let Cursor::Watermark(WatermarkCursor { state_store: Some(store), .. }) = &mut self.checkpoint.cursor {
                events.side_records.push(chunk::append(topic, store, &entries));
            }
        }
    }

    pub fn state_store_topic(&self) -> Topic {
        let cluster = &self.context.cluster;
        cluster.topics.published_keys(&cluster.config, self.checkpoint.name(), &self.task.options)
    }

    /// Publishes control events with the checkpoint that they lead to, and makes that the table's checkpoint.
    pub async fn publish_control(&mut self, batch: ControlBatch) -> Result<()> {
        batch.publish(&self.context, self.checkpoint).await?;
        (self.plan, self.dirty_since) = (None, None);
        self.task.has_joined = true;
        self.note_epoch();
        Ok(())
    }

    /// Frees the plan until it is next needed. No encoder may be in use.
    pub fn release_plan(&mut self) {
        if self.plan.is_some() {
            (self.checkpoint.key_charset, self.plan) = (Some(self.key_charset()), None);
        }
    }

    /// Notes that the checkpoint has changed without any event, so that it is published before long.
    pub fn mark_dirty(&mut self) {
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// As [`Table::mark_dirty`], for a change that began at `since`.
    pub fn mark_dirty_since(&mut self, since: Instant) {
        self.dirty_since.get_or_insert(since);
    }

    pub fn dirty_since(&self) -> Option<Instant> {
        self.dirty_since
    }

    /// Fails if masking or row-level security may have distorted the last read. Revoking `UNMASK` or adding a policy
    /// does not alter the table, so this is part of every validation.
    pub async fn validate_masking(&self) -> Result<(), Interrupt> {
        let mode = self.checkpoint.mode;
        // Row-level security does not apply to change tables, so a CDC stream with no masked column needs no check.
        if mode.is_cdc() && self.checkpoint.snapshot.is_none() && !self.task.has_masks {
            return Ok(());
        }
        let (server, database, mut findings) = (&self.context.server, &self.context.database, Vec::new());
        masking::examine(server, database, &self.live, self.task.mode, &self.task.options, &mut findings).await?;
        if findings.iter().any(Finding::blocks) { Err(Interrupt::Stale) } else { Ok(()) }
    }

    /// Whether the table still has every published column with its published type, so that its rows can be read
    /// directly. Under CDC that is not so while the stream has yet to reach a schema change.
    pub fn shape_is_current(&self) -> bool {
        self.checkpoint.shape.captured().all(|column| self.live.source_of(column).is_some())
    }

    /// Whether a unique index enforces the key. True for a table with no key.
    pub fn key_is_enforced(&self) -> bool {
        self.checkpoint.shape.key.is_empty() || selection::key_is_enforced(&self.live, &self.checkpoint.shape)
    }

    /// The widest kind of text among all the keys that the table has published.
    pub fn key_charset(&self) -> KeyCharset {
        let stored = self.checkpoint.key_charset;
        let ignores_accents = || self.key_collations().any(|collation| collation.contains("_AI"));
        let stored = stored.unwrap_or_else(|| if ignores_accents() { KeyCharset::Unicode } else { KeyCharset::Ascii });
        self.plan.as_ref().map_or(stored, |plan| stored.max(*plan.key_charset()))
    }

    pub fn key_collations(&self) -> impl Iterator<Item = &String> {
        let columns = self.checkpoint.shape.key_columns().filter_map(|key| self.live.column(key.source_id()));
        columns.filter_map(|column| column.collation.as_ref())
    }

    /// Awaits a read that has a long lock timeout. Such a read raises no error while it is blocked, so after a few
    /// seconds this says in the log and in the table's status that it is waiting.
    pub async fn await_server<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        if let Some(answer) = answer.as_mut().now_or_never() {
            return answer;
        }
        if let Ok(answer) = timeout(REPORT_WAIT_AFTER, &mut answer).await {
            return answer;
        }
        let detail = format!(
            "{} is waiting for SQL Server to answer a scan of the table. If that lasts, the scan may be blocked by a \
             lock that an open transaction holds. DBCC OPENTRAN names the oldest",
            self.task.name
        );
        info!("{detail}");
        self.context.run.status_store.update(&self.task.name, |status| status.detail = Some(detail));
        let answer = answer.await;
        self.report_status();
        answer
    }

    /// The statements that would get the columns captured that `checkpoint` lacks, if a DBA has yet to run them.
    pub fn pending_dba_statements(&self, checkpoint: &Checkpoint) -> Option<String> {
        let server_info = &self.context.database.server_info;
        capture_instances::pending_statements(&self.live, checkpoint, &self.task.options, server_info)
    }

    /// Says which columns the copy lacks and how to get them, if it is waiting for a DBA.
    pub fn degradation(&self) -> Option<String> {
        let statement = self.pending_dba_statements(self.checkpoint)?;
        let instance = &self.checkpoint.cdc().instance.name;
        let missing = capture_instances::missing_names(&self.checkpoint.shape);
        Some(format!(
            "its capture instance {instance} lacks {missing}, so the copy does too. Have a DBA run: {statement}"
        ))
    }

    /// Updates the table's state and snapshot progress for `status`.
    pub fn report_status(&self) {
        let snapshot = self.checkpoint.snapshot.as_ref().map(|snapshot| SnapshotProgress {
            rows: snapshot.rows,
            estimate: self.live.estimated_rows.max(snapshot.rows),
        });
        let rejected = self.checkpoint.rejected.error(&self.task.name).map(|error| error.message);
        let cause =
            self.degradation().into_iter().chain(rejected).reduce(|one, other| format!("{one}\n  Also, {other}"));
        let detail = cause.map(|cause| format!("{} is degraded: {cause}", self.task.name));
        let state = match (&detail, snapshot) {
            (Some(_), _) => State::Degraded,
            _ if self.awaited_window.is_some() => State::Waiting,
            (None, Some(_)) => State::Snapshot,
            (None, None) => State::Streaming,
        };
        let detail = detail.or(self.awaited_window.clone());
        self.context.run.status_store.update(&self.task.name, |status| {
            if let Some(warning) = detail.as_ref().filter(|_| status.detail != detail) {
                tracing::warn!("{warning}");
            }
            (status.state, status.detail, status.snapshot) = (state, detail, snapshot);
            status.rejected_rows = self.checkpoint.rejected.rows().len();
        });
    }
}
