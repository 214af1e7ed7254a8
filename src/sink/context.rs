//! What the parts of a sink share: [`Sink`] for the life of the process, and [`Context`] between two recoveries.

use std::{
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::{
    consumer::Consumer,
    flushes::{Flushes, Scheduler},
    groups::{Group, Groups},
    memory::Memory,
    progress::Progress,
    replay_lease::ReplayLeases,
};
use crate::{
    config::{self, Pipeline, Write},
    format::registry::Registry,
    kafka::{
        Cluster,
        journal::{self, ControlLog, Journal, Published},
        reader::Until,
    },
    model::{Error, Kind, Result, TableName, command::Commands, control::ControlEvent, sharding::Assignor},
    service::{Run, State},
    targets::{
        self, SessionPool,
        state::{ActualColumns, TableState},
    },
};

/// The configuration and the clients, which outlive every recovery.
pub struct Sink {
    pub pipeline: Arc<Pipeline>,
    pub cluster: Arc<Cluster>,
    pub registry: Arc<Registry>,
    pub pool: Arc<SessionPool>,
    pub run: Run,
    /// The fencing token. A commit succeeds only while the table's stored state names this owner.
    pub owner: String,
    pub stops: Stops,
}

/// A schema change at which a DDL rule has stopped the sink.
pub struct Stop {
    /// The table's state just before the change.
    pub state: TableState,
    pub event: ControlEvent,
    pub actual: ActualColumns,
}

/// The stops of the latest attempt.
#[derive(Clone, Default)]
pub struct Stops(Arc<Mutex<Vec<Stop>>>);

impl Stops {
    pub fn lock(&self) -> MutexGuard<'_, Vec<Stop>> {
        self.0.lock().expect("no panic while the stops are locked")
    }
}

impl Sink {
    pub fn new(pipeline: Arc<Pipeline>, cluster: Arc<Cluster>, run: Run) -> Result<Sink> {
        let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
        let pool = Arc::new(SessionPool::new(&pipeline.name, pipeline.sink()?)?);
        Ok(Sink { pipeline, cluster, registry, pool, run, owner: new_owner(), stops: Stops::default() })
    }
}

pub fn new_owner() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The internal topics that a sink follows.
#[derive(Clone)]
pub struct Journals {
    pub control: Journal<ControlLog>,
    pub commands: Journal<Commands>,
    pub checkpoints: Journal<Published>,
}

impl Journals {
    pub async fn open(sink: &Sink, until: Until) -> Result<Journals> {
        let (control, commands, checkpoints) = tokio::try_join!(
            journal::control(&sink.cluster, &sink.registry, until),
            journal::commands(&sink.cluster),
            journal::checkpoints(&sink.cluster)
        )?;
        Ok(Journals { control, commands, checkpoints })
    }

    /// The tables that a source has selected, and has yet to publish.
    pub fn unpublished(&self) -> Result<Vec<TableName>> {
        self.checkpoints.with(|published| published.unpublished().cloned().collect())
    }

    /// A journal that has failed stays failed, until it is opened again.
    pub fn are_alive(&self) -> bool {
        self.control.with(|_| ()).and(self.commands.with(|_| ())).and(self.checkpoints.with(|_| ())).is_ok()
    }
}

/// What the tasks of all tables share. A recovery discards it, with its consumer and every buffered event.
pub struct Context {
    pub pipeline: Arc<Pipeline>,
    pub config: config::Sink,
    pub run: Run,
    pub cluster: Arc<Cluster>,
    pub pool: Arc<SessionPool>,
    journals: Journals,
    pub flushes: Arc<Flushes>,
    pub progress: Arc<Progress>,
    /// The groups as they were at the recovery.
    pub groups: Groups,
    pub consumer: Consumer,
    pub memory: Memory,
    /// Whether loaded offsets are also committed to the sink's consumer group, for lag monitors.
    pub mirrors_offsets: bool,
    /// The leases of the replays that this sink must give way to. `None` inside a replay.
    pub replays: Option<ReplayLeases>,
    /// See [`Sink::owner`].
    pub owner: String,
    pub stops: Stops,
    /// Which tables this process serves, when several share the pipeline.
    pub assignor: Assignor,
    /// Once cancelled, every table makes one last flush if it can do so quickly, and ends.
    pub finish: CancellationToken,
    /// Once cancelled, every table that can loads up to one last cut, however long that takes, and then ends. A DDL
    /// rule that says STOP cancels it. So does `finish`, which takes precedence.
    pub wind_down: CancellationToken,
}

