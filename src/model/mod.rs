//! The data that the source, the sink and the commands share. Nothing here does I/O, writes SQL or knows a driver.
//!
//! - Tables: [`TableName`], [`Pattern`], [`Shape`], [`types`] and [`value`].
//! - What the source stores: a [`checkpoint`] for each table, with the [`cursor`] of its mode, and its [`progress`].
//! - What travels beside the events: [`control`] events, [`command`]s, and the digests of [`continuity`].
//! - Which process works where: [`binding`] and [`sharding`].
//! - What many databases need in order to share a topic: each [`tenant`]'s record, and the [`union`] of their shapes.
//! - What happens at a schema [`change`]: the [`rules`].
//! - What goes wrong: [`error`], [`finding`], and the rows that are [`rejected`].

pub mod binding;
pub mod canonical;
pub mod change;
pub mod checkpoint;
pub mod command;
pub mod continuity;
pub mod control;
pub mod cursor;
pub mod debezium;
mod engine;
pub mod erasure;
pub mod error;
pub mod exclusion;
pub mod finding;
pub mod hash;
pub mod identifier;
pub mod jdbc_column;
pub mod layout;
pub mod lsn;
mod parameter;
mod pattern;
pub mod probe;
pub mod progress;
pub mod rejected;
pub mod rules;
pub mod shape;
pub mod sharding;
mod stored;
mod stream_name;
mod table_name;
mod target_type;
pub mod tenant;
pub mod types;
pub mod union;
pub mod value;
pub mod watermark;

pub use engine::Engine;
pub use error::{Code, Error, Kind, Result};
pub use lsn::Lsn;
pub use parameter::Parameter;
pub use pattern::{Databases, Pattern};
pub use shape::{Column, Shape};
pub use sharding::Shard;
pub use stored::{FORMAT, SHARED_FORMAT, format_for, read_record, read_stored};
pub use stream_name::StreamName;
pub use table_name::TableName;
pub use target_type::{SCALE_KEPT_AS_TEXT, TargetType};
pub use types::{LogicalType, SqlType};
pub use value::Value;
