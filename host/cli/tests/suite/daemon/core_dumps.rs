//! No process writes a core dump, which would hold its tokens, requests and witnesses.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::harness::*;

/// Lets the command dump as large a core as the machine allows. Also drops the capabilities with which root
/// could inspect other processes, so that the test behaves as it does for an ordinary user.
fn unprivileged(mut command: Command) -> Command {
    let prepare = || {
        let maximum = getrlimit(Resource::Core).maximum;
        setrlimit(Resource::Core, Rlimit { current: maximum, maximum })?;
        for right in
            [CapabilitySet::SYS_PTRACE, CapabilitySet::DAC_OVERRIDE, CapabilitySet::DAC_READ_SEARCH]
        {
            // This fails for an ordinary user, who has none of these capabilities anyway.
            let _ = remove_capability_from_bounding_set(right);
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is allowed between `fork` and `exec`.
    unsafe { command.env_remove("PROOFBAY_DEBUGGABLE").pre_exec(prepare) };
    command
}

#[test]
fn neither_the_daemon_nor_its_worker_dumps_core_and_a_backend_still_opens_every_key() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.configure("");
    sandbox.inject("opens_key", "");
    let command = unprivileged(sandbox.command(PROOFBAY, "serve -c config.toml"));
    let mut daemon = sandbox.serve_with(command);
    daemon.inject("abort", "1");
    daemon.assert_proves();
    let crash = daemon.wait_for_log("SIGABRT");
    assert!(!crash.contains("core dumped"), "{crash}");

    daemon.signal(Signal::ABORT);
    let status = daemon.exit();
    assert!(status.signal() == Some(libc::SIGABRT) && !status.core_dumped(), "{status}");
}

#[test]
fn a_command_dumps_no_core_and_is_closed_to_its_user_unless_it_is_debuggable() {
    let sandbox = Sandbox::with_keys("");
    for debuggable in ["", "1"] {
        let mut command = unprivileged(sandbox.command(PROOFBAY, &format!("processor c2 {ADDR}")));
        command.env("PROOFBAY_DEBUGGABLE", debuggable).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next();
        assert!(ready.unwrap().unwrap().contains("ready"));

        // The "not dumpable" flag stops a core dump from being piped to a handler, and also closes
        // `/proc/PID/fd` to other processes. So reading that folder shows whether the flag is set.
        let path = format!("/proc/{}/fd/0", process.id());
        let mut look = unprivileged(sandbox.command("readlink", &path));
        assert_eq!(look.output().unwrap().status.success(), debuggable == "1");

        kill(process.id(), if debuggable == "1" { Signal::KILL } else { Signal::ABORT });
        assert!(!process.wait().unwrap().core_dumped());
    }
}
