//! Chooses an MSM's windows, chunk size and addition formulas, for its size and the available memory.

use super::buckets::Buckets;
use super::ones_memory::OnesMemory;
use super::rounds::Batching;
use crate::driver::kernels::{Kernels, Multiples, Windows};
use crate::memory::arena::Arena;
use crate::options::{Coordinates, WINDOW_BITS};
use crate::profile::Profile;

/// The fewest scalars that a chunk has room for, and the fewest points that a slab has room for.
pub(super) const MIN_CHUNK: usize = 64;
/// The most digits in a chunk, so that they can be numbered in 31 bits.
const MAX_ENTRIES: usize = 13 << 26;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) windows: Windows,
    pub(super) multiples: Multiples,
    /// The most scalars that are sorted together.
    pub(super) chunk: usize,
    /// `None` if all additions are in XYZZ coordinates.
    pub(super) batching: Option<Batching>,
    /// Whether the buckets keep their sums in affine coordinates, between chunks and for the reduction.
    pub(super) has_affine_buckets: bool,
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
    additions: Coordinates,
    buckets: Coordinates,
    affine_threads: [usize; 2],
    multiples: Multiples,
}

impl MsmConfig {
    pub(crate) fn new(profile: &Profile, query: usize) -> Self {
        let options = &profile.options;
        let additions = match options.additions {
            Coordinates::Auto if !profile.has_wide_bus => Coordinates::Xyzz,
            additions => additions,
        };
        Self {
            window: options.windows[query],
            chunk: options.chunk,
            additions,
            buckets: options.buckets,
            affine_threads: profile.affine_threads,
            multiples: Multiples::NONE,
        }
    }

    /// This configuration, for a query that is on the card with these `multiples`.
    pub(crate) fn with_multiples(self, multiples: Multiples) -> Self {
        Self { multiples, ..self }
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
        let config @ Self { window, chunk, multiples, .. } = *self;
        let widths = window.map_or(WINDOW_BITS, |bits| bits..=bits);
        widths.flat_map(move |bits| {
            let windows = Windows::at_most(bits, sums as u32, multiples);
            let largest = (chunk / sums).min(MAX_ENTRIES / digits(windows, multiples));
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
            counts.map(equal).flat_map(move |chunk| config.variants::<P>(windows, chunk))
        })
    }

    /// The layouts of these sizes, in each choice of coordinates that the options allow.
    pub(super) fn variants<P: Kernels>(
        self,
        windows: Windows,
        chunk: usize,
    ) -> impl Iterator<Item = Layout> {
        let threads = self.affine_threads[P::INDEX];
        let batching = Batching { threads, is_forced: self.additions == Coordinates::Affine };
        let is_worthwhile =
            batching.is_worthwhile(windows.buckets(), chunk * digits(windows, self.multiples));
        self.additions.choices(is_worthwhile).flat_map(move |is_batched| {
            self.buckets.choices(is_batched).map(move |has_affine_buckets| Layout {
                windows,
                multiples: self.multiples,
                chunk,
                batching: is_batched.then_some(batching),
                has_affine_buckets,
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

/// How many digits come from one scalar of each MSM.
pub(super) fn digits(windows: Windows, multiples: Multiples) -> usize {
    (windows.count * multiples.count) as usize
}

impl Layout {
    /// Estimates the time that a load takes in this layout, in tenths of a field multiplication. A bucket is
    /// sorted, loaded and stored once for each chunk, and reduced with two additions. Each chunk's launches
    /// take a third of a millisecond. Affine additions get cheaper as each thread has more slots.
    pub(super) fn cost(&self, Load { scalars, slabs, .. }: Load) -> usize {
        const MIXED_ADDITION: usize = 98;
        const FULL_ADDITION: usize = 140;
        const INVERSION: usize = 350;
        let buckets = self.windows.buckets();
        let addition =
            |slots: usize| self.batching.map_or(MIXED_ADDITION, |it| 60 + 450 * it.threads / slots);
        let (per_chunk, reduction) = match self.batching {
            _ if self.has_affine_buckets => {
                let folded = self.windows.folded().buckets();
                let folding = 2 * buckets * addition(folded).min(MIXED_ADDITION);
                // Each slot that the rounds leave unfinished takes an inversion of its own.
                let unfinished = self.batching.map_or(buckets, |it| it.unfinished());
                let per_chunk = 20 * buckets + INVERSION * unfinished;
                (per_chunk, 45 * buckets + folding + 2 * FULL_ADDITION * folded)
            }
            Some(_) => (70 * buckets, 2 * FULL_ADDITION * buckets),
            None => (35 * buckets, 2 * FULL_ADDITION * buckets),
        };
        let chunks = slabs * scalars.div_ceil(slabs).div_ceil(self.chunk).max(1);
        addition(buckets) * digits(self.windows, self.multiples) * scalars
            + chunks * (per_chunk + 80_000_000)
            + reduction
    }

    pub(super) fn bytes<P: Kernels>(&self) -> usize {
        Arena::estimate(|arena| Buckets::<P>::alloc(arena, *self))
    }
}
