//! The write mode `merge` for a table with no key, in which equal rows are copies of one another.
//!
//! The row's hash and the copy's number serve as the key. Only the copies that were written since the latest snapshot
//! began are counted as present. A reload therefore reuses the old rows one by one, and its sweep retires those that
//! are left over.

use super::{fragments::list, merge::merge_from, sql::Sql, staging::StagingTable, tenants};
use crate::{
    config::Deletes,
    targets::{
        batch::{CLEAR, StagedColumn},
        names::{COPY, SEQ},
        state::TableState,
    },
};

/// The standings of a stored copy: present, not yet confirmed by the current reload, or flagged as deleted. An added
/// copy reuses the free stored copy with the highest standing.
const COUNTED: i32 = 2;
const AWAITS_RELOAD: i32 = 1;
const FLAGGED: i32 = 0;

/// The staging table must hold one batch, or a part of one.
pub fn merge_copies(sql: &Sql, state: &TableState, staging: &StagingTable<'_>, deletes: Deletes) -> Vec<String> {
    let (with, source) = changed_copies(sql, state, staging);
    let with_copy = |column: &StagedColumn| StagedColumn { in_key: column.is_ours(), ..column.clone() };
    let columns: Vec<StagedColumn> = staging.columns.iter().map(with_copy).collect();
    let by_copy = StagingTable { columns: &columns, from: String::new(), ..*staging };
    merge_from(sql, state, &by_copy, (&with, &source), "s.SEQ", deletes)
}

/// A WITH clause and a query that give one row for each copy to be written, with the number that the copy has or gets.
fn changed_copies(sql: &Sql, state: &TableState, staging: &StagingTable<'_>) -> (String, String) {
    let (target, events, hash) = (sql.table(&state.target), &staging.from, staging.key_cells(""));
    let (yes, no, has_values) = (sql.truth(true), sql.truth(false), sql.is("HAS_VALUES"));
    let count = |condition: &str| format!("SUM(CASE WHEN {condition} THEN 1 ELSE 0 END)");
    let totals = format!(
        "SELECT {hash}, MAX(SEQ) AS SEQ, {} AS CLEARED, {} AS REMOVED, {} AS ADDED, \
         MAX(CASE WHEN NOT ({has_values}) THEN COMMITTED_AT END) AS REMOVED_AT FROM {events} AS p GROUP BY {hash}",
        count(&format!("OP = '{CLEAR}'")),
        count("OP = 'd'"),
        count(&has_values)
    );
    // Two rows have the same number only if a person has duplicated one. They count as one copy, and are never reused.
    let stored = format!(
        "SELECT s.{hash}, t.{COPY} AS COPY_NUMBER, s.SEQ, s.CLEARED, s.REMOVED, s.ADDED, s.REMOVED_AT, \
         COUNT(*) AS TWINS, \
         MAX(CASE WHEN NOT ({}) THEN {FLAGGED} WHEN t.{SEQ} >= {} THEN {COUNTED} ELSE {AWAITS_RELOAD} END) AS STANDING \
         FROM tr_totals AS s JOIN {target} AS t ON {} WHERE t.{COPY} IS NOT NULL \
         GROUP BY s.{hash}, t.{COPY}, s.SEQ, s.CLEARED, s.REMOVED, s.ADDED, s.REMOVED_AT",
        sql.is_live(),
        tenants::reload_start(sql, state, None).unwrap_or_else(|| sql.number(state.last_snapshot.unwrap_or(0))),
        staging.same_key(state)
    );
    let numbered = |rows: &str, order: &str, name: &str| {
        format!("SELECT *, ROW_NUMBER() OVER (PARTITION BY {hash} ORDER BY {order}) AS {name} FROM {rows}")
    };
    let ranked = numbered("tr_stored", "STANDING DESC, COPY_NUMBER DESC", "PLACE");
    let free = numbered(
        &format!("tr_ranked WHERE STANDING < {COUNTED} OR CLEARED > 0 OR PLACE <= REMOVED"),
        "TWINS, PLACE",
        "TURN",
    );
    let added = numbered(&format!("{events} AS p WHERE {has_values}"), "SEQ", "TURN");
    let with = format!(
        "WITH tr_totals AS ({totals}), tr_stored AS ({stored}), tr_ranked AS ({ranked}), tr_free AS ({free}), \
         tr_added AS ({added}), tr_last AS (SELECT {hash}, MAX(COPY_NUMBER) AS COPY_NUMBER FROM tr_stored GROUP BY {hash}) "
    );

    let new_cells = staging.named().map(|(column, cell, _)| match column.name == COPY {
        true => format!("COALESCE(f.COPY_NUMBER, COALESCE(l.COPY_NUMBER, 0) + a.TURN) AS {cell}"),
        false => format!("a.{cell}"),
    });
    let stored_cells = list(staging.named().map(|(column, cell, _)| match () {
        () if column.name == COPY => "COPY_NUMBER".to_owned(),
        () if column.is_ours() => cell,
        () => "NULL".to_owned(),
    }));
    // The three parts are the added copies, the removed copies, and one surviving copy of each row that only lost some.
    // That one gets the removal's `seq`, so that the sentinel check can tell an older copy of the table.
    let source = format!(
        "SELECT {}, a.SEQ, a.OP, {yes} AS HAS_VALUES, a.COMMITTED_AT FROM tr_added AS a \
         LEFT JOIN tr_free AS f ON f.{hash} = a.{hash} AND f.TURN = a.TURN AND f.TWINS = 1 \
         LEFT JOIN tr_last AS l ON l.{hash} = a.{hash} \
         UNION ALL SELECT {stored_cells}, SEQ, 'd', {no}, REMOVED_AT FROM tr_free \
         WHERE STANDING = {COUNTED} AND (TURN > ADDED OR TWINS > 1) \
         UNION ALL SELECT {stored_cells}, SEQ, 'u', {no}, REMOVED_AT FROM tr_ranked \
         WHERE STANDING = {COUNTED} AND CLEARED + ADDED = 0 AND PLACE = REMOVED + 1",
        list(new_cells)
    );
    (with, source)
}
