//! One pipeline's topics, as another Kafka client sees them.

use std::{collections::HashSet, ops::Index, time::Instant};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    config::FromClientConfig,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{FutureProducer, FutureRecord},
};
use serde_json::Value as Json;

use super::{
    Stack,
    avro::{Decoder, registered},
    block_on, wait_for, wait_until,
    waiting::DEADLINE,
};

pub struct Kafka {
    stack: Stack,
    pipeline: String,
    admin: AdminClient<DefaultClientContext>,
}

/// A message as it is stored. A missing key or value is empty.
#[derive(Clone, Debug)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// A decoded message. Indexing it gives a field of its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub partition: i32,
    pub offset: i64,
    pub key: Json,
    pub value: Json,
}

impl Index<&str> for Event {
    type Output = Json;

    fn index(&self, field: &str) -> &Json {
        &self.value[field]
    }
}

impl Event {
    pub fn op(&self) -> &str {
        self["op"].as_str().unwrap()
    }

    pub fn seq(&self) -> i64 {
        self["source"]["seq"].as_i64().unwrap()
    }

    pub fn epoch(&self) -> i64 {
        self["source"]["epoch"].as_i64().unwrap()
    }

    /// The operation and the values of its last image, such as `u 1|a`.
    pub fn brief(&self) -> String {
        let image = self["after"].as_object().or(self["before"].as_object()).unwrap();
        format!("{} {}", self.op(), image.values().map(spell).collect::<Vec<_>>().join("|"))
    }
}

/// A value as the databases' results spell it.
pub fn spell(value: &Json) -> String {
    match value {
        Json::Null => "NULL".to_owned(),
        Json::String(text) => text.clone(),
        Json::Number(number) if number.is_f64() => format!("{:?}", number.as_f64().unwrap()),
        other => other.to_string(),
    }
}

impl Kafka {
    pub(super) fn new(stack: &Stack, pipeline: &str) -> Kafka {
        let admin = client(stack, &[("isolation.level", "read_uncommitted")]);
        Kafka { stack: stack.clone(), pipeline: pipeline.to_owned(), admin }
    }

    /// Every committed message, by partition and offset, through a fresh consumer. It first waits
    /// for the transactions that are open, so a killed source needs a successor to end its own.
    pub fn records(&self, topic: &str) -> Vec<Record> {
        let settings = [
            ("group.id", "tests"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ];
        let consumer: BaseConsumer = client(&self.stack, &settings);
        let (mut assignment, mut unfinished) = (TopicPartitionList::new(), HashSet::new());
        for (partition, end) in (0..).zip(self.ends(topic)) {
            let stable_end = || consumer.fetch_watermarks(topic, partition, DEADLINE).map(|(_, end)| end);
            wait_until("the open transactions have ended", || stable_end().is_ok_and(|stable| stable >= end));
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
            unfinished.insert(partition);
        }
        consumer.assign(&assignment).unwrap();

        let (mut records, start) = (Vec::new(), Instant::now());
        while !unfinished.is_empty() {
            match consumer.poll(DEADLINE).expect("the broker answers") {
                Ok(message) => records.push(Record {
                    partition: message.partition(),
                    offset: message.offset(),
                    key: message.key().unwrap_or_default().to_vec(),
                    value: message.payload().unwrap_or_default().to_vec(),
                }),
                Err(KafkaError::PartitionEOF(partition)) => _ = unfinished.remove(&partition),
                Err(error) => assert!(start.elapsed() < DEADLINE, "reading {topic}: {error}"),
            }
        }
        // Closing takes the client a tenth of a second, which no test needs to wait for.
        std::thread::spawn(move || drop(consumer));
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// [`Kafka::records`], decoded.
    pub fn read(&self, topic: &str) -> Vec<Event> {
        let mut decoder = Decoder::new(&self.stack.registry_url);
        let decode = |Record { partition, offset, key, value }| Event {
            partition,
            offset,
            key: decoder.decode(&key),
            value: decoder.decode(&value),
        };
        self.records(topic).into_iter().map(decode).collect()
    }

    /// One key or value in Avro.
    pub fn decode(&self, framed: &[u8]) -> Json {
        Decoder::new(&self.stack.registry_url).decode(framed)
    }

    /// The values alone, for a topic whose keys are not Avro.
    pub fn values(&self, topic: &str) -> Vec<Json> {
        let mut decoder = Decoder::new(&self.stack.registry_url);
        self.records(topic).iter().map(|record| decoder.decode(&record.value)).collect()
    }

    /// The newest schema of a subject, such as `<topic>-value`.
    pub fn schema(&self, subject: &str) -> Json {
        registered(&self.stack.registry_url, &format!("subjects/{subject}/versions/latest"))
    }

    /// The pipeline's topics, in order, each with its number of partitions.
    pub fn topics(&self) -> Vec<(String, usize)> {
        wait_for("the broker lists its topics", || self.try_topics().ok())
    }

    fn try_topics(&self) -> KafkaResult<Vec<(String, usize)>> {
        let (metadata, prefix) =
            (self.admin.inner().fetch_metadata(None, DEADLINE / 24)?, format!("{}.", self.pipeline));
        let ours = metadata.topics().iter().filter(|topic| topic.name().starts_with(&prefix));
        let mut topics: Vec<_> = ours.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect();
        topics.sort();
        Ok(topics)
    }

    /// Zero for a topic that does not exist.
    pub fn partitions(&self, topic: &str) -> usize {
        self.topics().into_iter().find(|(name, _)| name == topic).map_or(0, |(_, count)| count)
    }

    /// The offset after each partition's last message, committed or not.
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        let end = |partition| {
            let watermarks = || self.admin.inner().fetch_watermarks(topic, partition, DEADLINE).ok();
            wait_for("the partition has a leader", watermarks).1
        };
        (0..).take(self.partitions(topic)).map(end).collect()
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        let described = block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()));
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Sets one setting, and puts the topic's others back to the brokers' defaults.
    pub fn alter(&self, topic: &str, name: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
        block_on(self.admin.alter_configs([&change], &options())).unwrap().remove(0).unwrap();
        wait_until("the broker knows of the change", || self.setting(topic, name) == value);
    }

