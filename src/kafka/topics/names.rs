//! The names and settings of a pipeline's topics, and the names of its groups and transactional ids.

use ring::digest::{SHA256, digest};

use crate::{
    config::{self, TableOptions},
    kafka::admin::TopicSpec,
    model::{StreamName, TableName},
};

const MAX_NAME: usize = 249;
const SUFFIX: usize = "-12345678".len();

pub struct Topic {
    pub name: String,
    pub partitions: u32,
    pub replication_factor: Option<u32>,
    pub settings: Vec<(&'static str, String)>,
}

pub struct Topics {
    pub pipeline: String,
}

/// The size limit for a record batch: the largest event, with room for compression to make it larger.
pub fn max_batch_bytes(kafka: &config::Kafka) -> usize {
    kafka.max_event_bytes() + (1 << 20)
}

impl Topic {
    /// A table's topic, with the settings that the pipeline file gives new ones.
    pub fn of_table(name: String, kafka: &config::Kafka, options: &TableOptions, is_compacted: bool) -> Topic {
        let policy = if is_compacted { "compact" } else { "delete" };
        let mut settings =
            vec![("cleanup.policy", policy.to_owned()), ("max.message.bytes", max_batch_bytes(kafka).to_string())];
        settings.extend(options.retention.or(kafka.retention).map(|retention| ("retention.ms", retention.to_string())));
        let partitions = options.partitions.unwrap_or(kafka.partitions);
        Topic { name, partitions, replication_factor: options.replication_factor, settings }
    }

    /// The spec that the pipeline wants. The brokers' policies may allow only part of it.
    pub fn spec(&self, kafka: &config::Kafka) -> TopicSpec {
        let replicas = self.replication_factor.or(kafka.replication_factor);
        TopicSpec { partitions: self.partitions, replicas, settings: self.settings.clone() }
    }
}

impl Topics {
    pub fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.to_owned() }
    }

    pub fn control(&self) -> Topic {
        self.permanent("control")
    }

    pub fn commands(&self) -> Topic {
        self.permanent("commands")
    }

    pub fn checkpoints(&self) -> Topic {
        self.compacted("checkpoints")
    }

    pub fn status(&self) -> Topic {
        self.compacted("status")
    }

    /// Summaries of the control and commands topics. It is created once one of those is long, and can be deleted.
    pub fn summaries(&self) -> Topic {
        self.compacted("summaries")
    }

    /// The topics that hold the pipeline's state. They lose it unless their cleanup settings are the ones given here.
    pub fn internal(&self) -> [Topic; 4] {
        [self.control(), self.checkpoints(), self.commands(), self.status()]
    }

    pub fn dead_letters(&self, kafka: &config::Kafka) -> Topic {
        let mut topic = self.permanent("dead-letters");
        topic.settings.push(("max.message.bytes", max_batch_bytes(kafka).to_string()));
        topic
    }

    pub fn transactional_id(&self, shard: impl std::fmt::Display) -> String {
        format!("{}.source.{shard}", self.pipeline)
    }

    /// The group through which source processes share tables.
    pub fn source_members(&self) -> String {
        format!("{}.source", self.pipeline)
    }

    /// The group through which a sink's processes share tables. It differs from [`Topics::sink_group`], because a
    /// group that has members rejects offset commits from a consumer that has not joined it.
    pub fn sink_members(&self, sink: &str) -> String {
        format!("{}.members", self.sink_group(sink))
    }

    /// librdkafka requires a `group.id` even for a consumer that never joins the group or commits to it.
    pub fn reader_group(&self) -> String {
        format!("{}.reader", self.pipeline)
    }

    /// The group to which a sink mirrors its offsets, for lag monitors.
    pub fn sink_group(&self, sink: &str) -> String {
        format!("{}.sink.{sink}", self.pipeline)
    }

    /// A table's data topic. If the table's name must be altered or shortened to be legal, the topic gets a hash as a
    /// suffix, so that two tables never share a topic.
    pub fn data(
        &self,
        kafka: &config::Kafka,
        database: &str,
        table: &TableName,
        options: &TableOptions,
        force_suffix: bool,
    ) -> Topic {
        let legal = |part: &str| part.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let mut name = format!("{}.{}.{}.{}", self.pipeline, legal(database), legal(&table.schema), legal(&table.name));
        if force_suffix
            || name.len() > MAX_NAME
            || legal(&table.schema) != table.schema
            || legal(&table.name) != table.name
        {
            name.truncate(MAX_NAME - SUFFIX);
            name = format!("{name}-{}", table.suffix());
        }
        Topic::of_table(name, kafka, options, false)
    }

    /// The topic in which a table in watermark mode records the keys that it has published. Its prefix differs from
    /// that of the data topics, so that a subscription pattern for those does not match it.
    pub fn published_keys(&self, kafka: &config::Kafka, name: StreamName<'_>, options: &TableOptions) -> Topic {
        let mut topic = self.data(kafka, "published-keys", name.table, options, true);
        if name.database.is_some() {
            topic.name.truncate(MAX_NAME - 2 * SUFFIX);
            topic.name += &format!("-{}", hex::encode(&digest(&SHA256, name.key().as_bytes()).as_ref()[..8]));
        }
        topic.settings.retain(|(name, _)| *name == "max.message.bytes");
        topic.settings.extend(self.checkpoints().settings);
        Topic { partitions: 1, ..topic }
    }

    fn permanent(&self, name: &str) -> Topic {
        self.single_partition(name, [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")])
    }

    /// Segments are small, because Kafka never compacts the active segment and every start must read all of it.
    fn compacted(&self, name: &str) -> Topic {
        self.single_partition(
            name,
            [("cleanup.policy", "compact"), ("segment.bytes", "8388608"), ("segment.ms", "14400000")],
        )
    }

    fn single_partition(&self, name: &str, settings: [(&'static str, &str); 3]) -> Topic {
        let settings = settings.map(|(key, value)| (key, value.to_owned())).to_vec();
        Topic { name: format!("{}.{name}", self.pipeline), partitions: 1, replication_factor: None, settings }
    }
}
