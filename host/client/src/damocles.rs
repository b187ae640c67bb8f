//! Converts the tasks that damocles, Venus's sealing stack, gives to an external processor into requests
//! for the daemon.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::proto::cuzk::{ProofKind, SubmitProofRequest};
use crate::requests::{self, parse};

/// A stage of damocles's sealing pipeline that makes a proof.
#[derive(Clone, Copy)]
pub enum Stage {
    /// The second phase of a PoRep's commit, which makes its proof.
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

/// Upstream's `RegisteredUpdateProof`. A variant's index is its `registered_proof` number in the protocol.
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
    /// The stage's name in damocles.
    pub fn name(self) -> &'static str {
        match self {
            Self::C2 => "c2",
            Self::SnapProve => "snap_prove",
        }
    }

    /// Converts the JSON of one of this stage's tasks into a request.
    pub fn request(self, task: &str) -> Result<SubmitProofRequest> {
        match self {
            Self::C2 => parse("task", task).and_then(porep_request),
            Self::SnapProve => parse("task", task).map(snap_request),
        }
    }

    /// Wraps a proof in the JSON that damocles expects as the output of this stage's task.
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
    // The request carries only the miner id. The daemon derives the prover id from it, as unsigned LEB128
    // padded with zeros, so the task's prover id must be the same.
    let mut expected_prover_id = [0; 32];
    leb128::write::unsigned(&mut &mut expected_prover_id[..], miner_id)?;
    ensure!(prover_id == expected_prover_id, "task.prover_id: is not that of miner {miner_id}");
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
