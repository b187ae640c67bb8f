//! SnarkPack aggregates of proofs under one key, made and verified by bellperson.

use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, ProverSRS, VerifierSRS, aggregate_proofs,
    verify_aggregate_proof,
};
use blstrs::Bls12;
use rand::rngs::OsRng;

use crate::{Fr, Proof, Verifier};

/// SnarkPack's inner-product SRS, specialised to one number of proofs.
pub struct Aggregator {
    prover: ProverSRS<Bls12>,
    verifier: VerifierSRS<Bls12>,
}

/// bellperson could not aggregate the proofs.
#[derive(Debug, thiserror::Error)]
#[error("cannot aggregate the proofs: {0}")]
pub struct AggregateError(#[from] bellperson::SynthesisError);

impl Aggregator {
    /// Specialises `srs` to `proofs` proofs. Panics unless each list of `srs` has at least
    /// [`Self::powers_needed`] points.
    pub fn new(srs: &GenericSRS<Bls12>, proofs: usize) -> Self {
        let (prover, verifier) = srs.specialize(Self::powers_needed(proofs) / 2);
        Self { prover, verifier }
    }

    /// How many points of each of an SRS's lists an aggregate of `proofs` proofs needs.
    pub fn powers_needed(proofs: usize) -> usize {
        2 * proofs.next_power_of_two().max(2)
    }

    /// The serialised SnarkPack V2 aggregate of `proofs`. Their number is padded to a power of two
    /// by repeating the last proof.
    pub fn aggregate(
        &self,
        transcript: &[u8],
        proofs: &[Proof],
    ) -> Result<Vec<u8>, AggregateError> {
        let aggregate =
            aggregate_proofs(&self.prover, transcript, &self.pad(proofs), AggregateVersion::V2)?;
        let mut bytes = Vec::new();
        aggregate.write(&mut bytes).expect("writing to a Vec cannot fail");
        Ok(bytes)
    }

    /// Whether `aggregate` holds for the public inputs of each of its proofs.
    pub fn verify(
        &self,
        key: &Verifier,
        transcript: &[u8],
        inputs: &[Vec<Fr>],
        mut aggregate: &[u8],
    ) -> bool {
        // bellperson panics on some malformed aggregates, which are simply not valid.
        let verify = std::panic::AssertUnwindSafe(|| {
            let parsed =
                AggregateProof::read(&mut aggregate).ok().filter(|_| aggregate.is_empty())?;
            let srs = &self.verifier;
            let inputs = self.pad(inputs);
            verify_aggregate_proof(
                srs,
                &key.prepared,
                OsRng,
                &inputs,
                &parsed,
                transcript,
                AggregateVersion::V2,
            )
            .ok()
        });
        matches!(std::panic::catch_unwind(verify), Ok(Some(true)))
    }

    /// Whether `bytes` are one serialised aggregate, valid or not.
    pub(crate) fn is_aggregate(bytes: &[u8]) -> bool {
        let parse = || {
            let mut rest = bytes;
            AggregateProof::<Bls12>::read(&mut rest).is_ok() && rest.is_empty()
        };
        std::panic::catch_unwind(parse).unwrap_or(false)
    }

    fn pad<T: Clone>(&self, items: &[T]) -> Vec<T> {
        items.iter().chain(items.last().into_iter().cycle()).take(self.prover.n).cloned().collect()
    }
}
