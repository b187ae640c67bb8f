//! `proofbay processor`, with damocles's own library as its parent.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::*;
use filecoin_proofs_api::RegisteredUpdateProof;
use filecoin_proofs_api::seal::{SealCommitPhase1Output, SealCommitPhase2Output};
use proofbay_client::{Client, Credentials};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vc_processors::core::ext::ProducerBuilder;
use vc_processors::core::{Processor, Task};

use super::harness::*;

// The task types in the published vc-processors need an old filecoin-proofs. The types below replace them,
// and have the fields that damocles sends today.

#[derive(Clone, Debug, Serialize, Deserialize)]
struct C2 {
    c1out: SealCommitPhase1Output,
    prover_id: [u8; 32],
    sector_id: u64,
    miner_id: u64,
}

impl Task for C2 {
    const STAGE: &str = "c2";
    type Output = SealCommitPhase2Output;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SnapProve {
    registered_proof: RegisteredUpdateProof,
    vannilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

impl Task for SnapProve {
    const STAGE: &str = "snap_prove";
    type Output = Vec<u8>;
}

fn c2(sandbox: &Sandbox) -> C2 {
    let request = sandbox.request("porep-2k", 1);
    let input: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let c1out = BASE64_STANDARD.decode(input["Phase1Out"].as_str().unwrap()).unwrap();
    // Miner 1000, as LEB128.
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    let c1out = serde_json::from_slice(&c1out).unwrap();
    C2 { c1out, prover_id, sector_id: request.sector_number, miner_id: request.miner_id }
}

fn snap_prove(sandbox: &Sandbox) -> SnapProve {
    let request = sandbox.request("snap-2k", 1);
    SnapProve {
        registered_proof: RegisteredUpdateProof::StackedDrg2KiBV1,
        vannilla_proofs: request.vanilla_proofs,
        comm_r_old: request.comm_r_old.try_into().unwrap(),
        comm_r_new: request.comm_r_new.try_into().unwrap(),
        comm_d_new: request.comm_d_new.try_into().unwrap(),
    }
}

fn processor<T: Task>(sandbox: &Sandbox) -> impl Processor<T> + use<T> {
    type Prepare<T> = fn(&vc_processors::core::ext::Request<T>) -> anyhow::Result<()>;
    type Finalize<T> = fn(&vc_processors::core::ext::Request<T>);
    let arguments = vec!["processor".into(), T::STAGE.into()];
    let address = format!("unix://{}", sandbox.path("run/socket").display());
    let builder = ProducerBuilder::<Prepare<T>, Finalize<T>>::new(PROOFBAY.into(), arguments);
    builder
        .env("PROOFBAY_ADDR".into(), address)
        .env("RUST_LOG".into(), "off".into())
        .spawn()
        .unwrap()
}

#[track_caller]
fn assert_refused<T: Task>(processor: &impl Processor<T>, task: T, cause: &str) {
    let error = format!("{:#}", processor.process(task).unwrap_err());
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_bad_task_gets_its_error_and_a_good_one_waits_for_the_daemon() {
    let mut daemon = Daemon::start("");
    let parent = processor(&daemon);
    let task = c2(&daemon);
    assert_refused(&parent, C2 { miner_id: 1001, ..task.clone() }, "is not that of miner 1001");
    assert_refused(&parent, C2 { sector_id: 0, ..task.clone() }, "is not for sector 0");

    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success());
    std::thread::scope(|scope| {
        // This daemon has no PoRep key. It finds that out only after checking the whole request, so this
        // error shows that the request arrived and is valid.
        scope.spawn(|| assert_refused(&parent, task, "does not exist"));
        daemon.restart();
    });

    let task = snap_prove(&daemon);
    let parent = processor(&daemon);
    assert_refused(&parent, SnapProve { comm_d_new: [0; 32], ..task.clone() }, "comm_d_new");
    assert_refused(&parent, task, "does not exist");
}

#[test]
fn a_job_that_was_waiting_when_the_daemon_stopped_is_sent_again() {
    let mut daemon = Daemon::start("daemon.shutdown_timeout = 0");
    daemon.submit_held();
    let address = format!("unix://{}", daemon.path("run/socket").display()).parse().unwrap();
    let credentials = Credentials { tls_ca: None, tls_identity: None, token_file: None };
    let client = RUNTIME.block_on(Client::connect(&address, credentials)).unwrap();
    let request = daemon.normal_request(2);
    let proof = RUNTIME.spawn(async move { client.prove_within(&request, Duration::MAX).await });
    let is_waiting = |job: &Value| job["waiting_for"] == "its turn";
    daemon.wait_until("the job to wait", || daemon.jobs("").iter().any(is_waiting));
    daemon.stop_and_restart();
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-2", &RUNTIME.block_on(proof).unwrap().unwrap());
}

#[test]
fn each_line_that_has_an_id_is_answered_whatever_is_wrong_with_it() {
    let sandbox = Sandbox::with_keys("");
    let good = serde_json::json!({"id": 4, "task": snap_prove(&sandbox)});
    let lines = format!(
        "\u{feff}{{\"id\":1,\"task\":{{}}}}\r\n\nno JSON\n{{\"id\": 2, \"task\": {{\"cut\n{{\"id\":3}}\n{good}"
    );
    let mut command = sandbox.command(PROOFBAY, &format!("processor SNAP_PROVE --wait 0s {ADDR}"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let output = text(&output.stdout);
    let answers = output.strip_prefix("snap_prove processor ready\n").unwrap().lines();
    let mut answers: Vec<Value> = answers.map(|line| serde_json::from_str(line).unwrap()).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    let causes =
        ["registered_proof", "is no task", "missing field `task`", "the connection failed"];
    assert_eq!(answers.len(), causes.len());
    for (answer, cause) in answers.iter().zip(causes) {
        assert!(
            answer["err_msg"].as_str().unwrap().contains(cause) && answer["output"].is_null(),
            "{answer}"
        );
    }
}

#[test]
#[ignore = "slow: a PoRep and a Snap"]
fn processors_share_a_daemon_and_their_tasks_outlast_its_restart() {
    let _guard = crate::sandbox::POREP_LOCK.lock();
    let config = "backend.watchdog = '1h'\ndaemon.shutdown_timeout = 0";
    let mut daemon = Sandbox::with_keys("porep-2k snap-2k").serve(Setup { config, env: &[] });
    let [first, second] = [(); 2].map(|()| processor(&daemon));
    let updater = processor(&daemon);
    let seal = c2(&daemon);
    let update = snap_prove(&daemon);
    daemon.inject("hold", "");
    let proofs = std::thread::scope(|scope| {
        let sealing = [&first, &second]
            .map(|parent| scope.spawn(|| parent.process(seal.clone()).unwrap().proof));
        daemon.wait_until("a call", || !daemon.calls("prove").is_empty());
        daemon.stop_and_restart();
        daemon.clear("hold");
        sealing.map(|thread| ("porep-2k-1.json", thread.join().unwrap()))
    });
    for (request, proof) in
        proofs.into_iter().chain([("snap-2k-1.json", updater.process(update).unwrap())])
    {
        fs::write(daemon.path("proof"), proof).unwrap();
        assert!(daemon.upstream_accepts(request, "proof"));
    }
    assert_eq!(daemon.metric("proofbay_key_reads_total"), 2.0);
}
