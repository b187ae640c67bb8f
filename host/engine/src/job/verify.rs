//! What every proof goes through: re-randomising, verifying and, if that fails, finding the cause.

use proofbay_groth16::{CompiledCircuit, PackedWitness, Proof, Verifier, from_backend};

use super::{DecodedRequest, Rejection};

/// Re-randomises and verifies the proof that a backend made from `witness`.
pub(crate) fn verify(
    raw: &proofbay_plugin_api::Proof,
    verifier: &Verifier,
    circuit: &CompiledCircuit,
    request: &dyn DecodedRequest,
    partition: usize,
    witness: &PackedWitness,
) -> Result<Proof, Rejection> {
    let inputs = request.statement().public_inputs(partition);
    let proof = from_backend(raw).map(|proof| verifier.rerandomise(&proof));
    proof.filter(|proof| verifier.verify(proof, &inputs)).ok_or_else(|| {
        match witness.public_inputs() == inputs {
            true => request.diagnose(circuit, witness),
            false => Rejection::OtherInputs,
        }
    })
}
