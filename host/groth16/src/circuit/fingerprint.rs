//! A number that identifies a circuit's matrices, however they are divided into templates.
//!
//! The fingerprint is Σ M[row][variable]·xʳᵒʷ·yᵛᵃʳⁱᵃᵇˡᵉ·zᵐ over the matrices m = 0, 1, 2, evaluated
//! at a fixed point (x, y, z). It distinguishes circuits that differ by accident, but is not
//! resistant to deliberate collisions. Prepared keys store it, so its definition must never change.

use ff::{Field, PrimeField};
use proofbay_plugin_api::{Circuit, Instance, Matrix, Template};
use rayon::prelude::*;

use crate::convert::from_abi;
use crate::powers::{PowerTable, powers};
use crate::{CompiledCircuit, Fr};

impl CompiledCircuit {
    /// A number that identifies this circuit's matrices. It is not a cryptographic hash.
    pub fn fingerprint(&self) -> [u8; 32] {
        let circuit = self.view();
        let [x, y, z] = [3, 5, 7].map(|base| Fr::from(base).pow_vartime([u64::MAX]));
        let y_powers = PowerTable::new(y, circuit.variables as usize);
        let sums: Vec<_> = circuit
            .templates
            .par_iter()
            .with_max_len(1)
            .map(|template| template_sums(&circuit, template, [x, y, z]))
            .collect();
        let instance_sum = |instance: &Instance| {
            let (shared, own) = &sums[instance.template as usize];
            let term =
                |(column, sum): (u32, &Fr)| y_powers.get(circuit.variable(instance, column)) * sum;
            let shared: Fr = (0..).zip(shared).map(term).sum();
            let own = y.pow_vartime([instance.first_private.into()]) * own;
            (shared + own) * x.pow_vartime([instance.first_row.into()])
        };
        circuit.instances.par_iter().map(instance_sum).sum::<Fr>().to_repr()
    }
}

/// The parts of the fingerprint that all instances of a template share. The first result has the
/// sum of each import or input column, not yet multiplied by its power of y. The second is the sum
/// over all private variables, as if the template's first private variable were variable 0.
fn template_sums(circuit: &Circuit<'_>, template: &Template, [x, y, z]: [Fr; 3]) -> (Vec<Fr>, Fr) {
    let shared = (template.imports + template.inputs) as usize;
    let mut columns = vec![Fr::ZERO; shared + template.privates as usize];
    for (row, row_weight) in (0..template.rows as usize).zip(powers(Fr::ONE, x)) {
        for (matrix, weight) in Matrix::ALL.into_iter().zip(powers(row_weight, z)) {
            for term in circuit.combination(template, row, matrix) {
                let coefficient = from_abi(circuit.coefficients[term.coefficient as usize]);
                columns[term.column as usize] += weight * coefficient;
            }
        }
    }
    let own = columns.drain(shared..).rev().fold(Fr::ZERO, |sum, column| sum * y + column);
    (columns, own)
}
