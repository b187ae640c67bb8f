//! A job's proof in the form that the chain accepts: the partitions' proofs concatenated, or an
//! aggregate of them.

use std::sync::Arc;

use proofbay_groth16::{AggregateError, Aggregator, PROOF_BYTES, Proof, Statement, Verifier};
use proofbay_keys::KeyError;

use crate::job::Decoded;
use crate::{Job, KeyFolder};

/// Packs and verifies a job's proofs.
pub struct Envelope<'a> {
    job: &'a Job,
    /// For a non-interactive PoRep: the SRS, and the Fiat-Shamir transcript of the aggregate.
    aggregation: Option<(Arc<Aggregator>, [u8; 32])>,
}

/// Why bytes are not a job's proof.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum ProofError {
    #[error("it has {found} bytes, and this request's proof has {expected}")]
    Length { found: usize, expected: usize },
    #[error("partition {0} does not hold three points of the curve")]
    Malformed(usize),
    #[error("partition {0} does not verify for this request under this key")]
    Partition(usize),
    #[error("the aggregate does not verify for this request under this key and SRS")]
    Aggregate,
    #[error(transparent)]
    Aggregation(#[from] AggregateError),
}

impl<'a> Envelope<'a> {
    /// Loads the SRS if `job` needs an aggregate, so that a missing SRS is reported before proving.
    /// `keys` and its clones read the SRS once, and again only after its file has changed.
    pub fn new(job: &'a Job, keys: &KeyFolder) -> Result<Self, KeyError> {
        let transcript = match &job.decoded {
            Decoded::PoRep(porep) => porep.aggregate_transcript(),
            _ => None,
        };
        let load = |transcript| Ok((keys.aggregator(job.circuit(), job.partitions())?, transcript));
        Ok(Self { job, aggregation: transcript.map(load).transpose()? })
    }

    /// The job's proof, from the verified proof of each partition.
    pub fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, ProofError> {
        let Some((aggregator, transcript)) = &self.aggregation else {
            let mut bytes = Vec::with_capacity(PROOF_BYTES * proofs.len());
            proofs
                .iter()
                .for_each(|proof| proof.write(&mut bytes).expect("writing to a Vec cannot fail"));
            return Ok(bytes);
        };
        let aggregate = aggregator.aggregate(transcript, proofs)?;
        self.verify(&aggregate, verifier).map(|()| aggregate)
    }

    /// Checks that `bytes` prove the job.
    pub fn verify(&self, bytes: &[u8], verifier: &Verifier) -> Result<(), ProofError> {
        let inputs: Vec<_> =
            (0..self.job.partitions()).map(|k| self.job.public_inputs(k)).collect();
        if let Some((aggregator, transcript)) = &self.aggregation {
            return aggregator
                .verify(verifier, transcript, &inputs, bytes)
                .then_some(())
                .ok_or(ProofError::Aggregate);
        }
        let expected = PROOF_BYTES * inputs.len();
        if bytes.len() != expected {
            return Err(ProofError::Length { found: bytes.len(), expected });
        }
        bytes.chunks(PROOF_BYTES).zip(inputs).enumerate().try_for_each(|(k, (bytes, inputs))| {
            let proof = Proof::read(bytes).map_err(|_| ProofError::Malformed(k))?;
            verifier.verify(&proof, &inputs).then_some(()).ok_or(ProofError::Partition(k))
        })
    }
}
