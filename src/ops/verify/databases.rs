//! Compares each of a pipeline's `databases` with its own rows of the shared targets.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use super::{
    context::Context,
    report::{Outcome, Report, TableReport},
    selection,
    tables::compare,
};
use crate::{
    config::Pipeline,
    kafka::{checkpoints, reader::Until},
    model::{Error, Pattern, Result},
    ops::{
        databases::{self, Found},
        stored, table_argument,
    },
    source::binding::{self, require_same_kind},
};

pub async fn verify_each(pipeline: &Pipeline, pattern: Option<&Pattern>, whole: &Context) -> Result<Report> {
    let (stored, commands, loaded) = tokio::try_join!(
        checkpoints::read(&whole.cluster, Until::LastStableOffset),
        stored::commands(&whole.cluster),
        selection::loaded(pipeline, whole)
    )?;
    require_same_kind(pipeline, &stored.tables)?;
    pattern.map(|pattern| table_argument::select(pattern, &loaded.keys().cloned().collect())).transpose()?;
    let (chosen, published) = (&whole.options.databases, stored.databases());
    let (found, failures) = databases::find(pipeline, chosen, &published).await?;
    let permits = Arc::new(Semaphore::new(whole.config.max_concurrent_tables as usize));

    let verify = async |found: &Found| {
        let (source, own) = (found.connect().await?, stored.of_tenant(&found.listed.label).tables);
        source.check_binding(&pipeline.name, commands.binding(&source.service).cloned(), &own).await?.require()?;
        source.server.join_replica(binding::replica(&own)).await?;
        let database = Some(found.listed.label.clone());
        let context =
            Arc::new(Context { config: found.config(), server: source.server.into(), database, ..whole.clone() });
        let mut tables = selection::of_database(pipeline, &context, &source.listing, loaded.clone());
        tables.retain(|table, _| pattern.is_none_or(|pattern| pattern.matches(table)));
        Ok(compare(&context, tables, own, &permits).await)
    };
    let report =
        async |found: &Found| verify(found).await.unwrap_or_else(|error| vec![failed(&found.listed.label, error)]);
    let mut reports: Vec<TableReport> = stream::iter(&found).map(report).buffered(databases::AT_ONCE).concat().await;

    let listed: BTreeSet<&String> = found.iter().map(|it| &it.listed.label).collect();
    for name in published.iter().filter(|name| chosen.contains(name) && !listed.contains(name)) {
        let mut report = TableReport::new(None, Some(name.clone()));
        report.outcome = Outcome::Skipped;
        report.notes.push("no server lists this database, and its rows stay in the target".to_owned());
        reports.push(failures.first().map_or(report, |failure| failed(name, failure.clone())));
    }
    // A server that does not answer may have databases that have never been read.
    let may_lack_some = chosen.is_all() || chosen.exact().count() < chosen.0.len() || reports.is_empty();
    reports.extend(failures.into_iter().filter(|_| may_lack_some).map(|failure| failed("a server", failure)));
    Ok(Report::new(reports))
}

fn failed(database: &str, error: Error) -> TableReport {
    let mut report = TableReport::new(None, Some(database.to_owned()));
    report.fail(error);
    report
}
