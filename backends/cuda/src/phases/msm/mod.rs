//! Multi-scalar multiplications on the card: by the quotient, and by a packed witness.

mod buckets;
mod layout;
mod multiples;
mod ones;
mod ones_memory;
mod patterns;
mod pieces;
mod reduction;
mod replaced;
mod rounds;
mod sorter;
mod windows;

use std::ops::Range;
use std::time::Duration;

use blstrs::G1Projective;
use group::Group;
use proofbay_plugin_api::{Call, G1, Phase, Result, Scalar, VariableSet};

use self::buckets::Buckets;
use self::layout::Load;
pub(crate) use self::layout::MsmConfig;
pub(crate) use self::replaced::Bases;
use crate::driver::kernels::{
    self, Append, Kernels, QUOTIENT_DIGITS, QuotientDigits, WITNESS_DIGITS, WitnessDigits,
};
use crate::driver::{Grid, Kernel, Ptr, Span, Stream};
use crate::memory::arena::Arena;
use crate::memory::queue::StreamQueue;
use crate::memory::uploader::Uploader;
use crate::phases::witness::DeviceWitness;
use crate::replacement::Replacement;

/// The longest that an MSM waits for critical calls between two chunks, so that they cannot starve it.
const MAX_YIELD: Duration = Duration::from_millis(250);

/// A chunk is sized as if at least one variable in this many had a point in the query. Each launch that fills
/// a chunk reads only as many variables as the chunk has room for, so a smaller chunk would need very many
/// launches.
const SPARSEST: usize = 16;

/// How many scalars to size the chunks for, if at most `point_count` of `values` wide values have a point.
fn chunked_scalars(values: usize, point_count: usize) -> usize {
    values.min(point_count).max(values / SPARSEST)
}

/// Which variables have a point in a query, like bellman's `QueryDensity`.
pub(crate) struct QueryDensity {
    device: kernels::VariableSet,
    /// The number of points before each 64-variable word of the set, followed by the total.
    before: Vec<u32>,
}

impl QueryDensity {
    pub(crate) fn new(device: kernels::VariableSet, host: &VariableSet<'_>) -> Self {
        Self { device, before: [&host.ranks[..], &[host.count() as u32]].concat() }
    }

    fn points(&self, words: &Range<usize>) -> Range<usize> {
        self.before[words.start] as usize..self.before[words.end] as usize
    }

    /// The range of indices of all the set's words.
    fn words(&self) -> Range<usize> {
        0..self.before.len() - 1
    }

    /// Splits the set's words into the longest runs that have at most `size` points. A run has at least one
    /// word, even if that exceeds `size`. Returns each run's range of words and range of points.
    pub(crate) fn split(&self, size: usize) -> Vec<(Range<usize>, Range<usize>)> {
        let mut start = 0;
        let next_run = || {
            let limit = self.before[start] as usize + size;
            let fitting = self.before[start + 1..].partition_point(|&end| end as usize <= limit);
            let words = start..start + fitting.max(1);
            (start < self.words().end).then(|| {
                start = words.end;
                (words.clone(), self.points(&words))
            })
        };
        std::iter::from_fn(next_run).collect()
    }
}

/// The order in which the quotient's scalars are stored. The points are always in natural order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Natural,
    BitReversed,
    Descending,
}

impl Order {
    /// How the kernels find the index of a point's scalar, among `len` scalars. They reverse some low bits of
    /// the point's index, and then XOR it with a mask. Returns the number of bits and the mask.
    fn index_map(self, len: usize) -> (u32, u32) {
        match self {
            Self::Natural => (0, 0),
            Self::BitReversed => (len.ilog2(), 0),
            Self::Descending => (0, len as u32 - 1),
        }
    }
}

