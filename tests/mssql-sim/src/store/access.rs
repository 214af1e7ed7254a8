//! Whether a database is open, and to whom.

use super::database::{Backup, Database};
use super::server::{ADMINISTRATOR, Connection, MASTER_ID, Server};
use super::{catalog::Catalog, lock, security::Identity};
use crate::error::{Result, fail};
use std::collections::BTreeMap;
use std::sync::{Arc, atomic::Ordering::SeqCst};

#[derive(Clone)]
pub enum State {
    Online,
    /// SET OFFLINE waits for the sessions in it to leave.
    Closing,
    Offline,
    /// With what recovery will bring online.
    Restoring(Arc<Backup>),
}

impl State {
    /// `state` and `state_desc` of sys.databases.
    pub fn described(&self) -> (u8, &'static str) {
        match self {
            Self::Online | Self::Closing => (0, "ONLINE"),
            Self::Restoring(_) => (1, "RESTORING"),
            Self::Offline => (6, "OFFLINE"),
        }
    }
}

impl Database {
    pub fn check_online(&self) -> Result<()> {
        let name = &self.name;
        match *lock(&self.state) {
            State::Online => Ok(()),
            State::Closing => fail!(952, "Database '{name}' is in transition. Try the statement later."),
            State::Offline => fail!(942, "Database '{name}' cannot be opened because it is offline."),
            State::Restoring(_) => fail!(927, "Database '{name}' cannot be opened. It is in the middle of a restore."),
        }
    }

    pub fn check_alterable(&self) -> Result<()> {
        match *lock(&self.state) {
            State::Online | State::Offline => Ok(()),
            State::Closing => {
                fail!(5061, "ALTER DATABASE failed because a lock could not be placed on database '{}'.", self.name)
            }
            State::Restoring(_) => {
                fail!(5052, "ALTER DATABASE is not permitted while a database is in the Restoring state.")
            }
        }
    }

    /// A login that has no user in master is its guest.
    pub fn identity(&self, login: &str, catalog: &Catalog) -> Result<Identity> {
        let identity = match login {
            ADMINISTRATOR => Some(Identity::owner()),
            _ => catalog.security.identity(login).or_else(|| (self.id == MASTER_ID).then(Identity::guest)),
        };
        match identity.filter(|who| catalog.security.allows(who, "CONNECT", None, None)) {
            Some(identity) => Ok(identity),
            None => fail!(
                916,
                "The server principal \"{login}\" is not able to access the database \"{}\" under the current \
                 security context.",
                self.name
            ),
        }
    }

    /// Whether a session may come in now.
    pub fn admit(&self, login: &str, session_id: i32, connections: &BTreeMap<i32, Connection>) -> Result<()> {
        self.check_online()?;
        self.identity(login, &self.catalog())?;
        // The place is kept for the session that asked for SINGLE_USER, while it lasts.
        let reserved = self.single_user.load(SeqCst);
        let is_taken = || connections.iter().any(|(id, other)| *id != session_id && other.holds(self.id));
        if reserved != 0 && reserved != session_id && (connections.contains_key(&reserved) || is_taken()) {
            fail!(924, "Database '{}' is already open and can only have one user at a time.", self.name);
        }
        Ok(())
    }
}

impl Server {
    /// Tests share a server, so it is Azure's only to the users of a database that has that edition. The
    /// administrator, who arranges every test, is exempt.
    pub fn is_azure_to(&self, login: &str) -> bool {
        let has_user = |it: &Arc<Database>| it.catalog().security.identity(login).is_some();
        login != ADMINISTRATOR
            && lock(&self.databases).values().any(|it| it.settings().variant.is_azure && has_user(it))
    }
}
