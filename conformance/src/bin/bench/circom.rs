//! `proofbay-bench circom`: times sample circuits in snarkjs's formats.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use proofbay_circom::{Key, ProofFile, PublicFile, Sample, SampleShape, VerifyingKey};
use proofbay_client::proto::circuits::CircuitRequest;
use proofbay_client::{Address, Client};
use proofbay_conformance::outputs;
use proofbay_groth16::{OutputKind, WholeFile};
use proofbay_prover::{Builder, Prover};
use rayon::prelude::*;
use serde_json::json;

use crate::Report;
use crate::harness::HarnessArgs;
use crate::stats::Summary;

/// The memory budget for distinct witnesses. At least two are made, but otherwise no more than there are
/// proofs.
const WITNESSES_BYTES: usize = 512 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    /// Repeated squaring, so every value is a full field element
    Dense,
    /// 63 of 64 values are bits
    Bits,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What the circuit's wires hold
    #[arg(ignore_case = true)]
    shape: Shape,
    /// The circuit has 2^LOG_ROWS rows
    #[arg(value_parser = clap::value_parser!(u32).range(2..=24))]
    log_rows: u32,
    /// The backend's path or name. This backend also makes the key, if it is missing
    #[arg(long, default_value = "cpu")]
    backend: String,
    /// An option for the backend
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
    options: Vec<(String, String)>,
    /// Derive the key first. Without this flag, a prepared file in --params is used if there is one, or
    /// else the .zkey
    #[arg(long)]
    derived: bool,
    /// Make a missing key as a ceremony does, from test powers of tau, and say how long each step takes
    #[arg(long)]
    from_powers: bool,
    /// How many clients send witnesses at once. Each client sends as many as --repeats says
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    clients: u16,
    /// Prove through the daemon at this address. Its config must list the key from --params, under a name
    /// such as dense-22. Its config also chooses the backend and the options that prove
    #[arg(long, requires = "params", conflicts_with = "options")]
    addr: Option<Address>,
}

/// A proof, its public inputs, and the milliseconds that a daemon has reported for it.
type Proved = (ProofFile, PublicFile, Option<u64>);

pub(crate) fn run(harness: &HarnessArgs, args: &Args) -> Result<Report> {
    let (shape, shape_name) = match args.shape {
        Shape::Dense => (SampleShape::Dense, "dense"),
        Shape::Bits => (SampleShape::Bits, "bits"),
    };
    let sample = Sample { shape, log_rows: args.log_rows };
    let name = format!("{shape_name}-{}", args.log_rows);
    let scratch = tempfile::tempdir()?;
    let folder = harness.params.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
    let stem = folder.join(&name);
    let builder = || {
        let builder = Prover::builder().backend(&args.backend).device(harness.device);
        args.options.iter().fold(builder, |builder, (name, value)| builder.option(name, value))
    };
    let key = make_files(sample, &stem, &builder(), args)?;

    let count = usize::from(args.clients) * usize::from(harness.repeats);
    let distinct = (WITNESSES_BYTES / (32 << args.log_rows)).min(count).max(2);
    let witnesses: Vec<_> =
        (0..distinct as u64).into_par_iter().map(|seed| sample.witness(seed)).collect();
    let verifying_key = key.verifying_key().clone();
    let (proofs, seconds) = match &args.addr {
        None => {
            let prover = builder().build()?;
            let key = prover.load_circom(key)?;
            measure(harness, args.clients, |_, number| {
                let proved = prover
                    .prove_circom(&key, &key.files().witness(&witnesses[number % distinct])?)?;
                Ok((proved.proof, proved.public, None))
            })?
        }
        Some(address) => {
            let runtime = tokio::runtime::Runtime::new()?;
            let connect = |_| runtime.block_on(Client::connect(address, Default::default()));
            let clients = (0..args.clients).map(connect).collect::<Result<Vec<_>>>()?;
            let request = |witness: Vec<u8>| CircuitRequest {
                circuit: name.clone(),
                request_id: "bench".into(),
                input_or_witness: witness.into(),
            };
            let requests = Vec::from_iter(witnesses.into_iter().map(request));
            measure(harness, args.clients, |client, number| {
                let answer = runtime
                    .block_on(clients[client].prove_circuit(&requests[number % distinct]))?;
                Ok((
                    ProofFile::parse(answer.proof_json.as_bytes())?,
                    PublicFile::parse(answer.public_json.as_bytes())?,
                    Some(answer.total_ms),
                ))
            })?
        }
    };
    let verified = proofs
        .par_iter()
        .try_for_each(|((proof, public, _), _)| verifying_key.verify(public, proof));
    verified.context("a proof is not valid under the key in --params, so there is no time")?;
    let ((proof, public, _), _) = &proofs[count - 1];
    write_json(&stem, "proof", ProofFile::OUTPUT, &proof.to_json())?;
    write_json(&stem, "public", PublicFile::OUTPUT, &public.to_json())?;

    let samples_ms = Vec::from_iter(proofs.iter().map(|(_, time)| time.as_secs_f64() * 1000.0));
    let Summary { median, spread } = Summary::of(&samples_ms);
    let rate = count as f64 / seconds;
    let clients = args.clients;
    let daemon_ms =
        Vec::from_iter(proofs.iter().filter_map(|((.., ms), _)| ms.map(|ms| ms as f64)));
    let in_daemon = match args.addr {
        Some(_) => format!("; {:.0} ms from a request's last byte", Summary::of(&daemon_ms).median),
        None => String::new(),
    };
    Ok(Report {
        text: format!(
            "{name}, {clients} at once: {median:.1} ms ± {spread:.1} for a proof, {rate:.1} proofs a second{in_daemon}"
        ),
        json: json!({"format": 1, "circuit": name, "clients": clients, "samples_ms": samples_ms, "proofs_per_second": rate}),
        runs: Vec::new(),
        has_regression: false,
    })
}

