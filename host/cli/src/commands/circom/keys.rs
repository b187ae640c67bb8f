//! `proofbay circom prepare` and `setup`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use proofbay_circom::{Key, VerifyingKey};
use proofbay_groth16::WholeFile;
use serde_json::json;

use super::form_name;
use crate::backend::BackendArgs;
use crate::files::{Output, eprint_line, print_line};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct PrepareArgs {
    /// The key. Its prepared file is written beside it, as CIRCUIT.zkey.prepared
    #[arg(value_name = "CIRCUIT.zkey")]
    zkey: PathBuf,
    /// The circuit. With it the key gets the best form that --backend takes, which is slow to make on a CPU
    #[arg(long, value_name = "FILE")]
    r1cs: Option<PathBuf>,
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
    /// Where the key goes. No file is replaced
    #[arg(value_name = "OUT.zkey")]
    zkey: PathBuf,
    /// Make the key without a ceremony, for tests and benchmarks
    #[arg(long, required = true)]
    development: bool,
    /// Write its verification key too
    #[arg(long, value_name = "FILE")]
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

pub(super) fn setup(args: SetupArgs) -> Result<()> {
    let start = Instant::now();
    let json_path = args.verification_key.as_deref();
    let is_same = json_path
        .is_some_and(|path| WholeFile::target(path).ok() == WholeFile::target(&args.zkey).ok());
    ensure!(
        !is_same,
        "the key and its verification key would both go to {:?}; give two paths",
        args.zkey
    );
    let json_file = json_path.map(|path| Output::new(path, VerifyingKey::OUTPUT)).transpose()?;

    let listener = progress::spinner_then_percent(format!("making {}", args.zkey.display()));
    let key = args.backend.builder().setup_circom(&args.r1cs, &args.zkey, &listener)?;
    drop(listener);
    json_file.map(|file| file.write(format!("{:#}\n", key.to_json()).as_bytes())).transpose()?;
    eprint_line("warning: this is a development key: anyone can forge proofs under it");
    print_line(match args.json {
        true => json!({"format": 1, "zkey": args.zkey.to_string_lossy(), "total_ms": start.elapsed().as_millis() as u64}).to_string(),
        false => format!("made {} in {:.1?}", args.zkey.display(), start.elapsed()),
    });
    Ok(())
}
