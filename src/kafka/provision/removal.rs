//! Lists and deletes a pipeline's topics and groups, for `tailrace destroy`, and records for `tailrace erase`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    admin::AdminOptions,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
};

use crate::{
    kafka::{Cluster, client::TIMEOUT},
    model::Result,
};

/// A deletion takes time. A group keeps a killed member until its session times out, and brokers learn of a deleted
/// topic one by one.
const DELETION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Lists the topics whose names begin with the pipeline's name and a dot. Some may belong to another producer that
/// uses the same prefix.
pub async fn list_topics(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let prefix = format!("{}.", cluster.topics.pipeline);
    cluster
        .look_up("list its topics", move |client| {
            let metadata = client.fetch_metadata(None, TIMEOUT)?;
            let names = metadata.topics().iter().map(|topic| topic.name());
            Ok(names.filter(|name| name.starts_with(&prefix)).map(str::to_owned).collect())
        })
        .await
}

/// Lists the pipeline's consumer groups, including those of all its sinks.
pub async fn list_groups(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let (named, of_sinks) =
        ([cluster.topics.source_members(), cluster.topics.reader_group()], cluster.topics.sink_group(""));
    cluster
        .look_up("list its groups", move |client| {
            let list = client.fetch_group_list(None, TIMEOUT)?;
            let names = list.groups().iter().map(|group| group.name().to_owned());
            Ok(names.filter(|name| named.contains(name) || name.starts_with(&of_sinks)).collect())
        })
        .await
}

/// Deletes the records below these offsets, by partition.
pub async fn delete_records(cluster: &Cluster, topic: &str, ends: &BTreeMap<usize, i64>) -> Result<()> {
    let failed = |error: KafkaError| cluster.failure(&format!("delete records of {topic}"), &error);
    let mut offsets = TopicPartitionList::new();
    for (partition, end) in ends {
        offsets.add_partition_offset(topic, *partition as i32, Offset::Offset(*end)).map_err(failed)?;
    }
    let outcome = cluster.admin_client().await?.delete_records(&offsets, &options()).await.map_err(failed)?;
    outcome.elements().iter().try_for_each(|partition| partition.error()).map_err(failed)
}

/// Waits until the brokers no longer list the topics, so that they can be created again.
pub async fn delete_topics(cluster: &Cluster, topics: &[String]) -> Result<()> {
    if topics.is_empty() {
        return Ok(());
    }
    let names: Vec<&str> = topics.iter().map(String::as_str).collect();
    let results = cluster.admin_client().await?.delete_topics(&names, &options()).await;
    for (topic, code) in
        results.map_err(|error| cluster.failure("delete topics", &error))?.into_iter().flat_map(Result::err)
    {
        if code != RDKafkaErrorCode::UnknownTopicOrPartition {
            return Err(cluster.failure(&format!("delete the topic {topic}"), &KafkaError::AdminOp(code)));
        }
    }
    let deadline = Instant::now() + DELETION_TIMEOUT;
    while let Some(topic) = list_topics(cluster).await?.iter().find(|topic| topics.contains(topic)) {
        if Instant::now() > deadline {
            let late = KafkaError::AdminOp(RDKafkaErrorCode::RequestTimedOut);
            return Err(cluster.failure(&format!("delete the topic {topic}"), &late));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

pub async fn delete_group(cluster: &Cluster, group: &str) -> Result<()> {
    let deadline = Instant::now() + DELETION_TIMEOUT;
    let failed = |error| cluster.failure(&format!("delete the group {group}"), &error);
    loop {
        match cluster.admin_client().await?.delete_groups(&[group], &options()).await.map_err(failed)?.pop() {
            Some(Err((_, RDKafkaErrorCode::NonEmptyGroup))) if Instant::now() < deadline => {
                tokio::time::sleep(5 * POLL_INTERVAL).await
            }
            Some(Err((_, code))) if code != RDKafkaErrorCode::GroupIdNotFound => {
                return Err(failed(KafkaError::AdminOp(code)));
            }
            _ => return Ok(()),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(DELETION_TIMEOUT + TIMEOUT)).operation_timeout(Some(DELETION_TIMEOUT))
}
