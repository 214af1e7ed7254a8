//! What SQL Server's catalog says about the database and its tables.
//!
//! The catalog shows the present, which can be ahead of the changes that are being read. That is what "live" means in
//! [`LiveTable`] and [`LiveColumn`]. [`list`] finds the tables, and [`describe()`] reads one table's definition.

mod added;
mod database;
mod describe;
pub mod features;
pub mod jdbc;
mod listing;
pub mod query;
mod table;

pub use added::add_column;
pub use database::{Database, database, has_cdc};
pub use describe::{COLUMN_FACTS, column, describe, partition_ids};
pub use listing::{Fingerprint, column_names, fingerprint, list, list_again, locate};
pub use table::{Entry, Formula, LiveColumn, LiveTable, UniqueIndex, Versioning};
