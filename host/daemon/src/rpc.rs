//! The gRPC messages and services of `proto/`, and what they are in the library's terms.

use proofbay_filecoin::{CircuitId, Kind, Request};
use proofbay_plugin_api::Priority;
use proofbay_prover::filecoin::{engine_kind, usual_priority};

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

pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A kind's name in statuses and metrics.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    engine_kind(kind).name
}

/// Parses a kind from its circuits' prefix (`wpost`), or its name in statuses or metrics.
pub(crate) fn parse_kind(name: &str) -> Option<Kind> {
    let by_circuit = format!("{name}-2k").parse().ok().map(|circuit: CircuitId| circuit.kind);
    let name = name.replace('_', "-");
    by_circuit.or(Kind::ALL.into_iter().find(|&kind| kind_name(kind).eq_ignore_ascii_case(&name)))
}

/// Whether a kind has a deadline on the chain. The others are sealing work.
pub(crate) fn is_post(kind: Kind) -> bool {
    matches!(kind, Kind::WindowPoSt | Kind::WinningPoSt)
}

/// The size of a request's vanilla proofs, which is nearly all of it.
pub(crate) fn payload_bytes(request: &Request) -> usize {
    request.vanilla_proofs.iter().chain([&request.vanilla_proof]).map(Vec::len).sum()
}

/// A request's priority, or none for a number that the protocol does not have.
pub(crate) fn priority(kind: Kind, asked: i32) -> Option<Priority> {
    Some(match cuzk::Priority::try_from(asked).ok()? {
        cuzk::Priority::Unspecified => usual_priority(kind),
        cuzk::Priority::Low => Priority::LOW,
        cuzk::Priority::Normal => Priority::NORMAL,
        cuzk::Priority::High => Priority::HIGH,
        cuzk::Priority::Critical => Priority::CRITICAL,
    })
}

/// The two types have the same fields.
macro_rules! convert {
    ($from:ty => $to:ty) => {
        convert!($from => $to: request_id proof_kind sector_size registered_proof priority
            vanilla_proof vanilla_proofs sector_number miner_id randomness partition_index
            comm_r_old comm_r_new comm_d_new);
    };
    ($from:ty => $to:ty: $($field:ident)*) => {
        impl From<$from> for $to {
            fn from(request: $from) -> Self {
                Self { $($field: request.$field),* }
            }
        }
    };
}
convert!(Request => cuzk::SubmitProofRequest);
convert!(cuzk::SubmitProofRequest => Request);

/// How the message begins of a job that a shutdown has cancelled. Clients go by it.
pub(crate) const STOPPED_MESSAGE: &str = "the daemon stopped before the job ended; send it again";
