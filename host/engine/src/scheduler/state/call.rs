//! A call to the backend, and the attempts that it makes.

use std::time::Duration;

use proofbay_plugin_api::Priority;

use crate::scheduler::{CallId, DeviceId, JobId};

/// A call that has not returned.
pub(crate) struct Call {
    pub(crate) device: DeviceId,
    pub(crate) ordinal: u32,
    /// The device's `restarts` when the call began.
    pub(crate) generation: u64,
    /// The partitions in the call, each as a job and an index. All have the same key and priority.
    pub(crate) partitions: Vec<(JobId, usize)>,
    /// Whether the call began before its witness was whole.
    pub(crate) started_early: bool,
    /// Whether the call is to be cancelled for more urgent work. Its partitions then lose no attempt.
    pub(crate) is_preempted: bool,
    /// Whether the call's job got a backup while the call was running.
    pub(crate) is_overdue: bool,
    /// When the call began or, if its job has a deadline or is backed up, when the call last finished a
    /// phase.
    pub(crate) silent_since: Duration,
    pub(crate) is_cancelled: bool,
}

impl Call {
    pub(crate) fn priority(&self) -> Priority {
        self.partitions[0].0.priority()
    }

    pub(crate) fn is_of_any(&self, jobs: &[JobId]) -> bool {
        self.partitions.iter().any(|(job, _)| jobs.contains(job))
    }
}

/// Identifies one fault of a device. The fault counts as one strike, however many partitions lose an
/// attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Incident {
    Call(CallId),
    /// The death of the executor of this generation.
    Crash(u64),
}

/// One try at proving a partition on a device.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) number: usize,
    pub(crate) device: DeviceId,
    pub(crate) ordinal: u32,
    pub(crate) incident: Incident,
    /// The partition's share of the call's time.
    pub(crate) proving: Duration,
    /// Whether that time includes waiting for the witness.
    pub(crate) started_early: bool,
}
