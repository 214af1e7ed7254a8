//! Decides whether the configured database is the one that this pipeline has been reading.
//!
//! Positions from one database mean nothing in another, even in a copy with the same name. So the source refuses
//! any other database until an operator runs `tailrace rebind`, and then reloads each table that cannot resume there.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::selection::Listing;
use crate::{
    config,
    config::Pipeline,
    model::{
        Engine, Error, Result, TableName,
        binding::{Binding, DatabaseIdentity, SOURCE, Verdict, tenant_service},
        checkpoint::{Checkpoint, Presence},
        command::Commands,
        cursor::Cursor,
    },
    service::now_ms,
    sqlserver::{
        Server, capture,
        catalog::{self, Database, Entry},
        consistency, identity,
        instance::{Instance, Listed},
        tracking,
    },
};

type Checkpoints = BTreeMap<TableName, Checkpoint>;

/// A connection to the database that `[source]` names, with its identity and its tables.
pub struct SourceDatabase {
    pub server: Server,
    pub database: Database,
    pub listing: Listing,
    pub identity: DatabaseIdentity,
    /// The name under which it is bound.
    pub service: String,
}

/// Whether a database continues the history that a table's position belongs to.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// The database has the commit that the table last saw, and every change since.
    Continues,
    /// The database should still have the table's last commit or version, but does not.
    Diverges,
    Unknown,
}

/// The database name used in topics, in events and for `{database}`. It stays the same after a rename or a `rebind`.
pub fn label(database: &Database, checkpoints: &Checkpoints) -> String {
    checkpoints.values().next().map_or(&database.name, |checkpoint| &checkpoint.database).clone()
}

/// The secondary replica that the source read most recently, if it reads from secondaries.
pub fn replica(checkpoints: &Checkpoints) -> Option<String> {
    checkpoints.values().max_by_key(|checkpoint| checkpoint.read_until_ms)?.binding.identity.replica.clone()
}

impl SourceDatabase {
    pub async fn connect(pipeline: &Pipeline) -> Result<SourceDatabase> {
        SourceDatabase::with_server(Server::new(pipeline.source()?)?, pipeline.source()?).await
    }

    pub async fn with_server(server: Server, config: &config::Source) -> Result<SourceDatabase> {
        let database = catalog::database(&server).await?;
        let identity = identity::identify(&server, config.into(), &database).await?;
        let (listing, service) = (catalog::list(&server).await?, SOURCE.to_owned());
        Ok(SourceDatabase { listing, server, database, identity, service })
    }

    /// Connects to one of the pipeline's `databases`.
    pub async fn of_tenant(instance: &Instance, listed: &Listed) -> Result<SourceDatabase> {
        let (server, config) = (instance.database(&listed.name)?, instance.config.with_database(&listed.name));
        Ok(SourceDatabase {
            service: tenant_service(&listed.label),
            ..SourceDatabase::with_server(server, &config).await?
        })
    }

    /// When reading from secondaries, chooses the replica that was read last, or one that is ahead of it.
    pub async fn choose_replica(&mut self, recorded: Option<&Binding>) -> Result<()> {
        self.server.join_replica(recorded.and_then(|binding| binding.identity.replica.clone())).await?;
        self.server.join_newest_replica().await?;
        if self.identity.replica.is_some() {
            (self.identity.replica, self.listing) = (self.server.replica(), catalog::list(&self.server).await?);
        }
        Ok(())
    }

    /// Fails if this secondary is behind the checkpoints. It might then lack new tables and columns, which would look
    /// as if they had been dropped.
    pub async fn refuse_lag(&self, checkpoints: &Checkpoints) -> Result<()> {
        let resumes_here = |it: &&Checkpoint| is_live(it) && it.gap.is_none() && it.fork == self.identity.fork;
        let anchor =
            |it: &Checkpoint| if let Cursor::Cdc(cursor) = &it.cursor { Some(cursor.anchor.lsn) } else { None };
        let Some(reached) = checkpoints.values().filter(resumes_here).filter_map(anchor).max() else { return Ok(()) };
        if self.database.is_secondary
            && catalog::has_cdc(&self.server).await?
            && capture::head(&self.server, None).await?.0.is_some_and(|head| head.lsn < reached)
        {
            return Err(Error::retry(format!(
                "this secondary has not yet reached LSN {reached}, which another replica had"
            )));
        }
        Ok(())
    }

