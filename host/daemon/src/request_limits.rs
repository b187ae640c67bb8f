//! What a call must pass before its message is read: the token, and the memory budget.
//!
//! A gRPC message begins with its length. So a request that would not fit is refused at its first
//! bytes, and a burst of them never reaches memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use proofbay_engine::Reservation;
use proofbay_filecoin::{Kind, MAX_REQUEST_BYTES};
use proofbay_plugin_api::Priority;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::transport::server::UdsConnectInfo;

use crate::config::Config;
use crate::listen::Listener;
use crate::{Daemon, rpc};

/// The limit on any message of the proving service that is no request.
const SMALL_MESSAGE_BYTES: usize = 1 << 16;
/// A compression flag and a length.
const PREFIX_BYTES: usize = 5;
/// Enough of a request to hold its kind and priority, unless its id is very long.
const HEAD_BYTES: usize = 1024;

/// An upload that stalls for so long is ended, so that its memory is free again.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// The memory that has been reserved for a call's request, on its way to the call's handler.
#[derive(Clone)]
pub(crate) struct ReservedMemory(Arc<Mutex<Option<Reservation>>>);

impl ReservedMemory {
    pub(crate) fn take(extensions: &tonic::Extensions) -> Option<Reservation> {
        extensions.get::<Self>()?.0.lock().take()
    }
}

/// The middleware in front of every gRPC call.
pub(crate) async fn enforce(
    State(daemon): State<Arc<Daemon>>,
    request: Request,
    next: Next,
) -> Response {
    let admitted = async {
        check_token(&request, &daemon.config())?;
        match request.uri().path().strip_prefix("/cuzk.v1.ProvingEngine/").map(String::from) {
            Some(method) => reserve(&daemon, &method, request).await,
            None => Ok(request),
        }
    };
    match admitted.await {
        Ok(request) => next.run(request).await,
        Err(status) => status.into_http(),
    }
}

/// Checks the bearer token. Unix sockets are exempt, since file permissions protect them, and so
/// are health checks, for load balancers.
fn check_token(request: &Request, config: &Config) -> tonic::Result<()> {
    let is_exempt = request.extensions().get::<UdsConnectInfo>().is_some()
        || request.uri().path().starts_with("/grpc.health.");
    let Some(token) = config.token.as_ref().filter(|_| !is_exempt) else { return Ok(()) };
    let header = request
        .headers()
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, given)| given.trim());
    // Hashes of this type compare in constant time.
    match given.map(|given| {
        blake2b_simd::blake2b(given.as_bytes()) == blake2b_simd::blake2b(token.as_bytes())
    }) {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Status::unauthenticated("the bearer token is not the daemon's; check --token-file"))
        }
        None => Err(Status::unauthenticated("this daemon needs a bearer token; give --token-file")),
    }
}

async fn reserve(daemon: &Daemon, method: &str, request: Request) -> tonic::Result<Request> {
    let (mut parts, body) = request.into_parts();
    let mut rest = body.into_data_stream();
    let mut head = Vec::new();
    let length = |head: &[u8]| Some(u32::from_be_bytes(*head.get(1..)?.first_chunk()?) as usize);
    while head.len() < PREFIX_BYTES + length(&head).unwrap_or(0).min(HEAD_BYTES) {
        match rest.next().await {
            Some(bytes) => {
                head.extend(bytes.map_err(|error| Status::cancelled(error.to_string()))?)
            }
            None => return Err(Status::invalid_argument("the call ended before its message did")),
        }
    }

    let bytes = length(&head).unwrap_or(0);
    let is_job = ["Prove", "SubmitProof"].contains(&method);
    let limit = if is_job { MAX_REQUEST_BYTES } else { SMALL_MESSAGE_BYTES };
    if bytes > limit {
        return Err(Status::out_of_range(format!(
            "the message has {bytes} bytes, and the limit is {limit}"
        )));
    } else if is_job {
        let priority = priority_of(&head[PREFIX_BYTES..], method == "Prove");
        let reservation = daemon
            .engine
            .reserve(bytes as u64, priority)
            .map_err(|failure| daemon.refuse(&failure))?;
        parts.extensions.insert(ReservedMemory(Arc::new(Mutex::new(Some(reservation)))));
    }
    let rest = tokio_stream::StreamExt::timeout(rest, UPLOAD_TIMEOUT)
        .map(|part| part.map_err(axum::Error::new).flatten());
    Ok(Request::from_parts(parts, Body::from_stream(stream::iter([Ok(head.into())]).chain(rest))))
}

/// Parses the priority from the first bytes of a request. Encoders write the short fields first.
fn priority_of(mut head: &[u8], is_wrapped: bool) -> Priority {
    let mut kind = None;
    let mut asked = 0;
    let mut read = || -> Result<(), prost::DecodeError> {
        if is_wrapped {
            decode_key(&mut head).and_then(|_| decode_varint(&mut head))?;
        }
        loop {
            match decode_key(&mut head)? {
                (2, WireType::Varint) => {
                    kind = Kind::ALL.get((decode_varint(&mut head)? as usize).wrapping_sub(1))
                }
                (5, WireType::Varint) => asked = decode_varint(&mut head)? as i32,
                (tag, wire_type) => {
                    skip_field(wire_type, tag, &mut head, DecodeContext::default())?
                }
            }
        }
    };
    // Reading always ends in an error, at the end of `head`.
    let _ = read();
    kind.and_then(|&kind| rpc::priority(kind, asked)).unwrap_or(Priority::NORMAL)
}

pub(crate) fn warn_if_unprotected(listener: &Listener, config: &Config) {
    let Listener::Tcp(listener) = listener else { return };
    let Some(address) = listener.local_addr().ok().filter(|address| !address.ip().is_loopback())
    else {
        return;
    };
    let tls = config.startup.tls.as_ref();
    let authenticates = config.token.is_some() || tls.is_some_and(|tls| tls.client_ca.is_some());
    let risk = match (tls.is_some(), authenticates) {
        (true, true) => return,
        (true, false) => "takes jobs from anyone who can reach it",
        (false, true) => "is plaintext, so the network can read the token and the sectors' data",
        (false, false) => "is plaintext, and takes jobs from anyone who can reach it",
    };
    tracing::warn!("{address} {risk}; keep it on a private network, or see [access] in the manual");
}
