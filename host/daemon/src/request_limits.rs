//! What a call must pass before its message is decoded: the token, the limits on its size, its
//! items and its pace, and the memory budget.
//!
//! A gRPC message begins with its length. So a request that would not fit is refused at its first
//! bytes, and a burst of them never reaches memory.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use proofbay_filecoin::{Kind, MAX_REQUEST_BYTES};
use proofbay_plugin_api::Priority;
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::sockets::connections::{OpenCall, Peer};
use crate::{Daemon, access, rpc, shutdown};

/// The limit on any message that is no request.
pub(crate) const SMALL_MESSAGE_BYTES: usize = 1 << 16;
/// The most `vanilla_proofs` items. The largest WindowPoSt has 2,349.
const MAX_VANILLA_PROOFS: usize = 4096;
/// A compression flag and a length.
const PREFIX_BYTES: usize = 5;
/// Enough of a request to hold its kind and priority, unless its id is very long.
const HEAD_BYTES: usize = 1024;
/// An upload must bring so much more within each `daemon.upload_timeout`.
const MIN_PROGRESS_BYTES: usize = 1 << 16;

// Field numbers of `ProveRequest` and `SubmitProofRequest`.
const SUBMIT: u32 = 1;
const PROOF_KIND: u32 = 2;
const PRIORITY: u32 = 5;
const VANILLA_PROOFS: u32 = 11;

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
    // Only reflection takes a stream of messages, and its service limits the size of each.
    let is_stream = path.starts_with("/grpc.reflection.");
    let _work = is_job.then(|| daemon.intake.all_work.token());

    let admitted = async {
        let config = daemon.config();
        access::check_token(&request, &config)?;
        if is_stream {
            return Ok(request);
        }
        let (mut parts, body) = request.into_parts();
        let mut reader = MessageReader::new(body, config.upload_timeout);
        match is_job {
            true => read_job(&daemon, &mut reader, is_wrapped, &mut parts.extensions).await?,
            false => {
                reader.read_head(SMALL_MESSAGE_BYTES).await?;
                reader.read_rest(|_| ()).await?;
            }
        }
        Ok::<_, Status>(Request::from_parts(parts, reader.bytes.into()))
    };
    let admitted = daemon.intake.uploads_ended.run_until_cancelled(admitted).await;
    match admitted.unwrap_or_else(|| Err(shutdown::stopping())) {
        Ok(request) => next.run(request).await,
        Err(status) => status.into_http(),
    }
}

/// Reads a request within the budget, and leaves its [`Upload`](crate::uploads::Upload) in `extensions`.
async fn read_job(
    daemon: &Daemon,
    reader: &mut MessageReader,
    is_wrapped: bool,
    extensions: &mut tonic::Extensions,
) -> tonic::Result<()> {
    let length = reader.read_head(MAX_REQUEST_BYTES).await?;
    let head = Summary::of(reader.message(), is_wrapped);
    let read = async {
        if head.kind == Some(Kind::WindowPoSt) {
            extensions.insert(daemon.intake.long_work.token());
        }
        head.kind.map_or(Ok(()), |kind| daemon.check_intake(kind))?;
        let priority = head.kind.and_then(|kind| rpc::priority(kind, head.priority));
        let is_post = head.kind.is_some_and(rpc::is_post);
        let upload = daemon
            .uploads
            .start(&daemon.engine, length, priority.unwrap_or(Priority::NORMAL), is_post)
            .map_err(|failure| daemon.no_room(&failure))?;

        let rest = reader.read_rest(|bytes| upload.received.store(bytes, Ordering::Relaxed));
        upload.displaced.run_until_cancelled(rest).await.ok_or_else(displaced)??;
        let items = Summary::of(reader.message(), is_wrapped).vanilla_proofs;
        if items > MAX_VANILLA_PROOFS {
            return Err(Status::out_of_range(format!(
                "vanilla_proofs has {items} items, and the limit is {MAX_VANILLA_PROOFS}"
            )));
        }
        extensions.insert(upload);
        Ok(())
    };
    read.await.inspect_err(|status| daemon.note_refusal(head.kind, None, status))
}

