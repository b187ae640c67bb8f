//! Packed witnesses, and the ways to make one: from writers, from plain values, or by running a circuit.

mod generic;
mod growing;
mod numbers;
mod values;
mod writer;

use std::io;
use std::sync::{Arc, Mutex};

use ff::Field;
use proofbay_plugin_api::{Scalar, Value, VariableSet, Witness};
use rayon::prelude::*;

pub use self::growing::{BegunWitness, PartialWitness, Written};
pub use self::writer::{BlockShape, BlockSize, WitnessWriter};
use crate::circuit::SIZE_LIMIT;
use crate::convert::{from_abi, to_abi};
use crate::pages::populate;
use crate::shared_buffer::SharedBuffer;
use crate::{Fr, WitnessError};

/// The value of every variable of a circuit, in shared memory and in the ABI's form.
///
/// Clones share that memory.
#[derive(Clone)]
pub struct PackedWitness(Arc<SharedBuffer>);

// The sections of the buffer.
const COUNTS: usize = 0;
const ONES: usize = 1;
const WIDE: usize = 2;
const RANKS: usize = 3;
const VALUES: usize = 4;

impl PackedWitness {
    /// Builds a witness from the values of a circuit's `prefix`, followed by those of `blocks`
    /// blocks. `fill` writes one block, and is called for several blocks in parallel. Every block
    /// must allocate the same numbers of inputs, bits and scalars. If several blocks fail, the
    /// earliest block's error is returned.
    ///
    /// The memory of `reusable`, an earlier witness, is overwritten if it has the same size and no
    /// clone.
    pub fn from_writers(
        prefix: &WitnessWriter,
        blocks: usize,
        fill: impl Fn(usize, &mut WitnessWriter) -> Result<(), WitnessError> + Sync,
        reusable: Option<Self>,
    ) -> Result<Self, WitnessError> {
        let mut first = WitnessWriter::default();
        if blocks > 0 {
            fill(0, &mut first)?;
        }
        Self::from_blocks(prefix, blocks, first.size(), &fill, reusable)
    }

    /// Like [`Self::from_writers`], but faster, because it need not write a block to find the blocks' `size`.
    pub fn from_blocks(
        prefix: &WitnessWriter,
        blocks: usize,
        size: BlockSize,
        fill: &(dyn Fn(usize, &mut WitnessWriter) -> Result<(), WitnessError> + Sync),
        reusable: Option<Self>,
    ) -> Result<Self, WitnessError> {
        let [inputs, variables, wide_values] = count(prefix.size(), size, blocks);
        if variables > SIZE_LIMIT {
            return Err(too_many_variables());
        }
        let (mut buffer, fresh) = allocate(variables, wide_values, reusable)?;

        let [counts, ones, wide, ranks, values] = buffer.sections_mut();
        counts.copy_from_slice(bytemuck::cast_slice(&[inputs as u32, variables as u32]));
        let ones = bytemuck::cast_slice_mut::<_, u64>(ones);
        let wide = bytemuck::cast_slice_mut::<_, u64>(wide);
        ones.fill(0);
        wide.fill(0);
        (0..inputs).for_each(|input| wide[input / 64] |= 1 << (input % 64));

        let (mut input_values, mut values) =
            bytemuck::cast_slice_mut::<_, Scalar>(values).split_at_mut(inputs);
        take(&mut input_values, 1)[0] = to_abi(Fr::ONE);
        let mut next_private = inputs;
        let mut next_destination = |like: BlockSize| {
            let inputs = take(&mut input_values, like.inputs);
            let values = take(&mut values, like.values);
            next_private += like.privates;
            Destination { inputs, values, privates: next_private - like.privates..next_private }
        };

        // Neighbouring writers share a word of each bitmap, hence the lock.
        let bitmaps = Mutex::new((ones, &mut *wide));
        let copy = |writer: &WitnessWriter, destination: Destination<'_>| {
            if fresh {
                populate(destination.values);
            }
            destination.inputs.copy_from_slice(&writer.inputs);
            destination.values.copy_from_slice(&writer.values);
            let (ones, wide) = &mut *bitmaps.lock().expect("merging does not panic");
            merge_bits(ones, destination.privates.start, &writer.ones);
            merge_bits(wide, destination.privates.start, &writer.wide);
        };
        copy(prefix, next_destination(prefix.size()));
        let destinations: Vec<_> = (0..blocks).map(|_| next_destination(size)).collect();
        let run = |writer: &mut WitnessWriter, (block, destination)| {
            writer.clear();
            fill(block, writer)?;
            if writer.size() != size {
                let problem = format!("block {block} allocates other variables than the first");
                return Err(WitnessError::Refused(problem));
            }
            copy(writer, destination);
            Ok(())
        };
        let outcomes = destinations
            .into_par_iter()
            .enumerate()
            .map_init(|| WitnessWriter::with_room(size), run);
        if let Some(failure) = outcomes.find_map_first(Result::err) {
            return Err(failure);
        }

