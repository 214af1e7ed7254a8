//! The path of every CDC change: read a window of change rows, validate the read, publish its events.
//!
//! The steps are in that order below. The parent module says why they are enough, and `events` turns rows into events.

use tracing::debug;

use super::{
    events::Window,
    groups::{self, Groups},
    history::DdlHistory,
    images::JoinReasons,
};
use crate::{
    kafka::publisher::Events,
    model::{
        Error, Kind, Lsn, Result,
        checkpoint::Checkpoint,
        cursor::{Anchor, CdcCursor, Mode, Position},
    },
    source::{encoder::Encoder, interrupt::Interrupt, limits::BATCH_BYTES, table::Table, unique_keys},
    sqlserver::{
        capture,
        changes::{AFTER_UPDATE, ChangeRow, INSERT},
        consistency,
    },
};

#[derive(Default)]
pub struct WindowReader {
    /// The position has passed validation at least once under the table's present description.
    is_validated: bool,
    /// Some change has asked for a recount since [`WindowReader::take_recount_request`] was last called.
    has_recount_request: bool,
}

impl WindowReader {
    /// Publishes every change up to the commit `through`. `head` becomes the cursor's anchor.
    pub async fn read_through(
        &mut self,
        table: &mut Table<'_>,
        history: &DdlHistory,
        through: Lsn,
        head: Anchor,
    ) -> Result<(), Interrupt> {
        if table.checkpoint.cdc().position.from > through {
            return if self.is_validated { Ok(()) } else { self.validate_position(table).await };
        }
        while table.checkpoint.cdc().position.from <= through {
            // Planning may wait for the registry, which must not hold up the tables that have a plan.
            table.plan().await?;
            let context = table.context.clone();
            let _permit = context.limits.streams.acquire().await;
            Box::pin(self.next_window(table, history, through, head)).await?;
        }
        Ok(())
    }

    /// Publishes one window, which ends at `through`, or earlier if the server would have to sort too many rows.
    async fn next_window(
        &mut self,
        table: &mut Table<'_>,
        history: &DdlHistory,
        through: Lsn,
        head: Anchor,
    ) -> Result<(), Interrupt> {
        // Only a configured key can be unenforced. A key that came from an index is replaced when that index is
        // dropped, with a reload.
        let is_configured = table.task.options.key.is_some();
        let unenforced_key = is_configured && (table.checkpoint.cdc().key_unenforced || !table.key_is_enforced());
        table.checkpoint.cdc_mut().key_unenforced = unenforced_key;
        let (altered, joins) = (history.last_lsn(), JoinReasons { unenforced_key, failed_formula: false });
        let window = Window::new(table, altered, through, joins).await?;
        let may_look_up = window.images.has_formulas() && !table.checkpoint.shape.key.is_empty();
        match self.read_window(table, window, head).await {
            // A computed column's formula can fail on an old change row's values, or call a function that this login
            // may not. Read the window again, and take those columns from the table.
            Err(Interrupt::Failed(error)) if error.kind == Kind::Table && may_look_up => {
                debug!(
                    "{}: reading its computed columns from the table, since their formulas failed: {error}",
                    table.task.name
                );
                self.validate(table).await?;
                let window =
                    Window::new(table, altered, through, JoinReasons { failed_formula: true, ..joins }).await?;
                self.read_window(table, window, head).await
            }
            outcome => outcome,
        }
    }

    /// Runs the window's query, and publishes its events whenever they fill a batch and at the end.
    async fn read_window(&mut self, table: &mut Table<'_>, mut window: Window, head: Anchor) -> Result<(), Interrupt> {
        let context = table.context.clone();
        let mut lease = context.server.lease().await?;
        let (query, start, through) = (&window.images.query, window.position, window.through);
        let statement = if window.net { query.net(start.from, through) } else { query.all(start, through) };
        let mut groups = Groups::new(lease.query(statement).await?, query.trailer(), window.net, start).await?;
        while groups.advance().await? {
            let is_resumable = window.resumable_events == window.encoder.events.count();
            match self.encode_group(table, &mut window, &groups.group, groups.duplicated, head).await {
                Err(Interrupt::BadRow(error)) => {
                    window.encoder.events.truncate(window.resumable_events);
                    // If the bad row begins a transaction, the one before is whole, and a sink may load it.
                    let first = groups.group.first().map(|row| row.commit);
                    if let Some(commit) = first.filter(|commit| is_resumable && *commit > window.position.from) {
                        window.position = Position::at(commit);
                    }
                    self.publish_partial(table, &mut window, head).await?;
                    // With no events left to publish, the position has been put off for a later batch. None follows.
                    if table.dirty_since().is_some() {
                        table.publish(Events::default()).await?;
                    }
                    return Err(Interrupt::BadRow(error));
                }
                outcome => outcome?,
            }
        }
        drop(groups);
        drop(lease);
        if table.checkpoint.mode == Mode::NetChanges && window.encoder.events.count() > 0 {
            unique_keys::refuse_shared_companions(table).await?;
        }
        let ahead = !window.net && table.checkpoint.cdc().rows_ahead;
        self.publish_to(table, &mut window, Position::at(through.next()), head, ahead).await
    }

