//! Reads the last records of topics that another producer has written, and notices if it still writes.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use rdkafka::{Message, Offset};

use super::{
    Cluster,
    client::metadata::{Partition, partitions_of},
    reader::{Reader, Until},
};
use crate::{
    model::{Error, Result},
    service::blocking,
};

/// A delete and its tombstone.
const KEPT: usize = 2;
/// Bounds a reader's cost. It decompresses the last batch of all its partitions at once.
const PARTITIONS_PER_READER: usize = 192;

pub struct TailRecord {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// A partition's last committed records, oldest first.
pub type Tail = VecDeque<TailRecord>;

/// The end offsets of a topic, or none if it does not exist.
pub async fn ends(cluster: &Cluster, topic: &str) -> Result<Vec<i64>> {
    let partitions = cluster.partition_count(topic).await?.unwrap_or(0);
    cluster.offsets(topic, partitions, Offset::End).await
}

/// For each of the topics, given with their end offsets, the tail of each partition.
pub async fn read(cluster: &Arc<Cluster>, topics: &[(&str, &[i64])]) -> Result<Vec<Vec<Tail>>> {
    let with_ends = topics.iter().flat_map(|(topic, ends)| partitions_of(topic, ends.len()).into_iter().zip(*ends));
    let all: Vec<(Partition, i64)> = with_ends.map(|(partition, end)| (partition, *end)).collect();
    let mut tails = Vec::with_capacity(all.len());
    for some in all.chunks(PARTITIONS_PER_READER) {
        tails.extend(read_partitions(cluster, some).await?);
    }
    let mut tails = tails.into_iter();
    Ok(topics.iter().map(|(_, ends)| tails.by_ref().take(ends.len()).collect()).collect())
}

async fn read_partitions(cluster: &Arc<Cluster>, all: &[(Partition, i64)]) -> Result<Vec<Tail>> {
    let (subject, mut tails) = (&all[0].0.0, Vec::from_iter(all.iter().map(|_| Tail::new())));
    let firsts = cluster.offsets_in(subject, all.iter().map(|it| it.0.clone()).collect(), Offset::Beginning).await?;
    // The last offsets may be markers or aborted records, so a partition is read from further back until it has enough.
    let (mut unread, mut distance) = (Vec::from_iter((0..all.len()).filter(|at| firsts[*at] < all[*at].1)), 8);
    while !unread.is_empty() {
        let start = |at: usize| (all[at].1 - distance).max(firsts[at]);
        let (partitions, starts): (Vec<_>, _) = unread.iter().map(|at| (all[*at].0.clone(), start(*at))).unzip();
        let reader = Reader::open_in(cluster, subject, partitions.clone(), starts, Until::HighWatermark).await?;
        let found = blocking(move || last_records(&reader, &partitions)).await?;
        unread.iter().zip(found).for_each(|(at, tail)| tails[*at] = tail);
        unread.retain(|at| tails[*at].len() < KEPT && start(*at) > firsts[*at]);
        distance *= 32;
    }
    Ok(tails)
}

fn last_records(reader: &Reader, partitions: &[Partition]) -> Result<Vec<Tail>> {
    let mut tails = Vec::from_iter(partitions.iter().map(|_| Tail::new()));
    reader.catch_up(|message| {
        let at = partitions.iter().position(|(topic, index)| *index == message.partition() && topic == message.topic());
        let tail = &mut tails[at.expect("only these partitions are read")];
        let (key, value) = (message.key().map(Vec::from), message.payload().map(Vec::from));
        tail.push_back(TailRecord {
            offset: message.offset(),
            timestamp_ms: message.timestamp().to_millis(),
            key,
            value,
        });
        tail.drain(..tail.len().saturating_sub(KEPT));
        Ok(())
    })?;
    Ok(tails)
}

/// Whether any of these offsets holds a record with a value, committed or not.
pub(super) async fn has_value_in(cluster: &Arc<Cluster>, partition: Partition, offsets: Range<i64>) -> Result<bool> {
    let (topic, partitions) = (partition.0.clone(), vec![partition]);
    let first = cluster.offsets_in(&topic, partitions.clone(), Offset::Beginning).await?[0];
    let mut reader =
        Reader::open_in(cluster, &topic, partitions, vec![first.max(offsets.start)], Until::UncommittedEnd).await?;
    reader.ends[0] = offsets.end;
    let mut is_found = false;
    blocking(move || {
        let read = reader.read_while(|message| {
            is_found = offsets.contains(&message.offset()) && message.payload().is_some();
            Ok(!is_found && message.offset() < offsets.end)
        });
        read.map(|()| is_found)
    })
    .await
}

pub fn another_writer(topic: &str) -> Error {
    Error::process(format!(
        "another producer is writing to {topic}, probably the Debezium connector. Stop the connector, and start \
         Tailrace again. It will go on from where the connector has left the topics"
    ))
}
