//! Full refresh: the table has no change stream, and is read by a new snapshot on each interval.

use std::time::Duration;

use super::polling;
use crate::{
    config::TableOptions,
    model::{Result, Shape, checkpoint::Checkpoint, control::Reason, cursor::Cursor},
    service::now_ms,
    source::{epochs, interrupt::Interrupt, table::Table},
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(3600);

pub struct RefreshReader {
    /// From the end of one snapshot to the start of the next.
    interval: Duration,
}

impl RefreshReader {
    pub fn new(options: &TableOptions) -> Self {
        Self { interval: options.interval.unwrap_or(DEFAULT_INTERVAL) }
    }

    /// Starts a snapshot if one is due, which under `--once` is once in each run. Returns the time until the next.
    pub async fn poll(&self, table: &mut Table<'_>) -> Result<Duration, Interrupt> {
        let since = Duration::from_millis((now_ms() - table.checkpoint.snapshot_ended_ms).unsigned_abs());
        let left = self.interval.saturating_sub(since);
        let is_due = if table.task.goal.is_some() { table.task.reloads == 0 } else { left.is_zero() };
        if is_due && table.checkpoint.snapshot.is_none() && table.may_read_all("refresh").await? {
            epochs::start_snapshot(table, Reason::Refresh).await?;
        }
        Ok(left)
    }
}

pub async fn start(table: &mut Table<'_>, next: &mut Checkpoint) -> Result<Shape, Interrupt> {
    polling::prepare_start(table, next).await?;
    next.cursor = Cursor::None;
    Ok(polling::catalog_shape(table, next.mode)?)
}

/// A restore is no gap here, since the next snapshot replaces every row.
pub async fn validate(table: &Table<'_>) -> Result<(), Interrupt> {
    polling::validate_description(table).await?;
    table.validate_masking().await
}
