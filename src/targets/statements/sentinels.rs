//! Turns a state's [`Sentinels`] into conditions on its table. They use scalar subqueries, which Snowflake accepts
//! anywhere, and not EXISTS, which it accepts only in some places.

use super::{
    fragments::{any, list},
    sql::Sql,
    states::stored_at,
};
use crate::{
    config::Write,
    targets::{
        names::{SEQ, SYNCED_AT},
        state::{
            TableState,
            sentinels::{MAX_DELETED_ROWS, MAX_WRITTEN_ROWS, SentinelRow, Sentinels},
        },
    },
};

/// A condition that the table has what the last load did. `None` if the sentinels require nothing.
pub fn has_last_load(sql: &Sql, state: &TableState) -> Option<String> {
    let Sentinels { written, deleted, swept_below, is_suspended: false, .. } = &state.sentinels else { return None };
    let (rows, key) = (eligible_rows(sql, state), state.matched_columns());
    let has_key =
        |row: &SentinelRow| sql.has_any_key(&key, &[row.key.iter().map(|text| Some(text.as_str())).collect()]);
    let (written, deleted) = (padded(sql, written, MAX_WRITTEN_ROWS), padded(sql, deleted, MAX_DELETED_ROWS));
    let seq = |row: &SentinelRow| sql.number(row.seq);
    let mut conditions = Vec::new();
    if !written.is_empty() {
        let is_written = |row: &SentinelRow| match row.key.is_empty() {
            true => format!("{SEQ} = {}", seq(row)),
            false => format!("{} AND ({SEQ} = {} OR {SEQ} IS NULL)", has_key(row), seq(row)),
        };
        conditions.push(format!("(SELECT COUNT(*) {rows} AND {}) > 0", any(written.iter().map(is_written))));
    }
    if !deleted.is_empty() {
        // A delete does not affect rows of an earlier key, or copies that await a reload, so those may still be live.
        let reloads = state.reloads_in_statements().into_iter().flat_map(|reloading| reloading.values().copied());
        let last_snapshot = reloads.chain(state.last_snapshot).max();
        let since = state.key_since.max(last_snapshot.filter(|_| state.counts_copies())).unwrap_or(0);
        let since = sql.number(since);
        let by_key = key.iter().flat_map(|column| {
            sql.key_terms(&sql.as_staged(&sql.name(&column.name), column.target_type), column.target_type)
        });
        conditions.push(format!(
            "(SELECT COUNT(*) FROM (SELECT 1 AS ONE {rows} AND {SEQ} >= {since} AND {} GROUP BY {} \
             HAVING MAX(CASE WHEN {} THEN 1 ELSE 0 END) = 0) AS undeleted) = 0",
            any(deleted.iter().map(has_key)),
            list(by_key),
            any(deleted.iter().map(|row| format!("{} AND {SEQ} >= {}", has_key(row), seq(row))))
        ));
    }
    // Rows that were adopted or inserted by hand have no `seq` above 0, and are exempt.
    if let Some(below) = swept_below.filter(|below| *below > 1).map(|below| sql.number(below)) {
        conditions.push(format!("(SELECT COUNT(*) {rows} AND {SEQ} > 0 AND {SEQ} < {below}) = 0"));
    }
    (!conditions.is_empty()).then(|| conditions.join(" AND "))
}

pub fn lacks_last_load(sql: &Sql, state: &TableState) -> Option<String> {
    has_last_load(sql, state).map(|has| format!("NOT ({has})"))
}

/// For a server that caches a plan for each text, repeats the rows to make a list of `most`, so that the statement is
/// the same for any number of sentinels.
fn padded(sql: &Sql, rows: &[SentinelRow], most: usize) -> Vec<SentinelRow> {
    let length = if sql.spec().capabilities.caches_plans_by_text { most } else { 0 };
    rows.iter().cycle().take(length.max(rows.len())).cloned().collect()
}

/// Wraps staged events in a subquery that fails unless `condition` holds. It fails by casting the op, a letter, to an
/// integer. A constant in place of the op could already fail when the statement is compiled.
pub fn guarded(rows: &str, condition: &str) -> String {
    format!("(SELECT * FROM {rows} AS p WHERE CAST(CASE WHEN {condition} THEN '1' ELSE p.OP END AS INT) = 1)")
}

/// A condition that the table has a row from an event that the state has not loaded. Where the `seq` alone cannot tell,
/// the row must also have been written after the state was stored.
pub fn is_ahead(sql: &Sql, state: &TableState, state_table: &str) -> String {
    let Sentinels { highest, is_highest, .. } = state.sentinels;
    let newer =
        if is_highest { "" } else { &format!(" AND {SYNCED_AT} > ({})", stored_at(sql, state_table, &state.target)) };
    format!("(SELECT COUNT(*) FROM {} WHERE {SEQ} > {}{newer}) > 0", sql.table(&state.target), sql.number(highest))
}

/// [`is_ahead`], or `None` if loading an event twice would do the table no harm.
pub fn would_repeat_events(sql: &Sql, state: &TableState, state_table: &str) -> Option<String> {
    let repeats_harm =
        matches!(state.write, Write::Append | Write::History) || state.counts_copies() || state.first_load.is_some();
    repeats_harm.then(|| is_ahead(sql, state, state_table))
}

pub fn newest_seq(sql: &Sql, state: &TableState) -> String {
    format!("SELECT MAX({SEQ}) {}", eligible_rows(sql, state))
}

/// The FROM and WHERE clauses for the rows that can be sentinels. Users are free to purge the others: flagged rows and
/// closed versions.
fn eligible_rows(sql: &Sql, state: &TableState) -> String {
    let counts = if state.write == Write::Append { "1 = 1" } else { &sql.is_current(state.write) };
    format!("FROM {} WHERE {counts}", sql.table(&state.target))
}
