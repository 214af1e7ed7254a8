//! Checks each of a pipeline's `databases` as if it were the only one, and merges the findings that they share.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{Stream, StreamExt, stream};

use super::{
    kafka_state::KafkaState,
    plan::Plan,
    report::Report,
    source::{self, SERVER, WithheldElsewhere},
};
use crate::{
    config::Pipeline,
    model::{Databases, Result, Shape, TableName, finding::Finding, tenant::ALL_DATABASES, union},
    ops::databases::{self, Found, some_of},
    service::State,
    source::selection::withholding,
    sqlserver::catalog,
};

/// Lists the chosen databases. Servers that do not answer, and names that match nothing, are added to the report.
pub async fn list(
    pipeline: &Pipeline,
    chosen: &Databases,
    stored: &KafkaState,
    report: &mut Report,
) -> Result<Vec<Found>> {
    let published = stored.checkpoints.databases();
    let (found, failures) = databases::find(pipeline, chosen, &published).await?;
    let (source, is_complete) = (pipeline.source()?, failures.is_empty() && chosen.is_all());
    failures.into_iter().for_each(|failure| _ = report.attempt::<()>(SERVER, Err(failure)));
    let labels: BTreeSet<&str> = found.iter().map(|it| it.listed.label.as_str()).collect();
    if !labels.is_empty() {
        report.add(SERVER, [Finding::ok(format!("found {}", some_of(&labels)))]);
    }
    let twice = found.windows(2).filter(|pair| pair[0].listed.label == pair[1].listed.label);
    report.add(
        SERVER,
        twice.map(|pair| {
            Finding::problem(format!(
                "two servers have a database {}. Give one of them a `prefix`",
                pair[0].listed.label
            ))
        }),
    );
    if is_complete {
        let is_known = |name: &String| {
            let names = found.iter().map(|it| &it.listed.name).chain(&published);
            names.into_iter().any(|known| known.to_lowercase() == name.to_lowercase())
        };
        let servers = source.by_server();
        let missing: BTreeSet<String> =
            servers.iter().flat_map(|it| it.databases.exact()).filter(|it| !is_known(it)).collect();
        let unmatched =
            missing.into_iter().chain(found.is_empty().then(|| source.databases.to_string())).collect::<BTreeSet<_>>();
        let advice = "Correct `databases`, or see that the login has VIEW ANY DATABASE";
        report.add(
            "[source]",
            unmatched.iter().map(|it| Finding::problem(format!("no database matches {it}. {advice}"))),
        );
        let patterns: BTreeSet<&String> = servers.iter().flat_map(|it| &it.databases.0).collect();
        let is_idle = |text: &&String| {
            let pattern = Databases(vec![(*text).clone()]);
            pattern.exact().next().is_none() && found.iter().all(|it| !pattern.contains(&it.listed.name))
        };
        let idle = patterns.into_iter().filter(is_idle).filter(|_| !found.is_empty());
        report.add("[source]", idle.map(|pattern| Finding::note(format!("no database matches {pattern} yet"))));
        let gone: Vec<&String> = published.iter().filter(|name| !labels.contains(name.as_str())).collect();
        let note = format!(
            "no server has {} any more. To delete their rows, run `tailrace destroy --database NAME`",
            some_of(&gone)
        );
        report.add(SERVER, (!gone.is_empty()).then(|| Finding::note(note)));
    }
    Ok(found)
}

/// A name in `exclude_columns` or `hash_columns` is no typo if any database has that column, or has had it.
pub async fn withheld_names(pipeline: &Pipeline, found: &[Found], stored: &KafkaState) -> WithheldElsewhere {
    let mut names = WithheldElsewhere::new();
    if !pipeline.tables.entries().any(|(_, options)| options.withholds()) {
        return names;
    }
    stored.checkpoints.tenants().for_each(|it| names.entry(it.table).or_default().extend(it.withheld.matched));
    let describe = async |found: &Found| {
        let source = found.connect().await.ok()?;
        Some((catalog::column_names(&source.server).await.ok()?, source.listing))
    };
    // A database that fails here is reported when it is checked.
    let mut described = std::pin::pin!(stream::iter(found).map(describe).buffered(databases::AT_ONCE));
    while let Some(described) = described.next().await {
        let Some((columns, listing)) = described else { continue };
        for (table, entry) in listing {
            let own = columns.get(&entry.object_id).into_iter().flatten();
            names.entry(table).or_default().extend(own.map(|name| withholding::hashed(name)));
        }
    }
    names
}