        rank(wide, bytemuck::cast_slice_mut(ranks));
        Ok(Self(buffer.into()))
    }

    /// The bytes of the witness that [`Self::from_blocks`] makes from these arguments.
    pub fn bytes_for(prefix: &WitnessWriter, blocks: usize, size: BlockSize) -> u64 {
        let [_, variables, values] = count(prefix.size(), size, blocks);
        section_lengths(variables, values).iter().sum::<usize>() as u64
    }

    /// The witness in a buffer that another process has sent.
    ///
    /// # Safety
    ///
    /// `buffer` must hold the bytes of a [`PackedWitness::buffer`], because backends read a witness
    /// without bounds checks.
    pub unsafe fn from_buffer_unchecked(buffer: SharedBuffer) -> Self {
        Self(buffer.into())
    }

    /// The shared memory that holds the witness.
    pub fn buffer(&self) -> &SharedBuffer {
        &self.0
    }

    /// The witness in the form that is passed to a backend.
    pub fn view(&self) -> Witness<'_> {
        let wide =
            VariableSet { words: self.0.section(WIDE).into(), ranks: self.0.section(RANKS).into() };
        Witness { ones: self.0.section(ONES).into(), wide, values: self.0.section(VALUES).into() }
    }

    /// The number of variables, counting the inputs.
    pub fn variables(&self) -> usize {
        self.0.section::<u32>(COUNTS)[1] as usize
    }

    /// The number of inputs, counting the constant 1.
    pub fn inputs(&self) -> usize {
        self.0.section::<u32>(COUNTS)[0] as usize
    }

    /// The public inputs, without the constant 1.
    pub fn public_inputs(&self) -> Vec<Fr> {
        self.0.section::<Scalar>(VALUES)[1..self.inputs()].iter().copied().map(from_abi).collect()
    }

    /// The value of one variable.
    pub fn get(&self, variable: usize) -> Fr {
        value(&self.view(), variable)
    }

    /// The first variable whose value differs in `other`. It does not matter whether a value is
    /// stored as a bit or as a scalar.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let ours = self.view();
        let theirs = other.view();
        let common = self.variables().min(other.variables());
        let differing =
            (0..common).into_par_iter().find_first(|&i| value(&ours, i) != value(&theirs, i));
        differing.or((self.variables() != other.variables()).then_some(common))
    }
}

/// The parts of a witness to which one writer's values are copied.
struct Destination<'a> {
    inputs: &'a mut [Scalar],
    values: &'a mut [Scalar],
    privates: std::ops::Range<usize>,
}

/// The numbers of inputs, of variables and of wide values (those stored as whole scalars), for
/// a prefix and `blocks` blocks.
fn count(prefix: BlockSize, block: BlockSize, blocks: usize) -> [usize; 3] {
    let all = |part: fn(BlockSize) -> usize| part(prefix) + blocks * part(block);
    let inputs = 1 + all(|size| size.inputs);
    [inputs, inputs + all(|size| size.privates), inputs + all(|size| size.values)]
}

fn section_lengths(variables: usize, values: usize) -> [usize; 5] {
    let words = variables.div_ceil(64);
    [8, 8 * words, 8 * words, 4 * words, size_of::<Scalar>() * values]
}

/// A buffer for a witness of this size, which is that of `reusable` if possible. The flag says
/// whether the buffer is newly allocated.
fn allocate(
    variables: usize,
    values: usize,
    reusable: Option<PackedWitness>,
) -> io::Result<(SharedBuffer, bool)> {
    let (buffer, is_fresh) = reuse_or_allocate(&section_lengths(variables, values), reusable)?;
    if is_fresh {
        buffer.make_huge(0..buffer.size() as usize);
    }
    Ok((buffer, is_fresh))
}

