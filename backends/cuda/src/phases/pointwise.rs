//! Launching the kernels of `cuda/pointwise.cu`, and their tables of powers.

use ff::Field;
use proofbay_backend_common::{Fr, bit_products, scalar};
use proofbay_plugin_api::{Result, Scalar};

use crate::driver::kernels::{Pointwise, SplitTable};
use crate::driver::{Grid, Kernel, Ptr, Span, Stream};
use crate::memory::loader::Loader;

impl SplitTable {
    /// Uploads the [`bit_products`] of `factors`, times `scale`, as two tables: one for the first `low_bits`
    /// factors, and one for the other factors.
    pub(super) fn load(
        loader: &mut Loader<'_>,
        scale: Fr,
        factors: &[Fr],
        low_bits: usize,
    ) -> Result<Self> {
        let (low, high) = factors.split_at(low_bits);
        let mut table = |scale, factors| {
            loader.upload(&bit_products(scale, factors).into_iter().map(scalar).collect::<Vec<_>>())
        };
        Ok(Self {
            low: table(Fr::ONE, low)?.ptr,
            high: table(scale, high)?.ptr,
            low_bits: low_bits as u64,
        })
    }
}

impl Pointwise {
    /// The arguments for a whole column `x`, with no second column and no constant.
    pub(super) fn on(x: Span<Scalar>, table: SplitTable) -> Self {
        Self {
            constant: scalar(Fr::ZERO),
            table,
            x: x.ptr,
            y: Ptr::NULL,
            first: 0,
            count: x.len as u32,
        }
    }

    pub(super) fn launch(self, stream: &Stream, kernel: Kernel<Self>) -> Result<()> {
        stream.launch(kernel, Grid::Threads(self.count as usize), &self)
    }
}
