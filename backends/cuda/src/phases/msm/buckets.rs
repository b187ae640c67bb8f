//! Pippenger's buckets on the card. Scalars are added a chunk at a time, for all windows at once.

use bytemuck::Zeroable;
use group::Group;
use proofbay_backend_common::{Curve, Field};
use proofbay_plugin_api::Result;

use super::layout::Layout;
use super::rounds::AffineRounds;
use crate::driver::kernels::{
    Accumulate, Append, Binned, COUNT_BINS, COUNT_SIZES, Chunk, FILL_BINS, Gather, Kernels,
    MAX_KEYS, Merge, ORDER_SLOTS, Piece, Range, Reduce, SCAN, SORT_BINS, SORTED_PER_THREAD, Scan,
    Sort, Windows, Xyzz,
};
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::memory::arena::Arena;

/// The most passes in which [`Buckets::fill`] tops up one chunk. Without a limit, a long run of zeros could
/// delay the next check for cancellation.
const MAX_OFFERS: usize = 64;

pub(super) struct Buckets<P: Curve> {
    windows: Windows,
    /// The most scalars that each MSM has in a chunk.
    chunk: usize,
    rounds: Option<AffineRounds<P>>,
    /// The most entries that one thread adds.
    slot_capacity: usize,
    /// A sum for each slot, which is the work of one thread. The buckets come first, and then the extra
    /// pieces of oversized buckets.
    sums: Span<Xyzz<P::Field>>,
    ranges: Span<Range>,
    order: Span<u32>,
    pieces: Span<Piece>,
    /// A chunk's digits, which its sorted entries then replace.
    digits: Span<u32>,
    binned: Span<Binned>,
    points: Span<u32>,
    counts: Span<u32>,
    /// The sort's counters: one for each bin, one for each slot size, and the number of pieces.
    counters: Span<u32>,
    results: Span<Xyzz<P::Field>>,
}

impl<P: Kernels> Buckets<P> {
    pub(super) fn alloc(
        arena: &mut Arena,
        Layout { windows, chunk, affine }: Layout,
    ) -> Result<Self> {
        let entries = chunk * windows.count as usize;
        // Small enough to give about 2¹⁶ threads work, even if all entries fall into a few buckets.
        let slot_capacity = (entries >> 16).clamp(32, 1023);
        let pieces = entries / slot_capacity;
        let slots = windows.buckets() + pieces;
        Ok(Self {
            windows,
            chunk,
            rounds: affine
                .map(|batching| AffineRounds::alloc(arena, slots.min(entries / 2), batching))
                .transpose()?,
            slot_capacity,
            sums: arena.alloc(slots)?,
            ranges: arena.alloc(slots)?,
            order: arena.alloc(slots)?,
            pieces: arena.alloc(pieces)?,
            digits: arena.alloc(entries)?,
            binned: arena.alloc(entries)?,
            points: arena.alloc(chunk * windows.sums as usize)?,
            counts: arena.alloc(windows.sums as usize)?,
            counters: arena.alloc((windows.buckets() >> windows.bin_bits()) + MAX_KEYS + 1)?,
            results: arena.alloc(windows.widths().sum())?,
        })
    }

    pub(super) fn clear(&self, stream: &Stream) -> Result<()> {
        stream.zero(self.sums)
    }

    /// Fills one chunk from the front of `scalars`, which has a range for each MSM, and advances those
    /// ranges. `append` queues a kernel that writes the digits of the nonzero scalars. Returns the largest
    /// number of scalars that any one MSM has in the chunk.
    pub(super) fn fill(
        &self,
        stream: &Stream,
        scalars: &mut [std::ops::Range<usize>],
        append: impl Fn(Append) -> Result<()>,
    ) -> Result<usize> {
        let mut counts = vec![0u32; scalars.len()];
        stream.zero(self.counts)?;
        // Zero scalars take no room in the chunk, and only the card knows which are zero. So read the counts
        // back, and append more scalars until the chunk is nearly full.
        let mut longest = 0;
        for _ in 0..MAX_OFFERS {
            for (sum, (rest, &filled)) in (0..).zip(scalars.iter_mut().zip(&counts)) {
                let count = rest.len().min(self.chunk - filled as usize);
                let first = rest.start as u32;
                append(Append { chunk: self.layout(), sum, first, count: count as u32 })?;
                rest.start += count;
            }
            stream.download(&mut counts, self.counts)?;
            longest = counts.iter().fold(0, |longest, &count| longest.max(count as usize));
            let is_full = longest >= self.chunk - self.chunk / 32;
            if is_full || scalars.iter().all(|rest| rest.is_empty()) {
                break;
            }
        }
        Ok(longest)
    }

    fn layout(&self) -> Chunk {
        Chunk {
            digits: self.digits.ptr,
            points: self.points.ptr,
            counts: self.counts.ptr,
            windows: self.windows,
            capacity: self.chunk as u32,
        }
    }

