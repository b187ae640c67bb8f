//! Draining, and replacing a daemon while PoSts keep coming.

use std::fs;

use rustix::process::Signal;

use super::curio::Curio;
use super::harness::*;

/// Whether the empty PoRep failed in decoding, which shows that a daemon accepted the held call.
fn was_taken(empty_sealing: tonic::Result<AwaitProofResponse>) -> bool {
    empty_sealing.unwrap().error_message.contains("vanilla_proof")
}

#[test]
fn a_drained_daemon_takes_posts_and_holds_the_rest_until_it_resumes() {
    let daemon = Daemon::start("");
    assert!(daemon.succeeds(&format!("drain --wait {ADDR}")).contains("only PoSts"));
    let held = daemon.start_held_sealing();
    assert!(daemon.is_healthy() && daemon.is_serving("wpost") && !daemon.is_serving("porep"));
    assert!(daemon.jobs("")[0]["waiting_for"].as_str().unwrap().contains("proofbay resume"));
    assert_eq!(daemon.metric(r#"proofbay_calls_held{proof_kind="porep_c2"}"#), 1.0);
    daemon.assert_proves();
    daemon.succeeds(&format!("drain --wait {ADDR}"));
    daemon.succeeds(&format!("resume {ADDR}"));
    assert!(was_taken(held()));
}

#[test]
fn through_hand_overs_no_winning_post_is_lost_and_the_old_daemon_finishes_its_job() {
    let config = format!(
        "{STATE_DIR}\nsrs.preload = ['winning-2k']\nscheduler.winning_backup = true\ndaemon.shutdown_timeout = '1ms'"
    );
    let mut daemon =
        Sandbox::with_keys("wpost-2k winning-2k").serve(Setup { config: &config, env: &[] });
    let tcp = daemon.tcp();
    let miner = Curio::start(&daemon, &format!("http://{tcp}"), "winning-2k");
    let held = daemon.submit_held();
    miner.wait_for_more(&daemon);

    let mut first = daemon.take_over();
    miner.wait_for_more(&daemon);
    assert!(daemon.tcp() == tcp && first.try_wait().unwrap().is_none());
    daemon.clear("hold");
    daemon.wait_for_log("the old daemon has freed its memory");
    assert!(first.wait().unwrap().success());
    assert_eq!(daemon.jobs(&format!("show {held}"))[0]["state"], "completed");

    // The next successor finds the card full, and the old daemon drops keys to make room for it.
    daemon.assert_proves();
    let dropped = daemon.calls("drop").len();
    daemon.inject("full_card", "2");
    assert!(daemon.take_over().wait().unwrap().success());
    assert!(daemon.log().contains("is asked for room") && daemon.calls("drop").len() > dropped);
    assert_eq!(miner.finish(&daemon), 3);
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success() && !daemon.path("run/socket").exists());
}

#[test]
fn a_successor_that_would_make_things_worse_leaves_the_old_daemon_serving() {
    let daemon = Daemon::start(STATE_DIR);
    daemon.wait_until("its record", || daemon.state()["backend"]["saved"] == true);
    daemon.succeeds(&format!("status --addr {}", daemon.tcp()));
    let record = || fs::read(daemon.path("state/backend.json")).unwrap();
    let before = record();
    let other = Sandbox::with_keys("wpost-2k");
    other.swap_two_points("wpost-2k");
    other.inject("lie", "");
    let job = daemon.submit_held();
    for (config, cause) in [
        ("backend.options = { fault = 'always_lie' }", "known-answer proof is wrong"),
        (
            &*format!("backend.options = {{ script = {:?} }}", other.path("script")),
            "does not verify",
        ),
        ("srs.param_cache = 'elsewhere'", "this one cannot: window-post: there is no key"),
        (
            &format!("srs.param_cache = {:?}\nbackend.options = {{}}", other.path("keys")),
            "does not verify",
        ),
        ("memory.total_budget = '4MiB'", "wpost-2k needs"),
        ("gpus.reserve = { winning = 0 }\nbackend.options = {}", "reserved for other kinds"),
        ("daemon.listen = 'unix://run/socket'", "its clients use 127.0.0.1:0"),
    ] {
        daemon.configure(&format!("{STATE_DIR}\n{config}"));
        daemon.fails(TAKE_OVER, cause);
        assert!(daemon.is_serving(""));
    }
    daemon.wait_for_log("this one serves on");
    assert_eq!(daemon.succeeds("jobs --failed --state-dir state --json"), "");
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
    assert_eq!(record(), before);
}

#[test]
fn the_successor_answers_a_job_that_was_queued_or_had_no_time_to_end() {
    let mut daemon = Daemon::start("scheduler.max_queue = 1");
    daemon.submit_held();
    let waiting = daemon.start_call(daemon.normal_request(2));
    let mut client = daemon.client();
    let request = daemon.normal_request(3);
    let submitted = RUNTIME.spawn(async move { client.submit_proof(request).await });
    daemon.wait_until("both calls", || daemon.state()["queues"][2]["held"] == 2);

    daemon.configure("backend.options = {}");
    let mut old = daemon.take_over();
    daemon.assert_valid("wpost-2k-2", &waiting().unwrap());
    let id = RUNTIME.block_on(submitted).unwrap().unwrap().into_inner().job_id;
    daemon.assert_valid("wpost-2k-3", &daemon.result(&id));
    // The old daemon's running job hangs, until SIGTERM makes the old daemon pass that job on too.
    assert!(old.try_wait().unwrap().is_none());
    kill(old.id(), Signal::TERM);
    assert!(old.wait().unwrap().success());
    assert_eq!(daemon.status().total_proofs_completed, 3);
}

#[test]
fn a_successor_keeps_the_socket_if_the_old_daemon_is_stopped_meanwhile() {
    let mut daemon = Daemon::start("daemon.shutdown_timeout = '1ms'");
    let successor = daemon.spawn(daemon.command(PROOFBAY, TAKE_OVER));
    let mut old = std::mem::replace(&mut daemon.process, successor);
    let old_log = daemon.path("log.before");
    let has_offered = || fs::read_to_string(&old_log).unwrap().contains("a new daemon is starting");
    daemon.wait_until("the offer", has_offered);
    daemon.signal(Signal::STOP);
    rustix::process::kill_process(rustix::process::Pid::from_child(&old), Signal::TERM).unwrap();
    assert!(old.wait().unwrap().success());
    daemon.signal(Signal::CONT);
    daemon.assert_proves();
}

#[test]
fn a_drain_waits_for_a_window_post_and_a_stopping_daemon_can_be_taken_over() {
    let mut daemon = Daemon::start("");
    daemon.submit_held();
    let mut drain = daemon.command(PROOFBAY, &format!("drain --wait {ADDR}")).spawn().unwrap();
    daemon.wait_until("the drain", || daemon.state()["draining"] == true);
    let held = daemon.start_held_sealing();
    daemon.assert_valid("wpost-2k-2", &daemon.prove(daemon.request("wpost-2k", 2)));
    assert!(drain.try_wait().unwrap().is_none());
    drain.kill().and_then(|()| drain.wait()).unwrap();

    daemon.signal(Signal::TERM);
    daemon.wait_for_log("stopping;");
    let mut old = daemon.take_over();
    assert!(was_taken(held()));
    daemon.clear("hold");
    assert!(old.wait().unwrap().success());
    daemon.assert_proves();
}

/// Set `PROOFBAY_RELEASED` to the `proofbay` binary of release 0.1.
#[test]
#[ignore = "needs a binary of the first release"]
fn a_daemon_of_the_first_release_hands_over_and_its_state_folder_opens() {
    let Some(released) = std::env::var_os("PROOFBAY_RELEASED") else {
        return crate::sandbox::say_skipped("PROOFBAY_RELEASED is not set");
    };
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.configure(&format!("{STATE_DIR}\nsrs.preload = ['winning-2k']"));
    sandbox.install("other", "cpu");
    let command = sandbox.command(&released, "serve -c config.toml");
    let mut daemon = sandbox.serve_with(command);
    let curio = Curio::start(&daemon, &daemon.socket(), "wpost-2k winning-2k");
    let first = daemon.assert_proves().job_id;
    daemon.succeeds(&format!("backend swap other {ADDR}"));
    daemon.succeeds(&format!("drain {ADDR}"));

    assert!(daemon.take_over().wait().unwrap().success());
    daemon.wait_until_ready();
    assert_eq!(daemon.state()["backend"]["name"], "cpu");
    assert_eq!(daemon.jobs(&format!("show {first}"))[0]["state"], "completed");
    assert!(daemon.succeeds(&format!("backend rollback {ADDR}")).contains("faulty"));

    // The old release can also take over from this one.
    let successor = daemon.spawn(daemon.command(&released, TAKE_OVER));
    assert!(std::mem::replace(&mut daemon.process, successor).wait().unwrap().success());
    assert_eq!(daemon.state()["backend"]["name"], "faulty");
    assert_eq!(curio.finish(&daemon), 3);
}
