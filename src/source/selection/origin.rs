//! Where each column's value comes from under CDC. A change row holds NULL for computed columns, and can hold damaged
//! text for a column whose code page differs from the database's.

use crate::{
    model::{Error, Result, Shape},
    sqlserver::{
        catalog::{LiveColumn, LiveTable},
        projection::{condition, reference},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Captured,
    /// A computed column. The server evaluates its formula over the change row.
    Formula,
    /// A computed column whose formula reads a large value. A before image may lack that value, so only the after image
    /// has the column.
    FormulaAfter,
    /// A computed column whose formula cannot be evaluated over the change row. Its value is looked up in the table.
    Table,
    /// Text in another code page than the database's, in which CDC can damage characters outside ASCII. It is looked up
    /// in the table wherever that may have happened.
    Damaged,
}

impl Origin {
    pub fn of(live: &LiveTable, column: &LiveColumn) -> Origin {
        match () {
            () if !column.computed && column.has_own_code_page => Origin::Damaged,
            () if !column.computed => Origin::Captured,
            () if column.formula.is_none() || live.inputs(column).any(|input| input.has_own_code_page) => Origin::Table,
            () if live.inputs(column).any(LiveColumn::is_large) => Origin::FormulaAfter,
            () => Origin::Formula,
        }
    }

    pub fn is_looked_up(self) -> bool {
        matches!(self, Origin::Table | Origin::Damaged)
    }

    /// The column's value in the change row `t`, where it has the name `captured_as`.
    pub fn expression(self, column: &LiveColumn, captured_as: Option<&str>) -> Option<String> {
        match self {
            Origin::Captured | Origin::Damaged => captured_as.map(reference),
            Origin::Formula | Origin::FormulaAfter => column.formula.as_ref().map(|formula| condition(&formula.text)),
            Origin::Table => None,
        }
    }
}

/// Why the column cannot be used to identify the row of a change, if it cannot. The text is to follow the column's name
/// in a message.
pub fn unfit_to_identify(live: &LiveTable, column: &LiveColumn) -> Option<&'static str> {
    Some(match (Origin::of(live, column), &column.formula) {
        (Origin::Captured, _) => return None,
        (Origin::Formula, Some(formula)) if formula.is_deterministic => return None,
        (Origin::Damaged, _) => {
            "has another code page than the database's, so CDC damages its text. Make it nvarchar, or choose another mode"
        }
        (_, None) if column.added.is_some() => "reads a computed column, which a change row lacks",
        (_, None) => "is computed, and this login needs VIEW DEFINITION to read its formula",
        (_, Some(_)) => "is computed, and a change row is not enough to compute it",
    })
}

/// Fails if a table with no key has a column that would have to be looked up. Its rows are identified by all their
/// values, so there is nothing to look one up by.
pub fn check_keyless(live: &LiveTable, shape: &Shape) -> Result<()> {
    let mut columns = shape.captured().filter_map(|column| live.column(column.id));
    match columns.find_map(|column| Some((&column.name, unfit_to_identify(live, column)?))) {
        Some((name, why)) => Err(Error::table(format!(
            "it has no key by which to look values up, and the column `{name}` {why}. Set `key`, or put the column in \
             exclude_columns, or set mode = \"full_refresh\""
        ))),
        None => Ok(()),
    }
}
