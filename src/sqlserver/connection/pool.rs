//! The connection pool, and running one statement on a leased connection.
//!
//! A connection goes back to the pool only if its last result was read to the end. After a statement is abandoned, by a
//! timeout or a dropped future, unread bytes may remain on the socket, so that connection is closed instead.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tiberius::{Query, error::Error as DriverError};
use tokio::time::timeout;

use super::{
    fork::ForkGuard,
    rows::{Explain, RowMemory, Rows},
    statement::{LONGEST_HOLD, LockWait, Statement, in_database},
};
use crate::{
    config,
    model::{Error, Kind, Lsn, Parameter, Result},
    sqlserver::{
        Row, errors,
        login::{Connection, Login},
        tds::Reply,
    },
};

/// The time limit for a statement that reads no user table.
const SHORT_TIMEOUT: Duration = Duration::from_secs(60);
const BRIEF_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit for the large values of a row, in a statement that selects none on purpose.
const DEFAULT_ROW_BYTES: usize = 64 << 10;
const SET_ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL";

#[derive(Clone)]
pub struct Pool {
    pub fork_guard: Arc<ForkGuard>,
    /// Whether statements wait only briefly for a lock, unless they ask for longer.
    pub has_short_lock_timeout: bool,
    /// Set if very large rows must take turns.
    pub row_memory: Option<RowMemory>,
    login: Arc<Login>,
    /// The database in which statements run, if the connections belong to the pool of its server's `master`.
    scope: Option<String>,
    /// How many idle connections are kept.
    pub most_idle: usize,
    /// The section of the pipeline file that configures these connections, for messages.
    section: &'static str,
    query_timeout: Duration,
    idle: Arc<Mutex<Vec<(Connection, ReplicaState)>>>,
}

/// Which replica a connection has reached, and how far that replica is known to have come.
#[derive(Clone, Default)]
pub struct ReplicaState {
    /// `None` for the primary.
    pub name: Option<String>,
    /// The replica has captured at least the commits up to this LSN.
    pub max_lsn: Lsn,
}

impl Pool {
    pub fn new(config: &config::Connection) -> Result<Pool> {
        Ok(Pool {
            fork_guard: Arc::default(),
            has_short_lock_timeout: false,
            row_memory: None,
            login: Arc::new(Login::new(config).map_err(|error| in_section(error, config.section))?),
            scope: None,
            most_idle: usize::MAX,
            section: config.section,
            query_timeout: config.query_timeout,
            idle: Arc::default(),
        })
    }

    /// A pool that runs its statements in another database of the server, on the same connections.
    pub fn scoped(&self, database: &str) -> Pool {
        Pool { scope: Some(database.to_owned()), ..self.clone() }
    }

    pub fn is_scoped(&self) -> bool {
        self.scope.is_some()
    }

    pub fn lease_idle(&self) -> Option<Lease<'_>> {
        let (connection, replica) = self.idle().pop()?;
        Some(Lease::new(self, connection, replica))
    }

    pub async fn lease_new(&self) -> Result<Lease<'_>> {
        Ok(Lease::new(self, self.connect().await?, ReplicaState::default()))
    }

    /// Even the longest lock timeout ends before `query_timeout`, so that the error blames the lock and not the server.
    fn lock_timeout(&self, wait: LockWait) -> Duration {
        let longest = self.query_timeout.min(Duration::from_millis(i32::MAX as u64)).mul_f32(0.9);
        match wait {
            LockWait::Never => Duration::ZERO,
            LockWait::Brief => BRIEF_LOCK_TIMEOUT.min(longest),
            LockWait::Default if self.has_short_lock_timeout => BRIEF_LOCK_TIMEOUT.min(longest),
            LockWait::Default | LockWait::Longest => longest,
        }
    }

    /// Opens a connection that the pool does not keep.
    pub async fn connect(&self) -> Result<Connection> {
        Box::pin(async { self.fork_guard.check_new(self.login.connect().await?).await })
            .await
            .map_err(|error| self.failure(error))
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<(Connection, ReplicaState)>> {
        self.idle.lock().expect("no panic while the pool is locked")
    }

    pub fn explain(&self, error: DriverError) -> Error {
        self.failure(errors::from_driver(error))
    }

    fn short_timeout(&self) -> Duration {
        SHORT_TIMEOUT.min(self.query_timeout)
    }

    fn no_answer(&self, limit: Duration) -> Error {
        self.failure(errors::no_answer(limit))
    }
}

impl Explain for Pool {
    /// Adds the server's address to an error. If the error may mean a lost connection, also closes the idle ones.
    fn failure(&self, error: Error) -> Error {
        if error.kind == Kind::Retry && !error.is_blocked() && !(self.is_scoped() && error.is_of_database()) {
            // Whatever broke this connection has most likely broken the idle ones too.
            self.idle().clear();
        }
        in_section(error, self.section).at(&self.login)
    }
}

/// Advice is written for `[source]`. A SQL Server target has the same settings in another section.
fn in_section(error: Error, section: &str) -> Error {
    Error { message: error.message.replace("[source]", section), ..error }
}

/// A connection borrowed from the pool.
pub struct Lease<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
    pub(super) replica: ReplicaState,
    /// Whether the last result was read to its end. Only then does the connection return to the pool.
    between_statements: bool,
}

