//! Limits on how much the source reads at once, and how fast.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

pub use crate::kafka::publisher::BATCH_BYTES;
use crate::{config, service::Turns};

/// How many tables may read changes at the same time.
const STREAMS_AT_ONCE: usize = 8;

pub struct Limits {
    /// Limits how many tables read changes at the same time.
    pub streams: Turns,
    /// Limits how many tables run a snapshot round or a recount at the same time.
    pub snapshots: Turns,
    pub rate_limiter: Arc<RateLimiter>,
}

impl Limits {
    pub fn new(config: &config::Source) -> Limits {
        let (streams, snapshots) = (Turns::new(STREAMS_AT_ONCE), Turns::new(config.max_concurrent_tables as usize));
        Limits { streams, snapshots, rate_limiter: Arc::new(RateLimiter::new(config)) }
    }

    /// The limits of one of the databases that share these.
    pub fn share(&self, config: &config::Source) -> Limits {
        Limits {
            streams: self.streams.share(STREAMS_AT_ONCE / 2),
            snapshots: self.snapshots.share(config.max_concurrent_tables as usize),
            rate_limiter: self.rate_limiter.clone(),
        }
    }
}
/// Each batch of a snapshot costs the server a statement and a validation. So a batch grows until it has this many
/// rows, up to the size below.
const FEWEST_ROWS: usize = 16;
const LARGEST_BATCH_BYTES: usize = 2 * BATCH_BYTES;

/// Enforces `max_mb_per_second` over all reads of whole tables together.
pub struct RateLimiter {
    mb_per_second: Option<f64>,
    /// The time at which the bytes read so far are within the limit.
    available_at: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(config: &config::Source) -> Self {
        Self { mb_per_second: config.max_mb_per_second, available_at: Mutex::new(Instant::now()) }
    }

    /// The size of a batch. A rate limit makes it smaller, so that reading is smooth and not in bursts.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes_for(0)
    }

    /// The same for a snapshot's rows that have about `row_bytes` each.
    pub fn batch_bytes_for(&self, row_bytes: usize) -> usize {
        let bytes = row_bytes.saturating_mul(FEWEST_ROWS).clamp(BATCH_BYTES, LARGEST_BATCH_BYTES);
        self.mb_per_second.map_or(bytes, |rate| bytes.min((rate * 1e5) as usize))
    }

    /// Counts `bytes` as read, and waits until all readers together are under the limit again.
    pub async fn acquire(&self, bytes: usize) {
        let Some(rate) = self.mb_per_second else { return };
        let until = {
            let mut available_at = self.available_at.lock().expect("no panic while pacing");
            *available_at = Instant::now().max(*available_at) + Duration::from_secs_f64(bytes as f64 / (rate * 1e6));
            *available_at
        };
        tokio::time::sleep_until(until).await;
    }
}