    /// Decides whether this is the pipeline's own database. `recorded` is the binding in the commands topic.
    /// Checkpoints hold a copy of it, in case that topic is lost.
    pub async fn check_binding(
        &self,
        pipeline: &str,
        recorded: Option<Binding>,
        checkpoints: &Checkpoints,
    ) -> Result<Verdict> {
        let current = Binding { service: self.service.clone(), identity: self.identity.clone(), since_ms: now_ms() };
        let copies = checkpoints.values().map(|checkpoint| checkpoint.binding.clone());
        let Some(mut bound) = copies.chain(recorded).max_by_key(|it| (it.since_ms, !it.service.is_empty())) else {
            return Ok(Verdict::Own(current));
        };
        let read: Vec<&Checkpoint> = checkpoints.values().filter(|it| it.binding.since_ms == bound.since_ms).collect();
        let was_recorded = !bound.service.is_empty();
        if !was_recorded {
            bound.identity = self.identity_from_checkpoints(&read);
        }
        let is_own = bound.identity.is_still_at(&self.identity) || {
            let may_be_a_copy = !was_recorded && bound.identity.database != self.identity.database;
            match (self.history_of_all(&read).await?, bound.identity.shares_fork(&self.identity)) {
                (History::Diverges, _) => false,
                (_, Some(is_shared)) => is_shared,
                _ if may_be_a_copy => false,
                (History::Continues, None) => true,
                // The checkpoints are from a release that stored no binding, so the matching name is the only evidence.
                (History::Unknown, None) => !was_recorded && !read.iter().any(|it| is_live(it) && it.mode.is_cdc()),
            }
        };
        if is_own {
            return Ok(Verdict::Own(Binding { since_ms: bound.since_ms, ..current }));
        }
        let [own, other] = bound.identity.contrast(&self.identity);
        let refusal = format!(
            "the pipeline `{pipeline}` reads {own}, and {other} does not continue that database's history: it may be a copy, or \
             another database. Nothing was published from it. If the change is intended, run `tailrace rebind`. If \
             not, correct [source], or give this pipeline another name"
        );
        Ok(bound.refuse(current, refusal))
    }

    /// The database's identity, as far as checkpoints that hold no binding reveal it.
    fn identity_from_checkpoints(&self, read: &[&Checkpoint]) -> DatabaseIdentity {
        let forks = read.iter().filter_map(|checkpoint| checkpoint.fork.clone());
        let fork = forks.max_by_key(|fork| Some(fork) == self.identity.fork.as_ref());
        DatabaseIdentity {
            engine: Engine::SqlServer,
            database: read[0].database.clone(),
            fork,
            ..DatabaseIdentity::default()
        }
    }

    /// Judges by the tables with the newest positions, since what a copy of the database lacks is the end of its
    /// history.
    async fn history_of_all(&self, read: &[&Checkpoint]) -> Result<History> {
        let furthest = |progress: fn(&Cursor) -> Option<i64>| {
            let comparable = read.iter().filter(|it| is_live(it) && self.entry(it).is_some());
            comparable.filter(|it| progress(&it.cursor).is_some()).max_by_key(|it| progress(&it.cursor))
        };
        let captured = furthest(|cursor| if let Cursor::Cdc(it) = cursor { Some(it.anchor.local_ticks) } else { None });
        let tracked = furthest(|cursor| if let Cursor::Tracking(it) = cursor { Some(it.version) } else { None });
        for checkpoint in captured.into_iter().chain(tracked) {
            match self.history(checkpoint).await? {
                History::Unknown => {}
                known => return Ok(known),
            }
        }
        Ok(History::Unknown)
    }

    fn entry(&self, checkpoint: &Checkpoint) -> Option<&Entry> {
        self.listing.values().find(|entry| entry.object_id == checkpoint.shape.object_id)
    }

