//! What every proof goes through: re-randomising, verifying and, if that fails, finding the cause.

use proofbay_groth16::{CompiledCircuit, PackedWitness, Proof, Statement, Verifier, from_backend};

/// Why a backend's proof was not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// The request is at fault, although it passed its checks.
    #[error(
        "the request's data does not satisfy row {0} of the circuit; make the request again from its source"
    )]
    Unsatisfied(usize),
    /// The request is at fault: it proves something, but not what it says.
    #[error(
        "the request's data answers other challenges than its statement asks; make the request again from its source"
    )]
    OtherInputs,
    /// The witness is sound, so the backend or the key is at fault.
    #[error(
        "the proof does not verify, although its witness is sound, so the backend, its device or the key is at fault; try another backend, and check the key's digest"
    )]
    WrongProof,
}

/// Re-randomises and verifies the proof that a backend made from `witness`.
pub(crate) fn verify(
    raw: &proofbay_plugin_api::Proof,
    verifier: &Verifier,
    circuit: &CompiledCircuit,
    statement: &dyn Statement,
    partition: usize,
    witness: &PackedWitness,
) -> Result<Proof, Rejection> {
    let inputs = statement.public_inputs(partition);
    let proof = from_backend(raw).map(|proof| verifier.rerandomise(&proof));
    proof.filter(|proof| verifier.verify(proof, &inputs)).ok_or_else(|| {
        match witness.public_inputs() == inputs {
            true => circuit
                .first_violation(witness)
                .map_or(Rejection::WrongProof, Rejection::Unsatisfied),
            false => Rejection::OtherInputs,
        }
    })
}
