//! Access to upstream's circuits and verifiers, as the reference for proofbay's results.

use proofbay_groth16::Fr;

use crate::job::Decoded;
use crate::{Job, Request};

/// Takes one of upstream's circuits, whose type depends on the kind of proof and the sector size.
pub trait CircuitVisitor {
    /// The result of a visit.
    type Output;

    /// Consumes the circuit.
    fn visit(self, circuit: impl bellperson::Circuit<Fr> + Send) -> Self::Output;
}

/// Whether filecoin-proofs-api's verifier for this kind of proof accepts `proof` for `request`,
/// which `job` was decoded from.
///
/// That verifier reads the folder's name from `FIL_PROOFS_PARAMETER_CACHE`, once per process. It
/// cannot verify a lone partition of a V1 WindowPoSt other than the first.
pub fn upstream_verifies(request: &Request, job: &Job, proof: &[u8]) -> anyhow::Result<bool> {
    match &job.decoded {
        Decoded::PoRep(porep) => porep.upstream_verifies(request, proof),
        Decoded::Snap(snap) => snap.upstream_verifies(proof),
        Decoded::PoSt(post) => post.upstream_verifies(request, proof),
    }
}
