//! What the sink and the commands do with a session, written once for all targets.
//!
//! Each file adds methods to `dyn Session`, which callers reach through a `Lease`. They use only the session's traits
//! and the shared statements. A file calls only the files that come before it in this list:
//!
//! | File | Does |
//! |---|---|
//! | `state_table` | reads states, and confirms commits by them |
//! | `placement` | inserts states, and spreads them over the state tables |
//! | `fencing` | claims, interrupts and deletes states |
//! | `tables` | creates, describes and drops target tables and work tables |
//! | `hooks` | runs `pre_sql` and `post_sql`, inside a transaction and around it |
//! | `sentinel_checks` | tells whether a table or its state has been restored from an older copy |
//! | `sending` | sends a table's batches to the session |
//! | `load_steps` | turns a table's changes into the steps of a transaction |
//! | `load` | commits the loads of one or more tables |
//! | `replay` | stages and applies the events of a replay |
//! | `adoption` | takes over an existing table |

mod adoption;
mod erasing;
mod fencing;
mod hooks;
mod load;
mod load_steps;
mod placement;
mod replay;
mod sending;
mod sentinel_checks;
mod state_table;
mod tables;

pub(super) use self::state_table::not_in_effect;
