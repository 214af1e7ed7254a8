//! Keeps the whole pipeline's status in memory: this process's own, and what the others have reported.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tracing::debug;

use super::{
    backlog::Backlog,
    overview::{self, Service},
    report::{Process, Report, Reports},
};
use crate::{
    config::Pipeline,
    kafka::{
        Cluster,
        journal::{self, Journal},
        reader::Until,
    },
    model::{Error, Result},
    service::StatusStore,
};

pub const REFRESH_EVERY: Duration = Duration::from_secs(5);

pub struct View {
    pub pipeline: Arc<Pipeline>,
    pub cluster: Arc<Cluster>,
    pub status_stores: Vec<Arc<StatusStore>>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    reports: Option<Journal<Reports>>,
    backlog: Backlog,
}

/// Follows the status topic, and creates it if it is missing.
pub async fn follow(cluster: &Arc<Cluster>) -> Result<Journal<Reports>> {
    let decode = |_, json: &[u8]| Report::read(json).map_err(Error::table);
    let topic = cluster.topics.status();
    journal::follow(cluster, topic, Until::LastStableOffset, decode, Reports::add, Reports::forget).await
}

impl View {
    /// The view keeps itself up to date from here on.
    pub fn start(pipeline: Arc<Pipeline>, cluster: Arc<Cluster>, status_stores: Vec<Arc<StatusStore>>) -> Arc<View> {
        let view = Arc::new(View { pipeline, cluster, status_stores, cache: Mutex::default() });
        let refreshing = view.clone();
        tokio::spawn(async move {
            // Following the status topic creates it. Wait until a service is ready, so that a process that cannot
            // start leaves no topic behind.
            while !refreshing.is_ready() {
                tokio::time::sleep(REFRESH_EVERY / 20).await;
            }
            loop {
                if let Err(error) = refreshing.refresh().await {
                    debug!("the other processes' status is out of date: {error}");
                }
                tokio::time::sleep(REFRESH_EVERY).await;
            }
        });
        view
    }

    pub fn is_ready(&self) -> bool {
        self.status_stores.iter().any(|status_store| status_store.status().ready)
    }

    pub fn is_own(&self, process: &str) -> bool {
        self.status_stores.iter().any(|status_store| status_store.process == process)
    }

    /// The services of this process.
    pub fn own(&self) -> Vec<Service> {
        self.services().into_iter().filter(|service| self.is_own(&service.process)).collect()
    }

    pub fn services(&self) -> Vec<Service> {
        overview::services(&self.processes(), &self.cache().backlog)
    }

    /// `None` until the status topic has been read.
    pub fn reports(&self) -> Option<Journal<Reports>> {
        self.cache().reports.clone()
    }

    fn processes(&self) -> Vec<Process> {
        let own = || self.status_stores.iter().map(|status_store| Process::of(&self.pipeline, status_store)).collect();
        self.reports().and_then(|journal| journal.with(|reports| reports.processes(own())).ok()).unwrap_or_else(own)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().expect("no panic while the view is locked")
    }

    pub async fn refresh(&self) -> Result<()> {
        if self.reports().is_none_or(|journal| journal.with(|_| ()).is_err()) {
            let reports = follow(&self.cluster).await?;
            self.cache().reports = Some(reports);
        }
        let mut backlog = self.cache().backlog.clone();
        let refreshed = backlog.refresh(&self.cluster, &self.processes()).await;
        self.cache().backlog = backlog;
        refreshed
    }
}
