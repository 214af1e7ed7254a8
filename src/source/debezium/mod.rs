//! Keeps a second topic for each table, in the format of Debezium's SQL Server connector.
//!
//! The [encoder](super::encoder::debezium) writes the changes of rows. They commit with the table's checkpoint, so they
//! too are published exactly once. This module does the rest:
//!
//! - [`topic`] opens a table's topic, and [`takeover`] finds where a connector has left it. `survey` looks at all of a
//!   database's topics once, before any is written.
//! - [`reload`] decides who gets a snapshot, and deletes the rows that it finds gone.
//! - [`schema_changes`] and [`Notices`] write the topics that all tables share.

mod last_changes;
mod notices;
pub mod reload;
pub mod schema_changes;
mod survey;
pub mod takeover;
pub mod topic;
mod transactions;

pub use self::{notices::Notices, survey::refuse_running_connector};
