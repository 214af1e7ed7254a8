//! Checks that a table's topic and the control topic still hold what the source wrote.
//!
//! Offsets alone cannot show that: a topic that was truncated, recreated or restored refills, and its offsets become
//! valid again. So the source publishes a running digest of each partition with every checkpoint and control event.
//! The sink computes the same digest over the events that it takes, and compares the two wherever it passes an offset
//! that the source has named. A loss is recorded in the state, and only a reload clears it.

use std::sync::{Arc, Mutex};

use rdkafka::Offset;

use super::loader::Loader;
use crate::{
    config::Write,
    kafka::{
        journal::ControlLog,
        provision::{acls, settings},
    },
    model::{
        Error, Result,
        checkpoint::Checkpoint,
        continuity::{ControlId, DigestVerifier, PartitionDigest},
        control::ControlEvent,
    },
    sink::{context::Context, control_events},
    targets::state::TableState,
};

/// How many control events a table that is far behind reads from the topic at a time.
const PAGE: i32 = 64;

pub struct Continuity {
    context: Arc<Context>,
    /// The topic may hold only the last event of each key, so its digests cannot be expected to match.
    is_compacted: bool,
    /// The table's control events as last completed from the topic, for when the log has omitted the next one.
    completed: Mutex<Vec<Arc<ControlEvent>>>,
}

/// How far the source has published a table's stream, according to its latest checkpoint. By partition.
struct Published {
    ends: Vec<i64>,
    digests: Vec<i64>,
}

impl Continuity {
    pub fn new(context: Arc<Context>) -> Continuity {
        Continuity { context, is_compacted: false, completed: Mutex::default() }
    }

    /// Makes every check that needs no event to be read. Returns the end offset of each partition.
    pub async fn check(&mut self, state: &mut TableState) -> Result<Vec<i64>> {
        if let Some(loss) = state.continuity.lost.clone() {
            return Err(record_loss(state, loss));
        }
        self.check_control_topic(state).await?;
        // What the source claims to have written is read before the topic's ends. In the other order, a running
        // source could get ahead of the ends, which would look like a truncated topic.
        let published = self.published(state)?;
        let announced = self.context.with_events(&state.table, |events| Some(events.last()?.ends.clone()))?;
        let announced = announced.unwrap_or_default();
        let (cluster, TableState { table, topic, offsets, write, shape, .. }) = (&self.context.cluster, &*state);
        let partitions = cluster.partition_count(topic).await?.filter(|count| *count >= offsets.len());
        // This loss need not be recorded: if the topic is created again, it fails the later checks.
        let partitions = partitions.ok_or_else(|| {
            Error::table(format!("its topic {topic} has been deleted or recreated. {}", table.reload_advice()))
        })?;
        acls::require_read(cluster, topic).await?;
        let (starts, ends, is_compacted) = tokio::try_join!(
            cluster.offsets(topic, partitions, Offset::Beginning),
            cluster.offsets(topic, partitions, Offset::End),
            settings::check_compaction(cluster, topic, *write == Write::Merge && !shape.key.is_empty())
        )?;
        for (partition, (offset, (start, end))) in offsets.iter().zip(starts.iter().zip(&ends)).enumerate() {
            let written =
                published.as_ref().and_then(|published| published.ends.get(partition)).max(announced.get(partition));
            let cause = match () {
                () if offset < start => "events have expired before they were loaded",
                () if offset > end || written > Some(end) => "the topic has been made again or cut short",
                () => continue,
            };
            let loss = format!(
                "it is at offset {offset} of {topic} partition {partition}, which holds offsets {start} to {end}: {cause}"
            );
            return Err(record_loss(state, loss));
        }
        self.is_compacted = is_compacted;
        state.tenants.iter_mut().for_each(|tenants| tenants.note_expired(&starts));
        state.continuity.partitions = self.new_verifier(state).partitions;
        self.check_not_ahead_of_source(state, published).await?;
        Ok(ends)
    }

