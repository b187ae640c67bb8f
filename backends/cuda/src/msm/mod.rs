//! Multi-scalar multiplications on the card: by the quotient, and by a packed witness.

mod buckets;
mod layout;
mod ones;
mod patterns;
mod rounds;
mod windows;

use std::ops::Range;
use std::time::Duration;

use blstrs::G1Projective;
use proofbay_plugin_api::{Call, G1, Phase, Result, Scalar, VariableSet};

use self::buckets::Buckets;
pub(crate) use self::layout::MsmConfig;
pub(crate) use self::windows::{WINDOW_BITS, Windows};
use crate::arena::Arena;
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::kernels::{
    self, Kernels, QUOTIENT_DIGITS, QuotientDigits, WITNESS_DIGITS, WitnessDigits,
};
use crate::queue::StreamQueue;
use crate::uploader::Uploader;
use crate::witness::DeviceWitness;

/// The longest that an MSM waits for critical calls between two chunks, so that they cannot starve it.
const MAX_YIELD: Duration = Duration::from_millis(250);

/// Which variables have a point in a query, like bellman's `QueryDensity`.
pub(crate) struct QueryDensity {
    device: kernels::VariableSet,
    /// The number of points before each 64-variable word of the set, and last the total.
    before: Vec<u32>,
}

impl QueryDensity {
    pub(crate) fn new(device: kernels::VariableSet, host: &VariableSet<'_>) -> Self {
        Self { device, before: [&host.ranks[..], &[host.count() as u32]].concat() }
    }

    fn points(&self, words: &Range<usize>) -> Range<usize> {
        self.before[words.start] as usize..self.before[words.end] as usize
    }

    /// All the words of the set.
    pub(crate) fn words(&self) -> Range<usize> {
        0..self.before.len() - 1
    }

    /// Splits `words` into runs with at most `size` points each. Gives each run and its points.
    pub(crate) fn split(
        &self,
        words: Range<usize>,
        size: usize,
    ) -> Vec<(Range<usize>, Range<usize>)> {
        let runs = runs(words, size, |word| self.before[word] as usize);
        runs.map(|words| (words.clone(), self.points(&words))).collect()
    }
}

/// Splits `words` into the longest runs with at most `size` members, by binary search. `before`
/// gives the number of members before a word. A run has at least one word.
fn runs(
    words: Range<usize>,
    size: usize,
    before: impl Fn(usize) -> usize,
) -> impl Iterator<Item = Range<usize>> {
    let mut start = words.start;
    std::iter::from_fn(move || {
        let mut fits = start + 1;
        let mut too_far = words.end + 1;
        while fits + 1 < too_far {
            let middle = fits.midpoint(too_far);
            *(if before(middle) - before(start) <= size { &mut fits } else { &mut too_far }) =
                middle;
        }
        (start < words.end).then(|| std::mem::replace(&mut start, fits)..fits)
    })
}

/// The stream, call and configuration of one query's MSMs.
pub(crate) struct Msm<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) call: &'a Call<'a>,
    pub(crate) config: MsmConfig,
    /// The critical stream, unless this MSM runs on it.
    pub(crate) yields_to: Option<&'a StreamQueue>,
}

impl Msm<'_> {
    /// Σ hⱼ·Hⱼ over `count` points, for scalars in natural or in bit-reversed order.
    pub(crate) fn quotient_sum(
        &self,
        mut arena: Arena,
        uploader: &Uploader<'_, '_, G1>,
        count: usize,
        quotient: Span<Scalar>,
        is_reversed: bool,
    ) -> Result<G1Projective> {
        let pieces = |range: Range<usize>, size: usize| {
            range.clone().step_by(size.max(1)).map(move |first| first..range.end.min(first + size))
        };
        let buckets = self.buckets(&mut arena, [count, count, uploader.slab()])?;
        let slabs: Vec<_> =
            pieces(0..count, uploader.slab()).map(|slab| (slab.clone(), slab)).collect();
        uploader.for_each(&slabs, None, |slab, points| {
            if slabs.len() > 1 {
                // A sign of life, in case the points come from a slow disk. The time is this MSM's.
                self.call.report(Phase { name: "stream".into(), nanoseconds: 0 });
            }
            pieces(slab.clone(), buckets.chunk).try_for_each(|degrees| {
                let chunk = buckets.digits(degrees.len());
                let first = degrees.start as u32;
                let args = QuotientDigits {
                    chunk,
                    quotient: quotient.ptr,
                    first,
                    reversed_bits: if is_reversed { quotient.len.ilog2() } else { 0 },
                };
                self.stream.launch(QUOTIENT_DIGITS, Grid::Threads(degrees.len()), &args)?;
                buckets.add(self.stream, chunk, points)?;
                self.yield_point()
            })
        })?;
        buckets.total(self.stream)
    }

    /// Σ zᵢ·Pᵢ over the wide variables of these `words` of the witness's sets.
    pub(crate) fn sum_of_wide<P: Kernels>(
        &self,
        mut arena: Arena,
        density: &QueryDensity,
        points: Ptr<P>,
        witness: &DeviceWitness<'_>,
        words: &Range<usize>,
    ) -> Result<P::Group> {
        let count = |words: &Range<usize>| {
            witness.wide_before(words.end) - witness.wide_before(words.start)
        };
        // Estimate the nonzero scalars from the query's density. The choice of windows is not
        // sensitive to the error.
        let values = count(words);
        let share = density.points(words).len();
        let buckets =
            self.buckets(&mut arena, [values, values * share / (64 * words.len()), values])?;
        for words in runs(words.clone(), buckets.chunk, |word| witness.wide_before(word)) {
            let chunk = buckets.digits(count(&words));
            let args = WitnessDigits {
                chunk,
                witness: witness.device,
                query: density.device,
                first_word: words.start as u32,
                words: words.len() as u32,
            };
            self.stream.launch(WITNESS_DIGITS, Grid::Threads(64 * words.len()), &args)?;
            buckets.add(self.stream, chunk, points)?;
            self.yield_point()?;
        }
        buckets.total(self.stream)
    }

    fn buckets<P: Kernels>(&self, arena: &mut Arena, sizes: [usize; 3]) -> Result<Buckets<P>> {
        let buckets = Buckets::alloc(arena, self.config.choose::<P>(sizes, arena.remaining()))?;
        buckets.clear(self.stream).map(|()| buckets)
    }

    /// Between two chunks: checks for cancellation, and waits for a running critical call.
    /// Otherwise each of that call's many short kernels would queue behind a long kernel of this MSM.
    fn yield_point(&self) -> Result<()> {
        self.stream.wait()?;
        self.yields_to.inspect(|critical| critical.wait_until_idle(MAX_YIELD));
        self.call.check_cancelled()
    }
}
