//! One `[[tables]]` entry as the user writes it, and how it overrides the entries before it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{
    TableOptions, TargetTemplate,
    columns::{self, ByColumn},
    values::{Changes, Deletes, GroupName, InvalidText, ModeName, OnGap, Overlap, Risk, Start, Write},
};
use crate::{
    config::{
        Hook, hook,
        scalars::{self, TextOrCount, Texts},
    },
    model::Pattern,
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    /// `schema.table`, in any case, with `*` and `?` as wildcards.
    #[schemars(with = "String")]
    pub name: Pattern,
    /// Leaves these tables out, although other entries match them. A later entry brings one back if it names that
    /// table without wildcards, or has `exclude = false`.
    pub exclude: Option<bool>,
    /// How the table is read. The default is CDC if the table has it on, or else Change Tracking.
    mode: Option<ModeName>,
    /// Whether CDC gives every change, or only the last one for each row in an interval.
    changes: Option<Changes>,
    /// A column that grows on every write. The table is polled by it.
    watermark: Option<String>,
    /// How far below the highest watermark to look for late commits: a length of time, or a count.
    #[schemars(with = "Option<TextOrCount>")]
    overlap: Option<Overlap>,
    /// How often a watermark table is searched for deleted rows, or "never".
    #[serde(default, deserialize_with = "duration_or_never")]
    delete_check: Option<Duration>,
    /// A SELECT to replicate under this name.
    pub query: Option<String>,
    /// A column to split snapshots into ranges by, if the table has no unique index.
    split_by: Option<String>,
    /// A T-SQL condition that rows must meet.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// Columns to publish as keyed hashes.
    #[serde(default, deserialize_with = "scalars::texts")]
    #[schemars(with = "Texts")]
    pub hash_columns: Vec<String>,
    /// How often to poll or refresh.
    #[serde(default, deserialize_with = "scalars::optional_duration")]
    interval: Option<Duration>,
    /// Columns that identify a row. The default is the primary key, else a unique index without NULLs.
    #[serde(default, deserialize_with = "scalars::optional_texts")]
    #[schemars(with = "Option<Texts>")]
    key: Option<Vec<String>>,
    /// The only columns to publish.
    #[serde(default, deserialize_with = "scalars::optional_texts")]
    #[schemars(with = "Option<Texts>")]
    columns: Option<Vec<String>>,
    /// Columns that never leave the server.
    #[serde(default, deserialize_with = "scalars::texts")]
    #[schemars(with = "Texts")]
    exclude_columns: Vec<String>,
    /// More columns to publish, each with a T-SQL expression over the row.
    #[serde(default, deserialize_with = "columns::expressions")]
    add_columns: ByColumn,
    /// For some of the source's columns, the name that they have in the target.
    #[serde(default, deserialize_with = "columns::renames")]
    rename: ByColumn,
    /// Where to begin: "snapshot", "now", or the last LSN or version that another tool has read.
    #[schemars(with = "Option<TextOrCount>")]
    start: Option<Start>,
    /// What to do when retention or a restore has lost changes.
    on_gap: Option<OnGap>,
    /// What to do with text that holds half a surrogate pair. "replace" puts U+FFFD there, outside the key.
    invalid_text: Option<InvalidText>,
    /// Adds a column `_tr_type_NAME` for each `sql_variant` column, with the base type of its value.
    variant_types: Option<bool>,
    /// Risks to accept. The table is replicated although SQL Server may hide some rows or changes from the login.
    accept: Option<Vec<Risk>>,
    /// The number of partitions for the table's topic, when it is new.
    #[serde(default, deserialize_with = "scalars::count")]
    partitions: Option<u32>,
    /// The replication factor for the table's topic, when it is new.
    #[serde(default, deserialize_with = "scalars::count")]
    replication_factor: Option<u32>,
    /// How long the table's topic keeps events, when it is new: a length of time, or "forever".
    #[serde(default, deserialize_with = "scalars::retention")]
    #[schemars(with = "Option<String>")]
    retention: Option<i64>,
    /// How events become rows of the target.
    write: Option<Write>,
    /// Whether a deleted row stays in the target, flagged.
    deletes: Option<Deletes>,
    /// The name of the target table, in place of `target` under [sink].
    target: Option<TargetTemplate>,
    /// Tables with the same group commit in one transaction of the target. Case does not matter, and `false` takes a
    /// table out of the group that an earlier entry gave it.
    group: Option<GroupName>,
    /// Whether to load into a target table that exists already. By default that is done if the table is empty, or if
    /// `start` skips the snapshot.
    adopt: Option<bool>,
    /// Statements to run before each load. `{target}` stands for the target table.
    #[serde(default, deserialize_with = "hook::hooks")]
    #[schemars(with = "Option<Texts>")]
    pre_sql: Option<Vec<Hook>>,
    /// Statements to run after each load.
    #[serde(default, deserialize_with = "hook::hooks")]
    #[schemars(with = "Option<Texts>")]
    post_sql: Option<Vec<Hook>>,
    /// How many rows that cannot be published or loaded, and foreign records, may go to the dead-letter topic.
    error_allowance: Option<u64>,
}

