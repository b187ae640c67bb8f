//! The buffers in which the packed ones of one witness are summed.

use proofbay_backend_common::Curve;
use proofbay_plugin_api::Result;

use crate::driver::Span;
use crate::driver::kernels::{self, Xyzz};
use crate::memory::arena::Arena;

pub(super) struct OnesMemory<P: Curve> {
    pub(super) entries: Span<u32>,
    pub(super) entry_count: Span<u32>,
    pub(super) ranges: Span<kernels::Range>,
    pub(super) sums: Span<Xyzz<P::Field>>,
}

impl<P: Curve> OnesMemory<P> {
    /// Allocates the buffers for summing at most `ones` points. Each thread adds a few dozen points, and then
    /// the threads' sums are reduced.
    pub(super) fn alloc(arena: &mut Arena, ones: usize) -> Result<Self> {
        let slots = (ones / 64).next_power_of_two().min(1 << 20);
        Ok(Self {
            entries: arena.alloc(ones)?,
            entry_count: arena.alloc(1)?,
            ranges: arena.alloc(slots)?,
            sums: arena.alloc(slots)?,
        })
    }
}
