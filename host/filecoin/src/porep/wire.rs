//! A PoRep's vanilla proof, as filecoin-proofs-api serialises it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use filecoin_proofs_api::RegisteredSealProof;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::wire::{AtMost, MerkleProof, Node, from_json};
use crate::{RequestError, SectorSize};

/// `SealCommitPhase1Output`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Phase1Output {
    pub(crate) registered_proof: RegisteredSealProof,
    pub(crate) vanilla_proofs: Partitions,
    pub(crate) comm_r: Node,
    pub(crate) comm_d: Node,
    pub(crate) replica_id: Node,
    pub(crate) seed: [u8; 32],
    pub(crate) ticket: [u8; 32],
}

/// The challenges of each partition. The limit is that of a non-interactive PoRep, which has the
/// most partitions.
type Challenges = AtMost<Vec<Challenge>, 126>;

/// Each partition's challenges, in a variant that is named after the sector size.
#[derive(Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "these are upstream's names")]
pub(crate) enum Partitions {
    StackedDrg2KiBV1(Challenges),
    StackedDrg8MiBV1(Challenges),
    StackedDrg512MiBV1(Challenges),
    StackedDrg32GiBV1(Challenges),
    StackedDrg64GiBV1(Challenges),
}

impl Partitions {
    pub(crate) fn new(size: SectorSize, partitions: Vec<Vec<Challenge>>) -> Self {
        use Partitions::*;
        [
            StackedDrg2KiBV1,
            StackedDrg8MiBV1,
            StackedDrg512MiBV1,
            StackedDrg32GiBV1,
            StackedDrg64GiBV1,
        ][size as usize](AtMost(partitions))
    }

    pub(crate) fn get(&self) -> &[Vec<Challenge>] {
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

/// Builds a request's `vanilla_proof`. Its format is lotus-bench's commit input: a JSON object that
/// holds the base64 of the JSON of a [`Phase1Output`].
pub(crate) fn to_commit_input(sector: u64, sector_size: u64, phase1_output: &[u8]) -> Vec<u8> {
    let encoded = STANDARD.encode(phase1_output);
    format!(r#"{{"SectorNum":{sector},"Phase1Out":"{encoded}","SectorSize":{sector_size}}}"#)
        .into_bytes()
}

/// The inverse of [`to_commit_input`]. It ignores `SectorNum` and `SectorSize`, because the request
/// gives the sector's number and the proof's type gives its size. A bare Commit1 output, which
/// lacks the wrapper, is accepted too.
pub(crate) fn from_commit_input(vanilla_proof: &[u8]) -> Result<Phase1Output, RequestError> {
    #[derive(Deserialize)]
    struct CommitInput<'a> {
        #[serde(rename = "Phase1Out", borrow)]
        phase1_output: Cow<'a, str>,
    }
    #[derive(Deserialize)]
    struct Bare {
        #[serde(rename = "vanilla_proofs")]
        _proofs: IgnoredAny,
    }
    const FIELD: &str = "vanilla_proof.Phase1Out";
    let input: CommitInput<'_> = match from_json("vanilla_proof", vanilla_proof) {
        Err(_) if serde_json::from_slice::<Bare>(vanilla_proof).is_ok() => {
            return from_json("vanilla_proof", vanilla_proof);
        }
        input => input?,
    };
    let json = decode_base64(&input.phase1_output)
        .map_err(|problem| RequestError::field(FIELD, problem))?;
    from_json(FIELD, &json)
}

/// Decodes base64 in the standard or the URL-safe alphabet, padded or not, on one line or several.
fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    STANDARD_PAD_INDIFFERENT.decode(text).or_else(|error| {
        let text: String = text.split_ascii_whitespace().collect();
        let decoded = STANDARD_PAD_INDIFFERENT
            .decode(&text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
        decoded.map_err(|_| format!("is not base64: {error}"))
    })
}
