//! Statements that wait for other sessions' locks, and application locks.

use super::{Argument, Session, pause, procedures::parameters};
use crate::error::{Result, fail, unsupported};
use crate::sql::ast::Name;
use crate::store::lock;
use crate::store::locks::{LOCK_TIMEOUT, Locks, blocked};
use crate::tds::response::Response;
use std::time::{Duration, Instant};

const LOOK_AGAIN: Duration = Duration::from_millis(10);

impl Session {
    /// Repeats `read` while it meets a lock, up to LOCK_TIMEOUT. It must have had no effect by then.
    pub(super) fn patiently<T>(
        &mut self,
        response: &mut Response,
        mut read: impl FnMut(&mut Self, &mut Response) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            self.globals.locks = self.locks_in_the_way();
            let outcome = read(self, response);
            let had_locks = !std::mem::take(&mut self.globals.locks).0.is_empty();
            let may_wait =
                u128::try_from(self.options.lock_timeout).map_or(true, |ms| started.elapsed().as_millis() < ms);
            match outcome {
                Err(error) if error.number == LOCK_TIMEOUT && had_locks && may_wait => pause(LOOK_AGAIN, response)?,
                outcome => return outcome,
            }
        }
    }

    /// A writer waits for none, since their holder may need its turn as the writer to commit.
    fn locks_in_the_way(&self) -> Locks {
        let is_writer = self.write_to(&self.database).is_some();
        let held = lock(&self.database.locks);
        Locks(held.iter().filter(|held| !is_writer && held.session_id != self.globals.session_id).cloned().collect())
    }

    /// Calls a procedure, and returns its status.
    pub(super) fn execute(
        &mut self,
        procedure: &Name,
        arguments: Vec<Argument>,
        response: &mut Response,
    ) -> Result<i32> {
        match procedure.last() {
            _ if procedure.part(2).is_some() => return self.visit(procedure, arguments, response),
            "sp_getapplock" => return self.take_application_lock(arguments),
            "sp_releaseapplock" => return self.release_application_lock(arguments),
            "reads" if procedure.schema() == "sim" => return self.send_reads(response).map(|()| 0),
            // It names each captured table.
            "sp_cdc_help_change_data_capture" if arguments.is_empty() => self.patiently(response, |session, _| {
                let cdc = session.database.cdc();
                if session.globals.locks.defined().any(|table| cdc.captures(table)) { blocked() } else { Ok(()) }
            })?,
            "sp_describe_first_result_set" => {
                return self.patiently(response, |session, response| {
                    session.call(procedure, arguments.clone(), response).map(|()| 0)
                });
            }
            _ => {}
        }
        self.call(procedure, arguments, response).map(|()| 0)
    }

    fn release_application_lock(&mut self, arguments: Vec<Argument>) -> Result<i32> {
        let [resource, owner] = parameters(["@Resource", "@LockOwner"], arguments)?;
        let (key, mut held) = ((self.database.id, resource.required()?), lock(&self.server.application_locks));
        if owner.text()?.as_deref() != Some("Session") || held.get(&key) != Some(&self.globals.session_id) {
            fail!(1223, "Cannot release the application lock because it is not currently held.");
        }
        held.remove(&key);
        Ok(0)
    }

    fn take_application_lock(&mut self, arguments: Vec<Argument>) -> Result<i32> {
        let [resource, mode, owner, timeout] =
            parameters(["@Resource", "@LockMode", "@LockOwner", "@LockTimeout"], arguments)?;
        if mode.required()? != "Exclusive"
            || owner.text()?.as_deref() != Some("Session")
            || timeout.number()? != Some(0)
        {
            return Err(unsupported("application locks, but for a session's exclusive ones that do not wait"));
        }
        let (key, own) = ((self.database.id, resource.required()?), self.globals.session_id);
        Ok(if *lock(&self.server.application_locks).entry(key).or_insert(own) == own { 0 } else { -1 })
    }
}
