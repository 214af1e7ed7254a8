//! What can be known of the selected tables before any data moves.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use tracing::warn;

use super::{cdc, mode, selection};
use crate::{
    config::{Pipeline, TableOptions},
    kafka::checkpoints::Checkpoints,
    model::{Error, Kind, Pattern, Result, TableName, cursor::Mode, error::did_you_mean},
    sqlserver::{
        Server, capture,
        catalog::{self, Database, Entry, LiveTable},
        query,
    },
};

pub type Listing = BTreeMap<TableName, Entry>;

/// How a table would be read, and what a person should know about that.
pub struct Outlook {
    pub mode: Mode,
    pub notes: Vec<String>,
}

/// The tables that the pipeline file selects among those listed, its own queries and `others`.
pub fn select<'a>(
    pipeline: &Pipeline,
    listing: &Listing,
    others: impl Iterator<Item = &'a TableName>,
) -> BTreeMap<TableName, TableOptions> {
    let known: BTreeSet<TableName> =
        listing.keys().cloned().chain(others.cloned()).chain(pipeline.tables.queries()).collect();
    let mut selected = pipeline.tables.select(&known);
    // A pattern takes in views only in a mode that can read them.
    selected.retain(|name, options| {
        !listing.get(name).is_some_and(|entry| entry.is_view)
            || options.named_exactly
            || matches!(options.mode(), Some(Mode::Watermark | Mode::FullRefresh))
    });
    selected
}

pub async fn describe(server: &Server, entry: Entry, options: &TableOptions) -> Result<LiveTable> {
    match &options.query {
        Some(text) => query::describe(server, text.clone(), query::entry(&entry.name)).await,
        None => catalog::describe(server, entry).await,
    }
}

pub async fn inspect(
    pipeline: &Pipeline,
    server: &Server,
    database: &Database,
    listing: &Listing,
    name: &TableName,
    options: &TableOptions,
) -> Result<Outlook> {
    let entry = listing.get(name).cloned().unwrap_or_else(|| query::entry(name));
    let live = describe(server, entry, options).await?;
    let mode = mode::choose(server, database, &pipeline.source()?.user, &live, options, None).await?;
    let instance = live.instances.last().filter(|_| mode.is_cdc());
    let mut missing = Vec::new();
    if let Some(instance) = instance {
        let history = capture::ddl_history(server, &instance.id).await?;
        missing =
            cdc::added_columns(&live, instance, &history, history.last().map(|record| record.lsn).unwrap_or_default());
    }
    let paging = selection::paging(&live, options)?;
    if options.filter.is_some() {
        server.rows(paging.no_rows()).await.map_err(|refusal| refusal.at("`where`"))?;
    }
    let shape = selection::shape(&live, mode, instance, options, &missing, &[])?;
    Ok(Outlook { mode, notes: selection::notes(&live, mode, &shape, options) })
}

/// Each entry of `[[tables]]` that matches nothing.
pub fn unmatched<'a>(
    pipeline: &'a Pipeline,
    listing: &Listing,
    selected: &BTreeMap<TableName, TableOptions>,
) -> Result<Vec<(&'a Pattern, Error)>> {
    let user = &pipeline.source()?.user;
    let complain = |pattern: &'a Pattern| {
        let hint = did_you_mean(&pattern.to_string(), listing.keys().map(TableName::to_string));
        (pattern, Error::process(format!("{pattern}: no such table, or the login {user} has no right on it.{hint}")))
    };
    Ok(pipeline.tables.patterns().filter(|pattern| pattern.select(selected.keys()).is_empty()).map(complain).collect())
}

/// Refuses a table that the file names, that has never been read, and that cannot be. One that a
/// pattern takes in only stops, since it may be made at any time by anyone.
pub async fn check_names(
    pipeline: &Pipeline,
    server: &Server,
    database: &Database,
    listing: &Listing,
    known: &Checkpoints,
) -> Result<()> {
    let selected = select(pipeline, listing, known.tables.keys());
    let mut problems = Vec::new();
    for (pattern, missing) in unmatched(pipeline, listing, &selected)? {
        match pattern.exact() {
            Some(_) => problems.push(missing),
            None => warn!("{missing}"),
        }
    }
    let new = selected.iter().filter(|(name, options)| options.named_exactly && !known.tables.contains_key(name));
    let refusals = new.map(async |(name, options)| {
        inspect(pipeline, server, database, listing, name, options).await.err().map(|refusal| refusal.at(name))
    });
    problems.extend(join_all(refusals.collect::<Vec<_>>()).await.into_iter().flatten());
    if let Some(outage) = problems.iter().find(|problem| problem.kind == Kind::Retry) {
        return Err(outage.clone());
    }
    Error::gather(problems)?;
    if selected.is_empty() { Err(Error::process("no table matches [[tables]]")) } else { Ok(()) }
}
