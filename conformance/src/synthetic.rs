//! Seeded random circuits, with witnesses of a chosen sort that satisfy them.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::{Field, PrimeField};
use proofbay_groth16::{
    CircuitBuilder, CompileError, CompiledCircuit, Fr, PackedWitness, WitnessError, WitnessWriter,
};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The sort of values in a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// All zeros, but for the constant.
    Zeros,
    /// All ones.
    Ones,
    /// Zeros and ones.
    Bits,
    /// Random field elements.
    Dense,
    /// Bits and random field elements.
    Mixed,
    /// Numbers at the boundaries of an MSM's windows, for many window widths, and their negatives, such
    /// as r − 1.
    Edges,
    /// One number over and over, which crowds into a few buckets.
    Equal,
}

/// The sort of rows in a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Every row has only a few terms.
    Short,
    /// Some rows have up to a thousand terms in each linear combination.
    Long,
    /// The matrix B is empty, so the B query is empty too.
    EmptyB,
    /// No private variable, so that the L query is empty.
    NoPrivates,
}

/// What to generate.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// The number of rows, including those that Groth16 adds for the inputs.
    pub rows: usize,
    /// The number of identical blocks after the prefix. Each block imports different variables of the
    /// prefix.
    pub blocks: usize,
    /// The sort of rows.
    pub shape: Shape,
    /// The sort of values.
    pub values: Values,
}

type Combination = Vec<(Index, Fr)>;

#[derive(Clone)]
enum Step {
    StartBlock,
    Input(Fr),
    Private(Fr),
    Row([Combination; 3]),
}

/// A circuit with its values.
#[derive(Clone)]
pub struct Synthetic(Vec<Step>);

impl Synthetic {
    /// The circuit depends on `spec` and `circuit_seed`, and the witness on `witness_seed` too.
    pub fn new(spec: Spec, circuit_seed: u64, witness_seed: u64) -> Self {
        let mut builder = Builder {
            spec,
            steps: Vec::new(),
            inputs: vec![Fr::ONE],
            privates: Vec::new(),
            rng: ChaCha8Rng::seed_from_u64(!witness_seed),
        };
        // The constant input takes one row. The prefix gets the rows that the blocks leave over.
        let block_rows = (spec.rows - 1) / (spec.blocks + 1);
        let constant = (spec.values != Values::Zeros).then_some(Index::Input(0));
        let prefix = builder.block(
            spec.rows - 1 - spec.blocks * block_rows,
            Vec::from_iter(constant),
            circuit_seed,
        );
        for block in 0..spec.blocks {
            builder.steps.push(Step::StartBlock);
            let imports =
                constant.into_iter().chain(prefix.iter().copied().skip(1 + block).take(3));
            builder.block(block_rows, imports.collect(), circuit_seed.wrapping_add(1));
        }
        Self(builder.steps)
    }

    /// The same circuit with 1 added to every private value, so that the witness no longer satisfies the
    /// circuit.
    pub fn spoiled(mut self) -> Self {
        for step in &mut self.0 {
            if let Step::Private(value) = step {
                *value += Fr::ONE;
            }
        }
        self
    }

    /// The circuit, compiled block by block.
    pub fn compile(&self) -> Result<CompiledCircuit, CompileError> {
        CircuitBuilder::record(self, |_| true)?.link()
    }

    /// The witness, with zeros and ones packed.
    pub fn witness(&self) -> Result<PackedWitness, WitnessError> {
        PackedWitness::from_circuit(self, None)
    }

    /// The witness, with every value stored as a full field element, even zeros and ones.
    pub fn unpacked_witness(&self) -> Result<PackedWitness, WitnessError> {
        let mut writer = WitnessWriter::default();
        for step in &self.0 {
            match *step {
                Step::Input(value) => writer.input(value),
                Step::Private(value) => writer.scalar(value),
                _ => continue,
            };
        }
        PackedWitness::from_writers(&writer, 0, |_, _| Ok(()), None)
    }
}

impl Circuit<Fr> for &Synthetic {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let sum = |terms: &Combination, lc: LinearCombination<Fr>| {
            terms.iter().fold(lc, |lc, &(index, k)| lc + (k, Variable(index)))
        };
        for step in &self.0 {
            match step {
                Step::StartBlock => drop(cs.namespace(|| "block")),
                Step::Input(value) => drop(cs.alloc_input(|| "", || Ok(*value))?),
                Step::Private(value) => drop(cs.alloc(|| "", || Ok(*value))?),
                Step::Row([a, b, c]) => {
                    cs.enforce(|| "", |lc| sum(a, lc), |lc| sum(b, lc), |lc| sum(c, lc))
                }
            }
        }
        Ok(())
    }
}

