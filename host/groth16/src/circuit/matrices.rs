//! Compiling a circuit from the plain rows of its matrices.

use std::fmt;

use bellperson::Index;
use ff::Field;
use proofbay_plugin_api::{Matrix, Scalar, Term};
use rustc_hash::FxHashMap;

use super::builder::{Block, CircuitBuilder};
use super::{CompileError, CompiledCircuit, SIZE_LIMIT};
use crate::Fr;
use crate::convert::to_abi;

/// A flag on the column of a private variable. Inputs are numbered before private variables, so the
/// final column is known only when `compile` gets the number of inputs.
const PRIVATE: u32 = 1 << 31;

/// A column of the matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variable {
    /// The constant 1.
    One,
    /// A public input, counted from 0. The constant 1 is not among them.
    Input(usize),
    /// A private variable, counted from 0.
    Private(usize),
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One => write!(f, "the constant 1"),
            Self::Input(index) => write!(f, "input {index}"),
            Self::Private(index) => write!(f, "private variable {index}"),
        }
    }
}

/// The matrices A, B and C of a rank-1 constraint system, collected row by row.
///
/// Leave out the rows that Groth16 adds for the inputs: [`Self::compile`] appends them, as the setups
/// of bellman, bellperson and arkworks do.
pub struct Matrices {
    builder: CircuitBuilder,
    block: Block,
    coefficient_indices: FxHashMap<Scalar, u32>,
    /// The highest input and the highest private variable used so far, each with the index of the
    /// first linear combination that used it, for error messages. A row has three linear
    /// combinations.
    highest: [(Variable, usize); 2],
    /// The terms of the linear combination that is being added.
    scratch: Vec<(Variable, Fr)>,
}

impl Default for Matrices {
    fn default() -> Self {
        let builder = CircuitBuilder::new();
        Self {
            coefficient_indices: builder.coefficients.iter().copied().zip(0..).collect(),
            builder,
            block: Block { imports: vec![Index::Input(0)], ..Block::default() },
            highest: [(Variable::One, 0); 2],
            scratch: Vec::new(),
        }
    }
}

impl Matrices {
    /// Adds the constraint a·b = c. Terms can come in any order, and those of one variable are summed.
    pub fn push_row(
        &mut self,
        a: impl IntoIterator<Item = (Variable, Fr)>,
        b: impl IntoIterator<Item = (Variable, Fr)>,
        c: impl IntoIterator<Item = (Variable, Fr)>,
    ) {
        self.scratch.extend(a);
        self.end_combination();
        self.scratch.extend(b);
        self.end_combination();
        self.scratch.extend(c);
        self.end_combination();
    }

    /// Compiles the rows to a circuit that has `inputs` public inputs and `privates` private
    /// variables, not counting the constant 1. Fails if a row uses a variable beyond those counts.
    pub fn compile(
        mut self,
        inputs: usize,
        privates: usize,
    ) -> Result<CompiledCircuit, CompileError> {
        if inputs.saturating_add(privates) >= SIZE_LIMIT {
            return Err(CompileError::TooLarge);
        }
        let ends = [Variable::Input(inputs), Variable::Private(privates)];
        for ((variable, combination), end) in self.highest.into_iter().zip(ends) {
            if variable >= end {
                let row = combination / 3;
                let matrix = Matrix::ALL[combination % 3];
                return Err(CompileError::OutOfRange { row, matrix, variable, inputs, privates });
            }
        }
        for term in self.block.terms.iter_mut().filter(|term| term.column >= PRIVATE) {
            term.column = term.column - PRIVATE + 1 + inputs as u32;
        }
        self.builder.push(Block { inputs, privates, ..self.block });
        self.builder.link()
    }

    fn end_combination(&mut self) {
        self.scratch.sort_unstable_by_key(|&(variable, _)| variable);
        for terms in self.scratch.chunk_by(|first, second| first.0 == second.0) {
            let variable = terms[0].0;
            // These casts can truncate an index, but only one that is out of range, which makes
            // `compile` fail.
            let (column, highest) = match variable {
                Variable::One => (0, &mut self.highest[0]),
                Variable::Input(index) => ((index as u32).wrapping_add(1), &mut self.highest[0]),
                Variable::Private(index) => (index as u32 | PRIVATE, &mut self.highest[1]),
            };
            if variable > highest.0 {
                *highest = (variable, self.block.ends.len());
            }
            // Terms that cancel are dropped, because a key has a point in its A or B query only for
            // a variable with a nonzero coefficient in that matrix.
            let sum: Fr = terms.iter().map(|(_, coefficient)| coefficient).sum();
            if sum != Fr::ZERO {
                let coefficients = &mut self.builder.coefficients;
                let coefficient =
                    *self.coefficient_indices.entry(to_abi(sum)).or_insert_with_key(|&value| {
                        coefficients.push(value);
                        coefficients.len() as u32 - 1
                    });
                self.block.terms.push(Term { column, coefficient });
            }
        }
        self.block.ends.push(self.block.terms.len() as u32);
        self.scratch.clear();
    }
}

