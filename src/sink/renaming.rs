//! Renames the columns of an existing target, when the table's `rename` is no longer the one in its state.
//!
//! The ALTER statements run before the state that records them is committed. If the sink dies between the two, the next
//! one finds some columns renamed already. It could not tell that if one column took another's name, so that is refused.

use tracing::info;

use crate::{
    config::ByColumn,
    model::{Error, Result, TableName, error::did_you_mean, identifier::same_name},
    service::crash_point,
    targets::{
        SessionPool,
        names::{self, OWN_SCHEMA},
        state::TableState,
    },
};

/// Fails if `rename` gives a column the name of another, which would leave it unclear which is which.
pub fn refuse_clashes(state: &TableState) -> Result<()> {
    let sources = &state.shape.columns;
    for (source, new) in sources.iter().filter_map(|source| Some((source, state.rename_of(source)?))) {
        let has_name = |other: &&_| *other != source && names::same(state.rename_of(other).unwrap_or(&other.name), new);
        if let Some(other) = sources.iter().find(has_name) {
            return Err(Error::table(format!(
                "`rename` gives `{}` the name `{new}`, which `{}` has too. Rename one of them otherwise",
                source.name, other.name
            )));
        }
    }
    Ok(())
}

/// A sentence for each key of `rename` that names no column of the table.
pub fn unmatched(state: &TableState) -> impl Iterator<Item = String> {
    let known = || state.shape.columns.iter().map(|column| &column.name);
    let unknown = state.renames.keys().filter(move |name| !known().any(|column| same_name(name, column)));
    unknown.map(move |name| {
        format!("`rename` names `{name}`, which is not a replicated column.{}", did_you_mean(name, known()))
    })
}

/// The state under `renames`, with the old and the new name of each column that changes.
pub fn plan(state: &TableState, renames: &ByColumn) -> Result<(TableState, Vec<(String, String)>)> {
    let (mut next, mut steps) = (TableState { renames: renames.clone(), ..state.clone() }, Vec::new());
    refuse_clashes(&next)?;
    for source in &state.shape.columns {
        let Some(index) = state.columns.iter().position(|column| column.column_id == Some(source.id)) else { continue };
        let (from, to) = (&state.columns[index].name, next.name_for(source, std::iter::empty()));
        if state.rename_of(source) == next.rename_of(source) || *from == to {
            continue;
        }
        if state.columns.iter().any(|other| other.name != *from && names::same(&other.name, &to)) {
            return Err(Error::table(format!(
                "its column {from} cannot be renamed to {to}, which another column of its target is called now. Choose \
                 another name, or rename that column first"
            )));
        }
        steps.push((from.clone(), to.clone()));
        next.columns[index].name = to;
    }
    Ok((next, steps))
}

/// Alters the target, and returns the state to commit. `None` if `renames` is in effect already.
pub async fn follow(pool: &SessionPool, state: &TableState, renames: &ByColumn) -> Result<Option<TableState>> {
    if state.renames == *renames {
        return Ok(None);
    }
    let (next, steps) = plan(state, renames)?;
    // A refresh that is under way has the target's columns too.
    let refresh = state.refresh_table.iter().map(|name| TableName::new(OWN_SCHEMA, name));
    let mut lease = pool.lease().await?;
    for table in [state.target.clone()].into_iter().chain(refresh).filter(|_| !steps.is_empty()) {
        let actual = lease.describe(&table).await?.unwrap_or_default();
        for (from, to) in steps.iter().filter(|(from, _)| actual.contains_key(from)) {
            let statement = pool.sql.rename_column(&table, from, to);
            lease.execute(&statement).await.map_err(|error| error.at("`rename`"))?;
            info!("{}: ran {statement}", state.table);
            crash_point("sink.after_alter");
        }
    }
    Ok(Some(next))
}
