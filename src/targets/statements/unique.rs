//! Merging into a table that has unique indexes besides its key, as a table adopted from the source's schema does.
//!
//! The target keeps rows that the source no longer has: rows flagged as deleted, and during a reload the rows that it
//! has not confirmed yet. Such a row gives way to a live row that needs its unique values. If an unconfirmed row still
//! exists at the source, the reload brings it back, so no live row is lost. Between two live rows nothing gives way,
//! and the index refuses the load.

use super::{
    fragments::{any, list},
    sql::Sql,
    staging::{Contents, StagingTable},
    tenants::{self, DATABASE_CELL},
};
use crate::targets::{
    names::{self, DELETED, SEQ},
    state::{TableState, UniqueIndex, unique_index::names_in},
};

/// Which row an index's expression is evaluated for.
#[derive(Clone, Copy)]
enum Side {
    Stored,
    Event,
}

/// Returns the statements that delete the stored rows that have to give way to `source`, and a new `source` in which
/// the events that have to give way themselves are deletes with no values. `source` has one row for each key, and
/// `with` is a WITH clause for it, or empty.
pub fn resolve_conflicts(
    sql: &Sql,
    state: &TableState,
    staging: &StagingTable<'_>,
    (with, source): (&str, &str),
) -> (Vec<String>, String) {
    if state.unique.is_empty() {
        return (Vec::new(), source.to_owned());
    }
    let (target, has_values, same_key) = (sql.table(&state.target), sql.is("s.HAS_VALUES"), staging.same_key(state));
    let (yes, no) = (sql.truth(true), sql.truth(false));
    let or_unconfirmed = |seq: &str, cell: Option<&str>| {
        let from = state.snapshot_from.map(|from| sql.number(from)).or_else(|| tenants::reload_start(sql, state, cell));
        from.map(|from| format!(" OR COALESCE({seq}, -1) < {from}")).unwrap_or_default()
    };
    let event_yields = format!("(s.OP = 'd'{})", or_unconfirmed("s.SEQ", Some(&format!("s.{DATABASE_CELL}"))));
    let stored_yields = format!("{}{}", sql.is(&format!("t.{DELETED}")), or_unconfirmed(&format!("t.{SEQ}"), None));
    let values = |index: &UniqueIndex, side| -> Vec<String> {
        index.parts.iter().map(|part| rewrite_for(sql, &part.value, staging, side)).collect()
    };
    let covers = |index: &UniqueIndex, side| {
        index
            .filter
            .as_ref()
            .map_or("1 = 1".to_owned(), |filter| format!("({})", rewrite_for(sql, filter, staging, side)))
    };
    // A unique index treats NULL as a value like any other.
    let stored_has = |index: &UniqueIndex, others: Vec<String>| {
        let terms = index.parts.iter().zip(values(index, Side::Stored)).zip(others).map(|((part, own), other)| {
            let or_null = if part.nullable { &format!(" OR {own} IS NULL AND {other} IS NULL") } else { "" };
            format!("({own} = {other}{or_null})")
        });
        terms.chain([covers(index, Side::Stored)]).collect::<Vec<_>>().join(" AND ")
    };

    let collides = any(state.unique.iter().map(|index| {
        let (covered, own) = (covers(index, Side::Event), values(index, Side::Event));
        format!(
            "{covered} AND (ROW_NUMBER() OVER (PARTITION BY {}, {} ORDER BY {}, s.SEQ DESC) > 1 \
                 OR EXISTS (SELECT 1 FROM {target} AS t WHERE {} AND {} = {no}))",
            sql.flag(&format!("{has_values} AND {covered}")),
            own.join(", "),
            sql.is_delete("s.OP"),
            stored_has(index, own.clone()),
            sql.flag(&same_key)
        )
    }));
    let source_left = format!(
        "SELECT {}, SEQ{}, COMMITTED_AT, CASE WHEN YIELDS = {yes} THEN 'd' ELSE OP END AS OP, \
             CASE WHEN YIELDS = {yes} THEN {no} ELSE HAS_VALUES END AS HAS_VALUES \
             FROM (SELECT s.*, {} AS YIELDS FROM ({source}) AS s) AS q",
        staging.cells(),
        if staging.contents == Contents::OneBatch { "" } else { ", VALUES_SEQ" },
        sql.flag(&format!("{has_values} AND {event_yields} AND {collides}"))
    );

    // A stored row that this batch overwrites is not in the way, because it gets other values in the same statement. A
    // row that the batch only flags as deleted keeps its values, so it is in the way.
    let is_in_the_way = format!(
        "COALESCE((SELECT {} FROM ({source_left}) AS s WHERE {same_key}), {}) = {yes}",
        sql.flag(&format!("NOT ({has_values})")),
        sql.flag(&stored_yields)
    );
    let remove = |index: &UniqueIndex| {
        let named = values(index, Side::Event).into_iter().enumerate().map(|(at, value)| format!("{value} AS U{at}"));
        let needed = format!(
            "SELECT DISTINCT {} FROM ({source}) AS s WHERE {has_values} AND NOT {event_yields} AND {}",
            list(named),
            covers(index, Side::Event)
        );
        let has_them = stored_has(index, (0..index.parts.len()).map(|at| format!("s.U{at}")).collect());
        sql.merge(&target, with, &needed, &format!("{has_them} WHEN MATCHED AND {is_in_the_way} THEN DELETE"))
    };
    (state.unique.iter().map(remove).collect(), source_left)
}

/// Rewrites an index's expression over the target's columns, so that it refers to the stored row or to the event.
fn rewrite_for(sql: &Sql, expression: &str, staging: &StagingTable<'_>, side: Side) -> String {
    let columns = || staging.columns.iter().map(|column| column.name.as_str()).chain([DELETED]);
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (token, name) in names_in(expression, sql.spec().syntax) {
        let Some(at) = columns().position(|column| names::same(column, &name)) else { continue };
        rewritten += &expression[copied..token.span.start];
        rewritten += &match (side, staging.columns.get(at)) {
            (Side::Stored, _) => format!("t.{}", token.text),
            (Side::Event, Some(column)) => sql.as_stored(&format!("s.C{at}"), column.target_type),
            (Side::Event, None) => sql.is_delete("s.OP"),
        };
        copied = token.span.end;
    }
    rewritten + &expression[copied..]
}
