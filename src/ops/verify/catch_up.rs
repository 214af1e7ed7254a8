//! Waits until the target holds everything that SQL Server had committed when the wait began.
//!
//! The source is sent a catch-up request through the commands topic. The checkpoint that acknowledges the request
//! gives the topic's end offsets, and the sink's state in the target shows when those have been loaded.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use tracing::info;

use super::compared_table::ComparedTable;
use crate::{
    kafka::{journal, provision},
    model::{
        Databases, Error, Result,
        checkpoint::Checkpoint,
        command::{Command, Request},
        cursor::{Cursor, Mode},
    },
    ops::status,
    targets::reading::Reading,
};

/// A service that was started together with `verify` needs this long to publish its first status.
const STARTUP_GRACE: Duration = Duration::from_secs(3);
/// A repair waits this long for a service that is down, which covers a restart or the gap between two `--once` runs.
const RESTART_GRACE: Duration = Duration::from_secs(30);
const STATUS_EVERY: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// The outcome of [`wait`].
pub struct CaughtUp<'a> {
    /// The target session that saw the sink's progress. Rows read through it are at least that new.
    pub reading: Reading<'a>,
    /// Unless there is an obstacle, the target holds every event below these offsets.
    pub ends: Vec<i64>,
    /// Why the wait was cut short, such as a sink that is not running. Changes may then still be in flight.
    pub obstacle: Option<String>,
}

/// The end offsets of a table's topic at one moment.
#[derive(Clone)]
pub struct TopicEnd {
    pub topic: String,
    pub offsets: Vec<i64>,
    /// The epoch of the last checkpoint seen. It may be older than the offsets, but is never newer.
    pub epoch: i32,
}

pub async fn topic_end(compared: &ComparedTable) -> Result<TopicEnd> {
    let Checkpoint { topic, ends, epoch, .. } = compared.context.topic_checkpoint(compared.name())?;
    let offsets = compared.context.cluster.offsets(&topic, ends.len(), Offset::End).await?;
    Ok(TopicEnd { topic, offsets, epoch })
}

/// Sends `requests` (repairs or a reload) to the source, then waits until their events and all earlier commits are in
/// the target. Fails if that takes longer than `--wait`.
pub async fn wait(compared: &ComparedTable, requests: Vec<Request>) -> Result<CaughtUp<'_>> {
    let (context, table) = (&compared.context, compared.name());
    let awaits_refresh = requests.is_empty() && context.checkpoint(table)?.mode == Mode::FullRefresh;
    let may_start_until =
        if requests.is_empty() { context.started + STARTUP_GRACE } else { Instant::now() + RESTART_GRACE };
    let mut waiter = Waiter { compared, since: Instant::now(), may_start_until, status_read_at: None };
    let command = send_requests(compared, requests).await?;
    let mut obstacle = waiter.for_source(|now| now.next_command >= command).await?;
    if awaits_refresh && obstacle.is_none() {
        // A catch-up request does not start a full refresh, so wait for the next scheduled one. The start and the
        // end of a refresh each begin an epoch.
        let epoch = context.checkpoint(table)?.epoch + 2;
        obstacle = match compared.options.interval.is_some_and(|interval| interval < context.wait / 2) {
            true => waiter.for_source(|now| now.epoch >= epoch).await?,
            false => Some("its next refresh is too far off to wait for".to_owned()),
        };
    }
    if let (None, Cursor::Cdc(answered)) = (&obstacle, context.checkpoint(table)?.cursor) {
        // In a table with no key, a row that changed during a snapshot has the wrong number of copies until the
        // source has recounted it.
        let is_miscounted = |now: &Checkpoint| matches!(&now.cursor, Cursor::Cdc(now) if now.recount_from.is_some_and(|from| from < answered.position.from));
        obstacle = waiter.for_source(|now| !is_miscounted(now)).await?;
    }

    if context.database.is_some() {
        // The topic's checkpoint commits with the database's, but may be read a moment later.
        context.checkpoints.catch_up().await?;
    }
    let published = context.topic_checkpoint(table)?;
    let (mut reading, sink) = (Reading::open(&context.pool).await?, format!("sink {}", compared.state.sink));
    let mut unfinished = None;
    waiter.status_read_at = None;
    loop {
        let state = reading.state(&compared.state.target).await?;
        if state.shape != compared.state.shape {
            return Err(Error::table("its columns changed while it was compared. Run `verify` again"));
        }
        let loaded = state.offsets.iter().zip(&published.ends).all(|(offset, end)| offset >= end)
            && state
                .tenants
                .iter()
                .zip(&context.database)
                .all(|(it, database)| it.has_loaded(database, &published.ends, published.epoch));
        if loaded && state.stream == published.stream && state.epoch >= published.epoch {
            // The sink may have skipped the awaited refresh for a later one that it is still loading. In that case,
            // wait for one more epoch, which ends the later refresh.
            let is_refreshing = state.mode == Mode::FullRefresh && state.snapshot_from.is_some();
            if !is_refreshing || *unfinished.get_or_insert(state.epoch) < state.epoch {
                break;
            }
        }
        if let Some(stopped) = waiter.pause(&sink, waiter.since.elapsed() / 8).await? {
            obstacle.get_or_insert(stopped);
            break;
        }
    }
    Ok(CaughtUp { reading, ends: published.ends, obstacle })
}

