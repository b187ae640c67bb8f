//! Multi-scalar multiplication on the CPU: Pippenger's buckets, with signed digits.

use std::ops::Range;

use ff::PrimeField;
use group::Group;
use proofbay_plugin_api::{Call, Circuit, G1, G2, Result, Scalar, VariableSet, Witness};
use rayon::prelude::*;

use crate::batch::{BATCH, Sums};
use crate::chords::Addition;
use crate::{Curve, Fr, fr};

/// The number of bits that the windows cover: the 254 of a term's magnitude, and one for the carry
/// out of the signed digits.
const BITS: usize = 255;
/// How many terms are added between two checks of the cancel flag.
const STRIDE: usize = 1 << 16;
/// The minimum number of windows. With fewer, a window would have more than 17 bits, and its
/// buckets would not fit in any cache.
const LEAST_WINDOWS: usize = 15;
/// The minimum number of rows for the grid in [`weighted_sum`]. A smaller grid has too few
/// additions to share each inversion.
const LEAST_GRID_ROWS: usize = 8;

/// One term of an MSM: a scalar, and the index of the point that it multiplies.
#[derive(Clone, Copy)]
pub struct Term {
    /// A magnitude below 2^254, little-endian, with the sign in the top bit.
    scalar: [u8; 32],
    point: u32,
}

impl Term {
    /// `scalar` times point number `point`.
    pub fn new(scalar: Fr, point: usize) -> Self {
        let mut bytes = scalar.to_repr();
        if bytes[31] >= 0x40 {
            bytes = (-scalar).to_repr();
            bytes[31] |= 0x80;
        }
        Self { scalar: bytes, point: point as u32 }
    }

    /// The bucket addition that this term makes in the window that covers `bits`, or `None` if the
    /// term's digit in that window is zero.
    #[inline]
    fn addition(&self, bits: &Range<usize>) -> Option<Addition> {
        let digit = digit_at(&self.scalar, bits.start, bits.len());
        let bucket = (digit.unsigned_abs() as usize).checked_sub(1)?;
        Some(Addition::new(bucket, self.point as usize, (digit < 0) != self.is_negative()))
    }

    fn is_negative(&self) -> bool {
        self.scalar[31] >= 0x80
    }
}

/// Digit number `window` of a little-endian scalar, in Booth's recoding with windows of
/// `width` ≤ 24 bits. A digit lies between ±2^(width − 1). The digits of the windows that cover 256
/// bits together represent the scalar.
#[inline]
pub fn signed_digit(scalar: &[u8; 32], window: usize, width: usize) -> i32 {
    digit_at(scalar, window * width, width)
}

#[inline]
fn digit_at(scalar: &[u8; 32], start: usize, width: usize) -> i32 {
    let bits_from = |start: usize| {
        let first = (start / 8).min(28);
        let word = u32::from_le_bytes(std::array::from_fn(|i| scalar[first + i]));
        word.unbounded_shr((start - 8 * first) as u32)
    };
    // The window's bits, with the top bit of the next lower window appended as bit 0.
    let bits =
        start.checked_sub(1).map_or_else(|| bits_from(0) << 1, bits_from) & ((2 << width) - 1);
    ((bits + 1) >> 1) as i32 - ((bits >> width) << width) as i32
}

/// The sum of `terms` over `points`.
pub fn msm<P: Curve>(points: &[P], terms: &[Term], call: &Call<'_>) -> Result<P::Group> {
    let (count, parts) = plan(terms.len(), rayon::current_num_threads());
    let part = terms.len().div_ceil(parts).max(1);
    let windows = Vec::from_iter(windows(count));
    let sum = |bits| -> Result<P::Group> {
        terms.par_chunks(part).map(|terms| window_sum(points, terms, bits, call)).sum()
    };
    let sums: Vec<_> = windows.par_iter().with_max_len(1).map(sum).collect::<Result<_>>()?;
    Ok(windows.into_iter().zip(sums).rfold(P::Group::identity(), |total, (bits, sum)| {
        bits.fold(total, |total, _| total.double()) + sum
    }))
}

/// The bytes of buckets that `threads` threads need for MSMs of up to `terms` terms. The terms
/// themselves are not counted. Each thread holds the buckets of one window. Both groups are
/// counted, because the allocator still holds a thread's freed G1 buckets while the thread uses G2
/// buckets.
pub fn bucket_bytes(terms: usize, threads: usize) -> usize {
    let buckets = 1 << (BITS.div_ceil(plan(terms, threads).0) - 1);
    threads * buckets * (size_of::<G1>() + size_of::<G2>())
}

/// The range of bits of each of `count` windows. Their widths differ by at most one, since a short
/// last window would have too few buckets to fill a batch.
fn windows(count: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..count).map(move |window| window * BITS / count..(window + 1) * BITS / count)
}

/// Chooses how many windows to use and into how many parts to split the terms, for the least
/// estimated time. One parallel task handles one window of one part.
fn plan(terms: usize, threads: usize) -> (usize, usize) {
    // Costs are in units of one point addition. Reducing the buckets takes two additions for each.
    const BUCKET_COST: usize = 2;
    const INVERSION_COST: usize = 32;
    let time = |&(count, parts): &(usize, usize)| {
        let (additions, buckets) = (terms.div_ceil(parts), 1 << (BITS / count - 1));
        // The windows that are one bit wider have twice as many buckets, so take the average.
        let buckets = buckets + buckets * (BITS % count) / count;
        let inversions = additions / BATCH.min(buckets / 2);
        let task = additions + BUCKET_COST * buckets + INVERSION_COST * inversions;
        (count * parts).div_ceil(threads) * task
    };
    let counts = LEAST_WINDOWS..=BITS / 2;
    let most_parts = threads.div_ceil(4).max(2);
    let plans = counts.flat_map(|count| (1..=most_parts).map(move |parts| (count, parts)));
    plans.min_by_key(time).expect("the ranges are not empty")
}

