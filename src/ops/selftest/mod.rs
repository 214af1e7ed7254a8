//! `tailrace selftest`: runs a throw-away pipeline on the user's own servers, and reports which checks held.
//!
//! It probes the target, creates a table for each mode in a scratch database, takes those through a scenario of
//! writes and a crash, probes the source, and removes all that it made.

mod expected;
mod pipeline;
mod probes;
mod report;
mod scenario;
mod tables;
pub mod worker;

use std::{path::Path, time::Instant};

use tokio_util::sync::CancellationToken;
use tracing::info;

pub use self::report::Report;
use self::{report::Verdict, scenario::Scenario, worker::Workers};
use super::{acls, destroy};
use crate::{
    config::Pipeline,
    model::{Error, Result},
    sqlserver::selftest::{Scratch, samples},
    targets::{self, SessionPool},
};

/// `file` is the path from which `user_pipeline` was loaded. Failed checks are in the report. An error is returned
/// only before anything has been created.
pub async fn selftest(
    file: &Path,
    user_pipeline: Pipeline,
    database: &str,
    shutdown: CancellationToken,
) -> Result<Report> {
    let (pipeline, schema) = pipeline::derive(user_pipeline, database)?;
    let mut scratch = Scratch::open(pipeline.source()?, &schema).await?;
    let pool = SessionPool::new(&pipeline.name, pipeline.sink()?)?;
    acls::require_all(&pipeline).await?;
    // An earlier self-test that was killed may have left objects with the same names.
    clean_up(&pipeline, &mut scratch, &pool).await?;

    let mut report = Report::new(&scratch.version, targets::spec(pipeline.sink()?).engine);
    let workers = Workers::new(file, database);
    let test = async {
        scratch.prepare().await?;
        if scratch.is_capture_job_stopped().await? {
            report.add("The capture job runs", Verdict::Failed, "nothing was captured. Start SQL Server Agent");
        }
        let keeps_times = probes::target::run(pipeline.sink()?, &pool, &schema, &mut report).await?;
        let tables = tables::create(&mut scratch, samples::all(keeps_times), &mut report).await?;
        Scenario::new(&pipeline, &mut scratch, &pool, &workers, tables).run(&mut report).await;
        probes::source::run(&mut scratch, &mut report).await
    };
    let started = Instant::now();
    let outcome = shutdown.run_until_cancelled(Box::pin(test)).await;
    if let Err(error) = outcome.unwrap_or_else(|| Err(Error::process("it was interrupted"))) {
        report.record("The self-test runs to its end", Err(error));
    }
    workers.kill().await;
    pool.close().await;
    let cleaned = clean_up(&pipeline, &mut scratch, &pool).await;
    let remedy = |error: Error| error.at("the next `selftest` on this database removes what is left");
    report.record("All that it made is removed", cleaned.map_err(remedy));
    info!("selftest: done in {} s", started.elapsed().as_secs());
    Ok(report)
}

/// Removes the self-test's objects from Kafka, the registry, the target and the source. A failure in one does not
/// keep the others from being cleaned.
async fn clean_up(pipeline: &Pipeline, scratch: &mut Scratch, pool: &SessionPool) -> Result<()> {
    let destroyed = destroy::destroy(pipeline, None, &Default::default(), true).await;
    let dropped = async { pool.lease().await?.drop_schema(&pipeline::target_schema(&scratch.schema)).await }.await;
    pool.close().await;
    destroyed.map(drop).and(dropped).and(scratch.clean_up().await)
}
