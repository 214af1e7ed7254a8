//! Monitors SQL Server's CDC capture job, and waits for it.
//!
//! To a reader of change tables, a stopped job looks like a database with no writes: neither raises an error. This
//! module tells them apart by the job's log scans where the login may see those, and otherwise by its newest commit.

use std::time::{Duration, Instant};

use tracing::info;

use super::{
    context::{CommandWait, Context},
    pace::Pause,
};
use crate::{
    config,
    model::{
        Error, Lsn, Result,
        cursor::Anchor,
        finding::Finding,
        value::{TICKS_PER_MILLISECOND, TICKS_PER_SECOND},
    },
    sqlserver::{
        Server,
        capture::{self, JobActivity},
        catalog::Database,
        platform::Platform,
        setup::{SCAN_ONCE, START_CAPTURE},
    },
};

/// How long silence is tolerated when the login cannot see the job's scans. Even an idle job records a commit about
/// every five minutes, and any login can see those.
const SILENCE_WITHOUT_SCANS: Duration = Duration::from_secs(15 * 60);
/// A little more than the job's default pause between scans.
const ONE_SCAN: Duration = Duration::from_secs(6);
/// The same for Azure SQL Database, whose scheduler scans every 20 seconds.
const ONE_AZURE_SCAN: Duration = Duration::from_secs(25);
const RECHECK_AFTER: Duration = Duration::from_millis(50);
/// How long a finished wait serves other tables. A table that asks later may be in another history, after a restore.
const SHARE_WAIT_FOR: Duration = Duration::from_secs(4);
/// How long to give the poller to see what a wait has seen.
const POLLER_FOLLOWS_IN: Duration = Duration::from_secs(1);

fn has_scheduler(database: &Database) -> bool {
    database.server_info.platform == Platform::AzureDatabase
}

/// How long a healthy job can take to capture a commit.
pub fn one_scan(database: &Database) -> Duration {
    if has_scheduler(database) { ONE_AZURE_SCAN } else { ONE_SCAN }
}

/// An error if the job has been inactive for too long. `since` is when the caller began to watch it.
pub fn stalled(context: &Context, activity: &JobActivity, head: Option<Anchor>, since: Instant) -> Option<Error> {
    let limit = overdue(&context.config, &context.database, activity, head, since)?;
    // A change of the server's clock also looks like inactivity until the next scan, so wait for that long first.
    (since.elapsed() > limit.min(one_scan(&context.database))).then(|| Error::process(stopped(&context.database)))
}

/// Reports for `check` whether the job has been active since the server time `start`. Waits for one scan at most.
pub async fn examine(
    server: &Server,
    config: &config::Source,
    database: &Database,
    start: i64,
) -> Result<Option<Finding>> {
    let (since, one_scan) = (Instant::now(), one_scan(database));
    // Azure's scheduler cannot be stopped, so its last scan is evidence enough, and there is no need to wait for the
    // next.
    let start = if has_scheduler(database) { start - one_scan.as_secs() as i64 * TICKS_PER_SECOND } else { start };
    loop {
        let activity = capture::job_activity(server).await?;
        let (head, _) = capture::head(server, None).await?;
        let is_overdue = overdue(config, database, &activity, head, since).is_some();
        if last_activity(&activity, head) > Some(start) || activity.scans.is_none() && !is_overdue {
            return Ok(None);
        }
        if since.elapsed() > one_scan {
            let slow = format!(
                "the CDC capture job has finished no log scan in {} s, and may have stopped",
                one_scan.as_secs()
            );
            return Ok(Some(if is_overdue {
                stopped(database)
            } else {
                Finding::note(slow).with_statements([start_statement(database)])
            }));
        }
        tokio::time::sleep(RECHECK_AFTER).await;
    }
}

fn last_activity(activity: &JobActivity, head: Option<Anchor>) -> Option<i64> {
    head.map(|head| head.local_ticks).max(activity.scans.and_then(|scans| scans.last_ended))
}

