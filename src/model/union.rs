//! The shape of a table that many databases share: the union of their shapes, with the database in the key.
//!
//! Column ids differ from one database to the next, so columns are matched by name. A column that some database has
//! renamed is therefore two columns here, for as long as both names are in use.

use std::fmt;

use super::{Column, LogicalType, Shape, SqlType, Value, shape::Difference, types::Length};

pub const DATABASE_COLUMN: &str = "_TR_DATABASE";
/// It is negative, like the id of every column that Tailrace adds, and no source column has its absolute value.
pub const DATABASE_COLUMN_ID: i32 = i32::MIN + 1;
/// The longest value of that column, in UTF-16 code units.
pub const MAX_DATABASE_NAME: u16 = 128;

/// Why a database's table cannot share the others' columns.
#[derive(Debug, PartialEq)]
pub struct Conflict<'a> {
    /// A database that is in the way.
    pub database: &'a str,
    /// What that database has, such as "the column `Total` as int".
    pub theirs: String,
    pub ours: String,
}

impl fmt::Display for Conflict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Conflict { database, theirs, ours } = self;
        write!(f, "{database} has {theirs}, and this database has {ours}. One target cannot hold both")
    }
}

impl Shape {
    pub fn is_shared(&self) -> bool {
        self.columns.first().is_some_and(|column| column.id == DATABASE_COLUMN_ID)
    }

    /// The column that has the values of `column` of another database's shape, `own`.
    pub fn counterpart(&self, column: &Column, own: &Shape) -> Option<&Column> {
        let differs_in_case = |other: &&Column| {
            other.name.to_lowercase() == column.name.to_lowercase()
                && own.columns.iter().all(|it| it.name != other.name)
        };
        let same_kind = || self.columns.iter().filter(|other| other.is_companion() == column.is_companion());
        same_kind().find(|other| other.name == column.name).or_else(|| same_kind().find(differs_in_case))
    }
}

/// What one database's `shape` adds to the union. It is equal for databases on the same schema version.
///
/// With `needs_companions`, a text key gets a [companion](Column::companion) in every mode, so that the key is the same
/// for all databases. One that is read without companions fills it with the key as it is.
pub fn contribution(shape: &Shape, needs_companions: bool) -> Shape {
    let mut shape = shape.clone();
    for position in 0..shape.key.len() {
        let key = shape.column(shape.key[position]).expect("the key is of the shape's columns");
        let is_text = matches!(key.source_type().unpadded(), SqlType::VarChar(_) | SqlType::NVarChar(_));
        if needs_companions && is_text && !key.is_companion() {
            let companion = key.companion(false);
            shape.key[position] = companion.id;
            shape.columns.push(companion);
        }
    }
    let ids: Vec<i32> = shape.columns.iter().map(|column| column.id).collect();
    let renumber = |id: i32| id.signum() * ids.iter().position(|own| *own == id.abs()).map_or(0, |at| at as i32 + 1);
    for column in &mut shape.columns {
        // Any column can be NULL in the rows of a database that lacks it.
        (column.nullable, column.captured, column.ignores_case) = (!shape.key.contains(&column.id), true, false);
        column.id = renumber(column.id);
    }
    Shape { object_id: 0, key: shape.key.iter().map(|id| renumber(*id)).collect(), columns: shape.columns }
}

/// The shape before any database has joined.
pub fn empty() -> Shape {
    let sql_type = SqlType::NVarChar(Some(MAX_DATABASE_NAME));
    let database = Column::new(DATABASE_COLUMN_ID, DATABASE_COLUMN, sql_type, false);
    Shape { object_id: 0, columns: vec![database], key: Vec::new() }
}

/// Extends `union` so that it holds the contribution `own`, and drops the columns that `is_used` rejects. `others` are
/// the contributions that it must go on holding. `last_id` is the highest id that a column has had.
pub fn unite<'a>(
    union: &Shape,
    own: &Shape,
    others: &[(&'a str, &Shape)],
    is_used: impl Fn(&Column) -> bool,
    last_id: &mut i32,
) -> Result<Shape, Conflict<'a>> {
    let mut united = union.clone();
    united.columns.retain(|it| it.id == DATABASE_COLUMN_ID || own.counterpart(it, union).is_some() || is_used(it));
    // Companions come after their columns, whose ids they take theirs from.
    let id_in = |united: &Shape, id: i32| united.counterpart(own.column(id)?, own).map(|column| column.id);
    for column in &own.columns {
        let Some(id) = id_in(&united, column.id) else {
            *last_id += i32::from(!column.is_companion());
            let id = id_in(&united, -column.id).filter(|_| column.is_companion()).map_or(*last_id, |id| -id);
            united.columns.push(Column { id, ..column.clone() });
            continue;
        };
        let shared = united.columns.iter_mut().find(|it| it.id == id).expect("it has just been found");
        *shared = Column { id, name: shared.name.clone(), ..holding(shared, column, own, others)? };
    }

    let key = own.key.iter().filter_map(|id| id_in(&united, *id));
    united.key = [DATABASE_COLUMN_ID].into_iter().filter(|_| !own.key.is_empty()).chain(key).collect();
    if united.key != union.key {
        let describe = |shape: &Shape| {
            let names = shape.key.iter().filter_map(|id| Some(shape.column(id.abs())?.name.as_str()));
            format!("the key ({})", names.collect::<Vec<_>>().join(", "))
        };
        let has_same_key = |other: &Shape| {
            other.key_columns().map(|it| own.counterpart(it, other).map(|it| it.id)).eq(own
                .key
                .iter()
                .copied()
                .map(Some))
        };
        if let Some((database, other)) = others.iter().find(|(_, other)| !has_same_key(other)) {
            return Err(Conflict { database, theirs: describe(other), ours: describe(own) });
        }
    }
    united.columns[1..].iter_mut().for_each(|column| column.nullable = !united.key.contains(&column.id));
    Ok(united)
}

