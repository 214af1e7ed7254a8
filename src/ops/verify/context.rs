//! The options of one run of `verify`, and the connections that all of its tables share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    config,
    kafka::{
        Cluster,
        journal::{ControlLog, Journal, Published},
    },
    model::{Databases, Error, Result, TableName, checkpoint::Checkpoint, control::ControlEvent},
    service::StatusStore,
    source::limits::RateLimiter,
    sqlserver::Server,
    targets::{SessionPool, state::TableState},
};

/// The flags of `tailrace verify`.
#[derive(Clone)]
pub struct Options {
    pub databases: Databases,
    pub repair: bool,
    pub values: bool,
    pub counts: bool,
    /// The fraction of the rows to compare, above 0 and up to 1.
    pub sample: Option<f64>,
    pub wait: Option<Duration>,
}

/// What the tasks of one database's tables share.
#[derive(Clone)]
pub struct Context {
    pub options: Options,
    pub config: config::Source,
    pub server: Arc<Server>,
    /// In a pipeline with `databases`, the one that is compared.
    pub database: Option<String>,
    pub rate_limiter: Arc<RateLimiter>,
    pub cluster: Arc<Cluster>,
    pub pool: Arc<SessionPool>,
    pub checkpoints: Journal<Published>,
    pub control: Journal<ControlLog>,
    pub status_store: Arc<StatusStore>,
    pub started: Instant,
    /// How long each wait for the source and the sink to catch up may take.
    pub wait: Duration,
}

impl Context {
    /// The checkpoint that has the table's position in this database.
    pub fn checkpoint(&self, table: &TableName) -> Result<Checkpoint> {
        self.checkpoint_of(table, self.database.as_deref())
    }

    /// The checkpoint that describes the table's topic. It is the same one, unless many databases share the table.
    pub fn topic_checkpoint(&self, table: &TableName) -> Result<Checkpoint> {
        self.checkpoint_of(table, None)
    }

    fn checkpoint_of(&self, table: &TableName, database: Option<&str>) -> Result<Checkpoint> {
        let latest = self
            .checkpoints
            .with(|all| database.map_or(Some(all), |database| all.tenants.get(database))?.tables.get(table).cloned())?;
        let latest = latest.ok_or_else(|| Error::table("the source has no checkpoint for it. Start the source"))?;
        latest.require_own_events().map(|()| latest)
    }

    /// The `seq` of the latest sweep (the end of a reload, or a truncate) that the sink has passed, or 0. A row whose
    /// last event is below this `seq` no longer exists in the source.
    pub async fn last_sweep(&self, state: &TableState) -> Result<i64> {
        let TableState { table, stream, epoch, .. } = state;
        let last_in = |events: &[Arc<ControlEvent>]| {
            let is_pending = |epoch| state.tenants.iter().flat_map(|it| &it.pending).any(|it| it.epoch == epoch);
            let crossed = events.iter().rev().filter(|event| event.stream == *stream && event.epoch <= *epoch);
            let mut crossed = crossed
                .filter(|it| self.database.as_ref().is_none_or(|own| *own == it.database) && !is_pending(it.epoch));
            crossed.find_map(|event| Some((event.epoch, event.sweep?))).unwrap_or((0, 0))
        };
        // If the sink is far behind, the log has omitted sweeps that are later than the last one it has kept.
        let events = self.control.with(|log| {
            let (kept, _) = last_in(log.get(table).map_or(&[], Vec::as_slice));
            log.complete(table, *stream, kept..=*epoch, None)
        })?;
        Ok(last_in(&events.await?).1)
    }
}
