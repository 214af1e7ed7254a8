//! Adds to the view of the pipeline what only the status page needs: an hour of history for its charts.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use serde::Serialize;

use crate::{
    ops::status::{
        Service,
        overview::Side,
        problems::{self, Problem},
        view::{REFRESH_EVERY, View},
    },
    service::now_ms,
};

const SAMPLES: usize = 720;

pub struct Monitor {
    pub view: Arc<View>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    samples: VecDeque<Sample>,
    /// Each process's total of events at the last sample.
    events: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize)]
struct Sample {
    ts_ms: i64,
    source: Figures,
    sink: Figures,
}

#[derive(Clone, Serialize)]
struct Figures {
    /// The lag of the table that is furthest behind.
    lag_seconds: Option<f64>,
    /// The number of events since the previous sample.
    events: u64,
}

#[derive(Serialize)]
pub struct Page {
    pipeline: String,
    version: &'static str,
    services: Vec<Service>,
    problems: Vec<Problem>,
    min_retention_seconds: u64,
    history: VecDeque<Sample>,
}

impl Monitor {
    pub fn start(view: Arc<View>) -> Arc<Monitor> {
        let monitor = Arc::new(Monitor { view, history: Mutex::default() });
        let sampling = monitor.clone();
        // Sampling has its own task, so that the history goes on while the view waits for Kafka.
        tokio::spawn(async move {
            loop {
                sampling.sample();
                tokio::time::sleep(REFRESH_EVERY).await;
            }
        });
        monitor
    }

    pub fn page(&self) -> Page {
        let (pipeline, services) = (&self.view.pipeline, self.view.services());
        Page {
            pipeline: pipeline.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            problems: problems::find(pipeline, &services),
            services,
            min_retention_seconds: pipeline.alerts.min_retention.as_secs(),
            history: self.history().samples.clone(),
        }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no panic while the history is locked")
    }

    fn sample(&self) {
        let services = self.view.services();
        let total = |service: &Service| service.tables.iter().map(|table| table.events).sum::<u64>();
        let mut history = self.history();
        let figures = |side| {
            let of_side = || services.iter().filter(move |service| service.side == side);
            let new = |service: &Service| Some(total(service).saturating_sub(*history.events.get(&service.process)?));
            let lags = of_side().flat_map(|service| &service.tables).filter_map(|table| table.lag_seconds);
            Figures { lag_seconds: lags.reduce(f64::max), events: of_side().filter_map(new).sum() }
        };
        let sample = Sample { ts_ms: now_ms(), source: figures(Side::Source), sink: figures(Side::Sink) };
        history.events = services.iter().map(|service| (service.process.clone(), total(service))).collect();
        if history.samples.len() == SAMPLES {
            history.samples.pop_front();
        }
        history.samples.push_back(sample);
    }
}
