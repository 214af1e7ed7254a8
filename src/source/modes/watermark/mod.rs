//! Reads a table by a watermark column, whose value grows with every write.
//!
//! A time or an identity value is assigned before its transaction commits, so a row can appear below the highest value
//! already read. Each poll therefore reads an overlap again, the "window", and publishes the rows in it that it has
//! not seen. That covers ties too. A rowversion needs no overlap, because the server says which values may still be
//! uncommitted.
//!
//! Polls only make changes arrive soon. What makes the copy right is the check, which compares the whole table with
//! the state store of all that has been published. It finds deletes, and every row that the watermark hid.

mod compare;
mod diff;
mod poll;
mod rebuild;
mod scan;
mod store;
mod validation;
mod window;

pub use validation::validate;

use std::time::{Duration, Instant};

use tracing::{debug, info};

use self::{
    poll::{CheckSchedule, WindowPoller},
    scan::Scan,
};
use super::polling;
use crate::{
    config::{Start, TableOptions},
    kafka::{provision, publisher::Events},
    model::{
        Result, Shape,
        checkpoint::Checkpoint,
        cursor::Cursor,
        watermark::{Check, Skipped, WatermarkCursor},
    },
    source::{interrupt::Interrupt, preflight::mode, table::Table, unique_keys},
    sqlserver::watermark::HEADER_CELLS,
};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// Every poll can suggest deletes, and so ask for a check. To limit the load on the server, an unscheduled check waits
/// for a pause after the last one: `PAUSE_FACTOR` times as long as that took beyond `QUICK_CHECK`.
const QUICK_CHECK: Duration = Duration::from_secs(2);
const PAUSE_FACTOR: u32 = 20;

pub struct WatermarkReader {
    interval: Duration,
    state: EpochState,
}

/// What the reader knows beyond its checkpoint. A new epoch can change how rows are encoded, so it starts this afresh.
#[derive(Default)]
struct EpochState {
    epoch: i32,
    poller: WindowPoller,
    /// The state store's topic is known to exist.
    has_topic: bool,
    /// The earliest time for a check that is not on the schedule. `None` before the first check.
    next_check_at: Option<Instant>,
}

impl WatermarkReader {
    pub fn new(options: &TableOptions) -> Self {
        let interval =
            options.interval.unwrap_or(DEFAULT_POLL_INTERVAL).min(options.delete_check.unwrap_or(Duration::MAX));
        Self { interval, state: EpochState::default() }
    }

    /// Polls the window and checks the whole table, each if it is due. Returns how long the table may sleep.
    pub async fn poll(&mut self, table: &mut Table<'_>) -> Result<Duration, Interrupt> {
        self.open_store(table).await?;
        if polling::is_poll_due(table, self.interval) && !self.state.poller.awaits_snapshot(table) {
            let begun = Instant::now();
            self.poll_window(table).await?;
            table.task.polled_at = Some(begun);
        }
        // Ask again: the first poll runs before a snapshot's first row, and only the polls after it must wait.
        if self.state.poller.awaits_snapshot(table) {
            table.task.polled_at = None;
        }
        self.check_if_due(table).await?;
        // While a check is due, the polls are suspected of having missed something.
        let is_trusted = table.checkpoint.watermark_mut().check == Check::NotDue;
        if let Some(time) = self.state.poller.complete_before_ms.filter(|_| is_trusted) {
            table.note_complete_before(time);
        }
        Ok(polling::until_poll(table, self.interval))
    }

    async fn open_store(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        self.follow_epoch(table);
        if !self.state.has_topic {
            provision::ensure_topic(&table.context.cluster, &table.state_store_topic()).await?;
            self.state.has_topic = true;
        }
        if table.checkpoint.watermark_mut().state_store.is_none() {
            rebuild::from_events(table).await?;
        }
        store::open(table).await?;
        // Rebuilding or opening the store may have started a snapshot, and so a new epoch.
        self.follow_epoch(table);
        Ok(())
    }

