//! Starting a worker process, listening to it, and burying it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Fault, Worker, wire};
use crate::OUTPUT_TARGET;

/// The argument with which the engine starts its own program as a worker.
pub const WORKER_ARGUMENT: &str = "worker";

const MAX_LINE_BYTES: u64 = 4096;

impl Worker {
    /// Starts a process that has loaded nothing yet. It runs until [`Worker::end`], or the daemon's.
    pub(crate) fn spawn(watchdog: Duration) -> Result<Arc<Self>, Fault> {
        Self::try_spawn(watchdog).map_err(|error| Fault::Died(format!("cannot start: {error}")))
    }

    fn try_spawn(watchdog: Duration) -> io::Result<Arc<Self>> {
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        let (output, printer) = io::pipe()?;
        // This path is the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("proofbay")
            .arg(WORKER_ARGUMENT)
            .stdin(theirs)
            .stdout(printer.try_clone()?)
            .stderr(printer)
            .kill_on_drop(true)
            .spawn()?;
        let worker = Arc::new(Self {
            pid: child.id().unwrap_or(0),
            // SAFETY: an `OwnedFd` keeps one open descriptor for as long as it lives.
            socket: unsafe { AsyncFd::register(ours) }?,
            watchdog,
            next_call: Default::default(),
            calls: Default::default(),
            holdings: Default::default(),
            ended: Default::default(),
            gone: Default::default(),
        });
        tokio::spawn(log_output(pipe::Receiver::from_owned_fd(output.into())?, worker.pid));
        tokio::spawn(worker.clone().attend(child));
        Ok(worker)
    }

    async fn attend(self: Arc<Self>, mut child: Child) {
        loop {
            tokio::select! {
                biased;
                _ = self.ended() => break,
                message = self.socket.async_io(Interest::READABLE, |socket| wire::receive(socket)) => {
                    match message {
                        Ok((event, _)) => self.hear(event),
                        Err(_) => break,
                    }
                }
                _ = child.wait() => break,
            }
        }
        // A process that is dying already keeps its own status.
        let _ = child.start_kill();
        self.end(Fault::Died(child.wait().await.map_or_else(|error| error.to_string(), obituary)));
        let _ = self.gone.set(());
    }
}

fn obituary(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => {
            "was killed, by an operator or by the kernel for lack of memory".into()
        }
        _ => format!("crashed ({status})"),
    }
}

/// Puts whatever the process prints into the log, a line at a time.
async fn log_output(output: pipe::Receiver, worker: u32) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let text = String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, " ");
        if !text.is_empty() {
            tracing::info!(target: OUTPUT_TARGET, worker, "{text}");
        }
        line.clear();
    }
}
