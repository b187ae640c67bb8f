//! The read-only HTTP server at `status_listen`.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::Daemon;

/// The page may load nothing from elsewhere, and run no script but its own.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

type Shared = State<Arc<Daemon>>;

pub(crate) async fn serve(daemon: Arc<Daemon>, listener: TcpListener) -> Result<()> {
    let status = async |State(daemon): Shared| Json(daemon.state());
    let metrics = async |State(daemon): Shared| {
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], daemon.metrics.render(&daemon.state()))
    };
    let health = async |State(daemon): Shared| match daemon.state() {
        state if state.healthy => (StatusCode::OK, "ok\n"),
        state if state.stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no device can work\n"),
    };
    let timeline = async |State(daemon): Shared| Json(daemon.timeline.snapshot(&daemon.jobs));
    let file = |kind, text: &'static str| {
        get(async move || {
            ([(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY)], text)
        })
    };
    let routes = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page.js", file("text/javascript", include_str!("page/page.js")))
        .route("/page.css", file("text/css", include_str!("page/page.css")))
        .route("/timeline", get(timeline))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .with_state(daemon.clone());
    let closed = async move { *daemon.closed.wait().await };
    Ok(axum::serve(listener, routes).with_graceful_shutdown(closed).await?)
}
