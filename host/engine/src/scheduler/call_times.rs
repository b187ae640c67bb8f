//! How long a partition usually takes on a device, under each key.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The usual time is the median of this many recent times.
const SAMPLES: usize = 9;

/// A sort of partition. Partitions of one sort take about the same time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Work {
    /// The key's name.
    pub(super) key: String,
    /// A call that [starts early](super::early_start) also waits for its witness.
    pub(super) started_early: bool,
}

/// The latest times under one backend.
#[derive(Default)]
pub(super) struct CallTimeHistory(BTreeMap<Work, VecDeque<Duration>>);

impl CallTimeHistory {
    pub(super) fn record(&mut self, work: &Work, time: Duration) {
        let times = self.0.entry(work.clone()).or_default();
        times.push_front(time);
        times.truncate(SAMPLES);
    }

    pub(super) fn usual(&self, work: &Work) -> Option<Duration> {
        let mut times = Vec::from(self.0.get(work)?.clone());
        times.sort();
        Some(times[(times.len() - 1) / 2])
    }
}
