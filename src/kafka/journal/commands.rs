//! The commands topic, which carries requests to the services, and what each process records about itself.

use std::sync::Arc;

use super::{
    follower::{Journal, Metadata, follow_from},
    summary,
};
use crate::{
    kafka::{Cluster, Record, provision::ensure_topic, reader::Until},
    model::{
        Databases, Error, Result, TableName,
        command::{Command, Commands, Request},
        read_stored,
    },
};

/// Follows the commands topic.
pub async fn commands(cluster: &Arc<Cluster>) -> Result<Journal<Commands>> {
    let decode = |Metadata { offset, timestamp_ms }, json: &[u8]| {
        Ok((offset, timestamp_ms, read_stored("a command", json).map_err(Error::table)?))
    };
    let topic = cluster.topics.commands();
    let start = summary::load(cluster, &topic.name);
    follow_from(cluster, &topic, start, Until::HighWatermark, decode, Commands::add, |_, _| {}).await
}

/// Appends a request that concerns one table.
pub async fn send_command(cluster: &Cluster, table: &TableName, request: Request) -> Result<()> {
    send_narrowed(cluster, &Command::new(table.clone(), Databases::default(), request)).await
}

/// Appends a command, which may concern only some of the pipeline's databases.
pub async fn send_narrowed(cluster: &Cluster, command: &Command) -> Result<()> {
    send_commands(cluster, std::slice::from_ref(command)).await
}

pub async fn send_commands(cluster: &Cluster, commands: &[Command]) -> Result<()> {
    let topic = cluster.topics.commands();
    ensure_topic(cluster, &topic).await?;
    let record = |command: &Command| {
        let value = serde_json::to_vec(command).expect("a command is JSON");
        Record { topic: topic.name.clone(), key: command.table.to_string(), value }
    };
    cluster.send(&Vec::from_iter(commands.iter().map(record))).await
}

/// Appends a request that concerns a whole service. An error that would otherwise stop one table ends the process.
pub async fn send_service_command(cluster: &Cluster, request: Request) -> Result<()> {
    send_service_command_for(cluster, Databases::default(), request).await
}

/// The same, for only some of the pipeline's databases.
pub async fn send_service_command_for(cluster: &Cluster, databases: Databases, request: Request) -> Result<()> {
    send_narrowed(cluster, &Command::new(TableName::new("", ""), databases, request))
        .await
        .map_err(Error::for_whole_process)
}
