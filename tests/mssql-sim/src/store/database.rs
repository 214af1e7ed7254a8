//! A database: its committed state, its clock, its log, and its one writer at a time.

use super::{access::State, admission::Admission};
use super::{catalog::Catalog, lock, locks::Held, replicas::Replicas};
use crate::cdc::{Cdc, capture::Job, log::Log};
use crate::error::{Result, fail};
use crate::types::{
    Collation, temporal,
    zone::{UTC, Zone},
};
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// What `sim.configure` sets.
#[derive(Clone, Copy)]
pub struct Settings {
    pub zone: Zone,
    pub clock_shift: i64,
    /// None alternates.
    pub shared_seqvals: Option<bool>,
    /// Which spelling CHANGETABLE gives of a key that has had several.
    pub newest_spelling: bool,
    pub dummy_interval: Duration,
    pub row_delay: Duration,
    pub secondary: Secondary,
    /// The table whose CHANGETABLE makes its readers wait, and whether one has come.
    pub held_table: Option<i32>,
    pub holds_a_read: bool,
    pub variant: crate::cdc::variant::Variant,
}

/// Which connections find the database to be a readable secondary.
#[derive(Clone, Copy, PartialEq)]
pub enum Secondary {
    Never,
    ForReadIntent,
    Always,
}

pub struct Rowversions {
    pub last: u64,
    /// The first of each open transaction.
    pub active: BTreeSet<u64>,
}

/// What `sim.reads` shows of the reading of users' tables.
#[derive(Default)]
pub struct Reads {
    pub rows: AtomicU64,
    /// The most rows that one scan has fetched through a nonclustered index, with a lock on each.
    pub most_lookups: AtomicU64,
    /// Scans that have begun and not ended.
    pub open: AtomicU64,
}

pub struct Database {
    pub id: i32,
    pub name: String,
    /// When it was created or renamed.
    pub created: i64,
    pub state: Mutex<State>,
    /// The session that set SINGLE_USER, or 0.
    pub single_user: AtomicI32,
    pub settings: Mutex<Settings>,
    pub admission: Mutex<Admission>,
    pub replicas: Mutex<Replicas>,
    /// An object's name, and the errors that its next readers get, one each.
    pub read_errors: Mutex<(String, VecDeque<i32>)>,
    pub reads: Reads,
    pub locks: Mutex<Vec<Arc<Held>>>,
    /// Lock order: `job`, then `log`, then either of `cdc` and `catalog`.
    pub job: Mutex<Job>,
    pub log: Mutex<Log>,
    pub cdc: Mutex<Arc<Cdc>>,
    pub rowversions: Mutex<Rowversions>,
    /// Every restore starts another.
    pub recovery_fork: Mutex<u128>,
    catalog: Mutex<Arc<Catalog>>,
    writing: Mutex<bool>,
    writer_left: Condvar,
    objects_created: AtomicU64,
    key_updates: AtomicU64,
}

pub struct Backup {
    pub database: String,
    catalog: Arc<Catalog>,
    cdc: Arc<Cdc>,
    log: Log,
    counters: [u64; 2],
}

