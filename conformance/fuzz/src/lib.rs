//! Fuzz targets for proofbay's parsers. `scripts/fuzz` builds and runs them.
//!
//! Each target is a module with two functions. `seeds` makes valid inputs with proofbay's own
//! generators. `run` gives one input to the parser, and then uses the result as the host would. The
//! parser may refuse the input with an error. A panic is a finding.

pub mod circom;
pub mod circuit_cache;
pub mod keys;
pub mod prepared_keys;
pub mod requests;
mod small;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use proofbay_groth16::layout::{Lengths, lay_out};

/// Whether a parser has accepted an input, or why it has not.
pub type Outcome = Result<(), Box<dyn Error>>;

/// Keeps all work on the fuzzer's thread, so that an input always has the same coverage. If
/// `PROOFBAY_FUZZ_SEEDS` names a folder, this also writes a target's seeds there.
///
/// Panics if the target refuses a seed, because the fuzzer would then never get far into the parser.
pub fn start(seeds: fn() -> Vec<Vec<u8>>, run: fn(&[u8]) -> Outcome) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread();
    pool.build_global().expect("nothing has used rayon yet");
    let Some(folder) = env::var_os("PROOFBAY_FUZZ_SEEDS").map(PathBuf::from) else { return };
    for (number, seed) in seeds().into_iter().enumerate() {
        run(&seed).unwrap_or_else(|error| panic!("seed {number} is refused: {error}"));
        fs::write(folder.join(format!("seed-{number}")), seed).expect("the seeds can be written");
    }
}

/// A path for this process in the temporary folder. `scripts/fuzz` deletes that folder afterwards.
fn scratch_path(name: &str) -> PathBuf {
    env::temp_dir().join(format!("proofbay-fuzz-{}.{name}", std::process::id()))
}

fn scratch_file(name: &str, contents: &[u8]) -> PathBuf {
    let path = scratch_path(name);
    fs::write(&path, contents).expect("the temporary folder can be written");
    path
}

/// Truncates or pads the bytes of a `SharedBuffer` to the size that its section lengths add up to, unless
/// that size is over 64 KiB. Without this, the parser would refuse nearly every mutated length at its
/// first check.
fn resize_to_sections(buffer: &mut Vec<u8>) {
    let lengths = buffer.get(..size_of::<Lengths>()).map(bytemuck::pod_read_unaligned);
    if let Some(Ok([.., last])) = lengths.map(lay_out)
        && last.end <= 1 << 16
    {
        buffer.resize(last.end, 0);
    }
}
