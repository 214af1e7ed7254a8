//! Reads one range of a snapshot.
//!
//! A statement holds its locks until its last row is fetched. So a range with a unique order is read in short
//! statements, or pages, and each page has ended before the reader waits for Kafka or for the rate limit.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::timeout};

use crate::{
    format::avro::event::Op,
    kafka::publisher::Events,
    model::{Parameter, Result},
    source::{
        context::Context,
        encoder::{Cells, Commit, Encoder, Side},
        interrupt::Interrupt,
        limits::BATCH_BYTES,
    },
    sqlserver::{
        Row, Statement,
        keyset::{self, LOCKED_ROWS, Pages},
        projection::Projection,
    },
};

/// A page is cut short at this size, which happens when its rows are far larger than those of the page before.
const PAGE_BYTES: usize = 4 * BATCH_BYTES;
/// How long an unordered read may wait for Kafka while it holds locks. That is longer than other reads may, because
/// giving it up wastes all that it has read.
const LONGEST_KEYLESS_HOLD: Duration = Duration::from_secs(30);

/// A batch of events from one range.
pub struct Chunk {
    pub range: usize,
    pub events: Events,
    /// The key of the last row, which is empty in an unordered range. `None` if the range is finished.
    pub reached: Option<Vec<Parameter>>,
}

/// What the readers of a round share.
pub struct Round {
    pub context: Arc<Context>,
    pub projection: Projection,
    /// The projection's indexes of the columns that bound the ranges.
    pub bound_columns: Vec<usize>,
    pub locks_rows: bool,
    pub chunks: mpsc::Sender<Chunk>,
}

/// The number of rows that one statement has returned, and the last of them.
#[derive(Default)]
struct Page {
    rows: usize,
    last: Option<Row>,
}

/// Whether a page must end. Events that have reserved memory could keep their own reader from its next row.
fn is_full(events: &Events) -> bool {
    events.size() >= PAGE_BYTES || !events.reserved.is_empty()
}

impl Round {
    pub async fn read_pages(
        self: Arc<Self>,
        range: usize,
        mut pages: Pages,
        mut encoder: Encoder,
    ) -> Result<(), Interrupt> {
        // The first statement fetches one row, whose size tells how many fill a batch.
        let (mut wanted, mut reached) = (1, None);
        while let Some(statement) = pages.next(&self.projection, wanted) {
            let (mut page, before) = (Page::default(), encoder.events.size());
            let fetched = self.fetch(statement, wanted, &mut encoder, &mut page).await;
            if let Some(row) = page.last.take() {
                let key = keyset::bound(&self.projection, &row, self.bound_columns.iter().copied());
                if page.rows == wanted || is_full(&encoder.events) {
                    pages.resume_after(key.clone());
                }
                reached = Some(key);
            }
            let size = encoder.events.size();
            let batch_bytes = self.context.limits.rate_limiter.batch_bytes_for(size / encoder.events.count().max(1));
            if (fetched.is_err() || size >= batch_bytes || is_full(&encoder.events)) && reached.is_some() {
                let chunk = self.chunk(range, &mut encoder, reached.take()).await;
                self.send(chunk).await;
            }
            fetched?;
            if let Some(row_bytes) = (size - before).checked_div(page.rows) {
                wanted = ((batch_bytes - encoder.events.size()) / row_bytes.max(1) + 1).min(LOCKED_ROWS as usize);
            }
        }
        self.send(self.chunk(range, &mut encoder, None).await).await;
        Ok(())
    }

    async fn fetch(
        &self,
        statement: Statement,
        wanted: usize,
        encoder: &mut Encoder,
        page: &mut Page,
    ) -> Result<(), Interrupt> {
        let mut lease = self.context.server.lease().await?;
        let mut rows = lease.query(statement).await?;
        while let Some(row) = rows.next().await? {
            self.encode(&row, encoder)?;
            *page = Page { rows: page.rows + 1, last: Some(row) };
            // After its last row the statement is read to the end, so that the connection can be used again.
            if is_full(&encoder.events) && page.rows < wanted {
                break;
            }
        }
        Ok(())
    }

    /// Reads a range in one statement. This is for rows with no unique order, where a read cannot resume in the middle.
    pub async fn read_whole(
        self: Arc<Self>,
        range: usize,
        statement: Statement,
        mut encoder: Encoder,
    ) -> Result<(), Interrupt> {
        let batch_bytes = self.context.limits.rate_limiter.batch_bytes();
        let longest_hold = if self.locks_rows { LONGEST_KEYLESS_HOLD } else { Duration::MAX };
        let mut lease = self.context.server.lease().await?;
        let mut rows = lease.query(statement.with_longest_hold(longest_hold)).await?;
        while let Some(row) = rows.next().await? {
            self.encode(&row, &mut encoder)?;
            drop(row);
            if encoder.events.size() >= batch_bytes {
                let chunk = self.chunk(range, &mut encoder, Some(Vec::new())).await;
                timeout(longest_hold, self.send(chunk)).await.map_err(|_| Interrupt::Stale)?;
            }
        }
        self.send(self.chunk(range, &mut encoder, None).await).await;
        Ok(())
    }

    fn encode(&self, row: &Row, encoder: &mut Encoder) -> Result<(), Interrupt> {
        let cells = Cells { projection: &self.projection, row };
        let filled = encoder.fill(Side::After, cells);
        filled.and_then(|()| encoder.emit(Op::Read, false, &Commit::default(), cells)).map_err(Interrupt::BadRow)
    }

    /// Takes the encoder's events, once the rate limit allows.
    async fn chunk(&self, range: usize, encoder: &mut Encoder, reached: Option<Vec<Parameter>>) -> Chunk {
        let events = encoder.take_events();
        self.context.limits.rate_limiter.acquire(events.size()).await;
        Chunk { range, events, reached }
    }

    async fn send(&self, chunk: Chunk) {
        // Sending fails only if the round has been abandoned, in which case this task is about to be aborted.
        let _ = self.chunks.send(chunk).await;
    }
}
