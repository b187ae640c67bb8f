//! The read-only HTTP server at `status_listen`.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};

use crate::rpc::control::Readiness;
use crate::sockets::connections::Acceptor;
use crate::{Daemon, rpc};

/// The page may load nothing from elsewhere, and run no script but its own.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

type Shared = State<Arc<Daemon>>;

pub(crate) async fn serve(daemon: Arc<Daemon>, acceptor: Acceptor) -> Result<()> {
    let status = async |State(daemon): Shared| Json(daemon.state());
    let metrics = async |State(daemon): Shared| {
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], daemon.metrics.render(&daemon.state()))
    };
    let health = async |State(daemon): Shared| match daemon.state() {
        state if state.healthy => (StatusCode::OK, "ok\n"),
        state if state.stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no device can work\n"),
    };
    let ready = async |State(daemon): Shared| {
        let state = daemon.state();
        readiness(state.ready, &state.kinds)
    };
    let kind_ready = async |State(daemon): Shared, Path(name): Path<String>| {
        let Some(kind) = rpc::parse_kind(&name) else {
            return (
                StatusCode::NOT_FOUND,
                "the kinds are porep, snap, wpost and winning\n".into(),
            );
        };
        let kind = daemon.readiness(kind, &daemon.engine.status());
        readiness(kind.ready, &[kind])
    };
    let jobs = async |State(daemon): Shared| {
        let (latest, failed) =
            tokio::join!(daemon.list_jobs(false, 20), daemon.list_jobs(true, 10));
        Json(
            serde_json::json!({"format": 1, "jobs": latest.jobs, "failed": failed.jobs, "warning": latest.warning}),
        )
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
        .route("/readyz", get(ready))
        .route("/readyz/{kind}", get(kind_ready))
        .route("/jobs", get(jobs))
        .with_state(daemon.clone());
    let closed = daemon.intake.closed.clone().cancelled_owned();
    Ok(axum::serve(acceptor, routes).with_graceful_shutdown(closed).await?)
}

fn readiness(is_ready: bool, kinds: &[Readiness]) -> (StatusCode, String) {
    let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, kinds.iter().map(|kind| format!("{kind}\n")).collect())
}
