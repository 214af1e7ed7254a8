//! Removes what an [`Inventory`] lists.
//!
//! The control and checkpoints topics are how an inventory finds everything else, so they go last. A removal that is
//! interrupted can therefore be run again.

use std::{collections::BTreeSet, sync::Arc};

use super::{inventory::Inventory, running::require_stopped};
use crate::{
    config::Pipeline,
    kafka::{Cluster, Record, provision},
    model::{Result, TableName, checkpoint::Checkpoint},
    ops::{acls, status},
};

/// Fails, and removes nothing, while a process of the pipeline is running or the login lacks the ACLs.
pub async fn remove(pipeline: &Pipeline, inventory: &Inventory) -> Result<()> {
    let Inventory { cluster, topics, groups, states, .. } = inventory;
    require_stopped(cluster).await?;
    let all_topics = topics.all();
    if !all_topics.is_empty() {
        acls::require_removal(pipeline, cluster, all_topics, groups.iter().cloned().collect()).await?;
    }
    provision::delete_topics(cluster, &topics.data).await?;
    if let Some(pool) = inventory.pool.as_ref().filter(|_| !states.is_empty()) {
        let removed = async {
            let mut lease = pool.lease().await?;
            for table in &inventory.work_tables {
                lease.drop_work_table(table).await?;
            }
            lease.delete_states(states).await
        };
        let removed = removed.await;
        pool.close().await;
        removed?;
    }
    for subject in &inventory.subjects {
        inventory.registry.delete(subject).await?;
    }
    for group in groups {
        provision::delete_group(cluster, group).await?;
    }
    match &inventory.tables {
        Some(tables) => write_tombstones(cluster, tables, &inventory.checkpoints).await,
        None => provision::delete_topics(cluster, &topics.shared).await,
    }
}

/// The internal topics stay when only some tables are destroyed. Tombstones make their readers ignore those
/// tables' status, checkpoints and control events.
async fn write_tombstones(
    cluster: &Arc<Cluster>,
    tables: &BTreeSet<TableName>,
    checkpoints: &[Checkpoint],
) -> Result<()> {
    let topics = &cluster.topics;
    let tenants = checkpoints.iter().filter(|it| it.tenancy.is_some()).map(|it| it.name().key());
    let keys = [
        (topics.status().name, status::reports(cluster).await?.keys_of(tables)),
        (topics.checkpoints().name, tenants.chain(tables.iter().map(TableName::key)).collect()),
        (topics.control().name, tables.iter().map(TableName::to_string).collect()),
    ];
    let present = provision::list_topics(cluster).await?;
    for (topic, keys) in keys.into_iter().filter(|(topic, _)| present.contains(topic)) {
        let tombstone = |key| Record { topic: topic.clone(), key, value: Vec::new() };
        cluster.send(&keys.into_iter().map(tombstone).collect::<Vec<_>>()).await?;
    }
    Ok(())
}
