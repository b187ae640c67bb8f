//! The QAP at a point: the Lagrange basis at τ, and sums over the columns of the matrices.

use std::ops::Range;

use ff::{BatchInverter, Field};
use proofbay_groth16::Fr;
use proofbay_groth16::powers::{one_over, powers, root_of_unity};
use proofbay_lanes::convert::from_abi;
use proofbay_plugin_api::{Circuit, Instance, Matrix};
use rayon::prelude::*;

/// The number of rows whose Lagrange polynomials share one batch inversion.
pub(super) const BATCH: usize = 4096;

/// For each variable, the weighted sum of its column in each of `matrices`. `weights` gets a range
/// of rows, and returns each row's weight in each matrix.
pub(super) fn column_sums<const N: usize>(
    circuit: &Circuit<'_>,
    matrices: [Matrix; N],
    weights: impl Fn(Range<usize>) -> Vec<[Fr; N]> + Sync,
) -> Vec<[Fr; N]> {
    let mut sums = Vec::new();
    sums.par_extend(rayon::iter::repeat_n([Fr::ZERO; N], circuit.variables as usize));

    // Instances run in parallel, each writing to the sums of its own private variables. Its terms
    // for imports and inputs, which instances can share, are added afterwards.
    let mut rest = &mut sums[..];
    let mut rest_start = 0;
    let mut own = Vec::new();
    for instance in circuit.instances {
        let first = instance.first_private as usize;
        let count = circuit.template(instance).privates as usize;
        let (privates, after) = rest[first - rest_start..].split_at_mut(count);
        own.push((instance, privates));
        (rest, rest_start) = (after, first + count);
    }
    let others: Vec<_> = own
        .into_par_iter()
        .with_max_len(1)
        .map(|(instance, privates)| accumulate(circuit, instance, matrices, &weights, privates))
        .collect();

    for (instance, others) in circuit.instances.iter().zip(others) {
        for (column, parts) in (0..).zip(others) {
            sums[circuit.variable(instance, column)]
                .iter_mut()
                .zip(parts)
                .for_each(|(sum, part)| *sum += part);
        }
    }
    sums
}

/// Sums the weighted terms of one instance. The sums of its private variables are added to
/// `privates`, and the sums of its imports and inputs are returned.
fn accumulate<const N: usize>(
    circuit: &Circuit<'_>,
    instance: &Instance,
    matrices: [Matrix; N],
    weights: impl Fn(Range<usize>) -> Vec<[Fr; N]>,
    privates: &mut [[Fr; N]],
) -> Vec<[Fr; N]> {
    let template = circuit.template(instance);
    let mut others = vec![[Fr::ZERO; N]; (template.imports + template.inputs) as usize];
    let start = instance.first_row as usize;
    let end = start + template.rows as usize;
    let batches = (start..end).step_by(BATCH).map(|first| weights(first..end.min(first + BATCH)));
    for (row, weights) in batches.flatten().enumerate() {
        for (which, (matrix, weight)) in matrices.into_iter().zip(weights).enumerate() {
            for term in circuit.combination(template, row, matrix) {
                let sums = match (term.column as usize).checked_sub(others.len()) {
                    Some(private) => &mut privates[private],
                    None => &mut others[term.column as usize],
                };
                sums[which] += match term.coefficient {
                    0 => weight,
                    k => weight * from_abi(circuit.coefficients[k as usize]),
                };
            }
        }
    }
    others
}

/// The Lagrange basis of a domain at τ: ℓᵢ(τ) = s·ωⁱ/(τ − ωⁱ).
pub(super) struct Lagrange {
    tau: Fr,
    omega: Fr,
    /// s = (τⁿ − 1)/n.
    pub(super) scale: Fr,
}

impl Lagrange {
    pub(super) fn new(n: usize, tau: Fr) -> Self {
        let scale = (tau.pow_vartime([n as u64]) - Fr::ONE) * one_over(n);
        Self { tau, omega: root_of_unity(n), scale }
    }

    /// ℓᵢ(τ) for each i in `rows`.
    pub(super) fn at(&self, rows: Range<usize>) -> Vec<Fr> {
        let mut points: Vec<_> = self.roots_times(Fr::ONE, &rows).collect();
        let mut values: Vec<_> = points.iter().map(|point| self.tau - point).collect();
        BatchInverter::invert_with_external_scratch(&mut values, &mut points);
        let numerators = self.roots_times(self.scale, &rows);
        values.iter_mut().zip(numerators).for_each(|(value, numerator)| *value *= numerator);
        values
    }

    /// `factor`·ωⁱ for each i in `rows`.
    pub(super) fn roots_times(
        &self,
        factor: Fr,
        rows: &Range<usize>,
    ) -> impl Iterator<Item = Fr> + use<> {
        powers(factor * self.omega.pow_vartime([rows.start as u64]), self.omega).take(rows.len())
    }
}
