//! Where a proof's time went.

use std::time::Duration;

use crate::{Phase, PhaseEvent};

/// Times, summed over a statement's partitions. Phases overlap, so the sums can exceed the elapsed time.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// Checking the request's partitions before any is proved.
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
    /// Adds a phase's duration to the matching sum. A phase without a field here is ignored.
    pub fn record(&mut self, event: &PhaseEvent) {
        let total = match &event.phase {
            Phase::Check => &mut self.check,
            Phase::Witness => &mut self.synthesis,
            Phase::Call => &mut self.backend,
            Phase::Verify => &mut self.verification,
            Phase::Backend(name) => return self.add_phase(name, event.duration),
            _ => return,
        };
        *total += event.duration;
    }

    /// Adds `time` to the backend's phase `name`.
    pub fn add_phase(&mut self, name: &str, time: Duration) {
        match self.phases.iter_mut().find(|(known, _)| known == name) {
            Some((_, total)) => *total = total.saturating_add(time),
            None => self.phases.push((name.into(), time)),
        }
    }
}
