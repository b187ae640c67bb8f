//! A canary: judging a new backend by its first partitions.
//!
//! Its faults cost no job an attempt. From the first of them the devices get no more work, so that
//! the engine's user can swap the backend back before any job is lost.

use super::{Canary, DeviceId, Payloads, Scheduler};

impl<P: Payloads> Scheduler<P> {
    pub(crate) fn canary(&self) -> Option<&Canary> {
        self.canary.as_ref().map(|run| &run.state)
    }

    /// Has only faults fail the canary.
    pub(crate) fn allow_slow_canary(&mut self) {
        self.canary.iter_mut().for_each(|run| run.is_timed = false);
    }

    pub(crate) fn end_canary(&mut self) {
        self.canary = None;
    }

    pub(super) fn has_canary_failed(&self) -> bool {
        matches!(self.canary(), Some(Canary::Failed(_)))
    }

    /// Counts a device's fault against the canary. Returns whether the device is a canary's.
    pub(super) fn fail_canary(&mut self, device: DeviceId, error: &str) -> bool {
        let is_serving = self.is_serving(device);
        let Some(run) = self.canary.as_mut().filter(|_| is_serving) else { return false };
        if let Canary::Running(_) = run.state {
            run.state = Canary::Failed(error.into());
        }
        run.state != Canary::Passed
    }
}
