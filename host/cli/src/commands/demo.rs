//! `proofbay demo`

use std::time::Instant;

use anyhow::{Context, Result};
use proofbay_filecoin::{CircuitId, Job, KeyFolder, Kind, SectorSize, WitnessPath};

use super::prove::Prover;
use super::setup;
use crate::backend::BackendArgs;
use crate::files::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    backend: BackendArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let circuit = CircuitId { kind: Kind::PoRep, size: SectorSize::KiB2 };
    let device = args.backend.open()?;
    let folder = tempfile::tempdir()
        .context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let keys = KeyFolder::new(folder.path());

    let start = Instant::now();
    let request = proofbay_filecoin::sample(circuit, None, rand::random())?;
    say(format_args!(
        "Sealed a {} sector in {:.1} s.",
        circuit.size,
        start.elapsed().as_secs_f64()
    ));

    let start = Instant::now();
    setup::make(&keys, circuit, &device)?;
    say(format_args!(
        "Made a throwaway key for {circuit} in {:.1} s.",
        start.elapsed().as_secs_f64()
    ));

    let start = Instant::now();
    let job = Job::new(&request, WitnessPath::Native)?;
    let (proof, report) = Prover::new(&keys, device).prove(&job, start.elapsed())?;
    say(report);
    say(format_args!("The proof verifies: {}…", hex::encode(&proof[..24])));
    Ok(())
}
