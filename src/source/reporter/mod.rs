//! Reports the *cut*: one commit through which all of this process's streaming CDC tables are published.
//!
//! # Why a report claims no more than is committed
//!
//! 1. A table raises its [`Standing`] only after it has queued the events up to there, and a checkpoint of this run. A
//!    report is queued after the standings were read, and the publisher commits in the order of its queue.
//! 2. A sleeping table is advanced only over commits in which the probes found no change, and the catalog no DDL. When
//!    it wakes, it moves its own position there, so no later control event lies at or below a reported commit.
//! 3. A report also covers later checkpoints of its run. So before a table starts from a new position, it queues a
//!    report that names it as an exception.
//!
//! A cut that stands still holds back every table in the sink. So a table that is stopped leaves the cut at once, and
//! one that keeps failing leaves after [`LONGEST_HINDRANCE`]. When it streams again, the cut waits for it.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use super::poller::{CdcPoller, Counted, Standing, SubscriptionState, Subscriptions, Timeline};
use crate::{
    kafka::publisher::Publisher,
    model::{Lsn, Result, progress::Report},
};

/// How long a table may hold the cut back while it fails, or does something other than stream.
const LONGEST_HINDRANCE: Duration = Duration::from_secs(4);
/// An outage of the server fails all tables alike. They stay in the cut for this long after it, which is time enough
/// for each to try again.
const AFTER_OUTAGE: Duration = Duration::from_secs(15);
/// How often to report while only the time moves.
const IDLE_REPORT: Duration = Duration::from_secs(3);
/// The more tables a report names, the larger it is, and the less often it is sent.
const PAUSE_PER_NAME: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Reporter(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last report, and when it was queued.
    sent: Option<(Report, Instant)>,
    /// The last cut, and the [`Timeline::history`] that it belongs to.
    floor: Option<(Lsn, u32)>,
    /// Until this time, no table leaves the cut for failing.
    excused_until: Option<Instant>,
    /// Someone is waiting for the next report.
    is_awaited: bool,
}

impl Reporter {
    /// Queues a report if there is anything new to say, and either one is due or it `is_urgent`.
    pub fn report(
        &self,
        publisher: &Publisher,
        empty: Report,
        (subscriptions, poller): (&Subscriptions, &CdcPoller),
        is_urgent: bool,
    ) -> Result<()> {
        // The lock is held until the report is queued, so that an older report never follows a newer one.
        let (mut state, now) = (self.state(), Instant::now());
        let report = state.compose(publisher.run(), empty, subscriptions, &poller.timeline(), now);
        if state.is_due(&report, is_urgent, now) {
            publisher.report(report.clone())?;
            (state.sent, state.is_awaited) = (Some((report, now)), false);
        }
        Ok(())
    }

    /// Makes the next change due at once, even if it is only one of time.
    pub fn hurry(&self) {
        self.state().is_awaited = true;
    }

    pub fn note_outage(&self) {
        self.state().excused_until = Some(Instant::now() + AFTER_OUTAGE);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic while a report is made")
    }
}

impl State {
    fn compose(&mut self, run: i64, empty: Report, all: &Subscriptions, timeline: &Timeline, now: Instant) -> Report {
        let (mut outside, mut unpublished, mut counted) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let subscriptions = all.all();
        for subscription in subscriptions.iter() {
            match self.review(&mut subscription.state(), timeline, now) {
                Standing::Apart => {}
                Standing::Unpublished => _ = unpublished.insert(subscription.table.clone()),
                Standing::Outside => _ = outside.insert(subscription.table.clone()),
                Standing::Counted(table) => counted.push((&subscription.table, table)),
            }
        }
        // A sink cannot take back what it has loaded. So when a table rejoins from further back, the cut stays where it
        // is, and that table is outside until it gets there.
        let floor = self.floor.filter(|(_, history)| *history == timeline.history).map_or(Lsn::ZERO, |(lsn, _)| lsn);
        let lsn = counted.iter().map(|(_, table)| table.through.max(floor).min(timeline.head)).min();
        self.floor = lsn.map(|lsn| (lsn, timeline.history));
        let behind = counted.extract_if(.., |(_, table)| Some(table.through) < lsn);
        outside.extend(behind.map(|(name, _)| name.clone()));
        let is_validated = counted.iter().all(|(_, table)| table.is_validated);
        let before_ms = lsn.filter(|_| is_validated).and_then(|lsn| timeline.before_ms(lsn));
        let mut report = Report { run: Some(run), lsn, before_ms, outside, unpublished, ..empty };
        report.limit_size();
        report
    }

    /// Advances a sleeping table over its quiet commits, and takes out one that has been hindered for too long.
    fn review(&self, state: &mut SubscriptionState, timeline: &Timeline, now: Instant) -> Standing {
        let is_excused = self.excused_until.is_some_and(|until| now < until);
        match (&mut state.standing, state.quiet) {
            (Standing::Counted(Counted { hindered_since: Some(since), .. }), _)
                if now.duration_since(*since) > LONGEST_HINDRANCE && !is_excused =>
            {
                state.standing.leave();
            }
            (Standing::Counted(table), Some((since, head))) if table.is_parked && since <= table.through.next() => {
                let through = timeline.may_skip_through(head.lsn);
                if through > table.through {
                    (table.through, table.skipped_to) = (through, Some(head));
                }
            }
            _ => {}
        }
        state.standing
    }

    fn is_due(&self, report: &Report, is_urgent: bool, now: Instant) -> bool {
        let Some((last, sent_at)) = &self.sent else { return true };
        let pause = match () {
            () if report == last => return false,
            () if is_urgent || self.is_awaited => Duration::ZERO,
            // A new time is worth no hurry, unless it is the first.
            () if last.before_ms.is_some() && Report { before_ms: last.before_ms, ..report.clone() } == *last => {
                IDLE_REPORT
            }
            () => IDLE_REPORT.min(PAUSE_PER_NAME * (report.outside.len() + report.unpublished.len()) as u32),
        };
        now.duration_since(*sent_at) >= pause
    }
}

#[cfg(test)]
mod tests;
