//! An output file overwrites an existing file only if that file is of the same kind.

use std::fs;
use std::process::Command;

use minisign::{KeyAlgorithm, KeyPair};
use tempfile::TempDir;

use crate::library_path;

/// A working folder for both programs, with the libraries `cpu` and `faulty`.
pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for library in ["cpu", "faulty"].map(library_path) {
            let link = folder.path().join(library.file_name().unwrap());
            std::os::unix::fs::symlink(library, link).unwrap();
        }
        Self(folder)
    }

    /// Runs `conformance ARGUMENTS` or `bench ARGUMENTS`. If the program fails, the error holds all that
    /// it printed.
    pub(crate) fn run(&self, line: &str) -> Result<(), String> {
        let mut words = line.split(' ');
        let mut command = Command::new(match words.next() {
            Some("bench") => env!("CARGO_BIN_EXE_proofbay-bench"),
            _ => env!("CARGO_BIN_EXE_proofbay-conformance"),
        });
        let here = ["PROOFBAY_BACKEND_PATH", "PROOFBAY_TUNING", "PROOFBAY_CACHE"]
            .map(|name| (name, self.0.path()));
        let output = command.args(words).current_dir(&self.0).envs(here).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        if output.status.success() { Ok(()) } else { Err(text) }
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, line: &str, cause: &str) {
        let text = self.run(line).expect_err(line);
        assert!(text.contains(cause), "{line}: {text}");
    }

    #[track_caller]
    fn assert_kept(&self, line: &str, name: &str) {
        let contents = || fs::read(self.0.path().join(name)).unwrap();
        let before = contents();
        self.assert_refused(line, "so it is kept");
        assert!(contents() == before, "{line}");
    }
}

#[test]
fn each_output_of_conformance_replaces_only_its_own_kind() {
    let folder = Folder::new();
    let key = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519).unwrap().sk;
    fs::write(folder.0.path().join("key.minisig"), key.to_box(None).unwrap().into_string())
        .unwrap();
    let run = "conformance --backend cpu --exact rows::1";
    let own = [("--report", "report"), ("--junit", "junit"), ("--logfile", "log")];
    for _ in 0..2 {
        let flags = "--report report --junit junit --logfile log --sign key.minisig";
        folder.run(&format!("{run} {flags}")).unwrap();
    }
    for (flag, own_name) in own {
        for name in
            ["report", "junit", "log", "key.minisig"].into_iter().filter(|&name| name != own_name)
        {
            folder.assert_kept(&format!("{run} {flag} {name}"), name);
        }
    }
    folder.assert_kept(&format!("{run} --report key --sign key.minisig"), "key.minisig");
}

#[test]
fn each_output_of_bench_replaces_only_its_own_kind() {
    let folder = Folder::new();
    for _ in 0..2 {
        folder.run("bench run --warmup 0 --repeats 1 --out run.json --html page").unwrap();
        folder.run("bench compare run.json run.json --out both.json --html page").unwrap();
    }
    for (line, name) in [
        ("run --out", "page"),
        ("run --out", "both.json"),
        ("run --html", "run.json"),
        ("compare run.json run.json --out", "run.json"),
        ("ablate --out", "run.json"),
        ("tune wpost-2k --out", "run.json"),
    ] {
        folder.assert_kept(&format!("bench {line} {name}"), name);
    }
    let tuning = "faulty-pretended.json";
    fs::rename(folder.0.path().join("run.json"), folder.0.path().join(tuning)).unwrap();
    folder.assert_kept("bench tune wpost-2k --backend faulty", tuning);
}
