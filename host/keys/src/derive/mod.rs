//! Deriving a key: moving H to the Lagrange basis, and folding into L the part of the quotient that
//! is linear in the witness. "The derived key" in `docs/design.md` proves the identity, and defines
//! the symbols used here.
//!
//! The code is generic over [`Element`]: the key's points or, in the tests, their discrete
//! logarithms.

mod check;
mod coset;
mod element;
mod fold;
mod ntt;
#[cfg(test)]
mod tests;

use ff::Field;
use proofbay_plugin_api::{Circuit, Matrix, Result};
use rayon::prelude::*;

pub(super) use self::element::Arithmetic;
pub use self::element::Element;
use proofbay_groth16::powers::one_over;
use proofbay_groth16::{Fr, Progress};
use proofbay_lanes::convert::{from_abi, to_abi};

/// The steps of a derivation. Each has one NTT over the elements.
pub(super) struct Deriver<'a, E> {
    circuit: Circuit<'a>,
    elements: Arithmetic<'a, E>,
}

impl<'a, E: Element> Deriver<'a, E> {
    pub(super) fn new(circuit: Circuit<'a>, elements: Arithmetic<'a, E>) -> Self {
        Self { circuit, elements }
    }

    /// Λ = INTT(H)/n, for each row. `h` has one element for each point of the domain.
    pub(super) fn lagrange(&self, mut h: Vec<E>, progress: Progress<'_>) -> Result<Vec<E>> {
        let weight = self.one_over_n().square();
        self.elements.scale(&mut h, |_| weight)?;
        self.elements.backward(h, self.rows(), progress)
    }

    /// W = NTT(α∘Λ).
    pub(super) fn spectrum(&self, mut lagrange: Vec<E>, progress: Progress<'_>) -> Result<Vec<E>> {
        self.elements.scale(&mut lagrange, |row| self.alpha(row))?;
        lagrange.resize(self.circuit.domain_size(), E::zeroed());
        self.elements.forward(lagrange, progress)
    }

    /// U = INTT(j·W) + D(α)∘Λ, the weight of each row of Bz. To save memory, `lagrange` is called
    /// to read Λ only after W has been freed.
    pub(super) fn b_weights<Error: From<proofbay_plugin_api::Error>>(
        &self,
        mut spectrum: Vec<E>,
        lagrange: impl FnOnce() -> std::result::Result<Vec<E>, Error>,
        progress: Progress<'_>,
    ) -> std::result::Result<Vec<E>, Error> {
        let weight = self.one_over_n();
        self.elements.scale(&mut spectrum, |j| Fr::from(j as u64) * weight)?;
        let mut weights = self.elements.backward(spectrum, self.rows(), progress)?;
        let factors = self.derivative(|row| self.alpha(row));
        self.elements.butterflies(&mut weights, &mut lagrange()?, |row| from_abi(factors[row]))?;
        Ok(weights)
    }

    /// −V = −INTT(j·H)/n, the weight of each row of Cz.
    pub(super) fn c_weights(&self, mut h: Vec<E>, progress: Progress<'_>) -> Result<Vec<E>> {
        let weight = -self.one_over_n().square();
        self.elements.scale(&mut h, |j| Fr::from(j as u64) * weight)?;
        self.elements.backward(h, self.rows(), progress)
    }

    fn alpha(&self, row: usize) -> Fr {
        alpha(&self.circuit, row)
    }

    /// D(v) = NTT(j·INTT(v)), where v has `rows(i)` for each row i of the circuit, and is padded
    /// with zeros to the domain's size.
    fn derivative(&self, rows: impl Fn(usize) -> Fr + Sync) -> Vec<proofbay_plugin_api::Scalar> {
        let n = self.circuit.domain_size();
        let value = |row| to_abi(if row < self.rows() { rows(row) } else { Fr::ZERO });
        let weight = self.one_over_n();
        let scalars = Arithmetic::SCALARS;
        let derive = || {
            let mut coefficients =
                scalars.backward((0..n).into_par_iter().map(value).collect(), n, &|_, _| ())?;
            scalars.scale(&mut coefficients, |j| Fr::from(j as u64) * weight)?;
            scalars.forward(coefficients, &|_, _| ())
        };
        derive().expect("arithmetic on scalars cannot fail")
    }

    fn one_over_n(&self) -> Fr {
        one_over(self.circuit.domain_size())
    }

    fn rows(&self) -> usize {
        self.circuit.rows as usize
    }
}

/// A row's entry in A's constant column.
pub(super) fn alpha(circuit: &Circuit<'_>, row: usize) -> Fr {
    row_times(circuit, row, Matrix::A, |variable| (variable == 0).then_some(Fr::ONE))
}

/// The dot product of one row of `matrix` with a vector. `vector` gives each variable's entry, and
/// may return `None` for zero.
fn row_times(
    circuit: &Circuit<'_>,
    row: usize,
    matrix: Matrix,
    vector: impl Fn(usize) -> Option<Fr>,
) -> Fr {
    let term =
        |(variable, k): (usize, usize)| Some(vector(variable)? * from_abi(circuit.coefficients[k]));
    circuit.entries(row, matrix).filter_map(term).sum()
}

/// The discrete logarithm of the point that pads H from n − 1 points to n. The quotient's last
/// coefficient is zero, so any point would give correct proofs. With this one, no real key has a
/// point of Λ at infinity, however small its domain is.
pub(super) fn padding() -> Fr {
    Fr::from(2).pow_vartime([64])
}
