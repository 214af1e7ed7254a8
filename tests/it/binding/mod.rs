//! Which database, targets and tables are a pipeline's own.

mod databases;
mod files;
mod stops;
mod targets;

use crate::harness::{Fixture, assert_holds};

/// Expects `check` to fail with a problem that holds all the texts.
#[track_caller]
fn assert_check_fails(f: &Fixture, arguments: &str, texts: &[&str]) {
    let report = f.fails(&format!("check {arguments}"), 1).stdout;
    let problems = report.split("PROBLEM").skip(1).map(|rest| rest.split_inclusive("\nok ").next().unwrap());
    assert_holds(problems.max_by_key(|it| texts.iter().filter(|text| it.contains(**text)).count()).unwrap(), texts);
}

/// The same server by its other name.
fn other_host(f: &Fixture) -> &'static str {
    if f.stack.mssql_host == "localhost" { "127.0.0.1" } else { "localhost" }
}

fn snapshots(f: &Fixture, table: &str) -> usize {
    f.announcements(table).iter().filter(|kind| kind.starts_with("SNAPSHOT_START")).count()
}
