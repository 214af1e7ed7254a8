//! Control events, which the source writes to the control topic when a snapshot starts or ends, or a schema changes.
//!
//! A table's events are divided into numbered epochs, and each control event ends one epoch and begins the next. It
//! lists the end offset of every partition. A sink loads each partition up to that offset before it acts on the event,
//! which orders the event against the data of all partitions without a clock.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Lsn, Shape, TableName, change::Change, cursor::Mode, tenant::SharedEvent};

/// Its Avro form is `schemas/control.avsc`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlEvent {
    pub format: i32,
    pub kind: ControlKind,
    pub database: String,
    pub table: TableName,
    pub topic: String,
    pub mode: Mode,
    /// The table's [`Checkpoint::stream`](super::checkpoint::Checkpoint::stream).
    pub stream: i64,
    /// The epoch that this event begins.
    pub epoch: i32,
    /// For each partition, the offset after the last event of the epochs before.
    pub ends: Vec<i64>,
    /// The boundary in sequence numbers: events before this one have a lower `seq`, and events after it have this `seq`
    /// or a higher one.
    pub seq: i64,
    /// Set at the end of a snapshot, to the snapshot's first `seq`. A target row with a lower `seq` was not in the
    /// snapshot, so the source no longer has it. Removing those rows is the sweep.
    pub sweep: Option<i64>,
    /// The source's position, as text.
    pub position: String,
    pub ts_ms: i64,
    /// Why a snapshot starts.
    pub reason: Option<Reason>,
    /// The table's shape in the new epoch. Events share it, since a table that is refreshed every minute has a million
    /// control events a year.
    #[serde(serialize_with = "write_shape", deserialize_with = "read_shape")]
    pub shape: Arc<Shape>,
    pub ddl: Option<Ddl>,
    /// For each partition, the [digest](super::continuity) of the stream's events below `ends`. Empty in events that
    /// the first release wrote.
    #[serde(default)]
    pub digests: Vec<i64>,
    /// Set if many databases share the table. `database` and `position` are then those of the one that has caused the
    /// event.
    #[serde(default)]
    pub shared: Option<SharedEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ControlKind {
    /// A stream begins without a snapshot. In a shared table: every database publishes a snapshot after this.
    Start,
    SnapshotStart,
    SnapshotEnd,
    Ddl,
    /// The topic has more partitions from here on.
    Repartition,
    /// One database of a shared table begins to reload. Its first snapshot has no control events, since there are no
    /// older rows to sweep.
    DatabaseReloadStart,
    /// The sweep applies to that database's rows alone.
    DatabaseReloadEnd,
    /// An operator has removed one database of a shared table, and its rows are to be deleted.
    DatabaseRemoved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Reason {
    /// The table's initial load.
    First,
    Requested,
    /// Changes were lost, by retention or a restore.
    Gap,
    /// A change of schema or settings has altered the published values of existing rows.
    Backfill,
    Truncate,
    /// A full refresh, or a watermark table's check for deletes.
    Refresh,
    /// A snapshot that cannot resume was interrupted.
    Interrupted,
}

/// The details of a schema change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ddl {
    pub changes: Vec<Change>,
    /// The DDL statement, if SQL Server recorded it.
    pub statement: Option<String>,
    pub before: Shape,
    pub renamed_to: Option<TableName>,
    /// A statement that a DBA must run on the source before CDC captures a new column.
    pub dba_statement: Option<String>,
    /// The registry subject that holds the new Avro schema, if the topic's own subject rejected it as incompatible.
    pub subject: Option<String>,
}

impl ControlEvent {
    /// See [`SharedEvent::is_initial`].
    pub fn is_initial(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.is_initial)
    }

    /// Whether every row of the table is published after this event.
    pub fn begins_snapshot(&self) -> bool {
        self.kind == if self.shared.is_some() { ControlKind::Start } else { ControlKind::SnapshotStart }
    }

    /// Under CDC, the last commit that the source had wholly published before this event.
    pub fn last_commit_before(&self) -> Option<Lsn> {
        self.position.strip_prefix("LSN ")?.parse().ok().map(Lsn::previous)
    }

    /// The schema changes for a reader whose last shape of the table was `known`. A reader that skipped ahead to a
    /// reload has missed events, so there can be more changes than this event lists.
    pub fn changes_from(&self, known: &Shape) -> Vec<Change> {
        let mut changes: Vec<Change> = known.differences(&self.shape).iter().map(|d| d.change()).collect();
        // A shared table loses a column with the last database that had it. The first one has announced that change.
        changes.retain(|change| *change != Change::DropColumn || self.shared.is_none());
        changes.extend(self.ddl.iter().flat_map(|ddl| &ddl.changes));
        changes.sort();
        changes.dedup();
        changes
    }

    /// One line about the change, for the `LOG` action of a DDL rule.
    pub fn headline(&self, known: &Shape) -> String {
        let (changes, position) = (Change::list(&self.changes_from(known)), &self.position);
        let origin = self.shared.as_ref().map(|_| format!(" of {}", self.database)).unwrap_or_default();
        format!("{}: schema change {changes} at {position}{origin}", self.table)
    }

    /// The headline with the statement and each changed column, for the `REPORT` action.
    pub fn report(&self, known: &Shape) -> String {
        self.report_with(known, self.ddl.as_ref().and_then(|ddl| ddl.dba_statement.as_deref()))
    }

    /// As [`ControlEvent::report`], with this in place of the event's own statement for the DBA.
    pub fn report_with(&self, known: &Shape, dba_statement: Option<&str>) -> String {
        let mut report = self.headline(known);
        let ddl = self.ddl.as_ref();
        section(&mut report, "Source statement", ddl.and_then(|ddl| ddl.statement.as_ref()));
        section(&mut report, "New name", ddl.and_then(|ddl| ddl.renamed_to.as_ref()));
        section(&mut report, "Columns", known.differences(&self.shape));
        let own = self.shared.iter().flat_map(|shared| &shared.differences);
        section(&mut report, &format!("Columns in {}", self.database), own);
        section(
            &mut report,
            "The registry refused the new Avro schema as incompatible. It is registered under",
            ddl.and_then(|ddl| ddl.subject.as_ref()),
        );
        // Every change carries the statement for as long as an earlier column lacks its capture instance.
        let adds_column = self.changes_from(known).contains(&Change::AddColumn);
        let statement = dba_statement.filter(|_| adds_column);
        section(&mut report, "CDC does not capture the new column until a DBA runs", statement);
        report
    }
}

/// What a DBA still has to run in `database`, going by all of a table's control events. The statement of an earlier
/// event would create a capture instance that lacks the columns added since.
pub fn pending_dba_statement<'a>(events: &'a [Arc<ControlEvent>], database: &str) -> Option<&'a str> {
    let last = events.last()?;
    let is_complete = last.shared.is_none() && last.shape.columns.iter().all(|column| column.captured);
    let own = events.iter().rev().filter(|event| event.database == database && !is_complete);
    own.filter_map(|event| event.ddl.as_ref()).next()?.dba_statement.as_deref()
}

fn write_shape<S: Serializer>(shape: &Shape, out: S) -> Result<S::Ok, S::Error> {
    shape.serialize(out)
}

fn read_shape<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<Shape>, D::Error> {
    Shape::deserialize(input).map(Arc::new)
}

/// Appends an indented part to a report, unless it has no lines.
pub fn section(report: &mut String, title: &str, lines: impl IntoIterator<Item = impl fmt::Display>) {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            let _ = write!(report, "\n  {title}:");
        }
        let _ = write!(report, "\n    {}", line.to_string().trim().replace('\n', "\n    "));
    }
}
