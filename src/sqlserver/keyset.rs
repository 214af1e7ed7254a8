//! Reading a table by its key. Only the server compares keys: collations and the order of
//! uniqueidentifier are its own. A bound goes back in its column's type, so each read is a seek.

use super::{
    Row, Statement,
    catalog::{LiveColumn, LiveTable},
    projection::Projection,
};
use crate::model::{
    SqlType, Value,
    checkpoint::{Parameter, Range},
    name::bracket,
    types::Wire,
};

#[derive(Clone)]
pub struct KeyColumn {
    pub id: i32,
    pub name: String,
    pub sql_type: SqlType,
    collation: Option<String>,
    descending: bool,
}

/// A table and some of its columns in order. With no columns, the table is one range.
#[derive(Clone)]
pub struct Keyset {
    table: String,
    pub columns: Vec<KeyColumn>,
}

impl KeyColumn {
    fn new(column: &LiveColumn, descending: bool) -> Option<KeyColumn> {
        // A sql_variant would come back with another base type, and so in another place.
        let sql_type = column.sql_type.filter(|sql_type| sql_type.wire() != Wire::Variant)?;
        Some(KeyColumn {
            id: column.id,
            name: column.name.clone(),
            sql_type,
            collation: column.collation.clone(),
            descending,
        })
    }

    fn reference(&self) -> String {
        format!("t.{}", bracket(&self.name))
    }

    /// Undoes [`SqlType::select`] for a parameter.
    fn typed(&self, parameter: &str) -> String {
        let text = format!("CAST({parameter} AS nvarchar(4000))");
        match (self.sql_type, &self.collation) {
            // The collation picks the code page, and varchar compares by other rules than nvarchar.
            (SqlType::Char(_) | SqlType::VarChar(_), Some(collation)) => {
                format!("CAST({text} COLLATE {collation} AS varchar(8000))")
            }
            (SqlType::HierarchyId, _) => format!("CAST({text} AS hierarchyid)"),
            (SqlType::RowVersion, _) => format!("CAST({parameter} AS binary(8))"),
            (sql_type, _) if sql_type.wire() == Wire::Utf16 => text,
            (sql_type, _) => format!("CAST({parameter} AS {sql_type})"),
        }
    }
}

/// The values of the projection's columns at `indexes`, ready to be sent back.
pub fn bound(projection: &Projection, row: &Row, indexes: impl IntoIterator<Item = usize>) -> Vec<Parameter> {
    let parameter = |index| match projection.raw(row, index) {
        Value::Int(number) => Parameter::Int(number),
        Value::Real(number) => Parameter::Float(f64::from(number).to_bits()),
        Value::Float(number) => Parameter::Float(number.to_bits()),
        Value::Bytes(bytes) => Parameter::Bytes(bytes.to_vec()),
        other => Parameter::Text(other.to_string()),
    };
    indexes.into_iter().map(parameter).collect()
}

impl Keyset {
    /// On the table's best unique index, which need not be the key that events carry.
    pub fn for_paging(live: &LiveTable) -> Keyset {
        let keyset = live.unique_indexes.iter().find_map(|index| Keyset::new(live, index.iter().copied()));
        keyset.unwrap_or(Keyset { table: live.entry.name.quoted(), columns: Vec::new() })
    }

    pub fn on(live: &LiveTable, column_ids: &[i32]) -> Option<Keyset> {
        Keyset::new(live, column_ids.iter().map(|id| (*id, false)))
    }

    fn new(live: &LiveTable, columns: impl Iterator<Item = (i32, bool)>) -> Option<Keyset> {
        let columns =
            columns.map(|(id, descending)| KeyColumn::new(live.column(id)?, descending)).collect::<Option<_>>()?;
        Some(Keyset { table: live.entry.name.quoted(), columns })
    }

    /// Ranges keep their meaning for as long as this stays the same.
    pub fn order(&self) -> String {
        let spell = |column: &KeyColumn| {
            let direction = if column.descending { "desc" } else { "asc" };
            format!("{} {} {} {direction}", column.id, column.sql_type, column.collation.as_deref().unwrap_or("-"))
        };
        self.columns.iter().map(spell).collect::<Vec<_>>().join(", ")
    }

    pub fn read(&self, projection: &Projection, range: &Range) -> Statement {
        let mut statement = Statement::default();
        let after = range.after.as_ref().map(|key| self.beyond(key, Side::After, &mut statement));
        let through = range.through.as_ref().map(|key| self.beyond(key, Side::Through, &mut statement));
        let order = self.columns.iter().map(|column| column.reference() + if column.descending { " DESC" } else { "" });
        statement.sql = self.select(projection)
            + &clause("WHERE", " AND ", after.into_iter().chain(through))
            + &clause("ORDER BY", ", ", order);
        statement
    }

    /// The key that ends a range of `rows` rows. No row means that fewer are left.
    pub fn boundary(&self, after: Option<Vec<Parameter>>, rows: u32) -> (Statement, Projection) {
        let mut projection = Projection::new(0, usize::MAX);
        for column in &self.columns {
            projection.push(Some(&column.name), column.sql_type);
        }
        let mut statement = self.read(&projection, &Range { after, through: None });
        let skip = statement.bind(Parameter::Int(i64::from(rows) - 1));
        statement.sql += &format!(" OFFSET {skip} ROWS FETCH NEXT 1 ROWS ONLY");
        (statement, projection)
    }

    pub fn lookup(&self, projection: &Projection, key: Vec<Parameter>) -> Statement {
        let mut statement = Statement::default();
        let equal = self
            .columns
            .iter()
            .zip(key)
            .map(|(column, value)| format!("{} = {}", column.reference(), column.typed(&statement.bind(value))));
        statement.sql = self.select(projection) + &clause("WHERE", " AND ", equal);
        statement
    }

    /// Returns a row if two rows share these columns.
    pub fn any_duplicate(&self) -> Statement {
        let group = clause("GROUP BY", ", ", self.columns.iter().map(KeyColumn::reference));
        Statement::new(format!("SELECT TOP (1) 1 FROM {} AS t{group} HAVING COUNT_BIG(*) > 1", self.table), [])
    }

    fn select(&self, projection: &Projection) -> String {
        format!("SELECT {} FROM {} AS t{}", projection.select_list(), self.table, projection.size_check())
    }

    /// T-SQL cannot compare rows, so this spells it out: `a >= A AND (a > A OR (a = A AND b > B))`.
    fn beyond(&self, key: &[Parameter], side: Side, statement: &mut Statement) -> String {
        let terms: Vec<(String, &str, String)> = (self.columns.iter().zip(key))
            .map(|(column, value)| {
                let sign = if (side == Side::After) != column.descending { ">" } else { "<" };
                (column.reference(), sign, column.typed(&statement.bind(value.clone())))
            })
            .collect();
        let ((column, sign, value), leading) = terms.split_last().expect("a bound has a column");
        let last = format!("{column} {sign}{} {value}", if side == Side::Through { "=" } else { "" });
        let nested = leading.iter().rev().fold(last, |rest, (column, sign, value)| {
            format!("({column} {sign} {value} OR ({column} = {value} AND {rest}))")
        });
        match leading.first() {
            Some((column, sign, value)) => format!("{column} {sign}= {value} AND {nested}"),
            None => nested,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    After,
    Through,
}

fn clause(keyword: &str, separator: &str, items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    if items.is_empty() { String::new() } else { format!(" {keyword} {}", items.join(separator)) }
}
