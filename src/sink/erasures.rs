//! Recognizes the events of rows that `tailrace erase` has removed.

use std::collections::HashMap;

use crate::{
    format::avro::{event::Event, layout::Layout},
    model::{
        TableName,
        canonical::Form,
        command::Commands,
        erasure::{Erasure, KeyValue},
    },
};

/// One set for each key that the table has had, which is nearly always one.
#[derive(Default)]
pub struct Erasures(Vec<KeySet>);

struct KeySet {
    /// The key of one of the erasures, which stands for the columns of all.
    columns: Vec<KeyValue>,
    by_values: HashMap<Vec<Vec<u8>>, Vec<Erasure>>,
    /// The highest `below` of each stream, and the latest `at_ms`. Newer events need no closer look.
    below: HashMap<i64, i64>,
    latest_ms: i64,
}

impl Erasures {
    pub fn of(commands: &Commands, table: &TableName) -> Erasures {
        Erasures::new(commands.erasures(table).map(|(_, erasure)| erasure))
    }

    pub fn new<'a>(erasures: impl IntoIterator<Item = &'a Erasure>) -> Erasures {
        let mut sets: Vec<KeySet> = Vec::new();
        for erasure in erasures {
            let columns =
                |key: &[KeyValue]| Vec::from_iter(key.iter().map(|it| (it.column.clone(), it.column_id, it.sql_type)));
            let set = match sets.iter().position(|set| columns(&set.columns) == columns(&erasure.key)) {
                Some(index) => &mut sets[index],
                None => {
                    let (by_values, below) = Default::default();
                    sets.push_mut(KeySet { columns: erasure.key.clone(), by_values, below, latest_ms: 0 })
                }
            };
            let values = erasure.key.iter().map(|it| Form::of(it.sql_type).of_text(&it.value));
            set.by_values.entry(values.collect()).or_default().push(erasure.clone());
            set.latest_ms = set.latest_ms.max(erasure.at_ms);
            let below = set.below.entry(erasure.stream).or_default();
            *below = erasure.below.max(*below);
        }
        Erasures(sets)
    }

    #[inline]
    pub fn covers(&self, layout: &Layout, event: &Event<'_>) -> bool {
        self.0.iter().any(|set| set.covers(layout, event))
    }
}

impl KeySet {
    fn covers(&self, layout: &Layout, event: &Event<'_>) -> bool {
        let (seq, published_ms) = (event.metadata.seq, event.metadata.published_ms);
        if published_ms >= self.latest_ms && self.below.get(&event.stream).is_none_or(|below| seq >= *below) {
            return false;
        }
        let value = |column: &KeyValue| {
            let fields = layout.fields.iter().zip(event.row());
            let (_, value) = column.find(fields, |(field, _)| (&field.name, field.column_id))?;
            (!value.is_null()).then(|| Form::of(column.sql_type).of_text(&value.to_string()))
        };
        let erasures =
            self.columns.iter().map(value).collect::<Option<Vec<_>>>().and_then(|key| self.by_values.get(&key));
        let is_before = |it: &Erasure| if it.stream == event.stream { seq < it.below } else { published_ms < it.at_ms };
        erasures.into_iter().flatten().any(is_before)
    }
}
