//! Evaluates polynomials at a point τ, from their values on a domain, in linear time.
//!
//! With the weights wᵢ = ωⁱ/(τ − ωⁱ), the polynomial through the values vᵢ is k·Σ vᵢ·wᵢ at τ, where
//! k = (τⁿ − 1)/n.

use std::ops::Range;

use ff::{BatchInverter, Field, PrimeField};
use proofbay_groth16::Fr;
use rayon::prelude::*;

/// How many rows' weights are computed with one batched inversion.
const CHUNK: usize = 1 << 12;

pub(crate) struct Lagrange {
    n: usize,
    tau: Fr,
}

/// Two values computed from polynomials a and b. Here a·b = r + h·(Xⁿ − 1), and D = X·d/dX.
pub(crate) struct Product {
    /// h(τ).
    pub(crate) quotient: Fr,
    /// Σ wᵢ·D(a·b)(ωⁱ). On the domain, D(a·b) is D(r) + n·h.
    pub(crate) weighted_derivative: Fr,
}

impl Lagrange {
    pub(crate) fn new(n: usize, tau: Fr) -> Self {
        Self { n, tau }
    }

    /// τʲ for each j in `exponents`.
    pub(crate) fn powers(&self, exponents: Range<usize>) -> Vec<Fr> {
        powers(Fr::ONE, self.tau, exponents)
    }

    /// wᵢ = 1/(τ·ω⁻ⁱ − 1) for each i in `rows`.
    pub(crate) fn weights(&self, rows: Range<usize>) -> Vec<Fr> {
        let omega_inverse = Fr::ROOT_OF_UNITY_INV.pow_vartime([1 << (Fr::S - self.n.ilog2())]);
        let mut scratch = powers(self.tau, omega_inverse, rows);
        let mut weights = Vec::from_iter(scratch.iter().map(|x| x - Fr::ONE));
        BatchInverter::invert_with_external_scratch(&mut weights, &mut scratch);
        weights
    }

    /// The polynomial with these coefficients, at τ.
    pub(crate) fn of_coefficients(&self, coefficient: impl Fn(usize) -> Fr + Sync) -> Fr {
        let [sum] = sums(self.n, |range| self.powers(range), |j, power| [coefficient(j) * power]);
        sum
    }

    /// The polynomial with these values, at τ.
    pub(crate) fn of_values(&self, value: impl Fn(usize) -> Fr + Sync) -> Fr {
        let [sum] = sums(self.n, |range| self.weights(range), |i, weight| [value(i) * weight]);
        sum * self.k()
    }

    /// Computes the [`Product`] of a and b. `values(i)` gives the values of a and b at ωⁱ, for i below
    /// `rows`. All their later values are zero.
    pub(crate) fn product(&self, rows: usize, values: impl Fn(usize) -> [Fr; 2] + Sync) -> Product {
        let terms = |i, w: Fr| {
            let [a, b] = values(i);
            let r = a * b * w;
            // τ/(τ − ωⁱ) is wᵢ + 1.
            [a * w, b * w, r, r * (w + Fr::ONE)]
        };
        let [a, b, r, slopes] = sums(rows, |range| self.weights(range), terms);
        let (k, n) = (self.k(), Fr::from(self.n as u64));
        let quotient = (k * a * b - r) * inverse(n);
        let derivative_of_r = (k * n + Fr::ONE) * r - k * slopes;
        Product { quotient, weighted_derivative: (derivative_of_r + n * quotient) * inverse(k) }
    }

    /// The evaluator for the point τ/g, where g² = ω. Its weights evaluate a polynomial at τ from its
    /// values on the coset g·ωⁱ.
    pub(crate) fn on_coset(&self) -> Self {
        let g_inverse = Fr::ROOT_OF_UNITY_INV.pow_vartime([1 << (Fr::S - self.n.ilog2() - 1)]);
        Self { n: self.n, tau: self.tau * g_inverse }
    }

    /// Σ wᵢ·(a·b − r)(g·ωⁱ), with the weights of [`Self::on_coset`]. It follows from `quotient`, which is
    /// h(τ), because Xⁿ − 1 is −2 on the whole coset.
    pub(crate) fn weighted_on_coset(&self, quotient: Fr) -> Fr {
        -quotient.double() * inverse(self.on_coset().k())
    }

    fn k(&self) -> Fr {
        (self.tau.pow_vartime([self.n as u64]) - Fr::ONE) * inverse(Fr::from(self.n as u64))
    }
}

fn powers(scale: Fr, ratio: Fr, exponents: Range<usize>) -> Vec<Fr> {
    let first = scale * ratio.pow_vartime([exponents.start as u64]);
    std::iter::successors(Some(first), |power| Some(power * ratio)).take(exponents.len()).collect()
}

/// The sums of `terms(i, factorᵢ)` for i below `count`.
fn sums<const N: usize>(
    count: usize,
    factors: impl Fn(Range<usize>) -> Vec<Fr> + Sync,
    terms: impl Fn(usize, Fr) -> [Fr; N] + Sync,
) -> [Fr; N] {
    let add = |x: [Fr; N], y: [Fr; N]| std::array::from_fn(|i| x[i] + y[i]);
    let chunk = |first: usize| {
        let factors = factors(first..count.min(first + CHUNK));
        (first..).zip(factors).map(|(i, factor)| terms(i, factor)).fold([Fr::ZERO; N], add)
    };
    (0..count).into_par_iter().step_by(CHUNK).map(chunk).reduce(|| [Fr::ZERO; N], add)
}

fn inverse(x: Fr) -> Fr {
    x.invert().expect("τ is not in the domain")
}
