//! Which of a table's capture instances is being read, and which columns it lacks.
//!
//! A capture instance never captures a column that was added after it was created. The remedy is a second instance,
//! and until there is one the table is "degraded": it replicates without the new column.

use super::selection;
use crate::{
    config::TableOptions,
    model::{Shape, checkpoint::Checkpoint, finding::Finding},
    sqlserver::{
        capture::{self, CaptureInstance},
        catalog::{LiveColumn, LiveTable},
        ddl_text::mentions,
        platform::ServerInfo,
        setup::{self, successor},
        teardown,
    },
};

/// The instance that the checkpoint names, or the newest one if that has been dropped.
pub fn current<'a>(live: &'a LiveTable, checkpoint: &Checkpoint) -> &'a CaptureInstance {
    let ours = live.instances.iter().find(|instance| instance.id == checkpoint.cdc().instance);
    ours.or(live.instances.last()).expect("a followed table has an instance")
}

/// The newest instance, if the checkpoint has yet to switch to it.
pub fn newer<'a>(live: &'a LiveTable, checkpoint: &Checkpoint) -> Option<&'a CaptureInstance> {
    live.instances.last().filter(|newest| newest.id != checkpoint.cdc().instance)
}

/// The statements that create a second capture instance with the columns that `shape` marks as not captured. `None` if
/// there are none. They first drop the instance `retired`, since a table can have only two.
pub fn second_instance(
    live: &LiveTable,
    shape: &Shape,
    options: &TableOptions,
    retired: Option<&str>,
    server_info: &ServerInfo,
) -> Option<String> {
    let missing = |column: &LiveColumn| shape.column(column.id).is_some_and(|column| !column.captured);
    let ours = live.instances.last().filter(|_| live.columns.iter().any(missing))?;
    let published = || live.columns.iter().filter(|column| shape.column(column.id).is_some());
    let is_needed = |column: &&LiveColumn| {
        let is_filtered_on = options.filter.as_ref().is_some_and(|filter| mentions(filter, &column.name));
        let is_indexed = ours.options.index.as_ref().is_some_and(|(_, keys)| mentions(keys, &column.name));
        published().any(|other| other.id == column.id || other.inputs.contains(&column.name))
            || ours.captures(column.id) && (selection::is_wanted(column, options) || is_filtered_on || is_indexed)
    };
    let columns: Vec<&LiveColumn> = live.own_columns().filter(is_needed).collect();
    let retired = live.instances.iter().filter(|instance| retired == Some(&instance.id.name));
    let mut lines: Vec<String> = retired.map(|old| teardown::disable_cdc(&live.entry.name, &old.id.name)).collect();
    lines.push(successor::enable(live, ours, &columns, server_info));
    Some(lines.join("\n"))
}

/// A note if the login could read the old instance's change table directly, but cannot read the new one's.
pub fn lost_grant(live: &LiveTable, server_info: &ServerInfo) -> Option<Finding> {
    let [old, new] = &live.instances[..] else { return None };
    (old.direct && !new.direct).then(|| {
        let text = format!(
            "this login may not select from the change table of {}, and must use its change function, which is slower",
            new.id.name
        );
        Finding::note(text).with_statements([setup::grant_on(
            "SELECT",
            &capture::change_table(&new.id),
            &server_info.user,
        )])
    })
}

pub fn missing_names(shape: &Shape) -> String {
    let missing = shape.columns.iter().filter(|column| !column.captured);
    missing.map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// The statements that a DBA has yet to run so that the checkpoint's missing columns are captured. `None` if no
/// column is missing, if a newer instance exists already, or if the table is not read through CDC.
pub fn pending_statements(
    live: &LiveTable,
    checkpoint: &Checkpoint,
    options: &TableOptions,
    server_info: &ServerInfo,
) -> Option<String> {
    let cursor = checkpoint.mode.is_cdc().then(|| checkpoint.cdc())?;
    live.instances.last().filter(|newest| newest.id == cursor.instance)?;
    second_instance(live, &checkpoint.shape, options, cursor.retired_instance.as_deref(), server_info)
}
