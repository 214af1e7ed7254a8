//! Publishes each table's events together with its checkpoint, in Kafka transactions.
//!
//! Table tasks hand a [`Batch`] to the [`Publisher`]. One thread, [`Transactions`], gathers the batches of all tables
//! into transactions and commits them.
//!
//! # Why no event is lost or repeated
//!
//! A checkpoint commits in the same transaction as the events that it covers. A `read_committed` consumer sees both or
//! neither, so a source that resumes from its [latest checkpoint](super::checkpoints) continues exactly where the
//! committed events end.
//!
//! That relies on transactions being atomic, and Kafka's protocol has a flaw there, which Jepsen reported in its
//! analysis of Bufstream 0.1.0. A commit or abort request does not say which transaction it belongs to. If the network
//! delays one, it can end the same producer's *later* transaction halfway. KIP-890 closes the gap with a new producer
//! epoch for each transaction, but librdkafka does not implement it. Two rules protect us instead:
//!
//! 1. Checkpoints are sent only after every event of the transaction has been acknowledged. So if a transaction is
//!    committed early, it cannot contain a checkpoint without that checkpoint's events.
//! 2. A producer is never used again after a failure, or after a commit request that had to be resent. It never
//!    aborts and carries on. So it has no later transaction for a delayed request to end. The source recovers with a
//!    new producer, whose higher epoch makes the broker reject the old one's requests.
//!
//! librdkafka resends a commit by itself and then reports success. The only trace is a line in its debug log, which
//! `deliveries.rs` watches for. That is one reason why librdkafka's version is pinned.

mod deliveries;
mod diagnosis;
mod enqueue;
mod events;
mod framed;
mod handle;
mod partitioner;
mod producer;
mod records;
mod size_limit;
mod transactions;
mod wakeup;

pub use diagnosis::Failure;
pub use events::Events;
pub use handle::{BATCH_BYTES, Batch, Publisher, TenantRecord};
pub use records::{Body, Destination, Entry, Records};
pub use size_limit::EventLimit;
pub use transactions::{Outcome, Transactions};
