//! Rows that a table's `error_allowance` has let the source or a sink leave out, and that are still wrong in the copy.
//!
//! The source keeps its list in the checkpoint, and a sink in the table's state, so a list changes in the same
//! transaction as the events. A row leaves it with its key's next event, or with a snapshot that no longer finds it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Error, Kind, StreamName, TableName};

/// The list is stored with every batch, so it cannot grow to any size.
const MOST_ROWS: u64 = 1000;
const ROWS_NAMED: usize = 5;
const LONGEST_CAUSE: usize = 300;

/// Why a row cannot be written. `problem` completes "the row ...", and `remedy` is an alternative to correcting it.
#[derive(Clone, Debug)]
pub struct Fault {
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectedRow {
    /// A hash of the whole key.
    pub id: u64,
    /// The key for people to read, such as `Id = 7`.
    pub key: String,
    pub cause: String,
    /// Where in the stream the row was last rejected.
    pub seq: i64,
    /// In a sink's table that many databases share, the row's database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
}

/// What has become of one change to a row.
pub enum Outcome {
    Rejected(RejectedRow),
    /// The row with this id has been written.
    Written(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RejectedRows(Vec<RejectedRow>);

/// How many rows a list may have under this `error_allowance`.
pub fn limit(allowance: u64) -> usize {
    allowance.min(MOST_ROWS) as usize
}

/// The end of the message with which a table stops at a row, given its `error_allowance`.
pub fn allowance_advice(allowance: u64) -> String {
    match allowance {
        0 => "The table's error_allowance could let it leave such rows out".to_owned(),
        MOST_ROWS.. => format!("{MOST_ROWS} rows are left out already, which is the most that error_allowance covers"),
        _ => format!("The table's error_allowance of {allowance} is used up"),
    }
}

impl RejectedRow {
    pub fn new(id: u64, key: String, cause: &str, seq: i64) -> RejectedRow {
        RejectedRow { id, key, cause: cause.chars().take(LONGEST_CAUSE).collect(), seq, database: None }
    }

    /// The key of the row's dead letter. `service` is the one that has left it out.
    pub fn label(&self, table: StreamName<'_>, service: &str) -> serde_json::Value {
        let database = table.database.or(self.database.as_deref());
        json!({"table": table.table.to_string(), "database": database, "row": self.key, "reason": self.cause, "by": service})
    }
}

impl RejectedRows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self) -> &[RejectedRow] {
        &self.0
    }

    /// Applies the outcomes in order. Returns the rows that were rejected, unless they were listed for the same cause.
    pub fn apply(&mut self, outcomes: impl IntoIterator<Item = Outcome>) -> Vec<RejectedRow> {
        let mut new = Vec::new();
        for outcome in outcomes {
            let (Outcome::Written(id) | Outcome::Rejected(RejectedRow { id, .. })) = outcome;
            let listed = self.0.iter().position(|row| row.id == id).map(|index| self.0.remove(index));
            if let Outcome::Rejected(row) = outcome {
                new.extend(listed.is_none_or(|listed| listed.cause != row.cause).then(|| row.clone()));
                self.0.push(row);
            }
        }
        new
    }

    /// Forgets the rows that a snapshot from `first_seq` on has not rejected again. With `database`, only its rows.
    pub fn sweep(&mut self, first_seq: i64, database: Option<&str>) {
        self.0.retain(|row| row.seq >= first_seq || database.is_some() && row.database.as_deref() != database);
    }

    /// Names the first few rows. The text is to follow the table's name. `None` if there are none.
    pub fn error(&self, table: &TableName) -> Option<Error> {
        let count = Some(self.0.len()).filter(|count| *count > 0)?;
        let mut text = match count {
            1 => "1 row is missing or out of date in the copy, and is in the dead letters".to_owned(),
            _ => format!("{count} rows are missing or out of date in the copy, and are in the dead letters"),
        };
        text.extend(self.0.iter().take(ROWS_NAMED).map(|row| format!("\n  {}: {}", row.key, row.cause)));
        text.extend((count > ROWS_NAMED).then(|| format!("\n  and {} more", count - ROWS_NAMED)));
        text += "\n  A row arrives once it is corrected in the source. If you remove the cause instead, run";
        Some(Error::new(Kind::Differs, format!("{text} `tailrace verify --repair {}`", table.argument())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_listed_from_its_rejection_until_it_is_written_or_swept() {
        let rejected = |id, seq| Outcome::Rejected(RejectedRow::new(id, format!("id = {id}"), "too large", seq));
        let ids = |rows: &[RejectedRow]| rows.iter().map(|row| row.id).collect::<Vec<_>>();
        let mut list = RejectedRows::default();
        assert_eq!(ids(&list.apply([rejected(1, 1), rejected(2, 2), Outcome::Written(1), rejected(3, 4)])), [1, 2, 3]);
        assert_eq!(ids(list.rows()), [2, 3]);
        assert_eq!(list.apply([rejected(2, 9)]), []);
        list.sweep(5, Some("other"));
        assert_eq!(ids(list.rows()), [3, 2]);
        list.sweep(5, None);
        assert_eq!(ids(list.rows()), [2]);
    }
}
