//! Detects the kinds of table and column that CDC, Change Tracking or a plain SELECT cannot handle.
//!
//! Each release of SQL Server adds columns to the catalog views, and naming a column that an older server lacks is an
//! error. To use one statement on all versions, we nest the query inside a derived table called `absent`, which has a
//! default under each newer column's name. Where the view lacks the column, T-SQL resolves the name to the outer
//! default.

use super::table::{LiveColumn, LiveTable};
use crate::{
    model::{Code, Error, Result, TableName},
    sqlserver::{Row, Server, Statement},
};

/// The kinds of table that cannot have CDC: a description, the condition that detects it, and whether it can still have
/// Change Tracking.
const KINDS: [(&str, &str, bool); 7] = [
    ("a memory-optimized table", "is_memory_optimized = 1", false),
    ("an external table", "is_external = 1", false),
    ("a FileTable", "is_filetable = 1", false),
    ("a history table", "temporal_type = 1 OR ledger_type = 1", false),
    (
        "a table with a clustered columnstore index",
        "EXISTS (SELECT 1 FROM sys.indexes WHERE object_id = t.object_id AND type = 5)",
        false,
    ),
    ("a graph table", "is_node = 1 OR is_edge = 1", true),
    (
        "a table with a column set",
        "EXISTS (SELECT 1 FROM sys.columns WHERE object_id = t.object_id AND is_column_set = 1)",
        true,
    ),
];
/// Defaults for the columns that those conditions name, for servers that lack them.
const ABSENT: &str = "(SELECT 0 AS is_memory_optimized, 0 AS is_external, 0 AS temporal_type, 0 AS ledger_type, 0 AS is_node, \
     0 AS is_edge, 0 AS encryption_type) AS absent";

/// The errors with which the server refuses an expression over an encrypted column.
const ENCRYPTION_ERRORS: [u32; 5] = [206, 402, 529, 33277, 33299];
/// Types that Always Encrypted does not support. They are not tested, since some of them cannot be cast to text.
const NEVER_ENCRYPTED: [&str; 11] = [
    "xml",
    "timestamp",
    "image",
    "text",
    "ntext",
    "sql_variant",
    "hierarchyid",
    "geography",
    "geometry",
    "json",
    "vector",
];

/// Why CDC or Change Tracking cannot be enabled for a table, as a description such as "a FileTable".
#[derive(Default)]
pub struct Obstacles {
    pub to_cdc: Option<&'static str>,
    pub to_tracking: Option<&'static str>,
}

pub async fn obstacles(server: &Server, live: &LiveTable) -> Result<Obstacles> {
    let cells: Vec<String> =
        KINDS.iter().zip(0..).map(|((_, is, _), at)| format!("CASE WHEN {is} THEN 1 ELSE 0 END AS k{at}")).collect();
    let cells = cells.join(", ");
    let sql = format!(
        "SELECT k.* FROM {ABSENT} CROSS APPLY (SELECT {cells} FROM sys.tables AS t WHERE t.object_id = @P1) AS k"
    );
    let rows = server.rows(Statement::new(sql, [live.entry.object_id.into()])).await?;
    let Some(table) = rows.first() else { return Ok(Obstacles::default()) };
    let kinds = || KINDS.iter().enumerate().filter(|(cell, _)| table.get(*cell) == Ok(true)).map(|(_, kind)| kind);
    Ok(Obstacles {
        to_cdc: kinds().next().map(|(what, ..)| *what),
        to_tracking: (kinds().find(|(.., is_trackable)| !is_trackable).map(|(what, ..)| *what))
            .or(live.has_encrypted_key().then_some("a table with an encrypted primary key")),
    })
}

/// A T-SQL condition for the setup script. With `for_cdc`, it holds if CDC cannot capture every column of the table
/// `@id`. Otherwise it holds if that table is of a kind that cannot have Change Tracking.
pub fn is_ruled_out(for_cdc: bool) -> String {
    let encrypted = "EXISTS (SELECT 1 FROM sys.columns WHERE object_id = t.object_id AND encryption_type > 0)";
    let kinds = KINDS.iter().filter(|(.., is_trackable)| for_cdc || !is_trackable).map(|(_, is, _)| *is);
    let any = kinds.chain(for_cdc.then_some(encrypted)).collect::<Vec<_>>().join("\n      OR ");
    format!(
        "EXISTS (SELECT 1 FROM {ABSENT}\n    WHERE EXISTS (SELECT 1 FROM sys.tables AS t WHERE t.object_id = @id AND ({any})))"
    )
}

/// Returns the encrypted ones among the `columns` of a view or a query. The server may describe those as plain bytes,
/// so we have it compile an expression over each column, and see which it refuses. No row is read.
pub async fn encrypted_among<'a>(
    server: &Server,
    live: &LiveTable,
    mut columns: Vec<&'a LiveColumn>,
) -> Result<Vec<&'a LiveColumn>> {
    let has_encrypted = async |columns: &[&LiveColumn]| {
        let cast = |column: &&LiveColumn| format!("MIN(CAST({} AS nvarchar(4000)))", column.value());
        let cells: Vec<String> = columns.iter().map(cast).collect();
        let sql = format!("SELECT {} FROM {} AS t WHERE 1 = 0", cells.join(", "), live.relation());
        match server.rows(sql.as_str()).await {
            Err(Error { code: Some(Code::SqlServer(number)), .. }) if ENCRYPTION_ERRORS.contains(&number) => Ok(true),
            answer => answer.map(|_| false),
        }
    };
    columns.retain(|column| column.sql_type.is_some() && !NEVER_ENCRYPTED.contains(&column.type_name.as_str()));
    let mut encrypted = Vec::new();
    if !columns.is_empty() && has_encrypted(&columns).await? {
        for column in columns {
            if has_encrypted(&[column]).await? {
                encrypted.push(column);
            }
        }
    }
    Ok(encrypted)
}

/// The objects that a user may take for tables, but that the listing omits: synonyms, each with the name of its base
/// object, and external tables.
pub async fn unlisted(server: &Server) -> Result<Vec<(TableName, Option<String>)>> {
    let sql = "SELECT s.name, o.name, y.base_object_name FROM sys.objects AS o \
         JOIN sys.schemas AS s ON s.schema_id = o.schema_id LEFT JOIN sys.synonyms AS y ON y.object_id = o.object_id \
         WHERE o.type IN ('SN', 'ET')";
    let named = |row: &Row| Ok((TableName::new(row.get::<String>(0)?, row.get::<String>(1)?), row.get(2)?));
    server.scan_catalog(sql).await?.iter().flatten().map(named).collect()
}
