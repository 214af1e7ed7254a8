//! Sums up what a person should look at, for `status --check`, the status page and the alerts.
//!
//! A summary is made here from states and figures, and never from a message. So it has no row's key or value, and no
//! text of a DDL statement.

use std::collections::BTreeSet;

use serde::Serialize;

use super::overview::{Service, Side, TableLine, span};
use crate::{
    config::Pipeline,
    model::binding::{SOURCE, sink_service},
    service::State,
};

#[derive(Clone, Serialize)]
pub struct Problem {
    /// It stays the same for as long as the problem lasts, whichever process has the table.
    pub id: String,
    pub kind: Kind,
    pub service: String,
    pub summary: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A service has never reported.
    Absent,
    Silent,
    HeldUp,
    Stopped,
    /// A table waits at a schema change.
    Held,
    Stalled,
    Retrying,
    Degraded,
    Retention,
    Lag,
    Warning,
}

/// The problems, the worst kinds first.
pub fn find(pipeline: &Pipeline, services: &[Service]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let expected = [SOURCE.to_owned()].into_iter().chain(pipeline.sink_name().map(sink_service));
    for service in expected.filter(|name| services.iter().all(|service| service.service != *name)) {
        problems.push(Problem::new(Kind::Absent, &service, "", format!("the {service} has never reported")));
    }
    for processes in services.chunk_by(|one, other| one.service == other.service) {
        problems.extend(processes.iter().flat_map(of_process));
        problems.extend(of_limits(pipeline, processes, services));
    }
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.id.clone()));
    problems.sort_by_key(|problem| problem.kind);
    problems
}

impl Problem {
    fn new(kind: Kind, service: &str, subject: &str, summary: String) -> Problem {
        let id = format!("{service}/{}/{subject}", serde_json::json!(kind).as_str().expect("a kind is a word"));
        Problem { id, kind, service: service.to_owned(), summary }
    }
}

fn of_process(process: &Service) -> Vec<Problem> {
    let (name, mut problems) = (&process.service, Vec::new());
    let mut add = |kind, subject: &str, summary| problems.push(Problem::new(kind, name, subject, summary));
    match &process.error {
        // A `--once` run that has ended is missed only when the lag grows.
        _ if !process.running && process.once => {}
        _ if !process.running => add(Kind::Silent, "", format!("the {name} is not running")),
        Some(_) if process.is_capture_stalled => {
            add(Kind::HeldUp, "", "SQL Server's capture job has stopped".to_owned())
        }
        Some(_) => add(Kind::HeldUp, "", format!("the {name} is held up by a problem that concerns all its tables")),
        None => {}
    }
    if process.running && !process.warnings.is_empty() {
        let cause = match process.log.as_ref().is_some_and(|log| log.blocked) {
            true => "SQL Server's transaction log cannot be truncated",
            false => "the source has a problem with one of its servers",
        };
        add(Kind::Warning, "", cause.to_owned());
    }
    // A degraded database has its problem in a table.
    let databases = process.databases.iter().filter(|it| it.state != State::Degraded);
    let tables = process.tables.iter().map(|line| (&line.table, line.state, line.stalled));
    for (subject, state, is_stalled) in tables.chain(databases.map(|line| (&line.database, line.state, false))) {
        let (kind, what) = match state {
            State::Stopped => (Kind::Stopped, "is stopped"),
            State::Suspended => (Kind::Held, "is held at a schema change"),
            State::Retrying => (Kind::Retrying, "keeps failing"),
            State::Degraded => (Kind::Degraded, "is degraded"),
            _ if is_stalled && state != State::Blocked => (Kind::Stalled, "makes no progress"),
            _ => continue,
        };
        add(kind, subject, format!("{subject} {what} in the {name}"));
    }
    problems
}

/// One problem for the lag and one for the retention of a service, however many tables are past the limit.
fn of_limits(pipeline: &Pipeline, processes: &[Service], all: &[Service]) -> Vec<Problem> {
    let (name, limits) = (&processes[0].service, &pipeline.alerts);
    let lines = || processes.iter().flat_map(|process| &process.tables);
    let describe = |past: Vec<(&TableLine, f64)>, kind, phrase: &dyn Fn(String) -> String| {
        let (worst, seconds) = past.first()?;
        let mut summary = format!("{} {}", worst.table, phrase(span(*seconds)));
        if past.len() > 1 {
            summary += &format!(". {} more tables are past the limit too", past.len() - 1);
        }
        Some(Problem::new(kind, name, "", summary))
    };

    let left = lines().filter_map(|line| Some((line, line.retention.as_ref()?.seconds_left as f64)));
    let mut short: Vec<_> = left.filter(|(_, left)| *left < limits.min_retention.as_secs_f64()).collect();
    short.sort_by(|one, other| one.1.total_cmp(&other.1));
    let keeper = if processes[0].side == Side::Source { "SQL Server" } else { "Kafka" };
    let retention =
        describe(short, Kind::Retention, &|left| format!("has {left} of retention left in {keeper}, for the {name}"));

    // A table that is behind on purpose, or for a cause that is a problem of its own, is not lagging too.
    let is_excused = |process: &Service, line: &TableLine| match line.state {
        State::Down => !process.once,
        state => state.is_on_hold() || !state.is_healthy() && state != State::Degraded,
    };
    let upstream = all.iter().filter(|process| process.side == Side::Source).chain(processes);
    let excused: BTreeSet<&String> = upstream
        .flat_map(|it| it.tables.iter().filter(move |line| is_excused(it, line)))
        .map(|line| &line.table)
        .collect();
    let most = limits.max_lag(pipeline.sink.as_ref().map(|sink| sink.flush_interval)).as_secs_f64();
    let lags = lines().filter(|line| !excused.contains(&line.table)).filter_map(|line| Some((line, line.lag_seconds?)));
    let mut late: Vec<_> = lags.filter(|(_, lag)| *lag > most).collect();
    late.sort_by(|one, other| other.1.total_cmp(&one.1));
    retention.into_iter().chain(describe(late, Kind::Lag, &|lag| format!("is {lag} behind in the {name}"))).collect()
}
