//! A process's handle on the Kafka cluster, with the clients that all of its tasks share.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use rdkafka::{
    Offset,
    admin::AdminClient,
    client::Client,
    consumer::BaseConsumer,
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::sync::{OnceCell, Semaphore};

use super::{
    admin::TopicSpec,
    client::{
        BackgroundDrop, BatchedLookups, ClientFactory, ErrorMapper, FetchOptions, Logger, MetadataClient, Record,
        Sender, TIMEOUT,
        metadata::{Partition, count_partitions, list_offsets, partitions_of},
    },
    topics::{Negotiated, Topics, max_batch_bytes},
};
use crate::{
    config::{self, Pipeline},
    model::{Error, Kind, Result},
    service::blocking,
};

const CONCURRENT_LOOKUPS: usize = 8;
const CONCURRENT_ADMIN_CALLS: usize = 32;
/// librdkafka keeps every topic that a client has looked up, and visits all their partitions for every request and once
/// a second. So the metadata client is replaced after this many.
const TOPICS_PER_CLIENT: usize = 100;

type SharedAdminClient = Arc<BackgroundDrop<AdminClient<Logger>>>;

pub struct Cluster {
    pub config: config::Kafka,
    pub topics: Topics,
    pub(super) clients: ClientFactory,
    pub(super) errors: ErrorMapper,
    /// For each topic spec that was wanted, what the brokers accepted, and when.
    pub(super) negotiated_specs: tokio::sync::Mutex<HashMap<TopicSpec, (Instant, Negotiated)>>,
    /// The `max.message.bytes` of each topic that has rejected a batch as too large.
    pub(super) message_limits: Mutex<HashMap<String, usize>>,
    /// Replaced after an outage. librdkafka ignores a leader whose epoch is lower than one it has seen, so an old
    /// client would never find the leaders of a cluster that was restored from a backup.
    metadata_client: Mutex<MetadataClient>,
    /// The topics that the metadata client has looked up.
    looked_up: Mutex<HashSet<String>>,
    lookups: Semaphore,
    batches: BatchedLookups,
    admin_client: OnceCell<SharedAdminClient>,
    admin_calls: Semaphore,
    sender: Sender,
}

impl Cluster {
    pub fn new(pipeline: &Pipeline) -> Result<Arc<Cluster>> {
        let (config, topics) = (pipeline.kafka.clone(), Topics::new(&pipeline.name));
        let clients = ClientFactory::new(&config);
        Ok(Arc::new(Cluster {
            errors: ErrorMapper::new(&config.brokers, &clients.logger),
            negotiated_specs: Default::default(),
            message_limits: Mutex::default(),
            metadata_client: Mutex::new(open_metadata_client(&clients, &topics)?),
            looked_up: Mutex::default(),
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            batches: BatchedLookups::default(),
            admin_client: OnceCell::new(),
            admin_calls: Semaphore::new(CONCURRENT_ADMIN_CALLS),
            sender: Sender::new(max_batch_bytes(&config)),
            config,
            topics,
            clients,
        }))
    }

    /// Creates a consumer that buffers a small part of `memory`, and never resets or commits an offset by itself.
    pub fn consumer(&self, group: &str, memory: usize, options: FetchOptions) -> Result<BaseConsumer<Logger>> {
        self.clients.consumer(group, memory, options)
    }

    /// Converts a client's error into ours. `doing` completes the sentence "cannot ...".
    pub fn failure(&self, doing: &str, error: &KafkaError) -> Error {
        self.errors.failure(doing, error)
    }

    /// Returns `None` only if the broker says that the topic does not exist.
    pub async fn partition_count(&self, topic: &str) -> Result<Option<usize>> {
        let lookup = self.batches.begin();
        if let Some(count) = self.batches.partition_count(&lookup, self.metadata_client(), topic).await {
            return Ok(count);
        }
        let (name, doing) = (topic.to_owned(), format!("look up the topic {topic}"));
        let count = self.look_up(&doing, move |client| count_partitions(client, &name, TIMEOUT)).await?;
        self.note_lookups([topic.to_owned()])?;
        Ok(count)
    }

    /// Returns each partition's first offset for [`Offset::Beginning`]. For [`Offset::End`] it returns the high
    /// watermark, which includes the records of open transactions.
    pub async fn offsets(&self, topic: &str, partitions: usize, which: Offset) -> Result<Vec<i64>> {
        self.offsets_in(topic, partitions_of(topic, partitions), which).await
    }

