//! The `[[tables]]` entries, and the options that they add up to for each table.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::scalars;
use crate::model::{Lsn, Pattern, TableName};

#[derive(Debug, Default, Deserialize)]
pub struct Tables(Vec<Entry>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Pattern,
    #[serde(rename = "mode")]
    _mode: Option<Mode>,
    #[serde(default, deserialize_with = "scalars::optional_duration")]
    interval: Option<Duration>,
    #[serde(default, deserialize_with = "scalars::optional_texts")]
    key: Option<Vec<String>>,
    #[serde(default, deserialize_with = "scalars::optional_texts")]
    columns: Option<Vec<String>>,
    #[serde(default, deserialize_with = "scalars::texts")]
    exclude_columns: Vec<String>,
    start: Option<Start>,
    on_gap: Option<OnGap>,
    invalid_text: Option<InvalidText>,
    #[serde(default, deserialize_with = "scalars::count")]
    partitions: Option<u32>,
    #[serde(default, deserialize_with = "scalars::count")]
    replication_factor: Option<u32>,
    #[serde(default, deserialize_with = "scalars::retention")]
    retention: Option<i64>,
    write: Option<Write>,
    deletes: Option<Deletes>,
    target: Option<TargetTemplate>,
    error_allowance: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub interval: Option<Duration>,
    pub key: Option<Vec<String>>,
    pub columns: Option<Vec<String>>,
    pub exclude_columns: Vec<String>,
    /// The exclusions written for this very table. One that names no column is a typing mistake
    /// that would leak the column.
    pub own_exclusions: Vec<String>,
    pub start: Start,
    pub on_gap: OnGap,
    pub invalid_text: InvalidText,
    pub partitions: Option<u32>,
    pub replication_factor: Option<u32>,
    pub retention: Option<i64>,
    pub write: Option<Write>,
    pub deletes: Deletes,
    pub target: Option<TargetTemplate>,
    pub error_allowance: u64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Cdc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Start {
    #[default]
    Snapshot,
    Now,
    /// With the first commit after this one.
    After(Lsn),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnGap {
    #[default]
    Reload,
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InvalidText {
    #[default]
    Stop,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    Merge,
    Append,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    #[default]
    Flag,
    Remove,
}

/// `schema.table` in the target, with `{database}`, `{schema}` and `{table}` to fill in.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct TargetTemplate(TableName);

impl Tables {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().map(|entry| &entry.name)
    }

    /// The tables among `known` that some entry names. Later entries refine earlier ones.
    pub fn select<'a>(
        &self,
        known: impl IntoIterator<Item = &'a TableName> + Clone,
    ) -> BTreeMap<TableName, TableOptions> {
        let mut selected = BTreeMap::<TableName, TableOptions>::new();
        for entry in &self.0 {
            for table in entry.name.select(known.clone()) {
                entry.refine(selected.entry(table.clone()).or_default());
            }
        }
        selected
    }

    /// As [`Tables::select`], but a sink with no entries loads every table.
    pub fn select_for_sink<'a>(
        &self,
        known: impl IntoIterator<Item = &'a TableName> + Clone,
    ) -> BTreeMap<TableName, TableOptions> {
        match self.is_empty() {
            true => known.into_iter().map(|table| (table.clone(), TableOptions::default())).collect(),
            false => self.select(known),
        }
    }
}

impl Entry {
    fn refine(&self, options: &mut TableOptions) {
        options.interval = self.interval.or(options.interval);
        options.key = self.key.clone().or(options.key.take());
        options.columns = self.columns.clone().or(options.columns.take());
        // Exclusions add up, so that a later entry cannot let a column out by accident.
        options.exclude_columns.extend(self.exclude_columns.clone());
        if self.name.exact().is_some() {
            options.own_exclusions.extend(self.exclude_columns.clone());
        }
        options.start = self.start.unwrap_or(options.start);
        options.on_gap = self.on_gap.unwrap_or(options.on_gap);
        options.invalid_text = self.invalid_text.unwrap_or(options.invalid_text);
        options.partitions = self.partitions.or(options.partitions);
        options.replication_factor = self.replication_factor.or(options.replication_factor);
        options.retention = self.retention.or(options.retention);
        options.write = self.write.or(options.write);
        options.deletes = self.deletes.unwrap_or(options.deletes);
        options.target = self.target.clone().or(options.target.take());
        options.error_allowance = self.error_allowance.unwrap_or(options.error_allowance);
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_str() {
            "snapshot" => Ok(Start::Snapshot),
            "now" => Ok(Start::Now),
            lsn => lsn.parse().map(Start::After).map_err(|problem| format!("{problem}, nor \"snapshot\" or \"now\"")),
        }
    }
}

impl TargetTemplate {
    pub fn fill(&self, database: &str, table: &TableName) -> TableName {
        // One pass, so that a name which itself holds `{table}` stays as it is.
        let fill = |template: &str| {
            let mut pieces = template.split('{');
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for (field, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
                filled += match field {
                    "database" => database,
                    "schema" => &table.schema,
                    _ => &table.name,
                };
                filled += rest;
            }
            filled
        };
        TableName::new(fill(&self.0.schema), fill(&self.0.name))
    }
}

impl Default for TargetTemplate {
    fn default() -> Self {
        TargetTemplate(TableName::new("{schema}", "{table}"))
    }
}

impl TryFrom<String> for TargetTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rest =
            ["{database}", "{schema}", "{table}"].iter().fold(text.clone(), |rest, field| rest.replace(field, ""));
        let name = text.parse::<Pattern>().ok().and_then(|pattern| pattern.exact());
        name.filter(|_| !rest.contains(['{', '}'])).map(TargetTemplate).ok_or_else(|| {
            format!("`{text}` is not a target such as \"{{schema}}.{{table}}\": two parts, which may hold {{database}}, {{schema}} and {{table}}")
        })
    }
}
