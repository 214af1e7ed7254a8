//! Reloads, as the consumers of a Debezium topic see them: a snapshot, and then a delete for each row that it lacks.
//!
//! The topic itself says which rows its consumers know. A snapshot writes every row that the table has, so a key whose
//! last record is older than the snapshot belongs to a row that is gone. The deletes are newer than the snapshot, so a
//! search that is interrupted and repeated finds only the rest.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use rdkafka::{Message, Offset, message::BorrowedMessage};
use tokio::sync::mpsc;
use tracing::{info, warn};
use twox_hash::XxHash64;

use crate::{
    config::Debezium,
    format::{
        avro::event::Op,
        debezium::{
            Metadata, key_form,
            stored::{Decoder, is_null_row, key_values},
        },
    },
    kafka::{
        publisher::{Body, Entry, Records},
        reader::{Reader, Until},
        tails,
    },
    model::{Error, Result, checkpoint::Checkpoint, control::Reason, cursor::Mode},
    service::{blocking, now_ms},
    source::{
        control_batch::{Audience, ControlBatch},
        encoder::DebeziumPlan,
        limits::BATCH_BYTES,
        table::Table,
    },
};

/// A record's partition and offset.
type Place = (usize, i64);

/// Who gets a snapshot that leaves the table's position as it is.
pub fn audience(table: &Table<'_>, reason: Reason) -> Result<Audience> {
    let (name, since) = (table.checkpoint.name(), table.checkpoint.next_command);
    let is_for_all = table.task.commands.with(|commands| commands.wants_snapshot_for_all(name, since))?;
    let may_be_for_sink = matches!(reason, Reason::Requested | Reason::Interrupted) && !is_for_all;
    Ok(if may_be_for_sink { sink_if_possible(table) } else { Audience::Everyone })
}

/// Debezium's topic can do without a snapshot only if every change is streamed meanwhile, and if the snapshot does not
/// replace one that the topic was getting.
pub fn sink_if_possible(table: &Table<'_>) -> Audience {
    let is_for_sink = table.checkpoint.debezium.as_ref().is_some_and(|state| state.is_snapshot_for_sink);
    match table.checkpoint.mode == Mode::Cdc && (table.checkpoint.snapshot.is_none() || is_for_sink) {
        true => Audience::Sink,
        false => Audience::Everyone,
    }
}

/// Whether the rows of this checkpoint's shape have other keys than those in its Debezium topic.
pub fn changes_keys(table: &Table<'_>, next: &Checkpoint) -> bool {
    let known = table.context.pipeline.debezium.as_ref().zip(next.debezium.as_ref());
    known.is_some_and(|(config, state)| state.key_form != key_form(config, &next.shape))
}

/// Call this for a batch that starts the table afresh.
pub async fn begin(table: &Table<'_>, batch: &mut ControlBatch) -> Result<()> {
    let Some(config) = &table.context.pipeline.debezium else { return Ok(()) };
    let (form, is_keyless) = (key_form(config, &batch.checkpoint.shape), batch.checkpoint.shape.key.is_empty());
    let Some(state) = batch.checkpoint.debezium.as_mut() else {
        return Ok(());
    };
    if std::mem::replace(&mut state.key_form, form) != form {
        (state.has_outdated_keys, batch.audience) = (true, Audience::Everyone);
    }
    state.is_snapshot_for_sink = batch.audience == Audience::Sink;
    if batch.audience == Audience::Everyone {
        table.context.publisher.flush().await?;
        state.reloaded_at = tails::ends(&table.context.cluster, &state.topic).await?;
        if is_keyless && state.reloaded_at.iter().any(|end| *end > 0) {
            warn!(
                "{}: it has no key, so {} gets its rows again, and no deletes for those that are gone",
                table.task.name, state.topic
            );
        }
    }
    Ok(())
}

/// Call this before a snapshot reads rows.
pub async fn delete_outdated_keys(table: &mut Table<'_>) -> Result<()> {
    if table.checkpoint.debezium.as_ref().is_some_and(|state| state.has_outdated_keys) {
        Box::pin(delete_missing_rows(table)).await?;
        table.checkpoint.debezium.iter_mut().for_each(|state| state.has_outdated_keys = false);
        table.mark_dirty();
    }
    Ok(())
}

