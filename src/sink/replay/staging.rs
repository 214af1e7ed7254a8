//! Reads a replay's range from Kafka into a staging table, which one transaction can then apply to the target.
//!
//! Nothing touches the target here, so partitions need not wait for each other at control events as they do in a
//! sink. Each epoch has a batch of its own, with the columns that `lineage` gives it.

use std::{collections::BTreeMap, sync::Arc};

use rdkafka::{Message, message::BorrowedMessage};
use tokio::sync::mpsc;

use super::{
    interrupted,
    lineage::{self, Epoch},
    progress,
    range::Range,
    tenants::TenantHistories,
};
use crate::{
    config::Write,
    format::avro::{decoder::TableDecoder, event::Op},
    kafka::{
        Cluster,
        provision::settings,
        reader::{Reader, Until},
    },
    model::{
        Error, Result,
        continuity::DigestVerifier,
        control::{ControlEvent, ControlKind},
    },
    service::{Run, blocking},
    sink::{context::Sink, erasures::Erasures},
    targets::{
        Lease,
        batch::{Batch, Staged, StagedColumn, leaves_out_corrections},
        commit::{BatchContext, Sweep},
        state::TableState,
    },
};

/// Progress is shown once in this many records.
const SHOW_EVERY: u64 = 1024;

pub struct RangeReader {
    /// The columns that the staging table needs.
    pub columns: Vec<StagedColumn>,
    pub erasures: Erasures,
    /// Events that do not fit the target are left out, as they were when the sink first met them.
    pub takes_unfit: bool,
    cluster: Arc<Cluster>,
    run: Run,
    /// The control events that the target has gone past.
    passed: Vec<Arc<ControlEvent>>,
    state: TableState,
    from: Vec<i64>,
    until: Vec<i64>,
    /// By epoch, and by the number from [`TenantHistories::place`]. Partitions are read side by side, so several
    /// batches fill at once.
    batches: BTreeMap<(i32, i32), EpochBatch>,
    tenants: Option<TenantHistories>,
    /// When the batches together exceed this many bytes, the largest is uploaded.
    budget: usize,
    events: u64,
    /// How many records were skipped because they are not events of this table.
    foreign: u64,
}

struct EpochBatch {
    batch: Batch,
    batch_context: BatchContext,
    /// Where the epoch ends in each partition.
    ends: Vec<i64>,
    /// The epoch is part of an unfinished snapshot, whose rows the sink removed when the snapshot began again.
    is_abandoned: bool,
    /// The first epoch of the range that has had this shape ever since.
    shape_since: i32,
}

type Outbox = mpsc::Sender<(Staged, BatchContext)>;

impl RangeReader {
    pub fn new<'a>(
        sink: &Sink,
        state: &TableState,
        (epochs, tenants): (&'a [Epoch], Option<TenantHistories>),
        range: &Range,
        budget: usize,
    ) -> RangeReader {
        let ends_before_range = |next: &&Epoch| next.start.ends.iter().zip(&range.from).all(|(end, from)| end <= from);
        let first = epochs[1..].iter().take_while(ends_before_range).count();
        let passed: Vec<&ControlEvent> = epochs.iter().map(|epoch| &*epoch.start).collect();
        let mut shape_since = &epochs[first].start;
        let epoch_batch = |(index, epoch): (usize, &'a Epoch)| {
            if epoch.start.shape != shape_since.shape {
                shape_since = &epoch.start;
            }
            let (so_far, later) = passed.split_at(index + 1);
            let mut batch = Batch::of(epoch.columns.clone().into(), state.write);
            batch.leaves_out_corrections =
                leaves_out_corrections(state.write, epoch.start.mode, &epoch.start.shape) && !is_in_snapshot(so_far);
            let is_abandoned = state.write == Write::Append && tenants.is_none() && is_abandoned(so_far, later);
            let ends = later.first().map_or(&range.until, |next| &next.ends).clone();
            // A shared table has thousands of epochs, and each database's events get their context as they come.
            let batch_context =
                if tenants.is_some() { BatchContext::default() } else { batch_context(state.write, so_far, later) };
            (
                (epoch.start.epoch, 0),
                EpochBatch { batch, batch_context, ends, is_abandoned, shape_since: shape_since.epoch },
            )
        };
        RangeReader {
            columns: lineage::union(&epochs[first..]),
            erasures: Erasures::default(),
            takes_unfit: false,
            cluster: sink.cluster.clone(),
            run: sink.run.clone(),
            passed: epochs.iter().map(|epoch| epoch.start.clone()).collect(),
            state: state.clone(),
            from: range.from.clone(),
            until: range.until.clone(),
            batches: epochs.iter().enumerate().skip(first).map(epoch_batch).collect(),
            tenants,
            budget,
            events: 0,
            foreign: 0,
        }
    }

