//! The kernels and their arguments. Each struct mirrors the struct of the same name in `cuda/`, where its
//! fields are explained. A test checks that the two layouts agree.

use bytemuck::{Pod, Zeroable};
use proofbay_backend_common::Curve;
use proofbay_plugin_api::{G1, G2, Instance, Scalar, Template, Term};

use super::{Kernel, Ptr, Span};

// witness.cuh

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct VariableSet {
    pub(crate) words: Ptr<u64>,
    pub(crate) ranks: Ptr<u32>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Witness {
    pub(crate) ones: Ptr<u64>,
    pub(crate) wide: VariableSet,
    pub(crate) values: Ptr<Scalar>,
}

// butterflies.cu

#[repr(C, align(16))]
pub(crate) struct Butterflies<P: Curve> {
    pub(crate) beta: P::Field,
    pub(crate) x: Ptr<P>,
    pub(crate) y: Ptr<P>,
    pub(crate) twiddles: Ptr<Scalar>,
    pub(crate) count: u32,
}

// matrices.cu

#[repr(u32)]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    NegateC,
    NegateAll,
    MultiplyInto,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Evaluate {
    pub(crate) witness: Witness,
    pub(crate) slab: Ptr<Scalar>,
    pub(crate) instances: Ptr<Instance>,
    pub(crate) imports: Ptr<u32>,
    pub(crate) offsets: Ptr<u32>,
    pub(crate) terms: Ptr<Term>,
    pub(crate) coefficients: Ptr<Scalar>,
    pub(crate) products: [Ptr<Scalar>; 3],
    pub(crate) list: Ptr<u32>,
    pub(crate) shape: Template,
    pub(crate) count: u32,
    pub(crate) longest: u32,
    pub(crate) domain_size: u32,
    pub(crate) first_in_slab: u32,
    pub(crate) output: Output,
}

pub(crate) const EVALUATE_THREADS: usize = 128;
pub(crate) const EVALUATE: Kernel<Evaluate> = Kernel::new("evaluate", EVALUATE_THREADS as u32);

// ntt.cuh, ntt.cu, ntt_tensor.cu and pointwise.cu

pub(crate) const TILE_BITS: u32 = 10;
pub(crate) const STORED_STAGES: u32 = 6;

pub(crate) const TENSOR_WARPS: u32 = 16;
pub(crate) const WARP_TILE_BITS: u32 = 8;
const TENSOR_SHARED_BYTES: u32 = 222_208;

pub(crate) type StoredFactor = [Scalar; 4];
pub(crate) type StepMatrix = [[u8; 128]; 128];

#[repr(C)]
pub(crate) struct NttPass {
    pub(crate) source: Ptr<Scalar>,
    pub(crate) target: Ptr<Scalar>,
    pub(crate) twiddles: SplitTable,
    pub(crate) stored: Ptr<StoredFactor>,
    pub(crate) matrices: Ptr<StepMatrix>,
    pub(crate) factors: Ptr<Scalar>,
    pub(crate) addends: Ptr<Scalar>,
    pub(crate) differentiates: u32,
    pub(crate) stored_stages: u32,
    pub(crate) low_bit: u32,
    pub(crate) stages: u32,
    pub(crate) tile_bits: u32,
    pub(crate) domain_size: u32,
    pub(crate) tiles: u32,
}

#[repr(C)]
pub(crate) struct MakeMatrices {
    pub(crate) twiddles: SplitTable,
    pub(crate) matrices: Ptr<StepMatrix>,
    pub(crate) is_dif: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct SplitTable {
    pub(crate) low: Ptr<Scalar>,
    pub(crate) high: Ptr<Scalar>,
    pub(crate) low_bits: u64,
}

#[repr(C, align(16))]
pub(crate) struct Pointwise {
    pub(crate) constant: Scalar,
    pub(crate) table: SplitTable,
    pub(crate) x: Ptr<Scalar>,
    pub(crate) y: Ptr<Scalar>,
    pub(crate) first: u32,
    pub(crate) count: u32,
}

// Each direction has three kernels: without stored factors, with stored factors, and on the tensor cores.
pub(crate) const NTT_DIF: [Kernel<NttPass>; 3] = [
    Kernel::new("ntt_dif", 256),
    Kernel::new("ntt_dif_stored", 256),
    Kernel::new("ntt_dif_tensor", 32 * TENSOR_WARPS).with_shared_bytes(TENSOR_SHARED_BYTES),
];
pub(crate) const NTT_DIT: [Kernel<NttPass>; 3] = [
    Kernel::new("ntt_dit", 256),
    Kernel::new("ntt_dit_stored", 256),
    Kernel::new("ntt_dit_tensor", 32 * TENSOR_WARPS).with_shared_bytes(TENSOR_SHARED_BYTES),
];
pub(crate) const MAKE_MATRICES: Kernel<MakeMatrices> = Kernel::new("make_matrices", 128);
pub(crate) const EXPAND_TABLE: Kernel<Pointwise> = Kernel::new("expand_table", 256);
pub(crate) const STORE_FACTORS: Kernel<Pointwise> = Kernel::new("store_factors", 256);
pub(crate) const MOVE_TO_COSET: Kernel<Pointwise> = Kernel::new("move_to_coset", 256);
pub(crate) const MULTIPLY: Kernel<Pointwise> = Kernel::new("multiply", 256);
pub(crate) const FINISH_QUOTIENT: Kernel<Pointwise> = Kernel::new("finish_quotient", 256);
pub(crate) const ADD: Kernel<Pointwise> = Kernel::new("add", 256);
pub(crate) const SUBTRACT: Kernel<Pointwise> = Kernel::new("subtract", 256);

// msm.cuh and msm_digits.cu

pub(crate) type Range = [u32; 2];
pub(crate) type Piece = [u32; 3];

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

const SORT_THREADS: u32 = 512;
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
    pub(crate) piece_count: Ptr<u32>,
    pub(crate) sizes: Ptr<u32>,
    pub(crate) order: Ptr<u32>,
    pub(crate) bin_bits: u32,
    pub(crate) buckets: u32,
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
pub(crate) const COUNT_SIZES: Kernel<Sort> = Kernel::new("count_sizes", SORT_THREADS);
pub(crate) const ORDER_SLOTS: Kernel<Sort> = Kernel::new("order_slots", SORT_THREADS);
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

// curve.cuh, msm_sum.cu and fixed_base.cu

/// A point in XYZZ coordinates: x, y, zz and zzz.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Xyzz<F>(pub(crate) [F; 4]);

#[repr(C)]
pub(crate) struct Accumulate<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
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
        sums: Span<Xyzz<P::Field>>,
        points: Ptr<P>,
        entries: Ptr<u32>,
        ranges: Ptr<Range>,
    ) -> Self {
        let order = Ptr::NULL;
        let partials = Ptr::NULL;
        let degenerate = Ptr::NULL;
        Self {
            sums: sums.ptr,
            points,
            entries,
            ranges,
            order,
            partials,
            degenerate,
            slots: sums.len as u32,
            ranks: 0,
            summed: 0,
        }
    }
}

