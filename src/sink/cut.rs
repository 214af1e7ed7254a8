//! The cut: the source commit up to which tables are loaded.
//!
//! A CDC event carries the LSN of its commit, and each partition is in commit order. The source says up to which commit
//! it has wholly published each table. A table that takes every event up to such a commit, and none beyond it, holds
//! whole transactions. Tables that do so for the same commit agree with each other.
//!
//! Nothing here does I/O. `flushes` chooses the cut that all tables share, and `table::flush` applies it to one table
//! or group.

use std::sync::Arc;

use crate::{
    config,
    kafka::journal::Published,
    model::{
        Lsn, StreamName,
        checkpoint::{Checkpoint, Presence},
        command::Commands,
        control::{ControlEvent, ControlKind},
        cursor::Mode,
        progress::Cut,
        rules::{self, Outcome},
    },
    targets::state::TableState,
};

/// Which of a table's events its buffer may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// The last commit to take. `None` if every event may be taken.
    pub lsn: Option<Lsn>,
    /// The epochs before this one lie within the cut, whatever LSNs their events have. After a restore of the source,
    /// those LSNs can be higher than any that the cut will reach.
    pub whole_before: i32,
}

impl Limit {
    pub const NOTHING: Limit = Limit { lsn: Some(Lsn::ZERO), whole_before: 0 };
    pub const EVERYTHING: Limit = Limit { lsn: None, whole_before: 0 };

    /// The limit at the commit `lsn`, for a table that has the control events `upcoming` ahead of it.
    pub fn at(lsn: Option<Lsn>, upcoming: &[Arc<ControlEvent>]) -> Limit {
        // Partitions can be added in the middle of a transaction, so that event says nothing about the cut.
        let is_within = |event: &&Arc<ControlEvent>| {
            event.kind != ControlKind::Repartition && event.last_commit_before().is_none_or(|last| Some(last) <= lsn)
        };
        let last_within = lsn.and_then(|_| upcoming.iter().rfind(is_within));
        Limit { lsn, whole_before: last_within.map_or(0, |event| event.epoch) }
    }

    /// Whether the limit can hold back any event of this epoch.
    pub fn applies_in(self, epoch: i32) -> bool {
        self.lsn.is_some() && epoch >= self.whole_before
    }

    pub fn admits(self, epoch: i32, commit: Lsn) -> bool {
        !self.applies_in(epoch) || Some(commit) <= self.lsn
    }
}

/// How far the source had published one table at some moment.
#[derive(Clone, Debug, Default)]
pub struct SourcePosition {
    pub epoch: i32,
    /// Every event up to `cut` lies below these offsets.
    pub ends: Vec<i64>,
    pub cut: Cut,
    /// The table has been dropped, so no later commit can change it.
    pub has_ended: bool,
    /// Under CDC, the lowest cut at which no snapshot row is newer than the cut. `None` while that is unknown.
    pub consistent_from: Option<Lsn>,
    /// `None` during a snapshot.
    pub acknowledged: Option<Acknowledged>,
}

/// The commands that the source has carried out for a table.
#[derive(Clone, Copy, Debug)]
pub struct Acknowledged {
    next_command: i64,
    request_ms: Option<i64>,
    /// Under CDC, the commit that a cut must reach in order to satisfy them.
    needed: Option<Lsn>,
}

impl Acknowledged {
    /// Whether `table`, loaded up to `cut`, has everything that was committed before the command at `offset`.
    pub fn satisfies<'a>(
        self,
        commands: &'a Commands,
        table: impl Into<StreamName<'a>>,
        offset: i64,
        cut: Cut,
    ) -> bool {
        offset < self.next_command
            && cut.lsn.is_none_or(|lsn| self.needed <= Some(lsn))
            && commands.has_acknowledged(table, self.next_command, self.request_ms)
    }
}

impl SourcePosition {
    /// The default, which limits nothing, if the source has no checkpoint for the stream of `state`.
    pub fn of(published: &Published, state: &TableState) -> SourcePosition {
        let checkpoint = published.tables.get(&state.table).filter(|it| it.stream == state.stream);
        checkpoint.map(|checkpoint| SourcePosition::at(published, checkpoint)).unwrap_or_default()
    }

    pub fn at(published: &Published, checkpoint: &Checkpoint) -> SourcePosition {
        let consistent_from = checkpoint.consistent_from();
        let is_complete = checkpoint.snapshot.is_none() && (consistent_from.is_some() || !checkpoint.mode.is_cdc());
        let needed = consistent_from.max(checkpoint.caught_up_at).filter(|_| checkpoint.mode.is_cdc());
        let (next_command, request_ms) = (checkpoint.next_command, checkpoint.continuity.request_ms);
        SourcePosition {
            epoch: checkpoint.epoch,
            ends: checkpoint.ends.clone(),
            cut: published.cut_of(checkpoint),
            has_ended: checkpoint.presence == Presence::Ended,
            consistent_from,
            acknowledged: is_complete.then_some(Acknowledged { next_command, request_ms, needed }),
        }
    }
}

/// The earlier of two cuts. One without an LSN limits nothing.
pub fn earlier(one: Cut, other: Cut) -> Cut {
    match (one.lsn, other.lsn) {
        (Some(a), Some(b)) if a == b => Cut { before_ms: one.before_ms.max(other.before_ms), ..one },
        (Some(a), Some(b)) if a < b => one,
        (Some(_), None) => one,
        _ => other,
    }
}

