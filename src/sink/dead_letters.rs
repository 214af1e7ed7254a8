//! Dead letters: what a table's `error_allowance` lets it skip. Those are records in its topic that are not its events,
//! and rows that the target cannot hold.
//!
//! They are sent to the dead-letter topic before the commit that moves the offsets past them. If that commit fails
//! they are sent again, so a dead letter can appear twice, but is never lost.

use rdkafka::Message;
use serde_json::{Value as Json, json};

use crate::{
    kafka::{Cluster, Record, provision},
    model::Result,
};

/// A longer key is left out of the label, so that a dead letter without its value always fits into the topic.
const LONGEST_KEY: usize = 2048;

pub struct DeadLetter {
    /// Where the record was, and why it was rejected. This becomes the dead letter's key.
    label: Json,
    value: Vec<u8>,
}

impl DeadLetter {
    /// The row's values stay in the table's own topic, where they expire.
    pub fn of_row(label: Json) -> DeadLetter {
        DeadLetter { label, value: Vec::new() }
    }

    pub fn new(message: &impl Message, reason: &str) -> DeadLetter {
        let key = message.key().filter(|key| key.len() <= LONGEST_KEY).map(hex::encode);
        let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
        DeadLetter {
            label: json!({"topic": topic, "partition": partition, "offset": offset, "reason": reason, "key": key}),
            value: message.payload().unwrap_or_default().to_vec(),
        }
    }
}

/// Publishes dead letters. One that is too large for the topic is sent without its value, whose size is then added
/// to the label.
pub async fn send(cluster: &Cluster, letters: Vec<DeadLetter>) -> Result<()> {
    let topic = cluster.topics.dead_letters(&cluster.config);
    provision::ensure_topic(cluster, &topic).await?;
    let record = |label: &Json, value| Record { topic: topic.name.clone(), key: label.to_string(), value };
    let (records, mut labels): (Vec<Record>, Vec<Json>) =
        letters.into_iter().map(|DeadLetter { label, value }| (record(&label, value), label)).unzip();
    let without_value = |index: usize| {
        labels[index]["omitted_bytes"] = records[index].value.len().into();
        record(&labels[index], Vec::new())
    };
    let refused: Vec<Record> = cluster.send_what_fits(&records).await?.into_iter().map(without_value).collect();
    cluster.send(&refused).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::fixtures::{TOPIC, message};

    #[test]
    fn a_dead_letter_says_where_its_record_was_and_leaves_out_a_key_that_is_too_long() {
        let letter = |key| DeadLetter::new(&message(2, 40, b"junk".to_vec()).set_key(Some(key)), "not Avro");
        let short = letter(vec![0xab, 0x01]);
        let label = json!({"topic": TOPIC, "partition": 2, "offset": 40, "reason": "not Avro", "key": "ab01"});
        assert_eq!((short.label, short.value), (label, b"junk".to_vec()));
        assert_eq!(letter(vec![0; LONGEST_KEY + 1]).label["key"], Json::Null);
    }
}
