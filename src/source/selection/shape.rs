//! Works out a table's shape, which is the columns and the key of its events, and the index that a snapshot follows.

use super::{
    columns::{find, find_own, is_secret, is_wanted, lists},
    origin,
};
use crate::{
    config::TableOptions,
    model::{Column, Error, Result, Shape, SqlType, cursor::Mode},
    sqlserver::{
        capture::CaptureInstance,
        catalog::{LiveColumn, LiveTable},
        ddl_text::mentions,
        keyset::Keyset,
    },
};

/// The type of a hashed column: an HMAC-SHA256 in hexadecimal.
const HASH: SqlType = SqlType::Char(64);

/// The shape that the table should have now. Under CDC, a column that the capture instance lacks is taken to be left
/// out on purpose, unless it is among `missing`, the columns that were added later. `present_key` is the key in use.
pub fn shape(
    live: &LiveTable,
    mode: Mode,
    instance: Option<&CaptureInstance>,
    options: &TableOptions,
    missing: &[i32],
    present_key: &[i32],
) -> Result<Shape> {
    options.own_secrets.iter().try_for_each(|name| find(live, "exclude_columns` or `hash_columns", name).map(drop))?;
    options.columns.iter().flatten().try_for_each(|name| find(live, "columns", name).map(drop))?;
    let is_captured = |column: &LiveColumn| instance.is_none_or(|instance| instance.captures(column.id));
    if let Some(filter) = options.filter.as_ref().filter(|_| mode.is_cdc()) {
        let unreliable = |column: &&LiveColumn| {
            column.computed || !is_captured(column) || column.is_large() || column.has_own_code_page
        };
        if let Some(column) = live.own_columns().filter(unreliable).find(|column| mentions(filter, &column.name)) {
            return Err(Error::table(format!(
                "`where` uses the column `{}`, which change rows do not always hold: it is computed, large, not captured, \
                 or in another code page than the database's",
                column.name
            )));
        }
    }

    let is_captured_or_pending = |column: &LiveColumn| is_captured(column) || missing.contains(&column.id);
    let mut columns = Vec::new();
    for column in live.columns.iter().filter(|column| is_wanted(column, options)) {
        let lacking = live.inputs(column).find(|input| !is_captured_or_pending(input));
        match lacking {
            Some(input) if column.added.is_some() => {
                return Err(Error::table(format!(
                    "add_columns: `{}` reads the column `{}`, which the capture instance lacks",
                    column.name, input.name
                )));
            }
            _ if lacking.is_some() || column.added.is_none() && !is_captured_or_pending(column) => continue,
            _ => {}
        }
        // A computed column needs only its inputs in the change table.
        let captured = if column.computed { live.inputs(column).all(is_captured) } else { is_captured(column) };
        let sql_type = column.sql_type.ok_or_else(|| {
            Error::table(format!(
                "the column `{}` is of type {}, which cannot be read exactly. Put it in exclude_columns",
                column.name, column.type_name
            ))
        })?;
        let hashed_from = lists(&options.hash_columns, &column.name).then_some(sql_type);
        columns.push(Column {
            captured,
            hashed_from,
            ..Column::new(column.id, &column.name, hashed_from.map_or(sql_type, |_| HASH), column.nullable)
        });
    }
    let variants = columns.iter().filter(|column| options.variant_types && column.sql_type == SqlType::Variant);
    columns.extend(variants.map(Column::base_type_companion).collect::<Vec<_>>());
    let mut shape = Shape { object_id: live.entry.object_id, columns, key: Vec::new() };
    if shape.captured().next().is_none() {
        return Err(Error::table("no column is left to replicate"));
    }
    shape.key = key(live, mode, &shape, options, present_key)?;
    if shape.key.is_empty() && mode.is_cdc() {
        origin::check_keyless(live, &shape)?;
    }
    if !matches!(mode, Mode::Cdc | Mode::FullRefresh) {
        add_companions(live, &mut shape);
    }
    Ok(shape)
}

/// Keys the events by a companion of each text key column whose case or trailing spaces can vary. See
/// [`Column::companion`].
fn add_companions(live: &LiveTable, shape: &mut Shape) {
    for position in 0..shape.key.len() {
        let column = shape.column(shape.key[position]).expect("the key is of the shape's columns");
        let ignores_case = live
            .column(column.id)
            .and_then(|live| live.collation.as_ref())
            .is_some_and(|collation| collation.contains("_CI"));
        let has_variants = match column.source_type() {
            SqlType::VarChar(_) | SqlType::NVarChar(_) => true,
            SqlType::Char(_) | SqlType::NChar(_) => ignores_case,
            _ => false,
        };
        if has_variants {
            let companion = column.companion(ignores_case);
            shape.key[position] = companion.id;
            shape.columns.push(companion);
        }
    }
}

pub fn configured_key(live: &LiveTable, options: &TableOptions) -> Result<Option<Vec<i32>>> {
    options.key.as_ref().map(|names| names.iter().map(|name| Ok(find_own(live, "key", name)?.id)).collect()).transpose()
}

pub fn primary_key(live: &LiveTable) -> Vec<i32> {
    live.unique_indexes.first().into_iter().flatten().map(|(id, _)| *id).collect()
}

