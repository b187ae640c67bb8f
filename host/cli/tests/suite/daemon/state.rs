//! The state folder: that there is one by default, that it has one owner, and what it remembers.

use std::fs;

use rustix::process::Signal;

use super::harness::*;
use super::rollback::{backend, rebuild, start};

#[test]
fn by_default_each_daemon_has_a_state_folder_of_its_own() {
    let first = Daemon::start("");
    let folder = |daemon: &Daemon| daemon.state()["state_dir"].as_str().unwrap().to_owned();
    let home = first.path("state-home");
    let beside = |config, env| Sandbox::with_keys("").serve(Setup { config, env });
    let same_home = [("XDG_STATE_HOME", home.to_str().unwrap())];
    let second = beside("", &same_home);
    assert!(folder(&first) != folder(&second) && folder(&second).contains("state-home/proofbay/"));
    let unit = first.path("unit");
    let of_unit = [("STATE_DIRECTORY", unit.to_str().unwrap())];
    assert!(folder(&beside("", &of_unit)).ends_with("/unit"));
    assert_eq!(folder(&beside("daemon.state_dir = ''", &of_unit)), "");

    let third = Sandbox::with_keys("");
    third.configure(&format!("daemon.state_dir = {:?}", folder(&first)));
    third.fails("serve -c config.toml", "another daemon keeps its state in");
}

#[test]
fn libraries_that_an_operator_keeps_beside_the_copies_are_left_alone() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    fs::create_dir_all(sandbox.path("state/backends")).unwrap();
    let names = ["configured.so", "notes.txt", &format!("{}.so", "0".repeat(64))]
        .map(|name| format!("state/backends/{name}"));
    for name in &names {
        fs::copy(library("cpu"), sandbox.path(name)).unwrap();
    }
    sandbox.install("mine", "faulty");
    let config = format!("{STATE_DIR}\nbackend.path = '{}'\nbackend.options = {{}}", names[0]);
    let daemon = sandbox.serve(Setup { config: &config, env: &[] });
    for _ in 0..3 {
        rebuild(&daemon);
        daemon.succeeds(&format!("backend swap mine --canary 0 {ADDR}"));
    }
    assert!(names.iter().all(|name| daemon.path(name).exists()));
    assert_eq!(daemon.path("state/backends").read_dir().unwrap().count(), names.len() + 2);
}

#[test]
fn a_build_that_was_rolled_back_never_returns_unasked() {
    // The old daemon passes its record of rejected builds to the successor, so this works without a state
    // folder too.
    for state in ["", "daemon.state_dir = ''"] {
        let mut daemon = start(state);
        let good = backend(&daemon, "sha256");
        rebuild(&daemon);
        daemon.succeeds(&format!("backend swap mine {ADDR}"));
        daemon.inject("lie", "1");
        daemon.assert_proves();
        daemon.wait_for_log("rolled back to the last good backend");
        assert!(daemon.succeeds(&format!("status {ADDR}")).contains("ROLLED BACK from"));

        assert!(daemon.take_over().wait().unwrap().success());
        assert_eq!(backend(&daemon, "sha256"), good);
        daemon.configure(&format!("backend.path = 'mine'\ngpus.gpu_threads = 1\n{state}"));
        daemon.fails(&format!("reload {ADDR}"), "has been rolled back");
    }
}

#[test]
fn a_kill_amid_a_swap_leaves_the_good_copy_and_one_after_it_the_swap() {
    let mut daemon = start("");
    daemon.wait_until("its record", || daemon.state()["backend"]["saved"] == true);
    let good = backend(&daemon, "sha256");
    let new = rebuild(&daemon);
    let kill_and_restart = |daemon: &mut Daemon| {
        daemon.signal(Signal::KILL);
        daemon.exit();
        daemon.restart();
    };
    daemon.inject("hang", "1");
    let mut swap = daemon.command(PROOFBAY, &format!("backend swap mine {ADDR}")).spawn().unwrap();
    daemon.wait_until("the trial", || !daemon.path("script/hang").exists());
    kill_and_restart(&mut daemon);
    assert!(!swap.wait().unwrap().success() && backend(&daemon, "sha256") == good);

    daemon.succeeds(&format!("backend swap mine {ADDR}"));
    kill_and_restart(&mut daemon);
    assert!(backend(&daemon, "sha256") == new && daemon.state()["backend"]["canary"] == 20);
}

#[test]
fn a_build_that_a_restart_or_a_reload_brings_is_a_canary() {
    let mut daemon = start("");
    daemon.wait_until("its record", || daemon.state()["backend"]["saved"] == true);
    let good = backend(&daemon, "sha256");
    for brings in ["a restart", "a reload", "a take-over"] {
        let new = rebuild(&daemon);
        match brings {
            "a restart" => daemon.stop_and_restart(),
            "a reload" => daemon.reload("backend.path = 'mine'\ngpus.gpu_threads = 1"),
            _ => assert!(daemon.take_over().wait().unwrap().success()),
        }
        daemon.wait_until("its trial", || daemon.state()["backend"]["saved"] == true);
        assert_eq!(backend(&daemon, "sha256"), new, "{brings}");
        daemon.inject("abort", "1");
        daemon.assert_proves();
        daemon.wait_until(brings, || backend(&daemon, "rollback_reason").contains(&new));
        assert_eq!(backend(&daemon, "sha256"), good);
    }
}

#[test]
fn an_old_daemons_canary_that_passes_after_a_take_over_changes_no_state() {
    let mut daemon = start(STATE_DIR);
    let good = backend(&daemon, "sha256");
    rebuild(&daemon);
    daemon.succeeds(&format!("backend swap mine --canary 1 {ADDR}"));
    daemon.submit_held();
    let mut old = daemon.take_over();
    daemon.wait_until("its record", || daemon.state()["backend"]["saved"] == true);
    let record = fs::read(daemon.path("state/backend.json")).unwrap();
    daemon.clear("hold");
    assert!(old.wait().unwrap().success());
    assert_eq!(fs::read(daemon.path("state/backend.json")).unwrap(), record);
    daemon.stop_and_restart();
    assert_eq!(backend(&daemon, "sha256"), good);
}
