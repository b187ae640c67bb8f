//! Times proofbay's CPU backend, bellman and ark-groth16 on one circuit, which fills 2^LOG_ROWS rows:
//!
//!     compare [LOG_ROWS] [RUNS]
//!
//! Each time is the median of the runs, and covers the way from the circuit with its values to the proof.
//! The keys are already in memory. proofbay uses the other library's key, neither prepared nor derived,
//! and proofbay's time includes its own verification of the proof. The other library's verifier checks
//! every proof.
//!
//! arkworks uses its assembly only if it is built for a CPU with ADX, as scripts/bench-library does.

use std::error::Error;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use ark_bls12_381::Bls12_381;
use ark_groth16::Groth16;
use bellman::groth16;
use proofbay_peers::mimc::Mimc;
use proofbay_prover::{Prover, arkworks};
use rand::thread_rng;
use rustix::time::{ClockId, clock_gettime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let argument = |index, default| std::env::args().nth(index).map_or(Ok(default), |n| n.parse());
    let log_rows: u32 = argument(1, 17)?;
    let runs = argument(2, 5)?;
    if !(2..=28).contains(&log_rows) || runs == 0 {
        return Err("give a LOG_ROWS from 2 to 28, and at least 1 run".into());
    }
    // A round has two rows, and Groth16 adds two for the inputs.
    let circuit = Mimc::blank((1 << (log_rows - 1)) - 1).with(7);
    let threads = std::thread::available_parallelism()?;
    let assembly = cfg!(all(target_feature = "adx", target_feature = "bmi2"));
    println!("2^{log_rows} rows, {threads} threads, arkworks's assembly: {assembly}");
    println!("{:22}{:>28}{:>28}", "", "elapsed", "CPU time");
    println!("{:22}{}", "", "    theirs  proofbay   ratio".repeat(2));

    let prover = Prover::builder().build()?;
    let file = tempfile::NamedTempFile::new()?;
    // blstrs generates the key fastest, and both of bellman's engines can read it.
    let parameters =
        groth16::generate_random_parameters::<blstrs::Bls12, _, _>(circuit, &mut thread_rng())?;
    let mut writer = BufWriter::new(file.as_file());
    parameters.write(&mut writer)?;
    writer.flush()?;
    drop(parameters);
    against_bellman::<bls12_381::Bls12>(
        "bellman on bls12_381",
        &prover,
        circuit,
        file.path(),
        runs,
    )?;
    against_bellman::<blstrs::Bls12>("bellman on blstrs", &prover, circuit, file.path(), runs)?;
    against_arkworks(&prover, circuit, runs)
}

fn against_bellman<E>(
    name: &str,
    prover: &Prover,
    circuit: Mimc,
    params: &std::path::Path,
    runs: u32,
) -> Result<()>
where
    E: pairing::MultiMillerLoop<Fr: ff::PrimeFieldBits>,
{
    let parameters = groth16::Parameters::<E>::read(&std::fs::read(params)?[..], false)?;
    let verifying_key = groth16::prepare_verifying_key(&parameters.vk);
    let key =
        prover.load_compiled(&proofbay_prover::bellman::compile::<E::Fr>(circuit)?, params)?;
    compare(
        name,
        runs,
        &|| Ok(groth16::create_random_proof(circuit, &parameters, &mut thread_rng())?),
        &|| Ok(proofbay_prover::bellman::prove(prover, &key, circuit)?),
        |proof| groth16::verify_proof(&verifying_key, proof, &[circuit.image()]).is_ok(),
    )
}

fn against_arkworks(prover: &Prover, circuit: Mimc, runs: u32) -> Result<()> {
    type Ark = Groth16<Bls12_381>;
    let proving_key = Ark::generate_random_parameters_with_reduction(circuit, &mut thread_rng())?;
    let verifying_key = ark_groth16::prepare_verifying_key(&proving_key.vk);
    let compiled = arkworks::compile(circuit)?;
    let folder = tempfile::tempdir()?;
    let params = folder.path().join("mimc.params");
    arkworks::write_key(&compiled, &proving_key, &params)?;
    let key = prover.load_compiled(&compiled, &params)?;
    compare(
        "ark-groth16",
        runs,
        &|| Ok(Ark::create_random_proof_with_reduction(circuit, &proving_key, &mut thread_rng())?),
        &|| Ok(arkworks::prove(prover, &key, circuit)?),
        |proof| Ark::verify_proof(&verifying_key, proof, &[circuit.image()]) == Ok(true),
    )
}

/// The two provers take turns, so that both meet the same state of the machine.
fn compare<P>(
    name: &str,
    runs: u32,
    theirs: &dyn Fn() -> Result<P>,
    ours: &dyn Fn() -> Result<P>,
    verifies: impl Fn(&P) -> bool,
) -> Result<()> {
    let mut elapsed = [Vec::new(), Vec::new()];
    let mut cpu = [Vec::new(), Vec::new()];
    for _ in 0..runs {
        for (side, prove) in [theirs, ours].into_iter().enumerate() {
            let start = Instant::now();
            let cpu_start = cpu_time()?;
            let proof = prove()?;
            elapsed[side].push(start.elapsed());
            cpu[side].push(cpu_time()? - cpu_start);
            if !verifies(&proof) {
                return Err(
                    format!("{name} rejects a proof by {}", [name, "proofbay"][side]).into()
                );
            }
        }
    }
    let [elapsed, cpu] = [elapsed, cpu].map(|sides| {
        let [theirs, ours] = sides.map(median_seconds);
        format!("{theirs:8.2} s{ours:8.2} s{:8.1}", theirs / ours)
    });
    println!("{name:22}{elapsed}{cpu}");
    Ok(())
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn median_seconds(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}
