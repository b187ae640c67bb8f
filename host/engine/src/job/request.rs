//! What the engine asks of a request, whatever its family of circuits.

use std::sync::Arc;

use proofbay_groth16::{CompiledCircuit, PackedWitness, Proof, Statement, Verifier, WitnessError};

use super::Rejection;
use crate::{BoxError, KeySource};

/// A request in the form that the engine works on. Its methods run on the engine's threads.
pub trait DecodedRequest: Send + Sync {
    /// What is to be proved.
    fn statement(&self) -> &dyn Statement;

    /// The key that the request is proved under.
    fn key(&self) -> Arc<dyn KeySource>;

    /// The memory that a partition's witness takes.
    fn witness_bytes(&self) -> Result<u64, WitnessError>;

    /// Whether the request needs files other than its key's. If so, [`Self::read_files`] and
    /// [`Self::pack`] run on threads of their own, so that slow storage delays no other job.
    fn has_files(&self) -> bool {
        false
    }

    /// Reads the request's extra files before any proof is made, so that a missing file wastes no device
    /// time.
    fn read_files(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Finds out why the proof of `witness` does not verify. Only [`Rejection::WrongProof`] counts
    /// against a device.
    fn diagnose(&self, circuit: &CompiledCircuit, witness: &PackedWitness) -> Rejection {
        circuit.first_violation(witness).map_or(Rejection::WrongProof, Rejection::Unsatisfied)
    }

    /// The job's result, from the verified proof of each partition.
    fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, BoxError>;
}
