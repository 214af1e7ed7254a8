//! The transactional producer: it sends records, waits for their delivery reports, and commits. These calls block.
//!
//! After any error the producer must be dropped. It deliberately has no way to abort and continue.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use rdkafka::{
    bindings,
    error::KafkaError,
    producer::{BaseProducer, Producer},
};

use super::{
    Destination, Entry, Events, Failure, Records,
    deliveries::{CommitRequests, Deliveries, DeliveryState, RECORD_OVERHEAD, UNTRACKED, Undelivered},
    diagnosis::diagnose,
    enqueue::{FRAMING, Outgoing, TopicHandle, enqueue},
    framed::FramedValue,
    size_limit,
    wakeup::Wakeup,
};
use crate::{
    format::avro,
    kafka::{Cluster, client::metadata::count_partitions, topics::max_batch_bytes},
    model::{Error, Result},
    service::blocking,
};

/// The memory of the events that may wait for the brokers' acknowledgement.
const IN_FLIGHT_BYTES: usize = 4 << 20;
/// How long librdkafka gathers a partition's records before it sends them.
const LINGER: Duration = Duration::from_millis(5);
/// A transaction that has lasted this long checks whether one of its topics has been deleted. librdkafka would wait a
/// whole minute for a deleted topic, and hold up every other table meanwhile.
const SLOW_TRANSACTION: Duration = Duration::from_secs(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct TransactionalProducer {
    cluster: Arc<Cluster>,
    /// Declared before the producer, so that it is dropped first.
    wakeup: Wakeup,
    producer: BaseProducer<Deliveries>,
    /// librdkafka's `batch.size`.
    batch_bytes: usize,
    /// When the transaction began, or last checked for a deleted topic.
    waiting_since: Cell<Instant>,
}

impl TransactionalProducer {
    /// Takes over a shard's transactional id. This fences its previous producer, and ends any transaction that the
    /// previous producer left open.
    pub async fn open(cluster: &Arc<Cluster>, shard: u32) -> Result<Self> {
        let largest = max_batch_bytes(&cluster.config);
        let (id, size, queue) =
            (cluster.topics.transactional_id(shard), largest.to_string(), (largest / 1024).to_string());
        let batch_bytes = size_limit::batch_bytes(cluster);
        let (batch, linger) = (batch_bytes.to_string(), LINGER.as_millis().to_string());
        let tuning = [
            ("batch.num.messages", "50000"),
            ("batch.size", batch.as_str()),
            ("compression.type", "lz4"),
            ("linger.ms", &linger),
            ("queue.buffering.max.kbytes", &queue),
            ("queue.buffering.max.messages", "50000"),
            ("transaction.timeout.ms", "60000"),
        ];
        // `debug=eos` enables the log lines in which `Deliveries` sees a resent commit.
        let fixed = [("transactional.id", &*id), ("message.max.bytes", &size), ("debug", "eos")];
        let producer =
            cluster.clients.create_with_context(&tuning, &fixed, Deliveries::new(&cluster.clients.logger))?;
        let wakeup = Wakeup::new(&producer);
        let waiting_since = Cell::new(Instant::now());
        let opened = Self { cluster: cluster.clone(), wakeup, producer, batch_bytes, waiting_since };
        blocking(move || {
            let started = opened.producer.init_transactions(CALL_TIMEOUT);
            started.map_err(|error| opened.cluster.failure("start transactions", &error))?;
            Ok(opened)
        })
        .await
    }

    /// What the delivery reports have shown so far. Release the guard before calling any other method.
    pub fn deliveries(&self) -> MutexGuard<'_, DeliveryState> {
        self.producer.context().state()
    }

    pub fn begin(&self) -> Result<(), Failure> {
        self.waiting_since.set(Instant::now());
        self.deliveries().transaction += 1;
        self.check("begin a transaction", self.producer.begin_transaction())
    }

    /// Commits the transaction. Fails if the commit request had to be resent, even though the commit succeeded.
    pub fn commit(&self) -> Result<(), Failure> {
        self.flush()?;
        self.check("commit", self.producer.commit_transaction(CALL_TIMEOUT))?;
        self.flush()?;
        match std::mem::take(&mut self.deliveries().commit) {
            CommitRequests { answered: true, unanswered: false } => Ok(()),
            _ => Err(Error::retry(
                "a Kafka commit had to be sent twice, and the first copy could still end a later transaction",
            )
            .into()),
        }
    }

    /// Sends the change events of the stream with this tag, once the client can take them.
    pub fn send_events(&self, topic: &str, events: &Events, tag: usize) -> Result<(), Failure> {
        let records = events.by_partition();
        let partitions = || records.chunk_by(|a, b| a.partition == b.partition);
        let size = |records: &[Outgoing<'_>]| (records[0].partition, records.iter().map(Outgoing::size).sum());
        let sizes: Vec<(i32, usize)> = partitions().map(size).collect();
        self.admit(tag, &sizes, events.count())?;
        if let Some((id, _)) = records.first().and_then(|record| avro::read_frame(record.key?).ok()) {
            self.deliveries().streams[tag].continuity.key_schema = Some(id);
        }
        partitions().try_for_each(|records| self.send(topic, records, tag))
    }

    /// Sends records in Debezium's format. `tag` may be [`UNTRACKED`].
    pub fn send_records(&self, records: &Records, tag: usize) -> Result<(), Failure> {
        let mut rest = records.entries();
        while !rest.is_empty() {
            // With their frames the records can be many times as large as their buffer, so they go in slices.
            let (mut sizes, mut count) = (BTreeMap::<i32, usize>::new(), 0);
            for entry in rest {
                let size = sizes.entry(entry.partition as i32).or_default();
                (*size, count) = (*size + FRAMING + records.length(entry), count + 1);
                if *size > self.batch_bytes * 3 / 4 {
                    break;
                }
            }
            let slice = rest.split_off(..count).expect("they have been counted");
            if tag == UNTRACKED {
                self.send_slice(records, slice.iter().map(|entry| (entry, None)), tag)?;
                continue;
            }
            self.admit(tag, &Vec::from_iter(sizes), count)?;
            let mut deliveries = self.deliveries();
            let values = Vec::from_iter(slice.iter().map(|entry| records.framed(entry, &mut deliveries.spare)));
            drop(deliveries);
            let sent = self.send_slice(records, slice.iter().zip(values.iter().map(Option::as_ref)), tag);
            // Also after an error, since librdkafka may have taken some of them.
            self.deliveries().streams[tag].lent.extend(values.into_iter().flatten());
            sent?;
        }
        Ok(())
    }

    /// Each framed value must afterwards be kept in its stream's `lent`.
    fn send_slice<'a>(
        &self,
        records: &Records,
        entries: impl Iterator<Item = (&'a Entry, Option<&'a FramedValue>)>,
        tag: usize,
    ) -> Result<(), Failure> {
        let Destination { topic, headers, .. } = &*records.destination;
        let explain = |error| self.explain(topic, tag, error);
        let (handle, mut joined) = (TopicHandle::new(&self.producer, topic).map_err(explain)?, Vec::new());
        for (entry, framed) in entries {
            joined.clear();
            if framed.is_none() {
                records.value(entry).iter().for_each(|part| joined.extend_from_slice(part));
            }
            let key = Some(&records.bytes[entry.key.clone()]).filter(|key| !key.is_empty());
            let value = framed.map_or(joined.as_slice(), FramedValue::bytes);
            let record = (Outgoing { partition: entry.partition as i32, key, value }, framed.is_some());
            let common = headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_slice())));
            let all = common.chain(entry.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref())));
            // SAFETY: a stream keeps its lent values until all its records are acknowledged. The streams belong to the
            // producer's context, which is dropped after the client.
            while !unsafe { handle.enqueue(record, all.clone(), tag) }.map_err(explain)? {
                self.await_reports()?;
            }
        }
        Ok(())
    }

    /// Waits until a stream may send `count` records that add `sizes` to its partitions. Counts them as in flight.
    fn admit(&self, tag: usize, sizes: &[(i32, usize)], count: usize) -> Result<(), Failure> {
        // Reports are taken early, so that records are freed while they are still in the CPU cache.
        self.take_reports()?;
        while count > 0 && self.must_wait(tag, sizes) {
            self.cut_linger_short(tag);
            self.await_reports()?;
        }
        let mut deliveries = self.deliveries();
        let stream = &mut deliveries.streams[tag];
        if stream.in_flight == 0 {
            stream.in_flight_since = Instant::now();
            stream.enqueued.clear();
        }
        sizes.iter().for_each(|(partition, size)| *stream.enqueued.entry(*partition).or_default() += size);
        stream.in_flight += count;
        deliveries.bytes_in_flight +=
            sizes.iter().map(|(_, size)| size).sum::<usize>() + count * (RECORD_OVERHEAD - FRAMING);
        Ok(())
    }

    /// Whether too many bytes are in flight, or records of these `sizes` would miss the stream's current requests,
    /// because those have been sent or would be full.
    ///
    /// librdkafka sends a partition nothing more while five of its records await their acknowledgement. If it has more
    /// meanwhile, its thread spins until the broker answers. Holding them back here costs no throughput.
    fn must_wait(&self, tag: usize, sizes: &[(i32, usize)]) -> bool {
        let deliveries = self.deliveries();
        let stream = &deliveries.streams[tag];
        let overflows =
            |(partition, size): &(i32, usize)| stream.enqueued.get(partition).unwrap_or(&0) + size > self.batch_bytes;
        deliveries.bytes_in_flight > IN_FLIGHT_BYTES
            || stream.in_flight > 0 && (stream.in_flight_since.elapsed() >= LINGER || sizes.iter().any(overflows))
    }

    /// Has librdkafka send at once what it is gathering for a stream, since nothing more will join those records.
    fn cut_linger_short(&self, tag: usize) {
        let gathering_for = self.deliveries().streams[tag].in_flight_since.elapsed();
        if let Some(left) = LINGER.checked_sub(gathering_for) {
            // SAFETY: the producer is alive. It ignores `linger.ms` during this call, which always times out.
            unsafe { bindings::rd_kafka_flush(self.producer.client().native_ptr(), left.as_millis() as i32) };
        }
    }

    /// Sends a record to partition 0, without tracking its offset.
    pub fn send_one(&self, topic: &str, key: &str, value: &[u8]) -> Result<(), Failure> {
        self.send(topic, &[Outgoing { partition: 0, key: Some(key.as_bytes()), value }], UNTRACKED)
    }

    /// Sends records of one partition, and waits while librdkafka's queue is full.
    pub fn send(&self, topic: &str, mut records: &[Outgoing<'_>], tag: usize) -> Result<(), Failure> {
        loop {
            match enqueue(&self.producer, topic, records, tag) {
                Ok(taken) if taken == records.len() => return Ok(()),
                Ok(taken) => {
                    records = &records[taken..];
                    self.await_reports()?;
                }
                Err(error) => return Err(self.explain(topic, tag, error)),
            }
        }
    }

    /// An earlier failed delivery makes every send fail. If there was one, it is reported as the real cause.
    fn explain(&self, topic: &str, tag: usize, error: KafkaError) -> Failure {
        self.producer.poll(Duration::from_millis(50));
        let refused = Undelivered { tag, topic: topic.to_owned(), error };
        self.check_deliveries().err().unwrap_or_else(|| diagnose(&self.cluster, &self.producer, refused))
    }

    /// Waits until every record has been acknowledged. The `rdkafka` crate's `flush` would wait in steps of 100 ms.
    pub fn flush(&self) -> Result<(), Failure> {
        while self.producer.in_flight_count() > 0 {
            self.await_reports()?;
        }
        self.check_deliveries()
    }

    fn await_reports(&self) -> Result<(), Failure> {
        self.wakeup.wait(LONGEST_SLEEP);
        self.take_reports()
    }

    fn take_reports(&self) -> Result<(), Failure> {
        // Each poll handles one event.
        (0..self.wakeup.pending()).for_each(|_| self.producer.poll(Duration::ZERO));
        self.check_deliveries()
    }

    fn check_deliveries(&self) -> Result<(), Failure> {
        let failure = self.deliveries().failure.take();
        failure.map_or_else(
            || self.check_for_deleted_topic(),
            |failed| Err(diagnose(&self.cluster, &self.producer, failed)),
        )
    }

    fn check_for_deleted_topic(&self) -> Result<(), Failure> {
        if self.waiting_since.get().elapsed() < SLOW_TRANSACTION {
            return Ok(());
        }
        let deliveries = self.deliveries();
        let awaited = deliveries.streams.iter().filter(|stream| stream.in_flight > 0);
        let internal = [self.cluster.topics.checkpoints().name, self.cluster.topics.control().name];
        let topics = awaited.map(|stream| stream.topic.clone()).chain(internal).collect();
        drop(deliveries);
        let missing = self.first_missing(topics);
        self.waiting_since.set(Instant::now());
        missing.map_or(Ok(()), |topic| Err(Error::retry(format!("the topic {topic} has been deleted")).into()))
    }

    /// Returns the first of these topics that the brokers say does not exist. Gives up at the first lookup that fails.
    fn first_missing(&self, topics: Vec<String>) -> Option<String> {
        let count = |topic: &str| count_partitions(&self.cluster.metadata_client(), topic, SLOW_TRANSACTION / 4).ok();
        let mut counted = topics.into_iter().map_while(|topic| Some((count(&topic)?, topic)));
        counted.find(|(count, _)| count.is_none()).map(|(_, topic)| topic)
    }

    fn check(&self, doing: &str, result: Result<(), KafkaError>) -> Result<(), Failure> {
        result.map_err(|error| self.cluster.failure(doing, &error).into())
    }
}