/// Sends the requests, followed by a catch-up request. A checkpoint has answered them all once its `next_command`
/// reaches the returned offset.
async fn send_requests(compared: &ComparedTable, requests: Vec<Request>) -> Result<i64> {
    let (cluster, databases) = (&compared.context.cluster, compared.context.database.as_deref().map(Databases::only));
    let command = |request| Command::new(compared.name().clone(), databases.clone().unwrap_or_default(), request);
    for request in requests {
        journal::send_narrowed(cluster, &command(request)).await?;
    }
    // Another process's command may take this offset before ours does. That is harmless: it too was sent after this
    // moment, so the checkpoint that answers it covers the same commits.
    let topic = cluster.topics.commands();
    let offset = cluster.offsets(&topic.name, provision::ensure_topic(cluster, &topic).await?, Offset::End).await?[0];
    journal::send_narrowed(cluster, &command(Request::CatchUp)).await?;
    Ok(offset + 1)
}

struct Waiter<'a> {
    compared: &'a ComparedTable,
    since: Instant,
    /// Until this time, a service that is not running is expected to start, and is no obstacle.
    may_start_until: Instant,
    status_read_at: Option<Instant>,
}

impl Waiter<'_> {
    /// Waits for a checkpoint that has no snapshot in progress and meets `condition`. Returns the obstacle, if one
    /// ends the wait first.
    async fn for_source(&mut self, condition: impl Fn(&Checkpoint) -> bool) -> Result<Option<String>> {
        loop {
            let checkpoint = self.compared.context.checkpoint(self.compared.name())?;
            if checkpoint.snapshot.is_none() && condition(&checkpoint) {
                return Ok(None);
            }
            if let Some(obstacle) = self.pause("source", Duration::ZERO).await? {
                return Ok(Some(obstacle));
            }
        }
    }

    /// Sleeps for about `pause`. Returns an obstacle instead if the service is down or has stopped this table.
    async fn pause(&mut self, service: &str, pause: Duration) -> Result<Option<String>> {
        let (context, table) = (&self.compared.context, self.compared.name());
        if self.status_read_at.is_none() {
            info!("{table}: waiting for the {service}");
        }
        if self.status_read_at.is_none_or(|at| at.elapsed() >= STATUS_EVERY) {
            self.status_read_at = Some(Instant::now());
            if Instant::now() >= self.may_start_until
                && let Some(obstacle) =
                    status::obstacle(&status::read(&context.cluster).await?, service, self.compared.stream_name())
            {
                return Ok(Some(obstacle));
            }
        }
        if self.since.elapsed() > context.wait {
            return Err(Error::table(format!(
                "the {service} has not caught up in {}, so rows in flight cannot be told from differences. See \
                 `tailrace status`, or raise --wait",
                humantime::format_duration(context.wait)
            )));
        }
        tokio::time::sleep(pause.clamp(Duration::from_millis(50), MAX_PAUSE)).await;
        Ok(None)
    }
}
