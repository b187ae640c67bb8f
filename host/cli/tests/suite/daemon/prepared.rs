//! Prepared keys, whose files the workers map.

use std::fs;

use rustix::process::Signal;

use super::harness::*;

const CONFIG: &str = "backend.path = 'built-in'\nbackend.options = {}\nsrs.prepared_dir = 'fast'\nsrs.preload = ['wpost-2k']";

/// How often the key has been read: from its prepared file, and in all.
fn reads(daemon: &Daemon) -> [usize; 2] {
    ["from its prepared file", "read the wpost-2k key"]
        .map(|line| daemon.log().matches(line).count())
}

#[test]
fn a_file_that_is_replaced_cut_or_overwritten_in_use_costs_at_most_an_attempt() {
    let (sandbox, [_, prepared]) = Sandbox::with_prepared_key();
    let good = fs::read(&prepared).unwrap();
    let daemon = sandbox.serve(Setup { config: CONFIG, env: &[] });
    let failures = || daemon.log().matches("attempt=2").count().min(1);
    daemon.assert_proves();

    // Change the file in place, so that the workers' mappings see the change. First move points, which gives
    // a wrong proof; further down, cut the file short.
    let mut swapped = good.clone();
    swapped[8192..][..96 * 100].rotate_left(96);
    fs::write(&prepared, swapped).unwrap();
    daemon.assert_proves();
    assert_eq!((reads(&daemon), failures()), ([1, 2], 1));
    assert!(
        daemon.log().contains("has changed or failed in use") && daemon.log().contains("checksum")
    );

    // A preloaded key that has been read again gets a trial proof, and cannot be evicted during it.
    let wait_for_trial = || daemon.wait_until("the trial", || daemon.is_serving("wpost"));
    let evict = || {
        let request = EvictSrsRequest { circuit_id: "wpost-2k".into() };
        daemon.wait_until("the eviction", || call!(daemon, evict_srs(request.clone())).is_ok());
    };
    wait_for_trial();
    fs::write(&prepared, &good).unwrap();
    evict();
    daemon.assert_proves();
    fs::File::options().write(true).open(&prepared).unwrap().set_len(5000).unwrap();
    daemon.assert_proves();
    wait_for_trial();
    assert!(!daemon.log().contains("attempt=3"));

    fs::write(&prepared, &good).unwrap();
    evict();
    daemon.assert_proves();
    let before = reads(&daemon);
    proofbay_groth16::WholeFile::write(&prepared, b"another file").unwrap();
    daemon.assert_proves();
    assert_eq!(reads(&daemon), before);
}

#[test]
#[ignore = "slow: seven proofs that no memo holds"]
fn a_backend_without_the_extension_gets_the_params_and_is_refused_without_them() {
    let (sandbox, [params, _]) = Sandbox::with_prepared_key();
    let aside = sandbox.path("aside");
    fs::rename(&params, &aside).unwrap();
    sandbox.install("older", "faulty");
    let daemon = sandbox.serve(Setup { config: CONFIG, env: &[] });
    daemon.assert_proves();
    assert!(daemon.is_serving("wpost"));
    let swap = format!("backend swap older {ADDR}");
    daemon.fails(&swap, "does not take a prepared key that is in use");

    fs::rename(aside, params).unwrap();
    let jobs = [1, 2, 1, 2].map(|seed| (seed, daemon.submit(daemon.normal_request(seed))));
    daemon.succeeds(&swap);
    for (seed, job) in jobs {
        daemon.assert_valid(&format!("wpost-2k-{seed}"), &daemon.result(&job));
    }
    daemon.assert_proves();
    assert!(reads(&daemon) == [1, 2] && !daemon.log().contains("attempt failed"));
}

#[test]
#[ignore = "slow: three proofs that no memo holds"]
fn a_bus_error_is_blamed_once_on_the_mapped_file_and_then_on_the_backend() {
    let (sandbox, _) = Sandbox::with_prepared_key();
    sandbox.install("mine", "cpu");
    let daemon = sandbox.serve(Setup { config: CONFIG, env: &[] });
    daemon.succeeds(&format!("backend swap mine --canary 9 {ADDR}"));
    let crash = || {
        daemon.assert_proves();
        let worker = daemon.worker();
        // Rust's handler for stack overflows swallows the first SIGBUS, so keep sending until the worker is
        // gone.
        daemon.wait_until("the crash", || {
            let pid = rustix::process::Pid::from_raw(worker as i32).unwrap();
            rustix::process::kill_process(pid, Signal::BUS).is_err()
        });
    };
    crash();
    daemon.wait_for_log("has changed or failed in use");
    daemon.assert_proves();
    assert!(reads(&daemon) == [2, 2] && !daemon.log().contains("the canary has failed"));
    crash();
    assert!(daemon.wait_for_log("the canary has failed").contains("SIGBUS"));
}

#[test]
fn a_prepared_key_serves_in_the_budget_that_plan_gives_and_its_params_does_not() {
    use crate::plan::{CONFIG, plan};

    let (sandbox, [_, prepared]) = Sandbox::with_prepared_key();
    sandbox.configure(CONFIG);
    let planned = plan(&sandbox, "").remove(0);
    let needed = planned["memory_bytes"].as_u64().unwrap();
    // Requests get an eighth of the budget and critical jobs a thirty-second, which leaves 27/32 for this
    // job.
    let config = format!("{CONFIG}\nmemory.total_budget = {}", needed * 32 / 27 + 4);
    let daemon = sandbox.serve(Setup { config: &config, env: &[] });
    daemon.assert_proves();
    let counted = daemon.status().loaded_srs[0].size_bytes;
    assert!((needed * 4 / 5..needed).contains(&counted), "{counted} of {planned}");

    // This damage is found only while the file is read. By then the budget has counted the key as a mapped
    // one, and has no room to fall back to the `.params`.
    let sound = fs::read(&prepared).unwrap();
    let mut damaged = sound.clone();
    *damaged.last_mut().unwrap() ^= 1;
    call!(daemon, evict_srs(EvictSrsRequest { circuit_id: "wpost-2k".into() })).unwrap();
    fs::write(&prepared, damaged).unwrap();
    daemon.assert_job_fails(daemon.normal_request(1), &["prepare the key"]);
    fs::write(&prepared, sound).unwrap();
    daemon.assert_proves();
}
