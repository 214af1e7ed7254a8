//! Reads a whole table while it is being written to.
//!
//! A snapshot proceeds in rounds. Each round reads a few key ranges in parallel, and between rounds the table's mode
//! streams the changes so far.
//!
//! # Why the copy ends up equal to the table
//!
//! 1. **No change is missed.** The stream's position is fixed before the first range is read. A commit that a range's
//!    read does not see is later than that position, so it is streamed afterwards, as a whole row.
//! 2. **No old row overwrites a newer one.** The table's task does not stream while a round is in flight. So every
//!    streamed event that precedes a snapshot row was committed before that row was read. A streamed event that
//!    follows the row can be older than it, but then the stream also holds the later changes that lead up to it.
//! 3. **A restart adds no row twice.** Each batch commits together with its range's new lower bound. A range with no
//!    unique order cannot resume in the middle. Only that range is read again if `split_by` bounds it and events have
//!    a key, which makes repeats harmless. Otherwise the snapshot starts over.
//! 4. **Deleted rows go.** The end event carries the snapshot's first `seq`, and the sink sweeps away older rows.
//!
//! Rows are published only after the mode has validated its position, as changes are. In a table with no key, a change
//! that the snapshot has already seen would count twice; `modes::cdc::recount` corrects that.

mod reader;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use tokio::{sync::mpsc, task::JoinSet};

use self::reader::{Chunk, Round};
use super::{encoder::Encoder, epochs, interrupt::Interrupt, modes::ModeReader, selection, table::Table, unique_keys};
use crate::{
    model::{
        Result,
        checkpoint::{Range, Snapshot},
        control::Reason,
    },
    service::joined,
    sqlserver::{Statement, keyset::Keyset, projection::Projection},
};

/// Reads the next few ranges in parallel, or ends the snapshot if none is left.
pub async fn run_round(table: &mut Table<'_>, mode: &mut ModeReader) -> Result<(), Interrupt> {
    // Thousands of tenants' tables can be waiting for their turn, so they wait before they take any memory.
    let context = table.context.clone();
    let waits_first = context.tenant.is_some() && !progress(table).ranges.is_empty();
    let turn = if waits_first { Some(context.limits.snapshots.acquire().await) } else { None };
    Box::pin(read_round(table, mode, turn.is_some())).await
}

