//! The statements of `tailrace erase`.

use super::{
    fragments::{any, chunks},
    sql::Sql,
};
use crate::{
    config::Write,
    model::erasure::{Erasure, KeyValue},
    targets::{
        names::{COMMITTED_AT, DELETED, SEQ},
        state::{TableState, TargetColumn},
    },
};

/// Servers are slow to plan a long condition.
const PER_STATEMENT: usize = 100;

/// Deletes the rows from the target, and from a refresh that is being built.
pub fn erase(sql: &Sql, state: &TableState, erasures: &[Erasure]) -> Vec<String> {
    let conditions: Vec<String> = erasures.iter().filter_map(|erasure| is_erased(sql, state, erasure)).collect();
    let refresh = state.refresh_table.iter().filter(|_| state.snapshot_from.is_some());
    let tables = [sql.table(&state.target)].into_iter().chain(refresh.map(|name| sql.in_own_schema(name)));
    let parts = chunks(&conditions, PER_STATEMENT, String::len);
    tables
        .flat_map(|table| Vec::from_iter(parts.iter().map(|part| sql.delete(&table, &any(part.iter().cloned())))))
        .collect()
}

/// A query for the number of rows with the key, and for whether the newest of them is flagged as deleted.
pub fn survey(sql: &Sql, state: &TableState, key: &[KeyValue]) -> Option<String> {
    let (seq, deleted) = (format!("COALESCE({SEQ}, 0)"), sql.is(DELETED));
    Some(format!(
        "SELECT COUNT(*), CASE WHEN MAX(CASE WHEN {deleted} THEN {seq} END) = MAX({seq}) THEN 1 ELSE 0 END FROM {} WHERE {}",
        sql.table(&state.target),
        has_key(sql, state, key)?
    ))
}

/// `None` if the target lacks one of the key's columns.
fn has_key(sql: &Sql, state: &TableState, key: &[KeyValue]) -> Option<String> {
    let loaded: Vec<_> = state.loaded().collect();
    let column = |it: &KeyValue| Some(it.find(loaded.iter(), |(source, _)| (&source.name, source.id))?.1.clone());
    let columns: Vec<TargetColumn> = key.iter().map(column).collect::<Option<_>>()?;
    Some(sql.has_any_key(&columns, &[key.iter().map(|it| Some(it.value.as_str())).collect()]))
}

fn is_erased(sql: &Sql, state: &TableState, erasure: &Erasure) -> Option<String> {
    let has_key = has_key(sql, state, &erasure.key)?;
    // A sink that is still on an earlier stream has no row that is newer than the erasure.
    if state.stream != erasure.stream {
        return Some(has_key);
    }
    // An appended table can have rows from an earlier stream, whose `seq`s say nothing.
    let is_earlier = (state.write == Write::Append && !state.sentinels.is_highest)
        .then(|| format!(" OR {COMMITTED_AT} < {}", sql.time(erasure.at_ms)));
    let (below, is_earlier) = (erasure.below, is_earlier.unwrap_or_default());
    Some(format!("{has_key} AND ({SEQ} < {below} OR {SEQ} IS NULL{is_earlier})"))
}
