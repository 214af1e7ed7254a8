//! Corrects the number of copies of each row in a table that has no key.
//!
//! Without a key, an insert adds a copy of a row and a delete removes one. So a change that the snapshot has already
//! seen counts twice, and the snapshot takes no lock that would tell which changes those are.
//!
//! Once the capture job has passed the end of the snapshot, the changes since its start name every row that can be
//! affected. Those rows, the "suspects", are read from the table again. Each is published as a delete with no commit,
//! which removes all its copies, followed by the copies that exist. That read has the same flaw as the snapshot, but
//! only for the suspects that change during it, so each round leaves fewer.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use tracing::{info, warn};
use twox_hash::XxHash64;

use super::{
    events::RELOAD,
    groups::{self, Groups},
    images::{Images, JoinReasons},
    window_reader::WindowReader,
};
use crate::{
    format::avro::event::{Image, Op},
    model::{Column, Lsn, Result, SqlType, checkpoint::Range, control::Reason, cursor::Position},
    source::{
        capture_instances,
        encoder::{Cells, Commit, Encoder, Plan, Side},
        epochs,
        interrupt::Interrupt,
        limits::BATCH_BYTES,
        table::{Table, publish_or_release_locks},
    },
    sqlserver::{
        changes::{self, ChangeRow},
        consistency, expressions,
        keyset::Keyset,
        projection::Projection,
        quote,
    },
};

/// The most suspects that are held at once. More take several passes over the table.
const ROWS_AT_ONCE: usize = 1_000_000;
/// With up to this many distinct checksums, the server filters the table by them. Otherwise every row is fetched.
const CHECKSUMS: usize = 1000;
/// After a round that republished rows, the next waits this many times as long as that round took. Otherwise a row that
/// changes constantly would keep the table being read without a break.
const PAUSE_FACTOR: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The most rounds in one `--once` run. The next run does the rest.
const ROUNDS_UNDER_ONCE: u32 = 3;

#[derive(Default)]
pub struct Recount {
    /// The suspects of the last round, if no other row can be miscounted. The next round is limited to them.
    suspects: Option<BTreeMap<u128, bool>>,
    /// The last commit that a round has covered.
    through: Option<Lsn>,
    paused_until: Option<Instant>,
    rounds: u32,
    /// The task's count of reloads that the other fields belong to.
    reloads: u32,
}

/// The changes of one round.
struct RoundChanges {
    images: Images,
    /// The projection's index of the row's checksum.
    checksum: Option<usize>,
    from: Lsn,
    through: Lsn,
}

/// The suspects of one pass.
#[derive(Default)]
struct Suspects {
    /// The identity of each suspect, and whether the delete of its copies has been emitted.
    rows: BTreeMap<u128, bool>,
    checksums: BTreeSet<i32>,
    /// Suspects with higher identities did not fit, and are left for another pass.
    is_partial: bool,
}

impl Recount {
    /// Whether `--once` must keep running for another round.
    pub fn is_pending(&self, table: &Table<'_>) -> bool {
        table.checkpoint.cdc().recount_from.is_some() && !self.has_given_up() && !self.is_covered(table)
    }

    /// Whether `--once` leaves the remaining rounds to the next run.
    pub fn has_given_up(&self) -> bool {
        self.rounds >= ROUNDS_UNDER_ONCE
    }

    /// Whether a round has covered every published commit, and only the capture job's confirmation is missing.
    pub fn is_covered(&self, table: &Table<'_>) -> bool {
        let cursor = table.checkpoint.cdc();
        cursor.rows_ahead && self.through == Some(cursor.position.last_whole_commit())
    }

