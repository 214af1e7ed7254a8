//! Creates a table's topic, and checks its settings, its partitions and its last events.

use std::sync::Arc;

use rdkafka::Offset;

use super::schemas::Schemas;
use crate::{
    config::{TableOptions, Write},
    kafka::{
        Cluster, continuity,
        provision::{self, settings},
        publisher::Publisher,
    },
    model::{Error, Result, Shape, TableName, checkpoint::Checkpoint},
};

/// Creates the topic unless it exists. Returns its name and the end offset of each partition.
pub async fn create(
    cluster: &Cluster,
    database: &str,
    table: &TableName,
    options: &TableOptions,
) -> Result<(String, Vec<i64>)> {
    let named = |force_suffix| cluster.topics.data(&cluster.config, database, table, options, force_suffix);
    let (topic, partitions) = match provision::try_ensure_topic(cluster, &named(false)).await? {
        Some(partitions) => (named(false).name, partitions),
        None => (named(true).name, provision::ensure_topic(cluster, &named(true)).await?),
    };
    let ends = cluster.offsets(&topic, partitions, Offset::End).await?;
    Ok((topic, ends))
}

/// Fails if the topic of a table's first checkpoint is another producer's, or is of the wrong kind.
pub async fn check_new(cluster: &Arc<Cluster>, options: &TableOptions, first: &Checkpoint) -> Result<()> {
    if first.ends.iter().any(|end| *end > 0) {
        continuity::refuse_foreign(cluster, &first.topic, &first.table).await?;
    }
    check_compaction(cluster, options, &first.topic, &first.shape).await
}

/// Fails if the topic is compacted although the table needs every event. Only the sink knows its write mode for
/// certain, so it makes this check too.
pub async fn check_compaction(cluster: &Cluster, options: &TableOptions, topic: &str, shape: &Shape) -> Result<()> {
    if shape.key.is_empty() || options.write.is_some_and(|write| write != Write::Merge) {
        settings::check_compaction(cluster, topic, false).await?;
    }
    Ok(())
}

/// Gives the checkpoint any partitions that the topic has gained. Returns whether keys will map to other partitions
/// from now on, which calls for a new epoch. They do so too if the key's schema id, which is part of the hashed bytes,
/// has changed.
pub async fn follow_partitioning(schemas: Schemas<'_>, checkpoint: &mut Checkpoint) -> Result<bool> {
    let (cluster, known) = (schemas.cluster, checkpoint.ends.len());
    let partitions = cluster.partition_count(&checkpoint.topic).await?.unwrap_or(0);
    if partitions > known {
        checkpoint.ends.extend(&cluster.offsets(&checkpoint.topic, partitions, Offset::End).await?[known..]);
    }
    let has_new_key_id = match checkpoint.continuity.key_schema {
        Some(id) => schemas.register(checkpoint).await?.0.key_id() != Some(id),
        None => false,
    };
    Ok(partitions > known || has_new_key_id)
}

/// Describes how the topic has lost events of a table that is being published, if it has.
pub async fn find_loss(
    cluster: &Arc<Cluster>,
    publisher: &Publisher,
    checkpoint: &Checkpoint,
) -> Result<Option<String>> {
    publisher.flush().await?;
    let committed = publisher.committed(&checkpoint.table).filter(|stored| stored.stream == checkpoint.stream);
    let mut stored = committed.unwrap_or_else(|| checkpoint.clone());
    continuity::find_losses(cluster, vec![&mut stored]).await?;
    Ok(stored.continuity.lost)
}

/// The error that stops a table whose topic has lost events.
pub fn stop_for(loss: &str, table: &TableName) -> Error {
    Error::table(format!("{loss}. To reload the table into its topic, {}", table.reload_remedy()))
}
