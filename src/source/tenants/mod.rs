//! Reads many databases: starts a supervisor for each one that the servers list, and ends it when its database goes.
//!
//! Each database fails and starts again by itself, from the checkpoints that it has last queued. Only a failure of
//! Kafka makes the whole source recover.

mod listing;
mod servers;
mod summary;
mod tenant;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use self::{
    listing::{Host, ServerListing},
    summary::Summary,
};
pub use self::{servers::Servers, tenant::Common};
use super::{health, limits::Limits};
use crate::{
    model::{
        Error, Kind, Result, StreamName, binding::tenant_service, command::Commands, hash::stable_hash,
        progress::Report, tenant::MAX_DATABASES,
    },
    service::{Run, State, StatusStore, joined, status::Tenants},
    sqlserver::instance::Listed,
};

const REVIEW_EVERY: Duration = Duration::from_millis(250);
/// Summing up takes a look at every table of every database, so with many it is done less often.
const REVIEW_PAUSE_PER_DATABASE: Duration = Duration::from_millis(6);
const LONGEST_REVIEW_PAUSE: Duration = Duration::from_secs(3);
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// How often `--once` tries a database whose failure may pass.
const ATTEMPTS_ONCE: u32 = 3;
/// How many databases the final error of `--once` names.
const FAILURES_NAMED: usize = 20;

pub struct TenantSupervisor {
    common: Arc<Common>,
    run: Run,
    listings: watch::Sender<Vec<ServerListing>>,
    limits: Arc<Limits>,
    /// Every database that is listed, or has published something.
    databases: BTreeMap<String, Database>,
    tasks: JoinSet<(String, Result<()>)>,
}

#[derive(Default)]
struct Database {
    /// Its latest run. It is kept after it has ended, for `status`.
    attempt: Option<Attempt>,
    /// Why it is not being read, with the state that `status` shows for that.
    obstacle: Option<(State, Error)>,
    failures: u32,
    /// The last failure of a run, and when to start the next.
    failure: Option<(Error, Instant)>,
    is_reported_gone: bool,
}

struct Attempt {
    /// What it was started for. It ends when any of that changes.
    purpose: (Arc<Host>, Listed, Option<i64>),
    status_store: Arc<StatusStore>,
    stop: CancellationToken,
    is_running: bool,
}

/// Where a database is, or why it cannot be read.
type Place = Result<(Arc<Host>, Listed), (State, Error)>;

impl TenantSupervisor {
    pub fn new(common: Common, Servers { listings, limits }: Servers, run: Run) -> TenantSupervisor {
        let databases = common.shared.databases().into_iter().map(|name| (name, Database::default())).collect();
        let (common, listings) = (Arc::new(common), watch::Sender::new(listings));
        TenantSupervisor { common, run, listings, limits, databases, tasks: JoinSet::new() }
    }

    pub async fn run(mut self) -> Result<()> {
        let (common, shutdown) = (self.common.clone(), self.run.shutdown.clone());
        let outlet = &common.shared.outlet;
        let outcome = tokio::select! {
            outcome = shutdown.run_until_cancelled(self.supervise()) => outcome,
            failure = health::until_recovery_is_needed(&outlet.registry, &outlet.commands) => Some(Err(failure)),
        };
        // Each supervisor queues a last report when it ends.
        self.databases.values().flat_map(|database| &database.attempt).for_each(|attempt| attempt.stop.cancel());
        while let Some(ended) = self.tasks.join_next().await {
            let _ = joined(ended);
        }
        outcome.unwrap_or(Ok(()))
    }

