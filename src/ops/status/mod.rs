//! The status topic. Each process publishes its heartbeat and its tables' status there, and `tailrace status` reads
//! them all.

pub(super) mod backlog;
pub(super) mod databases;
mod log_use;
pub(super) mod overview;
pub mod problems;
pub(super) mod report;
mod reporter;
mod text;
pub(super) mod view;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use rdkafka::Offset;
use tracing::warn;

pub use overview::Service;
pub(super) use reporter::Reporter;
pub use text::describe;
pub(super) use view::follow;

use self::{
    backlog::Backlog,
    report::{Report, Reports},
};
use super::stored;
use crate::{
    kafka::{
        Cluster,
        reader::{Reader, Until, tombstone},
    },
    model::{Error, Result, StreamName},
    service::{State, blocking},
};

/// Reads the status topic to its end. It does not create the topic.
pub(super) async fn reports(cluster: &Arc<Cluster>) -> Result<Reports> {
    let Some(reader) =
        Reader::open(cluster, &cluster.topics.status().name, Offset::Beginning, Until::LastStableOffset).await?
    else {
        return Ok(Reports::default());
    };
    blocking(move || {
        let mut reports = Reports::default();
        let read = reader.catch_up(|message| {
            if let Some(key) = tombstone(message) {
                reports.forget(key);
            } else if let Some(report) =
                reader.decode_internal(message, |json| Report::read(json).map_err(Error::table))?
            {
                reports.add(report);
            }
            Ok(())
        });
        read.map(|()| reports)
    })
    .await
}

pub async fn read(cluster: &Arc<Cluster>) -> Result<Vec<Service>> {
    let processes = reports(cluster).await?.processes(Vec::new());
    let mut backlog = Backlog::default();
    if let Err(error) = backlog.refresh(cluster, &processes).await {
        // This login may have rights on the status topic alone.
        warn!("the sinks' lag or retention is left out: {error}");
    }
    Ok(overview::services(&processes, &backlog))
}

/// A source that is not running cannot report a `pause` or a `resume`, so those are taken from the commands topic.
pub async fn follow_pauses(cluster: &Arc<Cluster>, services: &mut [Service]) {
    let mut idle = services.iter_mut().filter(|it| it.side == overview::Side::Source && !it.running).peekable();
    // This login may have rights on the status topic alone.
    let Some(Ok(commands)) = OptionFuture::from(idle.peek().map(|_| stored::commands(cluster))).await else { return };
    for line in idle.flat_map(|service| &mut service.tables) {
        match (line.state, commands.is_paused(&line.name)) {
            (State::Down, true) => line.state = State::Paused,
            (State::Paused, false) => (line.state, line.detail) = (State::Down, None),
            _ => {}
        }
    }
}

/// Why the named service will make no progress on `table`: it is not running, or has stopped the table. `None` if it
/// should make progress.
pub fn obstacle(services: &[Service], name: &str, StreamName { table, database }: StreamName<'_>) -> Option<String> {
    let mut running = services.iter().filter(|service| service.service == name && service.running).peekable();
    let side = name.split(' ').next().unwrap_or(name);
    if running.peek().is_none() {
        return Some(format!("the {side} is not running"));
    }
    let mut own = running.clone().flat_map(|service| &service.databases).filter(|it| Some(&*it.database) == database);
    if own.any(|it| matches!(it.state, State::Stopped | State::Dropped) || it.stopped.contains(table)) {
        return Some(format!("the {side} has stopped this table in this database"));
    }
    let line = running.flat_map(|service| &service.tables).find(|line| line.name == *table)?;
    (matches!(line.state, State::Stopped | State::Suspended | State::Dropped | State::Paused)
        || line.state == State::Blocked && line.detail.is_some())
    .then(|| format!("the {side} has stopped this table"))
}
