//! Applies `columns`, `exclude_columns` and `hash_columns` to a single column.

use crate::{
    config::TableOptions,
    model::{Error, Result, cursor::Mode, error::did_you_mean, identifier::same_name},
    sqlserver::catalog::{LiveColumn, LiveTable},
};

pub fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|typed| same_name(typed, name))
}

/// Whether the column is to be replicated. A column computed from an excluded or hashed one would reveal something of
/// it, so it is left out unless the pipeline file names it.
pub fn is_wanted(column: &LiveColumn, options: &TableOptions) -> bool {
    let is_withheld = |name: &String| !options.chooses(name) || lists(&options.hash_columns, name);
    let is_named = || column.added.is_some() || options.columns.is_some() || lists(&options.hash_columns, &column.name);
    options.chooses(&column.name) && (!column.inputs.iter().any(is_withheld) || is_named())
}

/// Whether the column's values, or their hashes, go into events.
pub fn is_published(live: &LiveTable, mode: Mode, column: &LiveColumn, options: &TableOptions) -> bool {
    let is_captured = column.computed || live.instances.last().is_none_or(|instance| instance.captures(column.id));
    is_wanted(column, options) && (is_captured || !mode.is_cdc())
}

/// Whether the column's plain values must stay out of Kafka.
pub fn is_secret(column: &LiveColumn, options: &TableOptions) -> bool {
    !is_wanted(column, options) || lists(&options.hash_columns, &column.name)
}

pub fn find<'a>(live: &'a LiveTable, option: &str, name: &str) -> Result<&'a LiveColumn> {
    let exact = live.columns.iter().find(|column| column.name == name);
    exact.or_else(|| live.columns.iter().find(|column| same_name(name, &column.name))).ok_or_else(|| {
        let hint = did_you_mean(name, live.columns.iter().map(|column| &column.name));
        Error::table(format!("`{option}` names the column `{name}`, which the table does not have.{hint}"))
    })
}

/// As [`find`], for an option that needs a column by which the server can look rows up.
pub fn find_own<'a>(live: &'a LiveTable, option: &str, name: &str) -> Result<&'a LiveColumn> {
    let column = find(live, option, name)?;
    match column.added {
        Some(_) => Err(Error::table(format!("`{option}` cannot name `{name}`, which comes from add_columns"))),
        None => Ok(column),
    }
}