/// Makes `STEM.r1cs` and `STEM.zkey` if they are missing, and opens the key. With a new key, it also
/// writes the verifying key to `STEM.key.json`.
fn make_files(sample: Sample, stem: &Path, builder: &Builder, args: &Args) -> Result<Key> {
    let [r1cs, zkey] = ["r1cs", "zkey"].map(|extension| stem.with_extension(extension));
    if !r1cs.exists() {
        let write = |file: WholeFile| {
            sample.write_r1cs(BufWriter::new(file.file())).and_then(|()| file.commit())
        };
        WholeFile::create(&r1cs)
            .and_then(write)
            .with_context(|| format!("cannot write {r1cs:?}"))?;
    }
    if !zkey.exists() {
        let _ = writeln!(io::stderr(), "making the development key {}", zkey.display());
        let key = match args.from_powers {
            true => key_from_powers(builder, sample.log_rows, &r1cs, &zkey)?,
            false => builder.setup_circom(&r1cs, &zkey, &|_, _| ())?,
        };
        write_json(stem, "key", VerifyingKey::OUTPUT, &key.to_json())?;
    }
    if args.derived {
        builder.prepare_circom(&Key::open(&zkey)?.with_r1cs(r1cs)?, &|_, _| ())?;
    }
    Ok(Key::open(zkey)?)
}

/// Makes the key from test powers of tau that are just large enough for the circuit, and prints how long
/// each step took. The powers are deleted afterwards.
fn key_from_powers(
    builder: &Builder,
    power: u32,
    r1cs: &Path,
    zkey: &Path,
) -> Result<VerifyingKey> {
    let scratch = tempfile::tempdir_in(zkey.parent().context("the key has no folder")?)?;
    let [powers, prepared] = ["0.ptau", "1.ptau"].map(|name| scratch.path().join(name));
    builder.development_powers(power, &powers)?;
    let start = Instant::now();
    builder.prepare_powers(&powers, &prepared, &|_, _| ())?;
    let (preparing, start) = (start.elapsed(), Instant::now());
    let key = builder.setup_circom_from_powers(r1cs, &prepared, zkey, &|_, _| ())?;
    let _ = writeln!(
        io::stderr(),
        "prepare-powers took {preparing:.1?}, and setup {:.1?}",
        start.elapsed()
    );
    Ok(key)
}

/// Writes `STEM.PART.json`, for an outside verifier.
fn write_json(stem: &Path, part: &str, kind: OutputKind, json: &serde_json::Value) -> Result<()> {
    let file = outputs::create(&stem.with_extension(format!("{part}.json")), kind)?;
    Ok(file.finish(format!("{json:#}\n").as_bytes())?)
}

/// Runs all clients concurrently, first for the warm-up rounds and then for the counted rounds. Returns
/// each counted proof with its latency, and the seconds that the counted rounds took in all. `prove` is
/// called with the client's number and the proof's number.
fn measure(
    harness: &HarnessArgs,
    clients: u16,
    prove: impl Fn(usize, usize) -> Result<Proved> + Sync,
) -> Result<(Vec<(Proved, Duration)>, f64)> {
    let clients = usize::from(clients);
    let all_clients = |rounds: u16| {
        let timed = |client, round| {
            let start = Instant::now();
            prove(client, round * clients + client).map(|proved| (proved, start.elapsed()))
        };
        let one_client = |client| {
            (0..rounds.into()).map(|round| timed(client, round)).collect::<Result<Vec<_>>>()
        };
        std::thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..clients).map(|client| scope.spawn(move || one_client(client))));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no client panics"))
                .collect::<Result<Vec<_>>>()
        })
    };
    all_clients(harness.warmup)?;
    let start = Instant::now();
    let proofs = all_clients(harness.repeats)?;
    Ok((proofs.concat(), start.elapsed().as_secs_f64()))
}
