//! The rows of a running statement, and the memory that very large ones share.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{
    model::{Code, Error, Result},
    sqlserver::{
        Row,
        login::SharedStream,
        row::Reservation,
        tds::{Item, Reply},
    },
};

/// The total size of the very large rows that may be in memory at once. One that is larger still is read alone.
const LARGE_ROWS_BYTES: usize = 16 << 20;

/// Makes readers take turns with very large rows, so that memory does not grow with the number of readers.
#[derive(Clone)]
pub struct RowMemory(Arc<Semaphore>);

impl Default for RowMemory {
    fn default() -> Self {
        RowMemory(Arc::new(Semaphore::new(LARGE_ROWS_BYTES)))
    }
}

impl RowMemory {
    async fn reserve(&self, bytes: usize, longest_wait: Duration) -> Result<OwnedSemaphorePermit> {
        let permit = timeout(longest_wait, self.0.clone().acquire_many_owned(bytes.min(LARGE_ROWS_BYTES) as u32)).await;
        let gave_up = |_| Error::retry("other tables' large rows have taken the memory").with_code(Code::NoRowMemory);
        Ok(permit.map_err(gave_up)?.expect("the semaphore is never closed"))
    }
}

/// The rows of a running statement, as they arrive.
pub struct Rows<'a> {
    reply: Reply<SharedStream>,
    /// Adds the server's address to an error.
    explain: &'a (dyn Explain + Sync),
    /// Set once the connection is ready for another statement.
    is_reusable: &'a mut bool,
    /// The memory that very large rows must reserve, and how long the statement may stay open to wait for it.
    memory: Option<(&'a RowMemory, Duration)>,
    /// How much the row that is being read has yet to reserve, and what it has reserved.
    wanted: Option<usize>,
    reserved: Option<Reservation>,
    /// The last reservation. While the caller keeps a row that has it, further rows share it: the caller may need them
    /// before it can let that row go.
    last_reserved: Weak<Arc<OwnedSemaphorePermit>>,
}

pub trait Explain {
    fn failure(&self, error: Error) -> Error;
}

impl<'a> Rows<'a> {
    pub(super) fn new(
        reply: Reply<SharedStream>,
        explain: &'a (dyn Explain + Sync),
        is_reusable: &'a mut bool,
        memory: Option<(&'a RowMemory, Duration)>,
    ) -> Self {
        Rows { reply, explain, is_reusable, memory, wanted: None, reserved: None, last_reserved: Weak::new() }
    }

    /// The next row, across all result sets. An error can follow any row, so the result is complete only once this
    /// returns `None`.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            match self.next_item().await? {
                Some(Item::Row(row)) => return Ok(Some(row)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// Collects all result sets that are still to begin.
    pub(super) async fn result_sets(mut self) -> Result<Vec<Vec<Row>>> {
        let mut sets: Vec<Vec<Row>> = Vec::new();
        while let Some(item) = self.next_item().await? {
            match item {
                Item::Columns => sets.push(Vec::new()),
                Item::Row(row) => sets.last_mut().expect("columns come before rows").push(row),
                Item::LargeRow(_) => {}
            }
        }
        Ok(sets)
    }

    pub(super) async fn next_item(&mut self) -> Result<Option<Item>> {
        if let Some((bytes, (memory, longest_wait))) = self.wanted.zip(self.memory) {
            let reservation = match self.last_reserved.upgrade() {
                Some(shared) => shared,
                None => Arc::new(Arc::new(Box::pin(memory.reserve(bytes, longest_wait)).await?)),
            };
            (self.wanted, self.last_reserved) = (None, Arc::downgrade(&reservation));
            self.reserved = Some(reservation);
        }
        let mut item = self.reply.next().await;
        match &mut item {
            Ok(Some(Item::Row(row))) => row.reservation = self.reserved.take(),
            Ok(Some(Item::LargeRow(bytes))) => self.wanted = Some(*bytes),
            Ok(Some(Item::Columns)) => {}
            Ok(None) => *self.is_reusable = true,
            // A lock timeout is an ordinary event. After any other error, a new connection is the safer choice.
            Err(error) => *self.is_reusable = error.is_blocked() && self.reply.is_read_to_end(),
        }
        item.map_err(|error| self.explain.failure(error))
    }
}
