//! `proofbay prove`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use proofbay_filecoin::{Job, WitnessPath};
use serde_json::json;

use super::report::Report;
use crate::backend::BackendArgs;
use crate::files::{self, Output, eprint_line, print_line};
use crate::params_folder::{ParamsArgs, PreparedArgs};
use crate::progress::ProofProgress;
use crate::sector::SectorArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Request files, or - for standard input
    #[arg(required = true, value_name = "REQUEST")]
    requests: Vec<PathBuf>,
    /// The proof file; or, for several requests, the folder that gets NAME.proof for NAME.json
    #[arg(long, value_name = "PROOF")]
    out: PathBuf,
    #[command(flatten)]
    sector: SectorArgs,
    #[command(flatten)]
    params: ParamsArgs,
    #[command(flatten)]
    prepared: PreparedArgs,
    #[command(flatten)]
    backend: BackendArgs,
    /// How witnesses are made: by proofbay's own generators, or by running upstream's circuits
    #[arg(long, default_value = "native", value_parser = ["native", "generic"])]
    witness: String,
    /// Report in JSON, a line for each request
    #[arg(long)]
    json: bool,
}

/// A request that has been read.
struct Task<'a> {
    request: &'a Path,
    proof: PathBuf,
    job: Job,
    decoding: Duration,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let proofs = files::proof_paths(&args.requests, &args.out)?;
    let witness_path =
        if args.witness == "generic" { WitnessPath::Generic } else { WitnessPath::Native };
    let prover = args.prepared.apply(args.params.apply(args.backend.builder())?).build()?;
    let backend = prover.backend_name();
    let progress = ProofProgress::new(&prover);

    // A request that fails does not stop the others.
    let mut failures = Vec::new();
    let mut fail = |request: &Path, error: anyhow::Error| {
        if args.json && !files::is_stdio(&args.out) {
            let request = request.to_string_lossy();
            print_line(json!({"format": 1, "request": request, "error": format!("{error:#}")}));
        }
        failures.push(error.context(format!("request {request:?}")));
    };
    let mut tasks = Vec::new();
    for (request, proof) in args.requests.iter().zip(proofs) {
        let start = Instant::now();
        match args.sector.read_job(request, witness_path) {
            Ok(job) => tasks.push(Task { request, proof, job, decoding: start.elapsed() }),
            Err(error) => fail(request, error),
        }
    }

    // Sort by circuit, so that each key is loaded once and freed before the next is loaded. Two large keys
    // may not fit in memory together.
    tasks.sort_by_key(|task| task.job.circuit());
    let mut loaded = None;
    for Task { request, proof: path, job, decoding } in tasks {
        if let Some(previous) = loaded.replace(job.circuit()).filter(|&last| last != job.circuit())
        {
            prover.unload_key(previous);
        }
        let proved = Output::proof(&path).and_then(|output| {
            let proof = progress.prove(job)?;
            output.write(&proof.bytes).map(|()| proof)
        });
        match proved {
            Ok(proof) => {
                let report = Report { proof: &proof, backend: &backend, decoding };
                let text = match args.json {
                    true => report.json(request, &path).to_string(),
                    false => format!("{}: {report}", path.display()),
                };
                if files::is_stdio(&path) { eprint_line(text) } else { print_line(text) }
            }
            Err(error) => fail(request, error),
        }
    }

    if args.requests.len() == 1 || failures.is_empty() {
        return failures.pop().map_or(Ok(()), Err);
    }
    failures.iter().for_each(|error| eprint_line(format_args!("error: {error:#}")));
    bail!("{} of {} requests have no proof", failures.len(), args.requests.len())
}
