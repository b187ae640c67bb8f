//! SnarkPack aggregates of proofs under one key, made and verified by bellperson.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, ProverSRS, VerifierSRS, aggregate_proofs,
    setup_fake_srs, verify_aggregate_proof,
};
use blstrs::Bls12;
use group::GroupEncoding;
use rand::rngs::OsRng;
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

use crate::key::{KeyDamage, KeyError};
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
    /// The contents of a development SRS file for up to `proofs` proofs, a power of two.
    pub fn development_srs(proofs: usize, rng: &mut (impl RngCore + CryptoRng)) -> Vec<u8> {
        let mut bytes = Vec::new();
        setup_fake_srs::<Bls12, _>(rng, proofs)
            .write(&mut bytes)
            .expect("writing to a Vec cannot fail");
        bytes
    }

    /// Reads as much of an SRS file as `proofs` proofs need.
    pub fn read(path: &Path, proofs: usize) -> Result<Self, KeyError> {
        let padded = proofs.next_power_of_two().max(2);
        let read = || -> Result<_, KeyDamage> {
            let mut file = BufReader::new(File::open(path)?);
            Ok(GenericSRS::<Bls12> {
                g_alpha_powers: read_powers(&mut file, 2 * padded)?,
                g_beta_powers: read_powers(&mut file, 2 * padded)?,
                h_alpha_powers: read_powers(&mut file, 2 * padded)?,
                h_beta_powers: read_powers(&mut file, 2 * padded)?,
            })
        };
        let (prover, verifier) = read().map_err(|damage| damage.in_file(path))?.specialize(padded);
        Ok(Self { prover, verifier })
    }

    /// The serialised SnarkPack V2 aggregate of `proofs`, padded to a power of two with the last.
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

/// The first `wanted` points of a list: a big-endian `u32` count, then compressed points.
fn read_powers<P: GroupEncoding + Send>(
    file: &mut BufReader<File>,
    wanted: usize,
) -> Result<Vec<P>, KeyDamage> {
    let size = size_of::<P::Repr>();
    let mut count = [0; 4];
    file.read_exact(&mut count)?;
    let count = u32::from_be_bytes(count) as usize;
    if count < wanted {
        return Err(KeyDamage::Count { query: "SRS", found: count, expected: wanted });
    }
    let start = file.stream_position()?;
    let mut bytes = vec![0; wanted * size];
    file.read_exact(&mut bytes)?;
    file.seek(io::SeekFrom::Start(start + (count * size) as u64))?;
    let decode = |(index, bytes): (usize, &[u8])| {
        let mut encoding = P::Repr::default();
        encoding.as_mut().copy_from_slice(bytes);
        let offset = start + (index * size) as u64;
        P::from_bytes(&encoding).into_option().ok_or(KeyDamage::Point {
            query: "SRS",
            index,
            offset,
        })
    };
    bytes.par_chunks(size).enumerate().map(decode).collect()
}
