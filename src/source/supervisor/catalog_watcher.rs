//! Watches the catalog for new, dropped and altered tables. Each inspection runs in the background, so that a slow
//! one delays no stream, and lists the tables only if the catalog's fingerprint has changed.
//!
//! An inspection sees all DDL up to the head that was known when it began. Tables with no changes advance no further
//! than that, so while the head moves, inspections follow it closely.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::JoinSet, time::timeout};

use crate::{
    model::{Error, Lsn, Result},
    service::joined,
    source::{context::Context, pace::Pause, poller::PROBE_PAUSE_PER_TABLE, selection::Listing},
    sqlserver::catalog::{self, Fingerprint},
};

pub const INSPECT_EVERY: Duration = Duration::from_secs(1);
/// The tables are listed at least this often, for changes that the fingerprint does not reveal to this login.
const LIST_EVERY: Duration = Duration::from_secs(60);
/// Comparing replicas opens a new connection, so it is done rarely.
const COMPARE_REPLICAS_EVERY: Duration = Duration::from_secs(10);
/// A poll waits this long for the inspection that it has begun. A later poll collects a slower one.
const QUICK_INSPECTION: Duration = Duration::from_millis(50);
/// If no inspection has succeeded for this long, tables advance without one. They would otherwise hold back the cut.
const LONGEST_DELAY: Duration = Duration::from_secs(4);

/// The tables, and the catalog's fingerprint when they were listed. They need not be listed again until it changes.
type Listed = (Option<Fingerprint>, Listing);

pub struct CatalogWatcher {
    running: JoinSet<Result<Option<Listed>>>,
    fingerprint: Option<Fingerprint>,
    begun: Option<Instant>,
    listed: Instant,
    compared: Instant,
    /// The head when the last inspection began.
    head: Lsn,
    /// The same for the last one that succeeded, and when it ended.
    inspected: (Lsn, Instant),
    /// The last inspection needed only the fingerprint, so another is cheap.
    was_quick: bool,
    /// The error of the last inspection, if it failed.
    pub failure: Option<Error>,
}

impl CatalogWatcher {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            running: JoinSet::new(),
            fingerprint: None,
            begun: None,
            listed: now,
            compared: now,
            head: Lsn::ZERO,
            inspected: (Lsn::ZERO, now),
            was_quick: false,
            failure: None,
        }
    }

    pub fn is_due(&self, context: &Context) -> bool {
        let is_quiet = self.head == context.cdc_poller.progress().head_lsn();
        let pause = if is_quiet { context.pace.of(Pause::INSPECTION, INSPECT_EVERY) } else { INSPECT_EVERY };
        !self.is_running() && (self.failure.is_some() || self.begun.is_none_or(|at| at.elapsed() >= pause))
    }

    /// Makes the next inspection due at once.
    pub fn inspect_soon(&mut self) {
        self.begun = None;
    }

    /// Whether to inspect ahead of the schedule, because the head has moved. It happens as often as probes do, at most.
    fn follows_head(&self, context: &Context) -> bool {
        let pause = PROBE_PAUSE_PER_TABLE * context.subscriptions.all().len() as u32;
        self.was_quick
            && !self.is_running()
            && self.head != context.cdc_poller.progress().head_lsn()
            && self.begun.is_some_and(|at| at.elapsed() >= pause)
    }

    /// The commit up to which the listings show all DDL. `None` if inspections are failing or slow.
    pub fn inspected(&self, context: &Context) -> Option<Lsn> {
        let (head, at) = self.inspected;
        (at.elapsed() < LONGEST_DELAY + 2 * context.pace.of(Pause::INSPECTION, Duration::ZERO)).then_some(head)
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Starts an inspection if one is due. Returns the tables if an inspection has listed them since the last call.
    pub async fn poll(&mut self, context: &Arc<Context>, known: &Arc<Listing>) -> Result<Option<Listing>> {
        let ended = if self.is_due(context) || self.follows_head(context) {
            self.begin(context.clone(), known.clone());
            timeout(QUICK_INSPECTION, self.running.join_next()).await.ok().flatten()
        } else {
            self.running.try_join_next()
        };
        let Some(outcome) = ended.map(joined) else { return Ok(None) };
        self.failure = outcome.as_ref().err().cloned();
        self.was_quick = matches!(outcome, Ok(None));
        if outcome.is_ok() {
            self.inspected = (self.head, Instant::now());
        }
        match outcome {
            Ok(Some((fingerprint, listing))) => {
                (self.fingerprint, self.listed) = (fingerprint, Instant::now());
                Ok(Some(listing))
            }
            // A blocked inspection is not returned as an error, because the supervisor would back off, and delay every
            // table's polls.
            Err(error) if !error.is_blocked() => Err(error),
            _ => Ok(None),
        }
    }

    fn begin(&mut self, context: Arc<Context>, known: Arc<Listing>) {
        let then = self.fingerprint.filter(|_| self.listed.elapsed() < context.pace.of(Pause::SURVEY, LIST_EVERY));
        let compares = self.compared.elapsed() >= COMPARE_REPLICAS_EVERY;
        (self.begun, self.head) = (Some(Instant::now()), context.cdc_poller.progress().head_lsn());
        if compares {
            self.compared = Instant::now();
        }
        self.running.spawn(async move {
            if compares {
                context.server.compare_replicas().await?;
            }
            let now = catalog::fingerprint(&context.server).await?;
            if now.is_some() && now == then {
                return Ok(None);
            }
            let listing = catalog::list_again(&context.server, &known).await?;
            // Do not keep the fingerprint while a table has uncommitted DDL. If that is rolled back, the fingerprint
            // would not show it.
            Ok(Some((now.filter(|_| listing.values().all(|entry| !entry.is_locked)), listing)))
        });
    }
}
