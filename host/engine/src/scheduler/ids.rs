//! How the scheduler names jobs, devices and calls.

use std::cmp::Reverse;

use proofbay_plugin_api::Priority;

/// Of two jobs, the one with the smaller id is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId {
    pub(super) priority: Reverse<Priority>,
    /// The number of the first job in this job's group. That is the job's own number, unless jobs are
    /// sorted by kind.
    pub(super) group: u64,
    pub(super) place_in_group: usize,
    /// No other job has this number.
    pub(super) number: u64,
}

impl JobId {
    pub(crate) fn priority(self) -> Priority {
        self.priority.0
    }
}

/// No two devices have the same id, even under different backends.
pub(crate) type DeviceId = u64;

/// No two calls have the same id.
pub(crate) type CallId = u64;
