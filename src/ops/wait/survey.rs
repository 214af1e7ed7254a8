//! One look at the checkpoints and the status topic: which tables there are, which have stopped, and what holds up the
//! others.

use std::collections::{BTreeMap, BTreeSet};

use super::databases::DatabaseSurvey;
use crate::{
    kafka::journal::Published,
    model::{
        Databases, Error, Kind, Result, TableName,
        binding::SOURCE,
        checkpoint::{Checkpoint, Presence},
        command::{Commands, Request},
        cursor::Mode,
    },
    ops::status::report::Process,
    service::{State, status::TableStatus},
};

/// How long a service may take to act on `snapshot`, `ddl apply` or `ddl skip`, and to report that.
const REMEDY_MS: i64 = 15_000;
const TABLES_NAMED: usize = 5;

pub struct Survey {
    processes: Vec<Process>,
    published: BTreeMap<TableName, Position>,
    /// The tables that a source has selected, and that have no checkpoint yet.
    unpublished: Vec<TableName>,
    chosen: Databases,
    pub databases: DatabaseSurvey,
}

/// What a table's checkpoint says about the wait.
struct Position {
    next_command: i64,
    is_in_snapshot: bool,
    has_ended: bool,
}

impl Survey {
    pub fn new(processes: Vec<Process>, checkpoints: &Published, commands: &Commands, chosen: &Databases) -> Survey {
        // A sink answers only the latest request, which has superseded the earlier ones.
        let is_up_to_date = |it: &Checkpoint| {
            commands.has_acknowledged(it.name(), it.next_command, it.continuity.request_ms)
                && commands.last_wait(it.name()) < Some(it.next_command)
        };
        let position = |checkpoint: &Checkpoint| Position {
            next_command: if is_up_to_date(checkpoint) { checkpoint.next_command } else { 0 },
            is_in_snapshot: checkpoint.snapshot.is_some(),
            has_ended: checkpoint.presence == Presence::Ended,
        };
        let tenants = checkpoints.tenants.iter().filter(|(name, tenant)| chosen.contains(name) && !tenant.is_gone());
        let of_tenants =
            tenants.flat_map(|(_, tenant)| tenant.tables.values()).filter(|it| it.presence != Presence::Ended);
        // A shared table is as far as the slowest of its databases.
        let mut published = BTreeMap::<TableName, Position>::new();
        for checkpoint in checkpoints.tables.values().chain(of_tenants) {
            let mut own = position(checkpoint);
            match published.get_mut(&checkpoint.table) {
                Some(all) => {
                    (all.next_command, all.is_in_snapshot) =
                        (all.next_command.min(own.next_command), all.is_in_snapshot || own.is_in_snapshot)
                }
                None => {
                    own.next_command = if checkpoint.sharing.is_some() { i64::MAX } else { own.next_command };
                    published.insert(checkpoint.table.clone(), own);
                }
            }
        }
        let databases = DatabaseSurvey::new(&processes, checkpoints, commands, chosen);
        Survey {
            processes,
            published,
            unpublished: checkpoints.unpublished().cloned().collect(),
            chosen: chosen.clone(),
            databases,
        }
    }

    pub fn is_source_running(&self) -> bool {
        self.is_running(SOURCE)
    }

    fn is_running(&self, service: &str) -> bool {
        self.processes.iter().any(|process| process.service == service && process.is_running())
    }

    /// The table's status in a service, with the process that reported it.
    fn status(&self, service: &str, table: &TableName) -> Option<(&Process, &TableStatus)> {
        let mut processes = self.processes.iter().filter(|process| process.service == service);
        processes.find_map(|process| Some((process, process.tables.get(table)?)))
    }

    /// Every table that a checkpoint, the source or this sink names, unless it has been dropped.
    pub fn tables(&self, sink: &str) -> BTreeSet<TableName> {
        let services = self.processes.iter().filter(|process| process.is_source() || process.service == sink);
        let reported = services.flat_map(|process| process.tables.keys());
        let named = reported.chain(self.published.keys()).chain(&self.unpublished);
        let is_dropped = |table: &TableName| match self.status(SOURCE, table) {
            Some((_, status)) if status.state == State::Dropped => true,
            // A table that has been created again keeps its old checkpoint until the source has begun to read it.
            Some((process, _)) if process.is_running() => false,
            _ => self.published.get(table).is_some_and(|position| position.has_ended),
        };
        named.filter(|table| !is_dropped(table)).cloned().collect()
    }

    /// Fails if one of the tables is stopped, or held at a schema change.
    ///
    /// A process that has exited counts too, since a sink exits at a schema change by default. With `is_patient` it
    /// does not, because its successor may be starting.
    pub fn require_no_stop(
        &self,
        sink: &str,
        tables: &BTreeSet<TableName>,
        commands: &Commands,
        is_patient: bool,
    ) -> Result<()> {
        let stop_in = |service: &str, table: &TableName| {
            let (process, status) = self.status(service, table)?;
            let (fail, verb): (fn(String) -> Error, _) = match status.state {
                State::Stopped => (Error::table, "stopped"),
                State::Paused => (Error::table, "paused"),
                State::Suspended | State::Blocked => (Error::drift, "held at a schema change"),
                _ => return None,
            };
            let is_remedied = remedied_ms(commands, table).is_some_and(|at| process.heartbeat.ts_ms < at + REMEDY_MS);
            if is_remedied || is_patient && !process.is_running() {
                return None;
            }
            let cause = status.detail.as_deref().unwrap_or("see `tailrace status`");
            Some(fail(match process.is_running() {
                true => format!("{table} is {verb}. The {service} reports: {cause}"),
                false => format!("{table} was {verb} when the {service} last ran. It reported: {cause}"),
            }))
        };
        let stops = tables.iter().filter_map(|table| stop_in(SOURCE, table).or_else(|| stop_in(sink, table)));
        Error::combine(stops.chain(self.stops_of_databases(tables, commands).take(TABLES_NAMED)))
    }

