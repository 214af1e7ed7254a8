//! Where real servers differ from each other, or where it is not known what they do. `sim.configure` sets it.

use crate::error::{Result, fail};
use crate::query::env::Env;
use crate::store::{lock, table::Table};
use crate::types::{Kind, MAX, Type, Value};

#[derive(Clone, Copy, Default)]
pub struct Variant {
    /// Azure SQL Database, which has a scheduler in place of the Agent's jobs.
    pub is_azure: bool,
    /// The Express edition, which has no CDC.
    pub is_express: bool,
    /// While it is offline, only the administrator finds it in `sys.databases`.
    pub hides_offline: bool,
    /// The major version of a server before 2022.
    pub older_version: Option<u16>,
    /// A new capture instance stays beyond the newest LSN until some other commit is captured.
    pub enables_quietly: bool,
    /// After images lack unstored defaults too, and so do nullable columns that were added `WITH VALUES`.
    pub hides_more_defaults: bool,
    /// A dropped column has no id, and a DDL statement no text.
    pub has_null_metadata: bool,
    /// A change function fails once a statement has read more rows of it, as a sort does that fills tempdb.
    pub function_rows: Option<usize>,
    /// `max text repl size` is the whole server's, so a database must ask for it to count.
    pub limits_text: bool,
    /// Capture stores NULL for every value of this type. No real server does, so it shows whether a check notices.
    pub dropped_type: Option<Kind>,
}

impl Variant {
    /// False if there is no such setting.
    pub fn set(&mut self, name: &str, value: &str) -> bool {
        match (name, value) {
            ("edition", "azure") => self.is_azure = true,
            ("edition", "express") => self.is_express = true,
            ("offline_row", "hidden") => self.hides_offline = true,
            ("release", "2014") => self.older_version = Some(12),
            ("release", "2019") => self.older_version = Some(15),
            ("new_instances", "quiet") => self.enables_quietly = true,
            ("unstored_defaults", "everywhere") => self.hides_more_defaults = true,
            ("cdc_metadata", "null") => self.has_null_metadata = true,
            ("function_rows", _) if value.parse::<usize>().is_ok() => self.function_rows = value.parse().ok(),
            ("text_limit", "enforced") => self.limits_text = true,
            ("capture_drops_type", _) => {
                self.dropped_type = Type::named(value, &[], 1).ok().flatten().map(|ty| ty.kind);
                return self.dropped_type.is_some() || value.is_empty();
            }
            _ => return false,
        }
        true
    }

    pub fn is_before(self, major_version: u16) -> bool {
        self.older_version.is_some_and(|version| version < major_version)
    }
}

/// Refuses a row whose captured large values exceed `max text repl size`.
pub fn check_text_limit(env: &Env, table: &Table, values: &[Value]) -> Result<()> {
    let captured = env.cdc.instances_of(table.id).flat_map(|instance| &instance.columns);
    let large = captured.filter(|column| column.ty.length == MAX || column.ty.kind.is_legacy_lob());
    let Some(size) = large.map(|column| values[column.id].bytes().len()).max() else { return Ok(()) };
    let limit = lock(&env.server.text_limit).in_use;
    if env.database.settings().variant.limits_text && usize::try_from(limit).is_ok_and(|limit| size > limit) {
        fail!(7139, "Length of LOB data ({size}) to be replicated exceeds configured maximum {limit}.");
    }
    Ok(())
}
