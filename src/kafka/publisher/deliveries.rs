//! The producer's callbacks, which track delivery reports and commit responses.
//!
//! Each record carries a *delivery tag*, which comes back in its report and identifies the record's stream.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use rdkafka::{
    ClientContext, Message,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{DeliveryResult, ProducerContext},
};

use super::framed::FramedValue;
use crate::{
    kafka::{Logger, client::metadata::Partition},
    model::{
        TableName,
        continuity::{RecordId, SourceContinuity},
    },
};

/// The tag of a record whose offset does not matter, such as a checkpoint.
pub const UNTRACKED: usize = usize::MAX;
/// A change event's tag is an index into [`DeliveryState::streams`]. A control event's tag is that index plus this.
pub const CONTROL: usize = 1 << (usize::BITS - 1);
/// About how much memory librdkafka takes for a record, beside its key and value.
pub const RECORD_OVERHEAD: usize = 200;

/// What the brokers have acknowledged of one table's stream.
pub struct Stream {
    pub table: TableName,
    pub topic: String,
    pub id: i64,
    /// For each partition, the offset after the last acknowledged event.
    pub ends: Vec<i64>,
    pub continuity: SourceContinuity,
    /// The number of change events that have been sent and not yet acknowledged.
    pub in_flight: usize,
    /// When `in_flight` last rose from zero.
    pub in_flight_since: Instant,
    /// How many bytes each partition has been given since then.
    pub enqueued: BTreeMap<i32, usize>,
    /// Only for a topic in Debezium's format, which has no digests: for each partition, the number of the transaction
    /// that last wrote there.
    pub written_in: Option<Vec<Option<u64>>>,
    /// The values that librdkafka may read until `in_flight` is zero.
    pub lent: Vec<FramedValue>,
}

impl Stream {
    pub fn new(table: &TableName, topic: &str) -> Stream {
        Stream {
            table: table.clone(),
            topic: topic.to_owned(),
            id: 0,
            ends: Vec::new(),
            continuity: SourceContinuity::default(),
            in_flight: 0,
            in_flight_since: Instant::now(),
            enqueued: BTreeMap::new(),
            written_in: None,
            lent: Vec::new(),
        }
    }
}

/// What happened to the EndTxn requests of one commit. When one goes unanswered, librdkafka sends another by itself,
/// and says so only in its debug log.
#[derive(Default)]
pub struct CommitRequests {
    pub answered: bool,
    pub unanswered: bool,
}

pub struct Undelivered {
    pub tag: usize,
    pub topic: String,
    pub error: KafkaError,
}

impl Undelivered {
    /// Whether the error is the original one. Once a transaction has failed, librdkafka purges its other records, and
    /// their reports do not say why.
    pub fn names_cause(&self) -> bool {
        use RDKafkaErrorCode::{PurgeInflight, PurgeQueue, State};
        !matches!(self.error.rdkafka_error_code(), Some(PurgeQueue | PurgeInflight | State))
    }
}

#[derive(Default)]
pub struct DeliveryState {
    pub streams: Vec<Stream>,
    pub failure: Option<Undelivered>,
    pub commit: CommitRequests,
    /// The memory of the change events that have been sent and not yet acknowledged.
    pub bytes_in_flight: usize,
    /// The number of the open transaction.
    pub transaction: u64,
    /// Offsets of Debezium's topics that hold neither a record of ours nor the marker of one of our commits.
    pub unexplained: Vec<(Partition, Range<i64>)>,
    /// Buffers that librdkafka has finished with.
    pub spare: Vec<FramedValue>,
}

pub struct Deliveries {
    logger: Logger,
    state: Mutex<DeliveryState>,
}

impl Deliveries {
    pub fn new(logger: &Logger) -> Self {
        Self { logger: logger.clone(), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, DeliveryState> {
        self.state.lock().expect("no panic while acknowledgements are locked")
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match message.split_once("EndTxn returned ") {
            // An error that arose in librdkafka, such as a timeout, has a name that starts with `_`.
            Some((_, outcome)) if outcome.starts_with('_') => self.state().commit.unanswered = true,
            Some(_) => self.state().commit.answered = true,
            None if !matches!(level, RDKafkaLogLevel::Debug) => self.logger.log(level, facility, message),
            None => {}
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        let mut state = self.state();
        let failure = match result {
            Err((error, _)) => error.clone(),
            Ok(_) if tag == UNTRACKED => return,
            Ok(message) if tag >= CONTROL => {
                let id = RecordId::of_whole(message.offset(), message.payload().unwrap_or_default());
                state.streams[tag - CONTROL].continuity.last_control = Some(id).filter(|id| id.offset >= 0);
                return;
            }
            Ok(message) => {
                let DeliveryState { streams, transaction, unexplained, spare, .. } = &mut *state;
                let stream = &mut streams[tag];
                let (partition, offset) = (message.partition() as usize, message.offset());
                if offset >= stream.ends[partition] {
                    let skipped = std::mem::replace(&mut stream.ends[partition], offset + 1)..offset;
                    match &mut stream.written_in {
                        None => stream.continuity.add(partition, offset, message.payload().unwrap_or_default()),
                        Some(written_in) => {
                            let has_marker =
                                written_in[partition].replace(*transaction).is_some_and(|it| it != *transaction);
                            if skipped.end - skipped.start > i64::from(has_marker) {
                                unexplained.push(((stream.topic.clone(), message.partition()), skipped));
                            }
                        }
                    }
                    stream.in_flight -= 1;
                    if stream.in_flight == 0 {
                        spare.extend(std::mem::take(&mut stream.lent));
                    }
                    state.bytes_in_flight -= message.key_len() + message.payload_len() + RECORD_OVERHEAD;
                    return;
                }
                // The offset has gone backwards: either the report lacks one, or the topic has lost events. The
                // continuity check at the next recovery finds out which.
                KafkaError::MessageProduction(RDKafkaErrorCode::OffsetOutOfRange)
            }
        };
        if !state.failure.as_ref().is_some_and(Undelivered::names_cause) {
            let (Ok(message) | Err((_, message))) = result;
            state.failure = Some(Undelivered { tag, topic: message.topic().to_owned(), error: failure });
        }
    }
}
