//! `tailrace erase`: removes a deleted row from the targets for good.
//!
//! The command deletes the row from this sink's targets itself, and then records the erasure in the commands topic.
//! From there every sink carries it out, this one again, and no sink or replay loads the row's events any more.
//!
//! An erasure covers the events that have been published so far. So the row's delete must be among them: it has the
//! row's last values too, and would otherwise bring them back.

mod key;
mod topic;

use std::sync::Arc;

use super::{binding, databases, table_argument};
use crate::{
    config::{Pipeline, TableOptions},
    format::registry::Registry,
    kafka::{
        Cluster, checkpoints,
        journal::{self, ControlLog},
        reader::Until,
    },
    model::{
        Databases, Error, Kind, Pattern, Result,
        binding::sink_service,
        checkpoint::Checkpoint,
        command::{Commands, Request},
        erasure::Erasure,
    },
    service::now_ms,
    targets::{
        SessionPool,
        commit::{Effect, Load},
        state::{Stored, TableState},
    },
};

/// A running sink may commit between our reading its state and replacing it.
const ATTEMPTS: usize = 20;

pub struct Options {
    /// Each column of the key, with its value.
    pub key: Vec<(String, String)>,
    pub databases: Databases,
    pub purge: bool,
    /// Erases the row although no delete of it has been published.
    pub force: bool,
}

struct Eraser<'a> {
    pipeline: &'a Pipeline,
    options: &'a Options,
    cluster: Arc<Cluster>,
    pool: Arc<SessionPool>,
    log: ControlLog,
    database: Option<String>,
}

/// Erases the row from each table that `pattern` matches, and prints what it has done as it goes.
pub async fn erase(pipeline: &Pipeline, pattern: &Pattern, options: &Options, print: impl Fn(&str)) -> Result<()> {
    binding::require_own_target(pipeline).await?;
    let cluster = Cluster::new(pipeline)?;
    // The checkpoints are read first, so that the topics have every event that they count.
    let stored = checkpoints::read(&cluster, Until::LastStableOffset).await?;
    let tables = table_argument::select(pattern, &stored.tables.keys().cloned().collect())?;
    let mut databases = databases::select_published(&options.databases, &stored)?;
    if stored.are_shared() && (options.databases.is_all() || databases.len() != 1) {
        return Err(Error::usage("a key names a row only within one database. Name that with --database"));
    }
    let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
    let log = journal::control(&cluster, &registry, Until::LastStableOffset).await?.with(ControlLog::clone)?;
    let pool = Arc::new(SessionPool::new(&pipeline.name, pipeline.sink()?)?);
    let database = databases.pop_first().filter(|_| stored.are_shared());
    let eraser = Eraser { pipeline, options, cluster, pool, log, database };
    let (mut failures, mut has_found) = (Vec::new(), false);
    for table in &tables {
        match eraser.erase(&stored.tables[table], &print).await {
            Ok(is_found) => has_found |= is_found,
            Err(failure) => failures.push(failure.at(table)),
        }
    }
    eraser.pool.close().await;
    Error::combine(failures)?;
    match has_found {
        true => Ok(()),
        false => Err(Error::process(format!(
            "neither the target nor Kafka has a row of {pattern} with that key. Text must match exactly, in case too. If \
             only another sink has the row, use that sink's file"
        ))),
    }
}