fn window_sum<P: Curve>(
    points: &[P],
    terms: &[Term],
    bits: &Range<usize>,
    call: &Call<'_>,
) -> Result<P::Group> {
    let mut buckets = Sums::new(1 << (bits.len() - 1));
    for terms in terms.chunks(STRIDE) {
        call.check_cancelled()?;
        buckets.add_all(points, terms.iter().filter_map(|term| term.addition(bits)));
    }
    Ok(weighted_sum(&buckets.totals))
}

/// Σ (i + 1)·`buckets[i]`. If the buckets are arranged in a grid, a bucket's weight is the weight
/// of its column plus the weight of its row. So batched affine additions sum each row and each
/// column, and only those few sums go through the slower running sum that applies the weights.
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
    let mut sums = Sums::new(columns + rows);
    for diagonal in 0..columns {
        let additions = |row| {
            let column = (row + diagonal) % columns;
            [column, columns + row].map(|sum| Addition::new(sum, row * columns + column, false))
        };
        sums.add_all(buckets, (0..rows).flat_map(additions));
    }
    let sums = sums.totals;
    let by_row =
        (0..columns.ilog2()).fold(running_sum(&sums[columns + 1..]), |sum, _| sum.double());
    running_sum(&sums[..columns]) + by_row
}

/// The index of a variable's point in the L query, if it has one. A derived key has points for the
/// variables in the set `l_density`. Any other key has a point for each private variable.
#[inline]
pub fn position_in_l(
    circuit: &Circuit<'_>,
    l_density: Option<&VariableSet<'_>>,
    variable: usize,
) -> Option<usize> {
    l_density.map_or(variable.checked_sub(circuit.inputs as usize), |set| set.position(variable))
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

/// The part of [`witness_sum`] that comes from the variables that the witness stores as the bit 1.
pub fn sum_of_ones<P: Curve>(
    points: &[P],
    position: impl Fn(usize) -> Option<usize> + Sync,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<P::Group> {
    const WORDS: usize = 1 << 12;
    let sum = |(chunk, words): (usize, &[u64])| {
        call.check_cancelled()?;
        let mut partials = Sums::new(BATCH);
        let ones = (chunk * WORDS..).zip(words).flat_map(members).filter_map(&position);
        let addition = |(i, point)| Addition::new(i % BATCH, point, false);
        partials.add_all(points, ones.enumerate().map(addition));
        let partials = partials.totals.into_iter().filter(|partial| !partial.is_infinity());
        Ok(partials.fold(P::Group::identity(), |sum, partial| sum + partial.to_affine()))
    };
    witness.ones.par_chunks(WORDS).enumerate().map(sum).sum()
}

/// The position and the value of each variable that has a position and is wide, that is, stored as
/// a whole scalar and not as a bit.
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

/// The variables whose bits are set in `word`, which is word number `index` of a bitmap.
fn members((index, &word): (usize, &u64)) -> impl Iterator<Item = usize> + use<> {
    let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use ff::Field;
    use proofbay_lanes::Arithmetic;
    use proofbay_plugin_api::Priority;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn equals_double_and_add<P: Curve>(seed: u64, count: usize) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Few distinct points and scalars, so that buckets get equal and opposite
        // points, and many collisions.
        let distinct: Vec<_> = (0..=seed % 9).map(|_| P::Group::random(&mut rng)).collect();
        let signed = distinct.iter().flat_map(|point| [*point, -*point]);
        let points: Vec<_> = signed.chain([P::Group::identity()]).map(P::from_group).collect();
        // For a scalar of 2^254 or more, a term stores the negated scalar and a sign bit.
        let edge = Fr::from(2).pow_vartime([254]);
        let random = Fr::random(&mut rng);
        let common = [Fr::ZERO, Fr::ONE, -Fr::ONE, Fr::TWO_INV, edge, edge - Fr::ONE, random];
        let mut weights = vec![Fr::ZERO; points.len()];
        let mut term = |_| {
            let scalar =
                common.get(rng.gen_range(0..14)).copied().unwrap_or_else(|| Fr::random(&mut rng));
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
    fn the_digits_of_any_number_of_windows_make_up_the_scalar() {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let edge = Fr::from(2).pow_vartime([254]);
        for count in LEAST_WINDOWS..=BITS / 2 {
            for scalar in [-Fr::ONE, edge - Fr::ONE, edge, Fr::random(&mut *rng)] {
                let term = Term::new(scalar, 0);
                let magnitude = windows(count).rfold(Fr::ZERO, |total, bits| {
                    let digit = digit_at(&term.scalar, bits.start, bits.len());
                    let size = Fr::from(u64::from(digit.unsigned_abs()));
                    total * Fr::from(1 << bits.len()) + if digit < 0 { -size } else { size }
                });
                assert_eq!(if term.is_negative() { -magnitude } else { magnitude }, scalar);
            }
        }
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
