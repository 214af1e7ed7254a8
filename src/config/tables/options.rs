//! The options of one table, once every entry that names the table has been applied.

use std::time::Duration;

use super::{
    ByColumn, TargetTemplate,
    values::{Changes, Deletes, InvalidText, ModeName, OnGap, Overlap, Risk, Start, Write},
};
use crate::{
    config::Hook,
    model::{cursor::Mode, identifier::same_name},
};

/// The fields are the keys of a `[[tables]]` entry, which documents them.
///
/// A hash of this struct's `Debug` text goes into the process's profile. Renaming a field, here or in a type within,
/// makes two releases treat the same file as different ones while they run side by side.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub interval: Option<Duration>,
    pub key: Option<Vec<String>>,
    pub columns: Option<Vec<String>>,
    pub exclude_columns: Vec<String>,
    pub hash_columns: Vec<String>,
    /// The columns that an entry without wildcards excludes or hashes. Each must exist: a name that matches no column
    /// is a typo, which would publish the column that was meant.
    pub own_secrets: Vec<String>,
    /// Whether an entry without wildcards names the table.
    pub named_exactly: bool,
    pub(super) mode: Option<ModeName>,
    pub(super) changes: Changes,
    pub watermark: Option<String>,
    pub overlap: Option<Overlap>,
    pub delete_check: Option<Duration>,
    pub query: Option<String>,
    pub split_by: Option<String>,
    /// The `where` key.
    pub filter: Option<String>,
    pub start: Start,
    pub on_gap: OnGap,
    pub invalid_text: InvalidText,
    pub variant_types: bool,
    pub accept: Vec<Risk>,
    pub partitions: Option<u32>,
    pub replication_factor: Option<u32>,
    pub retention: Option<i64>,
    pub write: Option<Write>,
    pub deletes: Deletes,
    pub target: Option<TargetTemplate>,
    pub adopt: Option<bool>,
    pub pre_sql: Vec<Hook>,
    pub post_sql: Vec<Hook>,
    pub error_allowance: u64,
    /// In lower case, and without surrounding space.
    pub group: Option<String>,
    pub add_columns: ByColumn,
    pub rename: ByColumn,
}

impl TableOptions {
    /// Whether some of many databases may be read in a mode that gives a text key a companion column.
    pub fn may_need_key_companions(&self) -> bool {
        !matches!(self.mode(), Some(Mode::Cdc | Mode::FullRefresh))
    }

    /// Whether a column of this name is selected, hashed or not.
    pub fn chooses(&self, name: &str) -> bool {
        let lists = |names: &Vec<String>| names.iter().any(|typed| same_name(typed, name));
        let is_added = || self.add_columns.keys().any(|added| same_name(added, name));
        !lists(&self.exclude_columns) && (self.columns.as_ref().is_none_or(lists) || is_added())
    }

    /// Whether some rows or values must stay out of Kafka.
    pub fn withholds(&self) -> bool {
        self.columns.is_some()
            || self.filter.is_some()
            || !self.exclude_columns.is_empty()
            || !self.hash_columns.is_empty()
    }

    /// Why a table in this mode is not loaded up to the same source commit as the others, worded to follow its name.
    /// `None` if it is.
    pub fn outside_cut(&self, mode: Mode) -> Option<&'static str> {
        match mode {
            Mode::Cdc => self.interval.map(|_| "is read only once in each `interval`"),
            Mode::NetChanges => Some("is read as net changes"),
            Mode::ChangeTracking => Some("is polled through Change Tracking"),
            Mode::Watermark => Some("is polled by a watermark"),
            Mode::FullRefresh => Some("is read by full refreshes"),
        }
    }

    /// An error message if the table has a `group`, and cannot be in one in this mode.
    pub fn group_mistake(&self, mode: Mode) -> Option<String> {
        let (group, how) = (self.group.as_ref()?, self.outside_cut(mode)?);
        Some(format!(
            "it {how}, so it cannot stop at the same source commit as the rest of the group `{group}`. Read it by CDC, \
             with every change and no `interval`, or set group = false for it"
        ))
    }

    /// The configured mode. `None` means CDC or Change Tracking, whichever is enabled for the table.
    pub fn mode(&self) -> Option<Mode> {
        Some(match (self.mode, self.changes) {
            (None, Changes::All) => return None,
            (Some(ModeName::Cdc), Changes::All) => Mode::Cdc,
            (Some(ModeName::Cdc) | None, Changes::Net) => Mode::NetChanges,
            (Some(ModeName::ChangeTracking), _) => Mode::ChangeTracking,
            (Some(ModeName::Watermark), _) => Mode::Watermark,
            (Some(ModeName::FullRefresh), _) => Mode::FullRefresh,
        })
    }
}
