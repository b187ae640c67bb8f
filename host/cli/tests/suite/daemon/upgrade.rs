//! Draining, and replacing a daemon while PoSts keep coming.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proofbay_daemon::Address;
use proofbay_daemon::client::{Client, Credentials};
use proofbay_filecoin::Request;
use rustix::process::Signal;

use super::harness::*;

const TAKE_OVER: &str = "serve -c config.toml --take-over";

/// A client that sends a WinningPoSt every 200 ms on one channel, without waiting for answers.
#[derive(Default)]
struct Miner {
    stop: AtomicBool,
    sent: AtomicUsize,
    results: Mutex<Vec<anyhow::Result<AwaitProofResponse>>>,
}

impl Miner {
    fn start(daemon: &Daemon, address: Address) -> Arc<Self> {
        daemon.assert_wins();
        let request = Arc::new(Request::from(daemon.request("winning-2k", 1)));
        let credentials = Credentials { tls_ca: None, tls_identity: None, token_file: None };
        let client = RUNTIME.block_on(Client::connect(&address, credentials)).unwrap();
        let miner = Arc::new(Self::default());
        let own = miner.clone();
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                while !own.stop.load(Ordering::SeqCst) {
                    own.sent.fetch_add(1, Ordering::SeqCst);
                    scope.spawn(|| {
                        let result = RUNTIME.block_on(client.prove(&request));
                        own.results.lock().unwrap().push(result);
                    });
                    std::thread::sleep(Duration::from_millis(200));
                }
            });
        });
        miner
    }

    fn wait_for_more(&self, daemon: &Daemon) {
        let sent = self.sent.load(Ordering::SeqCst);
        daemon.wait_until("more answers", || self.results.lock().unwrap().len() > sent + 1);
    }

    /// No job was lost, and so many daemons have proved them.
    fn finish(&self, daemon: &Daemon, daemons: usize) {
        self.wait_for_more(daemon);
        self.stop.store(true, Ordering::SeqCst);
        daemon.wait_until("the rest", || {
            self.results.lock().unwrap().len() == self.sent.load(Ordering::SeqCst)
        });
        let mut runs = std::collections::BTreeSet::new();
        for result in self.results.lock().unwrap().iter() {
            let result = result.as_ref().expect("a WinningPoSt was lost");
            daemon.assert_valid("winning-2k-1", result);
            runs.insert(result.job_id[..8].to_owned());
        }
        assert_eq!(runs.len(), daemons);
    }
}

/// Starts a successor, and returns the old daemon's process once that has been relieved.
fn take_over(daemon: &mut Daemon) -> Child {
    let successor = daemon.spawn(daemon.command(PROOFBAY, TAKE_OVER));
    let old = std::mem::replace(&mut daemon.process, successor);
    daemon.wait_for_log("took over");
    old
}

#[test]
fn a_drained_daemon_takes_only_posts_until_it_resumes() {
    let daemon = Daemon::start("");
    assert!(daemon.succeeds(&format!("drain --wait {ADDR}")).contains("only PoSts"));
    assert!(!daemon.takes_sealing() && daemon.is_healthy() && daemon.is_serving("wpost"));
    assert!(daemon.state()["kinds"][0]["reason"].as_str().unwrap().contains("proofbay resume"));
    daemon.assert_proves();
    daemon.succeeds(&format!("resume {ADDR}"));
    assert!(daemon.takes_sealing());
}

