//! How far a release has got among many databases: the columns in which their tables differ, as last published.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::Arc,
};

use super::databases::some_of;
use crate::{
    kafka::{Cluster, checkpoints::Checkpoints, journal},
    model::{Result, TableName, checkpoint::Presence},
};

#[derive(Default)]
struct Spread {
    databases: BTreeSet<Arc<str>>,
    /// By the column's name in lower case.
    columns: BTreeMap<String, ColumnSpread>,
    held: Vec<Arc<str>>,
}

#[derive(Default)]
struct ColumnSpread {
    name: String,
    /// The databases that have it, by type.
    types: BTreeMap<String, Vec<Arc<str>>>,
}

/// A paragraph for each table whose databases are on different schema versions.
pub async fn describe(cluster: &Arc<Cluster>, stored: &Checkpoints) -> Result<Vec<String>> {
    if !stored.are_shared() {
        return Ok(Vec::new());
    }
    let gone: BTreeSet<String> = journal::checkpoints(cluster).await?.with(|published| {
        published.tenants.iter().filter(|(_, tenant)| tenant.is_gone()).map(|(name, _)| name.clone()).collect()
    })?;
    let mut tables = BTreeMap::<TableName, Spread>::new();
    for checkpoint in stored.tenants().filter(|it| it.presence != Presence::Ended && !gone.contains(&it.database)) {
        let (spread, database) = (tables.entry(checkpoint.table).or_default(), Arc::<str>::from(checkpoint.database));
        for column in checkpoint.shape.columns.into_iter().filter(|column| !column.is_companion()) {
            let own = spread.columns.entry(column.name.to_lowercase()).or_default();
            own.types.entry(column.source_type().to_string()).or_default().push(database.clone());
            own.name = column.name;
        }
        spread.held.extend(checkpoint.hold.map(|_| database.clone()));
        spread.databases.insert(database);
    }
    Ok(tables.iter().filter_map(|(table, spread)| spread.describe(table)).collect())
}

impl Spread {
    fn describe(&self, table: &TableName) -> Option<String> {
        let (all, mut text) = (self.databases.len(), String::new());
        for ColumnSpread { name, types } in self.columns.values() {
            for (sql_type, having) in types.iter().filter(|(_, having)| having.len() < all) {
                let _ = write!(text, "\n  `{name}` {sql_type} is in {} of {all}: {}", having.len(), some_of(having));
                if types.len() == 1 {
                    let having: BTreeSet<_> = having.iter().cloned().collect();
                    let _ = write!(text, ". Not in {}", some_of(self.databases.difference(&having)));
                }
            }
        }
        if !self.held.is_empty() {
            let _ = write!(text, "\n  the source is held in {} of {all}: {}", self.held.len(), some_of(&self.held));
        }
        (!text.is_empty()).then(|| format!("{table} differs among its databases:{text}"))
    }
}
