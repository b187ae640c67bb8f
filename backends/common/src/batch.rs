//! Affine additions that share one inversion: six products each, where a projective one takes ten.

use bytemuck::Zeroable;
use group::Group;

use crate::{Curve, Field};

/// The additions that share an inversion.
const BATCH: usize = 512;
/// From this many additions to one sum in a batch, they are done in projective form.
const CROWD: usize = 4;

/// Numbered sums of points. Additions wait until a batch of them is ready.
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

    /// Starts fetching sum number `index`, which is about to be added to.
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

    /// The sums.
    pub fn finish(mut self) -> Vec<P> {
        while !self.waiting.is_empty() {
            self.flush();
        }
        self.sums
    }

    /// Returns the place that `point` was copied to, unless the addition is done already.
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
            // The two are equal or opposite, which the chord through them cannot add.
            let equal = (sum.xy().1 == point.xy().1) != subtract;
            *sum = if equal { slow_sum([*sum; 2]) } else { P::zeroed() };
            None
        } else {
            self.busy[index] = true;
            Some(&mut self.waiting.push_mut(Addition { index, point: *point }).point)
        }
    }

    /// Does the waiting additions, with Montgomery's trick for the inverses of x₂ − x₁.
    fn flush(&mut self) {
        let [mut run, mut rise, mut slope, mut inverse] = [P::Field::zeroed(); 4];
        self.products.resize(self.waiting.len(), run);
        for (i, Addition { index, point }) in self.waiting.iter().enumerate() {
            let (before, own) = self.products.split_at_mut(i);
            own[0].set_difference(point.xy().0, self.sums[*index].xy().0);
            before.last().inspect(|product| own[0].multiply(product));
        }
        self.products.last().inspect(|product| inverse.set_inverse(product));

        for (i, Addition { index, point }) in self.waiting.iter_mut().enumerate().rev() {
            let (x1, y1) = self.sums[*index].xy_mut();
            let (x2, y2) = point.xy_mut();
            run.set_difference(x2, x1);
            rise.set_difference(y2, y1);
            slope.set_product(&rise, &inverse);
            self.products[..i].last().inspect(|product| slope.multiply(product));
            inverse.multiply(&run);
            // x₃ = slope² − x₂ − x₁, and y₃ = slope·(x₂ − x₃) − y₂.
            run.set_square(&slope);
            run.subtract(x2);
            x1.subtract_from(&run);
            x2.subtract(x1);
            y1.set_product(&slope, x2);
            y1.subtract(y2);
            self.busy[*index] = false;
        }
        self.waiting.clear();
        self.retry_deferred();
    }

    /// Schedules the deferred additions. A crowd on one sum would take a batch each.
    fn retry_deferred(&mut self) {
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(|&(index, _)| index);
        for same in deferred.chunk_by(|a, b| a.0 == b.0) {
            let index = same[0].0;
            if same.len() >= CROWD {
                self.sums[index] =
                    slow_sum(same.iter().map(|&(_, point)| point).chain([self.sums[index]]));
            } else {
                for (_, point) in same {
                    self.schedule(index, point, false);
                }
            }
        }
    }
}

fn slow_sum<P: Curve>(points: impl IntoIterator<Item = P>) -> P {
    P::from_group(
        points.into_iter().fold(P::Group::identity(), |sum, point| sum + point.to_affine()),
    )
}
