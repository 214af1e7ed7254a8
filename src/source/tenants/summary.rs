//! Sums up the tenants' statuses, by table and by database. The result has one entry for each, whatever their product.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::TableName,
    service::{
        State, now_ms,
        status::{DatabaseStatus, SnapshotProgress, Status, TableStatus, TenantStatus},
    },
};

/// The status is one Kafka record, so only this many databases have their problem in it, and this many stopped tables.
const DETAILS: usize = 200;
const STOPPED_TABLES: usize = 2000;
const DETAIL_CHARACTERS: usize = 1000;
/// A database that is no further behind than its polls make it counts as caught up.
const BEHIND_AFTER_MS: i64 = 10_000;

#[derive(Default)]
pub struct Summary {
    pub tenants: BTreeMap<String, TenantStatus>,
    tables: BTreeMap<TableName, Table>,
    database: Option<DatabaseStatus>,
    left_to_others: BTreeSet<TableName>,
    details: usize,
    stopped: usize,
}

#[derive(Default)]
struct Table {
    sum: TableStatus,
    databases: usize,
    /// The states that it has in any database.
    states: Vec<State>,
    /// In how many databases it has a problem, and the first of those.
    problems: usize,
    first_problem: Option<String>,
    /// In how many databases it is paused or waits for the window, and the first of those.
    on_hold: usize,
    first_on_hold: Option<String>,
}

fn lowest(one: Option<i64>, other: Option<i64>) -> Option<i64> {
    one.into_iter().chain(other).min()
}

/// The state of a whole whose healthy parts have these states.
fn busiest(states: &[State]) -> State {
    let order = [State::Paused, State::Waiting, State::Snapshot, State::Starting, State::Streaming];
    order.into_iter().find(|state| states.contains(state)).unwrap_or(State::Dropped)
}

impl Summary {
    /// Adds a database that is not being read.
    pub fn add_idle(&mut self, database: &str, state: State, detail: String) {
        self.add_tenant(database, TenantStatus { state, detail: Some(detail), ..TenantStatus::default() });
    }

    pub fn add(&mut self, database: &str, status: &Status) {
        let (mut tenant, mut states) = (TenantStatus { tables: status.tables.len(), ..Default::default() }, Vec::new());
        for (name, table) in &status.tables {
            if !self.tables.contains_key(name) {
                self.tables.insert(name.clone(), Table::default());
            }
            self.tables.get_mut(name).expect("it has just been added").add(database, table);
            tenant.behind_since_ms = lowest(tenant.behind_since_ms, table.progress.behind_since_ms);
            states.push(table.state);
            if !table.state.is_healthy() && tenant.detail.is_none() {
                tenant.detail.clone_from(&table.detail);
            }
            if matches!(table.state, State::Stopped | State::Suspended | State::Paused) && self.stopped < STOPPED_TABLES
            {
                self.stopped += 1;
                tenant.stopped.push((name.clone(), table.state));
            }
        }
        let own = &status.database;
        let current_at = own.polled_ms.map(|polled| polled - own.capture_lag_ms);
        tenant.behind_since_ms =
            lowest(tenant.behind_since_ms, current_at).filter(|at| now_ms() - at > BEHIND_AFTER_MS);
        tenant.state = match &status.service_error {
            Some(_) => State::Retrying,
            None if !status.ready => State::Starting,
            None if states.iter().any(|state| !state.is_healthy()) => State::Degraded,
            None if states.iter().all(|state| *state == State::Dropped) => State::Streaming,
            None => busiest(&states),
        };
        tenant.detail = status.service_error.clone().or(tenant.detail);
        self.left_to_others.extend(status.left_to_others.keys().cloned());
        self.add_figures(own);
        self.add_tenant(database, tenant);
    }

