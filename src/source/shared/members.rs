//! What a shared table knows of each of its tenants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use crate::{
    kafka::checkpoints,
    model::{Shape, checkpoint::Checkpoint, cursor::Cursor, tenant::Tenancy},
};

#[derive(Default)]
pub struct Members {
    by_database: BTreeMap<String, Member>,
    /// A copy of the stream's, which can be read while a batch is being published.
    pub generation: i64,
    /// The hashed names of withheld columns that some tenant has, or has had.
    pub withheld_names: BTreeSet<String>,
    /// The first checkpoint, against which all are compressed. They differ in little but their positions.
    dictionary: Vec<u8>,
}

#[derive(Clone)]
pub struct Member {
    pub tenancy: Tenancy,
    pub digest: i64,
    /// Its last checkpoint, as compressed JSON.
    packed: Arc<[u8]>,
    /// What its shape adds to the union. Tenants on the same schema version share one.
    pub contribution: Arc<Shape>,
    /// It has published a part of a transaction.
    is_in_transaction: bool,
    /// It has been refused a new shape, and has nothing more to publish in its present one.
    has_moved_on: bool,
}

impl Members {
    pub fn get(&self, database: &str) -> Option<&Member> {
        self.by_database.get(database)
    }

    /// Records a tenant's latest checkpoint, which `json` is.
    pub fn insert(&mut self, checkpoint: &Checkpoint, json: &[u8], contribution: Shape) {
        if self.dictionary.is_empty() {
            self.dictionary = json.to_vec();
        }
        let (tenancy, earlier) = (checkpoint.tenancy.unwrap_or_default(), self.by_database.get(&checkpoint.database));
        let mut known = earlier.into_iter().chain(self.by_database.values()).map(|member| &member.contribution);
        let contribution = known.find(|known| ***known == contribution).cloned().unwrap_or_else(|| contribution.into());
        let digest = tenancy.digest(checkpoint.next_seq);
        let member = Member {
            is_in_transaction: matches!(&checkpoint.cursor, Cursor::Cdc(cursor) if cursor.position.after.is_some()),
            has_moved_on: earlier
                .is_some_and(|it| it.has_moved_on && (it.digest, &it.contribution) == (digest, &contribution)),
            tenancy,
            digest,
            packed: compress_prepend_size_with_dict(json, &self.dictionary).into(),
            contribution,
        };
        self.withheld_names.extend(checkpoint.withheld.matched.iter().cloned());
        self.by_database.insert(checkpoint.database.clone(), member);
    }

    pub fn remove(&mut self, database: &str) {
        self.by_database.remove(database);
    }

    pub fn replace_json(&mut self, checkpoint: &Checkpoint) {
        if let Some(member) = self.by_database.get_mut(&checkpoint.database) {
            member.packed = compress_prepend_size_with_dict(&to_json(checkpoint), &self.dictionary).into();
        }
    }

    pub fn note_moved_on(&mut self, database: &str) {
        self.by_database.get_mut(database).into_iter().for_each(|member| member.has_moved_on = true);
    }

    pub fn checkpoint(&self, database: &str) -> Option<Checkpoint> {
        let json = decompress_size_prepended_with_dict(&self.get(database)?.packed, &self.dictionary);
        Some(
            checkpoints::parse(&json.expect("it has been compressed here"))
                .expect("it has been written or read before"),
        )
    }

    pub fn databases(&self) -> Vec<String> {
        self.by_database.keys().cloned().collect()
    }

    pub fn databases_of(&self, ids: &BTreeSet<i64>) -> Vec<String> {
        let chosen = self.by_database.iter().filter(|(_, member)| ids.contains(&member.tenancy.id));
        chosen.map(|(database, _)| database.clone()).collect()
    }

    pub fn digest(&self) -> i64 {
        self.by_database.values().fold(0, |sum, member| sum.wrapping_add(member.digest))
    }

    pub fn is_outdated(&self, database: &str) -> bool {
        self.get(database).is_some_and(|member| member.tenancy.generation != self.generation)
    }

    pub fn is_any_in_transaction(&self) -> bool {
        self.by_database.values().any(|member| member.is_in_transaction)
    }

    /// The other tenants' contributions, each with whether that tenant may publish more events in it.
    pub fn others<'a>(&'a self, database: &'a str) -> impl Iterator<Item = (&'a str, &'a Shape, bool)> {
        let others = self.by_database.iter().filter(move |(other, _)| *other != database);
        others.map(|(other, member)| (other.as_str(), &*member.contribution, !member.has_moved_on))
    }
}

pub fn to_json(checkpoint: &Checkpoint) -> Arc<[u8]> {
    serde_json::to_vec(checkpoint).expect("a checkpoint is JSON").into()
}