/// Call this when a snapshot has published its last row.
pub async fn delete_missing_rows(table: &mut Table<'_>) -> Result<()> {
    let (context, checkpoint) = (table.context.clone(), &table.checkpoint);
    let state = checkpoint
        .debezium
        .as_ref()
        .filter(|it| it.has_outdated_keys || !it.is_snapshot_for_sink && !checkpoint.shape.key.is_empty());
    let began_at = state.map(|state| state.reloaded_at.clone()).filter(|ends| ends.iter().any(|end| *end > 0));
    let Some((began_at, destination)) = began_at.zip(table.task.debezium_topic.clone()) else { return Ok(()) };
    let plan = table.plan().await?.debezium.clone().expect("the table has a Debezium topic");
    let (cluster, topic, _turn) = (&context.cluster, &destination.topic, context.limits.snapshots.acquire().await);
    context.publisher.flush().await?;
    let firsts = cluster.offsets(topic, destination.ends.len(), Offset::Beginning).await?;
    let began_at =
        Vec::from_iter(firsts.iter().enumerate().map(|(at, first)| *first.max(began_at.get(at).unwrap_or(&0))));

    let newer = Reader::open_at(cluster, topic, began_at.clone(), Until::HighWatermark).await?;
    let older = Reader::open_at(cluster, topic, firsts, Until::HighWatermark).await?.ending_at(&began_at);
    let ends = began_at.clone();
    let missing = blocking(move || find_missing(&newer, &older, &ends)).await?;
    if missing.is_empty() {
        return Ok(());
    }
    let mut starts = began_at.clone();
    missing.iter().for_each(|(partition, offset)| starts[*partition] = starts[*partition].min(*offset));
    let reader = Reader::open_at(cluster, topic, starts, Until::HighWatermark).await?.ending_at(&began_at);
    let ((batches, mut arrivals), pipeline) = (mpsc::channel(1), context.pipeline.clone());
    let mut deletes = Deletes {
        decoder: Decoder::new(&context.registry),
        plan,
        records: Records::unframed(destination.clone()),
        count: 0,
    };
    let writing = blocking(move || {
        let config = pipeline.debezium.as_ref().expect("the table has a Debezium topic");
        let send = |deletes: &mut Deletes| {
            batches.blocking_send(deletes.take()).map_err(|_| Error::retry("the table has ended"))
        };
        reader.catch_up(|message| {
            if missing.contains(&(message.partition() as usize, message.offset())) {
                deletes.add(config, message)?;
            }
            if deletes.records.size() >= BATCH_BYTES { send(&mut deletes) } else { Ok(()) }
        })?;
        send(&mut deletes).map(|()| deletes.count)
    });
    let publishing = async {
        while let Some(records) = arrivals.recv().await {
            table.publish(Records::into(records)).await?;
        }
        Ok(())
    };
    let (count, ()) = tokio::try_join!(writing, publishing)?;
    info!("{}: {count} rows are gone, and have been deleted in Debezium's topic", table.task.name);
    Ok(())
}

/// The places of the last records of the keys that `older` has and `newer` lacks, unless those are tombstones.
fn find_missing(newer: &Reader, older: &Reader, ends_of_older: &[i64]) -> Result<HashSet<Place>> {
    let (mut present, mut missing) = (HashSet::<u64>::new(), HashMap::<u64, Place>::new());
    let row_of = |key: &[u8]| XxHash64::oneshot(0, &key_values(key));
    newer.catch_up(|message| {
        present.extend(message.key().map(row_of));
        Ok(())
    })?;
    older.catch_up(|message| {
        let (partition, offset) = (message.partition() as usize, message.offset());
        if let Some(key) =
            message.key().filter(|key| offset < ends_of_older[partition] && !present.contains(&row_of(key)))
        {
            // Compaction goes by a key's bytes within one partition, so each form of a row's key needs its tombstone.
            let form = XxHash64::oneshot(partition as u64, key);
            if message.payload().is_some() {
                missing.insert(form, (partition, offset))
            } else {
                missing.remove(&form)
            };
        }
        Ok(())
    })?;
    Ok(missing.into_values().collect())
}

struct Deletes {
    decoder: Decoder,
    plan: Arc<DebeziumPlan>,
    records: Records,
    count: u64,
}

impl Deletes {
    /// Adds the delete of the row whose last record this is, unless that is a delete itself.
    fn add(&mut self, config: &Debezium, last: &BorrowedMessage<'_>) -> Result<()> {
        let (Some(key), Some(value)) = (last.key(), last.payload()) else { return Ok(()) };
        let mut stored = self.decoder.decode(value)?;
        if is_null_row(value) || stored.as_mut().is_some_and(|stored| stored.is_delete(config)) {
            return Ok(());
        }
        let metadata = Metadata::at(Op::Delete, now_ms(), self.plan.position.as_deref());
        let row = stored.filter(|_| self.plan.delete.row).and_then(|stored| stored.into_delete(config, &metadata));
        let (key, row) = (self.records.append(key), row.map(|row| Body::Whole(self.records.append(&row))));
        let entry =
            Entry { event: 0, partition: last.partition() as usize, key, value: Body::Tombstone, headers: Vec::new() };
        self.plan.add_delete(&mut self.records, &entry, row, &metadata);
        self.count += 1;
        Ok(())
    }

    fn take(&mut self) -> Records {
        let destination = self.records.destination.clone();
        std::mem::replace(&mut self.records, Records::unframed(destination))
    }
}
