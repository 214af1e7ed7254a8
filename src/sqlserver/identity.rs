//! Identifies the database behind a connection, so that a pipeline can tell whether it is still the one that it was
//! bound to.

use super::{Server, catalog::Database};
use crate::{
    config::{self, DEFAULT_PORT},
    model::{Engine, Result, binding::DatabaseIdentity},
};

/// The server's name, or NULL in an availability group, where any of the replicas may answer at the same address.
const SERVER_NAME: &str = "CASE WHEN CAST(SERVERPROPERTY('IsHadrEnabled') AS int) = 1 THEN NULL \
     ELSE CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)) END";

/// Asks the server for the database's identity. From then on, `server` rejects a new connection that reaches another
/// recovery fork.
pub async fn identify(server: &Server, keys: config::Connection, database: &Database) -> Result<DatabaseIdentity> {
    let fork_query = format!("SELECT ({})", database.fork());
    let row = server.row(format!("{fork_query}, {SERVER_NAME}").as_str()).await?;
    let fork: Option<String> = row.get(0)?;
    if let Some(fork) = &fork {
        server.require_fork(fork_query, fork.clone());
    }
    let (address, database) = (address(&keys), database.name.clone());
    Ok(DatabaseIdentity {
        engine: Engine::SqlServer,
        address,
        database,
        server: row.get(1)?,
        fork,
        replica: server.replica(),
    })
}

/// From now on, `server` rejects a new connection that reaches a server of another name.
pub async fn pin_server(server: &Server) -> Result<()> {
    let query = format!("SELECT {SERVER_NAME}");
    if let Some(name) = server.row(query.as_str()).await?.get(0)? {
        server.require_fork(query, name);
    }
    Ok(())
}

/// Whether the settings name this database, judging only by address and database name. The server is not asked.
pub fn is_named_by(identity: &DatabaseIdentity, keys: &config::Connection) -> bool {
    identity.address == address(keys) && identity.database.to_lowercase() == keys.database.to_lowercase()
}

pub fn address(keys: &config::Connection) -> String {
    let address = match keys.instance.as_ref().filter(|_| keys.port.is_none()) {
        Some(instance) => format!("{}\\{instance}", keys.host),
        None => format!("{}:{}", keys.host, keys.port.unwrap_or(DEFAULT_PORT)),
    };
    address.to_lowercase()
}
