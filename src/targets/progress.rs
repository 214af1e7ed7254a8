//! Writes TAILRACE.PROGRESS, which tells the target's readers up to when each table is complete. No sink reads it.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use super::{
    batch::utc_text,
    names::{OWN_SCHEMA, PROGRESS},
    pool::SessionPool,
    session::Step,
    statements::{Sql, chunks, list, values},
};
use crate::model::{Kind, Result, SqlType, TableName};

const ROWS_PER_STATEMENT: usize = 1000;
/// The columns that hold [`ProgressRow::names`]. The first is the key, with the database in a shared table.
const NAME_COLUMNS: [&str; 8] =
    ["TARGET", "TARGET_SCHEMA", "TARGET_TABLE", "SOURCE_DATABASE", "SOURCE_SCHEMA", "SOURCE_TABLE", "PIPELINE", "SINK"];

#[derive(Clone, Debug, PartialEq)]
pub struct ProgressRow {
    pub pipeline: String,
    pub sink: String,
    /// The source database.
    pub database: String,
    pub table: TableName,
    pub target: TableName,
    pub complete_through: CompleteThrough,
    /// The target has a row for each of its databases.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompleteThrough {
    /// Keeps the stored time. A new row gets NULL.
    Unchanged,
    /// Sets NULL.
    Nothing,
    /// A Unix time in milliseconds. A later stored time is kept.
    At(i64),
    /// Deletes the row, since its database has been removed.
    Removed,
}

impl SessionPool {
    /// Inserts or updates these rows, and creates the table if it is missing. Of two rows with one key, the last
    /// counts.
    pub async fn write_progress(&self, rows: &[ProgressRow]) -> Result<()> {
        let by_key: BTreeMap<_, _> = rows.iter().map(|row| (row.key(), row)).collect();
        for is_shared in [false, true] {
            let of_kind = by_key.values().filter(|row| row.is_shared == is_shared);
            let rows: Vec<String> = of_kind.map(|row| row.cells(&self.sql)).collect();
            for rows in chunks(&rows, ROWS_PER_STATEMENT, String::len) {
                self.merge_progress(merge(&self.sql, rows, is_shared)).await?;
            }
        }
        Ok(())
    }

    async fn merge_progress(&self, merge: String) -> Result<()> {
        let attempt = async |may_be_missing: bool| {
            let mut lease = self.lease().await?;
            if may_be_missing {
                let table = TableName::new(OWN_SCHEMA, PROGRESS);
                lease
                    .create_in(OWN_SCHEMA, &self.sql.create(&table, self.sql.spec().keywords.progress_columns))
                    .await?;
            }
            lease.change_own_tables(vec![Step::Change(merge.clone())]).await
        };
        // A failure closes the session, which may hold spilled batches. So the first write does not wait for one.
        let is_first = !self.queues.has_written_progress.swap(true, Ordering::Relaxed);
        match attempt(is_first).await {
            Err(refusal) if refusal.kind == Kind::Table && !is_first => attempt(true).await,
            outcome => outcome,
        }
    }
}

impl ProgressRow {
    pub fn key(&self) -> (TableName, Option<String>) {
        (self.target.clone(), self.is_shared.then(|| self.database.clone()))
    }

    fn names(&self) -> [String; 8] {
        let ProgressRow { pipeline, sink, database, table, target, .. } = self.clone();
        [target.to_string(), target.schema, target.name, database, table.schema, table.name, pipeline, sink]
    }

    /// The names, the time, and 1 to clear the stored time or 2 to delete the row. A missing time is an empty text,
    /// because a column of nothing but NULLs would not get a type that converts to a time.
    fn cells(&self, sql: &Sql) -> String {
        let (time, clears) = match self.complete_through {
            CompleteThrough::Unchanged => (String::new(), 0),
            CompleteThrough::Nothing => (String::new(), 1),
            CompleteThrough::At(unix_ms) => (utc_text(unix_ms), 0),
            CompleteThrough::Removed => (String::new(), 2),
        };
        format!("{}, {clears}", list(self.names().iter().chain([&time]).map(|text| sql.text(text))))
    }
}

fn merge(sql: &Sql, rows: &[String], is_shared: bool) -> String {
    let collation = sql.spec().keywords.target_collation;
    let (of_database, is_kept) = match is_shared {
        true => {
            let same = format!(" AND t.SOURCE_DATABASE = s.SOURCE_DATABASE{collation}");
            (format!("{same} WHEN MATCHED AND s.CLEARS = 2 THEN DELETE"), " AND s.CLEARS < 2")
        }
        false => (String::new(), ""),
    };
    let (names, now) = (NAME_COLUMNS.join(", "), sql.now());
    let select = format!(
        "SELECT {names}, CAST(NULLIF(THROUGH_TEXT, '') AS {}) AS COMPLETE_THROUGH, CLEARS FROM {}",
        sql.type_name_for(SqlType::DateTimeOffset(7)),
        values(rows, &format!("{names}, THROUGH_TEXT, CLEARS"))
    );
    let rest = format!(
        "t.TARGET = s.TARGET{collation}{of_database} WHEN MATCHED THEN UPDATE SET {}, \
         COMPLETE_THROUGH = CASE WHEN s.CLEARS = 1 THEN NULL \
         WHEN s.COMPLETE_THROUGH IS NULL OR t.COMPLETE_THROUGH > s.COMPLETE_THROUGH THEN t.COMPLETE_THROUGH \
         ELSE s.COMPLETE_THROUGH END, UPDATED_AT = {now} \
         WHEN NOT MATCHED{is_kept} THEN INSERT ({names}, COMPLETE_THROUGH, UPDATED_AT) \
         VALUES ({}, s.COMPLETE_THROUGH, {now})",
        list(NAME_COLUMNS[1..].iter().map(|name| format!("{name} = s.{name}"))),
        list(NAME_COLUMNS.iter().map(|name| format!("s.{name}")))
    );
    sql.merge(&sql.in_own_schema(PROGRESS), "", &select, &rest)
}
