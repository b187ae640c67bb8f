//! Storage that hangs, or is full.

use std::fs;

use rustix::process::Signal;

use super::harness::*;

/// Compiles `storage_faults.c` to the sandbox's `faults.so`, and returns that path.
pub(super) fn compile_faults(sandbox: &Sandbox) -> std::path::PathBuf {
    fs::write(sandbox.path("faults.c"), include_str!("storage_faults.c")).unwrap();
    let compiled =
        sandbox.command("cc", "-shared -fPIC -o faults.so faults.c -ldl").output().unwrap();
    assert!(compiled.status.success(), "{compiled:?}");
    sandbox.path("faults.so")
}

/// A sandbox in which `faults.so` is `storage_faults.c`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    compile_faults(&sandbox);
    fs::create_dir(sandbox.path("state")).unwrap();
    sandbox
}

fn start(config: &str) -> Daemon {
    let sandbox = sandbox();
    let shim = sandbox.path("faults.so");
    sandbox.serve(Setup { config, env: &[("LD_PRELOAD", shim.to_str().unwrap())] })
}

#[test]
fn with_the_key_folder_hung_only_jobs_that_need_it_wait_and_they_say_why() {
    let config =
        format!("{STATUS_LISTEN}\nsrs.preload = ['wpost-2k']\ndaemon.shutdown_timeout = 0");
    let mut daemon = start(&config);
    daemon.wait_for_log("preloaded wpost-2k");
    daemon.inject("hang_keys", "");
    // More jobs than any pool has threads.
    let cold =
        SubmitProofRequest { priority: Priority::Normal.into(), ..daemon.request("winning-2k", 1) };
    let waiting = [(); 8].map(|()| daemon.submit(cold.clone()));
    (0..5).for_each(|_| daemon.reload(&config));
    daemon.assert_proves();

    daemon.wait_for_log("does not answer; jobs whose key");
    assert!(daemon.wait_for_log("it waits for the winning-2k key").contains("key folder"));
    assert!(
        daemon.jobs(&format!("show {}", waiting[7]))[0]["waiting_for"]
            .as_str()
            .unwrap()
            .contains("has not answered")
    );
    assert!(daemon.http("GET /readyz/winning").contains("has not answered"));
    assert!(
        daemon.http("GET /readyz/wpost").contains(" 200 ")
            && daemon.http("GET /healthz").contains(" 200 ")
    );
    for job in waiting {
        call!(daemon, cancel_proof(CancelProofRequest { job_id: job })).unwrap();
    }
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success());
}

#[test]
fn a_state_folder_that_is_full_or_hung_delays_no_proof_and_no_stop() {
    let mut daemon = start(&format!("{STATE_DIR}\nlogging.trace = 'state/trace.json'"));
    daemon.assert_proves();
    daemon.inject("full_state", "");
    daemon.assert_proves();
    assert!(daemon.wait_for_log("cannot write the history").contains("full"));
    assert!(daemon.succeeds(&format!("backend swap cpu {ADDR}")).contains("until a restart"));
    daemon.clear("full_state");
    daemon.succeeds(&format!("backend rollback {ADDR}"));
    daemon.assert_proves();
    daemon.wait_for_log("the history is written again");

    daemon.inject("hang_state", "");
    daemon.assert_job_fails(
        SubmitProofRequest { vanilla_proofs: Vec::new(), ..daemon.normal_request(1) },
        &[],
    );
    daemon.assert_proves();
    let listed = daemon.run(&format!("jobs {ADDR}"));
    assert!(
        text(&listed.stdout).lines().count() == 6
            && text(&listed.stderr).contains("does not answer"),
        "{listed:?}"
    );
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success());
}

#[test]
fn a_log_on_storage_that_is_full_or_hung_delays_no_proof_and_no_stop() {
    let sandbox = sandbox();
    sandbox.configure("");
    // The faults apply to any folder whose name ends in `state`.
    fs::create_dir(sandbox.path("log_state")).unwrap();
    let mut command = sandbox.command("sh", "-c");
    command.args([r#"exec "$0" serve -c config.toml 2>log_state/log"#, PROOFBAY]);
    command.env("LD_PRELOAD", sandbox.path("faults.so"));
    let mut daemon = sandbox.serve_with(command);
    let log = || fs::read_to_string(daemon.path("log_state/log")).unwrap();

    daemon.inject("full_state", "");
    daemon.assert_wins();
    daemon.clear("full_state");
    let job = daemon.assert_wins().job_id;
    daemon.wait_until("the count", || {
        log().contains("lines of the log here") && log().contains(&job)
    });

    daemon.inject("hang_state", "");
    daemon.assert_wins();
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().success());
}
