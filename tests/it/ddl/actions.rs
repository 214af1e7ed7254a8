//! Each kind of change under each action.

use super::{
    kinds::{KINDS, Kind},
    support::{APPLY, IGNORE, SUSPEND},
};
use crate::harness::{Fixture, assert_holds, get, wait_until};

/// Every kind's table with these rows.
fn with_kinds(ids: impl Iterator<Item = u32> + Clone) -> Fixture {
    let f = Fixture::new();
    f.file.set("kafka.partitions = 1");
    for kind in &KINDS {
        kind.create(&f);
        kind.insert(&f, ids.clone());
    }
    f
}

/// The first row is published. The second, the change and what follows it are a backlog.
fn with_backlog() -> Fixture {
    let f = with_kinds(1..=1);
    f.run("source --once");
    for kind in &KINDS {
        kind.insert(&f, [2]);
        kind.change(&f);
    }
    f
}

fn at_the_change(kind: &Kind) -> &'static str {
    kind.held.unwrap_or(kind.applied)
}

#[track_caller]
fn assert_pictures(f: &Fixture, expected: impl Fn(&Kind) -> &'static str) {
    let wrong = KINDS.iter().map(|kind| (kind.table(), f.picture(&kind.table()), expected(kind)));
    let wrong: Vec<_> = wrong.filter(|(_, found, expected)| found != expected).collect();
    assert!(wrong.is_empty(), "the table, what it is, and what it should be: {wrong:#?}");
}

fn headline(kind: &Kind) -> String {
    format!("{}: schema change {} at ", kind.table(), kind.announced[0])
}

fn holding() -> impl Iterator<Item = &'static Kind> {
    KINDS.iter().filter(|kind| kind.held.is_some())
}

fn settle_all(f: &Fixture, verb: &str) {
    std::thread::scope(|scope| {
        for kind in holding() {
            scope.spawn(move || kind.announced.iter().for_each(|_| _ = f.run(&format!("ddl {verb} {}", kind.table()))));
        }
    });
}

#[test]
fn by_default_each_kind_stops_its_table_at_the_change_until_it_is_applied() {
    let f = with_backlog();
    let stopped = f.fails("run --once", 3);
    holding().for_each(|kind| assert_holds(&stopped.stderr, &[&headline(kind)]));
    assert_pictures(&f, at_the_change);

    settle_all(&f, "apply");
    f.run("sink --once");
    assert_pictures(&f, |kind| kind.applied);
}

#[test]
fn suspend_holds_each_kind_at_the_change_until_it_is_skipped() {
    let f = with_backlog();
    f.set_rules("sink", &[SUSPEND]);
    f.run("source --once");
    let mut sink = f.start("sink");
    holding().for_each(|kind| sink.wait_for_log(&headline(kind)));
    KINDS.iter().for_each(|kind| f.wait_for_picture(&kind.table(), at_the_change(kind)));

    settle_all(&f, "skip");
    KINDS.iter().for_each(|kind| f.wait_for_picture(&kind.table(), kind.ignored));
    sink.stop();
}

#[test]
fn apply_follows_each_kind_and_destroys_no_value() {
    let f = with_backlog();
    f.set_rules("sink", &[APPLY]);
    f.run("run --once").never_says("ignored the schema change");
    assert_pictures(&f, |kind| kind.applied);
    let announced = KINDS.each_ref().map(|kind| (kind.table(), f.changes(&kind.table()).join(", ")));
    assert_eq!(announced, KINDS.each_ref().map(|kind| (kind.table(), kind.announced.join(", "))));
}

#[test]
fn ignore_and_no_rule_go_on_with_the_targets_columns_and_a_warning_and_a_metric() {
    let f = with_backlog();
    f.run("source --once");
    let url = f.listen();
    for (sink_name, rules) in [("ignoring", &[IGNORE][..]), ("unruled", &[])] {
        f.file.set(&format!("sink.name = '{sink_name}'\nsink.target = '{sink_name}.{{table}}'"));
        f.set_rules("sink", rules);
        let mut sink = f.start("sink");
        for kind in &KINDS {
            let table = kind.table();
            for change in kind.announced {
                sink.wait_for_log(&format!("WARN {table}: ignored the schema change {change} at "));
            }
            if !kind.announced.is_empty() {
                let metric = format!("tailrace_sink_ignored_ddl_total{{table=\"{table}\"}} {}", kind.announced.len());
                wait_until(&metric, || get(&format!("{url}/metrics")).is_some_and(|(_, body)| body.contains(&metric)));
            }
        }
        KINDS.iter().for_each(|kind| f.wait_for_picture(&kind.table().replace("dbo", sink_name), kind.ignored));
        sink.stop();
    }
}

#[test]
fn each_kind_in_the_middle_of_a_snapshot_stops_the_sink_and_then_loses_no_row() {
    let f = with_kinds(10..400);
    // Slow enough that no snapshot ends, in rounds short enough that each notices its change.
    f.file.set(
        "[source]\nmax_concurrent_tables = 13\nmax_concurrent_queries = 1\nmax_rows_per_query = 5\nmax_mb_per_second = 0.02",
    );
    let source = f.start("source");
    for kind in &KINDS {
        wait_until("the snapshot is under way", || f.kafka.ends(&f.topic(&kind.table())).iter().sum::<i64>() > 0);
    }
    KINDS.iter().for_each(|kind| kind.change(&f));
    for kind in holding() {
        wait_until(&format!("{} has its DDL event", kind.table()), || !f.changes(&kind.table()).is_empty());
    }
    source.stop();
    for kind in &KINDS {
        let announcements = f.announcements(&kind.table());
        assert!(announcements.get(1).is_none_or(|next| next != "SNAPSHOT_END"), "{} was too quick", kind.table());
    }

    f.file.remove("source.max_mb_per_second");
    f.file.remove("source.max_rows_per_query");
    let stopped = f.fails("run --once", 3);
    holding().for_each(|kind| assert_holds(&stopped.stderr, &[&headline(kind)]));
    f.set_rules("sink", &[APPLY]);
    f.run("sink --once");
    let gone = ["dbo.table_renamed", "dbo.table_dropped"];
    KINDS
        .iter()
        .map(Kind::table)
        .filter(|table| !gone.contains(&table.as_str()))
        .for_each(|table| f.assert_same(&table));
    f.assert_same("dbo.table_renamed_too");
}
