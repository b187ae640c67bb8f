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
/// Its methods return the discrete logarithms of the key's points. A logarithm is 0 for a variable
/// that does not occur in the matrices.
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

    /// The logarithms of the query of `matrix`, for `variables`: each variable's column as a
    /// polynomial, evaluated at τ.
    pub fn columns(&self, matrix: Matrix, variables: Range<usize>) -> Vec<Scalar> {
        self.0.uvw[variables].par_iter().map(|sums| to_abi(sums[matrix as usize])).collect()
    }

    /// β·u + α·v + w for each of `variables`. This is the logarithm of an input's point in IC, or
    /// of a private variable's point in L.
    pub fn combined(&self, variables: Range<usize>) -> Vec<Scalar> {
        self.0.combined(variables, Fr::ONE)
    }
}

/// The logarithms of the points at `positions` in the H query of a coset key with δ = 1, for a
/// domain of `n` points. `root` must have the order 2n. Logarithm k is the Lagrange polynomial of
/// `root`^(2k + 1) over all 2n powers of `root`, evaluated at `tau`.
pub fn coset_logarithms(n: usize, root: Fr, tau: Fr, positions: Range<usize>) -> Vec<Scalar> {
    let scale = (tau.pow_vartime([2 * n as u64]) - Fr::ONE) * one_over(2 * n);
    in_batches(positions, |batch| {
        let points = || powers(root.pow_vartime([2 * batch.start as u64 + 1]), root.square());
        let mut inverses = Vec::from_iter(points().take(batch.len()).map(|point| tau - point));
        inverses.iter_mut().batch_invert();
        Vec::from_iter(points().zip(inverses).map(|(point, inverse)| scale * point * inverse))
    })
}
