//! `proofbay lotus-worker`, between a mock miner and a real daemon.

mod access;
mod calls;
mod membership;
mod miner;
mod storage;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::miner::Miner;
use super::harness::*;

/// A task's method, and its parameters.
type Task = (&'static str, Value);

const LISTEN: &str = "--listen 127.0.0.1:0";
/// Where a sandbox's workers store calls by default.
const CALLS: &str = "state-home/proofbay/lotus-worker";

/// A worker's process. Dropping it is `kill -9`.
struct Worker {
    process: Child,
    log: PathBuf,
    address: String,
}

fn worker_command(sandbox: &Sandbox, miner: &Miner, flags: &str) -> Command {
    let mut command = sandbox.command(PROOFBAY, &format!("lotus-worker {ADDR} {flags}"));
    command.env("MINER_API_INFO", miner.api_info());
    command
}

impl Worker {
    fn start(sandbox: &Sandbox, miner: &Miner) -> Self {
        Self::spawn(sandbox, &mut worker_command(sandbox, miner, LISTEN))
    }

    fn spawn(sandbox: &Sandbox, command: &mut Command) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);

        let log = sandbox.path(format!("worker-{}.log", STARTED.fetch_add(1, Ordering::Relaxed)));
        let process = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut worker = Self { process, log, address: String::new() };
        let listening = worker.wait_for_log("listening on ");
        worker.address = format!("127.0.0.1:{}", listening.rsplit_once(':').unwrap().1);
        worker
    }

    fn log(&self) -> String {
        text(&fs::read(&self.log).unwrap())
    }

    /// The rest of the first line of the log that has `start`.
    #[track_caller]
    fn wait_for_log(&self, start: &str) -> String {
        wait_for(start, || Some(self.log().split_once(start)?.1.split_once('\n')?.0.into()))
    }

    fn call(&self, method: &str) -> Result<Value, String> {
        miner::call(&self.address, method, json!([]))
    }

    #[track_caller]
    fn wait_until_paused(&self, cause: &str) {
        wait_for(cause, || self.call("Session").err().filter(|error| error.contains(cause)));
    }

    fn terminate(&self) {
        kill(self.process.id(), Signal::TERM);
    }

    #[track_caller]
    fn assert_exits_well(&mut self) {
        assert!(wait_for("its exit", || self.process.try_wait().unwrap()).success());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("the worker's log:\n{}", self.log());
        }
    }
}

/// The time limit only keeps a failing test from hanging.
#[track_caller]
fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(start.elapsed().as_secs() < 600, "waited in vain for {what}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The message of the failure that the miner gets for a call, which must have this code.
#[track_caller]
fn failure(miner: &Miner, task: &Task, id: &Value, code: u32) -> String {
    let error = wait_for("a result", || miner.result(task.0, id)).unwrap_err();
    assert_eq!(error["Code"], code, "{error}");
    error["Message"].as_str().unwrap().into()
}

fn files(sandbox: &Sandbox, folder: &str) -> Vec<PathBuf> {
    sandbox.path(folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect()
}

fn sector(number: u64, proof_type: i64) -> Value {
    json!({"ID": {"Miner": 1000, "Number": number}, "ProofType": proof_type})
}

/// For the sector of `porep-2k-1.json`.
fn commit2(sandbox: &Sandbox) -> Task {
    let request = sandbox.request("porep-2k", 1);
    let input: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    ("SealCommit2", json!([sector(request.sector_number, 5), input["Phase1Out"]]))
}

/// For the update of `snap-2k-1.json`, in a sector of the synthetic type.
fn replica_update(sandbox: &Sandbox) -> Task {
    let request = sandbox.request("snap-2k", 1);
    let cid = |prefix: &str, commitment: &[u8]| {
        let bytes = [&hex::decode(prefix).unwrap(), commitment].concat();
        json!({"/": format!("b{}", data_encoding::BASE32_NOPAD.encode(&bytes).to_lowercase())})
    };
    let old = cid("0182e20381e80220", &request.comm_r_old);
    let new = cid("0182e20381e80220", &request.comm_r_new);
    let data = cid("0181e203922020", &request.comm_d_new);
    // Every such CID on the chain begins with these letters.
    assert!(old.to_string().contains("bagboea4b5abc") && data.to_string().contains("baga6ea4sea"));
    let proofs: Value =
        request.vanilla_proofs.iter().map(|it| BASE64_STANDARD.encode(it)).collect();
    ("ProveReplicaUpdate2", json!([sector(3, 10), old, new, data, proofs]))
}

/// A call that the worker stores and passes on, and that a daemon then fails without needing a key.
fn hollow_commit2() -> Task {
    ("SealCommit2", json!([sector(9, 5), "e30="]))
}
