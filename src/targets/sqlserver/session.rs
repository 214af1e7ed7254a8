//! One session with the target database, and how it runs single statements.

use std::sync::Weak;

use arrow_array::Array;
use async_trait::async_trait;

use super::{parameters, sets::Sets, temp_table::TempTable, types::declared_type};
use crate::{
    model::{Result, Value},
    sqlserver::{
        BulkCell, DedicatedConnection, Row, Statement,
        projection::{Projection, reference},
    },
    targets::{
        session::{Cells, Connection, Visitor},
        state::TargetColumn,
        statements::Sql,
    },
};

pub struct SqlServerSession {
    pub sql: Sql,
    pub connection: DedicatedConnection,
    pub batch_size: usize,
    /// The temporary table that holds the current batch.
    pub batch: TempTable,
    /// Identifies the batch in that table, by its `SEQ` array, so that it is not sent twice. `None` if any of its
    /// values does not fit its column.
    pub loaded: Option<Weak<dyn Array>>,
    /// The number of parts of the current batch.
    pub parts: i64,
    pub sets: Sets,
    /// The staging table of a replay, and the number of batches in it.
    pub replay: (TempTable, i64),
}

impl SqlServerSession {
    /// Runs a statement with its literals as parameters. This must not be used to create a temporary table: one that a
    /// parameterized request creates is dropped when the request ends.
    pub async fn run(&mut self, statement: &str) -> Result<Vec<Row>> {
        let (text, values) = parameters::parameterize(statement);
        self.connection.run(&text, values.iter().map(|value| BulkCell::text(Some(value))).collect()).await
    }
}

#[async_trait]
impl Connection for SqlServerSession {
    fn sql(&self) -> &Sql {
        &self.sql
    }

    fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    async fn close(&mut self) {
        self.connection.close();
    }

    async fn execute(&mut self, statement: &str) -> Result<Vec<Cells>> {
        let text = |value: Value<'_>| (!value.is_null()).then(|| value.to_string());
        let cells = |row: Row| (0..row.cells()).map(|cell| text(row.value(cell))).collect();
        Ok(self.run(statement).await?.into_iter().map(cells).collect())
    }

    async fn visit(&mut self, columns: &[TargetColumn], rows: &str, each: Visitor<'_>) -> Result<()> {
        let mut projection = Projection::new(0, i32::MAX as usize);
        for column in columns {
            projection.push(Some(reference(&column.name)), declared_type(column.target_type));
        }
        let mut statement = Statement::default();
        statement.sql = format!("SELECT {} FROM ({rows}) AS t", projection.select_list(&mut statement));
        let visit_row =
            |row: Row| each(&(0..columns.len()).map(|index| projection.value(&row, index)).collect::<Vec<_>>());
        self.connection.visit(statement, visit_row).await
    }
}