impl<'a> Lease<'a> {
    fn new(pool: &'a Pool, connection: Connection, replica: ReplicaState) -> Self {
        Self { pool, connection: Some(connection), replica, between_statements: true }
    }

    /// Closes the connection instead of returning it to the pool.
    pub(super) fn close(mut self) {
        self.connection = None;
    }

    /// Sets a new session's lock timeout, and runs `query` in the same batch. Unlike a statement's own setting, the
    /// session's also applies while the server compiles a statement.
    pub(super) async fn set_up(&mut self, query: &str) -> Result<Vec<Row>> {
        let (pool, limit) = (self.pool, self.pool.short_timeout());
        let batch = format!("SET LOCK_TIMEOUT {}; {query}", pool.lock_timeout(LockWait::Default).as_millis());
        self.between_statements = false;
        let connection = self.connection.as_mut().expect("a lease holds its connection until dropped");
        let answer =
            timeout(limit, async { connection.driver.simple_query(batch).await?.into_first_result().await }).await;
        let rows = answer.map_err(|_| pool.no_answer(limit))?.map_err(|error| pool.explain(error))?;
        self.between_statements = true;
        Ok(rows.into_iter().map(Row::from).collect())
    }

    /// Runs a statement that reads a user's rows, and returns once its first result begins.
    pub async fn query(&mut self, statement: Statement) -> Result<Rows<'_>> {
        let memory =
            self.pool.row_memory.as_ref().map(|memory| (memory, statement.longest_hold.unwrap_or(LONGEST_HOLD)));
        let mut rows = self.send(statement, memory).await?;
        rows.next_item().await?;
        Ok(rows)
    }

    /// Runs a statement that reads a few of a user's rows, and collects all of its result sets. It reserves no memory,
    /// since its caller may hold all that there is.
    pub(super) async fn result_sets(&mut self, statement: Statement) -> Result<Vec<Vec<Row>>> {
        self.send(statement, None).await?.result_sets().await
    }

    async fn send(&mut self, statement: Statement, memory: Option<(&'a RowMemory, Duration)>) -> Result<Rows<'_>> {
        let (pool, max_row_bytes) = (self.pool, statement.max_row_bytes.max(DEFAULT_ROW_BYTES));
        let (query, connection) = self.begin(statement);
        let sent = timeout(pool.query_timeout, connection.send(query)).await;
        let stream = sent.map_err(|_| pool.no_answer(pool.query_timeout))?.map_err(|error| pool.explain(error))?;
        Ok(Rows::new(Reply::new(stream, pool.query_timeout, max_row_bytes), pool, &mut self.between_statements, memory))
    }

    /// Runs a statement on the catalog, and collects all of its result sets. Fails after [`SHORT_TIMEOUT`].
    pub(super) async fn result_sets_promptly(&mut self, statement: Statement) -> Result<Vec<Vec<Row>>> {
        let (pool, limit) = (self.pool, self.pool.short_timeout());
        let (query, connection) = self.begin(statement);
        let answer = timeout(limit, async { query.query(&mut connection.driver).await?.into_results().await }).await;
        let sets = answer.map_err(|_| pool.no_answer(limit))?.map_err(|error| pool.explain(error));
        // The driver reports a server error only after it has read the whole reply, so a lock timeout leaves the
        // connection clean. So does a database that is not online, if the session itself is in another.
        let is_clean = |error: &Error| error.is_blocked() || pool.is_scoped() && error.is_of_database();
        self.between_statements = sets.as_ref().err().is_none_or(is_clean);
        Ok(sets?.into_iter().map(|rows| rows.into_iter().map(Row::from).collect()).collect())
    }

    fn begin(&mut self, statement: Statement) -> (Query<'static>, &mut Connection) {
        // The driver runs the statement through `sp_executesql`, so these SET options end with the statement.
        let wait = match statement.lock_wait {
            LockWait::Default => String::new(),
            wait => format!("SET LOCK_TIMEOUT {}; ", self.pool.lock_timeout(wait).as_millis()),
        };
        let sql = match statement.isolation {
            // An isolation level that leaked into later statements could lose rows, so it is also reset explicitly.
            Some(level) => format!("{SET_ISOLATION} {level}; {}; {SET_ISOLATION} READ COMMITTED", statement.sql),
            None => statement.sql,
        };
        let (sql, parameters) = match &self.pool.scope {
            Some(database) => in_database(database, wait + &sql, statement.parameters),
            None => (wait + &sql, statement.parameters),
        };
        let mut query = Query::new(sql);
        for parameter in parameters {
            match parameter {
                Parameter::Int(number) => query.bind(number),
                Parameter::Float(bits) => query.bind(f64::from_bits(bits)),
                Parameter::Text(text) => query.bind(text),
                Parameter::Bytes(bytes) => query.bind(bytes),
            }
        }
        self.between_statements = false;
        (query, self.connection.as_mut().expect("a lease holds its connection until dropped"))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.between_statements {
            let replica = std::mem::take(&mut self.replica);
            let mut idle = self.pool.idle();
            let has_room = idle.len() < self.pool.most_idle;
            idle.extend(self.connection.take().filter(|_| has_room).map(|connection| (connection, replica)));
        }
    }
}
