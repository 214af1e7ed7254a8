//! Reads CDC change rows.
//!
//! A read covers a *window*: the changes after a saved position, up to and including some commit. `window` picks those
//! rows, `query` builds the SELECT, and `row` decodes its result. [`probe`] finds out cheaply which tables have
//! anything to read.
//!
//! Changes come from the change table itself if the login may read it, and otherwise from
//! `cdc.fn_cdc_get_all_changes_*`. The table is preferred, because only the table has `__$command_id`, which gives the
//! true order within a transaction. The function offers only `__$seqval`, which can misorder the deletes and inserts of
//! an update to several keys.
//!
//! A window that cleanup has partly deleted can come back short with no error, so every read must be followed by the
//! check in [`consistency`](super::consistency).

pub mod probe;
mod query;
mod row;
pub mod transactions;
mod window;

pub use query::{ChangeQuery, CurrentRow};
pub use row::{AFTER_UPDATE, BEFORE_UPDATE, ChangeRow, DELETE, HEADER_CELLS, INSERT, INSIDE, OUTSIDE, Trailer, UNSURE};
pub use window::{position_in, reads_directly, window_end};
