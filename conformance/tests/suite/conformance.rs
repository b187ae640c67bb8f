//! Runs the conformance program on correct libraries and on broken ones.

use std::fs;
use std::process::Command;

use proofbay_conformance::cases;
use serde_json::Value;

use crate::library_path;
pub(crate) use crate::program::run_on;

/// Runs the conformance program. Returns whether it succeeded, and all that it printed.
pub(crate) fn run(backend: &str, arguments: &str) -> (bool, String) {
    run_on(&library_path(backend), arguments, &[])
}

/// Runs the conformance program. Returns what it printed, its JSON report, and its JUnit report.
fn reports(backend: &str, arguments: &str) -> (String, Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let [json, junit] = ["report.json", "junit.xml"].map(|name| folder.path().join(name));
    let (_, output) = run(
        backend,
        &format!("--report {} --junit {} {arguments}", json.display(), junit.display()),
    );
    let report = serde_json::from_slice(&fs::read(json).expect(&output)).unwrap();
    (output, report, fs::read_to_string(junit).unwrap())
}

/// The arguments that run only these cases.
pub(crate) fn only(wanted: &[&str]) -> String {
    let others = cases::all().into_iter().filter(|case| !wanted.contains(&&*case.name));
    others.fold("--exact".into(), |arguments, case| format!("{arguments} --skip {}", case.name))
}

fn outcome<'a>(report: &'a Value, case: &str) -> &'a Value {
    &report["cases"].as_array().unwrap().iter().find(|entry| entry["name"] == case).unwrap()["outcome"]
}

/// The cases that each take seconds or more, mostly for bellperson's reference proof.
const LARGE_CASES: [&str; 8] = [
    "filecoin::porep-2k",
    "filecoin::snap-2k",
    "filecoin::winning-2k",
    "rows::16383",
    "rows::16384",
    "rows::262145",
    "rows::1048576",
    "behaviour::memory_given_back",
];

#[test]
fn the_cpu_backend_passes_all_but_the_largest_cases_of_list_1() {
    let arguments = format!("--list-version 1 --exact --skip {}", LARGE_CASES.join(" --skip "));
    let (passed, output) = run("cpu", &arguments);
    let count = cases::list(1).len() - LARGE_CASES.len();
    assert!(passed && output.contains(&format!("{count} passed; 0 failed; 0 ignored")), "{output}");
}

#[test]
fn the_cpu_backend_gives_the_same_proofs_under_derived_keys_and_another_is_not_asked_to() {
    let count = cases::derived().len() - 1;
    for (backend, counts) in [
        ("cpu", format!("{count} passed; 0 failed; 0 ignored")),
        ("faulty", format!("0 failed; {count} ignored")),
    ] {
        let (passed, output) = run(backend, "--derived --skip rows_1025");
        assert!(passed && output.contains(&counts), "{output}");
    }
}

#[test]
fn the_cpu_backend_proves_under_coset_keys_and_another_is_not_asked_to() {
    for (backend, counts) in
        [("cpu", "6 passed; 0 failed; 0 ignored"), ("faulty", "0 failed; 6 ignored")]
    {
        let (_, output) = run(backend, "coset::");
        assert!(output.contains(counts), "{output}");
    }
}

/// Uses 16 threads, because the buckets of only a few threads would fit within the 64 MiB that the case
/// allows beyond the footprint.
#[test]
fn the_cpu_backends_footprint_counts_every_threads_buckets() {
    let threads = [("RAYON_NUM_THREADS", "16")];
    let (passed, output) = run_on(&library_path("cpu"), "--exact resources::footprint", &threads);
    assert!(passed, "{output}");
}

#[test]
#[ignore = "slow: bellperson proves a PoRep and a million rows"]
fn the_cpu_backend_passes_every_case() {
    ["auto", "portable"].into_iter().for_each(passes_every_case);
}

