//! `tailrace replay`: loading a table's topic again, to repair a target or to build a new one.
//!
//! A replay has two phases, which `runner` goes through under a lease on the target.
//!
//! 1. It brings the target to a stored position.
//!    - A target that exists is never wound back, because its readers would see old values. `repair` stages the
//!      events that the target has already loaded, and one transaction makes the target agree with them.
//!    - A target that does not exist only gets a first state, from `rebuild`.
//! 2. It loads from that position to the end of the topic, with the same task that a sink runs.

mod job;
mod lineage;
mod offsets;
mod range;
mod rebuild;
mod repair;
mod runner;
mod staging;
mod tenants;
mod topic;

pub use self::{
    job::NewTarget,
    repair::Repaired,
    runner::{Replay, Replayed},
    topic::Origin,
};
use crate::{model::Error, service::status::SnapshotProgress};

/// Progress is counted in offsets. Transaction markers have offsets too, so it slightly overstates the events.
fn progress(done: i64, all: i64) -> SnapshotProgress {
    SnapshotProgress { rows: done.max(0) as u64, estimate: all.max(done).max(0) as u64 }
}

fn interrupted() -> Error {
    Error::process("the replay was interrupted. Run it again to finish it")
}
