//! Reads a target table back, for `verify` and `selftest`. Values are read by other code than the code that wrote them,
//! so that one mistake cannot hide another.

use super::{
    key_sample::KeySample,
    names::SEQ,
    pool::{Lease, SessionPool},
    session::PolicyCheck,
    state::{Stored, TableState, TargetColumn},
    statements::{Sql, first_per_window, list, tenants},
};
use crate::{
    config::Write,
    model::{Error, Kind, Result, TableName, Value},
};

const KEYS_PER_STATEMENT: usize = 500;

/// The rows of a target table that correspond to rows that the source has now.
pub struct LiveRows<'a> {
    pub state: &'a TableState,
    /// The columns to read, beginning with the key's.
    pub columns: &'a [TargetColumn],
    /// An appended table is never swept, so its rows below this `seq` have to be ignored here.
    pub swept_below: i64,
    /// In a shared table, the database whose rows are wanted.
    pub database: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum Which<'a> {
    All,
    /// A random sample that includes each row with this probability.
    Sample(f64),
    /// The rows whose keys are in this sample.
    KeySample(&'a KeySample),
    /// The rows with these keys, given as text.
    Keys(&'a [Vec<Option<&'a str>>]),
}

/// Reads states and rows in one session, so that the rows are never older than a state that was read before them.
pub struct Reading<'a> {
    lease: Lease<'a>,
    sql: &'a Sql,
}

impl<'a> Reading<'a> {
    pub async fn open(pool: &'a SessionPool) -> Result<Self> {
        Ok(Self { lease: pool.lease().await?, sql: &pool.sql })
    }

    pub async fn state(&mut self, target: &TableName) -> Result<TableState> {
        Ok(self.stored(target).await?.state)
    }

    async fn stored(&mut self, target: &TableName) -> Result<Stored> {
        let stored = self.lease.states().await?.remove(target);
        stored.ok_or_else(|| Error::table(format!("the sink no longer has a state for {target}")))
    }

    /// Whether the table and its state disagree, so that the sink will not load it until it is reloaded or replayed.
    pub async fn is_out_of_step(&mut self, target: &TableName) -> Result<bool> {
        let stored = self.stored(target).await?;
        let (lease, state) = (&mut self.lease, &stored.state);
        match async { Ok(lease.lacks_last_load(&stored, state).await? || lease.is_ahead(&stored, state).await?) }.await
        {
            // The state has changed meanwhile, so a sink is loading the table.
            Err(Error { kind: Kind::Retry, .. }) if lease.is_open() => Ok(false),
            answer => answer,
        }
    }

    /// Fails if a security policy would hide rows or mask values from this login.
    pub async fn check_policies(&mut self, state: &TableState, check: PolicyCheck<'_>) -> Result<()> {
        self.lease.check_policies(state, check).await
    }

    pub async fn count(&mut self, live: &LiveRows<'_>) -> Result<u64> {
        let query = format!("SELECT COUNT(*) FROM ({}) AS t", self.select(live, "1 = 1"));
        let result = self.lease.execute(&query).await?;
        let count = result.into_iter().flatten().flatten().next().and_then(|count| count.parse().ok());
        count.ok_or_else(|| Error::retry("the target's count of a table is unreadable"))
    }

    /// Calls `each` with every selected row, in no particular order.
    pub async fn rows(
        &mut self,
        live: &LiveRows<'_>,
        which: Which<'_>,
        mut each: impl FnMut(&[Value<'_>]) + Send,
    ) -> Result<()> {
        let key = || live.key().iter().map(|column| self.sql.name(&column.name));
        let conditions = match which {
            Which::All => vec!["1 = 1".to_owned()],
            Which::Sample(share) => {
                vec![self.sql.random_sample(share, &key().next().expect("a sample is drawn by key"))]
            }
            Which::KeySample(sample) => vec![sample.condition(key())],
            Which::Keys(keys) => {
                keys.chunks(KEYS_PER_STATEMENT).map(|keys| self.sql.has_any_key(live.key(), keys)).collect()
            }
        };
        for condition in conditions {
            let rows = self.select(live, &condition);
            self.lease.visit(live.columns, &rows, &mut each).await?;
        }
        Ok(())
    }

    fn select(&self, live: &LiveRows<'_>, condition: &str) -> String {
        let (sql, exists) = (self.sql, self.sql.is_current(live.state.write));
        let condition = match live.database {
            Some(database) => &format!("{} AND ({condition})", tenants::is_of(sql, live.state, [database])),
            None => condition,
        };
        let rows = format!("SELECT * FROM {} WHERE {condition}", sql.table(&live.state.target));
        match live.state.write {
            Write::Merge | Write::Replace | Write::Insert | Write::History => format!("{rows} AND {exists}"),
            Write::Append => {
                let key = list(
                    live.key().iter().flat_map(|column| sql.key_terms(&sql.name(&column.name), column.target_type)),
                );
                let unswept = format!("({rows} AND COALESCE({SEQ}, {0}) >= {0})", live.swept_below);
                format!(
                    "{} AND {exists}",
                    first_per_window(&unswept, &format!("PARTITION BY {key} ORDER BY COALESCE({SEQ}, -1) DESC"))
                )
            }
        }
    }
}

impl LiveRows<'_> {
    fn key(&self) -> &[TargetColumn] {
        &self.columns[..self.state.shape.key.len().saturating_sub(self.database.is_some().into())]
    }
}
