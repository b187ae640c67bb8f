//! A matrix times a witness, on the CPU.

use ff::Field;
use proofbay_plugin_api::{Circuit, Matrix, Value, Witness};
use rayon::prelude::*;

use crate::{Fr, fr};

/// The product's entry for each point of the domain.
pub fn evaluate(circuit: &Circuit<'_>, matrix: Matrix, witness: &Witness<'_>) -> Vec<Fr> {
    let entry = |row| {
        circuit.entries(row, matrix).fold(Fr::ZERO, |sum, (variable, k)| {
            match witness.get(variable) {
                Value::Zero => sum,
                Value::One => sum + fr(circuit.coefficients[k]),
                Value::Wide(value) if k == 0 => sum + fr(value),
                Value::Wide(value) => sum + fr(value) * fr(circuit.coefficients[k]),
            }
        })
    };
    let rows = (0..circuit.domain_size()).into_par_iter();
    rows.map(|row| if row < circuit.rows as usize { entry(row) } else { Fr::ZERO }).collect()
}
