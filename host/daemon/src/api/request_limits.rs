//! The checks that a call must pass before its message is decoded: access rights, the limits on size, number
//! of items and upload speed, and the memory budget.
//!
//! A gRPC message begins with its length. So a request that could never fit is refused as soon as its first
//! bytes arrive, and the part of a burst that exceeds the budget is never held in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use proofbay_client::proto::circuits::CircuitRequest;
use proofbay_engine::{Failure, Reservation};
use proofbay_filecoin::{Kind, MAX_REQUEST_BYTES};
use proofbay_plugin_api::Priority;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;

use super::Daemon;
use super::access::{self, Right};
use super::message_reader::{MessageReader, PREFIX_BYTES};
use crate::config::{self, CircuitName, is_post};
use crate::jobs::{Arrival, Jobs, priority};
use crate::net::Role;
use crate::net::connections::{Caller, OpenCall, Peer};

/// The size limit for every message other than a proof request.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 1 << 16;
/// The most `vanilla_proofs` items. The largest WindowPoSt has 2,349.
const MAX_VANILLA_PROOFS: usize = 4096;
/// A request that waits for memory is written to its file in pieces of this size.
const SPOOL_PIECE_BYTES: usize = 1 << 16;

// Field numbers of `ProveRequest` and `SubmitProofRequest`.
const SUBMIT: u32 = 1;
const PROOF_KIND: u32 = 2;
const PRIORITY: u32 = 5;
const VANILLA_PROOFS: u32 = 11;
/// The field number of `CircuitRequest.circuit`.
const CIRCUIT: u32 = 1;

/// The middleware in front of every gRPC call.
pub(crate) async fn enforce(
    State(daemon): State<Arc<Daemon>>,
    request: Request,
    next: Next,
) -> Response {
    let _call = request.extensions().get::<Arc<Peer>>().cloned().map(OpenCall::new);
    let path = request.uri().path();
    let is_wrapped = path == "/cuzk.v1.ProvingEngine/Prove";
    let is_job = is_wrapped || path == "/cuzk.v1.ProvingEngine/SubmitProof";
    let is_circom_job = path == "/proofbay.circuits.v1.Circuits/Prove";
    // Only reflection takes a stream of messages, and its service limits the size of each.
    let is_stream = path.starts_with("/grpc.reflection.");

    let admitted = async {
        let config = daemon.lifecycle.config();
        let caller = access::caller(request.extensions())?;
        let right = Right::of(request.uri().path());
        let allowed = access::check(right, caller, request.headers(), Role::Grpc, &config);
        if matches!(right, Right::Control | Right::Own) {
            let method = request.uri().path().rsplit('/').next().unwrap_or_default();
            match &allowed {
                Ok(()) => tracing::info!("{caller} has called {method:.40}"),
                Err(status) => {
                    tracing::warn!("refused {method:.40} to {caller}: {}", status.message())
                }
            }
        }
        allowed?;
        if is_stream {
            return Ok(request);
        }
        let (mut parts, body) = request.into_parts();
        let mut reader = MessageReader::new(body, config.upload_timeout);
        if is_job {
            let arrival = read_job(&daemon.jobs, &mut reader, is_wrapped, caller).await?;
            parts.extensions.insert(Arc::new(Mutex::new(Some(arrival))));
        } else if is_circom_job {
            let length = reader.read_head(MAX_REQUEST_BYTES).await?;
            let circuit = leading_circuit(reader.message()).unwrap_or_default();
            let arrival = read_circom_job(&daemon, &mut reader, length, &circuit, caller).await?;
            // The message is decoded here, where the witness can stay in place. tonic would copy it.
            let message = CircuitRequest::decode(reader.take_message())
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
            parts.extensions.insert(message);
            parts.extensions.insert(Arc::new(Mutex::new(Some(arrival))));
        } else {
            reader.read_head(SMALL_MESSAGE_BYTES).await?;
            reader.read_rest(|_| ()).await?;
        }
        Ok::<_, Status>(Request::from_parts(parts, reader.bytes.into()))
    };
    match admitted.await {
        Ok(request) => next.run(request).await,
        Err(status) => status.into_http(),
    }
}

/// Takes the [`Arrival`] that [`enforce`] stored in the extensions of a call that carries a proof request.
pub(super) fn take_arrival(extensions: &tonic::Extensions) -> tonic::Result<Arrival> {
    let arrival = extensions.get::<Arc<Mutex<Option<Arrival>>>>().and_then(|it| it.lock().take());
    arrival.ok_or_else(|| Status::internal("the request has not been counted"))
}

async fn read_job(
    jobs: &Jobs,
    reader: &mut MessageReader,
    is_wrapped: bool,
    caller: Caller,
) -> tonic::Result<Arrival> {
    let length = reader.read_head(MAX_REQUEST_BYTES).await?;
    let head = Summary::of(reader.message(), is_wrapped);
    let read = async {
        let call = head.kind.map(|kind| jobs.open_call(kind.into())).transpose()?;
        let priority = head.kind.and_then(|kind| priority(kind, head.priority));
        let is_post = head.kind.is_some_and(|kind| is_post(kind.into()));
        let claim =
            Claim { bytes: length, priority: priority.unwrap_or(Priority::NORMAL), is_post };
        let reservation = read_within_budget(jobs, reader, length, claim).await?;
        let items = Summary::of(reader.message(), is_wrapped).vanilla_proofs;
        if items > MAX_VANILLA_PROOFS {
            return Err(Status::out_of_range(format!(
                "vanilla_proofs has {items} items, and the limit is {MAX_VANILLA_PROOFS}"
            )));
        }
        Ok(Arrival { reservation, call, caller })
    };
    read.await.inspect_err(|status| jobs.note_refusal(head.kind.map(Into::into), None, status))
}

