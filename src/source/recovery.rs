//! Starts the source, and starts it again after a failure or a rebalance.
//!
//! A first start and a recovery take the same path: fence the earlier producers, read the checkpoints, and resume
//! from them. So every start exercises the recovery code.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tracing::info;

use super::{
    binding::{self, SourceDatabase},
    context::{Context, Services},
    debezium,
    limits::Limits,
    pace::Pace,
    preflight,
    shared::{Outlet, SharedTables},
    supervisor::Supervisor,
    tenants::{Common, Servers, TenantSupervisor},
};
use crate::{
    config::Pipeline,
    format::{avro, registry::Registry},
    kafka::{
        Cluster,
        checkpoints::{self, Checkpoints},
        continuity,
        journal::{self, Journal},
        membership::{self, Generation, Membership, Next},
        provision::{self, settings},
        publisher::{Outcome, Transactions},
        reader::Until,
    },
    model::{
        Error, Result, Shard, TableName,
        binding::{Binding, SOURCE},
        checkpoint::Checkpoint,
        command::Commands,
        sharding::Ownership,
    },
    service::{Backoff, Run},
    sqlserver::{Server, clock::Clock},
};

/// The state that is kept across recoveries.
struct Source {
    pipeline: Arc<Pipeline>,
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    run: Run,
    /// The pipeline file's table names have passed their check, which a recovery does not repeat.
    has_checked: bool,
    /// Tables whose events the broker refuses.
    refused: BTreeMap<TableName, Error>,
}

/// What `[source]` names, once it has answered.
enum Origin {
    One(Box<SourceDatabase>, Clock),
    Many(Servers),
}

/// Runs the tables until the source ends.
type Supervision = BoxFuture<'static, Result<()>>;

pub async fn run(pipeline: Arc<Pipeline>, cluster: Arc<Cluster>, run: Run) -> Result<()> {
    let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
    debezium::refuse_running_connector(&pipeline).await?;
    let (group, profile) = (cluster.topics.source_members(), membership::source_profile(&pipeline)?);
    let mut source = Source {
        pipeline,
        cluster: cluster.clone(),
        registry,
        run: run.clone(),
        has_checked: false,
        refused: BTreeMap::new(),
    };
    let attempt = async |membership: &mut Membership, backoff: &mut Backoff| source.attempt(membership, backoff).await;
    Membership::serve(&cluster, group, profile, &run, attempt).await
}

impl Source {
    async fn attempt(&mut self, membership: &mut Membership, backoff: &mut Backoff) -> Result<Next> {
        let shutdown = self.run.shutdown.clone();
        let recovered = shutdown.run_until_cancelled(self.recover(membership, backoff)).await;
        let Some((supervision, mut publisher)) = recovered.transpose()?.flatten() else { return Ok(Next::Recover) };

        // Once the supervisor and its tasks have dropped their handles, the publisher commits what is still queued and
        // ends.
        let (outcome, published) = tokio::select! {
            biased;
            published = &mut publisher => (Ok(()), published),
            outcome = supervision => (outcome, publisher.await),
        };
        match published.expect("the publisher reports how it ended") {
            Ok(()) => outcome.map(|()| Next::Exit),
            Err(failure) => {
                let Some(table) = failure.refused else { return Err(failure.error) };
                let retry = Error::retry(format!("{table}: {}", failure.error));
                self.refused.insert(table, failure.error);
                Err(retry)
            }
        }
    }

