//! Making a witness from an `input.json`, with a circuit's wasm or with circom's C++ program.
//!
//! Both run in other processes, so a circuit that loops or crashes cannot harm the caller. Inputs are
//! secrets: no error holds an input's value, a circuit's `log()` output is dropped, and neither an
//! input nor a witness is written to a disk.

mod command;
mod diagnosis;
mod error;
mod input;
mod names;
mod pool;
mod process;
mod program;
mod signals;
#[cfg(test)]
mod tests;
mod wasm;

use std::path::Path;
use std::time::Duration;

use self::command::CommandGenerator;
pub use self::error::GeneratorError;
use self::wasm::WasmGenerator;

/// Limits on the time and memory for making one witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long the computation may run. Waiting for a free core does not count. The default is two minutes.
    pub time: Duration,
    /// The most bytes that a wasm's memory, or a command's data segment, may have. The default is 4 GiB,
    /// which is all that a wasm can address.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(120), memory: 4 << 30 }
    }
}

/// Makes witnesses for one circuit. Threads can share it: it computes as many witnesses at once as the
/// machine has cores, and further callers wait.
#[derive(Debug)]
pub struct Generator(Kind);

#[derive(Debug)]
enum Kind {
    Wasm(WasmGenerator),
    Command(CommandGenerator),
}

impl Generator {
    /// Checks and compiles the circuit's wasm at `path`. Later changes to that file have no effect.
    ///
    /// The program `proofbay-witness` runs the wasm. That program's path is taken from `PROOFBAY_WITNESS`;
    /// without that variable, it is looked for in the current executable's folder and then on `PATH`. The
    /// compiled wasm is kept in the subfolder `witness` of proofbay's cache folder.
    pub fn wasm(path: &Path, limits: Limits) -> Result<Self, GeneratorError> {
        Ok(Self(Kind::Wasm(WasmGenerator::new(wasm::Launcher::find()?, path, limits)?)))
    }

    /// Uses circom's C++ program, or another with the same arguments. For each witness `argv` is run,
    /// without a shell, with two more arguments: the paths of the input and of the `.wtns` to write.
    ///
    /// Both files are in memory. The input is first rewritten with flat arrays and reduced decimal strings,
    /// so the program accepts every input that a wasm accepts.
    ///
    /// circom's program and its `.dat` file are held open, so files that are later renamed into their places
    /// have no effect.
    pub fn command(argv: &[String], limits: Limits) -> Result<Self, GeneratorError> {
        Ok(Self(Kind::Command(CommandGenerator::new(argv, limits)?)))
    }

    /// How many values a witness has, including the constant 1. Returns `None` for a command, which does not
    /// report that number.
    pub fn wires(&self) -> Option<usize> {
        match &self.0 {
            Kind::Wasm(wasm) => Some(wasm.wires()),
            Kind::Command(_) => None,
        }
    }

    /// Checks the contents of an `input.json` without a circuit. Fails only on faults that no circuit would
    /// accept, such as invalid JSON or a value that is not a whole number.
    pub fn check_input(input_json: &[u8]) -> Result<(), GeneratorError> {
        input::parse(input_json).map(drop)
    }

    /// Makes the witness for the contents of an `input.json`, and returns the bytes of a `.wtns` file.
    ///
    /// A value is a whole number, `true`, `false`, or a string with a decimal, `0x`, `0o` or `0b` number.
    /// It may be negative, and is reduced modulo the field's prime. A JSON number of any size is read
    /// exactly. Arrays may be nested or flat, and a bus is an object or a flat array.
    pub fn generate(&self, input_json: &[u8]) -> Result<Vec<u8>, GeneratorError> {
        let inputs = input::parse(input_json)?;
        match &self.0 {
            Kind::Wasm(wasm) => wasm.generate(&inputs),
            Kind::Command(command) => command.generate(&inputs),
        }
    }
}
