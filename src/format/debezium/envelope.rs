//! The schemas and values of the envelope's parts, other than its rows.

use super::schema::{Datum, Schema, Type};
use crate::{
    config::Debezium,
    format::avro::event::Op,
    model::{TableName, checkpoint::Checkpoint, debezium::Part},
};

/// The release whose records these are compared with. Consumers may choose their behaviour by it.
const VERSION: &str = "3.6.1.Final";

/// The parts that all events of a table share.
pub struct Origin {
    pub topic_prefix: String,
    pub database: String,
    pub table: TableName,
}

/// The parts that vary from event to event.
#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    pub op: Op,
    pub committed_ms: i64,
    pub written_ms: i64,
    pub commit_lsn: Option<&'a str>,
    pub change_lsn: Option<&'a str>,
    pub serial_number: Option<i64>,
    /// The change's place in its transaction, counted from 1: among all tables, and in its own.
    pub order: Option<(u32, u32)>,
}

pub fn schema(part: Part) -> Schema {
    use Part::*;
    match part {
        Version | Connector | Name | Database | Schema | Table | TransactionId | Op => Type::String.required(),
        Sequence | ChangeLsn | CommitLsn => Type::String.optional(),
        CommittedMs | TotalOrder | CollectionOrder => Type::Int64.required(),
        CommittedUs | CommittedNs | SerialNumber | WrittenMs | WrittenUs | WrittenNs => Type::Int64.optional(),
        Snapshot => {
            let mut schema = Type::String.named("io.debezium.data.Enum").optional();
            let allowed = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
            (schema.parameters, schema.default) = (vec![("allowed", allowed.to_owned())], Some("false".into()));
            schema
        }
    }
}

pub fn source_schema() -> Schema {
    Type::of_fields(Part::OF_SOURCE.map(|(name, part)| (name, schema(part))))
        .named("io.debezium.connector.sqlserver.Source")
}

pub fn transaction_schema() -> Schema {
    Type::of_fields(Part::OF_TRANSACTION.map(|(name, part)| (name, schema(part)))).named("event.block")
}

impl Origin {
    pub fn of(config: &Debezium, checkpoint: &Checkpoint) -> Origin {
        let (database, table) = (checkpoint.database.clone(), checkpoint.table.clone());
        Origin { topic_prefix: config.topic_prefix.clone(), database, table }
    }

    /// `None` for a part that varies.
    pub fn get(&self, part: Part) -> Option<Datum<'_>> {
        Some(match part {
            Part::Version => VERSION.into(),
            Part::Connector => "sqlserver".into(),
            Part::Name => self.topic_prefix.as_str().into(),
            Part::Database => self.database.as_str().into(),
            Part::Schema => self.table.schema.as_str().into(),
            Part::Table => self.table.name.as_str().into(),
            Part::Sequence => Datum::Null,
            _ => return None,
        })
    }
}

impl<'a> Metadata<'a> {
    /// For a record that no change has caused.
    pub fn at(op: Op, now_ms: i64, commit_lsn: Option<&'a str>) -> Self {
        let (change_lsn, serial_number, order) = (None, None, None);
        Metadata { op, committed_ms: now_ms, written_ms: now_ms, commit_lsn, change_lsn, serial_number, order }
    }

    /// Null for a part of the [`Origin`].
    #[inline(always)]
    pub fn get(&self, part: Part) -> Datum<'a> {
        let (text, number) = (
            |text: Option<&'a str>| text.map_or(Datum::Null, Datum::from),
            |it: Option<i64>| it.map_or(Datum::Null, Datum::Int),
        );
        match part {
            Part::Op => self.op.letter().into(),
            Part::Snapshot => if self.op == Op::Read { "true" } else { "false" }.into(),
            Part::CommittedMs => Datum::Int(self.committed_ms),
            Part::CommittedUs => number(self.committed_ms.checked_mul(1000)),
            Part::CommittedNs => number(self.committed_ms.checked_mul(1_000_000)),
            Part::WrittenMs => Datum::Int(self.written_ms),
            Part::WrittenUs => number(self.written_ms.checked_mul(1000)),
            Part::WrittenNs => number(self.written_ms.checked_mul(1_000_000)),
            Part::ChangeLsn => text(self.change_lsn),
            Part::CommitLsn => text(self.commit_lsn),
            Part::SerialNumber => number(self.serial_number),
            Part::TransactionId => text(self.order.and(self.commit_lsn)),
            Part::TotalOrder => number(self.order.map(|(total, _)| total.into())),
            Part::CollectionOrder => number(self.order.map(|(_, own)| own.into())),
            _ => Datum::Null,
        }
    }
}