    fn follow_epoch(&mut self, table: &Table<'_>) {
        if self.state.epoch != table.checkpoint.epoch {
            self.state = EpochState { epoch: table.checkpoint.epoch, ..EpochState::default() };
        }
    }

    async fn poll_window(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        let every = table.task.options.delete_check.unwrap_or(DEFAULT_CHECK_INTERVAL);
        let schedule = match table.task.goal {
            _ if !compare::seeks_deletes(table) => CheckSchedule::NotNow,
            // Each `--once` run makes one check, unless it has read the whole table in a snapshot.
            Some(_) if table.task.reloads == 0 && self.state.next_check_at.is_none() => CheckSchedule::Now,
            Some(_) => CheckSchedule::NotNow,
            None if !table.is_window_open().await? => CheckSchedule::NotNow,
            // The check goes with the last poll before `delete_check` has passed.
            None => CheckSchedule::After(every.saturating_sub(self.interval)),
        };
        self.state.poller.poll(table, schedule).await
    }

    /// Compares the whole table with the state store and publishes the differences, if a check is due.
    async fn check_if_due(&mut self, table: &mut Table<'_>) -> Result<(), Interrupt> {
        let lists_skipped = table.checkpoint.state_store_mut().skipped >= Skipped::Outdated;
        let has_paused = table.task.goal.is_some() || self.state.next_check_at.is_none_or(|at| at <= Instant::now());
        let is_due = match table.checkpoint.watermark_mut().check {
            Check::NotDue => false,
            Check::Soon => has_paused,
            Check::Now => true,
        };
        if !is_due && !lists_skipped
            || table.checkpoint.snapshot.is_some()
            || table.task.snapshot_requested(table.checkpoint)?
            || !table.may_read_all("check for missed changes").await?
        {
            return Ok(());
        }
        let (begun, first_seq, mut encoder) = (Instant::now(), table.checkpoint.next_seq, table.encoder().await?);
        unique_keys::refuse_duplicates(table).await?;
        let options = &table.task.options;
        let filter = options.filter.as_deref();
        let watermark = mode::watermark(&table.live, options)?.within(filter).versioned(&table.live, filter);
        let scan = Scan::new(watermark, encoder.plan.of_table(HEADER_CELLS, &table.live), None, None, None);
        compare::publish_differences(table, &scan, None, &mut encoder).await?;
        if table.checkpoint.next_seq != first_seq {
            self.state.poller.forget_hashes();
        }
        unique_keys::refuse_shared_companions(table).await?;

        table.checkpoint.watermark_mut().check = Check::NotDue;
        if lists_skipped {
            table.checkpoint.state_store_mut().skipped = Skipped::Listed;
        }
        table.publish(Events::default()).await?;
        self.state.next_check_at = Some(Instant::now() + begun.elapsed().saturating_sub(QUICK_CHECK) * PAUSE_FACTOR);
        match table.checkpoint.next_seq - first_seq {
            0 => debug!("{}: checked the whole table, and found no difference", table.task.name),
            rows => info!("{}: checked the whole table, and published {rows} differences", table.task.name),
        }
        // A row that was written during this check has been recorded as skipped, although it is new. Poll at once,
        // since a poll still recognizes it as new.
        if lists_skipped { self.poll_window(table).await } else { Ok(()) }
    }
}

/// Has the next poll check the whole table, unless checks are turned off.
pub fn ask_for_check(table: &mut Table<'_>) {
    if compare::seeks_deletes(table) {
        table.checkpoint.watermark_mut().ask_for(Check::Now);
    }
}

pub async fn start(table: &mut Table<'_>, next: &mut Checkpoint, start: Start) -> Result<Shape, Interrupt> {
    polling::prepare_start(table, next).await?;
    let skipped = if start == Start::Snapshot { Skipped::None } else { Skipped::Unlisted };
    next.cursor = Cursor::Watermark(WatermarkCursor::new(skipped));
    Ok(polling::catalog_shape(table, next.mode)?)
}
