//! The checkpoints topic, for processes that wait for the source or verify its events.
//!
//! The source itself recovers through [`crate::kafka::checkpoints::read`].

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{Journal, follow};
use crate::{
    kafka::{
        Cluster,
        checkpoints::{parse, remove},
        reader::Until,
    },
    model::{
        Kind, Lsn, Result, StreamName, TableName,
        checkpoint::Checkpoint,
        progress::{Cut, Report},
        read_record,
    },
};

/// What the sources have committed: each table's latest checkpoint, and their reports of progress.
#[derive(Default)]
pub struct Published {
    pub tables: BTreeMap<TableName, Checkpoint>,
    /// Each shard's latest report, since the tables were last divided in another way.
    reports: BTreeMap<u32, Report>,
    /// With `databases`, the same for each of them. Their checkpoints are kept without their columns.
    pub tenants: BTreeMap<String, Published>,
}

enum Record {
    Checkpoint(Box<Checkpoint>),
    Report(Report),
    Claim,
}

/// Follows the checkpoints topic.
pub async fn checkpoints(cluster: &Arc<Cluster>) -> Result<Journal<Published>> {
    let (topic, decode) = (cluster.topics.checkpoints(), |_, json: &[u8]| decode(json));
    follow(cluster, topic, Until::LastStableOffset, decode, Published::add, Published::remove).await
}

fn decode(json: &[u8]) -> Result<Record> {
    if json.starts_with(b"[") {
        return Ok(Record::Claim);
    }
    // Junk can have a `format` too, and must not pass for the report of a later release.
    #[derive(Deserialize)]
    struct OfShard {
        #[serde(rename = "shard")]
        _shard: u32,
    }
    match parse(json) {
        Err(damage) if damage.kind == Kind::Table && serde_json::from_slice::<OfShard>(json).is_ok() => {
            read_record("a report of progress", json).map(Record::Report)
        }
        checkpoint => Ok(Record::Checkpoint(Box::new(checkpoint?))),
    }
}

impl Published {
    fn add(&mut self, mut record: Record) {
        let database = match &mut record {
            Record::Checkpoint(checkpoint) if checkpoint.tenancy.is_some() => {
                (checkpoint.shape.columns, checkpoint.value_dependencies) = (Vec::new(), None);
                (checkpoint.binding, checkpoint.partitions, checkpoint.withheld) = Default::default();
                Some(checkpoint.database.clone())
            }
            Record::Report(report) => report.database.clone(),
            _ => None,
        };
        match database {
            Some(database) => self.tenants.entry(database).or_default().add_own(record),
            None => self.add_own(record),
        }
    }

    fn add_own(&mut self, record: Record) {
        match record {
            Record::Checkpoint(checkpoint) => {
                if checkpoint.run.is_none() {
                    // A release that writes no reports has taken over, so the last ones would stand still for ever.
                    self.reports.clear();
                }
                self.tables.insert(checkpoint.table.clone(), *checkpoint);
            }
            Record::Report(report) => {
                // A source fences those of every other division before it reports.
                self.reports.retain(|_, other| other.shard.division() == report.shard.division());
                self.reports.insert(report.shard.index, report);
            }
            Record::Claim => {}
        }
    }

    /// Applies a tombstone.
    fn remove(&mut self, key: &str) {
        let has_key = |database: &str| match key.starts_with(StreamName::TENANT_KEY) {
            true => key.starts_with(&StreamName::key_prefix(database)),
            false => true,
        };
        self.tenants.iter_mut().filter(|(database, _)| has_key(database)).for_each(|(_, tenant)| tenant.remove(key));
        self.tenants.retain(|_, tenant| !tenant.tables.is_empty() || !tenant.reports.is_empty());
        remove(&mut self.tables, key);
        self.reports.retain(|_, report| report.key() != key);
        self.reports.values_mut().for_each(|report| report.unpublished.retain(|table| table.key() != key));
    }

    /// The lowest cut among the sources' reports. `None` if there is no report, or no table streams. While some shard
    /// has yet to report, the cut is at [`Lsn::ZERO`].
    ///
    /// It can move back: after a restore, and for a moment when a source starts.
    pub fn common_cut(&self) -> Option<Cut> {
        if self.reports.len() < self.reports.values().next()?.shard.count as usize {
            return Some(Cut { lsn: Some(Lsn::ZERO), before_ms: None });
        }
        let streaming = || self.reports.values().filter(|report| report.lsn.is_some());
        Some(Cut {
            lsn: streaming().map(|report| report.lsn).min()?,
            before_ms: streaming().map(|report| report.before_ms).min()?,
        })
    }

    /// How far the table with this latest checkpoint is published, within the checkpoint's `ends`. A CDC table for
    /// which this is below the common cut is outside that cut.
    pub fn cut_of(&self, checkpoint: &Checkpoint) -> Cut {
        let own = checkpoint.cut();
        match self.reports.values().find(|report| report.vouches_for(checkpoint)) {
            Some(report) => Cut { lsn: own.lsn.max(report.lsn), before_ms: own.before_ms.max(report.before_ms) },
            None => own,
        }
    }

    /// Whether every source has said which tables it has of this tenant.
    pub fn is_reported(&self) -> bool {
        self.reports.values().next().is_some_and(|report| self.reports.len() == report.shard.count as usize)
    }

    /// Whether this tenant's database has been dropped, or is no longer selected.
    pub fn is_gone(&self) -> bool {
        self.reports.values().any(|report| report.is_gone)
    }