    /// Writes outside any transaction, and returns the offset.
    pub fn produce(&self, topic: &str, partition: i32, key: &[u8], value: &[u8]) -> i64 {
        let producer: FutureProducer = client(&self.stack, &[]);
        let record = FutureRecord::to(topic).partition(partition).key(key).payload(value);
        block_on(producer.send(record, DEADLINE)).unwrap().offset
    }

    /// Writes keys and values outside any transaction.
    pub fn produce_all(&self, topic: &str, records: &[(String, String)]) {
        let producer: FutureProducer = client(&self.stack, &[]);
        let sent =
            records.iter().map(|(key, value)| producer.send(FutureRecord::to(topic).key(key).payload(value), DEADLINE));
        block_on(futures_util::future::try_join_all(sent)).unwrap();
    }

    /// Where librdkafka's copy of Java's partitioner sends these keys.
    pub fn java_partitions<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, partitions: u16) -> Vec<i32> {
        let topic = format!("{}.java", self.pipeline);
        self.create_topic(&topic, partitions, &[]);
        let producer: FutureProducer = client(&self.stack, &[("partitioner", "murmur2")]);
        let sent = keys.map(|key| producer.send(FutureRecord::to(&topic).key(key).payload(""), DEADLINE));
        let sent = block_on(futures_util::future::try_join_all(sent)).unwrap();
        sent.iter().map(|delivery| delivery.partition).collect()
    }

    /// A running service may have made it first.
    pub fn create_topic(&self, topic: &str, partitions: u16, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions.into(), TopicReplication::Fixed(-1));
        new.config = settings.to_vec();
        let outcome = block_on(self.admin.create_topics([&new], &options())).unwrap().remove(0);
        assert!(matches!(outcome, Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))), "{outcome:?}");
        self.await_partitions(topic, partitions.into());
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, 0);
    }

    pub fn grow_topic(&self, topic: &str, partitions: usize) {
        let grown = NewPartitions::new(topic, partitions);
        block_on(self.admin.create_partitions([&grown], &options())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    /// Does what the end of retention does to every message so far.
    pub fn expire(&self, topic: &str) {
        let mut ends = TopicPartitionList::new();
        for (partition, end) in (0..).zip(self.ends(topic)) {
            ends.add_partition_offset(topic, partition, Offset::Offset(end)).unwrap();
        }
        let outcome = block_on(self.admin.delete_records(&ends, &options())).unwrap();
        outcome.elements().iter().for_each(|partition| partition.error().unwrap());
    }

    fn await_partitions(&self, topic: &str, count: usize) {
        wait_until("the broker knows of the change", || self.partitions(topic) == count);
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let topics = self.try_topics().unwrap_or_default();
        let names: Vec<&str> = topics.iter().map(|(name, _)| name.as_str()).collect();
        if !names.is_empty() {
            let _ = block_on(self.admin.delete_topics(&names, &options()));
        }
    }
}

fn client<T: FromClientConfig>(stack: &Stack, settings: &[(&str, &str)]) -> T {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &stack.kafka_brokers);
    config.extend(settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    config.create().unwrap()
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(DEADLINE))
}
