//! Checks, when a source starts, that its topics are as it left them.
//!
//! A topic can be deleted, truncated by an unclean leader election, or restored from a backup. So can the checkpoints.
//! Publishing on top of that would leave a gap or duplicates in the stream, so the table is marked as lost and must be
//! reloaded.
//!
//! End offsets alone prove nothing, because a truncated log can fill up again. Each checkpoint therefore names the last
//! record of each partition by offset and hash. The check reads from those records onwards. Each must still be there,
//! unless retention has removed it, and no later event of the same stream may follow it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures_util::future::join_all;
use rdkafka::{Message, Offset, message::BorrowedMessage};
use tracing::warn;

use super::{
    Cluster,
    client::metadata::{Partition, partitions_of},
    provision::ensure_topic,
    reader::{Reader, Until, fingerprints},
};
use crate::{
    format::avro::{event::Trailer, read_frame},
    model::{Error, Kind, Result, TableName, checkpoint::Checkpoint, continuity::RecordId},
    service::blocking,
};

const SUBJECT: &str = "the tables' topics";
/// How far into each partition [`refuse_foreign`] looks for one of our events.
const SAMPLED_OFFSETS: i64 = 100;
/// Bounds a reader's cost. It decompresses the last batch of all its partitions at once, and its work grows faster than
/// the number of partitions.
const TABLES_PER_READER: usize = 64;

/// A record that a checkpoint names as its table's last one in a partition.
struct ExpectedRecord {
    /// The index of that checkpoint.
    checkpoint_index: usize,
    id: RecordId,
}

/// Records a loss in each checkpoint whose topics no longer end the way that it says.
///
/// No producer may be writing these tables during the check.
pub async fn find_losses(cluster: &Arc<Cluster>, mut checkpoints: Vec<&mut Checkpoint>) -> Result<()> {
    checkpoints.retain(|checkpoint| checkpoint.has_own_events());
    let counts = join_all(checkpoints.iter().map(|checkpoint| cluster.partition_count(&checkpoint.topic))).await;
    let mut present = Vec::new();
    for (checkpoint, count) in checkpoints.into_iter().zip(counts) {
        match count {
            _ if checkpoint.continuity.lost.is_some() => {}
            Ok(Some(count)) if count >= checkpoint.ends.len() => present.push(checkpoint),
            Ok(_) => mark_lost(checkpoint, "has been deleted or made again"),
            // The table's task will meet the same error, and report it.
            Err(error) if error.kind == Kind::Table => {}
            Err(error) => return Err(error),
        }
    }
    let partitions: Vec<Partition> =
        present.iter().flat_map(|checkpoint| partitions_of(&checkpoint.topic, checkpoint.ends.len())).collect();
    let mut ends = cluster.offsets_in(SUBJECT, partitions, Offset::End).await?.into_iter();
    for checkpoint in &mut present {
        let shorter = checkpoint.ends.iter().zip(&mut ends).filter(|(then, now)| now < then).count();
        if shorter > 0 {
            mark_lost(checkpoint, "has been made again or cut short");
        }
    }
    present.retain(|checkpoint| checkpoint.continuity.lost.is_none());
    for checkpoints in present.chunks_mut(TABLES_PER_READER) {
        allow_unreadable(check_last_events(cluster, checkpoints).await)?;
    }
    allow_unreadable(check_last_controls(cluster, &mut present).await)
}

fn allow_unreadable(checked: Result<()>) -> Result<()> {
    match checked {
        Err(error) if error.kind == Kind::Table => {
            warn!(
                "the source cannot read a topic to check it for lost events, so only a sink would notice a loss: \
                 {error}"
            );
            Ok(())
        }
        checked => checked,
    }
}

/// Looks for the last control event that each checkpoint names. It may be years old.
async fn check_last_controls(cluster: &Arc<Cluster>, checkpoints: &mut [&mut Checkpoint]) -> Result<()> {
    if checkpoints.is_empty() {
        return Ok(());
    }
    let topic = cluster.topics.control();
    ensure_topic(cluster, &topic).await?;
    let offsets = checkpoints.iter().filter_map(|checkpoint| Some(checkpoint.continuity.last_control?.offset));
    let found = fingerprints(cluster, &topic.name, offsets.collect()).await?;
    for Checkpoint { continuity, .. } in checkpoints {
        let is_lost = |id: RecordId| found.get(&id.offset).is_some_and(|found| found.is_none_or(|it| it.id != id));
        if continuity.last_control.is_some_and(is_lost) {
            continuity.lost.get_or_insert(format!("{} has lost its control events", topic.name));
        }
    }
    Ok(())
}

fn mark_lost(checkpoint: &mut Checkpoint, how: &str) {
    checkpoint.continuity.lost.get_or_insert(format!("its topic {} {how}, and has lost events", checkpoint.topic));
}

