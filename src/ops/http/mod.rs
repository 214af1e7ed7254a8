//! Serves `/metrics`, `/healthz`, `/readyz` and the status page. Every answer comes from memory, so no request waits
//! for Kafka or a database.

mod gauges;
mod monitor;
pub(super) mod server;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::{net::TcpListener, runtime};

use self::monitor::Monitor;
use super::status::view::View;
use crate::model::{Error, Result};

/// The page's Content Security Policy. It allows nothing from other origins and no inline script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'";

pub async fn start(listen: SocketAddr, view: Arc<View>) -> Result<()> {
    let failed = |cause| Error::process(format!("[http] cannot listen on {listen}: {cause}"));
    let listener = TcpListener::bind(listen).await.and_then(TcpListener::into_std).map_err(failed)?;
    tracing::info!("listening on http://{}", listener.local_addr().unwrap_or(listen));
    let counters = PrometheusBuilder::new().install_recorder().map_err(Error::process)?;
    crate::metrics::describe();
    let metrics = async move |State(monitor): State<Arc<Monitor>>| {
        crate::metrics::BUSY.update();
        let services = monitor.view.own();
        gauges::start_counters(&services);
        let text = counters.render() + &gauges::render(&services);
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/status.json", get(async |State(monitor): State<Arc<Monitor>>| Json(monitor.page())))
        .route("/", asset("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("page/page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page/page.js")))
        .route("/chart.js", asset("text/javascript; charset=utf-8", include_str!("page/chart.js")))
        .route("/report.js", asset("text/javascript; charset=utf-8", include_str!("page/report.js")))
        .route("/text.js", asset("text/javascript; charset=utf-8", include_str!("page/text.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("page/icon.svg")))
        .with_state(Monitor::start(view));
    // The server has its own thread and runtime, so that a flood of requests cannot starve replication's tasks.
    let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            server::serve(TcpListener::from_std(listener).expect("the listener came from tokio"), routes).await
        })
    });
    Ok(())
}

fn asset(media_type: &'static str, text: &'static str) -> MethodRouter<Arc<Monitor>> {
    get(async move || ([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)], text))
}

async fn health(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    verdict(monitor.view.own().iter().flat_map(|service| service.problems()).cloned().collect())
}

/// Only a problem of a whole service makes the process unready. A stopped table does not.
async fn readiness(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    let starting = monitor.view.status_stores.iter().filter(|status_store| !status_store.status().ready);
    let starting = starting.map(|status_store| format!("{} is starting", status_store.service));
    verdict(starting.chain(monitor.view.own().into_iter().filter_map(|service| service.error)).collect())
}

fn verdict(problems: Vec<String>) -> impl IntoResponse {
    let (status, text) = match problems.is_empty() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    };
    (status, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
}
