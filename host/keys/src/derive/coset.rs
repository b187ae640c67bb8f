//! Converts the H query of a coset key to the H query of a plain key.
//!
//! A plain key's Hⱼ stands for Xʲ·(Xⁿ − 1). On the coset γ·ωᵏ the second factor is −2, so with the coset
//! key's points Λₖ it follows that Hⱼ = −2·γʲ·NTT(Λ)ⱼ.

use ff::Field;
use proofbay_groth16::powers::{PowerTable, root_of_unity};
use proofbay_groth16::{Fr, Progress};
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::Result;
use rand::Rng;
use rayon::prelude::*;

use super::{Arithmetic, Element};

impl<E: Element> Arithmetic<'_, E> {
    /// Computes the n − 1 elements of the plain H. Returns `None` if the result fails a check by a
    /// random linear combination.
    pub(crate) fn plain_from_coset(
        &self,
        coset_h: &[E],
        progress: Progress<'_>,
    ) -> Result<Option<Vec<E>>> {
        let n = coset_h.len();
        let powers = PowerTable::new(root_of_unity(2 * n), n);
        let factor = |j| -powers.get(j).double();
        let mut h = self.forward(coset_h.into(), progress)?;
        self.scale(&mut h, factor)?;

        // The NTT's matrix is symmetric, so Σ rⱼ·Hⱼ = Σ NTT(r∘factors)ₖ·Λₖ.
        let r: Vec<u64> =
            (0..n).into_par_iter().map_init(rand::thread_rng, |rng, _| rng.r#gen()).collect();
        let weights = (0..n).into_par_iter().map(|j| to_abi(Fr::from(r[j]) * factor(j))).collect();
        let weights = Arithmetic::SCALARS.forward(weights, &|_, _| ())?;
        let is_right = self.dot(h.clone(), |j| r[j].into())?
            == self.dot(coset_h.into(), |k| weights[k].lift())?;
        h.pop();
        Ok(is_right.then_some(h))
    }
}