    /// Queues adding the current chunk's points into the buckets. `longest` is the result of [`Self::fill`].
    pub(super) fn add(&self, stream: &Stream, longest: usize, points: Ptr<P>) -> Result<()> {
        let buckets = self.windows.buckets();
        let slots = self.sums.len;
        let sizes = self.sort(stream, longest)?;
        let mut args = Accumulate::plain(self.sums, points, self.digits.ptr, self.ranges.ptr);
        args.order = self.order.ptr;
        if let Some(rounds) = &self.rounds {
            // The sort is done with `binned`, so the rounds reuse it.
            rounds.run(stream, sizes, self.binned.cast(), &mut args)?;
        }
        stream.launch(P::ACCUMULATE, Grid::Threads(slots), &args)?;

        let most_pieces = (longest / self.slot_capacity) as u32;
        for half in
            (0..most_pieces.next_power_of_two().ilog2()).rev().map(|bit| 1 << bit).chain([0])
        {
            let args = Merge {
                sums: self.sums.ptr,
                pieces: self.pieces.ptr,
                buckets: buckets as u32,
                count: self.pieces.len as u32,
                half,
            };
            stream.launch(P::MERGE, Grid::Threads(self.pieces.len), &args)?;
        }
        stream.zero(self.sums.slice(buckets..slots))
    }

    /// Queues the sort. Returns, for each slot size from the largest down, how many slots are at
    /// least that large.
    fn sort(&self, stream: &Stream, count: usize) -> Result<Span<u32>> {
        let buckets = self.windows.buckets();
        let slots = self.sums.len;
        let bin_bits = self.windows.bin_bits();
        let bins = self.counters.slice(0..buckets >> bin_bits);
        let sizes = self.counters.slice(bins.len..bins.len + self.slot_capacity + 1);
        let args = Sort {
            chunk: self.layout(),
            bins: bins.ptr,
            binned: self.binned.ptr,
            entries: self.digits.ptr,
            ranges: self.ranges.ptr,
            pieces: self.pieces.ptr,
            piece_count: self.counters.slice(self.counters.len - 1..self.counters.len).ptr,
            sizes: sizes.ptr,
            order: self.order.ptr,
            bin_bits,
            buckets: buckets as u32,
            slots: slots as u32,
            slot_capacity: self.slot_capacity as u32,
        };
        let scan = |numbers: Span<u32>| {
            stream.launch(
                SCAN,
                Grid::Blocks(1),
                &Scan { numbers: numbers.ptr, count: numbers.len as u32 },
            )
        };
        let all_digits = Grid::Rows {
            threads: count.div_ceil(SORTED_PER_THREAD),
            rows: self.windows.count as usize,
        };
        let all_slots = Grid::Threads(slots.div_ceil(SORTED_PER_THREAD));
        stream.zero(self.counters)?;
        stream.zero(self.pieces)?;
        stream.zero(self.ranges.slice(buckets..slots))?;
        stream.launch(COUNT_BINS, all_digits, &args)?;
        scan(bins)?;
        stream.launch(FILL_BINS, all_digits, &args)?;
        stream.launch(SORT_BINS, Grid::Blocks(bins.len), &args)?;
        stream.launch(COUNT_SIZES, all_slots, &args)?;
        scan(sizes)?;
        stream.launch(ORDER_SLOTS, all_slots, &args).map(|()| sizes)
    }

    /// Reduces the buckets. For each window, the result has one sum for each bit of a bucket's index, over
    /// the buckets whose index has that bit set, and then the sum of all the window's buckets.
    pub(super) fn bit_sums(&self, stream: &Stream) -> Result<Vec<P::Group>> {
        reduce::<P>(stream, self.sums, self.windows, true)?;
        let args = Gather { sums: self.sums.ptr, results: self.results.ptr, windows: self.windows };
        stream.launch(P::GATHER, Grid::Blocks(self.windows.count as usize), &args)?;
        let mut results = vec![Xyzz::zeroed(); self.results.len];
        stream.download(&mut results, self.results)?;
        Ok(results.iter().map(to_group::<P>).collect())
    }

    /// Each MSM's result: the sum of all the points that were added, each times its scalar.
    pub(super) fn totals(&self, stream: &Stream) -> Result<Vec<P::Group>> {
        let bit_sums = self.bit_sums(stream)?;
        let mut rest = &bit_sums[..];
        let windows: Vec<_> = self
            .windows
            .widths()
            .filter_map(|width| rest.split_off(..width)?.split_last())
            .collect();
        let sums = self.windows.sums as usize;
        let total = |sum: usize| {
            let own = windows[sum..].iter().step_by(sums).rev();
            // Bucket j stands for the digit j + 1, so the sum of all buckets is added on top of the bits'
            // sums.
            own.fold(P::Group::identity(), |total, &(all, bits)| {
                bits.iter().rfold(total.double(), |total, bit| total.double() + bit) + all
            })
        };
        Ok((0..sums).map(total).collect())
    }
}

/// Queues reducing each window's buckets to their sum. If `weighted`, it also gives a sum for each bit of a
/// bucket's index.
pub(super) fn reduce<P: Kernels>(
    stream: &Stream,
    sums: Span<Xyzz<P::Field>>,
    windows: Windows,
    weighted: bool,
) -> Result<()> {
    (0..windows.bucket_bits()).rev().try_for_each(|half_bits| {
        let arrays = if weighted { windows.bucket_bits() - half_bits } else { 1 };
        let grid =
            Grid::Rows { threads: (arrays as usize) << half_bits, rows: windows.count as usize };
        stream.launch(
            P::REDUCE,
            grid,
            &Reduce { sums: sums.ptr, windows, half_bits, weighted: weighted.into() },
        )
    })
}

/// Converts from XYZZ coordinates. With zz as the Jacobian z, the other coordinates are x·zz and y·zzz.
pub(super) fn to_group<P: Curve>(&Xyzz([mut x, mut y, zz, zzz]): &Xyzz<P::Field>) -> P::Group {
    x.multiply(&zz);
    y.multiply(&zzz);
    P::jacobian([x, y, zz])
}
