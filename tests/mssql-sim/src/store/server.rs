//! What all connections share.

use super::{
    database::{Backup, Database},
    lock,
};
use crate::error::{Result, fail};
use crate::types::Collation;
use std::collections::{BTreeMap, HashMap};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub const ADMINISTRATOR: &str = "sa";
pub const MASTER_ID: i32 = 1;
pub const LAST_SYSTEM_DATABASE: i32 = 4;
pub const VERSION: [u16; 3] = [16, 0, 4135];

pub struct Connection {
    pub login: String,
    pub application: String,
    pub read_intent: bool,
    pub database_id: i32,
    /// The databases from which the procedures that are running were called.
    pub callers: Vec<i32>,
    /// Those that the open transaction has been in.
    pub visited: Vec<i32>,
    pub socket: TcpStream,
}

impl Connection {
    /// Whether it has a shared lock on the database.
    pub fn holds(&self, database: i32) -> bool {
        self.database_id == database || self.callers.contains(&database) || self.visited.contains(&database)
    }

    /// Its thread notices, rolls back and signs out.
    pub fn kill(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// What `sim.usage` shows of one login.
#[derive(Default)]
pub struct Usage {
    pub open: AtomicU64,
    pub most_open: AtomicU64,
    pub logins: AtomicU64,
    /// Batches and remote procedure calls.
    pub requests: AtomicU64,
}

/// The one option that sp_configure knows.
#[derive(Clone, Copy)]
pub struct TextLimit {
    pub configured: i32,
    pub in_use: i32,
}

impl TextLimit {
    pub const NAME: &str = "max text repl size (B)";
}

impl Default for TextLimit {
    fn default() -> Self {
        Self { configured: 65_536, in_use: 65_536 }
    }
}

#[derive(Default)]
pub struct Server {
    pub name: String,
    pub text_limit: Mutex<TextLimit>,
    pub databases: Mutex<BTreeMap<i32, Arc<Database>>>,
    /// By folded name. It is locked after `databases`.
    names: Mutex<HashMap<String, Arc<Database>>>,
    /// By lower-case login.
    usage: Mutex<HashMap<String, Arc<Usage>>>,
    /// By lower-case login.
    pub passwords: Mutex<HashMap<String, String>>,
    pub backups: Mutex<HashMap<String, Arc<Backup>>>,
    /// The session that holds each, by database id and name.
    pub application_locks: Mutex<HashMap<(i32, String), i32>>,
    /// By session id.
    pub connections: Mutex<BTreeMap<i32, Connection>>,
}

impl Server {
    pub fn new(name: String, sa_password: &str) -> Result<Self> {
        let server = Self { name, ..Self::default() };
        lock(&server.passwords).insert(ADMINISTRATOR.into(), sa_password.into());
        for name in ["master", "tempdb", "model", "msdb"] {
            server.create_database(name, Collation::DEFAULT)?;
        }
        Ok(server)
    }

    pub fn database(&self, name: &str) -> Option<Arc<Database>> {
        lock(&self.names).get(&Collation::DEFAULT.fold(name)).cloned()
    }

    pub fn create_database(&self, name: &str, collation: Collation) -> Result<Arc<Database>> {
        let mut databases = lock(&self.databases);
        if self.database(name).is_some() {
            fail!(1801, "Database '{name}' already exists. Choose a different database name.");
        }
        let database = Arc::new(Database::new(first_free(MASTER_ID, &databases), name, collation));
        databases.insert(database.id, database.clone());
        lock(&self.names).insert(Collation::DEFAULT.fold(name), database.clone());
        Ok(database)
    }

    /// The next new database may get its id.
    pub fn drop_database(&self, database: &Database) {
        lock(&self.application_locks).retain(|(id, _), _| *id != database.id);
        let mut databases = lock(&self.databases);
        databases.remove(&database.id);
        lock(&self.names).remove(&Collation::DEFAULT.fold(&database.name));
    }

    pub fn usage(&self, login: &str) -> Arc<Usage> {
        lock(&self.usage).entry(login.to_lowercase()).or_default().clone()
    }

    /// The database keeps its id, its log and its recovery fork.
    pub fn rename_database(&self, old: &Database, name: &str) -> Result<()> {
        if self.database(name).is_some_and(|other| other.id != old.id) {
            fail!(1801, "Database '{name}' already exists. Choose a different database name.");
        }
        let renamed = Arc::new(Database::new(old.id, name, old.catalog().collation));
        *lock(&renamed.settings) = old.settings();
        renamed.restore(&old.backup(), true);
        *lock(&renamed.recovery_fork) = *lock(&old.recovery_fork);
        let (mut databases, mut names) = (lock(&self.databases), lock(&self.names));
        names.remove(&Collation::DEFAULT.fold(&old.name));
        names.insert(Collation::DEFAULT.fold(name), renamed.clone());
        databases.insert(old.id, renamed);
        Ok(())
    }

    /// Returns the session id.
    pub fn sign_in(&self, connection: Connection) -> i32 {
        let usage = self.usage(&connection.login);
        usage.logins.fetch_add(1, Relaxed);
        usage.most_open.fetch_max(usage.open.fetch_add(1, Relaxed) + 1, Relaxed);
        let mut connections = lock(&self.connections);
        let id = first_free(51, &connections);
        connections.insert(id, connection);
        id
    }

    pub fn sign_out(&self, session_id: i32) {
        lock(&self.application_locks).retain(|_, holder| *holder != session_id);
        if let Some(connection) = lock(&self.connections).remove(&session_id) {
            self.usage(&connection.login).open.fetch_sub(1, Relaxed);
        }
    }
}

fn first_free<T>(lowest: i32, taken: &BTreeMap<i32, T>) -> i32 {
    lowest + taken.keys().zip(lowest..).take_while(|(id, expected)| *id == expected).count() as i32
}
