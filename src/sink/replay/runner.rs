//! Runs a replay from start to end: takes the lease, goes through both phases, and retries transient failures.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;
use tracing::info;

use super::{
    interrupted,
    job::{Job, NewTarget},
    progress, rebuild,
    repair::{self, Repaired},
    topic::{Origin, Topic},
};
use crate::{
    config::Pipeline,
    kafka::{Cluster, reader::Until},
    model::{Databases, Error, Result, TableName},
    service::{Backoff, Run, status::TableStatus},
    sink::{
        assignment::{Assignment, Placement},
        context::{Context, Journals, Sink},
        groups::Groups,
        new_target,
        replay_lease::ReplayLease,
        table,
    },
    targets::state::{Stored, TableState},
};

/// The owner of a state that a replay has created, until a sink claims it.
const OWNER: &str = "replay";
const SHOW_EVERY: Duration = Duration::from_millis(200);

/// What a replay has done.
pub struct Replayed {
    pub target: TableName,
    /// The offsets at which it began.
    pub from: Vec<i64>,
    /// The offsets at which it ended.
    pub until: Vec<i64>,
    /// `None` if it has built the target from nothing.
    pub repaired: Option<Repaired>,
    /// How many events it has loaded that the target did not have before.
    pub new_events: u64,
    /// The target is in the middle of a snapshot that the source has not finished.
    pub in_snapshot: bool,
}

/// The outcome of the first phase.
#[derive(Clone)]
struct Positioned {
    from: Vec<i64>,
    repaired: Option<Repaired>,
}

pub struct Replay {
    sink: Sink,
    journals: Journals,
}

impl Replay {
    pub async fn open(pipeline: Arc<Pipeline>, cluster: Arc<Cluster>, run: Run) -> Result<Replay> {
        let sink = Sink::new(pipeline, cluster, run)?;
        Ok(Replay { journals: Journals::open(&sink, Until::HighWatermark).await?, sink })
    }

    /// The tables that the source has published.
    pub fn tables(&self) -> Result<Vec<TableName>> {
        self.journals.control.with(|log| log.keys().cloned().collect())
    }

    /// Replays `table`, one of [`Replay::tables`], into its usual target unless `into` names another.
    pub async fn run(
        self,
        table: &TableName,
        events: (Origin, Databases),
        into: Option<NewTarget>,
    ) -> Result<Replayed> {
        let job = Job::resolve(&self.sink, &self.journals.control, table, events, into);
        let outcome = async { self.run_under_lease(&job.await?).await }.await;
        self.sink.pool.close().await;
        outcome
    }

    async fn run_under_lease(&self, job: &Job) -> Result<Replayed> {
        let (shutdown, name) = (self.sink.run.shutdown.clone(), &self.sink.pipeline.sink()?.name);
        let lease =
            ReplayLease::acquire(&self.sink.cluster, name, self.journals.commands.clone(), &job.table, &job.target);
        let lease = shutdown.run_until_cancelled(lease).await.ok_or_else(interrupted)??;
        let (mut positioned, mut backoff) = (None, Backoff::new(&self.sink.run));
        let outcome = loop {
            let failure = match self.attempt(job, &mut positioned).await {
                Err(failure) if !shutdown.is_cancelled() => failure,
                outcome => break outcome,
            };
            self.sink.pool.close().await;
            if let Err(failure) = backoff.after(failure).await {
                break Err(failure);
            }
        };
        lease.release().await;
        outcome
    }

    /// `positioned` is set once the first phase has committed, so that a later attempt does not repeat it.
    async fn attempt(&self, job: &Job, positioned: &mut Option<Positioned>) -> Result<Replayed> {
        let Positioned { from, repaired } = match positioned {
            Some(positioned) => positioned.clone(),
            None => positioned.insert(self.position(job).await.map_err(|failure| failure.at(&job.table))?).clone(),
        };
        // A repaired table is as far as its group, and only the sink can take the whole group further.
        match self.group_of(job).await?.filter(|_| repaired.is_some()) {
            Some(group) => info!("{}: leaving its newer events to the sink, which loads them with {group}", job.table),
            None => self.catch_up(job).await?,
        }
        let state = self.stored(job).await?.state;
        Ok(Replayed {
            in_snapshot: state.snapshot_from.is_some() || state.tenants.is_some_and(|it| !it.reloading.is_empty()),
            new_events: self.sink.run.status_store.events(),
            target: state.target,
            until: state.offsets,
            from,
            repaired,
        })
    }

    /// The name of the group that the job's target belongs to.
    async fn group_of(&self, job: &Job) -> Result<Option<String>> {
        let Sink { pipeline, pool, .. } = &self.sink;
        let states = pool.lease().await?.states().await?;
        let groups = Groups::find(pipeline, pool, &states, &self.journals.control, &[]).await?;
        Ok(groups.of(&job.table).filter(|it| job.is_usual_target && it.members.len() > 1).map(|it| it.name.clone()))
    }

