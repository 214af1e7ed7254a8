//! The queues in which a pool's callers wait to share a statement. `coalesced` has the calls that use them.

use std::sync::atomic::AtomicBool;

use super::state::Stored;
use crate::{model::TableName, service::Coalescer};

#[derive(Default)]
pub struct Queues {
    pub first_states: Coalescer<Stored, Option<Stored>>,
    pub reopenings: Coalescer<Stored, Option<Stored>>,
    pub confirmations: Coalescer<(TableName, i64), bool>,
    pub absences: Coalescer<TableName, bool>,
    /// Each request is a table, and a condition on it that would make it suspect.
    pub inspections: Coalescer<(TableName, Option<String>), Option<Inspection>>,
    /// Whether this process has begun to write TAILRACE.PROGRESS, and so has made sure that it exists.
    pub has_written_progress: AtomicBool,
}

/// What one query has found out about a target table.
pub struct Inspection {
    /// The digest of the table's definition.
    pub definition: String,
    /// Whether the definition names a security policy, or a tag that may carry one.
    pub shows_policies: bool,
    pub is_suspect: bool,
}
