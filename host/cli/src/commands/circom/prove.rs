//! `proofbay circom prove` and `fullprove`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use proofbay_circom::{FileKind, Generator, Key, Limits, ProofFile, PublicFile};
use proofbay_client::proto::MAX_REQUEST_BYTES;
use proofbay_client::proto::circuits::CircuitRequest;
use proofbay_client::{Address, Client};
use proofbay_groth16::{PackedWitness, WholeFile};
use serde_json::{Value, json};

use super::{form_name, key_class};
use crate::backend::BackendArgs;
use crate::client::CredentialArgs;
use crate::commands::block_on;
use crate::files::{self, Output, eprint_line, print_line};
use crate::progress;

/// The size of the largest witness, which has 2^30 values, plus room for its header.
const MAX_WITNESS_BYTES: usize = (32 << 30) + (1 << 20);

#[derive(clap::Args)]
pub(crate) struct ProveArgs {
    /// The key
    #[arg(value_name = "CIRCUIT.zkey")]
    zkey: PathBuf,
    /// The witness, or - for standard input
    #[arg(value_name = "WITNESS.wtns")]
    witness: PathBuf,
    #[command(flatten)]
    rest: ProofArgs,
}

#[derive(clap::Args)]
pub(crate) struct FullproveArgs {
    /// The input, or - for standard input
    #[arg(value_name = "INPUT.json")]
    input: PathBuf,
    /// The circuit's wasm. A file that does not end in .wasm is run as circom's C++ program
    #[arg(value_name = "CIRCUIT.wasm")]
    generator: PathBuf,
    /// The key
    #[arg(value_name = "CIRCUIT.zkey")]
    zkey: PathBuf,
    #[command(flatten)]
    rest: ProofArgs,
    /// The most time that making the witness may take [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    witness_timeout: Option<Duration>,
    /// The most memory that making the witness may take [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    witness_memory: Option<ByteSize>,
}

