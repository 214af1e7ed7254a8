//! Checks the source: the login, the binding, the `[[tables]]` patterns, and then each selected table.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::{capture_instances, database, gaps, kafka_state::KafkaState, plan::Plan, report::Report};
use crate::{
    config::{Pipeline, TableOptions, Write},
    model::{
        Code, Result, TableName,
        checkpoint::Presence,
        cursor::Mode,
        finding::{Finding, record},
    },
    source::{
        binding::{self, SourceDatabase},
        preflight::{self, Inspection},
        selection::{self, withholding},
    },
    sqlserver::{capture, catalog::Database, clock::Clock, quote, setup},
};

/// SQL Server's error for a missing permission on an object.
const PERMISSION_DENIED: Code = Code::SqlServer(229);
/// The subject of findings that concern no single table.
pub const SERVER: &str = "SQL Server";

/// For each table, the [hashed](withholding::hashed) names of the columns that some of many databases have.
pub type WithheldElsewhere = BTreeMap<TableName, BTreeSet<String>>;

/// Also updates the checkpoints in `stored`, in memory only, as the source would when it starts on this database.
pub async fn check(pipeline: &Pipeline, stored: &mut KafkaState, report: &mut Report) -> Plan {
    let Some(found) = report.attempt(SERVER, SourceDatabase::connect(pipeline).await) else { return Plan::default() };
    let Database { name, server_info, .. } = &found.database;
    report.add(SERVER, [Finding::ok(format!("logged in to {name} as {}", server_info.user))]);
    let outcome = check_connected(pipeline, found, (stored, &WithheldElsewhere::new()), report).await;
    report.attempt(SERVER, outcome).unwrap_or_default()
}

pub async fn check_connected(
    pipeline: &Pipeline,
    found: SourceDatabase,
    (stored, elsewhere): (&mut KafkaState, &WithheldElsewhere),
    report: &mut Report,
) -> Result<Plan> {
    let (config, SourceDatabase { server, database, listing, service, .. }) = (pipeline.source()?, &found);
    report.attempt(SERVER, Clock::new(server, config.time_zone.as_deref()).await);
    let checkpoints = &mut stored.checkpoints.tables;
    let verdict = found.check_binding(&pipeline.name, stored.commands.binding(service).cloned(), checkpoints).await?;
    let binding = report.attempt(SERVER, verdict.require());
    if let Some(binding) = &binding {
        found.adopt(binding, checkpoints).await?;
    }
    let (stored, checkpoints) = (&*stored, &stored.checkpoints.tables);

    let mut selected = selection::select_tables(pipeline, listing, [].into_iter());
    for (options, known) in selected.iter_mut().filter_map(|(table, options)| Some((options, elsewhere.get(table)?))) {
        options.own_secrets.retain(|name| !known.contains(&withholding::hashed(name)));
    }
    for (pattern, missing) in preflight::unmatched(pipeline, server, database, listing, &selected).await? {
        // A missing table does not block if the source has read it before: the source handles that as a drop.
        let blocks =
            pattern.select(checkpoints.keys()).is_empty() && (pipeline.tables.requires(pattern) || selected.is_empty());
        let finding = if blocks { Finding::problem(missing) } else { Finding::note(missing) };
        report
            .add("[[tables]]", [if database.server_info.sees_definitions { finding } else { finding.after_lookup() }]);
    }
    let elsewhere = elsewhere.values().flatten().cloned().collect();
    let misspelt = withholding::misspelt(pipeline, server, listing, &stored.checkpoints, &elsewhere).await?;
    report.add("the pipeline file", misspelt.into_iter().map(Finding::problem));
    let inspections = selected.iter().map(async |(name, options)| {
        let checkpoint = checkpoints.get(name).filter(|checkpoint| checkpoint.presence == Presence::Present);
        let stored_mode = checkpoint.map(|checkpoint| checkpoint.mode);
        let mut inspection = preflight::inspect_by_name(server, database, listing, name, options, stored_mode).await?;
        inspection.findings.extend(exact_order(database, &inspection, options));
        let leak = withholding::examine(pipeline, (name, options), &inspection.live, checkpoints.values());
        record(&mut inspection.findings, leak)?;
        let instances = capture_instances::check(config, &database.server_info, &inspection, options, checkpoint);
        inspection.findings.extend(instances);
        let resumes = binding.is_some() && !stored.awaits_reload(name);
        if let Some(checkpoint) = checkpoint.filter(|checkpoint| resumes && checkpoint.mode == inspection.mode) {
            inspection.findings.extend(gaps::check(&found, &inspection, checkpoint, options).await?);
        }
        Ok(inspection)
    });
    let inspections: Vec<Result<Inspection>> = join_all(inspections).await;

    let inspected: Vec<&Inspection> = inspections.iter().flatten().collect();
    report.add_outcome(SERVER, database::check(pipeline, server, database, &inspected).await);
    let (mut shapes, mut modes) = (BTreeMap::new(), BTreeMap::new());
    for (name, inspection) in selected.keys().zip(inspections) {
        match inspection {
            Ok(Inspection { mode, shape, findings, .. }) => {
                modes.insert(name.clone(), mode);
                shapes.extend(shape.map(|shape| (name.clone(), shape)));
                report.add(name, (!findings.iter().any(Finding::blocks)).then(|| Finding::ok(mode)));
                report.add(name, findings);
            }
            // A view cannot even be described without the right to select it.
            Err(refusal) if listing.contains_key(name) && refusal.code == Some(PERMISSION_DENIED) => {
                let grant = setup::grant_on("SELECT", &quote::table(name), &database.server_info.user);
                report.add(name, [Finding::problem("this login may not select it").with_statements([grant])]);
            }
            Err(failure) => _ = report.attempt::<()>(name, Err(failure)),
        }
    }
    Ok(Plan {
        tables: selected,
        shapes,
        modes,
        database_name: binding::label(database, checkpoints),
        database: Some(found.database),
    })
}

/// A write mode that keeps every version of a row needs SELECT on the change table. The change function hides the
/// order within a statement, so the source resolves key updates by reading the row again. That gets the final state
/// right, but can repeat a version.
fn exact_order(database: &Database, inspection: &Inspection, options: &TableOptions) -> Option<Finding> {
    let keeps_versions = options.write.is_some_and(|write| !matches!(write, Write::Merge | Write::Replace));
    let instance = inspection.live.instances.last();
    if inspection.mode != Mode::Cdc || !keeps_versions || instance.is_some_and(|instance| instance.direct) {
        return None;
    }
    let finding =
        Finding::problem("its `write` keeps every version of a row, and only the change table gives their exact order");
    Some(match instance {
        Some(instance) => finding.with_statements([setup::grant_on(
            "SELECT",
            &capture::change_table(&instance.id),
            &database.server_info.user,
        )]),
        None => finding.after_lookup(),
    })
}
