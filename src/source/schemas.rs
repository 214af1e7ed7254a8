//! Registers a table's schemas, and checks that the brokers will accept events that refer to them.

use futures_util::future::join;

use crate::{
    format::{
        avro::{event::Writer, layout::Layout},
        registry::{Registered, Registry},
    },
    kafka::{
        Cluster,
        provision::settings::{self, Settings},
    },
    model::{Error, Result, checkpoint::Checkpoint, types::TimePrecision},
};

#[derive(Clone, Copy)]
pub struct Schemas<'a> {
    pub cluster: &'a Cluster,
    pub registry: &'a Registry,
    pub time_precision: TimePrecision,
}

impl Schemas<'_> {
    /// Registers the key and value schemas of a checkpoint's shape. If a change of key made the topic's own subject
    /// refuse one of them, also returns the side subject that it was registered under.
    pub async fn register(self, checkpoint: &Checkpoint) -> Result<(Writer, Option<String>)> {
        let Checkpoint { topic, database, table, stream, .. } = checkpoint;
        let layout = Layout::new(&checkpoint.shape, self.time_precision);
        // A tenant's events are encoded again before they reach Kafka, so their own schema is of no use to anyone.
        if checkpoint.tenancy.is_some() || !checkpoint.has_own_events() {
            return Ok((Writer::new(layout, None, 0, database, table, *stream), None));
        }
        let value = async { self.register_part(topic, "value", &layout.value_schema(topic)).await };
        let key = async {
            match layout.key.is_empty() {
                true => Ok(None),
                false => self.register_part(topic, "key", &layout.key_schema(topic)).await.map(Some),
            }
        };
        let (value, key) = Box::pin(join(value, key)).await;
        let (value, key) = (value?, key?);
        let writer = Writer::new(layout, key.as_ref().map(|key| key.id), value.id, database, table, *stream);
        Ok((writer, value.side_subject.or(key.and_then(|key| key.side_subject))))
    }

    /// Registers `schema` for `topic`. `part` is "key" or "value".
    async fn register_part(self, topic: &str, part: &str, schema: &str) -> Result<Registered> {
        let registered = self.registry.register_for_table(&format!("{topic}-{part}"), schema).await?;
        if registered.side_subject.is_some()
            && let Some(found) = settings::of_topics(self.cluster, &[topic]).await?.get(topic)
        {
            allow_side_subject(topic, part, found)?;
        }
        Ok(registered)
    }
}

/// Confluent's brokers can refuse any event whose schema is not under the topic's own subject.
fn allow_side_subject(topic: &str, part: &str, found: &Settings) -> Result<()> {
    match found.get(&format!("confluent.{part}.schema.validation")).is_some_and(|value| value == "true") {
        false => Ok(()),
        true => Err(Error::table(format!(
            "its key has changed, which the compatibility level of the subject {topic}-{part} refuses, and the \
             topic's schema validation rules out a side subject. Set that level to NONE in the registry, and restart"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_validates_ids_takes_no_side_subject() {
        let found = [("confluent.key.schema.validation", "true"), ("confluent.value.schema.validation", "false")];
        let found = found.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        assert!(allow_side_subject("t", "key", &found).unwrap_err().message.contains("subject t-key refuses"));
        assert!(allow_side_subject("t", "value", &found).is_ok());
        assert!(allow_side_subject("t", "key", &Settings::new()).is_ok());
    }
}
