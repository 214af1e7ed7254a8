//! The checkpoint: everything that the source stores about one table.
//!
//! It is one JSON record in the checkpoints topic, keyed by the table's name. The source commits it in the same Kafka
//! transaction as the events that it covers. So after any crash, the last checkpoint describes exactly the events that
//! readers can see, and resuming from it neither loses nor repeats one.
//!
//! The fields answer five questions:
//!
//! 1. Where do the events go? `topic`, `stream`, `epoch`, `next_seq`, `ends` and `shape`.
//! 2. Where does reading resume? `mode`, `cursor`, `snapshot` and `next_command`.
//! 3. Has anything happened that no change event reports, such as a restore, a truncate or an edited pipeline file?
//!    `settings_hash`, `fork`, `had_rows`, `binding`, `continuity`, `value_dependencies` and `partitions` record the
//!    state that the source compares with.
//! 4. Is the table waiting or stopped? `presence`, `hold` and `gap` keep that across a restart.
//! 5. How complete is what has been published? `run`, `has_interval`, `complete_before_ms`, `consistency` and
//!    `caught_up_at` tell a sink, together with the source's [reports](super::progress).
//!
//! Checkpoints outlive releases. A new field needs a default, and a renamed field keeps its name in JSON.

mod key_charset;
mod partitions;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::{
    key_charset::KeyCharset,
    partitions::{ChangeCounts, Partitions},
};
use super::{
    FORMAT, Lsn, Parameter, Result, Shape, StreamName, TableName,
    binding::Binding,
    change::Change,
    continuity::SourceContinuity,
    control::{ControlEvent, ControlKind},
    cursor::{CdcCursor, Cursor, Mode, TrackingCursor},
    debezium::{DebeziumState, no_own_events},
    hash::random_id,
    rejected::RejectedRows,
    tenant::{SharedEvent, Sharing, Tenancy},
    types::TimePrecision,
    watermark::{StateStoreManifest, WatermarkCursor},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The [`FORMAT`](super::FORMAT) of the release that wrote the checkpoint.
    pub format: i32,
    pub database: String,
    pub table: TableName,
    pub topic: String,
    /// A random id for this sequence of events. A table that starts again from nothing gets a new id, so readers can
    /// tell its events from older ones in the same topic.
    pub stream: i64,
    /// The current epoch. Each [control event](super::control) increments it.
    pub epoch: i32,
    /// The sequence number of the next event. The sink uses these numbers to keep an older event from overwriting a
    /// newer row.
    pub next_seq: i64,
    /// For each Kafka partition, the offset after the last event. The length is the topic's partition count.
    pub ends: Vec<i64>,
    /// The columns and the key that events of the current epoch have.
    pub shape: Shape,
    pub mode: Mode,
    /// A hash of the settings that decide which rows and values are read. The table is reloaded when it changes.
    #[serde(rename = "recipe")]
    pub settings_hash: String,
    /// The position in the source's changes.
    pub cursor: Cursor,
    /// The GUID of the database's recovery fork, which a restore changes. CDC normally detects a restore by its
    /// [`Anchor`](super::cursor::Anchor), and needs this only while [`CdcCursor::rows_ahead`] is set.
    pub fork: Option<String>,
    /// Whether the table is known to have had rows. If it is then found empty and no delete was read, it has been
    /// truncated.
    pub had_rows: bool,
    /// When the last snapshot ended, in milliseconds since 1970. Periodic reloads are timed from this.
    pub snapshot_ended_ms: i64,
    /// Every change committed before this time is published. It serves to report lag, and recovery never relies on it.
    pub read_until_ms: Option<i64>,
    /// The snapshot in progress, if any.
    pub snapshot: Option<Snapshot>,
    /// The table's commands below this offset of the commands topic have been carried out.
    pub next_command: i64,
    pub presence: Presence,
    pub hold: Option<Hold>,
    /// The database that the cursor and the object ids belong to.
    #[serde(default)]
    pub binding: Binding,
    /// Digests of the published events, which show whether Kafka still holds them.
    #[serde(rename = "written", default)]
    pub continuity: SourceContinuity,
    /// Set when changes were lost under `on_gap = "stop"`, to the cause. The table stays stopped until it is reloaded.
    #[serde(default)]
    pub gap: Option<String>,
    /// The columns that were excluded or hashed, so that renaming one does not publish it.
    #[serde(default)]
    pub withheld: Withheld,
    /// `None` in a checkpoint from a release that did not store this.
    #[serde(rename = "basis", default)]
    pub value_dependencies: Option<ValueDependencies>,
    /// The widest class of characters in the text keys published so far. `None` if some keys were published by a
    /// release that did not track this.
    #[serde(rename = "repertoire", default)]
    pub key_charset: Option<KeyCharset>,
    /// The table's SQL Server partitions, as last seen in a state that the published changes explain. Comparing with
    /// this detects a partition switch.
    #[serde(default)]
    pub partitions: Option<Partitions>,
    /// A random id of the source's attempt that wrote the checkpoint, which that attempt's reports have too. `None`
    /// in a checkpoint from a release that wrote no reports.
    #[serde(default)]
    pub run: Option<i64>,
    /// The table is read only at its `interval`, so it does not keep up with the other CDC tables.
    #[serde(default)]
    pub has_interval: bool,
    /// Everything committed before this time is published, once the snapshot has ended. Unlike `read_until_ms` it is
    /// no estimate, and can only be too early.
    #[serde(default)]
    pub complete_before_ms: Option<i64>,
    /// See [`Checkpoint::consistent_from`].
    #[serde(default)]
    pub consistency: Consistency,
    /// CDC only: the commit that the table had to pass to acknowledge the commands below `next_command`. A reload
    /// acknowledges them when it starts, and has satisfied them only from [`Checkpoint::consistent_from`] on.
    #[serde(default)]
    pub caught_up_at: Option<Lsn>,

    /// Set in the checkpoint that describes the topic of a table with [tenants](super::tenant).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Box<Sharing>>,
    /// Set in a tenant's checkpoint. Its epochs and `seq`s are its own, and appear in no event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenancy: Option<Tenancy>,
    /// Set if the table's changes also go to a topic in Debezium's format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debezium: Option<Box<DebeziumState>>,
    /// The rows whose latest change could not be published.
    #[serde(default, skip_serializing_if = "RejectedRows::is_empty")]
    pub rejected: RejectedRows,
}

