//! Dispatch: which partitions go to which device, alone or in a batch, and which calls are preempted.

use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::Priority;
use proofbay_runtime::executor::KeyId;

use super::job::{PartitionState, ScheduledJob, Stage};
use super::state::{Call, Failures};
use super::{Action, DeviceId, DeviceState, Dispatch, JobId, Kind, Payloads, Scheduler, Task};
use crate::Event;

/// A partition whose witness and key are ready.
struct Candidate<'a, P: Payloads> {
    id: JobId,
    job: &'a ScheduledJob<P>,
    partition: usize,
    failures: &'a Failures,
}

impl<P: Payloads> Candidate<'_, P> {
    /// A retry is not batched: alone it needs the least memory, and cannot cost another job an attempt. A
    /// trial is not batched either, because a batch's phases are attributed to its first job, and a trial
    /// publishes none.
    fn may_batch(&self) -> bool {
        self.job.class.batches
            && !self.job.class.has_deadline
            && !self.failures.any()
            && !self.job.is_trial()
    }

    /// Whether less urgent calls must leave the device first, so that this partition gets their memory.
    fn needs_their_memory(&self) -> bool {
        self.job.class.has_deadline && self.failures.ran_out_of_memory()
    }
}

impl<P: Payloads> Scheduler<P> {
    pub(super) fn dispatch_calls(&mut self) {
        while let Some((device, partitions)) = self.next_call() {
            self.start_call(device, partitions);
        }
        let short_of_memory = self.candidates().filter(Candidate::needs_their_memory);
        let targets = short_of_memory.filter_map(|candidate| {
            let device = self.devices.iter().find(|device| self.may_use(&candidate, device))?;
            Some((device.id, candidate.id.priority()))
        });
        for (device, priority) in targets.collect::<Vec<_>>() {
            self.preempt(device, priority);
        }
    }

    pub(super) fn cancel_unwanted_calls(&mut self) {
        for (&id, call) in self.calls.iter_mut().filter(|(_, call)| !call.is_cancelled) {
            let is_abandoned = call.partitions.iter().all(|&(job, _)| self.jobs[job].has_ended);
            if call.is_preempted || is_abandoned {
                call.is_cancelled = true;
                self.actions.push(Action::CancelCall(id));
            }
        }
    }

