//! The text that `tailrace status` prints.

use std::{collections::HashSet, fmt::Write};

use indicatif::HumanCount;
use unicode_width::UnicodeWidthStr;

use super::{
    databases::{self, DatabaseLine},
    log_use,
    overview::{Service, Side, TableLine, span},
    problems::Problem,
};

const DATABASES_LISTED: usize = 20;

pub fn describe(services: &[Service], problems: &[Problem]) -> String {
    if services.is_empty() {
        return "No source or sink has run for this pipeline.".to_owned();
    }
    let mut text = services.iter().map(service).collect::<Vec<_>>().join("\n");
    if !problems.is_empty() {
        text += "\nNeeds attention:";
        text.extend(problems.iter().map(|problem| format!("\n  {}", problem.summary.replace('\n', " "))));
    }
    // Control characters in a table's name or a DDL statement must not reach the terminal.
    text.trim_end().replace(|c: char| c.is_control() && c != '\n', " ")
}

fn service(service: &Service) -> String {
    let running = if service.running { "running" } else { "not running" };
    let mut text = format!("{}: {running}, last heard from {} s ago\n", service.service, service.seconds_since_report);
    if let Some((pid, host)) = service.pid.zip(service.host.as_ref()).filter(|_| service.shard.count > 1) {
        let _ = writeln!(text, "  {}: process {pid} on {host}", service.shard);
    }
    let head = ["TABLE", "STATE", "LAG", "ROWS", "EVENTS", "RETENTION LEFT", "POSITION"].map(str::to_owned);
    let mut rows: Vec<Vec<String>> = [head].into_iter().chain(service.tables.iter().map(row)).map(Vec::from).collect();
    if service.side == Side::Sink {
        // A sink has no ROWS column. Counting the target's rows would resume a suspended Snowflake warehouse, which
        // costs money.
        rows.iter_mut().for_each(|row| _ = row.remove(3));
    }
    if !service.databases.is_empty() {
        text += &list_databases(&service.databases);
    }
    if !service.tables.is_empty() {
        text += &align(&rows);
    }
    if let Some(log) = &service.log {
        let _ = writeln!(
            text,
            "  Transaction log: {} used, waiting on {}",
            log_use::usage(&log.usage),
            log.usage.reuse_wait
        );
    }
    let mut seen = HashSet::new();
    let details = service.tables.iter().filter_map(|line| line.detail.as_ref());
    let is_new = |detail: &&String| !details.clone().any(|of_table| of_table.starts_with(*detail));
    let of_databases =
        service.databases.iter().take(DATABASES_LISTED).filter_map(|it| it.detail.as_ref()).filter(is_new);
    for problem in service.error.iter().chain(&service.warnings).chain(of_databases).chain(details.clone()) {
        if seen.insert(problem) {
            let _ = writeln!(text, "\n  {}", problem.replace('\n', "\n  "));
        }
    }
    text
}

fn align(rows: &[Vec<String>]) -> String {
    let widths: Vec<usize> =
        (0..rows[0].len()).map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        format!("  {}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn list_databases(lines: &[DatabaseLine]) -> String {
    let counts: Vec<String> = databases::counts(lines).map(|(state, count)| format!("{count} {state}")).collect();
    let row = |line: &DatabaseLine| {
        let lag = line.lag_seconds.map_or("-".to_owned(), span);
        vec![line.database.replace('\n', " "), line.state.to_string(), lag, line.tables.to_string()]
    };
    let head = ["DATABASE", "STATE", "BEHIND", "TABLES"].map(str::to_owned).to_vec();
    let rows: Vec<_> = [head].into_iter().chain(lines.iter().take(DATABASES_LISTED).map(row)).collect();
    let rest = lines
        .len()
        .checked_sub(DATABASES_LISTED + 1)
        .map(|more| format!("  and {} more, which --json lists\n", more + 1));
    format!("  Databases: {}\n{}{}\n", counts.join(", "), align(&rows), rest.unwrap_or_default())
}

fn row(line: &TableLine) -> [String; 7] {
    let known = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let state = match line.snapshot {
        _ if line.stalled => "stalled".to_owned(),
        _ if line.pending_ddl.is_some() => format!("{} at a schema change", line.state),
        Some(read) => {
            format!("{}, at {} of about {} rows", line.state, HumanCount(read.rows), HumanCount(read.estimate))
        }
        None => line.state.to_string(),
    };
    let retention = line.retention.as_ref().map(|retention| {
        let assumed = if retention.assumed { ", assuming the default" } else { "" };
        let by_size = if retention.max_bytes.is_some() { ", or less by retention.bytes" } else { "" };
        format!("{} ({}{assumed}{by_size})", span(retention.seconds_left as f64), retention.of)
    });
    [
        line.table.replace('\n', " "),
        state,
        known(line.lag_seconds.map(span)),
        known(line.rows.map(|rows| HumanCount(rows).to_string())),
        HumanCount(line.events).to_string(),
        known(retention),
        line.position.clone(),
    ]
}
