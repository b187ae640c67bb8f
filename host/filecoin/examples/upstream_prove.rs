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
    // Unsigned LEB128.
    let prover_id = std::array::from_fn(|index| {
        let rest = request.miner_id.checked_shr(7 * index as u32).unwrap_or(0);
        rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7
    });
    let sector = request.sector_number.into();
    let proved = filecoin_proofs_api::seal::seal_commit_phase2(
        serde_json::from_slice(&output)?,
        prover_id,
        sector,
    )?;
    Ok(std::fs::write(path(2)?, proved.proof)?)
}
