//! The one error type. Its [`Kind`] decides what happens next, and its message names the cause and the remedy.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A transient failure: back off and try again.
    Retry,
    /// One table stops, and the others continue.
    Table,
    /// A table waits at a schema change.
    Drift,
    /// The whole process stops.
    Process,
    /// The command line or the pipeline file is wrong.
    Usage,
    /// The target is not equal to the source.
    Differs,
}

/// The code that an outside service gave an error. Code branches on this and never on the message, whose wording and
/// language may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    SqlServer(u32),
    /// Snowflake's error number, without its leading zeros.
    Snowflake(u32),
    /// The broker's code, or librdkafka's own when it is negative.
    Kafka(i32),
    /// The reply's `error_code`, or its HTTP status if it has none.
    Registry(u32),
    /// An error code of the MIT Kerberos library.
    Kerberos(i32),
    /// Our own: a statement gave up waiting for the memory to read a very large row.
    NoRowMemory,
    /// Our own: a target's column would not store some value of a batch unchanged.
    UnfitValue,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub code: Option<Code>,
}

impl Error {
    /// Secrets are redacted here, so no later use of the message can leak them.
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, message: crate::redaction::redact(&message.to_string()), code: None }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn retry(message: impl Display) -> Self {
        Self::new(Kind::Retry, message)
    }

    pub fn table(message: impl Display) -> Self {
        Self::new(Kind::Table, message)
    }

    pub fn drift(message: impl Display) -> Self {
        Self::new(Kind::Drift, message)
    }

    pub fn process(message: impl Display) -> Self {
        Self::new(Kind::Process, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Kind::Usage, message)
    }

    /// Adds context: the message becomes `{place}: {message}`.
    pub fn at(self, place: impl Display) -> Self {
        Self { code: self.code, ..Self::new(self.kind, format!("{place}: {}", self.message)) }
    }

    /// For an error that would stop one table, where it concerns no single table.
    pub fn for_whole_process(self) -> Self {
        if self.kind == Kind::Table { Self { kind: Kind::Process, ..self } } else { self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            Kind::Retry | Kind::Table | Kind::Process => 1,
            Kind::Usage => 2,
            Kind::Drift => 3,
            Kind::Differs => 4,
        }
    }

    /// Joins the errors of several tables into one, or returns `Ok` if there are none. The result has the kind with the
    /// lowest exit code, so a failure outranks a schema change.
    pub fn combine(stops: impl IntoIterator<Item = Error>) -> Result<()> {
        let stops: Vec<Error> = stops.into_iter().collect();
        let Some(worst) = stops.iter().min_by_key(|stop| stop.exit_code()) else {
            return Ok(());
        };
        let messages: Vec<&str> = stops.iter().map(|stop| stop.message.as_str()).collect();
        Err(Self::new(worst.kind, messages.join("\n")))
    }
}

/// The message of the innermost error in a chain. The outer errors of libraries seldom say what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The candidate that `typed` most likely misspells.
pub fn closest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_lowercase();
    let similarity = |known: &T| strsim::normalized_damerau_levenshtein(&typed, &known.as_ref().to_lowercase());
    candidates
        .into_iter()
        .map(|known| (similarity(&known), known))
        .filter(|(similarity, _)| *similarity >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

/// " Did you mean ...?" to append to a message, or an empty string when no candidate is close.
pub fn did_you_mean<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> String {
    closest(typed, candidates).map(|known| format!(" Did you mean `{}`?", known.as_ref())).unwrap_or_default()
}