    /// Encodes one group of change rows. Publishes a full batch only at a row from which a restart could resume.
    async fn encode_group(
        &mut self,
        table: &mut Table<'_>,
        window: &mut Window,
        group: &[ChangeRow],
        duplicated: Option<usize>,
        head: Anchor,
    ) -> Result<(), Interrupt> {
        let last = group.last().expect("a group has a row");
        window.refuse_duplicate(duplicated.map(|index| &group[index]))?;
        if last.commit != window.commit_lsn {
            window.begin_transaction(last).await?;
        }
        let (moves, single) = (matches!(last.id.operation, INSERT | AFTER_UPDATE), groups::single(group)?);
        let run = if single.is_some() { Vec::new() } else { window.pairs(group, moves).map_err(Interrupt::BadRow)? };
        // If pairing has merged a delete with a later insert, events no longer follow the rows' order. A restart can
        // then resume only at the end of the group.
        let is_in_order = run.len() == group.len();
        single.iter().chain(&run).try_for_each(|pair| window.emit_paired_delete(*pair))?;
        for (old, new) in single.into_iter().chain(run) {
            window.encode((old, new), moves).await?;
            let reached = new.or(old).filter(|change| is_in_order || change.id == last.id);
            if let Some(ChangeRow { commit, id, .. }) = reached {
                window.position = Position { from: *commit, after: Some(*id) };
                if window.encoder.events.size() >= BATCH_BYTES {
                    self.publish_partial(table, window, head).await?;
                }
                window.resumable_events = window.encoder.events.count();
            }
        }
        Ok(())
    }

    /// Checks that the last read missed nothing, and that the table is still as it was described.
    pub async fn validate(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        self.validate_position(table).await?;
        table.validate_masking().await
    }

    /// The part of [`WindowReader::validate`] that matters even if no row has been read.
    async fn validate_position(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        let (context, cursor) = (&table.context, table.checkpoint.cdc());
        let CdcCursor { position, anchor, .. } = cursor;
        let instance =
            consistency::instance_state(&context.server, &context.database, cursor, table.live.entry.object_id).await?;
        let min_lsn: Lsn = instance
            .min_lsn
            .filter(|_| instance.modified == Some(table.live.entry.modified))
            .ok_or(Interrupt::Stale)?;
        if min_lsn > position.from {
            return Err(Interrupt::Gap(format!(
                "the table is at {position}, but CDC keeps changes only from LSN {min_lsn}. Its retention has run out, or it was turned off and on"
            )));
        }
        if anchor.lsn >= min_lsn && instance.anchor_ticks != Some(anchor.local_ticks) {
            let behind = capture::head(&table.context.server, None).await?.0.is_none_or(|head| head.lsn < anchor.lsn);
            if behind && table.context.database.is_secondary {
                return Err(Error::retry(format!(
                    "this secondary has not yet reached LSN {}, which another replica had",
                    anchor.lsn
                ))
                .into());
            }
            return Err(Interrupt::Gap(format!(
                "the commit at LSN {} is no longer in the log's history, so the database has been restored",
                anchor.lsn
            )));
        }
        let forks = table.checkpoint.fork.as_ref().zip(instance.fork.as_ref());
        if cursor.rows_ahead && forks.is_some_and(|(then, now)| then != now) {
            return Err(Interrupt::Gap(
                "the database has been restored, which may have undone rows that were read ahead of the capture job"
                    .to_owned(),
            ));
        }
        (table.checkpoint.fork, self.is_validated) = (instance.fork, true);
        Ok(())
    }

    /// Validates the read so far, and then publishes its events with the checkpoint that `advance` makes.
    pub async fn publish(
        &mut self,
        table: &mut Table<'_>,
        encoder: &mut Encoder,
        advance: impl FnOnce(&mut Checkpoint),
    ) -> Result<(), Interrupt> {
        self.validate(table).await?;
        table.publish_validated(encoder, advance).await
    }

    /// Publishes the events of an unfinished window. Net changes cannot resume inside a window, because which changes
    /// cancel out depends on where it starts. So they keep the old position, and mark their rows as ahead of it.
    async fn publish_partial(
        &mut self,
        table: &mut Table<'_>,
        window: &mut Window,
        head: Anchor,
    ) -> Result<(), Interrupt> {
        let cursor = table.checkpoint.cdc();
        let (position, ahead) = if window.net { (cursor.position, true) } else { (window.position, cursor.rows_ahead) };
        self.publish_to(table, window, position, head, ahead).await
    }

    /// Publishes the window's events so far, and moves the cursor to `position`.
    async fn publish_to(
        &mut self,
        table: &mut Table<'_>,
        window: &mut Window,
        position: Position,
        head: Anchor,
        rows_ahead: bool,
    ) -> Result<(), Interrupt> {
        self.has_recount_request |= window.recount_from.is_some();
        let has_moved = position != table.checkpoint.cdc().position;
        self.publish(table, &mut window.encoder, |checkpoint| {
            checkpoint.read_until_ms = window.commit.utc_ms.or(checkpoint.read_until_ms);
            let cursor = checkpoint.cdc_mut();
            (cursor.position, cursor.anchor, cursor.rows_ahead) = (position, head, rows_ahead);
            cursor.recount_from = cursor.recount_from.into_iter().chain(window.recount_from).min();
            if window.has_read_ahead {
                cursor.run_ahead();
            }
        })
        .await?;
        // A table that only fails at the same row again must not rejoin the cut.
        if has_moved {
            table.note_position().await?;
        }
        Ok(())
    }

    pub fn is_validated(&self) -> bool {
        self.is_validated
    }

    pub fn take_recount_request(&mut self) -> bool {
        std::mem::take(&mut self.has_recount_request)
    }
}
