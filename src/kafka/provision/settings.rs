//! Reads the settings of brokers and topics, and checks that a topic will keep what the pipeline needs.
//!
//! Nothing here changes a setting. A problem is reported with the command that would fix it.

use std::collections::HashMap;

use rdkafka::consumer::Consumer;

pub use crate::kafka::admin::Settings;
use crate::{
    kafka::{
        Cluster,
        admin::{self, AdminResult, Resource},
        client::TIMEOUT,
        topics::Topic,
    },
    model::{Error, Result},
};

pub struct Overview {
    pub brokers: usize,
    /// Each topic that the login may see, with the lowest replica count among its partitions.
    pub topics: HashMap<String, usize>,
}

pub async fn overview(cluster: &Cluster) -> Result<Overview> {
    let listed = cluster.look_up("list its topics", |consumer| {
        let metadata = consumer.fetch_metadata(None, TIMEOUT)?;
        let topics = metadata.topics().iter().map(|topic| {
            let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min();
            (topic.name().to_owned(), replicas.unwrap_or(0))
        });
        Ok(Overview { brokers: metadata.brokers().len(), topics: topics.collect() })
    });
    listed.await
}

/// Returns one broker's settings. They are empty if the cluster does not reveal them, as a hosted one may not.
pub async fn of_a_broker(cluster: &Cluster) -> Result<Settings> {
    let topic = cluster.topics.control().name;
    let chosen = cluster.look_up("list its brokers", move |consumer| {
        let metadata = consumer.fetch_metadata(Some(&topic), TIMEOUT)?;
        // Prefer the broker that answered this request, since it is known to be up.
        let ids = metadata.brokers().iter().map(|broker| broker.id());
        Ok(ids.max_by_key(|id| *id == metadata.orig_broker_id()))
    });
    let names = chosen.await?.iter().map(i32::to_string).collect();
    Ok(describe(cluster, Resource::Broker, names).await?.into_iter().flatten().next().unwrap_or_default())
}

/// The settings are empty for a topic that does not exist, or that the login may not describe.
pub async fn of_topics(cluster: &Cluster, topics: &[&str]) -> Result<HashMap<String, Settings>> {
    let names: Vec<String> = topics.iter().map(|topic| (*topic).to_owned()).collect();
    let described = describe(cluster, Resource::Topic, names.clone()).await?;
    let described = described.map_err(|error| cluster.errors.admin_failure("read settings", &error))?;
    Ok(names.into_iter().zip(described).collect())
}

/// Fails if an internal topic is configured in a way that would lose records.
pub async fn check_internal_topics(cluster: &Cluster) -> Result<()> {
    let internal = cluster.topics.internal();
    let found = of_topics(cluster, &internal.each_ref().map(|topic| topic.name.as_str())).await?;
    Error::combine(
        internal.iter().filter_map(|topic| data_loss_problem(topic, found.get(&topic.name)?)).map(Error::process),
    )
}

/// Describes the problem and its remedy if an internal topic's cleanup or retention settings differ from ours. The
/// source keeps its state nowhere else, so it could not recover a lost record.
pub fn data_loss_problem(topic: &Topic, found: &Settings) -> Option<String> {
    let cleanup = topic.settings.iter().filter(|(key, _)| *key == "cleanup.policy" || key.starts_with("retention."));
    let wrong = format(cleanup.filter(|(key, value)| found.get(*key).is_some_and(|found| found != value)));
    let name = &topic.name;
    (!wrong.is_empty()).then(|| {
        format!("the topic {name} would lose records that the pipeline needs. {}", alter_command(name, &wrong))
    })
}

pub fn is_compacted(found: &Settings) -> bool {
    found.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
}

/// Returns whether a table's topic is compacted. Compaction is an error unless the table is `merged_by_key`, in
/// which case only the last event of each key matters.
pub async fn check_compaction(cluster: &Cluster, topic: &str, merged_by_key: bool) -> Result<bool> {
    match of_topics(cluster, &[topic]).await?.get(topic).is_some_and(is_compacted) {
        true if !merged_by_key => Err(Error::table(compaction_problem(topic))),
        is_compacted => Ok(is_compacted),
    }
}

pub fn compaction_problem(topic: &str) -> String {
    format!(
        "the topic {topic} is compacted, which loses events that the table needs. {}, and restart",
        alter_command(topic, "cleanup.policy=delete")
    )
}

/// Tells the user how to change a topic's settings.
pub fn alter_command(topic: &str, settings: &str) -> String {
    format!("Run `kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic} --add-config {settings}`")
}

/// Formats settings as `kafka-configs.sh --add-config` takes them.
pub(super) fn format<'a>(settings: impl IntoIterator<Item = &'a (&'static str, String)>) -> String {
    settings.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

async fn describe(cluster: &Cluster, resource: Resource, names: Vec<String>) -> Result<AdminResult<Vec<Settings>>> {
    if names.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    // Each metadata response can name a different broker as the controller, and for a few seconds that can be a broker
    // that has just died. So make several short attempts before a long one.
    let mut timeouts = [TIMEOUT / 10; 4].into_iter().chain([TIMEOUT]).peekable();
    loop {
        let (names, timeout) = (names.clone(), timeouts.next().expect("the last attempt ends the loop"));
        match cluster.administer(move |client| admin::describe_settings(client, resource, &names, timeout)).await? {
            Err(_) if timeouts.peek().is_some() => {}
            described => {
                return Ok(described.map(|each| each.into_iter().map(AdminResult::unwrap_or_default).collect()));
            }
        }
    }
}
