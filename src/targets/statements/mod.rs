//! The SQL that changes a target's rows, written once for all targets. Nothing here does I/O.
//!
//! Statements are built with a [`Sql`], which is a handle on the target's [`Dialect`], and that dialect quotes all
//! names and values. In every statement the target table has the alias `t`, and the staged events have the alias `s`.

pub(super) mod adoption;
pub(super) mod apply;
mod copies;
pub(super) mod effects;
pub(super) mod erasure;
pub(super) mod foreign_keys;
mod history;
pub(super) mod insert;
mod merge;
pub(super) mod placement;
pub(super) mod replay;
pub(super) mod sentinels;
pub(super) mod states;
pub(super) mod swaps;
pub(super) mod tenants;
mod unique;

pub(super) mod dialect;
mod fragments;
mod sql;
mod staging;

pub use self::{dialect::Dialect, sql::Sql};
pub(super) use self::{
    fragments::{Assignments, chunks, first_per_window, list, values},
    staging::{Bounds, Contents, StagingTable},
};
