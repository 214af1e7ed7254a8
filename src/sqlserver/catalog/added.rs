//! Describes the columns of `add_columns`. They become computed columns of the table's description, so each mode reads
//! them as it reads those, except that a statement has their expression in place of their name.

use super::{
    describe::inputs,
    query::result_columns,
    table::{Formula, LiveColumn, LiveTable},
};
use crate::{
    model::{Column, Error, Result, hash::stable_hash, identifier::same_name},
    sqlserver::{Server, projection::condition},
};

pub async fn add_column(server: &Server, live: &mut LiveTable, name: &str, expression: &str) -> Result<()> {
    let id = Column::FIRST_ADDED_ID | (stable_hash(&name.to_lowercase()) >> 2) as i32;
    if let Some(other) = live.columns.iter().find(|column| same_name(name, &column.name) || column.id == id) {
        return Err(Error::table(format!("`{name}` clashes with the column `{}`. Choose another name", other.name)));
    }
    let sql = format!("SELECT {} AS [value] FROM {} AS t", condition(expression), live.relation());
    let described = result_columns(server, &sql).await.map_err(|error| error.at(format!("`{name}`")))?.pop();
    let described = described.ok_or_else(|| Error::retry("SQL Server has described no column"))?;
    // A change table has a column's old type until the capture job reaches an ALTER. The cast keeps one type for both.
    let text = match described.sql_type {
        Some(sql_type) => format!("CAST({} AS {sql_type})", condition(expression)),
        None => condition(expression),
    };
    let formula = Formula { text: expression.to_owned(), is_deterministic: true };
    let own = || live.own_columns();
    let read = inputs(Some(&formula), &Vec::from_iter(own().map(|column| column.name.clone())));
    let (computed, stored): (Vec<_>, Vec<_>) = own().filter(|it| read.contains(&it.name)).partition(|it| it.computed);
    let inputs = stored.iter().map(|it| &it.name).chain(computed.iter().flat_map(|it| &it.inputs)).cloned().collect();
    // A change row has NULL for a computed column, so an expression over one is evaluated in the table.
    let formula = computed.is_empty().then(|| Formula { text: text.clone(), ..formula });
    let name = name.to_owned();
    live.columns.push(LiveColumn {
        id,
        name,
        nullable: true,
        computed: true,
        formula,
        inputs,
        added: Some(text),
        ..described
    });
    Ok(())
}
