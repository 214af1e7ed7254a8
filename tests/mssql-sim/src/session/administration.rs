//! Statements about logins and whole databases.

use super::{Argument, Session, pause, procedures::parameters};
use crate::error::{Result, error, fail};
use crate::sql::ast::{Administration, DatabaseOption, TrackingOption};
use crate::store::{
    access::State,
    database::Database,
    lock,
    locks::Claim,
    server::{LAST_SYSTEM_DATABASE, TextLimit},
    tracking::Cleanup,
    transaction::Transaction,
};
use crate::tds::response::Response;
use crate::types::{Collation, INT};
use std::sync::{Arc, atomic::Ordering::SeqCst};
use std::time::Duration;

impl Session {
    pub(super) fn require_sysadmin(&mut self) -> Result<()> {
        if !self.env()?.is_sysadmin() {
            fail!(15247, "User does not have permission to perform this action.");
        }
        Ok(())
    }

    /// sp_configure, which takes any unique part of an option's name.
    pub(super) fn configure_server(&mut self, arguments: Vec<Argument>) -> Result<()> {
        self.require_sysadmin()?;
        let [name, value] = parameters(["@configname", "@configvalue"], arguments)?;
        let name = name.required()?;
        if !TextLimit::NAME.contains(&name) {
            fail!(15123, "The configuration option '{name}' does not exist, or it may be an advanced option.");
        }
        lock(&self.server.text_limit).configured = value.given()?.value(INT)?.int() as i32;
        Ok(())
    }

    pub(super) fn administer(&mut self, administration: &Administration, response: &mut Response) -> Result<()> {
        let is_own = |name: &String| Collation::DEFAULT.same_name(name, &self.database.name);
        match administration {
            Administration::AlterDatabase(name, _) if name.as_ref().is_none_or(is_own) => {
                self.env()?.require_owner()?
            }
            _ => self.require_sysadmin()?,
        }
        let server = self.server.clone();
        match administration {
            Administration::SetLogin { name, password, create } => {
                let mut passwords = lock(&server.passwords);
                match (passwords.contains_key(&name.to_lowercase()), create) {
                    (true, true) => fail!(15025, "The server principal '{name}' already exists."),
                    (false, false) => fail!(
                        15151,
                        "Cannot alter the login '{name}', because it does not exist or you do not have permission."
                    ),
                    _ => drop(passwords.insert(name.to_lowercase(), password.clone())),
                }
            }
            Administration::DropLogin(name) => {
                let missing = || {
                    error(
                        15151,
                        format!(
                            "Cannot drop the login '{name}', because it does not exist or you do not have permission."
                        ),
                    )
                };
                lock(&server.passwords).remove(&name.to_lowercase()).ok_or_else(missing)?;
            }
            _ if self.globals.transaction_count > 0 => {
                fail!(226, "This statement is not allowed within multi-statement transaction.")
            }
            Administration::Reconfigure => {
                let mut limit = lock(&server.text_limit);
                limit.in_use = limit.configured;
            }
            Administration::Kill(id) => lock(&server.connections)
                .get(id)
                .ok_or_else(|| error(6106, format!("Process ID {id} is not an active process ID.")))?
                .kill(),
            Administration::CreateDatabase(name, collation) => {
                server.create_database(name, collation.as_deref().map_or(Ok(Collation::DEFAULT), Collation::named)?)?;
            }
            Administration::DropDatabase(name, if_exists) => match server.database(name) {
                Some(database) if database.id <= LAST_SYSTEM_DATABASE => {
                    fail!(3708, "Cannot drop the database '{name}' because it is a system database.")
                }
                Some(database) if self.is_unused(&database, response)? => server.drop_database(&database),
                Some(_) => fail!(3702, "Cannot drop database \"{name}\" because it is currently in use."),
                None if *if_exists => {}
                None => fail!(
                    3701,
                    "Cannot drop the database '{name}', because it does not exist or you do not have permission."
                ),
            },
            Administration::AlterDatabase(name, option) => {
                let database = name.as_ref().map_or(Ok(self.database.clone()), |name| self.find_database(name))?;
                self.alter_database(&database, option, response)?;
            }
            Administration::Backup { database, file } => {
                let database = self.find_database(database)?;
                database.check_online()?;
                lock(&server.backups).insert(file.clone(), database.backup().into());
            }
            Administration::Restore { database, file, keep_cdc, recover } => {
                self.restore(database, file, response)?;
                if *recover {
                    self.recover(database, *keep_cdc)?;
                }
            }
            Administration::Recover { database, keep_cdc } => self.recover(database, *keep_cdc)?,
        }
        Ok(())
    }

