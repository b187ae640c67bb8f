//! Runs the conformance program. The tests of `large.rs` use this file too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The flags for a large case, which can take hours on a machine with few cores.
pub(crate) const LARGE: &str = "--large --timeout 6h";

/// The bugs that have no trigger, and so act in every case.
pub(crate) const ALWAYS_AT_WORK: [&str; 7] = [
    "behaviour::description",
    "buffers::read_only",
    "capability::memory_during_proof",
    "resources::descriptors_over_proofs",
    "resources::memory_over_proofs",
    "resources::over_openings",
    "resources::threads_over_proofs",
];

/// A shared library that cargo has built as a dependency of these tests.
pub(crate) fn library_path(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(format!("libproofbay_{name}.so"))
}

/// Runs the conformance program on a library, with these environment variables set. Returns whether it
/// succeeded, and all that it printed.
pub(crate) fn run_on(
    library: &Path,
    arguments: &str,
    variables: &[(&str, &str)],
) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_proofbay-conformance"));
    let output = command
        .arg("--backend")
        .arg(library)
        .envs(variables.iter().copied())
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

fn failures(arguments: &str, variable: (&str, &str)) -> BTreeSet<String> {
    let (_, output) = run_on(&library_path("planted"), arguments, &[variable]);
    assert!(output.contains("test result"), "{output}");
    output
        .lines()
        .filter_map(|line| Some(line.strip_prefix("---- ")?.split(' ').next()?.into()))
        .collect()
}

/// Runs the planted backend in a survey (`PLANTED_SURVEY`). Returns the names of the cases that failed,
/// and a `BUG CASE` string for each bug that a case triggered.
pub(crate) fn survey(arguments: &str) -> [BTreeSet<String>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let failed = failures(arguments, ("PLANTED_SURVEY", folder.path().to_str().unwrap()));
    let notes = folder.path().read_dir().unwrap();
    [failed, notes.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()]
}

pub(crate) fn assert_caught(bug: &str) {
    let flags = if bug.starts_with("large::") { LARGE } else { "" };
    // The leak bugs differ only in what they leak. So all leak cases run, and only the bug's own case may
    // fail.
    let is_leak = bug.starts_with("resources::") && ALWAYS_AT_WORK.contains(&bug);
    let arguments = if is_leak { "over_".into() } else { format!("{flags} --exact {bug}") };
    assert_eq!(failures(&arguments, ("PLANTED_BUG", bug)), [bug.into()].into());
}
