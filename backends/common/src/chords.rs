//! One batch of affine additions. With the inversion shared, each takes six field multiplications,
//! where a projective addition takes ten.

use std::array::from_fn;

use group::Group;
use proofbay_lanes::{LANES, Lanes};

use crate::{Curve, Field};

/// The operands of an addition are prefetched this many additions before they are needed.
const LOOKAHEAD: usize = 24;

/// Which point is added to which sum.
#[derive(Clone, Copy)]
pub struct Addition {
    sum: u32,
    point: u32,
    subtract: bool,
}

impl Addition {
    #[inline]
    pub(crate) fn new(sum: usize, point: usize, subtract: bool) -> Self {
        Self { sum: sum as u32, point: point as u32, subtract }
    }

    #[inline]
    pub(crate) fn sum(&self) -> usize {
        self.sum as usize
    }

    /// The point to add: negated if this addition is a subtraction.
    pub(crate) fn addend<P: Curve>(&self, points: &[P]) -> P {
        let mut point = points[self.point as usize];
        self.subtract.then(|| point.negate());
        point
    }

    #[inline(always)]
    fn prefetch<P>(&self, sums: &[P], points: &[P]) {
        prefetch(sums.as_ptr().wrapping_add(self.sum()));
        prefetch(points.as_ptr().wrapping_add(self.point as usize));
    }

    /// Whether this addition needs the general formula, the chord through two finite points with
    /// different x. If not (an operand is at infinity, or the points are equal or opposite), this
    /// function does the addition itself.
    #[inline(always)]
    fn needs_chord<P: Curve>(&self, sums: &mut [P], points: &[P]) -> bool {
        let (sum, point) = (&mut sums[self.sum()], &points[self.point as usize]);
        // Comparing the first word of each x is enough to recognise the usual case: neither point
        // is at infinity, and their x differ.
        let [ours, theirs] =
            [&*sum, point].map(|it| bytemuck::cast_slice::<P, u64>(std::slice::from_ref(it))[0]);
        if ours != theirs && ours != 0 && theirs != 0 {
            return true;
        }
        if sum.is_infinity() {
            *sum = self.addend(points);
        } else if sum.xy().0 == point.xy().0 && !point.is_infinity() {
            *sum = match *sum == self.addend(points) {
                true => P::from_group((P::Group::identity() + sum.to_affine()).double()),
                false => P::zeroed(),
            };
        } else {
            return !point.is_infinity();
        }
        false
    }
}

/// Does `additions`, which must all go into different sums. Montgomery's batch inversion gives the
/// inverse of each x₂ − x₁, with a separate running product in each lane.
#[inline(always)]
pub(crate) fn add_batch<L: Lanes<Element = P::Field>, P: Curve>(
    sums: &mut [P],
    points: &[P],
    additions: &[Addition],
) {
    let mut chords = Vec::with_capacity(additions.len() + L::WIDTH);
    let mut products: Vec<L> = Vec::with_capacity(additions.len().div_ceil(L::WIDTH));
    // The operands are first read in the loop that computes the running products, so that the
    // multiplications hide the latency of the cache misses.
    let mut rest = additions;
    loop {
        let start = chords.len();
        while chords.len() < start + L::WIDTH
            && let Some(addition) = rest.split_off_first()
        {
            if let Some(later) = rest.get(LOOKAHEAD) {
                later.prefetch(sums, points);
            }
            if addition.needs_chord(sums, points) {
                chords.push(*addition);
            }
        }
        // Spare lanes repeat the last addition, which does no harm.
        let Some(&last) = chords[start..].last() else { break };
        chords.resize(start + L::WIDTH, last);
        let [ours, theirs] = operands::<L, P>(sums, points, &chords[start..]);
        let dx = L::load(|lane| theirs[lane].xy().0).minus(&L::load(|lane| ours[lane].xy().0));
        let product = match products.last() {
            Some(before) => dx.times(before),
            None => dx,
        };
        products.push(product);
    }
    let Some(totals) = products.last() else { return };
    let inverses = invert(&totals.to_array()[..L::WIDTH]);
    let mut inverse = L::load(|lane| &inverses[lane]);

    for (number, group) in chords.chunks_exact(L::WIDTH).enumerate().rev() {
        // The operands of a whole batch do not fit in the L1 cache, so they are prefetched again.
        for next in chords[..number * L::WIDTH].iter().rev().take(L::WIDTH) {
            next.prefetch(sums, points);
        }
        let [ours, theirs] = operands::<L, P>(sums, points, group);
        let signs = group.iter().rfold(0, |mask, it| mask << 1 | u8::from(it.subtract));
        let x1 = L::load(|lane| ours[lane].xy().0);
        let y1 = L::load(|lane| ours[lane].xy().1);
        let x2 = L::load(|lane| theirs[lane].xy().0);
        let y2 = L::load(|lane| theirs[lane].xy().1).negated_where(signs);
        let mut slope = y2.minus(&y1).times(&inverse);
        if number > 0 {
            slope.multiply_by(&products[number - 1]);
            inverse.multiply_by(&x2.minus(&x1));
        }
        let x3 = slope.squared().minus(&x1).minus(&x2);
        let y3 = slope.times(&x1.minus(&x3)).minus(&y1);
        x3.store(sums, |sums, lane| sums[group[lane].sum()].xy_mut().0);
        y3.store(sums, |sums, lane| sums[group[lane].sum()].xy_mut().1);
    }
}

/// Each lane's sum, and each lane's point.
#[inline(always)]
fn operands<'a, L: Lanes, P>(
    sums: &'a [P],
    points: &'a [P],
    group: &[Addition],
) -> [[&'a P; LANES]; 2] {
    let group = &group[..L::WIDTH];
    [
        from_fn(|lane| &sums[group[lane % L::WIDTH].sum as usize]),
        from_fn(|lane| &points[group[lane % L::WIDTH].point as usize]),
    ]
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch<P>(point: *const P) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..=size_of::<P>().div_ceil(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let address = point.wrapping_byte_add((64 * line).min(size_of::<P>() - 1));
        // SAFETY: every x86-64 processor has the instruction, and no address makes it fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

/// Inverts each of `elements`, the lanes' total products, by Montgomery's batch inversion.
fn invert<F: Field>(elements: &[F]) -> Vec<F> {
    let mut results = elements.to_vec();
    for i in 1..elements.len() {
        let before = results[i - 1];
        results[i].multiply(&before);
    }
    let mut inverse = F::zeroed();
    inverse.set_inverse(&results[elements.len() - 1]);
    for i in (1..elements.len()).rev() {
        let before = results[i - 1];
        results[i].set_product(&inverse, &before);
        inverse.multiply(&elements[i]);
    }
    results[0] = inverse;
    results
}
