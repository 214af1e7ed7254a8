//! [`Server`], through which the source and the commands run their statements.
//!
//! There are three ways to run a statement, by how long it can take:
//!
//! | Statement | Methods | Limit on concurrency |
//! |---|---|---|
//! | short: the catalog and CDC metadata | `row`, `rows`, `result_sets`, `scan_catalog` | `MAX_SHORT_STATEMENTS` |
//! | a lookup: a small result from a user table | `look_up`, `first_row` | `MAX_LOOKUPS` |
//! | a stream of rows | `lease` | the caller's own |

use std::time::{Duration, Instant};

use tracing::warn;

use super::{
    pool::{Lease, Pool},
    replica::ReplicaAffinity,
    rows::RowMemory,
    statement::{LockWait, Statement},
};
use crate::{
    config,
    model::{Lsn, Result},
    service::Turns,
    sqlserver::{Row, errors},
};

const MAX_SHORT_STATEMENTS: usize = 3;
const MAX_SHARED_SHORT_STATEMENTS: usize = 12;
const IDLE_PER_DATABASE: usize = 2;
/// Each lookup takes a connection, and a thousand tables may start one at the same moment.
const MAX_LOOKUPS: usize = 12;
/// How long a short statement is retried while a lock blocks it.
const RETRY_LIMIT: Duration = Duration::from_secs(10);
/// The same limit after [`Server::with_short_lock_timeout`].
const BRIEF_RETRY_LIMIT: Duration = Duration::from_millis(500);
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A database on SQL Server. It connects on first use.
pub struct Server {
    pub(super) pool: Pool,
    affinity: ReplicaAffinity,
    short_statements: Turns,
    lookups: Turns,
}

impl Server {
    pub fn new(config: impl Into<config::Connection>) -> Result<Server> {
        Ok(Server {
            pool: Pool::new(&config.into())?,
            affinity: ReplicaAffinity::default(),
            short_statements: Turns::new(MAX_SHORT_STATEMENTS),
            lookups: Turns::new(MAX_LOOKUPS),
        })
    }

    /// Raises the limit on short statements, for a server whose databases will share it.
    pub fn for_many_databases(self) -> Server {
        Server { short_statements: Turns::new(MAX_SHARED_SHORT_STATEMENTS), ..self }
    }

    /// Another database of this server, which shares its connections and its limits.
    pub fn sharing_connections(&self, database: &str) -> Server {
        self.share(self.pool.scoped(database))
    }

    /// The same with connections of its own, of which it keeps few open.
    pub fn sharing_limits(&self, config: impl Into<config::Connection>) -> Result<Server> {
        let mut pool = Pool::new(&config.into())?;
        (pool.has_short_lock_timeout, pool.most_idle) = (self.pool.has_short_lock_timeout, IDLE_PER_DATABASE);
        pool.row_memory.clone_from(&self.pool.row_memory);
        Ok(self.share(pool))
    }

    fn share(&self, pool: Pool) -> Server {
        Server {
            pool,
            affinity: ReplicaAffinity::default(),
            short_statements: self.short_statements.share(MAX_SHORT_STATEMENTS),
            lookups: self.lookups.share(MAX_LOOKUPS / 3),
        }
    }

    /// Makes statements fail quickly when a lock blocks them. This suits a caller that retries later, and has other
    /// work for the connection in the meantime.
    pub fn with_short_lock_timeout(mut self) -> Server {
        self.pool.has_short_lock_timeout = true;
        self
    }

    /// Makes streams of rows take turns with very large rows. One that waits too long for its turn fails with
    /// [`Code::NoRowMemory`](crate::model::Code::NoRowMemory).
    pub fn with_bounded_row_memory(mut self) -> Server {
        self.pool.row_memory = Some(RowMemory::default());
        self
    }

