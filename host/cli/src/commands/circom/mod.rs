//! `proofbay circom`. Its subcommands take their file arguments in the same order as snarkjs's commands.

mod keys;
mod prove;
mod verify;

use anyhow::Result;
use proofbay_prover::KeyForm;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Prove a witness, and verify the proof.
    Prove(prove::ProveArgs),
    /// Make the witness for an input, prove it, and verify the proof.
    Fullprove(prove::FullproveArgs),
    /// Check that a proof holds for its public signals.
    Verify(verify::Args),
    /// Prepare a key, so that it loads at once and, with --r1cs, proves faster.
    Prepare(keys::PrepareArgs),
    /// Prepare powers of tau for phase 2, byte for byte as snarkjs does.
    PreparePowers(keys::PowersArgs),
    /// Make a key from powers of tau, byte for byte as snarkjs does, or a development key.
    #[command(
        override_usage = "proofbay circom setup [OPTIONS] <CIRCUIT.r1cs> <POWERS.ptau> <OUT.zkey>\n       \
        proofbay circom setup [OPTIONS] <CIRCUIT.r1cs> <OUT.zkey> --development"
    )]
    Setup(keys::SetupArgs),
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::Prove(args) => prove::from_witness(args),
        Args::Fullprove(args) => prove::from_input(args),
        Args::Verify(args) => verify::run(args),
        Args::Prepare(args) => keys::prepare(args),
        Args::PreparePowers(args) => keys::prepare_powers(args),
        Args::Setup(args) => keys::setup(args),
    }
}

/// How reports name the form of a key.
fn form_name(form: KeyForm) -> &'static str {
    match form {
        KeyForm::Coset => "zkey",
        KeyForm::Prepared => "plain",
        KeyForm::Derived => "derived",
        _ => "prepared",
    }
}

fn key_class(is_production: bool) -> &'static str {
    if is_production { "production" } else { "development" }
}
