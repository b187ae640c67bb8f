//! Multi-scalar multiplication on the CPU: Pippenger's buckets, with signed digits.

use ff::PrimeField;
use group::Group;
use proofbay_plugin_api::{Call, Circuit, Result, Scalar, VariableSet, Witness};
use rayon::prelude::*;

use crate::{Accumulators, Curve, Fr, fr};

/// How many terms are added between two checks of the cancel flag.
const STRIDE: usize = 1 << 14;
/// How many additions ahead a bucket is prefetched.
const LOOKAHEAD: usize = 16;
/// A smaller grid of buckets has too few additions for each inversion.
const LEAST_GRID_ROWS: usize = 8;

/// One product of an MSM.
#[derive(Clone, Copy)]
pub struct Term {
    scalar: [u8; 32],
    point: u32,
}

impl Term {
    /// `scalar` times point number `point`.
    pub fn new(scalar: Fr, point: usize) -> Self {
        Self { scalar: scalar.to_repr(), point: point as u32 }
    }
}

/// Digit number `window` of a little-endian scalar, in Booth's recoding with `width` ≤ 24 bits. It
/// lies between ±2^(width − 1); 256 bits' worth of digits make up the scalar.
#[inline]
pub fn signed_digit(scalar: &[u8; 32], window: usize, width: usize) -> i32 {
    let bits_from = |start: usize| {
        let first = (start / 8).min(28);
        let word = u32::from_le_bytes(std::array::from_fn(|i| scalar[first + i]));
        word.unbounded_shr((start - 8 * first) as u32)
    };
    // The window's bits, above the top bit of the window below.
    let bits = (window * width).checked_sub(1).map_or_else(|| bits_from(0) << 1, bits_from)
        & ((2 << width) - 1);
    ((bits + 1) >> 1) as i32 - ((bits >> width) << width) as i32
}

/// The sum of `terms` over `points`.
pub fn msm<P: Curve>(points: &[P], terms: &[Term], call: &Call<'_>) -> Result<P::Group> {
    // A task is one window of one part of the terms. Summing a bucket costs about three additions.
    let threads = rayon::current_num_threads();
    let time = |&(width, parts): &(usize, usize)| {
        let rounds = (parts * 256usize.div_ceil(width)).div_ceil(threads);
        rounds * (terms.len().div_ceil(parts) + (3 << (width - 1)))
    };
    let plans =
        (2..=17).flat_map(|width| (1..=threads.div_ceil(4)).map(move |parts| (width, parts)));
    let (width, parts) = plans.min_by_key(time).expect("the ranges are not empty");
    let part = terms.len().div_ceil(parts).max(1);

    let window = |window| -> Result<P::Group> {
        terms.par_chunks(part).map(|terms| window_sum(points, terms, window, width, call)).sum()
    };
    let sums: Vec<_> = (0..256usize.div_ceil(width))
        .into_par_iter()
        .with_max_len(1)
        .map(window)
        .collect::<Result<_>>()?;
    Ok(sums.iter().rev().fold(P::Group::identity(), |total, sum| {
        (0..width).fold(total, |total, _| total.double()) + sum
    }))
}

fn window_sum<P: Curve>(
    points: &[P],
    terms: &[Term],
    window: usize,
    width: usize,
    call: &Call<'_>,
) -> Result<P::Group> {
    let mut buckets = Accumulators::new(1 << (width - 1));
    for terms in terms.chunks(STRIDE) {
        call.check_cancelled()?;
        let entry = |term: &Term| {
            let digit = signed_digit(&term.scalar, window, width);
            Some(((digit.unsigned_abs() as usize).checked_sub(1)?, term.point, digit < 0))
        };
        let entries: Vec<_> = terms.iter().filter_map(entry).collect();
        for (i, &(bucket, point, subtract)) in entries.iter().enumerate() {
            entries.get(i + LOOKAHEAD).inspect(|(bucket, ..)| buckets.prefetch(*bucket));
            buckets.add(bucket, &points[point as usize], subtract);
        }
    }
    Ok(weighted_sum(&buckets.finish()))
}

/// Σ (i + 1)·`buckets[i]`. With the buckets in a grid, a bucket's weight is its column's plus its
/// row's. So batched additions sum the rows and the columns, and only those few are weighted.
fn weighted_sum<P: Curve>(buckets: &[P]) -> P::Group {
    let running_sum = |points: &[P]| {
        let mut running = P::Group::identity();
        points.iter().rfold(running, |sum, point| {
            running += point.to_affine();
            sum + running
        })
    };
    let rows = 1 << (buckets.len().ilog2() / 2);
    let columns = buckets.len() / rows;
    if rows < LEAST_GRID_ROWS {
        return running_sum(buckets);
    }
    let mut sums = Accumulators::new(columns + rows);
    for diagonal in 0..columns {
        for row in 0..rows {
            let column = (row + diagonal) % columns;
            sums.add(column, &buckets[row * columns + column], false);
            sums.add(columns + row, &buckets[row * columns + column], false);
        }
        sums.flush();
    }
    let sums = sums.finish();
    let by_row =
        (0..columns.ilog2()).fold(running_sum(&sums[columns + 1..]), |sum, _| sum.double());
    running_sum(&sums[..columns]) + by_row
}