/// Reads a circom input or witness of `length` bytes. For an input, the memory of its future witness is
/// reserved now, because waiting for more memory while holding some could deadlock.
pub(super) async fn read_circom_job(
    daemon: &Daemon,
    reader: &mut MessageReader,
    length: usize,
    circuit: &str,
    caller: Caller,
) -> tonic::Result<Arrival> {
    let kind = config::Kind::Circom;
    let read = async {
        let name = circuit_named(daemon, circuit)?;
        let call = daemon.jobs.open_call(kind)?;
        let witness_bytes = daemon.lifecycle.witness_bytes(name);
        let claim = Claim {
            bytes: length.max(witness_bytes),
            priority: kind.usual_priority(),
            is_post: false,
        };
        let reservation = read_within_budget(&daemon.jobs, reader, length, claim).await?;
        Ok(Arrival { reservation, call: Some(call), caller })
    };
    read.await.inspect_err(|status| daemon.jobs.note_refusal(Some(kind), None, status))
}

/// The config's circuit with this name, in any letter case.
pub(super) fn circuit_named(daemon: &Daemon, name: &str) -> tonic::Result<CircuitName> {
    let config = daemon.lifecycle.config();
    name.parse().ok().filter(|name| config.circuits.contains_key(name)).ok_or_else(|| {
        let name = String::from_iter(name.chars().take(64));
        let known = Vec::from_iter(config.circuits.keys().map(CircuitName::to_string));
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Status::not_found(format!("there is no circuit {name:?}; this daemon's config has {known}"))
    })
}

/// The circuit's name from the first bytes of a `CircuitRequest`.
fn leading_circuit(mut bytes: &[u8]) -> Option<String> {
    decode_key(&mut bytes).ok().filter(|&key| key == (CIRCUIT, WireType::LengthDelimited))?;
    let length = decode_varint(&mut bytes).ok()? as usize;
    Some(String::from_utf8_lossy(bytes.get(..length)?).into())
}

/// What a request asks of the memory budget.
struct Claim {
    bytes: usize,
    priority: Priority,
    is_post: bool,
}

/// Reads a request into memory, and returns its reservation in the budget. If the budget has no room, or a
/// PoSt takes the room during the upload, the request is spooled to a file until there is room.
async fn read_within_budget(
    jobs: &Jobs,
    reader: &mut MessageReader,
    length: usize,
    Claim { bytes: claimed, priority, is_post }: Claim,
) -> tonic::Result<Reservation> {
    let never_fits = |failure: Failure| Status::out_of_range(crate::config::explain(&failure));
    if let Some(upload) = jobs.uploads.start(claimed, priority, is_post).map_err(never_fits)? {
        let rest = reader.read_rest(|missing| upload.missing.store(missing, Ordering::Relaxed));
        upload.displaced.run_until_cancelled(rest).await.transpose()?;
        if let Some(reservation) = upload.take_reservation() {
            return Ok(reservation);
        }
    }

    let no_room = |cause| jobs.no_room(cause);
    let mut spool = jobs.spools.open(length, is_post).map_err(no_room)?;
    reader.bytes.shrink_to_fit();
    loop {
        if reader.bytes.len() >= SPOOL_PIECE_BYTES {
            spool.write(std::mem::take(&mut reader.bytes)).await.map_err(no_room)?;
        }
        if !reader.read_more().await? {
            break;
        }
    }
    let reservation =
        jobs.uploads.wait_for_room(claimed, priority, is_post).await.map_err(never_fits)?;
    let mut bytes = spool.read(PREFIX_BYTES + length).await.map_err(no_room)?;
    bytes.append(&mut reader.bytes);
    reader.bytes = bytes;
    Ok(reservation)
}

/// The fields that admission needs, scanned from a request's bytes without decoding the whole message.
/// Encoders write the short fields first, so the first bytes are enough for the kind and the priority.
#[derive(Default)]
struct Summary {
    kind: Option<Kind>,
    priority: i32,
    vanilla_proofs: usize,
}

impl Summary {
    /// `is_wrapped` is true for a `ProveRequest`, which has the `SubmitProofRequest` in its `submit` field.
    fn of(message: &[u8], is_wrapped: bool) -> Self {
        let mut summary = Self::default();
        // An error is expected here, because a partial message usually ends in the middle of a field. If the
        // message is really malformed, the decoder reports that later.
        let _ = summary.scan(message, is_wrapped);
        summary
    }

    fn scan(&mut self, mut bytes: &[u8], is_wrapped: bool) -> Result<(), DecodeError> {
        while !bytes.is_empty() {
            match (is_wrapped, decode_key(&mut bytes)?) {
                // Protobuf allows a field of a message type to occur several times, and merges the
                // occurrences.
                (true, (SUBMIT, WireType::LengthDelimited)) => {
                    let length = decode_varint(&mut bytes)? as usize;
                    let (request, rest) = bytes.split_at(length.min(bytes.len()));
                    self.scan(request, false)?;
                    bytes = rest;
                }
                (false, (PROOF_KIND, WireType::Varint)) => {
                    let number = decode_varint(&mut bytes)? as usize;
                    self.kind = Kind::ALL.get(number.wrapping_sub(1)).copied();
                }
                (false, (PRIORITY, WireType::Varint)) => {
                    self.priority = decode_varint(&mut bytes)? as i32
                }
                (_, (tag, wire_type)) => {
                    self.vanilla_proofs += usize::from(!is_wrapped && tag == VANILLA_PROOFS);
                    skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
                }
            }
        }
        Ok(())
    }
}
