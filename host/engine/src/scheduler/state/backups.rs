//! What an original job records for all its copies.

use std::time::Duration;

use crate::Failure;
use crate::scheduler::DeviceId;

/// A job's [backups](crate::scheduler::backup) so far.
#[derive(Default)]
pub(crate) struct Backups {
    pub(crate) count: usize,
    /// When the next backup is due.
    pub(crate) due: Option<Duration>,
    /// The device of each fault that any copy has met, including faults that cost no attempt.
    pub(crate) faults: Vec<DeviceId>,
    pub(crate) last_resort: LastResort,
}

/// How far a job is in its [last resort](crate::scheduler::last_resort).
#[derive(Default)]
pub(crate) struct LastResort {
    /// The device of each failure that has cost an attempt.
    pub(crate) failed_on: Vec<DeviceId>,
    pub(crate) last_failure: Option<Failure>,
    /// When the job could first be proved, or when executors were last replaced for it.
    pub(crate) waiting_since: Option<Duration>,
    /// How many times executors have been replaced for this job.
    pub(crate) replacements: u32,
    pub(crate) has_recalled_devices: bool,
}
