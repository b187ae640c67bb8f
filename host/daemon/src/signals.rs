//! The signals that stop the daemon.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::observe::ulimit;

/// SIGTERM, SIGINT and SIGXCPU. The kernel sends SIGXCPU every second once the soft limit on CPU time is
/// reached, and kills the process at the hard limit. SIGXCPU counts only as the first stop signal, because a
/// repeat would end the jobs at once.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    cpu_time: Signal,
    is_stopping: bool,
}

impl StopSignals {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            cpu_time: signal(SignalKind::from_raw(libc::SIGXCPU))?,
            is_stopping: false,
        })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.cpu_time.recv(), if !self.is_stopping => {
                tracing::error!("{}", ulimit::explain("stopping at SIGXCPU".into()));
            }
        }
        self.is_stopping = true;
    }
}
