//! Serves the requests of `verify` and `wait`: to publish everything committed so far, and to publish some keys again.
//!
//! The source acknowledges a request by publishing a checkpoint whose `next_command` is past it. The table does not
//! stream while the keys are read, so, as in a snapshot, a repaired row never overwrites a newer event.

use std::{collections::HashSet, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tracing::{info, warn};

use super::{
    capture_job,
    encoder::{Cells, Commit, Encoder},
    interrupt::Interrupt,
    modes::ModeReader,
    preflight, selection, snapshot,
    table::Table,
};
use crate::{
    kafka::publisher::Events,
    model::{
        Error, Kind, Lsn, Parameter, Result,
        command::{PendingRequests, RepairKeys},
        cursor::{Cursor, Mode},
    },
    service::joined,
    sqlserver::{
        expressions,
        keyset::{self, Keyset},
        watermark::Scale,
    },
};

const RECHECK_AFTER: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// One table's requests that are being served.
#[derive(Default)]
pub struct RepairQueue {
    waiting: Option<WaitingRequests>,
}

/// Requests that wait until the stream has published everything committed before they were accepted.
struct WaitingRequests {
    requests: PendingRequests,
    goal: Goal,
}

/// How far the stream must get before the requests are served.
enum Goal {
    /// One more poll, which sees everything committed.
    NextPoll,
    /// A background task is waiting for the capture job, and will return the commit to reach. The job may be far
    /// behind, so the table goes on streaming meanwhile.
    Capture(JoinSet<Result<Lsn>>),
    Commit(Lsn),
    /// The database's highest rowversion. One poll may not reach it: an open transaction holds back all above its own.
    RowVersion(Option<i64>),
}

impl RepairQueue {
    /// Accepts any new requests. The table must poll between this and [`RepairQueue::serve`].
    pub async fn accept(&mut self, table: &mut Table<'_>, mode: &ModeReader) -> Result<(), Interrupt> {
        if table.checkpoint.snapshot.is_some() {
            self.waiting = None;
            return Ok(());
        }
        if self.waiting.is_none() {
            let (name, since) = (table.checkpoint.name(), table.checkpoint.next_command);
            let Some(requests) = table.task.commands.with(|commands| commands.pending(name, since))? else {
                return Ok(());
            };
            if requests.is_wait {
                mode.read_everything(table).await?;
            }
            self.waiting = Some(WaitingRequests { goal: current_goal(table, requests.next_command).await?, requests });
            table.task.polled_at = None;
        }
        Ok(())
    }

    /// Whether `--once` must keep running for the requests. It does not wait for another session's open transaction.
    pub fn is_pending(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| !matches!(waiting.goal, Goal::RowVersion(_)))
    }

    /// Serves the requests if the stream has reached their goal. Returns how long the table may sleep.
    pub async fn serve(&mut self, table: &mut Table<'_>, mode: &mut ModeReader) -> Result<Duration, Interrupt> {
        let Some(WaitingRequests { goal, .. }) = &mut self.waiting else { return Ok(Duration::MAX) };
        if let Goal::Capture(head) = goal {
            match head.try_join_next().map(joined) {
                Some(Ok(head)) => *goal = Goal::Commit(head),
                // The supervisor already reports a stopped job or a lost server. The requests are accepted again on a
                // later poll.
                Some(Err(_)) => {
                    self.waiting = None;
                    return Ok(AFTER_FAILURE);
                }
                None => return Ok(RECHECK_AFTER),
            }
        }
        let reached = match (&*goal, &table.checkpoint.cursor) {
            (Goal::Commit(lsn), Cursor::Cdc(cursor)) => cursor.position.from > *lsn,
            (Goal::RowVersion(version), Cursor::Watermark(cursor)) => cursor.high >= *version,
            _ => true,
        };
        let ready = reached && table.checkpoint.snapshot.is_none() && table.shape_is_current();
        // A `wait` is not answered while a read that could find differences is put off.
        let is_wait = self.waiting.as_ref().is_some_and(|waiting| waiting.requests.is_wait);
        let ready = ready && !(is_wait && table.awaited_window.is_some());
        let Some(WaitingRequests { requests, goal }) = self.waiting.take_if(|_| ready) else {
            return Ok(RECHECK_AFTER);
        };
        for repair in &requests.repairs {
            match Box::pin(republish(table, mode, repair)).await {
                // The request stays in its topic, so failing here would stop the table for ever.
                Err(Interrupt::BadRow(error) | Interrupt::Failed(error)) if error.kind == Kind::Table => {
                    warn!("{}: gave up a repair: {error}", table.task.name);
                }
                outcome => outcome?,
            }
        }
        table.checkpoint.next_command = table.checkpoint.next_command.max(requests.next_command);
        if let Goal::Commit(lsn) = goal {
            table.checkpoint.caught_up_at = Some(lsn);
        }
        table.publish(Events::default()).await?;
        table.context.reporter.hurry();
        Ok(Duration::MAX)
    }
}

