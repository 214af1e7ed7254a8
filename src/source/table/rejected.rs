//! Records the rows that a batch has left out: in the checkpoint, and as dead letters that commit with it.

use tracing::warn;

use super::Table;
use crate::{
    kafka::{Record, provision, publisher::Events},
    metrics,
    model::{Error, binding::SOURCE, rejected},
    source::interrupt::Interrupt,
};

impl Table<'_> {
    /// This can fail, so it must come before the checkpoint is advanced past the events. They must be published next.
    pub async fn record_rejections(&mut self, events: &mut Events) -> Result<(), Interrupt> {
        if events.outcomes.is_empty() {
            return Ok(());
        }
        let (mut rows, allowance) = (self.checkpoint.rejected.clone(), self.task.options.error_allowance);
        let new = rows.apply(std::mem::take(&mut events.outcomes));
        if let Some(last) = new.last() {
            // The readers of a snapshot each keep to the allowance, and can exceed it together.
            if rows.rows().len() > rejected::limit(allowance) {
                let advice = rejected::allowance_advice(allowance);
                return Err(Interrupt::BadRow(Error::table(format!(
                    "the row with {}: {}. {advice}",
                    last.key, last.cause
                ))));
            }
            let cluster = &self.context.cluster;
            let topic = cluster.topics.dead_letters(&cluster.config);
            provision::ensure_topic(cluster, &topic).await?;
            for row in &new {
                warn!("{}: the row with {} goes to the dead-letter topic: {}", self.task.name, row.key, row.cause);
                let key = row.label(self.checkpoint.name(), SOURCE).to_string();
                events.side_records.push(Record { topic: topic.name.clone(), key, value: Vec::new() });
            }
            metrics::ROWS_REJECTED.add(&self.task.name, new.len() as u64);
        }
        self.checkpoint.rejected = rows;
        Ok(())
    }
}
