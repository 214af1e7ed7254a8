//! Conditions on the database of a row, in a table that many databases share.

use super::{Sql, fragments::any};
use crate::{
    model::union::DATABASE_COLUMN_ID,
    targets::state::{TableState, TargetColumn},
};

/// The staged column that has the database, which is always the first.
pub const DATABASE_CELL: &str = "C0";

fn column(state: &TableState) -> &TargetColumn {
    state.column_for(DATABASE_COLUMN_ID).expect("a shared table has the database's column")
}

/// A condition that `value` is the name of this database.
fn names(sql: &Sql, state: &TableState, value: &str, database: &str) -> String {
    let column = column(state);
    sql.same(value, &sql.literal(column, database), column.target_type)
}

/// A condition that the target's row belongs to one of these databases.
pub fn is_of<'a>(sql: &Sql, state: &TableState, databases: impl IntoIterator<Item = &'a str>) -> String {
    let value = sql.name(&column(state).name);
    any(databases.into_iter().map(|database| names(sql, state, &value, database)))
}

/// The first `seq` of the reload that a row's database is in, or 0 if it is in none. `cell` is the row's
/// [`DATABASE_CELL`], or `None` for the target's row. Returns `None` if no database is reloading.
pub fn reload_start(sql: &Sql, state: &TableState, cell: Option<&str>) -> Option<String> {
    let reloading = state.reloads_in_statements().filter(|reloading| !reloading.is_empty())?;
    let value = cell.map_or_else(|| format!("t.{}", sql.name(&column(state).name)), str::to_owned);
    let when = |(database, seq): (&String, &i64)| format!(" WHEN {} THEN {seq}", names(sql, state, &value, database));
    Some(format!("CASE{} ELSE 0 END", reloading.iter().map(when).collect::<String>()))
}