    async fn supervise(&mut self) -> Result<()> {
        let (common, mut listers) = (self.common.clone(), JoinSet::new());
        let mut commands = common.shared.outlet.commands.clone();
        let servers = common.shared.outlet.pipeline.source()?.by_server();
        let (mut first, expected) = (self.listings.borrow().clone(), Arc::new(common.shared.databases()));
        let after = commands.with(Commands::next_offset)?;
        let refresh = async |(listing, config): (&mut ServerListing, _)| {
            if listing.is_complete() {
                listing.expected = Arc::clone(&expected);
                listing.refresh(config, &self.limits, after).await;
            }
        };
        // The first listing was made before the checkpoints had been read, and so did not look for hidden databases.
        join_all(first.iter_mut().zip(&servers).map(refresh).collect::<Vec<_>>()).await;
        first.iter_mut().filter(|it| !it.is_complete()).for_each(|it| it.expected = expected.clone());
        self.listings.send_replace(first);
        for server in servers.into_iter().enumerate().filter(|_| !self.run.once) {
            listers.spawn(listing::keep_listing(server, self.limits.clone(), commands.clone(), self.listings.clone()));
        }
        let mut withheld_names = common.shared.count_withheld_names();
        loop {
            self.remove_tenants().await?;
            let listings = self.listings.borrow().clone();
            self.follow(&listings)?;
            self.sum_up(&listings);
            let will_retry = |database: &Database| database.obstacle.is_none() && database.may_retry_once();
            if self.run.once && self.tasks.is_empty() && !self.databases.values().any(will_retry) {
                let before = std::mem::replace(&mut withheld_names, common.shared.count_withheld_names());
                if before == withheld_names {
                    return self.verdict(&listings);
                }
                // A database may have failed for lack of a withheld column that another has turned out to have.
                self.databases.values_mut().filter(|it| it.failure.is_some()).for_each(|it| it.attempt = None);
                continue;
            }
            let pause = REVIEW_PAUSE_PER_DATABASE * self.databases.len() as u32;
            let mut pause = std::pin::pin!(sleep(pause.clamp(REVIEW_EVERY, LONGEST_REVIEW_PAUSE)));
            loop {
                tokio::select! {
                    Some(ended) = self.tasks.join_next() => self.note_end(joined(ended))?,
                    () = commands.changed() => break,
                    () = &mut pause => break,
                }
                if self.tasks.is_empty() {
                    break;
                }
            }
        }
    }

    /// Carries out the requests of `destroy --database`. A database that is still listed then starts as a new one.
    async fn remove_tenants(&mut self) -> Result<()> {
        let shared = self.common.shared.clone();
        let ids: BTreeSet<i64> = shared.outlet.commands.with(|commands| commands.removed_tenants().collect())?;
        let removed = if ids.is_empty() { BTreeSet::new() } else { shared.databases_of(&ids) };
        for name in &removed {
            while let Some(attempt) = self.databases.get(name).and_then(Database::running) {
                attempt.stop.cancel();
                let ended = self.tasks.join_next().await.expect("a running database has a task");
                self.note_end(joined(ended))?;
            }
            self.databases.remove(name);
            info!("source: removing {name}");
        }
        if removed.is_empty() { Ok(()) } else { shared.remove(&ids).await }
    }

    /// Starts and stops the databases' supervisors as the listings require.
    fn follow(&mut self, listings: &[ServerListing]) -> Result<()> {
        let mut places = Self::places(listings);
        if places.len() > MAX_DATABASES {
            return Err(listing::too_many(places.len()));
        }
        let outlet = &self.common.shared.outlet;
        *outlet.listed.lock().expect("no panic while the listing is locked") =
            places.keys().map(|it| stable_hash(it)).collect();
        self.common.pace.set_databases(places.len());
        places.keys().for_each(|name| _ = self.databases.entry(name.clone()).or_default());

        let (is_complete, mut forgotten) = (listings.iter().all(ServerListing::is_complete), Vec::new());
        for (name, database) in &mut self.databases {
            let place = places.remove(name).unwrap_or_else(|| Err(absence(name, is_complete)));
            let (host, listed) = match place {
                Ok(place) => place,
                Err(obstacle) => {
                    database.stop_for(name, obstacle);
                    if database.is_gone() && database.running().is_none() && !database.is_reported_gone {
                        database.is_reported_gone = true;
                        forgotten.extend(self.common.shared.checkpoints(name).is_empty().then(|| name.clone()));
                        let report = Report::empty(self.common.assignor.shard, Some(name.clone()));
                        outlet.publisher.report(Report { is_gone: true, ..report })?;
                    }
                    continue;
                }
            };
            let bound_ms = outlet.commands.with(|all| all.binding(&tenant_service(name)).map(|it| it.since_ms))?;
            if let Some(run) = database.start_if_due((host.clone(), listed.clone(), bound_ms), &self.run) {
                let serve = self.common.clone().serve(host, listed, run).instrument(info_span!("database", name));
                let name = name.clone();
                self.tasks.spawn(async move { (name, serve.await) });
            }
        }
        forgotten.iter().for_each(|name| _ = self.databases.remove(name));
        Ok(())
    }

