//! Seeded circuits of any size: a prefix, and then many instances of one tile.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use ff::Field;
use proofbay_groth16::{
    BegunWitness, CircuitBuilder, CompileError, CompiledCircuit, Fr, PackedWitness, WitnessError,
    WitnessWriter,
};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Values;

/// What to generate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// The number of rows, including those that Groth16 adds for the inputs.
    pub(crate) rows: usize,
    pub(crate) tiles: usize,
    /// The number of public inputs in each tile.
    pub(crate) inputs: usize,
    /// The share of the rows whose new variable is a full field element, and not a bit.
    pub(crate) wide: f64,
    /// The kind of values for the wide variables that no row determines.
    pub(crate) values: Values,
    /// How many distinct coefficients there are to draw from.
    pub(crate) coefficients: usize,
    /// How many variables of each tile occur in no row.
    pub(crate) unused: usize,
    /// Whether a tile's last row sums all its variables.
    pub(crate) has_sum: bool,
}

impl Layout {
    /// A layout like a PoRep's or a Snap's: nearly all variables are bits.
    pub(crate) fn sparse(rows: usize) -> Self {
        let tiles = (rows >> 16).max(3);
        let values = Values::Dense;
        Self {
            rows,
            tiles,
            inputs: 1,
            wide: 0.03,
            values,
            coefficients: 8,
            unused: 0,
            has_sum: false,
        }
    }

    /// A layout like a PoSt's: hardly any variables are bits.
    pub(crate) fn dense(rows: usize) -> Self {
        Self { wide: 0.95, ..Self::sparse(rows) }
    }
}

/// A linear combination, as (column, coefficient) pairs. Column 0 is the constant, column 1 is the
/// circuit's first private variable, and the later columns are the block's own variables.
type Combination = Vec<(usize, Fr)>;

/// A new variable, with its row.
enum Step {
    Input,
    Unused,
    /// (1 − x)·x = 0
    Bit,
    /// The product of two bits.
    And(usize, usize),
    /// x·1 = x
    Free,
    Product(Combination, Combination),
}

/// How a witness is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writing {
    Packed,
    /// Every value is stored as a full field element, even a bit.
    Unpacked,
    /// Each `Step::Product` is off by one, so the witness does not satisfy the circuit.
    Unsatisfying,
}

pub(crate) struct Tiled {
    layout: Layout,
    prefix: Vec<Step>,
    tile: Vec<Step>,
}

impl Tiled {
    pub(crate) fn new(layout: Layout, seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let random = std::iter::repeat_with(|| Fr::random(&mut *rng));
        let coefficients = [Fr::ONE, -Fr::ONE]
            .into_iter()
            .chain(random)
            .take(layout.coefficients)
            .collect::<Vec<_>>();
        // The constant input takes one row. The prefix gets the rows that the tiles leave over.
        let tile_rows = (layout.rows - 1) / (layout.tiles + 1);
        let prefix_rows = layout.rows - 1 - layout.tiles * tile_rows;
        let [prefix, tile] =
            [prefix_rows, tile_rows].map(|rows| block(&layout, rows, &coefficients, rng));
        Self { layout, prefix, tile }
    }

    pub(crate) fn compile(&self) -> Result<CompiledCircuit, CompileError> {
        CircuitBuilder::record(self, |_| true)?.repeat_last(self.layout.tiles).link()
    }

    /// Makes the witness for `seed`. It reuses the buffer of `reusable`, if that buffer has the right
    /// size.
    pub(crate) fn witness(
        &self,
        seed: u64,
        writing: Writing,
        reusable: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        let fill = |tile, writer: &mut WitnessWriter| {
            self.write_tile(seed, writing, tile, writer);
            Ok(())
        };
        PackedWitness::from_writers(&self.prefix(seed, writing), self.layout.tiles, fill, reusable)
    }

    /// Lays out the packed witness for `seed`, which has these public `inputs`. Its blocks are the tiles.
    pub(crate) fn begin_witness(
        &self,
        seed: u64,
        inputs: &[Fr],
    ) -> Result<BegunWitness, WitnessError> {
        let (prefix, mut tile) = (self.prefix(seed, Writing::Packed), WitnessWriter::default());
        self.write_tile(seed, Writing::Packed, 0, &mut tile);
        BegunWitness::new(&prefix, self.layout.tiles, tile.shape().into(), inputs, None)
    }

    pub(crate) fn write_tile(
        &self,
        seed: u64,
        writing: Writing,
        tile: usize,
        writer: &mut WitnessWriter,
    ) {
        self.write(seed, writing, (&self.tile, 1 + tile), writer);
    }

