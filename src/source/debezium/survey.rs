//! Looks at all of a database's Debezium topics before the pipeline first writes to any, and records what it finds.

use futures_util::future::try_join_all;
use tracing::{info, warn};

use super::last_changes;
use crate::{
    config::{Debezium, Pipeline},
    format::debezium::table_topic,
    kafka::{connect::Connector, journal, tails},
    model::{Error, Lsn, Result, TableName, command::Request, debezium::Takeover, hash::stable_hash},
    source::{context::Context, selection},
    sqlserver::{capture, catalog},
};

/// Fails if the pipeline file names the connector, and Kafka Connect says that it runs.
pub async fn refuse_running_connector(pipeline: &Pipeline) -> Result<()> {
    let Some(url) = pipeline.debezium.as_ref().and_then(|it| it.connector_url.as_ref()) else { return Ok(()) };
    match Connector::new(url)?.is_running().await {
        Ok(true) => Err(Error::process(format!(
            "the Debezium connector still runs, and only one of the two may write its topics. Stop it with:\n  \
             curl -X PUT {url}/stop"
        ))),
        Ok(false) => Ok(()),
        Err(failure) => {
            warn!("{failure}. If Kafka Connect is gone for good, remove connector_url under [debezium]");
            Ok(())
        }
    }
}

pub fn table_hash(table: &TableName) -> u32 {
    stable_hash(&table.key())
}

/// The recorded takeover. If there is none yet, this surveys the topics and records it.
pub async fn takeover(context: &Context, config: &Debezium) -> Result<Takeover> {
    let mut topics = context.debezium_topics.lock().await;
    let recorded = || context.commands.with(|all| all.takeover(&config.topic_prefix, &context.label).cloned());
    if let Some(takeover) = recorded()? {
        return Ok(takeover);
    }
    let surveyed = survey(context, config).await;
    topics.has_been_silent = surveyed.is_ok();
    // Another process may have been quicker, in which case the survey has seen that one's records.
    context.commands.catch_up().await?;
    if recorded()?.is_none() {
        let surveyed = surveyed.map_err(Error::for_whole_process)?;
        journal::send_service_command(&context.cluster, Request::TakeOver(surveyed)).await?;
        context.commands.catch_up().await?;
    }
    recorded()?.ok_or_else(|| Error::retry("the commands topic has lost a record"))
}

async fn survey(context: &Context, config: &Debezium) -> Result<Takeover> {
    let listing = catalog::list(&context.server).await?;
    let tables = selection::select_tables(&context.pipeline, &listing, [].into_iter());
    let names: Vec<String> = tables.keys().map(|table| table_topic(config, &context.label, table)).collect();
    let ends = try_join_all(names.iter().map(|topic| tails::ends(&context.cluster, topic))).await?;
    let topics: Vec<(&str, &[i64])> = names.iter().zip(&ends).map(|(name, ends)| (name.as_str(), &ends[..])).collect();
    let has_records = ends.iter().flatten().any(|end| *end > 0);
    if has_records {
        last_changes::require_silence(context, &topics).await?;
    }
    let reached = if config.take_over { last_commit(context, config, &topics, has_records).await? } else { None };
    let mut head = Lsn::ZERO;
    if listing.values().any(|entry| entry.has_cdc) {
        head = capture::head(&context.server, None).await?.0.map_or(Lsn::ZERO, |head| head.lsn);
    }
    match reached {
        Some(reached) if reached > head => {
            return Err(Error::process(format!(
                "the connector has reached LSN {reached}, and {} only {head}, so the connector has read another \
                 database or this one has been restored. Correct [source], or set take_over = false under [debezium] \
                 to start with a snapshot",
                context.label
            )));
        }
        Some(reached) => info!("taking over the topics of {}.{} at LSN {reached}", config.topic_prefix, context.label),
        None => {}
    }
    let resumed_at = config.offset.filter(|_| config.take_over).map(|offset| offset.first_unfinished());
    Ok(Takeover {
        topic_prefix: config.topic_prefix.clone(),
        database: context.label.clone(),
        reached,
        tables: tables.keys().filter(|_| reached.is_some()).map(table_hash).collect(),
        transactions_from: config
            .provide_transaction_metadata
            .then(|| resumed_at.unwrap_or(reached.unwrap_or(head).next())),
    })
}

/// The last commit that the connector has written or stored, if it has finished its snapshot.
async fn last_commit(
    context: &Context,
    config: &Debezium,
    topics: &[(&str, &[i64])],
    has_records: bool,
) -> Result<Option<Lsn>> {
    let found = last_changes::read(context, topics).await?;
    let written = found.iter().flat_map(|end| end.changes.iter().flatten()).map(|(_, last)| last.commit_lsn).max();
    match (config.offset, written) {
        (Some(offset), _) => Ok(written.max(Some(offset.commit_lsn))),
        (None, Some(_)) if !found.iter().any(|end| end.is_past_snapshot) => {
            warn!("the snapshot in the topics of {} is unfinished, so it is made again", config.topic_prefix);
            Ok(None)
        }
        (None, None) if has_records => Err(Error::process(format!(
            "the topics of {} do not show how far the connector has come, because their records are flattened, have \
             expired, or are in another format. Stop the connector, and run `tailrace init --from-debezium URL` or \
             copy its stored offset to `offset` under [debezium]. Or set take_over = false to start with a snapshot",
            config.topic_prefix
        ))),
        (None, written) => Ok(written),
    }
}
