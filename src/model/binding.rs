//! Bindings: which database a pipeline's source reads, and which one each sink writes.
//!
//! A database's name proves little, since a staging server has the same names. So each service records the identity of
//! its database in the commands topic. It refuses to work on a different one until an operator runs `rebind`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Engine, Error, Result, tenant::ALL_DATABASES};

/// The source's service name. See [`sink_service`] for a sink's.
pub const SOURCE: &str = "source";

/// Ties a service to a database. The default value stands for a checkpoint from a release that had no bindings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub service: String,
    #[serde(rename = "place")]
    pub identity: DatabaseIdentity,
    /// When this database was chosen. The binding with the highest value is the current one. `rebind` raises it, and a
    /// move of the same database to a new address does not.
    pub since_ms: i64,
}

/// A database's address, and what the server reports that tells it from others of the same name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatabaseIdentity {
    pub engine: Engine,
    /// A host with its port or instance, or a Snowflake account. Empty if it was never recorded.
    pub address: String,
    pub database: String,
    /// The server's own name. `None` for an availability group, whose replicas answer at the same address in turn.
    pub server: Option<String>,
    /// The GUID of the recovery fork, if the login can see it. A failover, a move or a rename keeps it, and a restore
    /// changes it.
    pub fork: Option<String>,
    /// The readable secondary in use. A restart and `verify` look for the same replica, since another may lag behind
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

/// Whether the database in the pipeline file is the one that the service is bound to.
pub enum Verdict {
    /// It is the bound database. The binding has the current address and fork.
    Own(Binding),
    /// It is a different database.
    Foreign {
        /// The binding that `rebind` would record, to accept this database.
        rebound: Binding,
        refusal: Error,
    },
}

/// The name under which one of `databases` is bound.
pub fn tenant_service(database: &str) -> String {
    format!("{SOURCE} {database}")
}

pub fn sink_service(sink: &str) -> String {
    format!("sink {sink}")
}

impl DatabaseIdentity {
    /// Whether `now` is the same database at the same address. A new fork alone is a restore, and a new server name
    /// alone is a renamed host. If both have changed, the address leads to another server, as a tunnel's can.
    pub fn is_still_at(&self, now: &DatabaseIdentity) -> bool {
        let is_other_server = self.server.as_ref().zip(now.server.as_ref()).is_some_and(|(then, now)| then != now);
        (self.engine, &self.address, &self.database) == (now.engine, &now.address, &now.database)
            && !(is_other_server && self.shares_fork(now) == Some(false))
    }

    /// `None` unless both forks are known.
    pub fn shares_fork(&self, other: &DatabaseIdentity) -> Option<bool> {
        Some(self.fork.as_ref()? == other.fork.as_ref()?)
    }

    /// Describes both databases for a message, and adds the servers' names if the descriptions would be equal.
    pub fn contrast(&self, other: &DatabaseIdentity) -> [String; 2] {
        let look_the_same = self.to_string() == other.to_string();
        [self, other].map(|identity| match identity.server.as_ref().filter(|_| look_the_same) {
            Some(server) => format!("{identity} (the server {server})"),
            None => identity.to_string(),
        })
    }
}

impl fmt::Display for DatabaseIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the database {}", self.database)?;
        if self.address.is_empty() {
            return Ok(());
        }
        write!(f, " {} {}", self.engine.address_prefix(), self.address)
    }
}

impl Binding {
    /// The binding of a source with `databases`, given the `recorded` one. It names no database, since each has a
    /// binding of its own.
    pub fn of_many_databases(recorded: Option<Binding>) -> Binding {
        let identity = DatabaseIdentity { database: ALL_DATABASES.to_owned(), ..DatabaseIdentity::default() };
        let since_ms = recorded.map_or(0, |recorded| recorded.since_ms + i64::from(recorded.identity != identity));
        Binding { service: SOURCE.to_owned(), identity, since_ms }
    }

    /// The verdict for `found`, which is not the bound database. The binding offered to `rebind` gets a later
    /// `since_ms` than this one, even if the machine's clock is behind.
    pub fn refuse(&self, found: Binding, refusal: String) -> Verdict {
        let rebound = Binding { since_ms: found.since_ms.max(self.since_ms + 1), ..found };
        Verdict::Foreign { rebound, refusal: Error::process(refusal) }
    }
}

impl Verdict {
    pub fn require(self) -> Result<Binding> {
        match self {
            Verdict::Own(binding) => Ok(binding),
            Verdict::Foreign { refusal, .. } => Err(refusal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_counts_as_another_database_only_when_both_the_server_and_the_fork_have_changed() {
        let identity = |server: Option<&str>, fork: Option<&str>| DatabaseIdentity {
            server: server.map(str::to_owned),
            fork: fork.map(str::to_owned),
            ..DatabaseIdentity::default()
        };
        let bound = identity(Some("one"), Some("a"));
        let (restored, renamed_host, forced_failover, fork_unseen) =
            ((Some("one"), Some("b")), (Some("two"), Some("a")), (None, Some("b")), (Some("two"), None));
        for (server, fork) in [restored, renamed_host, forced_failover, fork_unseen] {
            assert!(bound.is_still_at(&identity(server, fork)), "{server:?} {fork:?}");
        }
        assert!(!bound.is_still_at(&identity(Some("two"), Some("b"))));
    }
}
