//! A client that behaves as Curio does, through upgrades and through random changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proofbay_client::proto::cuzk::proving_engine_client::ProvingEngineClient;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};

use super::harness::*;

const ALL_KINDS: &str = "porep-2k snap-2k wpost-2k winning-2k";
/// The pause between one job's end and the next job of its kind.
const PAUSE: Duration = Duration::from_millis(300);

/// A client that keeps one job of each circuit in flight, all on one connection. The real Curio retries a job
/// a few times without a pause, and tries a WinningPoSt only once. So here a single error counts as a lost
/// job.
pub(super) struct Curio {
    stop: Arc<AtomicBool>,
    results: Arc<Mutex<BTreeMap<String, Vec<tonic::Result<AwaitProofResponse>>>>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Curio {
    pub(super) fn start(daemon: &Daemon, address: &str, circuits: &str) -> Self {
        let _context = RUNTIME.enter();
        let client = ProvingEngineClient::new(
            Endpoint::from_shared(address.to_owned()).unwrap().connect_lazy(),
        );
        let mut curio = Self { stop: Arc::default(), results: Arc::default(), tasks: Vec::new() };
        for circuit in circuits.split(' ').map(String::from) {
            let request = ProveRequest { submit: Some(daemon.request(&circuit, 1)) };
            let (client, stop, results) =
                (client.clone(), curio.stop.clone(), curio.results.clone());
            results.lock().unwrap().insert(circuit.clone(), Vec::new());
            curio.tasks.push(RUNTIME.spawn(async move {
                while !stop.load(Ordering::SeqCst) {
                    let result = prove(client.clone(), &request).await;
                    results.lock().unwrap().get_mut(&circuit).unwrap().push(result);
                    tokio::time::sleep(PAUSE).await;
                }
            }));
        }
        curio.wait_for_more(daemon);
        curio
    }

    /// Waits until each kind has had another answer.
    #[track_caller]
    pub(super) fn wait_for_more(&self, daemon: &Daemon) {
        let counts = || Vec::from_iter(self.results.lock().unwrap().values().map(Vec::len));
        let before = counts();
        daemon.wait_until("more answers", || {
            counts().iter().zip(&before).all(|(now, then)| now > then)
        });
    }

    /// Asserts that no job was lost, and that upstream accepts the last proof that each daemon gave for
    /// each circuit. Returns how many daemons have answered.
    pub(super) fn finish(self, daemon: &Daemon) -> usize {
        (0..2).for_each(|_| self.wait_for_more(daemon));
        self.stop.store(true, Ordering::SeqCst);
        self.tasks.into_iter().for_each(|task| RUNTIME.block_on(task).unwrap());
        let mut last_proofs = BTreeMap::new();
        for (circuit, results) in std::mem::take(&mut *self.results.lock().unwrap()) {
            for result in results {
                let result =
                    result.unwrap_or_else(|status| panic!("a {circuit} was lost: {status:?}"));
                assert_eq!(
                    result.status(),
                    Status::Completed,
                    "{circuit}: {}",
                    result.error_message
                );
                last_proofs.insert((result.job_id[..8].to_owned(), circuit.clone()), result);
            }
        }
        for ((_, circuit), result) in &last_proofs {
            daemon.assert_valid(&format!("{circuit}-1"), result);
        }
        BTreeSet::from_iter(last_proofs.keys().map(|(run, _)| run)).len()
    }
}

/// Makes one `Prove` call, the way Go's gRPC client does. If the connection closed before the call was sent,
/// the call moves to a new connection. It never waits for a daemon to appear, and never sends a request
/// twice.
async fn prove(
    mut client: ProvingEngineClient<Channel>,
    request: &ProveRequest,
) -> tonic::Result<AwaitProofResponse> {
    let is_unsent = |status: &tonic::Status| {
        let mut causes = std::iter::successors(std::error::Error::source(status), |it| it.source());
        causes.any(|cause| {
            cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_canceled)
        })
    };
    let response = match client.prove(request.clone()).await {
        Err(status) if is_unsent(&status) => client.prove(request.clone()).await,
        response => response,
    };
    Ok(response?.into_inner().result.unwrap())
}

