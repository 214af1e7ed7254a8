//! Publishes schema changes and switches of capture instance at their place in the CDC stream.
//!
//! The catalog shows the table as it is now, while the stream may still be reading changes from before an
//! `ALTER TABLE`. So the published shape takes on each difference only when the stream reaches the statement in
//! `cdc.ddl_history` that caused it.

use tracing::{info, warn};

use crate::{
    config::OnGap,
    model::{
        Column, Lsn, Result, Shape,
        control::Reason,
        cursor::{Instance, Position},
        identifier::same_name,
        shape::Difference,
    },
    source::{
        capture_instances, control_batch::ControlBatch, epochs, interrupt::Interrupt, poller::Progress, selection,
        table::Table,
    },
    sqlserver::{
        Server,
        capture::{self, CaptureInstance, DdlRecord},
        changes,
        ddl_text::{self, Touched},
        storage::partitions::SWITCHED,
    },
};

/// An LSN at which the stream must stop to publish something other than a row.
#[derive(Clone, Copy)]
pub enum Barrier {
    Statement(Lsn),
    NewInstance(Lsn),
}

impl Barrier {
    fn lsn(self) -> Lsn {
        let (Barrier::Statement(lsn) | Barrier::NewInstance(lsn)) = self;
        lsn
    }

    /// The last commit to publish before the barrier. Capture instances number a transaction's rows differently, so a
    /// transaction that was partly read from the old instance is finished there.
    pub fn last_before(self, position: Position) -> Lsn {
        match self {
            Barrier::NewInstance(start) if position.after.is_some() => start.previous().max(position.from),
            _ => self.lsn().previous(),
        }
    }
}

#[derive(Default)]
pub struct DdlHistory {
    /// The DDL history of the capture instance that is being read, oldest first.
    records: Vec<DdlRecord>,
    /// Every statement that shaped the table's description has been captured and published, so the history need not
    /// be read again under this description.
    is_applied: bool,
}

impl DdlHistory {
    pub async fn load(&mut self, server: &Server, instance: &Instance) -> Result<()> {
        self.records = capture::ddl_history(server, instance).await?;
        Ok(())
    }

    pub fn is_applied(&self) -> bool {
        self.is_applied
    }

    /// The LSN of the newest statement, or zero if there is none.
    pub fn last_lsn(&self) -> Lsn {
        self.records.last().map_or(Lsn::ZERO, |record| record.lsn)
    }

    /// Whether some statement was recorded without its text, and so may have added any column.
    pub fn may_add_any_column(&self) -> bool {
        self.records.iter().any(ddl_text::may_add_any)
    }

    /// The shape that the catalog and the pipeline file ask for, given the history up to `ddl_lsn`.
    pub fn wanted_shape(&self, table: &Table<'_>, instance: &CaptureInstance, ddl_lsn: Lsn) -> Result<Shape> {
        let published = &table.checkpoint.shape;
        let mut missing = ddl_text::added_columns(&table.live, instance, &self.records, ddl_lsn);
        if published.object_id == table.live.entry.object_id {
            missing.extend(published.columns.iter().map(|column| column.id));
        }
        selection::shape(&table.live, table.task.mode, Some(instance), &table.task.options, &missing, &published.key)
    }

    /// Applies changes to the pipeline file's choice of columns. This comes before any backlog is read, so that a
    /// newly excluded column is never published again.
    pub async fn follow_pipeline_file(&self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        epochs::adopt_shape(
            table,
            shape_so_far(
                table,
                self.wanted_shape(
                    table,
                    capture_instances::current(&table.live, table.checkpoint),
                    table.checkpoint.cdc().ddl_lsn,
                )?,
                None,
            ),
        )
        .await
    }

    /// The first statement or newer capture instance that has not been published yet.
    pub fn next_barrier(&self, table: &Table<'_>) -> Option<Barrier> {
        let statement = self
            .records
            .iter()
            .find(|record| record.lsn > table.checkpoint.cdc().ddl_lsn)
            .map(|record| Barrier::Statement(record.lsn));
        let instance = capture_instances::newer(&table.live, table.checkpoint)
            .and_then(|newer| newer.min_lsn)
            .map(Barrier::NewInstance);
        statement.into_iter().chain(instance).min_by_key(|barrier| barrier.lsn())
    }

