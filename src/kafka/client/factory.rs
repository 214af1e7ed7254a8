//! Creates librdkafka clients from the pipeline file's `[kafka]` section.

use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::BaseConsumer,
    error::KafkaError,
};

use super::Logger;
use crate::{
    config,
    kafka::login::{self, Native},
    model::{Error, Result},
};

#[derive(Clone, Copy, Default)]
pub struct FetchOptions {
    /// Report the end of each partition, as `KafkaError::PartitionEOF`.
    pub reports_eof: bool,
    /// Let the broker hold an empty fetch for two seconds. This suits a single partition only, because the
    /// partitions that were not in the fetch must wait for it.
    pub long_poll: bool,
    pub read_uncommitted: bool,
    /// About how many topics will be assigned, if they may be many.
    pub topics: usize,
}

pub struct ClientFactory {
    config: config::Kafka,
    pub logger: Logger,
}

impl ClientFactory {
    pub fn new(config: &config::Kafka) -> Self {
        Self { config: config.clone(), logger: Logger::default() }
    }

    /// Creates a client that reports to the shared [`Logger`].
    ///
    /// The user's `[kafka.properties]` override the `tuning` properties. They cannot override the `fixed` ones,
    /// which correctness depends on.
    pub fn create<T: FromClientConfigAndContext<Logger> + Native>(
        &self,
        tuning: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        self.create_with_context(tuning, fixed, self.logger.clone())
    }

    /// Like [`ClientFactory::create`], for a client that needs callbacks of its own.
    pub fn create_with_context<C: ClientContext, T: FromClientConfigAndContext<C> + Native>(
        &self,
        tuning: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        let config = &self.config;
        login::prepare(config)?;
        let common = [
            ("client.id", "tailrace"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
            ("retry.backoff.ms", "20"),
            ("enable.metrics.push", "false"),
        ];
        let properties = config.properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let always = [("bootstrap.servers", config.brokers.as_str()), ("allow.auto.create.topics", "false")];
        let mut settings = ClientConfig::new();
        for (key, value) in common
            .into_iter()
            .chain(tuning.iter().copied())
            .chain(properties)
            .chain(always)
            .chain(fixed.iter().copied())
        {
            settings.set(key, value);
        }
        // The publisher reads debug lines. A client logs them only for the contexts that its `debug` property names.
        settings.set_log_level(RDKafkaLogLevel::Debug);
        let client = settings.create_with_context(context).map_err(|error| {
            Error::usage(match error {
                // The error's own text would add the value, which may be a secret.
                KafkaError::ClientConfig(_, problem, key, _) => format!("[kafka.properties] `{key}`: {problem}"),
                other => format!("[kafka.properties]: {other}"),
            })
        })?;
        login::supply_tokens(&client)?;
        Ok(client)
    }

    /// Creates a consumer that never resets or commits an offset by itself. The default options read only committed
    /// records, and suit many partitions.
    ///
    /// librdkafka decompresses a whole fetch before any queue limit applies, and LZ4 can expand 250-fold. So both the
    /// fetch and the queue are sized from `memory`. A record that is larger than a fetch is still delivered.
    pub fn consumer(&self, group: &str, memory: usize, options: FetchOptions) -> Result<BaseConsumer<Logger>> {
        let fetch_bytes = (memory / 1000).min(8 << 20).to_string();
        let queue_kib = (memory / 32 / 1024).min(16 << 10).to_string();
        // librdkafka visits every partition for each fetch, and each time that it finds its queue still full. So with
        // many topics, it does both less often. A fetch still returns as soon as there is a record.
        let wait_ms = if options.long_poll { 2000 } else { (options.topics / 2).clamp(100, 500) }.to_string();
        let backoff_ms = (options.topics / 20).clamp(10, 50).to_string();
        let tuning = [
            ("fetch.wait.max.ms", wait_ms.as_str()),
            ("fetch.queue.backoff.ms", &backoff_ms),
            ("fetch.max.bytes", &fetch_bytes),
            ("queued.max.messages.kbytes", &queue_kib),
            ("queued.min.messages", "50000"),
            // For this long, librdkafka assumes that a missing topic is still being created, and reports no error.
            ("topic.metadata.propagation.max.ms", "5000"),
        ];
        let fixed = [
            ("group.id", group),
            ("isolation.level", if options.read_uncommitted { "read_uncommitted" } else { "read_committed" }),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            // In a consumer, this only sets the lowest value allowed for `fetch.max.bytes`.
            ("message.max.bytes", "1000"),
            ("enable.partition.eof", if options.reports_eof { "true" } else { "false" }),
        ];
        self.create(&tuning, &fixed)
    }
}
