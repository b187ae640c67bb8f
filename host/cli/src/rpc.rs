//! The gRPC messages and services of `proto/`, and what they are in the library's terms.

use proofbay_filecoin::{Kind, Request};

#[allow(unreachable_pub, clippy::all, reason = "generated")]
pub(crate) mod cuzk {
    tonic::include_proto!("cuzk.v1");
}

#[allow(unreachable_pub, clippy::all, reason = "generated")]
pub(crate) mod control {
    tonic::include_proto!("proofbay.v1");
}

pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A kind's name in statuses and metrics.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    ["porep-c2", "snap-update", "window-post", "winning-post"][kind as usize]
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
