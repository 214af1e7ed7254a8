//! A table's name, and the forms that it takes in stored keys and in messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    hash::fingerprint,
    identifier::{in_brackets, quote_if_needed},
};

/// A schema and a table, in the exact case of the server's catalog, and without quotes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    /// `[schema].[name]`: an unambiguous form, used as the Kafka key of the table's checkpoint. It must not change.
    pub fn key(&self) -> String {
        format!("{}.{}", in_brackets(&self.schema), in_brackets(&self.name))
    }

    /// The pattern that selects every table of this table's schema.
    pub fn whole_schema(&self) -> String {
        format!("{}.*", quote_if_needed(&self.schema))
    }

    /// A hash of the name, as eight hex digits. It keeps derived names distinct where two tables differ only in case,
    /// or in characters that a topic or a target does not allow.
    pub fn suffix(&self) -> String {
        fingerprint(&self.key())
    }

    /// The command that reloads the table, worded as the end of a sentence in an error message.
    pub fn reload_remedy(&self) -> String {
        format!("run `tailrace snapshot {}`", self.argument())
    }

    /// [`TableName::reload_remedy`] as a sentence of its own.
    pub fn reload_advice(&self) -> String {
        format!("To reload the table, {}", self.reload_remedy())
    }

    /// The name as one shell argument, for the commands that messages suggest.
    pub fn argument(&self) -> String {
        shell_argument(self.to_string())
    }
}

pub(super) fn shell_argument(text: String) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "._".contains(c)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Parses back as a [`Pattern`](super::Pattern) for exactly this table.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote_if_needed(&self.schema), quote_if_needed(&self.name))
    }
}
