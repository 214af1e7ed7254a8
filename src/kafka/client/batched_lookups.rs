//! Looks up many topics in one request, for when the tasks of many tables ask at the same time.
//!
//! A batch never fails. Where it has no answer, the caller asks again for its own topic, so one missing or forbidden
//! topic cannot fail the lookups of the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode::UnknownTopicOrPartition,
};

use super::{
    BackgroundDrop, Logger,
    metadata::{Partition, list_offsets},
};
use crate::{
    kafka::admin::{self, AdminResult, Description},
    service::{Coalescer, blocking},
};

/// A batch waits for further callers, so lookups are batched only while more than this many are under way.
const MOST_UNBATCHED: usize = 8;
/// Short, because a batch with one topic that has no leader takes this long for all its callers.
const TIMEOUT: Duration = Duration::from_secs(2);

pub type MetadataClient = Arc<BackgroundDrop<BaseConsumer<Logger>>>;

#[derive(Default)]
pub struct BatchedLookups {
    /// Each lookup that is under way holds a clone.
    under_way: Arc<()>,
    counts: Coalescer<String, Option<Option<usize>>>,
    beginnings: Coalescer<Vec<Partition>, Option<Vec<i64>>>,
    ends: Coalescer<Vec<Partition>, Option<Vec<i64>>>,
}

/// Counts a lookup as under way, until it is dropped.
pub struct Lookup(Arc<()>);

impl Lookup {
    fn is_one_of_many(&self) -> bool {
        Arc::strong_count(&self.0) - 1 > MOST_UNBATCHED
    }
}

impl BatchedLookups {
    pub fn begin(&self) -> Lookup {
        Lookup(self.under_way.clone())
    }

    /// The topic's partition count, or `Some(None)` if it does not exist.
    pub async fn partition_count(&self, lookup: &Lookup, client: MetadataClient, topic: &str) -> Option<Option<usize>> {
        if !lookup.is_one_of_many() {
            return None;
        }
        let serve = async |topics| Ok(blocking(move || partition_counts(&client, topics)).await);
        self.counts.call(topic.to_owned(), serve).await.ok().flatten()
    }

    /// Resolves [`Offset::Beginning`] or [`Offset::End`] for each partition.
    pub async fn offsets(
        &self,
        lookup: &Lookup,
        client: MetadataClient,
        partitions: &[Partition],
        which: Offset,
    ) -> Option<Vec<i64>> {
        let queue = match which {
            _ if !lookup.is_one_of_many() => return None,
            Offset::Beginning => &self.beginnings,
            Offset::End => &self.ends,
            _ => return None,
        };
        let serve = async |requests| Ok(blocking(move || offsets(&client, requests, which)).await);
        queue.call(partitions.to_vec(), serve).await.ok().flatten()
    }
}

fn partition_counts(client: &MetadataClient, topics: Vec<String>) -> Vec<Option<Option<usize>>> {
    let count = |described: AdminResult<Description>| match described {
        Ok(description) => Some(Some(description.partitions)),
        Err(error) => (error.code == UnknownTopicOrPartition).then_some(None),
    };
    // librdkafka refuses a request that names a topic twice.
    let distinct = Vec::from_iter(BTreeSet::from_iter(topics.iter().cloned()));
    let described = admin::describe_topics(client.client(), &distinct, false, TIMEOUT).unwrap_or_default();
    let counts: BTreeMap<_, _> = distinct.iter().zip(described.into_iter().map(count)).collect();
    topics.iter().map(|topic| *counts.get(topic)?).collect()
}

fn offsets(client: &MetadataClient, requests: Vec<Vec<Partition>>, which: Offset) -> Vec<Option<Vec<i64>>> {
    let distinct = Vec::from_iter(BTreeSet::from_iter(requests.iter().flatten().cloned()));
    let listed = list_offsets(client, &distinct, which, TIMEOUT).unwrap_or_default();
    let found: BTreeMap<_, _> = distinct.iter().zip(listed).collect();
    requests
        .iter()
        .map(|partitions| partitions.iter().map(|partition| found.get(partition).copied()).collect())
        .collect()
}
