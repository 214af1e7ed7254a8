//! Tells the webhook when a problem begins, and when it ends.
//!
//! Every process sees the same reports, so only one of them sends: the one that has been able to for longest. It records
//! in the status topic what the webhook has accepted, and a successor goes on from there. An alert is repeated only if
//! its sender dies between the post and that record.

mod webhook;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use self::webhook::{Alert, Status};
use super::status::{
    problems::{self, Kind, Problem},
    report::{Content, Report, Reports},
    view::View,
};
use crate::{config::Secret, model::Result};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
const WAIT_FOR_KAFKA: Duration = Duration::from_secs(5);
/// A process that is exiting tries this often.
const LAST_ATTEMPTS: usize = 3;
/// A table that starts again shows no problem for a moment.
const CLEARS_AFTER: Duration = Duration::from_secs(10);

/// How long a problem must last. Some come with every restart, or with a moment's outage.
fn patience(kind: Kind) -> Duration {
    Duration::from_secs(match kind {
        Kind::Stopped | Kind::Held | Kind::Degraded | Kind::Stalled | Kind::Warning => 0,
        Kind::Retention | Kind::Lag | Kind::Silent | Kind::HeldUp | Kind::Retrying => 15,
        Kind::Absent => 300,
    })
}

pub struct Alerter {
    view: Arc<View>,
    url: Secret,
    is_sender: bool,
    /// The problems that the webhook has been told of: for each one's id, its summary.
    open: BTreeMap<String, String>,
    /// `open` has changed since it was last recorded in Kafka.
    is_unrecorded: bool,
    /// Since when each problem has been there without being open, or open without being there.
    pending: BTreeMap<String, Instant>,
}

/// When the alerts are looked at.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Running,
    /// The process is exiting, so it cannot wait to see whether a problem lasts.
    Exit {
        has_failed: bool,
    },
}

impl Alerter {
    /// `None` if the pipeline has no webhook.
    pub fn new(view: Arc<View>) -> Option<Alerter> {
        let url = view.pipeline.alerts.webhook.clone()?;
        Some(Alerter {
            view,
            url,
            is_sender: false,
            open: BTreeMap::new(),
            is_unrecorded: false,
            pending: BTreeMap::new(),
        })
    }

    /// Returns once `ended` is cancelled, but never in the middle of a post.
    pub async fn watch(&mut self, ended: &CancellationToken) {
        let mut pause = LOOK_EVERY;
        while ended.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            pause = if self.look(Occasion::Running).await { LOOK_EVERY } else { LONGEST_RETRY_PAUSE.min(pause * 2) };
        }
    }

    /// Sends what is left to say after the services' last reports, unless another process will.
    pub async fn finish(mut self, has_failed: bool) {
        if !self.view.is_ready() {
            return;
        }
        _ = timeout(WAIT_FOR_KAFKA, self.view.refresh()).await;
        for _ in 0..LAST_ATTEMPTS {
            if self.look(Occasion::Exit { has_failed }).await {
                return;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Returns false if the webhook has failed.
    async fn look(&mut self, occasion: Occasion) -> bool {
        let is_current = self.follow_reports(occasion).await;
        let mut alerts = self.due(occasion, is_current);
        while self.is_sender && !alerts.is_empty() {
            let sent = match webhook::post(&self.url, &self.view.pipeline.name, &alerts).await {
                Ok(sent) => sent,
                Err(failure) => {
                    warn!("[alerts] webhook: {failure}");
                    return false;
                }
            };
            for Alert { id, status, summary } in alerts.drain(..sent) {
                self.pending.remove(&id);
                _ = if status == Status::Firing { self.open.insert(id, summary) } else { self.open.remove(&id) };
            }
            self.is_unrecorded = true;
            self.record().await;
        }
        self.record().await;
        true
    }

    /// Finds out whether this process is the sender. Returns false if Kafka does not answer, and nothing changes then.
    async fn follow_reports(&mut self, occasion: Occasion) -> bool {
        let Some(journal) = self.view.reports() else { return false };
        let read = async {
            journal.catch_up().await?;
            journal.with(|reports| (sender(reports), reports.alerts()))
        };
        let Ok(Result::Ok((sender, recorded))) = timeout(WAIT_FOR_KAFKA, read).await else { return false };
        self.is_sender = sender.map_or(occasion != Occasion::Running, |sender| self.view.is_own(&sender));
        if !self.is_unrecorded {
            self.open = recorded;
        }
        true
    }

    /// Without `is_current`, only this process's own problems are known.
    fn due(&mut self, occasion: Occasion, is_current: bool) -> Vec<Alert> {
        let mut services = if is_current { self.view.services() } else { self.view.own() };
        if occasion == (Occasion::Exit { has_failed: true }) {
            services.iter_mut().filter(|it| self.view.is_own(&it.process)).for_each(|it| it.running = false);
        }
        let found = problems::find(&self.view.pipeline, &services);
        let new = found.iter().filter(|it| !self.open.contains_key(&it.id) && (is_current || it.kind != Kind::Absent));
        let firing = |it: &Problem| {
            let is_known_at_exit = occasion != Occasion::Running && it.kind != Kind::Absent;
            let wait = if is_known_at_exit { Duration::ZERO } else { patience(it.kind) };
            (Alert { id: it.id.clone(), status: Status::Firing, summary: it.summary.clone() }, wait)
        };
        let gone = self.open.iter().filter(|(id, _)| is_current && found.iter().all(|it| it.id != **id));
        let resolved = |(id, summary): (&String, &String)| {
            let wait = if occasion == Occasion::Running { CLEARS_AFTER } else { Duration::ZERO };
            (Alert { id: id.clone(), status: Status::Resolved, summary: summary.clone() }, wait)
        };
        let mut changes: Vec<(Alert, Duration)> = new.map(firing).chain(gone.map(resolved)).collect();
        let since = |id: &String| self.pending.get(id).copied().unwrap_or_else(Instant::now);
        self.pending = changes.iter().map(|(alert, _)| (alert.id.clone(), since(&alert.id))).collect();
        changes.retain(|(alert, wait)| self.pending[&alert.id].elapsed() >= *wait);
        changes.into_iter().map(|(alert, _)| alert).collect()
    }

    async fn record(&mut self) {
        if !self.is_unrecorded {
            return;
        }
        let (cluster, content) = (&self.view.cluster, Content::Alerts(self.open.clone()));
        let record = [Report::record(&cluster.topics.status().name, &self.view.status_stores[0], content)];
        match timeout(WAIT_FOR_KAFKA, cluster.send(&record)).await {
            Ok(Ok(())) => self.is_unrecorded = false,
            _ => debug!("the alerts that have been sent are not recorded yet"),
        }
    }
}

/// The id of the process that is to send.
fn sender(reports: &Reports) -> Option<String> {
    let running = reports.processes(Vec::new()).into_iter().filter(|process| process.is_running());
    running.filter_map(|process| Some((process.heartbeat.alerts_since_ms?, process.id))).min().map(|(_, id)| id)
}