async fn read_round(table: &mut Table<'_>, mode: &mut ModeReader, has_turn: bool) -> Result<(), Interrupt> {
    let (order, keyless) = (progress(table).order.clone(), table.checkpoint.shape.key.is_empty());
    let keyset = selection::paging_in(&table.live, &table.task.options, Some(&order))?;
    let snapshot = progress(table);
    if snapshot.ranges.is_empty() {
        unique_keys::refuse_shared_companions(table).await?;
        return epochs::end_snapshot(table).await;
    }
    // Start over if the index has changed, or if an unordered range was cut short and cannot be repeated safely.
    // Reading a row twice is harmless only if events have a key.
    if snapshot.order != keyset.order() || snapshot.has_partial_range && (keyless || keyset.columns.is_empty()) {
        return epochs::start_snapshot(table, Reason::Interrupted).await;
    }
    let (context, plan) = (table.context.clone(), table.plan().await?);
    let _turn = if has_turn { None } else { Some(context.limits.snapshots.acquire().await) };
    if progress(table).rows == 0 {
        unique_keys::refuse_duplicates(table).await?;
    }
    let width = context.config.max_concurrent_queries as usize;
    let mut ranges: Vec<Option<Range>> = split(table, &keyset, width).await?.into_iter().map(Some).collect();

    let mut projection = plan.of_table(0, &table.live);
    let field_of = |id| plan.layout().fields.iter().position(|field| field.column_id == id);
    let bound_columns = keyset
        .columns
        .iter()
        .filter(|_| keyset.unique)
        .map(|column| {
            field_of(column.id).unwrap_or_else(|| projection.push(Some(column.reference.clone()), column.sql_type))
        })
        .collect();
    // Chunks that arrive together share one validation. But while Kafka is the bottleneck, each one here takes memory.
    let (chunks, mut arrivals) = mpsc::channel(ranges.len().min(width).div_ceil(2).min(4));
    let round =
        Arc::new(Round { context: context.clone(), projection, bound_columns, locks_rows: keyset.locks_rows, chunks });
    let next_seq = Arc::new(AtomicI64::new(table.checkpoint.next_seq));
    let mut readers = JoinSet::new();
    for (index, range) in ranges.iter().flatten().take(width).enumerate() {
        let encoder = Encoder::new(plan.clone(), next_seq.clone(), &table.checkpoint.rejected);
        match keyset.unique {
            true => readers.spawn(round.clone().read_pages(index, keyset.pages(range), encoder)),
            false => readers.spawn(round.clone().read_whole(index, keyset.read(&round.projection, range), encoder)),
        };
    }
    drop(round);

    let (mut arrived, mut is_partial) = (Vec::new(), vec![false; ranges.len()]);
    while table.await_server(arrivals.recv_many(&mut arrived, width)).await > 0 {
        table.task.check_not_paused()?;
        mode.validate(table).await?;
        for Chunk { range, mut events, reached } in arrived.drain(..) {
            table.record_rejections(&mut events).await?;
            is_partial[range] = reached.is_some() && !keyset.unique;
            match (reached, &mut ranges[range]) {
                (Some(_), _) if !keyset.unique => {}
                (Some(key), Some(range)) => range.after = Some(key),
                (_, finished) => *finished = None,
            }
            table.checkpoint.next_seq = next_seq.load(Ordering::Relaxed);
            let snapshot = progress(table);
            snapshot.rows += events.count() as u64;
            snapshot.has_partial_range = is_partial.contains(&true);
            snapshot.ranges = ranges.iter().flatten().cloned().collect();
            table.publish(events).await?;
        }
        table.task.backoff.succeeded();
        table.report_status();
    }
    while let Some(read) = readers.join_next().await {
        joined(read)?;
    }
    Ok(())
}

/// Publishes the rows of one statement as snapshot rows, although no snapshot is under way. Repairs use this.
pub async fn publish_rows(
    table: &mut Table<'_>,
    mode: &mut ModeReader,
    statement: Statement,
    projection: Projection,
) -> Result<(), Interrupt> {
    let next_seq = Arc::new(AtomicI64::new(table.checkpoint.next_seq));
    let (chunks, mut arrivals) = mpsc::channel(1);
    let (context, bound_columns) = (table.context.clone(), Vec::new());
    let round = Arc::new(Round { context, projection, bound_columns, locks_rows: true, chunks });
    let mut reader = JoinSet::new();
    let encoder = Encoder::new(table.plan().await?, next_seq.clone(), &table.checkpoint.rejected);
    reader.spawn(round.read_whole(0, statement, encoder));
    while let Some(Chunk { mut events, .. }) = arrivals.recv().await {
        mode.validate(table).await?;
        table.record_rejections(&mut events).await?;
        table.checkpoint.next_seq = next_seq.load(Ordering::Relaxed);
        table.publish(events).await?;
    }
    reader.join_all().await.into_iter().collect()
}

/// The ranges left to read, after splitting the last, unbounded one until there are enough for a round.
async fn split(table: &mut Table<'_>, keyset: &Keyset, width: usize) -> Result<Vec<Range>> {
    let mut ranges = progress(table).ranges.clone();
    while ranges.len() <= width {
        let Some(open) = ranges.last_mut().filter(|last| last.through.is_none()) else { break };
        let Some(rest) = keyset.cut(&table.context.server, open, table.context.config.max_rows_per_query).await? else {
            break;
        };
        ranges.push(rest);
    }
    Ok(ranges)
}

fn progress<'a>(table: &'a mut Table<'_>) -> &'a mut Snapshot {
    table.checkpoint.snapshot.as_mut().expect("a snapshot is under way")
}
