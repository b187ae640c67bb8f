//! What the backend's choices depend on: its options, the card's properties, and any replaced kernel.

use std::sync::OnceLock;

use proofbay_plugin_api::{G1, G2, Result};

use crate::driver::kernels::{Kernels, NTT_DIF, NTT_DIT};
use crate::driver::{CONTEXT_BYTES, DRIVER_BYTES, Gpu};
use crate::options::{MAX_TRACKS, Options, Twiddles};
use crate::replacement::Replacement;

/// The smallest domain for which `twiddles=auto` uses the tensor cores.
const MIN_TENSOR_DOMAIN: usize = 1 << 20;

pub(crate) struct Profile {
    pub(crate) options: Options,
    /// Another library's MSM in G1. The host sets it before it loads a key.
    pub(crate) replacement: OnceLock<Replacement>,
    /// How many threads of the affine additions in G1 and in G2 the card runs at once.
    pub(crate) affine_threads: [usize; 2],
    /// Whether the memory bus has 2,048 bits or more, as HBM does. Affine additions need that bandwidth.
    pub(crate) has_wide_bus: bool,
    /// The fastest form of twiddles on this card.
    fastest_twiddles: Twiddles,
    /// How many host threads the backend may use.
    threads: usize,
}

impl Profile {
    pub(crate) fn of(gpu: &Gpu, options: Options, threads: usize) -> Result<Self> {
        let [plain, stored, tensor] = NTT_DIF;
        let fastest_twiddles =
            if gpu.enable_tensor_kernel(tensor)? && gpu.enable_tensor_kernel(NTT_DIT[2])? {
                Twiddles::Tensor
            } else if gpu.resident_threads(stored)? >= gpu.resident_threads(plain)? {
                // Stored factors pay off only if their shared memory does not reduce the number of resident
                // blocks.
                Twiddles::Stored
            } else {
                Twiddles::Whole
            };
        Ok(Self {
            options,
            replacement: OnceLock::new(),
            affine_threads: [
                gpu.resident_threads(G1::ADD_AFFINE)?,
                gpu.resident_threads(G2::ADD_AFFINE)?,
            ],
            has_wide_bus: gpu.bus_bits()? >= 2048,
            fastest_twiddles,
            threads,
        })
    }

    /// Guesses the profile of a typical card with `memory_bytes`, and returns it with the bytes that keys
    /// could use there. The guess affects only the estimate for full speed, and not the minimum.
    pub(crate) fn usual(memory_bytes: u64, options: Options) -> (Self, usize) {
        let usable = memory_bytes.saturating_sub(CONTEXT_BYTES + DRIVER_BYTES);
        let usable = usable.min(options.memory_limit.unwrap_or(u64::MAX));
        let is_large = memory_bytes > 64 << 30;
        let profile = Self {
            options,
            replacement: OnceLock::new(),
            affine_threads: [512, 256].map(|threads| 100 * threads),
            has_wide_bus: is_large,
            fastest_twiddles: if is_large { Twiddles::Tensor } else { Twiddles::Whole },
            threads: rayon::current_num_threads(),
        };
        (profile, usable as usize)
    }

    /// The preferred form of twiddles for a domain of `size` points. A card that is short of memory gets a
    /// smaller form.
    pub(crate) fn twiddles(&self, size: usize) -> Twiddles {
        match self.options.twiddles {
            Some(Twiddles::Tensor) => self.fastest_twiddles,
            Some(form) => form,
            None if size < MIN_TENSOR_DOMAIN => self.fastest_twiddles.max(Twiddles::Stored),
            None => self.fastest_twiddles,
        }
    }

    /// The most multiples of a small key's points to keep on the card.
    pub(crate) fn multiples(&self) -> usize {
        self.options.multiples.unwrap_or(5)
    }

    /// The number of threads for the MSM in G2, if that runs on the host.
    pub(crate) fn b_threads(&self) -> usize {
        self.options.b_g2.threads(self.threads)
    }

    /// How many parts of a call run concurrently for a domain of `size` points, if the card has the memory. A
    /// smaller domain gets more tracks, because each of its parts fills less of the card. Each track keeps
    /// one host thread busy.
    pub(crate) fn tracks(&self, size: usize) -> usize {
        let usual = match size.ilog2() {
            ..=16 => MAX_TRACKS,
            17..=23 => 4,
            _ => 2,
        };
        self.options.overlap.unwrap_or(usual.min(self.threads))
    }
}