/// If the job has been inactive for longer than its limit, returns that limit.
fn overdue(
    config: &config::Source,
    database: &Database,
    activity: &JobActivity,
    head: Option<Anchor>,
    since: Instant,
) -> Option<Duration> {
    let silence = match last_activity(activity, head) {
        Some(ticks) => Duration::from_secs(((activity.now - ticks) / TICKS_PER_SECOND).max(0).unsigned_abs()),
        None => since.elapsed(),
    };
    let timeout = config.capture_timeout.max(if has_scheduler(database) { ONE_AZURE_SCAN } else { Duration::ZERO });
    let limit = if activity.scans.is_some() || head.is_none() { timeout } else { timeout.max(SILENCE_WITHOUT_SCANS) };
    (silence > limit).then_some(limit)
}

fn start_statement(database: &Database) -> String {
    if has_scheduler(database) { SCAN_ONCE } else { START_CAPTURE }.to_owned()
}

fn stopped(database: &Database) -> Finding {
    let agent = if has_scheduler(database) { "" } else { ". Check that SQL Server Agent runs" };
    let text = format!(
        "the CDC capture job of {} has stopped or is stuck, so no new changes are captured{agent}",
        database.name
    );
    Finding::problem(text)
        .with_statements([start_statement(database)])
        .or("if its scans fail, see sys.dm_cdc_errors. If an altered column is the cause, turn that table's CDC off \
             and on")
        .or("if the job is only slow, raise capture_timeout under [source]")
}

/// How far the job is behind the transaction log. If the login cannot see the job's scans, an old `head` may only mean
/// that nobody is writing. It then counts only with `head_is_meaningful`: it has just moved, or the job has stopped.
pub fn lag_ms(activity: &JobActivity, head: Option<Anchor>, head_is_meaningful: bool) -> i64 {
    let captured = head.map(|head| head.local_ticks).filter(|_| head_is_meaningful || activity.scans.is_some());
    let reached = captured.max(activity.scans.and_then(|scans| scans.last_empty));
    reached.map_or(0, |ticks| ((activity.now - ticks) / TICKS_PER_MILLISECOND).max(0))
}

/// Waits until everything committed before this call is captured, as far as this login can tell. Returns the time of
/// the call on the server's clock.
pub async fn wait_until_current(context: &Context) -> Result<i64> {
    let since = Instant::now();
    let start = capture::job_activity(&context.server).await?.now;
    loop {
        let activity = capture::job_activity(&context.server).await?;
        let (head, _) = capture::head(&context.server, None).await?;
        if head.map(|head| head.local_ticks).max(activity.scans.and_then(|scans| scans.last_empty)) > Some(start) {
            return Ok(start);
        }
        if let Some(error) = stalled(context, &activity, head, since) {
            return Err(error);
        }
        if activity.scans.is_none() && head.is_some() && since.elapsed() > one_scan(&context.database) {
            info!(
                "source: waited one scan for the capture job, and assumes that it has caught up. Grant VIEW DATABASE \
                 STATE so that the source can tell"
            );
            return Ok(start);
        }
        tokio::time::sleep(recheck_pause(context)).await;
    }
}

/// Waits until everything is captured that was committed before the commands below `next_command` were sent, and
/// returns the head. Tables that ask for the same commands share one wait.
pub async fn head_after_commands(context: &Context, next_command: i64) -> Result<Lsn> {
    let mut last = context.command_wait.lock().await;
    if last.as_ref().is_none_or(|last| last.next_command < next_command || last.ended.elapsed() > SHARE_WAIT_FOR) {
        let next_command = context.commands.with(|commands| commands.next_offset())?;
        let head = current_head(context).await;
        *last = Some(CommandWait { next_command, ended: Instant::now(), head });
    }
    last.as_ref().expect("just waited").head.clone()
}

fn recheck_pause(context: &Context) -> Duration {
    context.pace.of(Pause::BUSY_POLL, context.config.poll_interval.min(RECHECK_AFTER))
}

async fn current_head(context: &Context) -> Result<Lsn> {
    let start = wait_until_current(context).await?;
    // Reports take their time from the poller. Let it see this one, so that it is known when the tables acknowledge.
    context.cdc_poller.await_capture(start, POLLER_FOLLOWS_IN);
    let since = Instant::now();
    while context.cdc_poller.progress().captured_until <= start && since.elapsed() < POLLER_FOLLOWS_IN {
        tokio::time::sleep(recheck_pause(context)).await;
    }
    Ok(capture::head(&context.server, None).await?.0.map_or(Lsn::ZERO, |head| head.lsn))
}
