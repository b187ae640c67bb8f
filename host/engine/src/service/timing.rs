//! Phases as tracing events, each emitted as it ends.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use super::Ticket;

/// The target of an event for a phase that has just ended. Its message is a whole `CUZK_TIMING`
/// line. Its fields are `phase`; `start_us`, on the [`clock`], and `us`; and, where they
/// apply, `job`, `partition` and `device`.
pub const TIMING_TARGET: &str = "timing";

/// The target of an event for a line that a backend has printed.
pub const OUTPUT_TARGET: &str = "output";

/// The time on the clock of timing events, which the daemon and its workers share.
pub fn clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A phase, and whose it is.
pub(super) struct Span {
    name: String,
    pub(super) ticket: Option<Arc<Ticket>>,
    partition: Option<usize>,
    device: Option<u32>,
}

impl Span {
    /// The name may be a backend's, and so anything.
    pub(super) fn new(name: &str, ticket: Option<Arc<Ticket>>, partition: Option<usize>) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        Self { name: name.chars().take(40).map(plain).collect(), ticket, partition, device: None }
    }

    pub(super) fn on_device(self, ordinal: u32) -> Self {
        Self { device: Some(ordinal), ..self }
    }

    /// Runs `work` as this phase, and gives its time too.
    pub(super) fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let start = clock();
        let output = work();
        let end = clock();
        self.emit(end, end - start);
        (output, end - start)
    }

    pub(super) fn emit(&self, end: Duration, length: Duration) {
        let Self { name, ticket, partition, device } = self;
        let job = ticket.as_ref().map(|ticket| ticket.id.as_str());
        let mut line = format!("CUZK_TIMING: {name}_ms={}", length.as_millis());
        let _ = job.map(|job| write!(line, " job={job}"));
        let _ = partition.map(|partition| write!(line, " partition={partition}"));
        let _ = device.map(|device| write!(line, " device={device}"));
        tracing::info!(
            target: TIMING_TARGET,
            phase = name,
            start_us = end.saturating_sub(length).as_micros() as u64,
            us = length.as_micros() as u64,
            job,
            partition,
            device,
            "{line}"
        );
    }
}
