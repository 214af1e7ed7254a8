//! Reloads a table whose published values are out of date although no row and no column type has changed.
//!
//! That happens when a setting such as `time_precision` changes, when a column gets another collation, or when a
//! column is narrowed and widened again under Change Tracking. The checkpoint stores what the values depend on, and
//! this module compares that with the present each time the table is described.

use std::collections::BTreeMap;

use tracing::warn;

use crate::{
    config::{InvalidText, Risk},
    format::avro::encoding::Encoding,
    model::{Result, SqlType, checkpoint::ValueDependencies, control::Reason, cursor::Mode, hash::fingerprint},
    source::{control_batch::ControlBatch, epochs, interrupt::Interrupt, modes::ModeReader, table::Table},
    sqlserver::{
        catalog::{self, LiveColumn},
        storage::partitions,
    },
};

/// Stores the present dependencies in the checkpoint, and starts a reload if they change any published value.
pub async fn reload_if_changed(table: &mut Table<'_>, mode: &mut ModeReader) -> Result<(), Interrupt> {
    let current = dependencies(table).await?;
    if table.checkpoint.value_dependencies.as_ref() == Some(&current) {
        return Ok(());
    }
    let tracking_tables = table
        .checkpoint
        .value_dependencies
        .as_ref()
        .and_then(|stored| stored.tracking_table)
        .zip(current.tracking_table);
    if tracking_tables.is_some_and(|(then, now)| then != now) {
        mode.validate(table).await?;
        // Change Tracking was turned off and on. The table's begin version shows that too, but only if the database's
        // version has moved since.
        return Err(Interrupt::Truncated);
    }
    let has_just_begun = table.checkpoint.snapshot.as_ref().is_some_and(|snapshot| snapshot.rows == 0);
    let cause =
        table.checkpoint.value_dependencies.as_ref().and_then(|stored| cause_to_reload(table, stored, &current));
    let Some(cause) = cause.filter(|_| !has_just_begun) else {
        table.checkpoint.value_dependencies = Some(current);
        table.mark_dirty();
        return Ok(());
    };
    // A restore or a truncate can cause the same difference, and each has its own handling. Validation detects those.
    mode.validate(table).await?;
    warn!("{}: {cause}. Reloading the table", table.task.name);
    let mut batch = ControlBatch::new(table.checkpoint);
    batch.checkpoint.value_dependencies = Some(current);
    epochs::change_shape(table, batch, table.checkpoint.shape.clone(), None, Some(Reason::Backfill)).await
}

/// What the table's values depend on at present.
pub async fn dependencies(table: &Table<'_>) -> Result<ValueDependencies> {
    let mut collations = BTreeMap::<String, Vec<i32>>::new();
    for column in &table.live.columns {
        column.collation.iter().for_each(|name| collations.entry(name.clone()).or_default().push(column.id));
    }
    let definition = definition(table).await?;
    let tracking_table = match &table.checkpoint.value_dependencies {
        _ if definition.is_none() => None,
        Some(known) if known.definition == definition && known.tracking_table.is_some() => known.tracking_table,
        _ => partitions::tracking_table(&table.context.server, table.live.entry.object_id).await?,
    };
    Ok(ValueDependencies {
        time_precision: table.context.config.time_precision,
        replaces_text: table.task.options.invalid_text == InvalidText::Replace,
        definition,
        tracking_table,
        collations,
        expressions: table
            .live
            .columns
            .iter()
            .filter_map(|it| Some((it.id, fingerprint(it.added.as_ref()?))))
            .collect(),
    })
}

/// The table's `modify_date` and a hash of its definition. If the date moves while the hash stays the same, something
/// was altered that the catalog no longer shows.
async fn definition(table: &Table<'_>) -> Result<Option<(i64, String)>> {
    let entry = &table.live.entry;
    // Only Change Tracking needs this. CDC has a DDL history, and a watermark's checks compare every value.
    if table.task.mode != Mode::ChangeTracking {
        return Ok(None);
    }
    let known = table.checkpoint.value_dependencies.as_ref().and_then(|stored| stored.definition.as_ref());
    if known.is_some_and(|(modified, _)| *modified == entry.modified) {
        return Ok(known.cloned());
    }
    // Types that round are left out of the hash, so that a change to one is never accounted for and causes a reload.
    // Such a column may have been narrowed, and lost digits, before it was widened.
    let describe = |column: &LiveColumn| {
        let sql_type = column.sql_type.filter(|sql_type| !rounds(*sql_type));
        serde_json::json!([column.id, column.name, sql_type, column.nullable])
    };
    let columns: Vec<_> = table.live.own_columns().map(describe).collect();
    // Index maintenance also moves `modify_date`, so the partition ids are hashed to account for it. Constraints are
    // not hashed, because they are often dropped in order to alter a column.
    let partitions = catalog::partition_ids(&table.context.server, entry.object_id).await?;
    let all = serde_json::json!([entry.name, entry.has_cdc, entry.tracked_since, columns, partitions]);
    Ok(Some((entry.modified, fingerprint(&all.to_string()))))
}

fn cause_to_reload(table: &Table<'_>, then: &ValueDependencies, now: &ValueDependencies) -> Option<&'static str> {
    let shape = &table.checkpoint.shape;
    let mut values = shape.captured().filter(|column| !shape.key.contains(&column.id));
    let collation = |dependencies: &ValueDependencies, id| {
        dependencies.collations.iter().find(|(_, ids)| ids.contains(&id)).map(|(name, _)| name.clone())
    };
    let is_recollated = |id| collation(then, id).zip(collation(now, id)).is_some_and(|(then, now)| then != now);
    let definitions = then.definition.as_ref().zip(now.definition.as_ref());
    let is_altered = definitions.is_some_and(|(then, now)| then.0 != now.0 && then.1 == now.1);
    Some(match () {
        () if values.any(|it| {
            Encoding::of(it.sql_type, then.time_precision) != Encoding::of(it.sql_type, now.time_precision)
        }) =>
        {
            "time_precision has changed"
        }
        () if now
            .expressions
            .iter()
            .any(|(id, new)| then.expressions.iter().any(|old| old.0 == *id && old.1 != *new)) =>
        {
            "an expression in add_columns has changed"
        }
        () if then.replaces_text && !now.replaces_text => {
            "invalid_text is no longer \"replace\", and published text may hold replacement characters"
        }
        () if shape.captured().any(|column| is_recollated(column.source_id())) => {
            "a column has another collation, which can change its text"
        }
        () if is_altered && !table.task.options.accept.contains(&Risk::UnseenAlters) => {
            "it has been altered in a way that can have changed values, and only CDC records such changes"
        }
        () => return None,
    })
}

/// Whether narrowing a column of this type silently rounds its values, where other types would fail the `ALTER`.
fn rounds(sql_type: SqlType) -> bool {
    use SqlType::*;
    matches!(
        sql_type.canonical(),
        Decimal(..)
            | Numeric(..)
            | Real
            | Float
            | Time(_)
            | SmallDateTime
            | DateTime
            | DateTime2(_)
            | DateTimeOffset(_)
    )
}
