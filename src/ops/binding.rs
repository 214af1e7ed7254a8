//! Keeps commands from working on the wrong database or target.
//!
//! A pipeline is *bound* to the source database and the targets that it first ran with, and the commands topic
//! records those bindings. A copied or edited file can name others. `tailrace rebind` is the only way to accept them.

use std::time::Duration;

use super::stored;
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, journal::ControlLog, reader::Until},
    model::{
        Error, Result,
        binding::{Binding, SOURCE, Verdict, sink_service},
        command::Commands,
    },
    sink,
    source::binding::{SourceDatabase, require_same_kind},
    targets::state::States,
};

const EARLY_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// The error to raise if the file's sink is bound to another target than the one it names.
async fn target_refusal(pipeline: &Pipeline, commands: &Commands) -> Result<Option<Error>> {
    let sink = pipeline.sink()?;
    let Some(bound) = commands.binding(&sink_service(&sink.name)) else { return Ok(None) };
    Ok(sink::binding::judge(pipeline, sink::binding::find(sink).await?, bound)?.require().err())
}

pub(super) async fn require_target(pipeline: &Pipeline, commands: &Commands) -> Result<()> {
    target_refusal(pipeline, commands).await?.map_or(Ok(()), Err)
}

/// Checks the sink's binding before `run` starts either service. Otherwise the source could publish under a copied
/// file's settings before the sink is refused. If the check fails or times out it is skipped, and the services repeat
/// it once their servers answer.
pub async fn refuse_copied_file(pipeline: &Pipeline) -> Result<()> {
    let refusal = async { target_refusal(pipeline, &stored::commands(&Cluster::new(pipeline)?).await?).await };
    match tokio::time::timeout(EARLY_CHECK_TIMEOUT, refusal).await {
        Ok(Ok(Some(refusal))) => Err(refusal),
        _ => Ok(()),
    }
}

pub async fn require_own_target(pipeline: &Pipeline) -> Result<()> {
    require_target(pipeline, &stored::commands(&Cluster::new(pipeline)?).await?).await
}

pub async fn require_own_source_and_target(pipeline: &Pipeline) -> Result<()> {
    if pipeline.has_many_databases() {
        // Each database is checked when it is visited.
        return require_own_target(pipeline).await;
    }
    let cluster = Cluster::new(pipeline)?;
    let (commands, checkpoints, found) = tokio::try_join!(
        stored::commands(&cluster),
        checkpoints::read(&cluster, Until::LastStableOffset),
        SourceDatabase::connect(pipeline)
    )?;
    require_same_kind(pipeline, &checkpoints.tables)?;
    found.check_binding(&pipeline.name, commands.binding(SOURCE).cloned(), &checkpoints.tables).await?.require()?;
    require_target(pipeline, &commands).await
}

/// Whether the target that was `found` is this sink's own. With no recorded binding, the states in the target decide.
pub(super) fn judge_target(
    pipeline: &Pipeline,
    found: Binding,
    commands: &Commands,
    states: &States,
    log: &ControlLog,
) -> Result<Verdict> {
    match commands.binding(&found.service) {
        Some(bound) => sink::binding::judge(pipeline, found, bound),
        None => sink::binding::judge_first(pipeline, found, states, log),
    }
}
