//! The publisher's thread, which gathers queued batches into transactions.
//!
//! Each transaction sends the events and control events of its batches, waits until they are acknowledged, sends each
//! table's last checkpoint and then the last report of progress, and commits.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::{runtime::Handle, sync::oneshot};

use super::{
    Batch, Destination, Failure, Publisher,
    deliveries::{CONTROL, Stream, UNTRACKED},
    enqueue::Outgoing,
    handle::{CommittedCheckpoints, Request},
    producer::TransactionalProducer,
};
use crate::{
    format::avro,
    kafka::{Cluster, checkpoints::Claims, client::BackgroundDrop, journal::Journal, tails},
    metrics,
    model::{
        Result, Shard, TableName, checkpoint::Checkpoint, command::Commands, continuity::SourceContinuity,
        control::ControlEvent,
    },
    service::{StatusStore, blocking, crash_point},
};

/// A new transaction waits this long for batches of other tables to join it.
const LINGER: Duration = Duration::from_millis(5);
/// How long a transaction waits for the next batch of a snapshot or a backlog. A commit takes several round trips, and
/// readers stall meanwhile, so it should not follow every short gap between batches.
const BULK_LINGER: Duration = Duration::from_millis(50);
/// A transaction that has been open this long takes no more batches.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(500);

/// Completes when the publisher's thread ends.
pub type Outcome = oneshot::Receiver<Result<(), Failure>>;

/// A producer that has fenced every earlier writer of its tables.
pub struct Transactions {
    cluster: Arc<Cluster>,
    producer: TransactionalProducer,
    /// For each table, the delivery tag of its current stream.
    tags: HashMap<TableName, usize>,
    /// The same for each table's topic in Debezium's format, by the topic's name.
    debezium_tags: HashMap<String, usize>,
    runtime: Handle,
    committed: CommittedCheckpoints,
    /// For each table, control events that wait for its earlier events to be acknowledged.
    postponed: BTreeMap<TableName, Controls>,
}

/// The control events of one batch.
struct Controls {
    tag: usize,
    events: Vec<ControlEvent>,
    /// The end offsets that the batch's checkpoint names.
    ends: Vec<i64>,
}

impl Transactions {
    /// Fences every source that may be writing tables of `shard`, and commits a claim to them.
    ///
    /// These are the first two of the three steps in `checkpoints/claims.rs`. The caller must take the third: read the
    /// checkpoints again, and check that no rival is left.
    pub async fn fence(cluster: &Arc<Cluster>, shard: Shard, claims: &Claims) -> Result<Transactions> {
        let open = |index| TransactionalProducer::open(cluster, index);
        let rivals = claims.rivals(shard).into_iter().map(open);
        let (producer, rivals) = tokio::try_join!(open(shard.index), try_join_all(rivals))?;
        drop(BackgroundDrop::new(rivals));
        let (cluster, (key, value)) = (cluster.clone(), claims.record(shard));
        blocking(move || {
            let claim = || {
                producer.begin()?;
                producer.send_one(&cluster.topics.checkpoints().name, &key, &value)?;
                producer.flush()?;
                crash_point("source.before_claim");
                producer.commit()
            };
            claim().map_err(|failure| failure.error)?;
            let (tags, debezium_tags, committed, postponed) = Default::default();
            Ok(Transactions {
                cluster,
                producer,
                tags,
                debezium_tags,
                runtime: Handle::current(),
                committed,
                postponed,
            })
        })
        .await
    }

    /// Starts the thread. It publishes until every [`Publisher`] is dropped, or until the first failure.
    pub fn spawn(
        mut self,
        control_schema: u32,
        commands: Journal<Commands>,
        status_store: Arc<StatusStore>,
    ) -> (Publisher, Outcome) {
        let (publisher, inbox) = Publisher::new(commands, self.committed.clone());
        let (report, outcome) = oneshot::channel();
        std::thread::spawn(move || {
            let requests = &inbox.requests;
            let result =
                requests.iter().try_for_each(|first| self.transact(first, requests, control_schema, &status_store));
            let _ = report.send(result);
            inbox.close();
        });
        (publisher, outcome)
    }

