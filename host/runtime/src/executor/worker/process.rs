//! Starting a worker process, logging what it prints, and reaping it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Connection, Fault, Worker};
use crate::executor::BUS_ERROR;
use crate::one_line;

/// The command-line argument with which the program starts a copy of itself as a worker.
pub const WORKER_ARGUMENT: &str = "worker";

/// The `tracing` target of each line that a worker prints.
pub const OUTPUT_TARGET: &str = "output";

const MAX_LINE_BYTES: u64 = 4096;

impl Worker {
    /// Starts a worker that has loaded nothing yet. The worker is killed if it sends no message about a
    /// pending call for as long as `watchdog`.
    pub fn spawn(watchdog: Duration) -> Result<Self, Fault> {
        Self::try_spawn(watchdog).map_err(|error| Fault::Died(format!("cannot start: {error}")))
    }

    fn try_spawn(watchdog: Duration) -> io::Result<Self> {
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let connection = Arc::new(Connection::new(ours, watchdog)?);
        let (output, output_writer) = io::pipe()?;
        // This path is the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("proofbay")
            .arg(WORKER_ARGUMENT)
            .stdin(theirs)
            .stdout(output_writer.try_clone()?)
            .stderr(output_writer)
            .kill_on_drop(true)
            .spawn()?;
        let pid = child.id().unwrap_or(0);
        tokio::spawn(log_output(pipe::Receiver::from_owned_fd(output.into())?, pid));
        tokio::spawn(run_until_exit(connection.clone(), child));
        Ok(Self { pid, connection })
    }
}

async fn run_until_exit(connection: Arc<Connection>, mut child: Child) {
    tokio::select! {
        biased;
        _ = connection.closed.wait() => {}
        () = connection.receive_all() => {}
        _ = child.wait() => {}
    }
    // If the process is already dying, the kill does not change its exit status.
    let _ = child.start_kill();
    let reason = child.wait().await.map_or_else(|error| error.to_string(), exit_reason);
    connection.close(Fault::Died(reason));
    let _ = connection.reaped.set(());
}

fn exit_reason(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => {
            "was killed, by an operator or by the kernel for lack of memory".into()
        }
        Some(libc::SIGBUS) => BUS_ERROR.into(),
        _ => format!("crashed ({status})"),
    }
}

/// Puts whatever the process prints into the log, a line at a time.
async fn log_output(output: pipe::Receiver, worker: u32) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let text = one_line(&String::from_utf8_lossy(line.trim_ascii_end()));
        if !text.is_empty() {
            tracing::info!(target: OUTPUT_TARGET, worker, "{text}");
        }
        line.clear();
    }
}
