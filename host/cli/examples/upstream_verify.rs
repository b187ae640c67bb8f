//! Asks filecoin-proofs-api's own verifier about proofs, and exits with 0 if it accepts all:
//!
//!     FIL_PROOFS_PARAMETER_CACHE=keys upstream_verify REQUEST PROOF...

use anyhow::{Context, Result, ensure};
use proofbay_filecoin::{Job, Request, WitnessPath, upstream_verifies};

fn main() -> Result<()> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    ensure!(paths.len() >= 2, "give a request and its proofs");
    let read = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let request = Request::from_file(&read(&paths[0])?)?;
    let job = Job::new(&request, WitnessPath::Native)?;
    for path in &paths[1..] {
        ensure!(
            upstream_verifies(&request, &job, &read(path)?)?,
            "upstream's verifier rejects {path:?}"
        );
    }
    println!("upstream's verifier accepts {} of {0} for {}", paths.len() - 1, job.circuit());
    Ok(())
}
