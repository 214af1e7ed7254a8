//! A table's shape is the part of its schema that is replicated: the selected columns, and the key. Comparing two
//! shapes gives the schema changes, and tells whether the table must be reloaded.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{SqlType, change::Change};

const BASE_TYPE_PREFIX: &str = "_tr_type_";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// SQL Server's `column_id`, which survives a rename and is never reused within a table.
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub sql_type: SqlType,
    pub nullable: bool,
    /// False for a column added after its capture instance was made. Events lack it until a new
    /// instance takes over.
    pub captured: bool,
    /// For a column in `hash_columns`, its type in the source. `sql_type` is then the type of the hash.
    pub hashed_from: Option<SqlType>,
    /// For a [companion](Column::companion), whether its value is upper-cased as well as trimmed.
    pub ignores_case: bool,
}

impl Column {
    /// A column of `add_columns` has a hash of its name as its id, above any that SQL Server gives out.
    pub const FIRST_ADDED_ID: i32 = 1 << 30;

    pub fn new(id: i32, name: impl Into<String>, sql_type: SqlType, nullable: bool) -> Self {
        Self { id, name: name.into(), sql_type, nullable, captured: true, hashed_from: None, ignores_case: false }
    }

    /// The companion of a text key column: an added column that holds the key in normalized form.
    ///
    /// Under most collations `abc` and `ABC ` are the same key. When a key's text changes in that way, only CDC with
    /// all changes reports the old text, so in the other modes the target would keep a stale row. Those modes key their
    /// events by the companion instead, which SQL Server computes. Its id is the negative of the key column's.
    pub fn companion(&self, ignores_case: bool) -> Column {
        Column { id: -self.id, name: format!("_tr_key_{}", self.name), ignores_case, ..self.clone() }
    }

    /// The companion of a `sql_variant` column: an added column that holds the name of each value's base type.
    pub fn base_type_companion(&self) -> Column {
        let (name, sql_type) = (format!("{BASE_TYPE_PREFIX}{}", self.name), SqlType::NVarChar(Some(128)));
        Column { id: -self.id, name, sql_type, ..self.clone() }
    }

    pub fn is_companion(&self) -> bool {
        self.id < 0
    }

    pub fn holds_base_type(&self) -> bool {
        self.is_companion() && self.name.starts_with(BASE_TYPE_PREFIX)
    }

    /// The id of the source column that supplies the values. It differs from `id` only for a companion.
    pub fn source_id(&self) -> i32 {
        self.id.abs()
    }

    pub fn source_type(&self) -> SqlType {
        self.hashed_from.unwrap_or(self.sql_type)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// SQL Server's `object_id`. Column ids are comparable only between shapes with the same object id.
    pub object_id: i32,
    pub columns: Vec<Column>,
    /// The ids of the key's columns, in key order. Empty for a table with no key.
    pub key: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference<'a> {
    Added(&'a Column),
    Dropped(&'a Column),
    Altered { old: &'a Column, new: &'a Column },
    Renamed { old: &'a Column, new: &'a Column },
    Key { old: Vec<&'a str>, new: Vec<&'a str> },
}

impl Shape {
    pub fn column(&self, id: i32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// The columns that events carry.
    pub fn captured(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.captured)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|id| self.column(*id))
    }

    /// Finds `column` of this shape in `new`. Columns match by id, or by name if the table was dropped and created
    /// again, since that assigns new ids.
    pub fn successor<'a>(&self, column: &Column, new: &'a Shape) -> Option<&'a Column> {
        match self.object_id == new.object_id {
            true => new.column(column.id),
            false => new.columns.iter().find(|other| other.name == column.name),
        }
    }

    pub fn differences<'a>(&'a self, after: &'a Shape) -> Vec<Difference<'a>> {
        let mut differences = Vec::new();
        for old in &self.columns {
            let Some(new) = self.successor(old, after) else {
                differences.push(Difference::Dropped(old));
                continue;
            };
            if old.name != new.name {
                differences.push(Difference::Renamed { old, new });
            }
            if (old.sql_type, old.nullable, old.hashed_from) != (new.sql_type, new.nullable, new.hashed_from) {
                differences.push(Difference::Altered { old, new });
            }
        }
        let added = after.columns.iter().filter(|new| after.successor(new, self).is_none());
        differences.extend(added.map(Difference::Added));

        let old_key = self.key_columns().map(|old| self.successor(old, after).map(|new| new.id));
        if !old_key.eq(after.key.iter().copied().map(Some)) {
            let names = |shape: &'a Shape| shape.key_columns().map(|column| column.name.as_str()).collect();
            differences.push(Difference::Key { old: names(self), new: names(after) });
        }
        differences
    }

    /// Whether a change to `after` alters the published values of existing rows. No change event would carry those
    /// values, so the table needs a new snapshot.
    pub fn needs_reload(&self, after: &Shape) -> bool {
        let newly_captured = |new: &Column| {
            !after.successor(new, self).is_some_and(|old| old.captured && old.ignores_case == new.ignores_case)
        };
        // Without a key, all of a row's values identify it, so any dropped column or changed type matters.
        let is_keyless = after.key.is_empty();
        after.captured().any(newly_captured)
            || self.differences(after).iter().any(|difference| match difference {
                Difference::Dropped(old) if is_keyless => old.captured,
                Difference::Altered { old, new } if is_keyless && old.sql_type != new.sql_type => new.captured,
                Difference::Altered { old, new } => {
                    new.captured && (!old.sql_type.widens_to(new.sql_type) || old.hashed_from != new.hashed_from)
                }
                Difference::Key { .. } => true,
                _ => false,
            })
    }
}

impl Difference<'_> {
    pub fn change(&self) -> Change {
        match self {
            Difference::Added(_) => Change::AddColumn,
            Difference::Dropped(_) => Change::DropColumn,
            Difference::Altered { .. } => Change::AlterColumn,
            Difference::Renamed { .. } => Change::RenameColumn,
            Difference::Key { .. } => Change::Key,
        }
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let declared = |column: &Column| {
            let (null, hashed) = (
                if column.nullable { "NULL" } else { "NOT NULL" },
                if column.hashed_from.is_some() { ", hashed" } else { "" },
            );
            format!("{} {null}{hashed}", column.source_type())
        };
        match self {
            Difference::Added(new) => write!(f, "+ {} {}", new.name, declared(new)),
            Difference::Dropped(old) => write!(f, "- {} {}", old.name, declared(old)),
            Difference::Altered { old, new } => write!(f, "~ {} {} -> {}", new.name, declared(old), declared(new)),
            Difference::Renamed { old, new } => write!(f, "~ {} renamed to {}", old.name, new.name),
            Difference::Key { old, new } => write!(f, "~ key ({}) -> ({})", old.join(", "), new.join(", ")),
        }
    }
}
