//! Re-randomising a backend's proof, and verifying it with bellperson.

use bellperson::groth16::{
    PreparedVerifyingKey, VerifyingKey, prepare_verifying_key, verify_proof,
};
use blstrs::{Bls12, G2Affine};
use ff::Field;
use group::Curve;
use group::prime::PrimeCurveAffine;
use rand::rngs::OsRng;

use crate::convert::Point;
use crate::{Fr, Proof};

/// A verifying key, with the values that bellperson precomputes for verifying.
pub struct Verifier {
    pub(crate) prepared: PreparedVerifyingKey<Bls12>,
    delta: G2Affine,
    inputs: usize,
}

impl Verifier {
    /// Does the precomputation for `key`.
    pub fn new(key: &VerifyingKey<Bls12>) -> Self {
        Self { prepared: prepare_verifying_key(key), delta: key.delta_g2, inputs: key.ic.len() }
    }

    /// The number of the circuit's inputs, counting the constant 1.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// Whether `proof` holds for these inputs, which leave out the constant 1.
    pub fn verify(&self, proof: &Proof, inputs: &[Fr]) -> bool {
        verify_proof(&self.prepared, proof, inputs).unwrap_or(false)
    }

    /// A new proof of the same statement, drawn uniformly from all its valid proofs: (A/u,
    /// u·(B + v·δ), C + v·A) for fresh random u ≠ 0 and v. See Baghery, Kohlweiss, Siim and
    /// Volkhov, "Another Look at Extraction and Randomization of Groth's zk-SNARK".
    pub fn rerandomise(&self, proof: &Proof) -> Proof {
        let (u, u_inverse) = loop {
            let u = Fr::random(OsRng);
            if let Some(inverse) = u.invert().into_option() {
                break (u, inverse);
            }
        };
        let v = Fr::random(OsRng);
        let in_g1 = || ((proof.a * u_inverse).to_affine(), (proof.a * v + proof.c).to_affine());
        let in_g2 = || rayon::join(|| proof.b * u, || self.delta * (u * v));
        let ((a, c), (b, shift)) = rayon::join(in_g1, in_g2);
        Proof { a, b: (b + shift).to_affine(), c }
    }
}

/// Converts a backend's proof. Returns `None` unless its points are finite, reduced, on their
/// curves and in the right subgroups, as a verifier requires when it parses a proof.
///
/// The one exception is that C may be at infinity, which happens for r = s = 0 when a witness is
/// all zeros. Re-randomising makes C finite.
pub fn from_backend(proof: &proofbay_plugin_api::Proof) -> Option<Proof> {
    fn checked<P: Point>(point: &P) -> Option<P::Affine> {
        use group::UncompressedEncoding;
        P::Affine::from_uncompressed(&point.to_affine().to_uncompressed()).into_option()
    }
    let proof = Proof { a: checked(&proof.a)?, b: checked(&proof.b)?, c: checked(&proof.c)? };
    bool::from(!proof.a.is_identity() & !proof.b.is_identity()).then_some(proof)
}