/// As [`allocate`], for sections of these `lengths`. A new buffer has no pages yet.
fn reuse_or_allocate(
    lengths: &[usize],
    reusable: Option<PackedWitness>,
) -> io::Result<(SharedBuffer, bool)> {
    let reusable = reusable.and_then(|witness| Arc::into_inner(witness.0));
    match reusable.filter(|buffer| buffer.can_hold(lengths)) {
        Some(buffer) => Ok((buffer, false)),
        None => Ok((SharedBuffer::new("proofbay-witness", lengths)?, true)),
    }
}

fn too_many_variables() -> WitnessError {
    WitnessError::Refused("the witness has more than 2^30 variables".into())
}

fn take<'a, T>(slice: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    slice.split_off_mut(..count).expect("the buffer was sized from the writers")
}

/// Sets the bits of `source` in `target`, from bit `start` on.
fn merge_bits(target: &mut [u64], start: usize, source: &[u64]) {
    let mut previous = 0;
    for (target, &word) in target[start / 64..].iter_mut().zip(source.iter().chain([&0])) {
        *target |= ((u128::from(word) << 64 | u128::from(previous)) << (start % 64) >> 64) as u64;
        previous = word;
    }
}

/// Fills in the `ranks` of a [`VariableSet`]: for each word, the number of set bits before it.
pub fn rank(words: &[u64], ranks: &mut [u32]) {
    let mut members = 0;
    for (word, rank) in words.iter().zip(ranks) {
        *rank = members;
        members += word.count_ones();
    }
}

pub(crate) fn value(witness: &Witness<'_>, variable: usize) -> Fr {
    match witness.get(variable) {
        Value::Zero => Fr::ZERO,
        Value::One => Fr::ONE,
        Value::Wide(value) => from_abi(value),
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Allocates variables whose kinds depend on `shape` and whose values depend on `contents`, and
    /// returns the inputs and private variables as plain lists.
    pub(super) fn random_writes(
        writer: &mut WitnessWriter,
        shape: u64,
        contents: u64,
    ) -> (Vec<Fr>, Vec<Fr>) {
        let mut shape = ChaCha8Rng::seed_from_u64(shape);
        let mut contents = ChaCha8Rng::seed_from_u64(contents);
        let mut inputs = Vec::new();
        let mut privates = Vec::new();
        for _ in 0..shape.gen_range(0..20) {
            match shape.gen_range(0..4) {
                0 => inputs.push(writer.input(Fr::random(&mut contents))),
                1 => privates.push(writer.scalar(Fr::random(&mut contents))),
                _ => {
                    let word = contents.r#gen::<u64>();
                    let count = shape.gen_range(0..=64);
                    writer.bits(word, count);
                    privates.extend((0..count).map(|bit| Fr::from(word >> bit & 1)));
                }
            }
        }
        (inputs, privates)
    }

    #[test]
    fn writers_join_like_plain_lists_also_in_reused_memory() {
        let mut reusable = None;
        for seed in 0..400 {
            // Two witnesses in a row have one shape, so the second reuses the first's memory.
            let shape = seed / 2;
            let blocks = (seed / 2 % 7) as usize;
            let fill = |block: usize, writer: &mut WitnessWriter| {
                random_writes(writer, !shape, seed << 8 | block as u64)
            };
            let mut prefix = WitnessWriter::default();
            let (mut inputs, mut privates) = random_writes(&mut prefix, shape, seed);
            for block in 0..blocks {
                let (more_inputs, more_privates) = fill(block, &mut WitnessWriter::default());
                inputs.extend(more_inputs);
                privates.extend(more_privates);
            }
            let fill = |block, writer: &mut WitnessWriter| {
                fill(block, writer);
                Ok(())
            };
            let witness =
                PackedWitness::from_writers(&prefix, blocks, fill, reusable.take()).unwrap();
            let values: Vec<_> =
                (0..witness.variables()).map(|i| value(&witness.view(), i)).collect();
            assert_eq!(values, [&[Fr::ONE][..], &inputs, &privates].concat(), "seed {seed}");
            assert_eq!(witness.public_inputs(), inputs);
            reusable = Some(witness);
        }
    }

    #[test]
    fn blocks_of_different_sizes_are_an_error() {
        let fill = |block, writer: &mut WitnessWriter| {
            writer.bits(0, 1 + u32::from(block == 2));
            Ok(())
        };
        let outcome = PackedWitness::from_writers(&WitnessWriter::default(), 4, fill, None);
        assert!(outcome.err().unwrap().to_string().starts_with("block 2 allocates"));
    }
}
