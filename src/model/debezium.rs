//! What a source stores about Debezium's topics, and the positions by which it takes them over from a connector.

mod handover;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::handover::{Handover, LastChange, Offset, Placed};
use super::{Error, Lsn, error::did_you_mean};

/// The part of a table's checkpoint that concerns its Debezium topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DebeziumState {
    pub topic: String,
    /// The changes ahead of the table's position that a connector has already written.
    pub handover: Option<Handover>,
    /// The topic's end offsets when the last reload began whose rows went there. Earlier records may belong to a
    /// history that a restore has undone, so their positions count for nothing.
    pub reloaded_at: Vec<i64>,
    /// A hash of all that decides the values in a row's key. When it changes, every row gets another key.
    pub key_form: u32,
    /// The topic has keys of another form, which must be deleted before the snapshot under way writes a row. Deleting
    /// them afterwards would take live rows from a consumer to whom both forms are one key.
    pub has_outdated_keys: bool,
    /// The snapshot under way is only for a sink, and its rows stay out of the topic.
    pub is_snapshot_for_sink: bool,
}

/// What a database's Debezium topics held before the pipeline first wrote to them. It is recorded in the commands
/// topic, because afterwards the topics no longer show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    pub topic_prefix: String,
    pub database: String,
    /// The last commit that the connector reached. `None` if there was none, or if it had not finished its snapshot.
    pub reached: Option<Lsn>,
    /// Hashes of the names of the tables that go on from there. A table that is selected later needs a snapshot.
    pub tables: Vec<u32>,
    /// The first commit that may need a BEGIN event, if the pipeline began with transaction metadata.
    pub transactions_from: Option<Lsn>,
}

/// For whatever needs the events of a table that has only a Debezium topic.
pub fn no_own_events() -> Error {
    Error::table("its changes go only to its Debezium topic. Remove `own_events = false` from the source's file")
}

/// A part of the envelope, other than its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Version,
    Connector,
    Name,
    CommittedMs,
    Snapshot,
    Database,
    Sequence,
    CommittedUs,
    CommittedNs,
    Schema,
    Table,
    ChangeLsn,
    CommitLsn,
    SerialNumber,
    TransactionId,
    TotalOrder,
    CollectionOrder,
    Op,
    WrittenMs,
    WrittenUs,
    WrittenNs,
}

impl Part {
    /// The fields of `source`, in order.
    pub const OF_SOURCE: [(&str, Part); 14] = [
        ("version", Part::Version),
        ("connector", Part::Connector),
        ("name", Part::Name),
        ("ts_ms", Part::CommittedMs),
        ("snapshot", Part::Snapshot),
        ("db", Part::Database),
        ("sequence", Part::Sequence),
        ("ts_us", Part::CommittedUs),
        ("ts_ns", Part::CommittedNs),
        ("schema", Part::Schema),
        ("table", Part::Table),
        ("change_lsn", Part::ChangeLsn),
        ("commit_lsn", Part::CommitLsn),
        ("event_serial_no", Part::SerialNumber),
    ];
    pub const OF_TRANSACTION: [(&str, Part); 3] = [
        ("id", Part::TransactionId),
        ("total_order", Part::TotalOrder),
        ("data_collection_order", Part::CollectionOrder),
    ];
    /// The envelope's own last fields.
    pub const OF_ENVELOPE: [(&str, Part); 4] =
        [("op", Part::Op), ("ts_ms", Part::WrittenMs), ("ts_us", Part::WrittenUs), ("ts_ns", Part::WrittenNs)];
}

/// One item of ExtractNewRecordState's `add.fields` or `add.headers`.
#[derive(Clone, Debug)]
pub struct AddedField {
    pub part: Part,
    /// Without the prefix.
    pub name: String,
}

impl FromStr for AddedField {
    type Err = String;

    /// Reads `field` or `struct.field`, and after either an optional `:name`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (path, name) = text.split_once(':').map_or((text, None), |(path, name)| (path, Some(name)));
        let (known, field) = match path.split_once('.') {
            Some(("source", field)) => (Part::OF_SOURCE.to_vec(), field),
            Some(("transaction", field)) => (Part::OF_TRANSACTION.to_vec(), field),
            _ => ([&Part::OF_ENVELOPE[..], &Part::OF_TRANSACTION, &Part::OF_SOURCE].concat(), path),
        };
        let Some((_, part)) = known.iter().find(|(known, _)| *known == field) else {
            let hint = did_you_mean(field, known.iter().map(|(known, _)| known));
            return Err(format!("`{path}` is not in the envelope of Debezium's SQL Server connector.{hint}"));
        };
        Ok(AddedField { part: *part, name: name.map_or_else(|| path.replace('.', "_"), str::to_owned) })
    }
}
