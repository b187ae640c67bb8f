//! `proofbay prove`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use proofbay_engine::{Device, LoadedKey, Prepared};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, WitnessPath};
use proofbay_groth16::{Statement, Verifier};

use super::report::Report;
use crate::backend::BackendArgs;
use crate::files::{self, Output, say};
use crate::keys::{self, ParamsArgs};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Request files, or - for standard input
    #[arg(required = true, value_name = "REQUEST")]
    requests: Vec<PathBuf>,
    /// The proof file; or, for several requests, the folder that gets NAME.proof for NAME.json
    #[arg(long, value_name = "PROOF")]
    out: PathBuf,
    #[command(flatten)]
    params: ParamsArgs,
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
    let keys = args.params.folder();
    let proofs = files::proof_paths(&args.requests, &args.out)?;
    let witness_path =
        if args.witness == "generic" { WitnessPath::Generic } else { WitnessPath::Native };
    let mut prover = Prover::new(&keys, args.backend.open()?);

    // One bad request does not cost the others their proofs.
    let mut failures = Vec::new();
    let mut fail = |request: &Path, error: anyhow::Error| {
        if args.json && !files::is_standard(&args.out) {
            say(
                serde_json::json!({"format": 1, "request": request.to_string_lossy(), "error": format!("{error:#}")}),
            );
        }
        failures.push(error.context(format!("request {request:?}")));
    };
    let mut tasks = Vec::new();
    for (request, proof) in args.requests.iter().zip(proofs) {
        let start = Instant::now();
        match files::read_request(request).and_then(|request| Ok(Job::new(&request, witness_path)?))
        {
            Ok(job) => tasks.push(Task { request, proof, job, decoding: start.elapsed() }),
            Err(error) => fail(request, error),
        }
    }
    tasks.sort_by_key(|task| task.job.circuit());
    for task in tasks {
        match prove_to_file(&mut prover, &task) {
            Ok(report) => {
                let (request, proof) = (task.request, &task.proof);
                let text = if args.json {
                    report.json(request, proof).to_string()
                } else {
                    format!("{}: {report}", proof.display())
                };
                if files::is_standard(proof) { eprintln!("{text}") } else { say(text) }
            }
            Err(error) => fail(task.request, error),
        }
    }

    if args.requests.len() == 1 || failures.is_empty() {
        return failures.pop().map_or(Ok(()), Err);
    }
    failures.iter().for_each(|error| eprintln!("error: {error:#}"));
    bail!("{} of {} requests have no proof", failures.len(), args.requests.len())
}

fn prove_to_file(prover: &mut Prover<'_>, task: &Task<'_>) -> Result<Report> {
    let output = Output::new(&task.proof)?;
    let (proof, report) = prover.prove(&task.job, task.decoding)?;
    output.write(&proof).map(|()| report)
}

/// Proves jobs on one device, and keeps the last circuit's key loaded.
pub(super) struct Prover<'a> {
    keys: &'a KeyFolder,
    device: Arc<Device>,
    loaded: Option<(CircuitId, LoadedKey, Verifier)>,
}

impl<'a> Prover<'a> {
    pub(super) fn new(keys: &'a KeyFolder, device: Arc<Device>) -> Self {
        Self { keys, device, loaded: None }
    }

    /// The verified proof of a job whose request took `decoding` to read.
    pub(super) fn prove(&mut self, job: &Job, decoding: Duration) -> Result<(Vec<u8>, Report)> {
        let (start, circuit) = (Instant::now(), job.circuit());
        let prepared = progress::spinning("checking the request".into(), || Prepared::new(job))?;

        let key_start = Instant::now();
        let envelope = Envelope::new(job, self.keys)?;
        // The old key goes first: two large ones may not fit.
        let loaded = match self.loaded.take().filter(|(loaded, ..)| *loaded == circuit) {
            Some(loaded) => loaded,
            None => keys::load(self.keys, circuit, &self.device)
                .map(|(key, verifier)| (circuit, key, verifier))?,
        };
        let (_, key, verifier) = self.loaded.insert(loaded);
        let key_load = key_start.elapsed();

        let (proofs, timings) = prepared.prove(
            key,
            verifier,
            &progress::steps(format!("proving {circuit}"), job.partitions()),
        )?;
        let proof = envelope.pack(&proofs, verifier)?;
        let total = decoding + start.elapsed() - key_load;
        let backend = self.device.library().description().name.to_string();
        let report = Report {
            circuit,
            backend,
            partitions: proofs.len(),
            proof_bytes: proof.len(),
            total,
            key_load,
            decoding,
            timings,
        };
        Ok((proof, report))
    }
}
