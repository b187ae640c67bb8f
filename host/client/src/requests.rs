//! What the sealing stacks' tasks have in common, on their way to becoming requests.

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::json;

use crate::proto::cuzk::{ProofKind, SubmitProofRequest};

/// A parser's message can quote any amount of its input.
const MAX_ERROR_CHARS: usize = 300;

/// Parses JSON. An error begins with `name`, and the path from there to the damage.
pub(crate) fn parse<'a, T: Deserialize<'a>>(name: &str, json: &'a str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let path = error.path().iter().map(|segment| format!(".{segment}")).collect::<String>();
            anyhow!("{:.MAX_ERROR_CHARS$}", format!("{name}{path}: is damaged: {}", error.inner()))
        },
    )
}

/// A request that names its sector, as the daemon's log and job list then do.
pub(crate) fn for_sector(kind: ProofKind, miner_id: u64, sector_number: u64) -> SubmitProofRequest {
    SubmitProofRequest {
        request_id: format!("s-t0{miner_id}-{sector_number}"),
        proof_kind: kind.into(),
        sector_number,
        miner_id,
        ..SubmitProofRequest::default()
    }
}

/// The request for a PoRep. `phase1_out` is the base64 of Commit1's output.
pub(crate) fn porep(miner_id: u64, sector_number: u64, phase1_out: String) -> SubmitProofRequest {
    let mut input = json!({"SectorNum": sector_number, "SectorSize": 0});
    input["Phase1Out"] = phase1_out.into();
    SubmitProofRequest {
        vanilla_proof: input.to_string().into(),
        ..for_sector(ProofKind::PorepSealCommit, miner_id, sector_number)
    }
}