    /// The times at which batches stop waiting to fill, and at which paused partitions may be retried.
    pub(super) fn dispatch_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.jobs.in_stage(Stage::Running).flat_map(|(_, job)| {
            let pauses = job.partitions.values().map(|partition| partition.failures.paused_until);
            pauses.chain((self.shared_batch_size() > 1).then(|| self.batch_deadline(job)))
        })
    }

    /// The name and kind of the most urgent job that a device is working on.
    pub(crate) fn current_job(&self, device: DeviceId) -> Option<(Arc<str>, Kind)> {
        let call = self.calls_on(device).max_by_key(|call| call.priority())?;
        let job = &self.jobs[call.partitions[0].0];
        Some((job.name.clone(), job.class.kind))
    }

    /// The batch size that the operator has asked for, as far as the backend allows.
    pub(super) fn shared_batch_size(&self) -> usize {
        self.settings.max_batch.clamp(1, self.limits.largest_batch())
    }

    /// How many partitions a job wants in one call. If the job batches under this key, that is one
    /// device's share of its partitions. A job that joins other jobs wants the largest batch possible.
    ///
    /// Batching pays because the witnesses share one pass over the key, and share the work of summing the
    /// points whose scalar is 1.
    pub(super) fn own_batch_size(&self, job: &ScheduledJob<P>, key: KeyId) -> usize {
        if job.class.batches && job.class.joins_ready_jobs {
            return self.limits.largest_batch();
        }
        let cost = self.keys[key].cost;
        // If the backend cannot overlap calls, an urgent job would have to cancel a whole batch.
        let takes_ready = self.settings.batch_ready
            && self.shared_batch_size() == 1
            && self.limits.overlaps
            && cost.least_device_bytes > 0;
        if !job.class.batches || !(cost.streams || takes_ready) {
            return 1;
        }
        let share =
            job.needs().partitions.div_ceil(self.devices_for(job.class.kind, key).count().max(1));
        share.clamp(1, self.limits.largest_batch())
    }

    pub(super) fn has_idle_device(&self, kind: Kind, key: KeyId) -> bool {
        !self.handing_over
            && !self.has_canary_failed()
            && self.devices_for(kind, key).any(|d| d.executor.is_some() && !self.is_busy(d.id))
    }

    pub(super) fn devices_for(
        &self,
        kind: Kind,
        key: KeyId,
    ) -> impl Iterator<Item = &DeviceState<P::Executor>> + Clone {
        self.devices_holding(kind, self.keys[key].cost.least_device_bytes)
    }

    pub(super) fn calls_on(&self, device: DeviceId) -> impl Iterator<Item = &Call> {
        self.calls.values().filter(move |call| call.device == device)
    }

    /// The partitions that could be dispatched now, in queue order.
    fn candidates(&self) -> impl Iterator<Item = Candidate<'_, P>> {
        let running = self.jobs.in_stage(Stage::Running);
        let has_key = |job: &ScheduledJob<P>| {
            let key = &self.keys[job.key()];
            key.resident().is_some() && !key.is_revoked
        };
        running.filter(move |(_, job)| has_key(job)).flat_map(|(id, job)| {
            let ready = job.partitions.iter().filter(|(_, partition)| {
                matches!(partition.state, PartitionState::Ready(_))
                    && !partition.failures.is_paused(self.now)
            });
            ready.map(move |(&partition, ready)| Candidate {
                id,
                job,
                partition,
                failures: &ready.failures,
            })
        })
    }

    /// The first call that can start: its device, and its partitions.
    fn next_call(&self) -> Option<(DeviceId, Vec<(JobId, usize)>)> {
        self.candidates().find_map(|first| {
            let device = self.best_device(&first);
            let device = self.standby_for(first.id, device.map(|device| device.id)).or(device)?;
            let partitions = match first.may_batch() {
                true => self.batch(&first, device)?,
                false => vec![(first.id, first.partition)],
            };
            Some((device.id, partitions))
        })
    }

    /// The batch that `first` belongs in, or `None` if that batch should wait to fill.
    fn batch(
        &self,
        first: &Candidate<'_, P>,
        device: &DeviceState<P::Executor>,
    ) -> Option<Vec<(JobId, usize)>> {
        let own_size = self.own_batch_size(first.job, first.job.key());
        let size = own_size.max(self.shared_batch_size()).min(device.batch_limit.get());
        // If the key fits on the device, batching gains too little to delay a job for. So the batch waits
        // only if the key streams, or the operator has asked for batches.
        let waits = self.keys[first.job.key()].cost.streams || self.shared_batch_size() > 1;
        let joins = first.job.class.joins_ready_jobs;
        let members = self.candidates().filter(|other| {
            other.may_batch()
                && (waits || joins || other.id == first.id)
                && other.job.key() == first.job.key()
                && other.id.priority() == first.id.priority()
                && device.takes(other.job.class.kind)
        });
        let members: Vec<_> = members.take(size).map(|other| (other.id, other.partition)).collect();
        let may_grow = match own_size > self.shared_batch_size() {
            true => first.job.has_witness_coming(),
            false => self.now < self.batch_deadline(first.job),
        };
        (members.len() == size || joins || !(waits && may_grow)).then_some(members)
    }

    fn batch_deadline(&self, job: &ScheduledJob<P>) -> Duration {
        job.accepted.saturating_add(self.settings.max_batch_wait)
    }

    /// The best free device for a partition. A job with backups prefers the device that has failed it
    /// least often. After that, an idle device is best, then a device reserved for the kind, then one
    /// that holds the key.
    fn best_device(&self, candidate: &Candidate<'_, P>) -> Option<&DeviceState<P::Executor>> {
        let priority = candidate.id.priority();
        if self.has_canary_failed() || self.handing_over && priority < Priority::CRITICAL {
            return None;
        }
        // Only a job with a deadline may interrupt another call.
        let may_interrupt = self.limits.can_interrupt()
            && candidate.job.class.has_deadline
            && !candidate.needs_their_memory();
        let free = self.devices.iter().filter(|device| {
            self.may_use(candidate, device)
                && self.calls_on(device.id).all(|call| may_interrupt && call.priority() < priority)
        });
        let key = &self.keys[candidate.job.key()];
        free.min_by_key(|device| {
            (
                self.faults_on(candidate.id, device.id),
                self.calls_on(device.id).count(),
                device.reserved_for.is_empty(),
                !key.is_on(device.id),
            )
        })
    }

    /// Whether a partition may run on `device`. It returns to a device that has failed it only if no
    /// untried device is working. A job with backups cannot wait for another device, so it may use any
    /// device on which it has attempts left.
    fn may_use(&self, candidate: &Candidate<'_, P>, device: &DeviceState<P::Executor>) -> bool {
        let kind = candidate.job.class.kind;
        if self.may_back_up(candidate.id) {
            return device.can_prove(kind) && !self.has_used_up(candidate.id, device.id);
        }
        let is_untried = |device: &DeviceState<_>| !candidate.failures.happened_on(device.id);
        let mut ready = self.devices_for(kind, candidate.job.key()).filter(|device| {
            device.executor.is_some()
                && candidate.failures.shortages.lasting_on(device.id).is_none()
        });
        ready.clone().any(|d| d.id == device.id) && (is_untried(device) || !ready.any(is_untried))
    }

    fn start_call(&mut self, device: DeviceId, partitions: Vec<(JobId, usize)>) {
        let (first, partition) = partitions[0];
        let started_early = self.jobs[first].partition(partition).is_begun;
        if !self.limits.overlaps {
            self.preempt(device, first.priority());
        }
        let tasks = partitions.iter().map(|&(id, k)| self.start_attempt(id, k, device)).collect();
        let key = self.keys[self.jobs[first].key()].resident().expect("it was ready").clone();

        let now = self.now;
        let state = self.device_mut(device).expect("it was chosen");
        state.busy_since.get_or_insert(now);
        let executor = state.executor.clone().expect("it was chosen");
        let ordinal = state.ordinal;
        let generation = state.restarts;

        let call = self.next_call;
        self.next_call += 1;
        self.calls.insert(
            call,
            Call {
                device,
                ordinal,
                generation,
                partitions,
                started_early,
                is_preempted: false,
                is_overdue: false,
                silent_since: now,
                is_cancelled: false,
            },
        );
        let class = self.jobs[first].class;
        self.actions.push(Action::Prove(Dispatch {
            call,
            first_job: first,
            device,
            ordinal,
            executor,
            key,
            class,
            tasks,
        }));
    }

    fn start_attempt(&mut self, id: JobId, partition: usize, device: DeviceId) -> Task<P> {
        let original = self.original(id);
        let original = &mut self.jobs[original];
        original.has_reached_a_device = true;
        let attempt = original.attempts.entry(partition).or_default();
        *attempt += 1;
        let attempt = *attempt;

        let device = self.device(device).expect("it was chosen");
        let event = Event::AttemptStarted {
            job: self.jobs[id].name.clone(),
            partition,
            attempt,
            device: device.ordinal,
            backend: device.backend.clone(),
        };
        self.emit_progress(id, event);

        let job = &mut self.jobs[id];
        let witness = job.set_state(partition, PartitionState::Proving).into_witness();
        Task {
            job: job.payload.clone(),
            partition,
            attempt,
            witness: witness.expect("it was ready"),
        }
    }

    /// Marks for preemption the calls on a device that are less urgent than `priority`.
    fn preempt(&mut self, device: DeviceId, priority: Priority) {
        for call in self.calls.values_mut() {
            call.is_preempted |= call.device == device && call.priority() < priority;
        }
    }
}
