//! Summaries of the control and commands topics, from which a journal starts instead of reading the whole topic.
//!
//! A summary is a journal's contents as of one record. It is only a cache: the topics stay whole, and a reader that
//! finds no usable summary reads from the beginning. A summary is usable if it has this release's version, the topic
//! still begins at the same offset, and the record is still there, with the same bytes and timestamp. So a summary of a
//! topic that has since been recreated, trimmed or restored to an earlier time is ignored.
//!
//! It is stored as gzipped JSON, in numbered parts, in a compacted topic. Gzip marks its own end and has a checksum.
//! Parts left over from a longer summary are therefore never read, and a mix of two writers' parts is rejected.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Read},
    sync::Arc,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::{debug, warn};

use super::follower::{Journal, Start};
use crate::{
    kafka::{
        Cluster, Record,
        provision::ensure_topic,
        reader::{Fingerprint, Reader, Until, fingerprints},
    },
    model::{Error, FORMAT, Kind, Result},
    service::blocking,
};

/// Raise this when a control event or a command gains a field or a kind, or a journal keeps other records than before.
/// A summary from another release would lack what this one needs.
const VERSION: i32 = 2;
/// A summary is renewed when its topic has grown by about this many offsets. A shorter topic has no summary.
pub const INTERVAL: i64 = 2000;
/// Well below the brokers' default limit for a record.
const PART_BYTES: usize = 256 << 10;
const MAX_JSON_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Summary<T> {
    /// The offset at which the topic began.
    first_offset: i64,
    /// The last record that the contents include.
    last: Fingerprint,
    contents: T,
}

fn key_prefix(topic: &str) -> String {
    format!("{topic}/{FORMAT}.{VERSION}/")
}

/// Where a journal of `topic` starts: at its summary if there is a usable one, and otherwise at the beginning.
pub async fn load<T: Default + DeserializeOwned + Send + 'static>(
    cluster: &Arc<Cluster>,
    topic: &str,
) -> Result<Start<T>> {
    if cluster.offsets(topic, 1, Offset::End).await?[0] < INTERVAL {
        return Ok(Start::default());
    }
    let summary = match read::<T>(cluster, topic).await {
        Ok(Some(summary)) => summary,
        Ok(None) => return Ok(Start::default()),
        Err(outage) if outage.kind == Kind::Retry => return Err(outage),
        Err(error) => {
            warn!("all of {topic} is read, which takes longer than starting from its summary: {error}");
            return Ok(Start::default());
        }
    };
    let Summary { first_offset, last, contents } = summary;
    let (first, found) = tokio::try_join!(
        cluster.offsets(topic, 1, Offset::Beginning),
        fingerprints(cluster, topic, [last.id.offset].into())
    )?;
    if first[0] != first_offset || found.get(&last.id.offset) != Some(&Some(last)) {
        debug!("{topic} no longer fits its summary, so all of it is read");
        return Ok(Start::default());
    }
    Ok(Start { contents, last: Some(last) })
}

async fn read<T: DeserializeOwned + Send + 'static>(cluster: &Arc<Cluster>, topic: &str) -> Result<Option<Summary<T>>> {
    let (summaries, prefix) = (cluster.topics.summaries().name, key_prefix(topic));
    let Some(reader) = Reader::open(cluster, &summaries, Offset::Beginning, Until::UncommittedEnd).await? else {
        return Ok(None);
    };
    blocking(move || {
        let mut parts = BTreeMap::<u32, Vec<u8>>::new();
        reader.catch_up(|message| {
            let key = message.key_view::<str>().and_then(Result::ok);
            let number = key.and_then(|key| key.strip_prefix(&prefix)?.parse().ok());
            parts.extend(number.map(|number| (number, message.payload().unwrap_or_default().to_vec())));
            Ok(())
        })?;
        if parts.is_empty() {
            return Ok(None);
        }
        // The cause is left out, because it may quote the record.
        let damaged = || Error::table(format!("the one in {summaries} is damaged. The source will replace it"));
        let (packed, mut json) = (parts.into_values().collect::<Vec<_>>().concat(), Vec::new());
        GzDecoder::new(&packed[..]).take(MAX_JSON_BYTES).read_to_end(&mut json).map_err(|_| damaged())?;
        serde_json::from_slice(&json).map(Some).map_err(|_| damaged())
    })
    .await
}

/// Stores a summary of the journal, unless it started from one that is recent enough.
pub async fn store<T: Serialize + Clone + Send + 'static>(
    cluster: &Cluster,
    topic: &str,
    first_offset: i64,
    journal: Journal<T>,
) -> Result<()> {
    let Start { contents, last: Some(last) } = journal.to_start()? else { return Ok(()) };
    if journal.resumed_at().is_some_and(|summarized| last.id.offset - summarized < INTERVAL / 2) {
        return Ok(());
    }
    let packed = blocking(move || {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        let summary = Summary { first_offset, last, contents };
        serde_json::to_writer(BufWriter::new(&mut packer), &summary).expect("a summary is JSON");
        packer.finish().expect("writing to memory succeeds")
    });
    let (packed, summaries, prefix) = (packed.await, cluster.topics.summaries(), key_prefix(topic));
    ensure_topic(cluster, &summaries).await?;
    let record = |(number, part): (usize, &[u8])| Record {
        topic: summaries.name.clone(),
        key: format!("{prefix}{number}"),
        value: part.to_vec(),
    };
    cluster.send(&packed.chunks(PART_BYTES).enumerate().map(record).collect::<Vec<_>>()).await?;
    debug!("{topic} is summarized through offset {}", last.id.offset);
    Ok(())
}
