//! Builds the select list for a set of columns, and reads their values back from the result.
//!
//! Snapshots and change reads share this code, so a value is converted in the same way by either path. A column takes
//! one cell, and a `sql_variant` takes two.

use super::{Row, Statement, quote::bracket, types};
use crate::model::{Column, SqlType, Value};

pub struct Projection {
    first_cell: usize,
    cells: usize,
    /// The select expressions, for each column that is selected at all.
    expressions: Vec<String>,
    /// `None` for a column that the table no longer has.
    columns: Vec<Option<Selected>>,
    max_bytes: usize,
}

struct Selected {
    cell: usize,
    sql_type: SqlType,
    /// The column's expression, before any cast.
    source: String,
}

/// A value as it was read.
pub enum Cell<'a> {
    Exact(Value<'a>),
    /// Text that had an unpaired surrogate, which has been replaced with U+FFFD.
    Lossy(&'a str),
}

impl Projection {
    /// The caller's own cells come first, and the projection starts at `first_cell`. Large values are skipped in a row
    /// in which they add up to more than `max_bytes`.
    pub fn new(first_cell: usize, max_bytes: usize) -> Self {
        Self { first_cell, cells: 0, expressions: Vec::new(), columns: Vec::new(), max_bytes }
    }

    /// The index of the first cell after the projection.
    pub fn end(&self) -> usize {
        self.first_cell + self.cells
    }

    /// Adds a column, and returns its index. With no expression, the column is not selected, and reads as NULL.
    pub fn push(&mut self, expression: Option<String>, sql_type: SqlType) -> usize {
        self.push_collated(expression, sql_type, None)
    }

    /// Like [`Projection::push`]. Knowing the collation can spare the server a conversion.
    pub fn push_collated(&mut self, expression: Option<String>, sql_type: SqlType, collation: Option<&str>) -> usize {
        let selected = expression.map(|source| Selected { cell: self.end(), sql_type, source });
        if let Some(Selected { source, .. }) = &selected {
            self.expressions.push(types::select(sql_type, source, collation));
            self.cells += if sql_type == SqlType::Variant { 2 } else { 1 };
        }
        self.columns.push(selected);
        self.columns.len() - 1
    }

    /// Also selects the bytes in which SQL Server stores the last column's value, which is of a CLR type.
    pub fn push_serialized(&mut self) {
        let Some((Some(column), expression)) = self.columns.last().zip(self.expressions.last_mut()) else { return };
        let length = if column.sql_type.is_large() { "max" } else { "892" };
        *expression += &format!(", CAST({} AS varbinary({length}))", column.source);
        self.cells += 1;
    }

    /// What [`Projection::push_serialized`] has selected for a column.
    pub fn serialized<'a>(&self, row: &'a Row, index: usize) -> Value<'a> {
        self.cell_of(row, index).map_or(Value::Null, |cell| row.value(cell + 1))
    }

    /// A column's value, in a form that the server compares exactly.
    pub fn comparable(&self, index: usize) -> Option<String> {
        self.columns[index].as_ref().map(|column| types::comparable(column.sql_type, &column.source))
    }

    /// The list to select in `statement`, whose rows thereby get this projection's limit on their size.
    pub fn select_list(&self, statement: &mut Statement) -> String {
        statement.max_row_bytes = statement.max_row_bytes.max(self.max_bytes);
        self.expressions.join(", ")
    }

    pub fn has_large_values(&self) -> bool {
        self.columns.iter().flatten().any(|column| column.sql_type.is_large())
    }

    /// If some of this row's large values were skipped, returns the index of its largest column and that column's
    /// stored size.
    pub fn oversize(&self, row: &Row) -> Option<(usize, usize)> {
        let (cell, size) = row.oversize(self.first_cell..self.end())?;
        Some((self.columns.iter().rposition(|column| column.as_ref().is_some_and(|it| it.cell <= cell))?, size))
    }

    /// The cell that has a column's value.
    #[inline(always)]
    pub fn cell_of(&self, row: &Row, index: usize) -> Option<usize> {
        let Selected { cell, sql_type, .. } = self.columns[index].as_ref()?;
        Some(cell + usize::from(matches!(sql_type, SqlType::Variant) && row.is_null(*cell)))
    }

    pub fn is_null(&self, row: &Row, index: usize) -> bool {
        self.cell_of(row, index).is_none_or(|cell| row.is_null(cell))
    }

    /// A column's value, with U+FFFD in place of any unpaired surrogate.
    #[inline(always)]
    pub fn value<'a>(&self, row: &'a Row, index: usize) -> Value<'a> {
        self.cell_of(row, index).map_or(Value::Null, |cell| row.value(cell))
    }

    pub fn number(&self, row: &Row, index: usize) -> Option<i32> {
        row.get(self.cell_of(row, index)?).ok()
    }

    /// A column's value, and whether it is exact.
    #[inline(always)]
    pub fn cell<'a>(&self, row: &'a Row, index: usize) -> Cell<'a> {
        let Some(cell) = self.cell_of(row, index) else { return Cell::Exact(Value::Null) };
        match row.value(cell) {
            Value::Text(text) if row.is_invalid_text(cell) => Cell::Lossy(text),
            value => Cell::Exact(value),
        }
    }
}

/// Refers to a column of the table that is being read, whose alias is `t`.
pub fn reference(name: &str) -> String {
    format!("t.{}", bracket(name))
}

/// The expression for a published column, given a reference to its source column. A companion column holds a
/// base type, or the normalized form of a text key: trimmed, and in upper case if the collation ignores case.
pub fn expression(column: &Column, reference: String) -> String {
    match (column.is_companion(), column.ignores_case) {
        (false, _) => reference,
        _ if column.holds_base_type() => types::base_type(&reference),
        (true, false) => format!("RTRIM({reference})"),
        (true, true) => format!("UPPER(RTRIM({reference}))"),
    }
}

/// Parenthesizes a user's filter or a formula. The line break ends any `--` comment at its end.
pub fn condition(filter: &str) -> String {
    format!("({filter}\n)")
}

/// An expression that is 1 if the row passes the user's filter, and otherwise 0.
pub fn passes(filter: Option<&str>) -> String {
    filter.map_or("1".to_owned(), |filter| format!("CASE WHEN {} THEN 1 ELSE 0 END", condition(filter)))
}

/// A condition that holds for a random `fraction` of the rows, from 0 to 1. Naming a column makes the server evaluate
/// `NEWID()` again for each row.
pub fn random_sample(fraction: f64, column: &str) -> String {
    format!("ABS(CHECKSUM(NEWID(), {column}) % 1000000000) < {}", (fraction * 1e9).ceil())
}
