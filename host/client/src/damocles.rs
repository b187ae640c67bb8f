//! The tasks that damocles, Venus's sealing stack, gives to an external processor, as requests.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::proto::cuzk::{ProofKind, SubmitProofRequest};
use crate::requests::{self, parse};

/// A stage of damocles's that proves.
#[derive(Clone, Copy)]
pub enum Stage {
    /// A PoRep's second phase of commit.
    C2,
    /// A Snap's proof.
    SnapProve,
}

#[derive(Deserialize)]
struct C2<'a> {
    /// A `SealCommitPhase1Output`, which the daemon decodes.
    #[serde(borrow)]
    c1out: &'a RawValue,
    prover_id: [u8; 32],
    sector_id: u64,
    miner_id: u64,
}

#[derive(Deserialize)]
struct SnapProve {
    registered_proof: UpdateProof,
    #[serde(rename = "vannilla_proofs", alias = "vanilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

/// Upstream's `RegisteredUpdateProof`, in the order of the protocol's `registered_proof`.
#[derive(Deserialize)]
#[allow(clippy::enum_variant_names, reason = "the names are the format")]
enum UpdateProof {
    StackedDrg2KiBV1,
    StackedDrg8MiBV1,
    StackedDrg512MiBV1,
    StackedDrg32GiBV1,
    StackedDrg64GiBV1,
}

impl Stage {
    /// What damocles calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::C2 => "c2",
            Self::SnapProve => "snap_prove",
        }
    }

    /// The request for the JSON of one of its tasks.
    pub fn request(self, task: &str) -> Result<SubmitProofRequest> {
        match self {
            Self::C2 => parse("task", task).and_then(porep_request),
            Self::SnapProve => parse("task", task).map(snap_request),
        }
    }

    /// A task's output.
    pub fn output(self, proof: &[u8]) -> Value {
        match self {
            Self::C2 => json!({"proof": proof}),
            Self::SnapProve => json!(proof),
        }
    }
}

fn porep_request(
    C2 { c1out, prover_id, sector_id, miner_id }: C2<'_>,
) -> Result<SubmitProofRequest> {
    // The daemon derives the prover id from the miner's: as unsigned LEB128, padded with zeros.
    let mut miners_id = [0; 32];
    leb128::write::unsigned(&mut &mut miners_id[..], miner_id)?;
    ensure!(prover_id == miners_id, "task.prover_id: is not that of miner {miner_id}");
    Ok(requests::porep(miner_id, sector_id, STANDARD.encode(c1out.get())))
}

fn snap_request(task: SnapProve) -> SubmitProofRequest {
    SubmitProofRequest {
        request_id: Stage::SnapProve.name().into(),
        proof_kind: ProofKind::SnapDealsUpdate.into(),
        registered_proof: task.registered_proof as u64,
        vanilla_proofs: task.vanilla_proofs,
        comm_r_old: task.comm_r_old.into(),
        comm_r_new: task.comm_r_new.into(),
        comm_d_new: task.comm_d_new.into(),
        ..SubmitProofRequest::default()
    }
}
