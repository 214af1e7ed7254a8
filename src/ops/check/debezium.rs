//! Checks that the tables can be written to Debezium's topics.

use super::{plan::Plan, report::Report};
use crate::{
    config::Pipeline,
    format::debezium::{refuse_unfit, table_topic},
    kafka::{Cluster, provision::settings},
    model::finding::Finding,
    source::refuse_running_connector,
};

const SUBJECT: &str = "[debezium]";

pub async fn check(pipeline: &Pipeline, cluster: Option<&Cluster>, plan: &Plan, report: &mut Report) {
    let Some(config) = &pipeline.debezium else { return };
    report.attempt(SUBJECT, refuse_running_connector(pipeline).await);
    for (table, shape) in &plan.shapes {
        let Some(mode) = plan.modes.get(table) else { continue };
        report.attempt(table, refuse_unfit(shape, *mode));
    }
    let keyless = plan.shapes.iter().filter(|(_, shape)| shape.key.is_empty());
    let topics: Vec<String> = keyless.map(|(table, _)| table_topic(config, &plan.database_name, table)).collect();
    let Some(cluster) = cluster else { return };
    let found = settings::of_topics(cluster, &Vec::from_iter(topics.iter().map(String::as_str))).await;
    let problems = found.map(|found| {
        let compacted = topics.iter().filter(|topic| found.get(*topic).is_some_and(settings::is_compacted));
        let problem = |topic: &String| {
            let fix = settings::alter_command(topic, "cleanup.policy=delete");
            Finding::problem(format!(
                "the topic {topic} is compacted, so it refuses the records of a table with no key. {fix}"
            ))
        };
        compacted.map(problem).collect()
    });
    report.add_outcome(SUBJECT, problems);
}
