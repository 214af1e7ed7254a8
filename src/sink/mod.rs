//! The sink, which loads the events in Kafka into a target database.
//!
//! # The path of one record
//!
//! 1. `supervisor` reads the table states from the target and claims this process's tables. `launcher` starts a task
//!    for each table, or for each group of tables.
//! 2. `consumer` fetches the record on the one thread that serves all tables, and offers it to its table's buffer.
//! 3. `buffer` decodes the record and adds it to the current batch. A record of a later epoch, or of a commit beyond
//!    the `cut`, is held back.
//!    If many databases share the table, one database's records are `set_aside` instead, and the others go on.
//! 4. `table::task` spills the batch to the target if memory is short. When `flushes` says so, it waits until the
//!    buffer has reached the cut.
//! 5. `table::loader` commits the rows together with their offsets in one transaction of the target. Its header gives
//!    the argument for why each event is loaded exactly once.
//! 6. [`crate::targets`] turns that commit into uploads and a MERGE. No module here writes SQL.
//! 7. `progress` records up to when the table is complete.
//!
//! # Recovery
//!
//! The sink keeps nothing on disk, and the offsets stored in the target are the only ones it trusts. Whenever the
//! outcome of a load is unknown, its tables read their stored offsets again, and resume from them. If Kafka or the whole
//! target fails, the sink does that for all tables, with a new consumer. An ordinary start takes the same path.

mod adoption;
pub mod assignment;
pub mod binding;
mod buffer;
mod constraints;
mod consumer;
mod context;
pub mod control_events;
mod cut;
mod dead_letters;
pub mod drift;
pub mod erasures;
#[cfg(test)]
mod fixtures;
mod flushes;
mod grouping;
pub mod groups;
mod held;
mod launcher;
mod memory;
pub mod new_target;
mod progress;
pub mod renaming;
pub mod replay;
mod replay_lease;
pub mod schema_change;
mod set_aside;
mod stopped;
mod supervisor;
mod table;
pub mod write_mode;

pub use supervisor::{AtStop, run};
