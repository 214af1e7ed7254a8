//! The records of the commands topic.
//!
//! The command line writes requests there, so they reach the source or a sink whether or not it is running. The
//! services also record their bindings and profiles there. Every process keeps the commands that still
//! matter in [`Commands`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Databases, Parameter, StreamName, TableName, binding::Binding, control::ControlEvent, debezium::Takeover,
    erasure::Erasure, format_for, pattern::Pattern, sharding::Profile,
};

/// How many repair requests are kept in memory. The topic is never trimmed and each request is large. Older ones have
/// long been carried out or abandoned.
const REPAIRS_KEPT: usize = 1000;
/// How long a repair request or a replay's lease is kept. The command that wrote it has ended long before.
const EXPIRY_MS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub format: i32,
    /// Both parts are empty in a request that concerns a whole service.
    pub table: TableName,
    /// Narrows the request to some of the pipeline's `databases`.
    #[serde(default, skip_serializing_if = "Databases::is_all")]
    pub databases: Databases,
    /// The rows of the requested snapshot stay out of Debezium's topics.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_sink: bool,
    #[serde(flatten)]
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Reloads the table.
    Snapshot,
    /// Has the source stop reading the table, until [`Request::Resume`].
    Pause,
    Resume,
    /// Lets the source go past the schema change that began `epoch`.
    Release {
        stream: i64,
        epoch: i32,
    },
    /// Tells one sink to apply or to skip the schema change that began `epoch`.
    Settle {
        sink: String,
        stream: i64,
        epoch: i32,
        apply: bool,
    },
    /// Asks the source to publish everything committed so far, and then a checkpoint that acknowledges the request.
    CatchUp,
    /// Asks the source to catch up, and then each sink to load, the tables that match. `None` stands for all tables.
    Wait {
        tables: Option<Pattern>,
    },
    /// Asks the source to publish some rows again, because `verify` found that they differ.
    Repair(RepairKeys),
    /// Asks the source to forget the tenants that have these [ids](super::tenant::Tenancy::id), and each sink to delete
    /// their rows.
    Remove {
        tenants: Vec<i64>,
    },
    /// Has every sink remove a deleted row from its targets, and pass over that row's events.
    Erase(Erasure),
    /// Records which database the source reads, or a sink loads.
    Rebind(Binding),
    /// Records the profile of the pipeline file that a process has started with.
    Serve(Profile),
    /// Records what Debezium's topics held before the pipeline wrote to them.
    TakeOver(Takeover),
    /// Asks one sink not to write to `target` while a replay does, until `until_ms` milliseconds after 1970.
    Replay {
        sink: String,
        target: TableName,
        until_ms: i64,
    },
}

/// Keys to publish again. The source publishes the current row for each, or a delete if there is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepairKeys {
    /// The ids of the key's columns.
    pub key: Vec<i32>,
    /// For each row, the values of those columns.
    pub values: Vec<Vec<Parameter>>,
}

/// The repair and catch-up requests for one table that the source has yet to carry out.
pub struct PendingRequests {
    pub repairs: Vec<RepairKeys>,
    /// The offset after the last of these requests. The source acknowledges them by storing it in the checkpoint.
    pub next_command: i64,
    /// At least one of the requests is a [`Request::Wait`].
    pub is_wait: bool,
}

/// The commands topic, as far as it has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Commands {
    /// Each command that is still relevant, with its offset.
    pub entries: Vec<(i64, Command)>,
    /// The timestamp of each entry, by its offset.
    timestamps_ms: BTreeMap<i64, i64>,
    next_offset: i64,
}

impl Command {
    pub fn new(table: TableName, databases: Databases, request: Request) -> Command {
        Command { format: format_for(!databases.is_all()), table, databases, is_for_sink: false, request }
    }

