//! What can be changed while the engine runs.

use std::time::Duration;

use crate::memory_limit;

/// The engine's limits and policies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes of host memory for keys, witnesses and requests.
    pub budget: u64,
    /// How long a key must have been idle to be evicted for a job without a deadline.
    pub eviction_min_idle: Duration,
    /// The most partitions in one call to the backend.
    pub max_batch: usize,
    /// Whether, where that is 1, a job's partitions whose witnesses are ready share a call even so, on
    /// a device with memory of its own. They wait for nothing.
    pub batch_ready: bool,
    /// How long after it was accepted a job stops waiting for a batch to fill.
    pub max_batch_wait: Duration,
    /// Whether a job may pass older ones of its priority, to follow one of its kind.
    pub sort_by_type: bool,
    /// For how many calls ahead of each device witnesses are made.
    pub lookahead: usize,
    /// The most jobs that can be ahead of a new one.
    pub max_queue: usize,
    /// Whether a failed partition is tried again, and a device that keeps failing is retired.
    ///
    /// If this is off, a job fails at its first fault, with one exception. When a batch of
    /// [joined jobs](crate::JobClass::joins_ready_jobs) runs out of device memory, the jobs go again
    /// in smaller batches.
    pub retry: bool,
    /// Whether a job that [is backed up](crate::JobClass::is_backed_up) is also started on another
    /// device, or on the built-in backend, once it is late or has no sound device. This needs worker
    /// processes.
    pub backups: bool,
    /// How often an idle worker must give the known answer again, if at all.
    pub probe_interval: Option<Duration>,
    pub(crate) maps_in_process: bool,
}

impl Settings {
    /// Lets a backend in this process prove from a mapped file, if the key is too large to copy.
    ///
    /// # Safety
    ///
    /// No prepared key's file may be cut or written to while it is in use.
    pub unsafe fn map_large_keys(&mut self) {
        self.maps_in_process = true;
    }
}

impl Default for Settings {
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
