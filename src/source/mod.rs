//! The source service, which copies tables from SQL Server to Kafka.
//!
//! The layers, from the top:
//!
//! - `recovery` starts the service, and starts it again after a failure.
//! - With `databases`, `tenants` runs a supervisor for each database, and `shared` merges what they publish.
//! - `supervisor` runs one `task` for each selected table, and the `poller`s that all tables share.
//! - A task alternates between its table's mode (`modes`), `snapshot` rounds and `repair` requests.
//! - `epochs` publishes schema changes, and the start and end of snapshots.
//! - `debezium` takes over a connector's topics, and writes there what is not a change of a row.
//! - `table` holds a table's checkpoint and description, and publishes what `encoder` has made of its rows.
//! - `reporter` says how far all tables are published, and `ending` brings those of a `--once` run to one commit.
//! - [`preflight`] and [`selection`] decide how a table is read, and which of its columns.

pub mod binding;
pub mod capture_instances;
pub mod capture_job;
mod context;
mod control_batch;
mod debezium;
mod encoder;
mod ending;
mod epochs;
mod health;
mod interrupt;
pub mod limits;
mod modes;
mod pace;
mod poller;
pub mod preflight;
mod recovery;
mod repair;
mod reporter;
mod schemas;
pub mod selection;
mod shared;
mod snapshot;
mod state_store;
mod supervisor;
mod table;
mod task;
mod tenants;
mod topic;
mod transaction_index;
mod unique_keys;

pub use debezium::refuse_running_connector;
pub use recovery::run;
pub use tenants::Servers;
