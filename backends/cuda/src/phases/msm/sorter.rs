//! Sorts a chunk's digits into slots, and the slots by size, as `cuda/msm_sort.cu` explains.

use proofbay_plugin_api::Result;

use super::windows::MAX_BUCKETS;
use crate::driver::kernels::{
    Binned, COUNT_BINS, COUNT_SIZES, Chunk, FILL_BINS, FOLD_BUCKETS, Fold, MAX_KEYS, ORDER_SLOTS,
    Piece, Range, SCAN, SORT_BINS, SORTED_PER_THREAD, Scan, SlotOrder, Sort, Windows,
};
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::memory::arena::Arena;

pub(super) struct Sorter {
    windows: Windows,
    /// The most entries that one thread adds.
    slot_capacity: usize,
    /// A chunk's digits, which its sorted entries then replace.
    pub(super) entries: Span<u32>,
    pub(super) ranges: Span<Range>,
    pub(super) order: Span<u32>,
    pieces: Span<Piece>,
    binned: Span<Binned>,
    /// One counter for each slot size, one for each bin, and two for the pieces.
    counters: Span<u32>,
}

impl Sorter {
    pub(super) fn alloc(
        arena: &mut Arena,
        windows: Windows,
        entries: usize,
        slot_capacity: usize,
    ) -> Result<Self> {
        assert!(1 << windows.bucket_bits() <= MAX_BUCKETS, "the window is too wide to sort");
        let pieces = entries / slot_capacity;
        let slots = windows.buckets() + pieces;
        Ok(Self {
            windows,
            slot_capacity,
            entries: arena.alloc(entries)?,
            ranges: arena.alloc(slots)?,
            order: arena.alloc(slots)?,
            pieces: arena.alloc(pieces)?,
            binned: arena.alloc(entries)?,
            counters: arena.alloc(MAX_KEYS + (windows.buckets() >> windows.bin_bits()) + 2)?,
        })
    }

    pub(super) fn slots(&self) -> usize {
        self.ranges.len
    }

    /// After a sort: for each slot size from the largest down, how many slots are at least that large.
    pub(super) fn sizes(&self) -> Span<u32> {
        self.counters.slice(0..self.slot_capacity + 1)
    }

    /// Waits for the stream. Returns the extra pieces into which the last sort has split oversized buckets, and
    /// the most that any one bucket has.
    pub(super) fn used_pieces(&self, stream: &Stream) -> Result<(Span<Piece>, u32)> {
        let mut counts = [0; 2];
        stream.download(&mut counts, self.piece_counts())?;
        let [all, most] = counts;
        Ok((self.pieces.slice(0..all as usize), most))
    }

    fn piece_counts(&self) -> Span<u32> {
        self.counters.slice(self.counters.len - 2..self.counters.len)
    }

    /// Memory that is free after a sort, with room for twice the entries.
    pub(super) fn scratch(&self) -> Span<u32> {
        self.binned.cast()
    }

    /// Queues sorting a chunk, in which no MSM has more than `count` terms. `filled` is null, or says which
    /// slots have an affine sum.
    pub(super) fn sort(
        &self,
        stream: &Stream,
        chunk: Chunk,
        count: usize,
        filled: Ptr<u32>,
    ) -> Result<()> {
        let buckets = self.windows.buckets();
        let bins = self.counters.slice(MAX_KEYS..self.counters.len - 2);
        let args = Sort {
            chunk,
            bins: bins.ptr,
            binned: self.binned.ptr,
            entries: self.entries.ptr,
            ranges: self.ranges.ptr,
            pieces: self.pieces.ptr,
            piece_counts: self.piece_counts().ptr,
            filled,
            bin_bits: self.windows.bin_bits(),
            buckets: buckets as u32,
            slot_capacity: self.slot_capacity as u32,
        };
        let all_digits = Grid::Rows {
            threads: count.div_ceil(SORTED_PER_THREAD),
            rows: self.windows.count as usize,
        };
        stream.zero(self.counters)?;
        stream.zero(self.ranges.slice(buckets..self.slots()))?;
        stream.launch(COUNT_BINS, all_digits, &args)?;
        scan(stream, bins)?;
        stream.launch(FILL_BINS, all_digits, &args)?;
        stream.launch(SORT_BINS, Grid::Blocks(bins.len), &args)?;
        self.order_by_size(stream, self.slots())
    }

    /// Queues listing the `filled` buckets as the entries of the [folded](Windows::folded) windows, in place
    /// of a sorted chunk.
    pub(super) fn fold(&self, stream: &Stream, filled: Span<u32>) -> Result<()> {
        let folded = self.windows.folded();
        let args = Fold {
            filled: filled.ptr,
            entries: self.entries.ptr,
            ranges: self.ranges.ptr,
            windows: self.windows,
            fold_bits: self.windows.fold_bits(),
        };
        let grid = Grid::Rows { threads: 1 << folded.bucket_bits(), rows: folded.count as usize };
        stream.launch(FOLD_BUCKETS, grid, &args)?;
        stream.zero(self.sizes())?;
        self.order_by_size(stream, folded.buckets())
    }

    fn order_by_size(&self, stream: &Stream, slots: usize) -> Result<()> {
        let args = SlotOrder {
            ranges: self.ranges.ptr,
            sizes: self.sizes().ptr,
            order: self.order.ptr,
            slots: slots as u32,
            slot_capacity: self.slot_capacity as u32,
        };
        let grid = Grid::Threads(slots.div_ceil(SORTED_PER_THREAD));
        stream.launch(COUNT_SIZES, grid, &args)?;
        scan(stream, self.sizes())?;
        stream.launch(ORDER_SLOTS, grid, &args)
    }
}

fn scan(stream: &Stream, numbers: Span<u32>) -> Result<()> {
    stream.launch(SCAN, Grid::Blocks(1), &Scan { numbers: numbers.ptr, count: numbers.len as u32 })
}
