//! Handles a key whose text changes to a variant that the collation treats as equal, such as `Bâle` to `Bale`.
//!
//! To SQL Server the two variants are one key, but their companion columns differ, so to Kafka and the target they
//! are two. Change Tracking reports one variant, and does not say which. If it reports the old one, that is deleted at
//! once. Otherwise only a reload removes it, so a reload is scheduled whenever such a key may have changed.

use std::time::Duration;

use tracing::info;

use crate::{
    model::{Result, checkpoint::KeyCharset, control::Reason, cursor::Cursor},
    service::now_ms,
    source::{epochs, interrupt::Interrupt, table::Table},
};

/// The pause between two of these reloads grows with the table's size.
const PAUSE_PER_ROW: Duration = Duration::from_millis(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Schedules a reload if the change that has just been encoded may have left an old variant of its key in the target.
pub fn note_change(table: &mut Table<'_>, is_reinserted: bool, is_new: bool) {
    let harmful = if is_reinserted { KeyCharset::Unicode } else { KeyCharset::SharedCapitals };
    if (is_reinserted || is_new)
        && table.key_charset() >= harmful
        && table.key_collations().any(|collation| !collation.contains("_BIN"))
    {
        table.checkpoint.tracking_mut().has_key_variants = true;
    }
}

/// Starts the scheduled reload if it is due. Returns how long the table may sleep.
pub async fn reload_if_due(table: &mut Table<'_>) -> Result<Duration, Interrupt> {
    let is_scheduled = matches!(&table.checkpoint.cursor, Cursor::Tracking(cursor) if cursor.has_key_variants);
    if !is_scheduled || table.checkpoint.snapshot.is_some() {
        return Ok(Duration::MAX);
    }
    let rows = u32::try_from(table.live.estimated_rows).unwrap_or(u32::MAX);
    let since_reload = Duration::from_millis((now_ms() - table.checkpoint.snapshot_ended_ms).unsigned_abs());
    let left = PAUSE_PER_ROW.saturating_mul(rows).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).saturating_sub(since_reload);
    if table.task.goal.is_none() && !left.is_zero() {
        return Ok(left);
    }
    if !table.may_read_all("reload").await? {
        return Ok(Duration::MAX);
    }
    info!("{}: reloading it, since a key's text may have changed in a way that its collation ignores", table.task.name);
    epochs::start_snapshot(table, Reason::Refresh).await.map(|()| Duration::MAX)
}
