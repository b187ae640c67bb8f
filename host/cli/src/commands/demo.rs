//! `proofbay demo`

use std::time::Instant;

use anyhow::{Context, Result};
use proofbay_filecoin::{CircuitId, Job, SectorSize, WitnessPath};

use super::report::Report;
use crate::backend::BackendArgs;
use crate::files::print_line;
use crate::progress::{self, ProofProgress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(default_value = "wpost-2k")]
    circuit: CircuitId,
    #[command(flatten)]
    backend: BackendArgs,
}

pub(crate) fn run(Args { circuit, backend }: Args) -> Result<()> {
    let folder = tempfile::tempdir()
        .context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let builder = backend.builder().params(folder.path());

    let start = Instant::now();
    builder.make_development_key(circuit, &progress::bytes(format!("making the {circuit} key")))?;
    print_line(format_args!(
        "Made a throwaway key for {circuit} in {:.1} s.",
        start.elapsed().as_secs_f64()
    ));

    let start = Instant::now();
    let sample = || proofbay_filecoin::sample(circuit, None, rand::random());
    let request = progress::with_spinner(format!("making a {circuit} request"), sample)?;
    let verb = if circuit.size <= SectorSize::MiB8 { "Sealed" } else { "Simulated" };
    print_line(format_args!(
        "{verb} a {} sector in {:.1} s.",
        circuit.size,
        start.elapsed().as_secs_f64()
    ));

    let prover = builder.build()?;
    let start = Instant::now();
    let job = Job::new(&request, WitnessPath::Native)?;
    let decoding = start.elapsed();
    let proof = ProofProgress::new(&prover).prove(job)?;
    print_line(Report { proof: &proof, backend: &prover.backend_name(), decoding });
    print_line(format_args!("The proof verifies: {}…", hex::encode(&proof.bytes[..24])));
    Ok(())
}