impl CompiledCircuit {
    /// Builds a circuit from rows that are in their final order, and that already include Groth16's
    /// rows for the inputs. The arguments are as in the ABI's
    /// [`Circuit`](proofbay_plugin_api::Circuit), except that a term's column is the number of a
    /// variable, and `ends` is the ABI's `offsets` without the leading 0. Fails if any index is out
    /// of range.
    #[doc(hidden)]
    pub fn from_rows(
        inputs: usize,
        variables: usize,
        ends: Vec<u32>,
        terms: Vec<Term>,
        coefficients: Vec<Scalar>,
    ) -> Result<Self, CompileError> {
        let rows = ends.len() / 3;
        if rows.max(variables) > SIZE_LIMIT {
            return Err(CompileError::TooLarge);
        }
        let is_in_range = |term: &Term| {
            (term.column as usize) < variables && (term.coefficient as usize) < coefficients.len()
        };
        if !((1..=rows.min(variables)).contains(&inputs)
            && ends.len() == 3 * rows
            && ends.is_sorted()
            && ends[3 * rows - 1] as usize == terms.len()
            && terms.iter().all(is_in_range))
        {
            return Err(CompileError::Refused("its rows do not fit its sizes".into()));
        }
        let mut builder = CircuitBuilder::new();
        builder.coefficients = coefficients;
        let imports = vec![Index::Input(0)];
        builder.push(Block {
            imports,
            inputs: inputs - 1,
            privates: variables - inputs,
            ends,
            terms,
        });
        builder.write(rows, inputs, variables)
    }

    /// The variables that occur in no row, in order. They are numbered as in a witness.
    pub fn unused_variables(&self) -> Vec<usize> {
        let circuit = self.view();
        let mut is_used = vec![false; circuit.variables as usize];
        for row in 0..circuit.rows as usize {
            for matrix in Matrix::ALL {
                circuit.entries(row, matrix).for_each(|(variable, _)| is_used[variable] = true);
            }
        }
        (0..is_used.len()).filter(|&variable| !is_used[variable]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Variable::{Input, One, Private};
    use super::*;

    #[test]
    fn terms_are_summed_and_numbered_and_the_inputs_get_their_rows() {
        let [one, two, three] = [1, 2, 3].map(Fr::from);
        let mut matrices = Matrices::default();
        matrices.push_row(
            [(Private(1), one), (One, two), (Private(1), two)],
            [(Private(0), one), (Input(1), one), (Private(0), -one)],
            [(Private(2), one)],
        );
        let circuit = matrices.compile(2, 4).unwrap();
        assert_eq!(circuit.validate(), Ok(()));

        let row = |row| Matrix::ALL.map(|matrix| circuit.row(row, matrix));
        assert_eq!(row(0), [vec![(0, two), (4, three)], vec![(2, one)], vec![(5, one)]]);
        for input in 0..3 {
            assert_eq!(row(1 + input), [vec![(input, one)], vec![], vec![]]);
        }
        assert_eq!((circuit.view().rows, circuit.view().in_b.count()), (4, 1));
        assert_eq!(circuit.unused_variables(), [3, 6]);
    }

    #[test]
    fn a_variable_out_of_range_is_named_with_its_row() {
        for variable in [Input(2), Private(3), Input(usize::MAX), Private(1 << 32)] {
            let mut matrices = Matrices::default();
            matrices.push_row([(Input(1), Fr::ONE)], [(Private(2), Fr::ONE)], []);
            matrices.push_row([], [(variable, Fr::ONE)], []);
            let error = matrices.compile(2, 3).err().unwrap().to_string();
            assert!(error.starts_with(&format!("row 1 of matrix B uses {variable},")), "{error}");
        }
        assert!(matches!(Matrices::default().compile(1, usize::MAX), Err(CompileError::TooLarge)));
    }
}
