//! What the backend's choices depend on: its options, and the card's properties.

use proofbay_plugin_api::Result;

use crate::driver::{CONTEXT_BYTES, DRIVER_BYTES, Gpu};
use crate::kernels::Kernels;
use crate::options::Options;
use proofbay_plugin_api::{G1, G2};

pub(crate) struct Profile {
    pub(crate) options: Options,
    /// How many threads of the affine additions in G1 and in G2 the card runs at once.
    pub(crate) affine_threads: [usize; 2],
    /// Whether the memory bus has 2,048 bits or more, as HBM does. Affine additions need that bandwidth.
    pub(crate) has_wide_bus: bool,
}

impl Profile {
    pub(crate) fn of(gpu: &Gpu, options: Options) -> Result<Self> {
        let affine_threads =
            [gpu.resident_threads(G1::ADD_AFFINE)?, gpu.resident_threads(G2::ADD_AFFINE)?];
        Ok(Self { options, affine_threads, has_wide_bus: gpu.bus_bits()? >= 2048 })
    }

    /// A usual card of `memory_bytes`, and how many of those keys can have. Only the workspace for
    /// full speed depends on the guess.
    pub(crate) fn usual(memory_bytes: u64, options: Options) -> (Self, usize) {
        let usable = memory_bytes.saturating_sub(CONTEXT_BYTES + DRIVER_BYTES);
        let usable = usable.min(options.memory_limit.unwrap_or(u64::MAX));
        let affine_threads = [512, 256].map(|threads| 100 * threads);
        (Self { options, affine_threads, has_wide_bus: memory_bytes > 64 << 30 }, usable as usize)
    }
}
