//! Looks at what a target holds of one key, before it is erased.

use crate::{
    model::{Error, Result, erasure::KeyValue},
    targets::{session::Session, state::TableState, statements::erasure},
};

pub struct KeyRows {
    pub count: u64,
    /// The newest of them is flagged as deleted.
    pub is_deleted: bool,
}

impl dyn Session {
    pub async fn rows_of_key(&mut self, state: &TableState, key: &[KeyValue]) -> Result<KeyRows> {
        let lacks_key = || Error::table(format!("{} lacks a column of the key", state.target));
        let cells = self.execute(&erasure::survey(self.sql(), state, key).ok_or_else(lacks_key)?).await?.concat();
        let number = |index: usize| cells.get(index)?.as_ref()?.parse::<u64>().ok();
        let (count, flag) = number(0).zip(number(1)).ok_or_else(|| Error::retry("a count is unreadable"))?;
        Ok(KeyRows { count, is_deleted: flag == 1 })
    }
}
