//! Reads a table through Change Tracking, which lists the keys that have changed since a version.
//!
//! This needs no snapshot isolation. Each poll reads the database's current version first, and its position never
//! passes that version. A row that changes during the read is published as it is found, and again by the next poll.
//! After the read, [`validate`] checks that cleanup, a truncate or a restore has not removed changes meanwhile.

mod key_variants;

pub use key_variants::reload_if_due;

use std::time::{Duration, Instant};

use tracing::debug;

use super::polling;
use crate::{
    config::{Start, TableOptions},
    format::avro::event::Op,
    model::{
        Error, Result, Shape,
        checkpoint::Checkpoint,
        cursor::{Cursor, TrackingCursor},
    },
    service::now_ms,
    source::{
        encoder::{Cells, Commit, Encoder, Side},
        interrupt::Interrupt,
        limits::BATCH_BYTES,
        poller::Idle,
        selection,
        table::{Table, publish_or_release_locks},
    },
    sqlserver::{
        key_filter,
        keyset::{self, Keyset},
        tracking::{self, Change, HEADER_CELLS, Versions},
    },
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

pub struct TrackingReader {
    interval: Duration,
}

impl TrackingReader {
    pub fn new(options: &TableOptions) -> Self {
        Self { interval: options.interval.unwrap_or(DEFAULT_INTERVAL) }
    }

    /// Reads changes if a poll is due. Returns how long the table may sleep.
    pub async fn poll(&self, table: &mut Table<'_>) -> Result<Duration, Interrupt> {
        if is_still_idle(table) {
            return Ok(Duration::MAX);
        }

        if polling::is_poll_due(table, self.interval) {
            let (begun, begun_ms, next_seq) = (Instant::now(), now_ms(), table.checkpoint.next_seq);
            read_changes(table).await?;
            table.task.polled_at = Some(begun);
            table.note_complete_before(begun_ms);
            let found_nothing = table.checkpoint.next_seq == next_seq && table.checkpoint.snapshot.is_none();
            if found_nothing && table.task.goal.is_none() {
                self.go_idle(table, begun_ms);
                return Ok(Duration::MAX);
            }
        }
        Ok(polling::until_poll(table, self.interval))
    }

    /// Stops polling, and leaves the table to the poller that all idle tables share.
    fn go_idle(&self, table: &Table<'_>, polled_ms: i64) {
        debug!("{} is idle", table.task.name);
        table.task.subscription.state().idle = Some(Idle {
            table: table.live.entry.name.clone(),
            object_id: table.live.entry.object_id,
            version: cursor(table).version,
            polled_ms,
            begin_version: cursor(table).begin_version,
            fork: table.checkpoint.fork.clone(),
            had_rows: table.checkpoint.had_rows,
            interval: self.interval,
        });
    }
}

/// Whether the shared poller still covers the table. If so, advances the position as far as that poller has checked.
fn is_still_idle(table: &mut Table<'_>) -> bool {
    let mut state = table.task.subscription.state();
    state.idle.take_if(|_| table.task.polled_at.is_none() || table.checkpoint.snapshot.is_some());
    let (Some(idle), Cursor::Tracking(cursor)) = (&state.idle, &mut table.checkpoint.cursor) else { return false };
    let (has_moved, polled_ms) = (idle.version > cursor.version, idle.polled_ms);
    cursor.version = cursor.version.max(idle.version);
    drop(state);
    if has_moved {
        table.mark_dirty();
    }
    table.note_complete_before(polled_ms);
    true
}

/// Reads all changes after the cursor, and publishes them in batches.
async fn read_changes(table: &mut Table<'_>) -> Result<(), Interrupt> {
    let gone_empty = polling::has_gone_empty(table).await?;
    let (current, start) = (current_version(table).await?, cursor(table).clone());
    if current == start.version {
        // A truncate takes no new version. So if the version has not moved since tracking began, an empty table is the
        // only evidence of one.
        return if gone_empty { Err(Interrupt::Truncated) } else { validate(table).await };
    }
    // While the position is the table's begin version, a truncate leaves no trace in the versions. It shows as the
    // disappearance, with no recorded delete, of a sentinel row that the cursor names.
    if let Some((sentinel_key, key)) = start.sentinel_key.as_ref().zip(sentinel_keyset(table, None))
        && tracking::has_vanished(&table.context.server, &table.live, &key, sentinel_key, start.version).await?
    {
        return Err(Interrupt::Truncated);
    }
    let mut encoder = table.encoder().await?;
    let (context, plan, options) = (table.context.clone(), encoder.plan.clone(), &table.task.options);
    let key = selection::key_of(&table.live, &table.checkpoint.shape, options)
        .ok_or_else(|| Error::table("a sql_variant key cannot be tracked. Choose another mode"))?;
    // A checkpoint would hold the key's plain values, so a hashed key must not be stored there.
    let may_store_key = table.checkpoint.shape.key_columns().all(|column| column.hashed_from.is_none());
    let rows = plan.of_table(HEADER_CELLS, &table.live);
    let keys = plan.projection(rows.end(), &table.live, |id| {
        key.columns.iter().any(|column| column.id == id).then(|| tracking::key_reference(id))
    });
    let filter = options.filter.as_deref();
    let key_filter =
        filter.and_then(|filter| key_filter::of(filter, &table.live, &selection::primary_key(&table.live)));
    let statement = tracking::read(&table.live, &key, &rows, &keys, filter, key_filter.as_deref(), &start);
    let has_filter = filter.is_some();

    let _permit = context.limits.streams.acquire().await;
    let mut lease = context.server.lease().await?;
    let mut changes = lease.query(statement).await?;
    let reach = |cursor: &mut TrackingCursor, last: Option<&Change>| {
        let inside = last.filter(|last| last.version <= current);
        cursor.version = inside.map_or(current, |last| last.version - 1);
        cursor.after = inside.filter(|_| may_store_key).map(|last| keyset::bound(&keys, &last.row, plan.source_key()));
        cursor.sentinel_key = None;
    };
    let mut last = None;
    while let Some(change) = changes.next().await?.map(Change::new).transpose()? {
        if has_filter && !change.present && was_never_published(&change, &start) {
            continue;
        }
        let (row, key) = (Cells { projection: &rows, row: &change.row }, Cells { projection: &keys, row: &change.row });
        let is_reinserted = !change.inserted && change.created > Some(start.version);
        let encoded = encode(&mut encoder, &change, is_reinserted, row, key);
        if encoded.is_ok() {
            key_variants::note_change(table, is_reinserted, change.inserted);
            last = Some(change);
        }
        if let Some(last) = last.take_if(|_| encoded.is_err() || encoder.events.size() >= BATCH_BYTES) {
            let reach = |checkpoint: &mut Checkpoint| reach(checkpoint.tracking_mut(), Some(&last));
            // With a hashed key, the read cannot resume inside a version. Closing it for a slow Kafka could then repeat
            // it for ever, so it keeps its locks.
            match may_store_key {
                true => publish_or_release_locks!(publish(table, &mut encoder, reach), changes, lease),
                false => publish(table, &mut encoder, reach).await?,
            }
        }
        encoded.map_err(Interrupt::BadRow)?;
    }
    publish(table, &mut encoder, |checkpoint| {
        reach(checkpoint.tracking_mut(), None);
        checkpoint.had_rows &= !gone_empty;
    })
    .await
}

/// Whether a row that is deleted or fails the filter was certainly never published, and so needs no delete. In all
/// other cases Change Tracking cannot say whether the row passed the filter before.
fn was_never_published(change: &Change, cursor: &TrackingCursor) -> bool {
    let is_unread = cursor.read_through.is_some_and(|read| change.created > Some(read));
    !change.key_may_pass || change.inserted && (change.created == Some(change.version) || is_unread)
}

/// Adds the events for one change. `is_reinserted` means that a row was deleted and inserted again under this key,
/// which is how a change to another variant of the key appears.
fn encode(encoder: &mut Encoder, change: &Change, is_reinserted: bool, row: Cells<'_>, key: Cells<'_>) -> Result<()> {
    let commit = Commit { version: Some(change.version), ..Commit::default() };
    if !change.present {
        return encoder.emit_absent(&commit, key);
    }
    encoder.fill(Side::After, row)?;
    let has_new_variant = is_reinserted && encoder.fill_key(key).map(|()| !encoder.same_key())?;
    if has_new_variant {
        encoder.emit(Op::Delete, true, &commit, key)?;
    }
    encoder.emit(if change.inserted || has_new_variant { Op::Create } else { Op::Update }, false, &commit, row)
}

/// Validates the read so far, and then publishes its events with the checkpoint that `advance` makes.
async fn publish(
    table: &mut Table<'_>,
    encoder: &mut Encoder,
    advance: impl FnOnce(&mut Checkpoint),
) -> Result<(), Interrupt> {
    validate(table).await?;
    table.publish_validated(encoder, advance).await
}

/// Checks that the table is as it was described, and that no change since the position has been removed. Also records
/// the current version in the cursor, as the newest that any read so far can have seen.
pub async fn validate(table: &mut Table<'_>) -> Result<(), Interrupt> {
    polling::validate_position(table).await?;
    let current = current_version(table).await?;
    table.checkpoint.tracking_mut().read_through = Some(current);
    table.validate_masking().await
}

/// The database's current version. Fails unless every change since the position can still be read.
async fn current_version(table: &Table<'_>) -> Result<i64, Interrupt> {
    let (Versions { current, begin, min_valid }, cursor) = (versions(table).await?, cursor(table));
    let version = cursor.version;
    if current < version {
        Err(Interrupt::Gap(format!(
            "the table is at version {version} and the database at {current}, so it has been restored"
        )))
    } else if begin != cursor.begin_version {
        // Turning tracking off and on looks the same as a truncate, and needs the same reload.
        Err(Interrupt::Truncated)
    } else if min_valid > version {
        Err(Interrupt::Gap(format!(
            "the table is at version {version}, but Change Tracking keeps changes only after {min_valid}. Its retention has run out"
        )))
    } else {
        Ok(current)
    }
}

pub async fn start(table: &mut Table<'_>, next: &mut Checkpoint, start: Start) -> Result<Shape, Interrupt> {
    polling::prepare_start(table, next).await?;
    next.cursor = first_cursor(table, start).await?;
    Ok(polling::catalog_shape(table, next.mode)?)
}

async fn first_cursor(table: &Table<'_>, start: Start) -> Result<Cursor, Interrupt> {
    let Versions { current, begin, .. } = versions(table).await?;
    let version = match start {
        Start::AfterVersion(version) if version > current => {
            return Err(Error::table(format!(
                "`start` is version {version}, but the database has only reached {current}"
            ))
            .into());
        }
        Start::AfterVersion(version) => version,
        _ => current,
    };
    let mut sentinel_key = None;
    if let Some(key) =
        sentinel_keyset(table, table.task.options.filter.as_deref()).filter(|_| version == begin && version == current)
    {
        sentinel_key = key.boundary(&table.context.server, None, 1).await?;
        // If the version has moved, the row may be a new one, which proves nothing. Nor is it needed, since a truncate
        // would now change `begin_version`.
        if versions(table).await?.current != current {
            sentinel_key = None;
        }
    }
    Ok(Cursor::Tracking(TrackingCursor {
        version,
        after: None,
        begin_version: begin,
        sentinel_key,
        read_through: Some(current),
        has_key_variants: false,
    }))
}

/// The key by which a sentinel row is stored: the primary key, unless its values must stay out of checkpoints.
fn sentinel_keyset(table: &Table<'_>, filter: Option<&str>) -> Option<Keyset> {
    let key = selection::primary_key(&table.live);
    let is_secret =
        |id: &i32| table.live.column(*id).is_none_or(|column| selection::is_secret(column, &table.task.options));
    Keyset::whole(&table.live, filter)
        .on(&table.live, key.iter().map(|id| (*id, false)), true)
        .filter(|_| !key.iter().any(is_secret))
}

async fn versions(table: &Table<'_>) -> Result<Versions, Interrupt> {
    tracking::versions(&table.context.server, table.live.entry.object_id).await?.ok_or(Interrupt::Stale)
}

fn cursor<'a>(table: &'a Table<'_>) -> &'a TrackingCursor {
    let Cursor::Tracking(cursor) = &table.checkpoint.cursor else {
        unreachable!("a change of mode starts a new cursor")
    };
    cursor
}