    /// The tables that a source has selected, and that have no checkpoint yet. A table may be named more than once.
    pub fn unpublished(&self) -> impl Iterator<Item = &TableName> {
        let reports = self.reports.values().chain(self.tenants.values().flat_map(|tenant| tenant.reports.values()));
        reports.flat_map(|report| &report.unpublished).filter(|table| !self.tables.contains_key(table))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Shard;

    fn lsn(number: u8) -> Lsn {
        Lsn([0, 0, 0, 0, 0, 0, 0, 0, 0, number])
    }

    fn cut(number: u8, before_ms: Option<i64>) -> Cut {
        Cut { lsn: Some(lsn(number)), before_ms }
    }

    fn name(table: &str) -> TableName {
        TableName::new("dbo", table)
    }

    /// A checkpoint as the first release wrote it, which is inside the transaction with the LSN 11.
    fn old_checkpoint(table: &str) -> Value {
        json!({
            "format": 1, "database": "shop", "table": name(table), "topic": table, "stream": 1, "epoch": 2,
            "next_seq": 3, "ends": [4], "shape": {"object_id": 1, "columns": [], "key": []}, "mode": "cdc",
            "recipe": "0badcafe", "had_rows": true, "snapshot_ended_ms": 0, "next_command": 0, "presence": "present",
            "cursor": {"cdc": {
                "instance": {"name": table, "object_id": 2}, "anchor": {"lsn": lsn(11), "local_ticks": 0},
                "position": {"from": lsn(11), "after": {"seqval": lsn(1), "operation": 2}},
                "ddl_lsn": lsn(0), "rows_ahead": false,
            }},
        })
    }

    fn checkpoint(table: &str, run: i64) -> Value {
        let mut checkpoint = old_checkpoint(table);
        checkpoint["run"] = json!(run);
        checkpoint
    }

    fn report(run: i64, (index, count): (u32, u32), lsn: Option<Lsn>) -> Value {
        json!(Report {
            format: 1,
            database: None,
            is_gone: false,
            run: Some(run),
            shard: Shard { index, count, profiles_hash: None },
            lsn,
            before_ms: lsn.map(|lsn| i64::from(lsn.0[9]) * 100),
            outside: [name("stopped")].into(),
            unpublished: [name("new")].into(),
        })
    }

    fn add(published: &mut Published, record: &Value) {
        published.add(decode(record.to_string().as_bytes()).unwrap());
    }

    #[test]
    fn a_report_vouches_only_for_the_streaming_tables_of_its_run() {
        let mut published = Published::default();
        let with = |table, field, value| {
            let mut checkpoint = checkpoint(table, 7);
            checkpoint[field] = value;
            checkpoint
        };
        let snapshot = json!({"first_seq": 1, "rows": 0, "order": "", "ranges": [], "torn": false});
        for record in [
            checkpoint("idle", 7),
            report(7, (0, 1), Some(lsn(20))),
            checkpoint("stopped", 7),
            checkpoint("new", 7),
            checkpoint("removed", 6),
            with("net", "mode", json!("net_changes")),
            with("paused", "has_interval", json!(true)),
            with("loading", "snapshot", snapshot),
        ] {
            add(&mut published, &record);
        }
        for (table, checkpoint) in &published.tables {
            let expected = if table.name == "idle" { cut(20, Some(2000)) } else { cut(10, None) };
            assert_eq!(published.cut_of(checkpoint), expected, "{table}");
            assert_eq!(checkpoint.consistent_from(), (table.name != "loading").then_some(Lsn::ZERO));
        }
    }

    #[test]
    fn the_common_cut_is_the_lowest_of_the_latest_division() {
        let mut published = Published::default();
        for (record, expected) in [
            (json!([1, 1, 0]), None),
            (report(1, (0, 1), Some(lsn(20))), Some(cut(20, Some(2000)))),
            (report(2, (2, 3), Some(lsn(40))), Some(cut(0, None))),
            (report(3, (1, 3), None), Some(cut(0, None))),
            (report(4, (0, 3), Some(lsn(30))), Some(cut(30, Some(3000)))),
            (report(5, (0, 1), Some(lsn(50))), Some(cut(50, Some(5000)))),
            (report(5, (0, 1), Some(lsn(5))), Some(cut(5, Some(500)))),
            (report(5, (0, 1), None), None),
            (report(5, (0, 1), Some(lsn(6))), Some(cut(6, Some(600)))),
            (old_checkpoint("item"), None),
        ] {
            add(&mut published, &record);
            assert_eq!(published.common_cut(), expected, "{record}");
        }
    }

    #[test]
    fn a_table_is_unpublished_until_it_has_a_checkpoint_or_is_destroyed() {
        let mut published = Published::default();
        add(&mut published, &report(7, (0, 1), None));
        assert!(published.unpublished().eq([&name("new")]));
        add(&mut published, &checkpoint("new", 7));
        assert_eq!(published.unpublished().count(), 0);
        published.remove(&name("new").key());
        assert_eq!((published.unpublished().count(), published.tables.len()), (0, 0));
    }

    #[test]
    fn a_damaged_record_is_skipped_and_a_later_format_is_refused() {
        let kind = |record: Value| decode(record.to_string().as_bytes()).err().map(|error| error.kind);
        assert_eq!(kind(json!({"format": 1, "table": name("item")})), Some(Kind::Table));
        assert_eq!(kind(json!({"format": 3, "junk": 7})), Some(Kind::Table));
        assert_eq!(kind(json!({"format": 3, "shard": 0})), Some(Kind::Process));
    }
}
