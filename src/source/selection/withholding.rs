//! Keeps excluded and hashed columns out of Kafka when a table or a column is renamed.
//!
//! The pipeline file withholds columns by name, so a rename would silently publish one. Each checkpoint therefore
//! records the ids of the withheld columns, and a table stops if one of them would become less protected. A withheld
//! name that matches no column is reported as a likely typo, for the same reason.

use std::{collections::BTreeSet, time::Instant};

use super::{
    columns::{is_secret, is_wanted, lists},
    tables::{Listing, select_tables},
};
use crate::{
    config::{Pipeline, TableOptions},
    kafka::checkpoints::Checkpoints,
    lexer,
    model::{
        Error, Result, TableName,
        checkpoint::{Checkpoint, Presence, Withheld, WithheldObject},
        error::{closest, did_you_mean},
        hash::fingerprint,
        identifier::same_name,
    },
    source::context::Context,
    sqlserver::{
        Server,
        catalog::{self, LiveColumn, LiveTable, query},
    },
};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Secrecy {
    Clear,
    Hashed,
    Excluded,
}

pub fn hashed(name: &str) -> String {
    let bare = lexer::quoted_name(name).filter(|(_, rest)| rest.is_empty()).map(|(bare, _)| bare);
    fingerprint(&bare.as_deref().unwrap_or(name).to_lowercase())
}

fn listed(options: &TableOptions) -> Option<String> {
    options.columns.as_ref().map(|names| fingerprint(&names.join("\n")))
}

fn secret_names(options: &TableOptions) -> impl Iterator<Item = &String> {
    options.exclude_columns.iter().chain(&options.hash_columns)
}

/// Whether the object and column ids in the checkpoint are those of `live`. After a `rebind` they may be another
/// database's.
fn follows(checkpoint: &Checkpoint, live: &LiveTable) -> bool {
    checkpoint.shape.object_id == live.entry.object_id && !checkpoint.owes_reload()
}

impl Secrecy {
    fn of(column: &LiveColumn, options: &TableOptions) -> Secrecy {
        match (is_wanted(column, options), is_secret(column, options)) {
            (false, _) => Secrecy::Excluded,
            (true, true) => Secrecy::Hashed,
            (true, false) => Secrecy::Clear,
        }
    }

    /// How the pipeline file would treat a column by its former name, given the hash of that name.
    fn of_former(name: &str, options: &TableOptions) -> Secrecy {
        let holds = |names: &Vec<String>| names.iter().any(|typed| hashed(typed) == name);
        match () {
            () if holds(&options.exclude_columns) || !options.columns.iter().all(holds) => Secrecy::Excluded,
            () if holds(&options.hash_columns) => Secrecy::Hashed,
            () => Secrecy::Clear,
        }
    }
}

/// Fails if the table `name` would publish something that the pipeline file withholds under a former name of the table
/// or of one of its columns. The former names come from `checkpoints`.
pub fn examine<'a>(
    pipeline: &Pipeline,
    (name, options): (&TableName, &TableOptions),
    live: &LiveTable,
    checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
) -> Result<()> {
    let object_id = live.entry.object_id;
    for checkpoint in checkpoints {
        let record = checkpoint.withheld.objects.iter().find(|object| object.object_id == object_id);
        if checkpoint.table == *name {
            record.iter().try_for_each(|record| check_columns(live, options, record))?;
            check_new_columns(live, options, checkpoint)?;
        } else if object_id != 0
            && (record.is_some() || checkpoint.shape.object_id == object_id)
            && let Some(former) = pipeline.tables.select([&checkpoint.table]).get(&checkpoint.table)
        {
            check_table(live, options, (&checkpoint.table, former), record)?;
        }
    }
    Ok(())
}

/// Whether the column is now less protected than it `was`. An operator can release an excluded column on purpose, by
/// naming it in a new or changed `columns` list.
fn leaks(column: &LiveColumn, was: Secrecy, options: &TableOptions, listed_before: &Option<String>) -> bool {
    let is_released = was == Secrecy::Excluded && options.columns.is_some() && listed(options) != *listed_before;
    Secrecy::of(column, options) < was && !is_released
}

fn remedy(column: &LiveColumn, was: Secrecy) -> String {
    let (key, release) = match was {
        Secrecy::Hashed => ("hash_columns", "take the old name out of the file"),
        _ => ("exclude_columns", "take the old name out of the file, or give the table a new `columns` that names it"),
    };
    format!("Add `{}` to {key} for the table. If it may be published, {release}", column.name)
}

