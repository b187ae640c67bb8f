//! The tally of a [canary](crate::scheduler::canary), and the verdict on its speed.

use std::time::Duration;

use crate::scheduler::call_times::{CallTimeHistory, Work};

/// A partition is clearly slower if its time exceeds the previous backend's usual time by both of these
/// margins.
const SLOWDOWN_PERCENT: u32 = 25;
const MIN_SLOWDOWN: Duration = Duration::from_millis(100);
/// Speed is judged once this many partitions have been compared, and also after the canary's last
/// partition.
const MIN_SAMPLES: usize = 5;

/// The state of a canary, which is a new backend whose first partitions are being watched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Canary {
    /// This many partitions are still to be watched.
    Running(usize),
    /// All watched partitions verified, and most of them were not clearly slower than before.
    Passed,
    /// The canary has failed, for this reason. No device gets work until the backend is swapped or the
    /// canary is ended.
    Failed(String),
}

pub(in crate::scheduler) struct CanaryRun {
    pub(in crate::scheduler) state: Canary,
    /// The previous backend's times.
    baseline: CallTimeHistory,
    /// False for a backend that is known to be slower, and is watched only for faults.
    pub(in crate::scheduler) is_timed: bool,
    /// How many partitions had a baseline time. `slower` counts those of them that were clearly slower.
    compared: usize,
    slower: usize,
}

impl CanaryRun {
    pub(in crate::scheduler) fn new(partitions: usize, baseline: CallTimeHistory) -> Self {
        Self {
            state: Canary::Running(partitions),
            baseline,
            is_timed: true,
            compared: 0,
            slower: 0,
        }
    }

    pub(in crate::scheduler) fn partition_proved(&mut self, work: &Work, time: Duration) {
        let Canary::Running(remaining) = &mut self.state else { return };
        *remaining -= 1;
        // An early start's time includes a wait, so it is an upper bound for any other call's time.
        let with_wait = || self.baseline.usual(&Work { started_early: true, ..work.clone() });
        if let Some(usual) = self.baseline.usual(work).or_else(with_wait) {
            let margin = MIN_SLOWDOWN.max(usual * SLOWDOWN_PERCENT / 100);
            self.compared += 1;
            self.slower += usize::from(time > usual + margin);
        }
        self.judge();
    }

    /// Counts a call as slower, because it was so late that its job's backup finished first.
    pub(in crate::scheduler) fn call_overtaken(&mut self) {
        if let Canary::Running(_) = self.state {
            self.compared += 1;
            self.slower += 1;
            self.judge();
        }
    }

    fn judge(&mut self) {
        let is_last = self.state == Canary::Running(0);
        let Self { compared, slower, .. } = *self;
        if self.is_timed && 2 * slower > compared && (is_last || compared >= MIN_SAMPLES) {
            self.state = Canary::Failed(format!(
                "{slower} of {compared} partitions were over {SLOWDOWN_PERCENT}% slower than before"
            ));
        } else if is_last {
            self.state = Canary::Passed;
        }
    }
}
