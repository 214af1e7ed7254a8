//! Records as Debezium's SQL Server connector and Kafka Connect's converters write them.
//!
//! Keys must be the same byte for byte, since their bytes decide the partition and what compaction removes.
//!
//! - `schema` is Connect's data model, and `converter` writes it as JSON or Avro.
//! - `columns` is the type table, and `defaults` reads the defaults that go into schemas.
//! - `table` writes a table's keys and values, which have the `fields` of its columns and of the `envelope`.
//! - [`notices`] are the records that are not rows: heartbeats, transactions and schema changes.
//! - [`stored`] reads a record that is in a topic already, whoever wrote it.

mod columns;
mod converter;
mod defaults;
mod envelope;
mod fields;
mod json_text;
mod names;
pub mod notices;
mod schema;
pub mod stored;
mod table;

pub use self::{
    columns::Scratch,
    converter::Frame,
    envelope::Metadata,
    fields::{key_form, refuse_unfit},
    names::{context_headers, heartbeat_topic, table_topic, transaction_topic},
    table::{Change, Header, TableWriter},
};
