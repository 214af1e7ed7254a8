//! Decides where a table begins that has not written to its Debezium topic yet.
//!
//! If a connector has written there, the table's stream starts at or before the connector's position, and a
//! [`Handover`] skips the changes that the topic has. A snapshot is then only for a sink.

use tracing::warn;

use super::{last_changes, survey};
use crate::{
    config::OnGap,
    format::{
        avro::layout::Layout,
        debezium::{key_form, stored::describe_key},
    },
    model::{
        Error, Lsn, Result, Shape,
        checkpoint::Checkpoint,
        cursor::Mode,
        debezium::{DebeziumState, Handover, LastChange, Offset},
    },
    source::{
        control_batch::{Audience, ControlBatch},
        table::Table,
    },
};

#[derive(Default)]
pub struct Beginning {
    /// The table's stream must begin after this commit.
    pub after: Option<Lsn>,
    /// The table has not written to the topic before.
    is_first: bool,
    /// The newest key in the topic, which ours must be like. It is empty if the records have no key.
    key: Option<Vec<u8>>,
}

/// Call this for a batch that gives the table a new position.
pub async fn begin(table: &Table<'_>, batch: &mut ControlBatch) -> Result<Beginning> {
    let context = &table.context;
    let Some((config, destination)) = context.pipeline.debezium.as_ref().zip(table.task.debezium_topic.as_ref()) else {
        return Ok(Beginning::default());
    };
    let topic = destination.topic.clone();
    if let Some(state) = batch.checkpoint.debezium.as_mut().filter(|state| state.topic == topic) {
        state.handover = None;
        context.transactions.clear().await;
        return Ok(Beginning::default());
    }
    let state = batch.checkpoint.debezium.insert(Box::new(DebeziumState { topic, ..DebeziumState::default() }));
    let takeover = survey::takeover(context, config).await?;
    let topics = [(destination.topic.as_str(), &destination.ends[..])];
    if destination.ends.iter().any(|end| *end > 0) && !context.debezium_topics.lock().await.has_been_silent {
        last_changes::require_silence(context, &topics).await?;
    }
    let turn = context.limits.streams.acquire().await;
    let found = last_changes::read(context, &topics).await?.remove(0);
    drop(turn);
    let mut beginning = Beginning { after: None, is_first: true, key: found.key };
    let goes_on = table.task.mode == Mode::Cdc && takeover.tables.contains(&survey::table_hash(&table.task.name));
    let Some(reached) = takeover.reached.filter(|_| goes_on && config.take_over) else { return Ok(beginning) };
    let oldest_kept = table.live.instances.iter().filter_map(|instance| instance.min_lsn).min().unwrap_or(Lsn::ZERO);
    let lasts: Vec<Option<LastChange>> = found.changes.into_iter().map(|found| Some(found?.1)).collect();
    // The table's own records can be later than the takeover, if it has been destroyed and is added again.
    let reached = lasts.iter().flatten().map(|last| last.commit_lsn).fold(reached, Lsn::max);
    if reached.next() < oldest_kept {
        let gap = format!("the connector stopped at LSN {reached}, but CDC keeps changes only from LSN {oldest_kept}");
        if table.task.options.on_gap == OnGap::Stop {
            return Err(Error::table(format!(
                "{gap}. To start with a snapshot, set on_gap = \"reload\" for the table"
            )));
        }
        warn!("{}: {gap}. Its consumers get a snapshot", table.task.name);
        batch.audience = Audience::Everyone;
        return Ok(beginning);
    }
    let earliest =
        lasts.iter().flatten().map(|last| Offset::from(*last)).min_by_key(|it| (it.first_unfinished(), it.change_lsn));
    let offset =
        config.offset.or(earliest).unwrap_or(Offset { commit_lsn: reached, change_lsn: None, event_serial_no: None });
    // An idle partition's last change can be older than CDC's retention. The connector has passed it long ago.
    beginning.after = Some(offset.first_unfinished().max(oldest_kept).previous());
    state.handover = Some(Handover::new(lasts, Some(offset)));
    if batch.audience == Audience::Everyone {
        batch.audience = if table.checkpoint.has_own_events() { Audience::Sink } else { Audience::Nobody };
    }
    Ok(beginning)
}

impl Beginning {
    /// Fails unless our keys would be like those in the topic. A key with other bytes goes to another partition, and
    /// compaction takes it for another row's.
    pub async fn check_keys(self, table: &Table<'_>, checkpoint: &mut Checkpoint, shape: &Shape) -> Result<()> {
        let Some(config) = table.context.pipeline.debezium.as_ref().filter(|_| self.is_first) else { return Ok(()) };
        let next = Checkpoint { shape: shape.clone(), ..checkpoint.clone() };
        let state = checkpoint.debezium.as_mut().expect("the table has just begun");
        state.key_form = key_form(config, shape);
        let Some(theirs) = self.key else { return Ok(()) };
        let layout = Layout::new(shape, table.context.config.time_precision);
        let ours =
            table.debezium_plan(&next, &layout).await?.and_then(|plan| plan.writer.key_start()).unwrap_or_default();
        state.has_outdated_keys = !theirs.starts_with(&ours) || theirs.is_empty() != ours.is_empty();
        if !state.has_outdated_keys || !config.take_over {
            return Ok(());
        }
        Err(Error::table(format!(
            "the keys in its Debezium topic have {}, and ours would have {}. Make the formats and modes under \
             [debezium], and the table's `key`, match the connector's. Or set take_over = false to start \
             with a snapshot",
            describe_key(&theirs),
            describe_key(&ours),
        )))
    }
}