    /// The control topic must have the event that the table last reached, and the one that began the source's
    /// current epoch.
    async fn check_control_topic(&self, state: &mut TableState) -> Result<()> {
        let (context, table) = (&self.context, state.table.clone());
        let latest = context
            .checkpoints
            .with(|all| all.tables.get(&table).map(|checkpoint| (checkpoint.stream, checkpoint.epoch)))?;
        let find = |events: &[Arc<ControlEvent>], wanted| {
            events.iter().rfind(|event| (event.stream, event.epoch) == wanted).map(|event| ControlId::of(event))
        };
        // A table that can skip to a later refresh needs no more than the end of one and the start of the next.
        let mut events = self.complete(state, 2).await?;
        let is_incomplete = |events: &[Arc<ControlEvent>]| {
            let lacks = |log: &ControlLog, (stream, epoch)| {
                find(log.get(&table).map_or(&[], Vec::as_slice), (stream, epoch)).is_none()
                    && !log.omits(&table, stream, epoch)
            };
            let lacks_latest = context.control.with(|log| latest.is_some_and(|latest| lacks(log, latest)))?;
            Ok::<_, Error>(lacks_latest || control_events::has_diverged(state, events))
        };
        if is_incomplete(&events)? {
            // The sink's copy of the control topic may only be lagging.
            context.control.catch_up().await?;
            events = self.complete(state, 2).await?;
            match (is_incomplete(&events)?, events.is_empty()) {
                (false, _) => {}
                // With no events at all, the pipeline file may just name the wrong brokers. No loss is recorded.
                (true, true) => return Err(self.missing_control_events(state)),
                (true, false) => {
                    let topic = context.cluster.topics.control().name;
                    return Err(record_loss(state, format!("{topic} has lost some of its control events")));
                }
            }
        }
        if state.continuity.control.is_none() {
            state.continuity.control = find(&events, (state.stream, state.epoch));
        }
        self.next_event(state).await.map(drop)
    }

    /// The table's control events, with none omitted from the one that it has reached to `ahead` epochs later.
    async fn complete(&self, state: &TableState, ahead: i32) -> Result<Vec<Arc<ControlEvent>>> {
        let reached = state.continuity.control;
        let epochs = reached.map_or(state.epoch, |reached| reached.epoch.min(state.epoch))..=state.epoch + ahead;
        let since_ms = reached.map(|reached| reached.ts_ms);
        let events =
            self.context.control.with(|log| log.complete(&state.table, state.stream, epochs, since_ms))?.await?;
        self.completed.lock().expect("no panic while the events are locked").clone_from(&events);
        Ok(events)
    }

    /// The source commits events together with their checkpoint. So a table can have loaded events beyond the
    /// checkpoint only if Kafka has lost records since, or has been restored.
    async fn check_not_ahead_of_source(&self, state: &mut TableState, published: Option<Published>) -> Result<()> {
        let is_ahead = |(partition, end): (&PartitionDigest, &i64)| partition.end > *end;
        if published.is_none_or(|published| !state.continuity.partitions.iter().zip(&published.ends).any(is_ahead)) {
            return Ok(());
        }
        // The sink's copy of the checkpoints may only be lagging.
        self.context.checkpoints.catch_up().await?;
        let Some(published) = self.published(state)? else { return Ok(()) };
        for (partition, end) in state.continuity.partitions.iter_mut().zip(published.ends) {
            if partition.end > end && partition.digest.is_some() {
                let loss = format!(
                    "it has had events of {} that the source's checkpoint does not know of, so Kafka has lost records \
                     or been put back from a copy",
                    state.topic
                );
                return Err(record_loss(state, loss));
            }
            // Without a digest, `end` was taken from the stored offset, which can lie past a transaction marker.
            // No event lies beyond the checkpoint, so that is the better value.
            partition.end = partition.end.min(end);
        }
        Ok(())
    }

