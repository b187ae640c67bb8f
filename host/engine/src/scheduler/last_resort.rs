//! The last resort: what is done for an urgent job when its [backups](super::backup) have not helped.
//!
//! These rules get such a job proved whenever any executor could prove it:
//!
//! - The job has [`MAX_ATTEMPTS`] on *each* device and on the standby, and fails only when all are used
//!   up.
//! - If none of the job's calls reports progress, the executors that block the job are replaced. The job
//!   cannot wait for their watchdogs.
//! - Before the job fails, or when it is stuck, retired devices get another trial.

use std::time::Duration;

use super::attempts::MAX_ATTEMPTS;
use super::job::PartitionState;
use super::state::Call;
use super::{Action, CallId, DeviceId, DeviceState, JobId, Payloads, Scheduler};
use crate::{Event, Failure};

/// The shortest time for which a job's calls may report no progress before their executors are replaced.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

impl<P: Payloads> Scheduler<P> {
    /// Records that a call has finished a phase, which shows that its executor is making progress.
    pub(crate) fn call_advanced(&mut self, call: CallId) {
        if let Some(call) = self.calls.get_mut(&call) {
            call.silent_since = self.now;
        }
    }

    /// Uses up one of the job's attempts on `device`. `failure` is called with the number of failed
    /// attempts on all executors together.
    pub(super) fn use_attempt(
        &mut self,
        id: JobId,
        device: DeviceId,
        failure: impl FnOnce(usize) -> Failure,
    ) {
        let record = &mut self.backups_mut(id).last_resort;
        record.failed_on.push(device);
        record.last_failure = Some(failure(record.failed_on.len()));
    }

    /// Whether the job has had all its attempts on `device`.
    pub(super) fn has_used_up(&self, id: JobId, device: DeviceId) -> bool {
        let failed_on = &self.backups(id).last_resort.failed_on;
        failed_on.iter().filter(|&&other| other == device).count() >= MAX_ATTEMPTS
    }

    /// The devices, and the standby, that are not retired and on which the job has attempts left.
    pub(super) fn remaining_executors(
        &self,
        id: JobId,
    ) -> impl Iterator<Item = &DeviceState<P::Executor>> {
        let kind = self.jobs[id].class.kind;
        let able = self.devices.iter().filter(move |device| device.takes(kind));
        let able = able.chain(&self.standby);
        able.filter(move |device| !device.is_retired() && !self.has_used_up(id, device.id))
    }

    /// Ends a copy that still needs an executor, if none is left for it even after recalling retired
    /// devices.
    pub(super) fn give_up_if_hopeless(&mut self, id: JobId) {
        if self.remaining_executors(id).next().is_none() {
            self.recall_devices_once(id);
        }
        if self.remaining_executors(id).next().is_some() {
            return;
        }
        let job = &self.jobs[id];
        let Some(failure) = self.backups(id).last_resort.last_failure.clone() else {
            let failure = self.check_devices(job.class.kind).expect_err("no device is left");
            return self.give_up(id, failure);
        };
        let is_last_copy = self.live_copies(self.original(id)).len() == 1;
        if let Some(lease) = job.lease
            && is_last_copy
            && !self.keys[lease.key].has_verified
        {
            self.blame_key(lease.key, &failure);
        }
        self.give_up(id, failure);
    }

    pub(super) fn replace_silent_executors(&mut self) {
        for id in self.jobs_with_backups() {
            let now = self.now;
            self.backups_mut(id).last_resort.waiting_since.get_or_insert(now);
            if !self.is_stuck(id) {
                continue;
            }
            self.recall_devices_once(id);
            let in_the_way = self.remaining_executors(id).filter(|d| self.is_in_the_way(id, d));
            let in_the_way = Vec::from_iter(in_the_way.map(|device| device.id));
            if in_the_way.is_empty() {
                continue;
            }
            let patience = self.patience(id);
            for &device in &in_the_way {
                self.replace_executor(device, patience);
            }
            let backups = self.backups_mut(id);
            backups.faults.extend(in_the_way);
            backups.last_resort.replacements += 1;
            backups.last_resort.waiting_since = Some(now);
        }
    }

    /// The times at which each job, and each call, will have gone too long without progress.
    pub(super) fn last_resort_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.jobs_with_backups().into_iter().flat_map(|id| {
            let patience = self.patience(id);
            let calls = self.calls.values().map(|call| call.silent_since);
            let starts = calls.chain(self.backups(id).last_resort.waiting_since);
            starts.map(move |start| start.saturating_add(patience))
        })
    }

    /// How long the job may go without progress before executors are replaced. The time doubles with each
    /// replacement. So a backend that is merely slow gets to finish, and one that always hangs is
    /// eventually stopped by the watchdog, which uses up attempts.
    fn patience(&self, id: JobId) -> Duration {
        let factor = 2u32.saturating_pow(self.backups(id).last_resort.replacements);
        MIN_PATIENCE.max(2 * self.backup_delay(id)).saturating_mul(factor)
    }

    fn has_lost_patience(&self, id: JobId, since: Duration) -> bool {
        self.now >= since.saturating_add(self.patience(id))
    }

    /// Whether all copies of the job wait only for executors, and neither the job nor its calls have made
    /// progress within its patience.
    fn is_stuck(&self, id: JobId) -> bool {
        let copies = self.live_copies(self.original(id));
        let waits_for_executors = |&copy: &JobId| {
            let job = &self.jobs[copy];
            let is_on_host =
                |state: &_| !matches!(state, PartitionState::Ready(_) | PartitionState::Proving);
            !job.partitions.is_empty() && job.find_partition(is_on_host).is_none()
        };
        let calls = self.calls.values().filter(|call| call.is_of_any(&copies));
        let starts = calls.map(|call| call.silent_since);
        let mut starts = starts.chain(self.backups(id).last_resort.waiting_since);
        copies.iter().all(waits_for_executors)
            && starts.all(|start| self.has_lost_patience(id, start))
    }

    /// Whether an executor is running calls that the job cannot interrupt, and none of those calls has
    /// made progress within the job's patience.
    fn is_in_the_way(&self, id: JobId, device: &DeviceState<P::Executor>) -> bool {
        let blocks = |call: &&Call| {
            call.generation == device.restarts
                && (call.priority() >= id.priority()
                    || call.is_preempted
                    || !self.limits.can_interrupt())
        };
        let latest = self.calls_on(device.id).filter(blocks).map(|call| call.silent_since).max();
        device.executor.is_some() && latest.is_some_and(|start| self.has_lost_patience(id, start))
    }

    /// Shuts down a silent executor. Its calls lose no attempt, and the device's supervisor starts a new
    /// executor.
    fn replace_executor(&mut self, id: DeviceId, patience: Duration) {
        let error = format!(
            "the worker showed no sign of life for {patience:.0?} while an urgent job waited"
        );
        let executor = self.take_executor(id).expect("it was in the way");
        let device = self.device_mut(id).expect("it was in the way");
        device.last_error = Some(error.clone());
        let device = device.ordinal;
        self.actions.push(Action::Emit(Event::DeviceLost { device, error }));
        self.actions.push(Action::ShutDown(executor));
    }

    fn recall_devices_once(&mut self, id: JobId) {
        if !std::mem::replace(&mut self.backups_mut(id).last_resort.has_recalled_devices, true) {
            self.put_retired_devices_on_trial();
        }
    }
}
