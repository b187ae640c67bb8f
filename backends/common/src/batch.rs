//! Gathers point additions into batches that share one field inversion. The additions of a batch
//! must be independent, so no two of them go into the same sum.

use group::Group;

use crate::Curve;
use crate::chords::Addition;

/// The maximum number of additions that share one inversion.
pub(crate) const BATCH: usize = 1024;
/// If this many deferred additions hit one sum, they are done at once in projective form.
const PROJECTIVE_THRESHOLD: usize = 4;

/// An array of sums of points. Additions are queued until there is a full batch.
pub struct Accumulators<P: Curve> {
    sums: Sums<P>,
    points: Vec<P>,
    queue: Vec<Addition>,
}

impl<P: Curve> Accumulators<P> {
    /// `count` sums, all at infinity.
    pub fn new(count: usize) -> Self {
        Self { sums: Sums::new(count), points: Vec::new(), queue: Vec::new() }
    }

    /// Adds `point` to sum number `index`, or subtracts it if `subtract` is set.
    #[inline]
    pub fn add(&mut self, index: usize, point: &P, subtract: bool) {
        self.queue.push(Addition::new(index, self.points.len(), subtract));
        self.points.push(*point);
        if self.queue.len() == BATCH {
            self.sums.add_all(&self.points, self.queue.drain(..));
            self.points.clear();
        }
    }

    /// Completes the queued additions, and returns the sums.
    pub fn finish(mut self) -> Vec<P> {
        self.sums.add_all(&self.points, self.queue);
        self.sums.totals
    }
}

/// An array of sums of points. Unlike in [`Accumulators`], an addition refers to its point by an
/// index into the caller's slice, so no point is copied.
pub(crate) struct Sums<P> {
    pub(crate) totals: Vec<P>,
    /// For each sum, whether the current batch already has an addition into it.
    busy: Vec<bool>,
    batch: Vec<Addition>,
    /// Additions that found their sum busy, and go into the next batch.
    deferred: Vec<Addition>,
}

impl<P: Curve> Sums<P> {
    /// `count` sums, all at infinity.
    pub(crate) fn new(count: usize) -> Self {
        Self {
            totals: vec![P::zeroed(); count],
            busy: vec![false; count],
            batch: Vec::new(),
            deferred: Vec::new(),
        }
    }

    /// Does all the additions: none is left waiting for a later call.
    pub(crate) fn add_all(&mut self, points: &[P], additions: impl IntoIterator<Item = Addition>) {
        // The batch is flushed early when this many additions are deferred. Once the deferred
        // additions number a quarter of the sums, many new additions find their sum busy, so the
        // batch hardly grows. With fewer than 64 sums no batch is large enough to be useful, so the
        // additions are left to pile up, and `flush` does them in projective form.
        let most_deferred = match self.totals.len() {
            count @ 64..BATCH => count / 4,
            _ => BATCH / 2,
        };
        additions.into_iter().for_each(|addition| {
            self.schedule(addition);
            if self.batch.len() >= BATCH || self.deferred.len() >= most_deferred {
                self.flush(points);
            }
        });
        while !self.batch.is_empty() {
            self.flush(points);
        }
    }

    #[inline]
    fn schedule(&mut self, addition: Addition) {
        match std::mem::replace(&mut self.busy[addition.sum()], true) {
            true => self.deferred.push(addition),
            false => self.batch.push(addition),
        }
    }

    /// Does the additions of the current batch, and starts the next batch with the deferred
    /// additions. Many deferred additions into one sum would need a batch each, so they are done at
    /// once in projective form instead.
    fn flush(&mut self, points: &[P]) {
        P::add_batch(&mut self.totals, points, &self.batch);
        self.batch.drain(..).for_each(|addition| self.busy[addition.sum()] = false);

        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.sort_unstable_by_key(Addition::sum);
        for same in deferred.chunk_by(|a, b| a.sum() == b.sum()) {
            if same.len() < PROJECTIVE_THRESHOLD {
                same.iter().for_each(|&addition| self.schedule(addition));
                continue;
            }
            let total = &mut self.totals[same[0].sum()];
            let addends = same.iter().map(|addition| addition.addend(points)).chain([*total]);
            let sum = addends.fold(P::Group::identity(), |sum, point| sum + point.to_affine());
            *total = P::from_group(sum);
        }
    }
}
