//! Decides for all tables of a process how far they may read, and when they flush.
//!
//! The common cut follows the sources' reports. A flush freezes it: each table loads up to the cut that the flush
//! began with, however long it takes to get there. No table waits for another. One that was busy during a flush joins
//! the latest when it is free.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{cut, progress::Progress};
use crate::{
    config,
    kafka::journal::{ControlLog, Journal, Published},
    model::{Lsn, Result, TableName, command::Commands, progress::Cut},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A flush that `tailrace wait` has asked for starts after this long, so that more tables are ready for it.
const REQUEST_DELAY: Duration = Duration::from_millis(250);
/// The sources' cut goes back for a moment whenever one of them starts, and the sink keeps its own meanwhile. If the
/// cut stays back for this long, the database has been restored or a table has come back from far behind.
const FOLLOW_BACK_AFTER: Duration = Duration::from_secs(30);
/// When a DDL rule stops the sink, it waits this long for the sources to publish the commits before the change.
const WAIT_FOR_SOURCES: Duration = Duration::from_secs(5);
const WAIT_FOR_CONTROL: Duration = Duration::from_secs(1);
/// After each new schedule, a shared table goes over all of its databases.
const PAUSE_PER_TENANT_TABLE: Duration = Duration::from_micros(50);

/// One flush of all tables.
#[derive(Clone, Default)]
pub struct ScheduledFlush {
    /// Counts from 1.
    pub number: u64,
    pub cut: Cut,
    pub tenants: TenantCuts,
    /// Tables end after this flush.
    pub is_last: bool,
}

/// With many databases, the common cut of each. It is replaced whenever the source has published more.
pub type TenantCuts = Arc<BTreeMap<String, Cut>>;

#[derive(Clone)]
pub struct Schedule {
    /// How far a table may read once it has done `latest`.
    pub cut: Cut,
    pub tenants: TenantCuts,
    pub latest: ScheduledFlush,
}

/// What the tables' tasks share with the [`Scheduler`].
pub struct Flushes {
    /// Changes whenever the source has published more.
    pub schedule: watch::Sender<Schedule>,
    /// Changes only when a flush begins, so that idle tables can sleep in between.
    pub starts: watch::Sender<()>,
    tables: Mutex<Tables>,
    tables_changed: Notify,
}

#[derive(Default)]
struct Tables {
    /// The stream and the epoch of each table that is on its way to its next schema change.
    positions: BTreeMap<TableName, (i64, i32)>,
    /// The tables that other processes of this sink load.
    elsewhere: BTreeSet<TableName>,
    /// Some table has reached a schema change whose rule says STOP.
    has_stop: bool,
    requested_at: Option<Instant>,
}

impl Default for Flushes {
    fn default() -> Flushes {
        let schedule =
            Schedule { cut: cut::at(Some(Lsn::ZERO)), tenants: Arc::default(), latest: ScheduledFlush::default() };
        let (schedule, starts) = (watch::Sender::new(schedule), watch::Sender::new(()));
        Flushes { schedule, starts, tables: Mutex::default(), tables_changed: Notify::new() }
    }
}

impl Flushes {
    /// Says where a table is, so that the cut stays before a schema change of it that will stop the sink. `None` is for
    /// a table that is stopped or held, and must not keep the others waiting.
    pub fn set_position(&self, table: &TableName, position: Option<(i64, i32)>) {
        let positions = &mut self.tables().positions;
        if positions.get(table) != position.as_ref() {
            match position {
                Some(position) => positions.insert(table.clone(), position),
                None => positions.remove(table),
            };
            self.tables_changed.notify_one();
        }
    }

    pub fn set_served_elsewhere(&self, tables: BTreeSet<TableName>) {
        self.tables().elsewhere = tables;
    }

    /// Reports that a table will not get past its schema change in this run.
    pub fn note_stop(&self) {
        self.tables().has_stop = true;
        self.tables_changed.notify_one();
    }

    /// Asks for a flush ahead of the interval.
    pub fn request(&self) {
        self.tables().requested_at.get_or_insert_with(Instant::now);
        self.tables_changed.notify_one();
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().expect("no panic while the tables are locked")
    }
}

/// Keeps the [`Schedule`] up to date.
pub struct Scheduler {
    pub flushes: Arc<Flushes>,
    pub progress: Arc<Progress>,
    pub config: config::Sink,
    pub checkpoints: Journal<Published>,
    pub control: Journal<ControlLog>,
    pub commands: Journal<Commands>,
    pub once: bool,
    pub wind_down: CancellationToken,
    pub finish: CancellationToken,
}

/// The cut that the sources have reported, and the commit before the first schema change that will stop the sink.
#[derive(Clone, Copy)]
struct Observed {
    published: Cut,
    before_stop: Option<Lsn>,
}

impl Scheduler {
    /// Returns once the last flush has begun. Flush intervals count from the start, so all tables flush together and a
    /// Snowflake warehouse resumes once for all of them.
    pub async fn run(mut self) {
        let (started, interval) = (Instant::now(), self.config.flush_interval);
        let next_flush = || started + interval * (started.elapsed().div_duration_f64(interval) as u32 + 1);
        let (mut flush_at, mut confirmed_at, mut ending_since) = (next_flush(), started, None);
        let (mut schedule, mut events_elsewhere) = (self.flushes.schedule.borrow().clone(), None);
        loop {
            let begun = Instant::now();
            // A journal's failure ends the attempt by another way. Until then the cut stays where it is.
            let (observed, tenants) = self.observe().await.ok().flatten().unzip();
            schedule.tenants = tenants.unwrap_or(schedule.tenants);
            if let Some(Observed { published, before_stop }) = observed {
                let next = cut::earlier(published, cut::at(before_stop));
                if next.lsn.is_none() || next.lsn >= schedule.cut.lsn || begun - confirmed_at > FOLLOW_BACK_AFTER {
                    (schedule.cut, confirmed_at) = (next, begun);
                }
            }
            let (has_stop, requested_at) = {
                let tables = self.flushes.tables();
                (tables.has_stop, tables.requested_at.map(|at| at + REQUEST_DELAY))
            };
            let is_last = self.finish.is_cancelled()
                || (self.once || self.wind_down.is_cancelled()) && {
                    let has_waited = ending_since.get_or_insert(begun).elapsed() > WAIT_FOR_SOURCES;
                    self.may_end(observed, has_stop, has_waited)
                };
            if is_last || begun >= flush_at.min(requested_at.unwrap_or(flush_at)) {
                schedule.latest = ScheduledFlush {
                    number: schedule.latest.number + 1,
                    cut: schedule.cut,
                    tenants: schedule.tenants.clone(),
                    is_last,
                };
                (flush_at, self.flushes.tables().requested_at) = (next_flush(), None);
                self.note_activity_elsewhere(&mut events_elsewhere);
                self.flushes.schedule.send_replace(schedule.clone());
                self.flushes.starts.send_replace(());
            } else {
                self.flushes.schedule.send_replace(schedule.clone());
            }
            if is_last {
                return;
            }
            // With thousands of tables this takes a while, so it gets at most a twentieth of the time.
            let shared = self.flushes.tables().positions.len() * schedule.tenants.len();
            let for_tenants = PAUSE_PER_TENANT_TABLE * shared as u32;
            let pause = SHORTEST_PAUSE.max(begun.elapsed() * 20).max(for_tenants).min(WAIT_FOR_CONTROL);
            self.finish.run_until_cancelled(sleep(pause)).await;
            let is_waiting = observed.is_none() || ending_since.is_some();
            tokio::select! {
                () = self.checkpoints.changed() => {}
                () = self.commands.changed() => {}
                () = self.flushes.tables_changed.notified() => {}
                () = self.finish.cancelled() => {}
                () = self.wind_down.cancelled(), if ending_since.is_none() => {}
                () = sleep(REQUEST_DELAY), if is_waiting => {}
                () = sleep_until(flush_at.min(requested_at.unwrap_or(flush_at))) => {}
            }
        }
    }

    /// Whether a run that is to end has found its last cut.
    fn may_end(&self, observed: Option<Observed>, has_stop: bool, has_waited: bool) -> bool {
        let Some(Observed { published, before_stop }) = observed else { return has_waited && !self.once };
        match (before_stop, published.lsn) {
            // The table may yet get past its change, if someone has already altered the target to match.
            (Some(stop), Some(reached)) if stop < reached => has_stop,
            (Some(stop), Some(reached)) => stop == reached || self.once || has_waited,
            (Some(_), None) => has_stop,
            (None, _) => true,
        }
    }

    /// `None` if the control topic could not be read as far as the checkpoints. The cut must not move then, since it
    /// might pass a schema change that the sink has yet to hear of.
    async fn observe(&self) -> Result<Option<(Observed, TenantCuts)>> {
        let (published, mut tenants, is_control_behind) = self.checkpoints.with(|published| {
            let is_behind = self.control.with(|log| {
                published.tables.iter().any(|(table, checkpoint)| {
                    let latest = log.get(table).and_then(|events| events.last());
                    latest.is_some_and(|it| it.stream == checkpoint.stream && it.epoch < checkpoint.epoch)
                })
            });
            let common = |published: &Published| published.common_cut().unwrap_or_default();
            let tenants: BTreeMap<_, _> =
                published.tenants.iter().map(|(name, it)| (name.clone(), common(it))).collect();
            (common(published), tenants, is_behind)
        })?;
        if is_control_behind? && timeout(WAIT_FOR_CONTROL, self.control.catch_up()).await.is_err() {
            return Ok(None);
        }
        let stops: Vec<_> = self.control.with(|log| {
            self.commands.with(|commands| {
                let tables = self.flushes.tables();
                let ahead = tables.positions.iter().filter_map(|(table, at)| Some(cut::upcoming(log.get(table)?, *at)));
                ahead.filter_map(|upcoming| cut::before_stop(&self.config, commands, upcoming)).collect()
            })
        })??;
        for (lsn, database) in &stops {
            if let Some(common) = database.as_ref().and_then(|database| tenants.get_mut(database)) {
                *common = cut::earlier(*common, cut::at(Some(*lsn)));
            }
        }
        let before_stop = stops.into_iter().map(|(lsn, _)| lsn).min();
        Ok(Some((Observed { published, before_stop }, Arc::new(tenants))))
    }

    /// If the sink's other processes have new events to load, the target is awake anyway. This process then records the
    /// progress of its tables too, even if they are all idle.
    fn note_activity_elsewhere(&self, known: &mut Option<i64>) {
        let events = self.checkpoints.with(|published| {
            let tables = self.flushes.tables();
            tables.elsewhere.iter().filter_map(|table| Some(published.tables.get(table)?.next_seq)).sum()
        });
        if events.is_ok_and(|events| known.replace(events).is_some_and(|before| before != events)) {
            self.progress.request_write();
        }
    }
}
