//! The stream of one shared table. It publishes its tenants' batches one at a time.
//!
//! A tenant's task can be cancelled at any `await`. So each step builds the next checkpoint as a copy, and makes that
//! the stream's own only once it has been queued.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicU64, Ordering},
};

use rdkafka::Offset;
use tracing::info;

use super::{
    changes::{self, Review},
    members::{Members, to_json},
};
use crate::{
    config::{Pipeline, TableOptions},
    format::{
        avro::{
            Malformed,
            event::{Event, EventMetadata, Image, Writer},
            layout::Layout,
            read_frame,
            translation::Translation,
        },
        registry::Registry,
    },
    kafka::{
        Cluster,
        journal::Journal,
        publisher::{Batch, Events, Publisher, TenantRecord},
    },
    model::{
        Error, Result, SHARED_FORMAT, Shape, StreamName, TableName,
        checkpoint::{Checkpoint, Hold},
        command::Commands,
        continuity::SourceContinuity,
        control::{ControlEvent, ControlKind, Reason},
        cursor::Mode,
        hash::{random_id, stable_hash},
        tenant::{ALL_DATABASES, SharedEvent, Sharing, Tenancy},
        types::TimePrecision,
        union,
    },
    service::now_ms,
    source::{schemas::Schemas, topic},
};

/// What all shared tables publish through.
pub struct Outlet {
    pub pipeline: Arc<Pipeline>,
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
    pub publisher: Publisher,
    pub commands: Journal<Commands>,
    pub time_precision: TimePrecision,
    /// Hashes of the names of the databases that the servers list now.
    pub listed: Mutex<Vec<u32>>,
    /// Counts the generations that the tables have begun.
    pub generations: AtomicU64,
}

/// What a tenant's checkpoint has been given on its way to Kafka, and its task has to know.
pub struct Receipt {
    /// The shared stream's id.
    pub stream: i64,
    /// The tenant's hold, at the shared epoch in which its change was first announced. One release covers all tenants.
    pub hold: Option<Hold>,
}

pub struct SharedStream {
    table: TableName,
    options: TableOptions,
    /// `None` until the first tenant publishes.
    state: tokio::sync::Mutex<Option<State>>,
    members: Mutex<Members>,
}

struct State {
    checkpoint: Checkpoint,
    /// For the checkpoint's shape. `None` until the topic has been checked in this run.
    writer: Option<Writer>,
}

impl Outlet {
    fn schemas(&self) -> Schemas<'_> {
        Schemas { cluster: &self.cluster, registry: &self.registry, time_precision: self.time_precision }
    }
}

fn sharing(checkpoint: &mut Checkpoint) -> &mut Sharing {
    checkpoint.sharing.as_deref_mut().expect("the table is shared")
}

impl SharedStream {
    pub fn new(outlet: &Outlet, table: TableName, mut stored: Option<Checkpoint>) -> SharedStream {
        let options = outlet.pipeline.tables.select([&table]).remove(&table).unwrap_or_default();
        let mut members = Members::default();
        members.generation = stored.as_mut().map_or(0, |checkpoint| sharing(checkpoint).generation);
        let state = stored.map(|checkpoint| State { checkpoint, writer: None });
        SharedStream { table, options, state: state.into(), members: members.into() }
    }

