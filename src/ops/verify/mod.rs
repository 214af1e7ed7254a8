//! `tailrace verify`: compares the target with the source, row by row, while both keep changing.
//!
//! # Why the verdict holds on a table that is being written
//!
//! The two databases share no snapshot, and the target always lags. So a first pass, which reads each side once and
//! sums row hashes by key (`key_diff`), cannot tell a lost change from one that is still in flight. It only yields
//! *candidate* keys. A key that is not a candidate had the same row on both sides when each was read, short of a
//! 64-bit hash collision.
//!
//! Each candidate is then decided by the order of events, with no clock (`recheck`):
//!
//! 1. Note the end offsets of the table's topic.
//! 2. Read the key's row from the source.
//! 3. Send the source a catch-up request. Once a checkpoint acknowledges it, every change that had committed by step
//!    2 is in Kafka. Wait until the sink has loaded the topic up to that checkpoint (`catch_up`).
//! 4. Read the key's row from the target, in the session that saw the sink's progress.
//!
//! The target is now at least as new as step 2, and any newer change has its event after the offsets of step 1. A
//! correct target therefore holds the row of step 2, or the row of the key's last loaded event, or that of a later
//! event (`events`). Anything else is a real difference, however often the row changes. If the target matches an
//! event, `verify` still wants to see a row that it read from the source itself, in the target or in an event,
//! because the event could carry a corrupted value.
//!
//! # Where the argument is weaker
//!
//! - Only CDC publishes every version of a row, and a reload removes rows without an event. A key that the events
//!   cannot decide goes through another round. If it is still undecided after the last one, it is reported as `busy`
//!   if it was written meanwhile, and as different if it was not.
//! - If the source or the sink is not running, step 3 cannot finish. The differences are then reported with a note
//!   that some may still be in flight.
//! - A table with no key is compared as a multiset: the hash of the whole row serves as its key.

mod candidates;
mod catch_up;
mod compared_table;
mod context;
mod counts;
mod databases;
mod events;
mod key_diff;
mod recheck;
mod report;
mod selection;
mod source_reader;
mod table;
mod tables;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;

use self::{context::Context, tables::compare};
pub use self::{context::Options, report::Report};
use super::{databases::require_many, progress, table_argument};
use crate::{
    config::Pipeline,
    format::registry::Registry,
    kafka::{Cluster, journal, reader::Until},
    model::{Error, Pattern, Result},
    service::StatusStore,
    source::{binding, limits::RateLimiter},
    sqlserver::{Server, catalog},
    targets::SessionPool,
};

/// The default for `--wait` is this plus the sink's `flush_interval`.
const DEFAULT_WAIT: Duration = Duration::from_secs(600);

/// Compares the tables that `pattern` selects, or all of them. A table that cannot be compared is recorded in the
/// report, and the others go on.
pub async fn verify(pipeline: &Pipeline, pattern: Option<&Pattern>, options: Options) -> Result<Report> {
    let (started, config, sink) = (Instant::now(), pipeline.source()?.clone(), pipeline.sink()?);
    require_many(&options.databases, config.has_many_databases())?;
    let (cluster, registry) = (Cluster::new(pipeline)?, Arc::new(Registry::new(pipeline.registry.as_ref())?));
    let (server, pool) = (Arc::new(Server::new(&config)?), Arc::new(SessionPool::new(&pipeline.name, sink)?));
    if cluster.partition_count(&cluster.topics.checkpoints().name).await?.is_none() {
        return Err(Error::process(
            "the source of this pipeline has never run, so there is nothing to compare. Start `tailrace run`",
        ));
    }
    let (checkpoints, control) = tokio::try_join!(
        journal::checkpoints(&cluster),
        journal::control(&cluster, &registry, Until::LastStableOffset)
    )?;
    let context = Arc::new(Context {
        wait: options.wait.unwrap_or(DEFAULT_WAIT + sink.flush_interval),
        status_store: Arc::new(StatusStore::new("verify".to_owned())),
        rate_limiter: Arc::new(RateLimiter::new(&config)),
        database: None,
        options,
        config,
        server,
        cluster,
        pool,
        checkpoints,
        control,
        started,
    });
    let _progress = progress::show(context.status_store.clone(), "comparison");
    let report = match pipeline.has_many_databases() {
        true => databases::verify_each(pipeline, pattern, &context).await,
        false => verify_one(pipeline, pattern, &context).await,
    };
    context.pool.close().await;
    report
}

async fn verify_one(pipeline: &Pipeline, pattern: Option<&Pattern>, context: &Arc<Context>) -> Result<Report> {
    context.server.join_replica(context.checkpoints.with(|published| binding::replica(&published.tables))?).await?;
    let (listing, loaded) = tokio::try_join!(catalog::list(&context.server), selection::loaded(pipeline, context))?;
    let mut tables = selection::of_database(pipeline, context, &listing, loaded);
    if let Some(pattern) = pattern {
        let chosen = table_argument::select(pattern, &tables.keys().cloned().collect())?;
        tables.retain(|table, _| chosen.contains(table));
    }
    let permits = Arc::new(Semaphore::new(context.config.max_concurrent_tables as usize));
    Ok(Report::new(compare(context, tables, BTreeMap::new(), &permits).await))
}
