//! The discrete logarithms of a development key in coset form.

use std::ops::Range;

use ff::{BatchInvert, Field};
use proofbay_groth16::Fr;
use proofbay_groth16::powers::{one_over, powers};
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::{Circuit, Matrix, Scalar};
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

use super::{Trapdoor, in_batches};

/// The secrets of a key whose γ and δ are 1, as they are before a ceremony's first contribution.
/// A logarithm is 0 where a variable is not in the matrices.
pub struct CosetTrapdoor(Trapdoor);

impl CosetTrapdoor {
    /// New secrets for `circuit`.
    pub fn draw(circuit: &Circuit<'_>, rng: &mut (impl RngCore + CryptoRng)) -> Self {
        Self(Trapdoor::draw_for_any(circuit, rng))
    }

    /// α, β and τ.
    pub fn secrets(&self) -> [Fr; 3] {
        [self.0.alpha, self.0.beta, self.0.tau]
    }

    /// The query of a matrix, for these variables.
    pub fn columns(&self, matrix: Matrix, variables: Range<usize>) -> Vec<Scalar> {
        self.0.uvw[variables].par_iter().map(|sums| to_abi(sums[matrix as usize])).collect()
    }

    /// IC for the inputs among these variables, and L for the others.
    pub fn combined(&self, variables: Range<usize>) -> Vec<Scalar> {
        self.0.combined(variables, Fr::ONE)
    }
}

/// The H of a coset key with δ = 1, for a domain of `n`. Point k belongs to `root`^(2k + 1), where
/// `root` has the order 2n. It is that point's Lagrange polynomial over all powers of `root`, at `tau`.
pub fn coset_logarithms(n: usize, root: Fr, tau: Fr, positions: Range<usize>) -> Vec<Scalar> {
    let scale = (tau.pow_vartime([2 * n as u64]) - Fr::ONE) * one_over(2 * n);
    in_batches(positions, |batch| {
        let points = || powers(root.pow_vartime([2 * batch.start as u64 + 1]), root.square());
        let mut inverses = Vec::from_iter(points().take(batch.len()).map(|point| tau - point));
        inverses.iter_mut().batch_invert();
        Vec::from_iter(points().zip(inverses).map(|(point, inverse)| scale * point * inverse))
    })
}