fn check_columns(live: &LiveTable, options: &TableOptions, record: &WithheldObject) -> Result<()> {
    for (id, former) in &record.columns {
        let was = Secrecy::of_former(former, options);
        if let Some(column) = live.column(*id).filter(|column| leaks(column, was, options, &record.listed)) {
            return Err(Error::table(format!(
                "an excluded or hashed column has been renamed to `{}`, and would now be published. {}",
                column.name,
                remedy(column, was)
            )));
        }
    }
    Ok(())
}

/// Column ids cannot reveal a rename in a view, a query or a recreated table. So there, this fails if a withheld column
/// has disappeared and a new column would be published.
fn check_new_columns(live: &LiveTable, options: &TableOptions, checkpoint: &Checkpoint) -> Result<()> {
    let has_ids = live.query.is_none() && follows(checkpoint, live);
    let Some(record) = checkpoint.withheld.objects.last().filter(|_| !has_ids && options.columns.is_none()) else {
        return Ok(());
    };
    let is_new = |column: &&LiveColumn| !checkpoint.shape.columns.iter().any(|old| same_name(&old.name, &column.name));
    for (_, former) in &record.columns {
        let was = Secrecy::of_former(former, options);
        if was > Secrecy::Clear
            && live.columns.iter().all(|column| hashed(&column.name) != *former)
            && let Some(column) = live.own_columns().filter(is_new).find(|column| !is_secret(column, options))
        {
            return Err(Error::table(format!(
                "an excluded or hashed column is gone, and the new column `{}` may be the same one. {}",
                column.name,
                remedy(column, was)
            )));
        }
    }
    Ok(())
}

fn check_table(
    live: &LiveTable,
    options: &TableOptions,
    (former_name, former): (&TableName, &TableOptions),
    record: Option<&WithheldObject>,
) -> Result<()> {
    let was = |column: &LiveColumn| {
        let names = record.iter().flat_map(|record| &record.columns).filter(|(id, _)| *id == column.id);
        let by_id = names.map(|(_, name)| Secrecy::of_former(name, former)).next().unwrap_or(Secrecy::Clear);
        let by_name = Secrecy::of(column, former);
        if by_id > by_name { by_id } else { by_name }
    };
    let leaked = live.columns.iter().filter(|column| leaks(column, was(column), options, &listed(former)));
    let mut leaked: Vec<String> = leaked.map(|column| format!("`{}`", column.name)).collect();
    if former.filter.is_some()
        && options.filter != former.filter
        && !(options.named_exactly && options.filter.is_some())
    {
        leaked.push("the rows outside `where`".to_owned());
    }
    if leaked.is_empty() {
        return Ok(());
    }
    Err(Error::table(format!(
        "it was {former_name}, and under its new name it would publish what was withheld under the old one: {}. Give \
         the new name an entry in [[tables]] that withholds the same. If all of it may be published, remove those \
         settings from the entry for {former_name}",
        leaked.join(", ")
    )))
}

/// An error for each column name that a pattern's entry excludes or hashes, but that none of the pattern's tables has
/// or ever had. An entry for a single table is checked with that table. `elsewhere` are the [`hashed`] names that
/// other databases have.
pub async fn misspelt(
    pipeline: &Pipeline,
    server: &Server,
    listing: &Listing,
    known: &Checkpoints,
    elsewhere: &BTreeSet<String>,
) -> Result<Vec<Error>> {
    let entries = pipeline.tables.entries();
    let entries: Vec<_> = entries
        .filter(|(pattern, options)| pattern.exact().is_none() && secret_names(options).next().is_some())
        .collect();
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let (selected, by_object) =
        (select_tables(pipeline, listing, [].into_iter()), catalog::column_names(server).await?);
    let mut mistakes = Vec::new();
    for (pattern, options) in entries {
        let mut columns = BTreeSet::new();
        for table in pattern.select(selected.keys()) {
            match (&selected[table].query, listing.get(table)) {
                (Some(text), _) => {
                    let described = query::describe(server, text.clone(), query::entry(table)).await;
                    columns.extend(described.into_iter().flat_map(|live| live.columns).map(|column| column.name));
                }
                (None, entry) => {
                    columns.extend(entry.and_then(|it| by_object.get(&it.object_id)).cloned().unwrap_or_default())
                }
            }
        }
        let has_matched = |name: &str| {
            let mut stored = pattern.select(known.tables.keys()).into_iter();
            columns.iter().any(|column| same_name(name, column))
                || elsewhere.contains(&hashed(name))
                || stored.any(|table| known.tables[table].withheld.matched.contains(&hashed(name)))
        };
        for name in secret_names(&options).filter(|name| !columns.is_empty() && !has_matched(name)) {
            let key = if lists(&options.hash_columns, name) { "hash_columns" } else { "exclude_columns" };
            mistakes.push(Error::table(format!(
                "[[tables]] {pattern}: `{key}` names the column `{name}`, which none of its tables has, so it withholds \
                 nothing. Correct the name, or take it out.{}",
                did_you_mean(name, &columns)
            )));
        }
    }
    Ok(mistakes)
}

