//! Building a compiled circuit from recorded blocks. Equal blocks share one template, so a circuit
//! that repeats a gadget stores its rows once.

use bellperson::Index;
use bytemuck::cast_slice;
use ff::Field;
use proofbay_plugin_api::{Instance, Matrix, Scalar, Template, Term};

use super::recorder::Recorder;
use super::{CompileError, CompiledCircuit, SIZE_LIMIT};
use crate::convert::to_abi;
use crate::witness::rank;
use crate::{Fr, SharedBuffer};

/// Consecutive rows of a circuit, and the variables allocated with them. Its columns are local:
/// first its imports, then its own inputs, then its own private variables.
#[derive(Default)]
pub(super) struct Block {
    /// The variables of earlier blocks that this block uses.
    pub(super) imports: Vec<Index>,
    pub(super) inputs: usize,
    pub(super) privates: usize,
    /// The end of each linear combination in `terms`. A row has three combinations, for A, B and C.
    pub(super) ends: Vec<u32>,
    pub(super) terms: Vec<Term>,
}

impl Block {
    fn rows(&self) -> usize {
        self.ends.len() / 3
    }

    fn same_template(&self, other: &Self) -> bool {
        (self.imports.len(), self.inputs, self.privates)
            == (other.imports.len(), other.inputs, other.privates)
            && self.ends == other.ends
            && self.terms == other.terms
    }

    /// Which columns occur in `matrix`.
    fn columns_in(&self, matrix: Matrix) -> Vec<bool> {
        let mut occurs = vec![false; self.imports.len() + self.inputs + self.privates];
        for k in (matrix as usize..self.ends.len()).step_by(3) {
            let start = k.checked_sub(1).map_or(0, |previous| self.ends[previous]);
            self.terms[start as usize..self.ends[k] as usize]
                .iter()
                .for_each(|term| occurs[term.column as usize] = true);
        }
        occurs
    }
}

/// A circuit whose variables have no final numbers yet, so that blocks can still be added.
pub struct CircuitBuilder {
    templates: Vec<Block>,
    /// Each block's template and imports, in the circuit's order.
    blocks: Vec<(usize, Vec<Index>)>,
    pub(super) coefficients: Vec<Scalar>,
}

impl CircuitBuilder {
    /// Synthesises `circuit` without a witness. A new block begins at each outermost namespace
    /// whose name `starts_block` accepts.
    ///
    /// Fails if a constraint uses a variable that is not allocated by the end of its block.
    pub fn record(
        circuit: impl bellperson::Circuit<Fr>,
        starts_block: impl Fn(&str) -> bool + Sync,
    ) -> Result<Self, CompileError> {
        let mut recorder = Recorder::new(&starts_block);
        circuit.synthesize(&mut recorder)?;
        Ok(recorder.finish()?)
    }

    /// Repeats the last block, with the same imports, so that it occurs `count` times in all.
    pub fn repeat_last(mut self, count: usize) -> Self {
        if let Some(last) = self.blocks.pop() {
            self.blocks.extend(std::iter::repeat_n(last, count));
        }
        self
    }

    pub(super) fn new() -> Self {
        Self {
            templates: Vec::new(),
            blocks: Vec::new(),
            coefficients: vec![to_abi(Fr::ONE), to_abi(-Fr::ONE)],
        }
    }

    pub(super) fn push(&mut self, block: Block) {
        let imports = block.imports.clone();
        let template =
            self.templates.iter().position(|known| known.same_template(&block)).unwrap_or_else(
                || {
                    self.templates.push(block);
                    self.templates.len() - 1
                },
            );
        self.blocks.push((template, imports));
    }

    fn total(&self, of: impl Fn(&Block) -> usize) -> usize {
        self.blocks.iter().map(|&(template, _)| of(&self.templates[template])).sum()
    }

    /// Appends the row that Groth16 needs for each input, numbers the variables, and writes the
    /// ABI's arrays.
    pub fn link(mut self) -> Result<CompiledCircuit, CompileError> {
        let inputs = 1 + self.total(|block| block.inputs);
        let rows = inputs + self.total(Block::rows);
        let variables = inputs + self.total(|block| block.privates);
        if rows > SIZE_LIMIT || variables > SIZE_LIMIT {
            return Err(CompileError::TooLarge);
        }
        self.push(input_rows(inputs));
        self.write(rows, inputs, variables)
    }