    /// Publishes the barrier's schema change or switch of instance. The stream must have reached it.
    pub async fn apply(&mut self, table: &mut Table<'_>, barrier: Barrier) -> Result<(), Interrupt> {
        let Barrier::Statement(lsn) = barrier else { return self.switch_instance(table).await };
        let records: Vec<_> = self.records.iter().filter(|record| record.lsn == lsn).collect();
        let statement = records.iter().map(|record| record.statement.trim()).collect::<Vec<_>>().join(";\n");
        let is_unknown = records.iter().any(|record| record.statement.is_empty());
        let touched = Touched { is_unknown, ..ddl_text::touched(&statement) };
        let shape = shape_so_far(
            table,
            self.wanted_shape(table, capture_instances::current(&table.live, table.checkpoint), lsn)?,
            Some(&touched),
        );

        // The catalog shows only a column's final type. If the statement changed the type although the final one equals
        // the published one, the column was altered twice, and may have lost precision in between.
        let published = &table.checkpoint.shape;
        let retyped_unseen = records.iter().any(|record| record.retyped)
            && shape.captured().any(|column| {
                touched.altered.iter().any(|name| same_name(name, &column.name))
                    && published.column(column.id).is_some_and(|old| old.source_type() == column.source_type())
            });
        let reload = match touched.moved_rows {
            true => Some(reload_for_moved_rows(table)?),
            false => (retyped_unseen || is_unknown).then_some(Reason::Backfill),
        };
        let mut batch = ControlBatch::new(table.checkpoint);
        batch.checkpoint.cdc_mut().ddl_lsn = lsn;
        let statement = match may_reveal_secrets(table, &statement, &touched, &shape) {
            true => "-- Withheld, since it names an excluded or hashed column.".to_owned(),
            false if is_unknown => "-- SQL Server has not recorded its text.".to_owned(),
            false => statement,
        };
        epochs::change_shape(table, batch, shape, Some(statement), reload).await
    }

    /// If the checkpoint's capture instance has been dropped, switches to another that reaches back to the position.
    /// With no such instance, changes have been lost.
    pub async fn replace_dropped_instance(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        if capture_instances::current(&table.live, table.checkpoint).id == table.checkpoint.cdc().instance {
            return Ok(());
        }
        let position = table.checkpoint.cdc().position;
        if capture_instances::current(&table.live, table.checkpoint).min_lsn.is_some_and(|min| min <= position.from)
            && let Some(position) = changes::position_in(
                &table.context.server,
                capture_instances::current(&table.live, table.checkpoint),
                position,
            )
            .await?
        {
            table.checkpoint.cdc_mut().position = position;
            return self.switch_instance(table).await;
        }
        Err(Interrupt::Gap(format!(
            "the capture instance {} is gone, so CDC was turned off and on, or the database restored",
            table.checkpoint.cdc().instance.name
        )))
    }

    async fn switch_instance(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        let newest = table.live.instances.last().expect("a followed table has an instance").clone();
        if let Some(lost) = capture_instances::lost_grant(&table.live, &table.context.database.server_info) {
            warn!("{}: {lost}", table.task.name);
        }
        self.load(&table.context.server, &newest.id).await?;
        let shape = shape_so_far(table, self.wanted_shape(table, &newest, table.checkpoint.cdc().ddl_lsn)?, None);
        let mut batch = ControlBatch::new(table.checkpoint);
        let old = std::mem::replace(&mut batch.checkpoint.cdc_mut().instance, newest.id.clone());
        batch.checkpoint.cdc_mut().retired_instance =
            table.live.instances.iter().any(|instance| instance.id == old).then_some(old.name);
        info!(
            "{}: switching to the capture instance {} at {}",
            table.task.name,
            newest.id.name,
            table.checkpoint.cdc().position
        );
        epochs::change_shape(table, batch, shape, None, None).await
    }

    /// Ends the replay of the history, by publishing what it does not record: a rename, or a key lost with its index.
    pub async fn finish(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        if capture_instances::newer(&table.live, table.checkpoint).is_some() {
            // When the table was described, the new instance had no start LSN yet. Describe it again.
            table.task.wait_for_work(std::time::Duration::from_secs(1)).await;
            return Err(Interrupt::Stale);
        }
        epochs::adopt_shape(
            table,
            self.wanted_shape(
                table,
                capture_instances::current(&table.live, table.checkpoint),
                table.checkpoint.cdc().ddl_lsn,
            )?,
        )
        .await?;
        epochs::follow_rename(table).await?;
        table.checkpoint.cdc_mut().key_unenforced = !table.key_is_enforced();
        self.is_applied = true;
        Ok(())
    }
}