/// Fails if the table would publish something that the pipeline file withholds. Must be called before anything is
/// published under the description `live`. `since` is a moment before that description was read.
pub async fn refuse_leaks(
    context: &Context,
    table @ (own_name, options): (&TableName, &TableOptions),
    checkpoint: Option<&Checkpoint>,
    live: &LiveTable,
    since: Instant,
) -> Result<()> {
    examine(&context.pipeline, table, live, checkpoint)?;
    // A stream that has ended counts as new, because its table may be returning from a name under which more was
    // withheld.
    let is_continued = |checkpoint: &Checkpoint| follows(checkpoint, live) && checkpoint.presence != Presence::Ended;
    let is_new = !checkpoint.is_some_and(is_continued);
    if !is_new || !context.pipeline.tables.entries().any(|(_, options)| options.withholds()) {
        return Ok(());
    }
    let known = context.checkpoints(since).await?;
    examine(&context.pipeline, table, live, known.tables.values().filter(|other| other.table != *own_name))?;

    // The check for typos at startup skips a pattern that has no table yet, so repeat it if this table suggests one.
    let clear = || live.columns.iter().filter(|column| !is_secret(column, options)).map(|column| &column.name);
    let is_lacking = |name: &&String| !live.columns.iter().any(|column| same_name(name, &column.name));
    if secret_names(options).filter(is_lacking).any(|name| closest(name, clear()).is_some()) {
        let listing = catalog::list(&context.server).await?;
        let elsewhere = context.tenant.as_ref().map(|tenant| tenant.withheld_names(own_name)).unwrap_or_default();
        Error::combine(misspelt(&context.pipeline, &context.server, &listing, &known, &elsewhere).await?)?;
    }
    Ok(())
}

/// Whether the table has been renamed from `own_name`, and the file withholds more under the new name.
pub fn is_stricter_under_new_name(
    pipeline: &Pipeline,
    (own_name, own): (&TableName, &TableOptions),
    live: &LiveTable,
) -> bool {
    let name = &live.entry.name;
    name != own_name
        && pipeline.tables.select([name]).get(name).is_some_and(|new| {
            new.filter.is_some() && new.filter != own.filter
                || live.columns.iter().any(|column| Secrecy::of(column, new) > Secrecy::of(column, own))
        })
}

/// The record of withheld columns that the checkpoint should hold for the table as it is now.
pub async fn record(
    server: &Server,
    (name, options): (&TableName, &TableOptions),
    live: &LiveTable,
    checkpoint: &Checkpoint,
) -> Result<Withheld> {
    let stored = &checkpoint.withheld;
    if !options.withholds() {
        return Ok(Withheld::default());
    }
    let (object_id, last_id) = (live.entry.object_id, checkpoint.shape.object_id);
    let mut earlier = stored.objects.clone();
    if earlier.iter().all(|object| object.object_id != last_id) {
        earlier.push(WithheldObject { object_id: last_id, ..WithheldObject::default() });
    }
    let mut objects = Vec::new();
    for object in earlier.into_iter().filter(|object| object.object_id != object_id) {
        let exists = last_id == object_id || {
            let found = catalog::locate(server, name, object.object_id).await?;
            found.iter().any(|entry| entry.object_id == object.object_id)
        };
        objects.extend(exists.then_some(object));
    }
    let secret = live.columns.iter().filter(|column| is_secret(column, options));
    let columns: Vec<(i32, String)> = secret.map(|column| (column.id, hashed(&column.name))).collect();
    let has_matched = |name: &String| stored.matched.contains(name) || columns.iter().any(|(_, now)| now == name);
    let matched = secret_names(options).map(|name| hashed(name)).filter(has_matched).collect();
    objects.push(WithheldObject { object_id, columns, listed: listed(options) });
    Ok(Withheld { objects, matched })
}