/// Waits for a CDC table's `interval` to pass, or until `verify`, `wait` or `pause` makes a request of it.
pub async fn sleep_unless_requested(table: &mut Table<'_>, interval: Duration) -> Result<()> {
    let (until, task) = (Instant::now() + interval, &mut *table.task);
    let (name, since) = (table.checkpoint.name(), table.checkpoint.next_command);
    while task.commands.with(|commands| commands.pending(name, since).is_none() && !commands.is_paused(name))?
        && timeout_at(until, task.commands.changed()).await.is_ok()
    {}
    Ok(())
}

async fn current_goal(table: &Table<'_>, next_command: i64) -> Result<Goal> {
    Ok(match table.checkpoint.mode {
        Mode::Cdc | Mode::NetChanges => {
            let (context, mut head) = (table.context.clone(), JoinSet::new());
            head.spawn(async move { capture_job::head_after_commands(&context, next_command).await });
            Goal::Capture(head)
        }
        Mode::Watermark => match preflight::mode::watermark(&table.live, &table.task.options)? {
            watermark if watermark.scale == Scale::RowVersion => {
                Goal::RowVersion(expressions::last_rowversion(&table.context.server, &watermark).await?)
            }
            _ => Goal::NextPoll,
        },
        Mode::ChangeTracking | Mode::FullRefresh => Goal::NextPoll,
    })
}

/// Publishes the current row for each of the keys, or a delete where there is none.
async fn republish(table: &mut Table<'_>, mode: &mut ModeReader, repair: &RepairKeys) -> Result<(), Interrupt> {
    let shape = &table.checkpoint.shape;
    let keyset = selection::key_of(&table.live, shape, &table.task.options)
        .filter(|_| shape.key == repair.key && repair.values.iter().all(|key| key.len() == shape.key.len()))
        .ok_or_else(|| Error::table("its key has changed since `verify` read it"))?;
    if let Cursor::Cdc(cursor) = &mut table.checkpoint.cursor {
        cursor.run_ahead();
    }
    for keys in repair.values.chunks(keyset.keys_per_statement()) {
        // Publish deletes before rows. One instant with two time zone offsets is two keys in Kafka but one in the
        // target, where a later delete would remove the repaired row.
        let present = delete_absent(table, mode, &keyset, keys).await?;
        if !present.is_empty() {
            let projection = table.plan().await?.of_table(0, &table.live);
            snapshot::publish_rows(table, mode, keyset.lookup_all(&projection, &present), projection).await?;
        }
    }
    info!("{}: published {} keys again, for a repair", table.task.name, repair.values.len());
    Ok(())
}

/// Publishes a delete for each key that no row has. Returns the keys of the rows that were found.
async fn delete_absent(
    table: &mut Table<'_>,
    mode: &mut ModeReader,
    keyset: &Keyset,
    keys: &[Vec<Parameter>],
) -> Result<Vec<Vec<Parameter>>, Interrupt> {
    let (context, mut encoder) = (table.context.clone(), table.encoder().await?);
    let plan = encoder.plan.clone();
    let reference = |id| keyset.columns.iter().find(|column| column.id == id).map(|column| column.reference.clone());
    let projection = plan.projection(0, &table.live, reference);
    let bound = |row| keyset::bound(&projection, row, plan.source_key());
    let encoded = |encoder: &mut Encoder, row| {
        encoder.fill_key(Cells { projection: &projection, row })?;
        Ok::<Vec<u8>, Error>(encoder.before.key(plan.layout()).flatten().copied().collect())
    };

    // A key from the target may be truncated or rounded when it is converted to the source's types, and so come to
    // equal a live row's key. So convert it first, and look up the key that the event will really carry.
    let typed = context.server.look_up(keyset.as_rows(&projection, keys)).await?.pop().unwrap_or_default();
    if typed.is_empty() {
        return Ok(Vec::new());
    }
    let lookup = keyset.lookup_all(&projection, &typed.iter().map(bound).collect::<Vec<_>>());
    let found = context.server.look_up(lookup).await?.pop().unwrap_or_default();
    // SQL Server's equality can ignore case and trailing spaces, while Kafka compares bytes. So compare the encoded
    // keys.
    let present = found.iter().map(|row| encoded(&mut encoder, row)).collect::<Result<HashSet<_>>>()?;
    for row in &typed {
        if !present.contains(&encoded(&mut encoder, row)?) {
            encoder.emit_absent(&Commit::default(), Cells { projection: &projection, row })?;
        }
    }
    mode.validate(table).await?;
    table.publish_validated(&mut encoder, |_| {}).await?;
    Ok(found.iter().map(bound).collect())
}
