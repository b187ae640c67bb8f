//! A PoRep's vanilla proof, as filecoin-proofs-api serialises it.

use filecoin_proofs_api::RegisteredSealProof;
use serde::{Deserialize, Serialize};

use crate::SectorSize;
use crate::wire::{AtMost, MerkleProof, Node};

/// `SealCommitPhase1Output`. `C` stands for each challenge.
#[derive(Serialize, Deserialize)]
pub(crate) struct Phase1Output<C = Challenge> {
    pub(crate) registered_proof: RegisteredSealProof,
    pub(crate) vanilla_proofs: Partitions<C>,
    pub(crate) comm_r: Node,
    pub(crate) comm_d: Node,
    pub(crate) replica_id: Node,
    pub(crate) seed: [u8; 32],
    pub(crate) ticket: [u8; 32],
}

/// The challenges of each partition. The limit is that of a non-interactive PoRep, which has the
/// most partitions.
type Challenges<C> = AtMost<Vec<C>, 126>;

/// Each partition's challenges, in a variant that is named after the sector size.
#[derive(Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "these are upstream's names")]
pub(crate) enum Partitions<C = Challenge> {
    StackedDrg2KiBV1(Challenges<C>),
    StackedDrg8MiBV1(Challenges<C>),
    StackedDrg512MiBV1(Challenges<C>),
    StackedDrg32GiBV1(Challenges<C>),
    StackedDrg64GiBV1(Challenges<C>),
}

impl<C> Partitions<C> {
    pub(crate) fn new(size: SectorSize, partitions: Vec<Vec<C>>) -> Self {
        use Partitions::*;
        [
            StackedDrg2KiBV1,
            StackedDrg8MiBV1,
            StackedDrg512MiBV1,
            StackedDrg32GiBV1,
            StackedDrg64GiBV1,
        ][size as usize](AtMost(partitions))
    }

    pub(crate) fn get(&self) -> &[Vec<C>] {
        use Partitions::*;
        let (StackedDrg2KiBV1(all)
        | StackedDrg8MiBV1(all)
        | StackedDrg512MiBV1(all)
        | StackedDrg32GiBV1(all)
        | StackedDrg64GiBV1(all)) = self;
        &all.0
    }
}

/// The openings for one challenged node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub(crate) comm_d_proofs: MerkleProof,
    pub(crate) comm_r_last_proof: MerkleProof,
    pub(crate) replica_column_proofs: Columns,
    pub(crate) labeling_proofs: Vec<Labeling>,
    pub(crate) encoding_proof: Labeling,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Columns {
    pub(crate) c_x: ColumnProof,
    pub(crate) drg_parents: Vec<ColumnProof>,
    pub(crate) exp_parents: Vec<ColumnProof>,
}

impl Columns {
    pub(crate) fn parents(&self) -> impl Iterator<Item = &ColumnProof> {
        self.drg_parents.iter().chain(&self.exp_parents)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnProof {
    pub(crate) column: Column,
    pub(crate) inclusion_proof: MerkleProof,
}

/// A node's label in each layer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) index: u32,
    pub(crate) rows: Vec<Node>,
    /// Upstream's `PhantomData`.
    #[serde(default)]
    pub(crate) _h: (),
}

/// Upstream's `LabelingProof`: a label's preimage. The circuit uses only its `node`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Labeling {
    pub(crate) parents: Vec<Node>,
    pub(crate) layer_index: u32,
    pub(crate) node: u64,
}
