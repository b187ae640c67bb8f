//! How the engine treats a job. Whoever submits the job says so, and the engine infers none of it.

use proofbay_plugin_api::Priority;

/// A kind of job. Devices are reserved for kinds, and the queue can keep a kind's jobs together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Its name in [`BackendChoice::reserved`](crate::BackendChoice::reserved) and in messages.
    pub name: &'static str,
}

/// How a job is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobClass {
    /// Its kind.
    pub kind: Kind,
    /// Its place in the queue. A higher priority also has a larger share of the memory budget.
    ///
    /// During a swap, the old backend holds the devices' memory until it has shut down. Until then,
    /// only jobs of [`Priority::CRITICAL`] start on the new backend's devices.
    pub priority: Priority,
    /// Whether a late proof is worthless. Such a job may interrupt the calls of lower priorities,
    /// evicts any idle key that is in its way, and never waits for a batch or a retired device.
    pub has_deadline: bool,
    /// Whether its partitions may share a call to the backend.
    pub batches: bool,
    /// Whether the job shares its call with other jobs that are ready and have the same key and
    /// priority. The call never waits for more jobs. The backend limits the size of such a batch, and
    /// [`Settings::max_batch`](crate::Settings::max_batch) does not. This needs [`Self::batches`].
    pub joins_ready_jobs: bool,
    /// Whether it gets [backups](crate::Settings::backups). The CPU must be able to prove it in time.
    pub is_backed_up: bool,
    /// Whether a key that is read for it stays in memory and on every device, and is never evicted.
    /// That key must be small, since it is always copied and waits for no other key.
    pub keeps_key: bool,
}

impl JobClass {
    /// An ordinary job of the kind with this name: of normal priority, and with all flags off.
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
