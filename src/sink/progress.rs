//! Keeps `TAILRACE.PROGRESS` up to date, and answers `tailrace wait`.
//!
//! The table is written after the loads that it describes, in a transaction of its own. So it can lag, but never claims
//! too much, and no load waits for its lock. Idle tables' progress is written only when something else has woken the
//! target, so an idle pipeline sends no statement.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{
    model::{Kind, Result, TableName},
    service::StatusStore,
    targets::{CompleteThrough, ProgressRow, SessionPool},
};

/// Gives every table the time to join a flush before its outcome is written.
const SETTLE: Duration = Duration::from_millis(20);
/// A table that is slow to flush delays the progress of the others by no more than this.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Progress {
    pool: Arc<SessionPool>,
    status_store: Arc<StatusStore>,
    unwritten: Mutex<Unwritten>,
    changed: Notify,
}

#[derive(Default)]
struct Unwritten {
    rows: BTreeMap<(TableName, Option<String>), ProgressRow>,
    /// For each table, the `wait` commands that it has satisfied.
    answers: BTreeMap<TableName, Answers>,
    is_requested: bool,
    /// How many tables or groups are in the middle of a flush.
    flushing: usize,
    has_warned: bool,
}

/// Offsets of `wait` commands.
#[derive(Clone, Default, PartialEq)]
pub struct Answers {
    /// The latest one that is for all databases.
    pub whole: Option<i64>,
    /// Those that name some databases.
    pub narrow: Vec<i64>,
}

/// Marks a table or a group as flushing, until it is dropped.
pub struct Flushing(Arc<Progress>);

impl Drop for Flushing {
    fn drop(&mut self) {
        self.0.unwritten().flushing -= 1;
        self.0.changed.notify_one();
    }
}

impl Progress {
    pub fn new(pool: Arc<SessionPool>, status_store: Arc<StatusStore>) -> Progress {
        Progress { pool, status_store, unwritten: Mutex::default(), changed: Notify::new() }
    }

    pub fn begin_flush(self: &Arc<Self>) -> Flushing {
        self.unwritten().flushing += 1;
        Flushing(self.clone())
    }

    /// Keeps a row for the next write.
    pub fn record(&self, row: ProgressRow) {
        let (rows, key) = (&mut self.unwritten().rows, row.key());
        if !matches!(row.complete_through, CompleteThrough::Unchanged) || !rows.contains_key(&key) {
            rows.insert(key, row);
        }
    }

    pub fn request_write(&self) {
        self.unwritten().is_requested = true;
        self.changed.notify_one();
    }

    /// Has the table's status say that it satisfies these `wait` commands, once its progress is written.
    pub fn answer_wait(&self, table: &TableName, answers: Answers) {
        self.unwritten().answers.insert(table.clone(), answers);
        self.request_write();
    }

    /// Writes after each flush that has asked for it, until `stop` is cancelled.
    pub async fn keep_writing(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(self.until_due()).await.is_some() {
            if let Err(failure) = self.write().await {
                warn!("sink: cannot record its progress yet: {failure}");
                stop.run_until_cancelled(sleep(RETRY_AFTER)).await;
            }
        }
    }

    async fn until_due(&self) {
        while !self.unwritten().is_requested {
            self.changed.notified().await;
        }
        let deadline = Instant::now() + LONGEST_DELAY;
        sleep(SETTLE).await;
        while self.unwritten().flushing > 0 && timeout_at(deadline, self.changed.notified()).await.is_ok() {}
    }

    /// Writes what has been recorded, if a write has been requested. Fails only if it is worth trying again.
    pub async fn write(&self) -> Result<()> {
        let (rows, answers) = {
            let unwritten = &mut *self.unwritten();
            if !std::mem::take(&mut unwritten.is_requested) {
                return Ok(());
            }
            (Vec::from_iter(std::mem::take(&mut unwritten.rows).into_values()), std::mem::take(&mut unwritten.answers))
        };
        let outcome = if rows.is_empty() { Ok(()) } else { self.pool.write_progress(&rows).await };
        if let Err(failure) = outcome {
            let unwritten = &mut *self.unwritten();
            rows.into_iter().for_each(|row| _ = unwritten.rows.entry(row.key()).or_insert(row));
            if failure.kind == Kind::Retry {
                answers.into_iter().for_each(|(table, own)| _ = unwritten.answers.entry(table).or_insert(own));
                unwritten.is_requested = true;
                return Err(failure);
            }
            // The rows themselves are loaded, and a stale time claims less than is true. So nothing has to stop.
            if !std::mem::replace(&mut unwritten.has_warned, true) {
                warn!(
                    "sink: cannot write TAILRACE.PROGRESS: {failure}. To find any missing privilege, run `tailrace check`"
                );
            }
        }
        for (table, Answers { whole, narrow }) in answers {
            self.status_store
                .update(&table, |status| (status.answered_wait, status.answered_narrow_waits) = (whole, narrow));
        }
        Ok(())
    }

    fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.unwritten.lock().expect("no panic while the progress is locked")
    }
}
