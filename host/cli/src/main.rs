//! The `proofbay` command.

// `println!` and `eprintln!` panic when an output is closed or full. Use `files::print_line` and
// `files::eprint_line` instead.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod backend;
mod client;
mod commands;
mod files;
mod params_folder;
mod progress;
mod sector;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use proofbay_backend_cpu::Cpu;
use proofbay_daemon::logging;

use crate::commands::{
    circom, demo, doctor, drain, jobs, lotus_worker, params, plan, processor, prove, reload,
    sample, serve, setup, status, submit, verify,
};

/// A Groth16 proving engine for Filecoin and circom.
#[derive(Parser)]
#[command(name = "proofbay", version)]
enum Command {
    /// Make a key, seal a small sector, prove and verify.
    Demo(demo::Args),
    /// Make development keys. Whoever makes a key can forge proofs under it.
    Setup(setup::Args),
    /// Write a valid request for a circuit.
    Sample(sample::Args),
    /// Prove requests.
    Prove(prove::Args),
    /// Check that a proof holds for a request.
    Verify(verify::Args),
    /// Prove and verify circom circuits on BLS12-381, with snarkjs's files.
    #[command(subcommand)]
    Circom(circom::Args),
    /// Run the daemon that Curio calls.
    Serve(serve::Args),
    /// Send requests to a daemon, and time them.
    Submit(submit::Args),
    /// Show what a daemon can prove now, and its devices, keys and queues.
    Status(status::Args),
    /// List a daemon's jobs, or show, cancel or save one.
    Jobs(jobs::Args),
    /// Have a daemon hold back sealing jobs, while it still accepts PoSts.
    Drain(drain::Args),
    /// Have a drained daemon accept all work again.
    Resume(drain::ResumeArgs),
    /// Have a daemon read its config again, and report whether a restart would work.
    Reload(reload::Args),
    /// List backends, or swap or roll back a daemon's backend.
    #[command(subcommand)]
    Backend(commands::backend::Args),
    /// Fetch or check the production keys, or prepare keys.
    #[command(subcommand)]
    Params(params::Args),
    /// Check whether this machine can run the daemon, and say what to change if not.
    Doctor(doctor::Args),
    /// Show the cards, memory and disk that each kind of proof needs, on this machine or a described one.
    Plan(plan::Args),
    /// Serve as an external processor for damocles, and send its tasks to a daemon.
    Processor(processor::Args),
    /// Serve as a worker for lotus-miner, by way of a daemon.
    LotusWorker(lotus_worker::Args),
    #[command(name = proofbay_runtime::WORKER_ARGUMENT, hide = true)]
    Worker,
}

fn main() -> ExitCode {
    // SAFETY: `isolate_upstream` requires that no other thread is running, and none has started yet.
    unsafe { proofbay_filecoin::isolate_upstream(&files::parent_cache()) };
    // SAFETY: ignoring a signal is always sound. With SIGXFSZ ignored, a write past `ulimit -f` returns an
    // error instead of killing the process.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let outcome = run().inspect_err(|error| files::eprint_line(format_args!("error: {error:#}")));
    logging::flush();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run() -> Result<()> {
    proofbay_runtime::forbid_core_dumps().context("cannot turn core dumps off")?;
    let command = Command::parse();
    match command {
        // The daemon sets up its own log. `doctor` needs none, since its findings say all that a log would.
        Command::Serve(_) | Command::Doctor(_) => {}
        Command::Processor(_) => logging::for_service("warn"),
        Command::LotusWorker(_) => logging::for_service("info"),
        _ => logging::to_terminal(),
    }
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Setup(args) => setup::run(args),
        Command::Sample(args) => sample::run(args),
        Command::Prove(args) => prove::run(args),
        Command::Circom(args) => circom::run(args),
        Command::Verify(args) => verify::run(args),
        // SAFETY: nothing above starts a thread for this command.
        Command::Serve(args) => unsafe { serve::run(args) },
        Command::Submit(args) => submit::run(args),
        Command::Status(args) => status::run(args),
        Command::Jobs(args) => jobs::run(args),
        Command::Drain(args) => drain::run(args),
        Command::Resume(args) => drain::resume(args),
        Command::Reload(args) => reload::run(args),
        Command::Backend(args) => commands::backend::run(args),
        Command::Params(args) => params::run(args),
        Command::Doctor(args) => doctor::run(args),
        // SAFETY: nothing above starts a thread for this command.
        Command::Plan(args) => unsafe { plan::run(args) },
        Command::Processor(args) => processor::run(args),
        Command::LotusWorker(args) => lotus_worker::run(args),
        Command::Worker => proofbay_runtime::run_worker::<Cpu>()
            .map(drop)
            .context("only `proofbay serve` starts workers"),
    }
}
