//! What the tasks of all tables share.

use std::{
    ops::Deref,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::Semaphore, time::Instant};

use super::poller::Poller;
use crate::{
    avro::registry::Registry,
    config::{self, Pipeline},
    kafka::{Cluster, journal::Journal, publisher::Publisher},
    model::{Result, command::Commands},
    service::Run,
    sqlserver::{Server, catalog::Database, clock::Clock},
};

const STREAMS_AT_ONCE: usize = 8;
/// A reader hands over its events once they are this large.
pub const BATCH_BYTES: usize = 512 << 10;

pub struct Parts {
    pub server: Server,
    pub clock: Clock,
    pub database: Database,
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
    pub publisher: Publisher,
    pub commands: Journal<Commands>,
}

pub struct Context {
    parts: Parts,
    pub pipeline: Arc<Pipeline>,
    pub config: config::Source,
    pub run: Run,
    pub poller: Poller,
    pub streams: Semaphore,
    pub snapshots: Semaphore,
    /// When the bytes that snapshots have read so far are paid for.
    paid_until: Mutex<Instant>,
}

impl Deref for Context {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Context {
    pub fn new(pipeline: Arc<Pipeline>, run: Run, parts: Parts) -> Result<Arc<Context>> {
        let config = pipeline.source()?.clone();
        let snapshots = Semaphore::new(config.max_concurrent_tables as usize);
        let (poller, streams, paid_until) =
            (Poller::default(), Semaphore::new(STREAMS_AT_ONCE), Mutex::new(Instant::now()));
        Ok(Arc::new(Context { parts, pipeline, config, run, poller, streams, snapshots, paid_until }))
    }

    /// Smaller under a rate limit, so that reading stays smooth.
    pub fn snapshot_batch_bytes(&self) -> usize {
        self.config.max_mb_per_second.map_or(BATCH_BYTES, |rate| BATCH_BYTES.min((rate * 1e5) as usize))
    }

    /// Holds a snapshot reader back until all of them together are under the rate limit.
    pub async fn pace(&self, bytes: usize) {
        let Some(rate) = self.config.max_mb_per_second else { return };
        let until = {
            let mut paid_until = self.paid_until.lock().expect("no panic while pacing");
            *paid_until = Instant::now().max(*paid_until) + Duration::from_secs_f64(bytes as f64 / (rate * 1e6));
            *paid_until
        };
        tokio::time::sleep_until(until).await;
    }
}
