//! The records of one partition that a buffer has been offered, and cannot take yet.
//!
//! An event usually arrives a moment before the cut reaches its commit, so such records are kept in memory. When they
//! would take up too much of it, or have to wait for a control event, the partition is paused and rewound instead.

use std::collections::VecDeque;

use rdkafka::{Message, message::OwnedMessage};

use super::memory::{Memory, Reservation};
use crate::model::Lsn;

/// Roughly what a kept record takes up besides its value.
const RECORD_OVERHEAD: usize = 256;

/// Why a record cannot be taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// It belongs to this later epoch.
    Epoch(i32),
    /// It belongs to this commit, which is beyond the limit.
    Commit(Lsn),
    /// It can never be loaded. The LSN is that of the first event from this record on, once one has been seen.
    Fault(Option<Lsn>),
}

pub struct Held {
    /// Why the first record waits. While this is set, every later record of the partition waits behind it.
    pub obstacle: Option<Obstacle>,
    records: VecDeque<OwnedMessage>,
    memory: Reservation,
    pub is_paused: bool,
    /// A record has been dropped, and has not been fetched again. The consumer's position may still lie beyond it.
    pub awaits_refetch: bool,
    /// The consumer has gone back for events that were set aside, and has delivered no new record since.
    pub is_rewound: bool,
    /// The consumer's latest position. Every record below it has been taken or kept.
    pub position: i64,
}

impl Held {
    pub fn new(memory: &Memory) -> Held {
        let memory = memory.reserve_for_held();
        Held {
            obstacle: None,
            records: VecDeque::new(),
            memory,
            is_paused: false,
            awaits_refetch: false,
            is_rewound: false,
            position: 0,
        }
    }

    /// Keeps a copy of the record, made by `detach`. Returns false if its partition must be paused and rewound to it.
    pub fn keep<M: Message>(&mut self, message: &M, detach: impl FnOnce(&M) -> OwnedMessage) -> bool {
        let is_kept = match self.obstacle {
            Some(Obstacle::Commit(_)) => self.memory.try_grow(size(message)),
            // Nothing behind a fault is ever taken. Reading goes on only to find the next commit.
            Some(Obstacle::Fault(None)) => return true,
            _ => false,
        };
        match is_kept {
            true => self.records.push_back(detach(message)),
            false => (self.is_paused, self.awaits_refetch) = (true, true),
        }
        is_kept
    }

    pub fn pop(&mut self) -> Option<OwnedMessage> {
        self.records.pop_front().inspect(|message| self.memory.shrink(size(message)))
    }

    /// Undoes [`Held::pop`].
    pub fn put_back(&mut self, message: OwnedMessage) {
        self.memory.grow(size(&message));
        self.records.push_front(message);
    }
}

fn size(message: &impl Message) -> usize {
    message.payload().map_or(0, <[u8]>::len) + RECORD_OVERHEAD
}
