//! Admin requests, made through librdkafka's C interface. Every call blocks.
//!
//! The `rdkafka` crate lacks some of these requests. For the others it drops the broker's explanation of an error,
//! which is the only place where a hosted service states its limits.

mod groups;
mod request;
mod topics;

pub use groups::{describe_group, probe_offset_commit};
pub use request::{AdminError, AdminResult, Operation};
pub use topics::{
    CreateMode, Description, Resource, Settings, TopicId, TopicSpec, create_topics, describe_settings, describe_topics,
    single,
};
