//! Swaps are safe to try: a swap survives a restart and can be undone, and a failing canary is rolled back
//! automatically.

use std::fs;

use super::harness::*;

const LIBRARY: &str = "backends/libproofbay_mine.so";

/// A daemon whose config names a copy of the faulty backend.
pub(super) fn start(more: &str) -> Daemon {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.install("mine", "faulty");
    sandbox.serve(Setup { config: &format!("backend.path = 'mine'\n{more}"), env: &[] })
}

pub(super) fn backend(daemon: &Daemon, field: &str) -> String {
    daemon.state()["backend"][field].as_str().unwrap().into()
}

/// Simulates a new build of the library by appending a byte to its file, and returns the new file's SHA-256.
pub(super) fn rebuild(daemon: &Daemon) -> String {
    let mut bytes = fs::read(daemon.path(LIBRARY)).unwrap();
    bytes.push(0);
    fs::write(daemon.path(LIBRARY), bytes).unwrap();
    let shown: serde_json::Value =
        serde_json::from_str(&daemon.succeeds("backend show mine --json")).unwrap();
    shown["sha256"].as_str().unwrap().into()
}

#[test]
fn a_swap_and_its_rollback_both_last_over_a_restart() {
    let mut daemon = start(STATE_DIR);
    let first = backend(&daemon, "sha256");
    daemon.fails(&format!("backend rollback {ADDR}"), "no good backend has served before");
    daemon.install("other", "cpu");
    assert!(!daemon.succeeds(&format!("backend swap other {ADDR}")).contains("until a restart"));
    fs::remove_file(daemon.path(format!("state/backends/{}.so", backend(&daemon, "sha256"))))
        .unwrap();
    daemon.stop_and_restart();
    assert_eq!(backend(&daemon, "name"), "cpu", "the swapped file stands in for its lost copy");

    // The previous backend's file now holds another build. The rollback still works, from the daemon's own
    // copy.
    let second = rebuild(&daemon);
    daemon.fails(&format!("backend rollback --addr {}", daemon.tcp()), "only on a Unix socket");
    assert!(daemon.succeeds(&format!("backend rollback {ADDR}")).contains("script=script"));
    assert_eq!(backend(&daemon, "sha256"), first);

    // After this rollback the file still holds the rejected build, and a restart must not load that build.
    daemon.succeeds(&format!("backend swap mine {ADDR}"));
    assert_eq!(backend(&daemon, "sha256"), second);
    daemon.succeeds(&format!("backend rollback {ADDR}"));
    daemon.stop_and_restart();
    assert_eq!(backend(&daemon, "sha256"), first);
    assert!(daemon.succeeds("doctor -c config.toml").contains("is checked in its place"));
    let third = rebuild(&daemon);
    daemon.stop_and_restart();
    daemon.wait_for_log("the backend is faulty");
    assert_eq!(backend(&daemon, "sha256"), third);
    assert_eq!(daemon.path("state/backends").read_dir().unwrap().count(), 2);

    daemon.succeeds(&format!("backend swap other {ADDR}"));
    daemon.configure(&format!("backend.path = 'mine'\nbackend.watchdog = 99\n{STATE_DIR}"));
    daemon.stop_and_restart();
    assert_eq!(backend(&daemon, "name"), "faulty", "a change to [backend] ends the swap");
}

#[test]
fn a_library_that_is_broken_at_a_restart_is_told_loudly_and_the_last_good_copy_serves() {
    let mut daemon = start(&format!("{STATE_DIR}\nlogging.level = 'error'"));
    let good = backend(&daemon, "sha256");
    fs::write(daemon.path(LIBRARY), "broken").unwrap();
    for _ in 0..2 {
        daemon.stop_and_restart();
        assert!(
            daemon.wait_for_log("THE BACKEND CANNOT START").contains("not a whole shared library")
        );
        assert_eq!(
            (backend(&daemon, "sha256"), daemon.metric("proofbay_backend_fallback")),
            (good.clone(), 1.0)
        );
    }
    assert!(text(&daemon.run(&format!("status {ADDR}")).stdout).contains("THE LAST GOOD COPY"));
    daemon.assert_proves();
    daemon.install("mine", "faulty");
    daemon.succeeds(&format!("backend swap mine {ADDR}"));
    assert_eq!(daemon.metric("proofbay_backend_fallback"), 0.0);
}

#[test]
fn a_canary_that_is_wrong_or_slow_is_rolled_back_and_no_job_is_lost() {
    let daemon = start("daemon.state_dir = ''");
    let first = backend(&daemon, "sha256");
    let second = rebuild(&daemon);
    let rollbacks = || daemon.metric(r#"proofbay_swaps_total{outcome="rolled_back"}"#);

    assert!(
        daemon.succeeds(&format!("backend swap mine --canary 9 {ADDR}")).contains("a canary for 9")
    );
    daemon.inject("lie", "1");
    (0..3).for_each(|_| drop(daemon.assert_proves()));
    assert!(
        daemon.wait_for_log("rolled back to the last good backend").contains("does not verify")
    );
    daemon.wait_until("the rollback", || rollbacks() == 1.0);
    assert_eq!(backend(&daemon, "sha256"), first);

    daemon.succeeds(&format!(
        "backend swap mine --canary 1 --option script=script --option fault=slow_switch {ADDR}"
    ));
    daemon.assert_proves();
    assert!(daemon.wait_for_log("partitions were over").contains("slower"));
    daemon.wait_until("the rollback", || rollbacks() == 2.0);

    daemon.succeeds(&format!("backend swap mine --canary 2 {ADDR}"));
    (0..2).for_each(|_| drop(daemon.assert_proves()));
    daemon.wait_for_log("the canary has passed");
    assert_eq!((backend(&daemon, "sha256"), daemon.status().total_proofs_failed), (second, 0));
    assert!(daemon.succeeds(&format!("backend rollback {ADDR}")).contains("until a restart"));
    assert_eq!(backend(&daemon, "sha256"), first);
}

#[test]
fn a_restart_amid_a_canary_returns_to_the_backend_before() {
    let mut daemon = start(STATE_DIR);
    let first = backend(&daemon, "sha256");
    rebuild(&daemon);
    daemon.succeeds(&format!("backend swap mine --canary 9 {ADDR}"));
    daemon.stop_and_restart();
    assert_eq!(backend(&daemon, "sha256"), first);
}
