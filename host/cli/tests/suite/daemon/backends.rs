//! Backends that crash, hang, return wrong proofs and run out of memory.

use rustix::process::Signal;

use super::harness::*;

fn on_two_devices(config: &str) -> Daemon {
    Sandbox::with_keys("wpost-2k").serve(Setup { config, env: &[("FAULTY_DEVICES", "2")] })
}

#[test]
fn any_one_fault_costs_one_attempt() {
    let daemon = Daemon::start("");
    daemon.assert_proves();
    for (fault, logged, replaces_worker) in [
        ("abort", "SIGABRT", true),
        ("segfault", "SIGSEGV", true),
        ("lose_device", "lost its device", true),
        ("panic", "the backend panicked", false),
        ("lie", "does not verify", false),
        ("garbage", "does not verify", false),
    ] {
        let calls = daemon.calls("prove").len();
        let worker = daemon.worker();
        daemon.inject(fault, "1");
        daemon.assert_proves();
        daemon.wait_for_log(logged);
        assert_eq!(
            (daemon.calls("prove").len() - calls, daemon.worker() != worker),
            (2, replaces_worker),
            "{fault}"
        );
    }
    assert_eq!(daemon.log().matches("read the wpost-2k key").count(), 1);
}

#[test]
fn the_watchdog_replaces_a_worker_that_hangs_or_is_stopped() {
    let daemon = Daemon::start("backend.watchdog = '5s'");
    let first = daemon.worker();
    daemon.inject("hang", "1");
    daemon.assert_proves();
    let second = daemon.worker();
    kill(second, Signal::STOP);
    daemon.assert_proves();
    assert!(
        !is_alive(first) && !is_alive(second) && daemon.log().contains("past the watchdog's 5s")
    );
}

#[test]
fn a_killed_worker_loses_no_job_and_health_is_false_until_one_works() {
    let daemon = Daemon::start("");
    let job = daemon.submit_held();
    daemon.inject("no_kernel", "");
    kill(daemon.worker(), Signal::KILL);
    daemon.wait_for_log("the device cannot start");
    assert!(!daemon.is_healthy());
    daemon.fails("status --addr unix://run/socket", "device 0 is restarting");
    daemon.clear("hold");
    daemon.clear("no_kernel");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
    daemon.wait_until("health", || daemon.is_healthy());
}

#[test]
fn a_wrong_proof_is_redone_elsewhere_and_a_device_that_keeps_failing_is_retired() {
    let daemon = on_two_devices("gpus.reserve = { wpost = 0 }");
    daemon.assert_proves();
    daemon.inject("lie.0", "");
    daemon.assert_proves();
    assert_eq!(
        daemon.calls("prove")[1..]
            .iter()
            .map(|call| call.rsplit('=').next().unwrap())
            .collect::<Vec<_>>(),
        ["0", "1"]
    );
    daemon.wait_until("its retirement", || {
        daemon.assert_proves();
        daemon.state()["devices"][0]["condition"] == "retired"
    });
    assert!(daemon.status().gpus[0].name.ends_with("(retired)") && daemon.is_healthy());
    assert!(
        daemon
            .succeeds("status --addr unix://run/socket")
            .contains("last fault: the proof does not verify")
    );

    daemon.clear("lie.0");
    daemon.signal(Signal::HUP);
    daemon.wait_until("its trial", || daemon.state()["devices"][0]["condition"] == "ready");
}

#[test]
fn with_every_device_retired_jobs_fail_but_a_winning_post_gets_a_trial() {
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(Setup::default());
    daemon.assert_proves();
    daemon.inject("lie", "");
    daemon.assert_job_fails(daemon.normal_request(1), &["failed 4 times", "does not verify"]);
    daemon.assert_job_fails(daemon.normal_request(1), &["every device", "retired"]);
    daemon.wait_until("health", || !daemon.is_healthy());
    daemon.clear("lie");
    daemon.assert_valid("winning-2k-1", &daemon.prove(daemon.request("winning-2k", 1)));
    daemon.assert_proves();
}

#[test]
fn a_device_that_fails_its_known_answer_gets_no_work() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.inject("always_lie.0", "");
    let daemon = sandbox.serve(Setup { config: "", env: &[("FAULTY_DEVICES", "2")] });
    daemon.assert_proves();
    let device = &daemon.state()["devices"][0];
    assert!(
        device["condition"] == "retired"
            && device["trouble"].as_str().unwrap().contains("known-answer")
    );
    assert_eq!(daemon.calls("prove"), ["prove priority=200 batch=1 device=1"]);
}

