//! Reaches the servers when the source starts, and checks that they are the pipeline's own.

use std::sync::Arc;

use futures_util::future::join_all;

use super::listing::ServerListing;
use crate::{
    config::Pipeline,
    kafka::checkpoints::Checkpoints,
    model::{Error, Result, binding::tenant_service, command::Commands},
    source::{binding::SourceDatabase, limits::Limits},
};

/// The servers, as first listed.
pub struct Servers {
    pub(super) listings: Vec<ServerListing>,
    pub(super) limits: Arc<Limits>,
}

impl Servers {
    /// Fails only if no server answers.
    pub async fn connect(pipeline: &Pipeline) -> Result<Servers> {
        let (source, limits) = (pipeline.source()?, Arc::new(Limits::new(pipeline.source()?)));
        let list = async |config| {
            let mut listing = ServerListing::default();
            listing.refresh(&config, &limits, 0).await;
            listing
        };
        let listings = join_all(source.by_server().into_iter().map(list)).await;
        match listings.iter().any(ServerListing::is_complete) {
            true => Ok(Servers { listings, limits }),
            false => Err(listings[0].failure.clone().expect("a listing is incomplete for a reason")),
        }
    }

    /// Fails if the file names none of the servers that the pipeline has read, and its databases are not the same ones
    /// at new addresses. A copy of the file that names a staging server would otherwise take over the tables.
    pub async fn require_own(&self, pipeline: &Pipeline, commands: &Commands, stored: &Checkpoints) -> Result<()> {
        let hosts = || self.listings.iter().filter_map(|listing| Some((listing.host.as_ref()?, &listing.databases)));
        let addresses: Vec<String> = hosts().map(|(host, _)| host.instance.address()).collect();
        let mut known = stored.tenants().map(|checkpoint| checkpoint.binding.identity.address).peekable();
        if known.peek().is_none() || known.any(|address| addresses.contains(&address)) {
            return Ok(());
        }
        for (host, databases) in hosts() {
            for listed in databases.iter().filter(|listed| listed.obstacle.is_none()) {
                let own = stored.of_tenant(&listed.label).tables;
                let recorded = commands.binding(&tenant_service(&listed.label)).cloned();
                if !own.is_empty() || recorded.is_some() {
                    let found = SourceDatabase::of_tenant(&host.instance, listed).await?;
                    return found.check_binding(&pipeline.name, recorded, &own).await?.require().map(drop);
                }
            }
        }
        match self.listings.iter().find_map(|listing| listing.failure.clone()) {
            Some(outage) => Err(outage),
            None => Err(Error::process(format!(
                "the pipeline `{}` has read none of the databases at {}. If the change is intended, run `tailrace \
                 rebind`. If not, correct [source], or give this pipeline another name",
                pipeline.name,
                addresses.join(", ")
            ))),
        }
    }
}