    async fn history(&self, checkpoint: &Checkpoint) -> Result<History> {
        let Some(entry) = self.entry(checkpoint) else { return Ok(History::Unknown) };
        Ok(match &checkpoint.cursor {
            Cursor::Cdc(cursor) if entry.instances.contains(&cursor.instance.object_id) => {
                let instance =
                    consistency::instance_state(&self.server, &self.database, cursor, entry.object_id).await?;
                match instance.min_lsn.filter(|min| *min <= cursor.position.from) {
                    Some(_) if instance.anchor_ticks == Some(cursor.anchor.local_ticks) => History::Continues,
                    // On a secondary, a missing commit may only mean that the replica is behind.
                    Some(min) if min <= cursor.anchor.lsn && !self.database.is_secondary => History::Diverges,
                    _ => History::Unknown,
                }
            }
            Cursor::Tracking(cursor) => match tracking::versions(&self.server, entry.object_id).await? {
                Some(versions) if versions.current < cursor.version => History::Diverges,
                _ => History::Unknown,
            },
            _ => History::Unknown,
        })
    }

    /// Puts `binding` in each checkpoint, and marks for a reload those that cannot resume in this database. Each table
    /// stores the change with its next commit.
    pub async fn adopt(&self, binding: &Binding, checkpoints: &mut Checkpoints) -> Result<()> {
        let adoptions = checkpoints.values_mut().map(async |checkpoint| {
            if checkpoint.binding.since_ms != binding.since_ms && !self.can_resume(checkpoint).await? {
                checkpoint.start_over();
            }
            checkpoint.binding = binding.clone();
            Ok(())
        });
        try_join_all(adoptions.collect::<Vec<_>>()).await.map(drop)
    }

    /// Has a table found by its name, and reloaded, if this is a new database under the old name. A tenant is often
    /// dropped and created again, and its tables' object ids are then gone, or are those of other tables.
    pub fn forget_object_ids(&self, checkpoints: &mut Checkpoints) {
        for checkpoint in checkpoints.values_mut().filter(|it| it.presence == Presence::Present) {
            let id = self.listing.get(&checkpoint.table).map_or(0, |entry| entry.object_id);
            if self.has_forked(checkpoint) && id != checkpoint.shape.object_id {
                checkpoint.start_over();
            }
        }
    }

    fn has_forked(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.fork.as_ref().zip(self.identity.fork.as_ref()).is_some_and(|(then, now)| then != now)
    }

    async fn can_resume(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let shares_fork = checkpoint.fork.is_some() && checkpoint.fork == self.identity.fork;
        Ok(match (self.history(checkpoint).await?, &checkpoint.cursor) {
            // Rows that were read ahead of the position may hold changes that this database never had.
            (history, Cursor::Cdc(cursor)) => history == History::Continues && (shares_fork || !cursor.rows_ahead),
            (history, _) => history != History::Diverges && shares_fork,
        })
    }

    /// Whether a restore at the same address has undone what the table has published.
    pub async fn has_undone(&self, checkpoint: &Checkpoint) -> Result<bool> {
        Ok(match checkpoint.cursor {
            Cursor::None => false,
            Cursor::Cdc(_) => self.history(checkpoint).await? == History::Diverges,
            _ => self.has_forked(checkpoint),
        })
    }
}

fn is_live(checkpoint: &Checkpoint) -> bool {
    checkpoint.presence != Presence::Ended && !checkpoint.owes_reload()
}

/// Makes the checkpoints that acknowledge commands of an earlier commands topic acknowledge none.
pub fn forget_lost_commands<'a>(commands: &Commands, checkpoints: impl Iterator<Item = &'a mut Checkpoint>) {
    for checkpoint in checkpoints {
        if !commands.has_acknowledged(checkpoint.name(), checkpoint.next_command, checkpoint.continuity.request_ms) {
            checkpoint.next_command = 0;
        }
    }
}

/// Fails if the pipeline has run with `database` and its file now has `databases`, or the other way round. The topics
/// and the targets' keys differ.
pub fn require_same_kind(pipeline: &Pipeline, checkpoints: &Checkpoints) -> Result<()> {
    let has_many = pipeline.has_many_databases();
    if checkpoints.values().all(|checkpoint| checkpoint.sharing.is_some() == has_many) {
        return Ok(());
    }
    let [then, now] = if has_many { ["database", "databases"] } else { ["databases", "database"] };
    Err(Error::process(format!(
        "the pipeline `{}` has run with `{then}`, and this file has `{now}`, which gives other topics and keys. \
         Give the pipeline another `name` and other targets, or run `tailrace destroy` with the earlier file",
        pipeline.name
    )))
}
