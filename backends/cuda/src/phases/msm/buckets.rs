//! Pippenger's buckets on the card. Scalars are added a chunk at a time, for all windows at once.

use proofbay_backend_common::Curve;
use proofbay_plugin_api::Result;

use super::layout::{Layout, digits};
use super::reduction::{BitSums, Reduction};
use super::rounds::AffineRounds;
use super::sorter::Sorter;
use crate::driver::kernels::{
    Accumulate, Append, Chunk, Kernels, Merge, Multiples, Sums, Windows, Xyzz,
};
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::memory::arena::Arena;

/// The most passes in which [`Buckets::fill`] tops up one chunk. Without a limit, a long run of zeros could
/// delay the next check for cancellation.
const MAX_OFFERS: usize = 64;
/// The most entries that one thread adds. Witnesses repeat values, and a few threads with long slots would
/// keep the card waiting.
const MAX_SLOT: usize = 255;

pub(super) struct Buckets<P: Curve> {
    windows: Windows,
    multiples: Multiples,
    /// The most scalars that each MSM has in a chunk.
    chunk: usize,
    sorter: Sorter,
    rounds: Option<AffineRounds<P>>,
    /// A sum for each slot, which is the work of one thread. The buckets come first, and then the extra
    /// pieces of oversized buckets. A layout with affine buckets keeps the slots' sums in `affine`, and uses
    /// `xyzz` only for the reduction.
    xyzz: Span<Xyzz<P::Field>>,
    affine: Option<AffineSums<P>>,
    points: Span<u32>,
    counts: Span<u32>,
    reduction: Reduction<P>,
}

/// A sum for each slot, in affine coordinates.
struct AffineSums<P> {
    points: Span<P>,
    /// Whether each sum is a finite point.
    filled: Span<u32>,
}

impl<P: Kernels> Buckets<P> {
    pub(super) fn alloc(arena: &mut Arena, layout: Layout) -> Result<Self> {
        let Layout { windows, multiples, chunk, batching, has_affine_buckets } = layout;
        let digits = chunk * digits(windows, multiples);
        // Small enough to give about 2¹⁶ threads work, even if all entries fall into a few buckets.
        let slot_capacity = (digits >> 16).clamp(32, MAX_SLOT);
        // Folding makes two entries of each bucket.
        let folded_entries = if has_affine_buckets { 2 * windows.buckets() } else { 0 };
        let entries = digits.max(folded_entries);
        let sorter = Sorter::alloc(arena, windows, entries, slot_capacity)?;
        let slots = sorter.slots();
        let reduced = if has_affine_buckets { windows.folded() } else { windows };
        // A slot with a rank has two or more entries, of which one may be a carried sum.
        let ranks = slots.min(if has_affine_buckets { entries } else { entries / 2 });
        Ok(Self {
            windows,
            multiples,
            chunk,
            sorter,
            rounds: batching.map(|it| AffineRounds::alloc(arena, ranks, it)).transpose()?,
            xyzz: arena.alloc(if has_affine_buckets { reduced.buckets() } else { slots })?,
            affine: match has_affine_buckets {
                true => {
                    Some(AffineSums { points: arena.alloc(slots)?, filled: arena.alloc(slots)? })
                }
                false => None,
            },
            points: arena.alloc(chunk * (multiples.count * windows.sums) as usize)?,
            counts: arena.alloc(windows.sums as usize)?,
            reduction: Reduction::alloc(arena, reduced)?,
        })
    }

    pub(super) fn clear(&self, stream: &Stream) -> Result<()> {
        self.affine.iter().try_for_each(|affine| stream.zero(affine.filled))?;
        stream.zero(self.xyzz)
    }