    /// Connects, joins the group, fences earlier producers and reads the checkpoints. Returns `None` if a rebalance
    /// changes this process's shard meanwhile.
    async fn recover(
        &mut self,
        membership: &mut Membership,
        backoff: &mut Backoff,
    ) -> Result<Option<(Supervision, Outcome)>> {
        let (cluster, config) = (&self.cluster.clone(), self.pipeline.source()?.clone());
        let mut origin = match config.has_many_databases() {
            true => Origin::Many(Servers::connect(&self.pipeline).await?),
            false => {
                let server = Server::new(&config)?.with_short_lock_timeout().with_bounded_row_memory();
                let source_db = SourceDatabase::with_server(server, &config).await?;
                let clock = Clock::new(&source_db.server, config.time_zone.as_deref()).await?;
                Origin::One(Box::new(source_db), clock)
            }
        };

        let (control, checkpoint_topic) = (cluster.topics.control(), cluster.topics.checkpoints());
        let (commands, stored, ..) = tokio::try_join!(
            journal::commands(cluster),
            checkpoints::read(cluster, Until::UncommittedEnd),
            provision::ensure_topic(cluster, &control),
            provision::ensure_topic(cluster, &checkpoint_topic),
            settings::check_internal_topics(cluster)
        )?;
        let control_schema =
            self.registry.register(&format!("{}-value", control.name), avro::control::SCHEMA).await?.id;

        // This check comes before joining the group, so that a misconfigured process does not rebalance healthy
        // sources.
        let binding = self.check(&mut origin, &commands, &stored).await?;
        let Checkpoints { mut claims, .. } = { stored };
        let Some(Generation { assignor, ended }) = membership.join(&commands, &binding).await? else {
            return Ok(None);
        };
        let shard = assignor.shard;
        backoff.started();

        if shard != Shard::ALL {
            // Other sources may have claimed tables while this one was joining, so read the claims again.
            claims = checkpoints::read(cluster, Until::UncommittedEnd).await?.claims;
        }
        let transactions = Transactions::fence(cluster, shard, &claims).await?;
        // If another source has died in a transaction, this read blocks. The rebalance that follows its death cancels
        // the read.
        let Some(committed) = ended.run_until_cancelled(checkpoints::read(cluster, Until::HighWatermark)).await else {
            return Ok(None);
        };
        let mut stored = committed?;
        if !stored.claims.rivals(shard).is_empty() {
            return Err(Error::retry("another source has just claimed some of the same tables"));
        }
        if stored.tables.values().any(|checkpoint| checkpoint.binding.since_ms > binding.since_ms) {
            return Err(Error::retry("another source has just recorded a newer binding for the pipeline"));
        }
        binding::require_same_kind(&self.pipeline, &stored.tables)?;

        let mut label = String::new();
        if let Origin::One(source_db, _) = &origin {
            label = binding::label(&source_db.database, &stored.tables);
        }
        stored.tables.retain(|table, _| assignor.ownership(table) != Ownership::Leave);
        if let Origin::One(source_db, _) = &origin {
            source_db.adopt(&binding, &mut stored.tables).await?;
            source_db.refuse_lag(&stored.tables).await?;
        }
        reconcile_checkpoints(cluster, &commands, &mut stored.tables).await?;

        let (publisher, outcome) = transactions.spawn(control_schema, commands.clone(), self.run.status_store.clone());
        let (pipeline, registry, refused) = (self.pipeline.clone(), self.registry.clone(), self.refused.clone());
        let (cluster, run) = (cluster.clone(), Run { shutdown: ended, ..self.run.clone() });
        let supervision = match origin {
            Origin::One(source_db, clock) => {
                let SourceDatabase { server, database, listing, .. } = *source_db;
                info!("source: reading {} on {}, with {} checkpoints", database.name, config.host, stored.tables.len());
                let services = Services {
                    limits: Limits::new(&config),
                    config,
                    server,
                    clock: clock.into(),
                    database,
                    label,
                    binding,
                    assignor,
                    publisher,
                    commands,
                    cluster,
                    registry,
                    pace: Pace::default(),
                    stored: Arc::default(),
                    tenant: None,
                };
                Supervisor::new(Context::new(pipeline, run, services), listing, stored.tables, refused).run().boxed()
            }
            Origin::Many(servers) => {
                info!("source: reading {}, with {} checkpoints", config.databases, stored.tenant_records.len());
                stored.tables.values().for_each(|it| run.status_store.update(&it.table, |status| status.reach(it, 0)));
                let (time_precision, listed, generations) = (config.time_precision, Default::default(), 0.into());
                let outlet =
                    Outlet { pipeline, cluster, registry, publisher, commands, time_precision, listed, generations };
                let common = Common::new(SharedTables::new(outlet, stored), assignor, refused);
                TenantSupervisor::new(common, servers, run).run().boxed()
            }
        };
        Ok(Some((supervision, outcome)))
    }

    /// Checks that the file names the pipeline's own database, and its tables. Returns the binding to join with.
    async fn check(
        &mut self,
        origin: &mut Origin,
        commands: &Journal<Commands>,
        stored: &Checkpoints,
    ) -> Result<Binding> {
        binding::require_same_kind(&self.pipeline, &stored.tables)?;
        let recorded = commands.with(|commands| commands.binding(SOURCE).cloned())?;
        let source_db = match origin {
            Origin::One(source_db, _) => source_db,
            Origin::Many(servers) => {
                servers.require_own(&self.pipeline, &commands.with(Commands::clone)?, stored).await?;
                return Ok(Binding::of_many_databases(recorded));
            }
        };
        source_db.choose_replica(recorded.as_ref()).await?;
        let binding = source_db.check_binding(&self.pipeline.name, recorded, &stored.tables).await?.require()?;
        if !self.has_checked {
            preflight::check_names(&self.pipeline, &source_db.server, &source_db.database, &source_db.listing, stored)
                .await?;
            self.has_checked = true;
        }
        Ok(binding)
    }
}

/// Compares the checkpoints that a source has just read with the topics as they are now.
async fn reconcile_checkpoints(
    cluster: &Arc<Cluster>,
    commands: &Journal<Commands>,
    checkpoints: &mut BTreeMap<TableName, Checkpoint>,
) -> Result<()> {
    // The tables' previous owner may have seen a command that this process has not read yet.
    commands.catch_up().await?;
    commands.with(|commands| binding::forget_lost_commands(commands, checkpoints.values_mut()))?;
    continuity::find_losses(cluster, checkpoints.values_mut().collect()).await
}
