//! `proofbay verify`

use std::path::PathBuf;

use anyhow::{Context, Result};
use proofbay_filecoin::WitnessPath;
use proofbay_prover::{Error, filecoin};

use crate::files::{self, print_line};
use crate::params_folder::ParamsArgs;
use crate::sector::SectorArgs;

/// The largest proof file that is read. The longest real proof, an aggregate of 128, is a twentieth of this
/// size.
const MAX_PROOF_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The request file, or - for standard input
    request: PathBuf,
    /// The proof file
    proof: PathBuf,
    #[command(flatten)]
    sector: SectorArgs,
    #[command(flatten)]
    params: ParamsArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let job = args
        .sector
        .read_job(&args.request, WitnessPath::Native)
        .with_context(|| format!("request {:?}", args.request))?;
    let proof = files::read(&args.proof, MAX_PROOF_BYTES)
        .with_context(|| format!("proof {:?}", args.proof))?;
    let keys = args.params.folder()?;
    let circuit = job.circuit();
    let verdict = match filecoin::verify(&job, &proof, &keys) {
        Err(Error::Proof(invalid)) => Err(invalid),
        verdict => Ok(verdict?),
    };
    let production = keys.is_production(circuit);
    if args.json {
        print_line(
            serde_json::json!({"format": 1, "circuit": circuit.to_string(), "valid": verdict.is_ok(), "production_key": production}),
        );
    } else if verdict.is_ok() {
        print_line(format_args!(
            "The proof is valid, under a {} key for {circuit}.",
            if production { "production" } else { "development" }
        ));
    }
    verdict.with_context(|| format!("the proof {:?} is not valid", args.proof))
}
