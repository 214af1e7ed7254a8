//! Compares a table with its state store, and publishes the differences.
//!
//! That finds deletes, and every row that the watermark hid: a late commit, a write that left the column alone, or a
//! clock or counter that went back. The table does not poll meanwhile, so no event of a comparison overwrites a newer
//! one for its key.

use std::{iter, time::Duration};

use tokio::sync::Semaphore;

use super::{
    diff::{BloomFilter, KeyDiff, PASS_BYTES},
    scan::{Scan, ScannedRow},
    store, validation,
};
use crate::{
    format::avro::event::Op,
    model::{
        Error, Result,
        watermark::{Check, Skipped, WindowHashes},
    },
    source::{
        encoder::{Commit, Encoder},
        interrupt::Interrupt,
        limits::BATCH_BYTES,
        state_store::entry::{Entry, RowStatus},
        table::{Table, publish_or_release_locks},
    },
};

/// A state store is compacted once this many of its entries are outdated, or a third of them.
const OUTDATED_ENTRIES: u64 = 100_000;
/// It is also compacted once it has this many more chunks than its size needs. Polls that find few rows leave small
/// chunks.
const SPARE_CHUNKS: u64 = 10_000;
/// A state store with more bytes than this is large. The process reads only one large store at a time.
const LARGE_STORE: u64 = 512 << 10;

/// Limits how many state stores the process reads at a time.
pub static OPEN_STORES: Semaphore = Semaphore::const_new(4);
static OPEN_LARGE_STORES: Semaphore = Semaphore::const_new(1);

/// False if `delete_check` is turned off.
pub fn seeks_deletes(table: &Table<'_>) -> bool {
    table.task.options.delete_check != Some(Duration::MAX)
}

/// Publishes how the rows of `scan` differ from the state store. Without `among`, the scan is the whole table, and a
/// key that it lacks has been deleted. With `among`, only those keys are compared.
pub async fn publish_differences(
    table: &mut Table<'_>,
    scan: &Scan,
    among: Option<BloomFilter>,
    encoder: &mut Encoder,
) -> Result<(), Interrupt> {
    let (is_whole, stored_bytes) = (among.is_none(), table.checkpoint.state_store_mut().bytes);
    let _large_permit = if stored_bytes > LARGE_STORE { Some(OPEN_LARGE_STORES.acquire().await) } else { None };
    let _permit = OPEN_STORES.acquire().await;
    let mut diff = KeyDiff::new(stored_bytes, PASS_BYTES, encoder.plan.entry_format().has_key(), among);
    loop {
        let mut chunks = store::chunks(table).await?;
        while let Some(chunk) = chunks.next().await? {
            Entry::all(&chunk).for_each(|entry| diff.add(entry, is_whole));
        }
        let manifest = table.checkpoint.state_store_mut();
        let is_wasteful = diff.outdated > OUTDATED_ENTRIES.min(diff.entries / 3)
            || manifest.chunks > SPARE_CHUNKS + manifest.bytes / BATCH_BYTES as u64;
        if is_whole && is_wasteful {
            store::compact(table, |position, entry| diff.needs(position, entry)).await?;
        }
        publish_changed(table, scan, is_whole, &mut diff, encoder).await?;
        publish_gone(table, is_whole, &diff, encoder).await?;
        if !diff.next_pass() {
            return Ok(());
        }
    }
}

/// Reads the table, and publishes each row of this pass that the store lacks or has with another digest.
async fn publish_changed(
    table: &mut Table<'_>,
    scan: &Scan,
    is_whole: bool,
    diff: &mut KeyDiff,
    encoder: &mut Encoder,
) -> Result<(), Interrupt> {
    let (context, mut buffer, mut unmetered) = (table.context.clone(), Vec::new(), 0);
    let skipped = if is_whole { table.checkpoint.state_store_mut().skipped } else { Skipped::None };
    let _permit = context.limits.streams.acquire().await;
    let mut lease = context.server.lease().await?;
    let mut rows = table.await_server(lease.query(scan.statement.clone().with_long_lock_timeout())).await?;
    while let Some(row) = table.await_server(rows.next()).await? {
        let Some(scanned) = scan.read(&row, encoder)? else { continue };
        unmetered += scanned.image(encoder).bytes().len();
        if is_whole && unmetered >= context.limits.rate_limiter.batch_bytes() {
            context.limits.rate_limiter.acquire(std::mem::take(&mut unmetered)).await;
        }
        if needs_event(&scanned, scanned.key(encoder, &mut buffer), skipped, diff, encoder) {
            scan.emit(&scanned, &row, encoder)?;
            table.checkpoint.watermark_mut().note_published(scanned.mark);
        }
        if is_full(encoder, BATCH_BYTES) {
            publish_or_release_locks!(flush(table, encoder, BATCH_BYTES), rows, lease);
        }
    }
    Ok(())
}

