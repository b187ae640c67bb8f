//! Chooses an MSM's windows, chunk size and addition formulas, for its size and the available memory.

use super::buckets::Buckets;
use super::ones_memory::OnesMemory;
use super::rounds::Batching;
use crate::driver::kernels::{Kernels, Windows};
use crate::memory::arena::Arena;
use crate::options::{Additions, WINDOW_BITS};
use crate::profile::Profile;

/// The fewest scalars that a chunk has room for, and the fewest points that a slab has room for.
pub(super) const MIN_CHUNK: usize = 64;
/// The most digits in a chunk, so that they can be numbered in 31 bits.
const MAX_ENTRIES: usize = 13 << 26;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) windows: Windows,
    /// The most scalars that are sorted together.
    pub(super) chunk: usize,
    pub(super) affine: Option<Batching>,
}

/// The size of a job of `sums` MSMs over the same points.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) sums: usize,
    /// Roughly how many nonzero scalars each MSM has.
    pub(super) scalars: usize,
    /// The number of slabs in which the points reach the card.
    pub(super) slabs: usize,
}

impl Load {
    pub(super) fn single(scalars: usize) -> Self {
        Self { sums: 1, scalars, slabs: 1 }
    }
}

/// The options and card properties that constrain the layout of one query's MSMs.
#[derive(Clone, Copy)]
pub(crate) struct MsmConfig {
    window: Option<u32>,
    pub(crate) chunk: usize,
    additions: Additions,
    affine_threads: [usize; 2],
}

impl MsmConfig {
    pub(crate) fn new(profile: &Profile, query: usize) -> Self {
        let options = &profile.options;
        let additions = match options.additions {
            Additions::Auto if !profile.has_wide_bus => Additions::Xyzz,
            additions => additions,
        };
        Self {
            window: options.windows[query],
            chunk: options.chunk,
            additions,
            affine_threads: profile.affine_threads,
        }
    }

    /// The cheapest layout within `max_bytes`. If none fits, it returns the smallest.
    pub(super) fn choose<P: Kernels>(&self, load: Load, max_bytes: usize) -> Layout {
        let layouts = || self.layouts::<P>(load.scalars.div_ceil(load.slabs), load.sums);
        let fitting = layouts().filter(|layout| layout.bytes::<P>() <= max_bytes);
        let best = fitting.min_by_key(|layout| layout.cost(load));
        best.or_else(|| layouts().min_by_key(Layout::bytes::<P>)).expect("there is always a layout")
    }

    /// Whether the MSMs of `load` are faster together than one by one.
    pub(super) fn is_faster_together<P: Kernels>(&self, load: Load, max_bytes: usize) -> bool {
        let single = Load { sums: 1, ..load };
        let together = self.choose::<P>(load, max_bytes);
        together.bytes::<P>() <= max_bytes
            && together.cost(load) <= load.sums * self.choose::<P>(single, max_bytes).cost(single)
    }

    fn layouts<P: Kernels>(&self, scalars: usize, sums: usize) -> impl Iterator<Item = Layout> {
        let Self { window, chunk, additions, affine_threads } = *self;
        let threads = affine_threads[P::INDEX];
        let batching = Batching { threads, is_forced: additions == Additions::Affine };
        let widths = window.map_or(WINDOW_BITS, |bits| bits..=bits);
        widths.map(move |bits| Windows::at_most(bits, sums as u32)).flat_map(move |windows| {
            let largest = (chunk / sums).min(MAX_ENTRIES / windows.count as usize);
            // Make the chunks equal in size, with some slack, because a chunk may end before it is quite
            // full.
            let equal = move |chunks: usize| {
                let even = scalars.div_ceil(chunks);
                (even + even / 30).clamp(MIN_CHUNK, largest.max(MIN_CHUNK))
            };
            let fewest = scalars.div_ceil(largest.max(MIN_CHUNK)).max(1);
            let counts = std::iter::successors(Some(fewest), move |&chunks| {
                (chunks * MIN_CHUNK < 2 * scalars).then_some(chunks + chunks.div_ceil(3))
            });
            counts.map(equal).flat_map(move |chunk| {
                let is_worthwhile =
                    batching.is_worthwhile(windows.buckets(), chunk * windows.count as usize);
                let affine = (additions == Additions::Affine
                    || additions == Additions::Auto && is_worthwhile)
                    .then_some(Some(batching));
                let xyzz = (additions != Additions::Affine).then_some(None);
                affine.into_iter().chain(xyzz).map(move |affine| Layout { windows, chunk, affine })
            })
        })
    }

    /// The minimum and the full-speed workspace for an MSM over `points` points. The minimum holds
    /// whether the points are cached or streamed.
    pub(crate) fn workspace_bytes<P: Kernels>(&self, points: usize) -> [usize; 2] {
        let ones = Arena::estimate(|arena| OnesMemory::<P>::alloc(arena, points));
        let smallest = self.choose::<P>(Load::single(points), 0).bytes::<P>();
        let best = self.choose::<P>(Load::single(points), usize::MAX).bytes::<P>();
        // Streaming takes up to half of the arena, and each slab must hold at least 64 points.
        let least = 2 * (smallest.max(ones) + 4 * MIN_CHUNK * size_of::<P>());
        [least, best.max(least)]
    }
}

impl Layout {
    /// Estimates the time that a load takes in this layout, in tenths of a field multiplication. A bucket is
    /// sorted, loaded and stored once for each chunk, and reduced with two full additions. Each chunk's
    /// launches take a third of a millisecond. Affine additions get cheaper as each thread has more buckets.
    fn cost(&self, Load { scalars, slabs, .. }: Load) -> usize {
        let buckets = self.windows.buckets();
        let affine = |batching: Batching| (60 + 450 * batching.threads / buckets, 70);
        let (per_entry, per_chunk) = self.affine.map_or((98, 35), affine);
        let chunks = slabs * scalars.div_ceil(slabs).div_ceil(self.chunk).max(1);
        per_entry * self.windows.count as usize * scalars
            + (280 + per_chunk * chunks) * buckets
            + chunks * 80_000_000
    }

    pub(super) fn bytes<P: Kernels>(&self) -> usize {
        Arena::estimate(|arena| Buckets::<P>::alloc(arena, *self))
    }
}
