//! How events are written to Kafka: the Avro encoding, and the registry that holds its schemas. Also the JSON that
//! commands print.

pub mod avro;
pub mod debezium;
pub mod json;
pub mod registry;