    /// A shared table as a whole is concerned only by a command that is not narrowed.
    fn concerns(&self, StreamName { table, database }: StreamName<'_>) -> bool {
        let is_of_table = match &self.request {
            Request::Wait { tables } => tables.as_ref().is_none_or(|pattern| pattern.matches(table)),
            _ => self.table == *table,
        };
        is_of_table && database.map_or(self.databases.is_all(), |database| self.databases.contains(database))
    }

    /// Whether this command leaves an earlier one without any effect.
    fn supersedes(&self, earlier: &Command) -> bool {
        use Request::*;
        match (&self.request, &earlier.request) {
            (Rebind(new), Rebind(old)) => new.service == old.service && new.since_ms >= old.since_ms,
            (Replay { sink, target, .. }, Replay { sink: old_sink, target: old_target, .. }) => {
                (sink, target) == (old_sink, old_target)
            }
            (Snapshot, Repair(_)) | (Pause | Resume, Pause | Resume) => {
                self.table == earlier.table && (self.databases.is_all() || self.databases == earlier.databases)
            }
            (TakeOver(_), _) => false,
            _ => self == earlier,
        }
    }
}

impl Commands {
    /// Appends a command, and drops those that no longer matter. Memory would otherwise grow without bound, since
    /// `verify`, `wait` or a `--once` may run every minute for years.
    pub fn add(&mut self, (offset, timestamp_ms, new): (i64, i64, Command)) {
        self.next_offset = offset + 1;
        if let Request::Rebind(binding) = &new.request
            && self.binding(&binding.service).is_some_and(|current| current.since_ms > binding.since_ms)
        {
            return;
        }
        let is_repair = |command: &Command| matches!(command.request, Request::Repair(_));
        let repairs = self.entries.iter().map(|(_, command)| command).chain([&new]).filter(|it| is_repair(it));
        let mut has_surplus = repairs.count() > REPAIRS_KEPT;
        let timestamps_ms = &mut self.timestamps_ms;
        self.entries.retain(|(at, old)| {
            // A lease that was never released stays, because its replay may have left a transaction open.
            let can_expire = is_repair(old) || matches!(old.request, Request::Replay { until_ms: 0, .. });
            let is_dropped = new.supersedes(old)
                || can_expire && timestamp_ms - timestamps_ms[at] > EXPIRY_MS
                || is_repair(old) && std::mem::take(&mut has_surplus);
            if is_dropped {
                timestamps_ms.remove(at);
            }
            !is_dropped
        });
        timestamps_ms.insert(offset, timestamp_ms);
        self.entries.push((offset, new));
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// When the entry at `offset` was written.
    pub fn timestamp_ms(&self, offset: i64) -> Option<i64> {
        self.timestamps_ms.get(&offset).copied()
    }

    /// The latest timestamp among the table's requests to the source below `offset`, or 0 if there are none.
    ///
    /// A checkpoint stores it beside that offset. Later commands can only lower it, by superseding those requests. So
    /// if it has risen, the topic was created again, and has a new request at an offset that counts as acknowledged.
    pub fn last_request_ms<'a>(&'a self, table: impl Into<StreamName<'a>>, offset: i64) -> i64 {
        use Request::*;
        let is_for_source = |request: &Request| matches!(request, Snapshot | CatchUp | Repair(_) | Wait { .. });
        let requests = self.for_table(table).filter(|(at, request)| *at < offset && is_for_source(request));
        requests.map(|(at, _)| self.timestamps_ms[&at]).max().unwrap_or(0)
    }

