//! How the engine treats a job. The submitter states the job's class; the engine infers none of it.

use proofbay_plugin_api::Priority;

/// A kind of job. A device can be reserved for certain kinds, and the queue can group jobs by kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// The kind's name, as used in [`BackendChoice::reserved`](crate::BackendChoice::reserved) and in
    /// messages.
    pub name: &'static str,
}

impl Kind {
    /// Whether a device that is reserved for these kinds takes this kind. With an empty list, the device
    /// takes every kind.
    pub(crate) fn is_allowed_by(self, reserved_for: &[&str]) -> bool {
        reserved_for.is_empty() || reserved_for.contains(&self.name)
    }
}

/// How a job is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobClass {
    /// The job's kind.
    pub kind: Kind,
    /// Decides the job's place in the queue. A higher priority may also use more of the memory budget.
    ///
    /// During a swap, the old backend holds the devices' memory until it has shut down. Until then, only
    /// jobs of [`Priority::CRITICAL`] start on the new backend's devices.
    pub priority: Priority,
    /// Whether a late proof is worthless. Such a job may interrupt calls of lower priority, and evicts
    /// any idle key whose memory it needs. It never waits for a batch to fill, or for a retired device's
    /// next trial.
    pub has_deadline: bool,
    /// Whether several of the job's partitions may be proved in one call to the backend.
    pub batches: bool,
    /// Whether the job shares its call with other jobs that are ready and have the same key and
    /// priority. The call never waits for more jobs. The backend limits the size of such a batch, and
    /// [`EngineSettings::max_batch`](crate::Settings::max_batch) does not. This needs [`Self::batches`].
    pub joins_ready_jobs: bool,
    /// Whether the job gets [backups](crate::Settings::backups). Set this only if the CPU can prove the
    /// job in time.
    pub is_backed_up: bool,
    /// Whether the job's key stays in memory and on every device, and is never evicted. Such a key must
    /// be small, because it is always copied into memory (never mapped) and is loaded ahead of other
    /// keys.
    pub keeps_key: bool,
}

impl JobClass {
    /// The class of an ordinary job of the kind `name`: normal priority, and all flags off.
    pub const fn new(name: &'static str) -> Self {
        Self {
            kind: Kind { name },
            priority: Priority::NORMAL,
            has_deadline: false,
            batches: false,
            joins_ready_jobs: false,
            is_backed_up: false,
            keeps_key: false,
        }
    }
}
