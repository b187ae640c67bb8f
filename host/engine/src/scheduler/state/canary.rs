//! The tally of a [canary](crate::scheduler::canary), and the verdict on its speed.

use std::time::Duration;

use crate::scheduler::call_times::CallTimeHistory;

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

pub(in crate::scheduler) struct CanaryRun {
    pub(in crate::scheduler) state: Canary,
    /// The times of the backend before.
    baseline: CallTimeHistory,
    /// How many partitions had a baseline, and how many of those were clearly slower.
    /// False for a backend that is known to be slower, and is watched only for faults.
    pub(in crate::scheduler) is_timed: bool,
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

    pub(in crate::scheduler) fn partition_proved(&mut self, key: &str, time: Duration) {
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
