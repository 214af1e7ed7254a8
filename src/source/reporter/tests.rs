//! Holds reports to what their tables have published, in any order of events.

use std::sync::Arc;

use super::*;
use crate::{
    model::{TableName, cursor::Anchor, sharding::Shard},
    source::poller::Subscription,
};

fn lsn(number: u32) -> Lsn {
    let mut bytes = [0; 10];
    bytes[6..].copy_from_slice(&number.to_be_bytes());
    Lsn(bytes)
}

fn counted(through: u32) -> Standing {
    Standing::Counted(Counted { through: lsn(through), is_validated: true, ..Counted::default() })
}

fn quiet(since: u32, through: u32) -> Option<(Lsn, Anchor)> {
    Some((lsn(since), Anchor { lsn: lsn(through), local_ticks: 0 }))
}

/// A process whose commit `n` covers the time `n`.
struct Process {
    state: State,
    subscriptions: Subscriptions,
    tables: Vec<Arc<Subscription>>,
    timeline: Timeline,
    now: Instant,
}

impl Process {
    fn new(head: u32, standings: &[Standing]) -> Process {
        let (subscriptions, mut timeline) = (Subscriptions::default(), Timeline::default());
        (1..=head).for_each(|commit| timeline.record(lsn(commit), Some(commit.into())));
        let subscribe = |(index, standing): (usize, &Standing)| {
            let table = subscriptions.subscribe(TableName::new("dbo", index.to_string()));
            table.state().standing = *standing;
            table
        };
        let tables = standings.iter().enumerate().map(subscribe).collect();
        Process { state: State::default(), subscriptions, tables, timeline, now: Instant::now() }
    }

    fn report(&mut self) -> Report {
        self.state.compose(7, Report::empty(Shard::ALL, None), &self.subscriptions, &self.timeline, self.now)
    }

    /// The next report's commit, its time, and how many tables are outside.
    fn cut(&mut self) -> (Lsn, Option<i64>, usize) {
        let report = self.report();
        (report.lsn.unwrap(), report.before_ms, report.outside.len())
    }
}

#[test]
fn probes_advance_only_a_sleeping_table_from_its_position_to_the_inspected_commit() {
    let mut process = Process::new(30, &[counted(10)]);
    let table = process.tables[0].clone();
    (table.state().quiet, process.timeline.inspected) = (quiet(11, 30), Some(lsn(20)));
    assert_eq!(process.cut().0, lsn(10));
    table.state().standing.park();
    table.state().quiet = quiet(12, 30);
    assert_eq!(process.cut().0, lsn(10));
    table.state().quiet = quiet(11, 30);
    assert_eq!(process.cut(), (lsn(20), Some(20), 0));
    table.mark_stale();
    process.timeline.inspected = Some(lsn(30));
    assert_eq!(process.cut().0, lsn(20));
    assert_eq!(table.state().standing.unpark().map(|(through, _)| through), Some(lsn(20)));
}

#[test]
fn a_failing_table_holds_the_cut_briefly_and_the_cut_waits_for_its_return() {
    let mut process = Process::new(30, &[counted(10), counted(20)]);
    process.now += 2 * LONGEST_HINDRANCE;
    assert_eq!(process.cut(), (lsn(10), Some(10), 0), "a backlog holds the cut");
    process.tables[0].state().standing.hinder();
    process.now = Instant::now() + 2 * LONGEST_HINDRANCE;
    process.state.excused_until = Some(process.now + AFTER_OUTAGE);
    assert_eq!(process.cut(), (lsn(10), Some(10), 0), "so does every table after an outage");
    process.now += AFTER_OUTAGE;
    assert_eq!(process.cut(), (lsn(20), Some(20), 1));
    process.tables[1].state().standing = counted(30);
    process.tables[0].state().standing = counted(15);
    assert_eq!(process.cut(), (lsn(20), Some(20), 1));
    process.tables[0].state().standing = counted(25);
    assert_eq!(process.cut(), (lsn(25), Some(25), 0));
}

