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
    /// Each is a job and its partition. All have one key and one priority.
    pub(crate) partitions: Vec<(JobId, usize)>,
    /// Whether it should make way for more urgent work. Its partitions then lose no attempt.
    pub(crate) is_preempted: bool,
    /// Whether its job has got a backup while it ran.
    pub(crate) is_overdue: bool,
    /// When it began or, if it is of high priority, when it last ended a phase.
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

/// One fault of a device. However many partitions it costs an attempt, it counts once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Incident {
    Call(CallId),
    /// The death of the executor of this generation.
    Crash(u64),
}

/// A partition's turn on a device.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) number: usize,
    pub(crate) device: DeviceId,
    pub(crate) ordinal: u32,
    pub(crate) incident: Incident,
    /// Its share of the call's time.
    pub(crate) proving: Duration,
}
