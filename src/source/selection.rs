//! Which columns and which key of a table are replicated.

use tracing::{info, warn};

use crate::{
    config::TableOptions,
    model::{Column, Error, Result, Shape, error::did_you_mean},
    sqlserver::{
        capture::CaptureInstance,
        catalog::{LiveColumn, LiveTable},
    },
};

/// The shape that the table should have now. A column that the instance lacks was left out on
/// purpose, unless it is among `missing`.
pub fn shape(
    live: &LiveTable,
    instance: &CaptureInstance,
    options: &TableOptions,
    missing: &[i32],
    present_key: &[i32],
) -> Result<Shape> {
    for (option, names) in [("exclude_columns", Some(&options.own_exclusions)), ("columns", options.columns.as_ref())] {
        names.into_iter().flatten().try_for_each(|name| find(live, option, name).map(drop))?;
    }
    let mut columns = Vec::new();
    for column in live.columns.iter().filter(|column| !column.derived && is_wanted(column, options)) {
        let captured = instance.columns.iter().any(|(id, _)| *id == column.id);
        if !captured && !missing.contains(&column.id) {
            continue;
        }
        let sql_type = column.sql_type.ok_or_else(|| {
            Error::table(format!(
                "the column `{}` is of type {}, which cannot be read exactly. Put it in exclude_columns",
                column.name, column.type_name
            ))
        })?;
        columns.push(Column {
            id: column.id,
            name: column.name.clone(),
            sql_type,
            nullable: column.nullable,
            captured,
        });
    }
    let mut shape = Shape { object_id: live.entry.object_id, columns, key: Vec::new() };
    if shape.captured().next().is_none() {
        return Err(Error::table("no column is left to replicate"));
    }
    shape.key = key(live, &shape, options, present_key)?;
    Ok(shape)
}

fn key(live: &LiveTable, shape: &Shape, options: &TableOptions, present_key: &[i32]) -> Result<Vec<i32>> {
    let mut candidates: Vec<Vec<i32>> = match &options.key {
        Some(names) => vec![names.iter().map(|name| Ok(find(live, "key", name)?.id)).collect::<Result<_>>()?],
        None => live.unique_indexes.iter().map(|index| index.iter().map(|(id, _)| *id).collect()).collect(),
    };
    // A key that still serves is kept, since a new one costs a reload.
    candidates.sort_by_key(|candidate| candidate != present_key);
    let lacking = |key: &[i32]| {
        key.iter().find(|id| !shape.column(**id).is_some_and(|column| column.captured)).and_then(|id| live.column(*id))
    };
    if let Some(usable) = candidates.iter().find(|candidate| lacking(candidate).is_none()) {
        return Ok(usable.clone());
    }
    let Some(column) = candidates.first().and_then(|first| lacking(first)) else { return Ok(Vec::new()) };
    let why = match () {
        () if column.derived => "is computed, and CDC holds NULL for it",
        () if !is_wanted(column, options) => "is excluded",
        () => "is not in the capture instance",
    };
    Err(Error::table(format!(
        "the key column `{}` {why}. Set `key` to other columns that identify a row, or to [] to append every change",
        column.name
    )))
}

/// Whether the server enforces that no two rows share the key.
pub fn key_is_enforced(live: &LiveTable, shape: &Shape) -> bool {
    live.unique_indexes.iter().any(|index| index.iter().all(|(id, _)| shape.key.contains(id)))
}

pub fn report_omissions(live: &LiveTable, shape: &Shape, options: &TableOptions) {
    let table = &live.entry.name;
    for column in live.columns.iter().filter(|column| is_wanted(column, options) && shape.column(column.id).is_none()) {
        match column.derived {
            true => warn!("{table}: the computed column `{}` is left out, because CDC holds NULL for it", column.name),
            false => info!("{table}: the column `{}` is left out, because its capture instance lacks it", column.name),
        }
    }
    if shape.key.is_empty() {
        warn!(
            "{table} has no key, so its changes are appended, and a row written during its snapshot may appear twice. Set `key` if some columns identify a row"
        );
    }
}

/// Users type names in any case, and in brackets.
pub fn same_name(typed: &str, name: &str) -> bool {
    let bare = typed.strip_prefix('[').and_then(|typed| typed.strip_suffix(']')).map(|bare| bare.replace("]]", "]"));
    let name = name.to_lowercase();
    typed.to_lowercase() == name || bare.is_some_and(|bare| bare.to_lowercase() == name)
}

fn is_wanted(column: &LiveColumn, options: &TableOptions) -> bool {
    let lists = |names: &Vec<String>| names.iter().any(|name| same_name(name, &column.name));
    !lists(&options.exclude_columns) && options.columns.as_ref().is_none_or(lists)
}

fn find<'a>(live: &'a LiveTable, option: &str, name: &str) -> Result<&'a LiveColumn> {
    let exact = live.columns.iter().find(|column| column.name == name);
    exact.or_else(|| live.columns.iter().find(|column| same_name(name, &column.name))).ok_or_else(|| {
        let hint = did_you_mean(name, live.columns.iter().map(|column| &column.name));
        Error::table(format!("`{option}` names the column `{name}`, which the table does not have.{hint}"))
    })
}
