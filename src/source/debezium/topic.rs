//! Opens a table's Debezium topic, once in each run of its task.

use std::sync::Arc;

use tracing::{info, warn};

use super::last_changes;
use crate::{
    config::{Debezium, TableOptions},
    format::debezium::{context_headers, table_topic},
    kafka::{provision::ensure_topic, publisher::Destination, tails, topics::Topic},
    model::{
        Error, Result,
        control::Reason,
        cursor::Mode,
        debezium::{Handover, LastChange},
    },
    source::{context::Context, table::Table},
};

/// Creates the topic if it is missing. Asks for a restart of the table if its checkpoint knows nothing of that topic.
pub async fn open(table: &mut Table<'_>) -> Result<()> {
    let context = table.context.clone();
    let Some(config) = context.pipeline.debezium.as_ref().filter(|_| table.task.debezium_topic.is_none()) else {
        return Ok(());
    };
    let (name, cluster) = (table.task.name.clone(), &context.cluster);
    let topic = table_topic(config, &context.label, &name);
    let owner = context.debezium_topics.lock().await.tables.entry(topic.clone()).or_insert(name.clone()).clone();
    if owner != name {
        return Err(Error::table(format!(
            "its Debezium topic would be {topic}, which is that of {owner}. Select only one of the two"
        )));
    }
    let is_known = table.checkpoint.debezium.as_ref().is_some_and(|state| state.topic == topic);
    let mut ends = tails::ends(cluster, &topic).await?;
    if ends.is_empty() {
        if is_known {
            warn!("{name}: its topic {topic} has been deleted. Reloading the table");
            table.task.restart.get_or_insert(Reason::Gap);
        }
        let is_compacted = config.compact && !table.checkpoint.shape.key.is_empty();
        ensure_topic(cluster, &Topic::of_table(topic.clone(), &cluster.config, &table.task.options, is_compacted))
            .await?;
        ends = tails::ends(cluster, &topic).await?;
    }
    if !is_known {
        info!("{name}: publishing to {topic}, in Debezium's format");
        table.task.restart.get_or_insert(Reason::Backfill);
    } else if table.task.restart.is_none() && table.checkpoint.mode == Mode::Cdc && config.flatten.is_none() {
        skip_changes_of_connector(table, &topic, &ends).await?;
    }
    let headers = context_headers(config, context.publisher.run());
    table.task.debezium_topic = Some(Arc::new(Destination { topic, ends, headers, is_exclusive: true }));
    Ok(())
}

/// If the topic has changes beyond the table's position, a connector has run since the last checkpoint.
async fn skip_changes_of_connector(table: &mut Table<'_>, topic: &str, ends: &[i64]) -> Result<()> {
    let (context, position) = (table.context.clone(), table.checkpoint.cdc().position);
    let turn = context.limits.streams.acquire().await;
    let found = last_changes::read(&context, &[(topic, ends)]).await?.remove(0).changes;
    drop(turn);
    let head = context.cdc_poller.progress().head_lsn();
    let state = table.checkpoint.debezium.as_mut().expect("the topic is known");
    let ahead = |(partition, found): (usize, Option<(i64, LastChange)>)| {
        let (offset, last) = found?;
        let is_ahead = last.commit_lsn > position.from || last.commit_lsn == position.from && position.after.is_none();
        // A position beyond the head belongs to a history that a restore has undone.
        let is_current = offset >= state.reloaded_at.get(partition).copied().unwrap_or(0) && last.commit_lsn <= head;
        (is_ahead && is_current).then_some(last)
    };
    let ahead: Vec<Option<LastChange>> = found.into_iter().enumerate().map(ahead).collect();
    if ahead.iter().any(Option::is_some) {
        last_changes::require_silence(&context, &[(topic, ends)]).await?;
        let handover = state.handover.get_or_insert_with(|| Handover::new(Vec::new(), None));
        handover.extend(ahead);
    }
    Ok(())
}

/// Opens one of the topics that all tables share. A new one gets a single partition, which keeps its records in order.
pub(super) async fn shared(
    context: &Context,
    config: &Debezium,
    topic: String,
    has_headers: bool,
) -> Result<Arc<Destination>> {
    let spec = Topic {
        partitions: 1,
        ..Topic::of_table(topic.clone(), &context.cluster.config, &TableOptions::default(), false)
    };
    ensure_topic(&context.cluster, &spec).await?;
    let headers = if has_headers { context_headers(config, context.publisher.run()) } else { Vec::new() };
    Ok(Arc::new(Destination {
        ends: tails::ends(&context.cluster, &topic).await?,
        topic,
        headers,
        is_exclusive: false,
    }))
}
