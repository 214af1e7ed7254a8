//! A statement to run: its text, its parameters, its isolation level and how long it may wait for a lock.

use std::time::Duration;

use crate::{model::Parameter, sqlserver::quote};

/// How long a statement may stay open, and so keep its locks, while its reader waits for Kafka or for memory.
pub const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// T-SQL text with its parameters. Bind the values that vary, so that the text stays the same and the server reuses its
/// cached plan.
#[derive(Clone, Default)]
pub struct Statement {
    pub sql: String,
    pub(super) parameters: Vec<Parameter>,
    pub(super) lock_wait: LockWait,
    /// `None` means READ COMMITTED.
    pub(super) isolation: Option<&'static str>,
    /// The large values of a row are read up to this size in all, and skipped beyond it.
    pub(in crate::sqlserver) max_row_bytes: usize,
    /// `None` means [`LONGEST_HOLD`].
    pub(super) longest_hold: Option<Duration>,
}

/// How long a statement waits for another session's lock. The pool turns this into a `LOCK_TIMEOUT`.
#[derive(Clone, Copy, Default)]
pub(super) enum LockWait {
    Never,
    Brief,
    /// The session's own timeout: `Brief` after `Server::with_short_lock_timeout`, and otherwise `Longest`.
    #[default]
    Default,
    /// Almost all of `query_timeout`.
    Longest,
}

impl Statement {
    pub fn new(sql: impl Into<String>, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { sql: sql.into(), parameters: parameters.into_iter().collect(), ..Self::default() }
    }

    /// Waits for a lock as long as `query_timeout` allows. This suits a long read that cannot resume where it failed.
    pub fn with_long_lock_timeout(self) -> Self {
        Self { lock_wait: LockWait::Longest, ..self }
    }

    /// Lets the statement stay open this long while it waits for the memory to read a very large row.
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self { longest_hold: Some(limit), ..self }
    }

    /// Runs under SNAPSHOT isolation if `is_allowed`. The statement then takes no row locks, and waits for none.
    pub(in crate::sqlserver) fn in_snapshot(self, is_allowed: bool) -> Self {
        Self { isolation: is_allowed.then_some("SNAPSHOT"), ..self }
    }

    /// Runs under READ UNCOMMITTED. Use this only on the catalog: such a scan can miss a row, or return it twice.
    pub(in crate::sqlserver) fn read_uncommitted(self) -> Self {
        Self { isolation: Some("READ UNCOMMITTED"), ..self }
    }

    /// Adds a parameter, and returns its name for use in the text, such as `@P1`.
    pub fn bind(&mut self, parameter: impl Into<Parameter>) -> String {
        self.parameters.push(parameter.into());
        format!("@P{}", self.parameters.len())
    }
}

impl From<&str> for Statement {
    fn from(sql: &str) -> Self {
        Self::new(sql, [])
    }
}

/// Wraps a statement so that it runs in `database`. Unlike `USE`, this takes no round trip, and leaves the session with
/// no lock on the database that would block a restore or a drop.
pub(super) fn in_database(database: &str, sql: String, mut parameters: Vec<Parameter>) -> (String, Vec<Parameter>) {
    // These are the types that the driver gives the parameters of the outer statement.
    let type_of = |parameter: &Parameter| match parameter {
        Parameter::Int(_) => "bigint",
        Parameter::Float(_) => "float(53)",
        Parameter::Text(text) if text.len() <= 4000 => "nvarchar(4000)",
        Parameter::Text(_) => "nvarchar(max)",
        Parameter::Bytes(bytes) if bytes.len() <= 8000 => "varbinary(8000)",
        Parameter::Bytes(_) => "varbinary(max)",
    };
    let declared: Vec<String> = (1..).zip(&parameters).map(|(at, it)| format!("@P{at} {}", type_of(it))).collect();
    let passed: String = (1..=parameters.len()).map(|at| format!(", @P{at}")).collect();
    parameters.push(Parameter::Text(sql));
    let (database, text) = (quote::bracket(database), parameters.len());
    (format!("EXEC {database}.sys.sp_executesql @P{text}, N'{}'{passed}", declared.join(", ")), parameters)
}
