//! Errors, numbered as SQL Server numbers them.

#[derive(Clone, Debug)]
pub struct SqlError {
    pub number: i32,
    pub message: String,
}

pub type Error = Box<SqlError>;
pub type Result<T> = std::result::Result<T, Error>;

/// The client sent an attention or hung up. Never sent to it.
pub const INTERRUPTED: i32 = 3617;

pub fn error(number: i32, message: impl Into<String>) -> Error {
    Box::new(SqlError { number, message: message.into() })
}

/// For T-SQL that SQL Server may well accept, so that nobody mistakes the gap for a verdict.
pub fn unsupported(what: impl std::fmt::Display) -> Error {
    error(50000, format!("mssql-sim does not implement {what}."))
}

macro_rules! fail {
    ($number:expr, $($message:tt)+) => {
        return Err($crate::error::error($number, format!($($message)+)))
    };
}
pub(crate) use fail;

impl SqlError {
    pub fn class(&self) -> u8 {
        match self.number {
            3701 | 4060 => 11,
            1205 => 13,
            229 | 230 | 262 | 916 | 924 | 927 | 942 | 2601 | 2627 | 18456 => 14,
            102 | 103 | 105 | 134 | 137 | 156 | 195 | 319 | 1033 | 4145 | 10738 | 40515 => 15,
            _ => 16,
        }
    }

    pub fn state(&self) -> u8 {
        if self.number == 313 { 3 } else { 1 }
    }

    /// Whether the rest of the batch still runs, unless XACT_ABORT is on.
    pub fn ends_only_statement(&self) -> bool {
        matches!(
            self.number,
            220 | 229 | 230 | 511 | 515 | 544 | 547 | 1222 | 1946 | 2601 | 2627 | 2628 | 3701 | 8115 | 8134
        )
    }

    /// Deadlocks and failed conversions roll the transaction back even without XACT_ABORT.
    pub fn ends_transaction(&self) -> bool {
        matches!(self.number, 241 | 245 | 1205 | 8114 | 8169)
    }
}
