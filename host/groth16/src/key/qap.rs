//! The QAP polynomials uᵢ, vᵢ and wᵢ of every variable, evaluated at the trapdoor τ.

use ff::{BatchInverter, Field, PrimeField};
use proofbay_plugin_api::{Circuit, Instance, Matrix};
use rayon::prelude::*;

use crate::Fr;
use crate::convert::from_abi;
use crate::powers::{powers, root_of_unity};

/// The number of rows whose Lagrange polynomials share one batch inversion.
const BATCH: usize = 4096;

/// For each variable, its column of A, B and C as a polynomial, at `tau`.
pub(super) fn evaluate(circuit: &Circuit<'_>, tau: Fr) -> Vec<[Fr; 3]> {
    let mut sums = Vec::new();
    sums.par_extend(rayon::iter::repeat_n([Fr::ZERO; 3], circuit.variables as usize));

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
    let basis = Lagrange::new(circuit.domain_size(), tau);
    let others: Vec<_> = own
        .into_par_iter()
        .with_max_len(1)
        .map(|(instance, privates)| accumulate(circuit, instance, &basis, privates))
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

/// Adds up an instance's rows: into `privates`, and into the result for its other columns.
fn accumulate(
    circuit: &Circuit<'_>,
    instance: &Instance,
    basis: &Lagrange,
    privates: &mut [[Fr; 3]],
) -> Vec<[Fr; 3]> {
    let template = circuit.template(instance);
    let mut others = vec![[Fr::ZERO; 3]; (template.imports + template.inputs) as usize];
    for first in (0..template.rows as usize).step_by(BATCH) {
        let weights = basis.at_rows(
            instance.first_row as usize + first,
            BATCH.min(template.rows as usize - first),
        );
        for (row, weight) in (first..).zip(weights) {
            for matrix in Matrix::ALL {
                for term in circuit.combination(template, row, matrix) {
                    let sums = match (term.column as usize).checked_sub(others.len()) {
                        Some(private) => &mut privates[private],
                        None => &mut others[term.column as usize],
                    };
                    sums[matrix as usize] += match term.coefficient {
                        0 => weight,
                        k => weight * from_abi(circuit.coefficients[k as usize]),
                    };
                }
            }
        }
    }
    others
}

/// The Lagrange basis of a domain at τ: Lᵢ(τ) = (τⁿ − 1)/n · ωⁱ/(τ − ωⁱ).
struct Lagrange {
    tau: Fr,
    omega: Fr,
    scale: Fr,
}

impl Lagrange {
    fn new(n: usize, tau: Fr) -> Self {
        let omega = root_of_unity(n);
        let scale =
            (tau.pow_vartime([n as u64]) - Fr::ONE) * Fr::TWO_INV.pow_vartime([n.ilog2().into()]);
        Self { tau, omega, scale }
    }

    fn at_rows(&self, first: usize, count: usize) -> Vec<Fr> {
        let mut points: Vec<_> =
            powers(self.omega.pow_vartime([first as u64]), self.omega).take(count).collect();
        let mut values: Vec<_> = points.iter().map(|point| self.tau - point).collect();
        BatchInverter::invert_with_external_scratch(&mut values, &mut points);
        let numerators = powers(self.scale * self.omega.pow_vartime([first as u64]), self.omega);
        values.iter_mut().zip(numerators).for_each(|(value, numerator)| *value *= numerator);
        values
    }
}
