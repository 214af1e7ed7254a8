//! The one Kafka consumer that fetches for all tables, on a thread of its own.
//!
//! The thread offers each record to its table's buffer, and wakes the table's task when there is something to do.
//! Partitions are assigned by hand, at the offsets stored in the target: the consumer never joins its group.
//! While the buffers together exceed their budget, it fetches nothing and asks the largest to leave memory.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use ahash::RandomState;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer as _},
    error::KafkaError,
    message::BorrowedMessage,
};
use tokio::sync::watch;

use super::{
    buffer::{Offered, SharedBuffer},
    memory::Memory,
};
use crate::{
    config,
    kafka::{Cluster, FetchOptions, Logger, positions, reader::is_transient},
    model::{Error, Kind, Result},
    service::allocator,
};

const POLL: Duration = Duration::from_millis(50);
/// A poll never returns a transaction marker, so only the consumer's position shows that one has been passed.
/// Markers come soon after a record or an assignment, so a table's positions are read often for this long after either.
const MARKERS_FOLLOW_WITHIN: Duration = Duration::from_secs(2);
/// How often the positions of all tables are read, at most.
const IDLE_HOUSEKEEPING: Duration = Duration::from_secs(3);
const SEEK_TIMEOUT: Duration = Duration::from_secs(10);

enum Request {
    Assign(Arc<SharedBuffer>),
    Unassign(String),
    MirrorOffsets(String, Vec<i64>),
    Close,
}

/// The handle through which the tables' tasks direct the consumer's thread.
pub struct Consumer {
    requests: mpsc::Sender<Request>,
    /// Holds the error that ended the thread, if any. The channel closes when the thread has ended.
    failure: watch::Receiver<Option<Error>>,
}

impl Consumer {
    pub fn start(cluster: &Arc<Cluster>, config: &config::Sink, memory: Memory, tables: usize) -> Result<Consumer> {
        allocator::favor_memory();
        let client = cluster.consumer(
            &cluster.topics.sink_group(&config.name),
            config.max_memory_bytes(),
            FetchOptions { topics: tables, ..FetchOptions::default() },
        )?;
        let mut fetcher = Fetcher {
            cluster: cluster.clone(),
            tables: HashMap::default(),
            unassigned: HashSet::new(),
            memory,
            batch_bytes: config.batch_bytes(),
            drained_at: Instant::now(),
            has_polled: false,
        };
        let (requests, inbox) = mpsc::channel();
        let (report, failure) = watch::channel(None);
        std::thread::spawn(move || {
            if let Err(error) = fetcher.run(&client, &inbox) {
                report.send_replace(Some(error));
            }
            drop(client);
        });
        Ok(Consumer { requests, failure })
    }

    /// Starts fetching a table's topic into `buffer`. Call it again whenever the buffer has new partitions, or
    /// partitions to resume or to rewind.
    pub fn assign(&self, buffer: &Arc<SharedBuffer>) {
        self.request(Request::Assign(buffer.clone()));
    }

    pub fn unassign(&self, buffer: &SharedBuffer) {
        self.request(Request::Unassign(buffer.topic.clone()));
    }

    /// Commits offsets to the consumer group, for lag monitors. The sink never reads them back.
    pub fn mirror_offsets(&self, topic: &str, offsets: &[i64]) {
        self.request(Request::MirrorOffsets(topic.to_owned(), offsets.to_vec()));
    }

    fn request(&self, request: Request) {
        // Sending fails only if the thread has ended, which `failed` reports.
        let _ = self.requests.send(request);
    }

    /// Returns once the thread has ended, with the reason.
    pub async fn failed(&self) -> Error {
        let failure = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        failure.unwrap_or_else(|| Error::process("the Kafka consumer has ended"))
    }

    /// Ends the thread, and gives the mirrored offsets a moment to reach the broker.
    pub async fn close(&self) {
        self.request(Request::Close);
        let _ = tokio::time::timeout(Duration::from_secs(2), self.failure.clone().wait_for(Option::is_some)).await;
    }
}

/// The state of the consumer's thread.
struct Fetcher {
    cluster: Arc<Cluster>,
    /// By topic.
    tables: HashMap<String, AssignedTable, RandomState>,
    /// The topics that have been assigned earlier, and are not now.
    unassigned: HashSet<String>,
    memory: Memory,
    /// The size at which a buffer is full.
    batch_bytes: usize,
    /// When a poll last found nothing. Whatever had been fetched by then has been delivered.
    drained_at: Instant,
    /// There has been a poll since positions were last read.
    has_polled: bool,
}

struct AssignedTable {
    buffer: Arc<SharedBuffer>,
    /// How many of the topic's partitions are assigned.
    partitions: usize,
    /// The buffer has changed since the table's task was last woken.
    needs_wake: bool,
    /// When the table's task was last woken.
    changed_at: Instant,
}