#[derive(clap::Args)]
struct ProofArgs {
    /// Where the proof goes
    #[arg(value_name = "PROOF.json")]
    proof: PathBuf,
    /// Where the public signals go
    #[arg(value_name = "PUBLIC.json")]
    public: PathBuf,
    /// The circuit's .r1cs, to name the first constraint that a false witness fails
    #[arg(long, value_name = "FILE")]
    r1cs: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Send the witness to this daemon for proving: host:port or unix:///path
    #[arg(long, conflicts_with_all = ["r1cs", "backend", "options", "device"])]
    addr: Option<Address>,
    /// The circuit's name in that daemon's config [default: the key's file name, up to its first dot]
    #[arg(long, value_name = "NAME", requires = "addr")]
    circuit: Option<String>,
    #[command(flatten)]
    credentials: CredentialArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

/// A verified proof, with what the report says about who made it and how long that took.
struct Proved {
    proof: ProofFile,
    public: PublicFile,
    prover: String,
    details: Value,
}

pub(super) fn from_witness(ProveArgs { zkey, witness: path, rest }: ProveArgs) -> Result<()> {
    let read = |_: &Key| {
        files::read(&path, MAX_WITNESS_BYTES)
            .with_context(|| format!("cannot read the witness {path:?}"))
    };
    run(&zkey, rest, &path, read)
}

pub(super) fn from_input(args: FullproveArgs) -> Result<()> {
    let (input, path) = (&args.input, &args.generator);
    let usual = Limits::default();
    let limits = Limits {
        time: args.witness_timeout.unwrap_or(usual.time),
        memory: args.witness_memory.map_or(usual.memory, |size| size.0),
    };
    let generate = |key: &Key| {
        let input = files::read(input, MAX_REQUEST_BYTES)
            .with_context(|| format!("cannot read the input {input:?}"))?;
        let generator = match path.extension().is_some_and(|it| it.eq_ignore_ascii_case("wasm")) {
            true => Generator::wasm(path, limits)?,
            false => {
                let program = std::path::absolute(path)?.into_os_string().into_string();
                Generator::command(
                    &[program.map_err(|path| anyhow!("{path:?} is not UTF-8"))?],
                    limits,
                )?
            }
        };
        let wires = generator.wires().unwrap_or(key.wires());
        ensure!(
            wires == key.wires(),
            "{path:?} has {wires} wires, and the key {}; take both from one compilation of the circuit",
            key.wires()
        );
        Ok(generator.generate(&input)?)
    };
    run(&args.zkey, args.rest, path, generate)
}

/// Proves, writes both output files, and reports. `witness` returns the bytes of a `.wtns`, and `source` is
/// the file to name if those bytes are refused.
fn run(
    zkey: &Path,
    args: ProofArgs,
    source: &Path,
    witness: impl FnOnce(&Key) -> Result<Vec<u8>>,
) -> Result<()> {
    let start = Instant::now();
    let key = Arc::new(args.r1cs.iter().try_fold(Key::open(zkey)?, Key::with_r1cs)?);
    let [proof_path, public_path] =
        [&args.proof, &args.public].map(|path| WholeFile::target(path).ok());
    ensure!(
        proof_path != public_path || files::is_stdio(&args.proof),
        "the proof and the public signals would both go to {:?}; give two paths",
        args.proof
    );
    let proof_file = Output::new(&args.proof, ProofFile::OUTPUT)?;
    let public_file = Output::new(&args.public, PublicFile::OUTPUT)?;
    // Never overwrite a witness that snarkjs has exported as JSON. Like a `public.json` it is a list of
    // numbers, but it begins with the constant 1 and has another length.
    if args.public.is_file()
        && let Ok(PublicFile(earlier)) = PublicFile::parse(&std::fs::read(&args.public)?)
    {
        ensure!(
            earlier.first() != Some(&1.into()) || earlier.len() == key.public_signals(),
            "cannot write {:?}: it may hold a witness; delete it, or give another path",
            args.public
        );
    }

    let checked_witness = || {
        let bytes = witness(&key)?;
        let packed = key
            .witness(&bytes)
            .map_err(|it| if it.kind == FileKind::Witness { it.at(source) } else { it })?;
        Ok((bytes, packed))
    };
    let proved =
        progress::with_spinner(format!("proving {}", zkey.display()), || match &args.addr {
            None => prove_here(&key, args.backend, || checked_witness().map(|(_, packed)| packed)),
            Some(address) => {
                let file_name = zkey.file_prefix().unwrap_or_default().to_string_lossy();
                let circuit = args.circuit.unwrap_or(file_name.into());
                prove_at(address, &args.credentials, circuit, &key, checked_witness()?)
            }
        })?;

    // The proof is written last, so that a failure never leaves a new proof with an earlier proof's signals.
    public_file.write(format!("{:#}\n", proved.public.to_json()).as_bytes())?;
    proof_file.write(format!("{:#}\n", proved.proof.to_json()).as_bytes())?;
    let total_ms = start.elapsed().as_millis() as u64;
    let is_production = !key.is_development();
    let report = if args.json {
        let mut report = proved.details;
        report["format"] = 1.into();
        report["proof"] = args.proof.to_string_lossy().into();
        report["public"] = args.public.to_string_lossy().into();
        report["production_key"] = is_production.into();
        report["total_ms"] = total_ms.into();
        report.to_string()
    } else {
        let (path, sort) = (args.proof.display(), key_class(is_production));
        format!(
            "{path}: made by {} and verified in {total_ms} ms, under a {sort} key",
            proved.prover
        )
    };
    if files::is_stdio(&args.proof) || files::is_stdio(&args.public) {
        eprint_line(report)
    } else {
        print_line(report)
    }
    Ok(())
}

/// Proves in this process. The key loads on another thread while the witness is made, and a bad witness fails
/// at once, without waiting for the key.
fn prove_here(
    key: &Arc<Key>,
    backend: BackendArgs,
    witness: impl FnOnce() -> Result<PackedWitness>,
) -> Result<Proved> {
    let start = Instant::now();
    let prover = Arc::new(backend.builder().build()?);
    let (own_prover, own_key) = (prover.clone(), key.clone());
    let loading = std::thread::Builder::new()
        .spawn(move || own_prover.load_circom(own_key).map(|key| (key, start.elapsed())))?;
    let witness = witness()?;
    let witness_time = start.elapsed();
    let (key, key_time) = loading.join().map_err(|_| anyhow!("proofbay panicked"))??;
    let proved = prover.prove_circom(&key, &witness)?;

    let milliseconds = |time: Duration| time.as_micros() as f64 / 1000.0;
    let phases = proved
        .timings
        .phases
        .iter()
        .map(|(name, time)| json!({"name": name, "ms": milliseconds(*time)}));
    let details = json!({
        "backend": prover.backend_name(),
        "key": form_name(key.form()),
        "key_load_ms": milliseconds(key_time),
        "synthesis_ms": milliseconds(witness_time),
        "gpu_ms": milliseconds(proved.timings.backend),
        "phases": Vec::from_iter(phases),
    });
    let prover = format!("the {} backend", files::one_line(&prover.backend_name()));
    Ok(Proved { proof: proved.proof, public: proved.public, prover, details })
}

/// Has a daemon prove the witness. Its proof is verified here too, under this machine's copy of the key.
fn prove_at(
    address: &Address,
    credentials: &CredentialArgs,
    circuit: String,
    key: &Key,
    (bytes, witness): (Vec<u8>, PackedWitness),
) -> Result<Proved> {
    let request =
        CircuitRequest { circuit, request_id: String::new(), input_or_witness: bytes.into() };
    let answer = block_on(async {
        Client::connect(address, credentials.files()).await?.prove_circuit(&request).await
    })?;
    let proof = ProofFile::parse(answer.proof_json.as_bytes())?;
    let public = PublicFile(witness.public_inputs());
    key.verifying_key().verify(&public, &proof).map_err(|_| {
        anyhow!(
            "the daemon's circuit {:?} has another key than {:?}; give it the same",
            request.circuit,
            key.path()
        )
    })?;
    let details = json!({"job_id": answer.job_id, "daemon_ms": answer.total_ms});
    Ok(Proved { proof, public, prover: format!("the daemon at {address}"), details })
}
