//! The ways in which a table's read can end early. The table's task decides what follows each.

use crate::{
    model::{Code, Error},
    service::State,
};

/// Why a table stopped reading.
pub enum Interrupt {
    /// The table's description may be out of date. The task describes it again, and resumes from the checkpoint.
    Stale,
    /// Changes were lost before they could be read. The text says how.
    Gap(String),
    /// The table has been truncated, or Change Tracking was turned off and on. The task reloads the table.
    Truncated,
    /// A row cannot be published, and reading it again will not help.
    BadRow(Error),
    /// `--once` has caught up, but the copy lacks some rows, or a column's values.
    Degraded(Error),
    /// The table reads nothing for now, on purpose. The text says why, and begins with the table's name.
    OnHold(State, String),
    Failed(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        // The statement was closed to free its locks, as for a slow Kafka. The table resumes from its checkpoint.
        if error.code == Some(Code::NoRowMemory) { Interrupt::Stale } else { Interrupt::Failed(error) }
    }
}
