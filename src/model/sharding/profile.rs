//! A profile: the summary of its pipeline file that a process publishes to the others.
//!
//! Profiles are stored in the commands topic, so settings and column names appear in them only as hashes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, Serializer};

use crate::model::{Pattern, TableName, exclusion, hash::fingerprint};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub service: String,
    /// A hash of the settings that apply to every table.
    pub settings: u32,
    pub entries: Vec<Entry>,
}

/// One entry of `[[tables]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(serialize_with = "as_text")]
    pub name: Pattern,
    /// A hash of the entry's settings, or `None` if the entry only names tables.
    pub settings: Option<u32>,
    /// Whether the entry also selects views and queries. A wildcard entry does so only if it sets a mode that can read
    /// them.
    #[serde(default)]
    pub takes_views: bool,
    #[serde(default, skip_serializing_if = "Withholding::is_none")]
    pub withholding: Withholding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<bool>,
}

/// What a file keeps out of Kafka. Each column is a hash of its lower-cased name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withholding {
    pub excluded: BTreeSet<u32>,
    pub hashed: BTreeSet<u32>,
    /// The `columns` setting, which leaves out every other column.
    pub only: Option<BTreeSet<u32>>,
    /// A hash of the `query`. Which columns a query leaves out is unknown, so only an equal query counts as equally
    /// strict.
    pub query: Option<u32>,
    pub has_filter: bool,
}

/// The settings with which one file would serve one table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableProfile {
    settings: Vec<u32>,
    pub takes_views: bool,
    pub withholding: Withholding,
}

fn as_text<S: Serializer>(pattern: &Pattern, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(pattern)
}

impl Profile {
    pub fn id(&self) -> String {
        fingerprint(&serde_json::to_string(self).expect("a profile is JSON"))
    }

    /// Combines the entries that match the table, as the pipeline file does. `None` if there are none, or they exclude
    /// it.
    pub fn table_profile(&self, table: &TableName) -> Option<TableProfile> {
        if exclusion::is_excluded(self.entries.iter().map(|entry| (&entry.name, entry.exclude)), table) {
            return None;
        }
        let mut entries = self.entries.iter().filter(|entry| entry.name.matches(table)).peekable();
        entries.peek()?;
        let mut table_profile = TableProfile { settings: vec![self.settings], ..TableProfile::default() };
        for entry in entries {
            table_profile.settings.extend(entry.settings);
            table_profile.takes_views |= entry.takes_views;
            let (sum, more) = (&mut table_profile.withholding, &entry.withholding);
            sum.excluded.extend(&more.excluded);
            sum.hashed.extend(&more.hashed);
            sum.only = more.only.clone().or(sum.only.take());
            sum.query = more.query.or(sum.query);
            sum.has_filter |= more.has_filter;
        }
        Some(table_profile)
    }

    pub fn withholds_nothing(&self) -> bool {
        self.entries.iter().all(|entry| entry.withholding.is_none())
    }
}

impl Withholding {
    fn is_none(&self) -> bool {
        *self == Withholding::default()
    }

    /// Whether this is at least as strict as `other`: it publishes no column that `other` withholds.
    pub fn covers(&self, other: &Withholding) -> bool {
        let leaves_out = |column: &u32| {
            self.excluded.contains(column) || self.only.as_ref().is_some_and(|only| !only.contains(column))
        };
        let stays_within =
            |allowed: &BTreeSet<u32>| self.only.as_ref().is_some_and(|only| only.difference(allowed).all(leaves_out));
        other.excluded.iter().all(leaves_out)
            && other.hashed.iter().all(|column| leaves_out(column) || self.hashed.contains(column))
            && other.only.as_ref().is_none_or(stays_within)
            && (other.query.is_none() || self.query == other.query)
    }
}
