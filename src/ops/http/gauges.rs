//! Renders the Prometheus gauges. They are built afresh for each scrape, so that a finished snapshot or an earlier
//! state leaves no stale series.

use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{
    metrics::{DATABASES, *},
    ops::status::{Service, databases::WORST_FIRST, overview::Side},
};

/// Registers every table's counters at zero. Prometheus counts the first increase only if it has scraped the zero
/// before it.
pub fn start_counters(services: &[Service]) {
    for service in services {
        let counters = if service.side == Side::Source { &SOURCE_COUNTERS[..] } else { &SINK_COUNTERS[..] };
        for line in &service.tables {
            counters.iter().for_each(|counter| counter.add(&line.name, 0));
        }
    }
}

pub fn render(services: &[Service]) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    ::metrics::with_local_recorder(&recorder, || {
        BUILD.set(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        services.iter().for_each(set);
    });
    recorder.handle().render()
}

fn set(service: &Service) {
    let (side, lag, retention_left) = match service.side {
        Side::Source => (("side", "source"), SOURCE_LAG, SOURCE_RETENTION_LEFT),
        Side::Sink => (("side", "sink"), SINK_LAG, SINK_RETENTION_LEFT),
    };
    HEALTHY.set(&[side], service.problems().next().is_none().into());
    if let Some(seconds) = service.capture_lag_seconds {
        CAPTURE_LAG.set(&[], seconds);
    }
    if let Some(log) = &service.log {
        LOG_USED.set(&[], log.usage.used_bytes as f64);
        LOG_SIZE.set(&[], log.usage.size_bytes as f64);
        LOG_BLOCKED.set(&[("reason", &log.usage.reuse_wait)], log.blocked.into());
    }
    // There is no series for each database, since there may be thousands.
    for state in WORST_FIRST.into_iter().filter(|_| !service.databases.is_empty()) {
        let count = service.databases.iter().filter(|line| line.state == state).count();
        DATABASES.set(&[("state", &state.to_string())], count as f64);
    }
    for line in &service.tables {
        let table = ("table", line.table.as_str());
        let state = if line.stalled { "stalled".to_owned() } else { line.state.to_string() };
        TABLE_STATE.set(&[side, table, ("state", &state)], 1.0);
        if let Some(seconds) = line.lag_seconds {
            lag.set(&[table], seconds);
        }
        if let Some(retention) = &line.retention {
            retention_left.set(&[table], retention.seconds_left as f64);
        }
        if let Some(snapshot) = line.snapshot {
            SNAPSHOT_ROWS.set(&[table], snapshot.rows as f64);
            SNAPSHOT_ESTIMATE.set(&[table], snapshot.estimate as f64);
        }
    }
}
