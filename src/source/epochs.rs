//! Starts a table's new epochs, in every mode: for a schema change, a rename, and the start or end of a snapshot.
//!
//! Each function fills a [`ControlBatch`] and publishes it with the checkpoint that it leads to. The sink acts on a
//! control event only after every earlier data event, so these take effect at their exact place in the stream.

use rdkafka::Offset;
use tracing::{info, warn};

use super::{
    control_batch::{Audience, ControlBatch, plain_ddl},
    debezium,
    interrupt::Interrupt,
    selection,
    table::Table,
    topic,
};
use crate::{
    model::{
        Result, Shape, TableName,
        change::Change,
        checkpoint::{Checkpoint, Consistency, Presence},
        control::{ControlKind, Ddl, Reason},
        cursor::{Cursor, Mode},
        shape::Difference,
    },
    service::now_ms,
};

/// Publishes `shape` as the table's shape, with a DDL event if there is a change or a `statement` to report. Starts a
/// snapshot if `reload` is set, or if the change of shape requires one.
pub async fn change_shape(
    table: &mut Table<'_>,
    mut batch: ControlBatch,
    shape: Shape,
    statement: Option<String>,
    mut reload: Option<Reason>,
) -> Result<(), Interrupt> {
    recheck_topic(table, reload).await?;
    let before = std::mem::replace(&mut batch.checkpoint.shape, shape);
    let after = &batch.checkpoint.shape;
    // In a shared table, the values of a renamed column belong in another column from now on.
    let is_renamed = |difference: &Difference<'_>| difference.change() == Change::RenameColumn;
    if before.needs_reload(after) || table.context.tenant.is_some() && before.differences(after).iter().any(is_renamed)
    {
        reload.get_or_insert(Reason::Backfill);
    }
    if debezium::reload::changes_keys(table, &batch.checkpoint) {
        reload.get_or_insert(Reason::Backfill);
    }
    let mut changes: Vec<Change> = before.differences(after).iter().map(Difference::change).collect();
    changes.extend((reload == Some(Reason::Truncate)).then_some(Change::Truncate));
    changes.sort();
    changes.dedup();
    let is_altered = !before.captured().eq(after.captured());
    if table.checkpoint.epoch > 0
        && (statement.is_some() || before != *after && reload.is_none() || !changes.is_empty())
    {
        let (_, subject) = table.context.schemas().register(&batch.checkpoint).await?;
        let dba_statement = table.pending_dba_statements(&batch.checkpoint);
        changes.extend(changes.is_empty().then_some(Change::Other));
        batch.add_ddl(&table.context, Ddl { changes, statement, before, renamed_to: None, dba_statement, subject });
    }
    match reload {
        Some(_) if batch.audience == Audience::Nobody => _ = batch.add(ControlKind::Start),
        Some(reason) => {
            batch.add_snapshot(reason, &selection::paging(&table.live, &table.task.options)?);
        }
        None => {}
    }
    if reload.is_some() {
        table.task.reloads += 1;
        reset_cursor_for_reload(&mut batch.checkpoint);
        batch.checkpoint.partitions = table.partitions.sample(table.task, &table.live).await?;
        // Start the reload at the topic's present end offsets. A consumer that starts from it then needs no earlier
        // offset, not even that of a transaction marker, which may expire. A first checkpoint has just got them.
        if reload != Some(Reason::First) && table.context.tenant.is_none() {
            let Checkpoint { topic, ends, .. } = &mut *batch.checkpoint;
            *ends = table.context.cluster.offsets(topic, ends.len(), Offset::End).await?;
        }
        // This reload satisfies every request made so far.
        batch.checkpoint.next_command = table.task.commands.with(|commands| commands.next_offset())?;
        reset_progress_for_reload(&mut batch.checkpoint);
        debezium::reload::begin(table, &mut batch).await?;
    }
    Box::pin(debezium::schema_changes::announce(table, &mut batch, is_altered)).await?;
    publish(table, batch).await
}

/// Changes to `shape` if it differs from the published one.
pub async fn adopt_shape(table: &mut Table<'_>, shape: Shape) -> Result<(), Interrupt> {
    if shape == table.checkpoint.shape {
        return Ok(());
    }
    // A full refresh replaces the whole target, so all its rows must have one shape. One that is under way starts over.
    let restarts = table.checkpoint.mode == Mode::FullRefresh && table.checkpoint.snapshot.is_some();
    change_shape(table, ControlBatch::new(table.checkpoint), shape, None, restarts.then_some(Reason::Interrupted)).await
}

pub async fn start_snapshot(table: &mut Table<'_>, reason: Reason) -> Result<(), Interrupt> {
    let mut batch = ControlBatch::new(table.checkpoint);
    batch.audience = debezium::reload::audience(table, reason)?;
    change_shape(table, batch, table.checkpoint.shape.clone(), None, Some(reason)).await
}

