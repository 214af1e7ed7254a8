//! What Change Tracking, watermarks and full refreshes share. All three read the table as it is now, on an interval.

use std::time::Duration;

use crate::{
    model::{Result, Shape, checkpoint::Checkpoint, cursor::Mode},
    source::{epochs, interrupt::Interrupt, selection, table::Table},
    sqlserver::{catalog::query, consistency, keyset::Keyset},
};

/// Resets what `next` knows of the table, before the mode gives it a new cursor.
pub async fn prepare_start(table: &mut Table<'_>, next: &mut Checkpoint) -> Result<()> {
    let context = &table.context;
    next.fork = consistency::table_version(&context.server, &context.database, table.live.entry.object_id).await?.fork;
    next.had_rows = false;
    // The first poll completes the position, so it must come before the first row of the snapshot.
    table.task.polled_at = None;
    Ok(())
}

/// These modes have no DDL history to replay, so they take their shape and name straight from the catalog.
pub async fn resume(table: &mut Table<'_>) -> Result<(), Interrupt> {
    let shape = catalog_shape(table, table.checkpoint.mode)?;
    epochs::adopt_shape(table, shape).await?;
    epochs::follow_rename(table).await
}

pub fn catalog_shape(table: &Table<'_>, mode: Mode) -> Result<Shape> {
    selection::shape(&table.live, mode, None, &table.task.options, &[], &table.checkpoint.shape.key)
}

/// Under `--once`, only the first poll is ever due.
pub fn is_poll_due(table: &Table<'_>, every: Duration) -> bool {
    table.task.polled_at.is_none() || table.task.goal.is_none() && until_poll(table, every).is_zero()
}

pub fn until_poll(table: &Table<'_>, every: Duration) -> Duration {
    table.task.polled_at.map_or(Duration::ZERO, |at| every.saturating_sub(at.elapsed()))
}

/// Whether the table had rows and has none now, which can mean a truncate. Also records in the checkpoint when it first
/// has rows.
pub async fn has_gone_empty(table: &mut Table<'_>) -> Result<bool> {
    if table.live.query.is_some() {
        return Ok(false);
    }
    let has_rows = table.context.server.first_row(Keyset::whole(&table.live, None).any_row()).await?.is_some();
    if has_rows && !table.checkpoint.had_rows {
        table.checkpoint.had_rows = true;
        table.mark_dirty();
    }
    Ok(table.checkpoint.had_rows && !has_rows)
}

/// Fails if the table, view or query has been altered since it was described. Returns the database's recovery fork.
pub async fn validate_description(table: &Table<'_>) -> Result<Option<String>, Interrupt> {
    let (server, entry) = (&table.context.server, &table.live.entry);
    let version = consistency::table_version(server, &table.context.database, entry.object_id).await?;
    if entry.object_id != 0 && version.modified != Some(entry.modified) {
        return Err(Interrupt::Stale);
    }
    if let Some(text) = &table.live.query
        && !query::columns(server, text).await?.iter().eq(table.live.own_columns())
    {
        return Err(Interrupt::Stale);
    }
    Ok(version.fork)
}

/// Fails if the table has been altered, or if the database has been restored, which invalidates the position.
pub async fn validate_position(table: &Table<'_>) -> Result<(), Interrupt> {
    let fork = validate_description(table).await?;
    match table.checkpoint.fork.as_ref().zip(fork.as_ref()) {
        Some((then, now)) if then != now => Err(Interrupt::Gap("the database has been restored".to_owned())),
        _ => Ok(()),
    }
}
