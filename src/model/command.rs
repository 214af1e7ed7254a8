//! Requests from an operator to the source or a sink, which may be running or not.

use serde::{Deserialize, Serialize};

use super::{TableName, control::ControlEvent};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub format: i32,
    pub table: TableName,
    #[serde(flatten)]
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Snapshot,
    /// Lets the source go past the schema change that began `epoch`.
    Release {
        stream: i64,
        epoch: i32,
    },
    /// Tells one sink what to do with that change.
    Settle {
        sink: String,
        stream: i64,
        epoch: i32,
        apply: bool,
    },
}

/// The commands topic so far, each command with its offset.
#[derive(Clone, Debug, Default)]
pub struct Commands(pub Vec<(i64, Command)>);

impl Commands {
    pub fn next_offset(&self) -> i64 {
        self.0.last().map_or(0, |(offset, _)| offset + 1)
    }

    fn for_table<'a>(&'a self, table: &'a TableName) -> impl DoubleEndedIterator<Item = (i64, &'a Request)> {
        self.0
            .iter()
            .filter(move |(_, command)| command.table == *table)
            .map(|(offset, command)| (*offset, &command.request))
    }

    pub fn wants_snapshot(&self, table: &TableName, since: i64) -> bool {
        self.for_table(table).any(|(offset, request)| offset >= since && *request == Request::Snapshot)
    }

    pub fn released(&self, table: &TableName, stream: i64, epoch: i32) -> bool {
        self.for_table(table).any(|(_, request)| *request == Request::Release { stream, epoch })
    }

    /// Whether to apply the change or skip it, if someone has said.
    pub fn decision(&self, for_sink: &str, event: &ControlEvent) -> Option<bool> {
        self.for_table(&event.table).rev().find_map(|(_, request)| match request {
            Request::Settle { sink, stream, epoch, apply }
                if (sink.as_str(), *stream, *epoch) == (for_sink, event.stream, event.epoch) =>
            {
                Some(*apply)
            }
            _ => None,
        })
    }
}
