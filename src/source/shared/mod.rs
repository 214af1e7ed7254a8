//! Merges what the tasks of many databases publish of one table into one stream.
//!
//! A tenant's task works as if its database were the only one. It encodes events in its own shape, and numbers its own
//! epochs. Each of its batches then passes through the table's [`stream`], which:
//!
//! 1. extends the union of the shapes if it has to, and announces a schema change that no tenant has brought before;
//! 2. encodes the events again, with the database's name and the stream's epoch and `seq`;
//! 3. queues them with two checkpoints, the table's and the tenant's, for one Kafka transaction.
//!
//! So each tenant's events are published exactly once, for the same reason as any table's. One process has all tenants
//! of a table, and the topic has one writer.

mod changes;
mod members;
mod stream;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering},
};

pub use self::stream::{Outlet, Receipt};
use tracing::warn;

use self::stream::SharedStream;
use crate::{
    kafka::{
        checkpoints::Checkpoints,
        provision,
        publisher::{Batch, Publisher},
    },
    model::{Result, TableName, checkpoint::Checkpoint, cursor::Mode},
};

/// The shared tables of one process.
pub struct SharedTables {
    pub outlet: Outlet,
    streams: Mutex<BTreeMap<TableName, Arc<SharedStream>>>,
}

/// One database's handle on the shared tables, for one run of its tasks.
pub struct Tenant {
    name: String,
    shared: Arc<SharedTables>,
    /// The tables whose last batch was not published.
    refused: Mutex<BTreeSet<TableName>>,
}

impl SharedTables {
    /// `stored` must have only the tables of this process, apart from its tenants' records.
    pub fn new(outlet: Outlet, stored: Checkpoints) -> SharedTables {
        let mut streams: BTreeMap<TableName, SharedStream> = stored
            .tables
            .into_iter()
            .map(|(table, it)| (table.clone(), SharedStream::new(&outlet, table, Some(it))))
            .collect();
        for json in stored.tenant_records.into_values() {
            // A damaged checkpoint is left out, which the check below notices.
            let Ok(checkpoint) = crate::kafka::checkpoints::parse(&json) else { continue };
            if let Some(stream) = streams.get_mut(&checkpoint.table) {
                stream.restore(&checkpoint, &json);
            }
        }
        streams.values_mut().for_each(SharedStream::check_tenants);
        let streams = streams.into_iter().map(|(table, stream)| (table, Arc::new(stream))).collect();
        SharedTables { outlet, streams: Mutex::new(streams) }
    }

    fn streams(&self) -> MutexGuard<'_, BTreeMap<TableName, Arc<SharedStream>>> {
        self.streams.lock().expect("no panic while the shared tables are locked")
    }

    fn all(&self) -> Vec<Arc<SharedStream>> {
        self.streams().values().cloned().collect()
    }

    fn stream(&self, table: &TableName) -> Arc<SharedStream> {
        let mut streams = self.streams();
        if !streams.contains_key(table) {
            streams.insert(table.clone(), Arc::new(SharedStream::new(&self.outlet, table.clone(), None)));
        }
        streams[table].clone()
    }

    /// The databases that have published something.
    pub fn databases(&self) -> BTreeSet<String> {
        self.all().iter().flat_map(|stream| stream.members().databases()).collect()
    }

    /// The checkpoints that a database has last queued. They commit before anything that is queued later.
    pub fn checkpoints(&self, database: &str) -> BTreeMap<TableName, Checkpoint> {
        let own = self.all().into_iter().filter_map(|stream| stream.members().checkpoint(database));
        own.map(|checkpoint| (checkpoint.table.clone(), checkpoint)).collect()
    }

    /// Makes this the checkpoint that its tenant goes back to, without publishing it.
    pub fn remember(&self, checkpoint: &Checkpoint) {
        self.stream(&checkpoint.table).members().replace_json(checkpoint);
    }

    /// The hashed names in `exclude_columns` and `hash_columns` that have matched a column in any database.
    pub fn withheld_names(&self) -> BTreeSet<String> {
        self.all().iter().flat_map(|stream| stream.members().withheld_names.clone()).collect()
    }

    /// Grows whenever one of those names first matches in some table.
    pub fn count_withheld_names(&self) -> usize {
        self.all().iter().map(|stream| stream.members().withheld_names.len()).sum()
    }

    /// The databases that have a tenant with one of these ids.
    pub fn databases_of(&self, ids: &BTreeSet<i64>) -> BTreeSet<String> {
        self.all().iter().flat_map(|stream| stream.members().databases_of(ids)).collect()
    }

    /// Forgets the tenants with these ids, and has the sinks delete their rows. Their tasks must have ended.
    pub async fn remove(&self, ids: &BTreeSet<i64>) -> Result<()> {
        for stream in self.all() {
            let databases = stream.members().databases_of(ids);
            for database in databases {
                let checkpoint = stream.members().checkpoint(&database);
                if let Some(checkpoint) = checkpoint.filter(|it| it.mode == Mode::Watermark) {
                    self.delete_published_keys(&checkpoint).await;
                }
                stream.remove(&self.outlet, &database).await?;
            }
        }
        Ok(())
    }

    /// The source's login need not have the right to delete a topic, so a failure does not hold up the removal.
    async fn delete_published_keys(&self, checkpoint: &Checkpoint) {
        let cluster = &self.outlet.cluster;
        let topic = cluster.topics.published_keys(&cluster.config, checkpoint.name(), &Default::default()).name;
        if let Err(failure) = provision::delete_topics(cluster, std::slice::from_ref(&topic)).await {
            warn!("the topic {topic} is no longer needed, and has to be deleted by hand: {failure}");
        }
    }
}

impl Tenant {
    pub fn new(name: String, shared: Arc<SharedTables>) -> Tenant {
        Tenant { name, shared, refused: Mutex::default() }
    }

    /// `publisher` is the tenant's own handle, whose run its checkpoint gets.
    pub async fn publish(&self, publisher: &Publisher, mut batch: Batch) -> Result<Receipt> {
        let table = batch.checkpoint.table.clone();
        publisher.stamp(&mut batch.checkpoint)?;
        let outcome = self.shared.stream(&table).publish(&self.shared.outlet, batch).await;
        outcome.inspect_err(|_| _ = self.refused().insert(table))
    }

    fn refused(&self) -> MutexGuard<'_, BTreeSet<TableName>> {
        self.refused.lock().expect("no panic while the refusals are locked")
    }

    /// If a batch of the table has been refused since the last call, returns the checkpoint before it, if there is one.
    /// The task must go back to that.
    pub fn take_refusal(&self, table: &TableName) -> Option<Option<Checkpoint>> {
        let was_refused = self.refused().remove(table);
        was_refused.then(|| self.shared.stream(table).members().checkpoint(&self.name))
    }

    /// Whether the table has to reload, because the shared table has begun a new generation.
    pub fn is_outdated(&self, table: &TableName) -> bool {
        self.shared.stream(table).members().is_outdated(&self.name)
    }

    /// Changes whenever some table begins a new generation.
    pub fn generations(&self) -> u64 {
        self.shared.outlet.generations.load(Ordering::Relaxed)
    }

    /// As [`SharedTables::withheld_names`], for one table.
    pub fn withheld_names(&self, table: &TableName) -> BTreeSet<String> {
        self.shared.stream(table).members().withheld_names.clone()
    }
}
