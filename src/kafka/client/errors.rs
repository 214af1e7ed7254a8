//! Turns Kafka's errors into ours. The error code decides whether to retry, stop one table or end the process, and
//! which remedy to suggest.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering},
};

use rdkafka::error::{
    KafkaError,
    RDKafkaErrorCode::{self, *},
};

use super::Logger;
use crate::{
    kafka::admin::AdminError,
    model::{Code, Error, Kind},
};

pub struct ErrorMapper {
    brokers: String,
    logger: Logger,
    saw_topic_denial: AtomicBool,
}

impl ErrorMapper {
    pub fn new(brokers: &str, logger: &Logger) -> Self {
        Self { brokers: brokers.to_owned(), logger: logger.clone(), saw_topic_denial: false.into() }
    }

    /// Whether any request of this process has failed for lack of a permission on a topic.
    pub fn saw_topic_denial(&self) -> bool {
        self.saw_topic_denial.load(Ordering::Relaxed)
    }

    /// `doing` completes the sentence "cannot ...", here and in the methods below.
    pub fn failure(&self, doing: &str, error: &KafkaError) -> Error {
        let (code, text) = match error {
            // `rdkafka_error_code` returns no code for these two variants.
            KafkaError::AdminOp(code) => (Some(*code), code.to_string()),
            KafkaError::Transaction(cause) => (Some(cause.code()), format!("{:?} ({cause})", cause.code())),
            other => (other.rdkafka_error_code(), other.to_string()),
        };
        let class = match is_unreadable(error) {
            true => (
                Kind::Table,
                "A record is damaged or cannot be unpacked. Delete its table's topic, and run `tailrace snapshot`",
            ),
            false => code.map_or((Kind::Retry, ""), classify),
        };
        self.error(doing, code, text, class)
    }

    pub fn admin_failure(&self, doing: &str, error: &AdminError) -> Error {
        self.error(doing, Some(error.code), error, classify(error.code))
    }

    /// Builds an error of the given kind. It quotes librdkafka's last logged error, which often names the cause.
    pub fn error(
        &self,
        doing: &str,
        code: Option<RDKafkaErrorCode>,
        text: impl Display,
        (kind, remedy): (Kind, &str),
    ) -> Error {
        self.saw_topic_denial.fetch_or(code == Some(TopicAuthorizationFailed), Ordering::Relaxed);
        let logged = self.logger.recent_error().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let (brokers, stop) = (&self.brokers, if remedy.is_empty() { "" } else { ". " });
        let error = Error::new(kind, format!("Kafka at {brokers}: cannot {doing}: {text}{logged}{stop}{remedy}"));
        Error { code: code.map(|code| Code::Kafka(code as i32)), ..error }
    }
}

/// Returns the kind of error, and its remedy if there is one.
///
/// A failed login counts as an outage here. A login that is rejected at start-up ends the process by way of
/// [`Logger::startup_rejection`].
fn classify(code: RDKafkaErrorCode) -> (Kind, &'static str) {
    const ACLS: &str = "For the ACLs that are missing, run `tailrace check`";
    match code {
        TopicAuthorizationFailed => (Kind::Table, ACLS),
        GroupAuthorizationFailed | ClusterAuthorizationFailed | TransactionalIdAuthorizationFailed => {
            (Kind::Process, ACLS)
        }
        UnsupportedCompressionType | UnsupportedForMessageFormat => {
            (Kind::Process, "Set compression.type under [kafka.properties] to one that the brokers accept")
        }
        InvalidTransactionTimeout => {
            (Kind::Process, "Set transaction.timeout.ms under [kafka.properties] to the brokers' maximum")
        }
        InvalidPartitions | InvalidConfig | InvalidTopic | PolicyViolation => (Kind::Table, ""),
        _ => (Kind::Retry, ""),
    }
}

pub fn has_code(error: &Error, code: RDKafkaErrorCode) -> bool {
    error.code == Some(Code::Kafka(code as i32))
}

/// Whether a consumer met a batch with a bad checksum, or one that it cannot decompress within its size limit.
pub fn is_unreadable(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MessageConsumption(BadMessage | BadCompression))
}

/// Whether the brokers were reached, but an ACL is missing.
pub fn is_denial(error: &Error) -> bool {
    [TopicAuthorizationFailed, GroupAuthorizationFailed, ClusterAuthorizationFailed, TransactionalIdAuthorizationFailed]
        .into_iter()
        .any(|code| has_code(error, code))
}
