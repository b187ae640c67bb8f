//! Changing the backend and the config under load.

use std::fs;

use rustix::process::Signal;

use super::harness::*;

const SWAP: &str = "backend swap --addr unix://run/socket";

#[test]
fn a_swap_loses_no_job_and_reads_no_key_again() {
    let daemon = Daemon::start("");
    daemon.install("new", "cpu");
    let jobs = [daemon.submit_held(), daemon.submit(daemon.normal_request(1))];
    let old = daemon.worker();
    // The old backend's call never returns, so the new backend repeats it.
    assert!(daemon.succeeds(&format!("{SWAP} new --canary 0")).contains("The backend is now cpu"));
    assert!(!is_alive(old));
    jobs.iter().for_each(|job| daemon.assert_valid("wpost-2k-1", &daemon.result(job)));

    // A restarted worker loads the library that was swapped in, even if that library's file has changed
    // since.
    fs::write(daemon.path("backends/libproofbay_new.so"), "overwritten in place").unwrap();
    kill(daemon.worker(), Signal::KILL);
    daemon.assert_proves();
    assert_eq!(daemon.log().matches("read the wpost-2k key").count(), 1);
    assert_eq!((daemon.calls("prove").len(), daemon.status().total_proofs_failed), (1, 0));
}

#[test]
fn the_old_backend_serves_on_if_the_new_one_fails() {
    let daemon = Daemon::start("");
    daemon.install("bad", "faulty");
    fs::write(daemon.path("backends/libproofbay_text.so"), "no library").unwrap();
    let job = daemon.submit_held();
    let worker = daemon.worker();
    for (arguments, cause) in [
        ("bad --option fault=always_lie", "known-answer proof is wrong"),
        ("bad --option fault=abort", "SIGABRT"),
        ("bad --option flavour=mint", "no option"),
        ("libproofbay_text.so", "not a whole shared library"),
        ("absent", "no backend named"),
    ] {
        daemon.fails(&format!("{SWAP} {arguments}"), cause);
    }
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
    assert_eq!((daemon.worker(), daemon.calls("prove").len()), (worker, 1));

    // A new backend with the same name as the running one inherits its options.
    assert!(
        daemon.succeeds(&format!("{SWAP} backends/libproofbay_bad.so")).contains("script=script")
    );
    let list = daemon.succeeds("backend list");
    assert!(
        list.contains("device 0: Pretended, 8.0 GiB, FAULTY-0") && list.contains("cannot be used"),
        "{list}"
    );
}

#[test]
fn a_backend_that_fails_only_under_a_real_key_is_refused_and_costs_no_job() {
    let daemon = Daemon::start("srs.preload = ['wpost-2k']");
    daemon.install("bad", "faulty");
    daemon.wait_until_ready();
    for (fault, cause) in [
        ("huge_keys", "this key needs 16.0 GiB"),
        ("abort_on_load", "SIGABRT"),
        ("lie", "does not verify"),
    ] {
        let script = Sandbox::with_keys("");
        script.inject(fault, "");
        let job = daemon.submit_held();
        daemon.clear("hold");
        daemon.fails(
            &format!("{SWAP} bad --option script={}", script.path("script").display()),
            cause,
        );
        daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
        daemon.wait_until_ready();
        assert_eq!(daemon.state()["backend"]["options"][0]["value"], "script");
    }
}

#[test]
fn a_rollback_ends_a_swap_whose_trial_hangs() {
    let daemon = Daemon::start("");
    daemon.install("new", "faulty");
    daemon.inject("hang", "1");
    let mut swap = daemon
        .command(PROOFBAY, &format!("{SWAP} new --option script=script --option colour=blue"));
    let mut swap = swap.stderr(std::process::Stdio::null()).spawn().unwrap();
    daemon.wait_until("the trial", || !daemon.path("script/hang").exists());
    assert!(!daemon.succeeds(&format!("backend rollback {ADDR}")).contains("blue"));
    assert!(!swap.wait().unwrap().success());
    daemon.assert_proves();
}

#[test]
fn a_swap_is_taken_only_on_the_unix_socket_and_from_the_backend_path() {
    let daemon = Daemon::start("");
    daemon.install("new", "cpu");
    fs::copy(library("cpu"), daemon.path("outside.so")).unwrap();
    std::os::unix::fs::symlink(
        daemon.path("outside.so"),
        daemon.path("backends/libproofbay_link.so"),
    )
    .unwrap();
    daemon.fails(
        &format!("backend swap new --addr {}", daemon.tcp()),
        "only on a Unix socket; give --addr unix://",
    );
    for outside in ["outside.so", "backends/../outside.so", "link"] {
        daemon.fails(&format!("{SWAP} {outside}"), "not a file in the backend path");
    }
    assert_eq!(daemon.state()["backend"]["name"], "faulty");
}

#[test]
fn sighup_takes_all_of_a_config_or_none() {
    let daemon = Daemon::start("");
    let reload = |config: &str, logged: &str| {
        daemon.configure(config);
        daemon.signal(Signal::HUP);
        daemon.wait_for_log(logged);
        let state = daemon.state();
        (
            state["backend"]["name"].as_str().unwrap().to_owned(),
            state["memory"]["budget_bytes"] == 1 << 30,
        )
    };
    let unchanged = ("faulty".into(), false);
    assert_eq!(
        reload("memory.total_budget = '1GiB'\nmemory.margin = 1", "there is no key"),
        unchanged
    );
    assert_eq!(
        reload(
            "memory.total_budget = '1GiB'\nbackend.options = { fault = 'always_lie' }",
            "known-answer"
        ),
        unchanged
    );
    let good = "memory.total_budget = '1GiB'\nbackend.path = 'cpu'\nbackend.options = {}\nsrs.preload = ['wpost-2k']";
    assert_eq!(reload(good, "reloaded the config"), ("cpu".into(), true));
    daemon.assert_proves();
}

#[test]
fn with_require_report_only_a_library_whose_report_passes_is_taken() {
    let daemon = Daemon::start(
        "backend.require_report = true\nbackend.path = 'built-in'\nbackend.options = {}",
    );
    daemon.install("new", "cpu");
    let facts: serde_json::Value =
        serde_json::from_str(&daemon.succeeds("backend show new --json")).unwrap();
    let report = |sha256: &str, outcome: &str| {
        let report = serde_json::json!({
            "format": 1, "list_version": 1, "library": {"sha256": sha256}, "passed": outcome == "passed",
            "cases": [{"name": "rows::1", "outcome": outcome, "optional": false}],
        });
        fs::write(daemon.path("backends/report.json"), report.to_string()).unwrap();
    };
    let sha256 = facts["sha256"].as_str().unwrap();
    report("of another build", "passed");
    daemon.fails(&format!("{SWAP} new"), "no report in");
    for outcome in ["crashed", "unsupported", "not_run"] {
        report(sha256, outcome);
        daemon.fails(&format!("{SWAP} new"), &format!("\"rows::1\" has the outcome \"{outcome}\""));
    }
    report(sha256, "passed");
    daemon.succeeds(&format!("{SWAP} new"));
}

#[test]
fn a_card_that_the_old_backend_has_filled_is_emptied_for_the_new() {
    let daemon = Daemon::start("");
    daemon.install("new", "faulty");
    daemon.assert_proves();
    daemon.inject("full_card", "");
    daemon.fails(&format!("{SWAP} new"), "no room for a context");
    daemon.assert_proves();
    daemon.inject("full_card", "1");
    daemon.succeeds(&format!("{SWAP} new"));
    assert_eq!(daemon.calls("drop").len(), 2);
    daemon.assert_proves();
}
