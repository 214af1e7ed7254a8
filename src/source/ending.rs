//! Ends a `--once` run at one commit for all CDC tables.
//!
//! A CDC table that has caught up goes on streaming, and says how far it is. When no other kind of table is left, the
//! supervisor reads the head one last time, and polls no more. So every table streams up to that same commit, and when
//! all are there, they end. If one of them has more to do after all, such as a reload, the polls resume.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

use super::poller::{Subscription, Subscriptions};
use crate::model::Lsn;

#[derive(Default)]
pub struct Ending {
    changed: Notify,
    is_over: AtomicBool,
}

impl Ending {
    /// Records the commit that a table has reached, or `None` if it has not caught up.
    pub fn note(&self, table: &Subscription, caught_up: Option<Lsn>) {
        if std::mem::replace(&mut table.state().caught_up, caught_up) != caught_up {
            self.changed.notify_one();
        }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// If every table that has not ended has caught up, the lowest commit that they have reached.
    pub fn lowest(&self, tables: &Subscriptions) -> Option<Lsn> {
        let tables = tables.all();
        let running = tables.iter().map(|table| table.state()).filter(|state| !state.has_ended);
        // This is called whenever any table catches up, so it stops at the first that has not.
        running.map(|state| state.caught_up).collect::<Option<Vec<_>>>()?.into_iter().min()
    }

    /// Lets the tables end.
    pub fn release(&self, tables: &Subscriptions) {
        self.is_over.store(true, Ordering::Release);
        tables.all().iter().for_each(|table| table.wake());
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Acquire)
    }
}
