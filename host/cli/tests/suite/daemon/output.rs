//! A standard output or error that is closed, full, or never read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::ptr::{null, null_mut};

use rustix::process::Signal;

use super::harness::*;

const CTRL_S: &[u8] = b"\x13";

fn full() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

/// Writes empty lines to an output until its buffer is full, so that the next write would block.
fn fill(output: &mut File) {
    rustix::io::ioctl_fionbio(&*output, true).unwrap();
    while output.write(b"\n").is_ok() {}
    rustix::io::ioctl_fionbio(&*output, false).unwrap();
}

/// A pipe, a socket and a terminal, each as a pair of its reading end and its writing end.
fn outputs() -> [(File, File); 3] {
    let pipe = io::pipe().unwrap();
    let socket = UnixStream::pair().unwrap();
    let [mut screen, mut terminal] = [0; 2];
    // SAFETY: `openpty` takes null for its last three arguments, and the descriptors that it has just
    // made have no other owner.
    let terminal = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        (OwnedFd::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    };
    [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into()), terminal]
        .map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Starts a daemon with the WinningPoSt key, and with `log` as its standard error.
fn serve_into(log: File) -> Daemon {
    let sandbox = Sandbox::with_keys("winning-2k");
    sandbox.configure(STATUS_LISTEN);
    // The harness sets standard error itself. So `log` is passed as standard input, and the shell redirects
    // standard error to it.
    let mut command = sandbox.command("sh", "-c");
    command.args([r#"exec "$0" serve -c config.toml 2>&0 </dev/null"#, PROOFBAY]).stdin(log);
    sandbox.serve_with(command)
}

#[test]
fn with_a_log_that_nobody_reads_the_daemon_proves_answers_and_stops() {
    for (reader, mut log) in outputs() {
        let mut daemon = serve_into(log.try_clone().unwrap());
        let address = BufReader::new(&reader).lines().find_map(|line| {
            Some(line.unwrap().split_once("status is at http://")?.1.trim().to_owned())
        });
        if log.is_terminal() {
            (&reader).write_all(CTRL_S).unwrap();
        }
        fill(&mut log);

        daemon.inject("print", "");
        daemon.inject("panic", "1");
        (0..2).for_each(|_| drop(daemon.assert_wins()));
        let mut http = TcpStream::connect(address.unwrap()).unwrap();
        let mut reply = String::new();
        http.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
        http.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(" 200 "), "{reply}");
        daemon.signal(Signal::TERM);
        assert!(daemon.exit().success());
    }
}

#[test]
fn with_a_log_that_is_full_or_closed_the_daemon_proves_and_stops() {
    for log in [full(), OwnedFd::from(closed_pipe()).into()] {
        let mut daemon = serve_into(log);
        daemon.assert_wins();
        daemon.signal(Signal::TERM);
        assert!(daemon.exit().success());
    }
}

#[test]
fn a_processor_answers_every_task_whatever_its_log_is() {
    const TASKS: usize = 50;
    let sandbox = Sandbox::with_keys("");
    let tasks = String::from_iter((0..TASKS).map(|id| format!("{{\"id\":{id},\"task\":0}}\n")));
    fs::write(sandbox.path("tasks"), tasks).unwrap();
    let [(_unread, mut stalled), ..] = outputs();
    fill(&mut stalled);
    for log in [Stdio::from(full()), closed_pipe().into(), stalled.into()] {
        let mut command = sandbox.command(PROOFBAY, &format!("processor c2 {ADDR}"));
        command.stdin(File::open(sandbox.path("tasks")).unwrap()).stderr(log);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(text(&output.stdout).matches("err_msg").count(), TASKS);
    }
}

#[test]
fn a_command_keeps_its_exit_status_when_its_outputs_are_full_or_closed() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.request("wpost-2k", 1);
    let cases = [
        ("setup wpost-2k --params new", 0),
        ("prove wpost-2k-1.json --out proof --params keys", 0),
        ("prove missing.json absent.json --out proofs", 1),
        ("submit missing.json --addr unix://nowhere", 1),
        ("jobs --state-dir nowhere", 1),
        ("serve -c missing.toml", 1),
        ("--help", 0),
        ("nonsense", 2),
    ];
    let outputs: [fn() -> Stdio; 2] = [|| full().into(), || closed_pipe().into()];
    for (arguments, code) in cases {
        for output in outputs {
            let mut command = sandbox.command(PROOFBAY, arguments);
            command.env("RUST_LOG", "debug").stdout(output()).stderr(output());
            assert_eq!(command.status().unwrap().code(), Some(code), "{arguments}");
        }
    }
    assert!(sandbox.upstream_accepts("wpost-2k-1.json", "proof"));

    let mut verify = sandbox.command(PROOFBAY, "verify wpost-2k-1.json proof --params keys");
    let output = verify.stdout(full()).output().unwrap();
    assert!(text(&output.stderr).contains("cannot write to standard output"), "{output:?}");
}
