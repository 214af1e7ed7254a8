//! `/metrics`, `/healthz` and `/readyz`.

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{
    model::{Error, Result},
    service::Board,
};

pub async fn start(listen: SocketAddr, boards: Arc<[Arc<Board>]>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(listen)
        .await
        .map_err(|cause| Error::process(format!("[http] cannot listen on {listen}: {cause}")))?;
    tracing::info!("listening on http://{}", listener.local_addr().unwrap_or(listen));
    let recorder = PrometheusBuilder::new().install_recorder().map_err(Error::process)?;
    crate::metrics::describe();
    let (for_health, for_readiness) = (boards.clone(), boards);
    let routes = Router::new()
        .route("/metrics", get(async move || recorder.render()))
        .route("/healthz", get(async move || verdict(for_health.iter().flat_map(|board| board.problems()).collect())))
        .route(
            "/readyz",
            get(async move || {
                let starting = for_readiness.iter().filter(|board| !board.status().ready);
                verdict(starting.map(|board| format!("{} is starting", board.service)).collect())
            }),
        );
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

fn verdict(problems: Vec<String>) -> (StatusCode, String) {
    match problems.is_empty() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}
