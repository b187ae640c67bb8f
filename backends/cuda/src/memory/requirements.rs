//! A key's memory requirements, on the card and on the host.

use proofbay_plugin_api::{Footprint, Scalar};

use super::arena::ALIGN;
use crate::options::Twiddles;

/// The memory that stays free when a workspace grows for extra tracks. It is enough for the context and the
/// WinningPoSt key of the worker that replaces this one in a swap or an upgrade.
pub(crate) const HEADROOM: usize = 5 << 29;

/// A card with less usable memory than this is tight: giving a small key its full workspace would slow down
/// the proofs of a 32 GiB circuit.
pub(crate) const TIGHT_CARD: usize = 12 << 30;

/// Under a small key, how many witnesses share one MSM on a track.
pub(crate) const SMALL_GROUP: usize = 4;
/// How many scalars fit in [`ALIGN`] bytes.
pub(crate) const ALIGNED_SCALARS: usize = ALIGN / size_of::<Scalar>();

/// The memory that a key needs. All sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requirements {
    pub(crate) tables: usize,
    pub(crate) twiddles: Twiddles,
    pub(crate) ntt: usize,
    /// The sizes of H, L, A and B, with their multiples. The size is 0 for a query that is empty, or whose MSM
    /// runs on the host.
    pub(crate) queries: [usize; 4],
    /// How many multiples of each point are on the card, counting the point itself. Only a small key has more
    /// than one.
    pub(crate) multiples: usize,
    /// The workspace for full speed on one track.
    pub(crate) workspace: usize,
    /// The workspace below which a proof cannot run.
    pub(crate) min_workspace: usize,
    /// The part of `min_workspace` that the MSMs over L, A and B need, apart from their witnesses.
    pub(crate) min_for_sums: usize,
    /// The workspace that a quotient and its MSM need for full speed, apart from their witness.
    pub(crate) for_quotient: usize,
    /// The most tracks that a call uses. `for_track` is the workspace of each.
    pub(crate) tracks: usize,
    pub(crate) for_track: usize,
    /// The workspace for all `tracks` tracks, including their witnesses. It is taken only from spare memory.
    pub(crate) overlapped: usize,
    /// How far the workspace is expected to grow beyond `workspace`, towards `overlapped`, on this card.
    pub(crate) expected_overlap: usize,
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

    /// How many tracks fit in `bytes`. Each may get an eighth less than `for_track`, which hardly slows it.
    pub(crate) fn tracks_within(&self, bytes: usize) -> usize {
        (bytes / (self.for_track - self.for_track / 8).max(1)).min(self.tracks).max(1)
    }

    /// How many witnesses share one MSM over H on a track, which must hold all their quotients.
    pub(crate) fn quotients_together(&self) -> usize {
        let most = if self.is_small { SMALL_GROUP } else { 1 };
        (self.for_track / self.for_quotient).min(most)
    }

    /// The workspace to allocate when `bytes` are available, on a card where all keys together can use
    /// `usable` bytes. The result exceeds `workspace` only if that allows more than one track, and is never
    /// less. A small key's workspace does not grow beyond a sixteenth of `usable`.
    pub(crate) fn workspace_within(&self, bytes: usize, usable: usize) -> usize {
        let share = match self.is_small {
            true if usable < TIGHT_CARD => 0,
            true => usable / 16,
            false => usable,
        };
        let bytes = bytes.min(share).min(self.overlapped) / ALIGN * ALIGN;
        if self.tracks_within(bytes) > 1 { bytes.max(self.workspace) } else { self.workspace }
    }

    pub(crate) fn footprint(&self) -> Footprint {
        // A small key has two workspaces: one on the critical stream, and one on the main stream for its
        // ordinary calls.
        let second_workspace =
            if self.is_small { self.workspace + self.expected_overlap } else { 0 };
        Footprint {
            host_bytes: self.host as u64,
            device_bytes: (self.full_bytes() + self.expected_overlap + second_workspace)
                .max(self.least) as u64,
            least_device_bytes: self.least as u64,
        }
    }
}

/// The most of a column's `n` elements that can be parked in host memory, while the second column uses their
/// space on the card. That is half of the column, rounded down to the alignment.
pub(crate) fn most_parked(n: usize) -> usize {
    n / 2 / ALIGNED_SCALARS * ALIGNED_SCALARS
}