impl Fetcher {
    fn run(&mut self, client: &BaseConsumer<Logger>, inbox: &mpsc::Receiver<Request>) -> Result<()> {
        let (mut last_activity, mut last_housekeeping, mut busy_interval) = (Instant::now(), Instant::now(), POLL);
        let mut all_due_at = Instant::now() + IDLE_HOUSEKEEPING;
        loop {
            for request in inbox.try_iter() {
                last_activity = Instant::now();
                match request {
                    Request::Assign(buffer) => self.assign(client, buffer)?,
                    Request::Unassign(topic) => self.unassign(client, topic)?,
                    Request::MirrorOffsets(topic, offsets) => {
                        _ = client.commit(&at_offsets(&topic, (0..).zip(offsets)), CommitMode::Async)
                    }
                    Request::Close => return Ok(()),
                }
            }
            if self.fetch(client)? {
                last_activity = Instant::now();
            }
            let is_busy = last_activity.elapsed() < MARKERS_FOLLOW_WITHIN;
            if last_housekeeping.elapsed() >= if is_busy { busy_interval } else { IDLE_HOUSEKEEPING } {
                let begun = Instant::now();
                let reads_all = begun >= all_due_at;
                // Only a poll moves a position.
                if std::mem::take(&mut self.has_polled) || reads_all {
                    self.pass_markers(client, reads_all)?;
                }
                self.wake_tasks();
                last_housekeeping = Instant::now();
                // With thousands of partitions this takes a while, so it gets only a small share of the time.
                if reads_all {
                    all_due_at = begun + IDLE_HOUSEKEEPING.max(begun.elapsed() * 100);
                } else {
                    busy_interval = (POLL / 2).max(begun.elapsed() * 20);
                }
            }
        }
    }

    /// Polls for up to [`POLL`]. Returns whether there were records, or the memory budget kept it from polling.
    fn fetch(&mut self, client: &BaseConsumer<Logger>) -> Result<bool> {
        // Reading the clock for every record costs a twentieth of the sink's CPU time. So the deadline is checked every
        // 32 records, and the time left is computed only when a poll without a wait has found nothing.
        let (begun, mut taken) = (Instant::now(), 0);
        while taken % 32 != 31 || begun.elapsed() < POLL {
            if self.memory.used() > self.memory.budget {
                std::thread::sleep(POLL / 5);
                return Ok(true);
            }
            self.has_polled = true;
            match client.poll(Duration::ZERO).or_else(|| client.poll(POLL.saturating_sub(begun.elapsed()))) {
                Some(Ok(message)) => self.deliver(client, &message)?,
                Some(Err(error)) if !is_transient(&error) => return Err(self.failed(&error)),
                Some(Err(_)) => break,
                None => {
                    self.drained_at = Instant::now();
                    break;
                }
            }
            taken += 1;
        }
        Ok(taken > 0)
    }

    fn deliver(&mut self, client: &BaseConsumer<Logger>, message: &BorrowedMessage<'_>) -> Result<()> {
        let Some(table) = self.tables.get_mut(message.topic()) else { return Ok(()) };
        let mut buffer = table.buffer.lock();
        table.needs_wake = true;
        let offered = buffer.offer(message, BorrowedMessage::detach);
        if let Offered::SkipTo(offset) = offered {
            drop(buffer);
            let skipped = client.seek(message.topic(), message.partition(), Offset::Offset(offset), SEEK_TIMEOUT);
            skipped.map_err(|error| Error::retry(self.cluster.failure("skip ahead in a partition", &error)))?;
        } else if offered == Offered::Refused {
            drop(buffer);
            // Both calls discard what has been fetched ahead, so no later record of the partition can still arrive.
            let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
            let paused = client.pause(&at_offsets(topic, [(partition, 0)]));
            let rewound = paused.and_then(|()| client.seek(topic, partition, Offset::Offset(offset), SEEK_TIMEOUT));
            rewound.map_err(|error| Error::retry(self.cluster.failure("pause a partition", &error)))?;
        } else if buffer.size() >= self.batch_bytes && !buffer.is_full {
            buffer.is_full = true;
            table.buffer.wake.notify_one();
        }
        Ok(())
    }

