//! Affine additions that share one inversion: six products each, where a projective one takes ten.

use group::Group;

use crate::{Curve, Field};

/// The additions that share an inversion.
const BATCH: usize = 512;

/// Numbered sums of points. Additions wait until a batch of them is ready.
pub struct Accumulators<P: Curve> {
    sums: Vec<P>,
    /// Whether each sum has an addition waiting. A batch can hold only one for it.
    busy: Vec<bool>,
    waiting: Vec<(u32, P)>,
    /// Additions that found their sum busy, and go into the next batch.
    deferred: Vec<(u32, P)>,
    /// The running products of the waiting additions' denominators.
    products: Vec<P::Field>,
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

    /// Adds `point` to sum number `index`.
    #[inline]
    pub fn add(&mut self, index: usize, point: P) {
        self.schedule(index, point);
        if self.waiting.len() >= BATCH || self.deferred.len() >= BATCH {
            self.flush();
        }
    }

    /// The sums.
    pub fn finish(mut self) -> Vec<P> {
        while !self.waiting.is_empty() {
            self.flush();
        }
        self.sums
    }

    #[inline]
    fn schedule(&mut self, index: usize, point: P) {
        let sum = &mut self.sums[index];
        if point.is_infinity() {
        } else if self.busy[index] {
            self.deferred.push((index as u32, point));
        } else if sum.is_infinity() {
            *sum = point;
        } else if sum.xy().0 == point.xy().0 {
            *sum = slow_sum([*sum, point]);
        } else {
            self.busy[index] = true;
            self.waiting.push((index as u32, point));
        }
    }

    /// Does the waiting additions, with Montgomery's trick for the inverses of x₂ − x₁.
    fn flush(&mut self) {
        let denominator = |sums: &[P], (index, point): &(u32, P)| {
            point.xy().0.minus(sums[*index as usize].xy().0)
        };
        self.products.clear();
        for addition in &self.waiting {
            let factor = denominator(&self.sums, addition);
            self.products
                .push(self.products.last().map_or(factor, |product| product.times(&factor)));
        }
        let Some(mut inverse) = self.products.pop().map(|product| product.inverse()) else {
            return;
        };
        while let Some(addition) = self.waiting.pop() {
            let own_inverse =
                self.products.pop().map_or(inverse, |product| product.times(&inverse));
            inverse = inverse.times(&denominator(&self.sums, &addition));
            let sum = &mut self.sums[addition.0 as usize];
            let ((x1, y1), (x2, y2)) = (sum.xy(), addition.1.xy());
            let slope = y2.minus(y1).times(&own_inverse);
            let x3 = slope.squared().minus(x1).minus(x2);
            *sum = P::new(x3, slope.times(&x1.minus(&x3)).minus(y1));
            self.busy[addition.0 as usize] = false;
        }
        self.retry_deferred();
    }

    /// Schedules the deferred additions. A crowd on one sum would take a batch each, so it is
    /// added up in projective form instead.
    fn retry_deferred(&mut self) {
        const CROWD: usize = 4;
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(|&(index, _)| index);
        for same in deferred.chunk_by(|a, b| a.0 == b.0) {
            let index = same[0].0 as usize;
            if same.len() >= CROWD {
                self.sums[index] =
                    slow_sum(same.iter().map(|&(_, point)| point).chain([self.sums[index]]));
            } else {
                same.iter().for_each(|&(_, point)| self.schedule(index, point));
            }
        }
    }
}

fn slow_sum<P: Curve>(points: impl IntoIterator<Item = P>) -> P {
    P::from_group(
        points.into_iter().fold(P::Group::identity(), |sum, point| sum + point.to_affine()),
    )
}