#[test]
fn after_a_restore_the_cut_goes_back_and_has_no_time_until_each_table_is_validated() {
    let mut process = Process::new(30, &[counted(30), counted(30)]);
    assert_eq!(process.cut().0, lsn(30));
    process.timeline.start_over();
    process.tables.iter().for_each(|table| table.state().standing.doubt());
    process.timeline.record(lsn(12), Some(99));
    process.tables[0].state().standing = counted(12);
    assert_eq!(process.cut(), (Lsn::ZERO, None, 0));
    process.tables[1].state().standing.leave();
    assert_eq!(process.cut(), (lsn(12), Some(99), 1));
}

#[test]
fn a_new_time_alone_is_reported_only_every_few_seconds() {
    let mut process = Process::new(10, &[counted(10)]);
    let (first, now) = (process.report(), process.now);
    process.state.sent = Some((first.clone(), now));
    let (later, further) =
        (Report { before_ms: Some(11), ..first.clone() }, Report { lsn: Some(lsn(11)), ..first.clone() });
    let is_due = |report, after| process.state.is_due(report, false, now + after);
    assert!(!is_due(&first, IDLE_REPORT) && !is_due(&later, Duration::ZERO));
    assert!(is_due(&later, IDLE_REPORT) && is_due(&further, Duration::ZERO));
}

#[test]
fn healthy_tables_take_no_room_and_too_many_others_void_the_report() {
    let size = |report: &Report| serde_json::to_vec(report).unwrap().len();
    let [one, many] = [1, 5000].map(|tables| Process::new(10, &vec![counted(10); tables]).report());
    assert_eq!(one, many);
    let crowded = Process::new(10, &vec![Standing::Unpublished; 50_000]).report();
    assert!(crowded.run.is_none() && size(&crowded) < 600_000);
}

#[test]
fn in_any_order_no_report_passes_an_unpublished_change_or_goes_back() {
    const TABLES: usize = 4;
    let (mut rng, mut skips) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20 {
        let mut process = Process::new(1, &[counted(1); TABLES]);
        // For each table, its first change that is not published.
        let (mut unread, mut head, mut last) = ([None::<u32>; TABLES], 1, None);
        for _ in 0..10_000 {
            let index = rng.usize(..TABLES);
            let table = process.tables[index].clone();
            match rng.u8(..12) {
                0..=3 => {
                    head += 1;
                    unread[index].get_or_insert(head);
                    process.timeline.record(lsn(head), Some(head.into()));
                    for (table, _) in process.tables.iter().zip(unread).filter(|(_, unread)| unread.is_none()) {
                        let mut state = table.state();
                        state.quiet = quiet(head, head).map(|(from, to)| (state.quiet.map_or(from, |it| it.0), to));
                    }
                }
                4..=7 => {
                    let through = rng.u32(unread[index].map_or(head, |first| first - 1)..=head);
                    let mut state = table.state();
                    skips += u32::from(state.standing.unpark().is_some());
                    (state.standing, state.quiet) = (counted(through), None);
                    unread[index] = (through < head).then_some(through + 1);
                    state.standing.park();
                }
                8 if index > 0 => table.state().standing.leave(),
                9 => process.timeline.inspected = Some(lsn(head)),
                _ => {
                    let report = process.report();
                    for (table, first) in process.tables.iter().zip(unread) {
                        let Some(first) = first.filter(|_| !report.outside.contains(&table.table)) else { continue };
                        assert!(report.lsn < Some(lsn(first)) && report.before_ms < Some(first.into()));
                    }
                    assert!(last <= report.lsn && report.lsn <= Some(lsn(head)));
                    last = report.lsn;
                }
            }
        }
        assert!(last > Some(lsn(head / 2)));
    }
    assert!(skips > 100);
}