impl Deref for Context {
    type Target = Journals;

    fn deref(&self) -> &Journals {
        &self.journals
    }
}

impl Context {
    /// Starts a consumer, for a process that serves every table. Cancelling `stop` cancels [`Context::finish`].
    pub fn start(sink: &Sink, journals: Journals, stop: &CancellationToken) -> Result<Context> {
        let config = sink.pipeline.sink()?.clone();
        let memory = Memory::new(config.buffer_bytes());
        let tables = journals.control.with(|log| log.len())?;
        let consumer = Consumer::start(&sink.cluster, &config, memory.clone(), tables)?;
        let finish = stop.child_token();
        Ok(Context {
            pipeline: sink.pipeline.clone(),
            config,
            run: sink.run.clone(),
            cluster: sink.cluster.clone(),
            pool: sink.pool.clone(),
            journals,
            flushes: Arc::default(),
            progress: Arc::new(Progress::new(sink.pool.clone(), sink.run.status_store.clone())),
            groups: Groups::default(),
            consumer,
            memory,
            mirrors_offsets: true,
            replays: None,
            owner: sink.owner.clone(),
            stops: sink.stops.clone(),
            assignor: Assignor::default(),
            wind_down: finish.child_token(),
            finish,
        })
    }

    /// Starts scheduling flushes and recording progress. Both end once [`Context::finish`] is cancelled.
    pub fn start_background(&self, tasks: &mut JoinSet<()>) {
        let Journals { control, commands, checkpoints } = self.journals.clone();
        let scheduler = Scheduler {
            flushes: self.flushes.clone(),
            progress: self.progress.clone(),
            config: self.config.clone(),
            checkpoints,
            control,
            commands,
            once: self.run.once,
            wind_down: self.wind_down.clone(),
            finish: self.finish.clone(),
        };
        tasks.spawn(scheduler.run());
        tasks.spawn(self.progress.clone().keep_writing(self.finish.clone()));
    }

    /// Calls `look` with the control events of `table`, oldest first.
    pub fn with_events<R>(&self, table: &TableName, look: impl FnOnce(&[Arc<ControlEvent>]) -> R) -> Result<R> {
        self.control.with(|log| look(log.get(table).map_or(&[], Vec::as_slice)))
    }

    /// The state of an empty `target` that is to be built from the control event `start` on.
    pub fn initial_state(&self, target: &TableName, write: Write, start: &ControlEvent) -> TableState {
        let spec = targets::spec(&self.config);
        TableState::initial(spec, &self.pipeline.name, &self.config.name, target.clone(), write, start)
    }

    /// Returns once the consumer has failed, or Kafka has had an outage after which its position cannot be trusted.
    pub async fn kafka_failure(&self) -> Error {
        tokio::select! {
            failure = self.consumer.failed() => failure,
            failure = self.checkpoints.clone().wait_until_stale() => failure,
        }
    }

    /// Whether the sink must leave `target` to a replay. If so, the log and the table's status say that it waits.
    pub fn yields_to_replay(&self, table: &TableName, target: &TableName) -> Result<bool> {
        let is_leased = self.replays.as_ref().map_or(Ok(false), |replays| replays.covers(target))?;
        if is_leased {
            info!("{table}: waiting for a replay into {target}");
            self.run.status_store.set_state(table, State::Starting, Some("waiting for a replay".to_owned()));
        }
        Ok(is_leased)
    }

    /// Shows that the other tables of `group` wait for `table`, which an error of the kind `cause` has stopped. None
    /// of them keeps the cut from moving on.
    pub fn hold_group(&self, group: Option<&Group>, table: &TableName, cause: Kind) {
        self.flushes.set_position(table, None);
        let Some(group) = group else { return };
        for other in group.members.iter().filter(|other| *other != table) {
            let held = Error::new(cause, format!("{other} waits with {} for {table}, which cannot go on", group.name));
            self.flushes.set_position(other, None);
            self.run.status_store.set_failed(other, &held);
        }
    }

    /// Shows a table as stopped. Under `--once` the error is not logged here, because it is printed at the exit.
    pub fn report_stop(&self, table: &TableName, failure: &Error) {
        self.run.status_store.set_failed(table, failure);
        if !self.run.once {
            error!("{failure}");
        }
    }
}
