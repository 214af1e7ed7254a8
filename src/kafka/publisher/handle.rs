//! The table tasks' side of the publisher: a queue of batches that is bounded in bytes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, mpsc},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Events, Records};
use crate::{
    kafka::journal::Journal,
    model::{
        Error, Result, TableName, checkpoint::Checkpoint, command::Commands, control::ControlEvent, hash::random_id,
        progress::Report,
    },
};

/// A reader publishes its events once they reach this size.
pub const BATCH_BYTES: usize = 512 << 10;
/// The total size of the batches that may wait for the publisher's thread.
const QUEUE_BYTES: usize = 2 << 20;

/// What one table publishes atomically: events, then control events, then the checkpoint that follows them.
///
/// The publisher fills in the offsets and digests of the control events and the checkpoint, from the brokers'
/// acknowledgements.
pub struct Batch {
    pub events: Events,
    pub control: Vec<ControlEvent>,
    /// Boxed, because every future that passes a batch on would hold a copy, and each table has those futures.
    pub checkpoint: Box<Checkpoint>,
    /// In a shared table, the checkpoint of the tenant that the batch comes from.
    pub tenant: Option<TenantRecord>,
}

/// A record of the checkpoints topic.
pub struct TenantRecord {
    pub key: String,
    /// Empty for a tombstone.
    pub json: Arc<[u8]>,
    pub is_in_snapshot: bool,
}

impl Batch {
    pub fn new(events: Events, control: Vec<ControlEvent>, checkpoint: Box<Checkpoint>) -> Batch {
        Batch { events, control, checkpoint, tenant: None }
    }

    /// Whether more is likely to follow at once, because the batch is full or its table is in a snapshot.
    pub(super) fn is_bulk(&self) -> bool {
        self.events.size() >= BATCH_BYTES
            || self.checkpoint.snapshot.is_some()
            || self.tenant.as_ref().is_some_and(|tenant| tenant.is_in_snapshot)
    }
}

pub(super) enum Request {
    /// Dropping the permit frees the batch's space in the queue.
    Publish(Batch, OwnedSemaphorePermit),
    /// Records that belong to no table.
    Send(Records, OwnedSemaphorePermit),
    Report(Report),
    /// Asks for a signal when all earlier batches are committed.
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Publisher {
    run: i64,
    requests: mpsc::Sender<Request>,
    /// One permit for each free byte of the queue. It is closed when the publisher's thread ends.
    space: Arc<Semaphore>,
    commands: Journal<Commands>,
    committed: CommittedCheckpoints,
}

/// The receiving end of a [`Publisher`].
pub(super) struct Inbox {
    pub requests: mpsc::Receiver<Request>,
    space: Arc<Semaphore>,
}

/// For each table, the last checkpoint that this publisher has committed.
#[derive(Clone, Default)]
pub(super) struct CommittedCheckpoints(Arc<Mutex<HashMap<TableName, Box<Checkpoint>>>>);

impl Publisher {
    pub(super) fn new(commands: Journal<Commands>, committed: CommittedCheckpoints) -> (Publisher, Inbox) {
        let (sender, requests) = mpsc::channel();
        let space = Arc::new(Semaphore::new(QUEUE_BYTES));
        let run = random_id();
        (Publisher { run, requests: sender, space: space.clone(), commands, committed }, Inbox { requests, space })
    }

    /// Queues a batch, and waits only if the queue is full. Use [`Publisher::flush`] to wait for the commit.
    pub async fn publish(&self, mut batch: Batch) -> Result<()> {
        self.stamp(&mut batch.checkpoint)?;
        let space = self.reserve(batch.events.size()).await?;
        self.requests.send(Request::Publish(batch, space)).map_err(ended)
    }

    /// Queues records that need no checkpoint.
    pub async fn send(&self, records: Records) -> Result<()> {
        let space = self.reserve(records.size()).await?;
        self.requests.send(Request::Send(records, space)).map_err(ended)
    }

    async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.space.clone().acquire_many_owned(bytes.clamp(4096, QUEUE_BYTES) as u32).await.map_err(ended)
    }

    /// Gives a checkpoint this run's id, and the time of the last request that it acknowledges.
    pub fn stamp(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        let request_ms = self.commands.with(|all| all.last_request_ms(checkpoint.name(), checkpoint.next_command))?;
        (checkpoint.run, checkpoint.continuity.request_ms) = (Some(self.run), Some(request_ms));
        Ok(())
    }

    /// A handle with another run's id, for a tenant that starts while the others go on.
    pub fn for_new_run(&self) -> Publisher {
        Publisher { run: random_id(), ..self.clone() }
    }

    /// The random id that every checkpoint of this publisher gets as its [`Checkpoint::run`].
    pub fn run(&self) -> i64 {
        self.run
    }

    /// Queues a report. It commits after every batch that is already queued, and no later than any that follows.
    pub fn report(&self, report: Report) -> Result<()> {
        self.requests.send(Request::Report(report)).map_err(ended)
    }

    /// Waits until everything published so far is committed.
    pub async fn flush(&self) -> Result<()> {
        let (sender, committed) = oneshot::channel();
        self.requests.send(Request::Flush(sender)).map_err(ended)?;
        committed.await.map_err(ended)
    }

    /// The last checkpoint that this publisher has committed for a table, with its offsets filled in.
    pub fn committed(&self, table: &TableName) -> Option<Checkpoint> {
        self.committed.lock().get(table).map(|checkpoint| Checkpoint::clone(checkpoint))
    }

    pub fn has_ended(&self) -> bool {
        self.space.is_closed()
    }
}

impl Inbox {
    /// Makes every waiting and later call to the [`Publisher`] fail.
    pub fn close(self) {
        self.space.close();
    }
}

impl CommittedCheckpoints {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<TableName, Box<Checkpoint>>> {
        self.0.lock().expect("no panic while checkpoints are locked")
    }
}

fn ended<E>(_: E) -> Error {
    Error::retry("the Kafka producer has failed")
}