    /// Fails if the source or the sink has left rows of the tables out.
    pub fn require_no_rejected_rows(&self, sink: &str, tables: &BTreeSet<TableName>) -> Result<()> {
        let statuses = tables.iter().flat_map(|table| [SOURCE, sink].map(|service| self.status(service, table)));
        let lacking = statuses.flatten().filter(|(_, status)| status.rejected_rows > 0);
        Error::combine(lacking.filter_map(|(_, status)| Some(Error::new(Kind::Differs, status.detail.as_ref()?))))
    }

    /// As [`Survey::require_no_stop`], for each chosen database in which a running source has stopped one of the tables.
    fn stops_of_databases(&self, tables: &BTreeSet<TableName>, commands: &Commands) -> impl Iterator<Item = Error> {
        let sources = self.processes.iter().filter(|process| process.is_running());
        let tenants =
            sources.flat_map(|process| process.tenants.iter().flat_map(|it| &it.by_name).map(move |it| (process, it)));
        tenants.filter(|(_, (name, _))| self.chosen.contains(name)).filter_map(|(process, (name, tenant))| {
            let is_remedied =
                |table| remedied_ms(commands, table).is_some_and(|at| process.heartbeat.ts_ms < at + REMEDY_MS);
            let cause = tenant.detail.as_deref().unwrap_or("see `tailrace status`");
            match tenant.stopped.iter().find(|(table, _)| tables.contains(table) && !is_remedied(table)) {
                Some((table, State::Suspended)) => Some(Error::drift(format!(
                    "{table} is held at a schema change in {name}. The source reports: {cause}"
                ))),
                Some((table, State::Paused)) => Some(Error::table(format!("{table} is paused in {name}"))),
                Some((table, _)) => {
                    Some(Error::table(format!("{table} is stopped in {name}. The source reports: {cause}")))
                }
                None => (tenant.state == State::Stopped)
                    .then(|| Error::table(format!("{name} is stopped. The source reports: {cause}"))),
            }
        })
    }

    /// Why the tables have not answered the request at `offset`: a line for each reason, with its tables.
    pub fn explain(&self, sink: &str, tables: &BTreeSet<TableName>, offset: i64) -> String {
        let mut by_reason = BTreeMap::<String, Vec<&TableName>>::new();
        for table in tables {
            let reasons = [self.in_source(table, offset), self.in_sink(sink, table)];
            let reasons: Vec<String> = reasons.into_iter().flatten().collect();
            let reason = match reasons.is_empty() {
                true => format!("the {sink} has yet to load what the source has published"),
                false => reasons.join(", and "),
            };
            by_reason.entry(reason).or_default().push(table);
        }
        let line = |(reason, tables): (String, Vec<&TableName>)| {
            let named: Vec<String> = tables.iter().take(TABLES_NAMED).map(ToString::to_string).collect();
            match tables.len() - named.len() {
                0 => format!("  {}: {reason}", named.join(", ")),
                more => format!("  {} and {more} more: {reason}", named.join(", ")),
            }
        };
        by_reason.into_iter().map(line).collect::<Vec<_>>().join("\n")
    }

    /// `None` if the source has done its part.
    fn in_source(&self, table: &TableName, offset: i64) -> Option<String> {
        let position = self.published.get(table);
        if position.is_some_and(|position| position.next_command > offset && !position.is_in_snapshot) {
            return None;
        }
        let Some((process, status)) = self.status(SOURCE, table).filter(|(process, _)| process.is_running()) else {
            return Some(String::from(match self.is_source_running() {
                true => "no running source has it. If it is no longer replicated, run `tailrace destroy TABLE`",
                false => "the source is not running",
            }));
        };
        let is_stalled = process.heartbeat.database.capture_stalled && status.mode.is_none_or(Mode::is_cdc);
        Some(match problem(process, status) {
            _ if is_stalled => "SQL Server's capture job has stopped or is stuck".to_owned(),
            Some(problem) => problem,
            None if status.snapshot.is_some() => "its snapshot is under way".to_owned(),
            None => "the source has yet to publish its latest changes".to_owned(),
        })
    }

    /// `None` if the sink is at work.
    fn in_sink(&self, sink: &str, table: &TableName) -> Option<String> {
        match self.status(sink, table) {
            _ if !self.is_running(sink) => Some(format!("the {sink} is not running")),
            Some((process, status)) if process.is_running() => problem(process, status),
            _ => Some(format!("the {sink} has not started on it")),
        }
    }
}

/// What a running process says is wrong. A degraded table goes on, so its detail is no reason to wait.
fn problem(process: &Process, status: &TableStatus) -> Option<String> {
    let detail = status.detail.as_ref().filter(|_| status.state != State::Degraded);
    let first_line = process.heartbeat.error.as_ref().or(detail)?.lines().next()?;
    Some(format!("the {} reports: {first_line}", process.service))
}

/// When an operator last sent a command that may restart the table. A change of any table can have stopped the sink.
fn remedied_ms(commands: &Commands, table: &TableName) -> Option<i64> {
    let (offset, _) = commands.entries.iter().rfind(|(_, command)| {
        (command.table == *table || matches!(command.request, Request::Settle { .. }))
            && matches!(
                command.request,
                Request::Snapshot | Request::Settle { .. } | Request::Release { .. } | Request::Resume
            )
    })?;
    commands.timestamp_ms(*offset)
}
