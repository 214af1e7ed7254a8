//! Finds the last change in each partition of Debezium's topics.

use std::time::Duration;

use futures_util::future::try_join_all;

use crate::{
    format::debezium::stored::Decoder,
    kafka::tails::{self, Tail},
    model::{Result, debezium::LastChange},
    service::blocking,
    source::{capture_job, context::Context},
};

/// How long a connector takes to write a change that has been captured. By default it polls twice a second.
const CONNECTOR_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TopicEnd {
    /// For each partition, the last change and its offset.
    pub changes: Vec<Option<(i64, LastChange)>>,
    /// The key of the newest record. `None` if there is no record, and empty if that has no key.
    pub key: Option<Vec<u8>>,
    /// Some record shows that the connector has finished its snapshot.
    pub is_past_snapshot: bool,
}

/// Each topic is given with its end offsets.
pub async fn read(context: &Context, topics: &[(&str, &[i64])]) -> Result<Vec<TopicEnd>> {
    let (tails, mut decoder) = (tails::read(&context.cluster, topics).await?, Decoder::new(&context.registry));
    blocking(move || tails.into_iter().map(|tails| decode(&mut decoder, tails)).collect()).await
}

fn decode(decoder: &mut Decoder, tails: Vec<Tail>) -> Result<TopicEnd> {
    let newest = tails.iter().flatten().max_by_key(|record| record.timestamp_ms);
    let mut end = TopicEnd { key: newest.map(|record| record.key.clone().unwrap_or_default()), ..TopicEnd::default() };
    for tail in &tails {
        let has_tombstone = tail.back().is_some_and(|last| last.value.is_none());
        let mut last = None;
        if let Some((offset, value)) =
            tail.iter().rev().find_map(|record| Some((record.offset, record.value.as_ref()?)))
            && let Some(mut stored) = decoder.decode(value)?
        {
            let (is_delete, source) = (stored.has(("op", None), "d"), |field| ("source", Some(field)));
            // A row of an incremental snapshot is written amid the changes, and does not say where.
            let is_incremental = stored.has(source("snapshot"), "incremental");
            let (commit, change_lsn) =
                (stored.get(source("commit_lsn")).filter(|_| !is_incremental), stored.get(source("change_lsn")));
            end.is_past_snapshot |= is_incremental || change_lsn.is_some() || stored.has(source("snapshot"), "last");
            last = commit.map(|commit_lsn| (offset, LastChange { commit_lsn, change_lsn, is_delete, has_tombstone }));
        }
        end.changes.push(last);
    }
    Ok(end)
}

/// Fails if one of the topics grows beyond the given end offsets. A connector writes only after a scan of the capture
/// job, so this waits for one.
pub async fn require_silence(context: &Context, topics: &[(&str, &[i64])]) -> Result<()> {
    tokio::time::sleep(capture_job::one_scan(&context.database) + CONNECTOR_DELAY).await;
    let now = try_join_all(topics.iter().map(|(topic, _)| tails::ends(&context.cluster, topic))).await?;
    match topics.iter().zip(now).find(|((_, then), now)| then != now && now.iter().any(|end| *end > 0)) {
        Some(((topic, _), _)) => Err(tails::another_writer(topic)),
        None => Ok(()),
    }
}