/// Publishes a delete for each key whose row is gone, or has left the filter.
async fn publish_gone(
    table: &mut Table<'_>,
    is_whole: bool,
    diff: &KeyDiff,
    encoder: &mut Encoder,
) -> Result<(), Interrupt> {
    let plan = encoder.plan.clone();
    let fields = plan.entry_format();
    let is_enforced = table.key_is_enforced();
    for (key, slot) in &diff.slots {
        // A skipped row was never published, but a target that was filled before the stream began may hold it. So its
        // delete is published too, if the table has a key.
        let stored = slot.published + if fields.has_key() { slot.skipped } else { 0 };
        if slot.found >= stored || !is_whole && !slot.has_left {
            continue;
        }
        // Another row with the same key may pass the filter anywhere in the table, so only a full check can decide.
        if !is_whole && !is_enforced {
            table.checkpoint.watermark_mut().ask_for(Check::Soon);
            continue;
        }
        let entry = Entry { key, delete_fields: &slot.delete_fields, status: slot.status };
        // With no key, a delete removes every copy of the row, so the remaining copies are published again.
        for op in iter::once(Op::Delete).chain(iter::repeat_n(Op::Update, slot.found as usize)) {
            let image = if op == Op::Delete { &mut encoder.before } else { &mut encoder.after };
            if fields.fill_key(plan.layout(), entry, image).is_err()
                || !encoder.try_emit(op, op == Op::Delete, &Commit::default())
            {
                let problem = format!(
                    "a deleted row cannot be published. To reload the table, {}",
                    table.checkpoint.name().reload_remedy()
                );
                return Err(Interrupt::BadRow(Error::table(problem)));
            }
            flush(table, encoder, BATCH_BYTES).await?;
        }
    }
    flush(table, encoder, 1).await
}

/// Publishes the encoder's events and state store entries once they come to at least `enough` bytes.
async fn flush(table: &mut Table<'_>, encoder: &mut Encoder, enough: usize) -> Result<(), Interrupt> {
    if !is_full(encoder, enough) {
        return Ok(());
    }
    if encoder.events.count() == 0 && encoder.events.outcomes.is_empty() {
        validation::validate(table).await?;
        table.publish(encoder.take_events()).await?;
        // Wait for the commit, because the publisher's queue limits only events, and this batch has none.
        return Ok(table.context.publisher.flush().await?);
    }
    // The hashes that the polls have stored no longer describe what is published.

    validation::publish(table, encoder, |checkpoint| {
        checkpoint.watermark_mut().window_hashes = Some(WindowHashes::UNKNOWN)
    })
    .await
}

fn is_full(encoder: &Encoder, bytes: usize) -> bool {
    encoder.events.size() + encoder.events.key_digests.len() >= bytes
}

/// Compares a row with its entry in the state store, and returns whether it must be published. A row that predates a
/// stream with no snapshot is recorded as skipped instead.
fn needs_event(row: &ScannedRow, key: &[u8], skipped: Skipped, diff: &mut KeyDiff, encoder: &mut Encoder) -> bool {
    let digest = row.digest(encoder);
    if !diff.offer(key, digest) {
        return false;
    }
    let (has_key, slot) = (encoder.plan.entry_format().has_key(), diff.slots.get_mut(key));
    let Some(digest) = digest else {
        slot.into_iter().for_each(|slot| slot.has_left = true);
        return false;
    };
    let status = slot.and_then(|slot| {
        slot.found += 1;
        let is_remembered = has_key || slot.found <= slot.published + slot.skipped;
        is_remembered.then(|| std::mem::replace(&mut slot.status, RowStatus::Published(digest)))
    });
    match status {
        Some(status) if status.digest() == Some(digest) => return false,
        Some(RowStatus::Skipped(_)) if skipped >= Skipped::Outdated => {}
        None if skipped == Skipped::Unlisted => {}
        _ => return true,
    }
    let mut entries = std::mem::take(&mut encoder.events.key_digests);
    encoder.plan.entry_format().note(row.image(encoder), RowStatus::Skipped(digest), &mut entries);
    encoder.events.key_digests = entries;
    false
}
