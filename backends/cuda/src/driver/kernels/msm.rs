//! The kernels of the MSMs, and their arguments.

use bytemuck::{Pod, Zeroable};
use proofbay_backend_common::Curve;
use proofbay_plugin_api::{G1, Scalar};

use super::{VariableSet, Witness};
use crate::driver::{Kernel, Ptr, Span};

// msm.cuh and msm_digits.cu

pub(crate) type Range = [u32; 2];
pub(crate) type Piece = [u32; 3];

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Multiples {
    pub(crate) count: u32,
    pub(crate) stride: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Windows {
    pub(crate) count: u32,
    pub(crate) narrow_bits: u32,
    pub(crate) wider: u32,
    pub(crate) sums: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub(crate) digits: Ptr<u32>,
    pub(crate) points: Ptr<u32>,
    pub(crate) counts: Ptr<u32>,
    pub(crate) windows: Windows,
    pub(crate) multiples: Multiples,
    pub(crate) capacity: u32,
}

#[repr(C)]
pub(crate) struct Append {
    pub(crate) chunk: Chunk,
    pub(crate) sum: u32,
    pub(crate) first: u32,
    pub(crate) count: u32,
}

#[repr(C)]
pub(crate) struct QuotientDigits {
    pub(crate) append: Append,
    pub(crate) quotient: Ptr<Scalar>,
    pub(crate) reversed_bits: u32,
    pub(crate) inverted: u32,
}

#[repr(C)]
pub(crate) struct WitnessDigits {
    pub(crate) append: Append,
    pub(crate) witness: Witness,
    pub(crate) query: VariableSet,
    pub(crate) words: u32,
}

pub(crate) const MAX_GROUP: usize = 16;

#[repr(C)]
pub(crate) struct PatternDigits {
    pub(crate) append: Append,
    pub(crate) ones: [Ptr<u64>; MAX_GROUP],
    pub(crate) query: VariableSet,
    pub(crate) witnesses: u32,
}

#[repr(C)]
pub(crate) struct Ones {
    pub(crate) ones: Ptr<u64>,
    pub(crate) query: VariableSet,
    pub(crate) entries: Ptr<u32>,
    pub(crate) entry_count: Ptr<u32>,
    pub(crate) ranges: Ptr<Range>,
    pub(crate) words: u32,
    pub(crate) slots: u32,
}

pub(crate) const QUOTIENT_DIGITS: Kernel<QuotientDigits> = Kernel::new("quotient_digits", 256);
pub(crate) const WITNESS_DIGITS: Kernel<WitnessDigits> = Kernel::new("witness_digits", 256);
pub(crate) const PATTERN_DIGITS: Kernel<PatternDigits> = Kernel::new("pattern_digits", 256);
pub(crate) const LIST_ONES: Kernel<Ones> = Kernel::new("list_ones", 256);
pub(crate) const SPLIT_ONES: Kernel<Ones> = Kernel::new("split_ones", 256);

// msm_multiples.cu

#[repr(C)]
pub(crate) struct Doublings<P> {
    pub(crate) points: Ptr<P>,
    pub(crate) products: Ptr<P>,
    pub(crate) count: u32,
    pub(crate) bits: u32,
}

// msm_terms.cu

#[repr(C)]
pub(crate) struct QuotientTerms {
    pub(crate) quotient: Ptr<Scalar>,
    pub(crate) scalars: Ptr<Scalar>,
    pub(crate) first: u32,
    pub(crate) count: u32,
    pub(crate) reversed_bits: u32,
    pub(crate) inverted: u32,
}

#[repr(C)]
pub(crate) struct WitnessTerms {
    pub(crate) witness: Witness,
    pub(crate) query: VariableSet,
    pub(crate) points: Ptr<G1>,
    pub(crate) bases: Ptr<G1>,
    pub(crate) scalars: Ptr<Scalar>,
    pub(crate) first: u32,
    pub(crate) count: u32,
    pub(crate) words: u32,
    pub(crate) filler: u32,
}

pub(crate) const QUOTIENT_TERMS: Kernel<QuotientTerms> = Kernel::new("quotient_terms", 256);
pub(crate) const WITNESS_TERMS: Kernel<WitnessTerms> = Kernel::new("witness_terms", 256);

// msm_sort.cu

pub(crate) const SORT_THREADS: u32 = 512;
pub(crate) const SORTED_PER_THREAD: usize = 19;
pub(crate) const MAX_KEYS: usize = 2048;

pub(crate) type Binned = [u32; 2];

#[repr(C)]
pub(crate) struct Sort {
    pub(crate) chunk: Chunk,
    pub(crate) bins: Ptr<u32>,
    pub(crate) binned: Ptr<Binned>,
    pub(crate) entries: Ptr<u32>,
    pub(crate) ranges: Ptr<Range>,
    pub(crate) pieces: Ptr<Piece>,
    pub(crate) piece_counts: Ptr<u32>,
    pub(crate) filled: Ptr<u32>,
    pub(crate) bin_bits: u32,
    pub(crate) buckets: u32,
    pub(crate) slot_capacity: u32,
}

#[repr(C)]
pub(crate) struct SlotOrder {
    pub(crate) ranges: Ptr<Range>,
    pub(crate) sizes: Ptr<u32>,
    pub(crate) order: Ptr<u32>,
    pub(crate) slots: u32,
    pub(crate) slot_capacity: u32,
}

#[repr(C)]
pub(crate) struct Scan {
    pub(crate) numbers: Ptr<u32>,
    pub(crate) count: u32,
}

pub(crate) const COUNT_BINS: Kernel<Sort> = Kernel::new("count_bins", SORT_THREADS);
pub(crate) const FILL_BINS: Kernel<Sort> = Kernel::new("fill_bins", SORT_THREADS);
pub(crate) const SORT_BINS: Kernel<Sort> = Kernel::new("sort_bins", SORT_THREADS);
pub(crate) const COUNT_SIZES: Kernel<SlotOrder> = Kernel::new("count_sizes", SORT_THREADS);
pub(crate) const ORDER_SLOTS: Kernel<SlotOrder> = Kernel::new("order_slots", SORT_THREADS);
pub(crate) const SCAN: Kernel<Scan> = Kernel::new("scan", SORT_THREADS);

// pending.cuh and msm_affine.cu

/// The pending affine additions of 32 slots.
pub(crate) type Pending<P> = [[P; 2]; 32];

#[repr(C)]
pub(crate) struct Transpose {
    pub(crate) entries: Ptr<u32>,
    pub(crate) order: Ptr<u32>,
    pub(crate) ranges: Ptr<Range>,
    pub(crate) sizes: Ptr<u32>,
    pub(crate) rows: Ptr<u32>,
    pub(crate) slot_capacity: u32,
    pub(crate) ranks: u32,
    pub(crate) rounds: u32,
}

#[repr(C)]
pub(crate) struct Round<P: Curve> {
    pub(crate) pending: Ptr<Pending<P>>,
    pub(crate) products: Ptr<P::Field>,
    pub(crate) degenerate: Ptr<u32>,
    pub(crate) points: Ptr<P>,
    pub(crate) sums: Ptr<P>,
    pub(crate) order: Ptr<u32>,
    pub(crate) row: Ptr<u32>,
    pub(crate) next_row: Ptr<u32>,
    pub(crate) count: u32,
    pub(crate) next_count: u32,
    pub(crate) threads: u32,
    pub(crate) number: u32,
}

#[repr(C)]
pub(crate) struct Invert<P: Curve> {
    pub(crate) products: Ptr<P::Field>,
    pub(crate) count: u32,
}

pub(crate) const INVERTED_TOGETHER: usize = 4;
pub(crate) const TRANSPOSE: Kernel<Transpose> = Kernel::new("transpose", 256);

// curve.cuh, msm_sum.cu and msm_reduce.cu

/// A point in XYZZ coordinates: x, y, zz and zzz.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Xyzz<F>(pub(crate) [F; 4]);

#[repr(C)]
pub(crate) struct Sums<P: Curve> {
    pub(crate) xyzz: Ptr<Xyzz<P::Field>>,
    pub(crate) affine: Ptr<P>,
    pub(crate) filled: Ptr<u32>,
}

impl<P: Curve> Sums<P> {
    pub(crate) fn in_xyzz(sums: Span<Xyzz<P::Field>>) -> Self {
        Self { xyzz: sums.ptr, affine: Ptr::NULL, filled: Ptr::NULL }
    }
}

#[repr(C)]
pub(crate) struct Accumulate<P: Curve> {
    pub(crate) sums: Sums<P>,
    pub(crate) points: Ptr<P>,
    pub(crate) entries: Ptr<u32>,
    pub(crate) ranges: Ptr<Range>,
    pub(crate) order: Ptr<u32>,
    pub(crate) partials: Ptr<Pending<P>>,
    pub(crate) degenerate: Ptr<u32>,
    pub(crate) slots: u32,
    pub(crate) ranks: u32,
    pub(crate) summed: u32,
}

impl<P: Curve> Accumulate<P> {
    /// The arguments for adding the slots in index order, with no partial sums from affine rounds.
    pub(crate) fn plain(
        sums: Sums<P>,
        slots: usize,
        points: Ptr<P>,
        entries: Ptr<u32>,
        ranges: Ptr<Range>,
    ) -> Self {
        let order = Ptr::NULL;
        let partials = Ptr::NULL;
        let degenerate = Ptr::NULL;
        Self {
            sums,
            points,
            entries,
            ranges,
            order,
            partials,
            degenerate,
            slots: slots as u32,
            ranks: 0,
            summed: 0,
        }
    }
}

#[repr(C)]
pub(crate) struct Merge<P: Curve> {
    pub(crate) sums: Sums<P>,
    pub(crate) pieces: Ptr<Piece>,
    pub(crate) buckets: u32,
    pub(crate) count: u32,
    pub(crate) half: u32,
}

#[repr(C)]
pub(crate) struct Fold {
    pub(crate) filled: Ptr<u32>,
    pub(crate) entries: Ptr<u32>,
    pub(crate) ranges: Ptr<Range>,
    pub(crate) windows: Windows,
    pub(crate) fold_bits: u32,
}

pub(crate) const FOLD_BUCKETS: Kernel<Fold> = Kernel::new("fold_buckets", 256);

#[repr(C)]
pub(crate) struct Reduce<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
    pub(crate) windows: Windows,
    pub(crate) half_bits: u32,
    pub(crate) last_bits: u32,
    pub(crate) weighted: u32,
}

#[repr(C)]
pub(crate) struct Gather<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
    pub(crate) results: Ptr<Xyzz<P::Field>>,
    pub(crate) windows: Windows,
}
