//! Computes a whole proof on the CPU, phase by phase. A [`Kernels`] supplies the NTTs and MSMs.

use proofbay_plugin_api::{Basis, Call, Key, Matrix, Proof, Result, Witness};

use crate::kernels::Kernels;
use crate::quotient::Quotient;
use crate::{assemble, evaluate, evaluate_from, position_in_l};

/// Proves under one key, whose points stay in the host's buffers.
pub struct Prover<'a, K> {
    key: Key<'a>,
    basis: Basis<'a>,
    quotient: Quotient,
    kernels: K,
}

impl<'a, K: Kernels> Prover<'a, K> {
    /// A prover for `key`, whose H query is in `basis`.
    pub fn new(key: Key<'a>, basis: Basis<'a>, kernels: K) -> Self {
        let quotient = Quotient::new(key.circuit.domain_size(), kernels.is_bit_reversed());
        Self { key, basis, quotient, kernels }
    }

    /// Proves one witness, on the threads of the current rayon pool.
    pub fn prove(&self, witness: &Witness<'_>, call: &Call<'_>) -> Result<Proof> {
        let Self { key: Key { circuit, points, .. }, basis, quotient, kernels } = self;
        let product = |matrix| evaluate(circuit, matrix, witness);
        let mut scalars = match basis {
            Basis::Plain => {
                let rows = call.phase("matrices", || Ok(Matrix::ALL.map(product)))?;
                call.phase("ntt", || quotient.coefficients(kernels, rows, call))?
            }
            Basis::Derived(_) => {
                let a = || evaluate_from(1, circuit, Matrix::A, witness);
                let rows = call.phase("matrices", || Ok([a(), product(Matrix::B)]))?;
                call.phase("ntt", || quotient.derived_scalars(kernels, rows, call))?
            }
            Basis::Coset => {
                let rows = call.phase("matrices", || Ok([Matrix::A, Matrix::B].map(product)))?;
                call.phase("ntt", || quotient.coset_scalars(kernels, rows, call))?
            }
        };
        // The scalars past the end of the H query are zero. Under a plain key, the quotient's
        // degree is below n − 1. A derived key has a point for each row, and only the padding rows
        // are cut.
        scalars.truncate(points.h.len());
        let h = call.phase("msm_h", || kernels.quotient_sum(scalars, call))?;

        let derived_l = basis.l_density();
        let l_position = |i| position_in_l(circuit, derived_l.as_ref(), i);
        let a_position = |i| circuit.in_a.position(i);
        let b_position = |i| circuit.in_b.position(i);
        let l =
            call.phase("msm_l", || kernels.witness_sum_g1(&points.l, l_position, witness, call))?;
        let a =
            call.phase("msm_a", || kernels.witness_sum_g1(&points.a, a_position, witness, call))?;
        let b =
            call.phase("msm_b", || kernels.witness_sum_g2(&points.b, b_position, witness, call))?;
        Ok(assemble(points, a, b, h + l))
    }
}