/// Whether the capture job has passed every DDL statement that can have shaped the table's description.
pub fn is_complete(table: &Table<'_>, progress: Progress) -> bool {
    // `--once` has already waited for the job to pass the start of the run, and need not publish anything later.
    let needed = if table.task.goal.is_some() { table.live.entry.modified } else { table.live.described_at };
    progress.captured_until >= needed
}

/// The shape `wanted`, but without the drops and alterations that the stream has yet to reach. `statement` is the one
/// that it has just reached, if any.
fn shape_so_far(table: &Table<'_>, mut wanted: Shape, statement: Option<&Touched>) -> Shape {
    let names = |names: Option<&Vec<String>>, name: &str| {
        statement.is_some_and(|statement| statement.is_unknown)
            || names.into_iter().flatten().any(|typed| same_name(typed, name))
    };
    let (published, ahead) = (&table.checkpoint.shape, wanted.clone());
    for difference in published.differences(&ahead) {
        match difference {
            // No statement accounts for a change to `add_columns`.
            Difference::Dropped(old) | Difference::Altered { old, .. } if old.source_id() >= Column::FIRST_ADDED_ID => {
            }
            Difference::Dropped(old)
                if table.live.column(old.source_id()).is_none()
                    && !names(
                        statement.map(|s| &s.dropped),
                        &published.column(old.source_id()).unwrap_or(old).name,
                    ) =>
            {
                wanted.columns.push(old.clone());
            }
            // A change of hashing comes from the pipeline file and not from DDL, so it is never held back.
            Difference::Altered { old, new }
                if old.hashed_from.is_some() == new.hashed_from.is_some()
                    && !table
                        .live
                        .column(new.source_id())
                        .is_some_and(|live| names(statement.map(|s| &s.altered), &live.name)) =>
            {
                let column = wanted.columns.iter_mut().find(|column| column.id == new.id).expect("it is in `wanted`");
                (column.sql_type, column.nullable, column.hashed_from) = (old.sql_type, old.nullable, old.hashed_from);
            }
            _ => {}
        }
    }
    wanted.columns.sort_by_key(|column| (column.is_companion(), if column.is_companion() { 0 } else { column.id }));
    let old_key_exists = published.key.iter().all(|id| wanted.column(*id).is_some());
    if statement.is_none() && table.task.options.key.is_none() && old_key_exists {
        wanted.key.clone_from(&published.key);
    }
    wanted
}

/// Decides what follows a statement that moved rows without recording changes, such as a partition switch. A reload
/// keeps the stream's position, so the changes after the statement are still published.
fn reload_for_moved_rows(table: &Table<'_>) -> Result<Reason, Interrupt> {
    if table.task.options.on_gap == OnGap::Stop {
        return Err(Interrupt::Gap(SWITCHED.to_owned()));
    }
    warn!("{}: a gap in the changes: {SWITCHED}. Reloading the table", table.task.name);
    Ok(Reason::Gap)
}

/// Whether a statement's text must be kept out of Kafka. It can hold values of an excluded or hashed column, in a
/// default, a check constraint or a comment.
fn may_reveal_secrets(table: &Table<'_>, statement: &str, touched: &Touched, shape: &Shape) -> bool {
    let options = &table.task.options;
    let secret = table.live.columns.iter().filter(|column| selection::is_secret(column, options));
    let mut names = secret.map(|column| &column.name).chain(&options.exclude_columns).chain(&options.hash_columns);
    // A column that has since been renamed or dropped may have been secret under the name in the statement.
    let is_known = |name: &String| {
        let mut columns = shape.columns.iter().chain(&table.checkpoint.shape.columns);
        columns.any(|column| same_name(name, &column.name))
            || table.live.columns.iter().any(|column| same_name(name, &column.name))
    };
    let has_secrets = options.columns.is_some() || names.clone().next().is_some();
    names.any(|name| mentions_anywhere(statement, name))
        || has_secrets && !touched.added.iter().chain(&touched.altered).chain(&touched.dropped).all(is_known)
}

/// As [`ddl_text::mentions`], but inside comments and strings too.
fn mentions_anywhere(statement: &str, name: &str) -> bool {
    let mut words = statement.split(|c: char| !c.is_alphanumeric() && c != '_');
    ddl_text::mentions(statement, name) || words.any(|word| same_name(name, word))
}