    fn published(&self, state: &TableState) -> Result<Option<Published>> {
        let of_stream = |checkpoint: &&Checkpoint| checkpoint.stream == state.stream;
        self.context.checkpoints.with(|all| {
            let checkpoint = all.tables.get(&state.table).filter(of_stream)?;
            Some(Published { ends: checkpoint.ends.clone(), digests: checkpoint.continuity.digests.clone() })
        })
    }

    /// The control event that ends the table's epoch, if the source has published it.
    pub async fn next_event(&self, state: &TableState) -> Result<Option<Arc<ControlEvent>>> {
        let TableState { table, stream, epoch, .. } = state;
        let next_in = |events: &[_]| control_events::next(state, events, || self.missing_control_events(state));
        let kept = self.context.control.with(|log| {
            (!log.omits(table, *stream, epoch + 1)).then(|| next_in(log.get(table).map_or(&[], Vec::as_slice)))
        })?;
        if let Some(next) = kept {
            return next;
        }
        let read_before = next_in(&self.completed.lock().expect("no panic while the events are locked"));
        match read_before {
            Ok(Some(next)) => Ok(Some(next)),
            _ => next_in(&self.complete(state, PAGE).await?),
        }
    }

    pub fn missing_control_events(&self, state: &TableState) -> Error {
        let topic = self.context.cluster.topics.control().name;
        Error::table(format!(
            "{topic} lacks its control events from epoch {} on. {}",
            state.epoch,
            state.table.reload_advice()
        ))
    }

    /// A verifier that continues from the digests in `state`.
    pub fn new_verifier(&self, state: &TableState) -> DigestVerifier {
        DigestVerifier::new(state.continuity.partitions.clone(), &state.offsets, self.is_compacted)
    }

    /// Compares the events taken so far with the source's checkpoints. The verifier waits for one checkpoint at a
    /// time. Once it has passed that one, it takes the latest as the next to compare.
    pub fn verify(&self, loader: &mut Loader) -> Result<()> {
        let published = self.published(&loader.state)?;
        self.with_verifier(loader, |verifier, offsets| {
            verifier.reach(offsets);
            match published {
                // A source of the first release publishes no digests. After an upgrade it starts them from zero, so
                // any digest that the sink has from before would not match.
                Some(Published { digests, .. }) if digests.is_empty() => verifier.forget(),
                Some(Published { ends, digests }) if !verifier.expects_any() => verifier.expect(&ends, &digests),
                _ => {}
            }
            verifier.reach(offsets);
        })
    }

    /// Compares the events taken so far with the control event that ends their epoch, and notes it as reached.
    pub fn reach(&self, loader: &mut Loader, event: &ControlEvent) -> Result<()> {
        self.with_verifier(loader, |verifier, _| verifier.reach_control(event))?;
        loader.state.continuity.control = Some(ControlId::of(event));
        Ok(())
    }

    /// Runs `step` on the buffer's verifier or, if there is no buffer yet, on the digests in the state.
    fn with_verifier(&self, loader: &mut Loader, step: impl FnOnce(&mut DigestVerifier, &[i64])) -> Result<()> {
        let loss = match loader.buffer() {
            Some(shared) => {
                let mut buffer = shared.lock();
                let (verifier, offsets) = buffer.verifier();
                step(verifier, offsets);
                verifier.loss(&loader.state.topic)
            }
            None => {
                let mut verifier = self.new_verifier(&loader.state);
                step(&mut verifier, &loader.state.offsets);
                loader.state.continuity.partitions.clone_from(&verifier.partitions);
                verifier.loss(&loader.state.topic)
            }
        };
        loss.map_or(Ok(()), |loss| Err(record_loss(&mut loader.state, loss)))
    }
}

/// Notes a loss in `state`, for [`Loader::store_loss`] to store, and returns the error that stops the table.
fn record_loss(state: &mut TableState, loss: String) -> Error {
    let stop = Error::table(format!("{loss}. {}", state.table.reload_advice()));
    state.continuity.lost = Some(loss);
    stop
}
