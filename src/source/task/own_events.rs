//! Stops or starts publishing a table's own events, when `own_events` under `[debezium]` has changed.

use tracing::info;

use crate::{
    model::{
        continuity::SourceContinuity,
        control::{ControlKind, Reason},
        hash::random_id,
    },
    source::{control_batch::ControlBatch, debezium, epochs, interrupt::Interrupt, table::Table, topic},
};

/// Either change begins a new stream. The position stays, so the table's Debezium topic notices nothing.
pub async fn follow_pipeline_file(table: &mut Table<'_>) -> Result<(), Interrupt> {
    let context = table.context.clone();
    let is_wanted = context.pipeline.debezium.as_ref().is_none_or(|debezium| debezium.own_events);
    if is_wanted == table.checkpoint.has_own_events() {
        return Ok(());
    }
    let mut batch = ControlBatch::new(table.checkpoint);
    let next = &mut batch.checkpoint;
    (next.stream, next.continuity, next.ends) = (random_id(), SourceContinuity::default(), Vec::new());
    if !is_wanted {
        batch.add(ControlKind::Start);
        return Ok(table.publish_control(batch).await?);
    }
    (next.topic, next.ends) =
        topic::create(&context.cluster, &context.label, &table.task.name, &table.task.options).await?;
    topic::check_new(&context.cluster, &table.task.options, next).await?;
    info!("{}: publishing to {}, by {}", table.task.name, next.topic, next.mode);
    batch.audience = debezium::reload::sink_if_possible(table);
    epochs::change_shape(table, batch, table.checkpoint.shape.clone(), None, Some(Reason::Requested)).await
}
