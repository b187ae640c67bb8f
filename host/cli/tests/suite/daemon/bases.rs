//! A library that replaces one kernel of its base. The faulty backend stands in for the base `cuda`.

use std::fs;

use serde_json::{Value, json};

use super::harness::*;
use super::vendors::c_library;

const CONFIG: &str = "backend.path = 'built-in'\nbackend.options = {}";
const BASE: &str = "backends/libproofbay_cuda.so";

/// Installs a variant of the library as the backend `name`, and returns the command that swaps it in.
fn install(daemon: &Daemon, name: &str, variant: &str) -> String {
    let path = daemon.path(format!("backends/libproofbay_{name}.so"));
    fs::copy(c_library(&format!("on_base_{variant}")), path).unwrap();
    format!("backend swap {name} {ADDR} --option script=script")
}

/// Makes the installed base another build, which works as before.
fn rebuild_base(daemon: &Daemon) {
    let bytes = fs::read(daemon.path(BASE)).unwrap();
    fs::write(daemon.path(BASE), [bytes, vec![0]].concat()).unwrap();
}

fn facts(daemon: &Daemon, name: &str) -> Value {
    serde_json::from_str(&daemon.succeeds(&format!("backend show {name} --json"))).unwrap()
}

#[test]
fn a_base_that_is_missing_or_unfit_is_named_and_so_is_a_wrong_kernel() {
    let daemon = Daemon::start(CONFIG);
    // A real `cuda` may lie beside the program, so the missing base needs a name of its own.
    let swap = install(&daemon, "new", "sound");
    let mut library = fs::read(daemon.path("backends/libproofbay_new.so")).unwrap();
    let name = library.windows(5).position(|bytes| bytes == b"cuda\0").unwrap();
    library[name..][..4].copy_from_slice(b"gone");
    fs::write(daemon.path("backends/libproofbay_new.so"), library).unwrap();
    daemon.fails(&swap, "one kernel of the backend \"gone\", which must be installed too");

    daemon.install("cuda", "cpu");
    daemon.fails(&install(&daemon, "new", "sound"), "libproofbay_cuda.so\" cannot be a base");
    daemon.install("cuda", "faulty");
    for (variant, cause) in [
        ("no_msm", "must both replace an MSM and export `proofbay_base`"),
        ("shared_option", "the option \"colour\", which its base has too"),
        ("wrong", "known"),
        ("wrong_unless_critical", "known"),
    ] {
        daemon.fails(&install(&daemon, "new", variant), cause);
    }
    daemon.assert_proves();
}

#[test]
fn a_build_keeps_its_own_base_through_a_rollback_and_a_restart() {
    let mut daemon = Daemon::start(CONFIG);
    daemon.install("cuda", "faulty");
    let swap = install(&daemon, "new", "sound");
    let first_base = facts(&daemon, "cuda")["sha256"].clone();
    daemon.succeeds(&format!("{swap} --canary 0"));
    daemon.assert_proves();
    let backend = |daemon: &Daemon| daemon.state()["backend"].clone();
    assert!(backend(&daemon)["name"] == "on_base" && backend(&daemon)["base_sha256"] == first_base);
    assert_eq!(backend(&daemon)["sha256"], facts(&daemon, "new")["sha256"]);

    // The same library on another base is another build, and so a canary.
    rebuild_base(&daemon);
    daemon.succeeds(&swap);
    assert!(backend(&daemon)["canary"] != 0 && backend(&daemon)["base_sha256"] != first_base);
    daemon.succeeds(&format!("backend rollback {ADDR}"));
    assert_eq!(backend(&daemon)["base_sha256"], first_base);

    // The rejected base is still the installed one.
    daemon.stop_and_restart();
    daemon.assert_proves();
    assert!(backend(&daemon)["name"] == "on_base" && backend(&daemon)["base_sha256"] == first_base);
}

#[test]
fn another_base_than_the_reports_needs_a_report_of_its_own() {
    let daemon = Daemon::start(&format!("{CONFIG}\nbackend.require_report = true"));
    daemon.install("cuda", "faulty");
    let swap = install(&daemon, "new", "sound");
    let write_report = |name: &str| {
        let facts = facts(&daemon, name);
        let report = json!({
            "format": 1, "list_version": 4, "passed": true,
            "library": {"sha256": facts["sha256"]}, "base": facts["base"],
            "cases": [{"name": "rows::1", "outcome": "passed", "optional": false}],
        });
        fs::write(daemon.path(format!("backends/{name}.json")), report.to_string()).unwrap();
    };
    write_report("new");
    daemon.succeeds(&swap);
    assert!(!daemon.log().contains("the base with the SHA-256"));

    rebuild_base(&daemon);
    daemon.fails(&swap, "which has no passing report of its own; install the base that was tested");
    write_report("cuda");
    daemon.succeeds(&swap);
    daemon.wait_for_log("is for the base with the SHA-256");
}

#[test]
fn the_bases_options_last_through_a_swap_to_a_library_on_it_and_back() {
    let daemon = Daemon::start(CONFIG);
    daemon.install("cuda", "faulty");
    install(&daemon, "new", "sound");
    daemon.succeeds(&format!("backend swap cuda {ADDR} --option script=script"));
    for name in ["new", "cuda"] {
        daemon.succeeds(&format!("backend swap {name} {ADDR}"));
        assert_eq!(daemon.state()["backend"]["options"][0]["value"], "script", "{name}");
    }
}
