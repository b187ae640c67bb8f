//! Chooses an MSM's windows, chunk size and addition formulas, for its size and the available memory.

use super::buckets::Buckets;
use super::ones::OnesMemory;
use super::rounds::Batching;
use super::windows::{WINDOW_BITS, Windows};
use crate::arena::Arena;
use crate::kernels::Kernels;
use crate::options::Additions;
use crate::profile::Profile;

/// A witness is split only between the 64-variable words of its sets, so no chunk can be smaller.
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

/// The options and card properties that constrain the layout of one query's MSMs.
#[derive(Clone, Copy)]
pub(crate) struct MsmConfig {
    window: Option<u32>,
    pub(super) chunk: usize,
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

    /// The cheapest layout within `max_bytes` for `scalars` scalars, of which about `useful` are
    /// not zero, and which come in slabs of `slab`. If none fits, it returns the smallest.
    pub(super) fn choose<P: Kernels>(
        &self,
        [scalars, useful, slab]: [usize; 3],
        max_bytes: usize,
    ) -> Layout {
        let cost = |layout: &Layout| {
            // The unit is a tenth of a field multiplication. A bucket is sorted, loaded and stored
            // once for each chunk, and reduced with two full additions. Each chunk's launches take
            // a third of a millisecond. Affine additions are cheaper the more buckets each thread has.
            let affine =
                |batching: Batching| (60 + 800 * batching.threads / layout.windows.buckets(), 70);
            let (per_entry, per_chunk) = layout.affine.map_or((90, 35), affine);
            let chunks = scalars.div_ceil(slab.max(1)) * slab.min(scalars).div_ceil(layout.chunk);
            per_entry * layout.windows.count as usize * useful
                + (280 + per_chunk * chunks) * layout.windows.buckets()
                + chunks * 80_000_000
        };
        let layouts = || self.layouts::<P>(scalars.min(slab));
        let best = layouts().filter(|layout| layout.bytes::<P>() <= max_bytes).min_by_key(cost);
        best.or_else(|| layouts().min_by_key(Layout::bytes::<P>)).expect("there is always a layout")
    }

    fn layouts<P: Kernels>(&self, scalars: usize) -> impl Iterator<Item = Layout> {
        let Self { window, chunk, additions, affine_threads } = *self;
        let threads = affine_threads[P::INDEX];
        let batching = Batching { threads, is_forced: additions == Additions::Affine };
        window.map_or(WINDOW_BITS, |bits| bits..=bits).map(Windows::at_most).flat_map(
            move |windows| {
                let largest = chunk.min(MAX_ENTRIES / windows.count as usize);
                // Chunks of equal size, with slack because each ends on a multiple of 64 variables.
                let equal = move |chunks: usize| {
                    (scalars.div_ceil(chunks) + MIN_CHUNK - 1)
                        .clamp(MIN_CHUNK, largest.max(MIN_CHUNK))
                };
                let counts =
                    std::iter::successors(Some(scalars.div_ceil(largest).max(1)), move |&chunks| {
                        (chunks < scalars).then_some(chunks + chunks.div_ceil(3))
                    });
                counts.map(equal).flat_map(move |chunk| {
                    let is_worthwhile =
                        batching.is_worthwhile(windows.buckets(), chunk * windows.count as usize);
                    let affine = (additions == Additions::Affine
                        || additions == Additions::Auto && is_worthwhile)
                        .then_some(Some(batching));
                    let xyzz = (additions != Additions::Affine).then_some(None);
                    affine.into_iter().chain(xyzz).map(move |affine| Layout {
                        windows,
                        chunk,
                        affine,
                    })
                })
            },
        )
    }

    /// The minimum and the full-speed workspace for MSMs of up to `scalars` scalars over `points`
    /// points. The minimum holds whether the points are cached or streamed.
    pub(crate) fn workspace_bytes<P: Kernels>(&self, scalars: usize, points: usize) -> [usize; 2] {
        let ones = Arena::measure(|arena| OnesMemory::<P>::alloc(arena, points));
        let smallest = self.choose::<P>([scalars, points, scalars], 0).bytes::<P>();
        let best = self.choose::<P>([scalars, points, scalars], usize::MAX).bytes::<P>();
        // Streaming takes up to half of the arena, and each slab must hold at least 64 points.
        let least = 2 * (smallest.max(ones) + 4 * MIN_CHUNK * size_of::<P>());
        [least, best.max(least)]
    }
}

impl Layout {
    pub(super) fn bytes<P: Kernels>(&self) -> usize {
        Arena::measure(|arena| Buckets::<P>::alloc(arena, *self))
    }
}
