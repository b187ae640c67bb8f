//! One sector's vanilla proof of spacetime, as filecoin-proofs-api serialises it.

use serde::{Deserialize, Serialize};

use crate::wire::{MerkleProof, Node};

/// `FallbackPoStSectorProof`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SectorProof {
    pub(crate) sector_id: u64,
    pub(crate) comm_r: Node,
    /// Upstream's type is a list, but a valid proof has exactly one entry.
    pub(crate) openings: Vec<Openings>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Openings {
    pub(crate) inclusion_proofs: Vec<MerkleProof>,
    pub(crate) comm_c: Node,
    pub(crate) comm_r_last: Node,
}
