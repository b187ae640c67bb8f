//! One `proofbay-witness` process. `host/witness/src/protocol.rs` describes the protocol that it speaks.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// The first bytes that the process must write. They end in the protocol's version.
const GREETING: &[u8; 30] = b"proofbay-witness protocol 001\n";
/// How long to wait for the greeting. `proofbay-witness` greets before it does any work, so only some other
/// program would take this long.
const GREETING_TIME: Duration = Duration::from_secs(30);
/// A wasm has at most 4 GiB of memory, and no reply is larger.
const LONGEST_REPLY: u64 = 4 << 30;

/// The answer to a request.
pub(super) enum Reply {
    Success(Vec<u8>),
    UnusableWasm(String),
    Rejected(String),
    MemoryLimit,
    Failed(String),
}

/// A running process, which is killed when this is dropped.
pub(super) struct Process {
    child: Child,
    /// The process's stdin and stdout. Unlike a pipe, a socket has timeouts.
    socket: UnixStream,
    started: Instant,
    time_limit: Duration,
}

impl Process {
    /// Starts the process, and checks its greeting. An error is the end of a sentence that begins with the
    /// program's name.
    pub(super) fn start(command: Command) -> Result<Self, String> {
        let mut process =
            Self::spawn(command).map_err(|error| format!("cannot be started: {error}"))?;
        let mut greeting = [0; GREETING.len()];
        if process.read_exact(&mut greeting).is_err() || greeting != *GREETING {
            return Err("is not the proofbay-witness of this release; install both programs from \
                        one archive, or run scripts/build-witness again"
                .into());
        }
        Ok(process)
    }

    fn spawn(mut command: Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // SAFETY: `lower_priority` runs between `fork` and `exec`, where it must not allocate or take a lock.
        // It only makes system calls.
        unsafe { command.pre_exec(lower_priority) };
        // In a process group of its own, the process does not get the terminal's Ctrl-C. So it keeps working
        // while a stopping daemon finishes its jobs.
        let child = command.process_group(0).spawn()?;
        Ok(Self { child, socket, started: Instant::now(), time_limit: GREETING_TIME })
    }

    /// Sends a request and waits for its reply. The error is `TimedOut` if that takes over `time_limit`.
    /// After any error the process is of no more use.
    pub(super) fn ask(&mut self, request: &[u8], time_limit: Duration) -> io::Result<Reply> {
        (self.started, self.time_limit) = (Instant::now(), time_limit);
        self.write_all(&(request.len() as u64).to_le_bytes())?;
        self.write_all(request)?;

        let mut header = [0; 9];
        self.read_exact(&mut header)?;
        let [status, length @ ..] = header;
        let length = u64::from_le_bytes(length);
        if length > LONGEST_REPLY {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        self.read_exact(&mut body)?;
        let text = |body: &[u8]| String::from_utf8_lossy(body).into_owned();
        Ok(match status {
            0 => Reply::Success(body),
            1 => Reply::UnusableWasm(text(&body)),
            2 => Reply::Rejected(text(&body)),
            3 => Reply::MemoryLimit,
            _ => Reply::Failed(text(&body)),
        })
    }

    /// Kills a process that has stopped answering, and describes how it ended. The result is the end of a
    /// sentence that begins with the program's name.
    pub(super) fn describe_end(mut self) -> String {
        let _ = self.child.kill();
        match self.child.wait() {
            Ok(status) => format!("ended without an answer ({status})"),
            Err(_) => "ended without an answer".into(),
        }
    }

    #[cfg(test)]
    pub(super) fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.time_limit.saturating_sub(self.started.elapsed());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

/// Turns `WouldBlock`, which is how a socket reports its timeout, into `TimedOut`.
fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
}

impl Read for Process {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(self.time_left()?))?;
        self.socket.read(buffer).map_err(name_timeout)
    }
}

impl Write for Process {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(self.time_left()?))?;
        self.socket.write(buffer).map_err(name_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Lowers the calling process's CPU priority. Anyone who sends inputs can keep the witness programs busy, and
/// proving should get the processor first.
pub(super) fn lower_priority() -> io::Result<()> {
    Ok(rustix::process::nice(10).map(drop)?)
}
