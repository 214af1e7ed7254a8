//! The database that a session is in: by its login, by USE, or for one call of a procedure with a three-part name.

use super::{Argument, Session};
use crate::error::{Result, error, fail, unsupported};
use crate::query::env::beyond_azure_database;
use crate::sql::ast::Name;
use crate::store::{database::Database, lock, server::Connection};
use crate::tds::response::Response;
use crate::types::Collation;
use std::{mem, sync::Arc};

impl Session {
    pub(super) fn find_database(&self, name: &str) -> Result<Arc<Database>> {
        self.server.database(name).ok_or_else(|| {
            error(911, format!("Database '{name}' does not exist. Make sure that the name is entered correctly."))
        })
    }

    fn is_in(&self, database: &str) -> bool {
        Collation::DEFAULT.same_name(database, &self.database.name)
    }

    fn edit_connection(&self, edit: impl FnOnce(&mut Connection)) {
        lock(&self.server.connections).get_mut(&self.globals.session_id).map(edit);
    }

    /// In one step with the check, so that whoever closes the database either keeps the session out or finds it there.
    fn gain_entry(&self, name: &str, enter: impl FnOnce(&mut Connection, i32)) -> Result<Arc<Database>> {
        let (database, own) = (self.find_database(name)?, self.globals.session_id);
        let mut connections = lock(&self.server.connections);
        database.admit(&self.globals.login, own, &connections)?;
        connections.entry(own).and_modify(|connection| enter(connection, database.id));
        Ok(database)
    }

    pub(super) fn enter(&mut self, name: &str, response: &mut Response) -> Result<()> {
        let database = self.gain_entry(name, |connection, id| connection.database_id = id)?;
        response.database_changed(&self.database.name, &database.name, database.catalog().collation);
        self.globals.replica = if self.read_intent { lock(&database.replicas).route() } else { None };
        self.database = database;
        Ok(())
    }

    /// USE.
    pub(super) fn switch_to(&mut self, name: &str, response: &mut Response) -> Result<()> {
        if self.globals.on_azure && !self.is_in(name) {
            fail!(
                40508,
                "USE statement is not supported to switch between databases. Use a new connection to connect to a \
                 different database."
            );
        }
        self.enter(name, response)
    }

    /// Runs a procedure in the database that its name begins with. The client hears of no change of database.
    pub(super) fn visit(&mut self, procedure: &Name, arguments: Vec<Argument>, response: &mut Response) -> Result<i32> {
        let [name, local @ ..] = &procedure.0[..] else { fail!(2812, "Could not find stored procedure ''.") };
        let local = Name(local.to_vec());
        if self.globals.on_azure && (local.0.len() > 2 || !self.is_in(name)) {
            return Err(beyond_azure_database(procedure));
        } else if local.0.len() > 2 {
            return Err(unsupported("linked servers"));
        }
        self.statement_log.iter().for_each(|log| log.record_call(&local, &arguments));
        if self.is_in(name) {
            return self.execute(&local, arguments, response);
        }
        let database = self.gain_entry(name, |connection, id| {
            connection.callers.push(mem::replace(&mut connection.database_id, id));
        })?;
        let (visited, home) = (database.id, mem::replace(&mut self.database, database));
        // Only a login is routed to a secondary, and only by the database that it names.
        let routing = (mem::take(&mut self.read_intent), self.globals.replica.take());
        let outcome = self.execute(&local, arguments, response);
        (self.read_intent, self.globals.replica) = routing;
        self.database = home;
        self.edit_connection(|connection| {
            connection.callers.pop();
            connection.database_id = self.database.id;
            if self.globals.transaction_count > 0 && !connection.visited.contains(&visited) {
                connection.visited.push(visited);
            }
        });
        outcome
    }

    /// At the end of a transaction.
    pub(super) fn release_visited(&self) {
        self.edit_connection(|connection| connection.visited.clear());
    }
}
