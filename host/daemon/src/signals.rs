//! The signals that stop the daemon.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::observe::ulimit;

/// SIGTERM and SIGINT, and the first SIGXCPU. The kernel sends that each second from the soft limit on
/// CPU time, and kills at the hard one.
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
