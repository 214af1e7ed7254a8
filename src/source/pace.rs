//! How often the source asks each database. The more there are, the less often, so that the load on the server and on
//! this process stays the same.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

/// Clones share the number of databases, which is 0 in a pipeline with one `database`.
#[derive(Clone, Default)]
pub struct Pace(Arc<AtomicU32>);

/// A pause that grows with the number of databases.
#[derive(Clone, Copy)]
pub struct Pause {
    per_database_ms: u64,
    longest_s: u64,
}

impl Pause {
    /// Between the polls of a database in which nothing has happened for a while. This bounds the delay of its next
    /// change.
    pub const QUIET_POLL: Pause = Pause { per_database_ms: 6, longest_s: 3 };
    /// Between the polls of any other, and between looks at a capture job that someone waits for.
    pub const BUSY_POLL: Pause = Pause { per_database_ms: 1, longest_s: 1 };
    /// Between looks at the catalog and at the capture job of a quiet database.
    pub const INSPECTION: Pause = Pause { per_database_ms: 30, longest_s: 15 };
    pub const PARTITIONS: Pause = Pause { per_database_ms: 200, longest_s: 120 };
    /// Between listings of an unchanged catalog, and between readings of the figures for `status`.
    pub const SURVEY: Pause = Pause { per_database_ms: 1200, longest_s: 600 };

    /// Between the checkpoints of a table with no changes, in a database with this many tables.
    pub fn idle_checkpoint(tables: usize) -> Pause {
        Pause { per_database_ms: 20 * tables as u64, longest_s: 600 }
    }
}

impl Pace {
    pub fn set_databases(&self, count: usize) {
        self.0.store(count as u32, Ordering::Relaxed);
    }

    /// The pause, or `shortest` if that is longer.
    pub fn of(&self, pause: Pause, shortest: Duration) -> Duration {
        let grown = Duration::from_millis(pause.per_database_ms) * self.0.load(Ordering::Relaxed);
        grown.min(Duration::from_secs(pause.longest_s)).max(shortest)
    }
}
