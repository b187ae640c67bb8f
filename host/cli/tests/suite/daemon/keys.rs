//! Resident keys, and the memory budget.

use std::fs;

use tonic::Code;

use super::harness::*;

fn preload(daemon: &Daemon, circuit: &str) -> tonic::Result<PreloadSrsResponse> {
    call!(daemon, preload_srs(PreloadSrsRequest { circuit_id: circuit.into() }))
}

fn evict(daemon: &Daemon, circuit: &str) -> tonic::Result<EvictSrsResponse> {
    call!(daemon, evict_srs(EvictSrsRequest { circuit_id: circuit.into() }))
}

fn loaded(daemon: &Daemon) -> Vec<String> {
    daemon.status().loaded_srs.into_iter().map(|key| key.circuit_id).collect()
}

/// How many keys' shared memory a process has mapped.
fn mapped(pid: u32) -> usize {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().matches("proofbay-key").count()
}

/// Reloads the daemon with a budget that leaves ordinary jobs `bytes` for keys and witnesses.
fn set_usable_budget(daemon: &Daemon, bytes: u64, more: &str) {
    daemon.reload(&format!("memory.total_budget = {}\n{more}", bytes * 32 / 27));
}

#[test]
fn preloading_and_evicting_reach_the_device_and_the_memory() {
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(Setup {
        config: "srs.preload = ['winning-2k', 'snap-2k']",
        env: &[("PROOFBAY_DEBUGGABLE", "1")],
    });
    assert!(daemon.wait_for_log("cannot preload snap-2k").contains("does not exist"));
    daemon.wait_for_log("preloaded winning-2k");
    assert!(
        !preload(&daemon, "WPOST-2K").unwrap().already_loaded
            && preload(&daemon, "wpost-2k").unwrap().already_loaded
    );
    let keys = daemon.status().loaded_srs;
    assert!(
        keys.len() == 2 && keys.iter().all(|key| key.tier() == srs_status::Tier::Hot),
        "{keys:?}"
    );
    assert_eq!(daemon.assert_proves().srs_load_ms, 0);

    let job = daemon.submit_held();
    assert_eq!(daemon.status().loaded_srs[1].ref_count, 1);
    assert!(evict(&daemon, "wpost-2k").unwrap_err().message().contains("in use"));
    daemon.clear("hold");
    daemon.result(&job);
    let before = [daemon.process.id(), daemon.worker()].map(mapped);
    assert_eq!(
        evict(&daemon, "wpost-2k").unwrap(),
        EvictSrsResponse { was_loaded: true, freed_bytes: keys[1].size_bytes }
    );
    assert_eq!([daemon.process.id(), daemon.worker()].map(mapped), before.map(|count| count - 1));
    assert_eq!(
        (daemon.calls("drop").len(), daemon.state()["memory"]["key_bytes"].as_u64()),
        (1, Some(keys[0].size_bytes))
    );
    assert!(!evict(&daemon, "wpost-2k").unwrap().was_loaded);
    assert_eq!(preload(&daemon, "wpost-3k").unwrap_err().code(), Code::InvalidArgument);
    assert!(daemon.assert_proves().srs_load_ms > 0);
}

#[test]
fn what_can_never_fit_is_refused_with_both_numbers() {
    let daemon = Daemon::start("memory.total_budget = '4MiB'");
    daemon.assert_job_fails(
        daemon.normal_request(1),
        &["wpost-2k needs", "MiB of memory", "the budget of 4.0 MiB"],
    );
    assert_eq!(preload(&daemon, "wpost-2k").unwrap_err().code(), Code::ResourceExhausted);
    let large = SubmitProofRequest { vanilla_proof: vec![0; 1 << 20], ..daemon.normal_request(1) };
    let refusal = call!(daemon, submit_proof(large)).unwrap_err();
    assert!(
        refusal.code() == Code::OutOfRange && refusal.message().contains("needs 2.0 MiB"),
        "{refusal}"
    );
    assert_eq!(daemon.status().pinned_memory_bytes, 0);
}

