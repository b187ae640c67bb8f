//! Each case that list 2 adds has a planted bug, which no other case catches.

use std::collections::BTreeSet;

use proofbay_conformance::cases;

use crate::conformance::run_on;
use crate::library_path;

/// The flags for a large case, which can take a few cores hours.
pub(crate) const LARGE: &str = "--large --timeout 6h";

/// These bugs are at work in every case, and have no trigger.
const ALWAYS_AT_WORK: [&str; 7] = [
    "behaviour::description",
    "buffers::read_only",
    "capability::memory_during_proof",
    "resources::descriptors_over_proofs",
    "resources::memory_over_proofs",
    "resources::over_openings",
    "resources::threads_over_proofs",
];

/// Those for kernels have their bugs in C.
fn new_cases() -> Vec<String> {
    let new = cases::list(2).into_iter().skip(cases::list(1).len()).map(|case| case.name);
    new.filter(|name| !name.starts_with("kernel::")).collect()
}

fn failures(arguments: &str, variable: (&str, &str)) -> BTreeSet<String> {
    let (_, output) = run_on(&library_path("planted"), arguments, &[variable]);
    assert!(output.contains("test result"), "{output}");
    output
        .lines()
        .filter_map(|line| Some(line.strip_prefix("---- ")?.split(' ').next()?.into()))
        .collect()
}

/// The cases that fail, and for each bug that would have struck, `BUG CASE`.
pub(crate) fn survey(arguments: &str) -> [BTreeSet<String>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let failed = failures(arguments, ("PLANTED_SURVEY", folder.path().to_str().unwrap()));
    let notes = folder.path().read_dir().unwrap();
    [failed, notes.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()]
}

pub(crate) fn assert_caught(bug: &str) {
    let flags = if bug.starts_with("large::") { LARGE } else { "" };
    // The leaks differ only in what they leak, so each must pass the others' cases.
    let is_leak = bug.starts_with("resources::") && ALWAYS_AT_WORK.contains(&bug);
    let arguments = if is_leak { "over_".into() } else { format!("{flags} --exact {bug}") };
    assert_eq!(failures(&arguments, ("PLANTED_BUG", bug)), [bug.into()].into());
}

#[test]
fn quick_cases_catch_their_bugs() {
    let bugs = [
        "stress::any_thread",
        "keys::same_shape",
        "loading::cache",
        "buffers::read_only",
        "options::pairs",
    ];
    bugs.into_iter().for_each(assert_caught);
}

#[test]
#[ignore = "slow: thousands of proofs"]
fn every_new_case_catches_its_bug() {
    new_cases().iter().for_each(|bug| assert_caught(bug));
    assert_caught("large::rows::2097153");
}

#[test]
#[ignore = "slow: the whole list"]
fn no_other_case_catches_a_bug() {
    let [failed, notes] = survey("--test-threads 2");
    assert_eq!(failed, ALWAYS_AT_WORK.map(String::from).into());
    let triggered = new_cases().into_iter().filter(|case| !failed.contains(case));
    assert_eq!(notes, triggered.map(|case| format!("{case} {case}")).collect());
}
