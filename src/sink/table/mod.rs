//! Loading one table, or one group of tables.
//!
//! `task` is the loop, and the place to start reading. `recovery` starts it, and decides what follows a failure. Each
//! table is a `member` with a `loader`, which holds its state and commits its batches. The other modules do one step
//! each:
//!
//! | When | Modules |
//! |---|---|
//! | Before consuming | `withheld`, `continuity`, `restore`, `erasing`, `target`, `commit_times` |
//! | At a flush | `flush`, and `loader` with `routing`, `retry` and `screening` |
//! | At a control event | `epoch`, and `alter` if the schema changes |
//! | With many databases | `tenants` for their cuts, and `tenant_reloads` for their control events |
//! | After a stop | `reload` |

mod alter;
mod commit_times;
mod continuity;
mod epoch;
mod erasing;
mod flush;
mod loader;
mod member;
mod recovery;
mod reload;
pub mod restore;
mod retry;
mod routing;
mod screening;
mod target;
mod task;
mod tenant_reloads;
mod tenants;
mod withheld;

pub use recovery::run;

use crate::{model::Error, service::Run};

/// How a table's task has ended. A failure that calls for a recovery of the whole sink is an `Err` instead.
pub enum Ended {
    Done,
    /// The table cannot go on, but the others can.
    Stopped(Error),
    /// A DDL rule says STOP, so the whole sink must end.
    StopsAll(Error),
}

impl Ended {
    /// The error that the exit code must show. Without `--once` a stopped table is not one: the sink reported it
    /// when it stopped, and kept running.
    pub fn error(self, run: &Run) -> Option<Error> {
        match self {
            Ended::StopsAll(error) => Some(error),
            Ended::Stopped(error) if run.once => Some(error),
            _ => None,
        }
    }
}
