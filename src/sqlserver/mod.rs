//! Everything that Tailrace says to SQL Server: connections, the T-SQL, and the reading of its results.
//!
//! - Connecting: `login` opens a connection, and `connection` pools connections behind [`Server`]. Only those two,
//!   `errors` and `driver_row` use the driver, tiberius. `tds` reads the replies that carry a user's rows.
//! - Metadata: [`catalog`] describes tables, [`capture`] their CDC instances, [`access`] the login's permissions, and
//!   [`storage`] sizes and retention.
//! - Reading rows: [`changes`] (CDC), [`tracking`] (Change Tracking), [`watermark`], [`keyset`] (snapshots and lookups
//!   by key) and [`direct`] (a user's query). All of them select columns through [`projection`].
//! - SQL Server's type table, with the cast that each type is selected through: [`types`].
//! - Checking a read before its rows are trusted: [`consistency`].
//! - Pieces of T-SQL for those reads: [`quote`], [`expressions`], [`key_filter`] and [`missing_values`]. [`ddl_text`]
//!   parses the statements in CDC's DDL history.
//! - Statements for a DBA: [`setup`] and [`teardown`].
//! - The SQL of two commands: [`comparison`] for `verify`, and [`selftest`].
//!
//! A few conventions hold throughout. A *cell* is one column of one result row. The table that is read has the alias
//! `t`. Times from the server are *ticks*: 100-nanosecond units since 1970, on the server's local clock unless a
//! comment says UTC.

pub mod access;
pub mod capture;
pub mod catalog;
pub mod changes;
pub mod clock;
pub mod comparison;
mod connection;
pub mod consistency;
pub mod ddl_text;
pub mod direct;
mod driver_row;
mod errors;
pub mod expressions;
pub mod identity;
pub mod instance;
pub mod key_filter;
pub mod keyset;
mod login;
pub mod missing_values;
pub mod platform;
pub mod projection;
pub mod quote;
mod row;
pub mod selftest;
pub mod setup;
pub mod storage;
mod tds;
pub mod teardown;
pub mod tracking;
pub mod types;
pub mod watermark;

pub use connection::{BulkCell, DedicatedConnection, LONGEST_HOLD, Rows, Server, Statement};
pub use row::Row;
