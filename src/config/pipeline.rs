//! The top level of the pipeline file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Alerts, Connection, Debezium, Functions, Http, Kafka, Registry, Sink, Source, Tables, scalars, sink};
use crate::model::{Error, Result};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    /// The prefix of topics, groups and transactional ids: up to 64 letters, digits, `_` and `-`.
    #[serde(deserialize_with = "scalars::name")]
    pub name: String,
    /// The SQL Server database to read. A file that only runs a sink needs none.
    pub source: Option<Source>,
    /// The tables to replicate. Later entries refine earlier ones.
    #[serde(default)]
    pub tables: Tables,
    /// The Kafka cluster that holds the events.
    pub kafka: Kafka,
    /// A schema registry, through which other programs can decode the events. Tailrace itself needs none.
    pub registry: Option<Registry>,
    /// Makes the source also write Debezium's topics, for the consumers of a connector that it replaces.
    pub debezium: Option<Debezium>,
    /// Where the events are loaded. A file that only runs a source needs none.
    pub sink: Option<Sink>,
    /// Serves the status page, metrics and health checks.
    pub http: Option<Http>,
    /// When lag and retention count as problems, and where problems are sent.
    #[serde(default)]
    pub alerts: Alerts,
    /// Lets `tailrace functions` answer queries from inside Snowflake.
    pub functions: Option<Functions>,
    /// The sink's name, if `[sink]` was dropped because this machine lacks its secrets.
    #[serde(skip)]
    pub(super) dropped_sink: Option<String>,
}

impl Pipeline {
    pub fn source(&self) -> Result<&Source> {
        self.source.as_ref().ok_or_else(|| {
            Error::usage("the pipeline file has no [source]. Add one with host, database, user and password")
        })
    }

    pub fn sink(&self) -> Result<&Sink> {
        self.sink.as_ref().ok_or_else(sink::no_destination)
    }

    /// Empty if there is no registry.
    pub fn registry_url(&self) -> &str {
        self.registry.as_ref().map_or("", |registry| &registry.url)
    }

    /// The sink's name, which is known even without the target's secrets.
    pub fn sink_name(&self) -> Option<&str> {
        self.sink.as_ref().map(|sink| sink.name.as_str()).or(self.dropped_sink.as_deref())
    }

    /// Whether the sink writes to the very database that the source reads.
    pub fn writes_to_its_source(&self) -> bool {
        let sink = self.sink.as_ref().and_then(|sink| sink.sqlserver.as_ref());
        let Some((source, sink)) = self.source.as_ref().zip(sink) else { return false };
        let is_sink = |source: &Source| Connection::from(source).names_same_database(&sink.into());
        let has_sink = |server: &Source| {
            server.databases.contains(&sink.database) && is_sink(&server.with_database(&sink.database))
        };
        if source.has_many_databases() { source.by_server().iter().any(has_sink) } else { is_sink(source) }
    }
}
