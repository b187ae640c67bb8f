//! A WindowPoSt whose call starts before its witness is whole.

use super::harness::*;

/// In how many steps the witness of `job` was made.
fn witness_steps(daemon: &Daemon, job: &str) -> usize {
    let count = |phase: &str| {
        let start = format!("CUZK_TIMING: {phase}_ms=");
        let is_of_job = |line: &&str| line.starts_with(&start) && line.contains(&format!("{job} "));
        daemon.log().lines().filter(is_of_job).count()
    };
    daemon.wait_until("the job's last line", || count("queue_wait") == 1);
    count("witness")
}

#[test]
fn only_an_idle_device_starts_early_and_a_retry_needs_no_new_witness() {
    let daemon = Daemon::start("");
    daemon.assert_proves();
    daemon.inject("segfault", "1");
    assert_eq!(witness_steps(&daemon, &daemon.assert_proves().job_id), 2);

    let held = daemon.submit_held();
    let queued = daemon.submit(daemon.normal_request(1));
    let is_made =
        |line: &str| line.contains(" witness_ms=") && line.contains(&format!("{queued} "));
    daemon.wait_until("the queued job's witness", || daemon.log().lines().any(is_made));
    daemon.clear("hold");
    for job in [&held, &queued] {
        daemon.assert_valid("wpost-2k-1", &daemon.result(job));
    }
    assert_eq!(witness_steps(&daemon, &queued), 1);
}

#[test]
fn damaged_sectors_that_show_during_the_call_count_against_no_device() {
    let daemon = Daemon::start("");
    daemon.assert_proves();
    let worker = daemon.worker();
    let mut damaged = daemon.request("wpost-2k", 1);
    damaged.vanilla_proofs[1][9] ^= 1;
    for _ in 0..8 {
        daemon.assert_job_fails(damaged.clone(), &["sector", "make the vanilla proof again"]);
    }
    daemon.assert_proves();
    assert_eq!(daemon.worker(), worker);
    assert!(!daemon.log().contains("attempt=2"), "{}", daemon.log());
}