    pub fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().expect("no panic while the tenants are locked")
    }

    /// Adds a tenant from its stored checkpoint.
    pub fn restore(&mut self, checkpoint: &Checkpoint, json: &[u8]) {
        self.members().insert(checkpoint, json, self.contribution(&checkpoint.shape));
    }

    /// Notes a loss if the tenants' checkpoints are not the ones that were committed with the table's.
    pub fn check_tenants(&mut self) {
        let digest = self.members().digest();
        let Some(State { checkpoint, .. }) = self.state.get_mut() else { return };
        if std::mem::replace(&mut sharing(checkpoint).tenants_digest, digest) != digest {
            let loss = "the checkpoint of one of its databases has been lost, damaged or put back from a copy";
            checkpoint.continuity.lost.get_or_insert(loss.to_owned());
        }
    }

    fn contribution(&self, shape: &Shape) -> Shape {
        union::contribution(shape, self.options.may_need_key_companions())
    }

    /// Publishes a tenant's batch. After an error the tenant's events and checkpoint have not been queued.
    pub async fn publish(&self, outlet: &Outlet, batch: Batch) -> Result<Receipt> {
        let (Batch { mut events, control, checkpoint: mut own, .. }, mut state) = (batch, self.state.lock().await);
        let contribution = self.contribution(&own.shape);
        let state = match &mut *state {
            Some(state) => state,
            none => none.insert(self.begin(outlet, &contribution).await?),
        };
        self.prepare(outlet, state).await?;

        let member = self.members().get(&own.database).cloned();
        let has_changed = member.as_ref().is_none_or(|member| *member.contribution != contribution)
            || control.iter().any(|event| event.ddl.is_some())
            || events.count() > 0 && !union::holds(&state.checkpoint.shape, &contribution);
        if has_changed {
            let announced_at = self.follow_shape(outlet, state, (&own, &contribution), &control).await?;
            own.hold = own.hold.take().zip(announced_at).map(|(hold, epoch)| Hold { epoch, ..hold });
        }

        let mut next = state.checkpoint.clone();
        let generation = sharing(&mut next).generation;
        let first = Tenancy { id: random_id(), generation, ..Tenancy::default() };
        let mut tenancy = member.as_ref().map_or(first, |member| member.tenancy);
        let writer = state.writer.as_mut().expect("the topic has been checked");
        let events = translate(&mut events, (&own, outlet.time_precision), writer, &mut next)
            .map_err(|cause| Error::table(format!("cannot encode an event for the shared topic: {cause}")))?;
        let control = control.iter().filter(|_| member.is_some());
        let control = control.filter_map(|event| follow_reload(event, &mut tenancy, &mut next)).collect();

        (own.tenancy, own.stream) = (Some(tenancy), next.stream);
        own.topic.clone_from(&next.topic);
        let Sharing { tenants_digest, initial_tenants, .. } = sharing(&mut next);
        let earlier = member.map_or(0, |member| member.digest);
        *tenants_digest = tenants_digest.wrapping_sub(earlier).wrapping_add(tenancy.digest(own.next_seq));
        initial_tenants.retain(|name| *name != stable_hash(&own.database));
        let json = to_json(&own);
        let record = TenantRecord { key: own.name().key(), json: json.clone(), is_in_snapshot: own.snapshot.is_some() };
        self.queue(outlet, state, Batch { events, control, checkpoint: Box::new(next), tenant: Some(record) }).await?;
        self.members().insert(&own, &json, contribution);
        Ok(Receipt { stream: own.stream, hold: own.hold })
    }

    pub async fn remove(&self, outlet: &Outlet, database: &str) -> Result<()> {
        let mut state = self.state.lock().await;
        let digest = self.members().get(database).map(|member| member.digest);
        let Some((state, digest)) = state.as_mut().zip(digest) else { return Ok(()) };
        let mut next = state.checkpoint.clone();
        let event = ControlEvent { database: database.to_owned(), ..event(&mut next, ControlKind::DatabaseRemoved) };
        sharing(&mut next).tenants_digest = sharing(&mut next).tenants_digest.wrapping_sub(digest);
        let key = StreamName { table: &self.table, database: Some(database) }.key();
        let tenant = Some(TenantRecord { key, json: Arc::default(), is_in_snapshot: false });
        self.queue(outlet, state, Batch { tenant, ..Batch::new(Events::default(), vec![event], Box::new(next)) })
            .await?;
        self.members().remove(database);
        Ok(())
    }

    async fn queue(&self, outlet: &Outlet, state: &mut State, batch: Batch) -> Result<()> {
        let mut next = Checkpoint::clone(&batch.checkpoint);
        outlet.publisher.publish(batch).await?;
        let generation = sharing(&mut next).generation;
        if std::mem::replace(&mut self.members().generation, generation) != generation {
            outlet.generations.fetch_add(1, Ordering::Relaxed);
        }
        state.checkpoint = next;
        Ok(())
    }

    async fn queue_control(
        &self,
        outlet: &Outlet,
        state: &mut State,
        events: Vec<ControlEvent>,
        next: Checkpoint,
    ) -> Result<()> {
        self.queue(outlet, state, Batch::new(Events::default(), events, Box::new(next))).await
    }

    /// Creates the topic, and publishes the first control event.
    async fn begin(&self, outlet: &Outlet, contribution: &Shape) -> Result<State> {
        let initial_tenants = outlet.listed.lock().expect("no panic while the listing is locked").clone();
        let mut sharing = Sharing { initial_tenants, ..Sharing::default() };
        let shape = union::unite(&union::empty(), contribution, &[], |_| false, &mut sharing.last_column_id)
            .expect("there is no other tenant to conflict with");
        let topic = topic::create(&outlet.cluster, ALL_DATABASES, &self.table, &self.options).await?;
        let mut first = Checkpoint {
            format: SHARED_FORMAT,
            sharing: Some(Box::new(sharing)),
            next_command: outlet.commands.with(Commands::next_offset)?,
            ..Checkpoint::new(ALL_DATABASES.to_owned(), self.table.clone(), topic, shape, Mode::Cdc)
        };
        topic::check_new(&outlet.cluster, &self.options, &first).await?;
        let writer = Some(outlet.schemas().register(&first).await?.0);
        let mut state = State { checkpoint: first.clone(), writer };
        let start = self.begin_generation(&mut first, Reason::First);
        self.queue_control(outlet, &mut state, vec![start], first).await?;
        info!("{}: publishing to {}", self.table, state.checkpoint.topic);
        Ok(state)
    }

    /// Every tenant reloads after the returned event, so a target can be built from there.
    fn begin_generation(&self, next: &mut Checkpoint, reason: Reason) -> ControlEvent {
        (sharing(next).generation, next.mode) = (random_id(), self.options.mode().unwrap_or(Mode::Cdc));
        ControlEvent { reason: Some(reason), ..event(next, ControlKind::Start) }
    }

    /// Carries out a request to reload the table in all databases, and checks the topic once in each run.
    async fn prepare(&self, outlet: &Outlet, state: &mut State) -> Result<()> {
        let since = state.checkpoint.next_command;
        let requested =
            outlet.commands.with(|all| all.wants_snapshot(&self.table, since).then(|| all.next_offset()))?;
        if state.writer.is_some() && requested.is_none() {
            return Ok(());
        }
        let (cluster, mut next, mut events) = (&outlet.cluster, state.checkpoint.clone(), Vec::new());
        if requested.is_some() && next.continuity.lost.is_none() {
            next.continuity.lost = topic::find_loss(cluster, &outlet.publisher, &next).await?;
        }
        match (next.continuity.lost.clone(), requested) {
            (Some(loss), None) => {
                // Store the loss in the checkpoint, because its evidence may disappear.
                self.queue_control(outlet, state, events, next).await?;
                return Err(topic::stop_for(&loss, &self.table));
            }
            (Some(_), Some(_)) => {
                (next.topic, next.ends) = topic::create(cluster, ALL_DATABASES, &self.table, &self.options).await?;
                (next.stream, next.continuity) = (random_id(), SourceContinuity::default());
            }
            (None, _) if state.writer.is_some() => {}
            (None, _) => {
                let has_moved_keys = topic::follow_partitioning(outlet.schemas(), &mut next).await?;
                events.extend(has_moved_keys.then(|| event(&mut next, ControlKind::Repartition)));
            }
        }
        topic::check_compaction(cluster, &self.options, &next.topic, &next.shape).await?;
        if let Some(next_command) = requested {
            // A reader that starts here then needs no earlier offset, which may have expired.
            next.ends = cluster.offsets(&next.topic, next.ends.len(), Offset::End).await?;
            next.next_command = next_command;
            events.push(self.begin_generation(&mut next, Reason::Requested));
        }
        let (writer, _) = outlet.schemas().register(&next).await?;
        self.queue_control(outlet, state, events, next).await?;
        state.writer = Some(writer);
        Ok(())
    }

    /// Makes the union hold the tenant's contribution, and announces what is new. Returns [`Review::announced_at`].
    async fn follow_shape(
        &self,
        outlet: &Outlet,
        state: &mut State,
        (own, contribution): (&Checkpoint, &Shape),
        control: &[ControlEvent],
    ) -> Result<Option<i32>> {
        let review =
            changes::review(&state.checkpoint, &self.members(), (&own.database, contribution), control, &self.options);
        let Review { mut next, announcement, announced_at } =
            review.inspect_err(|_| self.members().note_moved_on(&own.database))?;
        let Some((mut ddl, differences)) = announcement else { return Ok(announced_at) };
        let writer;
        (writer, ddl.subject) = outlet.schemas().register(&next).await?;
        let is_initial = sharing(&mut next).initial_tenants.contains(&stable_hash(&own.database));
        let splits_transaction = self.members().is_any_in_transaction();
        let mut events = vec![ControlEvent {
            database: own.database.clone(),
            position: own.cursor.to_string(),
            ddl: Some(ddl),
            shared: Some(SharedEvent { is_initial, splits_transaction, differences }),
            ..event(&mut next, ControlKind::Ddl)
        }];
        if union::outdates_rows(&state.checkpoint.shape, &next.shape) {
            info!("{}: its columns have changed in a way that needs a reload of every database", self.table);
            events.push(self.begin_generation(&mut next, Reason::Backfill));
        }
        self.queue_control(outlet, state, events, next).await?;
        state.writer = Some(writer);
        Ok(announced_at)
    }
}

