//! Reads the definition of one table from the catalog.

use super::{
    query,
    table::{Entry, Formula, LiveColumn, LiveTable, UniqueIndex, Versioning},
};
use crate::{
    lexer::{self, Syntax},
    model::{Error, Result},
    sqlserver::{Row, Server, Statement, capture, quote, types},
};

/// The select list over `sys.columns` that [`column()`] reads. An alias type, whose id is above 255, is reported as its
/// base type. CLR types, which share the system type 240, keep their own names.
pub const COLUMN_FACTS: &str = "column_id, name, \
     TYPE_NAME(CASE WHEN user_type_id > 255 AND system_type_id <> 240 THEN system_type_id ELSE user_type_id END), \
     max_length, precision, scale, collation_name, is_nullable, is_computed, is_identity";

/// Selects the internal and the encrypted columns of the table `@P1`: each one's id, and whether it is internal.
/// Internal columns are the ids behind a graph table's `$node_id` and the like, which no query may name, and the
/// dropped columns that a ledger table keeps. The alias `absent` is explained in [`features`](super::features).
const UNREADABLE_COLUMNS: &str = "SELECT c.column_id, c.is_internal FROM (SELECT CAST(NULL AS int) AS encryption_type, CAST(NULL AS int) AS graph_type, \
     0 AS is_dropped_ledger_column) AS absent CROSS APPLY (SELECT column_id, \
     encryption_type, \
     CASE WHEN graph_type NOT IN (2, 5, 8) OR is_dropped_ledger_column = 1 THEN 1 ELSE 0 END AS is_internal \
     FROM sys.columns WHERE object_id = @P1) AS c WHERE c.encryption_type IS NOT NULL OR c.is_internal = 1";

/// Two cells: whether every read sees row versions, and whether SNAPSHOT isolation is allowed. A memory-optimized table
/// counts as the first case, since it has no locks, and refuses session-level SNAPSHOT isolation.
const VERSIONING: &str = "CASE WHEN OBJECTPROPERTY(@P1, 'TableIsMemoryOptimized') = 1 \
     OR CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_ONLY' \
     OR (SELECT is_read_committed_snapshot_on FROM sys.databases WHERE name = DB_NAME()) = 1 THEN 1 ELSE 0 END, \
     CASE WHEN (SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()) = 1 THEN 1 ELSE 0 END";
const CLUSTERED_INDEX_ID: i32 = 1;

