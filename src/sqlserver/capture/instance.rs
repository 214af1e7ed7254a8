//! Describes a table's capture instances, and names the objects that CDC creates for each.
//!
//! A table can have two instances at once, which is how a new column comes to be captured without a gap.

use std::time::Instant;

use crate::{
    model::{Error, Lsn, Result, TableName, cursor::Instance},
    sqlserver::{Row, Server, Statement, quote::bracket},
};

/// Stands in for the id of a captured column that the table has dropped, for which the server may return NULL.
const NO_ID: i32 = 0;
/// The columns of `cdc.lsn_time_mapping`.
const MAPPING_COLUMNS: [&str; 5] = ["start_lsn", "tran_begin_time", "tran_end_time", "tran_id", "tran_begin_lsn"];

#[derive(Clone, Debug)]
pub struct CaptureInstance {
    pub id: Instance,
    pub options: Options,
    /// The lowest LSN that the instance has changes for. For a new instance, this can be above the highest captured
    /// LSN.
    pub min_lsn: Option<Lsn>,
    /// When this description was read: in ticks on the server's clock, and on our own clock.
    pub listed_at: (i64, Instant),
    /// Each captured column's id in the source table and its name in the change table, in the order of the update
    /// mask's bits.
    pub columns: Vec<(i32, String)>,
    /// Whether to read the change table directly instead of through its function. That needs SELECT permission on the
    /// change table, and a server recent enough to have `__$command_id`.
    pub direct: bool,
    /// Whether commit times can come from a join with `cdc.lsn_time_mapping`, instead of from a function call for each
    /// row.
    pub may_join_times: bool,
    pub has_net_changes: bool,
    /// The ids of the source table's nullable columns that have a default.
    pub nullable_defaults: Vec<i32>,
}

/// The options that an instance was created with, so that its successor can be given the same.
#[derive(Clone, Debug)]
pub struct Options {
    /// The gating role, whose members may read the changes.
    pub role: Option<String>,
    /// The name of the index that identifies rows, and its column list.
    pub index: Option<(String, String)>,
    pub filegroup: Option<String>,
    /// The value of `@allow_partition_switch`, or `None` if the login may not see it.
    pub allows_switch: Option<bool>,
    /// The login is not in `db_owner`, so it will need grants in order to read a new instance.
    pub needs_grants: bool,
}

impl CaptureInstance {
    pub fn captures(&self, column_id: i32) -> bool {
        self.columns.iter().any(|(id, _)| *id == column_id)
    }

    /// The index in `columns` of a column that the source table has dropped, and that has lost its id.
    pub fn index_of_dropped(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(id, captured)| *id == NO_ID && captured == name)
    }
}

