//! One poll of a watermark table: reads the window, and publishes the rows in it that are new or changed.
//!
//! A poll recognizes a published row by its hash. When the window has too many rows to list, only the sum of their
//! hashes is kept. If that sum changes, the state store tells which rows are responsible.

use std::{collections::HashMap, time::Duration};

use super::{
    compare,
    diff::BloomFilter,
    scan::{Scan, ScannedRow},
    validation,
    window::{Window, ticks},
};
use crate::{
    config::Risk,
    kafka::publisher::Events,
    model::{
        Result,
        watermark::{Check, Clocks, RowCounts, WatermarkCursor, WindowHashes},
    },
    service::now_ms,
    source::{
        encoder::Encoder,
        interrupt::Interrupt,
        limits::BATCH_BYTES,
        modes::polling,
        selection,
        table::{Table, publish_or_release_locks},
        unique_keys,
    },
    sqlserver::watermark::estimated_rows,
};

/// The most rows of a window whose hashes are listed one by one in memory. Beyond that only their sum is kept.
const LISTED_ROWS: usize = 200_000;
/// The same limit for the hashes that a checkpoint stores.
const STORED_ROWS: usize = 1024;

/// How a poll recognizes the rows that are already published.
enum PublishedRows {
    /// Every row counts as published, because this poll only sets the position. The snapshot or check that follows
    /// publishes the window.
    All,
    /// How many times each hash has been published.
    Rows(HashMap<u64, u32>),
    /// A row whose watermark is above `newest` is new. The hashes of the others are subtracted from `rest`, and if that
    /// ends at zero, none of them has changed.
    Sum { newest: Option<i64>, rest: u64 },
}

/// What a poll has found so far.
#[derive(Default)]
struct PollOutcome {
    rows: i64,
    /// How many rows are the same as at the last poll, or may be.
    known: i64,
    has_published: bool,
    /// A committed row was left for a later poll, because an open transaction has a lower rowversion.
    has_held_back: bool,
    /// `next_hashes` may lack a published row: this read held a row back, or a comparison published rows after it.
    /// That matters only in a table with no key, where a row must not be published twice.
    is_behind: bool,
    newest: Option<i64>,
    /// The keys that the hashes could not decide. They are looked up in the state store if the window's sum has
    /// changed.
    undecided: Option<BloomFilter>,
    /// The sum of the hashes of the rows that fail `where`.
    outside: u64,
    /// The count, the hashes and the `outside` sum of the rows that the next poll will read again.
    next_rows: i64,
    next_hashes: WindowHashes,
    next_outside: u64,
}

impl PublishedRows {
    fn new(hashes: Option<WindowHashes>, newest: Option<i64>) -> PublishedRows {
        match hashes {
            None => PublishedRows::All,
            Some(WindowHashes::Rows(hashes)) => {
                PublishedRows::Rows(hashes.into_iter().fold(HashMap::new(), |mut counts, hash| {
                    *counts.entry(hash).or_default() += 1;
                    counts
                }))
            }
            // The rows' hashes will almost certainly not add up to 1, so the window counts as changed.
            Some(hashes) if hashes == WindowHashes::UNKNOWN => PublishedRows::Sum { newest, rest: 1 },
            Some(hashes) => PublishedRows::Sum { newest, rest: hashes.total() },
        }
    }

    /// Whether the row is published as it is. `None` if only the state store can tell.
    fn is_published(&mut self, row: &ScannedRow) -> Option<bool> {
        match self {
            PublishedRows::All => Some(true),
            PublishedRows::Rows(counts) => {
                Some(counts.get_mut(&row.hash).filter(|count| **count > 0).map(|count| *count -= 1).is_some())
            }
            PublishedRows::Sum { newest: Some(newest), .. } if row.mark > Some(*newest) => Some(false),
            PublishedRows::Sum { rest, .. } => {
                *rest = rest.wrapping_sub(row.hash);
                None
            }
        }
    }
}

/// When the next scheduled check of the whole table is due.
pub enum CheckSchedule {
    NotNow,
    Now,
    /// Once this long has passed, on the server's clock, since the last scheduled check.
    After(Duration),
}

impl CheckSchedule {
    fn is_due(&self, cursor: &WatermarkCursor, now: Clocks) -> bool {
        cursor.window_hashes.is_some()
            && match self {
                CheckSchedule::NotNow => false,
                CheckSchedule::Now => true,
                CheckSchedule::After(time) => (now.utc - cursor.scheduled_at.unwrap_or(0)).abs() >= ticks(*time),
            }
    }
}

