//! A database: its committed state, its clock, its log, and its one writer at a time.

use super::{catalog::Catalog, lock};
use crate::cdc::{
    Cdc, Lsn,
    capture::Job,
    log::{Log, Record},
};
use crate::error::{Result, fail};
use crate::types::{
    Collation, temporal,
    zone::{UTC, Zone},
};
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
    pub dummy_interval: Duration,
    pub row_delay: Duration,
}

pub struct Database {
    pub id: i32,
    pub name: String,
    /// The session that set SINGLE_USER, or 0.
    pub single_user: AtomicI32,
    pub settings: Mutex<Settings>,
    /// Lock order: `job`, then `log`, then either of `cdc` and `catalog`.
    pub job: Mutex<Job>,
    pub log: Mutex<Log>,
    pub cdc: Mutex<Arc<Cdc>>,
    catalog: Mutex<Arc<Catalog>>,
    writing: Mutex<bool>,
    writer_left: Condvar,
    objects_created: AtomicU64,
    key_updates: AtomicU64,
    last_rowversion: AtomicU64,
    /// The lowest rowversion of the open transaction, or `u64::MAX`.
    active_rowversion: AtomicU64,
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
        };
        Self {
            id,
            name: name.into(),
            single_user: 0.into(),
            settings: settings.into(),
            job: Mutex::default(),
            log: Mutex::default(),
            cdc: Mutex::default(),
            catalog: Arc::new(Catalog::new(collation)).into(),
            writing: false.into(),
            writer_left: Condvar::new(),
            objects_created: 0.into(),
            key_updates: 0.into(),
            last_rowversion: 2000.into(),
            active_rowversion: u64::MAX.into(),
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
        self.last_rowversion.load(SeqCst)
    }

    pub fn min_active_rowversion(&self) -> u64 {
        (self.last_rowversion() + 1).min(self.active_rowversion.load(SeqCst))
    }

    /// Waits to be the writer. `keep_waiting` is asked every few milliseconds.
    pub fn begin(self: &Arc<Self>, mut keep_waiting: impl FnMut() -> Result<()>) -> Result<Transaction> {
        let mut writing = lock(&self.writing);
        while *writing {
            keep_waiting()?;
            writing = self
                .writer_left
                .wait_timeout(writing, Duration::from_millis(20))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        *writing = true;
        let catalog = self.catalog();
        Ok(Transaction {
            database: self.clone(),
            version: catalog.tracking_version.unwrap_or(0) + 1,
            catalog,
            records: Vec::new(),
            began: self.now(),
            commands: 0,
            prunes_instances: false,
        })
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
            *lock(&self.catalog) = catalog.into();
            *lock(&self.cdc) = if keep_cdc { backup.cdc.detached().into() } else { Arc::default() };
            self.objects_created.store(backup.counters[0], SeqCst);
            self.last_rowversion.store(backup.counters[1], SeqCst);
        }
        self.wake_capture();
    }
}

/// The writer's private copy of the catalog. Dropping it rolls back.
pub struct Transaction {
    pub database: Arc<Database>,
    pub catalog: Arc<Catalog>,
    pub records: Vec<Record>,
    /// The Change Tracking version that it draws if it changes a tracked row.
    pub version: i64,
    /// Whether capture instances may have lost their table when it ends.
    pub prunes_instances: bool,
    began: i64,
    commands: u32,
}

impl Transaction {
    pub fn catalog_mut(&mut self) -> &mut Catalog {
        Arc::make_mut(&mut self.catalog)
    }

    pub fn next_lsn(&self) -> Lsn {
        lock(&self.database.log).next_lsn()
    }

    pub fn next_command(&mut self) -> u32 {
        self.commands += 1;
        self.commands
    }

    pub fn next_rowversion(&self) -> u64 {
        let next = self.database.last_rowversion() + 1;
        self.database.active_rowversion.fetch_min(next, SeqCst);
        self.database.last_rowversion.store(next, SeqCst);
        next
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.catalog.read_only {
            fail!(3906, "Failed to update database \"{}\" because the database is read-only.", self.database.name);
        }
        Ok(())
    }

    pub fn commit(mut self) {
        let mut log = lock(&self.database.log);
        *lock(&self.database.catalog) = self.catalog.clone();
        if !self.records.is_empty() {
            log.append(std::mem::take(&mut self.records), self.began, self.database.now());
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.prunes_instances {
            let catalog = self.database.catalog();
            self.database
                .edit_cdc(|cdc, _| cdc.instances.retain(|instance| catalog.tables.contains_key(&instance.source_id)));
        }
        self.database.active_rowversion.store(u64::MAX, SeqCst);
        *lock(&self.database.writing) = false;
        self.database.writer_left.notify_one();
        self.database.wake_capture();
    }
}
