//! Reads the commands topic and the control topic once, for commands that must change nothing.
//!
//! Opening a journal creates its topic if that is missing. These functions return an empty result instead.

use std::sync::Arc;

use crate::{
    config::Pipeline,
    format::registry::Registry,
    kafka::{
        Cluster,
        journal::{self, ControlLog},
        reader::Until,
    },
    model::{Result, command::Commands},
};

pub async fn commands(cluster: &Arc<Cluster>) -> Result<Commands> {
    match cluster.partition_count(&cluster.topics.commands().name).await? {
        Some(_) => journal::commands(cluster).await?.with(Commands::clone),
        None => Ok(Commands::default()),
    }
}

pub async fn control(pipeline: &Pipeline, cluster: &Arc<Cluster>) -> Result<ControlLog> {
    if cluster.partition_count(&cluster.topics.control().name).await?.is_none() {
        return Ok(ControlLog::default());
    }
    let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
    journal::control(cluster, &registry, Until::LastStableOffset).await?.with(ControlLog::clone)
}
