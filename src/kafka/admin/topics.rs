//! Requests to create and describe topics, and to read settings.
//!
//! Each takes a list of names. The outer result is that of the request, and the inner results follow the order of
//! the names.

use std::{collections::HashMap, ffi::CString, ptr, time::Duration};

use rdkafka::{
    ClientContext,
    bindings::{rd_kafka_ResourceType_t::*, rd_kafka_admin_op_t::*, *},
    client::Client,
    error::RDKafkaErrorCode,
};

use super::request::{
    AdminResult, AuthorizedOperations, allowed, c_string, check_code, check_error, items, request, to_string,
};

pub type Settings = HashMap<String, String>;

/// A topic gets a new id when it is deleted and recreated. Brokers before Kafka 2.8 report zero.
pub type TopicId = [i64; 2];

/// Everything needed to create a topic, except its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicSpec {
    pub partitions: u32,
    /// `None` leaves the replication factor to the brokers' default.
    pub replicas: Option<u32>,
    pub settings: Vec<(&'static str, String)>,
}

impl TopicSpec {
    pub fn max_message_bytes(&self) -> Option<usize> {
        self.settings.iter().find(|(key, _)| *key == "max.message.bytes")?.1.parse().ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CreateMode {
    /// Asks whether the brokers would accept the topics, and creates nothing.
    ValidateOnly,
    Create,
}

#[derive(Clone, Copy)]
pub enum Resource {
    Topic,
    Broker,
}

pub struct Description {
    pub id: TopicId,
    pub partitions: usize,
    /// Empty unless `with_operations` was set.
    pub allowed: AuthorizedOperations,
}

/// The controller gets `timeout` to create the topics, and the call waits twice as long for its reply.
pub fn create_topics(
    client: &Client<impl ClientContext>,
    names: &[String],
    spec: &TopicSpec,
    mode: CreateMode,
    timeout: Duration,
) -> AdminResult<Vec<AdminResult<()>>> {
    let (names, replicas) = (c_strings(names)?, spec.replicas.map_or(-1, |replicas| replicas as i32));
    let settings = spec.settings.iter().map(|(key, value)| Ok((c_string(key)?, c_string(value)?)));
    let settings = settings.collect::<AdminResult<Vec<_>>>()?;
    // SAFETY: each new topic is released here once, after the request has copied it. The results belong to the event.
    unsafe {
        let new = |name: &CString| {
            let topic = rd_kafka_NewTopic_new(name.as_ptr(), spec.partitions as i32, replicas, ptr::null_mut(), 0);
            for (key, value) in settings.iter().filter(|_| !topic.is_null()) {
                rd_kafka_NewTopic_set_config(topic, key.as_ptr(), value.as_ptr());
            }
            (!topic.is_null()).then_some(topic)
        };
        // librdkafka rejects a topic here only for its partition or replica count, which all of them share. So either
        // all are allocated or none is, and the early return leaks nothing.
        let mut topics: Vec<_> =
            names.iter().map(new).collect::<Option<_>>().ok_or(RDKafkaErrorCode::InvalidArgument)?;
        let send = |native, options: *mut _, queue| {
            let validate_only = (mode == CreateMode::ValidateOnly).into();
            rd_kafka_AdminOptions_set_validate_only(options, validate_only, ptr::null_mut(), 0);
            rd_kafka_AdminOptions_set_operation_timeout(options, timeout.as_millis() as i32, ptr::null_mut(), 0);
            rd_kafka_CreateTopics(native, topics.as_mut_ptr(), topics.len(), options, queue);
            rd_kafka_NewTopic_destroy_array(topics.as_mut_ptr(), topics.len());
        };
        request(client, RD_KAFKA_ADMIN_OP_CREATETOPICS, 2 * timeout, send, |event| {
            let results = items(|count| rd_kafka_CreateTopics_result_topics(event, count));
            let read =
                |result| check_code(rd_kafka_topic_result_error(result), rd_kafka_topic_result_error_string(result));
            one_per_name(&names, results, read)
        })
    }
}

pub fn describe_topics(
    client: &Client<impl ClientContext>,
    names: &[String],
    with_operations: bool,
    timeout: Duration,
) -> AdminResult<Vec<AdminResult<Description>>> {
    let names = c_strings(names)?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the collection is released here once, after the request has copied it. The descriptions belong to
    // the event.
    unsafe {
        let send = |native, options: *mut _, queue| {
            rd_kafka_AdminOptions_set_include_authorized_operations(options, with_operations.into());
            let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            rd_kafka_DescribeTopics(native, topics, options, queue);
            rd_kafka_TopicCollection_destroy(topics);
        };
        request(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send, |event| {
            one_per_name(&names, items(|count| rd_kafka_DescribeTopics_result_topics(event, count)), |topic| {
                check_error(rd_kafka_TopicDescription_error(topic))?;
                let id = rd_kafka_TopicDescription_topic_id(topic);
                Ok(Description {
                    id: [rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)],
                    partitions: items(|count| rd_kafka_TopicDescription_partitions(topic, count)).len(),
                    allowed: allowed(&items(|count| rd_kafka_TopicDescription_authorized_operations(topic, count))),
                })
            })
        })
    }
}

/// For [`Resource::Broker`], `names` must hold a single broker id.
pub fn describe_settings(
    client: &Client<impl ClientContext>,
    resource: Resource,
    names: &[String],
    timeout: Duration,
) -> AdminResult<Vec<AdminResult<Settings>>> {
    let names = c_strings(names)?;
    let kind = match resource {
        Resource::Topic => RD_KAFKA_RESOURCE_TOPIC,
        Resource::Broker => RD_KAFKA_RESOURCE_BROKER,
    };
    // SAFETY: no name is empty, so each resource is made. It is released here once, after the request has copied it.
    // The results belong to the event.
    unsafe {
        let send = |native, options: *mut _, queue| {
            let mut asked: Vec<_> = names.iter().map(|name| rd_kafka_ConfigResource_new(kind, name.as_ptr())).collect();
            rd_kafka_DescribeConfigs(native, asked.as_mut_ptr(), asked.len(), options, queue);
            rd_kafka_ConfigResource_destroy_array(asked.as_mut_ptr(), asked.len());
        };
        request(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, timeout, send, |event| {
            one_per_name(&names, items(|count| rd_kafka_DescribeConfigs_result_resources(event, count)), |found| {
                check_code(rd_kafka_ConfigResource_error(found), rd_kafka_ConfigResource_error_string(found))?;
                let setting = |entry| {
                    Some((to_string(rd_kafka_ConfigEntry_name(entry))?, to_string(rd_kafka_ConfigEntry_value(entry))?))
                };
                Ok(items(|count| rd_kafka_ConfigResource_configs(found, count))
                    .into_iter()
                    .filter_map(setting)
                    .collect())
            })
        })
    }
}

/// Flattens the result of a request for a single name.
pub fn single<T>(results: AdminResult<Vec<AdminResult<T>>>) -> AdminResult<T> {
    results?.pop().expect("each name has a result")
}

fn c_strings(names: &[String]) -> AdminResult<Vec<CString>> {
    match names.is_empty() || names.iter().any(String::is_empty) {
        true => Err(RDKafkaErrorCode::InvalidArgument.into()),
        false => names.iter().map(|name| c_string(name)).collect(),
    }
}

fn one_per_name<R, T>(names: &[CString], results: Vec<*const R>, read: impl Fn(*const R) -> T) -> AdminResult<Vec<T>> {
    match results.len() == names.len() && !results.contains(&ptr::null()) {
        true => Ok(results.into_iter().map(read).collect()),
        false => Err(RDKafkaErrorCode::Partial.into()),
    }
}
