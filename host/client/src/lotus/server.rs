//! The HTTP server that the miner calls. It reads a body only once the caller's token has passed.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use super::{HEARTBEAT, Warning, Worker, methods};
use crate::proto::MAX_REQUEST_BYTES;

const HEADER_LIMIT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long an upload may bring no byte.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A reply's status, and its text.
type Refusal = (StatusCode, String);

pub(super) async fn serve(worker: Arc<Worker>, listener: TcpListener, connections: TaskTracker) {
    let mut http = http1::Builder::new();
    // The miner does not send a call again that met a closing connection, so none is kept for a next call.
    http.keep_alive(false).max_buf_size(MAX_HEADER_BYTES);
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_LIMIT);
    let mut warning = Warning::default();
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let worker = worker.clone();
                let service = service_fn(move |request| reply(worker.clone(), peer, request));
                connections.spawn(http.serve_connection(TokioIo::new(stream), service));
            }
            Err(error) => {
                warning.log(format!("cannot take a connection: {error}"));
                tokio::time::sleep(HEARTBEAT).await;
            }
        }
    }
}

async fn reply(
    worker: Arc<Worker>,
    peer: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    let (status, content_type, body) = match answer(&worker, request).await {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err((status, text)) => {
            worker.last_refusal.lock().log(format!("refused {}: {text}", peer.ip()));
            (status, "text/plain; charset=utf-8", text + "\n")
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    Ok(response)
}

async fn answer(worker: &Arc<Worker>, request: Request<Incoming>) -> Result<String, Refusal> {
    let (head, body) = request.into_parts();
    if head.method != Method::POST || head.uri.path() != "/rpc/v0" {
        return Err((StatusCode::NOT_FOUND, "this worker takes only POST /rpc/v0".into()));
    }
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    check_token(worker, header(AUTHORIZATION)).await?;
    let body = read_body(body).await?;
    Ok(methods::answer(worker, header(HOST).unwrap_or_default(), &body).await.to_string())
}

async fn check_token(worker: &Worker, authorization: Option<&str>) -> Result<(), Refusal> {
    let refusal = || (StatusCode::UNAUTHORIZED, "this needs an admin token of the miner".into());
    let (_, token) = authorization
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(refusal)?;
    match worker.tokens.is_admin(&worker.miner, token.trim()).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(refusal()),
        // The cause names the miner's address, which is not for a stranger.
        Err(_) => Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "the miner cannot be asked about this token now".into(),
        )),
    }
}

/// The limit is the daemon's, since a non-interactive PoRep is far above Lotus's usual 100 MiB.
async fn read_body(mut body: Incoming) -> Result<Vec<u8>, Refusal> {
    let check_length = |length: u64| match length <= MAX_REQUEST_BYTES as u64 {
        true => Ok(()),
        false => Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is longer than the limit of {MAX_REQUEST_BYTES} bytes"),
        )),
    };
    let announced = body.size_hint().lower();
    check_length(announced)?;
    let mut bytes = Vec::with_capacity(announced as usize);
    let stalled = |_| (StatusCode::REQUEST_TIMEOUT, "the upload has stalled".into());
    while let Some(frame) =
        tokio::time::timeout(SILENCE_LIMIT, body.frame()).await.map_err(stalled)?
    {
        let broken = |error| (StatusCode::BAD_REQUEST, format!("the upload broke off: {error}"));
        let data = frame.map_err(broken)?.into_data().unwrap_or_default();
        check_length((bytes.len() + data.len()) as u64)?;
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
