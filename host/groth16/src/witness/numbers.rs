//! Packing a witness from little-endian numbers, on all threads.

use ff::{Field, PrimeField};
use proofbay_plugin_api::Scalar;
use rayon::prelude::*;

use super::{PackedWitness, allocate, rank, take, too_many_variables};
use crate::circuit::SIZE_LIMIT;
use crate::convert::to_abi;
use crate::pages::populate;
use crate::{Fr, Variable, WitnessError};

/// One parallel task handles the variables of this many 64-bit words of the bitmaps.
const TASK_WORDS: usize = if cfg!(test) { 2 } else { 256 };

impl PackedWitness {
    /// The witness with these inputs and private variables, without the constant 1.
    ///
    /// The private variables listed in `zeroed` are set to 0. They are numbered as in a witness,
    /// after the constant and the inputs. `too_large` makes the error for a value that is not less
    /// than the field's modulus.
    #[doc(hidden)]
    pub fn from_numbers(
        inputs: &[[u8; 32]],
        privates: &[[u8; 32]],
        zeroed: &[usize],
        too_large: impl FnOnce(Variable) -> WitnessError,
    ) -> Result<Self, WitnessError> {
        let numbers = Numbers { one: Fr::ONE.to_repr(), inputs, privates };
        numbers.pack(zeroed)?.map_err(|variable| match variable.checked_sub(1 + inputs.len()) {
            Some(private) => too_large(Variable::Private(private)),
            None => too_large(Variable::Input(variable - 1)),
        })
    }
}

struct Numbers<'a> {
    one: [u8; 32],
    inputs: &'a [[u8; 32]],
    privates: &'a [[u8; 32]],
}

impl Numbers<'_> {
    fn get(&self, variable: usize) -> &[u8; 32] {
        match variable.checked_sub(1 + self.inputs.len()) {
            Some(private) => &self.privates[private],
            None if variable == 0 => &self.one,
            None => &self.inputs[variable - 1],
        }
    }

    /// Packs the numbers. The inner error is the first variable whose value is not less than the
    /// field's modulus.
    fn pack(&self, zeroed: &[usize]) -> Result<Result<PackedWitness, usize>, WitnessError> {
        let inputs = 1 + self.inputs.len();
        let variables = inputs + self.privates.len();
        if variables > SIZE_LIMIT {
            return Err(too_many_variables());
        }
        let classify = |word: usize| {
            let (mut ones, mut wide) = (0, 0);
            for variable in 64 * word..variables.min(64 * word + 64) {
                let [low, rest @ ..]: [u64; 4] = bytemuck::pod_read_unaligned(self.get(variable));
                let is_wide = variable < inputs || low > 1 || rest != [0; 3];
                wide |= u64::from(is_wide) << (variable % 64);
                ones |= u64::from(!is_wide && low == 1) << (variable % 64);
            }
            (ones, wide)
        };
        let words = (0..variables.div_ceil(64)).into_par_iter().with_min_len(TASK_WORDS);
        let (mut ones, mut wide): (Vec<u64>, Vec<u64>) = words.map(classify).unzip();
        for &variable in zeroed {
            ones[variable / 64] &= !(1 << (variable % 64));
            wide[variable / 64] &= !(1 << (variable % 64));
        }

        let count = |words: &[u64]| words.iter().map(|word| word.count_ones() as usize).sum();
        let (mut buffer, _) = allocate(variables, count(&wide), None)?;
        let [counts, own_ones, own_wide, ranks, values] = buffer.sections_mut();
        counts.copy_from_slice(bytemuck::cast_slice(&[inputs as u32, variables as u32]));
        own_ones.copy_from_slice(bytemuck::cast_slice(&ones));
        own_wide.copy_from_slice(bytemuck::cast_slice(&wide));
        rank(&wide, bytemuck::cast_slice_mut(ranks));

        let mut values = bytemuck::cast_slice_mut::<_, Scalar>(values);
        let tasks = wide.chunks(TASK_WORDS).map(|words| (words, take(&mut values, count(words))));
        let tasks = Vec::from_iter(tasks).into_par_iter().enumerate();
        let failure = tasks.find_map_first(|(task, (words, values))| {
            self.convert(64 * TASK_WORDS * task, words, values).err()
        });
        Ok(failure.map_or(Ok(PackedWitness(buffer.into())), Err))
    }

    /// Converts the values of the variables whose bits are set in `words`, and stores them in
    /// `values`. The first bit of `words` stands for variable `first`.
    fn convert(&self, first: usize, words: &[u64], values: &mut [Scalar]) -> Result<(), usize> {
        populate(values);
        let members = (first..).step_by(64).zip(words).flat_map(|(first, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| first + rest.trailing_zeros() as usize)
        });
        for (variable, value) in members.zip(values) {
            *value = to_abi(Fr::from_repr_vartime(*self.get(variable)).ok_or(variable)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn threads_pack_the_bytes_that_one_writer_does() {
        for seed in 0..100 {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            let mut draw = |count| {
                let value = |_| match rng.gen_range(0..5) {
                    small @ 0..3 => Fr::from(small),
                    3 => Fr::from_u128(1 << 64 | 1),
                    _ => Fr::random(&mut *rng),
                };
                Vec::from_iter((0..count).map(value))
            };
            let inputs = draw(seed % 7 * 11);
            let mut privates = draw(seed * 7);
            let numbers = |values: &[Fr]| Vec::from_iter(values.iter().map(Fr::to_repr));
            let zeroed =
                Vec::from_iter((0..privates.len()).step_by(13).map(|k| 1 + inputs.len() + k));
            let fast = PackedWitness::from_numbers(
                &numbers(&inputs),
                &numbers(&privates),
                &zeroed,
                |_| unreachable!("every number is a scalar"),
            );
            privates.iter_mut().step_by(13).for_each(|value| *value = Fr::ZERO);
            let simple = PackedWitness::from_values(inputs, privates).unwrap();
            assert!(fast.unwrap().buffer().bytes() == simple.buffer().bytes(), "seed {seed}");
        }
    }
}
