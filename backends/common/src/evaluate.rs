//! A matrix times a witness, on the CPU.

use proofbay_plugin_api::{Circuit, Matrix, Value, Witness};
use rayon::prelude::*;

use crate::{Field, pages};

/// The rows of one task.
const CHUNK: usize = 1 << 12;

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
    let mut product = pages::zeros(circuit.domain_size());
    let chunks = product[..circuit.rows as usize].par_chunks_mut(CHUNK).enumerate();
    chunks.for_each(|(chunk, sums)| {
        let mut instance = circuit.instance_at(chunk * CHUNK);
        for (row, sum) in (chunk * CHUNK..).zip(sums) {
            if row - instance.first_row as usize == circuit.template(instance).rows as usize {
                instance = circuit.instance_at(row);
            }
            let own_row = row - instance.first_row as usize;
            // A page that is read before it is written faults twice.
            let mut total = [0; 4];
            for term in circuit.combination(circuit.template(instance), own_row, matrix) {
                let variable = circuit.variable(instance, term.column);
                let coefficient = &circuit.coefficients[term.coefficient as usize].0;
                match witness.get(variable) {
                    _ if variable < first => {}
                    Value::Zero => {}
                    Value::One => total.add(coefficient),
                    Value::Wide(mut value) => {
                        if term.coefficient != 0 {
                            value.0.multiply(coefficient);
                        }
                        total.add(&value.0);
                    }
                }
            }
            *sum = total;
        }
    });
    product
}