/// The table's capture instances that the login may read, oldest first.
pub async fn instances(server: &Server, table: &TableName) -> Result<Vec<CaptureInstance>> {
    let sql = "EXEC sys.sp_cdc_help_change_data_capture @source_schema = @P1, @source_name = @P2";
    let rows = server.rows(Statement::new(sql, [table.schema.as_str().into(), table.name.as_str().into()])).await?;
    let mut instances = Vec::with_capacity(rows.len());
    for row in rows {
        let id = Instance { name: row.get(2)?, object_id: row.get(3)? };
        let sql = "DECLARE @switch bit; IF HAS_PERMS_BY_NAME(N'cdc.change_tables', N'OBJECT', N'SELECT') = 1 \
             SET @switch = (SELECT partition_switch FROM cdc.change_tables WHERE object_id = @P3); \
             SELECT sys.fn_cdc_get_min_lsn(@P1), HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'SELECT'), \
             (SELECT COUNT(*) FROM sys.columns WHERE object_id = @P3 AND name = N'__$command_id'), \
             HAS_PERMS_BY_NAME(N'cdc.lsn_time_mapping', N'OBJECT', N'SELECT'), GETDATE(), IS_MEMBER('db_owner'), @switch; \
             SELECT column_id FROM sys.columns WHERE object_id = @P4 AND is_nullable = 1 AND default_object_id <> 0; \
             EXEC sys.sp_cdc_get_captured_columns @capture_instance = @P1";
        let (name, changes, source_id) = (id.name.as_str(), change_table(&id), row.get::<i32>(4)?);
        let parameters = [name.into(), changes.as_str().into(), id.object_id.into(), source_id.into()];
        let details = server.result_sets(Statement::new(sql, parameters)).await?;
        let [access, defaults, columns] = &details[..] else {
            return Err(Error::retry("SQL Server returned only part of a capture instance's description"));
        };
        let access = &access[0];
        let column = |row: &Row| Ok((row.get(5)?, row.get::<Option<i32>>(4)?.unwrap_or(NO_ID), row.get(3)?));
        let mut columns = columns.iter().map(column).collect::<Result<Vec<(i32, i32, String)>>>()?;
        columns.sort();
        let granted = |cell| access.get::<Option<bool>>(cell).map(|granted| granted == Some(true));
        // A user's filter or a formula has unqualified column names, which a join on the mapping table could make
        // ambiguous.
        let has_time_names = columns.iter().any(|(.., name)| MAPPING_COLUMNS.contains(&name.to_lowercase().as_str()));
        let instance = CaptureInstance {
            id,
            options: Options {
                role: row.get(9)?,
                index: row.get::<Option<String>>(10)?.zip(row.get(13)?),
                filegroup: row.get(11)?,
                allows_switch: access.get(6)?,
                needs_grants: !granted(5)?,
            },
            min_lsn: nonzero_lsn(access, 0)?.or(nonzero_lsn(&row, 5)?),
            listed_at: (access.get(4)?, Instant::now()),
            columns: columns.into_iter().map(|(_, id, name)| (id, name)).collect(),
            direct: granted(1)? && granted(2)?,
            may_join_times: granted(3)? && !has_time_names,
            has_net_changes: row.get(7)?,
            nullable_defaults: defaults.iter().map(|row| row.get(0)).collect::<Result<_>>()?,
        };
        instances.push(((row.get::<i64>(12)?, instance.min_lsn.is_none(), instance.min_lsn), instance));
    }
    instances.sort_by_key(|(created, _)| *created);
    Ok(instances.into_iter().map(|(_, instance)| instance).collect())
}

/// Reads an LSN, and treats zero like NULL. `fn_cdc_get_min_lsn` returns zero for an instance that does not exist or
/// that the login may not read. It also returns zero or NULL for a new instance until the capture job has passed its
/// start, which can take minutes on a quiet database.
pub(in crate::sqlserver) fn nonzero_lsn(row: &Row, cell: usize) -> Result<Option<Lsn>> {
    Ok(row.get::<Option<Lsn>>(cell)?.filter(|lsn| *lsn != Lsn::ZERO))
}

/// An instance's minimum LSN according to the help procedure, which knows it as soon as the instance exists. `None` if
/// the instance is gone.
pub(in crate::sqlserver) async fn start_lsn(
    server: &Server,
    instance: &Instance,
    source_id: i32,
) -> Result<Option<Lsn>> {
    let sql = "DECLARE @schema sysname = OBJECT_SCHEMA_NAME(@P1), @name sysname = OBJECT_NAME(@P1); \
         IF EXISTS (SELECT 1 FROM sys.tables WHERE object_id = @P1 AND is_tracked_by_cdc = 1) \
         EXEC sys.sp_cdc_help_change_data_capture @source_schema = @schema, @source_name = @name";
    let rows = server.rows(Statement::new(sql, [source_id.into()])).await?;
    rows.iter().find(|row| row.get(3) == Ok(instance.object_id)).map_or(Ok(None), |row| nonzero_lsn(row, 5))
}

pub fn change_table(instance: &Instance) -> String {
    format!("cdc.{}", bracket(&format!("{}_CT", instance.name)))
}

pub fn change_function(instance: &Instance) -> String {
    format!("cdc.{}", bracket(&format!("fn_cdc_get_all_changes_{}", instance.name)))
}

pub fn net_function(instance: &Instance) -> String {
    format!("cdc.{}", bracket(&format!("fn_cdc_get_net_changes_{}", instance.name)))
}
