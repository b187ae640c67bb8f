//! `proofbay jobs`, and the state folder behind it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::harness::*;

#[test]
fn what_happened_to_each_job_outlives_the_daemon() {
    let mut daemon = Daemon::start(STATE_DIR);
    let sha256 = daemon.state()["backend"]["sha256"].clone();
    daemon.inject("panic", "1");
    let retried = daemon.assert_proves().job_id;
    daemon.inject("unsupported", "4");
    let label = "'); DROP TABLE jobs;\n\u{1b}[2J";
    let failed = daemon
        .prove(SubmitProofRequest { request_id: label.into(), ..daemon.normal_request(1) })
        .job_id;
    let cancelled = daemon.submit_held();
    assert!(
        daemon
            .succeeds(&format!("jobs cancel {} {ADDR}", cancelled.to_uppercase()))
            .contains("cancelled")
    );
    daemon.fails(&format!("jobs cancel {retried} {ADDR}"), "has ended already, as completed");
    let interrupted = daemon.submit_held();
    assert_eq!(daemon.jobs("")[0]["state"], "running");
    daemon.wait_until("the request", || {
        daemon.path(format!("state/requests/{failed}.json")).exists()
    });
    daemon.fails(&format!("jobs show 0-0 {ADDR}"), "there is no job");
    daemon.signal(Signal::KILL);
    daemon.exit();
    let listed = daemon.succeeds("jobs --failed --state-dir state");
    let newest = listed.lines().nth(1).unwrap();
    assert!(newest.starts_with(&interrupted) && newest.contains(" interrupted "), "{listed}");
    assert!(listed.contains(&failed));
    daemon.restart();

    let states = |arguments| {
        let jobs = daemon.jobs(arguments).into_iter();
        Vec::from_iter(jobs.map(|job| {
            format!("{} {}", job["id"].as_str().unwrap(), job["state"].as_str().unwrap())
        }))
    };
    let expected = [
        interrupted + " interrupted",
        cancelled + " cancelled",
        failed.clone() + " failed",
        retried.clone() + " completed",
    ];
    assert_eq!(
        (states(""), states("--failed"), states("--limit 1")),
        (expected.to_vec(), expected[..3].to_vec(), expected[..1].to_vec())
    );

    let job = daemon.jobs(&format!("show {retried}")).remove(0);
    let attempts = job["attempts"].as_array().unwrap();
    assert!(
        attempts.len() == 2 && attempts[0]["error"].as_str().unwrap().contains("panicked"),
        "{job}"
    );
    assert!(
        attempts[1]["outcome"] == "proved"
            && attempts[1]["device"] == "0"
            && attempts[1]["backend"] == sha256
    );
    assert!(job["circuit"] == "wpost-2k" && job["phases"].to_string().contains("witness"));
    assert_eq!(daemon.jobs(&format!("show {failed}"))[0]["request_id"], label);
    let shown = daemon.succeeds(&format!("jobs show {failed} {ADDR}"))
        + &daemon.succeeds(&format!("jobs {ADDR}"));
    assert!(
        shown.contains("failed 4 times")
            && shown.contains("jobs save")
            && !shown.contains('\u{1b}'),
        "{shown}"
    );

    let save = |job: &str, address: &str| format!("jobs save {job} --out saved.json {address}");
    daemon.fails(&save(&failed, &format!("--addr {}", daemon.tcp())), "only on a Unix socket");
    daemon.fails(&save(&retried, ADDR), "is not kept");
    daemon.fails(&save("../backend", ADDR), "is not kept");
    daemon.succeeds(&save(&failed, ADDR));
    daemon.succeeds("prove saved.json --params keys --out proof");
    assert!(daemon.upstream_accepts("wpost-2k-1.json", "proof"));
    for private in ["saved.json".into(), "state".into(), format!("state/requests/{failed}.json")] {
        assert_eq!(daemon.path(private).metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn a_successor_leaves_the_old_daemons_jobs_to_it() {
    let mut daemon = Daemon::start(STATE_DIR);
    let job = daemon.submit_held();
    // The daemon answers `jobs` only after it has written all earlier records, so the job is on disk after
    // this.
    assert_eq!(daemon.jobs("").len(), 1);
    let stored_state = |daemon: &Daemon| {
        let shown = daemon.succeeds(&format!("jobs show {job} --json --state-dir state"));
        serde_json::from_str::<serde_json::Value>(&shown).unwrap()["state"].clone()
    };
    let successor = daemon.spawn(daemon.command(PROOFBAY, "serve -c config.toml --take-over"));
    let mut old = std::mem::replace(&mut daemon.process, successor);
    daemon.wait_for_log("took over");
    assert!(daemon.jobs("--failed").is_empty());
    assert_eq!(stored_state(&daemon), "pending");

    daemon.clear("hold");
    assert!(old.wait().unwrap().success());
    assert_eq!(stored_state(&daemon), "completed");
}

#[test]
fn a_state_folder_that_is_damaged_or_cannot_be_made_fails_no_proof() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    fs::write(sandbox.path("state"), "a file").unwrap();
    let mut daemon = sandbox.serve(Setup { config: STATE_DIR, env: &[] });
    (0..2).for_each(|_| drop(daemon.assert_proves()));
    let listed = daemon.run(&format!("jobs {ADDR}"));
    assert!(
        text(&listed.stdout).lines().count() == 3
            && text(&listed.stderr).contains("warning: only this run's")
    );
    assert_eq!(daemon.log().matches("cannot write the history").count(), 1);
    assert!(daemon.metric("proofbay_history_errors_total") >= 4.0);
    fs::remove_file(daemon.path("state")).unwrap();
    daemon.assert_proves();
    daemon.wait_for_log("the history is written again");

    daemon.signal(Signal::TERM);
    daemon.exit();
    for file in ["history.sqlite", "backend.json"] {
        fs::write(daemon.path("state").join(file), [b'x'; 5000]).unwrap();
    }
    daemon.restart();
    let job = daemon.assert_proves().job_id;
    daemon.stop_and_restart();
    assert!(daemon.jobs("").len() == 1 && daemon.jobs("")[0]["id"] == *job);
    assert_eq!(fs::read(daemon.path("state/history.damaged.sqlite")).unwrap(), [b'x'; 5000]);
}