pub(crate) fn displaced() -> Status {
    Status::resource_exhausted("a PoSt needed the memory of this unfinished upload; send it again")
}

/// Reads the one message of a call, at no less than the minimum pace.
struct MessageReader {
    body: BodyDataStream,
    /// With the prefix.
    bytes: Vec<u8>,
    timeout: Duration,
    /// By when it must have how many bytes.
    deadline: Instant,
    goal: usize,
}

impl MessageReader {
    fn new(body: Body, timeout: Duration) -> Self {
        let body = body.into_data_stream();
        let deadline = Instant::now() + timeout;
        Self { body, bytes: Vec::new(), timeout, deadline, goal: MIN_PROGRESS_BYTES }
    }

    /// As much as has come.
    fn message(&self) -> &[u8] {
        self.bytes.get(PREFIX_BYTES..).unwrap_or_default()
    }

    /// What the prefix says, or 0 before it has come.
    fn length(&self) -> usize {
        let length = self.bytes.get(1..).and_then(<[u8]>::first_chunk);
        length.map_or(0, |&length| u32::from_be_bytes(length) as usize)
    }

    /// Reads the first bytes, and returns the message's length if that is within `limit`.
    async fn read_head(&mut self, limit: usize) -> tonic::Result<usize> {
        while self.bytes.len() < PREFIX_BYTES + self.length().min(HEAD_BYTES)
            && self.length() <= limit
        {
            if !self.read_more().await? {
                return Err(cut_short());
            }
        }
        match self.length() {
            length if length > limit => Err(Status::out_of_range(format!(
                "the message has {length} bytes, and the limit is {limit}"
            ))),
            length => Ok(length),
        }
    }

    async fn read_rest(&mut self, progress: impl Fn(usize)) -> tonic::Result<()> {
        self.bytes.reserve_exact(self.length().saturating_sub(self.message().len()));
        while self.message().len() <= self.length() {
            if !self.read_more().await? {
                progress(self.message().len());
                return if self.message().len() < self.length() {
                    Err(cut_short())
                } else {
                    Ok(())
                };
            }
            // The last byte counts only with the end of the call, which a client could withhold.
            progress(self.message().len().saturating_sub(1));
        }
        Err(Status::invalid_argument("this call takes one message, and more has come"))
    }

    /// Returns false at the end of the call.
    async fn read_more(&mut self) -> tonic::Result<bool> {
        let next = timeout_at(self.deadline, self.body.next()).await.map_err(|_| {
            Status::deadline_exceeded(format!(
                "the upload has brought less than {MIN_PROGRESS_BYTES} bytes in {:?}; send it again, or raise daemon.upload_timeout",
                self.timeout
            ))
        })?;
        let Some(bytes) = next else { return Ok(false) };
        self.bytes.extend_from_slice(&bytes.map_err(|error| Status::cancelled(error.to_string()))?);
        if self.bytes.len() >= self.goal {
            self.goal = self.bytes.len() + MIN_PROGRESS_BYTES;
            self.deadline = Instant::now() + self.timeout;
        }
        Ok(true)
    }
}

fn cut_short() -> Status {
    Status::invalid_argument("the call ended before its message did")
}

/// What a request's bytes say without being decoded. Encoders write the short fields first, so the
/// first bytes tell the kind and the priority.
#[derive(Default)]
struct Summary {
    kind: Option<Kind>,
    priority: i32,
    vanilla_proofs: usize,
}

impl Summary {
    /// `is_wrapped` is for a `ProveRequest`, whose field is the request.
    fn of(message: &[u8], is_wrapped: bool) -> Self {
        let mut summary = Self::default();
        // The first bytes end in the middle of a field. Any other error is the decoder's to tell.
        let _ = summary.scan(message, is_wrapped);
        summary
    }

    fn scan(&mut self, mut bytes: &[u8], is_wrapped: bool) -> Result<(), DecodeError> {
        while !bytes.is_empty() {
            match (is_wrapped, decode_key(&mut bytes)?) {
                // A message field can come many times, and its parts are merged.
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
