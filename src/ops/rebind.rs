//! `tailrace rebind`: binds the pipeline to the database and the target that its file names now, and says which
//! tables will reload as a result.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    binding::judge_target,
    databases::{self, Found},
    stored,
};
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, checkpoints::Checkpoints, journal, reader::Until},
    model::{
        Databases, Error, Result,
        binding::{Binding, Verdict},
        checkpoint::{Checkpoint, Presence},
        command::{Commands, Request},
    },
    sink,
    source::{
        Servers,
        binding::{SourceDatabase, require_same_kind},
        selection,
    },
    targets::SessionPool,
};

/// Returns the text to print. No binding is recorded until every server in the file has answered.
pub async fn rebind(pipeline: &Pipeline, chosen: &Databases) -> Result<String> {
    databases::require_many(chosen, pipeline.has_many_databases())?;
    let cluster = Cluster::new(pipeline)?;
    let (commands, mut sides) = (stored::commands(&cluster).await?, Vec::new());
    if pipeline.source.is_some() {
        let stored = checkpoints::read(&cluster, Until::LastStableOffset).await?;
        require_same_kind(pipeline, &stored.tables)?;
        match pipeline.has_many_databases() {
            true => sides.extend(plan_databases(pipeline, chosen, &commands, &stored).await?),
            false => {
                sides.push(plan_source(pipeline, &SourceDatabase::connect(pipeline).await?, &commands, stored).await?)
            }
        }
    }
    if pipeline.sink.is_some() {
        sides.push(plan_sink(pipeline, &cluster, &commands).await?);
    }
    if sides.is_empty() {
        return Err(Error::usage("the pipeline file has neither [source] nor [sink], so there is nothing to bind"));
    }
    let mut lines = Vec::new();
    for (rebound, text) in sides {
        if let Some(binding) = rebound {
            journal::send_service_command(&cluster, Request::Rebind(binding)).await?;
        }
        lines.push(text);
    }
    Ok(lines.join("\n"))
}

/// Returns the new binding, if one is needed, and a description of its consequences.
async fn plan_source(
    pipeline: &Pipeline,
    found: &SourceDatabase,
    commands: &Commands,
    stored: Checkpoints,
) -> Result<(Option<Binding>, String)> {
    let (mut checkpoints, place) = (stored.tables, &found.identity);
    let Verdict::Foreign { rebound, .. } =
        found.check_binding(&pipeline.name, commands.binding(&found.service).cloned(), &checkpoints).await?
    else {
        return Ok((None, format!("The source may read {place} as it is, with no rebind.")));
    };
    found.adopt(&rebound, &mut checkpoints).await?;
    let mut outcomes = BTreeMap::<&str, Vec<String>>::new();
    for (table, options) in selection::select_tables(pipeline, &found.listing, checkpoints.keys()) {
        let outcome =
            table_outcome(checkpoints.get(&table), options.query.is_some() || found.listing.contains_key(&table));
        outcome.inspect(|outcome| outcomes.entry(outcome).or_default().push(table.to_string()));
    }
    let mut text = format!("The source now reads {place}, into the same topics and targets.");
    text.extend(outcomes.iter().map(|(outcome, tables)| format!("\n  {outcome}: {}", tables.join(", "))));
    Ok((Some(rebound), text))
}

/// The same for each of the `databases` that needs a new binding.
async fn plan_databases(
    pipeline: &Pipeline,
    chosen: &Databases,
    commands: &Commands,
    stored: &Checkpoints,
) -> Result<Vec<(Option<Binding>, String)>> {
    let (mut found, failures) = databases::find(pipeline, chosen, &stored.databases()).await?;
    Error::combine(failures)?;
    found.retain(|it| it.listed.obstacle.is_none());
    let plan = async |it: &Found| {
        plan_source(pipeline, &it.connect().await?, commands, stored.of_tenant(&it.listed.label)).await
    };
    let mut plans: Vec<_> = stream::iter(&found).map(plan).buffered(databases::AT_ONCE).try_collect().await?;
    plans.retain(|(rebound, _)| rebound.is_some());
    if !plans.is_empty() {
        return Ok(plans);
    }
    let is_refused = Servers::connect(pipeline).await?.require_own(pipeline, commands, stored).await.is_err();
    let Some(first) = found.first().filter(|_| is_refused) else {
        return Ok(vec![(None, "The source may read its databases as they are, with no rebind.".to_owned())]);
    };
    // None of these databases has been read. A binding for one of them makes the servers the pipeline's own.
    let binding = first.connect().await?.check_binding(&pipeline.name, None, &BTreeMap::new()).await?.require()?;
    let text = format!(
        "The source now reads the databases at {}, into the same topics and targets.",
        first.instance.address()
    );
    Ok(vec![(Some(binding), text)])
}

/// The heading under which a table is listed, given its checkpoint after the rebind. `None` leaves it out.
fn table_outcome(adopted: Option<&Checkpoint>, is_there: bool) -> Option<&'static str> {
    let Some(checkpoint) = adopted else { return Some("Will be read for the first time") };
    match checkpoint.presence {
        Presence::Ended if !is_there => None,
        _ if !checkpoint.owes_reload() => Some("Will go on from where they are"),
        _ if is_there => Some("Will reload"),
        _ => Some("Will count as dropped, since this database lacks them"),
    }
}

async fn plan_sink(
    pipeline: &Pipeline,
    cluster: &Arc<Cluster>,
    commands: &Commands,
) -> Result<(Option<Binding>, String)> {
    let config = pipeline.sink()?;
    let pool = SessionPool::new(&pipeline.name, config)?;
    let states = async { pool.lease().await?.states().await }.await;
    pool.close().await;
    let (found, log) = tokio::try_join!(sink::binding::find(config), stored::control(pipeline, cluster))?;
    let (name, place) = (&config.name, found.identity.clone());
    Ok(match judge_target(pipeline, found, commands, &states?, &log)? {
        Verdict::Own(_) => (None, format!("The sink `{name}` may load {place} as it is, with no rebind.")),
        Verdict::Foreign { rebound, .. } => {
            let text = format!(
                "The sink `{name}` now loads {place}, and no other target.\n  A table that it has loaded there before \
                 resumes. Any other table loads from the start of its topic, and needs a reload if those \
                 events have expired."
            );
            (Some(rebound), text)
        }
    })
}
