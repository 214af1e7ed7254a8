//! Checks the Kafka ACLs that a pipeline file needs, and prints the `kafka-acls` commands that grant the missing
//! ones.

use std::{collections::BTreeSet, sync::Arc};

use rdkafka::error::RDKafkaErrorCode::TransactionalIdAuthorizationFailed;

use crate::{
    config::{self, Pipeline},
    format::debezium::{heartbeat_topic, transaction_topic},
    kafka::{
        Cluster, has_code,
        provision::{
            acls::{
                self,
                Operation::{self, *},
                Permissions,
            },
            settings,
        },
        topics::{Topic, Topics},
    },
    model::{Error, Result, finding::Finding},
    redaction::redact,
};

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Topic,
    Group,
    TransactionalId,
}

/// Operations that are needed on one resource pattern. One `kafka-acls` command grants them.
struct Need {
    resource: Resource,
    /// A resource's name, or a prefix if it ends in a dot.
    pattern: String,
    operations: &'static [Operation],
    /// The resources under the pattern that the pipeline uses. Permissions are tested on these, so an ACL on each of
    /// them is as good as one on the prefix.
    names: Vec<String>,
}

impl Need {
    fn on(resource: Resource, name: String, operations: &'static [Operation]) -> Need {
        Need { resource, names: vec![name.clone()], pattern: name, operations }
    }

    fn is_prefix(&self) -> bool {
        self.pattern.ends_with('.')
    }
}

pub async fn check(pipeline: &Pipeline, cluster: &Arc<Cluster>, tables: &[Topic]) -> Result<Vec<Finding>> {
    examine(pipeline, cluster, needs(pipeline, &cluster.topics, tables)).await
}

/// Fails unless the login may delete these topics and groups. The error holds the commands that would allow it.
pub async fn require_removal(
    pipeline: &Pipeline,
    cluster: &Arc<Cluster>,
    topics: Vec<String>,
    groups: Vec<String>,
) -> Result<()> {
    require(examine(pipeline, cluster, removal(&cluster.topics, topics, groups)).await?)
}

/// Fails unless the login may create, run and delete the pipeline, as `selftest` does.
pub async fn require_all(pipeline: &Pipeline) -> Result<()> {
    let cluster = Cluster::new(pipeline)?;
    let names = &cluster.topics;
    let mut all = needs(pipeline, names, &[]);
    all.extend(removal(names, vec![names.control().name], vec![names.source_members()]));
    require(examine(pipeline, &cluster, all).await?)
}

fn removal(names: &Topics, topics: Vec<String>, groups: Vec<String>) -> Vec<Need> {
    let need = |(resource, listed)| Need {
        resource,
        pattern: format!("{}.", names.pipeline),
        operations: &[Delete],
        names: listed,
    };
    [(Resource::Topic, topics), (Resource::Group, groups)].map(need).into()
}

