//! `proofbay circom verify`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proofbay_circom::{Damage, FileError, ProofFile, PublicFile, VerifyingKey};

use super::key_class;
use crate::files::{self, eprint_line, print_line};

/// The largest JSON file that is read. A verification key with the most public signals allowed is a quarter
/// of this size.
const MAX_JSON_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The verification key, as `snarkjs zkey export verificationkey` writes it
    #[arg(value_name = "VERIFICATION_KEY.json")]
    key: PathBuf,
    /// The public signals
    #[arg(value_name = "PUBLIC.json")]
    public: PathBuf,
    /// The proof
    #[arg(value_name = "PROOF.json")]
    proof: PathBuf,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let key = parse(&args.key, VerifyingKey::parse)??;
    let is_production = !key.is_development();
    if !is_production {
        eprint_line(format_args!(
            "warning: {:?} has no contribution, so it is a development key: anyone can forge proofs under it",
            args.key
        ));
    }
    // A readable file with malformed contents gets the verdict "not valid", like a proof that does not
    // verify. The exception is another kind of file given as the public signals, which is an error with no
    // verdict.
    let public = match parse(&args.public, PublicFile::parse)? {
        Err(error @ FileError { damage: Damage::OtherKind(_), .. }) => return Err(error.into()),
        public => public,
    };
    let proof = parse(&args.proof, ProofFile::parse)?;
    let verdict = (|| anyhow::Ok(key.verify(&public?, &proof?)?))();
    if args.json {
        print_line(
            serde_json::json!({"format": 1, "valid": verdict.is_ok(), "production_key": is_production}),
        );
    } else if verdict.is_ok() {
        print_line(format_args!("The proof is valid, under a {} key.", key_class(is_production)));
    }
    verdict.with_context(|| format!("the proof {:?} is not valid", args.proof))
}

/// Reads and parses a file. The outer error means that the file cannot be read, and the inner one that its
/// contents are refused.
fn parse<T>(path: &Path, parse: fn(&[u8]) -> Result<T, FileError>) -> Result<Result<T, FileError>> {
    let bytes =
        files::read(path, MAX_JSON_BYTES).with_context(|| format!("cannot read {path:?}"))?;
    Ok(parse(&bytes).map_err(|error| error.at(path)))
}