impl Eraser<'_> {
    /// Returns whether the row is known at all.
    async fn erase(&self, checkpoint: &Checkpoint, print: &impl Fn(&str)) -> Result<bool> {
        let Checkpoint { table, shape, stream, next_seq, .. } = checkpoint;
        let key = key::resolve(self.pipeline, shape, &self.options.key, self.database.as_deref())?;
        let mut erasure = Erasure { key, stream: *stream, below: *next_seq, at_ms: now_ms() };
        let events = topic::find(&self.cluster, checkpoint, self.log.decoder(table), &erasure).await?;
        erasure.below = erasure.below.max(events.last.map_or(0, |(seq, _)| seq + 1));

        let (states, mut found) = (self.states(checkpoint).await?, Vec::new());
        for Stored { state, .. } in &states {
            found.push(self.pool.lease().await?.rows_of_key(state, &erasure.key).await?);
        }
        let is_known = events.count > 0 || found.iter().any(|rows| rows.count > 0);
        let is_erased =
            |commands: &_| Commands::erasures(commands, table).any(|(_, earlier)| earlier.key == erasure.key);
        if !is_known {
            let was_erased = journal::commands(&self.cluster).await?.with(is_erased)?;
            was_erased.then(|| {
                print(&format!("{table}: the row has been erased already, and Kafka holds none of its events."))
            });
            return Ok(was_erased);
        }
        let is_deleted = match events.last {
            Some((seq, is_delete)) => is_delete || seq < self.swept_below(checkpoint),
            None => found.iter().all(|rows| rows.count == 0) || found.iter().any(|rows| rows.is_deleted),
        };
        if !is_deleted && !self.options.force {
            return Err(Error::process(
                "the source has published no delete of that row. Delete it in SQL Server, and let the source catch up. \
                 If it is gone already, and the table's mode does not report deletes, add --force",
            ));
        }

        for (Stored { state, .. }, rows) in states.iter().zip(&found).filter(|(_, rows)| rows.count > 0) {
            self.delete(state, &erasure).await?;
            print(&format!(
                "{table}: erased {} row{} from {}.",
                rows.count,
                if rows.count == 1 { "" } else { "s" },
                state.target
            ));
        }
        journal::send_command(&self.cluster, table, Request::Erase(erasure)).await?;
        print(&format!(
            "{table}: no sink or replay will load the row again. Any other sink erases it now if it is running, or else \
             when it starts."
        ));
        self.report_kafka(checkpoint, &events, &states, print).await.map(|()| true)
    }

    async fn report_kafka(
        &self,
        checkpoint: &Checkpoint,
        events: &topic::Events,
        states: &[Stored],
        print: &impl Fn(&str),
    ) -> Result<()> {
        if checkpoint.debezium.is_some() {
            print("Its topic in Debezium's format keeps the row's values until retention or compaction removes them.");
        }
        let (sink, offsets) =
            (sink_service(&self.pipeline.sink()?.name), states.iter().map(|it| &it.state.offsets[..]));
        // A copy that a replay has made is not kept up, and needs no more events.
        let furthest = offsets.max_by_key(|offsets| offsets.iter().sum::<i64>());
        print(&match events.count {
            0 => format!("Kafka holds none of its events in {}.", checkpoint.topic),
            _ if self.options.purge => {
                events.purge(&self.cluster, checkpoint, (&sink, Vec::from_iter(furthest))).await?
            }
            _ => events.describe(&self.cluster, &checkpoint.topic).await? + " To remove them now, add --purge.",
        });
        Ok(())
    }

    /// The table's targets in this sink, with those that replays have made.
    async fn states(&self, checkpoint: &Checkpoint) -> Result<Vec<Stored>> {
        let own = (&self.pipeline.name, &self.pipeline.sink()?.name, &checkpoint.table);
        let (mut lease, mut states) = (self.pool.lease().await?, Vec::new());
        for stored in lease.states_if_any().await?.into_values() {
            let state = &stored.state;
            if (&state.pipeline, &state.sink, &state.table) == own && lease.describe(&state.target).await?.is_some() {
                states.push(stored);
            }
        }
        Ok(states)
    }

    /// The first `seq` of the last finished snapshot, which would have had an event for the row if it had found it.
    fn swept_below(&self, checkpoint: &Checkpoint) -> i64 {
        let events = self.log.get(&checkpoint.table).into_iter().flatten();
        let own = events.filter(|it| {
            it.stream == checkpoint.stream && self.database.as_ref().is_none_or(|name| *name == it.database)
        });
        own.filter_map(|event| event.sweep).max().unwrap_or(0)
    }

    /// The state is replaced in the same transaction, since it may name the row as a sentinel.
    async fn delete(&self, state: &TableState, erasure: &Erasure) -> Result<()> {
        let attempt = async || {
            let stored = self.pool.lease().await?.state_of(&state.target).await?;
            let stored =
                stored.ok_or_else(|| Error::process(format!("the state of {} has been deleted", state.target)))?;
            let mut load = Load::of_state(stored.clone(), stored.state, TableOptions::default());
            load.changes.add(&mut load.next, Vec::new(), None, vec![Effect::Erase(vec![erasure.clone()])]);
            self.pool.commit(vec![load]).await.map(drop).map_err(|failure| failure.error)
        };
        for _ in 1..ATTEMPTS {
            match attempt().await {
                Err(failure) if failure.kind == Kind::Retry => {}
                outcome => return outcome,
            }
        }
        attempt().await
    }
}
