//! Numbers the changes of each transaction across all tables, for Debezium's transaction metadata.
//!
//! Each table is read on its own, so no reader sees a whole transaction. The positions of all tables' changes are
//! therefore read once more, a few hundred commits at a time, and shared.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::Mutex;

use crate::{
    config::Tables,
    model::{
        Error, Kind, Lsn, Result, TableName,
        cursor::{Mode, RowId},
    },
    sqlserver::{
        Server,
        changes::{
            AFTER_UPDATE, BEFORE_UPDATE,
            transactions::{self, Captured, ChangeId},
        },
    },
};

/// Older spans are forgotten once the newer ones have this many commits and changes.
const KEPT_ENTRIES: usize = 250_000;

#[derive(Default)]
pub struct TransactionIndex(Mutex<VecDeque<Arc<Span>>>);

/// All that was committed from one LSN up to the last of `commits`.
pub struct Span {
    from: Lsn,
    /// Each commit, with its time on the server's clock. Some have no changes.
    pub commits: Vec<(Lsn, i64)>,
    instances: Vec<Captured>,
    /// Sorted. Each has its place among all changes of its transaction.
    changes: Vec<(ChangeId, u32)>,
}

impl TransactionIndex {
    /// A span with the first commit at or after `from`. It has no commits if there is none yet.
    pub async fn span(&self, server: &Server, tables: &Tables, from: Lsn) -> Result<Arc<Span>> {
        let mut spans = self.0.lock().await;
        if let Some(known) = spans.iter().find(|span| span.covers(from)) {
            return Ok(known.clone());
        }
        let span = Arc::new(Span::read(server, tables, from).await.map_err(|error| match error.kind {
            Kind::Table => Error::table(format!(
                "provide_transaction_metadata reads the change tables of all selected tables: {error}. Grant SELECT on \
                 the schema cdc"
            )),
            _ => error,
        })?);
        let mut entries = 0;
        spans.push_front(span.clone());
        spans.retain(|span| {
            let has_room = entries < KEPT_ENTRIES;
            entries += span.commits.len() + span.changes.len() + span.instances.len();
            has_room && !span.commits.is_empty()
        });
        Ok(span)
    }

    /// Call this when LSNs may be used again, as after a restore.
    pub async fn clear(&self) {
        self.0.lock().await.clear();
    }
}

impl Span {
    async fn read(server: &Server, tables: &Tables, from: Lsn) -> Result<Span> {
        let (commits, mut instances) = transactions::next_commits(server, from).await?;
        let selected = tables.select(instances.iter().map(|it| &it.table));
        instances.retain(|it| selected.get(&it.table).is_some_and(|it| it.mode().is_none_or(|mode| mode == Mode::Cdc)));
        let mut changes = match commits.last() {
            Some((through, _)) => transactions::changes(server, &instances, from, *through).await?,
            None => Vec::new(),
        };
        changes.sort_unstable();
        let mut changes: Vec<_> = changes.into_iter().map(|change| (change, 0)).collect();
        changes.chunk_by_mut(|a, b| a.0.commit == b.0.commit).for_each(number);
        Ok(Span { from, commits, instances, changes })
    }

    pub fn covers(&self, lsn: Lsn) -> bool {
        self.commits.last().is_some_and(|(last, _)| (self.from..=*last).contains(&lsn))
    }

    /// A transaction's changes, table by table.
    fn by_table(&self, commit: Lsn) -> impl Iterator<Item = (&TableName, &[(ChangeId, u32)])> {
        let mut rest = &self.changes[self.changes.partition_point(|(change, _)| change.commit < commit)..];
        std::iter::from_fn(move || {
            let instance = rest.first().filter(|(first, _)| first.commit == commit)?.0.instance;
            let count = rest.partition_point(|(change, _)| (change.commit, change.instance) == (commit, instance));
            Some((&self.instances[instance as usize].table, rest.split_off(..count)?))
        })
    }

    /// How many changes a transaction has made in each table.
    pub fn counts(&self, commit: Lsn) -> Vec<(&TableName, u32)> {
        self.by_table(commit).map(|(table, changes)| (table, changes.len() as u32)).collect()
    }

    /// A change's place in its transaction, counted from 1: among all tables, and in its own.
    pub fn order(&self, table: &TableName, commit: Lsn, row: RowId) -> Option<(u32, u32)> {
        let (_, changes) = self.by_table(commit).find(|(name, _)| *name == table)?;
        let operation = if row.operation == BEFORE_UPDATE { AFTER_UPDATE } else { row.operation } as u8;
        let wanted = (row.command_id.unwrap_or(0), row.seqval, operation);
        let index = changes.binary_search_by_key(&wanted, |(it, _)| (it.command_id, it.seqval, it.operation)).ok()?;
        Some((changes[index].1, index as u32 + 1))
    }
}

/// Numbers one transaction's changes as Debezium orders them: each table's in their own order, and of the tables' next
/// changes always the one with the lowest `seqval`.
fn number(changes: &mut [(ChangeId, u32)]) {
    let (count, mut tables) =
        (changes.len() as u32, Vec::from_iter(changes.chunk_by_mut(|a, b| a.0.instance == b.0.instance)));
    for place in 1..=count {
        let next = tables.iter_mut().filter(|rest| !rest.is_empty()).min_by_key(|rest| rest[0].0.seqval);
        next.and_then(|rest| rest.split_off_first_mut()).expect("each place has a change").1 = place;
    }
}