impl Database {
    pub fn new(id: i32, name: &str, collation: Collation) -> Self {
        let settings = Settings {
            zone: UTC,
            clock_shift: 0,
            shared_seqvals: None,
            dummy_interval: Duration::from_secs(300),
            row_delay: Duration::ZERO,
            secondary: Secondary::Never,
            held_table: None,
            holds_a_read: false,
            newest_spelling: false,
            variant: Default::default(),
        };
        Self {
            id,
            name: name.into(),
            created: temporal::round_to_datetime(temporal::system_utc()),
            state: State::Online.into(),
            single_user: 0.into(),
            settings: settings.into(),
            admission: Mutex::default(),
            replicas: Mutex::default(),
            read_errors: Mutex::default(),
            reads: Reads::default(),
            locks: Mutex::default(),
            job: Mutex::default(),
            log: Mutex::default(),
            cdc: Mutex::default(),
            catalog: Arc::new(Catalog::new(collation)).into(),
            writing: false.into(),
            writer_left: Condvar::new(),
            objects_created: 0.into(),
            key_updates: 0.into(),
            rowversions: Rowversions { last: 2000, active: BTreeSet::new() }.into(),
            recovery_fork: fastrand::u128(..).into(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }
    pub fn cdc(&self) -> Arc<Cdc> {
        lock(&self.cdc).clone()
    }
    pub fn settings(&self) -> Settings {
        *lock(&self.settings)
    }

    pub fn utc_now(&self) -> i64 {
        temporal::system_utc() + self.settings().clock_shift
    }

    /// Local time as a datetime, which is how the catalog and CDC record it.
    pub fn now(&self) -> i64 {
        temporal::round_to_datetime(self.settings().zone.at(self.utc_now()).0)
    }

    /// Ids wrap around, as the real ones do, so a later object may have a lower id.
    pub fn new_object_id(&self) -> i32 {
        ((901_578_250 + self.objects_created.fetch_add(1, SeqCst) * 16_000_057) % 2_147_483_647) as i32
    }

    /// The shape of the next multi-row key update.
    pub fn shares_seqvals(&self) -> bool {
        self.settings().shared_seqvals.unwrap_or_else(|| self.key_updates.fetch_add(1, SeqCst).is_multiple_of(2))
    }

    pub fn last_rowversion(&self) -> u64 {
        lock(&self.rowversions).last
    }

    pub fn min_active_rowversion(&self) -> u64 {
        let rowversions = lock(&self.rowversions);
        rowversions.active.first().copied().unwrap_or(rowversions.last + 1)
    }

    pub fn next_read_error(&self, object: &str) -> Option<i32> {
        let (name, errors) = &mut *lock(&self.read_errors);
        if name == object { errors.pop_front() } else { None }
    }

    pub fn refuse_write(&self) -> Result<()> {
        fail!(3906, "Failed to update database \"{}\" because the database is read-only.", self.name)
    }

    pub(super) fn become_writer(
        &self,
        is_kept_out: impl Fn() -> bool,
        mut keep_waiting: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut writing = lock(&self.writing);
        while *writing || is_kept_out() {
            keep_waiting()?;
            writing = self
                .writer_left
                .wait_timeout(writing, Duration::from_millis(20))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        *writing = true;
        Ok(())
    }

    pub(super) fn release_writer(&self) {
        *lock(&self.writing) = false;
        self.writer_left.notify_one();
    }

    pub(super) fn set_catalog(&self, catalog: Arc<Catalog>) {
        *lock(&self.catalog) = catalog;
    }

    pub fn backup(&self) -> Backup {
        let (_job, log) = (lock(&self.job), lock(&self.log));
        let counters = [self.objects_created.load(SeqCst), self.last_rowversion()];
        Backup {
            database: self.name.clone(),
            catalog: self.catalog(),
            cdc: self.cdc().detached().into(),
            log: log.clone(),
            counters,
        }
    }

    pub fn restore(self: &Arc<Self>, backup: &Backup, keep_cdc: bool) {
        {
            let (_job, mut log) = (lock(&self.job), lock(&self.log));
            log.rewind_to(&backup.log);
            let mut catalog = (*backup.catalog).clone();
            if !keep_cdc && backup.cdc.enabled() {
                catalog.schemas.retain(|_, name| name != "cdc");
            }
            self.set_catalog(catalog.into());
            *lock(&self.cdc) = if keep_cdc { backup.cdc.detached().into() } else { Arc::default() };
            self.objects_created.store(backup.counters[0], SeqCst);
            lock(&self.rowversions).last = backup.counters[1];
            *lock(&self.recovery_fork) = fastrand::u128(..);
        }
        self.wake_capture();
    }
}
