//! Where a proof's time went.

use std::time::Duration;

/// Times, summed over a statement's partitions. They overlap, so they add up to more than elapsed.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// Checking the partitions after the first, whose witness is its check.
    pub check: Duration,
    /// Making witnesses.
    pub synthesis: Duration,
    /// The calls into the backend.
    pub backend: Duration,
    /// Re-randomising and verifying.
    pub verification: Duration,
    /// The backend's own phases, in the order in which each first ended.
    pub phases: Vec<(String, Duration)>,
}

impl Timings {
    /// Adds `time` to the backend's phase `name`.
    pub fn add_phase(&mut self, name: &str, time: Duration) {
        match self.phases.iter_mut().find(|(known, _)| known == name) {
            Some((_, total)) => *total = total.saturating_add(time),
            None => self.phases.push((name.into(), time)),
        }
    }
}
