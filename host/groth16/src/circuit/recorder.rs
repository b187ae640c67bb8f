//! A constraint system that records a circuit's constraints, block by block.

use bellperson::{ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;
use proofbay_plugin_api::{Matrix, Scalar, Term};
use rustc_hash::FxHashMap;

use super::builder::{Block, CircuitBuilder};
use crate::Fr;
use crate::convert::to_abi;

// A column's number depends on how many imports and inputs the block has, which is known only at
// the block's end. Until then, the top two bits of a column say whether it is an import, an input
// or a private variable, and the other bits are its index within that class.
const TAG_SHIFT: u32 = 30;
const IMPORT: u32 = 0;
const INPUT: u32 = 1;
const PRIVATE: u32 = 2;

pub(super) struct Recorder<'a> {
    builder: CircuitBuilder,
    starts_block: &'a (dyn Fn(&str) -> bool + Sync),
    depth: usize,
    block: Block,
    import_columns: FxHashMap<Index, u32>,
    coefficient_indices: FxHashMap<Scalar, u32>,
    /// The indices, in bellperson's numbering, of the first input and the first private variable
    /// that the open block allocates.
    first_input: usize,
    first_private: usize,
    /// The number of linear combinations so far, in all blocks: three for each row.
    combinations: usize,
    /// Variables that the open block used before it allocated them, each with the index of the
    /// linear combination that used it.
    forward_references: Vec<(Index, usize)>,
    /// The first variable that was still not allocated at the end of the block that used it.
    unallocated: Option<(Index, usize)>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(starts_block: &'a (dyn Fn(&str) -> bool + Sync)) -> Self {
        let builder = CircuitBuilder::new();
        Self {
            coefficient_indices: builder.coefficients.iter().copied().zip(0..).collect(),
            builder,
            starts_block,
            depth: 0,
            block: Block::default(),
            import_columns: FxHashMap::default(),
            // No block owns the constant 1.
            first_input: 1,
            first_private: 0,
            combinations: 0,
            forward_references: Vec::new(),
            unallocated: None,
        }
    }

    /// Fails if a constraint used a variable that the circuit did not allocate. `enforce` cannot
    /// return an error, so it is reported here.
    pub(super) fn finish(mut self) -> Result<CircuitBuilder, SynthesisError> {
        self.close_block();
        let Some((index, combination)) = self.unallocated else { return Ok(self.builder) };
        let variable = match index {
            Index::Input(i) => format!("input {i}"),
            Index::Aux(i) => format!("private variable {i}"),
        };
        Err(SynthesisError::IncompatibleLengthVector(format!(
            "row {} of matrix {:?} uses {variable}, which the circuit has not allocated",
            combination / 3,
            Matrix::ALL[combination % 3],
        )))
    }

    fn is_allocated(&self, index: Index) -> bool {
        match index {
            Index::Input(i) => i < self.first_input + self.block.inputs,
            Index::Aux(i) => i < self.first_private + self.block.privates,
        }
    }

    fn close_block(&mut self) {
        let mut references = std::mem::take(&mut self.forward_references).into_iter();
        let unallocated = references.find(|&(index, _)| !self.is_allocated(index));
        self.unallocated = self.unallocated.or(unallocated);

        let mut block = std::mem::take(&mut self.block);
        let imports = block.imports.len();
        let firsts = [0, imports, imports + block.inputs];
        for term in &mut block.terms {
            let tag = term.column >> TAG_SHIFT;
            let number = term.column % (1 << TAG_SHIFT);
            // A number that overflows into the tag gives a wrong column, which is never used: the
            // variable is unallocated, so `finish` fails, or the circuit is too large to link.
            let first = firsts.get(tag as usize).copied().unwrap_or(0);
            term.column = number.wrapping_add(first as u32);
        }
        self.first_input += block.inputs;
        self.first_private += block.privates;
        self.import_columns.clear();
        self.builder.push(block);
    }

    fn column(&mut self, index: Index) -> u32 {
        match index {
            Index::Input(i) if i >= self.first_input => {
                INPUT << TAG_SHIFT | (i - self.first_input) as u32
            }
            Index::Aux(i) if i >= self.first_private => {
                PRIVATE << TAG_SHIFT | (i - self.first_private) as u32
            }
            _ => *self.import_columns.entry(index).or_insert_with(|| {
                self.block.imports.push(index);
                IMPORT << TAG_SHIFT | (self.block.imports.len() - 1) as u32
            }),
        }
    }

    /// Takes the combination by value, so that the many instances of `enforce` need no drop code.
    fn record(&mut self, combination: LinearCombination<Fr>) {
        // bellperson's prover skips zero terms too, and keys must have the same query points.
        for (variable, &coefficient) in
            combination.iter().filter(|(_, coefficient)| **coefficient != Fr::ZERO)
        {
            let coefficients = &mut self.builder.coefficients;
            let coefficient =
                *self.coefficient_indices.entry(to_abi(coefficient)).or_insert_with_key(|&value| {
                    coefficients.push(value);
                    coefficients.len() as u32 - 1
                });
            if !self.is_allocated(variable.0) {
                self.forward_references.push((variable.0, self.combinations));
            }
            let column = self.column(variable.0);
            self.block.terms.push(Term { column, coefficient });
        }
        self.block.ends.push(self.block.terms.len() as u32);
        self.combinations += 1;
    }
}

impl ConstraintSystem<Fr> for Recorder<'_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.block.privates += 1;
        Ok(Variable(Index::Aux(self.first_private + self.block.privates - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.block.inputs += 1;
        Ok(Variable(Index::Input(self.first_input + self.block.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LB: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LC: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
        self.record(a(LinearCombination::zero()));
        self.record(b(LinearCombination::zero()));
        self.record(c(LinearCombination::zero()));
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        // Names are formatted on demand, which is slow, so only the outermost are asked for.
        if self.depth == 0 && (self.starts_block)(&name().into()) {
            self.close_block();
        }
        self.depth += 1;
    }

    fn pop_namespace(&mut self) {
        // A circuit can pop more namespaces than it pushed.
        self.depth = self.depth.saturating_sub(1);
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
