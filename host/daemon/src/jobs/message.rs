//! Conversions between the protocol's `SubmitProofRequest` and the library's `Request`.

use proofbay_client::proto::cuzk::{self, SubmitProofRequest};
use proofbay_filecoin::{Kind, Request};
use proofbay_plugin_api::Priority;
use proofbay_prover::filecoin::usual_priority;

const _: () =
    assert!(proofbay_client::proto::MAX_REQUEST_BYTES == proofbay_filecoin::MAX_REQUEST_BYTES);

/// Converts in either direction, field by field: the two types have the same fields.
macro_rules! convert {
    ($from:ident => $to:ident) => {
        convert!($from => $to: request_id proof_kind sector_size registered_proof priority
            vanilla_proof vanilla_proofs sector_number miner_id randomness partition_index
            comm_r_old comm_r_new comm_d_new)
    };
    ($from:ident => $to:ident: $($field:ident)*) => {
        $to { $($field: $from.$field),* }
    };
}

/// Converts a request to the message that is sent to a daemon.
pub fn to_message(request: Request) -> SubmitProofRequest {
    convert!(request => SubmitProofRequest)
}

/// A request as a daemon takes it.
pub fn from_message(message: SubmitProofRequest) -> Request {
    convert!(message => Request)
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
