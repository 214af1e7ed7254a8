//! Keeps a table from loading while the source publishes a column that the sink's pipeline file withholds, by
//! `columns`, `exclude_columns` or `hash_columns`.
//!
//! Only the source applies those keys, and a sink loads every column that is published. If the two run with different
//! files, loading would put into the target the very values that the sink's file is meant to keep out.

use tracing::warn;

use crate::{
    config::TableOptions,
    model::{Column, Error, Result, TableName, change::Change, control::ControlEvent, identifier::same_name},
    service::State,
    sink::context::Context,
};

/// Waits until the source withholds every column that `options` do. Returns false if the sink ends first.
pub async fn wait_for_source(context: &Context, table: &TableName, options: &TableOptions) -> Result<bool> {
    let (mut control, mut is_logged) = (context.control.clone(), false);
    while let Some(column) = control.with(|log| exposed_column(log.get(table)?.last()?, options))? {
        let problem = format!(
            "this file withholds its column `{column}`, but the source publishes it, and a sink loads all that is \
             published. Run the source with the same columns, exclude_columns and hash_columns"
        );
        if context.run.once {
            return Err(Error::table(problem));
        }
        if !std::mem::replace(&mut is_logged, true) {
            warn!("{table} waits: {problem}");
        }
        context.flushes.set_position(table, None);
        context.run.status_store.set_state(table, State::Retrying, Some(problem));
        if context.wind_down.run_until_cancelled(control.changed()).await.is_none() {
            return Ok(false);
        }
    }
    context.run.status_store.set_state(table, State::Starting, None);
    Ok(true)
}

/// The first column that `options` withhold and that the source, as of its `latest` control event, does not.
fn exposed_column(latest: &ControlEvent, options: &TableOptions) -> Option<String> {
    // A dropped or renamed table gets no further control event, so waiting for one would never end.
    if latest.ddl.iter().flat_map(|ddl| &ddl.changes).any(|change| matches!(change, Change::Drop | Change::Rename)) {
        return None;
    }
    let is_exposed = |column: &&Column| {
        let is_in = |names: &[String]| names.iter().any(|name| same_name(name, &column.name));
        is_in(&options.exclude_columns)
            || column.hashed_from.is_none() && is_in(&options.hash_columns)
            || options.columns.as_ref().is_some_and(|names| !is_in(names) && !column.is_companion())
    };
    latest.shape.columns.iter().find(is_exposed).map(|column| column.name.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        model::{SqlType, control::ControlKind},
        sink::fixtures::control,
    };

    #[test]
    fn a_column_that_is_excluded_hashed_or_not_listed_must_not_be_published_in_the_clear() {
        let mut latest = control(ControlKind::Start, 1, &[0]);
        let [mut excludes, mut hashes, mut lists] = [(); 3].map(|()| TableOptions::default());
        excludes.exclude_columns = vec!["QTY".to_owned()];
        hashes.hash_columns = vec!["qty".to_owned()];
        lists.columns = Some(vec!["id".to_owned()]);
        assert_eq!(exposed_column(&latest, &TableOptions::default()), None);
        for options in [&excludes, &hashes, &lists] {
            assert_eq!(exposed_column(&latest, options).as_deref(), Some("qty"));
        }

        Arc::make_mut(&mut latest.shape).columns[1].hashed_from = Some(SqlType::Int);
        assert_eq!(exposed_column(&latest, &hashes), None);
        assert_eq!(exposed_column(&latest, &excludes).as_deref(), Some("qty"));
    }
}
