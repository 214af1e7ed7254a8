//! The lines that sum up each database of a pipeline with `databases`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::report::Process;
use crate::{
    model::{TableName, layout::commands_on_own_lines},
    service::{State, status::TenantStatus},
};

/// The order in which databases are listed and counted.
pub const WORST_FIRST: [State; 10] = [
    State::Stopped,
    State::Retrying,
    State::Degraded,
    State::Down,
    State::Dropped,
    State::Paused,
    State::Waiting,
    State::Starting,
    State::Snapshot,
    State::Streaming,
];

#[derive(Serialize)]
pub struct DatabaseLine {
    pub database: String,
    pub state: State,
    pub detail: Option<String>,
    pub tables: usize,
    /// `None` unless it is further behind than its polls make it.
    pub lag_seconds: Option<f64>,
    /// The tables that are stopped, or held at a schema change.
    #[serde(skip)]
    pub stopped: Vec<TableName>,
}

pub fn lines(process: &Process) -> Vec<DatabaseLine> {
    let line = |(name, tenant): (&String, &TenantStatus)| DatabaseLine {
        database: name.clone(),
        state: process.condition(tenant.state, false),
        detail: tenant.detail.as_deref().map(commands_on_own_lines),
        tables: tenant.tables,
        lag_seconds: tenant.behind_since_ms.map(|since| (process.now_ms() - since).max(0) as f64 / 1000.0),
        stopped: tenant.stopped.iter().map(|(table, _)| table.clone()).collect(),
    };
    let mut lines: Vec<DatabaseLine> = process.tenants.iter().flat_map(|it| &it.by_name).map(line).collect();
    lines.sort_by_key(|line| (rank(line.state), -line.lag_seconds.unwrap_or_default() as i64));
    lines
}

fn rank(state: State) -> Option<usize> {
    WORST_FIRST.iter().position(|listed| *listed == state)
}

/// How many databases are in each state that some are in.
pub fn counts(lines: &[DatabaseLine]) -> impl Iterator<Item = (State, usize)> {
    let mut counts = BTreeMap::new();
    lines.iter().for_each(|line| counts.entry(rank(line.state)).or_insert((line.state, 0)).1 += 1);
    counts.into_values()
}
