//! Samples the partitions of all tables in one request. A partition switch need not change a table's `modify_date`,
//! so nothing else would reveal it.

use std::{
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use tracing::debug;

use super::subscription::Subscription;
use crate::{
    model::{Result, checkpoint::Partitions},
    source::pace::{Pace, Pause},
    sqlserver::{Server, storage::partitions},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows with the number of tables, which limits the load that sampling puts on the server.
const PAUSE_PER_TABLE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct PartitionPoller {
    tables: Mutex<Vec<Weak<PartitionSamples>>>,
}

/// One table's samples. The poller samples a table for as long as the table holds this.
pub struct PartitionSamples {
    object_id: i32,
    is_tracked: bool,
    subscription: Arc<Subscription>,
    /// The latest sample, and whether the table has yet to take it.
    last: Mutex<(Partitions, bool)>,
}

impl PartitionSamples {
    fn last(&self) -> MutexGuard<'_, (Partitions, bool)> {
        self.last.lock().expect("no panic while a sample is locked")
    }

    pub fn take_new(&self) -> Option<Partitions> {
        let (sample, is_new) = &mut *self.last();
        std::mem::take(is_new).then(|| sample.clone())
    }
}

impl PartitionPoller {
    fn tables(&self) -> MutexGuard<'_, Vec<Weak<PartitionSamples>>> {
        self.tables.lock().expect("no panic while the sampled tables are locked")
    }

    pub fn add(
        &self,
        object_id: i32,
        is_tracked: bool,
        subscription: Arc<Subscription>,
        sample: Partitions,
    ) -> Arc<PartitionSamples> {
        let table =
            Arc::new(PartitionSamples { object_id, is_tracked, subscription, last: Mutex::new((sample, false)) });
        self.tables().push(Arc::downgrade(&table));
        table
    }

    /// Samples the partitions until the future is dropped.
    pub async fn run(&self, server: &Server, pace: &Pace) {
        loop {
            let count = self.tables().len() as u32;
            tokio::time::sleep(pace.of(Pause::PARTITIONS, SHORTEST_PAUSE.max(PAUSE_PER_TABLE * count))).await;
            // The supervisor's own poll reports an outage, and each table's first sample reports a missing permission.
            if let Err(error) = self.poll(server).await {
                debug!("source: cannot check the tables for partition switches: {error}");
            }
        }
    }

    async fn poll(&self, server: &Server) -> Result<()> {
        self.tables().retain(|table| table.strong_count() > 0);
        let tables: Vec<Arc<PartitionSamples>> = self.tables().iter().filter_map(Weak::upgrade).collect();
        let mut ids: Vec<i32> = tables.iter().map(|table| table.object_id).collect();
        ids.sort_unstable();
        ids.dedup();
        let samples = partitions::read_all(server, &ids, tables.iter().any(|table| table.is_tracked)).await?;
        for table in tables {
            let Some(sample) = samples.get(&table.object_id) else { continue };
            let (before, _) = std::mem::replace(&mut *table.last(), (sample.clone(), true));
            if (&before.rows, before.function_modified) != (&sample.rows, sample.function_modified) {
                table.subscription.wake();
            }
        }
        Ok(())
    }
}
