//! A whole proof on the CPU, phase by phase, around some [`Kernels`].

use proofbay_plugin_api::{Call, Key, Matrix, Proof, Result, VariableSet, Witness};

use crate::kernels::Kernels;
use crate::quotient::Quotient;
use crate::{assemble, evaluate, evaluate_from, position_in_l};

/// Proves under one key, whose points stay in the host's buffers.
pub struct Prover<'a, K> {
    key: Key<'a>,
    /// Set for a derived key.
    in_l: Option<VariableSet<'a>>,
    quotient: Quotient,
    kernels: K,
}

impl<'a, K: Kernels> Prover<'a, K> {
    /// A derived key comes with its `in_l`.
    pub fn new(key: Key<'a>, in_l: Option<VariableSet<'a>>, kernels: K) -> Self {
        let quotient = Quotient::new(key.circuit.domain_size(), kernels.is_bit_reversed());
        Self { key, in_l, quotient, kernels }
    }

    /// Proves one witness, on the threads of the current rayon pool.
    pub fn prove(&self, witness: &Witness<'_>, call: &Call<'_>) -> Result<Proof> {
        let Self { key: Key { circuit, points, .. }, in_l, quotient, kernels } = self;
        let product = |matrix| evaluate(circuit, matrix, witness);
        let mut scalars = if in_l.is_some() {
            let a = || evaluate_from(1, circuit, Matrix::A, witness);
            let rows = call.phase("matrices", || Ok([a(), product(Matrix::B)]))?;
            call.phase("ntt", || quotient.derived_scalars(kernels, rows, call))?
        } else {
            let rows = call.phase("matrices", || Ok(Matrix::ALL.map(product)))?;
            call.phase("ntt", || quotient.coefficients(kernels, rows, call))?
        };
        // The rest are zero: the quotient's degree is below n − 1, and a derived key has a point for each row.
        scalars.truncate(points.h.len());
        let h = call.phase("msm_h", || kernels.quotient_sum(scalars, call))?;

        let in_l = |i| position_in_l(circuit, in_l.as_ref(), i);
        let in_a = |i| circuit.in_a.position(i);
        let in_b = |i| circuit.in_b.position(i);
        let l = call.phase("msm_l", || kernels.witness_sum_g1(&points.l, in_l, witness, call))?;
        let a = call.phase("msm_a", || kernels.witness_sum_g1(&points.a, in_a, witness, call))?;
        let b = call.phase("msm_b", || kernels.witness_sum_g2(&points.b, in_b, witness, call))?;
        Ok(assemble(points, a, b, h + l))
    }
}
