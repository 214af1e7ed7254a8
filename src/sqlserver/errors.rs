//! Turns the errors of SQL Server and of its driver into Tailrace's errors.
//!
//! An error's number decides whether to retry, stop the table or stop the process. The text is never matched, since it
//! is in the login's language.

use std::{io, time::Duration};

use tiberius::error::Error as DriverError;

use crate::model::{Code, Error, Kind, Result};

/// Errors that go away by themselves: failovers, throttling, deadlocks, a secondary that kills a reader in order to
/// catch up, and a CDC function that was called just as cleanup moved its valid range (313).
const TRANSIENT: &[u32] = &[
    64, 233, 313, 539, 596, 601, 701, 983, 1204, 1205, 1219, 3941, 3947, 3948, 3949, 3950, 3952, 3953, 3956, 3957,
    3958, 3961, 3966, 4060, 4221, 6005, 8645, 10053, 10054, 10060, 10928, 10929, 18401, 40020, 40143, 40166, 40197,
    40501, 40540, 40613, 42108, 42109, 49918, 49919, 49920,
];

/// Errors that say that one database is missing, closed to the login, or not online.
const OF_DATABASE: [u32; 11] = [911, 916, 921, 922, 924, 926, 927, 942, 952, 976, 978];

/// Login errors of an Azure database that is resuming from a pause, or failing over.
pub const RESUMING: [u32; 3] = [40613, 42108, 42109];

/// Errors that mean that a system view does not exist on this server, or that the login may not read it.
pub const VIEW_UNAVAILABLE: &[u32] = &[208, 229, 297, 300];

const LOCK_TIMEOUT: u32 = 1222;

/// Classifies an error that the server reported, and adds advice where there is any.
pub fn from_server(number: u32, severity: u8, message: &str) -> Error {
    let (kind, advice) = match number {
        18452 | 18456 => (Kind::Process, " Check user and password, or the token, under [source]."),
        18486..=18488 | 18470 | 40615 | 47073 => (Kind::Process, ""),
        40531 | 40532 => (
            Kind::Process,
            " Azure finds the server by its name: set hostname_in_certificate under [source] to it, or write user as name@server.",
        ),
        4060 => (Kind::Retry, " Check database under [source], and that the login has a user in it."),
        LOCK_TIMEOUT => (
            Kind::Retry,
            " It is blocked by a lock that another session's open transaction holds, and can go on when that ends. \
             DBCC OPENTRAN names the oldest.",
        ),
        // "The database is read-only": a connection that survives a failover ends up on what has become a secondary.
        3906 => {
            (Kind::Retry, " This is temporary during a failover. If it lasts, set host under [source] to the primary.")
        }
        _ if TRANSIENT.contains(&number) || OF_DATABASE.contains(&number) || severity >= 17 => (Kind::Retry, ""),
        _ => (Kind::Table, ""),
    };
    // These messages quote a row's value, which must never reach a log.
    let message = match number {
        220 | 232 | 244 | 245 | 248 | 2628 => "a value could not be converted.",
        1505 | 2601 | 2627 => before_key(message),
        _ => message,
    };
    Error::new(kind, format!("{message} (error {number}){advice}")).with_code(Code::SqlServer(number))
}

/// Drops the sentence that quotes the duplicate key. In every language, the key's values are in parentheses.
fn before_key(message: &str) -> &str {
    let Some((start, _)) = message.split_once(['(', '（']) else { return message };
    start.rfind(". ").map_or(start, |end| &start[..=end])
}

/// Returns `None` if the statement failed with one of the error `numbers`. This is for features that some servers lack
/// or some logins may not use. Any other error is passed on, so that a mistake cannot silently turn a check off.
pub fn none_on_error<T>(result: Result<T>, numbers: &[u32]) -> Result<Option<T>> {
    match result {
        Err(Error { code: Some(Code::SqlServer(number)), .. }) if numbers.contains(&number) => Ok(None),
        other => other.map(Some),
    }
}

pub fn connection_failed(cause: io::Error) -> Error {
    Error::retry(format!("the connection failed: {cause}"))
}

pub fn from_driver(error: DriverError) -> Error {
    match error {
        DriverError::Server(error) => from_server(error.code(), error.class(), error.message()),
        DriverError::Io { kind, message } => connection_failed(io::Error::new(kind, message)),
        DriverError::Protocol(_) | DriverError::Routing { .. } => Error::retry(error),
        _ => Error::table(error),
    }
}

pub fn no_answer(waited: Duration) -> Error {
    Error::retry(format!("no answer in {} s", waited.as_secs()))
}

pub fn no_row() -> Error {
    Error::retry("SQL Server returned no row where one was expected")
}

impl Error {
    /// Whether one database cannot be used, while its server answers.
    pub fn is_of_database(&self) -> bool {
        matches!(self.code, Some(Code::SqlServer(number)) if OF_DATABASE.contains(&number))
    }

    /// Whether SQL Server gave up waiting for another session's lock.
    pub fn is_blocked(&self) -> bool {
        self.code == Some(Code::SqlServer(LOCK_TIMEOUT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_key_is_left_out_in_any_language() {
        for message in [
            "Cannot insert duplicate key in object 'dbo.t'. The duplicate key value is (secret. (1)).",
            "Ein doppelter Schlüssel kann in das 'dbo.t'-Objekt nicht eingefügt werden. Der doppelte Schlüsselwert ist (secret).",
            "オブジェクト 'dbo.t' には重複するキーを挿入できません。重複するキーの値は (secret) です。",
        ] {
            let shown = from_server(2627, 14, message).message;
            assert!(shown.contains("dbo.t") && !shown.contains("secret"), "{shown}");
        }
    }
}