impl Entry {
    /// Applies this entry on top of the options from earlier entries.
    pub fn apply_to(&self, options: &mut TableOptions) {
        options.interval = self.interval.or(options.interval);
        options.key = self.key.clone().or(options.key.take());
        options.columns = self.columns.clone().or(options.columns.take());
        // These two lists accumulate, so that a later entry cannot publish a column by accident.
        options.exclude_columns.extend(self.exclude_columns.clone());
        options.hash_columns.extend(self.hash_columns.clone());
        if self.name.exact().is_some() {
            options.own_secrets.extend(self.exclude_columns.iter().chain(&self.hash_columns).cloned());
            options.named_exactly = true;
        }
        columns::overlay(&mut options.add_columns, &self.add_columns);
        columns::overlay(&mut options.rename, &self.rename);
        options.mode = self.mode.or(self.watermark.as_ref().map(|_| ModeName::Watermark)).or(options.mode);
        options.changes = self.changes.unwrap_or(options.changes);
        options.watermark = self.watermark.clone().or(options.watermark.take());
        options.overlap = self.overlap.or(options.overlap);
        options.delete_check = self.delete_check.or(options.delete_check);
        options.query = self.query.clone().or(options.query.take());
        options.split_by = self.split_by.clone().or(options.split_by.take());
        options.filter = self.filter.clone().or(options.filter.take());
        options.start = self.start.unwrap_or(options.start);
        options.on_gap = self.on_gap.unwrap_or(options.on_gap);
        options.invalid_text = self.invalid_text.unwrap_or(options.invalid_text);
        options.variant_types = self.variant_types.unwrap_or(options.variant_types);
        options.accept = self.accept.clone().unwrap_or(std::mem::take(&mut options.accept));
        options.partitions = self.partitions.or(options.partitions);
        options.replication_factor = self.replication_factor.or(options.replication_factor);
        options.retention = self.retention.or(options.retention);
        options.write = self.write.or(options.write);
        options.deletes = self.deletes.unwrap_or(options.deletes);
        options.target = self.target.clone().or(options.target.take());
        options.group = self.group.clone().map_or(options.group.take(), |GroupName(name)| name);
        options.adopt = self.adopt.or(options.adopt);
        options.pre_sql = self.pre_sql.clone().unwrap_or(std::mem::take(&mut options.pre_sql));
        options.post_sql = self.post_sql.clone().unwrap_or(std::mem::take(&mut options.post_sql));
        options.error_allowance = self.error_allowance.unwrap_or(options.error_allowance);
    }
}

fn duration_or_never<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) if text == "never" => Ok(Some(Duration::MAX)),
        other => scalars::optional_duration(other).map_err(|error| D::Error::custom(error.message())),
    }
}
