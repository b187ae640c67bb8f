//! Checking a derived key against its source, by a random linear combination.
//!
//! For any weights r of the rows and s of the variables, with b = Bs and c = Cs,
//!
//! Σ rᵢ·Λᵢ + Σ sₖ·L′ₖ = Σ sₖ·Lₖ + Σ wⱼ·Hⱼ, where w = INTT(r + α∘D(b) + D(α)∘b − D(c))/n.
//!
//! Checking this equation needs no NTT over points. With random 64-bit weights, a wrong point
//! passes with probability 2⁻⁶⁴.

use ff::Field;
use proofbay_groth16::Fr;
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::{Matrix, Scalar};
use rand::Rng;
use rayon::prelude::*;

use super::{Arithmetic, Deriver, Element, row_times};

impl<E: Element> Deriver<'_, E> {
    /// Whether the derived key matches its source. The four functions read Λ, L′, L and H. They are
    /// called one at a time, so that only one of those vectors is in memory. Both L′ and L must
    /// have an element for each variable.
    pub(crate) fn check<Error: From<proofbay_plugin_api::Error>>(
        &self,
        [lagrange, derived_l, l, h]: [&dyn Fn() -> Result<Vec<E>, Error>; 4],
    ) -> Result<bool, Error> {
        let random = |count: u32| -> Vec<u64> {
            (0..count).into_par_iter().map_init(rand::thread_rng, |rng, _| rng.r#gen()).collect()
        };
        let r = random(self.circuit.rows);
        let s = random(self.circuit.variables);
        let times_s = |row, matrix| row_times(&self.circuit, row, matrix, |k| Some(Fr::from(s[k])));

        let mut t = self.derivative(|row| -times_s(row, Matrix::C));
        let mut add = |derivative: Vec<Scalar>, term: &(dyn Fn(usize, Fr) -> Fr + Sync)| {
            let rows = t.par_iter_mut().zip(derivative).enumerate().take(self.rows());
            rows.for_each(|(row, (t, value))| *t = to_abi(t.lift() + term(row, value.lift())));
        };
        add(self.derivative(|row| times_s(row, Matrix::B)), &|row, d_b| self.alpha(row) * d_b);
        add(self.derivative(|row| self.alpha(row)), &|row, d_alpha| {
            d_alpha * times_s(row, Matrix::B) + Fr::from(r[row])
        });
        let w = Arithmetic::SCALARS.backward(t, self.circuit.domain_size(), &|_, _| ())?;
        let weight = self.one_over_n().square();

        let derived = self.elements.dot(lagrange()?, |row| r[row].into())?
            + self.elements.dot(derived_l()?, |k| s[k].into())?;
        let source = self.elements.dot(l()?, |k| s[k].into())?
            + self.elements.dot(h()?, |j| w[j].lift() * weight)?;
        Ok(derived == source)
    }
}
