//! `tailrace source`, `sink` and `run`: runs one service or both, with status reporting, alerts and the HTTP
//! endpoints.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    alerts::Alerter,
    http, progress,
    status::{Reporter, view::View},
};
use crate::{
    config::{Needs, Pipeline},
    format::registry::Registry,
    kafka::{Cluster, journal},
    model::{Error, Kind, Result},
    service::{Run, StatusStore},
    sink::{self, AtStop},
    source,
};

/// How long every table must stay stopped before the service exits. It gives a reload that was just requested time to
/// reach the sink and restart its tables.
const ALL_STOPPED_GRACE: Duration = Duration::from_secs(10);

pub async fn serve(pipeline: Arc<Pipeline>, needs: Needs, once: bool, shutdown: CancellationToken) -> Result<()> {
    let cluster = Cluster::new(&pipeline)?;
    let run =
        |service: String| Run { once, shutdown: shutdown.clone(), status_store: Arc::new(StatusStore::new(service)) };
    let source_run = needs.source.then(|| pipeline.source().map(|_| run("source".to_owned()))).transpose()?;
    let sink_run = needs.sink.then(|| pipeline.sink().map(|sink| run(format!("sink {}", sink.name)))).transpose()?;
    let status_stores: Vec<_> = source_run.iter().chain(&sink_run).map(|run| run.status_store.clone()).collect();
    status_stores.iter().for_each(|status_store| status_store.status().is_once = once);
    let is_watched = pipeline.http.is_some() || pipeline.alerts.webhook.is_some();
    let view = is_watched.then(|| View::start(pipeline.clone(), cluster.clone(), status_stores));
    if let Some((config, view)) = pipeline.http.as_ref().zip(view.clone()) {
        http::start(config.listen, view).await?;
    }
    let mut alerter = view.and_then(Alerter::new);
    let _progress = source_run.as_ref().map(|run| progress::show(run.status_store.clone(), "snapshot"));

    let source = async {
        let Some(run) = &source_run else { return Ok(()) };
        let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
        let source = Box::pin(source::run(pipeline.clone(), cluster.clone(), run.clone()));
        run_service(&pipeline, &cluster, run, journal::with_summaries(&cluster, &registry, run, source)).await
    };
    let sink = async {
        let Some(run) = &sink_run else { return Ok(()) };
        let at_stop = if needs.source && !once { AtStop::Wait } else { AtStop::Exit };
        run_service(&pipeline, &cluster, run, sink::run(pipeline.clone(), cluster.clone(), run.clone(), at_stop)).await
    };
    let ended = CancellationToken::new();
    let services = async {
        let _ending = ended.drop_guard_ref();
        if !once {
            return tokio::join!(source, sink).into();
        }
        // The sink loads up to what the source has published, so it runs second. It runs even if some of the source's
        // tables failed, but not if the source could not start at all.
        let published = source.await;
        let never_started =
            published.is_err() && source_run.as_ref().is_some_and(|run| !run.status_store.status().ready);
        [published, if never_started { Ok(()) } else { sink.await }]
    };
    // A `--once` run is behind until it ends, so only its outcome is worth an alert.
    let alerts = OptionFuture::from(alerter.as_mut().filter(|_| !once).map(|alerter| alerter.watch(&ended)));
    let (outcomes, _) = tokio::join!(services, alerts);
    let outcome = Error::combine(outcomes.into_iter().filter_map(Result::err));
    if let Some(alerter) = alerter {
        alerter.finish(outcome.as_ref().is_err_and(|error| error.kind != Kind::Drift)).await;
    }
    outcome
}

/// Runs a service and publishes its status. If every table has stopped, the service is shut down with an error, so
/// that systemd or Kubernetes notices.
async fn run_service(
    pipeline: &Pipeline,
    cluster: &Arc<Cluster>,
    run: &Run,
    service: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut reporter = Reporter::new(pipeline, cluster.clone(), run.status_store.clone());
    let mut all_stopped = None;
    let mut watch = async || {
        let mut last_alive = Instant::now();
        loop {
            tokio::time::sleep(run.status_store.pause_between_scans(Duration::from_millis(500))).await;
            match run.status_store.all_stopped().filter(|_| !run.once && !run.shutdown.is_cancelled()) {
                None => last_alive = Instant::now(),
                Some(stops) if last_alive.elapsed() >= ALL_STOPPED_GRACE => {
                    all_stopped = Some(stops.at("every table has stopped"));
                    run.shutdown.cancel();
                }
                Some(_) => {}
            }
            reporter.report(true).await;
        }
    };
    let outcome = tokio::select! {
        outcome = Box::pin(service) => outcome,
        never = watch() => never,
    };
    if !run.once {
        // Under `run` the source and the sink share this token, so when one ends the other does too.
        run.shutdown.cancel();
    }
    let _ = tokio::time::timeout(Duration::from_secs(2), reporter.report(false)).await;
    if run.status_store.status().ready {
        info!("{}: done, {} events", run.status_store.service, run.status_store.events());
    }
    outcome.and(all_stopped.map_or(Ok(()), Err))
}
