//! The pipeline file.
//!
//! [`load`](load()) parses the TOML, substitutes `${VAR}` and `${file:PATH}`, and deserializes a [`Pipeline`]. Each
//! section has a module of its own. A single value is validated as it is deserialized, so that its error names a line.
//!
//! The doc comments of the sections' fields are the descriptions that `tailrace schema` prints, so they address users.

mod alerts;
mod databases;
pub mod debezium;
mod debezium_conflicts;
mod defaults;
mod direct;
mod document;
mod files;
mod functions;
mod hook;
mod http;
mod kafka;
mod kerberos;
mod load;
mod oauth;
mod pipeline;
mod registry;
mod scalars;
mod schema;
mod sides;
mod sink;
mod snowflake;
mod sqlserver;
mod substitution;
mod tables;
mod window;

pub use alerts::Alerts;
pub use debezium::Debezium;
pub use direct::{DirectConfig, ExtraSection};
pub use files::{piped, read_file, read_text};
pub use functions::Functions;
pub use hook::Hook;
pub use http::Http;
pub use kafka::{Aws, Kafka, KafkaLogin, TokenOrigin};
pub use kerberos::Kerberos;
pub use load::{Needs, load, load_direct, load_source_alone};
pub use oauth::OAuth;
pub use pipeline::Pipeline;
pub use registry::Registry;
pub use scalars::Secret;
pub use schema::json_schema;
pub use sink::{Destination, Sink};
pub use snowflake::Snowflake;
pub use sqlserver::{Connection, Credentials, DEFAULT_PORT, Encrypt, Source, SqlServer};
pub use tables::{
    ByColumn, Deletes, InvalidText, OnGap, Overlap, Risk, Start, TableOptions, Tables, TargetTemplate, Write,
};
pub use window::Window;
