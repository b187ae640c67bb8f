//! A canary: judging a new backend by its first partitions.
//!
//! A canary's faults cost no job an attempt. After the first fault the devices get no more work, so that
//! the engine's user can swap back to the previous backend before any job is lost.

use super::{Canary, DeviceId, Payloads, Scheduler};

impl<P: Payloads> Scheduler<P> {
    pub(crate) fn canary(&self) -> Option<&Canary> {
        self.canary.as_ref().map(|run| &run.state)
    }

    /// Makes the canary ignore speed, so that only a fault can fail it.
    pub(crate) fn allow_slow_canary(&mut self) {
        self.canary.iter_mut().for_each(|run| run.is_timed = false);
    }

    pub(crate) fn end_canary(&mut self) {
        self.canary = None;
    }

    pub(super) fn has_canary_failed(&self) -> bool {
        matches!(self.canary(), Some(Canary::Failed(_)))
    }

    /// Whether the device belongs to a canary that has not passed.
    pub(super) fn is_canary(&self, device: DeviceId) -> bool {
        self.is_serving(device) && self.canary().is_some_and(|state| *state != Canary::Passed)
    }

    /// Fails a running canary because of a device's fault. Returns whether the device belongs to a canary
    /// that has failed, now or earlier.
    pub(super) fn fail_canary(&mut self, device: DeviceId, error: &str) -> bool {
        let is_canary = self.is_canary(device);
        if let Some(run) = self.canary.as_mut().filter(|_| is_canary)
            && let Canary::Running(_) = run.state
        {
            run.state = Canary::Failed(error.into());
        }
        is_canary
    }
}
