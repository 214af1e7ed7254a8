//! Everything that talks to Kafka.
//!
//! A pipeline has one *data topic* for each table, and a few *internal topics* that hold its state: checkpoints,
//! control events, commands and status reports. [`topics`] names them all.
//!
//! The source writes through the [`publisher`]. Both services follow the internal topics with a [`journal`], and
//! share their tables with other processes through [`membership`]. Most functions take a [`Cluster`], which holds
//! the clients that a process shares.
//!
//! The modules are declared here in layers, separated by blank lines. A layer imports only from the layers after it.

pub mod membership;
pub mod publisher;

pub mod continuity;
pub mod journal;
pub mod tails;

pub mod checkpoints;

pub mod provision;
pub mod reader;
pub mod timestamps;

mod cluster;

mod client;
pub mod topics;

mod admin;
pub mod connect;
pub mod login;

pub use admin::{AdminError, TopicSpec};
pub use client::{FetchOptions, Logger, Record, has_code, is_denial, metadata::positions};
pub use cluster::Cluster;
