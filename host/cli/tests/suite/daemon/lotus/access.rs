//! Only the miner is served, and no token is shown.

use proofbay_client::proto::MAX_REQUEST_BYTES;

use super::miner::{ADMIN_TOKEN, CALLBACK_TOKEN, READ_TOKEN, post};
use super::*;

#[test]
fn a_body_is_read_only_after_an_admin_token_and_within_the_limit() {
    let sandbox = Sandbox::with_keys("");
    let miner = Miner::start("t01000");
    let mut command = worker_command(&sandbox, &miner, LISTEN);
    let worker = Worker::spawn(&sandbox, command.env("RUST_LOG", "trace,hyper=trace"));
    // No body is sent, so a worker that waited for one would not answer.
    let status =
        |token, length| post(&worker.address, token, length, "").unwrap()[9..12].to_owned();
    for token in ["", "secret.of.a.stranger", READ_TOKEN] {
        assert_eq!(status(token, 1000), "401", "{token}");
    }
    assert_eq!(status(CALLBACK_TOKEN, MAX_REQUEST_BYTES + 1), "413");
    assert!(post(&worker.address, CALLBACK_TOKEN, 1, "{").unwrap().contains("-32700"));

    // A known token needs no miner. The caller with a new one is held until the miner is back.
    miner.state().is_away = true;
    assert_eq!(worker.call("Paths"), Ok(json!([])));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| status(ADMIN_TOKEN, 0));
        let tries = || miner.state().missed.iter().filter(|it| it.contains(ADMIN_TOKEN)).count();
        wait_for("the worker to ask again", || (tries() > 2).then_some(()));
        miner.state().is_away = false;
        assert_eq!(caller.join().unwrap(), "200");
    });

    let task = ("SealCommit2", json!([sector(1, 5), null]));
    failure(&miner, &task, &miner.assign(&worker.address, &task), 0);
    worker.wait_for_log("the miner has the failure");
    assert!(worker.log().contains("refused 127.0.0.1") && !worker.log().contains("secret"));
}

#[test]
fn a_worker_that_is_set_up_wrongly_exits_with_the_cause() {
    let sandbox = Sandbox::with_keys("");
    let miner = Miner::start("t01000");
    let assert_fails = |api_info: &str, flags: &str, cause: &str| {
        let mut command = worker_command(&sandbox, &miner, flags);
        let output = command.env("MINER_API_INFO", api_info).output().unwrap();
        let log = text(&output.stderr);
        assert!(!output.status.success() && log.contains(cause), "{cause}: {log}");
        assert!(!log.contains("secret"), "{log}");
    };
    let good = miner.api_info();
    assert_fails("", LISTEN, "MINER_API_INFO is not set");
    assert_fails(ADMIN_TOKEN, LISTEN, "a token and a colon");
    assert_fails(&good.replace("operator", "past"), LISTEN, "refuses the token");
    assert_fails(&good.replace(ADMIN_TOKEN, READ_TOKEN), LISTEN, "lacks the admin permission");
    let other_path = format!("{ADMIN_TOKEN}:http://127.0.0.1:{}/other", miner.port);
    assert_fails(&other_path, LISTEN, "does not answer as lotus-miner does");
    assert_fails(&good, &format!("--listen 127.0.0.1:{}", miner.port), "cannot listen");
    assert_fails(&good, &format!("{LISTEN} --advertise [::]:3457"), "cannot call a wildcard");
    // Lotus would read 0 as no limit.
    assert_fails(&good, &format!("{LISTEN} --concurrent 0"), "--concurrent");
    fs::write(sandbox.path("file"), "").unwrap();
    assert_fails(&good, &format!("{LISTEN} --state-dir file"), "no call can be stored");
    // A full node has the miner's version, and no actor.
    miner.state().actor = "";
    assert_fails(&good, LISTEN, "does not answer as lotus-miner does");
    miner.state().api_version = 0x01_06_00;
    assert_fails(&good, LISTEN, "version 1.6");
}

#[test]
fn the_unit_is_sound() {
    const UNIT: &str = "proofbay-lotus-worker.service";
    let Some(analyze) = find_tool("systemd-analyze") else { return };
    let sandbox = Sandbox::with_keys("");
    let unit = fs::read_to_string(crate::daemon::deployment::config(UNIT)).unwrap();
    fs::write(sandbox.path(UNIT), unit.replace("/opt/proofbay/bin/proofbay", PROOFBAY)).unwrap();
    let output = sandbox.command(&analyze, &format!("verify --man=no ./{UNIT}")).output().unwrap();
    assert!(output.status.success() && !text(&output.stderr).contains("proofbay"), "{output:?}");
    // The threshold is ten times the exposure that it prints.
    let arguments = format!("security --offline=true --threshold=20 ./{UNIT}");
    let output = sandbox.command(&analyze, &arguments).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stdout));
}
