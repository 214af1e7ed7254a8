//! Publishes a service's status to the status topic. Only what has changed is sent.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::report::{Content, Heartbeat, Report};
use crate::{
    config::Pipeline,
    kafka::{Cluster, provision},
    model::{Result, Shard, TableName},
    service::{
        StatusStore, now_ms,
        status::{TableStatus, Tenants},
    },
};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);
/// An idle table's position keeps advancing, and there may be thousands of them. So such changes are sent only this
/// often.
const IDLE_TABLES_EVERY: Duration = Duration::from_secs(60);
/// Everything is sent again this long after a start or a rebalance, because a table's previous owner may have
/// overwritten its record with a final report.
const HANDOVER: Duration = Duration::from_secs(3);

pub struct Reporter<'a> {
    pipeline: &'a Pipeline,
    cluster: Arc<Cluster>,
    status_store: Arc<StatusStore>,
    /// The status last sent for each table.
    tables: BTreeMap<TableName, TableStatus>,
    heartbeat: Option<(Instant, Heartbeat)>,
    tenants: Option<Tenants>,
    all_sent: Instant,
    shard: Shard,
    handover_ends: Option<Instant>,
}

impl<'a> Reporter<'a> {
    pub fn new(pipeline: &'a Pipeline, cluster: Arc<Cluster>, status_store: Arc<StatusStore>) -> Self {
        Self {
            pipeline,
            cluster,
            status_store,
            tables: BTreeMap::new(),
            heartbeat: None,
            tenants: None,
            all_sent: Instant::now(),
            shard: Shard::ALL,
            handover_ends: Some(Instant::now() + HANDOVER),
        }
    }

    /// Sends a change of state or an answer to `wait` at once, and changed figures with the next heartbeat. After a
    /// failure, the next call tries again.
    pub async fn report(&mut self, running: bool) {
        let shard = {
            let mut status = self.status_store.status();
            if status.ready && !status.is_once && self.pipeline.alerts.webhook.is_some() {
                status.alerts_since_ms.get_or_insert_with(now_ms);
            }
            status.shard
        };
        let has_moved = std::mem::replace(&mut self.shard, shard) != shard;
        if has_moved {
            self.handover_ends = Some(Instant::now() + HANDOVER);
        }
        if has_moved || self.handover_ends.take_if(|at| *at <= Instant::now()).is_some() {
            (self.heartbeat, self.tables) = (None, BTreeMap::new());
        }
        let whole = !running || self.all_sent.elapsed() >= IDLE_TABLES_EVERY;
        let Some((heartbeat, tables)) = self.changes(running, whole) else { return };
        let is_new = |tenants: &&Tenants| self.heartbeat.is_none() || self.tenants.as_ref() != Some(tenants);
        let tenants = self.status_store.status().tenants.as_ref().filter(is_new).cloned();
        let sent = self.send(&heartbeat, &tables, tenants.clone()).await;
        if sent.is_ok() {
            self.tenants = tenants.or(self.tenants.take());
            self.heartbeat = Some((Instant::now(), heartbeat));
            self.tables.extend(tables);
            let status = self.status_store.status();
            self.tables.retain(|name, _| status.tables.contains_key(name));
            if whole {
                self.all_sent = Instant::now();
            }
        } else {
            // The topic may have been deleted. Forgetting what was sent makes the next report create it and send
            // everything.
            (self.heartbeat, self.tables) = (None, BTreeMap::new());
        }
        self.status_store.status().unreported = sent.err().map(|error| error.message);
    }

    fn changes(&self, running: bool, whole: bool) -> Option<(Heartbeat, Vec<(TableName, TableStatus)>)> {
        let status = self.status_store.status();
        let heartbeat = Heartbeat::new(self.pipeline, &self.status_store, &status, running);
        let quiet = self.heartbeat.as_ref().is_some_and(|(at, last)| {
            at.elapsed() < HEARTBEAT_EVERY
                && (&last.error, &last.database.log) == (&heartbeat.error, &heartbeat.database.log)
                && self.tenants == status.tenants
                && self.tables.len() == status.tables.len()
                && self.tables.values().zip(status.tables.values()).all(|(last, table)| same_state(last, table))
        });
        if !status.ready || status.stands_by || quiet && !whole {
            return None;
        }
        let changed = status.tables.iter().filter(|(name, table)| {
            // A table can move here with its group at any time, and its last owner may then overwrite its record.
            let is_due = |last: &TableStatus| match whole {
                true => last != *table || !status.shard.may_hold(name),
                false => !same_figures(last, table),
            };
            self.tables.get(name).is_none_or(is_due)
        });
        Some((heartbeat, changed.map(|(name, table)| (name.clone(), table.clone())).collect()))
    }

    async fn send(
        &self,
        heartbeat: &Heartbeat,
        tables: &[(TableName, TableStatus)],
        tenants: Option<Tenants>,
    ) -> Result<()> {
        let topic = self.cluster.topics.status();
        if self.heartbeat.is_none() {
            provision::ensure_topic(&self.cluster, &topic).await?;
        }
        let tables = tables.iter().cloned().map(|(name, status)| Content::Table { name, status });
        let tenants = tenants.map(|tenants| Content::Databases { shard: heartbeat.shard.index, tenants });
        let contents = tables.chain(tenants).chain([Content::Heartbeat(heartbeat.clone())]);
        let records: Vec<_> =
            contents.map(|content| Report::record(&topic.name, &self.status_store, content)).collect();
        self.cluster.send(&records).await
    }
}

fn same_state(one: &TableStatus, other: &TableStatus) -> bool {
    (one.state, &one.detail, one.answered_wait) == (other.state, &other.detail, other.answered_wait)
        && one.answered_narrow_waits == other.answered_narrow_waits
}

/// Whether two statuses are equal, apart from the position and times that advance even while a table is idle.
fn same_figures(one: &TableStatus, other: &TableStatus) -> bool {
    let figures = |table: &TableStatus| (table.snapshot, table.rows, table.mode, table.progress.behind_since_ms);
    same_state(one, other) && figures(one) == figures(other) && one.progress.offsets == other.progress.offsets
}
