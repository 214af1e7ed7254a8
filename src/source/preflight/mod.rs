//! Checks, before any data moves, that the selected tables can be read. `tailrace check` reports the same findings.

mod features;
pub mod masking;
pub mod mode;

pub use mode::{watermark_candidates, watermark_columns};

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tracing::warn;

use super::selection::{self, Listing};
use crate::{
    config::{Pipeline, TableOptions},
    kafka::checkpoints::Checkpoints,
    model::{
        Error, Kind, Pattern, Result, Shape, TableName,
        cursor::Mode,
        error::did_you_mean,
        finding::{Finding, record, refuse},
    },
    sqlserver::{
        Server, access, capture,
        catalog::{self, Database, Entry, LiveColumn, LiveTable, query},
        ddl_text, quote, setup,
    },
};

/// How a table would be read, with the problems that prevent it and the notes for an operator.
pub struct Inspection {
    pub live: LiveTable,
    pub mode: Mode,
    /// Set only by [`inspect_whole`], and only if no finding rules a shape out.
    pub shape: Option<Shape>,
    pub has_masks: bool,
    pub findings: Vec<Finding>,
}

pub async fn describe(server: &Server, entry: Entry, options: &TableOptions) -> Result<LiveTable> {
    let mut live = match &options.query {
        Some(text) => query::describe(server, text.clone(), query::entry(&entry.name)).await?,
        None => catalog::describe(server, entry).await?,
    };
    for (name, expression) in &options.add_columns {
        catalog::add_column(server, &mut live, name, expression).await.map_err(|error| error.at("add_columns"))?;
    }
    Ok(live)
}

/// Describes a selected table, and checks it in full, as for a table that has not been read yet.
pub async fn inspect_by_name(
    server: &Server,
    database: &Database,
    listing: &Listing,
    name: &TableName,
    options: &TableOptions,
    so_far: Option<Mode>,
) -> Result<Inspection> {
    let entry = listing.get(name).cloned().unwrap_or_else(|| query::entry(name));
    inspect_whole(server, database, describe(server, entry, options).await?, options, so_far).await
}

/// The checks that are repeated each time a table is described. `so_far` is the mode that the table has been read in.
pub async fn inspect(
    server: &Server,
    database: &Database,
    live: LiveTable,
    options: &TableOptions,
    so_far: Option<Mode>,
) -> Result<Inspection> {
    let mut findings = Vec::new();
    let mode = mode::choose(server, database, &live, options, so_far, &mut findings).await?;
    let paging = record(&mut findings, selection::paging(&live, options))?;
    if let Some(paging) = paging.filter(|_| options.filter.is_some()) {
        record(&mut findings, server.rows(paging.no_rows()).await.map_err(|refusal| refusal.at("`where`")))?;
    }
    let unreadable = record(&mut findings, features::examine(server, &live, mode, options).await)?;
    findings.extend(unreadable.into_iter().flatten());
    let has_masks = masking::examine(server, database, &live, mode, options, &mut findings).await?;
    Ok(Inspection { live, mode, shape: None, has_masks, findings })
}

/// As [`inspect`], but also works out the columns and the key. A running table gets those from its checkpoint and its
/// DDL history.
pub async fn inspect_whole(
    server: &Server,
    database: &Database,
    live: LiveTable,
    options: &TableOptions,
    so_far: Option<Mode>,
) -> Result<Inspection> {
    let mut inspection = inspect(server, database, live, options, so_far).await?;
    let Inspection { live, mode, shape, findings, .. } = &mut inspection;
    let instance = live.instances.last().filter(|_| mode.is_cdc());
    let mut missing = Vec::new();
    if let Some(instance) = instance.filter(|instance| live.own_columns().any(|column| !instance.captures(column.id))) {
        let history = capture::ddl_history(server, &instance.id).await?;
        missing = ddl_text::added_columns(
            live,
            instance,
            &history,
            history.last().map(|record| record.lsn).unwrap_or_default(),
        );
    }
    *shape = record(findings, selection::shape(live, *mode, instance, options, &missing, &[]))?;
    findings.extend(column_findings(server, database, live, *mode, shape.as_ref(), options).await?);
    Ok(inspection)
}

