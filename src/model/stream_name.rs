//! The name of what one checkpoint follows.

use super::{Databases, TableName, identifier::in_brackets, table_name::shell_argument};

/// A table and, in a pipeline with `databases`, one of the databases that have it.
#[derive(Clone, Copy)]
pub struct StreamName<'a> {
    pub table: &'a TableName,
    pub database: Option<&'a str>,
}

impl<'a> From<&'a TableName> for StreamName<'a> {
    fn from(table: &'a TableName) -> Self {
        StreamName { table, database: None }
    }
}

impl StreamName<'_> {
    /// What the key of every tenant's checkpoint begins with.
    pub const TENANT_KEY: &'static str = "database ";

    /// The Kafka key of the checkpoint. It must not change.
    pub fn key(self) -> String {
        self.database.map(StreamName::key_prefix).unwrap_or_default() + &self.table.key()
    }

    /// What the keys of one database's checkpoints begin with.
    pub fn key_prefix(database: &str) -> String {
        format!("{}{}.", StreamName::TENANT_KEY, in_brackets(database))
    }

    /// As [`TableName::reload_remedy`], for this database alone.
    pub fn reload_remedy(self) -> String {
        format!("run `tailrace snapshot {}`", self.arguments())
    }

    /// The arguments that narrow a command to this table of this database.
    pub fn arguments(self) -> String {
        let option = self.database.map(|database| format!(" {}", StreamName::option(database)));
        self.table.argument() + &option.unwrap_or_default()
    }

    /// The option that narrows a command to one database.
    pub fn option(database: &str) -> String {
        format!("--database {}", shell_argument(Databases::only(database).to_string()))
    }
}
