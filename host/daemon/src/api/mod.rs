//! What clients call: gRPC and HTTP, with the guards and limits in front of both.

mod access;
mod circuits;
mod control;
pub(crate) mod grpc;
mod health;
pub(crate) mod http;
mod message_reader;
mod proving;
mod request_limits;
mod state;

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

pub(crate) use self::access::warn_if_unprotected;
use crate::jobs::Jobs;
use crate::lifecycle::Lifecycle;
use crate::observe::timeline::Timeline;

/// The parts of a daemon whose backend has started.
pub(crate) struct Daemon {
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) timeline: Timeline,
    pub(crate) started: Instant,
    /// Cancelled when the servers should shut down gracefully, and ask their clients to disconnect.
    pub(crate) closed: CancellationToken,
}