#[test]
fn an_idle_key_makes_room_in_time_and_the_winning_key_never_does() {
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(Setup::default());
    let _ = ["winning-2k", "wpost-2k"].map(|circuit| preload(&daemon, circuit).unwrap());
    let sizes: Vec<_> = daemon.status().loaded_srs.iter().map(|key| key.size_bytes).collect();
    let room = sizes.iter().max().unwrap() + sizes.iter().min().unwrap() / 2;

    evict(&daemon, "wpost-2k").unwrap();
    set_usable_budget(&daemon, room, "memory.eviction_min_idle = 0");
    daemon.assert_job_fails(daemon.request("wpost-2k", 1), &["wpost-2k needs"]);
    assert_eq!(loaded(&daemon), ["winning-2k"]);

    // A job without a deadline waits until the other key has been idle for long enough.
    evict(&daemon, "winning-2k").unwrap();
    set_usable_budget(&daemon, room, "memory.eviction_min_idle = '1h'");
    daemon.assert_proves();
    let winning = daemon.request("winning-2k", 1);
    let low_priority =
        daemon.submit(SubmitProofRequest { priority: Priority::Low.into(), ..winning.clone() });
    daemon.wait_until("its check", || daemon.log().matches("check_ms").count() == 3);
    assert!(!daemon.has_ended(&low_priority) && loaded(&daemon) == ["wpost-2k"]);
    daemon.assert_valid("winning-2k-1", &daemon.prove(winning));
    daemon.assert_valid("winning-2k-1", &daemon.result(&low_priority));
    assert_eq!(loaded(&daemon), ["winning-2k"]);
    let status = daemon.status();
    assert!(status.pinned_memory_bytes <= status.pinned_memory_limit_bytes);
}

#[test]
fn keys_that_do_not_fit_on_the_device_together_take_turns() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.inject("large_keys", "");
    let daemon = sandbox.serve(Setup::default());
    daemon.assert_proves();
    daemon.assert_valid("winning-2k-1", &daemon.prove(daemon.request("winning-2k", 1)));
    let tiers: Vec<_> = daemon.status().loaded_srs.iter().map(SrsStatus::tier).collect();
    assert_eq!(tiers, [srs_status::Tier::Hot, srs_status::Tier::Warm]);
}

#[test]
fn a_damaged_key_is_named_and_a_repair_needs_no_restart() {
    let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(Setup::default());
    let path = daemon.copy_key("wpost-2k");
    let other = fs::read(daemon.copy_key("winning-2k")).unwrap();
    let good = fs::read(&path).unwrap();
    let mut flipped = good.clone();
    let mut swapped = good.clone();
    flipped[100_000] ^= 4;
    for (bytes, cause) in [
        (&[][..], "it is empty"),
        (&good[..good.len() / 2], "cut short"),
        (b"<html><body>502 Bad Gateway</body></html>", "error page"),
        (&flipped, "not on the curve"),
        (&other, "another circuit"),
    ] {
        fs::write(&path, bytes).unwrap();
        daemon.assert_job_fails(
            daemon.normal_request(1),
            &[path.to_str().unwrap(), cause, "fetch it again"],
        );
    }

    // Two points of H change places, which only a failed proof reveals. The key is at fault, so the device
    // must not be retired.
    let h = fs::metadata(path.with_extension("vk")).unwrap().len() as usize + 4;
    swapped[h..h + 192].rotate_left(96);
    fs::write(&path, swapped).unwrap();
    for _ in 0..2 {
        daemon.assert_job_fails(
            daemon.normal_request(1),
            &["does not verify", "check the key's digest"],
        );
    }
    assert_eq!(daemon.log().matches("read the wpost-2k key").count(), 1);
    fs::write(&path, good).unwrap();
    daemon.assert_proves();
}

#[test]
fn a_key_file_can_be_truncated_while_it_is_in_use() {
    let daemon = Daemon::start("");
    let path = daemon.copy_key("wpost-2k");
    let job = daemon.submit_held();
    fs::write(path, "").unwrap();
    daemon.inject("no_memo", "");
    kill(daemon.worker(), rustix::process::Signal::KILL);
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
}

#[test]
fn a_development_key_needs_permission() {
    let daemon = Daemon::start("");
    daemon.assert_proves();
    daemon.reload("srs.allow_development = false");
    daemon.assert_job_fails(
        daemon.normal_request(1),
        &["no chain would accept", "srs.allow_development"],
    );
}

#[test]
fn after_a_reload_no_job_that_was_waiting_uses_the_old_folder() {
    let daemon = Daemon::start("");
    let running = daemon.submit_held();
    let waiting = [(); 3].map(|()| daemon.submit(daemon.normal_request(1)));
    daemon.wait_until("a second witness", || daemon.log().matches("witness_ms").count() == 2);
    daemon.reload("srs.param_cache = 'elsewhere'");
    let later = daemon.submit(daemon.normal_request(1));
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&running));
    for job in waiting.iter().chain([&later]) {
        assert!(daemon.result(job).error_message.contains("\"elsewhere/"));
    }
}
