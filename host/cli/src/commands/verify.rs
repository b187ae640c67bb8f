//! `proofbay verify`

use std::path::PathBuf;

use anyhow::{Context, Result};
use proofbay_filecoin::{Envelope, Job, WitnessPath};
use proofbay_groth16::Statement;

use crate::files::{self, say};
use crate::keys::ParamsArgs;

/// The longest proof, an aggregate of 128, is a twentieth of this.
const MAX_PROOF_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The request file, or - for standard input
    request: PathBuf,
    /// The proof file
    proof: PathBuf,
    #[command(flatten)]
    params: ParamsArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let decode = || -> Result<_> {
        Ok(Job::new(&files::read_request(&args.request)?, WitnessPath::Native)?)
    };
    let job = decode().with_context(|| format!("request {:?}", args.request))?;
    let proof = files::read(&args.proof, MAX_PROOF_BYTES)
        .with_context(|| format!("proof {:?}", args.proof))?;
    let (keys, circuit) = (args.params.folder(), job.circuit());
    let verifier = keys.verifier(circuit)?;
    verifier
        .expect_inputs(job.public_inputs(0).len())
        .map_err(|damage| damage.in_file(&keys.vk_path(circuit)))?;
    let verdict = Envelope::new(&job, &keys)?.verify(&proof, &verifier);
    let production = keys.is_production(circuit);
    if args.json {
        say(
            serde_json::json!({"format": 1, "circuit": circuit.to_string(), "valid": verdict.is_ok(), "production_key": production}),
        );
    } else if verdict.is_ok() {
        say(format_args!(
            "The proof is valid, under a {} key for {circuit}.",
            if production { "production" } else { "development" }
        ));
    }
    verdict.with_context(|| format!("the proof {:?} is not valid", args.proof))
}
