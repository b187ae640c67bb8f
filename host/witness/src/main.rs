//! `proofbay-witness` runs the wasm that circom makes for a circuit, and so turns inputs into witnesses.
//!
//! proofbay starts this program and talks to it as [`protocol`] describes. One process serves one
//! circuit, one witness at a time. proofbay parses and checks each `input.json` before it sends the
//! values here, and it enforces the time limit by killing the process.

mod cache;
mod circuit;
mod protocol;
mod runtime;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::circuit::Circuit;

const USAGE: &str = "\
proofbay-witness makes witnesses from a circom circuit's wasm. proofbay starts it when needed, as in
  proofbay circom fullprove INPUT.json CIRCUIT.wasm CIRCUIT.zkey PROOF.json PUBLIC.json
Put this program beside proofbay or on PATH, or give its path in PROOFBAY_WITNESS.

Usage: proofbay-witness serve MEMORY_BYTES [CACHE_FOLDER]
       proofbay-witness --version";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let word = |index: usize| arguments.get(index).and_then(|word| word.to_str());
    let memory = word(1).and_then(|bytes| bytes.parse().ok());
    match (word(0), memory, arguments.len()) {
        (Some("--help" | "-h"), ..) => println!("{USAGE}"),
        (Some("--version" | "-V"), ..) => {
            println!("proofbay-witness {}", env!("CARGO_PKG_VERSION"))
        }
        (Some("serve"), Some(memory), 2 | 3) => {
            if let Err(error) = serve(memory, arguments.get(2).map(Path::new))
                && !protocol::is_hang_up(&error)
            {
                eprintln!("proofbay-witness: {error}");
                return ExitCode::FAILURE;
            }
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn serve(memory: usize, cache_folder: Option<&Path>) -> io::Result<()> {
    // Inputs and witnesses are secrets, so they must stay out of core dumps.
    if std::env::var_os("PROOFBAY_DEBUGGABLE").is_none_or(|value| value != "1") {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    std::thread::spawn(exit_when_stdin_closes);

    let mut requests = io::stdin().lock();
    // Write through a `File`, because `Stdout` is line-buffered and would scan every witness for newlines.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut replies = BufWriter::with_capacity(1 << 16, stdout);
    replies.write_all(protocol::GREETING)?;
    replies.flush()?;

    let wasm = protocol::read_request(&mut requests)?;
    let circuit = match Circuit::load(&wasm, memory, cache_folder) {
        Ok(circuit) => circuit,
        Err(failure) => return protocol::write_failure(&mut replies, &failure),
    };
    drop(wasm);
    protocol::write_description(&mut replies, &circuit)?;

    loop {
        let request = protocol::read_request(&mut requests)?;
        match circuit.compute(&protocol::parse_inputs(&request)?) {
            Ok(witness) => protocol::write_witness(&mut replies, witness)?,
            Err(failure) => protocol::write_failure(&mut replies, &failure)?,
        }
    }
}

/// Ends the process once proofbay has gone, even while a circuit is in an endless loop.
fn exit_when_stdin_closes() {
    let stdin = io::stdin();
    // `poll` reports a hang-up even when no events are requested.
    while poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None).is_err() {}
    std::process::exit(0);
}
