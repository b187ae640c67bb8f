//! Stored calls: shared by workers, damaged, or on a full disk. Each test starts its daemon last, so that
//! the calls stay open until then.

use super::*;

#[test]
fn workers_share_a_folder_and_each_finishes_only_its_own_miners_abandoned_calls() {
    let sandbox = Sandbox::with_keys("");
    let miner = Miner::start("t01000");
    let task = hollow_commit2();
    let mut command = worker_command(&sandbox, &miner, &format!("{LISTEN} --shutdown-timeout 0s"));
    let mut first = Worker::spawn(&sandbox, &mut command);
    let [whole, damaged] = [(); 2].map(|()| miner.assign(&first.address, &task));
    let mut paths = files(&sandbox, CALLS).into_iter();
    let path = paths.find(|it| it.to_str().unwrap().contains(damaged["ID"].as_str().unwrap()));
    File::options().write(true).open(path.unwrap()).unwrap().set_len(70).unwrap();
    first.terminate();
    first.assert_exits_well();
    assert!(first.log().contains("the miner still waits for 2 of its calls"));

    // A worker that has not reached the miner has claimed nothing, and still counts those calls.
    miner.state().is_away = true;
    let mut unjoined = Worker::start(&sandbox, &miner);
    unjoined.terminate();
    unjoined.assert_exits_well();
    assert!(unjoined.log().contains("the miner still waits for 2 of its calls"));
    miner.state().is_away = false;

    // The miner of another network has the same number.
    let other_miner = Miner::start("f01000");
    let other = Worker::start(&sandbox, &other_miner);
    other.wait_for_log("is for miner t01000");
    let second = Worker::start(&sandbox, &miner);
    assert!(failure(&miner, &task, &damaged, 101).contains("damaged"));
    second.wait_for_log("waiting for the daemon");

    // A worker leaves a running worker's calls alone, and takes them up when that one dies.
    let third = Worker::start(&sandbox, &miner);
    let own = miner.assign(&third.address, &task);
    // The worker names each of these files in the scan that finds it, so a whole scan lies between the two.
    for actor in ["t01001", "t01002"] {
        let name = format!("1000-9-{}.SealCommit2.{actor}.v1", whole["ID"].as_str().unwrap());
        let path = sandbox.path(CALLS).join(name);
        fs::write(&path, "").unwrap();
        third.wait_for_log(&format!("is for miner {actor}"));
        fs::remove_file(path).unwrap();
    }
    assert!(!third.log().contains("resumed"));
    drop(second);
    let daemon = sandbox.serve(Setup::default());
    for id in [&whole, &own] {
        assert!(failure(&miner, &task, id, 0).contains("Phase1Out"));
    }
    daemon.wait_until("an empty folder", || files(&daemon, CALLS).is_empty());
    assert!(other_miner.state().results.is_empty());
    third.wait_for_log("resumed");
}

#[test]
fn a_full_disk_pauses_the_worker_and_leaves_no_call_without_a_result() {
    let sandbox = Sandbox::with_keys("snap-2k");
    let faults = crate::daemon::storage::compile_faults(&sandbox);
    let miner = Miner::start("t01000");
    let task = hollow_commit2();
    let mut command = worker_command(&sandbox, &miner, LISTEN);
    command.env("LD_PRELOAD", faults).env("STATE_DIRECTORY", sandbox.path("state"));

    // One call is stored as soon as there is room. Of the other, only the id is stored before the kill.
    sandbox.inject("full_state", "");
    let worker = Worker::spawn(&sandbox, &mut command);
    let stored_late = miner.assign(&worker.address, &task);
    worker.wait_for_log("it goes on from memory");
    sandbox.clear("full_state");
    let is_stored =
        |path: &PathBuf| path.extension().unwrap() == "v1" && path.metadata().unwrap().len() > 0;
    wait_for("the call's file", || files(&sandbox, "state").into_iter().find(is_stored));
    sandbox.inject("full_state", "");
    let never_stored = miner.assign(&worker.address, &task);
    drop(worker);

    let daemon = sandbox.serve(Setup::default());
    let worker = Worker::spawn(&daemon, &mut command);
    worker.wait_until_paused("No space left on device");
    let from_memory = miner.assign(&worker.address, &task);
    failure(&miner, &task, &never_stored, 101);
    for id in [&stored_late, &from_memory] {
        assert!(failure(&miner, &task, id, 0).contains("Phase1Out"));
    }
    assert!(miner.state().joins.is_empty());
    daemon.clear("full_state");
    worker.wait_for_log("joined miner");
    daemon.wait_until("an empty folder", || files(&daemon, "state").is_empty());
}
