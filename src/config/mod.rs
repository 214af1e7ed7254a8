//! The pipeline file.

mod load;
mod scalars;
mod tables;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use serde::Deserialize;

pub use load::{Needs, load};
pub use scalars::Secret;
pub use tables::{Deletes, InvalidText, OnGap, Overlap, Start, TableOptions, Tables, TargetTemplate, Write};

use crate::model::{
    Error, Result,
    rules::{DEFAULT_SINK_RULE, Rule},
    types::TimePrecision,
};

const MIB: usize = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    #[serde(deserialize_with = "scalars::name")]
    pub name: String,
    pub source: Option<Source>,
    #[serde(default)]
    pub tables: Tables,
    pub kafka: Kafka,
    pub registry: Registry,
    pub sink: Option<Sink>,
    pub http: Option<Http>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    #[serde(deserialize_with = "scalars::host")]
    pub host: String,
    #[serde(default = "number::<_, 1433>", deserialize_with = "scalars::port")]
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Secret,
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub trust_server_certificate: bool,
    #[serde(default = "number::<_, 4>", deserialize_with = "scalars::within::<_, 1, 256>")]
    pub max_concurrent_tables: u32,
    #[serde(default = "number::<_, 4>", deserialize_with = "scalars::within::<_, 1, 256>")]
    pub max_concurrent_queries: u32,
    #[serde(default = "default_rows", deserialize_with = "scalars::within::<_, 1, 1_000_000_000>")]
    pub max_rows_per_query: u32,
    #[serde(default, deserialize_with = "scalars::rate")]
    pub max_mb_per_second: Option<f64>,
    #[serde(default = "millis::<100>", deserialize_with = "scalars::duration")]
    pub poll_interval: Duration,
    #[serde(default = "millis::<600_000>", deserialize_with = "scalars::duration")]
    pub query_timeout: Duration,
    #[serde(default = "millis::<60_000>", deserialize_with = "scalars::duration")]
    pub capture_timeout: Duration,
    #[serde(default)]
    pub read_only: bool,
    pub hash_key: Option<Secret>,
    pub time_zone: Option<String>,
    #[serde(default)]
    pub time_precision: TimePrecision,
    #[serde(default)]
    pub manage_capture_instances: bool,
    #[serde(default, deserialize_with = "scalars::source_rules")]
    pub ddl: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    #[serde(deserialize_with = "scalars::brokers")]
    pub brokers: String,
    #[serde(default = "number::<_, 3>", deserialize_with = "scalars::within::<_, 1, 10_000>")]
    pub partitions: u32,
    /// The broker's default when absent, like `retention`.
    #[serde(default, deserialize_with = "scalars::count")]
    pub replication_factor: Option<u32>,
    #[serde(default, deserialize_with = "scalars::retention")]
    pub retention: Option<i64>,
    #[serde(default = "number::<_, 16>", deserialize_with = "scalars::within::<_, 1, 60>")]
    max_event_mb: u32,
    #[serde(default, deserialize_with = "scalars::properties")]
    pub properties: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    #[serde(deserialize_with = "scalars::url")]
    pub url: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    #[serde(default = "default_sink_name", deserialize_with = "scalars::name")]
    pub name: String,
    #[serde(default)]
    pub target: TargetTemplate,
    #[serde(default = "millis::<60_000>", deserialize_with = "scalars::duration")]
    pub flush_interval: Duration,
    #[serde(default = "number::<_, 512>", deserialize_with = "scalars::within::<_, 128, 65_536>")]
    max_memory_mb: u32,
    #[serde(default = "number::<_, 4>", deserialize_with = "scalars::within::<_, 1, 256>")]
    pub max_concurrent_loads: u32,
    #[serde(default = "default_rules", deserialize_with = "scalars::rules")]
    pub ddl: Vec<Rule>,
    pub snowflake: Snowflake,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snowflake {
    pub account: String,
    pub user: String,
    pub private_key_file: Option<PathBuf>,
    pub private_key_passphrase: Option<Secret>,
    pub token: Option<Secret>,
    pub role: Option<String>,
    pub warehouse: String,
    pub database: String,
    #[serde(default, deserialize_with = "scalars::optional_url")]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub listen: SocketAddr,
}

impl Pipeline {
    pub fn source(&self) -> Result<&Source> {
        self.source.as_ref().ok_or_else(|| {
            Error::usage("the pipeline file has no [source]. Add one with host, database, user and password")
        })
    }

    pub fn sink(&self) -> Result<&Sink> {
        self.sink.as_ref().ok_or_else(|| {
            Error::usage("the pipeline file has no [sink.snowflake]. Add one with account, user, private_key_file, warehouse and database")
        })
    }
}

impl Kafka {
    /// With room for the envelope, so that a value of exactly the stated size still flows.
    pub fn max_event_bytes(&self) -> usize {
        self.max_event_mb as usize * MIB + 64 * 1024
    }
}

impl Sink {
    pub fn max_memory_bytes(&self) -> usize {
        self.max_memory_mb as usize * MIB
    }
}

fn number<T: From<u16>, const N: u16>() -> T {
    N.into()
}

fn default_rows() -> u32 {
    100_000
}

fn millis<const N: u64>() -> Duration {
    Duration::from_millis(N)
}

fn default_sink_name() -> String {
    "default".to_owned()
}

fn default_rules() -> Vec<Rule> {
    vec![DEFAULT_SINK_RULE.parse().expect("the default rule is valid")]
}