/// What one poll leaves for the next, beyond the checkpoint.
#[derive(Default)]
pub struct WindowPoller {
    /// The hashes of the window's published rows, in more detail than a checkpoint has room for.
    hashes: Option<WindowHashes>,
    /// The sum of the hashes of the window's rows that fail `where`. It is never stored, since a withheld key could be
    /// guessed from its hash.
    outside: u64,
    /// When the last poll began that left no row for later.
    pub complete_before_ms: Option<i64>,
}

impl WindowPoller {
    /// Publishes the window's new and changed rows, and asks for a check if one is scheduled or rows seem to be gone.
    pub async fn poll(&mut self, table: &mut Table<'_>, schedule: CheckSchedule) -> Result<(), Interrupt> {
        let began_ms = now_ms();
        if polling::has_gone_empty(table).await? {
            return Err(Interrupt::Truncated);
        }
        let (cursor, mut encoder) = (table.checkpoint.watermark_mut().clone(), table.encoder().await?);
        let window = Window::new(table, &cursor, &encoder).await?;
        let hashes = self.hashes.take().or(cursor.window_hashes.clone()).filter(|_| !window.starts_over);
        let mut known = PublishedRows::new(hashes, cursor.newest);
        let mut found = read_window(table, &window, &mut known, &mut encoder).await?;

        let has_changed = matches!(known, PublishedRows::Sum { rest: 1.., .. }) || found.outside != self.outside;
        if (found.has_published || has_changed) && !window.starts_over {
            refuse_new_duplicates(table, &window.scan).await?;
        }
        if let Some(undecided) = found.undecided.take().filter(|_| has_changed && !window.starts_over) {
            publish_partial(table, &mut encoder, &window, &found, None).await?;
            let next_seq = table.checkpoint.next_seq;
            compare::publish_differences(table, &window.scan, Some(undecided), &mut encoder).await?;
            found.is_behind |= table.checkpoint.next_seq != next_seq;
        }
        if found.is_behind && table.checkpoint.shape.key.is_empty() {
            found.next_hashes = WindowHashes::UNKNOWN;
        }
        let (counts, is_suspect) = compare_counts(table, &cursor, &window, &found).await?;
        let (seeks_deletes, is_scheduled) = (compare::seeks_deletes(table), schedule.is_due(&cursor, window.clocks));
        validation::publish(table, &mut encoder, |checkpoint| {
            checkpoint.had_rows |= found.has_published;
            let next = checkpoint.watermark_mut();
            window.finish(next);
            next.window_hashes = Some(found.next_hashes.within(STORED_ROWS));
            if found.next_hashes != WindowHashes::UNKNOWN {
                next.newest = Some(i64::MIN);
            }
            next.note_published(found.newest.max(window.ceiling));
            next.row_counts = Some(counts);
            if is_scheduled || next.scheduled_at.is_none() {
                next.scheduled_at = Some(window.clocks.utc);
            }
            if is_scheduled || window.starts_over && cursor.window_hashes.is_some() {
                next.ask_for(Check::Now);
            } else if is_suspect && seeks_deletes {
                next.ask_for(Check::Soon);
            }
        })
        .await?;
        (self.hashes, self.outside) = (Some(found.next_hashes), found.next_outside);
        if !found.has_held_back {
            self.complete_before_ms = Some(began_ms);
        }
        // Publish the first position at once. With `start = "now"` there is no snapshot, and only this checkpoint
        // records where the stream began.
        if cursor.window_hashes.is_none() {
            table.publish(Events::default()).await?;
        }
        Ok(())
    }

    /// Whether polls must wait for the snapshot to end. A table with no key must not publish a row twice, so its polls
    /// wait, and afterwards ask the state store which rows of the window the snapshot has published.
    pub fn awaits_snapshot(&mut self, table: &mut Table<'_>) -> bool {
        let is_loading = table.checkpoint.snapshot.is_some() && table.checkpoint.shape.key.is_empty();
        let cursor = table.checkpoint.watermark_mut();
        let waits = is_loading && cursor.window_hashes.is_some();
        if waits {
            (cursor.window_hashes, cursor.newest, self.hashes) = (Some(WindowHashes::UNKNOWN), None, None);
        }
        waits
    }

    /// Must be called when a check has published rows, since the hashes then no longer describe what is published.
    pub fn forget_hashes(&mut self) {
        self.hashes = None;
    }
}

