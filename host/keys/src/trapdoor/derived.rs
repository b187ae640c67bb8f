//! The derived key in closed form, which needs no NTT. "The derived key" in `docs/design.md`
//! defines the symbols.
//!
//! Let s = (τⁿ − 1)/n. The logarithm of Hⱼ is n·s·τʲ/δ, and that of the point which pads H exceeds
//! this formula by some e. So Λ maps a polynomial's values to s/δ times its value at τ, plus e/n
//! times its last coefficient. Writing ℓᵢ for the Lagrange polynomial ℓᵢ(τ):
//!
//! - Λᵢ = s·ℓᵢ/δ + e·ωⁱ/n².
//! - Vᵢ, which is Λ of D(ℓᵢ), is (τⁿ − s − ℓᵢ)·ℓᵢ/δ + (n − 1)·e·ωⁱ/n².
//! - Uᵢ = αᵢ·Vᵢ + (α(τ) − αᵢ)·ℓᵢ/δ. For if α·b = r + q·(Xⁿ − 1), then D(α·b) has the values of D(r) + n·q.

use std::ops::Range;

use ff::Field;
use proofbay_groth16::Fr;
use proofbay_groth16::powers::one_over;
use proofbay_lanes::convert::{from_abi, to_abi};
use proofbay_plugin_api::{Circuit, Matrix, Scalar};
use rayon::prelude::*;

use super::qap::{self, Lagrange};
use super::{Trapdoor, in_batches, inverse};
use crate::derive::{alpha, padding};

/// The discrete logarithms of a derived key.
pub(crate) struct Derived {
    basis: Lagrange,
    one_over_delta: Fr,
    /// e/n².
    excess: Fr,
}

impl Derived {
    /// Also returns the logarithms of L′, one for each variable.
    pub(crate) fn new(trapdoor: Trapdoor, circuit: &Circuit<'_>) -> (Self, Vec<Scalar>) {
        let n = circuit.domain_size();
        let basis = Lagrange::new(n, trapdoor.tau);
        let e = padding() - from_abi(trapdoor.h(circuit, n - 1..n)[0]);
        let excess = e * one_over(n).square();
        let derived = Self { basis, one_over_delta: inverse(trapdoor.delta), excess };

        let mut l = trapdoor.combined(0..circuit.variables as usize, trapdoor.delta);
        l[..circuit.inputs as usize].fill(Scalar::default());
        let alpha_at_tau = trapdoor.uvw[0][0];
        drop(trapdoor);
        let weights = |rows| derived.weights(circuit, alpha_at_tau, rows);
        let folded = qap::column_sums(circuit, [Matrix::B, Matrix::C], weights);
        l.par_iter_mut().zip(folded).for_each(|(l, [u, v])| *l = to_abi(from_abi(*l) + u - v));
        (derived, l)
    }

    /// The logarithms of Λ for `rows`.
    pub(crate) fn lagrange(&self, rows: Range<usize>) -> Vec<Scalar> {
        let scale = self.basis.scale * self.one_over_delta;
        in_batches(rows, |rows| {
            let last = self.basis.roots_times(self.excess, &rows);
            self.basis.at(rows).into_iter().zip(last).map(|(basis, last)| scale * basis + last)
        })
    }

    /// The logarithms of U and V for `rows`.
    fn weights(&self, circuit: &Circuit<'_>, alpha_at_tau: Fr, rows: Range<usize>) -> Vec<[Fr; 2]> {
        let degree = Fr::from(circuit.domain_size() as u64 - 1);
        // τⁿ − s
        let slope = degree * self.basis.scale + Fr::ONE;
        let last = self.basis.roots_times(degree * self.excess, &rows);
        let weights = self.basis.at(rows.clone()).into_iter().zip(last).zip(rows);
        Vec::from_iter(weights.map(|((basis, last), row)| {
            let (share, alpha) = (basis * self.one_over_delta, alpha(circuit, row));
            let v = (slope - basis) * share + last;
            [alpha * v + (alpha_at_tau - alpha) * share, v]
        }))
    }
}