/// A column that holds the values of `column`, and of its counterparts in `others`. If it can, it also holds all that
/// `shared` has held.
fn holding<'a>(
    shared: &Column,
    column: &Column,
    own: &Shape,
    others: &[(&'a str, &Shape)],
) -> Result<Column, Conflict<'a>> {
    // The pipeline file says which columns are hashed, so the other databases are about to follow.
    if shared.hashed_from.is_some() != column.hashed_from.is_some() {
        return Ok(column.clone());
    }
    // Without a key, rows are matched by their before images, and those lack the values of some types.
    let common = |one: SqlType, other: SqlType| {
        common_type(one, other).filter(|_| !own.key.is_empty() || one.is_legacy_large() == other.is_legacy_large())
    };
    if let Some(sql_type) = common(shared.sql_type, column.sql_type) {
        return Ok(Column { sql_type, ..shared.clone() });
    }
    let mut widest = column.clone();
    for (database, other) in others {
        let Some(theirs) = other.counterpart(column, own) else { continue };
        widest.sql_type = common(widest.sql_type, theirs.sql_type).ok_or_else(|| Conflict {
            database,
            theirs: format!("the column `{}` as {}", theirs.name, theirs.sql_type),
            ours: format!("it as {}", column.sql_type),
        })?;
    }
    Ok(widest)
}

/// A type that holds every value of both exactly. It is `one` if that does.
fn common_type(one: SqlType, other: SqlType) -> Option<SqlType> {
    use SqlType::*;
    if let Some((wide, _)) = [(one, other), (other, one)].into_iter().find(|(wide, narrow)| narrow.widens_to(*wide)) {
        return Some(wide);
    }
    let general = |sql_type: SqlType| match sql_type.canonical().unpadded() {
        TinyInt => Decimal(3, 0),
        SmallInt => Decimal(5, 0),
        Int => Decimal(10, 0),
        BigInt => Decimal(19, 0),
        Numeric(precision, scale) => Decimal(precision, scale),
        // Events have these in microseconds.
        SmallDateTime | DateTime => DateTime2(6),
        Text => VarChar(None),
        NText => NVarChar(None),
        other => other,
    };
    let longer = |a: Length, b: Length, most: u16| a.zip(b).map(|(a, b)| a.max(b)).filter(|length| *length <= most);
    Some(match (general(one), general(other)) {
        (VarChar(a), VarChar(b)) => VarChar(longer(a, b, 8000)),
        (VarChar(a) | NVarChar(a), VarChar(b) | NVarChar(b)) => NVarChar(longer(a, b, 4000)),
        (VarBinary(a), VarBinary(b)) => VarBinary(longer(a, b, 8000)),
        (DateTime2(a), DateTime2(b)) => DateTime2(a.max(b)),
        (Decimal(p, s), Decimal(q, t)) => {
            Decimal(Some((p - s).max(q - t) + s.max(t)).filter(|all| *all <= 38)?, s.max(t))
        }
        _ => return None,
    })
}

/// Which of the captured columns of a database's shape, `own`, fills the column `id` of the union.
pub fn source_of(own: &Shape, union: &Shape, id: i32) -> Option<usize> {
    let field =
        |id: i32| own.captured().position(|column| union.counterpart(column, own).is_some_and(|it| it.id == id));
    // A key that is read without a companion fills the union's as it is.
    field(id).or_else(|| field(-id).filter(|_| id < 0 && union.key.contains(&id)))
}

/// Whether `union` can carry the events of the contribution `own` as it is.
pub fn holds(union: &Shape, own: &Shape) -> bool {
    unite(union, own, &[], |_| true, &mut 0).is_ok_and(|united| united == *union)
}

/// Whether the target's rows are of no use once the union has changed from `before` to `after`, so that every database
/// has to reload.
pub fn outdates_rows(before: &Shape, after: &Shape) -> bool {
    before.differences(after).iter().any(|difference| match difference {
        Difference::Key { .. } => true,
        Difference::Altered { old, new } => {
            // The hash of a row with no key depends on how its times are written.
            let is_time = matches!(old.sql_type.logical(), LogicalType::Time | LogicalType::Timestamp);
            !old.sql_type.widens_to(new.sql_type)
                || old.hashed_from.is_some() != new.hashed_from.is_some()
                || after.key.is_empty() && is_time && old.sql_type != new.sql_type
        }
        _ => false,
    })
}

/// The same value, as a column of the wider type `to` has it.
pub fn widen(value: Value<'_>, to: SqlType) -> Value<'_> {
    let rescaled = |unscaled: i128, from: u8, scale: u8| Value::Decimal {
        unscaled: unscaled * 10_i128.pow((scale - from).into()),
        scale,
    };
    match (value, to.canonical()) {
        (Value::Real(number), SqlType::Float) => Value::Float(number.into()),
        (Value::Int(number), SqlType::Decimal(_, to) | SqlType::Numeric(_, to)) => rescaled(number.into(), 0, to),
        (Value::Decimal { unscaled, scale }, SqlType::Decimal(_, to) | SqlType::Numeric(_, to)) if to > scale => {
            rescaled(unscaled, scale, to)
        }
        (Value::Time { ticks, .. }, SqlType::Time(7)) => Value::Time { ticks, digits: 7 },
        (Value::Timestamp { ticks, .. }, SqlType::DateTime2(7)) => Value::Timestamp { ticks, digits: 7 },
        _ => value,
    }
}

#[cfg(test)]
mod tests;