    fn prefix(&self, seed: u64, writing: Writing) -> WitnessWriter {
        let mut prefix = WitnessWriter::default();
        prefix.scalar(shared_value(seed));
        self.write(seed, writing, (&self.prefix, 0), &mut prefix);
        prefix
    }

    /// Writes the block with these `steps`. The prefix is block `number` 0.
    fn write(
        &self,
        seed: u64,
        writing: Writing,
        (steps, number): (&[Step], usize),
        writer: &mut WitnessWriter,
    ) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(1 + number as u64);
        // Real witnesses have long runs of zeros and of ones.
        let ones = [0.5, 0.5, 0.0, 1.0, 0.5][number % 5];
        let mut values = vec![Fr::ONE, shared_value(seed)];
        for step in steps {
            let sum = |terms: &Combination| {
                terms.iter().map(|&(column, k)| values[column] * k).sum::<Fr>()
            };
            let value = match step {
                Step::Input | Step::Unused | Step::Free => self.layout.values.sample(&mut rng),
                Step::Bit => [Fr::ZERO, Fr::ONE][usize::from(rng.gen_bool(ones))],
                Step::And(x, y) => values[*x] * values[*y],
                Step::Product(a, b) if writing == Writing::Unsatisfying => {
                    sum(a) * sum(b) + Fr::ONE
                }
                Step::Product(a, b) => sum(a) * sum(b),
            };
            match step {
                Step::Input => drop(writer.input(value)),
                Step::Bit | Step::And(..) if writing != Writing::Unpacked => {
                    writer.bit(value == Fr::ONE)
                }
                _ => drop(writer.scalar(value)),
            }
            values.push(value);
        }
    }
}

/// The circuit's first private variable, which every block reads.
fn shared_value(seed: u64) -> Fr {
    Fr::random(ChaCha8Rng::seed_from_u64(seed))
}

fn block(layout: &Layout, rows: usize, coefficients: &[Fr], rng: &mut impl Rng) -> Vec<Step> {
    let mut steps = Vec::from_iter((0..layout.inputs).map(|_| Step::Input));
    let mut bits = Vec::new();
    for column in 2 + layout.inputs..2 + rows {
        let combination = |rng: &mut dyn rand::RngCore, columns: Vec<usize>| {
            let term = |column| (column, coefficients[rng.gen_range(0..coefficients.len())]);
            columns.into_iter().map(term).collect()
        };
        let few = |rng: &mut dyn rand::RngCore| {
            let columns = (0..rng.gen_range(1..=8)).map(|_| rng.gen_range(0..column)).collect();
            combination(rng, columns)
        };
        steps.push(
            match (rng.gen_bool(layout.wide), rng.r#gen(), [bits.choose(rng), bits.choose(rng)]) {
                _ if layout.has_sum && column == 1 + rows => {
                    Step::Product(combination(rng, (0..column).collect()), few(rng))
                }
                (true, true, _) => Step::Product(few(rng), few(rng)),
                (true, false, _) => Step::Free,
                (false, true, [Some(&x), Some(&y)]) => Step::And(x, y),
                (false, ..) => {
                    bits.push(column);
                    Step::Bit
                }
            },
        );
    }
    steps.extend((0..layout.unused).map(|_| Step::Unused));
    steps
}

/// Synthesises the prefix and one tile, without values. `compile` then repeats the tile.
impl Circuit<Fr> for &Tiled {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let missing = || Err(SynthesisError::AssignmentMissing);
        let shared = cs.alloc(|| "", missing)?;
        for steps in [&self.prefix, &self.tile] {
            drop(cs.namespace(|| "block"));
            let mut variables: Vec<Variable> = vec![CS::one(), shared];
            for step in steps {
                let x = variables.len();
                variables.push(match step {
                    Step::Input => cs.alloc_input(|| "", missing)?,
                    _ => cs.alloc(|| "", missing)?,
                });
                let only = |column| vec![(column, Fr::ONE)];
                let [a, b, c] = match step {
                    Step::Input | Step::Unused => continue,
                    Step::Bit => [vec![(0, Fr::ONE), (x, -Fr::ONE)], only(x), Vec::new()],
                    Step::And(left, right) => [only(*left), only(*right), only(x)],
                    Step::Free => [only(x), only(0), only(x)],
                    Step::Product(a, b) => [a.clone(), b.clone(), only(x)],
                };
                let sum = |terms: Combination| {
                    |lc: LinearCombination<Fr>| {
                        terms.into_iter().fold(lc, |lc, (column, k)| lc + (k, variables[column]))
                    }
                };
                cs.enforce(|| "", sum(a), sum(b), sum(c));
            }
        }
        Ok(())
    }
}
