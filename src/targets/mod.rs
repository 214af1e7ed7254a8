//! What the sink writes to: target tables, and the state that is kept beside them.
//!
//! The sink collects events in a `batch`, adds batches to a table's `changes`, and asks the `pool` to `commit` them.
//! The `commit_queue` decides which commits share a `transaction`. `operations` carries that out with the SQL from
//! `statements`, and stores each table's new `state` in the same transaction. All of that is shared, and none of it
//! asks which server it is talking to.
//!
//! Each target is one folder, with one line in `registry`. It provides:
//!
//! | What | Defined in | Says |
//! |---|---|---|
//! | a `TargetSpec` | `spec` | its types, names, keywords and capabilities, as data |
//! | a `Dialect` | `statements::dialect` | where its SQL differs from the standard |
//! | a `Session` | `session` | how to run statements, read the catalog, load batches and run transactions |
//! | a `Target` and a `Connector` | `target` | how to get from the pipeline file to a session |

pub mod alteration;
pub mod batch;
mod changes;
mod coalesced;
pub mod commit;
mod commit_queue;
mod committing;
pub mod constraints;
pub mod key_graph;
pub mod key_sample;
pub mod names;
mod operations;
mod pool;
mod progress;
mod queues;
pub mod reading;
mod registry;
mod route;
mod sentinel_sampling;
mod session;
mod spec;
pub mod state;
pub mod statements;
mod target;
mod transaction;

pub mod snowflake;
mod sqlserver;

pub use self::{
    commit_queue::ExpectedCommit,
    pool::{Lease, SessionPool},
    progress::{CompleteThrough, ProgressRow},
    queues::Inspection,
    registry::{identify, probes, spec},
    session::{Connection, PolicyCheck, Session},
    spec::TargetSpec,
};