/// Reads the window, and publishes the rows that are certainly new or changed.
async fn read_window(
    table: &mut Table<'_>,
    window: &Window,
    known: &mut PublishedRows,
    encoder: &mut Encoder,
) -> Result<PollOutcome, Interrupt> {
    let (context, mut found, mut key) = (table.context.clone(), PollOutcome::default(), Vec::new());
    let scan = &window.scan;
    let _permit = context.limits.streams.acquire().await;
    let mut lease = context.server.lease().await?;
    let mut rows = lease.query(scan.watermark.in_order(scan.statement.clone())).await?;
    while let Some(row) = rows.next().await? {
        let mark = scan.watermark.mark(&row)?;
        let stays = window.stays(mark);
        found.rows += i64::from(scan.covers(mark));
        found.next_rows += i64::from(stays);
        found.has_held_back |= scan.holds_back(mark);
        found.is_behind |= scan.holds_back(mark) && matches!(known, PublishedRows::Sum { .. });
        let Some(scanned) = scan.read(&row, encoder)? else { continue };
        let is_published = if scanned.in_filter { known.is_published(&scanned) } else { None };
        match is_published {
            Some(true) => {}
            Some(false) => {
                scan.emit(&scanned, &row, encoder)?;
                found.has_published = true;
            }
            None => found.undecided.get_or_insert_with(|| BloomFilter::new(0)).add(scanned.key(encoder, &mut key)),
        }
        if scanned.in_filter {
            found.known += i64::from(is_published != Some(false));
            found.newest = mark;
            if stays {
                found.next_hashes.add(scanned.hash, LISTED_ROWS);
            }
        } else {
            found.outside = found.outside.wrapping_add(scanned.hash);
            found.next_outside = found.next_outside.wrapping_add(if stays { scanned.hash } else { 0 });
        }
        if encoder.events.size() >= BATCH_BYTES {
            let done = mark.filter(|_| found.undecided.is_none());
            publish_or_release_locks!(publish_partial(table, encoder, window, &found, done), rows, lease);
        }
    }
    Ok(found)
}

/// Fails if a row of the window shares an unenforced `key` with another row. Looks up only the window's keys.
async fn refuse_new_duplicates(table: &mut Table<'_>, scan: &Scan) -> Result<()> {
    let key = selection::key_of(&table.live, &table.checkpoint.shape, &table.task.options);
    let Some(key) = key.filter(|key| !key.columns.is_empty() && !table.key_is_enforced()) else { return Ok(()) };
    match table.context.server.first_row(scan.watermark.any_shared_key(&key, scan.floor)).await? {
        Some(_) => unique_keys::refuse_duplicates(table).await,
        None => Ok(()),
    }
}

/// Publishes part of a poll, in which every row below the watermark `done` is finished. The checkpoint's hashes become
/// unknown, so after a crash the state store tells which rows of the window are published.
async fn publish_partial(
    table: &mut Table<'_>,
    encoder: &mut Encoder,
    window: &Window,
    found: &PollOutcome,
    done: Option<i64>,
) -> Result<(), Interrupt> {
    validation::publish(table, encoder, |checkpoint| {
        let cursor = checkpoint.watermark_mut();
        window.pass(cursor, done);
        (cursor.window_hashes, cursor.row_counts) = (Some(WindowHashes::UNKNOWN), None);
        cursor.note_published(found.newest);
    })
    .await
}

/// The new row counts, and whether they or the lowest watermark suggest that rows came or went outside the window.
async fn compare_counts(
    table: &Table<'_>,
    then: &WatermarkCursor,
    window: &Window,
    found: &PollOutcome,
) -> Result<(RowCounts, bool)> {
    let server = &table.context.server;
    let listed = estimated_rows(server, &table.live).await?;
    let now = RowCounts { window: found.next_rows, listed, explained: listed };
    let Some(last) = then.row_counts.filter(|_| !window.starts_over) else { return Ok((now, false)) };
    let options = &table.task.options;
    let hides_rows = options.accept.contains(&Risk::RowLevelSecurity) || window.is_fixed && options.filter.is_some();
    let (now, counts_differ) = last.after(found.rows, now, !hides_rows);
    // A table that is truncated and filled again can have as many rows as before, but none of the old ones.
    let is_refilled = found.has_published
        && found.known == 0
        && last.listed != Some(0)
        && match window.is_fixed {
            true => last.window > 0,
            false => window.scan.watermark.lowest(server).await? > then.high.or(then.newest),
        };
    Ok((now, counts_differ || is_refilled))
}