fn key(live: &LiveTable, mode: Mode, shape: &Shape, options: &TableOptions, present_key: &[i32]) -> Result<Vec<i32>> {
    let mut candidates: Vec<Vec<i32>> = match configured_key(live, options)? {
        // These modes identify a changed row by its primary key alone.
        _ if matches!(mode, Mode::ChangeTracking | Mode::NetChanges) => vec![primary_key(live)],
        Some(key) => vec![key],
        None => live.unique_indexes.iter().map(|index| index.iter().map(|(id, _)| *id).collect()).collect(),
    };
    // Prefer the key that is in use, since a change of key costs a reload.
    candidates.sort_by_key(|candidate| !candidate.iter().copied().eq(present_key.iter().map(|id| id.abs())));
    let key_problem = |id: &i32| {
        let column = live.column(*id)?;
        let why = match () {
            () if !is_wanted(column, options) => "is excluded",
            () if !shape.column(*id).is_some_and(|column| column.captured) => "is not in the capture instance",
            () => origin::unfit_to_identify(live, column).filter(|_| mode.is_cdc())?,
        };
        Some((column, why))
    };
    if let Some(usable) = candidates.iter().find(|candidate| candidate.iter().all(|id| key_problem(id).is_none())) {
        return Ok(usable.clone());
    }
    let Some((column, why)) = candidates.iter().flatten().find_map(key_problem) else { return Ok(Vec::new()) };
    let remedy = match mode {
        Mode::ChangeTracking | Mode::NetChanges => "This mode needs the whole primary key",
        _ => "Set `key` to other columns that identify a row, or to [] for none",
    };
    Err(Error::table(format!("the key column `{}` {why}. {remedy}", column.name)))
}

/// The table's columns that the key is made of, as a keyset for looking rows up.
pub fn key_of(live: &LiveTable, shape: &Shape, options: &TableOptions) -> Option<Keyset> {
    Keyset::whole(live, options.filter.as_deref()).on(
        live,
        shape.key_columns().map(|column| (column.source_id(), false)),
        true,
    )
}

/// Whether the server enforces that no two rows share the key.
pub fn key_is_enforced(live: &LiveTable, shape: &Shape) -> bool {
    live.unique_indexes
        .iter()
        .any(|index| index.iter().all(|(id, _)| shape.key_columns().any(|column| column.source_id() == *id)))
}

/// The columns by which a snapshot is split into ranges. They need not be the key that events carry. They are never
/// excluded or hashed columns, because the ranges' bounds are stored in checkpoints.
pub fn paging(live: &LiveTable, options: &TableOptions) -> Result<Keyset> {
    paging_in(live, options, None)
}

/// As [`paging`], but prefers the index with the given `order`, so that a snapshot under way keeps its index.
pub fn paging_in(live: &LiveTable, options: &TableOptions, order: Option<&str>) -> Result<Keyset> {
    let whole = Keyset::whole(live, options.filter.as_deref());
    let is_public = |id: i32| live.column(id).is_some_and(|column| !is_secret(column, options));
    if let Some(name) = &options.split_by {
        let column = find_own(live, "split_by", name)?;
        let sortable = column.sql_type.is_some_and(|sql_type| !sql_type.is_large());
        let keyset = whole.on(live, [(column.id, false)], false).filter(|_| sortable && is_public(column.id));
        return keyset.ok_or_else(|| {
            Error::table("`split_by` must name a column that can be sorted, and is neither excluded nor hashed")
        });
    }
    // The clustered index is best, since reading along it needs no row lookups and keeps no row locks. But an update
    // can move a row in that index to a range that has already been read. Other modes stream that update, whereas a
    // full refresh would miss the row.
    let is_published = |id: i32| live.column(id).is_some_and(|column| is_wanted(column, options));
    let clustered = live
        .clustered
        .iter()
        .filter(|index| options.mode() != Some(Mode::FullRefresh) && index.iter().all(|(id, _)| is_published(*id)));
    let usable = clustered.chain(&live.unique_indexes).filter(|index| index.iter().all(|(id, _)| is_public(*id)));
    let keysets: Vec<Keyset> = usable.filter_map(|index| whole.on(live, index.iter().copied(), true)).collect();
    let in_order = keysets.iter().find(|keyset| order == Some(&keyset.order()));
    Ok(in_order.or(keysets.first()).cloned().unwrap_or(whole))
}

/// Notes for an operator on how this table is copied: the columns that are left out, and the lack of a key.
pub fn notes(live: &LiveTable, mode: Mode, shape: &Shape, options: &TableOptions) -> Vec<String> {
    let note = |column: &LiveColumn| {
        let why = match shape.column(column.id) {
            _ if !options.chooses(&column.name) => return None,
            Some(column) if column.captured => return None,
            _ if !is_wanted(column, options) => {
                "it is computed from an excluded or hashed column. To publish it, name it in `columns` or hash_columns"
            }
            _ if column.computed => "its capture instance lacks it, or a column that it reads",
            _ => "its capture instance lacks it",
        };
        Some(format!("the column `{}` is left out, because {why}", column.name))
    };
    let mut notes: Vec<String> = live.columns.iter().filter_map(note).collect();
    if shape.key.is_empty() && mode.is_cdc() {
        notes.push(
            "it has no key, so its rows are identified by all their values, and its snapshot is one SELECT. Set `key` \
             if some columns identify a row"
                .to_owned(),
        );
    }
    notes
}
