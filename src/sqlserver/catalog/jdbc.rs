//! Describes a table's columns from the procedure that Microsoft's JDBC driver uses.

use crate::{
    model::{Result, TableName, jdbc_column::JdbcColumn},
    sqlserver::{Row, Server, Statement},
};

/// Empty for a name that is not a table's or a view's.
pub async fn columns(server: &Server, table: &TableName) -> Result<Vec<JdbcColumn>> {
    let sql = "EXEC sys.sp_columns_100 @table_name = @P1, @table_owner = @P2, @ODBCVer = 3, @fUsePattern = 0";
    let rows = server.rows(Statement::new(sql, [table.name.as_str().into(), table.schema.as_str().into()])).await?;
    rows.iter().map(column).collect()
}

fn column(row: &Row) -> Result<JdbcColumn> {
    // The driver translates the ODBC codes that JDBC has other numbers for.
    let jdbc_type = match row.get(4)? {
        6 => 8,
        -8 => -15,
        -10 | -152 => -16,
        -11 => 1,
        -151 => -3,
        -154 => 92,
        same => same,
    };
    Ok(JdbcColumn {
        name: row.get(3)?,
        jdbc_type,
        type_name: row.get::<Option<String>>(5)?.unwrap_or_default(),
        // Zero stands for `(max)`.
        length: row.get::<Option<i32>>(6)?.filter(|length| *length > 0).unwrap_or(i32::MAX),
        scale: row.get(8)?,
        default: row.get(12)?,
        position: row.get(16)?,
        is_computed: row.get(20) == Ok(true),
        is_identity: row.get(21) == Ok(true),
    })
}
