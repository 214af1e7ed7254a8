//! What the login is allowed to read, and whether the server alters what the login sees.
//!
//! Dynamic data masking replaces values, and row-level security drops rows, both without an error. A snapshot would
//! publish the altered result as if it were the table, so the source looks for both features before it reads.

use super::{
    Row, Server, Statement,
    catalog::{LiveColumn, LiveTable},
    errors::{VIEW_UNAVAILABLE, none_on_error},
    platform::{SEES_DEFINITIONS, ServerInfo, granted},
    quote,
};
use crate::model::Result;

/// The data masks and the row-level security filters that apply to a table.
#[derive(Default)]
pub struct Masking {
    pub masks: Vec<Mask>,
    pub filters: Vec<Filter>,
    /// The login lacks `VIEW DEFINITION`, so there may be filters that the catalog does not show.
    pub may_hide_filters: bool,
}

/// A column under dynamic data masking.
pub struct Mask {
    pub column: String,
    /// The login has `UNMASK` on this column.
    pub can_unmask: bool,
    /// The login has `UNMASK` on the whole database, which also covers the column's copies in change tables.
    pub can_unmask_database: bool,
}

/// A filter predicate of an enabled security policy.
pub struct Filter {
    pub policy: String,
    pub table: String,
}

/// Whether the login has `permission` on `object`, which is a quoted name.
pub async fn has_right(server: &Server, object: &str, permission: &str) -> Result<bool> {
    let sql = "SELECT HAS_PERMS_BY_NAME(@P1, N'OBJECT', @P2)";
    granted(&server.row(Statement::new(sql, [object.into(), permission.into()])).await?, 0)
}

/// A statement whose `@P1` is the table's object id, and whose `@P2` is its quoted name.
fn table_statement(table: &LiveTable, sql: impl Into<String>) -> Statement {
    Statement::new(sql, [table.entry.object_id.into(), quote::table(&table.entry.name).as_str().into()])
}

/// The ids of the columns that the login may not select.
pub async fn denied_columns(server: &Server, table: &LiveTable) -> Result<Vec<i32>> {
    let sql = "SELECT column_id, ISNULL(HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'SELECT', name, N'COLUMN'), \
         HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'SELECT')) FROM sys.columns WHERE object_id = @P1";
    let rows = server.rows(table_statement(table, sql)).await?;
    rows.iter().filter(|row| granted(row, 1) != Ok(true)).map(|row| row.get(0)).collect()
}

/// Lists a table's masks and filters. For a view or a query, it lists every filter in the database, since the catalog
/// does not say which tables are read.
pub async fn masking(server: &Server, server_info: &ServerInfo, table: &LiveTable) -> Result<Masking> {
    // Both features came with SQL Server 2016 (version 13). Column-level UNMASK came with 2022 (version 16).
    if !server_info.is_at_least(13) {
        return Ok(Masking::default());
    }
    let everywhere = "HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'UNMASK')";
    let here = match server_info.is_at_least(16) {
        true => &format!("ISNULL(HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'UNMASK', name, N'COLUMN'), {everywhere})"),
        false => everywhere,
    };
    let own = if table.query.is_some() { "" } else { " AND f.target_object_id = @P1" };
    let sql = format!(
        "SELECT name, {here}, {everywhere} FROM sys.columns WHERE object_id = @P1 AND is_masked = 1; \
         SELECT p.name, o.name FROM sys.security_predicates AS f LEFT JOIN sys.objects AS o ON o.object_id = f.target_object_id \
         JOIN sys.security_policies AS p ON p.object_id = f.object_id WHERE f.predicate_type = 0 AND p.is_enabled = 1{own}; \
         SELECT {SEES_DEFINITIONS}"
    );
    let mut sets = server.scan_catalog(table_statement(table, sql)).await?.into_iter();
    let mask = |row: Row| {
        Ok(Mask { column: row.get(0)?, can_unmask: granted(&row, 1)?, can_unmask_database: granted(&row, 2)? })
    };
    let filter =
        |row: Row| Ok(Filter { policy: row.get(0)?, table: row.get::<Option<String>>(1)?.unwrap_or_default() });
    Ok(Masking {
        masks: sets.next().into_iter().flatten().map(mask).collect::<Result<_>>()?,
        filters: sets.next().into_iter().flatten().map(filter).collect::<Result<_>>()?,
        may_hide_filters: !sets.flatten().any(|row| granted(&row, 0) == Ok(true)),
    })
}

/// Returns the `columns` whose values reach the login masked, without reading any row.
///
/// The catalog cannot tell this for a column that is derived from others. But the server masks every expression over a
/// masked column, so we select an expression that must be 1, and see whether it comes back as something else.
pub async fn masked_among<'a>(
    server: &Server,
    table: &LiveTable,
    columns: Vec<&'a LiveColumn>,
) -> Result<Vec<&'a LiveColumn>> {
    if columns.is_empty() {
        return Ok(columns);
    }
    let cells: Vec<String> =
        columns.iter().map(|column| format!("ISNULL(MAX(DATALENGTH({})), 1)", column.value())).collect();
    let sql = format!("SELECT {} FROM {} AS t WHERE 1 = 0", cells.join(", "), table.relation());
    let row = server.row(sql.as_str()).await?;
    Ok(columns
        .into_iter()
        .enumerate()
        .filter(|(cell, _)| row.get::<i64>(*cell) != Ok(1))
        .map(|(_, column)| column)
        .collect())
}

/// The ids and names of all views, functions and synonyms: the objects through which a query can read a table
/// indirectly.
pub async fn modules(server: &Server) -> Result<Vec<(i32, String)>> {
    let sql =
        "SELECT object_id, name FROM sys.objects WHERE type IN ('V', 'IF', 'TF', 'FN', 'SN') AND is_ms_shipped = 0";
    server.scan_catalog(sql).await?.iter().flatten().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
}

/// The text of a view or function. `None` for a synonym, and for a module created `WITH ENCRYPTION`.
pub async fn definition(server: &Server, object_id: i32) -> Result<Option<String>> {
    server.row(Statement::new("SELECT OBJECT_DEFINITION(@P1)", [object_id.into()])).await?.get(0)
}

/// The server's `max text repl size` in bytes, or `None` if it is unlimited or the login may not read it.
pub async fn text_limit(server: &Server) -> Result<Option<i32>> {
    let sql = "SELECT CAST(value_in_use AS int) FROM sys.configurations WHERE name = N'max text repl size (B)'";
    let row = none_on_error(server.rows(sql).await, VIEW_UNAVAILABLE)?.and_then(|mut rows| rows.pop());
    Ok(row.map(|row| row.get(0)).transpose()?.filter(|limit| (0..i32::MAX).contains(limit)))
}
