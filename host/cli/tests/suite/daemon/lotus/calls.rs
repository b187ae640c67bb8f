//! Each accepted call gets its result: a proof, unless the call itself is at fault.

use super::*;

#[test]
fn both_tasks_are_proved_whatever_becomes_of_the_worker_the_daemon_and_the_miner() {
    let _guard = crate::sandbox::POREP_LOCK.lock();
    let config = "backend.watchdog = '1h'\ndaemon.shutdown_timeout = 0";
    let mut daemon = Sandbox::with_keys("porep-2k snap-2k").serve(Setup { config, env: &[] });
    let tasks = [commit2(&daemon), replica_update(&daemon)];
    let miner = Miner::start("t01000");
    let worker = Worker::start(&daemon, &miner);
    let offered = wait_for("the worker", || miner.state().joins.pop()).1["TaskTypes"].take();
    assert_eq!(offered, json!({"seal/v0/commit/2": {}, "seal/v0/provereplicaupdate/2": {}}));

    // The worker is killed as soon as it has accepted the calls, while the daemon is being upgraded.
    daemon.succeeds(&format!("drain {ADDR}"));
    worker.wait_until_paused("its calls wait for");
    let ids = tasks.each_ref().map(|task| miner.assign(&worker.address, task));
    drop(worker);
    let worker = Worker::start(&daemon, &miner);
    daemon.wait_until("held calls", || {
        let held = daemon.jobs("").into_iter().filter(|job| job["state"] == "pending");
        worker.log().matches("resumed").count() == 2 && held.count() == 2
    });
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success());
    worker.wait_for_log("waiting for the daemon");

    // The next daemon lacks its keys at first, and that is no reason to fail a sector.
    miner.state().is_away = true;
    fs::rename(daemon.path("keys"), daemon.path("hidden")).unwrap();
    daemon.restart();
    for id in &ids {
        let uuid = id["ID"].as_str().unwrap();
        worker.wait_for_log(&format!("{uuid}, which is valid and will be sent again"));
    }
    fs::rename(daemon.path("hidden"), daemon.path("keys")).unwrap();

    // The proofs are stored while the miner is away, so the third worker needs no daemon.
    for id in &ids {
        worker.wait_for_log(&format!("{} waits", id["ID"].as_str().unwrap()));
    }
    drop(worker);
    daemon.signal(Signal::KILL);
    let worker = Worker::start(&daemon, &miner);
    worker.wait_for_log("waiting for the miner");
    miner.state().restarts += 1;
    miner.state().is_away = false;
    for (index, request) in ["porep-2k-1.json", "snap-2k-1.json"].into_iter().enumerate() {
        let proof = wait_for("a proof", || miner.result(tasks[index].0, &ids[index])).unwrap();
        fs::write(daemon.path("proof"), proof).unwrap();
        assert!(daemon.upstream_accepts(request, "proof"));
    }
    daemon.wait_until("an empty folder", || files(&daemon, CALLS).is_empty());
}

#[test]
fn a_bad_call_is_accepted_and_then_fails_with_its_cause() {
    let daemon = Sandbox::with_keys("").serve(Setup::default());
    let miner = Miner::start("t01000");
    let worker = Worker::start(&daemon, &miner);
    let seal = commit2(&daemon);
    let update = replica_update(&daemon);
    let with = |task: &Task, index: usize, param: Value| {
        let mut task = task.clone();
        task.1[index] = param;
        task
    };
    // The worker then meets "already reported", and must take that as delivered.
    miner.state().answers_to_lose = 1;
    for (task, cause) in [
        (with(&seal, 0, sector(0, 5)), "is not for sector 0"),
        (with(&seal, 1, Value::Null), "Commit1's output: is damaged"),
        (with(&seal, 1, "\"\n".into()), "Phase1Out"),
        ((seal.0, json!([sector(1, 5)])), "parameters (1)"),
        (with(&update, 0, sector(3, 20)), "ProofType: 20"),
        (with(&update, 1, update.1[3].clone()), "sectorKey: is not the CID"),
        (with(&update, 4, json!(["?"])), "vanillaProofs.[0]: is not base64"),
        // This one decodes, and only its hashes show the damage.
        (with(&update, 1, update.1[2].clone()), "the new replica's leaf"),
    ] {
        let message = failure(&miner, &task, &miner.assign(&worker.address, &task), 0);
        assert!(message.contains(cause), "{cause}: {message}");
    }
    daemon.wait_until("an empty folder", || files(&daemon, CALLS).is_empty());
    assert!(worker.call("SealCommit2").unwrap_err().contains("-32602"));
    assert!(worker.call("GenerateWinningPoSt").unwrap_err().contains("-32601"));
}

#[test]
fn a_valid_call_that_the_daemon_keeps_failing_ends_only_when_the_miner_aborts_it() {
    let daemon = Daemon::start("daemon.kinds = ['wpost']");
    let miner = Miner::start("t01000");
    let worker = Worker::start(&daemon, &miner);
    worker.wait_until_paused("daemon.kinds leaves it out");
    let task = replica_update(&daemon);
    let id = miner.assign(&worker.address, &task);
    miner.state().listings = 0;
    daemon.wait_until("two tries", || miner.state().listings >= 2);
    assert!(miner.result(task.0, &id).is_none());

    miner.state().jobs.clear();
    assert!(failure(&miner, &task, &id, 0).contains("daemon.kinds"));
    daemon.wait_until("an empty folder", || files(&daemon, CALLS).is_empty());
}
