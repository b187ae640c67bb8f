//! The HTTP server at `status_listen`. Every route is read-only, except the route for circom proofs.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Daemon;
use super::access::{self, Right};
use super::circuits;
use crate::config::kind_name;
use crate::net::Role;
use crate::net::acceptor::Acceptor;
use crate::net::connections::HttpPeer;
use proofbay_client::proto::control::Readiness;

/// The Content-Security-Policy: the page may load nothing from elsewhere, and run only its own script.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

/// The timeline shows at most this many finished jobs, and as many unfinished jobs.
const TIMELINE_JOBS: usize = 12;

type Shared = State<Arc<Daemon>>;

pub(crate) async fn serve(daemon: Arc<Daemon>, acceptor: Acceptor) -> Result<()> {
    let status = async |State(daemon): Shared| Json(daemon.state());
    let metrics = async |State(daemon): Shared| {
        (
            [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
            daemon.lifecycle.metrics.render(&daemon.state()),
        )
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
        let Some(kind) = daemon.readiness_by_name(&name) else {
            let text = "the kinds are porep, snap, wpost and winning, and circom with the names of its circuits\n";
            return (StatusCode::NOT_FOUND, text.into());
        };
        readiness(kind.ready, &[kind])
    };
    let jobs = async |State(daemon): Shared| {
        let (latest, failed) =
            tokio::join!(daemon.jobs.list(false, 20), daemon.jobs.list(true, 10));
        Json(
            json!({"format": 1, "jobs": latest.jobs, "failed": failed.jobs, "warning": latest.warning}),
        )
    };
    let timeline = async |State(daemon): Shared| Json(timeline(&daemon));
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
        .route("/jobs", get(jobs))
        .route_layer(from_fn_with_state(daemon.clone(), guard))
        // The routes below have no guard. They are for load balancers and scrapers, and reveal no miner or
        // sector.
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(ready))
        .route("/readyz/{kind}", get(kind_ready))
        .with_state(daemon.clone())
        .merge(circuits::route(&daemon, Role::Status))
        .into_make_service_with_connect_info::<HttpPeer>();
    let closed = daemon.closed.clone().cancelled_owned();
    Ok(axum::serve(acceptor, routes).with_graceful_shutdown(closed).await?)
}

async fn guard(
    State(daemon): Shared,
    ConnectInfo(HttpPeer(peer)): ConnectInfo<HttpPeer>,
    request: Request,
    next: Next,
) -> Response {
    let config = daemon.lifecycle.config();
    match access::check(Right::Use, peer.caller, request.headers(), Role::Status, &config) {
        Ok(()) => next.run(request).await,
        Err(status) if status.code() == tonic::Code::Unauthenticated => {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"proofbay\"")];
            let text =
                "send the daemon's token as a bearer token, or as the password of any user\n";
            (StatusCode::UNAUTHORIZED, challenge, text).into_response()
        }
        Err(status) => (StatusCode::FORBIDDEN, format!("{}\n", status.message())).into_response(),
    }
}

fn timeline(daemon: &Daemon) -> Value {
    let mut shown = daemon.jobs.table.unfinished();
    shown.sort_by_cached_key(|job| (!job.is_running(), job.accepted));
    shown.truncate(TIMELINE_JOBS);
    shown.extend(daemon.jobs.table.latest(TIMELINE_JOBS));
    shown.sort_by_key(|job| job.accepted);

    let mut phases = daemon.timeline.by_job();
    let shown = shown.iter().map(|job| {
        let result = job.result.get();
        json!({
            "id": job.id,
            "request_id": job.label,
            "kind": kind_name(job.kind),
            "state": job.state(result),
            "error": result.map(|result| &result.error_message),
            "accepted_us": job.accepted.as_micros() as u64,
            "total_ms": result.map(|result| result.total_ms),
            "phases": phases.remove(&*job.id).unwrap_or_default(),
        })
    });
    json!({"format": 1, "now_us": proofbay_runtime::clock().as_micros() as u64, "jobs": shown.collect::<Vec<_>>()})
}

fn readiness(is_ready: bool, kinds: &[Readiness]) -> (StatusCode, String) {
    let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, kinds.iter().map(|kind| format!("{kind}\n")).collect())
}
