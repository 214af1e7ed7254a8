//! What Kafka holds of an erased row, and how that is removed.

use std::{collections::BTreeMap, sync::Arc};

use chrono::DateTime;
use rdkafka::{Message, Offset};

use crate::{
    format::avro::{decoder::TableDecoder, event::Op},
    kafka::{
        Cluster,
        provision::{self, settings},
        reader::{Reader, Until},
    },
    model::{Error, Result, checkpoint::Checkpoint, erasure::Erasure},
    ops::status,
    service::blocking,
    sink::erasures::Erasures,
};

/// The events of one key.
#[derive(Default)]
pub struct Events {
    pub count: u64,
    /// For each partition that has any, the offset after the last.
    ends: BTreeMap<usize, i64>,
    latest_ms: i64,
    /// The `seq` of the last one in the present stream, and whether it is a delete.
    pub last: Option<(i64, bool)>,
}

/// Reads the whole topic, since the key's partition changes with the number of partitions and with its schema's id.
pub async fn find(
    cluster: &Arc<Cluster>,
    checkpoint: &Checkpoint,
    decoder: TableDecoder,
    key: &Erasure,
) -> Result<Events> {
    let Some(reader) = Reader::open(cluster, &checkpoint.topic, Offset::Beginning, Until::LastStableOffset).await?
    else {
        return Ok(Events::default());
    };
    let (ever, stream) =
        (Erasures::new([&Erasure { below: i64::MAX, at_ms: i64::MAX, ..key.clone() }]), checkpoint.stream);
    blocking(move || {
        let mut found = Events::default();
        reader.catch_up(|message| {
            let Ok((_, layout, event)) = decoder.read(message.payload().unwrap_or_default()) else { return Ok(()) };
            if ever.covers(layout, &event) {
                found.count += 1;
                found.ends.insert(message.partition() as usize, message.offset() + 1);
                found.latest_ms = found.latest_ms.max(event.metadata.published_ms);
                found.last =
                    found.last.max((event.stream == stream).then_some((event.metadata.seq, event.op == Op::Delete)));
            }
            Ok(())
        })?;
        Ok(found)
    })
    .await
}

impl Events {
    /// Says until when the topic keeps them.
    pub async fn describe(&self, cluster: &Cluster, topic: &str) -> Result<String> {
        let settings = settings::of_topics(cluster, &[topic]).await?.remove(topic).unwrap_or_default();
        let number = |key: &str| settings.get(key)?.parse::<i64>().ok();
        let time = |ms: i64| {
            DateTime::from_timestamp_millis(ms).map(|at| at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
        };
        let until = match number("retention.ms").zip(number("segment.ms")) {
            _ if settings::is_compacted(&settings) => {
                "The topic is compacted, and keeps the last of them for ever".to_owned()
            }
            Some((..0, _)) => "The topic keeps them for ever".to_owned(),
            // A record goes with its segment, which stays open for up to `segment.ms`.
            Some((kept, open)) => {
                match [kept, kept.saturating_add(open)].map(|ms| time(self.latest_ms.saturating_add(ms))) {
                    [Some(earliest), Some(latest)] => format!("Retention removes them between {earliest} and {latest}"),
                    _ => "The topic keeps them for ever".to_owned(),
                }
            }
            None => "This login may not read how long the topic keeps them".to_owned(),
        };
        Ok(format!("Kafka still holds {} of its events, in {topic}. {until}.", self.count))
    }

    /// Deletes each partition's records up to the key's last. Kafka can delete nothing but the start of a partition, so
    /// this is refused while a sink still needs some of those records. `own` is this file's sink, with its offsets.
    pub async fn purge(
        &self,
        cluster: &Arc<Cluster>,
        checkpoint: &Checkpoint,
        own: (&str, Vec<&[i64]>),
    ) -> Result<String> {
        let processes = status::reports(cluster).await?.processes(Vec::new());
        let others = processes.iter().filter(|process| !process.is_source() && process.service != own.0);
        let others = others
            .filter_map(|it| Some((it.service.as_str(), &it.tables.get(&checkpoint.table)?.progress.offsets[..])));
        let is_behind = |offsets: &[i64]| self.ends.iter().any(|(partition, end)| offsets.get(*partition) < Some(end));
        if let Some((sink, _)) =
            own.1.iter().map(|offsets| (own.0, *offsets)).chain(others).find(|(_, at)| is_behind(at))
        {
            return Err(Error::process(format!(
                "Kafka is not purged, because the {sink} has yet to load records that would go with the row's. Let it \
                 catch up, and run this command again"
            )));
        }
        provision::delete_records(cluster, &checkpoint.topic, &self.ends).await?;
        Ok(format!(
            "Purged its {} events from {}, with every earlier record of their partition. Until the table's next snapshot, \
             no new target can be built from that topic.",
            self.count, checkpoint.topic
        ))
    }
}