pub async fn column_findings(
    server: &Server,
    database: &Database,
    live: &LiveTable,
    mode: Mode,
    shape: Option<&Shape>,
    options: &TableOptions,
) -> Result<Vec<Finding>> {
    let notes = shape.into_iter().flat_map(|shape| selection::notes(live, mode, shape, options));
    let mut findings: Vec<Finding> = notes.map(Finding::note).collect();
    if live.query.is_some() {
        return Ok(findings);
    }
    let denied_ids = access::denied_columns(server, live).await?;
    let published = || live.columns.iter().filter(|column| selection::is_published(live, mode, column, options));
    let denied: Vec<&str> =
        published().filter(|column| denied_ids.contains(&column.id)).map(|column| column.name.as_str()).collect();
    if !denied.is_empty() {
        let what =
            if denied.len() == published().count() { "it".to_owned() } else { format!("`{}`", denied.join("`, `")) };
        let grant = setup::grant_on("SELECT", &quote::table(&live.entry.name), &database.server_info.user);
        findings.push(Finding::problem(format!("this login may not select {what}")).with_statements([grant]));
    }
    let is_damaged = |column: &&LiveColumn| mode.is_cdc() && column.has_own_code_page && !column.computed;
    let damaged: Vec<&str> = published().filter(is_damaged).map(|column| column.name.as_str()).collect();
    if !damaged.is_empty() && shape.is_some() {
        findings.push(Finding::note(format!(
            "the collation of `{}` has another code page than the database's, so CDC damages text outside ASCII, and \
             the value is looked up in the table for each change. To avoid the lookups, change each such column to \
             nchar or nvarchar",
            damaged.join("`, `")
        )));
    }
    Ok(findings)
}

/// An error for each entry of `[[tables]]` that matches no table.
pub async fn unmatched<'a>(
    pipeline: &'a Pipeline,
    server: &Server,
    database: &Database,
    listing: &Listing,
    selected: &BTreeMap<TableName, TableOptions>,
) -> Result<Vec<(&'a Pattern, Error)>> {
    let mut patterns: Vec<_> =
        pipeline.tables.patterns().filter(|pattern| pattern.select(selected.keys()).is_empty()).collect();
    let queries: Vec<_> = pipeline.tables.queries().collect();
    patterns.retain(|pattern| {
        !pattern.select(listing.keys().chain(&queries)).iter().any(|it| pipeline.tables.excludes(it))
    });
    let unlisted = if patterns.is_empty() { Vec::new() } else { catalog::features::unlisted(server).await? };
    let or_hidden = match &database.server_info {
        server_info if server_info.sees_definitions => String::new(),
        server_info => format!(", or the user {} has no right on it", server_info.user),
    };
    let describe_unmatched = |pattern: &'a Pattern| {
        if let Some((name, base)) = unlisted.iter().find(|(name, _)| pattern.matches(name)) {
            return (pattern, Error::process(features::not_a_table(name, base.as_deref())));
        }
        let hint = did_you_mean(&pattern.to_string(), listing.keys().map(TableName::to_string));
        (pattern, Error::process(format!("{pattern}: no such table{or_hidden}.{hint}")))
    };
    Ok(patterns.into_iter().map(describe_unmatched).collect())
}

/// Fails the start of the source if a table that the pipeline file names exactly is missing, or is new and cannot be
/// read. A table that a pattern selects only stops itself, since anyone may create such a table at any time.
pub async fn check_names(
    pipeline: &Pipeline,
    server: &Server,
    database: &Database,
    listing: &Listing,
    known: &Checkpoints,
) -> Result<()> {
    let selected = selection::select_tables(pipeline, listing, known.tables.keys());
    let mut problems = Vec::new();
    for (pattern, missing) in unmatched(pipeline, server, database, listing, &selected).await? {
        match pipeline.tables.requires(pattern) {
            true => problems.push(missing),
            false => warn!("{missing}"),
        }
    }
    problems.extend(selection::withholding::misspelt(pipeline, server, listing, known, &Default::default()).await?);
    let new = selected.iter().filter(|(name, options)| options.named_exactly && !known.tables.contains_key(name));
    let refusals = new.map(async |(name, options)| {
        let inspection = inspect_by_name(server, database, listing, name, options, None).await;
        let refusal = inspection.and_then(|inspection| refuse(&inspection.findings)).err();
        // A blocked table is left to its task, so that the others can start.
        refusal.filter(|refusal| !refusal.is_blocked()).map(|refusal| refusal.at(name))
    });
    problems.extend(join_all(refusals.collect::<Vec<_>>()).await.into_iter().flatten());
    if let Some(outage) = problems.iter().find(|problem| problem.kind == Kind::Retry) {
        return Err(outage.clone());
    }
    Error::combine(problems)?;
    if selected.is_empty() { Err(Error::process("no table matches [[tables]]")) } else { Ok(()) }
}