/// Where a variable's point is in L. A derived key has its set `in_l`; any other has a point for
/// each private variable.
#[inline]
pub fn position_in_l(
    circuit: &Circuit<'_>,
    in_l: Option<&VariableSet<'_>>,
    variable: usize,
) -> Option<usize> {
    in_l.map_or(variable.checked_sub(circuit.inputs as usize), |set| set.position(variable))
}

/// Σ zᵢ·`points[position(i)]` over the variables that have a position.
pub fn witness_sum<P: Curve>(
    points: &[P],
    position: impl Fn(usize) -> Option<usize> + Sync,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<P::Group> {
    let ones = sum_of_ones(points, &position, witness, call)?;
    let terms = wide_values(&position, witness).map(|(point, value)| Term::new(fr(value), point));
    Ok(ones + msm(points, &terms.collect::<Vec<_>>(), call)?)
}

/// The part of [`witness_sum`] that the packed ones give.
pub fn sum_of_ones<P: Curve>(
    points: &[P],
    position: impl Fn(usize) -> Option<usize> + Sync,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<P::Group> {
    const PARTIAL_SUMS: usize = 1024;
    const WORDS: usize = 1 << 12;
    let sum = |(chunk, words): (usize, &[u64])| {
        call.check_cancelled()?;
        let mut partials = Accumulators::new(PARTIAL_SUMS);
        let ones = (chunk * WORDS..).zip(words).flat_map(members).filter_map(&position);
        ones.zip((0..PARTIAL_SUMS).cycle())
            .for_each(|(point, partial)| partials.add(partial, &points[point], false));
        let partials = partials.finish().into_iter().filter(|partial| !partial.is_infinity());
        Ok(partials.fold(P::Group::identity(), |sum, partial| sum + partial.to_affine()))
    };
    witness.ones.par_chunks(WORDS).enumerate().map(sum).sum()
}

/// The position and the value of each wide variable that has a position.
pub fn wide_values(
    position: &(impl Fn(usize) -> Option<usize> + Sync),
    witness: &Witness<'_>,
) -> impl ParallelIterator<Item = (usize, Scalar)> {
    let of_word = move |(index, word)| {
        let values = &witness.values[witness.wide.ranks[index] as usize..];
        members((index, word))
            .zip(values)
            .filter_map(move |(variable, &value)| Some((position(variable)?, value)))
    };
    witness.wide.words.par_iter().enumerate().flat_map_iter(of_word)
}

/// The variables in word number `index` of a set.
fn members((index, &word): (usize, &u64)) -> impl Iterator<Item = usize> + use<> {
    let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use ff::Field;
    use proofbay_lanes::Arithmetic;
    use proofbay_plugin_api::{G1, G2, Priority};
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn equals_double_and_add<P: Curve>(seed: u64, count: usize) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Few distinct points and scalars, so that buckets get equal and opposite
        // points, and many collisions.
        let distinct: Vec<_> = (0..=seed % 9).map(|_| P::Group::random(&mut rng)).collect();
        let points: Vec<_> =
            distinct.iter().flat_map(|point| [*point, -*point].map(P::from_group)).collect();
        let common = [Fr::ZERO, Fr::ONE, -Fr::ONE, Fr::TWO_INV, Fr::random(&mut rng)];
        let mut weights = vec![Fr::ZERO; points.len()];
        let mut term = |_| {
            let scalar =
                common.get(rng.gen_range(0..10)).copied().unwrap_or_else(|| Fr::random(&mut rng));
            let point = rng.gen_range(0..points.len());
            weights[point] += scalar;
            Term::new(scalar, point)
        };
        let terms: Vec<_> = (0..count).map(&mut term).collect();
        let expected: P::Group = points
            .iter()
            .zip(weights)
            .map(|(point, weight)| (P::Group::identity() + point.to_affine()) * weight)
            .sum();
        let sum =
            msm(&points, &terms, &Call::new(Priority::NORMAL, &AtomicBool::new(false), &|_| ()));
        assert_eq!(sum.unwrap(), expected, "seed {seed}, {count} terms");
    }

    #[test]
    fn buckets_equal_double_and_add() {
        for arithmetic in [Arithmetic::Portable, Arithmetic::usual()] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(9);
            let pool =
                pool.start_handler(move |_| arithmetic.use_on_this_thread()).build().unwrap();
            for (seed, count) in (0..).zip([0, 1, 2, 3, 10, 100, 1023, 1024, 1025, 3000, 20_000]) {
                pool.install(|| equals_double_and_add::<G1>(seed, count));
                pool.install(|| equals_double_and_add::<G2>(seed, count));
            }
        }
    }
}
