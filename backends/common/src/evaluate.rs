//! A matrix times a witness, on the CPU.

use proofbay_plugin_api::{Circuit, Matrix, Value, Witness};
use rayon::prelude::*;

use crate::{Field, pages};

/// The number of rows that one parallel task evaluates.
const CHUNK: usize = 1 << 12;

/// Multiplies `matrix` by `witness`. The result has one scalar for each point of the domain, and is
/// zero past the circuit's last row.
pub fn evaluate(circuit: &Circuit<'_>, matrix: Matrix, witness: &Witness<'_>) -> Vec<[u64; 4]> {
    evaluate_from(0, circuit, matrix, witness)
}

/// As [`evaluate`], but treats the variables numbered below `first` as zero.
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
            // Sum in a local, not in `*sum`: a fresh page that is read before it is written takes
            // two page faults.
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
