//! The statements that make a table agree with replayed events. A row that agrees already is not written.

use super::{
    apply::apply,
    effects::{apply_sweep, retire, sweep_database},
    fragments::{first_per_window, insert, set},
    sql::Sql,
    staging::StagingTable,
    tenants,
};
use crate::{
    config::{Deletes, Write},
    targets::{
        commit::ReplayScope,
        names::{COMMITTED_AT, FIRST_SEQ, SEQ},
        state::TableState,
    },
};

pub fn apply_replay(
    sql: &Sql,
    state: &TableState,
    staging: &StagingTable<'_>,
    scope: &ReplayScope,
    deletes: Deletes,
) -> Vec<String> {
    let (target, events) = (sql.table(&state.target), &staging.from);
    let plain = |cells: &str, same: String| (cells.to_owned(), cells.to_owned(), same);
    let (identity, grouped, same_row) = match state.write {
        // The rows of such a table may rightly differ from the events, so it only gets the keys that it lacks.
        Write::Insert => return apply(sql, state, staging, deletes),
        Write::Merge => (staging.key_cells("s."), staging.by_key("s."), staging.same_key(state)),
        Write::History => plain("s.SEQ", format!("t.{FIRST_SEQ} = s.SEQ")),
        Write::Append if scope.shares_seq => {
            plain("s.SEQ, s.COMMITTED_AT", format!("t.{SEQ} = s.SEQ AND t.{COMMITTED_AT} = s.COMMITTED_AT"))
        }
        Write::Append | Write::Replace => plain("s.SEQ", format!("t.{SEQ} = s.SEQ")),
    };
    // If a row is in the table more than once, all its copies are deleted, provided that the events can restore it.
    let restorable = if state.write == Write::Merge { &format!(" WHERE {}", sql.is("s.HAS_VALUES")) } else { "" };
    let doubled = format!(
        "SELECT {identity} FROM (SELECT {identity} FROM {events} AS s{restorable} GROUP BY {grouped}) AS s \
         JOIN {target} AS t ON {same_row} GROUP BY {grouped} HAVING COUNT(*) > 1"
    );
    let mut statements = vec![sql.merge(&target, "", &doubled, &format!("{same_row} WHEN MATCHED THEN DELETE"))];
    let has_no_event = |same: &str| format!("NOT EXISTS (SELECT 1 FROM {events} AS s WHERE {same})");
    if state.write.is_keyed() {
        statements.extend(apply(sql, state, staging, deletes));
        let stray = has_no_event(&staging.same_key(&TableState { key_since: None, ..state.clone() }));
        let sweeps = scope.database_sweeps.iter();
        statements.extend(sweeps.map(|(database, sweep)| sweep_database(sql, state, database, *sweep, deletes)));
        if let Some((databases, sweep)) = &scope.whole_databases {
            let stray = format!("{} AND {stray}", tenants::is_of(sql, state, databases.iter().map(String::as_str)));
            statements.push(retire(sql, state, *sweep, &stray, deletes));
        }
        if let Some(sweep) = scope.sweep {
            statements.push(apply_sweep(sql, state, sweep, deletes));
            statements.extend(scope.is_whole.then(|| retire(sql, state, sweep, &stray, deletes)));
        }
        return statements;
    }
    let metadata = sql.staged_metadata(state);
    let rest = format!(
        "{same_row} WHEN MATCHED AND ({} OR {}) THEN UPDATE SET {} WHEN NOT MATCHED THEN {}",
        sql.changes_metadata(state.write, &metadata),
        staging.changes_values("s.SEQ"),
        set(staging.updates("s.SEQ", None).chain(metadata.clone())),
        insert(staging.values().chain(metadata.clone()))
    );
    statements.push(sql.merge(&target, "", &first_per_window(events, "PARTITION BY SEQ ORDER BY SEQ"), &rest));
    if state.write == Write::Replace {
        statements.push(sql.delete(&target, &has_no_event(&same_row)));
    }
    statements
}