/// The stream, call and configuration of one query's MSMs.
pub(crate) struct Msm<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) call: &'a Call<'a>,
    pub(crate) config: MsmConfig,
    /// The critical stream, whose calls this MSM waits for between chunks. `None` if this MSM runs on it.
    pub(crate) yields_to: Option<&'a StreamQueue>,
    /// Another library's MSM in G1. It is offered the terms first, and this backend adds any that it leaves.
    pub(crate) replacement: Option<&'a Replacement>,
}

impl Msm<'_> {
    /// For each of `quotients`, Σ hⱼ·Hⱼ over `count` points. The MSMs run as one if that is faster, as in
    /// [`Self::sums_of_wide`]. They run one by one if the points stream, or if there is a replacement.
    pub(crate) fn quotient_sums(
        &self,
        mut arena: Arena,
        uploader: &Uploader<'_, '_, G1>,
        count: usize,
        quotients: &[Span<Scalar>],
        order: Order,
    ) -> Result<Vec<G1Projective>> {
        let load = Load { sums: quotients.len(), ..Load::single(count) };
        if let (Uploader::Cached(points), None, [_, _, ..]) =
            (uploader, self.replacement, quotients)
            && self.config.is_faster_together::<G1>(load, arena.remaining())
        {
            let buckets = self.buckets(&mut arena, load)?;
            let terms = &mut vec![0..count; quotients.len()];
            self.add_quotients(&buckets, points.ptr, terms, (quotients, order))?;
            return buckets.totals(self.stream);
        }
        let alone = |&quotient| self.quotient_sum(arena.scope(), uploader, count, quotient, order);
        quotients.iter().map(alone).collect()
    }

    /// Σ hⱼ·Hⱼ over `count` points.
    pub(crate) fn quotient_sum(
        &self,
        mut arena: Arena,
        uploader: &Uploader<'_, '_, G1>,
        count: usize,
        quotient: Span<Scalar>,
        order: Order,
    ) -> Result<G1Projective> {
        let slabs = uploader.growing_slabs(count).into_iter().map(|slab| (slab.clone(), slab));
        let slabs = Vec::from_iter(slabs);
        let full_slabs = count.div_ceil(uploader.slab().max(1)).max(1);
        let load = Load { slabs: full_slabs, ..Load::single(count) };
        let mut replaced = G1Projective::identity();
        // The buckets are allocated only when the replacement leaves some terms. They take the memory that
        // the replacement would use, so it is offered no later slab.
        let mut buckets = None;
        uploader.for_each(&slabs, None, |slab, points| {
            if slabs.len() > 1 {
                // Report progress to the host's watchdog, in case the points come from a slow disk. The
                // duration is 0 because the time already counts towards this MSM's phase.
                self.call.report(Phase { name: "stream".into(), nanoseconds: 0 });
            }
            let mut terms = slab.clone();
            if buckets.is_none() {
                replaced += self.offer_quotient(&arena, points, (quotient, order), &mut terms)?;
            }
            let buckets = match &mut buckets {
                Some(buckets) => buckets,
                None if terms.is_empty() => return Ok(()),
                None => buckets.insert(self.buckets(&mut arena, load)?),
            };
            self.add_quotients(buckets, points, &mut [terms], (&[quotient], order))
        })?;
        buckets.map_or(Ok(replaced), |buckets| Ok(replaced + buckets.totals(self.stream)?[0]))
    }

    /// Adds a range of `terms` of each quotient into the buckets.
    fn add_quotients(
        &self,
        buckets: &Buckets<G1>,
        points: Ptr<G1>,
        terms: &mut [Range<usize>],
        (quotients, order): (&[Span<Scalar>], Order),
    ) -> Result<()> {
        self.add_all(buckets, points, terms, QUOTIENT_DIGITS, |append| {
            let quotient = quotients[append.sum as usize];
            let (reversed_bits, inverted) = order.index_map(quotient.len);
            QuotientDigits { append, quotient: quotient.ptr, reversed_bits, inverted }
        })
    }

    /// For each witness of `group`, Σ zᵢ·Pᵢ over the wide variables in this range of 64-variable `words`. The
    /// group's MSMs run as one if that is faster: together they have enough buckets for affine additions, and
    /// they wait for only one reduction.
    pub(crate) fn sums_of_wide<P: Kernels>(
        &self,
        arena: Arena,
        density: &QueryDensity,
        points: Ptr<P>,
        group: &[DeviceWitness<'_>],
        words: &Range<usize>,
    ) -> Result<Vec<P::Group>> {
        let mut values = Vec::from_iter(group.iter().map(|witness| witness.wide_in(words)));
        self.sums_of_values(arena, density, points, group, &mut values, density.points(words).len())
    }

    /// Like [`Self::sums_of_wide`], but over a given range of each witness's wide `values`. In each range, at
    /// most `point_count` values have a point in the query.
    fn sums_of_values<P: Kernels>(
        &self,
        mut arena: Arena,
        density: &QueryDensity,
        points: Ptr<P>,
        group: &[DeviceWitness<'_>],
        values: &mut [Range<usize>],
        point_count: usize,
    ) -> Result<Vec<P::Group>> {
        let most = values.iter().map(Range::len).max().unwrap_or(0);
        let load = Load { sums: group.len(), ..Load::single(chunked_scalars(most, point_count)) };
        if group.len() > 1 && !self.config.is_faster_together::<P>(load, arena.remaining()) {
            let alone = |(witness, values)| {
                Ok(self.sums_of_values(
                    arena.scope(),
                    density,
                    points,
                    witness,
                    values,
                    point_count,
                )?[0])
            };
            return group.chunks(1).zip(values.chunks_mut(1)).map(alone).collect();
        }
        let buckets = self.buckets(&mut arena, load)?;
        self.add_values(&buckets, density, points, group, values)?;
        buckets.totals(self.stream)
    }

    /// Adds a range of each witness's wide `values` into the buckets.
    fn add_values<P: Kernels>(
        &self,
        buckets: &Buckets<P>,
        density: &QueryDensity,
        points: Ptr<P>,
        group: &[DeviceWitness<'_>],
        values: &mut [Range<usize>],
    ) -> Result<()> {
        self.add_all(buckets, points, values, WITNESS_DIGITS, |append| WitnessDigits {
            witness: group[append.sum as usize].device,
            append,
            query: density.device,
            words: density.words().end as u32,
        })
    }

    /// Adds all the terms of `scalars` into the buckets, a chunk at a time. `scalars` has a range for each
    /// MSM. `digits` is the kernel that cuts the scalars into digits, and `args` builds its argument.
    fn add_all<P: Kernels, Args>(
        &self,
        buckets: &Buckets<P>,
        points: Ptr<P>,
        scalars: &mut [Range<usize>],
        digits: Kernel<Args>,
        args: impl Fn(Append) -> Args,
    ) -> Result<()> {
        while !scalars.iter().all(Range::is_empty) {
            let longest = buckets.fill(self.stream, scalars, |append| {
                self.stream.launch(digits, Grid::Threads(append.count as usize), &args(append))
            })?;
            buckets.add(self.stream, longest, points)?;
            self.yield_point()?;
        }
        Ok(())
    }

    fn buckets<P: Kernels>(&self, arena: &mut Arena, load: Load) -> Result<Buckets<P>> {
        let buckets = Buckets::alloc(arena, self.config.choose::<P>(load, arena.remaining()))?;
        buckets.clear(self.stream).map(|()| buckets)
    }

    /// Called between two chunks. Waits for any critical call to finish, and checks for cancellation. Without
    /// the wait, each of a critical call's many short kernels would queue behind a long kernel of this MSM.
    fn yield_point(&self) -> Result<()> {
        self.stream.wait()?;
        self.yields_to.inspect(|critical| critical.wait_until_idle(MAX_YIELD));
        self.call.check_cancelled()
    }
}
