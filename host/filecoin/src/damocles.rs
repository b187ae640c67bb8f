//! The tasks that damocles, Venus's sealing stack, gives to an external processor, as requests.
//!
//! This is the inside of `proofbay processor`, and no part of the stable interface.

use filecoin_proofs_api::RegisteredUpdateProof;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::porep::to_commit_input;
use crate::wire::from_json;
use crate::{Kind, Request, RequestError};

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
    registered_proof: RegisteredUpdateProof,
    #[serde(rename = "vannilla_proofs", alias = "vanilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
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
    pub fn request(self, task: &str) -> Result<Request, RequestError> {
        match self {
            Self::C2 => from_json("task", task.as_bytes()).and_then(porep_request),
            Self::SnapProve => from_json("task", task.as_bytes()).map(snap_request),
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
) -> Result<Request, RequestError> {
    let request = Request {
        request_id: format!("s-t0{miner_id}-{sector_id}"),
        proof_kind: Kind::PoRep as i32 + 1,
        vanilla_proof: to_commit_input(sector_id, 0, c1out.get().as_bytes()),
        sector_number: sector_id,
        miner_id,
        ..Request::default()
    };
    match request.prover_id() == prover_id {
        true => Ok(request),
        false => {
            Err(RequestError::field("task.prover_id", format!("is not that of miner {miner_id}")))
        }
    }
}

fn snap_request(task: SnapProve) -> Request {
    Request {
        request_id: Stage::SnapProve.name().into(),
        proof_kind: Kind::Snap as i32 + 1,
        registered_proof: task.registered_proof as u64,
        vanilla_proofs: task.vanilla_proofs,
        comm_r_old: task.comm_r_old.into(),
        comm_r_new: task.comm_r_new.into(),
        comm_d_new: task.comm_d_new.into(),
        ..Request::default()
    }
}
