//! `tailrace check`: reports everything that would stop the pipeline, and changes nothing.
//!
//! The report follows the data: the source, Kafka, the registry, the target. A check that fails becomes a finding,
//! and the others still run.

mod capture_instances;
mod database;
mod databases;
mod debezium;
mod event_hubs;
mod gaps;
mod groups;
mod kafka_state;
mod plan;
mod report;
mod retention;
mod script;
mod source;
mod stops;
mod target;
mod target_table;
mod topics;

use self::{kafka_state::KafkaState, plan::Plan};
pub use self::{report::Report, script::script};
use super::{acls, databases::require_many, status, stored};
use crate::{
    config::Pipeline,
    format::registry::Registry,
    kafka::{Cluster, is_denial},
    model::{Databases, Result, finding::Finding},
    source::binding::require_same_kind,
};

pub async fn check(pipeline: &Pipeline, chosen: &Databases) -> Result<Report> {
    require_many(chosen, pipeline.has_many_databases())?;
    let (mut report, mut kafka) = (Report::default(), Report::default());
    let (stored, registry) =
        tokio::join!(KafkaState::read(pipeline), async { Registry::new(pipeline.registry.as_ref())?.reach().await });
    let is_denied = stored.as_ref().is_err_and(is_denial);
    // Kafka is read first, but its findings are kept apart and appended after the source's.
    let mut stored = kafka.attempt("Kafka", stored).unwrap_or_default();
    if let Some(cluster) = stored.cluster.as_ref().filter(|_| registry.is_ok()) {
        let log = kafka.attempt("Kafka", stored::control(pipeline, cluster).await);
        (stored.is_complete, stored.log) = (log.is_some(), log.unwrap_or_default());
    }
    if let Some(cluster) = &stored.cluster.clone() {
        kafka.attempt("Kafka", stored.find_losses(cluster).await);
        match status::read(cluster).await {
            Ok(services) => stored.services = services,
            // The pipeline runs without reading the status topic, so this is only a note.
            Err(error) => kafka.add("Kafka", [Finding::note(format!("a stopped table may not show here: {error}"))]),
        }
    }
    if pipeline.source.is_some() {
        report.attempt("[source]", require_same_kind(pipeline, &stored.checkpoints.tables));
    }
    let plan = match &pipeline.source {
        Some(source) if source.has_many_databases() => databases::check(pipeline, chosen, &stored, &mut report).await?,
        Some(_) => source::check(pipeline, &mut stored, &mut report).await,
        None => Plan::of_stored(pipeline, &stored.checkpoints),
    };
    stops::at_source(pipeline, &stored, &mut report);
    report.has_usage_error |= kafka.has_usage_error;
    report.findings.append(&mut kafka.findings);
    report.add("Kafka", event_hubs::check(&pipeline.kafka));
    let tables = topics::of_tables(pipeline, &plan, &stored);
    if let Some(cluster) = &stored.cluster {
        report.add_outcome("Kafka", topics::check(pipeline, cluster, &tables, &plan, &stored).await);
    }
    if let Some(cluster) = stored.cluster.clone().or_else(|| is_denied.then(|| Cluster::new(pipeline).ok())?) {
        report.add_outcome("Kafka", acls::check(pipeline, &cluster, &tables).await);
    }
    debezium::check(pipeline, stored.cluster.as_deref(), &plan, &mut report).await;
    if pipeline.registry.is_some() {
        report.add_outcome("schema registry", registry.map(|()| vec![Finding::ok("reached")]));
    }
    if let Some(sink) = &pipeline.sink {
        groups::check_modes(&plan, &mut report);
        target::check(pipeline, sink, &plan, &stored, &mut report).await;
    }
    Ok(report)
}
