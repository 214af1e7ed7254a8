//! How far the source has published, which tells a sink where it can stop without splitting a transaction.
//!
//! Each source process keeps one [`Report`] in the checkpoints topic. It commits after the checkpoints that it vouches
//! for, so whoever has read a report has also read the offsets below which all of its events lie.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Lsn, Shard, TableName,
    checkpoint::Checkpoint,
    cursor::{Cursor, Mode},
    format_for,
};

/// The key of a report is this, followed by its shard's index. No checkpoint's key begins so.
pub const KEY: &str = "progress";
/// The most JSON that a report's table names may take. Kafka's default limit for a record is about twice this.
const NAMES_BYTES: usize = 512 << 10;

/// A point in the source's history, up to which changes are published.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cut {
    /// Every transaction that committed at or below this LSN is included. `None` in the polled modes.
    pub lsn: Option<Lsn>,
    /// Everything committed before this time is included, in milliseconds since 1970 in UTC.
    pub before_ms: Option<i64>,
}

/// One source process's statement that its streaming CDC tables are all published through one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format: i32,
    /// The report vouches for the tables whose latest checkpoint has this [`Checkpoint::run`]. `None` if it vouches for
    /// no table.
    pub run: Option<i64>,
    #[serde(flatten)]
    pub shard: Shard,
    /// `None` if none of the process's tables streams.
    pub lsn: Option<Lsn>,
    /// Everything committed before this time lies at or below `lsn`.
    pub before_ms: Option<i64>,
    /// The tables that are not published through `lsn`, although their checkpoints may not show it.
    pub outside: BTreeSet<TableName>,
    /// The tables that are selected, and have no checkpoint yet. They are outside too.
    pub unpublished: BTreeSet<TableName>,
    /// With `databases`, the one that the report is about. Each has its own LSNs, and so its own cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// That database has been dropped, or is no longer selected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_gone: bool,
}

impl Report {
    /// A report that vouches for no table.
    pub fn empty(shard: Shard, database: Option<String>) -> Report {
        let (format, outside, unpublished) = (format_for(database.is_some()), BTreeSet::new(), BTreeSet::new());
        Report { format, run: None, shard, lsn: None, before_ms: None, outside, unpublished, database, is_gone: false }
    }

    pub fn key(&self) -> String {
        let database = self.database.as_ref().map(|database| format!("/{database}"));
        format!("{KEY}{}{}", self.shard.index, database.unwrap_or_default())
    }

    /// Whether the table that has this latest checkpoint is published through the report's cut.
    pub fn vouches_for(&self, checkpoint: &Checkpoint) -> bool {
        self.run.is_some()
            && self.run == checkpoint.run
            && checkpoint.follows_reports()
            && checkpoint.snapshot.is_none()
            && !self.outside.contains(&checkpoint.table)
            && !self.unpublished.contains(&checkpoint.table)
    }

    /// Keeps the report small enough for Kafka. One that cannot name all of its exceptions vouches for no table, which
    /// leaves each table to its own checkpoint.
    pub fn limit_size(&mut self) {
        let mut size = 0;
        let mut fits = |table: &TableName| {
            size += serde_json::to_vec(table).expect("a name is JSON").len() + 1;
            size <= NAMES_BYTES
        };
        self.unpublished.retain(&mut fits);
        self.outside.retain(&mut fits);
        self.run.take_if(|_| size > NAMES_BYTES);
    }
}

impl Checkpoint {
    /// Whether the table is of a kind that reports cover. No report has to name the others as outside.
    pub fn follows_reports(&self) -> bool {
        self.mode == Mode::Cdc && !self.has_interval
    }

    /// How far this checkpoint alone shows the table to be published.
    pub fn cut(&self) -> Cut {
        Cut {
            lsn: match &self.cursor {
                Cursor::Cdc(cursor) => Some(cursor.position.last_whole_commit()),
                _ => None,
            },
            before_ms: self.complete_before_ms.filter(|_| self.snapshot.is_none()),
        }
    }
}
