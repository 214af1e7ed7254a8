//! Partition counts and offsets, looked up through any consumer. These calls block.

use std::time::Duration;

use rdkafka::{
    Offset, TopicPartitionList,
    bindings::rd_kafka_position,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    topic_partition_list::TopicPartitionListElem,
};

use super::Logger;

/// A topic's name and a partition number.
pub type Partition = (String, i32);

/// The first `count` partitions of a topic.
pub fn partitions_of(topic: &str, count: usize) -> Vec<Partition> {
    (0..count as i32).map(|partition| (topic.to_owned(), partition)).collect()
}

/// Returns `None` only if the broker says that the topic does not exist.
pub fn count_partitions(
    consumer: &BaseConsumer<Logger>,
    topic: &str,
    timeout: Duration,
) -> Result<Option<usize>, KafkaError> {
    let metadata = consumer.fetch_metadata(Some(topic), timeout)?;
    let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::BadMessage))?;
    match topic.error().map(RDKafkaErrorCode::from) {
        None => Ok(Some(topic.partitions().len())),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

/// Fills in the consumer's position in each partition. The crate's `position` asks for all assigned partitions, and
/// librdkafka searches its list of topics for each one.
pub fn positions(consumer: &BaseConsumer<Logger>, partitions: &mut TopicPartitionList) -> Result<(), KafkaError> {
    // SAFETY: the client and the list are alive, and nothing else has access to the list during the call.
    match unsafe { rd_kafka_position(consumer.client().native_ptr(), partitions.ptr()) }.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::MetadataFetch(code)),
    }
}

/// Resolves [`Offset::Beginning`] or [`Offset::End`] for each partition.
///
/// The end depends on the consumer's isolation level. It is the high watermark under `read_uncommitted`, and the last
/// stable offset under `read_committed`.
pub fn list_offsets(
    consumer: &BaseConsumer<Logger>,
    partitions: &[Partition],
    which: Offset,
    timeout: Duration,
) -> Result<Vec<i64>, KafkaError> {
    let mut wanted = TopicPartitionList::new();
    for (topic, partition) in partitions {
        wanted.add_partition_offset(topic, *partition, which)?;
    }
    let found = consumer.offsets_for_times(wanted, timeout)?;
    let offset = |entry: &TopicPartitionListElem<'_>| match (entry.error()?, entry.offset()) {
        ((), Offset::Offset(offset)) => Ok(offset),
        _ => Err(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable)),
    };
    found.elements().iter().map(offset).collect()
}
