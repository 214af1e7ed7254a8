//! Waiting for an operator after a DDL rule has stopped the sink, in a process that also runs the source.
//!
//! The sink has left its group by then, as if its process had exited. So other sink processes take its tables, come to
//! the same change, and stop too.

use std::time::Duration;

use tokio::time::{Instant, interval_at};
use tracing::debug;

use super::{
    context::{Sink, Stop},
    schema_change::SchemaChange,
};
use crate::{
    kafka::{journal, reader::Until},
    model::Result,
    service::State,
};

/// How often to look whether someone has altered the target by hand. Describing a table wakes no Snowflake warehouse.
const DESCRIBE_EVERY: Duration = Duration::from_secs(15);

/// Keeps the tables' status up to date, and returns once one of the changes is settled.
pub async fn wait_until_settled(sink: &Sink, stops: &[Stop]) -> Result<()> {
    let (config, sql, status_store) = (sink.pipeline.sink()?, &sink.pool.sql, &sink.run.status_store);
    let change = |stop| {
        let stop: &Stop = stop;
        Some((stop, SchemaChange::new(config, &stop.state, &stop.event)?))
    };
    let changes: Vec<_> = stops.iter().filter_map(change).collect();
    show_others_waiting(sink, stops);
    let (mut control, mut commands) = tokio::try_join!(
        journal::control(&sink.cluster, &sink.registry, Until::LastStableOffset),
        journal::commands(&sink.cluster)
    )?;
    let mut describe = interval_at(Instant::now() + DESCRIBE_EVERY, DESCRIBE_EVERY);
    loop {
        for (Stop { state, actual, .. }, change) in &changes {
            if commands.with(|commands| change.to_apply(commands))?.is_some() {
                return Ok(());
            }
            let hold = control.with(|log| {
                let events = log.get(&state.table).map_or(&[][..], Vec::as_slice);
                commands.with(|commands| change.hold(sql, actual, events, commands))
            })??;
            status_store.set_failed(&state.table, &hold);
        }
        tokio::select! {
            () = commands.changed() => {}
            () = control.changed() => {}
            _ = describe.tick() => match is_any_done_by_hand(sink, &changes).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => debug!("sink: cannot tell whether the target has been altered: {error}"),
            },
        }
    }
}

fn show_others_waiting(sink: &Sink, stops: &[Stop]) {
    let tables: Vec<String> = stops.iter().map(|stop| stop.state.table.to_string()).collect();
    let detail = format!("the sink loads no table until the schema change of {} is settled", tables.join(", "));
    for table in sink.run.status_store.status().tables.values_mut().filter(|table| table.state.is_healthy()) {
        (table.state, table.detail) = (State::Blocked, Some(detail.clone()));
    }
}

async fn is_any_done_by_hand(sink: &Sink, changes: &[(&Stop, SchemaChange<'_>)]) -> Result<bool> {
    let mut lease = sink.pool.lease().await?;
    for (stop, change) in changes {
        let actual = lease.describe(&stop.state.target).await?.unwrap_or_default();
        if change.done_by_hand(&sink.pool.sql, &actual) {
            return Ok(true);
        }
    }
    Ok(false)
}
