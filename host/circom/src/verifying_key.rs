//! A verification key, from a `.zkey` or from snarkjs's `verification_key.json`.

use blstrs::{Bls12, G1Affine, G2Affine};
use bytemuck::Zeroable;
use group::UncompressedEncoding;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::{OutputKind, Verifier};
use proofbay_lanes::convert::Point;
use serde_json::{Value, json};

use crate::error::{Damage, FileError, FileKind, require};
use crate::json::{self, JsonPoint, ProofFile, PublicFile};

/// A verification key whose points are all in their subgroups.
#[derive(Clone, Debug, PartialEq)]
pub struct VerifyingKey(bellperson::groth16::VerifyingKey<Bls12>);

/// Why a proof is not valid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum VerifyError {
    #[error("there are {found} public signals, and the key's circuit has {expected}")]
    Count { found: usize, expected: usize },
    #[error("it does not hold for these public signals under this key")]
    Invalid,
}

impl VerifyingKey {
    /// A new `verification_key.json` overwrites only an empty file, since deployed contracts may depend on an
    /// earlier key.
    pub const OUTPUT: OutputKind = crate::setup::ONLY_EMPTY;

    pub(crate) fn new(
        alpha: G1Affine,
        [beta, gamma, delta]: [G2Affine; 3],
        ic: Vec<G1Affine>,
    ) -> Self {
        Self(bellperson::groth16::VerifyingKey {
            alpha_g1: alpha,
            beta_g2: beta,
            gamma_g2: gamma,
            delta_g2: delta,
            ic,
            // Neither verifying nor re-randomising uses these two.
            beta_g1: G1Affine::generator(),
            delta_g1: G1Affine::generator(),
        })
    }

    /// Reads a `verification_key.json`.
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let read = || {
            let json = json::parse(bytes)?;
            if json.is_array() || json.get("pi_a").is_some() {
                return Err(Damage::OtherKind("a proof, or its public signals"));
            }
            json::expect_groth16_on_bls12_381(&json)?;
            let alpha = json::field(&json, "vk_alpha_1")?;
            let g2 = |name| json::field(&json, name);
            let others = [g2("vk_beta_2")?, g2("vk_gamma_2")?, g2("vk_delta_2")?];
            let ic = json["IC"].as_array().map_or(&[][..], Vec::as_slice);
            require!(!ic.is_empty(), "it has no IC");
            if ic.len() > crate::r1cs::MAX_INPUTS {
                return Err(Damage::TooLarge);
            }
            let count = ic.len() - 1;
            require!(
                json.get("nPublic").is_none_or(|it| it == count),
                "its nPublic is not {count}, as its IC says"
            );
            let ic = ic.iter().map(|point| json::point(point, "IC")).collect::<Result<_, _>>()?;
            Ok(Self::new(alpha, others, ic))
        };
        read().map_err(|damage: Damage| damage.of(FileKind::VerifyingKey))
    }

    /// The key's JSON as snarkjs exports it, but without `vk_alphabeta_12`, which verifiers do not read.
    pub fn to_json(&self) -> Value {
        json!({
            "protocol": "groth16",
            "curve": "bls12381",
            "nPublic": self.0.ic.len() - 1,
            "vk_alpha_1": self.0.alpha_g1.to_json(),
            "vk_beta_2": self.0.beta_g2.to_json(),
            "vk_gamma_2": self.0.gamma_g2.to_json(),
            "vk_delta_2": self.0.delta_g2.to_json(),
            "IC": Vec::from_iter(self.0.ic.iter().map(JsonPoint::to_json)),
        })
    }

    /// Whether δ is still γ, as it is before a ceremony's first contribution. Anyone can then forge proofs.
    pub fn is_development(&self) -> bool {
        self.0.delta_g2 == self.0.gamma_g2
    }

    /// Checks a proof.
    pub fn verify(&self, public: &PublicFile, proof: &ProofFile) -> Result<(), VerifyError> {
        let (found, expected) = (public.0.len(), self.0.ic.len() - 1);
        if found != expected {
            return Err(VerifyError::Count { found, expected });
        }
        self.verifier().verify(&proof.0, &public.0).then_some(()).ok_or(VerifyError::Invalid)
    }

    /// A verifier for this key. Its precomputation can be reused for many proofs.
    pub fn verifier(&self) -> Verifier {
        Verifier::new(&self.0)
    }

    pub(crate) fn alpha(&self) -> G1Affine {
        self.0.alpha_g1
    }

    pub(crate) fn beta(&self) -> G2Affine {
        self.0.beta_g2
    }
}

/// The point, if it is finite and in the subgroup.
pub(crate) fn in_group<P: Point>(point: &P::Affine) -> Option<P::Affine> {
    let is_finite = bytemuck::bytes_of(&P::from_affine(point))
        != bytemuck::bytes_of(&<P as Zeroable>::zeroed());
    P::Affine::from_uncompressed(&point.to_uncompressed()).into_option().filter(|_| is_finite)
}