/// The outcome for each database, in order.
pub fn check_each<'a>(
    pipeline: &'a Pipeline,
    found: &'a [Found],
    stored: &'a KafkaState,
    elsewhere: &'a WithheldElsewhere,
) -> impl Stream<Item = (&'a Found, Plan, Report)> {
    let check = move |found: &'a Found| async move {
        let (mut report, checkpoints) = (Report::default(), stored.checkpoints.of_tenant(&found.listed.label));
        let mut own = KafkaState { checkpoints, commands: stored.commands.clone(), ..KafkaState::default() };
        let pipeline = pipeline.with_source(found.config());
        let outcome = async {
            source::check_connected(&pipeline, found.connect().await?, (&mut own, elsewhere), &mut report).await
        }
        .await;
        (found, report.attempt(SERVER, outcome).unwrap_or_default(), report)
    };
    stream::iter(found).map(check).buffered(databases::AT_ONCE)
}

/// Returns the plan of the shared tables.
pub async fn check(pipeline: &Pipeline, chosen: &Databases, stored: &KafkaState, report: &mut Report) -> Result<Plan> {
    let found = list(pipeline, chosen, stored, report).await?;
    let elsewhere = withheld_names(pipeline, &found, stored).await;
    let (mut plan, mut merged) =
        (Plan { database_name: ALL_DATABASES.to_owned(), ..Plan::default() }, Merged::default());
    let mut unions = BTreeMap::<TableName, Union>::new();
    let mut checked = std::pin::pin!(check_each(pipeline, &found, stored, &elsewhere));
    while let Some((found, own, mut own_report)) = checked.next().await {
        let name = &found.listed.label;
        for (table, shape) in own.shapes {
            let contribution = union::contribution(&shape, own.tables[&table].may_need_key_companions());
            if let Err(conflict) = unions.entry(table.clone()).or_default().add(name, contribution) {
                own_report.add_stop(&table, conflict);
            }
        }
        add_reported_stops(name, stored, &mut own_report);
        report.has_usage_error |= own_report.has_usage_error;
        merged.add(name, own_report);
        plan.tables.extend(own.tables);
        plan.modes.extend(own.modes);
        plan.database = own.database.or(plan.database);
    }
    plan.shapes = unions.into_iter().filter_map(|(table, union)| Some((table, union.shape?))).collect();
    merged.write_to(report, found.len());
    Ok(plan)
}

/// Adds the tables that a running source has stopped in this database.
fn add_reported_stops(name: &str, stored: &KafkaState, report: &mut Report) {
    let running = stored.services.iter().filter(|service| service.running);
    for line in
        running.flat_map(|service| &service.databases).filter(|it| it.database == name && it.state == State::Degraded)
    {
        for (index, table) in line.stopped.iter().enumerate() {
            let detail = line.detail.clone().filter(|_| index == 0);
            report.add_stop(table, detail.unwrap_or("the source has stopped it. See `tailrace status`".to_owned()));
        }
    }
}

/// The shape that one table would have, so far.
#[derive(Default)]
struct Union {
    shape: Option<Shape>,
    last_column_id: i32,
    /// One database for each schema version.
    versions: Vec<(String, Shape)>,
}

impl Union {
    fn add(&mut self, database: &str, own: Shape) -> Result<(), String> {
        if self.versions.iter().all(|(_, known)| *known != own) {
            let others: Vec<_> = self.versions.iter().map(|(name, shape)| (name.as_str(), shape)).collect();
            let before = self.shape.clone().unwrap_or_else(union::empty);
            let united = union::unite(&before, &own, &others, |_| true, &mut self.last_column_id);
            self.shape = Some(united.map_err(|conflict| format!("{conflict}. Make them alike"))?);
            self.versions.push((database.to_owned(), own));
        }
        Ok(())
    }
}

/// Each distinct finding, with its subject and the databases that have it.
#[derive(Default)]
struct Merged<'a> {
    findings: Vec<(String, Finding, Vec<&'a str>)>,
    positions: BTreeMap<(String, String), usize>,
}

impl<'a> Merged<'a> {
    fn add(&mut self, database: &'a str, report: Report) {
        for (subject, finding) in report.findings {
            let at = *self.positions.entry((subject.clone(), finding.to_string())).or_insert(self.findings.len());
            if at == self.findings.len() {
                self.findings.push((subject, finding, Vec::new()));
            }
            self.findings[at].2.push(database);
        }
    }

    fn write_to(mut self, report: &mut Report, all: usize) {
        self.findings.sort_by_key(|(subject, ..)| (subject != SERVER, subject.clone()));
        for (subject, finding, databases) in self.findings {
            let is_everywhere = databases.len() == all && all > 1;
            report.add(if is_everywhere { subject } else { format!("{subject} in {}", some_of(databases)) }, [finding]);
        }
    }
}
