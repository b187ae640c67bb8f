//! The `proofbay` command.

mod backend;
mod commands;
mod files;
mod keys;
mod logging;
mod progress;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{demo, prove, sample, setup, verify};

/// A Groth16 proving engine for Filecoin.
#[derive(Parser)]
#[command(name = "proofbay", version)]
enum Command {
    /// Seal a 2 KiB sector, make a key, prove and verify.
    Demo(demo::Args),
    /// Make development keys. Whoever makes a key can forge proofs under it.
    Setup(setup::Args),
    /// Write a valid request for a circuit.
    Sample(sample::Args),
    /// Prove requests.
    Prove(prove::Args),
    /// Check that a proof holds for a request.
    Verify(verify::Args),
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { files::keep_upstreams_cache_with_ours() };
    let command = Command::parse();
    logging::to_terminal();
    let outcome = match command {
        Command::Demo(args) => demo::run(args),
        Command::Setup(args) => setup::run(args),
        Command::Sample(args) => sample::run(args),
        Command::Prove(args) => prove::run(args),
        Command::Verify(args) => verify::run(args),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
