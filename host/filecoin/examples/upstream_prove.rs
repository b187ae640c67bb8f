//! Proves an interactive PoRep with filecoin-proofs-api's own prover, to compare its time:
//!
//!     FIL_PROOFS_PARAMETER_CACHE=keys upstream_prove REQUEST PROOF

use anyhow::{Context, Result};
use base64::Engine;
use proofbay_filecoin::Request;

fn main() -> Result<()> {
    let path =
        |index| std::env::args_os().nth(index).context("give a request, and a path for its proof");
    let request = Request::from_file(&std::fs::read(path(1)?)?)?;
    let wrapper: serde_json::Value = serde_json::from_slice(&request.vanilla_proof)?;
    let output = base64::prelude::BASE64_STANDARD
        .decode(wrapper["Phase1Out"].as_str().context("it is no PoRep")?)?;
    let mut prover_id = [0; 32];
    leb128::write::unsigned(&mut &mut prover_id[..], request.miner_id)?;
    let sector = request.sector_number.into();
    let proved = filecoin_proofs_api::seal::seal_commit_phase2(
        serde_json::from_slice(&output)?,
        prover_id,
        sector,
    )?;
    Ok(std::fs::write(path(2)?, proved.proof)?)
}
