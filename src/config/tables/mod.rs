//! The `[[tables]]` entries. Several can match one table, and they are applied in order to give its [`TableOptions`].

mod columns;
mod entry;
mod options;
mod target_template;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use self::entry::Entry;
pub use self::{
    columns::ByColumn,
    options::TableOptions,
    target_template::TargetTemplate,
    values::{Deletes, InvalidText, OnGap, Overlap, Risk, Start, Write},
};
use crate::model::{Pattern, TableName, cursor::Mode, exclusion};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Tables(Vec<Entry>);

impl Tables {
    /// Whether no entry selects anything.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|entry| entry.exclude == Some(true))
    }

    /// Each entry's name and its `exclude` key.
    pub fn exclusions(&self) -> impl Iterator<Item = (&Pattern, Option<bool>)> {
        self.0.iter().map(|entry| (&entry.name, entry.exclude))
    }

    pub fn excludes(&self, table: &TableName) -> bool {
        exclusion::is_excluded(self.exclusions(), table)
    }

    /// Whether the table of this entry must exist: it is named without wildcards, and is not excluded.
    pub fn requires(&self, name: &Pattern) -> bool {
        name.exact().is_some_and(|table| !self.excludes(&table))
    }

    /// The names of the entries with a `query`. The server's catalog does not list these.
    pub fn queries(&self) -> impl Iterator<Item = TableName> {
        self.0.iter().filter(|entry| entry.query.is_some()).filter_map(|entry| entry.name.exact())
    }

    /// An error message for the first entry with a combination of keys that cannot work.
    pub(super) fn mistake(&self, has_hash_key: bool) -> Option<String> {
        let has_groups = self.entries().any(|(_, options)| options.group.is_some());
        self.0.iter().find_map(|entry| {
            let problem = match () {
                () if entry.query.is_some() && entry.name.exact().is_none() => {
                    "a `query` needs a name without wildcards"
                }
                () if !entry.hash_columns.is_empty() && !has_hash_key => {
                    "`hash_columns` needs a secret `hash_key` under [source]"
                }
                () if has_groups => &self.group_mistake(&entry.name)?,
                () => return None,
            };
            Some(format!("[[tables]] {}: {problem}", entry.name))
        })
    }

    /// Judges `group` by the entries that are sure to apply to the tables of this pattern. Two different patterns with
    /// wildcards may have no table in common, so that case is left until the tables are known.
    fn group_mistake(&self, pattern: &Pattern) -> Option<String> {
        let exact = pattern.exact();
        // Two names that differ in case can be two tables.
        let applies = |other: &Pattern| {
            other == pattern || other.exact().is_none() && exact.as_ref().is_some_and(|table| other.matches(table))
        };
        let mut options = TableOptions::default();
        self.0.iter().filter(|entry| applies(&entry.name)).for_each(|entry| entry.apply_to(&mut options));
        options.group_mistake(options.mode().unwrap_or(Mode::Cdc))
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().map(|entry| &entry.name)
    }

    /// Each entry's name, with the mode if the entry itself sets one. Queries are left out.
    pub fn modes(&self) -> impl Iterator<Item = (&Pattern, Option<Mode>)> {
        self.entries().filter(|(_, options)| options.query.is_none()).map(|(name, options)| (name, options.mode()))
    }

    /// Each entry's pattern, with the options that this entry alone would give.
    pub fn entries(&self) -> impl Iterator<Item = (&Pattern, TableOptions)> {
        self.0.iter().map(|entry| {
            let mut options = TableOptions::default();
            entry.apply_to(&mut options);
            (&entry.name, options)
        })
    }

    /// The tables among `known` that an entry matches and none excludes, each with its options. Later entries override
    /// earlier ones.
    pub fn select<'a>(
        &self,
        known: impl IntoIterator<Item = &'a TableName> + Clone,
    ) -> BTreeMap<TableName, TableOptions> {
        let mut selected = BTreeMap::<TableName, TableOptions>::new();
        for entry in &self.0 {
            for table in entry.name.select(known.clone()) {
                crate::redaction::reveal(&table.to_string());
                entry.apply_to(selected.entry(table.clone()).or_default());
            }
        }
        if self.0.iter().any(|entry| entry.exclude == Some(true)) {
            selected.retain(|table, _| !self.excludes(table));
        }
        selected
    }

    /// As [`Tables::select`], but a sink whose entries select nothing loads every table that they do not exclude.
    pub fn select_for_sink<'a>(
        &self,
        known: impl IntoIterator<Item = &'a TableName> + Clone,
    ) -> BTreeMap<TableName, TableOptions> {
        match self.is_empty() {
            true => {
                let included = known.into_iter().filter(|table| !self.excludes(table));
                included.map(|table| (table.clone(), TableOptions::default())).collect()
            }
            false => self.select(known),
        }
    }
}
