//! A key's memory requirements, on the card and on the host.

use proofbay_plugin_api::Footprint;

use crate::options::Twiddles;

/// All sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requirements {
    pub(crate) tables: usize,
    pub(crate) twiddles: Twiddles,
    pub(crate) ntt: usize,
    /// H, L, A and B. 0 for a query that is empty, or whose MSM runs on the host.
    pub(crate) queries: [usize; 4],
    /// The workspace for full speed.
    pub(crate) workspace: usize,
    /// The workspace below which a proof cannot run.
    pub(crate) min_workspace: usize,
    /// The part of `min_workspace` that the MSMs over L, A and B need, apart from their witnesses.
    pub(crate) min_for_sums: usize,
    /// The workspace that a quotient and its MSM need for full speed, apart from their witness.
    pub(crate) for_quotient: usize,
    /// The least device memory that works, with split twiddles and every query streamed.
    pub(crate) least: usize,
    pub(crate) is_small: bool,
    pub(crate) host: usize,
}

impl Requirements {
    /// The device memory for full speed, with every query cached.
    pub(crate) fn full_bytes(&self) -> usize {
        self.tables + self.ntt + self.queries.iter().sum::<usize>() + self.workspace
    }

    /// The device memory with every query streamed.
    pub(crate) fn min_bytes(&self) -> usize {
        self.tables + self.ntt + self.min_workspace
    }

    pub(crate) fn footprint(&self) -> Footprint {
        // A small key has a workspace on the critical stream, and for its other calls one on the main.
        let second_workspace = if self.is_small { self.workspace } else { 0 };
        Footprint {
            host_bytes: self.host as u64,
            device_bytes: (self.full_bytes() + second_workspace).max(self.least) as u64,
            least_device_bytes: self.least as u64,
        }
    }
}
