//! Reads which changes some transactions have made in all tables, without the rows' values.

use super::row::BEFORE_UPDATE;
use crate::{
    model::{Lsn, Result, TableName, cursor::Instance},
    sqlserver::{Server, Statement, capture::change_table},
};

const COMMITS_AT_ONCE: usize = 500;
const TABLES_PER_STATEMENT: usize = 100;

/// A capture instance, and the commits for which it is the one to read.
pub struct Captured {
    pub table: TableName,
    instance: Instance,
    /// The last commit before a newer instance of the table begins.
    through: Option<Lsn>,
}

/// The fields are in the order in which a change table is sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeId {
    pub commit: Lsn,
    /// An index into the instances that were read.
    pub instance: u32,
    pub command_id: i32,
    pub seqval: Lsn,
    pub operation: u8,
}

/// The next commits from `from` on, each with its time on the server's clock, and then the capture instances. Every
/// instance that has changes of those commits is therefore listed.
pub async fn next_commits(server: &Server, from: Lsn) -> Result<(Vec<(Lsn, i64)>, Vec<Captured>)> {
    let sql = format!(
        "SELECT TOP ({COMMITS_AT_ONCE}) start_lsn, tran_end_time FROM cdc.lsn_time_mapping \
         WHERE start_lsn >= CAST(@P1 AS binary(10)) ORDER BY start_lsn; \
         SELECT OBJECT_SCHEMA_NAME(source_object_id), OBJECT_NAME(source_object_id), capture_instance, object_id, \
         start_lsn FROM cdc.change_tables WHERE start_lsn IS NOT NULL AND OBJECT_NAME(source_object_id) IS NOT NULL \
         ORDER BY source_object_id, create_date, object_id"
    );
    let mut sets = server.look_up(Statement::new(sql, [from.into()])).await?.into_iter();
    let commits =
        sets.next().unwrap_or_default().iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>()?;
    let mut instances: Vec<Captured> = Vec::new();
    for row in sets.flatten() {
        let table = TableName::new(row.get::<String>(0)?, row.get::<String>(1)?);
        if let Some(older) = instances.last_mut().filter(|older| older.table == table) {
            older.through = Some(row.get::<Lsn>(4)?.previous());
        }
        instances.push(Captured {
            table,
            instance: Instance { name: row.get(2)?, object_id: row.get(3)? },
            through: None,
        });
    }
    Ok((commits, instances))
}

/// A commit's time on the server's clock, if the server knows the commit, and the oldest commit that it does know.
pub async fn look_up_commit(server: &Server, commit: Lsn) -> Result<(Option<i64>, Option<Lsn>)> {
    let sql =
        "SELECT sys.fn_cdc_map_lsn_to_time(CAST(@P1 AS binary(10))), (SELECT MIN(start_lsn) FROM cdc.lsn_time_mapping)";
    let row = server.row(Statement::new(sql, [commit.into()])).await?;
    Ok((row.get(0)?, row.get(1)?))
}

/// The inserts, updates and deletes of the commits from `from` up to and including `through`, in no order.
pub async fn changes(server: &Server, instances: &[Captured], from: Lsn, through: Lsn) -> Result<Vec<ChangeId>> {
    let mut all = Vec::new();
    for some in Vec::from_iter(instances.iter().enumerate()).chunks(TABLES_PER_STATEMENT) {
        let mut statement = Statement::new("", [from.into(), through.into()]);
        let select = |(index, captured): &(usize, &Captured)| {
            let last =
                captured.through.filter(|last| *last < through).map_or("@P2".to_owned(), |it| statement.bind(it));
            format!(
                "SELECT [__$start_lsn], {index}, [__$command_id], [__$seqval], [__$operation] FROM {} \
                 WHERE [__$start_lsn] >= CAST(@P1 AS binary(10)) AND [__$start_lsn] <= CAST({last} AS binary(10)) \
                 AND [__$operation] <> {BEFORE_UPDATE}",
                change_table(&captured.instance)
            )
        };
        statement.sql = some.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let read = server.look_up_each(statement, |row| {
            let (instance, command_id) = (row.get::<i32>(1)? as u32, row.get::<Option<i32>>(2)?.unwrap_or(0));
            all.push(ChangeId {
                commit: row.get(0)?,
                instance,
                command_id,
                seqval: row.get(3)?,
                operation: row.get(4)?,
            });
            Ok(())
        });
        read.await?;
    }
    Ok(all)
}