    /// Whether a checkpoint's `next_command`, which it stores with `request_ms`, is an offset of this topic. If the topic
    /// has been recreated, its offsets have started from zero again.
    pub fn has_acknowledged<'a>(
        &'a self,
        table: impl Into<StreamName<'a>>,
        next_command: i64,
        request_ms: Option<i64>,
    ) -> bool {
        next_command <= self.next_offset()
            && request_ms.is_none_or(|ms| self.last_request_ms(table, next_command) <= ms)
    }

    fn for_table<'a>(
        &'a self,
        table: impl Into<StreamName<'a>>,
    ) -> impl DoubleEndedIterator<Item = (i64, &'a Request)> {
        let name = table.into();
        let commands = self.entries.iter().filter(move |(_, command)| command.concerns(name));
        commands.map(|(offset, command)| (*offset, &command.request))
    }

    pub fn wants_snapshot<'a>(&'a self, table: impl Into<StreamName<'a>>, since: i64) -> bool {
        self.for_table(table).any(|(offset, request)| offset >= since && *request == Request::Snapshot)
    }

    pub fn is_paused<'a>(&'a self, table: impl Into<StreamName<'a>>) -> bool {
        let latest = self.for_table(table).rfind(|(_, request)| matches!(request, Request::Pause | Request::Resume));
        latest.is_some_and(|(_, request)| *request == Request::Pause)
    }

    /// As [`Commands::wants_snapshot`], for a snapshot that Debezium's topics are to get too.
    pub fn wants_snapshot_for_all(&self, table: StreamName<'_>, since: i64) -> bool {
        let is_wanted = |it: &Command| it.request == Request::Snapshot && !it.is_for_sink && it.concerns(table);
        self.entries.iter().any(|(offset, command)| *offset >= since && is_wanted(command))
    }

    /// The first record counts. A process that wrote a later one may have seen this pipeline's own records.
    pub fn takeover(&self, topic_prefix: &str, database: &str) -> Option<&Takeover> {
        self.entries.iter().find_map(|(_, command)| match &command.request {
            Request::TakeOver(it) if it.topic_prefix == topic_prefix && it.database == database => Some(it),
            _ => None,
        })
    }

    /// The offset of the latest [`Request::Wait`] that concerns the table.
    pub fn last_wait<'a>(&'a self, table: impl Into<StreamName<'a>>) -> Option<i64> {
        self.for_table(table).rfind(|(_, request)| matches!(request, Request::Wait { .. })).map(|(offset, _)| offset)
    }

    /// Each [`Request::Wait`] that concerns the table in some databases or in all, with its offset.
    pub fn waits<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = (i64, &'a Databases)> {
        self.entries.iter().filter_map(move |(offset, command)| match &command.request {
            Request::Wait { tables } if tables.as_ref().is_none_or(|pattern| pattern.matches(table)) => {
                Some((*offset, &command.databases))
            }
            _ => None,
        })
    }

    /// The table's erasures, each with its offset.
    pub fn erasures<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = (i64, &'a Erasure)> {
        self.entries.iter().filter_map(move |(offset, command)| match &command.request {
            Request::Erase(erasure) if command.table == *table => Some((*offset, erasure)),
            _ => None,
        })
    }

    /// The ids of the tenants that an operator has removed.
    pub fn removed_tenants(&self) -> impl Iterator<Item = i64> {
        self.entries.iter().flat_map(|(_, command)| match &command.request {
            Request::Remove { tenants } => tenants.iter().copied(),
            _ => [].iter().copied(),
        })
    }

    /// The table's repair, catch-up and wait requests from offset `since` on. `None` if there are none, or if a
    /// snapshot is requested too, since that satisfies them all.
    pub fn pending<'a>(&'a self, table: impl Into<StreamName<'a>>, since: i64) -> Option<PendingRequests> {
        let (mut repairs, mut last, mut is_wait) = (Vec::new(), None, false);
        for (offset, request) in self.for_table(table).filter(|(offset, _)| *offset >= since) {
            match request {
                Request::Snapshot => return None,
                Request::Repair(repair) => repairs.push(repair),
                Request::CatchUp => {}
                Request::Wait { .. } => is_wait = true,
                _ => continue,
            }
            last = Some(offset);
        }
        Some(PendingRequests { next_command: last? + 1, repairs: repairs.into_iter().cloned().collect(), is_wait })
    }

    /// For each target of a sink that has had a replay: the latest request's offset, the target, and when the hold
    /// ends.
    pub fn replays(&self, for_sink: &str) -> impl Iterator<Item = (i64, &TableName, i64)> {
        self.entries.iter().filter_map(move |(offset, command)| match &command.request {
            Request::Replay { sink, target, until_ms } if sink == for_sink => Some((*offset, target, *until_ms)),
            _ => None,
        })
    }

    /// Whether an operator has let the source go past the schema change that began `epoch`.
    pub fn released(&self, table: &TableName, stream: i64, epoch: i32) -> bool {
        self.for_table(table).any(|(_, request)| *request == Request::Release { stream, epoch })
    }

    /// `Some(true)` if an operator has told the sink to apply the schema change, and `Some(false)` to skip it.
    pub fn decision(&self, for_sink: &str, event: &ControlEvent) -> Option<bool> {
        self.for_table(&event.table).rev().find_map(|(_, request)| match request {
            Request::Settle { sink, stream, epoch, apply }
                if (sink.as_str(), *stream, *epoch) == (for_sink, event.stream, event.epoch) =>
            {
                Some(*apply)
            }
            _ => None,
        })
    }

    /// The service's current binding. The highest `since_ms` wins, not the last record, so a process that has not yet
    /// seen a `rebind` cannot undo it by recording its old binding.
    pub fn binding(&self, service: &str) -> Option<&Binding> {
        let recorded = self.entries.iter().filter_map(|(_, command)| match &command.request {
            Request::Rebind(binding) if binding.service == service => Some(binding),
            _ => None,
        });
        recorded.max_by_key(|binding| binding.since_ms)
    }

    /// The profiles that the service's processes have started with, each once, the latest first.
    pub fn profiles<'a>(&'a self, service: &'a str) -> impl Iterator<Item = &'a Profile> {
        self.starts(service).map(|(_, profile)| profile)
    }

    /// Like [`Commands::profiles`], with the offset of each record.
    pub fn starts<'a>(&'a self, service: &'a str) -> impl Iterator<Item = (i64, &'a Profile)> {
        self.entries.iter().rev().filter_map(move |(offset, command)| match &command.request {
            Request::Serve(profile) if profile.service == service => Some((*offset, profile)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(commands: &mut Commands, timestamp_ms: i64, request: Request) {
        let command = Command::new(TableName::new("dbo", "item"), Databases::default(), request);
        commands.add((commands.next_offset(), timestamp_ms, command));
    }

    #[test]
    fn a_year_of_hourly_commands_leaves_as_many_as_a_month() {
        let (mut commands, mut sizes) = (Commands::default(), Vec::new());
        for hour in 0..360 * 24 {
            let target = TableName::new("COPY", hour.to_string());
            let lease = |until_ms| Request::Replay { sink: "default".to_owned(), target: target.clone(), until_ms };
            let profile = Profile { service: "source".to_owned(), settings: hour as u32 % 2, entries: Vec::new() };
            let repair = Request::Repair(RepairKeys { key: vec![hour as i32], values: Vec::new() });
            let wait = Request::Wait { tables: None };
            for request in [Request::CatchUp, wait, Request::Serve(profile), repair, lease(1), lease(0)] {
                add(&mut commands, hour * 3_600_000, request);
            }
            sizes.push((commands.entries.len(), commands.timestamps_ms.len()));
        }
        assert_eq!(sizes.last(), Some(&sizes[30 * 24]));
        assert_eq!(commands.profiles("source").map(|profile| profile.settings).collect::<Vec<_>>(), [1, 0]);
    }

    #[test]
    fn only_a_new_request_at_an_acknowledged_offset_raises_the_timestamp() {
        let (mut commands, table) = (Commands::default(), TableName::new("dbo", "item"));
        add(&mut commands, 10, Request::Snapshot);
        let stored = commands.last_request_ms(&table, 1);
        add(&mut commands, 20, Request::Snapshot);
        assert!(commands.last_request_ms(&table, 1) <= stored && commands.wants_snapshot(&table, 1));

        let mut recreated = Commands::default();
        add(&mut recreated, 30, Request::Snapshot);
        assert!(recreated.last_request_ms(&table, 1) > stored);
    }
}
