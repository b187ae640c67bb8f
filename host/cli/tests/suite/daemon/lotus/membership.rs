//! Joining the miner, and leaving it.

use super::*;

/// A daemon that is ready for Snaps. It reads the key only for a valid request.
fn ready_daemon() -> Daemon {
    Sandbox::with_keys("snap-2k").serve(Setup::default())
}

#[test]
fn the_worker_joins_each_session_of_the_miner_and_leaves_when_its_calls_have_ended() {
    let daemon = ready_daemon();
    let miner = Miner::start("t01000");
    let flags = "--listen 0.0.0.0:0 --concurrent 5 --shutdown-timeout 1h";
    let mut worker = Worker::spawn(&daemon, &mut worker_command(&daemon, &miner, flags));
    let next_join = || wait_for("the worker to join", || miner.state().joins.pop());
    let (address, answers) = next_join();
    assert_eq!(address, worker.address);
    assert_eq!(answers["Version"], 67328);
    assert_eq!(answers["TaskTypes"], json!({"seal/v0/provereplicaupdate/2": {}}));
    let resources = &answers["Info"]["Resources"];
    assert_eq!(answers["Info"]["IgnoreResources"], true);
    assert!(resources["CPUs"].as_u64() > Some(0) && resources["MemPhysical"].as_u64() > Some(0));
    for task in ["seal/v0/commit/2", "seal/v0/provereplicaupdate/2"] {
        let limit = |number: u8| &resources["Resources"][task][number.to_string()]["MaxConcurrent"];
        assert!((0..20).all(|number| limit(number) == 5), "{resources}");
    }

    miner.state().restarts += 1;
    assert_eq!(next_join().1["Session"], answers["Session"]);

    // Another miner at the same address gets neither the worker nor the first miner's result.
    miner.state().actor = "t01001";
    miner.state().restarts += 1;
    let task = hollow_commit2();
    let id = miner.assign(&worker.address, &task);
    worker.wait_for_log("the miner was t01000 and is now t01001");
    worker.wait_for_log("it is for t01000, and the miner is now t01001");
    assert!(miner.result(task.0, &id).is_none() && miner.state().joins.is_empty());

    worker.terminate();
    worker.wait_until_paused("the worker is stopping");
    miner.state().actor = "t01000";
    // The worker stays for this answer, which has the miner forget it.
    let session = wait_for("the last answer", || match worker.call("Session") {
        Err(error) if error.contains("the worker is stopping") => None,
        answer => Some(answer),
    });
    assert_eq!(session.unwrap(), "00000000-0000-0000-0000-000000000000");
    assert!(miner.result(task.0, &id).is_some());
    worker.assert_exits_well();
    assert!(worker.log().contains("no call left") && files(&daemon, CALLS).is_empty());
}

#[test]
fn a_worker_that_the_miner_cannot_call_back_says_so() {
    let daemon = ready_daemon();
    let miner = Miner::start("t01000");
    let first = Worker::start(&daemon, &miner);
    first.wait_for_log("joined miner t01000");
    let flags = format!("{LISTEN} --advertise {}", first.address);
    let second = Worker::spawn(&daemon, &mut worker_command(&daemon, &miner, &flags));
    assert!(second.wait_for_log("has found another worker").contains("--advertise"));
    // This port belongs to the test, and closes every connection.
    let away = Miner::start("t01000");
    away.state().is_away = true;
    let flags = format!("{LISTEN} --advertise 127.0.0.1:{}", away.port);
    let third = Worker::spawn(&daemon, &mut worker_command(&daemon, &miner, &flags));
    assert!(third.wait_for_log("cannot join as").contains("--advertise"));
    assert!(!second.log().contains("joined") && !third.log().contains("joined"));
}
