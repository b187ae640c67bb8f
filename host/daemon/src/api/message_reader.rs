//! Reads the single message of a gRPC call, and fails an upload that is too slow.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::StreamExt;
use proofbay_client::proto::MAX_REQUEST_BYTES;
use proofbay_groth16::prefer_huge_pages;
use tokio::time::{Instant, timeout_at};
use tonic::{Result, Status};

/// The prefix of every gRPC message: one byte for the compression flag, and four for the length.
pub(super) const PREFIX_BYTES: usize = 5;
/// Enough of a request to hold its kind and priority, unless its id is very long.
const HEAD_BYTES: usize = 1024;
/// An upload must deliver this many more bytes within each `daemon.upload_timeout`.
pub(super) const MIN_PROGRESS_BYTES: usize = 1 << 16;

pub(super) struct MessageReader {
    body: BodyDataStream,
    /// The bytes received so far, less any that the caller has removed. Until the caller removes some, they
    /// begin with the prefix.
    pub(super) bytes: Vec<u8>,
    /// The message's length according to the prefix, or 0 until the prefix has arrived.
    length: usize,
    /// How many bytes have been received, including the prefix.
    received: usize,
    has_ended: bool,
    timeout: Duration,
    /// By when `received` must have reached `goal`.
    deadline: Instant,
    goal: usize,
}

impl MessageReader {
    pub(super) fn new(body: Body, timeout: Duration) -> Self {
        Self {
            body: body.into_data_stream(),
            bytes: Vec::new(),
            length: 0,
            received: 0,
            has_ended: false,
            timeout,
            deadline: Instant::now() + timeout,
            goal: MIN_PROGRESS_BYTES,
        }
    }

    /// A reader for a body of `length` bytes that has no gRPC prefix, as in plain HTTP. The reader puts a
    /// dummy prefix in front, so that both sorts of body are handled alike.
    pub(super) fn of_length(body: Body, length: usize, timeout: Duration) -> Result<Self> {
        check_length(length, MAX_REQUEST_BYTES)?;
        Ok(Self {
            bytes: vec![0; PREFIX_BYTES],
            length,
            received: PREFIX_BYTES,
            ..Self::new(body, timeout)
        })
    }

    /// The part of the message that has arrived, without the prefix.
    pub(super) fn message(&self) -> &[u8] {
        self.bytes.get(PREFIX_BYTES..).unwrap_or_default()
    }

    /// Takes the whole message without copying it. An empty message with the same compression flag takes its
    /// place.
    pub(super) fn take_message(&mut self) -> Bytes {
        let empty = vec![self.bytes[0], 0, 0, 0, 0];
        Bytes::from(std::mem::replace(&mut self.bytes, empty)).split_off(PREFIX_BYTES)
    }

    /// Reads the prefix and the first [`HEAD_BYTES`] of the message, and returns the message's length. Fails
    /// if the length is above `limit`.
    pub(super) async fn read_head(&mut self, limit: usize) -> Result<usize> {
        while self.received < PREFIX_BYTES + self.length.min(HEAD_BYTES) && self.length <= limit {
            self.receive().await?;
            let length = self.bytes.get(1..).and_then(<[u8]>::first_chunk);
            self.length = length.map_or(0, |&length| u32::from_be_bytes(length) as usize);
        }
        check_length(self.length, limit).map(|()| self.length)
    }

    /// Reads the next chunk. Returns false once the message is complete and the client has ended its stream.
    pub(super) async fn read_more(&mut self) -> Result<bool> {
        if !self.has_ended && self.received <= PREFIX_BYTES + self.length {
            self.receive().await?;
        }
        match self.received > PREFIX_BYTES + self.length {
            true => Err(Status::invalid_argument("this call takes one message, and more has come")),
            false => Ok(!self.has_ended),
        }
    }

    /// Reads the rest of the message into memory. After each chunk, calls `progress` with the number of bytes
    /// still missing.
    pub(super) async fn read_rest(&mut self, progress: impl Fn(usize)) -> Result<()> {
        self.bytes.reserve_exact(self.missing());
        prefer_huge_pages(self.bytes.spare_capacity_mut());
        while self.read_more().await? {
            // The end of the stream counts as one more byte, because a client could send the whole message
            // and then never end the stream.
            progress(self.missing() + 1);
        }
        progress(0);
        Ok(())
    }

    fn missing(&self) -> usize {
        (PREFIX_BYTES + self.length).saturating_sub(self.received)
    }

    async fn receive(&mut self) -> Result<()> {
        let next = timeout_at(self.deadline, self.body.next()).await.map_err(|_| {
            Status::deadline_exceeded(format!(
                "the upload has brought less than {MIN_PROGRESS_BYTES} bytes in {:?}; send it again, or raise daemon.upload_timeout",
                self.timeout
            ))
        })?;
        let Some(bytes) = next else {
            self.has_ended = true;
            return match self.missing() {
                0 => Ok(()),
                _ => Err(Status::invalid_argument("the call ended before its message did")),
            };
        };
        let bytes = bytes.map_err(|error| Status::cancelled(error.to_string()))?;
        self.bytes.extend_from_slice(&bytes);
        self.received += bytes.len();
        if self.received >= self.goal {
            self.goal = self.received + MIN_PROGRESS_BYTES;
            self.deadline = Instant::now() + self.timeout;
        }
        Ok(())
    }
}

fn check_length(length: usize, limit: usize) -> Result<()> {
    match length > limit {
        true => Err(Status::out_of_range(format!(
            "the message has {length} bytes, and the limit is {limit}"
        ))),
        false => Ok(()),
    }
}
