//! Carries rows over from one layout into a wider one, for a table that many databases share.

use super::{event::Event, layout::Layout};
use crate::model::{
    Shape, Value, union,
    union::{DATABASE_COLUMN_ID, widen},
};

/// For each field of the wider layout, the index of the field that fills it.
pub struct Translation(Vec<Option<usize>>);

impl Translation {
    /// From the events of one database's shape, `own`, into the `union`'s.
    pub fn into_union(own: &Shape, union: &Shape) -> Translation {
        Translation(union.columns.iter().map(|column| union::source_of(own, union, column.id)).collect())
    }

    /// From the events of an earlier union into a later one's. The ids of their columns agree.
    pub fn between(earlier: &Layout, later: &Layout) -> Translation {
        let field = |id: i32| earlier.fields.iter().position(|field| field.column_id == id);
        Translation(later.fields.iter().map(|later| field(later.column_id)).collect())
    }

    /// Gives the event's rows the fields of `layout`, the wider one.
    pub fn apply(&self, layout: &Layout, event: &mut Event<'_>) {
        for row in [&mut event.before, &mut event.after].into_iter().flatten() {
            let values = layout.fields.iter().zip(&self.0).map(|(field, source)| match source {
                Some(index) => widen(row[*index], field.sql_type),
                None if field.column_id == DATABASE_COLUMN_ID => Value::Text(event.database),
                None => Value::Null,
            });
            *row = values.collect();
        }
    }
}
