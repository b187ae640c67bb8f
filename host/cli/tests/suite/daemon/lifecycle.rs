//! Starting and stopping.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use super::harness::*;

/// A `Prove` call that runs while the test goes on.
fn held_call(daemon: &Daemon) -> impl FnOnce() -> AwaitProofResponse + use<> {
    daemon.inject("hold", "");
    let call = daemon.start_call(daemon.normal_request(1));
    daemon.wait_until("the call", || daemon.calls("prove").len() == 1);
    || call().unwrap()
}

#[test]
fn sigterm_takes_posts_and_lets_running_jobs_finish() {
    let mut daemon = Daemon::start("");
    let result = held_call(&daemon);
    let worker = daemon.worker();
    // systemd signals every process of the service.
    kill(worker, Signal::TERM);
    daemon.signal(Signal::TERM);
    daemon.wait_until("health", || !daemon.is_healthy());
    daemon.assert_valid("wpost-2k-2", &daemon.prove(daemon.request("wpost-2k", 2)));
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &result());
    assert!(daemon.exit().success() && !is_alive(worker) && !daemon.path("run/socket").exists());
    assert_eq!(daemon.calls("prove").len(), 2);
}

#[test]
fn a_held_call_that_no_daemon_will_answer_is_refused_at_a_second_signal() {
    let mut daemon = Daemon::start("daemon.shutdown_timeout = '1h'");
    daemon.succeeds(&format!("drain {ADDR}"));
    let status = daemon.command(PROOFBAY, &format!("status {ADDR}")).output().unwrap();
    let status = text(&status.stdout);
    assert!(
        status.contains("DRAINED") && status.contains("not served: there is no key"),
        "{status}"
    );
    let held = daemon.start_held_sealing();
    daemon.signal(Signal::TERM);
    daemon.wait_for_log("stopping;");
    daemon.assert_proves();
    daemon.signal(Signal::TERM);
    assert_eq!(held().unwrap_err().code(), tonic::Code::Unavailable);
    assert!(daemon.exit().success());
}

#[test]
fn a_job_that_outlasts_the_stated_time_is_cancelled() {
    let mut daemon = Daemon::start("daemon.shutdown_timeout = '200ms'");
    let result = held_call(&daemon);
    daemon.signal(Signal::INT);
    let result = result();
    assert!(result.status() == Status::Cancelled && result.error_message.contains("send it again"));
    assert!(daemon.exit().success());
}

#[test]
fn it_starts_cleanly_after_sigkill_and_leaves_no_worker() {
    let mut daemon = Daemon::start("");
    daemon.inject("hang", "1");
    let job_id = daemon.submit(daemon.normal_request(1));
    let worker = daemon.worker();
    daemon.wait_until("the hang", || !daemon.path("script/hang").exists());
    daemon.signal(Signal::KILL);
    daemon.exit();
    daemon.wait_until("the worker to go", || !is_alive(worker));

    assert!(daemon.path("run/socket").exists());
    daemon.restart();
    assert_ne!(daemon.assert_proves().job_id, job_id);
}

#[test]
fn it_never_takes_a_live_daemons_socket_or_another_file() {
    let daemon = Daemon::start("");
    daemon.fails("serve -c config.toml", "another daemon is listening there");
    daemon.fails(&format!("serve -c config.toml -l {}", daemon.tcp()), "is in use");
    daemon.fails("serve -c config.toml --listen unix://config.toml", "a file that is no socket");
    assert!(daemon.path("config.toml").is_file());
    daemon.assert_proves();
}

#[test]
fn a_socket_whose_file_is_removed_is_bound_again_with_its_mode_and_group() {
    let group = rustix::process::getegid().as_raw();
    let mut daemon =
        Daemon::start(&format!("daemon.socket_mode = '0640'\ndaemon.socket_group = {group}"));
    let path = daemon.path("run/socket");
    for _ in 0..2 {
        let file = path.metadata().unwrap();
        assert_eq!((file.mode() & 0o777, file.gid()), (0o640, group));
        fs::remove_dir_all(daemon.path("run")).unwrap();
        daemon.wait_until("the new file", || UnixStream::connect(&path).is_ok());
        daemon.assert_proves();
    }
    daemon.wait_for_log("has bound it again");
    assert!(daemon.take_over().wait().unwrap().success());
    daemon.assert_proves();
    daemon.configure("daemon.socket_group = 'no such group'");
    daemon.fails("serve -c config.toml", "a group of this machine");
}

#[test]
fn every_question_to_a_frozen_daemon_has_a_time_limit() {
    let daemon = Daemon::start("");
    daemon.signal(Signal::STOP);
    for command in [
        "status",
        "jobs",
        "jobs show 1",
        "jobs cancel 1",
        "jobs save 1 --out r.json",
        "drain --wait",
        "resume",
        "reload",
        "backend swap cpu",
        "backend rollback",
    ] {
        daemon.fails(&format!("{command} {ADDR} --timeout 100ms"), "has not answered within 100ms");
    }
}

#[test]
fn a_config_saved_on_windows_just_works() {
    let mut daemon = Daemon::start("");
    let config = "\u{feff}[Daemon]\r\nListen = \"UNIX://run/socket\"\r\n[backend]\r\npath = \"CPU\"\r\n[gpus]\r\ngpu_workers_per_device = 2\r\n";
    for bytes in
        [config.into(), config.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()]
    {
        daemon.signal(Signal::TERM);
        daemon.exit();
        fs::write(daemon.path("config.toml"), bytes).unwrap();
        daemon.restart();
        daemon.wait_for_log("gpus.gpu_workers_per_device has no effect");
    }
}
