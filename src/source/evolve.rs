//! Schema changes, reloads and the move to a new capture instance.
//!
//! The catalog is ahead of the stream, so the published shape follows it only as the stream passes
//! each statement of the DDL history.

use rdkafka::Offset;
use tracing::{info, warn};

use super::{
    announcement::{Announcement, plain_ddl},
    ddl_text::{self, Touched},
    encoder,
    poller::Progress,
    selection::{self, same_name},
    table::Table,
    task::Interrupt,
};
use crate::{
    config::Start,
    model::{
        Error, Lsn, Result, Shape, TableName,
        checkpoint::{Position, Presence},
        control::{Change, ControlKind, Ddl, Reason},
        shape::Difference,
    },
    sqlserver::{
        capture::{self, CaptureInstance},
        keyset::Keyset,
    },
};

/// Where the stream must pause for something other than a row.
#[derive(Clone, Copy)]
pub enum Barrier {
    Statement(Lsn),
    NewInstance(Lsn),
}

impl Barrier {
    pub fn lsn(self) -> Lsn {
        let (Barrier::Statement(lsn) | Barrier::NewInstance(lsn)) = self;
        lsn
    }
}

impl Table<'_> {
    async fn announce(&mut self, announcement: Announcement) -> Result<(), Interrupt> {
        announcement.publish(&self.context, self.checkpoint).await?;
        (self.plan, self.unpublished_since, self.task.restart) = (None, None, None);
        match self.checkpoint.hold.is_some() || self.checkpoint.presence == Presence::Ended {
            true => Err(Interrupt::Stale),
            false => Ok(()),
        }
    }

    /// The shape that the catalog and the pipeline file ask for, given the history up to `ddl_lsn`.
    fn wanted_shape(&self, instance: &CaptureInstance, ddl_lsn: Lsn) -> Result<Shape> {
        let published = &self.checkpoint.shape;
        let mut missing = ddl_text::added_columns(&self.live, instance, &self.history, ddl_lsn);
        if published.object_id == self.live.entry.object_id {
            missing.extend(published.columns.iter().map(|column| column.id));
        }
        selection::shape(&self.live, instance, &self.task.options, &missing, &published.key)
    }

    /// `wanted`, less the drops and alterations that the stream has not reached.
    fn reached(&self, mut wanted: Shape, statement: Option<&Touched>) -> Shape {
        let names =
            |names: Option<&Vec<String>>, name: &str| names.into_iter().flatten().any(|typed| same_name(typed, name));
        let (published, ahead) = (&self.checkpoint.shape, wanted.clone());
        for difference in published.differences(&ahead) {
            match difference {
                Difference::Dropped(old)
                    if self.live.column(old.id).is_none() && !names(statement.map(|s| &s.dropped), &old.name) =>
                {
                    wanted.columns.push(old.clone());
                }
                Difference::Altered { old, new } if !names(statement.map(|s| &s.altered), &new.name) => {
                    let column =
                        wanted.columns.iter_mut().find(|column| column.id == new.id).expect("it is in `wanted`");
                    (column.sql_type, column.nullable) = (old.sql_type, old.nullable);
                }
                _ => {}
            }
        }
        wanted.columns.sort_by_key(|column| column.id);
        let old_key_stands = published.key.iter().all(|id| wanted.column(*id).is_some());
        if statement.is_none() && self.task.options.key.is_none() && old_key_stands {
            wanted.key.clone_from(&published.key);
        }
        wanted
    }

    /// Whether the table's own rows can be read in the published shape.
    pub fn shape_is_current(&self) -> bool {
        self.checkpoint
            .shape
            .captured()
            .all(|column| self.live.column(column.id).is_some_and(|live| live.sql_type == Some(column.sql_type)))
    }

    /// Moves to `shape`, with a DDL event if there is anything to tell and a reload if one is due.
    async fn reshape(
        &mut self,
        mut announcement: Announcement,
        shape: Shape,
        statement: Option<String>,
        mut reload: Option<Reason>,
    ) -> Result<(), Interrupt> {
        let before = std::mem::replace(&mut announcement.checkpoint.shape, shape);
        let after = &announcement.checkpoint.shape;
        if before.needs_reload(after) {
            reload.get_or_insert(Reason::Backfill);
        }
        let mut changes: Vec<Change> = before.differences(after).iter().map(Difference::change).collect();
        changes.sort();
        changes.dedup();
        if self.checkpoint.epoch > 0
            && (statement.is_some() || before != *after && reload.is_none() || !changes.is_empty())
        {
            let (_, subject) = encoder::register(&self.context, &announcement.checkpoint).await?;
            let dba_statement = self.second_instance(&announcement.checkpoint);
            changes.extend(changes.is_empty().then_some(Change::Other));
            announcement
                .add_ddl(&self.context, Ddl { changes, statement, before, renamed_to: None, dba_statement, subject });
        }
        match reload {
            Some(Reason::First) if self.task.options.start != Start::Snapshot => {
                _ = announcement.add(ControlKind::Start)
            }
            Some(reason) => announcement.add_snapshot(reason, &Keyset::for_paging(&self.live)),
            None => {}
        }
        if reload.is_some() {
            // A reader that starts here needs nothing before it, not even a marker that may expire.
            let checkpoint = &mut announcement.checkpoint;
            checkpoint.ends =
                self.context.cluster.offsets(&checkpoint.topic, checkpoint.ends.len(), Offset::End).await?;
            // This reload answers every request made so far.
            announcement.checkpoint.next_command = self.task.commands.with(|commands| commands.next_offset())?;
        }
        self.announce(announcement).await
    }

    /// Fixes the position first, so every commit that the snapshot misses is streamed.
    pub async fn restart(&mut self, reason: Reason) -> Result<(), Interrupt> {
        let start = if reason == Reason::First { self.task.options.start } else { Start::Snapshot };
        let instances = &self.live.instances;
        let covering = instances.iter().rfind(
            |instance| matches!(start, Start::After(lsn) if instance.min_lsn.is_some_and(|min| min <= lsn.next())),
        );
        let instance = covering.or(instances.last()).expect("a followed table has an instance").clone();
        let (head, _) = capture::head(&self.context.server, None).await?;
        let (head, min_lsn) = head.zip(instance.min_lsn).ok_or(Interrupt::Stale)?;
        self.history = capture::ddl_history(&self.context.server, &instance.id).await?;

        let mut announcement = Announcement::new(self.checkpoint);
        let checkpoint = &mut announcement.checkpoint;
        checkpoint.position = Position::at(match start {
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
        checkpoint.ddl_lsn = self.history.last().map_or(Lsn::ZERO, |record| record.lsn);
        (checkpoint.anchor, checkpoint.instance) = (head, instance.id.clone());
        if self.live.entry.name == self.task.name {
            checkpoint.presence = Presence::Present;
        }
        let shape = self.wanted_shape(&instance, checkpoint.ddl_lsn)?;
        self.reshape(announcement, shape, None, Some(reason)).await
    }

    pub async fn start_snapshot(&mut self, reason: Reason) -> Result<(), Interrupt> {
        self.reshape(Announcement::new(self.checkpoint), self.checkpoint.shape.clone(), None, Some(reason)).await
    }

    pub async fn end_snapshot(&mut self) -> Result<(), Interrupt> {
        let mut announcement = Announcement::new(self.checkpoint);
        let snapshot = announcement.checkpoint.snapshot.take().expect("a snapshot is under way");
        announcement.add(ControlKind::SnapshotEnd).sweep = Some(snapshot.first_seq);
        info!("{}: snapshot done, {} rows", self.task.name, snapshot.rows);
        self.announce(announcement).await
    }

    /// Comes before any backlog, so that a newly excluded column is never published again.
    pub async fn follow_pipeline_file(&mut self) -> Result<(), Interrupt> {
        let shape = self.reached(self.wanted_shape(self.instance(), self.checkpoint.ddl_lsn)?, None);
        if shape == self.checkpoint.shape {
            return Ok(());
        }
        self.reshape(Announcement::new(self.checkpoint), shape, None, None).await
    }

    /// Goes on in another instance when ours has been dropped, if that one reaches back far enough.
    pub async fn adopt_instance(&mut self) -> Result<(), Interrupt> {
        if self.checkpoint.presence == Presence::Ended {
            self.checkpoint.presence = Presence::Present;
        }
        if self.instance().id == self.checkpoint.instance {
            return Ok(());
        }
        if self.instance().min_lsn.is_some_and(|min| min <= self.checkpoint.position.from) {
            return self.switch_instance().await;
        }
        Err(Interrupt::Gap(format!(
            "the capture instance {} is gone, so CDC was turned off and on, or the database restored",
            self.checkpoint.instance.name
        )))
    }

    fn newer_instance(&self) -> Option<&CaptureInstance> {
        self.live.instances.last().filter(|newest| newest.id != self.checkpoint.instance)
    }

    pub fn next_barrier(&self) -> Option<Barrier> {
        let statement = self
            .history
            .iter()
            .find(|record| record.lsn > self.checkpoint.ddl_lsn)
            .map(|record| Barrier::Statement(record.lsn));
        let instance = self.newer_instance().and_then(|newer| newer.min_lsn).map(Barrier::NewInstance);
        statement.into_iter().chain(instance).min_by_key(|barrier| barrier.lsn())
    }

    pub async fn cross(&mut self, barrier: Barrier) -> Result<(), Interrupt> {
        let Barrier::Statement(lsn) = barrier else { return self.switch_instance().await };
        let records: Vec<_> = self.history.iter().filter(|record| record.lsn == lsn).collect();
        let statement = records.iter().map(|record| record.statement.trim()).collect::<Vec<_>>().join(";\n");
        let touched = ddl_text::touched(&statement);
        let shape = self.reached(self.wanted_shape(self.instance(), lsn)?, Some(&touched));

        // Only a column's last type is known, so one that changed twice may have bent values on the way.
        let published = &self.checkpoint.shape;
        let retyped_unseen = records.iter().any(|record| record.retyped)
            && shape.captured().any(|column| {
                touched.altered.iter().any(|name| same_name(name, &column.name))
                    && published.column(column.id).is_some_and(|old| old.sql_type == column.sql_type)
            });
        let reload = (touched.moved_rows || retyped_unseen).then_some(Reason::Backfill);
        let mut announcement = Announcement::new(self.checkpoint);
        announcement.checkpoint.ddl_lsn = lsn;
        self.reshape(announcement, shape, Some(statement), reload).await
    }

    async fn switch_instance(&mut self) -> Result<(), Interrupt> {
        let newest = self.live.instances.last().expect("a followed table has an instance").clone();
        self.history = capture::ddl_history(&self.context.server, &newest.id).await?;
        let shape = self.reached(self.wanted_shape(&newest, self.checkpoint.ddl_lsn)?, None);
        let mut announcement = Announcement::new(self.checkpoint);
        let old = std::mem::replace(&mut announcement.checkpoint.instance, newest.id.clone());
        announcement.checkpoint.retired_instance =
            self.live.instances.iter().any(|instance| instance.id == old).then_some(old.name);
        info!(
            "{}: switching to the capture instance {} at {}",
            self.task.name, newest.id.name, self.checkpoint.position
        );
        self.reshape(announcement, shape, None, None).await
    }

    pub fn history_is_complete(&self, progress: Progress) -> bool {
        // `--once` has waited for capture to pass its start, and owes nothing after that.
        let needed = if self.task.goal.is_some() { self.live.entry.modified } else { self.live.described_at };
        progress.captured_until >= needed
    }

    /// Publishes what the history does not record: a rename, or a key lost with its index.
    pub async fn settle(&mut self) -> Result<(), Interrupt> {
        if self.newer_instance().is_some() {
            // Capture has reached the new instance by now, so its first LSN is known.
            self.task.rest(std::time::Duration::from_secs(1)).await;
            return Err(Interrupt::Stale);
        }
        let shape = self.wanted_shape(self.instance(), self.checkpoint.ddl_lsn)?;
        if shape != self.checkpoint.shape {
            self.reshape(Announcement::new(self.checkpoint), shape, None, None).await?;
        }
        let known_as = match &self.checkpoint.presence {
            Presence::Renamed(name) => name,
            _ => &self.task.name,
        };
        if *known_as != self.live.entry.name || self.live.name_taken {
            self.announce_rename(self.live.entry.name.clone()).await?;
        }
        self.settled = true;
        Ok(())
    }

    /// The stream follows the table, unless its new name has a stream or its old name a new table.
    async fn announce_rename(&mut self, new_name: TableName) -> Result<(), Interrupt> {
        let mut announcement = Announcement::new(self.checkpoint);
        announcement.checkpoint.presence = if new_name == self.task.name {
            Presence::Present
        } else if self.live.name_taken
            || self.context.pipeline.tables.patterns().any(|pattern| pattern.matches(&new_name))
        {
            announcement.checkpoint.snapshot = None;
            Presence::Ended
        } else {
            warn!(
                "{} has been renamed to {new_name}. Its changes still go to {}",
                self.task.name, self.checkpoint.topic
            );
            Presence::Renamed(new_name.clone())
        };
        announcement.add_ddl(
            &self.context,
            Ddl { renamed_to: Some(new_name), ..plain_ddl(Change::Rename, &self.checkpoint.shape) },
        );
        self.announce(announcement).await
    }
}
