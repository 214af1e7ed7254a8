//! Writes a table's columns to Debezium's topic of schema changes.

use super::topic;
use crate::{
    format::{
        avro::event::Op,
        debezium::{Metadata, notices},
    },
    kafka::publisher::Records,
    model::Result,
    service::now_ms,
    source::{control_batch::ControlBatch, encoder::debezium::position, table::Table},
    sqlserver::catalog::jdbc,
};

/// Adds a notice to the batch if its table is new to the topic's consumers, or if it `is_altered`.
pub async fn announce(table: &Table<'_>, batch: &mut ControlBatch, is_altered: bool) -> Result<()> {
    let (context, next) = (&table.context, &batch.checkpoint);
    let config = context.pipeline.debezium.as_ref().filter(|config| config.include_schema_changes);
    let Some((config, state)) = config.zip(next.debezium.as_ref()) else { return Ok(()) };
    let is_first = table.checkpoint.debezium.as_ref().is_none_or(|earlier| earlier.topic != state.topic);
    // A connector that is taken over has announced the table.
    let is_news = if is_first { state.handover.is_none() } else { is_altered };
    if !is_news {
        return Ok(());
    }
    let mut records = Records::unframed(topic::shared(context, config, config.topic_prefix.clone(), true).await?);
    let (described, commit) = (jdbc::columns(&context.server, &table.live.entry.name).await?, position(next));
    let metadata = Metadata::at(if is_first { Op::Read } else { Op::Update }, now_ms(), commit.as_deref());
    let (key, value) = notices::schema_change((config, &context.registry), next, &described, metadata).await?;
    records.add_whole(&key, &value);
    batch.notice = Some(records);
    Ok(())
}
