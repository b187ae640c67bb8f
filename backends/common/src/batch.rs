//! Batched affine additions. With the inversion shared, each takes six field multiplications, where
//! a projective addition takes ten.

use bytemuck::Zeroable;
use group::Group;

use crate::{Curve, Field};

/// The additions that share an inversion.
const BATCH: usize = 512;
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
    /// Room for the running products of the waiting additions' denominators.
    products: Vec<P::Field>,
}

struct Addition<P> {
    index: usize,
    point: P,
}

impl<P: Curve> Accumulators<P> {
    /// `count` sums, all at infinity.
    pub fn new(count: usize) -> Self {
        Self {
            sums: vec![P::zeroed(); count],
            busy: vec![false; count],
            waiting: Vec::new(),
            deferred: Vec::new(),
            products: Vec::new(),
        }
    }

    /// Adds `point` to sum number `index`, or with `subtract` its opposite.
    #[inline]
    pub fn add(&mut self, index: usize, point: &P, subtract: bool) {
        if let Some(copy) = self.schedule(index, point, subtract)
            && subtract
        {
            copy.negate();
        }
        if self.waiting.len() >= BATCH || self.deferred.len() >= BATCH {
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

    /// Queues an addition. Returns the stored copy of `point`, for the caller to negate, or `None`
    /// if the addition is already complete.
    #[inline]
    fn schedule(&mut self, index: usize, point: &P, subtract: bool) -> Option<&mut P> {
        let sum = &mut self.sums[index];
        if point.is_infinity() {
            None
        } else if self.busy[index] {
            Some(&mut self.deferred.push_mut((index, *point)).1)
        } else if sum.is_infinity() {
            *sum = *point;
            Some(sum)
        } else if sum.xy().0 == point.xy().0 {
            // The points are equal or opposite, so the chord formula would divide by zero.
            let equal = (sum.xy().1 == point.xy().1) != subtract;
            *sum = if equal { projective_sum([*sum; 2]) } else { P::zeroed() };
            None
        } else {
            self.busy[index] = true;
            Some(&mut self.waiting.push_mut(Addition { index, point: *point }).point)
        }
    }

    /// Does the waiting additions, with Montgomery's trick for the inverses of x₂ − x₁.
    fn flush(&mut self) {
        let [mut dx, mut dy, mut slope, mut inverse] = [P::Field::zeroed(); 4];
        self.products.resize(self.waiting.len(), dx);
        for (i, Addition { index, point }) in self.waiting.iter().enumerate() {
            let (before, own) = self.products.split_at_mut(i);
            own[0].set_difference(point.xy().0, self.sums[*index].xy().0);
            before.last().inspect(|product| own[0].multiply(product));
        }
        self.products.last().inspect(|product| inverse.set_inverse(product));

        for (i, Addition { index, point }) in self.waiting.iter_mut().enumerate().rev() {
            let (x1, y1) = self.sums[*index].xy_mut();
            let (x2, y2) = point.xy_mut();
            dx.set_difference(x2, x1);
            dy.set_difference(y2, y1);
            slope.set_product(&dy, &inverse);
            self.products[..i].last().inspect(|product| slope.multiply(product));
            inverse.multiply(&dx);
            // x₃ = slope² − x₂ − x₁, and y₃ = slope·(x₂ − x₃) − y₂.
            dx.set_square(&slope);
            dx.subtract(x2);
            x1.subtract_from(&dx);
            x2.subtract(x1);
            y1.set_product(&slope, x2);
            y1.subtract(y2);
            self.busy[*index] = false;
        }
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

fn projective_sum<P: Curve>(points: impl IntoIterator<Item = P>) -> P {
    P::from_group(
        points.into_iter().fold(P::Group::identity(), |sum, point| sum + point.to_affine()),
    )
}
