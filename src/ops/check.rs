//! Everything that would stop the pipeline, in one report. It changes nothing.

use futures_util::future::join_all;

use crate::{
    avro::registry::Registry,
    config::Pipeline,
    kafka::Cluster,
    model::{Error, Result},
    source::preflight,
    sqlserver::{Server, catalog},
    target::Warehouse,
};

#[derive(Default)]
pub struct Report {
    pub lines: Vec<String>,
    problems: usize,
}

impl Report {
    fn add(&mut self, subject: impl std::fmt::Display, outcome: Result<String>) {
        self.problems += usize::from(outcome.is_err());
        self.lines.push(match outcome {
            Ok(found) => format!("ok       {subject}: {found}"),
            Err(problem) => format!("PROBLEM  {subject}: {problem}"),
        });
    }

    pub fn verdict(&self) -> Result<()> {
        match self.problems {
            0 => Ok(()),
            1 => Err(Error::process("a problem blocks the pipeline")),
            several => Err(Error::process(format!("{several} problems block the pipeline"))),
        }
    }
}

pub async fn check(pipeline: &Pipeline) -> Result<Report> {
    let (cluster, registry) = (Cluster::new(pipeline)?, Registry::new(&pipeline.registry)?);
    let warehouse = pipeline.sink.as_ref().map(|sink| Warehouse::new(&pipeline.name, sink)).transpose()?;
    let (mut report, control) = (Report::default(), cluster.topics.control().name);
    let (source, kafka, subjects, login) = tokio::join!(
        async { if pipeline.source.is_some() { check_source(pipeline, &mut report).await } else { Ok(()) } },
        cluster.partition_count(&control),
        registry.reach(),
        join_all(warehouse.iter().map(async |warehouse| warehouse.lease().await.map(drop))),
    );
    if let Err(problem) = source {
        report.add("SQL Server", Err(problem));
    }
    report.add("Kafka", kafka.map(|_| "reached".to_owned()));
    report.add("schema registry", subjects.map(|()| "reached".to_owned()));
    for (warehouse, login) in warehouse.iter().zip(login) {
        report.add("Snowflake", login.map(|()| "logged in".to_owned()));
        warehouse.close().await;
    }
    Ok(report)
}

async fn check_source(pipeline: &Pipeline, report: &mut Report) -> Result<()> {
    let server = Server::new(pipeline.source()?)?;
    let (database, listing) = (catalog::database(&server).await?, catalog::list(&server).await?);
    report.add("SQL Server", Ok(format!("logged in to {}", database.name)));
    let selected = preflight::select(pipeline, &listing, [].into_iter());
    for (pattern, missing) in preflight::unmatched(pipeline, &listing, &selected)? {
        match pattern.exact().is_some() || selected.is_empty() {
            true => report.add("[[tables]]", Err(missing)),
            false => report.lines.push(format!("note     {missing}")),
        }
    }
    let outlooks = selected
        .iter()
        .map(|(name, options)| preflight::inspect(pipeline, &server, &database, &listing, name, options));
    for (name, outlook) in selected.keys().zip(join_all(outlooks).await) {
        report.add(name, outlook.as_ref().map(|outlook| outlook.mode.to_string()).map_err(Error::clone));
        report
            .lines
            .extend(outlook.iter().flat_map(|outlook| &outlook.notes).map(|note| format!("note     {name}: {note}")));
    }
    Ok(())
}
