//! Keeps asking each server which databases it has.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};
use tracing::warn;

use crate::{
    config,
    kafka::journal::Journal,
    model::{Error, Kind, Result, command::Commands, tenant::MAX_DATABASES},
    source::limits::Limits,
    sqlserver::{
        Server,
        clock::Clock,
        instance::{Instance, Listed},
    },
};

const LIST_EVERY: Duration = Duration::from_secs(3);

/// A server that has answered, with what its databases share.
pub struct Host {
    pub instance: Instance,
    pub clock: Arc<Clock>,
    pub limits: Limits,
}

/// What is known of one server.
#[derive(Clone, Default)]
pub struct ServerListing {
    /// `None` until the server has answered. It changes if another server comes to answer at that address.
    pub host: Option<Arc<Host>>,
    /// As of the last listing that succeeded.
    pub databases: Arc<[Listed]>,
    /// The labels of the databases that the server has had, and is not known to have lost.
    pub expected: Arc<BTreeSet<String>>,
    /// That listing began after the commands below this offset were sent.
    pub after: i64,
    /// Why the last attempt failed.
    pub failure: Option<Error>,
}

impl ServerListing {
    /// `limits` are those of the first server, whose limit on the rate of snapshots applies to all.
    pub async fn refresh(&mut self, config: &config::Source, limits: &Limits, after: i64) {
        let failure = self.list(config, limits, after).await.err();
        if let Some(failure) = failure.as_ref().filter(|_| failure != self.failure) {
            warn!("cannot list the databases: {failure}");
        }
        self.failure = failure;
    }

    async fn list(&mut self, config: &config::Source, limits: &Limits, after: i64) -> Result<()> {
        let host = match self.host.clone().filter(|host| host.instance.master.ensure_same_database().is_ok()) {
            Some(host) => host,
            None => {
                let master = Server::new(config)?.with_short_lock_timeout().with_bounded_row_memory();
                let instance = Instance::connect(config.clone(), master).await?;
                let clock = Clock::new(&instance.master, config.time_zone.as_deref()).await?.into();
                Arc::new(Host {
                    instance,
                    clock,
                    limits: Limits { rate_limiter: limits.rate_limiter.clone(), ..Limits::new(config) },
                })
            }
        };
        let databases = host.instance.list(&self.expected).await?;
        if databases.len() > MAX_DATABASES {
            return Err(too_many(databases.len()));
        }
        self.expected = Arc::new(databases.iter().map(|listed| listed.label.clone()).collect());
        (self.host, self.databases, self.after) = (Some(host), databases.into(), after);
        Ok(())
    }

    /// Whether the server is known to lack any database that it has not listed.
    pub fn is_complete(&self) -> bool {
        self.host.is_some() && self.failure.is_none()
    }
}

pub fn too_many(count: usize) -> Error {
    let problem = format!("{count} databases match, and one pipeline reads at most {MAX_DATABASES}");
    Error::new(Kind::Process, format!("{problem}. Divide them among several pipelines"))
}

/// Refreshes the listing at `index` every few seconds, and after each command, until the future is dropped.
pub async fn keep_listing(
    (index, config): (usize, config::Source),
    limits: Arc<Limits>,
    mut commands: Journal<Commands>,
    listings: watch::Sender<Vec<ServerListing>>,
) {
    loop {
        let Ok(after) = commands.with(Commands::next_offset) else { return };
        let mut listing = listings.borrow()[index].clone();
        listing.refresh(&config, &limits, after).await;
        listings.send_modify(|listings| listings[index] = listing);
        let _ = timeout(LIST_EVERY, commands.changed()).await;
    }
}
