//! What a session's statements see, and when their changes take effect.

use super::Session;
use crate::error::{Result, error, fail, unsupported};
use crate::query::env::{Env, Globals, Isolation};
use crate::store::database::{Database, Secondary};
use crate::store::{lock, locks, locks::Claim, transaction::Transaction};
use crate::tds::response::{Response, TransactionEvent};
use std::{rc::Rc, sync::Arc, time::Instant};

impl Session {
    pub(super) fn write_to(&self, database: &Arc<Database>) -> Option<usize> {
        self.writes.iter().position(|write| Arc::ptr_eq(&write.database, database))
    }

    fn on_secondary(&self) -> bool {
        let secondary = self.database.settings().secondary;
        self.globals.replica.is_some()
            || secondary == Secondary::Always
            || (secondary == Secondary::ForReadIntent && self.read_intent)
    }

    pub(super) fn env(&self) -> Result<Rc<Env>> {
        let (cdc, catalog) = match (self.write_to(&self.database), &self.snapshot, self.globals.replica) {
            (Some(at), ..) => (self.database.current_cdc(), self.writes[at].catalog.clone()),
            (None, Some((id, catalog, cdc)), _) if *id == self.database.id => (cdc.clone(), catalog.clone()),
            (.., Some(number)) => lock(&self.database.replicas).state(&self.database, number).ok_or_else(|| {
                error(3948, "The transaction was terminated because of the availability replica config/state change.")
            })?,
            // In this order, so that nothing captured is newer than the tables.
            _ => (self.database.current_cdc(), self.database.catalog()),
        };
        Ok(Rc::new(Env {
            server: self.server.clone(),
            database: self.database.clone(),
            who: self.database.identity(&self.globals.login, &catalog)?,
            globals: Globals {
                lock_timeout: self.options.lock_timeout,
                isolation: self.options.isolation,
                ..self.globals.clone()
            },
            on_secondary: self.on_secondary(),
            utc_now: self.database.utc_now(),
            default_collation: catalog.collation,
            directory: Default::default(),
            temporary: self.temporary_tables(),
            catalog,
            cdc,
        }))
    }

    /// For a statement that touches data, which is what fixes a SNAPSHOT transaction's view.
    pub(super) fn env_for_reading(&mut self, response: &mut Response) -> Result<Rc<Env>> {
        self.begin_implicitly(response);
        let env = self.env()?;
        let is_snapshot = self.options.isolation == Isolation::Snapshot;
        if is_snapshot && !env.catalog.snapshot_isolation && !env.on_secondary {
            fail!(
                3952,
                "Snapshot isolation transaction failed accessing database '{}' because snapshot isolation is not allowed in this database.",
                self.database.name
            );
        }
        if is_snapshot && self.globals.transaction_count > 0 {
            self.snapshot.get_or_insert_with(|| (self.database.id, env.catalog.clone(), env.cdc.detached().into()));
        }
        Ok(env)
    }

    /// Runs one statement's changes to definitions, all or nothing.
    pub(super) fn write<T>(
        &mut self,
        response: &mut Response,
        change: impl FnOnce(&Rc<Env>, &mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.write_in(&self.database.clone(), Claim::Definitions, response, change)
    }

    /// As `write`, of anything, in the current database or in the session's tempdb.
    pub(super) fn write_in<T>(
        &mut self,
        database: &Arc<Database>,
        claim: Claim,
        response: &mut Response,
        change: impl FnOnce(&Rc<Env>, &mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.begin_implicitly(response);
        self.check_committable()?;
        if self.on_secondary() && Arc::ptr_eq(database, &self.database) {
            self.database.refuse_write()?;
        }
        let (started, timeout) = (Instant::now(), u128::try_from(self.options.lock_timeout));
        let keep_waiting = || match timeout {
            Ok(timeout) if started.elapsed().as_millis() >= timeout => locks::blocked(),
            _ => response.check_attention(),
        };
        match self.write_to(database) {
            Some(at) => self.writes[at].resume(claim, keep_waiting)?,
            None => self.writes.push(Transaction::begin(database, claim, keep_waiting)?),
        }
        let (env, at) = (self.env(), self.write_to(database).unwrap_or_default());
        let transaction = &mut self.writes[at];
        let (catalog, records) = (transaction.catalog.clone(), transaction.records.len());
        let edits = transaction.edits.as_ref().map_or(0, Vec::len);
        let outcome = transaction.check_writable().and_then(|()| change(&env?, transaction));
        if outcome.is_err() {
            transaction.catalog = catalog.clone();
            transaction.records.truncate(records);
            transaction.edits.iter_mut().for_each(|made| made.truncate(edits));
        }
        if self.globals.transaction_count == 0 {
            self.writes.drain(..).for_each(Transaction::commit);
        } else {
            let defines = matches!(claim, Claim::Definitions);
            let defined = if defines { locks::changed_objects(&catalog, &transaction.catalog) } else { Vec::new() };
            transaction.hold_locks(self.globals.session_id, defined);
            transaction.step_aside();
        }
        outcome
    }

    fn check_committable(&self) -> Result<()> {
        if self.doomed {
            fail!(
                3930,
                "The current transaction cannot be committed and cannot support operations that write to the log file."
            );
        }
        Ok(())
    }

    fn begin_implicitly(&mut self, response: &mut Response) {
        if self.options.implicit_transactions && self.globals.transaction_count == 0 {
            self.begin(response);
        }
    }

    pub(super) fn begin(&mut self, response: &mut Response) {
        self.globals.transaction_count += 1;
        if self.globals.transaction_count == 1 {
            response.transaction(TransactionEvent::Begin);
        }
    }

    /// Only before the first change, so that a rollback to it has nothing to keep.
    pub(super) fn save(&mut self, name: &str) -> Result<()> {
        if self.globals.transaction_count == 0 {
            fail!(628, "Cannot issue SAVE TRANSACTION when there is no active transaction.");
        } else if !self.writes.is_empty() {
            return Err(unsupported("savepoints after a transaction's first change"));
        }
        self.savepoints.push(name.into());
        Ok(())
    }

    pub(super) fn commit(&mut self, response: &mut Response) -> Result<()> {
        self.check_committable()?;
        match self.globals.transaction_count {
            0 => fail!(3902, "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."),
            1 => {
                self.writes
                    .iter_mut()
                    .try_for_each(|write| write.resume(Claim::Nothing, || response.check_attention()))?;
                self.writes.drain(..).for_each(Transaction::commit);
                self.snapshot = None;
                self.savepoints.clear();
                self.release_visited();
                response.transaction(TransactionEvent::Commit);
            }
            _ => {}
        }
        self.globals.transaction_count -= 1;
        Ok(())
    }

    pub(super) fn roll_back(&mut self, response: &mut Response) {
        self.writes.clear();
        (self.snapshot, self.doomed) = (None, false);
        self.savepoints.clear();
        if std::mem::take(&mut self.globals.transaction_count) > 0 {
            self.release_visited();
            response.transaction(TransactionEvent::Rollback);
        }
    }
}
