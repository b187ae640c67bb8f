//! A key's memory requirements, on the card and on the host.

use proofbay_plugin_api::{Footprint, Scalar};

use super::arena::ALIGN;
use crate::options::Twiddles;

/// What overlapping leaves free of the card: enough for a successor's context and its WinningPoSt key.
pub(crate) const HEADROOM: usize = 5 << 29;

/// On a card that has less than this, a small key's full workspace would slow a 32 GiB circuit down.
pub(crate) const TIGHT_CARD: usize = 12 << 30;

/// The witnesses that share one MSM on a track, under a small key.
pub(crate) const SMALL_GROUP: usize = 4;
/// The scalars in one unit of alignment.
pub(crate) const ALIGNED_SCALARS: usize = ALIGN / size_of::<Scalar>();

/// All sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requirements {
    pub(crate) tables: usize,
    pub(crate) twiddles: Twiddles,
    pub(crate) ntt: usize,
    /// H, L, A and B. 0 for a query that is empty, or whose MSM runs on the host.
    pub(crate) queries: [usize; 4],
    /// The workspace for full speed on one track.
    pub(crate) workspace: usize,
    /// The workspace below which a proof cannot run.
    pub(crate) min_workspace: usize,
    /// The part of `min_workspace` that the MSMs over L, A and B need, apart from their witnesses.
    pub(crate) min_for_sums: usize,
    /// The workspace that a quotient and its MSM need for full speed, apart from their witness.
    pub(crate) for_quotient: usize,
    /// The most tracks of a call, and the workspace of each.
    pub(crate) tracks: usize,
    pub(crate) for_track: usize,
    /// The workspace for all those tracks, with their witnesses. It is taken only from spare memory.
    pub(crate) overlapped: usize,
    /// What the card has room for of that, beyond `workspace`.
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

    /// How many tracks fit `bytes`. With an eighth less than its workspace, a track is hardly slower.
    pub(crate) fn tracks_within(&self, bytes: usize) -> usize {
        (bytes / (self.for_track - self.for_track / 8).max(1)).min(self.tracks).max(1)
    }

    /// The workspace that makes good use of so many bytes, on a card of which keys can have `usable`.
    /// It is at least `workspace`. A small key gets no more than a sixteenth of the card.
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
        // A small key has a workspace on the critical stream, and for its other calls one on the main.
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

/// How many of a column's `n` elements can wait on the host while the second column takes their place: half.
pub(crate) fn most_parked(n: usize) -> usize {
    n / 2 / ALIGNED_SCALARS * ALIGNED_SCALARS
}
