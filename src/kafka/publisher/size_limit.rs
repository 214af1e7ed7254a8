//! Handles topics whose `max.message.bytes` is lower than `max_event_mb`.
//!
//! A broker measures a batch after compression, so only its rejection shows that a batch is too large. The source then
//! reads the topic's limit and recovers. From then on it keeps its batches within that limit. It also checks each event
//! while encoding it, so that it can name the row when it stops the table.

use std::{collections::HashMap, fmt, sync::MutexGuard};

use rdkafka::consumer::Consumer;

use crate::kafka::{
    Cluster,
    admin::{self, Resource},
    client::TIMEOUT,
    provision::settings,
    topics::max_batch_bytes,
};

/// librdkafka's default `batch.size`.
const BATCH_BYTES: usize = 1_000_000;

/// The size of the largest event that a table may publish. It displays as a description of that limit.
pub struct EventLimit {
    pub bytes: usize,
    pub remedy: String,
    name: String,
}

impl fmt::Display for EventLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl EventLimit {
    pub fn of(cluster: &Cluster, topic: &str) -> EventLimit {
        let bytes = cluster.config.max_event_bytes();
        match known_limits(cluster).get(topic).filter(|limit| usable_bytes(**limit) < bytes) {
            Some(limit) => EventLimit {
                bytes: usable_bytes(*limit),
                name: format!("the {limit} bytes that the topic {topic} accepts"),
                remedy: format!(
                    "raise that limit, if the cluster allows it. {}, and restart",
                    how_to_raise(cluster, topic)
                ),
            },
            None => EventLimit {
                bytes,
                name: format!("the limit of {} MiB", bytes >> 20),
                remedy: "raise max_event_mb under [kafka]".to_owned(),
            },
        }
    }
}

/// Tells the user how to raise a topic's limit to what the pipeline file needs.
pub(super) fn how_to_raise(cluster: &Cluster, topic: &str) -> String {
    settings::alter_command(topic, &format!("max.message.bytes={}", max_batch_bytes(&cluster.config)))
}

/// The producer's `batch.size`, which `[kafka.properties]` may set. It must fit the smallest limit that is known.
pub(super) fn batch_bytes(cluster: &Cluster) -> usize {
    let chosen = cluster.config.properties.get("batch.size").and_then(|size| size.expose().parse().ok());
    known_limits(cluster).values().map(|limit| usable_bytes(*limit)).fold(chosen.unwrap_or(BATCH_BYTES), usize::min)
}

/// Reads the limit of a topic that has rejected a batch. Returns whether the limit was unknown or has changed, in
/// which case a retry can succeed. Blocks.
pub(super) fn learn(cluster: &Cluster, topic: &str) -> bool {
    let found = admin::single(admin::describe_settings(
        cluster.metadata_client().client(),
        Resource::Topic,
        &[topic.into()],
        TIMEOUT,
    ));
    let limit = found.ok().and_then(|settings| settings.get("max.message.bytes")?.parse().ok());
    limit.is_some_and(|limit| known_limits(cluster).insert(topic.to_owned(), limit) != Some(limit))
}

fn known_limits(cluster: &Cluster) -> MutexGuard<'_, HashMap<String, usize>> {
    cluster.message_limits.lock().expect("no panic while the limits are locked")
}

/// How many bytes of records fit within a limit. It allows for the batch's header, and for compression making random
/// bytes slightly longer.
fn usable_bytes(limit: usize) -> usize {
    limit.saturating_sub(128 + limit / 1024).max(1)
}