struct Builder {
    spec: Spec,
    steps: Vec<Step>,
    inputs: Vec<Fr>,
    privates: Vec<Fr>,
    /// Draws only the values. The circuit's structure has a separate generator, so one circuit can have
    /// many witnesses.
    rng: ChaCha8Rng,
}

impl Builder {
    /// Adds `rows` rows, which use the variables in `pool` and new variables. Returns `pool` with the new
    /// variables added.
    fn block(&mut self, mut rows: usize, mut pool: Vec<Index>, seed: u64) -> Vec<Index> {
        let Spec { shape, values, .. } = self.spec;
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        for _ in 0..(rows / 2).min(3) {
            let value = self.value();
            self.steps.push(Step::Input(value));
            self.inputs.push(value);
            pool.push(Index::Input(self.inputs.len() - 1));
            rows -= 1;
        }
        let coefficients: Vec<_> = [Fr::ONE, Fr::ONE, -Fr::ONE, Fr::from(2)]
            .into_iter()
            .chain((0..4).map(|_| Fr::random(&mut *rng)))
            .collect();
        let one = || vec![(Index::Input(0), Fr::ONE)];
        for _ in 0..rows {
            let longest = if shape == Shape::Long && rng.gen_ratio(1, 16) { 1000 } else { 4 };
            let [mut a, mut b, mut c] = [(); 3].map(|()| {
                let terms = (0..rng.gen_range(0..=longest))
                    .filter_map(|_| Some((*pool.choose(rng)?, *coefficients.choose(rng)?)));
                terms.collect::<Combination>()
            });
            let row = match (shape, rng.gen_range(0..3)) {
                (Shape::NoPrivates, _) => [a.clone(), one(), a],
                (Shape::EmptyB, _) => {
                    let value = self.value();
                    a.push((self.private(&mut pool, value), Fr::ONE));
                    [a, Vec::new(), Vec::new()]
                }
                // A free variable, in a row that any value satisfies.
                (_, 0) => {
                    let value = self.value();
                    c.push((self.private(&mut pool, value), Fr::ONE));
                    if rng.r#gen() { [c.clone(), one(), c] } else { [one(), c.clone(), c] }
                }
                // A variable that the row determines. A product of two bits is a bit.
                (_, sort) => {
                    if matches!(values, Values::Ones | Values::Bits)
                        || values == Values::Mixed && sort == 1
                    {
                        [a, b] = [(); 2].map(|()| {
                            Vec::from_iter(pool.choose(rng).map(|&index| (index, Fr::ONE)))
                        });
                        c.clear();
                    }
                    let value = self.evaluate(&a) * self.evaluate(&b) - self.evaluate(&c);
                    c.push((self.private(&mut pool, value), Fr::ONE));
                    [a, b, c]
                }
            };
            self.steps.push(Step::Row(row));
        }
        pool
    }

    fn private(&mut self, pool: &mut Vec<Index>, value: Fr) -> Index {
        self.steps.push(Step::Private(value));
        self.privates.push(value);
        *pool.push_mut(Index::Aux(self.privates.len() - 1))
    }

    fn evaluate(&self, terms: &Combination) -> Fr {
        let term = |&(index, coefficient): &(Index, Fr)| match index {
            Index::Input(i) => self.inputs[i] * coefficient,
            Index::Aux(i) => self.privates[i] * coefficient,
        };
        terms.iter().map(term).sum()
    }

    fn value(&mut self) -> Fr {
        self.spec.values.sample(&mut self.rng)
    }
}

impl Values {
    pub(crate) fn sample(self, rng: &mut impl Rng) -> Fr {
        match self {
            Values::Zeros => Fr::ZERO,
            Values::Ones => Fr::ONE,
            Values::Equal => Fr::ROOT_OF_UNITY,
            Values::Dense => Fr::random(rng),
            Values::Mixed if rng.gen_ratio(1, 4) => Fr::random(rng),
            Values::Bits | Values::Mixed => Fr::from(rng.gen_range(0..2)),
            Values::Edges => {
                let power = |exponent: u64| Fr::from(2).pow_vartime([exponent]);
                let width = rng.gen_range(2..=24);
                let near = match rng.gen_range(0..4) {
                    0 => Fr::ZERO,
                    1 => Fr::TWO_INV,
                    2 => power(rng.gen_range(0..255)),
                    _ => (width - 1..254).step_by(width as usize).map(power).sum(),
                };
                let value = near + Fr::from(rng.gen_range(0..3)) - Fr::ONE;
                if rng.r#gen() { value } else { -value }
            }
        }
    }
}