    /// Reads on one thread while the session uploads. Returns the number of events staged, and the histories
    /// that it was given.
    pub async fn stage_into(self, lease: &mut Lease<'_>, staging: &str) -> Result<(u64, Option<TenantHistories>)> {
        let columns = self.columns.clone();
        let reader =
            Reader::open_at(&self.cluster, &self.state.topic, self.from.clone(), Until::LastStableOffset).await?;
        let verifier = self.verifier().await?;
        let (outbox, mut inbox) = mpsc::channel(1);
        let upload = async move {
            while let Some((staged, batch_context)) = inbox.recv().await {
                lease.add_to_replay(staging, &columns, staged, batch_context).await?;
            }
            Ok(())
        };
        let (uploaded, events) = tokio::join!(upload, blocking(move || self.read(&reader, verifier, &outbox)));
        uploaded.and(events)
    }

    /// A verifier that expects the digest of every control event passed, and then those in the state. If Kafka had
    /// lost an event unnoticed, the replay would bring back the value from before that event.
    async fn verifier(&self) -> Result<DigestVerifier> {
        let TableState { topic, write, shape, continuity, .. } = &self.state;
        let merged_by_key = *write == Write::Merge && !shape.key.is_empty();
        let is_compacted = settings::check_compaction(&self.cluster, topic, merged_by_key).await?;
        let mut verifier = DigestVerifier::new(Vec::new(), &self.from, is_compacted);
        self.passed.iter().for_each(|event| verifier.expect(&event.ends, &event.digests));
        verifier.expect_digests(&continuity.partitions);
        Ok(verifier)
    }

    fn read(
        mut self,
        reader: &Reader,
        mut verifier: DigestVerifier,
        outbox: &Outbox,
    ) -> Result<(u64, Option<TenantHistories>)> {
        let decoder = TableDecoder::new(&self.state.table, &self.passed);
        let (mut done, mut size) = (0, 0);
        let all = self.until.iter().zip(&self.from).map(|(until, from)| (until - from).max(0)).sum();
        reader.catch_up(|message| {
            if self.run.shutdown.is_cancelled() {
                return Err(interrupted());
            }
            if message.offset() >= self.until[message.partition() as usize] {
                return Ok(());
            }
            let place =
                || format!("at {} partition {} offset {}", message.topic(), message.partition(), message.offset());
            size += self.take(message, &decoder, &mut verifier).map_err(|failure| failure.at(place()))?;
            while size > self.budget {
                let largest =
                    self.batches.values_mut().max_by_key(|epoch| epoch.batch.size).expect("a batch has grown");
                size -= largest.batch.size;
                largest.send(outbox)?;
            }
            if done % SHOW_EVERY == 0 {
                self.run
                    .status_store
                    .update(&self.state.table, |status| status.snapshot = Some(progress(done as i64, all)));
            }
            done += 1;
            Ok(())
        })?;
        verifier.reach(&self.until);
        if let Some(loss) = verifier.loss(&self.state.topic) {
            return Err(Error::table(format!("{loss}. {}", self.state.table.reload_advice())));
        }
        self.batches.values_mut().filter(|epoch| epoch.batch.events > 0).try_for_each(|epoch| epoch.send(outbox))?;
        self.run.status_store.update(&self.state.table, |status| status.snapshot = Some(progress(all, all)));
        Ok((self.events, self.tenants))
    }