/// Drains the daemon, and waits until it holds a PoRep and a Snap.
fn drain(daemon: &Daemon) {
    daemon.succeeds(&format!("drain --wait {ADDR}"));
    daemon.wait_until("held calls", || {
        let queues = &daemon.state()["queues"];
        queues[0]["held"] == 1 && queues[1]["held"] == 1
    });
}

#[test]
fn no_job_of_any_kind_is_lost_through_a_drain_and_a_restart_under_systemd_or_a_take_over() {
    let _lock = crate::sandbox::POREP_LOCK.lock();
    let sandbox = Sandbox::with_keys(ALL_KINDS);
    sandbox.configure("srs.preload = ['winning-2k']\ndaemon.listen = 'unix://run/socket'");
    fs::create_dir(sandbox.path("run")).unwrap();
    let listener = UnixListener::bind(sandbox.path("run/socket")).unwrap();
    // Start the daemon as systemd's socket activation does: the socket is descriptor 3, and LISTEN_PID is the
    // main process's own id.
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
    let curio = Curio::start(&daemon, &daemon.socket(), ALL_KINDS);

    // systemd starts the next daemon only when the main process has exited.
    drain(&daemon);
    let worker = daemon.worker();
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success() && !is_alive(worker));
    daemon.process = daemon.spawn(activate(&daemon));
    curio.wait_for_more(&daemon);
    let old_log = || fs::read_to_string(daemon.path("log.before")).unwrap();
    daemon.wait_until("the old daemon's end", || old_log().contains("stopped"));
    assert!(old_log().matches("the next daemon has proved it").count() >= 2);

    // The PoRep key is large, so the old daemon frees its copy before the new daemon loads the key for its
    // trial.
    drain(&daemon);
    let mut old = daemon.take_over();
    assert!(
        daemon.log().contains("is asked for room") && daemon.log().contains("preloaded porep-2k")
    );
    assert!(old.wait().unwrap().success());
    assert_eq!(curio.finish(&daemon), 3);
}

#[test]
fn no_job_is_lost_through_fifty_random_swaps_reloads_and_take_overs() {
    through_random_changes("wpost-2k winning-2k", 50);
}

#[test]
#[ignore = "slow: reads the PoRep and Snap keys at each take-over"]
fn no_job_of_any_kind_is_lost_through_fifty_random_changes() {
    let _lock = crate::sandbox::POREP_LOCK.lock();
    through_random_changes(ALL_KINDS, 50);
}

fn through_random_changes(circuits: &str, changes: usize) {
    let config = |threads: usize| {
        format!(
            "srs.preload = ['winning-2k']\nscheduler.winning_backup = true\ngpus.gpu_threads = {threads}"
        )
    };
    let mut daemon = Sandbox::with_keys(circuits).serve(Setup { config: &config(1), env: &[] });
    daemon.install("other", "faulty");
    let liar = Sandbox::with_keys("");
    liar.inject("lie", "");
    let curio = Curio::start(&daemon, &format!("http://{}", daemon.tcp()), circuits);
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut old_daemons = Vec::new();
    for _ in 0..changes {
        let swap = format!("backend swap other {ADDR} --option script=");
        match rng.gen_range(0..7) {
            0 => drop(daemon.succeeds(&format!("{swap}script --option colour=blue"))),
            1 => drop(daemon.succeeds(&format!("{swap}script --canary 0"))),
            2 => daemon
                .fails(&format!("{swap}{}", liar.path("script").display()), "failed its trial"),
            // There may be no backend to return to.
            3 => drop(daemon.run(&format!("backend rollback {ADDR}"))),
            4 => daemon.reload(&config(rng.gen_range(1..4))),
            step => {
                if step == 6 {
                    daemon.succeeds(&format!("drain {ADDR}"));
                }
                old_daemons.push(daemon.take_over());
            }
        }
    }
    assert!(old_daemons.iter_mut().all(|old| old.wait().unwrap().success()));
    assert!(curio.finish(&daemon) > 2);
}