    /// Runs a round if one is due. A round normally waits for the capture job to pass the last read of the table, but
    /// with `is_overdue` a provisional one runs without that.
    pub async fn run_if_due(
        &mut self,
        table: &mut Table<'_>,
        reader: &mut WindowReader,
        is_overdue: bool,
    ) -> Result<(), Interrupt> {
        if self.reloads != table.task.reloads {
            // A reload replaces all that the earlier rounds have counted.
            *self = Recount { reloads: table.task.reloads, ..Recount::default() };
        }
        if reader.take_recount_request() {
            self.suspects = None;
        }
        let cursor = table.checkpoint.cdc();
        let Some(from) = cursor.recount_from else { return Ok(()) };
        let (is_final, through, began) = (!cursor.rows_ahead, cursor.position.from.previous(), Instant::now());
        let is_due = is_final || is_overdue && self.through != Some(through);
        let is_paused = table.task.goal.is_none() && self.paused_until.is_some_and(|until| began < until);
        if !is_due || is_paused || table.checkpoint.snapshot.is_some() || !table.shape_is_current() {
            return Ok(());
        }
        if from == RELOAD {
            warn!(
                "{}: reloading it, since a change row has NULL in a NOT NULL column. CDC does that for rows that were \
                 written before a column with a default was added. To prevent further reloads, have a DBA run: ALTER \
                 TABLE {} REBUILD;",
                table.task.name,
                quote::table(&table.live.entry.name)
            );
        }
        if !retains_changes_from(table, from).await? {
            return epochs::start_snapshot(table, Reason::Backfill).await;
        }
        let (mut earlier, mut count) = (self.suspects.take(), 0);
        if from <= through {
            (count, earlier) = Box::pin(recount_window(table, reader, from, through, earlier)).await?;
            if !retains_changes_from(table, from).await? {
                return epochs::start_snapshot(table, Reason::Backfill).await;
            }
        }
        if is_final {
            table.checkpoint.cdc_mut().recount_from = (count > 0).then_some(through.next());
            self.suspects = earlier.filter(|_| count > 0);
            table.mark_dirty_since(began);
        }
        self.through = Some(through);
        if count > 0 {
            info!(
                "{}: recounted {count} rows that changed while the table was read, and published corrections",
                table.task.name
            );
            self.paused_until = Some(Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * PAUSE_FACTOR));
            self.rounds += 1;
        }
        Ok(())
    }
}

/// Whether the change table still has the changes from `from` on.
async fn retains_changes_from(table: &Table<'_>, from: Lsn) -> Result<bool, Interrupt> {
    let (context, object_id) = (&table.context, table.live.entry.object_id);
    let instance =
        consistency::instance_state(&context.server, &context.database, table.checkpoint.cdc(), object_id).await?;
    Ok(instance.min_lsn.ok_or(Interrupt::Stale)? <= from)
}

/// Recounts the rows that changed in these commits, or only those of them that are `among` the last round's suspects.
/// Returns how many rows it has published again, and which, unless they took more than one pass.
async fn recount_window(
    table: &mut Table<'_>,
    reader: &mut WindowReader,
    from: Lsn,
    through: Lsn,
    among: Option<BTreeMap<u128, bool>>,
) -> Result<(usize, Option<BTreeMap<u128, bool>>), Interrupt> {
    let (context, mut encoder) = (table.context.clone(), table.encoder().await?);
    // A recount's delete removes every copy of a row, which a delete in Debezium's format cannot say.
    encoder.debezium = None;
    let (plan, filter) = (encoder.plan.clone(), table.task.options.filter.as_deref());
    let mut images = Images::new(
        &plan,
        &table.live,
        capture_instances::current(&table.live, table.checkpoint),
        filter,
        JoinReasons::default(),
    );
    let projection = &mut images.query.projection;
    let checksum = checksum(&plan, projection).map(|checksum| projection.push(Some(checksum), SqlType::Int));
    let window = RoundChanges { images, checksum, from, through };

    let _permit = context.limits.snapshots.acquire().await;
    let (mut lowest, mut count) = (0, 0);
    loop {
        let mut suspects = Suspects::default();
        each_image(table, reader, &window, &mut encoder, |row, checksum| {
            if row >= lowest && among.as_ref().is_none_or(|among| among.contains_key(&row)) {
                suspects.add(row, checksum);
            }
            false
        })
        .await?;
        let Some((&highest, _)) = suspects.rows.last_key_value() else { return Ok((count, None)) };
        table.checkpoint.cdc_mut().run_ahead();
        publish_copies(table, reader, &mut encoder, &mut suspects).await?;
        if suspects.rows.values().any(|is_removed| !is_removed) {
            each_image(table, reader, &window, &mut encoder, |row, _| suspects.remove_copies(row)).await?;
        }
        reader.publish(table, &mut encoder, |_| {}).await?;
        count += suspects.rows.len();
        if !suspects.is_partial {
            return Ok((count, Some(suspects.rows).filter(|_| lowest == 0)));
        }
        lowest = highest + 1;
    }
}

/// Calls `visit` with the identity and the checksum of each before and after image in the window. Where `visit`
/// returns true, publishes a delete of all that row's copies.
async fn each_image(
    table: &mut Table<'_>,
    reader: &mut WindowReader,
    window: &RoundChanges,
    encoder: &mut Encoder,
    mut visit: impl FnMut(u128, Option<i32>) -> bool,
) -> Result<(), Interrupt> {
    let mut from = Position::at(window.from);
    while from.from <= window.through {
        let through = changes::window_end(
            &table.context.server,
            capture_instances::current(&table.live, table.checkpoint),
            from,
            window.through,
        )
        .await?;
        each_image_between(table, reader, window, (from, through), encoder, &mut visit).await?;
        from = Position::at(through.next());
    }
    Ok(())
}

