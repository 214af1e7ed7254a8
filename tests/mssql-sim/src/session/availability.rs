//! Taking a database offline, and restoring it.

use super::Session;
use crate::error::{Result, error, fail};
use crate::store::{access::State, database::Database, lock, server::LAST_SYSTEM_DATABASE};
use crate::tds::response::Response;
use crate::types::Collation;
use std::{mem, sync::atomic::Ordering::SeqCst};

impl Session {
    /// Unless it evicts the other sessions, it waits for them without limit. Nobody else gets in meanwhile.
    pub(super) fn take_offline(&mut self, database: &Database, evict: bool, response: &mut Response) -> Result<()> {
        if database.id <= LAST_SYSTEM_DATABASE {
            fail!(5058, "Option 'OFFLINE' cannot be set in database '{}'.", database.name);
        } else if matches!(*lock(&database.state), State::Offline) {
            return Ok(());
        }
        *lock(&database.state) = State::Closing;
        let outcome = loop {
            match self.others_leave(database, evict, response) {
                Ok(false) => {}
                outcome => break outcome,
            }
        };
        *lock(&database.state) = if outcome.is_ok() { State::Offline } else { State::Online };
        outcome?;
        if self.database.id == database.id { self.enter("master", response) } else { Ok(()) }
    }

    /// As WITH NORECOVERY.
    pub(super) fn restore(&self, name: &str, file: &str, response: &mut Response) -> Result<()> {
        let server = &self.server;
        let backup = lock(&server.backups).get(file).cloned();
        let backup = backup.ok_or_else(|| error(3201, format!("Cannot open backup device '{file}'.")))?;
        let database = server.database(name).map_or_else(|| server.create_database(name, Collation::DEFAULT), Ok)?;
        if self.is_unused(&database, response)? {
            let before = mem::replace(&mut *lock(&database.state), State::Restoring(backup));
            // Somebody may have come in just before the door closed.
            if self.is_unused(&database, response).unwrap_or(false) {
                return Ok(());
            }
            *lock(&database.state) = before;
        }
        fail!(3101, "Exclusive access could not be obtained because the database is in use.")
    }

    pub(super) fn recover(&self, name: &str, keep_cdc: bool) -> Result<()> {
        let database = self.find_database(name)?;
        let State::Restoring(backup) = lock(&database.state).clone() else {
            fail!(3153, "The database is already fully recovered.")
        };
        database.restore(&backup, keep_cdc || backup.database == database.name);
        database.single_user.store(0, SeqCst);
        *lock(&database.state) = State::Online;
        Ok(())
    }
}
