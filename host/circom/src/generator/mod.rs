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
mod signals;
#[cfg(test)]
mod tests;
mod wasm;

use std::path::Path;
use std::time::Duration;

use self::command::CommandGenerator;
pub use self::error::GeneratorError;
use self::wasm::WasmGenerator;

/// What the making of one witness may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The time from the start of the computation, without the wait for a free core. The default is
    /// two minutes.
    pub time: Duration,
    /// The bytes of a wasm's memory, or of a command's data. The default is 4 GiB, which is all that a
    /// wasm can address.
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
    /// The program `proofbay-witness` runs the wasm. It is the file that `PROOFBAY_WITNESS` names, or else
    /// it is looked for beside the current program and then on `PATH`. It keeps the compiled wasm in
    /// `witness`, in proofbay's cache folder.
    pub fn wasm(path: &Path, limits: Limits) -> Result<Self, GeneratorError> {
        Ok(Self(Kind::Wasm(WasmGenerator::new(wasm::Launcher::find()?, path, limits)?)))
    }

    /// Uses circom's C++ program, or another with the same arguments. For each witness `argv` is run,
    /// without a shell, with two more arguments: the paths of the input and of the `.wtns` to write.
    ///
    /// Both files are in memory. The input is first rewritten with flat arrays and reduced decimal
    /// strings, so the program takes every input that a wasm takes.
    pub fn command(argv: &[String], limits: Limits) -> Result<Self, GeneratorError> {
        Ok(Self(Kind::Command(CommandGenerator::new(argv, limits)?)))
    }

    /// How many values a witness has, with the constant. A command does not tell.
    pub fn wires(&self) -> Option<usize> {
        match &self.0 {
            Kind::Wasm(wasm) => Some(wasm.wires()),
            Kind::Command(_) => None,
        }
    }

    /// Fails if no circuit could take these contents of an `input.json`.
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