    /// Waits a little, since a client that has just hung up may not have been signed out yet.
    pub(super) fn others_leave(&self, database: &Database, evict: bool, response: &mut Response) -> Result<bool> {
        for _ in 0..if evict { 6000 } else { 200 } {
            {
                let connections = lock(&self.server.connections);
                let mut others = connections
                    .iter()
                    .filter(|(id, other)| **id != self.globals.session_id && other.holds(database.id))
                    .peekable();
                if others.peek().is_none() {
                    return Ok(true);
                }
                others.filter(|_| evict).for_each(|(_, other)| other.kill());
            }
            pause(Duration::from_millis(5), response)?;
        }
        Ok(false)
    }

    pub(super) fn is_unused(&self, database: &Database, response: &mut Response) -> Result<bool> {
        Ok(self.database.id != database.id && self.others_leave(database, false, response)?)
    }

    fn alter_database(
        &mut self,
        database: &Arc<Database>,
        option: &DatabaseOption,
        response: &mut Response,
    ) -> Result<()> {
        database.check_alterable()?;
        match *option {
            DatabaseOption::Offline { evict } => return self.take_offline(database, evict, response),
            DatabaseOption::Online => {
                *lock(&database.state) = State::Online;
                return Ok(());
            }
            _ => database.check_online()?,
        }
        if let DatabaseOption::Access { single_user, evict } = *option {
            database.single_user.store(if single_user { self.globals.session_id } else { 0 }, SeqCst);
            if single_user && !self.others_leave(database, evict, response)? {
                database.single_user.store(0, SeqCst);
                fail!(
                    5070,
                    "Database state cannot be changed while other users are using the database '{}'",
                    database.name
                );
            }
            return Ok(());
        }
        if let DatabaseOption::Rename(name) = option {
            if !self.is_unused(database, response)? {
                fail!(5030, "The database could not be exclusively locked to perform the operation.");
            }
            return self.server.rename_database(database, name);
        }
        let mut transaction = Transaction::begin(database, Claim::Definitions, || response.check_attention())?;
        let catalog = transaction.catalog_mut();
        match *option {
            DatabaseOption::CompatibilityLevel(level) => catalog.compatibility_level = level,
            DatabaseOption::ReadOnly(on) => catalog.read_only = on,
            DatabaseOption::SnapshotIsolation(on) => catalog.snapshot_isolation = on,
            DatabaseOption::ReadCommittedSnapshot(on) => catalog.read_committed_snapshot = on,
            DatabaseOption::ChangeTracking { on: Some(false), .. }
                if catalog.tables.values().any(|table| table.tracking.is_some()) =>
            {
                fail!(22115, "Change tracking is enabled for one or more tables in database '{}'.", database.name)
            }
            DatabaseOption::ChangeTracking { on: None, .. } if catalog.tracking_version.is_none() => {
                fail!(5089, "Change tracking is disabled for database '{}'.", database.name)
            }
            DatabaseOption::ChangeTracking { on, ref options } => {
                catalog.tracking_version = (on != Some(false)).then(|| catalog.tracking_version.unwrap_or(0));
                if on == Some(false) {
                    catalog.tracking_cleanup = Cleanup::default();
                }
                let cleanup = &mut catalog.tracking_cleanup;
                for option in options {
                    match *option {
                        TrackingOption::AutoCleanup(on) => cleanup.automatic = on,
                        TrackingOption::Retention(period, units) => (cleanup.period, cleanup.units) = (period, units),
                    }
                }
            }
            DatabaseOption::Offline { .. } | DatabaseOption::Online => {}
            DatabaseOption::Access { .. } | DatabaseOption::Rename(_) | DatabaseOption::Recovery => {}
        }
        transaction.commit();
        Ok(())
    }
}