fn passes_every_case(arithmetic: &str) {
    let (output, report, junit) =
        reports("cpu", &format!("--test-threads 2 --option arithmetic={arithmetic}"));
    let count = cases::all().len();
    // The ignored cases are those for kernels, which the CPU backend does not export.
    assert!(output.contains(&format!("{} passed; 0 failed; 11 ignored", count - 11)), "{output}");
    let phases = report["timings"]["phases"].as_array().unwrap();
    assert!(
        phases[0]["name"] == "matrices"
            && phases.last().unwrap()["samples_ms"][6].as_f64() > Some(0.0)
    );
    let library = proofbay_runtime::LibraryFile::read(&library_path("cpu")).unwrap();
    assert!(
        report["passed"] == true
            && report["library"]["sha256"] == library.sha256()
            && report["list_version"] == cases::LIST_VERSION
    );
    assert!(
        junit.contains(&format!(r#"tests="{count}""#)) && junit.contains(r#"failures="0""#),
        "{junit}"
    );
}

#[test]
fn a_list_never_changes_under_its_version() {
    for version in 1..=cases::LIST_VERSION {
        let listed: Vec<_> = cases::list(version).into_iter().map(|case| case.name).collect();
        let stored = format!("{}/cases-v{version}.txt", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(fs::read_to_string(stored).unwrap().lines().collect::<Vec<_>>(), listed);
    }
}

#[test]
fn each_kind_of_fault_is_caught_and_the_run_goes_on() {
    assert_caught(&[
        ("lie", "rows::33", "failed", "differs from bellperson's in C"),
        ("garbage", "rows::33", "failed", "differs from bellperson's in B"),
        ("minus_one", "witness::window_edges", "failed", "differs"),
        ("doubling", "points::repeated_dense", "failed", "differs"),
        ("batch_order", "batch::distinct_witnesses", "failed", "differs"),
        ("panic", "rows::33", "failed", "the backend panicked"),
        ("unsupported", "rows::33", "unsupported", "on purpose"),
        ("unsupported", "capability::timings", "failed", "on purpose"),
        ("abort", "rows::33", "crashed", "SIGABRT"),
        ("segfault", "rows::33", "crashed", "SIGSEGV"),
        ("no_cancel", "capability::cancel", "failed", "although it was cancelled"),
        ("no_overtaking", "capability::urgent_call", "failed", "ended after the long one"),
        ("no_timings", "capability::timings", "failed", "no phase"),
        ("late_timings", "capability::timings", "failed", "at the call's end"),
        ("one_key", "behaviour::two_keys", "failed", "loaded first"),
        ("no_reload", "behaviour::drop_and_reload", "failed", "at load 2"),
        ("wrong_class", "behaviour::error_classes", "failed", "must be bad input"),
        ("any_option", "behaviour::unknown_options", "failed", "took the value"),
        ("wrong_switch", "behaviour::every_switch", "failed", "with careful=off"),
        ("print", "behaviour::nothing_printed", "failed", "a line through C's stdout"),
    ]);
}

#[test]
#[ignore = "slow: each takes many proofs, or a time limit"]
fn hangs_and_leaks_are_caught() {
    assert_caught(&[
        ("hang", "rows::33", "timed_out", "had not ended"),
        ("leak", "behaviour::memory_given_back", "failed", "by its own count"),
        ("leak_host", "behaviour::memory_given_back", "failed", "of the host's memory"),
    ]);
}

/// Each entry is (fault, case, outcome, words). With the fault on, the case must end with that outcome,
/// and the output must contain those words.
fn assert_caught(faults: &[(&str, &str, &str, &str)]) {
    for &(fault, case, expected, words) in faults {
        let timeout = if fault == "hang" { "5s" } else { "20m" };
        let arguments = format!(
            "--option fault={fault} --seed 7 --timeout {timeout} {}",
            only(&[case, "extension::fixed_base"])
        );
        let (output, report, junit) = reports("faulty", &arguments);
        assert!(outcome(&report, case) == expected && output.contains(words), "{fault}: {output}");
        assert!(
            output.contains("1 failed; 1 ignored")
                && outcome(&report, "extension::fixed_base") == "unsupported"
        );
        assert!(report["passed"] == false && report["options"]["fault"] == fault);
        assert!(junit.contains(if expected == "failed" || expected == "unsupported" {
            "<failure"
        } else {
            "<error"
        }));
    }
}

#[test]
fn a_failure_prints_the_command_that_repeats_it() {
    let (passed, output) = run("faulty", "--option fault=lie --seed 9 circuit::random");
    let command = output.split("Repeat it with: ").nth(1).unwrap().lines().next().unwrap();
    let again = Command::new("sh").args(["-c", command]).output().unwrap();
    let reason = |output: &str| {
        output.lines().find(|line| line.starts_with("failed: Spec")).map(String::from)
    };
    assert!(!passed && reason(&output).is_some(), "{output}");
    assert_eq!(reason(&String::from_utf8_lossy(&again.stdout)), reason(&output));
}

#[test]
fn the_inputs_of_a_call_that_crashes_are_saved() {
    let folder = tempfile::tempdir().unwrap();
    let arguments =
        format!("--option fault=abort --save-inputs {} rows::33", folder.path().display());
    let (_, output) = run("faulty", &arguments);
    let size = |name| fs::metadata(folder.path().join(name)).expect(&output).len();
    assert_eq!([size("points.h.bin"), size("points.beta.bin")], [63 * 96, 192]);
    assert!(size("witness0.values.bin") > 0 && output.contains("SIGABRT"), "{output}");
    let (passed, output) = run("faulty", &arguments.replace("rows::33", "rows::"));
    assert!(!passed && output.contains("is for one case"), "{output}");
}

#[test]
fn a_report_of_some_cases_is_no_pass() {
    let (output, report, _) = reports("cpu", "--exact rows::1");
    assert!(
        report["passed"] == false
            && outcome(&report, "rows::2") == "not_run"
            && output.contains("does not count")
    );
    let (passed, output) = run("faulty", "--option fault=no_kernel");
    assert!(!passed && output.contains("cannot be tested") && output.contains("sm_61"), "{output}");
}
