//! The statements for each [`Effect`]: the changes to a table's rows that do not come from a batch.

use super::{
    apply::apply,
    erasure,
    fragments::{later, list},
    sql::Sql,
    staging::{Contents, StagingTable},
    tenants,
};
use crate::{
    config::{Deletes, Write},
    targets::{
        batch::StagedColumn,
        commit::{Effect, Sweep},
        names::{COMMITTED_AT, CURRENT, DELETED, FIRST_SEQ, OP, SEQ, SYNCED_AT, VALID_FROM, VALID_TO},
        state::{EARLIER_STREAM, TableState},
    },
};

pub fn effect(sql: &Sql, state: &TableState, effect: &Effect, deletes: Deletes) -> Vec<String> {
    let target = sql.table(&state.target);
    match effect {
        Effect::Sweep(sweep) => vec![apply_sweep(sql, state, *sweep, deletes)],
        Effect::SweepDatabase(database, sweep) => vec![sweep_database(sql, state, database, *sweep, deletes)],
        Effect::RemoveDatabase(database, sweep) => {
            vec![sql.delete(
                &target,
                &format!("{} AND {}", tenants::is_of(sql, state, [database.as_str()]), is_older(sql, *sweep)),
            )]
        }
        Effect::Erase(erasures) => erasure::erase(sql, state, erasures),
        Effect::ResetSeq { .. } if state.write == Write::History => vec![format!(
            "UPDATE {target} SET {SEQ} = {SEQ} - {EARLIER_STREAM}, {FIRST_SEQ} = {FIRST_SEQ} - {EARLIER_STREAM}"
        )],
        Effect::ResetSeq { key_since } => {
            vec![format!("UPDATE {target} SET {SEQ} = {}", new_seq(*key_since, "-1", "0"))]
        }
        Effect::ApplyRefresh => {
            let loaded = state.loaded().map(|(_, column)| column.name.as_str());
            let names = list(
                loaded.chain(state.metadata_columns().into_iter().map(|(name, _)| name)).map(|name| sql.name(name)),
            );
            let refresh = sql.in_own_schema(state.refresh_table.as_ref().expect("a refresh is under way"));
            // The rows are replaced in place, so the table keeps its grants, policies, tags and streams.
            vec![
                format!("DELETE FROM {target}"),
                format!("INSERT INTO {target} ({names}) SELECT {names} FROM {refresh}"),
            ]
        }
        Effect::DropSnapshot(seq) => vec![format!("DELETE FROM {target} WHERE {SEQ} >= {seq} AND {OP} = 'r'")],
        // Only a target with `copies_first_load` gets this statement, and it must accept DELETE ... USING.
        Effect::Deduplicate => {
            let keys = list(state.key_names().map(|key| sql.name(key)));
            let same: String = state.key_names().map(|key| format!("t.{0} = s.{0} AND ", sql.name(key))).collect();
            vec![format!(
                "DELETE FROM {target} AS t USING (SELECT {keys}, MAX({SEQ}) AS _TR_LAST FROM {target} \
                 GROUP BY {keys} HAVING COUNT(*) > 1) AS s WHERE {same}t.{SEQ} < s._TR_LAST"
            )]
        }
        Effect::MergeDeferred(deferred) => {
            let columns = StagedColumn::all(state);
            let staging = StagingTable {
                sql,
                from: sql.in_own_schema(deferred),
                columns: &columns,
                bounds: &[],
                contents: Contents::Batches,
            };
            [apply(sql, state, &staging, deletes), vec![format!("DELETE FROM {}", staging.from)]].concat()
        }
    }
}

/// Retires the rows that the snapshot has not written. That includes rows with no `seq`, which were inserted by hand.
pub fn apply_sweep(sql: &Sql, state: &TableState, sweep: Sweep, deletes: Deletes) -> String {
    retire(sql, state, sweep, &is_older(sql, sweep), deletes)
}

pub fn sweep_database(sql: &Sql, state: &TableState, database: &str, sweep: Sweep, deletes: Deletes) -> String {
    let condition = format!("{} AND {}", tenants::is_of(sql, state, [database]), is_older(sql, sweep));
    retire(sql, state, sweep, &condition, deletes)
}

fn is_older(sql: &Sql, sweep: Sweep) -> String {
    format!("({SEQ} < {} OR {SEQ} IS NULL)", sql.number(sweep.below))
}

/// Treats the rows that meet `condition` as gone at the source: closes their version, deletes them or flags them.
pub fn retire(sql: &Sql, state: &TableState, sweep: Sweep, condition: &str, deletes: Deletes) -> String {
    let target = sql.table(&state.target);
    let flag = format!("{DELETED} = {}, {SYNCED_AT} = {}", sql.truth(true), sql.now());
    match (state.write, deletes) {
        (Write::History, _) => {
            let set = format!(
                "{flag}, {CURRENT} = {}, {VALID_TO} = {}",
                sql.truth(false),
                later(VALID_FROM, &sql.time(sweep.at_ms))
            );
            sql.update(&target, &set, &format!("{condition} AND {}", sql.is(CURRENT)))
        }
        (_, Deletes::Remove) => sql.delete(&target, condition),
        (_, Deletes::Flag) => {
            let mut set = format!("{flag}, {SEQ} = {}", new_seq(state.key_since, SEQ, &sql.number(sweep.below - 1)));
            if state.has_commit_times {
                // Nothing says when the row was deleted, so it gets the time at which it was found missing.
                set += &format!(", {COMMITTED_AT} = {}", sql.time(sweep.at_ms));
            }
            sql.update(&target, &set, &format!("{condition} AND {}", sql.is_live()))
        }
    }
}

/// A row's new `seq`: `earlier` if it was written under an earlier key, and `seq` otherwise. Such a row has to stay
/// below `key_since`, so that no event matches it.
fn new_seq(key_since: Option<i64>, earlier: &str, seq: &str) -> String {
    match key_since {
        Some(since) => format!("CASE WHEN {SEQ} < {since} THEN {earlier} ELSE {seq} END"),
        None => seq.to_owned(),
    }
}