/// A snapshot reads each row at another moment, so a CDC table's copy matches no one commit until the stream has passed
/// all of those moments.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    Pending,
    From(Lsn),
}

impl Default for Consistency {
    fn default() -> Self {
        Consistency::From(Lsn::ZERO)
    }
}

/// What the published values depend on, besides the shape and the settings hash. A change here can alter values without
/// any change event, so it may call for a reload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueDependencies {
    pub time_precision: TimePrecision,
    /// Whether `invalid_text = "replace"` was set.
    pub replaces_text: bool,
    /// For each collation, the ids of the text columns that have it.
    pub collations: BTreeMap<String, Vec<i32>>,
    /// Change Tracking only: the table's `modify_date`, and a hash of its catalog entry at that time. A new date with
    /// the same hash means an ALTER that left no visible difference, and that may have rewritten values.
    pub definition: Option<(i64, String)>,
    /// Change Tracking only: the id of the table's internal tracking table. It changes when tracking is turned off and
    /// on, which a partition switch requires.
    #[serde(default)]
    pub tracking_table: Option<i32>,
    /// For each column of `add_columns`, by its id, a hash of its expression.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expressions: Vec<(i32, String)>,
}

/// The columns that the pipeline file excluded or hashed. The file names columns, and names can change, so this records
/// the ids that those names referred to.
///
/// Names are stored as hashes, since even the name of an excluded column stays out of Kafka.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withheld {
    /// The last entry is the table that is being replicated. The others are tables that had its name before, and that
    /// still exist under another name.
    pub objects: Vec<WithheldObject>,
    /// The names in `exclude_columns` and `hash_columns` that have matched a column at some time. If such a name
    /// matches none later, it is not reported as a typo.
    pub matched: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WithheldObject {
    pub object_id: i32,
    /// The id and the hashed name of each column that was excluded or hashed.
    pub columns: Vec<(i32, String)>,
    /// A hash of the `columns` setting at that time. Naming a column in a different list is how a user allows it to be
    /// published.
    pub listed: Option<String>,
}

/// A schema change at which a `[source] ddl` rule has made the table wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The epoch that the change began. A release command names it.
    pub epoch: i32,
    pub changes: Vec<Change>,
}

/// The progress of a snapshot. It is stored with each batch, so a restart resumes where the last batch ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The `seq` at which the snapshot began. When it ends, target rows with a lower `seq` are removed.
    pub first_seq: i64,
    /// Rows published so far.
    pub rows: u64,
    /// A description of the columns that `ranges` refers to. If the table's description no longer equals it, the ranges
    /// mean nothing and the snapshot starts again.
    pub order: String,
    /// The key ranges that are still to be read, in key order. The last range has no upper bound.
    pub ranges: Vec<Range>,
    /// A range was partly published, and has no unique key to resume from, so it must be read again from its start.
    /// Where repeated rows would do harm, the whole snapshot starts again instead.
    #[serde(rename = "torn")]
    pub has_partial_range: bool,
}

/// The keys above `after`, up to and including `through`. `None` is unbounded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub after: Option<Vec<Parameter>>,
    pub through: Option<Vec<Parameter>>,
}

