//! The description of one kind of target, as plain data.
//!
//! Shared code never asks which server it is writing to. It reads the property that it depends on from a
//! [`TargetSpec`]. Each target defines one, as a static in its own folder, and reading it needs no connection.

use std::fmt;

use super::names::NameRules;
use crate::{
    config::Write,
    lexer::Syntax,
    model::{Code, Engine, Error, Kind, Result, SqlType, TargetType},
};

pub struct TargetSpec {
    /// The name under which states and bindings record this kind of target.
    pub engine: Engine,
    /// The target's heading in the report of `tailrace check`.
    pub check_label: &'static str,
    pub syntax: Syntax,
    pub keywords: Keywords,
    pub names: NameRules,
    pub types: TypeTable,
    pub capabilities: Capabilities,
    /// The write modes that the target cannot do, each with the message that says so.
    pub unsupported_writes: &'static [(Write, &'static str)],
    /// The codes of the errors with which a unique index refuses a row.
    pub duplicate_key_codes: &'static [Code],
    /// Whether an error with this code can be the fault of one row's values, so that other rows might be loaded.
    pub is_row_error: fn(Code) -> bool,
}

/// Fixed pieces of SQL.
pub struct Keywords {
    pub true_literal: &'static str,
    pub false_literal: &'static str,
    /// The current time, with its offset.
    pub now: &'static str,
    /// What limits a query to one row: the text that follows SELECT, and the text that ends the query.
    pub one_row: [&'static str; 2],
    /// The state table's column definitions, for TARGET, OWNER, VERSION, STATE and UPDATED_AT.
    pub state_columns: &'static str,
    /// The column definitions of TAILRACE.PROGRESS.
    pub progress_columns: &'static str,
    /// What follows a value that is compared with the TARGET column of those two tables.
    pub target_collation: &'static str,
}

pub struct TypeTable {
    /// The type of a new column for values of a source type.
    pub for_source: fn(SqlType) -> TargetType,
    /// A type's name in the target's SQL.
    pub name: fn(TargetType) -> String,
    /// Whether a column can be altered in place, with its values unchanged, to hold the type `wanted`. `found` is
    /// the column's type if this type table knows it, and `declared` is the type as the server describes it.
    pub can_widen: fn(found: Option<TargetType>, declared: &str, wanted: TargetType) -> bool,
    /// Whether the server can create a table with columns of these types.
    pub fit_in_row: fn(&[TargetType]) -> bool,
}

/// The ways in which servers differ that change what the sink sends.
pub struct Capabilities {
    /// The server enforces constraints, fires triggers or limits a row's width, so a table can refuse a row.
    pub enforces_constraints: bool,
    /// A first snapshot is copied into the empty table, without a MERGE. That suits a server where MERGE costs far
    /// more than a copy. The table holds duplicate keys for a while, so it must not enforce a unique index.
    pub copies_first_load: bool,
    /// A MERGE may have several `WHEN MATCHED ... UPDATE` clauses.
    pub merges_with_several_updates: bool,
    /// Each statement has a noticeable cost, so checks go into statements that have to run anyway.
    pub minimizes_statements: bool,
    /// The server caches a plan for each statement text, so the text should not vary from load to load.
    pub caches_plans_by_text: bool,
    /// An UPDATE locks its whole table, so many states are spread over several state tables.
    pub spreads_states: bool,
    /// COMMIT may report success although another session has aborted the transaction.
    pub may_lose_commits: bool,
    /// An altered column can end up with a wider type than was asked for, so a table is described again after it has
    /// been altered for adoption.
    pub widens_beyond_request: bool,
}

impl TargetSpec {
    pub fn type_for(&self, source: SqlType) -> TargetType {
        (self.types.for_source)(source)
    }

    pub fn type_name(&self, target_type: TargetType) -> String {
        (self.types.name)(target_type)
    }

    pub fn check_write_mode(&self, write: Write) -> Result<()> {
        match self.unsupported_writes.iter().find(|(unsupported, _)| *unsupported == write) {
            Some((_, message)) => Err(Error::table(message)),
            None => Ok(()),
        }
    }

    pub fn may_refuse_row(&self, error: &Error) -> bool {
        error.kind == Kind::Table
            && error.code.is_some_and(|code| code == Code::UnfitValue || (self.is_row_error)(code))
    }

    /// Whether `error` says that a unique index has refused a row.
    pub fn is_duplicate_key(&self, error: &Error) -> bool {
        error.code.is_some_and(|code| self.duplicate_key_codes.contains(&code))
    }
}

impl Keywords {
    /// An expression that turns a condition into a value that a boolean column can store.
    pub fn flag(&self, condition: &str) -> String {
        format!("CASE WHEN {condition} THEN {} ELSE {} END", self.true_literal, self.false_literal)
    }
}

impl PartialEq for TargetSpec {
    fn eq(&self, other: &Self) -> bool {
        self.engine == other.engine
    }
}

impl fmt::Debug for TargetSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.engine.fmt(f)
    }
}