#[repr(C)]
pub(crate) struct Merge<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
    pub(crate) pieces: Ptr<Piece>,
    pub(crate) buckets: u32,
    pub(crate) count: u32,
    pub(crate) half: u32,
}

#[repr(C)]
pub(crate) struct Reduce<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
    pub(crate) windows: Windows,
    pub(crate) half_bits: u32,
    pub(crate) weighted: u32,
}

#[repr(C)]
pub(crate) struct Gather<P: Curve> {
    pub(crate) sums: Ptr<Xyzz<P::Field>>,
    pub(crate) results: Ptr<Xyzz<P::Field>>,
    pub(crate) windows: Windows,
}

#[repr(C)]
pub(crate) struct FixedBase<P> {
    pub(crate) table: Ptr<P>,
    pub(crate) scalars: Ptr<Scalar>,
    pub(crate) products: Ptr<P>,
    pub(crate) count: u32,
    pub(crate) width: u32,
}

/// A group, G1 or G2, with the kernels that are compiled for it.
pub(crate) trait Kernels: Curve {
    const ACCUMULATE: Kernel<Accumulate<Self>>;
    const ADD_AFFINE: Kernel<Round<Self>>;
    const INVERT: Kernel<Invert<Self>>;
    /// 0 for G1, and 1 for G2.
    const INDEX: usize;
    const MERGE: Kernel<Merge<Self>>;
    const REDUCE: Kernel<Reduce<Self>>;
    const GATHER: Kernel<Gather<Self>>;
    const FIXED_BASE: Kernel<FixedBase<Self>>;
    const BUTTERFLIES: Kernel<Butterflies<Self>>;
}

macro_rules! kernels {
    ($group:ty, $suffix:literal, $index:literal) => {
        impl Kernels for $group {
            const ACCUMULATE: Kernel<Accumulate<Self>> =
                Kernel::new(concat!("accumulate", $suffix), 128);
            const ADD_AFFINE: Kernel<Round<Self>> =
                Kernel::new(concat!("add_affine", $suffix), 128 >> $index);
            const INVERT: Kernel<Invert<Self>> = Kernel::new(concat!("invert", $suffix), 128);
            const INDEX: usize = $index;
            const MERGE: Kernel<Merge<Self>> = Kernel::new(concat!("merge", $suffix), 128);
            const REDUCE: Kernel<Reduce<Self>> = Kernel::new(concat!("reduce", $suffix), 128);
            const GATHER: Kernel<Gather<Self>> = Kernel::new(concat!("gather", $suffix), 32);
            const FIXED_BASE: Kernel<FixedBase<Self>> =
                Kernel::new(concat!("fixed_base", $suffix), 128);
            const BUTTERFLIES: Kernel<Butterflies<Self>> =
                Kernel::new(concat!("butterflies", $suffix), 128);
        }
    };
}

kernels!(G1, "_g1", 0);
kernels!(G2, "_g2", 1);

#[cfg(test)]
mod tests;