    /// Numbers the variables, and writes the ABI's arrays. The blocks must hold all the rows.
    pub(super) fn write(
        self,
        rows: usize,
        inputs: usize,
        variables: usize,
    ) -> Result<CompiledCircuit, CompileError> {
        let terms: usize = self.templates.iter().map(|block| block.terms.len()).sum();
        if terms > u32::MAX as usize {
            return Err(CompileError::TooLarge);
        }

        let (instances, imports) = self.instances(inputs);
        let (a_density, a_ranks) = self.variables_in(Matrix::A, &instances, &imports, variables);
        let (b_density, b_ranks) = self.variables_in(Matrix::B, &instances, &imports, variables);
        let mut templates = Vec::new();
        let mut offsets = vec![0];
        let mut terms = Vec::with_capacity(terms);
        for block in self.templates {
            templates.push(Template {
                first_stored_row: (offsets.len() / 3) as u32,
                rows: block.rows() as u32,
                imports: block.imports.len() as u32,
                inputs: block.inputs as u32,
                privates: block.privates as u32,
            });
            offsets.extend(block.ends.iter().map(|end| end + terms.len() as u32));
            terms.extend(block.terms);
        }

        let counts = [rows, inputs, variables].map(|count| count as u32);
        let sections: [&[u8]; 11] = [
            cast_slice(&counts),
            cast_slice(&templates),
            cast_slice(&instances),
            cast_slice(&imports),
            cast_slice(&offsets),
            cast_slice(&terms),
            cast_slice(&self.coefficients),
            cast_slice(&a_density),
            cast_slice(&a_ranks),
            cast_slice(&b_density),
            cast_slice(&b_ranks),
        ];
        let mut buffer = SharedBuffer::new("proofbay-circuit", &sections.map(<[u8]>::len))?;
        buffer
            .sections_mut::<11>()
            .into_iter()
            .zip(sections)
            .for_each(|(target, source)| target.copy_from_slice(source));
        Ok(CompiledCircuit(buffer.into()))
    }

    /// The instances of the blocks that have rows, and the variables that they import.
    fn instances(&self, inputs: usize) -> (Vec<Instance>, Vec<u32>) {
        let mut instances = Vec::new();
        let mut imports = Vec::new();
        let mut next = Instance {
            template: 0,
            first_row: 0,
            first_import: 0,
            first_input: 1,
            first_private: inputs as u32,
        };
        for (template, indices) in &self.blocks {
            let block = &self.templates[*template];
            if block.rows() > 0 {
                instances.push(Instance {
                    template: *template as u32,
                    first_import: imports.len() as u32,
                    ..next
                });
            }
            imports.extend(indices.iter().map(|&index| match index {
                Index::Input(i) => i as u32,
                Index::Aux(i) => (inputs + i) as u32,
            }));
            next.first_row += block.rows() as u32;
            next.first_input += block.inputs as u32;
            next.first_private += block.privates as u32;
        }
        (instances, imports)
    }

    /// The bitmap and ranks of the variables that occur in `matrix`: bellman's query density.
    fn variables_in(
        &self,
        matrix: Matrix,
        instances: &[Instance],
        imports: &[u32],
        variables: usize,
    ) -> (Vec<u64>, Vec<u32>) {
        let columns: Vec<_> = self.templates.iter().map(|block| block.columns_in(matrix)).collect();
        let mut words = vec![0; variables.div_ceil(64)];
        for instance in instances {
            let block = &self.templates[instance.template as usize];
            let imported =
                imports[instance.first_import as usize..][..block.imports.len()].iter().copied();
            let own = (instance.first_input..).take(block.inputs).chain(instance.first_private..);
            for (&occurs, variable) in
                columns[instance.template as usize].iter().zip(imported.chain(own))
            {
                words[variable as usize / 64] |= u64::from(occurs) << (variable % 64);
            }
        }
        let mut ranks = vec![0; words.len()];
        rank(&words, &mut ranks);
        (words, ranks)
    }
}

/// The rows zᵢ·0 = 0 that make the inputs' polynomials independent.
fn input_rows(inputs: usize) -> Block {
    Block {
        imports: (0..inputs).map(Index::Input).collect(),
        ends: (1..=inputs as u32).flat_map(|end| [end; 3]).collect(),
        terms: (0..inputs as u32).map(|column| Term { column, coefficient: 0 }).collect(),
        ..Block::default()
    }
}
