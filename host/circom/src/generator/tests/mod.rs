//! These tests need `circom2`, `snarkjs` and `proofbay-witness`. `scripts/install-test-tools` and
//! `scripts/build-witness` provide them.

mod command;
mod input;
mod processes;
mod wasm;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::program::find_on_path;
use super::wasm::{Launcher, WasmGenerator};
use super::{Generator, GeneratorError, Kind, Limits};

/// The value of `secret` at which `features.circom` fails its assertion.
const UNLUCKY: &str = "1313131313";

/// Returns `found`, and reports the test as skipped if the program `name` is missing. With
/// `PROOFBAY_REQUIRE_TOOLS`, which `.ci/run` sets, a missing program fails the test instead.
fn require(name: &str, found: Option<PathBuf>) -> Option<PathBuf> {
    if found.is_none() {
        assert!(env::var_os("PROOFBAY_REQUIRE_TOOLS").is_none(), "{name} is not installed");
        // Bypasses libtest's output capture, so that a skip is not mistaken for a pass.
        let _ =
            std::io::stderr().write_all(format!("skipped: {name} is not installed\n").as_bytes());
    }
    found
}

fn run_tool(name: &str, folder: &Path, arguments: &[&str]) -> Option<()> {
    let mut command = Command::new(require(name, find_on_path(name))?);
    let output = command.args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Some(())
}

/// Finds `proofbay-witness` in the usual places, or else where `scripts/build-witness` puts it. The cache
/// folder is kept between runs, so that the tests seldom have to compile a wasm.
fn launcher() -> Option<Launcher> {
    let tests = env::current_exe().unwrap();
    let built = Some(tests.with_file_name("../proofbay-witness")).filter(|path| path.is_file());
    let found = Launcher::find().map(|launcher| launcher.program).ok().or(built);
    let cache_folder = Some(tests.with_file_name("compiled-wasm"));
    Some(Launcher { program: require("proofbay-witness", found)?, cache_folder })
}

/// A temporary folder with what circom writes for `c.circom`.
struct Compiled(TempDir);

impl Compiled {
    fn new(source: &str, prime: &str) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("c.circom"), source).unwrap();
        run_tool(
            "circom2",
            folder.path(),
            &["c.circom", "--wasm", "--c", "--sym", "--prime", prime],
        )?;
        Some(Self(folder))
    }

    /// A fresh copy of the files that circom writes for `features.circom`. All tests share one run of circom.
    fn features() -> Option<Self> {
        const FILES: [&str; 3] = ["c_js/c.wasm", "c_cpp/c.dat", "c.sym"];
        static CONTENTS: OnceLock<Option<[Vec<u8>; 3]>> = OnceLock::new();
        require("circom2", find_on_path("circom2"))?;
        let contents = CONTENTS.get_or_init(|| {
            let compiled = Self::new(include_str!("features.circom"), "bls12381")?;
            Some(FILES.map(|name| fs::read(compiled.path(name)).unwrap()))
        });
        let copy = Self(TempDir::new().unwrap());
        for (name, bytes) in FILES.iter().zip(contents.as_ref()?) {
            fs::create_dir_all(copy.path(name).parent().unwrap()).unwrap();
            fs::write(copy.path(name), bytes).unwrap();
        }
        Some(copy)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self, launcher: Launcher, limits: Limits) -> Result<Generator, GeneratorError> {
        Ok(Generator(Kind::Wasm(WasmGenerator::new(launcher, &self.path("c_js/c.wasm"), limits)?)))
    }

    fn witness_of_snarkjs(&self, input: &str) -> Option<Vec<u8>> {
        fs::write(self.path("input.json"), input).unwrap();
        let arguments = ["wtns", "calculate", "c_js/c.wasm", "input.json", "judge.wtns"];
        run_tool("snarkjs", self.0.path(), &arguments)?;
        Some(fs::read(self.path("judge.wtns")).unwrap())
    }
}

fn features(limits: Limits) -> Option<(Compiled, Generator)> {
    // The tests load one at a time, so that the first compiles the wasm and the others find it in the cache.
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let (compiled, launcher) = (Compiled::features()?, launcher()?);
    let _turn = ONE_AT_A_TIME.lock();
    let generator = compiled.load(launcher, limits).unwrap();
    Some((compiled, generator))
}

/// A good input for `features.circom`, with the members of `changes` replaced, or removed if null.
fn input_with(changes: Value) -> Vec<u8> {
    let mut input = json!({
        "secret": "7070707", "matrixOfValues": [[1, 2, 3], [4, 5, 6]], "points": [7, 8, 9, 10, 11, 12],
        "loop": 0, "depth": 0, "divisor": 7,
    });
    let members = input.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    input.to_string().into()
}

/// Runs the good input with these `changes`, asserts that the error blames the input, and returns its
/// message.
fn input_fault(generator: &Generator, changes: Value) -> String {
    let error = generator.generate(&input_with(changes)).unwrap_err();
    assert!(error.is_input_fault(), "{error}");
    error.to_string()
}
