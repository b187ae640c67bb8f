//! `proofbay circom prepare`, `prepare-powers` and `setup`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use proofbay_circom::{Key, VerifyingKey};
use proofbay_groth16::WholeFile;
use serde_json::{Value, json};

use super::form_name;
use crate::backend::BackendArgs;
use crate::files::{Output, eprint_line, print_line};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct PrepareArgs {
    /// The key. Its prepared file is written to the same folder, as CIRCUIT.zkey.prepared
    #[arg(value_name = "CIRCUIT.zkey")]
    zkey: PathBuf,
    /// The circuit's .r1cs, to convert the key to the best form that --backend supports. That is slow on a
    /// CPU
    #[arg(long, value_name = "FILE")]
    r1cs: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct PowersArgs {
    /// The powers of tau, after their last contribution
    #[arg(value_name = "POWERS.ptau")]
    powers: PathBuf,
    /// Where the prepared powers go. No file is replaced
    #[arg(value_name = "OUT.ptau")]
    prepared: PathBuf,
    #[command(flatten)]
    backend: BackendArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct SetupArgs {
    /// The circuit
    #[arg(value_name = "CIRCUIT.r1cs")]
    r1cs: PathBuf,
    /// The prepared powers of tau or, with --development, where the key goes
    #[arg(value_name = "POWERS.ptau")]
    powers_or_zkey: PathBuf,
    /// Where the key goes. No file is replaced
    #[arg(
        value_name = "OUT.zkey",
        required_unless_present = "development",
        conflicts_with = "development"
    )]
    zkey: Option<PathBuf>,
    /// Make the key without powers of tau, for tests and benchmarks
    #[arg(long)]
    development: bool,
    /// Write the development key's verification key too
    #[arg(long, value_name = "FILE", conflicts_with = "zkey")]
    verification_key: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn prepare(args: PrepareArgs) -> Result<()> {
    let start = Instant::now();
    let key = args.r1cs.iter().try_fold(Key::open(&args.zkey)?, Key::with_r1cs)?;
    let listener = progress::spinner_then_percent(format!("preparing {}", args.zkey.display()));
    let (form, made) = args.backend.builder().prepare_circom(&key, &listener)?;
    drop(listener);
    let (path, form, time) = (key.prepared_path(), form_name(form), start.elapsed());
    print_line(match (args.json, made) {
        (true, _) => {
            let total_ms = time.as_millis() as u64;
            json!({"format": 1, "prepared": path.to_string_lossy(), "key": form, "made": made, "total_ms": total_ms}).to_string()
        }
        (false, true) => format!("made {}, a {form} key, in {time:.1?}", path.display()),
        (false, false) => format!("kept {}, which is a sound {form} key", path.display()),
    });
    Ok(())
}

pub(super) fn prepare_powers(args: PowersArgs) -> Result<()> {
    let start = Instant::now();
    let listener = progress::spinner_then_percent(format!("making {}", args.prepared.display()));
    args.backend.builder().prepare_powers(&args.powers, &args.prepared, &listener)?;
    drop(listener);
    report_made(
        &args.prepared,
        start,
        args.json.then(|| json!({"ptau": args.prepared.to_string_lossy()})),
    );
    Ok(())
}

pub(super) fn setup(args: SetupArgs) -> Result<()> {
    let start = Instant::now();
    let powers = args.zkey.is_some().then_some(&args.powers_or_zkey);
    let zkey = args.zkey.as_ref().unwrap_or(&args.powers_or_zkey);
    let json_path = args.verification_key.as_deref();
    let is_same =
        json_path.is_some_and(|path| WholeFile::target(path).ok() == WholeFile::target(zkey).ok());
    ensure!(!is_same, "the key and its verification key would both go to {zkey:?}; give two paths");
    let json_file = json_path.map(|path| Output::new(path, VerifyingKey::OUTPUT)).transpose()?;

    let listener = progress::spinner_then_percent(format!("making {}", zkey.display()));
    let builder = args.backend.builder();
    let key = match powers {
        Some(powers) => builder.setup_circom_from_powers(&args.r1cs, powers, zkey, &listener)?,
        None => builder.setup_circom(&args.r1cs, zkey, &listener)?,
    };
    drop(listener);
    json_file.map(|file| file.write(format!("{:#}\n", key.to_json()).as_bytes())).transpose()?;
    eprint_line(match powers {
        Some(_) => {
            "warning: this key is unsafe until it has a contribution: run `snarkjs zkey contribute`"
        }
        None => "warning: this is a development key: anyone can forge proofs under it",
    });
    report_made(
        zkey,
        start,
        args.json.then(|| json!({"zkey": zkey.to_string_lossy(), "production_key": false})),
    );
    Ok(())
}

/// Reports that `path` was made: as a JSON object with these `fields` if there are any, or else as text.
fn report_made(path: &Path, start: Instant, fields: Option<Value>) {
    let time = start.elapsed();
    print_line(match fields {
        Some(mut report) => {
            (report["format"], report["total_ms"]) = (json!(1), json!(time.as_millis() as u64));
            report.to_string()
        }
        None => format!("made {} in {time:.1?}", path.display()),
    });
}
