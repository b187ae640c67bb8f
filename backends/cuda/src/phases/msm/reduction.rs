//! Reduces buckets in XYZZ coordinates, as `cuda/msm_reduce.cu` explains, and finishes the sum on the host.

use bytemuck::Zeroable;
use group::Group;
use proofbay_backend_common::{Curve, Field};
use proofbay_plugin_api::Result;

use crate::driver::kernels::{Gather, Kernels, Reduce, Windows, Xyzz};
use crate::driver::{Grid, Span, Stream};
use crate::memory::arena::Arena;

/// The last levels of a reduction run in one launch, because a small proof waits for its launches. With more
/// levels than this, too many idle threads would occupy the card.
const FUSED_LEVELS: u32 = 7;

pub(super) struct Reduction<P: Curve> {
    windows: Windows,
    results: Span<Xyzz<P::Field>>,
}

/// The reduced buckets of one window.
pub(super) struct BitSums<P: Curve> {
    /// For each bit of a bucket's index, from the lowest up: the sum of the buckets whose index has it set.
    pub(super) bits: Vec<P::Group>,
    all: P::Group,
}

impl<P: Kernels> Reduction<P> {
    pub(super) fn alloc(arena: &mut Arena, windows: Windows) -> Result<Self> {
        Ok(Self { windows, results: arena.alloc(windows.widths().sum())? })
    }

    /// Reduces `buckets` in place, and returns the result for each window.
    pub(super) fn run(
        &self,
        stream: &Stream,
        buckets: Span<Xyzz<P::Field>>,
    ) -> Result<Vec<BitSums<P>>> {
        let Self { windows, results } = *self;
        reduce::<P>(stream, buckets, windows, true)?;
        let args = Gather { sums: buckets.ptr, results: results.ptr, windows };
        stream.launch(P::GATHER, Grid::Blocks(windows.count as usize), &args)?;
        let mut sums = vec![Xyzz::zeroed(); results.len];
        stream.download(&mut sums, results)?;
        let mut sums = sums.iter().map(to_group::<P>);
        let window = |width: usize| BitSums {
            bits: sums.by_ref().take(width - 1).collect(),
            all: sums.next().expect("a window has as many sums as bits"),
        };
        Ok(windows.widths().map(window).collect())
    }
}

impl<P: Curve> BitSums<P> {
    /// The result for a window that was folded into these two, each of which lacks `fold_bits` bits.
    pub(super) fn unfold([low, high]: &[Self; 2], fold_bits: usize) -> Self {
        let top = &high.bits[high.bits.len() - fold_bits..];
        Self { bits: [&low.bits, top].concat(), all: low.all }
    }

    /// The result of the MSM that has these windows, from the lowest up.
    pub(super) fn total<'a>(windows: impl DoubleEndedIterator<Item = &'a Self>) -> P::Group {
        // Bucket j stands for the digit j + 1, so the sum of all buckets is added on top of the bits' sums.
        windows.rfold(P::Group::identity(), |total, Self { bits, all }| {
            bits.iter().rfold(total.double(), |total, bit| total.double() + bit) + all
        })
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
    let levels = windows.bucket_bits();
    let fused = levels.clamp(1, FUSED_LEVELS) - 1;
    (fused..levels).rev().try_for_each(|half_bits| {
        let arrays = if weighted { levels - half_bits } else { 1 };
        let grid =
            Grid::Rows { threads: (arrays as usize) << half_bits, rows: windows.count as usize };
        let last_bits = if half_bits == fused { 0 } else { half_bits };
        let args =
            Reduce { sums: sums.ptr, windows, half_bits, last_bits, weighted: weighted.into() };
        stream.launch(P::REDUCE, grid, &args)
    })
}

/// Converts from XYZZ coordinates. With zz as the Jacobian z, the other coordinates are x·zz and y·zzz.
pub(super) fn to_group<P: Curve>(&Xyzz([mut x, mut y, zz, zzz]): &Xyzz<P::Field>) -> P::Group {
    x.multiply(&zz);
    y.multiply(&zzz);
    P::jacobian([x, y, zz])
}
