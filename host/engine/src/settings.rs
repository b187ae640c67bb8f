//! What can be changed while the engine runs.

use std::time::Duration;

use crate::memory_limit;

/// The engine's limits and policies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EngineSettings {
    /// The bytes of host memory for keys, witnesses and requests.
    pub budget: u64,
    /// How long a key must have been idle to be evicted for a job without a deadline.
    pub eviction_min_idle: Duration,
    /// The size of a batch, in partitions, that jobs wait to fill. A call can be larger because of
    /// [`Self::batch_ready`], under a key that streams, or for
    /// [joined jobs](crate::JobClass::joins_ready_jobs).
    pub max_batch: usize,
    /// Whether a job's partitions whose witnesses are ready share a call, even with a [`Self::max_batch`]
    /// of one. This applies only on a device with memory of its own. Such a call never waits for more
    /// partitions.
    pub batch_ready: bool,
    /// How long after it was accepted a job stops waiting for a batch to fill.
    pub max_batch_wait: Duration,
    /// Whether a job may overtake older jobs of its priority, so that it runs right after a job of its
    /// own kind.
    pub sort_by_type: bool,
    /// How many calls ahead of each device the witnesses are made.
    pub lookahead: usize,
    /// A new job is refused if this many jobs of the same or a higher priority have not ended.
    pub max_queue: usize,
    /// Whether a failed partition is tried again, and a device that keeps failing is retired.
    ///
    /// If this is off, a job fails at its first fault, with one exception. When a batch of
    /// [joined jobs](crate::JobClass::joins_ready_jobs) runs out of device memory, the jobs go again
    /// in smaller batches.
    pub retry: bool,
    /// Whether a job that [is backed up](crate::JobClass::is_backed_up) is also started on another
    /// device, or on the built-in backend, once it is late or has no healthy device. This needs worker
    /// processes.
    pub backups: bool,
    /// How often an idle worker must pass the known-answer test again. With `None`, it is never tested
    /// again.
    pub probe_interval: Option<Duration>,
    pub(crate) maps_in_process: bool,
}

impl EngineSettings {
    /// Lets a backend in this process prove from a mapped file, if the key is too large to copy.
    ///
    /// # Safety
    ///
    /// No prepared key's file may be truncated or written to while the key is in use.
    pub unsafe fn map_large_keys(&mut self) {
        self.maps_in_process = true;
    }
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            budget: memory_limit(),
            eviction_min_idle: Duration::from_secs(300),
            max_batch: 1,
            batch_ready: true,
            max_batch_wait: Duration::from_secs(10),
            sort_by_type: false,
            lookahead: 1,
            max_queue: 4096,
            retry: true,
            backups: false,
            probe_interval: None,
            maps_in_process: false,
        }
    }
}
