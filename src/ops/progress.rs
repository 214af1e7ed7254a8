//! Shows the progress of snapshots, replays and comparisons: as a bar on a terminal, and as log lines elsewhere.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use tokio::task::JoinSet;
use tracing::info;

use crate::{
    model::{TableName, layout::commands_on_own_lines},
    redaction,
    service::{StatusStore, status::SnapshotProgress},
};

const LOG_EVERY: Duration = Duration::from_secs(5);
const REDRAW_EVERY: Duration = Duration::from_millis(250);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const STYLE: &str = "{msg} {wide_bar} {human_pos}/{human_len} rows, {rate} rows/s, {eta} left";

static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes log lines to standard error, with secrets redacted and the progress bar hidden meanwhile. Each call to
/// `write` must be one whole line, or a secret could be split and escape redaction.
pub enum LogWriter {
    Text,
    Json,
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut redacted = redaction::redact(&String::from_utf8_lossy(line));
        if let LogWriter::Text = self {
            redacted = commands_on_own_lines(&redacted);
        }
        TERMINAL.suspend(|| io::stderr().write_all(redacted.as_bytes())).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows progress until the returned task set is dropped. `doing` is the label, such as "snapshot".
pub fn show(status_store: Arc<StatusStore>, doing: &'static str) -> JoinSet<()> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        // Finished tables stay counted until the last one is done, so the bar never runs backwards.
        let mut tables = BTreeMap::<TableName, SnapshotProgress>::new();
        let mut bar: Option<(ProgressBar, Instant)> = None;
        loop {
            let pause = if bar.is_some() { REDRAW_EVERY } else { status_store.pause_between_scans(IDLE_PAUSE) };
            tokio::time::sleep(pause).await;
            let reading: Vec<_> = status_store
                .status()
                .tables
                .iter()
                .filter(|(_, table)| !table.state.is_on_hold())
                .filter_map(|(name, table)| Some((name.clone(), table.snapshot?)))
                .collect();
            if reading.is_empty() {
                (bar, tables) = (None, BTreeMap::new());
                continue;
            }
            let message = match &reading[..] {
                [(table, _)] => format!("{doing} of {table}"),
                several => format!("{doing} of {} tables", several.len()),
            };
            tables.values_mut().for_each(|progress| progress.rows = progress.estimate);
            tables.extend(reading);
            let (rows, estimate) =
                tables.values().fold((0, 0), |(rows, estimate), table| (rows + table.rows, estimate + table.estimate));
            let (bar, logged) = bar.get_or_insert_with(|| (new_bar(rows), Instant::now()));
            bar.set_length(estimate);
            bar.set_position(rows);
            bar.set_message(message.clone());
            if !io::stderr().is_terminal() && logged.elapsed() >= LOG_EVERY {
                *logged = Instant::now();
                info!(
                    "{message}: {} of about {} rows, {} rows/s, {} left",
                    HumanCount(rows),
                    HumanCount(estimate),
                    HumanCount(bar.per_sec() as u64),
                    HumanDuration(bar.eta())
                );
            }
        }
    });
    task
}

fn new_bar(rows: u64) -> ProgressBar {
    let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(out, "{}", HumanCount(state.per_sec() as u64))
    };
    let style = ProgressStyle::with_template(STYLE).expect("the template is valid").with_key("rate", rate);
    let bar = TERMINAL.add(ProgressBar::no_length().with_style(style).with_position(rows));
    bar.reset_eta();
    bar
}
