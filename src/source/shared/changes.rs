//! Decides what one tenant's schema change means for the shared table: how the union changes, and whether the change
//! is new. A release reaches the tenants one by one, and only the first to bring a change has it announced.

use super::members::Members;
use crate::{
    config::TableOptions,
    model::{
        Column, Error, Result, Shape, StreamName,
        change::Change,
        checkpoint::Checkpoint,
        control::{ControlEvent, Ddl},
        hash::stable_hash,
        shape::Difference,
        tenant::{Announced, Sharing},
        union::{self, Conflict},
    },
};

/// A table that has had more changes than this forgets the oldest. A tenant that brings one of those has it announced
/// again.
const ANNOUNCED_KEPT: usize = 256;

/// The outcome for one batch of a tenant.
pub struct Review {
    /// The shared table's checkpoint, with the new union. It is still in its old epoch.
    pub next: Checkpoint,
    /// The change to announce, with a line for each of the tenant's columns that it concerns.
    pub announcement: Option<(Ddl, Vec<String>)>,
    /// The epoch of the latest announcement that covers a part of the tenant's change.
    pub announced_at: Option<i32>,
}

/// One part of a tenant's schema change.
struct Part {
    change: Change,
    description: String,
    column: Option<String>,
    /// Another tenant has the column as the change leaves it, so the target has been given it already.
    is_known: bool,
}

/// Fails if the tenant's contribution, `own`, conflicts with another's. `events` are the tenant's own control events.
pub fn review(
    shared: &Checkpoint,
    members: &Members,
    (database, own): (&str, &Shape),
    events: &[ControlEvent],
    options: &TableOptions,
) -> Result<Review> {
    let mut next = shared.clone();
    let sharing = next.sharing.as_deref_mut().expect("the table is shared");
    let binding: Vec<_> =
        members.others(database).filter(|(.., is_live)| *is_live).map(|(name, it, _)| (name, it)).collect();
    let is_used = |column: &Column| {
        (column.is_companion() || options.chooses(&column.name))
            && members.others(database).any(|(_, other, _)| other.counterpart(column, &shared.shape).is_some())
    };
    next.shape = union::unite(&shared.shape, own, &binding, is_used, &mut sharing.last_column_id).map_err(refusal)?;

    let ddls = || events.iter().filter_map(|event| Some((event.ddl.as_ref()?, &*event.shape)));
    let parts = ddls().flat_map(|(ddl, after)| parts(ddl, after, members, database));
    let (mut news, mut announced_at) = (Vec::new(), None);
    for part in parts {
        let earlier = sharing.announced.iter().find(|it| it.change == stable_hash(&part.description));
        announced_at = announced_at.max(earlier.map(|it| it.epoch));
        news.extend((earlier.is_none() && !part.is_known).then_some(part));
    }
    if news.is_empty() && next.shape == shared.shape {
        return Ok(Review { next, announcement: None, announced_at });
    }
    remember(sharing, &news, shared.epoch + 1, &next.shape);

    let differences = shared.shape.differences(&next.shape);
    let of_union = differences.iter().map(Difference::change).filter(|change| *change != Change::DropColumn);
    let mut changes: Vec<Change> = news.iter().map(|part| part.change).chain(of_union).collect();
    changes.sort();
    changes.dedup();
    let ddl = Ddl {
        changes,
        before: shared.shape.clone(),
        statement: ddls().find_map(|(ddl, _)| ddl.statement.clone()),
        renamed_to: ddls().find_map(|(ddl, _)| ddl.renamed_to.clone()),
        dba_statement: ddls().find_map(|(ddl, _)| ddl.dba_statement.clone()),
        subject: None,
    };
    let announced_at = if news.is_empty() { announced_at } else { Some(shared.epoch + 1) };
    let lines = news.into_iter().filter(|part| part.column.is_some()).map(|part| part.description).collect();
    Ok(Review { next, announcement: Some((ddl, lines)), announced_at })
}

fn parts(ddl: &Ddl, after: &Shape, members: &Members, database: &str) -> Vec<Part> {
    let is_elsewhere = |column: &Column| {
        let mut theirs = members.others(database).filter_map(|(_, other, _)| other.counterpart(column, after));
        theirs.any(|theirs| theirs.sql_type == column.sql_type)
    };
    let differences = ddl.before.differences(after);
    let of_columns = differences.iter().map(|difference| {
        let (column, is_known) = match *difference {
            Difference::Added(new) | Difference::Renamed { new, .. } => (Some(new), is_elsewhere(new)),
            Difference::Altered { old, new } => (Some(new), old.sql_type != new.sql_type && is_elsewhere(new)),
            Difference::Dropped(old) => (Some(old), false),
            Difference::Key { .. } => (None, false),
        };
        let column = column.map(|column| column.name.to_lowercase());
        Part { change: difference.change(), description: difference.to_string(), column, is_known }
    });
    let of_table = ddl.changes.iter().filter(|change| !change.is_alter()).map(|change| {
        let description = format!("{change} {:?} {:?}", ddl.renamed_to, ddl.statement);
        Part { change: *change, description, column: None, is_known: false }
    });
    of_columns.chain(of_table).collect()
}

/// Notes that the control event that begins `epoch` announces `news`.
fn remember(sharing: &mut Sharing, news: &[Part], epoch: i32, union: &Shape) {
    // A truncate is no part of a release, so each one is new.
    sharing.announced.extend(news.iter().filter(|part| part.change != Change::Truncate).map(|part| Announced {
        change: stable_hash(&part.description),
        column: part.column.as_deref().map(stable_hash),
        epoch,
    }));
    // Once no tenant has a column, adding and dropping it again are new changes.
    let names: Vec<u32> = union.columns.iter().map(|column| stable_hash(&column.name.to_lowercase())).collect();
    sharing.announced.retain(|it| it.column.is_none_or(|column| names.contains(&column)));
    sharing.announced.drain(..sharing.announced.len().saturating_sub(ANNOUNCED_KEPT));
}

fn refusal(conflict: Conflict<'_>) -> Error {
    Error::table(format!(
        "{conflict}, so the table waits here, and reloads once every database has changed likewise. If {} is no longer \
         wanted, run `tailrace destroy {}`",
        conflict.database,
        StreamName::option(conflict.database)
    ))
}