/// A cut whose time is unknown.
pub fn at(lsn: Option<Lsn>) -> Cut {
    Cut { lsn, before_ms: None }
}

/// The cut of a table outside any group.
pub fn of_table(common: Cut, state: &TableState, source: &SourcePosition) -> Cut {
    // A snapshot's rows are of different moments anyway.
    if state.snapshot_from.is_some() { Cut::default() } else { in_mode(common, state.mode, source) }
}

/// The cut of a table in this mode, whether or not it is in a snapshot.
pub fn in_mode(common: Cut, mode: Mode, source: &SourcePosition) -> Cut {
    match mode {
        Mode::Cdc if source.cut.lsn.is_some() => earlier(common, source.cut),
        // Net changes are whole only at the end of the source's own window.
        Mode::NetChanges => source.cut,
        _ => Cut { lsn: None, ..source.cut },
    }
}

/// The cut of a group, which goes no further than its slowest member.
pub fn of_group(common: Cut, sources: &[SourcePosition]) -> Cut {
    let own = sources.iter().filter(|source| !source.has_ended).map(|source| source.cut);
    own.filter(|cut| cut.lsn.is_some()).fold(common, earlier)
}

/// Whether the members of a group, each loaded up to the commit `lsn`, equal the source as of that commit.
pub fn is_consistent(lsn: Option<Lsn>, sources: &[SourcePosition]) -> bool {
    let agrees =
        |source: &SourcePosition| source.consistent_from.is_some_and(|from| Some(from) <= lsn) && lsn <= source.cut.lsn;
    sources.iter().all(|source| source.has_ended || agrees(source))
}

/// The control events that a table at this stream and epoch has yet to act on.
pub fn upcoming(events: &[Arc<ControlEvent>], (stream, epoch): (i64, i32)) -> &[Arc<ControlEvent>] {
    let count = events.iter().rev().take_while(|event| event.stream == stream && event.epoch > epoch).count();
    &events[events.len() - count..]
}

/// The commit before the first of the `upcoming` schema changes at which the DDL rules will stop the sink. In a shared
/// table, it comes with the database whose commit it is.
pub fn before_stop(
    sink: &config::Sink,
    commands: &Commands,
    upcoming: &[Arc<ControlEvent>],
) -> Option<(Lsn, Option<String>)> {
    let stops = |event: &&Arc<ControlEvent>| {
        event.ddl.as_ref().is_some_and(|ddl| {
            rules::decide_all(&sink.ddl, &event.table, &ddl.changes).outcome == Some(Outcome::Stop)
                && !event.is_initial()
                && commands.decision(&sink.name, event).is_none()
        })
    };
    let event = upcoming.iter().find(stops)?;
    Some((event.last_commit_before()?, event.shared.as_ref().map(|_| event.database.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Write,
        sink::fixtures::{control, lsn, state_after},
    };

    fn cut(number: u8, before_ms: i64) -> Cut {
        Cut { lsn: Some(lsn(number)), before_ms: Some(before_ms) }
    }

    fn published(through: Cut, consistent_from: Option<u8>) -> SourcePosition {
        SourcePosition { cut: through, consistent_from: consistent_from.map(lsn), ..SourcePosition::default() }
    }

    #[test]
    fn only_a_streaming_cdc_table_follows_the_common_cut_and_never_beyond_its_own() {
        let state = state_after(Write::Merge, &control(ControlKind::Start, 1, &[0]));
        let (common, ahead, behind) = (cut(5, 50), published(cut(9, 90), None), published(cut(3, 30), None));
        assert_eq!(of_table(common, &state, &ahead), common);
        assert_eq!(of_table(common, &state, &behind), behind.cut);
        assert_eq!(of_table(Cut::default(), &state, &ahead), ahead.cut);
        assert_eq!(of_table(common, &TableState { mode: Mode::NetChanges, ..state.clone() }, &ahead), ahead.cut);
        assert_eq!(of_table(common, &TableState { snapshot_from: Some(1), ..state }, &ahead), Cut::default());
    }

    #[test]
    fn a_group_waits_for_its_slowest_member_and_for_every_snapshot_but_not_for_a_dropped_table() {
        let dropped = SourcePosition { has_ended: true, ..published(cut(1, 10), None) };
        let sources = [published(cut(7, 70), Some(0)), published(cut(6, 60), Some(4)), dropped];
        assert_eq!(of_group(cut(9, 90), &sources), cut(6, 60));
        let consistent: Vec<u8> = (0..9).filter(|at| is_consistent(Some(lsn(*at)), &sources)).collect();
        assert_eq!(consistent, [4, 5, 6]);
        assert!(!is_consistent(Some(lsn(5)), &[published(cut(7, 70), None)]));
    }

    #[test]
    fn the_epochs_before_a_control_event_within_the_cut_are_whole() {
        let event = |kind, epoch, from| {
            Arc::new(ControlEvent { position: format!("LSN {}", lsn(from)), ..control(kind, epoch, &[0]) })
        };
        // The source was restored between the two events, so its LSNs have gone back.
        let events = [event(ControlKind::Ddl, 2, 90), event(ControlKind::SnapshotStart, 3, 10)];
        let whole_before = |through, events| Limit::at(Some(lsn(through)), events).whole_before;
        assert_eq!([8, 9].map(|through| whole_before(through, &events)), [0, 3]);
        assert_eq!(whole_before(9, &[event(ControlKind::Repartition, 2, 10)]), 0);
    }
}