    fn places(listings: &[ServerListing]) -> BTreeMap<String, Place> {
        let mut found = BTreeMap::<&String, Vec<(&Arc<Host>, &Listed)>>::new();
        for (host, databases) in listings.iter().filter_map(|it| Some((it.host.as_ref()?, &it.databases))) {
            databases.iter().for_each(|listed| found.entry(&listed.label).or_default().push((host, listed)));
        }
        let place = |(name, mut copies): (&String, Vec<(&Arc<Host>, &Listed)>)| {
            // A database that has moved may have left an offline copy behind.
            if copies.iter().any(|(_, listed)| listed.obstacle.is_none()) {
                copies.retain(|(_, listed)| listed.obstacle.is_none());
            }
            let addresses = || copies.iter().map(|(host, _)| host.instance.address());
            let place = match copies[0] {
                (_, Listed { obstacle: Some(obstacle), .. }) => {
                    Err((State::Retrying, Error::process(format!("the database {obstacle}"))))
                }
                _ if copies.len() > 1 => Err((State::Stopped, ambiguous(&addresses().collect::<Vec<_>>()))),
                (host, listed) => Ok((host.clone(), listed.clone())),
            };
            (name.clone(), place)
        };
        found.into_iter().map(place).collect()
    }

    /// Fails if a DDL rule has stopped the whole source, or Kafka has failed.
    fn note_end(&mut self, (name, outcome): (String, Result<()>)) -> Result<()> {
        let database = self.databases.get_mut(&name).expect("a database is kept while it runs");
        let attempt = database.attempt.as_mut().expect("it has been started");
        attempt.is_running = false;
        let Some(failure) = outcome.err().filter(|_| !attempt.stop.is_cancelled()) else { return Ok(()) };
        if self.common.shared.outlet.publisher.has_ended() || failure.kind == Kind::Drift && !self.run.once {
            return Err(failure.at(name));
        }
        if !self.run.once && database.failure.as_ref().is_none_or(|(earlier, _)| *earlier != failure) {
            warn!("{name}: {failure}");
        }
        // A database that had started counts its failures anew.
        let had_started = attempt.status_store.status().ready && !self.run.once;
        database.failures = if had_started { 1 } else { database.failures + 1 };
        let pause = LONGEST_RETRY_PAUSE.min(FIRST_RETRY_PAUSE * 2_u32.saturating_pow(database.failures - 1));
        database.failure = Some((failure, Instant::now() + pause));
        Ok(())
    }

    fn sum_up(&self, listings: &[ServerListing]) {
        let mut summary = Summary::default();
        for (name, database) in &self.databases {
            let status = database.attempt.as_ref().map(|attempt| (attempt.is_running, attempt.status_store.status()));
            match (&database.obstacle, &database.failure, status) {
                (Some((state, cause)), ..) => summary.add_idle(name, *state, cause.message.clone()),
                (None, _, Some((is_running, status))) if status.ready && (is_running || self.run.once) => {
                    summary.add(name, &status)
                }
                (None, Some((failure, _)), _) => {
                    let state = if failure.kind == Kind::Retry { State::Retrying } else { State::Stopped };
                    summary.add_idle(name, state, failure.message.clone());
                }
                (None, None, _) => summary.add(name, &Default::default()),
            }
        }
        let mut status = self.run.status_store.status();
        let (by_name, left_to_others) = summary.write_to(&mut status);
        let listed_after = listings.iter().map(|listing| listing.after).min().unwrap_or(0);
        let problems = self.server_problems(listings).into_iter().map(|problem| problem.message).collect();
        (status.tenants, status.ready, status.service_error) =
            (Some(Tenants { by_name, listed_after, problems }), true, None);
        drop(status);
        self.run.status_store.set_assigned_elsewhere(left_to_others);
    }

    /// The servers that do not answer, and the names in `databases` that match nothing.
    fn server_problems(&self, listings: &[ServerListing]) -> Vec<Error> {
        let mut problems: Vec<Error> = listings.iter().filter_map(|listing| listing.failure.clone()).collect();
        let Some(source) = self.common.shared.outlet.pipeline.source.as_ref().filter(|_| problems.is_empty()) else {
            return problems;
        };
        let is_known = |name: &String| {
            listings
                .iter()
                .flat_map(|listing| listing.databases.iter())
                .any(|it| it.name.to_lowercase() == name.to_lowercase())
                || self.databases.keys().any(|label| label.to_lowercase().ends_with(&name.to_lowercase()))
        };
        let named: BTreeSet<String> =
            source.by_server().iter().flat_map(|it| it.databases.exact().collect::<Vec<_>>()).collect();
        let missing =
            named.into_iter().filter(|name| !is_known(name)).map(|name| format!("there is no database {name}"));
        let nothing = self.databases.is_empty().then(|| format!("no database matches {}", source.databases));
        let advice = "Correct `databases` under [source], or see that the login has VIEW ANY DATABASE";
        problems
            .extend(missing.chain(nothing).take(FAILURES_NAMED).map(|it| Error::process(format!("{it}. {advice}"))));
        problems
    }

