//! How scalars are cut into windows.

use crate::driver::kernels::{Multiples, Windows};
use crate::options::WINDOW_BITS;

/// The widest window, in bits. This gives twelve windows. Eleven windows would lose more time in reducing
/// their buckets than they save in filling them, so the sort is not sized for their bins.
const WIDEST: u32 = 22;
/// The most buckets of one window that the sort can take.
pub(super) const MAX_BUCKETS: usize = 1 << (WIDEST - 1);
/// Enough for 254 bits and the carry of the signed digits.
pub(super) const SCALAR_BITS: u32 = 255;
/// Folding more bits would make the batches of affine additions too small. Folding fewer would leave too many
/// buckets to reduce in XYZZ coordinates.
const FOLD_BITS: u32 = 4;

impl Windows {
    /// The fewest windows of at most `bits` bits, for each of `sums` MSMs. A window gets one bit more if
    /// others would be narrower than any option allows.
    pub(super) fn at_most(bits: u32, sums: u32, multiples: Multiples) -> Self {
        let all = multiples.bits();
        let each = all.div_ceil(bits.min(WIDEST)).min(all / WINDOW_BITS.start());
        Self { count: each * sums, narrow_bits: all / each, wider: all % each * sums, sums }
    }

    /// One window of `buckets` buckets, a power of two.
    pub(super) fn single(buckets: usize) -> Self {
        Self { count: 1, narrow_bits: buckets.ilog2() + 1, wider: 0, sums: 1 }
    }

    /// The windows that buckets in affine coordinates are folded into, as `cuda/msm_reduce.cu` explains.
    pub(super) fn folded(&self) -> Self {
        let Self { count, narrow_bits, wider, sums } = *self;
        let narrow_bits = narrow_bits - self.fold_bits();
        Self { count: 2 * count, narrow_bits, wider: 2 * wider, sums: 2 * sums }
    }

    /// By how many bits a folded window is narrower. The two folded windows must cover all bits between them.
    pub(super) fn fold_bits(&self) -> u32 {
        FOLD_BITS.min((self.narrow_bits - 1) / 2)
    }

    pub(super) fn buckets(&self) -> usize {
        ((self.count + self.wider) as usize) << (self.narrow_bits - 1)
    }

    /// log₂ of the buckets in the widest window.
    pub(super) fn bucket_bits(&self) -> u32 {
        self.narrow_bits - u32::from(self.wider == 0)
    }

    /// log₂ of the number of buckets in one bin of the sort. A narrow window has 1,024 bins and a wider one
    /// 2,048. A window with few buckets has fewer bins, so that the bins do not become tiny.
    pub(super) fn bin_bits(&self) -> u32 {
        (self.narrow_bits - 1).saturating_sub(10).max((self.narrow_bits - 1).min(7))
    }

    /// Each window's width, from the lowest up.
    pub(super) fn widths(&self) -> impl Iterator<Item = usize> {
        (0..self.count).map(|window| (self.narrow_bits + u32::from(window < self.wider)) as usize)
    }
}
