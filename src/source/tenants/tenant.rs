//! Runs one of many databases: checks that it is the one that has been read, and supervises its tables.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

use super::listing::Host;
use crate::{
    kafka::checkpoints::Checkpoints,
    model::{Error, Result, TableName, sharding::Assignor},
    service::{Run, State},
    source::{
        binding::{self, SourceDatabase},
        context::{Context, Services, StoredCheckpoints},
        pace::Pace,
        selection::withholding,
        shared::{SharedTables, Tenant},
        supervisor::Supervisor,
    },
    sqlserver::instance::Listed,
};

/// Describing a table takes much memory for a moment, so only this many databases start at once.
const STARTING_AT_ONCE: usize = 12;
/// A database that takes longer to start lets the next one begin.
const LONGEST_START: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// What the databases of one process share.
pub struct Common {
    pub shared: Arc<SharedTables>,
    pub assignor: Assignor,
    pub pace: Pace,
    /// Tables whose events the broker refuses.
    refused: BTreeMap<TableName, Error>,
    stored: Arc<StoredCheckpoints>,
    starting: Semaphore,
}

impl Common {
    pub fn new(shared: SharedTables, assignor: Assignor, refused: BTreeMap<TableName, Error>) -> Common {
        let (pace, stored, starting) = (Pace::default(), Arc::default(), Semaphore::new(STARTING_AT_ONCE));
        Common { shared: Arc::new(shared), assignor, pace, refused, stored, starting }
    }

    /// Replicates the database until `run` is shut down or, under `--once`, has caught up.
    pub async fn serve(self: Arc<Self>, host: Arc<Host>, listed: Listed, run: Run) -> Result<()> {
        let Some(turn) = run.shutdown.run_until_cancelled(self.starting.acquire()).await else { return Ok(()) };
        let opened = run.shutdown.run_until_cancelled(Box::pin(self.open(&host, &listed, &run))).await;
        let Some(supervisor) = opened.transpose()? else { return Ok(()) };
        let has_started = || {
            let status = run.status_store.status();
            status.ready && status.tables.values().all(|table| table.state != State::Starting)
        };
        let give_up_turn = async {
            for _ in 0..LONGEST_START.div_duration_f64(LOOK_EVERY) as u32 {
                if has_started() {
                    break;
                }
                sleep(LOOK_EVERY).await;
            }
            drop(turn);
            std::future::pending().await
        };
        tokio::select! {
            outcome = supervisor.run() => outcome,
            never = give_up_turn => never,
        }
    }

    async fn open(&self, host: &Host, listed: &Listed, run: &Run) -> Result<Supervisor> {
        let outlet = &self.shared.outlet;
        let mut stored = Checkpoints { tables: self.shared.checkpoints(&listed.label), ..Checkpoints::default() };
        let mut found = SourceDatabase::of_tenant(&host.instance, listed).await?;
        let recorded = outlet.commands.with(|commands| commands.binding(&found.service).cloned())?;
        let last_read = stored.tables.values().max_by_key(|it| it.read_until_ms).map(|it| &it.binding);
        found.choose_replica(last_read).await?;
        let binding = found.check_binding(&outlet.pipeline.name, recorded, &stored.tables).await?.require()?;
        let elsewhere = self.shared.withheld_names();
        Error::combine(
            withholding::misspelt(&outlet.pipeline, &found.server, &found.listing, &stored, &elsewhere).await?,
        )?;
        found.adopt(&binding, &mut stored.tables).await?;
        found.forget_object_ids(&mut stored.tables);
        found.refuse_lag(&stored.tables).await?;
        outlet.commands.with(|commands| binding::forget_lost_commands(commands, stored.tables.values_mut()))?;
        stored.tables.values().for_each(|checkpoint| self.shared.remember(checkpoint));

        let SourceDatabase { server, database, listing, .. } = found;
        let config = host.instance.config.with_database(&listed.name);
        let services = Services {
            limits: host.limits.share(&config),
            config,
            server,
            clock: host.clock.clone(),
            database,
            label: listed.label.clone(),
            binding,
            assignor: self.assignor.clone(),
            cluster: outlet.cluster.clone(),
            registry: outlet.registry.clone(),
            publisher: outlet.publisher.for_new_run(),
            commands: outlet.commands.clone(),
            pace: self.pace.clone(),
            stored: self.stored.clone(),
            tenant: Some(Tenant::new(listed.label.clone(), self.shared.clone())),
        };
        let context = Context::new(outlet.pipeline.clone(), run.clone(), services);
        Ok(Supervisor::new(context, listing, stored.tables, self.refused.clone()))
    }
}