/// Looks for the last event that each checkpoint names in each partition.
async fn check_last_events(cluster: &Arc<Cluster>, checkpoints: &mut [&mut Checkpoint]) -> Result<()> {
    let (mut from, mut expected) = (BTreeMap::<Partition, i64>::new(), BTreeMap::new());
    for (checkpoint_index, checkpoint) in checkpoints.iter().enumerate() {
        let partitions = partitions_of(&checkpoint.topic, checkpoint.ends.len());
        for (index, (partition, end)) in partitions.into_iter().zip(&checkpoint.ends).enumerate() {
            let last = checkpoint.continuity.last_events.get(index).copied().flatten();
            from.insert(partition.clone(), last.map_or(end - 1, |id| id.offset));
            expected.extend(last.map(|id| ((partition, id.offset), ExpectedRecord { checkpoint_index, id })));
        }
    }
    if from.is_empty() {
        return Ok(());
    }
    let partitions: Vec<Partition> = from.keys().cloned().collect();
    let (firsts, ends) = tokio::try_join!(
        cluster.offsets_in(SUBJECT, partitions.clone(), Offset::Beginning),
        cluster.offsets_in(SUBJECT, partitions.clone(), Offset::End)
    )?;
    let starts = from.values().zip(firsts.iter().zip(&ends)).map(|(from, (first, end))| *from.max(first).min(end));
    let reader =
        Reader::open_in(cluster, SUBJECT, partitions.clone(), starts.collect(), Until::LastStableOffset).await?;
    let mut copies: HashMap<String, Checkpoint> =
        checkpoints.iter().map(|checkpoint| (checkpoint.topic.clone(), Checkpoint::clone(checkpoint))).collect();
    let stable_ends = reader.ends.clone();
    let read = blocking(move || {
        reader.catch_up(|message| {
            let (offset, record) = (message.offset(), message.payload().unwrap_or_default());
            examine_event(copies.get_mut(message.topic()).expect("only the tables' topics are read"), message);
            let id = RecordId::of_event(offset, record);
            let location = ((message.topic().to_owned(), message.partition()), offset);
            if expected.get(&location).is_some_and(|expected| expected.id == id) {
                expected.remove(&location);
            }
            Ok(())
        })?;
        Ok::<_, Error>((copies, expected))
    });
    let (copies, expected) = read.await?;
    checkpoints
        .iter_mut()
        .for_each(|checkpoint| checkpoint.continuity.clone_from(&copies[&checkpoint.topic].continuity));
    for ((partition, offset), ExpectedRecord { checkpoint_index, .. }) in expected {
        let index = partitions.binary_search(&partition).expect("every partition was read");
        let is_behind_open_transaction = (stable_ends[index]..ends[index]).contains(&offset);
        let has_expired = offset < firsts[index];
        if !is_behind_open_transaction && !has_expired {
            mark_lost(checkpoints[checkpoint_index], "has been made again or cut short");
        }
    }
    Ok(())
}

/// Examines a committed record at or after the last one that the checkpoint knows of. A later event of the same stream
/// means that the checkpoint is out of date.
fn examine_event(checkpoint: &mut Checkpoint, message: &BorrowedMessage<'_>) {
    let (partition, offset) = (message.partition() as usize, message.offset());
    let record = message.payload().unwrap_or_default();
    let Some(trailer) =
        Trailer::find(&checkpoint.table, record).ok().filter(|trailer| trailer.stream == checkpoint.stream)
    else {
        return;
    };
    if trailer.metadata.seq >= checkpoint.next_seq {
        checkpoint.continuity.lost.get_or_insert(format!(
            "its topic {} holds later events than its checkpoint knows of, so the checkpoints have been damaged or put \
             back from a copy",
            checkpoint.topic
        ));
    } else if offset + 1 == checkpoint.ends[partition] {
        // Checkpoints written by the first release lack the last events and the key schema, so fill those in.
        let continuity = &mut checkpoint.continuity;
        continuity.widen(checkpoint.ends.len());
        continuity.last_events[partition].get_or_insert(RecordId::of_event(offset, record));
        let key =
            message.key().and_then(|key| read_frame(key).ok()).filter(|_| trailer.metadata.epoch == checkpoint.epoch);
        continuity.key_schema = continuity.key_schema.or(key.map(|(id, _)| id));
    }
}

/// Fails if the topic belongs to another producer: it has records, and none of the first ones is an event of `table`.
pub async fn refuse_foreign(cluster: &Arc<Cluster>, topic: &str, table: &TableName) -> Result<()> {
    let Some(partitions) = cluster.partition_count(topic).await? else { return Ok(()) };
    let ends = cluster.offsets(topic, partitions, Offset::End).await?;
    if ends.iter().all(|end| *end == 0) {
        return Ok(());
    }
    let starts = cluster.offsets(topic, partitions, Offset::Beginning).await?;
    let mut reader = Reader::open_at(cluster, topic, starts.clone(), Until::LastStableOffset).await?;
    reader.ends.iter_mut().zip(starts).for_each(|(end, start)| *end = (*end).min(start + SAMPLED_OFFSETS));
    let table = table.clone();
    let is_foreign = blocking(move || {
        let (mut has_any, mut has_ours) = (false, false);
        let read = reader.catch_up(|message| {
            has_any = true;
            has_ours |= Trailer::find(&table, message.payload().unwrap_or_default()).is_ok();
            Ok(())
        });
        read.map(|()| has_any && !has_ours)
    });
    if is_foreign.await? {
        return Err(Error::table(format!(
            "the topic {topic} holds records of another producer, such as a Debezium connector whose topic.prefix is \
             `{}`. Give the pipeline another `name`, or delete the topic if nobody needs it",
            cluster.topics.pipeline
        )));
    }
    Ok(())
}