#[test]
fn through_hand_overs_no_winning_post_is_lost_and_the_old_daemon_finishes_its_job() {
    let config = format!(
        "{STATE_DIR}\nsrs.preload = ['winning-2k']\nscheduler.winning_backup = true\ndaemon.shutdown_timeout = '1ms'"
    );
    let mut daemon =
        Sandbox::with_keys("wpost-2k winning-2k").serve(Setup { config: &config, env: &[] });
    let tcp = daemon.tcp();
    let miner = Miner::start(&daemon, tcp.parse().unwrap());
    let held = daemon.submit_held();
    miner.wait_for_more(&daemon);

    let mut first = take_over(&mut daemon);
    miner.wait_for_more(&daemon);
    assert!(daemon.tcp() == tcp && first.try_wait().unwrap().is_none());
    daemon.clear("hold");
    daemon.wait_for_log("the old daemon has exited");
    assert!(first.wait().unwrap().success());
    assert_eq!(daemon.jobs(&format!("show {held}"))[0]["state"], "completed");

    // The next finds the card full, and is given room.
    daemon.assert_proves();
    let dropped = daemon.calls("drop").len();
    daemon.inject("full_card", "2");
    assert!(take_over(&mut daemon).wait().unwrap().success());
    assert!(daemon.log().contains("is asked for room") && daemon.calls("drop").len() > dropped);
    miner.finish(&daemon, 3);
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success() && !daemon.path("run/socket").exists());
}

#[test]
fn a_successor_that_cannot_prove_leaves_the_old_daemon_serving() {
    let daemon = Daemon::start(STATE_DIR);
    daemon.wait_until("its record", || daemon.path("state/backend.json").exists());
    let record = || fs::read(daemon.path("state/backend.json")).unwrap();
    let before = record();
    for (config, cause) in [
        ("backend.options = { fault = 'always_lie' }", "known-answer proof is wrong"),
        ("srs.param_cache = 'elsewhere'", "it can prove window-post and this one cannot"),
        ("gpus.reserve = { winning = 0 }\nbackend.options = {}", "reserved for other kinds"),
    ] {
        daemon.configure(&format!("{STATE_DIR}\n{config}"));
        daemon.fails(TAKE_OVER, cause);
        assert!(daemon.is_healthy());
        daemon.assert_proves();
    }
    daemon.wait_for_log("this one serves on");
    assert_eq!(record(), before);
}

#[test]
fn a_successor_keeps_the_socket_if_the_old_daemon_is_stopped_meanwhile() {
    let mut daemon = Daemon::start("");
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
    daemon.wait_until("the drain", || !daemon.takes_sealing());
    daemon.assert_valid("wpost-2k-2", &daemon.prove(daemon.request("wpost-2k", 2)));
    assert!(drain.try_wait().unwrap().is_none());
    drain.kill().and_then(|()| drain.wait()).unwrap();

    daemon.signal(Signal::TERM);
    daemon.wait_for_log("stopping;");
    let mut old = take_over(&mut daemon);
    daemon.wait_until("sealing", || daemon.takes_sealing());
    daemon.clear("hold");
    assert!(old.wait().unwrap().success());
    daemon.assert_proves();
}

#[test]
fn with_sockets_from_systemd_a_restart_loses_no_winning_post() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.configure("daemon.listen = []");
    fs::create_dir(sandbox.path("run")).unwrap();
    let path = sandbox.path("run/socket");
    let listener = UnixListener::bind(&path).unwrap();
    // As systemd does: the socket is descriptor 3, and LISTEN_PID the daemon's own id.
    let activate = |sandbox: &Sandbox| -> Command {
        let mut command = sandbox.command("sh", "-c");
        command
            .arg(r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve -c config.toml 3<&0 </dev/null"#)
            .arg(PROOFBAY)
            .stdin(OwnedFd::from(listener.try_clone().unwrap()));
        command
    };
    let command = activate(&sandbox);
    let mut daemon = sandbox.serve_with(command);
    assert_eq!(daemon.log().matches("listening on").count(), 1);
    let miner = Miner::start(&daemon, Address::Unix(path.clone()));
    daemon.submit_held();
    daemon.signal(Signal::TERM);
    daemon.wait_for_log("stopping;");
    miner.wait_for_more(&daemon);
    daemon.clear("hold");
    assert!(daemon.exit().success() && path.exists());

    let sent = miner.sent.load(Ordering::SeqCst);
    daemon.wait_until("calls without a daemon", || miner.sent.load(Ordering::SeqCst) > sent + 1);
    daemon.process = daemon.spawn(activate(&daemon));
    miner.finish(&daemon, 2);
}
