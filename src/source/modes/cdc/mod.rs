//! Reads a table through Change Data Capture.
//!
//! [`CdcReader`] decides how far to read next. [`WindowReader`] then reads, validates and publishes each window.
//!
//! # Why no change is lost or repeated
//!
//! 1. **A window is complete.** The capture job writes change rows in commit order, and a window ends at or before the
//!    newest captured commit, the "head", which was read first. So no row can later appear inside a window.
//! 2. **The position commits with its events**, in one Kafka transaction. It names the last change row published, so a
//!    restart resumes with the next row, even inside a source transaction.
//! 3. **Each read is validated afterwards.** A change table returns whatever rows it still has, with no error. So after
//!    the read and before publishing, one query checks that cleanup has not passed the position, that the table has not
//!    been altered, and that the "anchor", a commit seen earlier, still has the same commit time. A restored database
//!    reuses LSNs, but not with the same times. A check before the read would miss whatever happened during the read.
//! 4. **Rows read from the table itself are tracked.** Snapshots, repairs and lookups publish rows that can be newer
//!    than the position, and the anchor would not reveal a restore that undid those. So while the cursor says
//!    `rows_ahead`, validation also compares the database's recovery fork.
//! 5. **Schema changes keep their place.** The stream stops before each statement of the DDL history, and publishes the
//!    new shape there (`history`). A table with no changes skips only the commits for which the catalog has been
//!    inspected, so it does not pass a statement either.
//!
//! Change rows need more care in two cases: a key that moves between rows in one statement (`key_reuse`), and a table
//! with no key (`recount`).
//!
//! Microsoft describes the change rows and their LSN ranges under [`cdc.fn_cdc_get_all_changes`][changes].
//!
//! [changes]: https://docs.microsoft.com/en-us/sql/relational-databases/system-functions/cdc-fn-cdc-get-all-changes-capture-instance-transact-sql

mod events;
mod groups;
mod history;
mod images;
mod instances;
mod key_reuse;
mod read_ahead;
mod recount;
mod window_reader;

pub use instances::refuse_missing_values;

use std::time::Duration;

use self::{
    history::{Barrier, DdlHistory},
    instances::InstanceManager,
    read_ahead::ReadAhead,
    recount::Recount,
    window_reader::WindowReader,
};
use crate::{
    config::Start,
    model::{
        Error, Lsn, Result, Shape,
        checkpoint::Checkpoint,
        cursor::{CdcCursor, Cursor, Position},
    },
    source::{capture_instances, capture_job, interrupt::Interrupt, table::Table},
    sqlserver::{
        capture::{self, NO_COMMIT},
        changes::probe::Probe,
        consistency,
    },
};

#[derive(Default)]
pub struct CdcReader {
    window_reader: WindowReader,
    history: DdlHistory,
    recount: Recount,
    instances: InstanceManager,
    read_ahead: ReadAhead,
}

impl CdcReader {
    /// Gives `checkpoint` a position at `start`, and returns the table's shape at that position.
    pub async fn start(
        &mut self,
        table: &Table<'_>,
        checkpoint: &mut Checkpoint,
        start: Start,
    ) -> Result<Shape, Interrupt> {
        let instances = &table.live.instances;
        let covering = instances.iter().rfind(
            |instance| matches!(start, Start::After(lsn) if instance.min_lsn.is_some_and(|min| min <= lsn.next())),
        );
        let instance = covering.or(instances.last()).expect("a followed table has an instance").clone();
        let (head, _) = capture::head(&table.context.server, None).await?;
        let (head, min_lsn) = (head.unwrap_or(NO_COMMIT), instance.min_lsn.ok_or(Interrupt::Stale)?);
        self.history.load(&table.context.server, &instance.id).await?;

        let position = Position::at(match start {
            Start::After(lsn) if lsn > head.lsn => {
                return Err(Error::table(format!(
                    "`start` is LSN {lsn}, but the database has only reached {}",
                    head.lsn
                ))
                .into());
            }
            Start::After(lsn) => lsn.next(),
            _ => head.lsn.next().max(min_lsn),
        });
        let ddl_lsn = self.history.last_lsn();
        let cursor = CdcCursor {
            instance: instance.id.clone(),
            position,
            anchor: head,
            ddl_lsn,
            retired_instance: None,
            rows_ahead: false,
            rows_read_by: None,
            recount_from: None,
            key_unenforced: false,
        };
        let context = &table.context;
        checkpoint.fork =
            consistency::table_version(&context.server, &context.database, table.live.entry.object_id).await?.fork;
        checkpoint.cursor = Cursor::Cdc(cursor);
        Ok(self.history.wanted_shape(table, &instance, ddl_lsn)?)
    }

