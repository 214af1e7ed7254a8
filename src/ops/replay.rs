//! `tailrace replay`: loads a table's topic again. `sink::replay` does the work, and this adds progress and a
//! summary.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{databases, progress, table_argument};
pub use crate::sink::replay::{NewTarget, Origin};
use crate::{
    config::Pipeline,
    kafka::{Cluster, checkpoints, reader::Until},
    model::{Databases, Pattern, Result},
    service::{Run, StatusStore},
    sink::replay::{Repaired, Replay, Replayed},
    targets::state::offsets_text,
};

pub async fn replay(
    pipeline: Arc<Pipeline>,
    pattern: &Pattern,
    (origin, chosen): (Origin, Databases),
    into: Option<NewTarget>,
    shutdown: CancellationToken,
) -> Result<String> {
    let run = Run { once: true, shutdown, status_store: Arc::new(StatusStore::new("replay".to_owned())) };
    let _progress = progress::show(run.status_store.clone(), "replay");
    let cluster = Cluster::new(&pipeline)?;
    if !chosen.is_all() {
        databases::select_published(&chosen, &checkpoints::read(&cluster, Until::LastStableOffset).await?)?;
    }
    let replay = Replay::open(pipeline, cluster, run).await?;
    let known = replay.tables()?;
    let table = table_argument::resolve(pattern, &known)?;
    let Replayed { target, from, until, repaired, new_events, in_snapshot } =
        replay.run(table, (origin, chosen), into).await?;
    let done = match repaired {
        Some(Repaired { events, rows }) => {
            format!("{events} events again, {rows} rows repaired, {new_events} new events")
        }
        None => format!("built from {new_events} events"),
    };
    let (from, until) = (offsets_text(&from), offsets_text(&until));
    let caveat =
        if in_snapshot { "\nThe source is still publishing a snapshot, so the table may lack rows." } else { "" };
    Ok(format!("Replayed {table} into {target} from {from} to {until}: {done}.{caveat}"))
}