    /// Adds a record to the batch of its epoch, and returns by how many bytes that batch has grown.
    fn take(
        &mut self,
        message: &BorrowedMessage<'_>,
        decoder: &TableDecoder,
        verifier: &mut DigestVerifier,
    ) -> Result<usize> {
        let record = message.payload().unwrap_or_default();
        let (schema_id, layout, event) = match decoder.read(record) {
            Ok(read) => read,
            Err(cause) => return self.skip_foreign(cause.0),
        };
        let is_within_epoch = |epoch: &&mut EpochBatch| {
            epoch.ends.get(message.partition() as usize).is_some_and(|end| message.offset() < *end)
        };
        let epoch = self
            .batches
            .get_mut(&(event.metadata.epoch, 0))
            .filter(is_within_epoch)
            .filter(|_| event.stream == self.state.stream);
        let Some(mut epoch) = epoch else { return self.skip_foreign("it belongs to another stream or epoch") };
        verifier.add(message.partition() as usize, message.offset(), record);
        if epoch.is_abandoned && event.op == Op::Read || self.erasures.covers(layout, &event) {
            return Ok(0);
        }
        if let Some(tenants) = &mut self.tenants {
            let at = (message.partition() as usize, message.offset());
            let Some((number, batch_context)) = tenants.place(event.database, event.metadata.epoch, at) else {
                return Ok(0);
            };
            let key = (epoch.shape_since, number);
            if !self.batches.contains_key(&key) {
                let first = &self.batches[&(key.0, 0)];
                let batch = Batch::of(first.batch.columns(), self.state.write);
                self.batches.insert(key, EpochBatch { batch, ends: Vec::new(), ..*first });
            }
            epoch = self.batches.get_mut(&key).expect("it has just been added");
            epoch.batch_context = batch_context;
        }
        let before = epoch.batch.size;
        epoch.batch.takes_unfit = self.takes_unfit;
        epoch.batch.push(schema_id, layout, &event)?;
        self.events += 1;
        Ok(epoch.batch.size - before)
    }

    /// Skips at most as many records as the sink sent to the dead-letter topic. One more would be an event that the
    /// sink has loaded, and leaving it out would bring back an older value.
    fn skip_foreign(&mut self, cause: &str) -> Result<usize> {
        self.foreign += 1;
        match self.foreign > self.state.dead_letters {
            true => Err(Error::table(format!("the sink has loaded a record that cannot be read now: {cause}"))),
            false => Ok(0),
        }
    }
}

impl EpochBatch {
    fn send(&mut self, outbox: &Outbox) -> Result<()> {
        let staged = self.batch.take().stage()?;
        let staged = if staged.unfit.is_empty() { staged } else { staged.select(&staged.fitting())? };
        // Sending fails only if the upload has failed, and `stage_into` then reports the upload's error instead.
        outbox.blocking_send((staged, self.batch_context)).map_err(|_| interrupted())
    }
}

/// What the target's statements need to know about one epoch's events. Here and below, `so_far` are the control events
/// up to the one that begins the epoch, and `later` are those after it.
fn batch_context(write: Write, so_far: &[&ControlEvent], later: &[&ControlEvent]) -> BatchContext {
    let start = so_far.last().expect("an epoch has a start");
    let snapshot = so_far.iter().rfind(|event| event.kind == ControlKind::SnapshotStart);
    BatchContext {
        corrects_since: snapshot.map(|event| event.seq).filter(|_| write == Write::History && start.mode.is_cdc()),
        sweep: later.iter().filter_map(|event| Sweep::of(event)).find(|sweep| sweep.below > start.seq),
    }
}

fn is_snapshot_boundary(event: &&&ControlEvent) -> bool {
    matches!(event.kind, ControlKind::SnapshotStart | ControlKind::SnapshotEnd)
}

fn is_in_snapshot(so_far: &[&ControlEvent]) -> bool {
    so_far.iter().rfind(is_snapshot_boundary).is_some_and(|last| last.kind == ControlKind::SnapshotStart)
}

/// Whether the epoch is part of a keyless snapshot that began again before it ended.
fn is_abandoned(so_far: &[&ControlEvent], later: &[&ControlEvent]) -> bool {
    let next = later.iter().find(is_snapshot_boundary);
    is_in_snapshot(so_far)
        && next.is_some_and(|next| next.kind == ControlKind::SnapshotStart && next.shape.key.is_empty())
}