fn event(next: &mut Checkpoint, kind: ControlKind) -> ControlEvent {
    ControlEvent { position: String::new(), ..next.begin_epoch(kind, now_ms()) }
}

/// The shared stream's event for one of a tenant's own, if it begins or ends a reload.
fn follow_reload(own: &ControlEvent, tenancy: &mut Tenancy, next: &mut Checkpoint) -> Option<ControlEvent> {
    let generation = sharing(next).generation;
    let (kind, sweep) = match own.kind {
        ControlKind::SnapshotStart => {
            (tenancy.generation, tenancy.reloaded_at) = (generation, next.epoch + 1);
            tenancy.reload_from = Some(next.next_seq);
            (ControlKind::DatabaseReloadStart, None)
        }
        // A reload that began in an earlier generation is about to be repeated.
        ControlKind::SnapshotEnd if tenancy.generation == generation => {
            (ControlKind::DatabaseReloadEnd, Some(tenancy.reload_from.take()?))
        }
        _ => return None,
    };
    tenancy.epoch = next.epoch + 1;
    let (database, position) = (own.database.clone(), own.position.clone());
    Some(ControlEvent { database, position, sweep, reason: own.reason, ..event(next, kind) })
}

/// Encodes a tenant's events for the shared stream, and counts them in its checkpoint, `next`.
fn translate(
    events: &mut Events,
    (own, precision): (&Checkpoint, TimePrecision),
    writer: &mut Writer,
    next: &mut Checkpoint,
) -> Result<Events, Malformed> {
    let mut translated = events.successor();
    if events.count() == 0 {
        return Ok(translated);
    }
    writer.set_origin(&own.database, &next.table, next.stream);
    let (layout, translation) = (Layout::new(&own.shape, precision), Translation::into_union(&own.shape, &next.shape));
    let mut images = [Image::default(), Image::default()];
    for value in events.values() {
        let mut event = Event::read(&layout, read_frame(value)?.1)?;
        translation.apply(&writer.layout, &mut event);
        for (image, row) in images.iter_mut().zip([&event.before, &event.after]) {
            image.clear();
            writer
                .layout
                .fields
                .iter()
                .zip(row.iter().flatten())
                .try_for_each(|(field, value)| image.push(field, *value))?;
        }
        let (before, after) = (event.before.as_ref().map(|_| &images[0]), event.after.as_ref().map(|_| &images[1]));
        let metadata = EventMetadata { epoch: next.epoch, seq: next.next_seq, ..event.metadata };
        translated.push(
            next.ends.len(),
            |out| writer.write_key(after.unwrap_or(&images[0]), out),
            |out| writer.write_value(event.op, before, after, metadata, out),
        );
        next.next_seq += 1;
    }
    Ok(translated)
}