    /// Fills one chunk from the front of `scalars`, which has a range for each MSM, and advances those
    /// ranges. `append` queues a kernel that writes the digits of the nonzero scalars. Returns the largest
    /// number of terms that any one MSM has in the chunk.
    pub(super) fn fill(
        &self,
        stream: &Stream,
        scalars: &mut [std::ops::Range<usize>],
        append: impl Fn(Append) -> Result<()>,
    ) -> Result<usize> {
        let mut counts = vec![0u32; scalars.len()];
        let terms_each = self.multiples.count as usize;
        stream.zero(self.counts)?;
        // Zero scalars take no room in the chunk, and only the card knows which are zero. So read the counts
        // back, and append more scalars until the chunk is nearly full.
        let mut longest = 0;
        for _ in 0..MAX_OFFERS {
            for (sum, (rest, &filled)) in (0..).zip(scalars.iter_mut().zip(&counts)) {
                let count = rest.len().min(self.chunk - filled as usize / terms_each);
                let first = rest.start as u32;
                append(Append { chunk: self.layout(), sum, first, count: count as u32 })?;
                rest.start += count;
            }
            stream.download(&mut counts, self.counts)?;
            longest = counts.iter().fold(0, |longest, &count| longest.max(count as usize));
            let is_full = longest / terms_each >= self.chunk - self.chunk / 32;
            if is_full || scalars.iter().all(|rest| rest.is_empty()) {
                break;
            }
        }
        Ok(longest)
    }

    fn layout(&self) -> Chunk {
        Chunk {
            digits: self.sorter.entries.ptr,
            points: self.points.ptr,
            counts: self.counts.ptr,
            windows: self.windows,
            multiples: self.multiples,
            capacity: self.chunk as u32 * self.multiples.count,
        }
    }

    fn slot_sums(&self) -> Sums<P> {
        match &self.affine {
            Some(AffineSums { points, filled }) => {
                Sums { xyzz: Ptr::NULL, affine: points.ptr, filled: filled.ptr }
            }
            None => Sums::in_xyzz(self.xyzz),
        }
    }

    /// Adds the current chunk's points into the buckets. The last kernels may still be running on return.
    /// `longest` is the result of [`Self::fill`].
    pub(super) fn add(&self, stream: &Stream, longest: usize, points: Ptr<P>) -> Result<()> {
        let (buckets, slots) = (self.windows.buckets(), self.sorter.slots());
        self.sorter.sort(stream, self.layout(), longest, self.slot_sums().filled)?;
        self.accumulate(stream, self.slot_sums(), slots, points)?;

        let (pieces, most_pieces) = self.sorter.used_pieces(stream)?;
        for half in
            (0..most_pieces.next_power_of_two().ilog2()).rev().map(|bit| 1 << bit).chain([0])
        {
            let args = Merge {
                sums: self.slot_sums(),
                pieces: pieces.ptr,
                buckets: buckets as u32,
                count: pieces.len as u32,
                half,
            };
            stream.launch(P::MERGE, Grid::Threads(pieces.len), &args)?;
        }
        match self.affine {
            Some(_) => Ok(()),
            None => stream.zero(self.xyzz.slice(buckets..buckets + pieces.len)),
        }
    }

    /// Queues adding the sorted entries of the first `slots` slots into `sums`.
    fn accumulate(
        &self,
        stream: &Stream,
        sums: Sums<P>,
        slots: usize,
        points: Ptr<P>,
    ) -> Result<()> {
        let Sorter { entries, ranges, order, .. } = self.sorter;
        let mut args = Accumulate::plain(sums, slots, points, entries.ptr, ranges.ptr);
        args.order = order.ptr;
        if let Some(rounds) = &self.rounds {
            rounds.run(stream, self.sorter.sizes(), self.sorter.scratch(), &mut args)?;
        }
        stream.launch(P::ACCUMULATE, Grid::Threads(slots), &args)
    }

    /// Reduces the buckets, and returns the result for each window.
    pub(super) fn bit_sums(&self, stream: &Stream) -> Result<Vec<BitSums<P>>> {
        let Some(AffineSums { points, filled }) = self.affine else {
            return self.reduction.run(stream, self.xyzz);
        };
        self.sorter.fold(stream, filled)?;
        self.accumulate(stream, Sums::in_xyzz(self.xyzz), self.xyzz.len, points.ptr)?;
        let folded = self.reduction.run(stream, self.xyzz)?;
        let unfold = |pair| BitSums::unfold(pair, self.windows.fold_bits() as usize);
        Ok(folded.as_chunks().0.iter().map(unfold).collect())
    }

    /// Each MSM's result: the sum of all the points that were added, each times its scalar.
    pub(super) fn totals(&self, stream: &Stream) -> Result<Vec<P::Group>> {
        let windows = self.bit_sums(stream)?;
        let sums = self.windows.sums as usize;
        Ok((0..sums).map(|sum| BitSums::total(windows[sum..].iter().step_by(sums))).collect())
    }
}
