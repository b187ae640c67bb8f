//! The kernels and their arguments. Each struct mirrors the struct of the same name in `cuda/`, where its
//! fields are explained. A test checks that the two layouts agree.

mod msm;

use proofbay_backend_common::Curve;
use proofbay_plugin_api::{G1, G2, Instance, Scalar, Template, Term};

pub(crate) use self::msm::*;
use super::{Kernel, Ptr};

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

// fixed_base.cu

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
    const DOUBLINGS: Kernel<Doublings<Self>>;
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
            const DOUBLINGS: Kernel<Doublings<Self>> =
                Kernel::new(concat!("doublings", $suffix), 128);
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
