//! Precomputed multiples of a query's points, which `cuda/msm.cuh` explains.

use std::time::Duration;

use proofbay_plugin_api::Result;

use super::windows::SCALAR_BITS;
use crate::driver::kernels::{Doublings, Kernels, Multiples};
use crate::driver::{Grid, Span, Stream};
use crate::memory::queue::StreamQueue;

/// The longest that a launch waits for a critical call. That is time enough for a WinningPoSt, and short
/// because other keys' loads wait too.
const MAX_YIELD: Duration = Duration::from_millis(40);

impl Multiples {
    /// Only the points themselves.
    pub(crate) const NONE: Self = Self { count: 1, stride: 0 };

    /// How many of a scalar's bits go with each multiple.
    pub(super) fn bits(self) -> u32 {
        SCALAR_BITS.div_ceil(self.count)
    }

    /// Fills the rest of `points` with the multiples of its first `stride` points. Each launch waits for
    /// any call on the `critical` stream.
    pub(crate) fn compute<P: Kernels>(
        self,
        stream: &Stream,
        critical: &StreamQueue,
        points: Span<P>,
    ) -> Result<()> {
        let stride = self.stride as usize;
        let nth = |multiple: usize| points.slice(multiple * stride..(multiple + 1) * stride).ptr;
        for multiple in 1..self.count as usize {
            let args = Doublings {
                points: nth(multiple - 1),
                products: nth(multiple),
                count: self.stride,
                bits: self.bits(),
            };
            critical.wait_until_idle(MAX_YIELD);
            stream.launch(P::DOUBLINGS, Grid::Threads(stride), &args)?;
            stream.wait()?;
        }
        Ok(())
    }
}
