//! What has gone wrong with a partition so far.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::scheduler::DeviceId;

/// A device counts as too small once this many attempts in a row have found it so. A single finding could
/// come from a moment in which another key was being loaded.
const FINDINGS_NEEDED: usize = 2;

/// A partition's failed attempts.
#[derive(Default)]
pub(crate) struct Failures {
    pub(crate) devices: Vec<DeviceId>,
    /// How many of the failures count towards the partition's limit of attempts.
    pub(crate) count: usize,
    /// The total time for which the partition has been paused for lack of device memory.
    pub(crate) memory_wait: Duration,
    pub(crate) paused_until: Duration,
    pub(crate) shortages: Shortages,
}

impl Failures {
    pub(crate) fn any(&self) -> bool {
        !self.devices.is_empty()
    }

    pub(crate) fn happened_on(&self, device: DeviceId) -> bool {
        self.devices.contains(&device)
    }

    pub(crate) fn ran_out_of_memory(&self) -> bool {
        !self.memory_wait.is_zero()
    }

    pub(crate) fn is_paused(&self, now: Duration) -> bool {
        now < self.paused_until
    }
}

/// The devices that a partition's latest attempts have found too small. Each has the number of such
/// findings in a row, and the reason.
#[derive(Default)]
pub(crate) struct Shortages(pub(crate) BTreeMap<DeviceId, (usize, String)>);

impl Shortages {
    /// Why the device is too small, if that is certain.
    pub(crate) fn lasting_on(&self, device: DeviceId) -> Option<&str> {
        let (findings, reason) = self.0.get(&device)?;
        (*findings >= FINDINGS_NEEDED).then_some(reason)
    }
}