    fn add_tenant(&mut self, database: &str, mut tenant: TenantStatus) {
        self.details += usize::from(tenant.detail.is_some());
        let detail = tenant.detail.filter(|_| self.details <= DETAILS);
        tenant.detail = detail.map(|detail| format!("{database}: {detail}").chars().take(DETAIL_CHARACTERS).collect());
        self.tenants.insert(database.to_owned(), tenant);
    }

    /// Keeps the worst of each figure, but the latest poll: one database that does not answer holds up no other.
    fn add_figures(&mut self, own: &DatabaseStatus) {
        let all = self.database.get_or_insert_with(|| DatabaseStatus { capture_stalled: false, ..own.clone() });
        (all.polled_ms, all.capture_lag_ms) =
            (all.polled_ms.max(own.polled_ms), all.capture_lag_ms.max(own.capture_lag_ms));
        all.cdc_retention_s = lowest(all.cdc_retention_s, own.cdc_retention_s);
        all.tracking_retention_s = lowest(all.tracking_retention_s, own.tracking_retention_s);
        all.log = None;
    }

    /// Writes the sums into the process's status, and returns the tables that other processes have. The publisher keeps
    /// the tables' offsets and counts of events there.
    pub fn write_to(self, status: &mut Status) -> (BTreeMap<String, TenantStatus>, BTreeSet<TableName>) {
        status.database = self.database.unwrap_or_default();
        for (name, table) in self.tables {
            table.write_to(status.tables.entry(name).or_default());
        }
        (self.tenants, self.left_to_others)
    }
}

impl Table {
    fn add(&mut self, database: &str, own: &TableStatus) {
        let sum = &mut self.sum;
        self.databases += usize::from(own.state != State::Dropped);
        if !self.states.contains(&own.state) {
            self.states.push(own.state);
        }
        let detail = || format!("{database}: {}", own.detail.as_deref().unwrap_or_default());
        if !own.state.is_healthy() {
            self.problems += 1;
            self.first_problem.get_or_insert_with(detail);
        } else if own.state.is_on_hold() {
            self.on_hold += 1;
            self.first_on_hold.get_or_insert_with(detail);
        }
        if let Some(SnapshotProgress { rows, estimate }) = own.snapshot {
            let all = sum.snapshot.get_or_insert(SnapshotProgress { rows: 0, estimate: 0 });
            (all.rows, all.estimate) = (all.rows + rows, all.estimate + estimate);
        }
        sum.rows = sum.rows.into_iter().chain(own.rows).reduce(|all, own| all + own);
        sum.rejected_rows += own.rejected_rows;
        sum.mode = sum.mode.or(own.mode);
        sum.progress.behind_since_ms = lowest(sum.progress.behind_since_ms, own.progress.behind_since_ms);
        sum.progress.moved_ms = sum.progress.moved_ms.max(own.progress.moved_ms);
        sum.progress.interval_s = own.progress.interval_s;
    }

    fn write_to(self, status: &mut TableStatus) {
        let Table { sum, databases, states, problems, first_problem, on_hold, first_on_hold } = self;
        // A table is never stopped as a whole, since it may go on in the next database.
        status.state = if problems > 0 { State::Degraded } else { busiest(&states) };
        status.detail = first_problem.map(|first| match problems - 1 {
            0 => first,
            more => format!("{first}\nIt has a problem in {more} more of the {databases} databases"),
        });
        let held =
            first_on_hold.map(|first| format!("{first}\nIt is on hold in {on_hold} of the {databases} databases"));
        status.detail = status.detail.take().or(held);
        status.position = format!("{databases} database{}", if databases == 1 { "" } else { "s" });
        (status.snapshot, status.rows, status.mode) = (sum.snapshot, sum.rows, sum.mode);
        status.rejected_rows = sum.rejected_rows;
        let progress = &mut status.progress;
        (progress.behind_since_ms, progress.interval_s) = (sum.progress.behind_since_ms, sum.progress.interval_s);
        progress.moved_ms = progress.moved_ms.max(sum.progress.moved_ms);
    }
}
