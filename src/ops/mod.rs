//! The operator's commands, a module for each, and the HTTP endpoints.
//!
//! `cli` parses the arguments and calls in here. Nothing in this folder writes SQL: statements come from `sqlserver`
//! and `targets`. Only `query --into`, which loads into Snowflake alone, asks which kind of target the file has.

mod acls;
mod alerts;
pub mod binding;
pub mod check;
mod databases;
pub mod ddl;
pub mod destroy;
pub mod erase;
mod http;
pub mod init;
mod progress;
pub mod query;
pub mod rebind;
pub mod replay;
pub mod requests;
mod rollout;
pub mod selftest;
pub mod serve;
pub mod status;
mod stored;
mod table_argument;
pub mod tail;
pub mod verify;
pub mod wait;

pub use progress::LogWriter;