/// Whether the source still has the table under the checkpoint's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Present,
    /// The table has been renamed to this, and a control event has announced it.
    Renamed(TableName),
    /// Dropped, or renamed and now replicated under its new name.
    Ended,
}

impl Checkpoint {
    /// The checkpoint of a stream that has yet to publish its first control event. `ends` are its topic's.
    pub fn new(
        database: String,
        table: TableName,
        (topic, ends): (String, Vec<i64>),
        shape: Shape,
        mode: Mode,
    ) -> Self {
        Checkpoint {
            format: FORMAT,
            database,
            table,
            topic,
            stream: random_id(),
            epoch: 0,
            next_seq: 1,
            ends,
            shape,
            mode,
            settings_hash: String::new(),
            cursor: Cursor::None,
            fork: None,
            had_rows: false,
            read_until_ms: None,
            snapshot_ended_ms: 0,
            snapshot: None,
            next_command: 0,
            presence: Presence::Present,
            hold: None,
            binding: Binding::default(),
            continuity: SourceContinuity::default(),
            gap: None,
            withheld: Withheld::default(),
            value_dependencies: None,
            partitions: None,
            key_charset: None,
            run: None,
            has_interval: false,
            complete_before_ms: None,
            consistency: Consistency::default(),
            caught_up_at: None,
            sharing: None,
            tenancy: None,
            debezium: None,
            rejected: RejectedRows::default(),
        }
    }

    pub fn name(&self) -> StreamName<'_> {
        StreamName { table: &self.table, database: self.tenancy.map(|_| self.database.as_str()) }
    }

    /// Enters the next epoch, and returns the control event that begins it. The publisher fills in its offsets.
    pub fn begin_epoch(&mut self, kind: ControlKind, ts_ms: i64) -> ControlEvent {
        self.epoch += 1;
        ControlEvent {
            format: self.format,
            kind,
            database: self.database.clone(),
            table: self.table.clone(),
            topic: self.topic.clone(),
            mode: self.mode,
            stream: self.stream,
            epoch: self.epoch,
            ends: Vec::new(),
            seq: self.next_seq,
            sweep: None,
            position: self.cursor.to_string(),
            ts_ms,
            reason: None,
            shape: self.shape.clone().into(),
            ddl: None,
            digests: Vec::new(),
            shared: self.sharing.as_ref().map(|_| SharedEvent::default()),
        }
    }

    /// CDC only: the lowest cut at which the table, with its latest snapshot's rows, equals the source as of that cut.
    /// `None` during a snapshot, and until the stream has passed its rows and a table with no key is recounted.
    pub fn consistent_from(&self) -> Option<Lsn> {
        match self.consistency {
            Consistency::From(lsn) if self.snapshot.is_none() => Some(lsn),
            _ => None,
        }
    }

    /// False if the table's changes go only to its Debezium topic. `topic` then need not exist.
    pub fn has_own_events(&self) -> bool {
        !self.ends.is_empty()
    }

    pub fn require_own_events(&self) -> Result<()> {
        if self.has_own_events() { Ok(()) } else { Err(no_own_events().at(&self.table)) }
    }

    pub fn cdc(&self) -> &CdcCursor {
        let Cursor::Cdc(cursor) = &self.cursor else { unreachable!("a change of mode starts a new cursor") };
        cursor
    }

    pub fn cdc_mut(&mut self) -> &mut CdcCursor {
        let Cursor::Cdc(cursor) = &mut self.cursor else { unreachable!("a change of mode starts a new cursor") };
        cursor
    }

    pub fn tracking_mut(&mut self) -> &mut TrackingCursor {
        let Cursor::Tracking(cursor) = &mut self.cursor else { unreachable!("a change of mode starts a new cursor") };
        cursor
    }

    pub fn watermark_mut(&mut self) -> &mut WatermarkCursor {
        let Cursor::Watermark(cursor) = &mut self.cursor else { unreachable!("a change of mode starts a new cursor") };
        cursor
    }

    pub fn state_store_mut(&mut self) -> &mut StateStoreManifest {
        self.watermark_mut().state_store.as_mut().expect("a poll opens the state store first")
    }

    /// Marks the table for a reload, after a `rebind` to a database that does not continue its history. The mark is
    /// an empty `settings_hash`, which no real hash equals. It stays in later checkpoints until the reload begins.
    pub fn start_over(&mut self) {
        (self.settings_hash, self.gap, self.value_dependencies) = (String::new(), None, None);
    }

    /// Whether [`Checkpoint::start_over`] has marked the table. Its cursor and object ids then belong to another
    /// database.
    pub fn owes_reload(&self) -> bool {
        self.settings_hash.is_empty()
    }
}