    pub async fn resume(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        self.history.replace_dropped_instance(table).await
    }

    /// Publishes all captured changes. Returns how long the table may sleep unless it is woken.
    pub async fn poll(&mut self, table: &mut Table<'_>) -> Result<Duration, Interrupt> {
        self.read_ahead.watch(table).await?;
        self.catch_up(table).await?;
        table.note_position().await?;
        // What follows in a poll, such as a recount or a repair, can take long or wait for a lock.
        table.task.subscription.state().standing.hinder();
        self.read_ahead.clear_if_passed(table, &mut self.window_reader).await?;
        let is_overdue = self.read_ahead.is_overdue(table);
        self.recount.run_if_due(table, &mut self.window_reader, is_overdue).await?;
        self.read_ahead.settle(table, &self.recount).await?;
        self.instances.manage(table, &self.history).await?;
        let cursor = table.checkpoint.cdc();
        let waits = cursor.rows_ahead || cursor.recount_from.is_some();
        Ok(if waits { table.context.config.poll_interval } else { Duration::MAX })
    }

    /// Streams up to the newest captured commit, with each schema change in its place.
    async fn catch_up(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        loop {
            let probe = self.history.is_applied().then(|| Probe {
                instance: table.checkpoint.cdc().instance.clone(),
                direct: capture_instances::current(&table.live, table.checkpoint).direct,
            });
            let (quiet, behind) = {
                let mut state = table.task.subscription.state();
                if state.stale {
                    return Err(Interrupt::Stale);
                }
                if state.probe != probe {
                    (state.probe, state.quiet) = (probe, None);
                }
                let behind = std::mem::take(&mut state.behind);
                (if behind { state.quiet.take() } else { state.quiet }, behind)
            };
            let position = table.checkpoint.cdc().position;
            if let Some((_, head)) = quiet.filter(|(since, _)| {
                self.window_reader.is_validated() && position.after.is_none() && *since <= position.from
            }) {
                let through = table.context.cdc_poller.timeline().may_skip_through(head.lsn);
                table.skip_through(through, head);
                if !behind {
                    return Ok(());
                }
            }

            let progress = table.context.cdc_poller.progress();
            let head = progress.head.unwrap_or(NO_COMMIT);
            if self.history.is_applied() {
                return self.window_reader.read_through(table, &self.history, head.lsn, head).await;
            }
            // The history is read after the head, so it holds every statement up to the head.
            self.history.load(&table.context.server, &table.checkpoint.cdc().instance).await?;
            self.history.follow_pipeline_file(table).await?;
            let barrier = self.history.next_barrier(table);
            let position = table.checkpoint.cdc().position;
            let through = barrier.map_or(head.lsn, |barrier| barrier.last_before(position).min(head.lsn));
            self.window_reader.read_through(table, &self.history, through, head).await?;
            if let Some(Barrier::NewInstance(start)) = barrier
                && capture_instances::newer(&table.live, table.checkpoint)
                    .is_some_and(|newer| progress.captured_until > newer.listed_at.0)
            {
                // The job has captured every commit before the new instance's start, but the head may not move again
                // for minutes. So skip to that start without waiting.
                table.skip_through(start.previous(), head);
            }
            let position = table.checkpoint.cdc().position;
            match barrier {
                Some(barrier) if position.from > barrier.last_before(position) => {
                    self.history.apply(table, barrier).await?
                }
                None if history::is_complete(table, progress) => self.history.finish(table).await?,
                _ => return Ok(()),
            }
        }
    }

    pub async fn validate(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        self.window_reader.validate(table).await
    }

    pub fn has_published_all_ddl(&self) -> bool {
        self.history.is_applied()
    }

    /// Whether `--once` has passed `goal`, and has nothing left that is worth waiting for.
    pub fn has_reached(&self, table: &Table<'_>, goal: Lsn) -> bool {
        let cursor = table.checkpoint.cdc();
        // A snapshot that waits for its window cannot become consistent in this run.
        if table.awaited_window.is_some() && table.checkpoint.snapshot.is_some() {
            return cursor.position.from > goal;
        }
        let is_settled = table.checkpoint.consistent_from().is_some() || self.recount.has_given_up();
        let may_switch = capture_instances::newer(&table.live, table.checkpoint)
            .is_some_and(|newer| newer.listed_at.1.elapsed() < 2 * capture_job::one_scan(&table.context.database));
        cursor.position.from > goal
            && is_settled
            && !self.read_ahead.is_worth_waiting(table)
            && !may_switch
            && !self.recount.is_pending(table)
    }
}