    /// Like [`Cluster::offsets`], for partitions of any topics. `subject` names them in an error message.
    pub(super) async fn offsets_in(
        &self,
        subject: &str,
        partitions: Vec<Partition>,
        which: Offset,
    ) -> Result<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let (doing, topics) = (format!("read the offsets of {subject}"), partitions.iter().map(|it| it.0.clone()));
        let topics: HashSet<String> = topics.collect();
        let lookup = self.batches.begin();
        if let Some(offsets) = self.batches.offsets(&lookup, self.metadata_client(), &partitions, which).await {
            self.note_lookups(topics)?;
            return Ok(offsets);
        }
        let offsets = self.look_up(&doing, move |client| {
            let deadline = Instant::now() + TIMEOUT;
            loop {
                match list_offsets(client, &partitions, which, TIMEOUT) {
                    // A topic that was just created has no leaders yet.
                    Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
                    result => return result,
                }
            }
        });
        let offsets = offsets.await?;
        self.note_lookups(topics)?;
        Ok(offsets)
    }

    /// Writes records outside any transaction, and waits until all are acknowledged. A record may be written twice.
    pub async fn send(&self, records: &[Record]) -> Result<()> {
        let too_large = KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge);
        match self.send_what_fits(records).await?.first() {
            Some(index) => Err(self.failure(&format!("write to {}", records[*index].topic), &too_large)),
            None => Ok(()),
        }
    }

    /// Like [`Cluster::send`], but skips the records that are too large for their topic, and returns their indexes.
    pub async fn send_what_fits(&self, records: &[Record]) -> Result<Vec<usize>> {
        self.sender.send(&self.clients, &self.errors, records).await
    }

    /// Runs a blocking request on the shared metadata client, off the async runtime.
    ///
    /// At start-up, a rejected login ends the call at once, instead of letting it time out like an outage.
    pub(super) async fn look_up<T: Send + 'static>(
        &self,
        doing: &str,
        request: impl FnOnce(&BaseConsumer<Logger>) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.lookups.acquire().await;
        let used = self.metadata_client();
        let client = used.clone();
        let result = blocking(move || {
            let result = request(&client);
            // Polling runs the error callback, which tells the logger why the request failed.
            let wait = if result.is_ok() { Duration::ZERO } else { Duration::from_millis(20) };
            while client.poll(wait).is_some() {}
            result
        });
        let (client, logger) = (used.clone(), &self.clients.logger);
        let result = tokio::select! {
            result = result => result.inspect(|_| logger.mark_connected()).map_err(|error| self.failure(doing, &error)),
            rejection = logger.startup_rejection(move |wait| drop(client.poll(wait))) => {
                Err(Error::process(format!("Kafka at {}: {rejection}", self.config.brokers)))
            }
        };
        if result.as_ref().is_err_and(|error| error.kind == Kind::Retry) {
            self.replace_metadata_client(&used)?;
        }
        result
    }

    /// For callers that are on a blocking thread already. Others use [`Cluster::look_up`].
    pub(super) fn metadata_client(&self) -> MetadataClient {
        self.lock_metadata_client().clone()
    }

    fn note_lookups(&self, looked_up: impl IntoIterator<Item = String>) -> Result<()> {
        let mut topics = self.looked_up.lock().expect("no panic while topics are counted");
        topics.extend(looked_up);
        if topics.len() > TOPICS_PER_CLIENT {
            topics.clear();
            self.replace_metadata_client(&self.metadata_client())?;
        }
        Ok(())
    }

    /// Does nothing if another lookup has already replaced that client.
    fn replace_metadata_client(&self, old: &MetadataClient) -> Result<()> {
        let mut current = self.lock_metadata_client();
        if Arc::ptr_eq(&current, old) {
            *current = open_metadata_client(&self.clients, &self.topics)?;
        }
        Ok(())
    }

    fn lock_metadata_client(&self) -> MutexGuard<'_, MetadataClient> {
        self.metadata_client.lock().expect("no panic while a client is replaced")
    }

    /// Returns the admin client, after refreshing its metadata. It sends requests to the broker that was last named
    /// as the controller, even if that broker has died since.
    pub(super) async fn admin_client(&self) -> Result<&SharedAdminClient> {
        let open = async || self.clients.create(&[], &[]).map(|client| Arc::new(BackgroundDrop::new(client)));
        let admin: &SharedAdminClient = self.admin_client.get_or_try_init(open).await?;
        let (client, topic) = (admin.clone(), self.topics.control().name);
        self.look_up("find its controller", move |_| client.inner().fetch_metadata(Some(&topic), TIMEOUT).map(drop))
            .await?;
        Ok(admin)
    }

    /// Runs blocking admin requests off the async runtime.
    ///
    /// They have a client of their own. A broker answers the requests on a connection in order, so creating a topic
    /// would otherwise delay every lookup.
    pub(super) async fn administer<T: Send + 'static>(
        &self,
        requests: impl FnOnce(&Client<Logger>) -> T + Send + 'static,
    ) -> Result<T> {
        let _permit = self.admin_calls.acquire().await;
        let admin = self.admin_client().await?.clone();
        Ok(blocking(move || requests(admin.inner())).await)
    }
}

/// With `read_uncommitted`, the end offset of a partition is its high watermark.
fn open_metadata_client(clients: &ClientFactory, topics: &Topics) -> Result<MetadataClient> {
    let fixed = [("group.id", &*topics.reader_group()), ("isolation.level", "read_uncommitted")];
    Ok(Arc::new(BackgroundDrop::new(clients.create(&[], &fixed)?)))
}