fn require(findings: Vec<Finding>) -> Result<()> {
    if !findings.iter().any(Finding::blocks) {
        return Ok(());
    }
    Err(Error::process(findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n")))
}

async fn examine(pipeline: &Pipeline, cluster: &Arc<Cluster>, needs: Vec<Need>) -> Result<Vec<Finding>> {
    // A cluster with no authorizer enforces no ACLs.
    if settings::of_a_broker(cluster).await?.get("authorizer.class.name").is_some_and(String::is_empty) {
        return Ok(Vec::new());
    }
    let names = |resource| -> Vec<String> {
        let names = needs.iter().filter(|need| need.resource == resource).flat_map(|need| need.names.clone());
        BTreeSet::from_iter(names).into_iter().collect()
    };
    let on_groups = acls::on_groups(cluster, names(Resource::Group)).await?;
    let readable = names(Resource::Group).into_iter().find(|group| on_groups.allows(group, Read) == Some(true));
    let on_topics = acls::on_topics(cluster, names(Resource::Topic), readable).await?;
    let (mut on_ids, mut findings) = (Permissions::default(), Vec::new());
    for id in names(Resource::TransactionalId) {
        match acls::start_transactions(cluster, &id).await {
            Err(error) if !has_code(&error, TransactionalIdAuthorizationFailed) => {
                findings.push(Finding::problem(error))
            }
            started => on_ids.record(&id, [(Write, started.is_ok())]),
        }
    }

    for need in &needs {
        let permissions = match need.resource {
            Resource::Topic => &on_topics,
            Resource::Group => &on_groups,
            Resource::TransactionalId => &on_ids,
        };
        findings.extend(judge(&pipeline.kafka, need, permissions));
    }
    Ok(findings)
}

fn needs(pipeline: &Pipeline, names: &Topics, tables: &[Topic]) -> Vec<Need> {
    let topics = Need {
        resource: Resource::Topic,
        pattern: format!("{}.", names.pipeline),
        operations: if pipeline.source.is_some() {
            &[Create, Write, Read, DescribeConfigs]
        } else {
            &[Read, DescribeConfigs]
        },
        names: names.internal().iter().chain(tables).map(|topic| topic.name.clone()).collect(),
    };
    let mut needs = vec![topics, Need::on(Resource::Group, names.reader_group(), &[Describe])];
    if pipeline.source.is_some() {
        let id = Need::on(Resource::TransactionalId, names.transactional_id("check"), &[Write]);
        needs.push(Need::on(Resource::Group, names.source_members(), &[Read]));
        needs.push(Need { pattern: names.transactional_id(""), ..id });
    }
    if let Some(debezium) = &pipeline.debezium {
        // The topic of transactions stands for the tables' topics, which have the same prefix.
        let (operations, pattern) = (&[Create, Write, Read], format!("{}.", debezium.topic_prefix));
        needs.push(Need { pattern, ..Need::on(Resource::Topic, transaction_topic(debezium), operations) });
        let schema_changes = debezium.include_schema_changes.then(|| debezium.topic_prefix.clone());
        let others = schema_changes.into_iter().chain(debezium.heartbeat_interval.map(|_| heartbeat_topic(debezium)));
        needs.extend(others.map(|topic| Need::on(Resource::Topic, topic, &[Create, Write])));
    }
    if let Some(sink) = &pipeline.sink {
        let groups = [names.sink_group(&sink.name), names.sink_members(&sink.name)];
        needs.extend(groups.map(|group| Need::on(Resource::Group, group, &[Read])));
    }
    // A sink that starts before the source creates the internal topics that it reads.
    if pipeline.sink.is_some() && pipeline.source.is_none() {
        let allows_errors = pipeline.tables.entries().any(|(_, options)| options.error_allowance > 0);
        let dead_letters = allows_errors.then(|| names.dead_letters(&pipeline.kafka));
        let written = [names.commands(), names.status()].into_iter().chain(dead_letters);
        needs.extend([names.control(), names.checkpoints()].map(|it| Need::on(Resource::Topic, it.name, &[Create])));
        needs.extend(written.map(|topic| Need::on(Resource::Topic, topic.name, &[Create, Write])));
    }
    needs
}

fn judge(kafka: &config::Kafka, need: &Need, permissions: &Permissions) -> Option<Finding> {
    let having = |answer: Option<bool>| -> Vec<Operation> {
        let has = |operation: &Operation| need.names.iter().any(|name| permissions.allows(name, *operation) == answer);
        need.operations.iter().copied().filter(has).collect()
    };
    let (missing, mut unknown) = (having(Some(false)), having(None));
    unknown.retain(|operation| !missing.contains(operation));
    let (noun, option) = match need.resource {
        Resource::Topic => ("topic", "--topic"),
        Resource::Group => ("group", "--group"),
        Resource::TransactionalId => ("transactional id", "--transactional-id"),
    };
    let subject = match need.is_prefix() {
        true => format!("the {noun}s that start with `{}`", need.pattern),
        false => format!("the {noun} {}", need.pattern),
    };
    // Operations that could not be tested are granted too, so that the administrator has to be asked only once.
    let operations: String = missing.iter().chain(&unknown).map(|it| format!(" --operation {it:?}")).collect();
    let command = redact(&format!(
        "kafka-acls.sh --bootstrap-server {} --add --allow-principal {}{operations} {option} {}{}",
        kafka.brokers,
        principal(kafka),
        need.pattern,
        if need.is_prefix() { " --resource-pattern-type prefixed" } else { "" }
    ));
    let list = |operations: &[Operation]| operations.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>().join(", ");
    match missing[..] {
        [] if unknown.is_empty() => None,
        [] => Some(Finding::note(format!(
            "Kafka cannot confirm yet whether the login has {} on {subject}. If it does not, run:\n  {command}",
            list(&unknown)
        ))),
        [DescribeConfigs] => Some(Finding::note(format!(
            "the login lacks DescribeConfigs on {subject}, so their retention and limits go unchecked. Run:\n  {command}"
        ))),
        _ => Some(Finding::problem(format!("the login lacks {} on {subject}. Run:\n  {command}", list(&missing)))),
    }
}

/// The principal for the printed command. With a certificate, a token or a Kerberos ticket only the brokers know it,
/// so a placeholder is printed.
fn principal(kafka: &config::Kafka) -> String {
    let property = |key: &str| kafka.properties.get(key).map(|value| value.expose()).filter(|value| !value.is_empty());
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    let is_anonymous = property("security.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("plaintext"));
    let name = if is_anonymous { Some("ANONYMOUS") } else { property("sasl.username").filter(is_plain) };
    format!("User:{}", name.unwrap_or("PRINCIPAL"))
}
