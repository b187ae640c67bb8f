//! What the scheduler knows of a device and its backend.

use std::sync::Arc;
use std::time::Duration;

use proofbay_runtime::executor::DeviceMemory;

use super::Incident;
use crate::scheduler::DeviceId;
use crate::scheduler::batch_limit::BatchLimit;
use crate::{Kind, STANDBY_DEVICE};

/// A device is retired after this many failures without a valid proof between them.
pub(crate) const MAX_STRIKES: u32 = 6;

/// What the backend can do with calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct BackendLimits {
    /// Whether two calls can run concurrently on one device.
    pub(crate) overlaps: bool,
    /// Whether a call can be cancelled.
    pub(crate) cancels: bool,
    /// Whether a call can start before its witness is finished.
    pub(crate) takes_growing_witnesses: bool,
    /// The most witnesses that the backend accepts in one call.
    pub(crate) max_batch: usize,
}

impl BackendLimits {
    pub(in crate::scheduler) fn can_interrupt(self) -> bool {
        self.overlaps || self.cancels
    }

    /// The largest batch to use. If a call cannot be interrupted, it gets one partition, so that it stays
    /// short.
    pub(in crate::scheduler) fn largest_batch(self) -> usize {
        if self.can_interrupt() { self.max_batch.max(1) } else { 1 }
    }
}

pub(crate) struct DeviceState<E> {
    pub(crate) id: DeviceId,
    pub(crate) ordinal: u32,
    /// The name that events use for the device's backend.
    pub(crate) backend: Arc<str>,
    /// The size of the device's own memory, or 0 if it works in the host's memory.
    pub(crate) memory_bytes: u64,
    /// The only kinds that the device accepts. If this is empty, it accepts all kinds.
    pub(crate) reserved_for: Vec<&'static str>,
    /// The device has an executor exactly when it can work.
    pub(crate) executor: Option<E>,
    /// How many times the executor has been replaced. The count also distinguishes one executor from the
    /// next.
    pub(crate) restarts: u64,
    /// How many of the device's partition proofs have verified.
    pub(crate) proofs: u64,
    pub(crate) last_error: Option<String>,
    pub(in crate::scheduler) batch_limit: BatchLimit,
    pub(in crate::scheduler) memory: MemoryHistory,
    /// The number of failures since the device's last valid proof.
    pub(in crate::scheduler) strikes: u32,
    pub(in crate::scheduler) last_incident: Option<Incident>,
    /// The total time for which the device has been running a call, up to `busy_since`.
    pub(in crate::scheduler) busy: Duration,
    pub(in crate::scheduler) busy_since: Option<Duration>,
}

impl<E> DeviceState<E> {
    /// A device whose executor could not start is retired from the beginning.
    pub(crate) fn new(
        id: DeviceId,
        ordinal: u32,
        reserved_for: Vec<&'static str>,
        executor: Result<E, String>,
    ) -> Self {
        Self {
            id,
            ordinal,
            backend: Arc::default(),
            memory_bytes: 0,
            reserved_for,
            restarts: 0,
            proofs: 0,
            last_error: executor.as_ref().err().cloned(),
            batch_limit: BatchLimit::NONE,
            memory: MemoryHistory::default(),
            strikes: if executor.is_ok() { 0 } else { MAX_STRIKES },
            last_incident: None,
            busy: Duration::ZERO,
            busy_since: None,
            executor: executor.ok(),
        }
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.strikes >= MAX_STRIKES
    }

    /// Whether the device accepts jobs of this kind. The standby accepts no kind, because it proves only
    /// backups.
    pub(crate) fn takes(&self, kind: Kind) -> bool {
        self.ordinal != STANDBY_DEVICE && kind.is_allowed_by(&self.reserved_for)
    }

    pub(crate) fn can_prove(&self, kind: Kind) -> bool {
        self.executor.is_some() && self.takes(kind)
    }

    pub(crate) fn holds(&self, bytes: u64) -> bool {
        self.memory_bytes == 0 || self.memory_bytes >= bytes
    }

    pub(crate) fn busy_time(&self, now: Duration) -> Duration {
        self.busy + self.busy_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// Gives a retired device one more chance.
    pub(crate) fn recall_from_retirement(&mut self) {
        self.strikes = self.strikes.min(MAX_STRIKES - 1);
    }
}

/// How much of a device's memory has been usable by the backend, whether held or free.
#[derive(Default)]
pub(crate) struct MemoryHistory {
    pub(crate) latest: DeviceMemory,
    pub(crate) most_bytes: u64,
    /// When `most_bytes` last grew by more than noise.
    pub(crate) most_since: Duration,
}
