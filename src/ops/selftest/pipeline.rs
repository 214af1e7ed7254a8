//! Derives the self-test's pipeline from the user's. It keeps the servers and logins, and replaces every name and
//! table.

use std::time::Duration;

use serde::Deserialize;

use super::tables::READ_MODES;
use crate::{
    config::{Pipeline, Tables},
    model::{Error, Result, hash::fingerprint, types::TimePrecision},
    sqlserver::selftest::SYSTEM_DATABASES,
    targets::names,
};

#[derive(Deserialize)]
struct File {
    tables: Tables,
}

/// Returns the pipeline, and the schema for its tables. The names depend only on the file and the database, so a
/// later run can find and remove what a killed one left.
pub fn derive(mut pipeline: Pipeline, database: &str) -> Result<(Pipeline, String)> {
    let (source, sink) = (pipeline.source()?, pipeline.sink()?);
    sink.destination()?;
    if database.trim().is_empty() || SYSTEM_DATABASES.iter().any(|system| names::same(system, database.trim_end())) {
        return Err(Error::usage("--database must name a scratch database of your own, such as `scratch`"));
    }
    let is_among_many = source.has_many_databases() && source.databases.contains(database.trim_end());
    if is_among_many || names::same(source.database.trim_end(), database.trim_end()) {
        return Err(Error::usage(
            "--database names the database that the pipeline reads. The self-test makes tables and turns capture on, \
             so give it an empty one on the same server",
        ));
    }
    let id = fingerprint(&format!("{} {} {}", pipeline.name, source.host, database).to_lowercase());
    let schema = format!("tailrace_selftest_{id}");

    // A user's pipeline name cannot contain a dot, so this one clashes with none. It still begins with the user's
    // prefix, so their ACLs cover its topics.
    pipeline.name = format!("{}.selftest-{id}", pipeline.name);
    let entries: String = READ_MODES
        .iter()
        .map(|mode| format!("[[tables]]\nname = '{schema}.{}*'\n{}\n", mode.table, mode.options))
        .collect();
    pipeline.tables = toml::from_str::<File>(&entries).expect("the entries are valid").tables;
    (pipeline.http, pipeline.functions, pipeline.debezium) = (None, None, None);
    pipeline.alerts.webhook = None;
    (pipeline.kafka.partitions, pipeline.kafka.retention) = (2, None);
    if let Some(source) = &mut pipeline.source {
        *source = source.with_database(database);
        (source.read_only, source.manage_capture_instances, source.ddl) = (false, true, Vec::new());
        (source.time_precision, source.max_mb_per_second, source.snapshot_window) = (TimePrecision::Exact, None, None);
        source.poll_interval = Duration::from_millis(100);
    }
    if let Some(sink) = &mut pipeline.sink {
        sink.target = format!("{}.{{table}}", target_schema(&schema)).try_into().expect("the template is valid");
        sink.ddl = vec!["DDL INCLUDE ALL EVENTACTIONS (APPLY)".parse().expect("the rule is valid")];
        (sink.flush_interval, sink.max_concurrent_loads) = (Duration::from_secs(1), Some(6));
    }
    Ok((pipeline, schema))
}

/// The schema of the target tables. It differs from the source's, because a SQL Server target may be the scratch
/// database itself.
pub fn target_schema(schema: &str) -> String {
    format!("{schema}_copy")
}