    /// Borrows a connection, to stream rows from it. The caller must limit how many leases it holds at once.
    pub fn lease(&self) -> impl Future<Output = Result<Lease<'_>>> {
        self.affinity.lease(&self.pool)
    }

    /// Runs a short statement, and returns all of its result sets.
    ///
    /// A blocked statement fails at once and is retried from here. If it waited inside the server, it would hold one of
    /// the few permits, and delay the short statements of every other table.
    pub async fn result_sets(&self, statement: impl Into<Statement>) -> Result<Vec<Vec<Row>>> {
        let (statement, begun, mut pause) = (statement.into(), Instant::now(), FIRST_RETRY_PAUSE);
        let limit = if self.pool.has_short_lock_timeout { BRIEF_RETRY_LIMIT } else { RETRY_LIMIT };
        loop {
            match self.run_without_waiting(statement.clone()).await {
                Err(error) if error.is_blocked() && begun.elapsed() + pause < limit => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
            pause = LONGEST_RETRY_PAUSE.min(pause * 2);
        }
    }

    async fn run_without_waiting(&self, statement: Statement) -> Result<Vec<Vec<Row>>> {
        let _permit = self.short_statements.acquire().await;
        self.lease().await?.result_sets_promptly(Statement { lock_wait: LockWait::Never, ..statement }).await
    }

    /// Like [`Server::result_sets`], but returns `None` at once if a lock blocks the statement.
    pub(in crate::sqlserver) async fn unless_locked(&self, statement: Statement) -> Result<Option<Vec<Vec<Row>>>> {
        match self.run_without_waiting(statement).await {
            Err(error) if error.is_blocked() => Ok(None),
            sets => sets.map(Some),
        }
    }

    /// Runs a statement that scans the catalog. Any open transaction that has run DDL blocks such a scan. In that case
    /// the scan is repeated under READ UNCOMMITTED, and so includes that transaction's uncommitted changes.
    pub async fn scan_catalog(&self, statement: impl Into<Statement>) -> Result<Vec<Vec<Row>>> {
        let statement = statement.into();
        match self.unless_locked(statement.clone()).await? {
            Some(sets) => Ok(sets),
            None => self.result_sets(statement.read_uncommitted()).await,
        }
    }

    /// Runs a short statement, and returns the rows of all of its result sets.
    pub async fn rows(&self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        Ok(self.result_sets(statement).await?.into_iter().flatten().collect())
    }

    /// Runs a short statement that must return a row, and returns its last row.
    pub async fn row(&self, statement: impl Into<Statement>) -> Result<Row> {
        self.rows(statement).await?.pop().ok_or_else(errors::no_row)
    }

    /// Like [`Server::look_up`], for one result set that may be too large to hold.
    pub async fn look_up_each(&self, statement: Statement, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let _permit = self.lookups.acquire().await;
        let mut lease = self.lease().await?;
        let mut rows = lease.query(statement).await?;
        while let Some(row) = rows.next().await? {
            each(row)?;
        }
        Ok(())
    }

    /// Runs a statement that reads a user table and so may be slow, and returns all of its result sets.
    pub async fn look_up(&self, statement: Statement) -> Result<Vec<Vec<Row>>> {
        let _permit = self.lookups.acquire().await;
        // Try with a short lock timeout first, so that the user is told why the second attempt takes long.
        if !self.pool.has_short_lock_timeout {
            match self.lease().await?.result_sets(Statement { lock_wait: LockWait::Brief, ..statement.clone() }).await {
                Err(error) if error.is_blocked() => warn!("{error} (waiting)"),
                outcome => return outcome,
            }
        }
        self.lease().await?.result_sets(statement).await
    }

    /// Like [`Server::look_up`], but returns only the first row.
    pub async fn first_row(&self, statement: Statement) -> Result<Option<Row>> {
        Ok(self.look_up(statement).await?.into_iter().flatten().next())
    }

    /// Fails if the database has been restored or replaced, or if the chosen replica is lost. The failure is permanent:
    /// the caller must start over with a new `Server`.
    pub fn ensure_same_database(&self) -> Result<()> {
        self.affinity.ensure_same_database(&self.pool)
    }

    /// From now on, rejects a new connection on which `query` does not return `fork`. Shared connections outlive a
    /// restore, so on those only the validation after each read can notice one.
    pub(in crate::sqlserver) fn require_fork(&self, query: String, fork: String) {
        if !self.pool.is_scoped() {
            self.pool.fork_guard.require(query, fork);
        }
    }

    /// From now on, sends no statement to a secondary that has not captured the commit at `lsn`.
    pub(in crate::sqlserver) fn require_lsn(&self, lsn: Lsn) {
        self.affinity.require_lsn(lsn);
    }

    /// The name of the secondary that is being read, or `None` on the primary.
    pub fn replica(&self) -> Option<String> {
        self.affinity.replica()
    }

    /// Switches from the current secondary to the named one, if any login reaches it. Does nothing on the primary.
    pub async fn join_replica(&self, name: Option<String>) -> Result<()> {
        self.affinity.join(&self.pool, name).await
    }

    /// Switches to any secondary that is found to be ahead of the current one. This needs CDC, which shows how far a
    /// replica has come, and is safe only before the first read.
    pub async fn join_newest_replica(&self) -> Result<()> {
        self.affinity.join_newest(&self.pool).await
    }

    /// Gives the current secondary up if it still lacks a commit that another secondary had at the previous call.
    /// [`Server::ensure_same_database`] then fails. Call this periodically.
    pub async fn compare_replicas(&self) -> Result<()> {
        self.affinity.compare(&self.pool).await
    }
}
