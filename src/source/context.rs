//! The connections, settings and limits that the tasks of all tables share.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    ending::Ending,
    limits::Limits,
    pace::{Pace, Pause},
    poller::{CdcPoller, PartitionPoller, Subscriptions},
    reporter::Reporter,
    schemas::Schemas,
    shared::{Receipt, Tenant},
    transaction_index::TransactionIndex,
};
use crate::{
    config::{self, Pipeline},
    format::registry::Registry,
    kafka::{
        Cluster,
        checkpoints::{self, Checkpoints},
        journal::Journal,
        publisher::{Batch, Publisher},
        reader::Until,
    },
    model::{
        Lsn, Result, StreamName, TableName, binding::Binding, command::Commands, progress::Report, sharding::Assignor,
    },
    service::Run,
    sqlserver::{Server, catalog::Database, clock::Clock},
};

pub struct Services {
    /// `[source]`, as it applies to this database.
    pub config: config::Source,
    pub server: Server,
    pub clock: Arc<Clock>,
    pub database: Database,
    /// The database's name in topics and events.
    pub label: String,
    pub binding: Binding,
    pub assignor: Assignor,
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
    pub publisher: Publisher,
    pub commands: Journal<Commands>,
    pub limits: Limits,
    pub pace: Pace,
    pub stored: Arc<StoredCheckpoints>,
    /// Set if this is one of many `databases`.
    pub tenant: Option<Tenant>,
}

/// The last read of the checkpoints topic, and when it began.
pub type StoredCheckpoints = Mutex<Option<(Instant, Arc<Checkpoints>)>>;

pub struct Context {
    services: Services,
    pub pipeline: Arc<Pipeline>,
    pub run: Run,
    pub subscriptions: Subscriptions,
    pub cdc_poller: CdcPoller,
    pub partition_poller: PartitionPoller,
    pub reporter: Reporter,
    pub ending: Ending,
    pub transactions: TransactionIndex,
    /// It is locked while the topics are surveyed.
    pub debezium_topics: Mutex<DebeziumTopics>,
    /// The last wait for the capture job on behalf of commands.
    pub command_wait: Mutex<Option<CommandWait>>,
}

#[derive(Default)]
pub struct DebeziumTopics {
    /// The table that each topic belongs to.
    pub tables: BTreeMap<String, TableName>,
    /// This run has watched all the topics, and has seen nobody write to them.
    pub has_been_silent: bool,
}

/// A wait for the capture job, which serves all tables that have the same commands to acknowledge.
pub struct CommandWait {
    /// The wait began after the commands below this offset were sent.
    pub next_command: i64,
    pub ended: Instant,
    /// The commit that covers everything committed before those commands.
    pub head: Result<Lsn>,
}

impl Deref for Context {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Context {
    pub fn new(pipeline: Arc<Pipeline>, run: Run, services: Services) -> Arc<Context> {
        Arc::new(Context {
            services,
            pipeline,
            run,
            subscriptions: Subscriptions::default(),
            cdc_poller: CdcPoller::default(),
            partition_poller: PartitionPoller::default(),
            reporter: Reporter::default(),
            ending: Ending::default(),
            transactions: TransactionIndex::default(),
            debezium_topics: Mutex::default(),
            command_wait: Mutex::default(),
        })
    }

    pub fn name_of<'a>(&'a self, table: &'a TableName) -> StreamName<'a> {
        StreamName { table, database: self.tenant.as_ref().map(|_| self.label.as_str()) }
    }

    pub fn schemas(&self) -> Schemas<'_> {
        Schemas { cluster: &self.cluster, registry: &self.registry, time_precision: self.config.time_precision }
    }

    /// Queues a batch for Kafka. A tenant's may be refused, and gets a receipt otherwise.
    pub async fn publish(&self, batch: Batch) -> Result<Option<Receipt>> {
        match &self.tenant {
            Some(tenant) => Box::pin(tenant.publish(&self.publisher, batch)).await.map(Some),
            None => self.publisher.publish(batch).await.map(|()| None),
        }
    }

    /// How long a table with no changes may go without a checkpoint.
    pub fn idle_checkpoint(&self) -> Duration {
        let pause = Pause::idle_checkpoint(self.subscriptions.all().len());
        self.pace.of(pause, self.subscriptions.idle_checkpoint())
    }

    /// Queues a report of progress if one is due.
    pub fn report_if_due(&self) -> Result<()> {
        self.report(false)
    }

    /// Queues a report of progress, unless the last one says the same.
    pub fn report_now(&self) -> Result<()> {
        self.report(true)
    }

    fn report(&self, is_urgent: bool) -> Result<()> {
        let empty = Report::empty(self.assignor.shard, self.tenant.as_ref().map(|_| self.label.clone()));
        self.reporter.report(&self.publisher, empty, (&self.subscriptions, &self.cdc_poller), is_urgent)
    }

    /// Every table's checkpoint, including those of other processes, from a read that began no earlier than `since`.
    /// Tables that ask at the same time share one read.
    pub async fn checkpoints(&self, since: Instant) -> Result<Arc<Checkpoints>> {
        let mut stored = self.stored.lock().await;
        if stored.as_ref().is_none_or(|(read_at, _)| *read_at < since) {
            *stored =
                Some((Instant::now(), Arc::new(checkpoints::read(&self.cluster, Until::LastStableOffset).await?)));
        }
        let (_, all) = stored.as_ref().expect("just read");
        Ok(if self.tenant.is_some() { Arc::new(all.of_tenant(&self.label)) } else { all.clone() })
    }
}
