//! Taking over a target table that exists but has no state: one that a user or another tool has made.
//!
//! The checks in this file come before the first change, so a table that they refuse is left as it was. The check for
//! security policies is made by the target's `adopt`, after the columns have been altered.

use std::sync::Arc;

use super::{constraints, context::Context, drift};
use crate::{
    config::{TableOptions, Write},
    model::{
        Error, Result,
        control::{ControlEvent, ControlKind, section},
    },
    targets::{
        Lease,
        alteration::target_drift,
        names,
        state::{ActualColumn, ActualColumns, Stored, TableState},
        statements::Sql,
    },
};

/// Checks the table, whose columns are `actual`, adds what it lacks, and stores its first state.
pub async fn adopt(
    context: &Context,
    lease: &mut Lease<'_>,
    stored: &mut Stored,
    actual: &ActualColumns,
    options: &TableOptions,
) -> Result<()> {
    let (sql, state) = (&context.pool.sql, &mut stored.state);
    let target = sql.table(&state.target);
    let has_rows = lease.has_rows(state).await?;
    let events = context.control.with(|log| log[&state.table].clone())?;
    let stream = state.stream;
    let is = |event: &Arc<ControlEvent>, kind| (event.stream, event.kind) == (stream, kind);
    // A stream that begins without a snapshot continues another tool's work, so the existing rows are meant to stay.
    let keeps_rows = events.iter().any(|event| is(event, ControlKind::Start) && event.epoch == state.epoch + 1);
    let was_appended = actual.contains_key(names::OP) && !actual.contains_key(names::FIRST_SEQ);
    if options.write.is_none() && state.counts_copies() && was_appended {
        // The first release appended keyless tables by default.
        (state.write, state.first_load, state.has_commit_times) = (Write::Append, None, false);
    }
    if options.adopt != Some(false) && has_rows && has_lost_its_state(lease, state, actual).await? {
        // The new state is behind the table's rows. `table::restore` will find that, and stop the table until a reload.
        (state.created, state.first_load) = (true, None);
        return lease.insert_state(stored).await;
    }
    if has_rows && state.tenants.is_some() {
        return Err(Error::table(format!(
            "its target {target} has rows, and this sink did not load them. With `databases`, only an empty table can \
             be adopted, since no one snapshot shows which of those rows are stale. Empty, rename or drop that table, \
             or set another `target`"
        )));
    }
    if has_rows && !options.adopt.unwrap_or(keeps_rows) || options.adopt == Some(false) {
        return Err(Error::table(format!(
            "its target {target} exists, and this sink did not make it. To load into it, set adopt = true for the \
             table. Otherwise rename or drop that table, or set another `target`"
        )));
    }
    if has_rows && keeps_rows && state.counts_copies() {
        // Keyless rows are matched by a hash that the existing rows lack, so loading must begin at a snapshot.
        let reload = events.iter().rfind(|event| is(event, ControlKind::SnapshotStart)).ok_or_else(|| {
            Error::table(format!(
                "it has no key, so changes cannot be matched to the rows that are already in its target {target}. Set \
                 `key`, or write = \"append\". Or {}, let the source publish it, and restart the sink",
                state.table.reload_remedy()
            ))
        })?;
        let fresh = context.initial_state(&state.target, state.write, reload).with_renames(&options.rename);
        *state = TableState { began_at: reload.epoch, ..fresh };
    }
    // The sink adds the commit time's column when it opens the table, and can do without it if the server refuses.
    state.has_commit_times = false;
    state.reconcile_columns(actual);
    let alterations = plan_alterations(sql, state, actual)?;
    let constraints =
        constraints::require_harmless(&context.pipeline, &context.control, lease, state, actual, options).await?;
    let needs_unique_key = state.write.is_keyed() && !state.counts_copies();
    if has_rows && needs_unique_key && lease.has_duplicate_or_null_key(state).await? {
        return Err(Error::table(format!(
            "its target {target} has rows that share a key, or have NULL in it. Leave one row for each value of ({}), and restart",
            state.key_names().collect::<Vec<_>>().join(", ")
        )));
    }

    for alteration in alterations {
        lease.execute(&alteration).await?;
    }
    lease.reconcile_after_alter(state).await?;
    (state.created, state.is_adopted) = (true, true);
    if has_rows {
        (state.first_load, state.has_adopted_rows, state.sentinels) = (None, keeps_rows, state.sentinels.cleared());
    }
    tracing::info!("{}: adopting the existing table {target}", state.table);
    lease.adopt(stored, actual, &*constraints).await
}

/// The statements that make the table fit `state` without putting any value at risk: they add the metadata columns
/// and widen narrow ones. Fails with a report if that is not enough.
fn plan_alterations(sql: &Sql, state: &TableState, actual: &ActualColumns) -> Result<Vec<String>> {
    let (mut altered, mut alterations) = (actual.clone(), Vec::new());
    let loaded = state.loaded().map(|(_, column)| (column.name.as_str(), column.target_type, false));
    let metadata = state.metadata_columns().into_iter().map(|(name, wanted)| (name, wanted, true));
    for (name, wanted, is_metadata) in loaded.chain(metadata) {
        alterations.push(match actual.get(name) {
            None if is_metadata => sql.add_column(&state.target, name, wanted),
            Some(found) if found.can_widen(state.spec(), wanted) => sql.retype_column(state, name, wanted, found),
            _ => continue,
        });
        let nullable = actual.get(name).is_none_or(|found| found.nullable);
        altered.insert(name.to_owned(), ActualColumn { nullable, ..ActualColumn::created_as(state.spec(), wanted) });
    }
    let remaining = target_drift(state, sql, &altered);
    if !remaining.is_empty() {
        let mut report = format!("its target {} exists, and its columns do not match", sql.table(&state.target));
        drift::add_differences(&mut report, sql, &remaining);
        section(&mut report, "Then", ["populate each column that these statements add, and restart"]);
        return Err(Error::table(report));
    }
    Ok(alterations)
}

/// Whether this is an `append` or `history` table that a sink has loaded before, and whose state has been deleted.
/// Adopting it would load every event a second time.
async fn has_lost_its_state(lease: &mut Lease<'_>, state: &TableState, actual: &ActualColumns) -> Result<bool> {
    let has_metadata = state.metadata_columns().iter().all(|(name, _)| actual.contains_key(*name));
    Ok(matches!(state.write, Write::Append | Write::History) && has_metadata && lease.has_events(state).await?)
}