    /// The first phase: repairs the target, or stores the state from which it will be built.
    async fn position(&self, job: &Job) -> Result<Positioned> {
        let (pipeline, config, target) = (&self.sink.pipeline, self.sink.pipeline.sink()?, &job.target);
        let mut lease = self.sink.pool.lease().await?;
        let mut states = lease.states().await?;
        let is_ours = |state: &TableState| {
            (&state.pipeline, &state.sink, &state.table) == (&pipeline.name, &config.name, &job.table)
        };
        if let Some(other) = states.get(target).filter(|other| !is_ours(&other.state)) {
            return Err(Error::table(format!("{}. Choose another name", other.state.describe_owner())));
        }
        if states.contains_key(target) {
            // A sink may have a load under way. It must not commit after the state has been read.
            lease.interrupt(target).await?;
            states = lease.states().await?;
        }
        let stored = states.get(target).cloned();
        states.retain(|_, stored| is_ours(&stored.state));

        let topic = Topic::look_up(&self.sink.cluster, &self.journals.control, &job.table).await?;
        let topic = topic.with_every_event(&self.journals.control).await?;
        let state = match (stored, lease.describe(target).await?) {
            (Some(stored), Some(actual)) => {
                let (from, repaired) =
                    repair::run(&self.sink, &self.journals.control, job, &topic, &mut lease, &stored, &actual).await?;
                return Ok(Positioned { from, repaired: Some(repaired) });
            }
            (None, Some(_)) if !job.is_usual_target => {
                return Err(Error::table(format!("{target} exists already. Drop it, or choose another name")));
            }
            (None, _) => {
                let state = rebuild::first_state(pipeline, job, &topic, &states)?;
                drop(lease);
                let context = self.context(job, OWNER)?;
                let registered = new_target::register(&context, state, &job.options).await;
                context.consumer.close().await;
                registered?.ok_or_else(interrupted)?.state
            }
            (Some(stored), None) if !topic.has_every_row(&stored.state) && stored.state.has_adopted_rows => {
                return Err(topic.no_whole_snapshot());
            }
            // The target has been dropped, and its state is left.
            (Some(stored), None) => {
                let state = rebuild::first_state(pipeline, job, &topic, &states)?;
                for leftover in stored.state.work_tables() {
                    lease.drop_work_table(leftover).await?;
                }
                lease.replace_state(&stored, &state).await?;
                state
            }
        };
        Ok(Positioned { from: state.offsets, repaired: None })
    }

    /// The second phase: runs the table's task up to the latest cut.
    ///
    /// It commits under the token of the state's current owner, so that a running sink is not fenced and can go on
    /// afterwards. The state's version still keeps the two from loading the same events.
    async fn catch_up(&self, job: &Job) -> Result<()> {
        let stored = self.stored(job).await?;
        let ends = Topic::look_up(&self.sink.cluster, &self.journals.control, &job.table).await?.ends;
        self.journals.checkpoints.catch_up().await?;
        let (context, run, mut background) = (self.context(job, &stored.owner)?, &self.sink.run, JoinSet::new());
        context.start_background(&mut background);
        let from: i64 = stored.state.offsets.iter().sum();
        let placement = Ok(Placement::Existing(Box::new(stored)));
        let assignment = Assignment { table: job.table.clone(), options: job.options.clone(), placement };
        let show = |status: &mut TableStatus| {
            let beyond = |offsets: &[i64]| offsets.iter().sum::<i64>() - from;
            status.snapshot = Some(progress(beyond(&status.progress.offsets), beyond(&ends)));
        };
        let mut load = Box::pin(table::run(context.clone(), None, vec![assignment]));
        let ended = loop {
            tokio::select! {
                ended = &mut load => break ended,
                failure = context.kafka_failure() => {
                    context.finish.cancel();
                    break load.await.and(Err(failure));
                }
                () = tokio::time::sleep(SHOW_EVERY) => run.status_store.update(&job.table, show),
            }
        };
        context.finish.cancel();
        background.join_all().await;
        context.consumer.close().await;
        context.progress.write().await?;
        match ended?.error(run) {
            None if run.shutdown.is_cancelled() => Err(interrupted()),
            stop => stop.map_or(Ok(()), Err),
        }
    }

    async fn stored(&self, job: &Job) -> Result<Stored> {
        let stored = self.sink.pool.lease().await?.states().await?.remove(&job.target);
        stored.ok_or_else(|| Error::process(format!("the state of {} has been deleted during the replay", job.target)))
    }

    fn context(&self, job: &Job, owner: &str) -> Result<Arc<Context>> {
        let mut context = Context::start(&self.sink, self.journals.clone(), &self.sink.run.shutdown)?;
        // The consumer group's offsets show the lag of the usual target, which a replay into another must not change.
        (context.owner, context.mirrors_offsets) = (owner.to_owned(), job.is_usual_target);
        Ok(Arc::new(context))
    }
}
