//! How far the members of a task may read, and whether they have got there.

use std::time::Duration;

use tokio::time::Instant;

use super::{epoch, member::Member};
use crate::{
    model::{Lsn, Result, control::ControlEvent, progress::Cut},
    service::now_ms,
    sink::{
        context::Context,
        cut::{self, SourcePosition},
        flushes::ScheduledFlush,
        groups::Group,
        progress::Flushing,
    },
    targets::ExpectedCommit,
};

/// Other tables wait this long at most for a table to reach the cut, in order to share a transaction with it.
const EXPECTED_FOR: Duration = Duration::from_secs(2);

/// A flush that a task has joined, and not finished.
pub struct Due {
    pub flush: ScheduledFlush,
    /// For each member, how far the source had published when the task joined.
    sources: Vec<SourcePosition>,
    expected: Option<(ExpectedCommit, Instant)>,
    _flushing: Flushing,
}

impl Due {
    /// With `to_topic_ends`, the flush also covers whatever the topics held when they were last checked.
    pub fn begin(context: &Context, flush: ScheduledFlush, members: &[Member], to_topic_ends: bool) -> Result<Due> {
        let mut sources = source_positions(context, members)?;
        if to_topic_ends {
            members.iter().zip(&mut sources).for_each(|(member, source)| member.extend_to_topic_end(source));
        }
        let expected = Some((context.pool.expect_commit(), Instant::now() + EXPECTED_FOR));
        Ok(Due { flush, sources, expected, _flushing: context.progress.begin_flush() })
    }

    pub fn stop_expecting(&mut self) {
        self.expected = None;
    }

    /// Lets other tables stop waiting if the time is up. Otherwise returns when it will be.
    pub fn expire(&mut self) -> Option<Instant> {
        self.expected.take_if(|(_, until)| *until <= Instant::now());
        self.expected.as_ref().map(|(_, until)| *until)
    }
}

/// The limit that a task's buffers have now, and what it was worked out from.
pub struct Plan {
    pub cut: Cut,
    pub sources: Vec<SourcePosition>,
    /// The member of a group that the source has published least far, if that keeps the group behind other tables.
    slowest: Option<usize>,
    is_group: bool,
    /// A group has a schema change ahead of it, which it can pass only once the cut is there.
    pub awaits_schema_change: bool,
    /// A buffer has taken events beyond the ceiling, before the fault that set the ceiling was met.
    pub has_passed_ceiling: bool,
}

fn source_positions(context: &Context, members: &[Member]) -> Result<Vec<SourcePosition>> {
    context
        .checkpoints
        .with(|published| members.iter().map(|it| SourcePosition::of(published, &it.loader.state)).collect())
}

/// Gives each buffer its limit: the cut of the flush that is `due`, or else `latest`, and no more than `ceiling`.
pub fn plan(
    context: &Context,
    members: &[Member],
    is_group: bool,
    due: Option<&mut Due>,
    latest: Cut,
    ceiling: Option<Lsn>,
) -> Result<Plan> {
    let (common, sources) = match due {
        None => (latest, source_positions(context, members)?),
        Some(due) => {
            // A position from an epoch that has ended says nothing about a snapshot that has begun since.
            if is_group && members.iter().zip(&due.sources).any(|(member, source)| member.position().1 > source.epoch) {
                due.sources = source_positions(context, members)?;
            }
            (due.flush.cut, due.sources.clone())
        }
    };
    // Each database of a shared table has its own cut, which the members have been given already.
    let is_group = is_group && !members[0].is_shared();
    let (mut cut, mut slowest, mut before_change) =
        (cut::of_table(common, &members[0].loader.state, &sources[0]), None, None);
    if is_group {
        cut = cut::of_group(common, &sources);
        slowest = sources.iter().position(|it| !it.has_ended && it.cut.lsn == cut.lsn).filter(|_| cut.lsn < common.lsn);
        before_change =
            members.iter().map(Member::before_schema_change).collect::<Result<Vec<_>>>()?.into_iter().flatten().min();
    }
    for member in members {
        // A group that the source holds back may never reach its next schema change.
        context.flushes.set_position(member.loader.table(), slowest.is_none().then(|| member.position()));
    }
    let ceiling = ceiling.filter(|_| cut.lsn.is_some());
    cut = cut::earlier(cut::earlier(cut, cut::at(before_change)), cut::at(ceiling));

    let set_limits =
        |lsn| members.iter().try_fold(None, |highest, member| member.set_limit(lsn).map(|own| own.max(highest)));
    let highest = set_limits(cut.lsn)?.filter(|_| cut.lsn.is_some());
    let has_passed_ceiling = ceiling.is_some() && highest > ceiling;
    if highest > cut.lsn && !has_passed_ceiling {
        // The cut has gone back. A transaction that has been taken in part must still be taken whole.
        cut.lsn = highest;
        set_limits(highest)?;
    }
    Ok(Plan { cut, sources, slowest, is_group, awaits_schema_change: before_change.is_some(), has_passed_ceiling })
}

impl Plan {
    /// Whether some commits beyond the cut come before the event.
    pub fn is_beyond(&self, event: &ControlEvent) -> bool {
        self.cut.lsn.is_some() && event.last_commit_before() > self.cut.lsn
    }

    /// Whether every member has taken all events up to the cut. In a group, a member may have to wait at a schema
    /// change: at one beyond the cut, and with `at_any_change` at any.
    pub fn all_caught_up(&self, members: &[Member], at_any_change: bool) -> bool {
        members.iter().zip(&self.sources).all(|(member, source)| {
            member.has_caught_up(source, |event| {
                self.is_group
                    && epoch::changes_schema(&member.loader.state, event)
                    && (at_any_change || self.is_beyond(event))
            })
        })
    }

    /// Whether a group that has caught up equals the source as of the cut.
    pub fn is_consistent(&self, members: &[Member]) -> bool {
        members[0].is_shared()
            || members.iter().all(|member| member.loader.state.snapshot_from.is_none())
                && cut::is_consistent(self.cut.lsn, &self.sources)
    }

    /// Whether a flush at this cut would satisfy some member's open `wait` command.
    pub fn satisfies_wait(&self, members: &[Member]) -> Result<bool> {
        if self.is_group && !cut::is_consistent(self.cut.lsn, &self.sources) {
            return Ok(false);
        }
        members
            .iter()
            .zip(&self.sources)
            .try_fold(false, |satisfies, (member, source)| Ok(satisfies || member.satisfies_wait(source, self.cut)?))
    }

    /// After a flush, says in each member's status what its group waits for, if anything.
    pub fn report_group(&self, context: &Context, group: &Group, members: &[Member]) {
        let is_loading = |(member, source): &(&Member, &SourcePosition)| {
            member.loader.state.snapshot_from.is_some() || source.consistent_from.is_none() && !source.has_ended
        };
        let loading = members.iter().zip(&self.sources).find(is_loading).map(|(member, _)| member.loader.table());
        let detail = match (self.slowest, loading) {
            (_, Some(table)) => Some(format!("waits with {} for the snapshot of {table}", group.name)),
            (Some(slowest), None) => {
                Some(format!("waits with {} for the source to publish {}", group.name, members[slowest].loader.table()))
            }
            (None, None) => None,
        };
        for member in members {
            member.loader.publish_status(0);
            context.run.status_store.update(member.loader.table(), |status| {
                status.detail = detail.clone().or(status.detail.take());
                // Waiting for a snapshot is no stall.
                status.progress.moved_ms = if loading.is_some() { now_ms() } else { status.progress.moved_ms };
            });
        }
    }
}