/// Publishes the end of the snapshot, at which the sink deletes the rows that the snapshot did not replace.
pub async fn end_snapshot(table: &mut Table<'_>) -> Result<(), Interrupt> {
    Box::pin(debezium::reload::delete_missing_rows(table)).await?;
    let mut batch = ControlBatch::new(table.checkpoint);
    batch.checkpoint.debezium.iter_mut().for_each(|state| state.is_snapshot_for_sink = false);
    let snapshot = batch.checkpoint.snapshot.take().expect("a snapshot is under way");
    batch.checkpoint.snapshot_ended_ms = now_ms();
    batch.checkpoint.rejected.sweep(snapshot.first_seq, None);
    if batch.checkpoint.mode.is_cdc() {
        batch.checkpoint.consistency = Consistency::Pending;
    }
    batch.add(ControlKind::SnapshotEnd).sweep = Some(snapshot.first_seq);
    let outcome = publish(table, batch).await;
    // Wait for the commit before logging, since an operator or a script may act on the log line at once.
    table.context.publisher.flush().await?;
    info!("{}: snapshot done, {} rows", table.task.name, snapshot.rows);
    outcome
}

/// Publishes a rename if the table's name in the catalog is not the one last published.
pub async fn follow_rename(table: &mut Table<'_>) -> Result<(), Interrupt> {
    let known_as = match &table.checkpoint.presence {
        Presence::Renamed(name) => name,
        _ => &table.task.name,
    };
    if *known_as != table.live.entry.name || table.live.name_taken {
        publish_rename(table, table.live.entry.name.clone()).await?;
    }

    Ok(())
}

/// Publishes the table's new name. The stream goes on under its old name and topic, unless the pipeline file selects
/// the new name too or another table has taken the old one. In those cases the stream ends.
pub async fn publish_rename(table: &mut Table<'_>, new_name: TableName) -> Result<(), Interrupt> {
    let mut batch = ControlBatch::new(table.checkpoint);
    batch.checkpoint.presence = if new_name == table.task.name {
        Presence::Present
    } else if table.live.name_taken
        || table.context.pipeline.tables.patterns().any(|pattern| pattern.matches(&new_name))
    {
        batch.checkpoint.snapshot = None;
        Presence::Ended
    } else {
        warn!("{} has been renamed to {new_name}. Its changes still go to {}", table.task.name, table.checkpoint.topic);
        Presence::Renamed(new_name.clone())
    };
    batch.add_ddl(
        &table.context,
        Ddl { renamed_to: Some(new_name), ..plain_ddl(Change::Rename, &table.checkpoint.shape) },
    );
    publish(table, batch).await
}

/// Publishes the batch. Returns [`Interrupt::Stale`] if that has ended the stream, or a DDL rule now holds the table.
async fn publish(table: &mut Table<'_>, batch: ControlBatch) -> Result<(), Interrupt> {
    table.publish_control(batch).await?;
    table.task.restart = None;
    match table.checkpoint.hold.is_some() || table.checkpoint.presence == Presence::Ended {
        true => Err(Interrupt::Stale),
        false => Ok(()),
    }
}

/// A reload makes the cursor's pending corrections unnecessary. In a CDC table with no key, it also calls for a new
/// recount of the rows that change during its snapshot.
fn reset_cursor_for_reload(checkpoint: &mut Checkpoint) {
    let counts_copies = checkpoint.snapshot.is_some() && checkpoint.shape.key.is_empty();
    match &mut checkpoint.cursor {
        Cursor::Cdc(cursor) => {
            (cursor.rows_read_by, cursor.recount_from) = (None, counts_copies.then_some(cursor.position.from));
        }
        Cursor::Tracking(cursor) => cursor.has_key_variants = false,
        Cursor::Watermark(cursor) if checkpoint.snapshot.is_some() => cursor.reload(),
        _ => {}
    }
}

/// What the checkpoint said of its progress may belong to a history that a restore has undone.
fn reset_progress_for_reload(checkpoint: &mut Checkpoint) {
    checkpoint.consistency = Consistency::default();
    (checkpoint.caught_up_at, checkpoint.complete_before_ms) = match &checkpoint.cursor {
        Cursor::Cdc(cursor) => (Some(cursor.position.last_whole_commit().min(cursor.anchor.lsn)), None),
        // The snapshot has yet to read its first row, so it will see all that has been committed by now.
        _ => (None, checkpoint.snapshot.is_some().then(now_ms)),
    };
}

/// Checks before a reload that the topic has lost no events. An idle table has had no other occasion to notice a
/// loss, and an operator requests a reload precisely when a sink has reported one.
async fn recheck_topic(table: &mut Table<'_>, reload: Option<Reason>) -> Result<(), Interrupt> {
    let (cluster, publisher) = (&table.context.cluster, &table.context.publisher);
    match reload {
        None | Some(Reason::First) => return Ok(()),
        _ if table.context.tenant.is_some() || !table.checkpoint.has_own_events() => return Ok(()),
        Some(Reason::Requested) => {}
        Some(_) if cluster.partition_count(&table.checkpoint.topic).await?.is_some() => return Ok(()),
        Some(_) => {}
    }
    if let Some(loss) = topic::find_loss(cluster, publisher, table.checkpoint).await? {
        (table.checkpoint.continuity.lost, table.task.topic_checked) = (Some(loss), false);
        return Err(Interrupt::Stale);
    }
    Ok(())
}
