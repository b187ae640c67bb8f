//! A matrix times a witness, on the CPU.

use proofbay_plugin_api::{Circuit, Matrix, Value, Witness};
use rayon::prelude::*;

use crate::Field;

/// The product's entry for each point of the domain, as the words of a scalar.
pub fn evaluate(circuit: &Circuit<'_>, matrix: Matrix, witness: &Witness<'_>) -> Vec<[u64; 4]> {
    evaluate_from(0, circuit, matrix, witness)
}

/// As [`evaluate`], without the variables before `first`.
pub fn evaluate_from(
    first: usize,
    circuit: &Circuit<'_>,
    matrix: Matrix,
    witness: &Witness<'_>,
) -> Vec<[u64; 4]> {
    let mut product = vec![[0; 4]; circuit.domain_size()];
    product[..circuit.rows as usize].par_iter_mut().enumerate().for_each(|(row, sum)| {
        for (variable, k) in circuit.entries(row, matrix).filter(|&(variable, _)| variable >= first)
        {
            match witness.get(variable) {
                Value::Zero => {}
                Value::One => sum.add(&circuit.coefficients[k].0),
                Value::Wide(mut value) => {
                    if k != 0 {
                        value.0.multiply(&circuit.coefficients[k].0);
                    }
                    sum.add(&value.0);
                }
            }
        }
    });
    product
}
