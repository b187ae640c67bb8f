//! Asks filecoin-proofs-api's own verifier about a proof, and exits with 0 if it accepts:
//!
//!     FIL_PROOFS_PARAMETER_CACHE=keys upstream_verify REQUEST PROOF

use anyhow::{Context, Result, ensure};
use proofbay_filecoin::{Job, Request, WitnessPath, upstream_verifies};

fn main() -> Result<()> {
    let read = |index| -> Result<_> {
        Ok(std::fs::read(std::env::args_os().nth(index).context("give a request and a proof")?)?)
    };
    let (request, proof) = (Request::from_file(&read(1)?)?, read(2)?);
    let job = Job::new(&request, WitnessPath::Native)?;
    ensure!(upstream_verifies(&request, &job, &proof)?, "upstream's verifier rejects the proof");
    println!("upstream's verifier accepts the {} bytes for {}", proof.len(), job.circuit());
    Ok(())
}
