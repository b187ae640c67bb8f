//! One partition's vanilla proof of a sector update, as filecoin-proofs-api serialises it.

use serde::{Deserialize, Serialize};

use crate::wire::{MerkleProof, Node};

#[derive(Serialize, Deserialize)]
pub(crate) struct PartitionProof {
    pub(crate) comm_c: Node,
    /// The roots of the subtrees of the data tree that the partition's challenges fall in.
    pub(crate) apex_leafs: Vec<Node>,
    pub(crate) challenge_proofs: Vec<ChallengeProof>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChallengeProof {
    pub(crate) proof_r_old: MerkleProof,
    pub(crate) proof_d_new: MerkleProof,
    pub(crate) proof_r_new: MerkleProof,
}
