//! A WinningPoSt is proved, whatever one device does.

use rustix::process::Signal;

use super::harness::*;

const BACKUPS: &str = "scheduler.winning_backup = true\nsrs.preload = ['winning-2k']";

fn start(config: &str, devices: &str) -> Daemon {
    let setup = Setup { config, env: &[("FAULTY_DEVICES", devices)] };
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(setup);
    daemon.wait_for_log("the standby is ready");
    daemon.wait_for_log("preloaded winning-2k");
    daemon
}

/// The device of each attempt that gave a proof.
fn provers(daemon: &Daemon, result: &AwaitProofResponse) -> Vec<String> {
    let job = daemon.jobs(&format!("show {}", result.job_id)).remove(0);
    let proved = job["attempts"].as_array().unwrap().iter().filter(|it| it["outcome"] == "proved");
    proved.map(|attempt| attempt["device"].as_str().unwrap().into()).collect()
}

#[test]
fn with_the_only_worker_frozen_lying_or_gone_the_cpu_proves_it() {
    // Neither the watchdog nor a probe comes to help.
    let daemon =
        start(&format!("{BACKUPS}\nbackend.watchdog = '1h'\nbackend.probe_interval = 'off'"), "1");
    let frozen = daemon.worker();
    kill(frozen, Signal::STOP);
    assert_eq!(provers(&daemon, &daemon.assert_wins()), ["standby"]);
    assert!(daemon.log().contains("starting a backup, since it is late"));
    assert!(daemon.is_serving("winning-post") && !daemon.is_serving("window-post"));
    kill(frozen, Signal::KILL);
    daemon.assert_proves();

    // Wrong proofs in two jobs retire the device. A WinningPoSt would give it a new trial, but `no_kernel`
    // keeps the device from starting.
    daemon.inject("lie", "");
    for _ in 0..2 {
        daemon.assert_job_fails(daemon.normal_request(1), &["does not verify"]);
    }
    assert_eq!(daemon.state()["devices"][0]["condition"], "retired");
    daemon.inject("no_kernel", "");
    assert_eq!(provers(&daemon, &daemon.assert_wins()), ["standby"]);
    let counts =
        ["started", "won"].map(|what| daemon.metric(&format!("proofbay_backups_{what}_total")));
    assert_eq!(counts, [2.0; 2]);

    daemon.reload("scheduler.winning_backup = false\nbackend.watchdog = '1h'");
    assert!(daemon.state()["standby"] == "" && !daemon.is_serving("winning-post"));
}

#[test]
fn a_backend_that_fails_at_once_does_not_cost_the_first_one() {
    for fault in ["lie", "panic", "unsupported"] {
        let daemon = start(BACKUPS, "1");
        daemon.inject(fault, "");
        assert_eq!(provers(&daemon, &daemon.assert_wins()), ["standby"], "{fault}");
    }
}

#[test]
fn with_a_hung_call_and_a_frozen_standby_a_new_worker_proves_it() {
    // Neither the watchdog nor a probe comes to help.
    let daemon =
        start(&format!("{BACKUPS}\nbackend.watchdog = '1h'\nbackend.probe_interval = 'off'"), "1");
    let ready = daemon.wait_for_log("the standby is ready");
    let standby = ready.split_once("worker=").unwrap().1.trim().parse().unwrap();
    kill(standby, Signal::STOP);
    daemon.inject("hang", "1");
    daemon.assert_wins();
    assert!(daemon.log().contains("showed no sign of life"));
    daemon.wait_until("the frozen standby's end", || !is_alive(standby));
}

#[test]
fn a_late_one_goes_to_another_device_first() {
    let daemon = start(BACKUPS, "2");
    daemon.inject("hold_all.0", "");
    let trials = daemon.calls("prove").len();
    let result = daemon.assert_wins();
    assert_eq!(
        daemon.calls("prove")[trials..],
        ["prove priority=400 batch=1 device=0", "prove priority=400 batch=1 device=1"]
    );
    assert!(!provers(&daemon, &result).contains(&"0".into()));
    daemon.wait_until("the loser's end", || daemon.calls("cancelled").len() == 1);
}

#[test]
fn a_probe_finds_an_idle_worker_that_is_wrong_or_frozen() {
    let daemon = Daemon::start("backend.probe_interval = '50ms'\nbackend.watchdog = '1h'");
    for (cause, harm) in [
        ("known-answer proof is wrong", &(|_| daemon.inject("always_lie", "1")) as &dyn Fn(u32)),
        ("gave no answer", &|worker| kill(worker, Signal::STOP)),
    ] {
        let worker = daemon.worker();
        harm(worker);
        daemon.wait_for_log(cause);
        daemon.wait_until("another worker", || !is_alive(worker) && daemon.is_healthy());
    }
    assert_eq!(daemon.metric(r#"proofbay_probes_failed_total{device="0"}"#), 2.0);
    assert!(daemon.calls("prove").is_empty());
    daemon.assert_proves();
}