async fn each_image_between(
    table: &mut Table<'_>,
    reader: &mut WindowReader,
    RoundChanges { images, checksum, .. }: &RoundChanges,
    (from, through): (Position, Lsn),
    encoder: &mut Encoder,
    visit: &mut impl FnMut(u128, Option<i32>) -> bool,
) -> Result<(), Interrupt> {
    let context = table.context.clone();
    let mut lease = context.server.lease().await?;
    let rows = lease.query(images.query.all(from, through)).await?;
    let mut groups = Groups::new(rows, images.query.trailer(), false, from).await?;
    while groups.advance().await? {
        let single = groups::single(&groups.group)?;
        let no_keys = || vec![Vec::new(); groups.group.len()];
        for (old, new) in single.map_or_else(|| groups::pairs(&groups.group, &no_keys()), |pair| vec![pair]) {
            let (old, new) = (old.filter(|old| old.in_filter && !old.is_unsure), new.filter(|new| new.in_filter));
            images.fill(encoder, (old, new)).map_err(Interrupt::BadRow)?;
            for change in [old, new] {
                let sum = |change: &ChangeRow| images.projection().number(&change.row, (*checksum)?);
                if let Some(change) = change
                    && visit(identity(&encoder.plan, &encoder.before), sum(change))
                {
                    encoder.emit(Op::Delete, true, &Commit::default(), images.cells(change))?;
                }
                mem::swap(&mut encoder.before, &mut encoder.after);
            }
        }
        if encoder.events.size() >= BATCH_BYTES {
            reader.publish(table, encoder, |_| {}).await?;
        }
    }
    Ok(())
}

/// Reads the table, and publishes every copy of each suspect. The delete of a row's old copies comes just before its
/// first new copy, so that the row is hardly ever missing from the target.
async fn publish_copies(
    table: &mut Table<'_>,
    reader: &mut WindowReader,
    encoder: &mut Encoder,
    suspects: &mut Suspects,
) -> Result<(), Interrupt> {
    let (context, plan) = (table.context.clone(), encoder.plan.clone());
    let projection = plan.of_table(0, &table.live);
    let mut keyset = Keyset::whole(&table.live, table.task.options.filter.as_deref());
    if let Some(checksum) = checksum(&plan, &projection)
        && (1..=CHECKSUMS).contains(&suspects.checksums.len())
    {
        keyset = keyset.narrowed(&expressions::is_one_of(&checksum, suspects.checksums.iter().copied()));
    }
    let mut lease = context.server.lease().await?;
    let mut rows = lease.query(keyset.read(&projection, &Range::default())).await?;
    while let Some(row) = rows.next().await? {
        let cells = Cells { projection: &projection, row: &row };
        encoder.fill(Side::After, cells).map_err(Interrupt::BadRow)?;
        let identity = identity(&plan, &encoder.after);
        if suspects.remove_copies(identity) {
            encoder.fill(Side::Before, cells)?;
            encoder.emit(Op::Delete, true, &Commit::default(), cells).map_err(Interrupt::BadRow)?;
        }
        if suspects.rows.contains_key(&identity) {
            encoder.emit(Op::Read, false, &Commit::default(), cells).map_err(Interrupt::BadRow)?;
        }
        if encoder.events.size() >= BATCH_BYTES {
            publish_or_release_locks!(reader.publish(table, encoder, |_| {}), rows, lease);
        }
    }
    Ok(())
}

impl Suspects {
    fn add(&mut self, row: u128, checksum: Option<i32>) {
        self.rows.insert(row, false);
        if self.rows.len() > ROWS_AT_ONCE {
            self.is_partial = self.rows.pop_last().is_some();
        }
        if self.checksums.len() <= CHECKSUMS {
            self.checksums.extend(checksum);
        }
    }

    /// Whether the row is a suspect whose copies have yet to be deleted. Marks them as deleted.
    fn remove_copies(&mut self, row: u128) -> bool {
        self.rows.get_mut(&row).is_some_and(|is_removed| !mem::replace(is_removed, true))
    }
}

/// A hash that stands in for the row's key. It leaves out `text`, `ntext` and `image`, which before images lack.
fn identity(plan: &Plan, image: &Image) -> u128 {
    let fields = plan.columns().iter().enumerate().filter(|(_, column)| !column.source_type().is_legacy_large());
    let (high, low) = fields.fold((0, 1), |(high, low), (index, _)| {
        (XxHash64::oneshot(high, image.field(index)), XxHash64::oneshot(low, image.field(index)))
    });
    u128::from(high) << 64 | u128::from(low)
}

fn checksum(plan: &Plan, projection: &Projection) -> Option<String> {
    expressions::checksum(plan.columns().iter().map(Column::source_type), |index| projection.comparable(index))
}
