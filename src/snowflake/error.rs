/// What went wrong, sorted by what the caller can do about it. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The login was refused or its settings are unusable: a person must act.
    #[error("cannot log in to Snowflake: {0}")]
    Login(String),
    /// The outcome is in doubt. Open a new session and read what was committed.
    #[error("Snowflake is unavailable: {0}")]
    Unavailable(String),
    /// The server ran the statement, and it failed.
    #[error("Snowflake error {code}: {message}")]
    Statement { code: String, message: String },
}

impl Error {
    /// Names the part only, because a decoder's own message may quote a token or a row.
    pub(super) fn unreadable(part: &str) -> Self {
        Self::Unavailable(format!("could not read {part}"))
    }
}
