//! The record of one `tailrace erase`. It stays in the commands topic, so that no sink and no replay loads the row again.

use serde::{Deserialize, Serialize};

use super::SqlType;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    pub key: Vec<KeyValue>,
    /// The table's stream at the time. The row's events in it have a `seq` below `below`, and any with a higher one
    /// belong to a new row with the same key.
    pub stream: i64,
    pub below: i64,
    /// In any other stream, the events that were published before this time are the row's.
    pub at_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyValue {
    /// The name finds the column in a table that has been created again, and the id finds it after a rename.
    pub column: String,
    pub column_id: i32,
    #[serde(rename = "type")]
    pub sql_type: SqlType,
    /// In the form in which a batch stages it.
    pub value: String,
}

impl KeyValue {
    /// Finds its column among some, which `describe` gives the name and the id of.
    pub fn find<T>(&self, columns: impl Iterator<Item = T> + Clone, describe: impl Fn(&T) -> (&str, i32)) -> Option<T> {
        let by_name = columns.clone().find(|column| describe(column).0 == self.column);
        by_name.or_else(|| columns.into_iter().find(|column| describe(column).1 == self.column_id))
    }
}
