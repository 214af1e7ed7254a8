//! What is stored so that a table of many databases can share one topic. Each of those databases is a *tenant*.
//!
//! Such a table has two kinds of checkpoint. The table's own describes the topic: one stream, with one sequence of
//! epochs and `seq`s, in the [union](super::union) of the tenants' shapes. It has no position. Each tenant has another,
//! with its position, its snapshot and its own shape.

use serde::{Deserialize, Serialize};

/// Stands for the database in the topics' names, and in control events that concern every tenant.
pub const ALL_DATABASES: &str = "databases";

/// The most databases that one pipeline reads.
pub const MAX_DATABASES: usize = 5000;

/// The part of the table's own checkpoint that only a shared table has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    /// A random id, which changes whenever every tenant has to reload.
    pub generation: i64,
    /// The highest id that a column of the union has had. Ids are never reused.
    pub last_column_id: i32,
    /// Hashes of the names of the databases that existed when the stream began, and have yet to join it. Their columns
    /// belong to the table's first shape, and are no schema change.
    pub initial_tenants: Vec<u32>,
    /// The schema changes that some tenant has brought, oldest first. The other tenants pass them without a decision.
    pub announced: Vec<Announced>,
    /// The sum of every tenant's [`Tenancy::digest`]. It shows whether a tenant's checkpoint has been lost.
    pub tenants_digest: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announced {
    /// A hash of the change's description.
    pub change: u32,
    /// A hash of the name of the column that it concerns, if there is one.
    pub column: Option<u32>,
    /// The epoch that its control event began.
    pub epoch: i32,
}

/// The part of a tenant's checkpoint that relates it to the shared stream. Its epochs and `seq` are that stream's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenancy {
    /// A random id. A database that is removed and added again gets a new one.
    pub id: i64,
    /// The [`Sharing::generation`] in which the tenant's latest snapshot began.
    pub generation: i64,
    /// The epoch that the latest start or end of one of its reloads began.
    pub epoch: i32,
    /// The epoch that its latest reload began. LSNs of earlier epochs may belong to a history that has been undone.
    pub reloaded_at: i32,
    /// The first `seq` of a reload that is under way.
    pub reload_from: Option<i64>,
}

impl Tenancy {
    /// Changes with every event that the tenant publishes. `next_seq` is that of the tenant's own checkpoint.
    pub fn digest(&self, next_seq: i64) -> i64 {
        (self.id | 1).wrapping_mul(next_seq)
    }
}

/// The part of a control event that only a shared table's has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedEvent {
    /// The event completes the table's first shape, so no DDL rule applies to it.
    pub is_initial: bool,
    /// Some tenant has a transaction with events on both sides of this one.
    pub splits_transaction: bool,
    /// For a schema change, how the tenant's own columns have changed. The union may show only a part of that.
    pub differences: Vec<String>,
}
