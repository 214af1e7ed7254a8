//! The rule by which the `exclude` keys of `[[tables]]` leave tables out.

use super::{Pattern, TableName};

/// Whether an entry leaves its tables out, or brings them back. `None` if it does neither.
///
/// A pattern without the key brings nothing back, so that one which only sets options cannot publish a table by
/// accident.
pub fn effect(name: &Pattern, exclude: Option<bool>) -> Option<bool> {
    exclude.or(name.exact().map(|_| false))
}

/// `entries` are each entry's name and `exclude` key. The last one with an [`effect`] on the table decides.
pub fn is_excluded<'a>(entries: impl Iterator<Item = (&'a Pattern, Option<bool>)>, table: &TableName) -> bool {
    let matching = entries.filter(|(name, _)| name.matches(table));
    matching.filter_map(|(name, exclude)| effect(name, exclude)).last() == Some(true)
}