    /// Runs one transaction, with `first` and whatever else arrives while it is open.
    fn transact(
        &mut self,
        first: Request,
        inbox: &mpsc::Receiver<Request>,
        control_schema: u32,
        status_store: &StatusStore,
    ) -> Result<(), Failure> {
        if let Request::Flush(sender) = first {
            // Every earlier batch is committed. An empty transaction must not be opened: librdkafka would send no
            // commit request for it, and `commit` would take the missing response for a failure.
            let _ = sender.send(());
            return Ok(());
        }
        let opened = Instant::now();
        // For each stream, its last checkpoint and the number of its events in this transaction.
        let mut reached = BTreeMap::<usize, (Box<Checkpoint>, u64)>::new();
        let (mut waiting, mut reports, mut tenants, mut has_events) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new(), false);
        self.producer.begin()?;
        let (mut next, mut linger_until) = (Some(first), opened + LINGER);
        while let Some(request) = next {
            match request {
                Request::Flush(sender) => waiting.push(sender),
                Request::Send(records, _space) => self.producer.send_records(&records, UNTRACKED)?,
                Request::Report(report) => _ = reports.insert(report.key(), report),
                Request::Publish(mut batch, _space) => {
                    has_events |= batch.events.count() > 0 || !batch.control.is_empty();
                    if batch.is_bulk() {
                        linger_until = Instant::now() + BULK_LINGER;
                    }
                    tenants.extend(batch.tenant.take().map(|tenant| (tenant.key, tenant.json)));
                    if self.postponed.contains_key(&batch.checkpoint.table) {
                        self.send_postponed(control_schema)?;
                    }
                    let tag = self.tag(&batch.checkpoint);
                    let events = batch.events.count() as u64 + reached.get(&tag).map_or(0, |(_, events)| *events);
                    reached.insert(tag, (self.send_batch(batch, tag, control_schema)?, events));
                }
            }
            let linger = linger_until.saturating_duration_since(Instant::now());
            next = (opened.elapsed() < LONGEST_TRANSACTION).then(|| inbox.recv_timeout(linger).ok()).flatten();
        }
        // Every run commits reports and checkpoints, so a test that crashed at those would never see a run end.
        let crash_point = |name| _ = has_events.then(|| crash_point(name));
        self.send_postponed(control_schema)?;
        self.producer.flush()?;
        self.refuse_other_writers()?;
        crash_point("source.before_checkpoint");
        let topic = self.cluster.topics.checkpoints().name;
        for (tag, (checkpoint, _)) in &mut reached {
            self.fill_offsets(checkpoint, *tag);
            let json = serde_json::to_vec(checkpoint).expect("a checkpoint is JSON");
            self.producer.send_one(&topic, &checkpoint.table.key(), &json)?;
        }
        // Whoever reads a tenant's position has then read the offsets that its events lie below.
        for (key, json) in tenants {
            self.producer.send_one(&topic, &key, &json)?;
        }
        for (key, report) in reports {
            self.producer.send_one(&topic, &key, &serde_json::to_vec(&report).expect("a report is JSON"))?;
        }
        self.producer.flush()?;
        crash_point("source.before_commit");
        self.producer.commit()?;
        crash_point("source.after_commit");
        for (checkpoint, events) in reached.into_values() {
            metrics::EVENTS_PUBLISHED.add(&checkpoint.table, events);
            status_store.update(&checkpoint.table, |status| status.reach(&checkpoint, events));
            self.committed.lock().insert(checkpoint.table.clone(), checkpoint);
        }
        waiting.into_iter().for_each(|sender| _ = sender.send(()));
        Ok(())
    }

    /// Returns the delivery tag of the checkpoint's stream, and starts tracking the stream if it is new.
    ///
    /// Offsets are tracked here because a table's task knows only the offsets that it started with.
    fn tag(&mut self, checkpoint: &Checkpoint) -> usize {
        let streams = &mut self.producer.deliveries().streams;
        let known = self.tags.get(&checkpoint.table).copied().filter(|tag| streams[*tag].id == checkpoint.stream);
        let tag = known.unwrap_or_else(|| {
            self.tags.insert(checkpoint.table.clone(), streams.len());
            let (id, continuity) = (checkpoint.stream, checkpoint.continuity.clone());
            streams.push(Stream { id, continuity, ..Stream::new(&checkpoint.table, &checkpoint.topic) });
            streams.len() - 1
        });
        let Stream { ends, continuity, .. } = &mut streams[tag];
        ends.extend(checkpoint.ends.iter().skip(ends.len()));
        continuity.widen(ends.len());
        tag
    }

    fn debezium_tag(
        &mut self,
        table: &TableName,
        Destination { topic, ends, is_exclusive, .. }: &Destination,
    ) -> usize {
        if !is_exclusive {
            return UNTRACKED;
        }
        let streams = &mut self.producer.deliveries().streams;
        let tag = *self.debezium_tags.entry(topic.clone()).or_insert_with(|| {
            streams.push(Stream::new(table, topic));
            streams.len() - 1
        });
        let stream = &mut streams[tag];
        stream.ends.extend(ends.iter().skip(stream.ends.len()));
        stream.written_in.get_or_insert_default().resize(stream.ends.len(), None);
        tag
    }

    /// Fails before the commit if someone else has written rows to one of the Debezium topics during this run.
    fn refuse_other_writers(&self) -> Result<()> {
        let unexplained = std::mem::take(&mut self.producer.deliveries().unexplained);
        for (partition, offsets) in unexplained {
            if self.runtime.block_on(tails::has_value_in(&self.cluster, partition.clone(), offsets))? {
                return Err(tails::another_writer(&partition.0));
            }
        }
        Ok(())
    }

    /// Fills in the end offsets and digests, which only the delivery reports reveal.
    fn fill_offsets(&self, checkpoint: &mut Checkpoint, tag: usize) {
        let stream = &self.producer.deliveries().streams[tag];
        let SourceContinuity { request_ms, lost, .. } = std::mem::take(&mut checkpoint.continuity);
        (checkpoint.ends, checkpoint.continuity) =
            (stream.ends.clone(), SourceContinuity { request_ms, lost, ..stream.continuity.clone() });
    }

    /// Sends everything in the batch but its checkpoint, which is returned.
    ///
    /// A control event lists the end offset of each partition, so the events before it must be acknowledged first.
    /// Waiting for that here would hold up the other tables. So it is postponed until the table's next batch, or the
    /// end of the transaction.
    fn send_batch(&mut self, batch: Batch, tag: usize, control_schema: u32) -> Result<Box<Checkpoint>, Failure> {
        if batch.checkpoint.has_own_events() {
            self.producer.send_events(&batch.checkpoint.topic, &batch.events, tag)?;
        }
        if let Some(records) = &batch.events.debezium {
            let tag = self.debezium_tag(&batch.checkpoint.table, &records.destination);
            self.producer.send_records(records, tag)?;
        }
        for record in &batch.events.side_records {
            self.producer.send_one(&record.topic, &record.key, &record.value)?;
        }
        if !batch.control.is_empty() {
            let controls = Controls { tag, events: batch.control, ends: batch.checkpoint.ends.clone() };
            let has_events_in_flight = self.producer.deliveries().streams[tag].in_flight > 0;
            match has_events_in_flight {
                true => _ = self.postponed.insert(batch.checkpoint.table.clone(), controls),
                false => self.send_controls(controls, control_schema)?,
            }
        }
        Ok(batch.checkpoint)
    }

    fn send_postponed(&mut self, control_schema: u32) -> Result<(), Failure> {
        self.producer.flush()?;
        std::mem::take(&mut self.postponed).into_values().try_for_each(|it| self.send_controls(it, control_schema))
    }

    fn send_controls(
        &self,
        Controls { tag, events, ends: lowest_ends }: Controls,
        control_schema: u32,
    ) -> Result<(), Failure> {
        for mut event in events {
            let mut deliveries = self.producer.deliveries();
            let Stream { ends, continuity, .. } = &mut deliveries.streams[tag];
            ends.iter_mut().zip(&lowest_ends).for_each(|(end, at_least)| *end = *at_least.max(end));
            (event.ends, event.digests, continuity.key_schema) = (ends.clone(), continuity.digests.clone(), None);
            drop(deliveries);
            let (key, value) = (event.table.to_string(), avro::control::write(control_schema, &event));
            let record = Outgoing { partition: 0, key: Some(key.as_bytes()), value: &value };
            self.producer.send(&self.cluster.topics.control().name, &[record], CONTROL + tag)?;
        }
        Ok(())
    }
}
