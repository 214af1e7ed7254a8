//! Reads the checkpoints topic, from which a source recovers.
//!
//! The topic is compacted. It holds one JSON checkpoint for each table, the [`Claims`] of the sources that write
//! them, and those sources' reports of [`progress`].
//!
//! # Why a source finds its latest checkpoints
//!
//! A checkpoint commits in the same transaction as the events that it covers, so the latest committed checkpoint says
//! exactly what has been published. Resuming from an older one would publish events twice. Three rules prevent that:
//!
//! 1. The source first fences every earlier producer of its tables. That ends their open transactions, and they can
//!    commit no more checkpoints.
//! 2. It then reads with [`Until::HighWatermark`]. A `read_committed` consumer normally ends at the last stable
//!    offset, which is the start of the oldest open transaction. All sources share this topic, so another source's
//!    open transaction could hide our latest checkpoint. The reader therefore takes the end offset with
//!    `read_uncommitted`, and reads committed records until it gets there.
//! 3. A read that times out is an error. It is never treated as an empty topic.
//!
//! If the topic itself has lost records, [`crate::kafka::continuity`] detects it.

mod claims;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rdkafka::{Message, Offset};
use serde::Deserialize;

pub use self::claims::Claims;
use super::{
    Cluster,
    reader::{Reader, Until, tombstone},
};
use crate::{
    model::{Error, Result, SHARED_FORMAT, StreamName, TableName, checkpoint::Checkpoint, progress, read_record},
    service::blocking,
};

#[derive(Default)]
pub struct Checkpoints {
    pub claims: Claims,
    pub tables: BTreeMap<TableName, Checkpoint>,
    /// The tenants' checkpoints by key. There may be a hundred thousand, so they stay JSON until they are needed.
    pub tenant_records: BTreeMap<String, Arc<[u8]>>,
}

impl Checkpoints {
    /// Whether these are the checkpoints of a pipeline with `databases`.
    pub fn are_shared(&self) -> bool {
        self.tables.values().any(|checkpoint| checkpoint.sharing.is_some())
    }

    /// Every tenant's checkpoint, in order of database. A damaged one is left out, which its table's digest reveals.
    pub fn tenants(&self) -> impl Iterator<Item = Checkpoint> {
        self.tenant_records.values().filter_map(|json| parse(json).ok())
    }

    /// The databases that have a checkpoint.
    pub fn databases(&self) -> BTreeSet<String> {
        let (mut databases, mut prefix) = (BTreeSet::new(), None::<String>);
        for (key, json) in &self.tenant_records {
            if !prefix.as_ref().is_some_and(|prefix| key.starts_with(prefix))
                && let Ok(checkpoint) = parse(json)
            {
                prefix = Some(StreamName::key_prefix(&checkpoint.database));
                databases.insert(checkpoint.database);
            }
        }
        databases
    }

    /// One database's checkpoints, as if the pipeline had no other.
    pub fn of_tenant(&self, database: &str) -> Checkpoints {
        let prefix = StreamName::key_prefix(database);
        let records = self.tenant_records.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let own = records.filter_map(|(_, json)| parse(json).ok()).filter(|it| it.database == database);
        Checkpoints { tables: own.map(|it| (it.table.clone(), it)).collect(), ..Checkpoints::default() }
    }
}

/// Reads the latest checkpoints and claims. They are empty if the broker says that the topic does not exist.
pub async fn read(cluster: &Arc<Cluster>, until: Until) -> Result<Checkpoints> {
    let topic = cluster.topics.checkpoints().name;
    let Some(reader) = Reader::open(cluster, &topic, Offset::Beginning, until).await? else {
        return Ok(Checkpoints::default());
    };
    blocking(move || {
        let mut found = Checkpoints::default();
        reader.catch_up(|message| {
            let key = message.key().unwrap_or_default();
            let is_report = key.starts_with(progress::KEY.as_bytes());
            if is_report || found.claims.add(message.offset(), key, message.payload().unwrap_or_default()) {
                return Ok(());
            }
            if let Some(key) = tombstone(message) {
                if found.tenant_records.remove(key).is_none() {
                    remove(&mut found.tables, key);
                }
            } else if key.starts_with(StreamName::TENANT_KEY.as_bytes()) {
                let json = message.payload().unwrap_or_default().into();
                found.tenant_records.insert(String::from_utf8_lossy(key).into_owned(), json);
            } else if let Some(checkpoint) = reader.decode_internal(message, parse)? {
                found.tables.insert(checkpoint.table.clone(), checkpoint);
            }
            Ok(())
        })?;
        Ok(found)
    })
    .await
}

/// Applies a tombstone.
pub(super) fn remove(tables: &mut BTreeMap<TableName, Checkpoint>, key: &str) {
    tables.retain(|_, checkpoint| checkpoint.name().key() != key);
}

/// Parses a checkpoint. A damaged record fails with [`crate::model::Kind::Table`], and readers skip it.
///
/// Skipping is safe. The table falls back to its previous checkpoint, and if it has published events since then, the
/// continuity check finds them and stops the table.
pub fn parse(json: &[u8]) -> Result<Checkpoint> {
    #[derive(Deserialize)]
    struct Named {
        #[serde(rename = "table")]
        _table: TableName,
    }
    match serde_json::from_slice::<Checkpoint>(json) {
        Ok(checkpoint) if checkpoint.ends.is_empty() && checkpoint.debezium.is_none() => {
            Err(Error::table("it is a checkpoint with no partitions"))
        }
        Ok(checkpoint) if checkpoint.format <= SHARED_FORMAT => Ok(checkpoint),
        _ if serde_json::from_slice::<Named>(json).is_ok() => read_record("a checkpoint", json),
        _ => Err(Error::table("it is not a checkpoint, or is cut short")),
    }
}
