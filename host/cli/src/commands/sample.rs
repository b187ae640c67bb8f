//! `proofbay sample`

use std::path::PathBuf;

use anyhow::Result;
use proofbay_filecoin::{CircuitId, sample, sample_without_data};

use crate::files::Output;
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    circuit: CircuitId,
    /// The request file to write, or - for standard output
    #[arg(long, value_name = "REQUEST")]
    out: PathBuf,
    /// The same seed gives the same request
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The registered proof type [default: V1_1 for a PoRep, V1_2 for a WindowPoSt]
    #[arg(long, value_name = "N")]
    registered_proof: Option<u64>,
    /// For a PoRep of over 8 MiB: use a sector of zeros, like a committed-capacity sector
    #[arg(long)]
    no_data: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let output = Output::request(&args.out)?;
    let make = if args.no_data { sample_without_data } else { sample };
    let sample = || make(args.circuit, args.registered_proof, args.seed);
    output.write(
        &progress::with_spinner(format!("making a {} request", args.circuit), sample)?.to_file(),
    )
}
