//! The gRPC messages and services of `proto/`, and what they are in the library's terms.

use proofbay_filecoin::{Kind, Request};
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
