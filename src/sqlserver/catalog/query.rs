//! Describes views and custom queries.
//!
//! Their columns can change whenever a table beneath them does, and the catalog's record of a view is not updated then.
//! So we always ask the server what the SELECT would return.

use super::table::{Entry, LiveColumn, LiveTable, Versioning};
use crate::{
    model::{Error, Result, TableName, hash::stable_hash},
    sqlserver::{Row, Server, Statement, types},
};

/// A listing entry for a custom query, which has a name in the pipeline file but no object in the database.
pub fn entry(name: &TableName) -> Entry {
    Entry {
        object_id: 0,
        name: name.clone(),
        modified: 0,
        is_view: false,
        has_cdc: false,
        tracked_since: None,
        instances: Vec::new(),
        is_locked: false,
    }
}

pub async fn describe(server: &Server, query: String, entry: Entry) -> Result<LiveTable> {
    let query = query.trim().trim_end_matches(';').to_owned();
    let columns = columns(server, &query).await?;
    Ok(LiveTable {
        entry,
        described_at: 0,
        query: Some(query),
        columns,
        unique_indexes: Vec::new(),
        has_primary_key: false,
        estimated_rows: 0,
        name_taken: false,
        instances: Vec::new(),
        clustered: None,
        versioning: Versioning::Never,
    })
}

/// Describes `query` wrapped in a derived table, which is how it will be read. That also checks that it is a single
/// SELECT with a name for each column.
pub async fn columns(server: &Server, query: &str) -> Result<Vec<LiveColumn>> {
    let wrapped = format!("SELECT * FROM ({query}\n) AS t");
    let columns = result_columns(server, &wrapped).await.map_err(|error| error.at("its query cannot be read"))?;
    match columns.iter().find(|column| columns.iter().any(|other| other.id == column.id && other.name != column.name)) {
        Some(column) => Err(Error::table(format!(
            "the name of the column `{}` has the same hash as another column's name. Give it an alias",
            column.name
        ))),
        None => Ok(columns),
    }
}

/// Describes the first result set of `sql`. The server compiles the text, but does not run it.
pub(in crate::sqlserver) async fn result_columns(server: &Server, sql: &str) -> Result<Vec<LiveColumn>> {
    let statement = Statement::new("EXEC sys.sp_describe_first_result_set @tsql = @P1", [sql.into()]);
    server.rows(statement).await?.iter().map(column).collect()
}

fn column(row: &Row) -> Result<LiveColumn> {
    let name = row.get::<Option<String>>(2)?.unwrap_or_default();
    // A CLR type has no system type name, only a user type name.
    let declared = row.get::<Option<String>>(5)?.or(row.get(13)?).unwrap_or_default();
    let type_name = declared.split('(').next().unwrap_or_default().to_owned();
    Ok(LiveColumn {
        // A query's columns have no ids. A hash of the name stays the same when another column is inserted before this
        // one.
        id: (stable_hash(&name) >> 1).max(1) as i32,
        name,
        sql_type: types::from_catalog(&type_name, row.get(6)?, row.get(7)?, row.get(8)?),
        type_name,
        collation: row.get(9)?,
        nullable: row.get(3)?,
        computed: false,
        formula: None,
        inputs: Vec::new(),
        added: None,
        is_identity: false,
        has_own_code_page: false,
        is_encrypted: false,
    })
}