pub async fn describe(server: &Server, entry: Entry) -> Result<LiveTable> {
    if entry.is_view {
        return query::describe(server, format!("SELECT * FROM {}", quote::table(&entry.name)), entry).await;
    }
    let sql = format!(
        "SELECT {COLUMN_FACTS} FROM sys.columns WHERE object_id = @P1 AND is_column_set = 0 ORDER BY column_id; \
         SELECT i.index_id, c.column_id, c.is_descending_key, i.is_primary_key \
         FROM sys.indexes AS i JOIN sys.index_columns AS c ON c.object_id = i.object_id AND c.index_id = i.index_id \
         WHERE i.object_id = @P1 AND c.object_id = @P1 AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 \
         AND i.is_hypothetical = 0 AND c.key_ordinal > 0 ORDER BY i.is_primary_key DESC, i.index_id, c.key_ordinal; \
         SELECT GETDATE(), (SELECT SUM(rows) FROM sys.partitions WITH (NOLOCK) WHERE object_id = @P1 AND index_id < 2), {VERSIONING}; \
         SELECT column_id, definition, COLUMNPROPERTY(object_id, name, 'IsDeterministic') \
         FROM sys.computed_columns WHERE object_id = @P1 AND definition IS NOT NULL; \
         SELECT column_id FROM sys.columns WHERE object_id = @P1 AND system_type_id IN (35, 167, 175) \
         AND CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int) <> \
         CAST(COLLATIONPROPERTY(CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128)), 'CodePage') AS int); \
         {UNREADABLE_COLUMNS}"
    );
    let sets = server.result_sets(Statement::new(sql, [entry.object_id.into()])).await?;
    let [columns, index_columns, size, formulas, own_code_pages, unreadable] = &sets[..] else {
        return Err(Error::retry("SQL Server returned only part of the table's description"));
    };
    let mut columns = columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    apply_unreadable(&mut columns, unreadable)?;
    let stored: Vec<String> =
        columns.iter().filter(|column| !column.computed).map(|column| column.name.clone()).collect();
    for column in &mut columns {
        let is_this_column = |row: &&Row| row.get(0) == Ok(column.id);
        column.has_own_code_page = own_code_pages.iter().any(|row| is_this_column(&row));
        if let Some(row) = formulas.iter().find(is_this_column) {
            column.formula = Some(Formula { text: row.get(1)?, is_deterministic: row.get(2) == Ok(true) });
        }
        if column.computed {
            column.inputs = inputs(column.formula.as_ref(), &stored);
        }
    }

    let primary_key = index_columns.iter().find(|row| row.get(3) == Ok(true)).map(|row| row.get(0)).transpose()?;
    let index_columns = index_columns.iter().map(|row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))));
    let index_columns = index_columns.collect::<Result<Vec<(i32, (i32, bool))>>>()?;
    let not_null = |id: i32| columns.iter().any(|column| column.id == id && !column.nullable);
    let indexes: Vec<(i32, UniqueIndex)> = index_columns
        .chunk_by(|a, b| a.0 == b.0)
        .map(|index| (index[0].0, index.iter().map(|(_, column)| *column).collect::<UniqueIndex>()))
        .filter(|(_, index)| index.iter().all(|(id, _)| not_null(*id)))
        .collect();
    // A graph table's primary key can be on an internal column. That index was filtered out above, and does not count.
    let has_primary_key = indexes.iter().any(|(id, _)| Some(*id) == primary_key);
    let clustered = indexes.iter().find(|(id, _)| *id == CLUSTERED_INDEX_ID).map(|(_, index)| index.clone());
    let unique_indexes = indexes.into_iter().map(|(_, index)| index).collect();
    let versioning = match (size[0].get(2)?, size[0].get(3)?) {
        (true, _) => Versioning::Always,
        (_, true) => Versioning::OnRequest,
        _ => Versioning::Never,
    };

    let (described_at, estimated_rows) = (size[0].get(0)?, size[0].get::<Option<i64>>(1)?.unwrap_or(0).unsigned_abs());
    let instances = if entry.has_cdc { capture::instances(server, &entry.name).await? } else { Vec::new() };
    // A task keeps its table's description, and with many databases there can be a hundred thousand.
    columns.shrink_to_fit();
    Ok(LiveTable {
        entry,
        query: None,
        has_primary_key,
        described_at,
        columns,
        unique_indexes,
        estimated_rows,
        name_taken: false,
        instances,
        clustered,
        versioning,
    })
}

/// Reads a column from a row that begins with [`COLUMN_FACTS`].
pub fn column(row: &Row) -> Result<LiveColumn> {
    let type_name = row.get::<Option<String>>(2)?.unwrap_or_else(|| "a CLR type".to_owned());
    Ok(LiveColumn {
        id: row.get(0)?,
        name: row.get(1)?,
        sql_type: types::from_catalog(&type_name, row.get(3)?, row.get(4)?, row.get(5)?),
        type_name,
        collation: row.get(6)?,
        nullable: row.get(7)?,
        computed: row.get(8)?,
        formula: None,
        inputs: Vec::new(),
        added: None,
        is_identity: row.get(9)?,
        has_own_code_page: false,
        is_encrypted: false,
    })
}

/// Applies the rows of [`UNREADABLE_COLUMNS`]: removes the internal columns, and marks the encrypted ones.
fn apply_unreadable(columns: &mut Vec<LiveColumn>, unreadable: &[Row]) -> Result<()> {
    for row in unreadable {
        let id: i32 = row.get(0)?;
        if row.get(1)? {
            columns.retain(|column| column.id != id);
        } else if let Some(column) = columns.iter_mut().find(|column| column.id == id) {
            (column.sql_type, column.is_encrypted) = (None, true);
            column.type_name += " under Always Encrypted";
        }
    }
    Ok(())
}

/// The `stored` columns whose names occur in the formula, or all of them if the formula is hidden.
pub(super) fn inputs(formula: Option<&Formula>, stored: &[String]) -> Vec<String> {
    let Some(formula) = formula else { return stored.to_vec() };
    let tokens = lexer::tokens(&formula.text, Syntax::TSQL);
    let words: Vec<String> = tokens.filter_map(|token| Some(token.name()?.to_lowercase())).collect();
    stored.iter().filter(|name| words.contains(&name.to_lowercase())).cloned().collect()
}

/// The ids of all the table's partitions. They change when any index of the table is created, dropped or rebuilt.
pub async fn partition_ids(server: &Server, object_id: i32) -> Result<Vec<i64>> {
    let sql = "SELECT partition_id FROM sys.partitions WHERE object_id = @P1 ORDER BY partition_id";
    server.scan_catalog(Statement::new(sql, [object_id.into()])).await?.iter().flatten().map(|row| row.get(0)).collect()
}