#[test]
fn a_backend_that_cannot_start_is_an_error_and_nothing_falls_back() {
    let sandbox = Sandbox::with_keys("");
    for (config, cause) in [
        ("backend.options = { fault = 'always_lie' }", "known-answer proof is wrong"),
        (
            "backend.options = { fault = 'no_kernel' }",
            "the card is sm_61, and this library has code for sm_90",
        ),
        ("backend.options = { fault = 'segfault' }", "SIGSEGV"),
        ("backend.options = { fault = 'hang' }\nbackend.watchdog = 2", "hung"),
        ("backend.options = { falt = 1 }", "did you mean \"fault\""),
        ("backend.path = 'absent'", "libproofbay_absent.so"),
        ("backend.path = './config.toml'", "not a whole shared library"),
        ("gpus.devices = [3]", "no device \"3\""),
        (
            "\n\ngpus.device = [0]",
            "line 3: there is no key \"gpus.device\"; did you mean gpus.devices?",
        ),
    ] {
        sandbox.configure(config);
        sandbox.fails("serve -c config.toml", cause);
        assert!(!sandbox.path("run/socket").exists());
    }
    sandbox.fails("serve -c absent.toml", "absent.toml");
}

#[test]
fn a_lack_of_device_memory_costs_no_attempt_and_the_device_stays() {
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(Setup::default());
    call!(daemon, preload_srs(PreloadSrsRequest { circuit_id: "winning-2k".into() })).unwrap();
    daemon.assert_proves();
    let worker = daemon.worker();
    daemon.inject("out_of_memory", "7");
    daemon.assert_proves();
    // The WindowPoSt key is dropped and loaded again for each retry. The WinningPoSt key is never evicted.
    assert_eq!((daemon.calls("drop").len(), daemon.calls("load").len()), (7, 9));
    assert_eq!((daemon.worker(), daemon.is_healthy()), (worker, true));
}

#[test]
fn a_key_too_large_for_the_device_is_refused_with_both_numbers() {
    let daemon = Daemon::start("backend.options = { fault = 'huge_keys' }");
    daemon.assert_job_fails(daemon.normal_request(1), &["needs 16.0 GiB", "has 8.0 GiB"]);
    assert_eq!(daemon.state()["devices"][0]["condition"], "ready");
}

#[test]
fn devices_are_chosen_by_ordinal_or_uuid_and_can_be_reserved() {
    let config = "gpus.devices = ['faulty-3', 1]\ngpus.reserve = { winning = 'FAULTY-1' }";
    let daemon = Sandbox::with_keys("wpost-2k winning-2k")
        .serve(Setup { config, env: &[("FAULTY_DEVICES", "4")] });
    assert_eq!(daemon.status().gpus.iter().map(|gpu| gpu.ordinal).collect::<Vec<_>>(), [1, 3]);
    let held = daemon.submit_held();
    let waiting = daemon.submit(daemon.normal_request(2));
    daemon.assert_valid("winning-2k-1", &daemon.prove(daemon.request("winning-2k", 1)));
    assert_eq!(
        daemon.calls("prove"),
        ["prove priority=200 batch=1 device=3", "prove priority=400 batch=1 device=1"]
    );
    assert!(!daemon.has_ended(&held) && !daemon.has_ended(&waiting));
}

#[test]
fn a_key_whose_loading_crashes_the_backend_is_not_ready_and_the_device_works_on() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.inject("abort_on_load", "");
    let daemon = sandbox.serve(Setup { config: "srs.preload = ['wpost-2k']", env: &[] });
    assert!(daemon.wait_for_log("cannot preload wpost-2k").contains("SIGABRT"));
    daemon.wait_until("a worker", || daemon.is_healthy());
    assert!(!daemon.is_serving("wpost"));
    daemon.clear("abort_on_load");
    daemon.assert_proves();
}

#[test]
fn an_urgent_job_that_lacks_device_memory_gets_that_of_a_running_call() {
    let daemon = Daemon::start("");
    let held = daemon.submit_held();
    daemon.inject("out_of_memory", "1");
    daemon.assert_valid("wpost-2k-2", &daemon.prove(daemon.request("wpost-2k", 2)));
    assert_eq!(daemon.calls("cancelled").len(), 1);
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&held));
}
