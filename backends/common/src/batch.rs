//! Batched affine additions. With the inversion shared, each takes six field multiplications, where
//! a projective addition takes ten.

use group::Group;
use proofbay_lanes::{LANES, Lanes};

use crate::{Curve, Field};

/// The additions that share an inversion.
const BATCH: usize = 1024;
/// If this many deferred additions hit one sum, they are done at once in projective form.
const PROJECTIVE_THRESHOLD: usize = 4;

/// An array of sums of points. Additions are queued until there is a full batch.
pub struct Accumulators<P: Curve> {
    sums: Vec<P>,
    /// Whether each sum has an addition waiting. A batch can hold only one for it.
    busy: Vec<bool>,
    waiting: Vec<Addition<P>>,
    /// Additions that found their sum busy, and go into the next batch.
    deferred: Vec<(usize, P)>,
}

/// A point that waits to be added to a sum.
pub struct Addition<P> {
    point: P,
    index: u32,
    subtract: bool,
}

impl<P: Curve> Accumulators<P> {
    /// `count` sums, all at infinity.
    pub fn new(count: usize) -> Self {
        Self {
            sums: vec![P::zeroed(); count],
            busy: vec![false; count],
            waiting: Vec::new(),
            deferred: Vec::new(),
        }
    }

    /// Adds `point` to sum number `index`, or with `subtract` its opposite.
    #[inline]
    pub fn add(&mut self, index: usize, point: &P, subtract: bool) {
        self.schedule(index, point, subtract);
        if self.waiting.len() >= BATCH || self.deferred.len() >= BATCH / 2 {
            self.flush();
        }
    }

    /// Prefetches sum number `index` into the cache.
    #[inline]
    pub(crate) fn prefetch(&self, index: usize) {
        #[cfg(target_arch = "x86_64")]
        for offset in (0..size_of::<P>()).step_by(64).chain([size_of::<P>() - 1]) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let address = self.sums.as_ptr().wrapping_add(index).wrapping_byte_add(offset);
            // SAFETY: every x86-64 processor has the instruction, and no address makes it fault.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
    }

    /// Completes the queued additions, and returns the sums.
    pub fn finish(mut self) -> Vec<P> {
        while !self.waiting.is_empty() {
            self.flush();
        }
        self.sums
    }

    #[inline]
    fn schedule(&mut self, index: usize, point: &P, subtract: bool) {
        let signed = || {
            let mut point = *point;
            subtract.then(|| point.negate());
            point
        };
        let sum = &mut self.sums[index];
        // One word of x settles the usual case, in which neither is at infinity and they differ.
        let [ours, theirs] = [&*sum, point]
            .map(|point| bytemuck::cast_slice::<P, u64>(std::slice::from_ref(point))[0]);
        let is_usual = ours != theirs && ours != 0 && theirs != 0;
        if !is_usual && point.is_infinity() {
            return;
        }
        if self.busy[index] {
            self.deferred.push((index, signed()));
        } else if !is_usual && sum.is_infinity() {
            *sum = signed();
        } else if !is_usual && sum.xy().0 == point.xy().0 {
            // The points are equal or opposite, so the chord formula would divide by zero.
            *sum = if *sum == signed() { projective_sum([*sum; 2]) } else { P::zeroed() };
        } else {
            self.busy[index] = true;
            self.waiting.push(Addition { point: *point, index: index as u32, subtract });
        }
    }

    /// Does the waiting additions.
    pub(crate) fn flush(&mut self) {
        P::add_chords(&mut self.sums, &self.waiting);
        self.waiting.iter().for_each(|addition| self.busy[addition.index as usize] = false);
        self.waiting.clear();
        self.retry_deferred();
    }

    /// Schedules the deferred additions. Many on one sum would take a batch each, so those are
    /// summed in projective form instead.
    fn retry_deferred(&mut self) {
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(|&(index, _)| index);
        for same in deferred.chunk_by(|a, b| a.0 == b.0) {
            let index = same[0].0;
            if same.len() >= PROJECTIVE_THRESHOLD {
                self.sums[index] =
                    projective_sum(same.iter().map(|&(_, point)| point).chain([self.sums[index]]));
            } else {
                for (_, point) in same {
                    self.schedule(index, point, false);
                }
            }
        }
    }
}

/// Does additions into distinct sums, with Montgomery's trick for the inverses of x₂ − x₁. Each lane
/// keeps a running product of its own.
#[inline(always)]
pub(crate) fn add_chords<L: Lanes<Element = P::Field>, P: Curve>(
    sums: &mut [P],
    additions: &[Addition<P>],
) {
    // Spare lanes repeat the last addition, which does no harm.
    let at =
        |group: usize, lane: usize| &additions[(L::WIDTH * group + lane).min(additions.len() - 1)];
    let groups = additions.len().div_ceil(L::WIDTH);
    let mut products: Vec<L> = Vec::with_capacity(groups);
    for group in 0..groups {
        let x1 = L::load(|lane| sums[at(group, lane).index as usize].xy().0);
        let dx = L::load(|lane| at(group, lane).point.xy().0).minus(&x1);
        products.push(if group == 0 { dx } else { dx.times(&products[group - 1]) });
    }
    let Some(totals) = products.last() else { return };
    let inverses = invert(&totals.to_array()[..L::WIDTH]);
    let mut inverse = L::load(|lane| &inverses[lane]);

    for group in (0..groups).rev() {
        let additions: [_; LANES] = std::array::from_fn(|lane| at(group, lane % L::WIDTH));
        let sum = |lane: usize| additions[lane].index as usize;
        let signs =
            additions[..L::WIDTH].iter().rfold(0, |mask, it| mask << 1 | u8::from(it.subtract));
        let x1 = L::load(|lane| sums[sum(lane)].xy().0);
        let y1 = L::load(|lane| sums[sum(lane)].xy().1);
        let x2 = L::load(|lane| additions[lane].point.xy().0);
        let y2 = L::load(|lane| additions[lane].point.xy().1).negated_where(signs);
        let mut slope = y2.minus(&y1).times(&inverse);
        if group > 0 {
            slope = slope.times(&products[group - 1]);
            inverse = inverse.times(&x2.minus(&x1));
        }
        let x3 = slope.squared().minus(&x1).minus(&x2);
        let y3 = slope.times(&x1.minus(&x3)).minus(&y1);
        x3.store(sums, |sums, lane| sums[sum(lane)].xy_mut().0);
        y3.store(sums, |sums, lane| sums[sum(lane)].xy_mut().1);
    }
}

/// Montgomery's trick again, across the lanes.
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

fn projective_sum<P: Curve>(points: impl IntoIterator<Item = P>) -> P {
    P::from_group(
        points.into_iter().fold(P::Group::identity(), |sum, point| sum + point.to_affine()),
    )
}
