//! How long a partition usually takes on a device, under each key.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The usual time is the median of this many recent times.
const SAMPLES: usize = 9;

/// The latest times under one backend, by the key's name.
#[derive(Default)]
pub(super) struct CallTimeHistory(BTreeMap<String, VecDeque<Duration>>);

impl CallTimeHistory {
    pub(super) fn record(&mut self, key: &str, time: Duration) {
        let times = self.0.entry(key.into()).or_default();
        times.push_front(time);
        times.truncate(SAMPLES);
    }

    pub(super) fn usual(&self, key: &str) -> Option<Duration> {
        let mut times = Vec::from(self.0.get(key)?.clone());
        times.sort();
        Some(times[(times.len() - 1) / 2])
    }
}
