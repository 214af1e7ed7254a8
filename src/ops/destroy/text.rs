//! What `destroy` prints.

use super::inventory::Inventory;
use crate::{
    model::{
        Pattern,
        checkpoint::{Checkpoint, Presence},
        control::section,
        cursor::Cursor,
    },
    sqlserver::{platform::Platform, quote::comment, setup, teardown},
    targets::names::{OWN_SCHEMA, PROGRESS, STATES},
};

pub fn describe(inventory: &Inventory, pattern: Option<&Pattern>, is_removed: bool) -> String {
    let pipeline = format!("the pipeline `{}`", inventory.cluster.topics.pipeline);
    let subject = pattern.map_or(pipeline.clone(), |pattern| format!("{pattern} of {pipeline}"));
    let (mut own, mut kept) = (String::new(), String::new());
    section(&mut own, "Topics", inventory.topics.all());
    section(&mut own, "Consumer groups", &inventory.groups);
    section(&mut own, "Checkpoints and control events", inventory.tables.iter().flatten());
    section(&mut own, "Subjects in the registry", &inventory.subjects);
    let states = inventory.states.iter().map(|state| format!("{}, of the sink `{}`", state.target, state.sink));
    section(
        &mut own,
        &format!("Rows of {OWN_SCHEMA}.{STATES}, any further state tables, and {OWN_SCHEMA}.{PROGRESS}"),
        states,
    );
    section(&mut own, "Work tables", inventory.work_tables.iter().map(|table| format!("{OWN_SCHEMA}.{table}")));
    section(&mut kept, "Target tables", inventory.states.iter().filter(|it| it.created).map(|state| &state.target));
    section(
        &mut kept,
        "Topics that have the pipeline's prefix, but are not recorded as its own",
        &inventory.unclaimed_topics,
    );
    let sinks = inventory.other_sinks.iter().map(|sink| format!("the {}, in {}", sink.service, sink.identity));
    section(&mut kept, "States in other targets. Run this command with their sinks' files too", sinks);

    let mut parts = vec![match (own.is_empty(), is_removed) {
        (true, _) => format!("Nothing is left of {subject}."),
        (false, true) => format!("Removed what {subject} had:{own}"),
        (false, false) => format!("What {subject} has:{own}"),
    }];
    parts.extend((!kept.is_empty()).then(|| format!("These stay:{kept}")));
    parts.extend(capture_script(inventory));
    if !own.is_empty() && !is_removed {
        parts.push("Nothing was removed. To remove it for good, stop every process and add --yes.".to_owned());
    } else if !own.is_empty() && pattern.is_some() {
        parts.push(
            "Take the table out of the pipeline file, or the source will snapshot it again. A sink then needs its \
             target dropped, or `adopt = true`."
                .to_owned(),
        );
    }
    parts.join("\n\n")
}

/// The statements with which a DBA can turn CDC and Change Tracking off for the destroyed tables.
fn capture_script(inventory: &Inventory) -> Option<String> {
    let by_database = inventory.checkpoints.chunk_by(|one, other| one.database == other.database);
    let scripts: Vec<String> = by_database.filter_map(|checkpoints| turn_off_all(inventory, checkpoints)).collect();
    let heading = comment("Capture stays on. If nothing else reads these tables' changes, a DBA can turn it off:");
    (!scripts.is_empty()).then(|| format!("{heading}\n{}", scripts.join("\nGO\n")))
}

/// The part of that script for the one database that has these checkpoints.
fn turn_off_all(inventory: &Inventory, checkpoints: &[Checkpoint]) -> Option<String> {
    let (first, mut statements) = (&checkpoints[0], checkpoints.iter().flat_map(turn_off).collect::<Vec<_>>());
    if statements.is_empty() {
        return None;
    }
    let tenant = first.tenancy.map(|_| &first.binding.identity);
    let name = tenant.map_or(&first.database, |identity| &identity.database);
    let (database, platform) = inventory.database.clone().unwrap_or((name.clone(), Platform::SqlServer));
    if checkpoints.iter().any(|checkpoint| matches!(checkpoint.cursor, Cursor::Cdc(_))) {
        statements.push(teardown::disable_unused_cdc(&database, platform));
    }
    if checkpoints.iter().any(|checkpoint| matches!(checkpoint.cursor, Cursor::Tracking(_))) {
        statements.push(teardown::DISABLE_UNUSED_TRACKING.to_owned());
    }
    let server = tenant.map(|identity| comment(&format!("On {}:", identity.address)));
    Some(server.into_iter().chain([setup::use_database(&database)]).chain(statements).collect::<Vec<_>>().join("\n"))
}

fn turn_off(checkpoint: &Checkpoint) -> Vec<String> {
    let table = match &checkpoint.presence {
        Presence::Present => &checkpoint.table,
        Presence::Renamed(name) => name,
        Presence::Ended => return Vec::new(),
    };
    match &checkpoint.cursor {
        Cursor::Cdc(cursor) => {
            let instances = cursor.retired_instance.iter().chain([&cursor.instance.name]);
            instances.map(|instance| teardown::disable_cdc(table, instance)).collect()
        }
        Cursor::Tracking(_) => vec![teardown::disable_tracking(table)],
        Cursor::Watermark(_) | Cursor::None => Vec::new(),
    }
}