    fn assign(&mut self, client: &BaseConsumer<Logger>, shared: Arc<SharedBuffer>) -> Result<()> {
        let table = self.tables.entry(shared.topic.clone()).or_insert(AssignedTable {
            buffer: shared.clone(),
            partitions: 0,
            needs_wake: true,
            changed_at: Instant::now(),
        });
        let mut buffer = shared.lock();
        let resumed = buffer.take_partitions_to_resume().into_iter().map(|partition| (partition as i32, 0));
        let (mut starts, mut rewinds) = (buffer.offsets().to_vec(), buffer.rewinds());
        for (partition, offset) in rewinds.extract_if(.., |(partition, _)| *partition >= table.partitions) {
            starts[partition] = offset;
            buffer.note_rewind(partition, offset);
        }
        let added = at_offsets(&shared.topic, (0..).zip(starts).skip(table.partitions));
        (table.partitions, table.needs_wake) = (buffer.offsets().len(), true);
        drop(buffer);
        client.resume(&at_offsets(&shared.topic, resumed)).map_err(|error| self.failed(&error))?;
        if added.count() > 0 {
            client.incremental_assign(&added).map_err(|error| self.failed(&error))?;
        }
        if self.unassigned.remove(&shared.topic) {
            // librdkafka forgets its position in a partition that is unassigned, but does not promise when. An old
            // position would make `pass_markers` skip events.
            let mut partitions = TopicPartitionList::new();
            added.elements().iter().for_each(|it| _ = partitions.add_partition(it.topic(), it.partition()));
            positions(client, &mut partitions).map_err(|error| self.failed(&error))?;
            if partitions.elements().iter().any(|it| matches!(it.offset(), Offset::Offset(_))) {
                return Err(Error::retry(format!("the consumer cannot start again in {}", shared.topic)));
            }
        }
        if rewinds.is_empty() { Ok(()) } else { self.rewind(client, &shared) }
    }

    /// Goes back for the events that a shared table has set aside and may take now. The buffer stays locked, so that
    /// what it needs does not change meanwhile.
    fn rewind(&self, client: &BaseConsumer<Logger>, shared: &SharedBuffer) -> Result<()> {
        let mut buffer = shared.lock();
        for (partition, offset) in buffer.rewinds() {
            client.resume(&at_offsets(&shared.topic, [(partition as i32, 0)])).map_err(|error| self.failed(&error))?;
            let sought = client.seek(&shared.topic, partition as i32, Offset::Offset(offset), SEEK_TIMEOUT);
            sought.map_err(|error| Error::retry(self.cluster.failure("go back in a partition", &error)))?;
            buffer.note_rewind(partition, offset);
        }
        Ok(())
    }

    fn unassign(&mut self, client: &BaseConsumer<Logger>, topic: String) -> Result<()> {
        let Some(table) = self.tables.remove(&topic) else { return Ok(()) };
        let partitions = at_offsets(&topic, (0..table.partitions as i32).map(|partition| (partition, 0)));
        self.unassigned.insert(topic);
        // A partition would still be paused when it is assigned again.
        let resumed = client.resume(&partitions);
        resumed.and_then(|()| client.incremental_unassign(&partitions)).map_err(|error| self.failed(&error))
    }

    /// Moves each buffer's offsets up to the consumer's position, past transaction markers and aborted records.
    ///
    /// Without `reads_all`, it leaves out the tables that have not changed for a while.
    fn pass_markers(&mut self, client: &BaseConsumer<Logger>, reads_all: bool) -> Result<()> {
        let mut partitions = TopicPartitionList::new();
        for (topic, table) in &self.tables {
            if reads_all || table.needs_wake || table.changed_at + MARKERS_FOLLOW_WITHIN > self.drained_at {
                (0..table.partitions as i32).for_each(|partition| _ = partitions.add_partition(topic, partition));
            }
        }
        positions(client, &mut partitions).map_err(|error| self.failed(&error))?;
        for position in partitions.elements() {
            if let (Some(table), Offset::Offset(offset)) = (self.tables.get_mut(position.topic()), position.offset()) {
                table.needs_wake |= table.buffer.lock().pass_markers(position.partition() as usize, offset);
            }
        }
        Ok(())
    }

    /// Wakes the tasks whose buffers have changed. If memory is getting short, the larger buffers count as full.
    fn wake_tasks(&mut self) {
        let is_short = self.memory.used() > self.memory.budget * 2 / 3;
        let largest = self.tables.values().filter(|_| is_short).map(|table| table.buffer.lock().size()).max();
        for table in self.tables.values_mut() {
            if let Some(largest) = largest {
                let mut buffer = table.buffer.lock();
                buffer.is_full |= buffer.size() > largest / 2;
                table.needs_wake |= buffer.is_full;
            }
            if std::mem::take(&mut table.needs_wake) {
                table.changed_at = Instant::now();
                table.buffer.wake.notify_one();
            }
        }
    }

    fn failed(&self, error: &KafkaError) -> Error {
        match self.cluster.failure("consume", error) {
            // The error does not say which table it concerns. After a recovery each task checks its own topic, and
            // the affected one stops.
            failure if failure.kind == Kind::Table => Error { kind: Kind::Retry, ..failure },
            failure => failure,
        }
    }
}

fn at_offsets(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("stored offsets are not negative");
    }
    list
}
