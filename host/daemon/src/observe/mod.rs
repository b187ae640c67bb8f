//! How operators see what the daemon is doing: the log, metrics, the history, the timeline and the trace.
//!
//! Nothing here decides anything, and nothing here makes a job wait.

pub mod history;
pub mod logging;
pub(crate) mod metrics;
pub(crate) mod timeline;
pub(crate) mod timing;
pub(crate) mod trace;
pub(crate) mod ulimit;
pub(crate) mod writer_thread;
