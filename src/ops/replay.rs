//! `tailrace replay`: loads a table's topic again. `sink::replay` does the work, and this adds progress and a
//! summary.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{databases, progress, table_argument};
pub use crate::sink::replay::{NewTarget, Origin};
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, reader::Until},
    model::{Databases, Error, Pattern, Result, TableName},
    service::{Run, StatusStore},
    sink::replay::{Repaired, Replay, Replayed},
    targets::state::offsets_text,
};

/// Replays the tables one after the other, and prints a summary of each. A failure at one does not keep it from the
/// others.
pub async fn replay(
    pipeline: Arc<Pipeline>,
    pattern: &Pattern,
    (origin, chosen): (Origin, Databases),
    into: Option<NewTarget>,
    shutdown: CancellationToken,
    print: impl Fn(&str),
) -> Result<()> {
    let cluster = Cluster::new(&pipeline)?;
    if !chosen.is_all() {
        databases::select_published(&chosen, &checkpoints::read(&cluster, Until::LastStableOffset).await?)?;
    }
    let open = async || {
        let status_store = Arc::new(StatusStore::new("replay".to_owned()));
        let run = Run { once: true, shutdown: shutdown.clone(), status_store: status_store.clone() };
        Ok::<_, Error>((Replay::open(pipeline.clone(), cluster.clone(), run).await?, status_store))
    };
    let first = open().await?;
    let mut tables = table_argument::select(pattern, &first.0.tables()?.into_iter().collect())?;
    let loaded = pipeline.tables.select_for_sink(&tables);
    if !loaded.is_empty() {
        tables = loaded.into_keys().collect();
    }
    if tables.len() > 1 && (into.is_some() || matches!(origin, Origin::Offsets(_))) {
        let several = format!("{pattern} matches {} tables", tables.len());
        return Err(Error::usage(format!("{several}, and --into or offsets can be meant for only one. Name that one")));
    }
    let (mut first, mut failures) = (Some(first), Vec::new());
    for table in &tables {
        let (replay, status_store) = match first.take() {
            Some(first) => first,
            None => open().await?,
        };
        let _progress = progress::show(status_store, "replay");
        match replay.run(table, (origin.clone(), chosen.clone()), into.clone()).await {
            Ok(replayed) => print(&summary(table, replayed)),
            Err(failure) if shutdown.is_cancelled() => return Err(failure),
            Err(failure) => failures.push(failure),
        }
    }
    Error::combine(failures)
}

fn summary(table: &TableName, Replayed { target, from, until, repaired, new_events, in_snapshot }: Replayed) -> String {
    let done = match repaired {
        Some(Repaired { events, rows }) => {
            format!("{events} events again, {rows} rows repaired, {new_events} new events")
        }
        None => format!("built from {new_events} events"),
    };
    let (from, until) = (offsets_text(&from), offsets_text(&until));
    let caveat =
        if in_snapshot { "\nThe source is still publishing a snapshot, so the table may lack rows." } else { "" };
    format!("Replayed {table} into {target} from {from} to {until}: {done}.{caveat}")
}
