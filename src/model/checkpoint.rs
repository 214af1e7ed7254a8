//! Everything that the source must remember about a table. It is committed with the events that
//! it describes, so the two never disagree.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Lsn, Shape, TableName, control::Change};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub format: i32,
    pub database: String,
    pub table: TableName,
    pub topic: String,
    /// Random, so that a reader can tell this stream from any other on the same topic.
    pub stream: i64,
    pub epoch: i32,
    pub next_seq: i64,
    /// For each partition, the offset after the last event. Its length is the partition count.
    pub ends: Vec<i64>,
    pub shape: Shape,
    pub instance: Instance,
    pub position: Position,
    pub anchor: Anchor,
    /// The last row of the DDL history that has been published.
    pub ddl_lsn: Lsn,
    pub snapshot: Option<Snapshot>,
    /// Commands below this offset of their topic are done.
    pub next_command: i64,
    pub presence: Presence,
    pub hold: Option<Hold>,
    /// A capture instance that we have left, and that still exists.
    pub retired_instance: Option<String>,
}

/// A schema change at which `[source] ddl` holds the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub epoch: i32,
    pub changes: Vec<Change>,
}

/// A capture instance. Its name can be reused, so the id of its change table goes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub name: String,
    pub object_id: i32,
}

/// The next change to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The first commit that is not wholly published.
    pub from: Lsn,
    /// The last published row of that commit, if any.
    pub after: Option<RowId>,
}

/// A change row's place within its transaction, in the order in which it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowId {
    /// Known only when reading the change table.
    pub command_id: Option<i32>,
    pub seqval: Lsn,
    pub operation: i32,
}

/// A commit that we have seen, with its time on the server's clock. A restore reuses LSNs, but
/// never with the same times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub lsn: Lsn,
    pub local_ticks: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub first_seq: i64,
    pub rows: u64,
    /// The columns that the ranges are in terms of, spelled so that any change to them shows.
    pub order: String,
    /// What is left to read, in key order. The last range has no upper bound.
    pub ranges: Vec<Range>,
}

/// The keys above `after`, up to and including `through`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub after: Option<Vec<Parameter>>,
    pub through: Option<Vec<Parameter>>,
}

/// A value that can be stored, and sent back to the server without loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    Int(i64),
    /// The bits of a double, which JSON text need not keep.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Present,
    Renamed(TableName),
    /// Dropped, or renamed and now replicated under its new name.
    Ended,
}

impl Position {
    pub fn at(from: Lsn) -> Position {
        Position { from, after: None }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LSN {}", self.from)
    }
}

impl From<Lsn> for Parameter {
    fn from(lsn: Lsn) -> Parameter {
        Parameter::Bytes(lsn.0.to_vec())
    }
}

impl From<i32> for Parameter {
    fn from(number: i32) -> Parameter {
        Parameter::Int(number.into())
    }
}

impl From<&str> for Parameter {
    fn from(text: &str) -> Parameter {
        Parameter::Text(text.to_owned())
    }
}
