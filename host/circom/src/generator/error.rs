//! Why a witness could not be made.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

/// Why a [`Generator`](super::Generator) could not be set up, or made no witness. No message holds an
/// input's value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GeneratorError {
    /// The input is not JSON, or does not fit the circuit's input signals.
    #[error("{0}")]
    Input(String),
    /// The circuit stopped on this input, usually at a failed assertion.
    #[error("the circuit rejects this input: {0}")]
    Rejected(String),
    /// The computation exceeded the time limit.
    #[error(
        "making the witness took longer than its time limit of {0:?}; raise the limit, or check \
         whether the circuit loops for ever on this input"
    )]
    TimeLimit(Duration),
    /// The computation exceeded the memory limit, which is given in bytes.
    #[error(
        "making the witness needs more than its memory limit of {}; raise the limit, and above \
         4 GiB use circom's C++ program in place of the wasm",
        ByteSize(*.0)
    )]
    MemoryLimit(u64),
    /// The file cannot be read, or is not the wasm of a circom circuit on BLS12-381.
    #[error("cannot use {path:?} as a circuit's wasm: {cause}")]
    Wasm {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// `proofbay-witness` is not installed.
    #[error(
        "running a circuit's wasm needs the program proofbay-witness, which is neither beside this \
         program nor on PATH; take it from proofbay's archive or build it with \
         scripts/build-witness, and if it is elsewhere, set PROOFBAY_WITNESS to its path"
    )]
    NotInstalled,
    /// `proofbay-witness` or the command could not be started, or failed for a reason of its own.
    #[error("the witness program {program:?} {cause}")]
    Program {
        /// The program.
        program: PathBuf,
        /// What went wrong, as the end of a sentence that begins with the program's name.
        cause: String,
    },
}

impl GeneratorError {
    /// Whether the input is at fault, so that its sender must correct it. An exceeded time or memory limit
    /// does not count, because the limit may be too low for the circuit.
    pub fn is_input_fault(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Rejected(_))
    }
}

/// A name from an input, escaped and shortened so that it is safe in a message or a log line.
pub(super) fn quoted(name: &str) -> String {
    match name.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}…", &name[..end]),
        None => format!("{name:?}"),
    }
}
