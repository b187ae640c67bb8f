//! Compiled circuits: recording them from bellperson circuits, linking them, and caching them on
//! disk.

mod builder;
mod cache;
mod fingerprint;
mod matrices;
mod recorder;
#[cfg(test)]
mod tests;
pub(crate) mod validate;

use std::io;
use std::sync::Arc;

use proofbay_plugin_api::{Circuit, Matrix, VariableSet};
use rayon::prelude::*;

pub use self::builder::CircuitBuilder;
pub use self::cache::cache_folder;
pub use self::matrices::{Matrices, Variable};
use crate::convert::from_abi;
use crate::witness::value;
use crate::{Fr, PackedWitness, SharedBuffer};

/// The ABI's limit on rows and on variables.
pub(crate) const SIZE_LIMIT: usize = 1 << 30;

/// A circuit's R1CS matrices, in shared memory and in the ABI's form: templates of sparse rows, and
/// instances that place them.
///
/// Clones share that memory.
#[derive(Clone)]
pub struct CompiledCircuit(Arc<SharedBuffer>);

/// Why a circuit could not be compiled.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// The circuit's `synthesize` failed, or used a variable that it did not allocate.
    #[error("the circuit cannot be synthesised: {0}")]
    Synthesis(#[from] bellperson::SynthesisError),
    /// A row of [`Matrices`] uses a variable that the circuit does not have.
    #[error(
        "row {row} of matrix {matrix:?} uses {variable}, but the circuit has {inputs} inputs and {privates} private variables, each counted from 0"
    )]
    #[allow(missing_docs, reason = "the message says what the fields mean")]
    OutOfRange { row: usize, matrix: Matrix, variable: Variable, inputs: usize, privates: usize },
    /// Another library's circuit gave no matrices. The text says why.
    #[error("the circuit cannot be synthesised: {0}")]
    Refused(String),
    /// The circuit exceeds the ABI's limits.
    #[error("the circuit has more than 2^30 rows or variables, or 2^32 distinct terms")]
    TooLarge,
    /// The circuit's shared memory could not be allocated.
    #[error("cannot get memory for the circuit: {0}")]
    Memory(#[from] io::Error),
}

impl CompiledCircuit {
    /// Compiles any bellperson circuit, to one template. A constraint on a variable that the
    /// circuit never allocates is a [`CompileError::Synthesis`] that names the row and the matrix.
    pub fn compile(circuit: impl bellperson::Circuit<Fr>) -> Result<Self, CompileError> {
        CircuitBuilder::record(circuit, |_| false)?.link()
    }

    /// The circuit in a buffer. Fails unless every index in it is in range.
    pub fn from_buffer(buffer: SharedBuffer) -> io::Result<Self> {
        let circuit = Self(Arc::new(buffer));
        circuit
            .validate()
            .map_err(|problem| io::Error::new(io::ErrorKind::InvalidData, problem))?;
        Ok(circuit)
    }

    /// As [`Self::from_buffer`], but skips the validation, which reads the whole buffer.
    ///
    /// # Safety
    ///
    /// `buffer` must hold the bytes of a [`CompiledCircuit::buffer`], because backends read a
    /// circuit without bounds checks.
    pub unsafe fn from_buffer_unchecked(buffer: SharedBuffer) -> Self {
        Self(Arc::new(buffer))
    }

    /// The shared memory that holds the circuit.
    pub fn buffer(&self) -> &SharedBuffer {
        &self.0
    }

    /// The circuit in the form that is passed to a backend.
    pub fn view(&self) -> Circuit<'_> {
        // The sections are in the order in which `CircuitBuilder::write` stores them.
        let buffer = &self.0;
        let set = |first| VariableSet {
            words: buffer.section(first).into(),
            ranks: buffer.section(first + 1).into(),
        };
        let [rows, inputs, variables] = buffer.section::<[u32; 3]>(0)[0];
        Circuit {
            rows,
            inputs,
            variables,
            templates: buffer.section(1).into(),
            instances: buffer.section(2).into(),
            imports: buffer.section(3).into(),
            offsets: buffer.section(4).into(),
            terms: buffer.section(5).into(),
            coefficients: buffer.section(6).into(),
            in_a: set(7),
            in_b: set(9),
        }
    }

    /// The entries of one row of one matrix, as variables and coefficients.
    pub fn row(&self, row: usize, matrix: Matrix) -> Vec<(usize, Fr)> {
        let circuit = self.view();
        circuit
            .entries(row, matrix)
            .map(|(variable, k)| (variable, from_abi(circuit.coefficients[k])))
            .collect()
    }

    /// Whether `witness` has as many inputs and variables as the circuit.
    pub fn fits(&self, witness: &PackedWitness) -> bool {
        let Circuit { inputs, variables, .. } = self.view();
        (witness.inputs(), witness.variables()) == (inputs as usize, variables as usize)
    }

    /// The first row that `witness` does not satisfy. A witness of another size gives row 0.
    pub fn first_violation(&self, witness: &PackedWitness) -> Option<usize> {
        self.first_violation_in(witness, |row| row)
    }

    /// As [`Self::first_violation`], but checks the rows in another order. `row_at` maps a position
    /// in that order to a row of this circuit, and the result is such a position.
    pub fn first_violation_in(
        &self,
        witness: &PackedWitness,
        row_at: impl Fn(usize) -> usize + Sync,
    ) -> Option<usize> {
        let circuit = self.view();
        let z = witness.view();
        if !self.fits(witness) {
            return Some(0);
        }
        (0..circuit.rows as usize).into_par_iter().find_first(|&place| {
            let term = |(variable, k): (usize, usize)| {
                value(&z, variable) * from_abi(circuit.coefficients[k])
            };
            let [a, b, c] = Matrix::ALL
                .map(|matrix| circuit.entries(row_at(place), matrix).map(term).sum::<Fr>());
            a * b != c
        })
    }
}
