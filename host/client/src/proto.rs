//! The gRPC messages and services of `proto/`.

use std::fmt;

/// cuzk's protocol.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod cuzk {
    tonic::include_proto!("cuzk.v1");
}

/// proofbay's own calls.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod control {
    tonic::include_proto!("proofbay.v1");
}

/// The calls for circom circuits.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod circuits {
    tonic::include_proto!("proofbay.circuits.v1");
}

/// The encoded descriptors of all three protocols, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest request that a daemon accepts.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;

/// The start of the error message of a job that was cancelled because the daemon stopped. Clients send such
/// a job again.
pub const STOPPED_MESSAGE: &str = "the daemon stopped before the job ended; send it again";

/// A line of `/readyz`, and of `proofbay status`.
impl fmt::Display for control::Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, served, ready, reason, untried } = self;
        match (ready, served) {
            (true, _) if *untried => write!(f, "{kind}: untried: {reason}"),
            (true, _) if reason.is_empty() => write!(f, "{kind}: ready"),
            (true, _) => write!(f, "{kind}: ready, but {reason}"),
            (false, true) => write!(f, "{kind}: not ready: {reason}"),
            (false, false) => write!(f, "{kind}: not served: {reason}"),
        }
    }
}