    /// The outcome of `--once`. It fails unless every database that exists has been read.
    fn verdict(&self, listings: &[ServerListing]) -> Result<()> {
        let failure = |(name, database): (&String, &Database)| {
            let obstacle = database.obstacle.as_ref().filter(|_| !database.is_gone()).map(|(_, cause)| cause);
            let failure = obstacle.or(database.failure.as_ref().map(|(failure, _)| failure))?.clone().at(name);
            Some(if failure.kind == Kind::Retry { Error { kind: Kind::Process, ..failure } } else { failure })
        };
        let mut failures: Vec<Error> = self.databases.iter().filter_map(failure).collect();
        failures.sort_by_key(Error::exit_code);
        let unnamed = failures.split_off(failures.len().min(FAILURES_NAMED));
        let rest = unnamed.first().map(|it| Error::new(it.kind, format!("and {} more databases", unnamed.len())));
        let servers = self.server_problems(listings).into_iter().map(|it| Error { kind: Kind::Process, ..it });
        Error::combine(servers.chain(failures).chain(rest))
    }
}

impl Database {
    fn running(&self) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.is_running)
    }

    fn is_gone(&self) -> bool {
        matches!(self.obstacle, Some((State::Dropped, _)))
    }

    fn may_retry_once(&self) -> bool {
        self.failures < ATTEMPTS_ONCE && self.failure.as_ref().is_some_and(|(failure, _)| failure.kind == Kind::Retry)
    }

    fn stop_for(&mut self, name: &str, obstacle: (State, Error)) {
        self.running().inspect(|attempt| attempt.stop.cancel());
        if self.obstacle.as_ref() != Some(&obstacle) {
            warn!("{name}: {}", obstacle.1);
        }
        (self.obstacle, self.failure, self.failures) = (Some(obstacle), None, 0);
    }

    /// Returns the run with which the caller must start a supervisor, if one is due.
    fn start_if_due(&mut self, purpose: (Arc<Host>, Listed, Option<i64>), whole: &Run) -> Option<Run> {
        (self.obstacle, self.is_reported_gone) = (None, false);
        if let Some(Attempt { purpose: (host, listed, bound_ms), stop, is_running, .. }) = &self.attempt {
            if !Arc::ptr_eq(host, &purpose.0) || (listed, bound_ms) != (&purpose.1, &purpose.2) {
                stop.cancel();
            }
            let is_due = |(_, at): &(Error, Instant)| *at <= Instant::now() && (!whole.once || self.may_retry_once());
            if *is_running || !stop.is_cancelled() && !self.failure.as_ref().is_some_and(is_due) {
                return None;
            }
        }
        // A service goes on showing the failure until the database has started.
        self.failure.take_if(|_| whole.once);
        let (status_store, stop) =
            (Arc::new(StatusStore::new(whole.status_store.service.clone())), whole.shutdown.child_token());
        status_store.status().shard = whole.status_store.status().shard;
        self.attempt =
            Some(Attempt { purpose, status_store: status_store.clone(), stop: stop.clone(), is_running: true });
        Some(Run { once: whole.once, shutdown: stop, status_store })
    }
}

/// What to say of a database that no server lists. `is_complete` is whether every server has answered.
fn absence(name: &str, is_complete: bool) -> (State, Error) {
    if !is_complete {
        return (State::Retrying, Error::process("the database is on none of the servers that answer"));
    }
    let remedy = format!("To delete them, run `tailrace destroy {}`", StreamName::option(name));
    let cause = "the database has been dropped or renamed, or is no longer among `databases`";
    (State::Dropped, Error::process(format!("{cause}. Its rows stay in the target. {remedy}")))
}

fn ambiguous(addresses: &[String]) -> Error {
    Error::process(format!(
        "a database of this name is online at both {}. If they are two databases, give one of the servers a `prefix`. \
         If one is a copy, take it offline",
        addresses.join(" and ")
    ))
}
