//! The secrets of a development key, and from them the discrete logarithm of each of its points.
//!
//! The names are those of Groth's "On the Size of Pairing-based Non-interactive Arguments".

mod coset;
mod derived;
mod qap;

use std::ops::Range;

use ff::Field;
use proofbay_plugin_api::{Circuit, Matrix, Scalar, VariableSet};
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

pub use self::coset::{CosetTrapdoor, coset_logarithms};
pub(super) use self::derived::Derived;
use self::qap::{BATCH, Lagrange};
use super::SetupError;
use proofbay_groth16::Fr;
use proofbay_groth16::powers::powers;
use proofbay_lanes::convert::to_abi;

/// The secrets of a development key.
pub struct Trapdoor {
    pub(super) alpha: Fr,
    pub(super) beta: Fr,
    pub(super) gamma: Fr,
    pub(super) delta: Fr,
    tau: Fr,
    /// For each variable, its columns of A, B and C as polynomials, evaluated at τ.
    uvw: Vec<[Fr; 3]>,
}

impl Trapdoor {
    pub(super) fn draw(
        circuit: &Circuit<'_>,
        rng: &mut (impl RngCore + CryptoRng),
    ) -> Result<Self, SetupError> {
        let trapdoor = Self::draw_for_any(circuit, rng);
        let privates = trapdoor.uvw[circuit.inputs as usize..].par_iter();
        match privates.position_first(|sums| *sums == [Fr::ZERO; 3]) {
            Some(private) => Err(SetupError::Unconstrained(private)),
            None => Ok(trapdoor),
        }
    }

    /// As [`Self::draw`], but also accepts a circuit with variables that are in no row.
    fn draw_for_any(circuit: &Circuit<'_>, rng: &mut (impl RngCore + CryptoRng)) -> Self {
        // A zero, or a τ in the domain, is not checked for: its probability is below 2⁻²²⁴.
        let [alpha, beta, gamma, delta, tau] = std::array::from_fn(|_| Fr::random(&mut *rng));
        let basis = Lagrange::new(circuit.domain_size(), tau);
        let weights = |rows| basis.at(rows).into_iter().map(|weight| [weight; 3]).collect();
        let uvw = qap::column_sums(circuit, Matrix::ALL, weights);
        Self { alpha, beta, gamma, delta, tau, uvw }
    }

    /// The logarithms of the verifying key's list IC, for a circuit with `inputs` inputs.
    pub(super) fn ic(&self, inputs: usize) -> Vec<Scalar> {
        self.combined(0..inputs, self.gamma)
    }

    /// The logarithms of the points at `positions` in the H query. `l`, `a` and `b` do the same for
    /// the other queries.
    pub(super) fn h(&self, circuit: &Circuit<'_>, positions: Range<usize>) -> Vec<Scalar> {
        let vanishing = self.tau.pow_vartime([circuit.domain_size() as u64]) - Fr::ONE;
        let scale = vanishing * inverse(self.delta);
        in_batches(positions, |batch| {
            powers(scale * self.tau.pow_vartime([batch.start as u64]), self.tau)
        })
    }

    pub(super) fn l(&self, circuit: &Circuit<'_>, positions: Range<usize>) -> Vec<Scalar> {
        let inputs = circuit.inputs as usize;
        self.combined(inputs + positions.start..inputs + positions.end, self.delta)
    }

    pub(super) fn a(&self, circuit: &Circuit<'_>, positions: Range<usize>) -> Vec<Scalar> {
        members(&circuit.in_a, positions).map(|k| to_abi(self.uvw[k][0])).collect()
    }

    pub(super) fn b(&self, circuit: &Circuit<'_>, positions: Range<usize>) -> Vec<Scalar> {
        members(&circuit.in_b, positions).map(|k| to_abi(self.uvw[k][1])).collect()
    }

    fn combined(&self, variables: Range<usize>, divisor: Fr) -> Vec<Scalar> {
        let factor = inverse(divisor);
        let combine = |&[u, v, w]: &[Fr; 3]| to_abi((self.beta * u + self.alpha * v + w) * factor);
        self.uvw[variables].par_iter().map(combine).collect()
    }
}

fn inverse(secret: Fr) -> Fr {
    secret.invert().unwrap_or(Fr::ZERO)
}

/// Computes a value for each index of `range`. The range is split into batches that run in
/// parallel, and `values` computes one batch.
fn in_batches<Values: IntoIterator<Item = Fr>>(
    range: Range<usize>,
    values: impl Fn(Range<usize>) -> Values + Sync,
) -> Vec<Scalar> {
    let mut scalars = vec![Scalar::default(); range.len()];
    scalars.par_chunks_mut(BATCH).enumerate().for_each(|(batch, scalars)| {
        let first = range.start + batch * BATCH;
        let values = values(first..first + scalars.len());
        scalars.iter_mut().zip(values).for_each(|(scalar, value)| *scalar = to_abi(value));
    });
    scalars
}

/// The members of `set` whose positions are in `range`.
fn members(set: &VariableSet<'_>, range: Range<usize>) -> impl ParallelIterator<Item = usize> {
    let [first, end] = [range.start + 1, range.end]
        .map(|position| set.ranks.partition_point(|&rank| (rank as usize) < position));
    let variables = (64 * (first - 1)..64 * end).into_par_iter();
    variables.filter(move |&variable| {
        set.position(variable).is_some_and(|position| range.contains(&position))
    })
}
