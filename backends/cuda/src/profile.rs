//! What the backend's choices depend on: its options, and the card's properties.

use proofbay_plugin_api::{G1, G2, Result};

use crate::driver::kernels::{Kernels, NTT_DIF};
use crate::driver::{CONTEXT_BYTES, DRIVER_BYTES, Gpu};
use crate::options::{Options, Twiddles};

pub(crate) struct Profile {
    pub(crate) options: Options,
    /// How many threads of the affine additions in G1 and in G2 the card runs at once.
    pub(crate) affine_threads: [usize; 2],
    /// Whether the memory bus has 2,048 bits or more, as HBM does. Affine additions need that bandwidth.
    pub(crate) has_wide_bus: bool,
    /// The form for a key that has the memory for it.
    pub(crate) twiddles: Twiddles,
    /// The threads of the MSM in G2, where that runs on the host.
    pub(crate) b_threads: usize,
}

impl Profile {
    pub(crate) fn of(gpu: &Gpu, options: Options, b_threads: usize) -> Result<Self> {
        let affine_threads =
            [gpu.resident_threads(G1::ADD_AFFINE)?, gpu.resident_threads(G2::ADD_AFFINE)?];
        let [plain, stored] = NTT_DIF.map(|kernel| gpu.resident_threads(kernel));
        Ok(Self::new(
            options,
            affine_threads,
            gpu.bus_bits()? >= 2048,
            stored? >= plain?,
            b_threads,
        ))
    }

    /// A usual card of `memory_bytes`, and how many of those keys can have. Only the workspace for
    /// full speed depends on the guess.
    pub(crate) fn usual(memory_bytes: u64, options: Options) -> (Self, usize) {
        let usable = memory_bytes.saturating_sub(CONTEXT_BYTES + DRIVER_BYTES);
        let usable = usable.min(options.memory_limit.unwrap_or(u64::MAX));
        let affine_threads = [512, 256].map(|threads| 100 * threads);
        let is_large = memory_bytes > 64 << 30;
        let b_threads = options.b_g2.threads(rayon::current_num_threads());
        (Self::new(options, affine_threads, is_large, is_large, b_threads), usable as usize)
    }

    /// Stored factors pay only if their shared memory costs the NTT none of its blocks.
    fn new(
        options: Options,
        affine_threads: [usize; 2],
        has_wide_bus: bool,
        factors_fit: bool,
        b_threads: usize,
    ) -> Self {
        let twiddles = if factors_fit { Twiddles::Stored } else { Twiddles::Whole };
        Self {
            twiddles: options.twiddles.unwrap_or(twiddles),
            options,
            affine_threads,
            has_wide_bus,
            b_threads,
        }
    }
}
