//! Decides which range of watermark values a poll reads, even when the server's clock or the counter goes back.

use std::time::Duration;

use tracing::info;

use super::scan::Scan;
use crate::{
    config::Overlap,
    model::{
        Result,
        value::TICKS_PER_DAY,
        watermark::{Clocks, Skipped, WatermarkCursor},
    },
    source::{encoder::Encoder, interrupt::Interrupt, preflight::mode, selection, table::Table},
    sqlserver::watermark::{HEADER_CELLS, Scale},
};

const DEFAULT_TIME_OVERLAP: Duration = Duration::from_secs(300);
const DEFAULT_INTEGER_OVERLAP: i64 = 1000;
/// A column with no time zone may hold local time or UTC, so a value between the two clocks is either recent or in the
/// future. Up to this many such rows are simply read again by each poll. More are taken to show that the column follows
/// the later clock.
const ROWS_BETWEEN_CLOCKS: u32 = 500;

/// The range of watermark values that one poll reads, and where it leaves the cursor.
pub struct Window {
    pub scan: Scan,
    /// The cursor's `high` after this poll.
    pub ceiling: Option<i64>,
    next_floor: Option<i64>,
    pub clocks: Clocks,
    /// There is no position yet, or the clock or the counter has gone back below it. The poll then only sets a new
    /// position.
    pub starts_over: bool,
    /// The watermark column is in the key or is an identity, so a row's value never changes.
    pub is_fixed: bool,
}

impl Window {
    /// Asks the server for the highest watermark that is safe to read, and plans the poll that follows `cursor`.
    pub async fn new(table: &Table<'_>, cursor: &WatermarkCursor, encoder: &Encoder) -> Result<Window, Interrupt> {
        let (server, options) = (&table.context.server, &table.task.options);
        let (filter, is_fixed) = (options.filter.as_deref(), watermark_is_fixed(table)?);
        // The position goes to Kafka. If the watermark is a key, it must therefore not come from a row that fails
        // `where`.
        let watermark = mode::watermark(&table.live, options)?.within(filter.filter(|_| is_fixed));
        let (top, clocks) = watermark.ceiling(server).await?;
        let overlap = overlap(watermark.scale, options.overlap);
        // A rowversion's floor is one above its `high`, so compare with the lower of the two.
        let is_below_floor = top < cursor.floor.min(cursor.high);
        let went_back = match (watermark.scale, cursor.clocks) {
            (Scale::RowVersion, _) if is_below_floor => {
                let cause =
                    format!("the rowversion has gone back from {}, so the database has been restored", cursor.shown);
                return Err(Interrupt::Gap(cause));
            }
            (Scale::RowVersion | Scale::TimeOfDay, _) => false,
            (Scale::Integer, _) => is_below_floor,
            (_, Some(then)) => clocks.went_back_since(then, overlap / 2),
            (_, None) => cursor.high > Some(clocks.earlier()),
        };
        // Starting over leaves new rows for the next check to publish. So do not start over while that check has yet to
        // record the skipped rows, since it would take the new ones for skipped.
        let went_back =
            went_back && cursor.state_store.as_ref().is_some_and(|manifest| manifest.skipped < Skipped::Outdated);
        if went_back {
            info!(
                "{}: the watermark's clock or counter has moved from {}, so a poll could miss rows. Checking the \
                 whole table",
                table.task.name, cursor.shown
            );
        }
        let starts_over = went_back || cursor.window_hashes.is_none();

        let mut ceiling = if starts_over || watermark.scale == Scale::Integer { top } else { top.max(cursor.high) };
        if watermark.lacks_zone() && clocks.offset_minutes() != 0 {
            let repeats_until = cursor.repeats_until.max(cursor.high.filter(|_| went_back));
            let between = watermark.between_clocks(server, ROWS_BETWEEN_CLOCKS).await?;
            ceiling = ceiling.max(between.filter(|_| between > repeats_until));
        }
        let below = ceiling.map(|ceiling| ceiling.saturating_sub(overlap));
        let (floor, next_floor) = if starts_over { (below, below) } else { (cursor.floor, below.max(cursor.floor)) };
        let held_above = ceiling.filter(|_| watermark.scale == Scale::RowVersion);
        let scan = Scan::new(watermark, encoder.plan.of_table(HEADER_CELLS, &table.live), filter, floor, held_above);
        Ok(Window { scan, ceiling, next_floor, clocks, starts_over, is_fixed })
    }

    /// Whether the next poll reads a row with this watermark again. That includes a NULL watermark, and one in the
    /// future.
    pub fn stays(&self, mark: Option<i64>) -> bool {
        mark.is_none() || mark >= self.next_floor
    }

    /// Moves the cursor part of the way, given that all rows with a watermark below `done` are published.
    pub fn pass(&self, cursor: &mut WatermarkCursor, done: Option<i64>) {
        cursor.floor = self.next_floor.min(done).max(cursor.floor);
        self.reach(cursor, self.ceiling.min(done).max(cursor.high));
    }

    /// Moves the cursor past the whole window.
    pub fn finish(&self, cursor: &mut WatermarkCursor) {
        if self.starts_over {
            (cursor.repeats_until, cursor.clocks) = (cursor.repeats_until.max(cursor.high), None);
        }
        cursor.floor = self.next_floor;
        self.reach(cursor, self.ceiling);
    }

    fn reach(&self, cursor: &mut WatermarkCursor, high: Option<i64>) {
        if high != cursor.high || cursor.clocks.is_none() {
            cursor.clocks = Some(self.clocks);
        }
        cursor.high = high;
        cursor.shown = high.map_or("none yet".to_owned(), |high| self.scan.watermark.show(high));
    }
}

fn overlap(scale: Scale, configured: Option<Overlap>) -> i64 {
    let overlap = match (scale, configured) {
        (Scale::RowVersion, _) => -1,
        (_, Some(Overlap::Values(values))) => values,
        (Scale::Integer, _) => DEFAULT_INTEGER_OVERLAP,
        (_, Some(Overlap::Time(time))) => ticks(time),
        (_, None) => ticks(DEFAULT_TIME_OVERLAP),
    };
    // A date needs an extra day, since a write just before midnight can commit just after it.
    overlap.saturating_add(if scale == Scale::Date { TICKS_PER_DAY } else { 0 })
}

pub fn ticks(time: Duration) -> i64 {
    i64::try_from(time.as_nanos() / 100).unwrap_or(i64::MAX)
}

fn watermark_is_fixed(table: &Table<'_>) -> Result<bool> {
    let name = table.task.options.watermark.as_deref().unwrap_or_default();
    let column = selection::find_own(&table.live, "watermark", name)?;
    Ok(column.is_identity || table.checkpoint.shape.key.contains(&column.id))
}
