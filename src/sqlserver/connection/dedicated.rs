//! A connection outside the pool, for a writer that needs session state.
//!
//! The pool runs every statement through `sp_executesql`, which drops the statement's temporary tables when it ends. A
//! dedicated connection can also send plain batches, whose temporary tables last for the session, and bulk loads.

use std::{sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use tiberius::{ColumnData, IntoSql, Query, TokenRow, error::Error as DriverError};
use tokio::time::timeout;

use super::{liveness, rows::Explain, server::Server, statement::Statement};
use crate::{
    model::{Error, Result, Value},
    sqlserver::{
        Row, errors,
        login::Connection,
        tds::{Item, Reply},
    },
};

pub struct DedicatedConnection {
    server: Arc<Server>,
    /// Each request takes the connection out, and puts it back only on success. So a request that fails or is cancelled
    /// closes the connection.
    connection: Option<Connection>,
    /// How long the server may stay silent. [`DedicatedConnection::run`] waits longer while the server is still
    /// working.
    limit: Duration,
    /// The name of the application lock that shows that the server is still working: see [`liveness`].
    lock: String,
}

/// A parameter, or one cell of a bulk load. It has a type even when it is NULL.
pub struct BulkCell<'a>(ColumnData<'a>);

impl<'a> IntoSql<'a> for BulkCell<'a> {
    fn into_sql(self) -> ColumnData<'a> {
        self.0
    }
}

impl<'a> BulkCell<'a> {
    /// The longest value that can be bulk loaded. The driver mistakes the marker of a `(max)` column, 0xffff, for its
    /// length.
    pub const MAX_BYTES: usize = 0xffff;
    /// The longest `nvarchar(n)` column that can be bulk loaded as such. The driver mistakes the column's size in bytes
    /// for its length in characters, and so declares a longer column as `(max)`.
    pub const MAX_NVARCHAR_LENGTH: u16 = 2000;

    pub fn bit(value: Option<bool>) -> Self {
        Self(ColumnData::Bit(value))
    }

    pub fn bigint(value: Option<i64>) -> Self {
        Self(ColumnData::I64(value))
    }

    pub fn float(value: Option<f64>) -> Self {
        Self(ColumnData::F64(value))
    }

    pub fn text(value: Option<&'a str>) -> Self {
        Self(ColumnData::String(value.map(Into::into)))
    }

    pub fn varbinary(value: Option<Vec<u8>>) -> Self {
        Self(ColumnData::Binary(value.map(Into::into)))
    }
}

impl DedicatedConnection {
    /// The `query_timeout` to give a [`Server`] whose connections set their own with [`Self::with_timeout`].
    pub const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

    pub async fn open(server: &Arc<Server>) -> Result<DedicatedConnection> {
        let (connection, lock) = (Some(server.pool.connect().await?), format!("tailrace {}", uuid::Uuid::new_v4()));
        Ok(DedicatedConnection { server: server.clone(), connection, limit: Self::NO_TIMEOUT, lock })
    }

    pub fn with_timeout(self, limit: Duration) -> DedicatedConnection {
        DedicatedConnection { limit, ..self }
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_some()
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    fn take(&mut self) -> Result<Connection> {
        self.connection.take().ok_or_else(|| self.server.pool.failure(Error::retry("the connection has been lost")))
    }

    async fn within_timeout<T>(&self, step: impl Future<Output = Result<T, DriverError>>) -> Result<T> {
        match timeout(self.limit, step).await {
            Ok(outcome) => outcome.map_err(|error| self.server.pool.explain(error)),
            Err(_) => Err(self.server.pool.failure(errors::no_answer(self.limit))),
        }
    }

    /// Runs a SELECT of a user's rows that has no parameters, and calls `each` for every row.
    pub async fn visit(&mut self, select: Statement, mut each: impl FnMut(Row)) -> Result<()> {
        let mut connection = self.take()?;
        let stream = self.within_timeout(connection.send(Query::new(select.sql))).await?;
        let mut reply = Reply::new(stream, self.limit, select.max_row_bytes);
        while let Some(item) = reply.next().await.map_err(|error| self.server.pool.failure(error))? {
            if let Item::Row(row) = item {
                each(row);
            }
        }
        self.connection = Some(connection);
        Ok(())
    }

    /// Sends a plain batch, and returns the rows of all of its result sets.
    pub async fn rows(&mut self, batch: &str) -> Result<Vec<Row>> {
        let (mut connection, mut rows) = (self.take()?, Vec::new());
        let mut stream = self.within_timeout(connection.driver.simple_query(batch)).await?.into_row_stream();
        while let Some(row) = self.within_timeout(stream.try_next()).await? {
            rows.push(Row::from(row));
        }
        drop(stream);
        self.connection = Some(connection);
        Ok(rows)
    }

    /// Bulk loads `rows` rows of `width` cells into `table`. `cell(row, column)` supplies each value.
    pub async fn bulk_load<'a>(
        &mut self,
        table: &str,
        (rows, width): (usize, usize),
        cell: impl Fn(usize, usize) -> BulkCell<'a>,
    ) -> Result<()> {
        let mut connection = self.take()?;
        let mut request = self.within_timeout(connection.driver.bulk_insert(table)).await?;
        // One timeout covers 64 rows, since a timer for each row would cost as much as sending the row.
        for first in (0..rows).step_by(64) {
            let send = async {
                for row in first..rows.min(first + 64) {
                    let mut cells = TokenRow::with_capacity(width);
                    (0..width).for_each(|column| cells.push(cell(row, column).0));
                    request.send(cells).await?;
                }
                Ok(())
            };
            self.within_timeout(send).await?;
        }
        let loaded = self.within_timeout(request.finalize()).await?.total();
        if loaded != rows as u64 {
            return Err(self
                .server
                .pool
                .failure(Error::table(format!("the bulk load stored {loaded} of the {rows} rows that were sent"))));
        }
        self.connection = Some(connection);
        Ok(())
    }

    /// Runs a statement with the parameters `@P1`, `@P2` and so on. It does not time out while the server is still
    /// working on the statement.
    pub async fn run(&mut self, statement: &str, parameters: Vec<BulkCell<'_>>) -> Result<Vec<Row>> {
        let mut connection = self.take()?;
        let mut query = Query::new(liveness::holding_lock(statement, &format!("@P{}", parameters.len() + 1)));
        parameters.into_iter().for_each(|parameter| query.bind(parameter));
        query.bind(self.lock.clone());
        let answer = async {
            query.query(&mut connection.driver).await?.into_row_stream().map_ok(Row::from).try_collect().await
        };
        let rows = tokio::select! {
            biased;
            rows = answer => rows.map_err(|error| self.server.pool.explain(error))?,
            lost = Box::pin(liveness::wait_until_lost(&self.server.pool, &self.lock, self.limit)) => return Err(self.server.pool.failure(lost)),
        };
        self.connection = Some(connection);
        Ok(rows)
    }

    /// Converts an error that a batch caught with TRY...CATCH. `row` must begin with its number, severity and message.
    pub fn caught_error(&self, row: &Row) -> Result<Error> {
        let message = row.value(2);
        let message = if let Value::Text(text) = message { text } else { "" };
        Ok(self.server.pool.failure(errors::from_server(row.get::<i32>(0)?.unsigned_abs(), row.get(1)?, message)))
    }
}
