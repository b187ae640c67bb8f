//! A canary: judging a new backend by its first partitions.
//!
//! Its faults cost no job an attempt. From the first of them the devices get no more work, so that
//! the engine's user can swap the backend back before any job is lost.

use std::time::Duration;

use super::call_times::CallTimeHistory;
use super::{DeviceId, Payloads, Scheduler};

/// A partition is clearly slower if it exceeds the earlier usual time by both of these.
const SLOWDOWN_PERCENT: u32 = 25;
const MIN_SLOWDOWN: Duration = Duration::from_millis(100);
/// Speed is judged from so many partitions on, and at the last.
const MIN_SAMPLES: usize = 5;

/// How a new backend's trial stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Canary {
    /// So many more partitions are to be watched.
    Running(usize),
    /// All verified, and they were not clearly slower.
    Passed,
    /// It has failed, for this reason. No device gets work until a swap, or the canary's end.
    Failed(String),
}

pub(super) struct CanaryRun {
    state: Canary,
    /// The times of the backend before.
    baseline: CallTimeHistory,
    /// How many partitions had a baseline, and how many of those were clearly slower.
    compared: usize,
    slower: usize,
}

impl CanaryRun {
    pub(super) fn new(partitions: usize, baseline: CallTimeHistory) -> Self {
        Self { state: Canary::Running(partitions), baseline, compared: 0, slower: 0 }
    }

    pub(super) fn partition_proved(&mut self, key: &str, time: Duration) {
        let Canary::Running(remaining) = &mut self.state else { return };
        *remaining -= 1;
        if let Some(usual) = self.baseline.usual(key) {
            let margin = MIN_SLOWDOWN.max(usual * SLOWDOWN_PERCENT / 100);
            self.compared += 1;
            self.slower += usize::from(time > usual + margin);
        }
        self.judge();
    }

    /// A call was so late that its job's backup has beaten it.
    pub(super) fn call_overtaken(&mut self) {
        if let Canary::Running(_) = self.state {
            self.compared += 1;
            self.slower += 1;
            self.judge();
        }
    }

    fn judge(&mut self) {
        let is_last = self.state == Canary::Running(0);
        let Self { compared, slower, .. } = *self;
        if 2 * slower > compared && (is_last || compared >= MIN_SAMPLES) {
            self.state = Canary::Failed(format!(
                "{slower} of {compared} partitions were over {SLOWDOWN_PERCENT}% slower than before"
            ));
        } else if is_last {
            self.state = Canary::Passed;
        }
    }
}

impl<P: Payloads> Scheduler<P> {
    pub(crate) fn canary(&self) -> Option<&Canary> {
        self.canary.as_ref().map(|run| &run.state)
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
