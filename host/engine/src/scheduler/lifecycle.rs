//! How a job enters and leaves the scheduler, and its work on the host: decoding, witnesses and packing.

use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::Priority;

use super::job::{PartitionState, Purpose, ScheduledJob, Stage, Wait};
use super::{Action, JobClass, JobId, JobTimes, Needs, Payloads, Scheduler, WaitReason};
use crate::keys::KeySpec;
use crate::{Event, Failure};

impl<P: Payloads> Scheduler<P> {
    /// A request counts against the budget at this multiple of its size: once as received, and once
    /// decoded.
    pub(crate) const DECODING_FACTOR: u64 = 2;

    /// Adds a new job to the queue. Returns its id, and how many jobs are ahead of it.
    pub(crate) fn accept(
        &mut self,
        payload: P::Job,
        name: Arc<str>,
        class: JobClass,
    ) -> Result<(JobId, usize), Failure> {
        if !self.has_room_in_queue(class.priority) {
            return Err(Failure::QueueFull(self.settings.max_queue));
        }
        let job = ScheduledJob::new(payload, name, class, self.now);
        let id = self.jobs.push(job, self.settings.sort_by_type);
        Ok((id, self.jobs.count_while(|other| other < id)))
    }

    pub(crate) fn has_room_in_queue(&self, priority: Priority) -> bool {
        self.jobs.count_while(|id| id.priority() >= priority) < self.settings.max_queue
    }

    /// Adds a [trial](crate::Engine::try_key), whose request is ready to be decoded.
    pub(crate) fn accept_trial(
        &mut self,
        payload: P::Job,
        name: Arc<str>,
        class: JobClass,
    ) -> JobId {
        let mut job = ScheduledJob::new(payload, name, class, self.now);
        job.purpose = Purpose::Trial;
        job.stage = Stage::Submitted;
        self.jobs.push(job, false)
    }

    /// Adds a job that only reads a key. With a deadline, the job takes its turn like any other of its
    /// class. Without one, it fails instead of waiting for room.
    pub(crate) fn accept_preload(&mut self, payload: P::Job, key: KeySpec) -> JobId {
        let is_urgent = key.class.has_deadline || key.class.keeps_key;
        let priority = if is_urgent { key.class.priority } else { Priority::NORMAL };
        let class = JobClass { priority, ..key.class };
        let mut job = ScheduledJob::new(payload, key.name.as_str().into(), class, self.now);
        job.purpose = Purpose::Preload;
        job.stage = Stage::Queued;
        job.needs = Some(Needs { key, partitions: 0, witness_bytes: 0 });
        self.jobs.push(job, false)
    }

    /// Records that the job's request has arrived, and can be decoded.
    pub(crate) fn submit(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        job.stage = job.stage.max(Stage::Submitted);
    }

    /// Cancels a job, unless it has already ended.
    pub(crate) fn cancel(&mut self, id: JobId) {
        if let Some(&copy) = self.live_copies(id).first() {
            self.end(copy, Err(Failure::Cancelled));
        }
    }

    /// Records that the job's request is decoded and its files are being read. `job_decoded` follows
    /// after that.
    pub(crate) fn job_reads_files(&mut self, id: JobId) {
        self.jobs[id].stage = Stage::ReadingFiles;
    }

    /// Records that the owner will not ask about the job again. If the job has not ended, it is
    /// cancelled.
    pub(crate) fn release(&mut self, id: JobId) {
        self.cancel(id);
        self.jobs[id].is_released = true;
    }

    pub(crate) fn job_decoded(&mut self, id: JobId, outcome: Result<Needs, Failure>) {
        let job = &mut self.jobs[id];
        job.stage = Stage::Queued;
        match outcome {
            Ok(needs) => job.needs = Some(needs),
            Err(failure) => return self.end(id, Err(failure)),
        }

        // A job with a deadline cannot wait for a retired device's next trial.
        let kind = job.class.kind;
        let has_deadline = job.class.has_deadline && !job.is_trial();
        if has_deadline && self.check_devices(kind).is_err() {
            self.put_retired_devices_on_trial();
        }
    }

    /// Records the result of [`Action::MakeWitness`]. `outcome` includes the time that making the witness
    /// took.
    pub(crate) fn witness_made(
        &mut self,
        id: JobId,
        partition: usize,
        outcome: Result<(P::Witness, Duration), Failure>,
    ) {
        let job = &mut self.jobs[id];
        match outcome {
            Ok((witness, time)) => {
                job.times.witness += time;
                job.set_state(partition, PartitionState::Ready(witness));
            }
            Err(failure) => {
                job.partitions.remove(&partition);
                self.free_witness(id, None);
                self.end(id, Err(failure));
            }
        }
    }

    pub(crate) fn witness_freed(&mut self, bytes: u64) {
        self.budget.freeing_witness_bytes -= bytes;
    }

    pub(crate) fn job_packed(&mut self, id: JobId, outcome: Result<(), Failure>) {
        self.jobs[id].stage = Stage::Packed;
        self.end(id, outcome);
    }

    /// Whether the job has been admitted.
    pub(crate) fn is_running(&self, id: JobId) -> bool {
        self.jobs[id].stage >= Stage::Running
    }

    pub(crate) fn job_times(&self, id: JobId) -> JobTimes {
        self.jobs[id].times(self.now)
    }

    /// What a job is waiting for, if anything.
    pub(crate) fn wait_reason(&self, id: JobId) -> Option<WaitReason> {
        let job = &self.jobs[id];
        let key = match job.stage {
            _ if job.has_ended => return None,
            Stage::Submitted => return Some(WaitReason::Queue),
            Stage::ReadingFiles => return Some(WaitReason::Files),
            Stage::Queued => self.keys.find(&job.needs().key.name)?,
            Stage::Running => job.key(),
            _ => return None,
        };
        let name = self.keys[key].spec.name.clone();
        if self.keys[key].is_loading() {
            Some(WaitReason::Key(name))
        } else if self.is_over_size_limit(key) {
            Some(WaitReason::KeySizeLimit(name))
        } else if !self.devices.iter().any(|device| device.can_prove(job.class.kind)) {
            Some(WaitReason::Device)
        } else {
            (!job.has_reached_a_device).then_some(WaitReason::Queue)
        }
    }

    /// Ends a job and all its copies. Does nothing if the copy `id` has already ended.
    pub(super) fn end(&mut self, id: JobId, outcome: Result<(), Failure>) {
        if self.jobs[id].has_ended {
            return;
        }
        let original = self.original(id);
        for copy in self.live_copies(original) {
            self.jobs[copy].has_ended = true;
        }
        if id != original && outcome.is_ok() {
            self.jobs[original].times.backend = self.jobs[id].times.backend;
            self.emit_for(id, Event::BackupWon { job: self.jobs[id].name.clone() });
        }
        self.actions.push(Action::Finish { job: self.jobs[id].payload.clone(), outcome });
    }

    /// Releases the budget of one of a job's witnesses. `witness` is `None` if there is nothing to drop.
    pub(super) fn free_witness(&mut self, id: JobId, witness: Option<P::Witness>) {
        let bytes = self.jobs[id].needs().witness_bytes;
        self.budget.live_witness_bytes -= bytes;
        if let Some(witness) = witness {
            self.budget.freeing_witness_bytes += bytes;
            self.actions.push(Action::FreeWitness { witness, bytes });
        }
    }

    /// Releases each resource of an ended job, as soon as no running work uses that resource.
    pub(super) fn clean_up_ended_jobs(&mut self) {
        let ended = self.jobs.all().filter(|(_, job)| job.has_ended).map(|(id, _)| id);
        for id in ended.collect::<Vec<_>>() {
            self.free_idle_witnesses(id);
            let job = &self.jobs[id];
            let is_on_host =
                matches!(job.stage, Stage::Decoding | Stage::ReadingFiles | Stage::Packing);
            if is_on_host || !job.partitions.is_empty() {
                continue;
            }
            self.release_key(id);
            if self.jobs[id].is_released {
                self.jobs.remove(id);
            }
        }
    }

    /// Drops a job's partitions that no running work is using, and frees their witnesses.
    pub(super) fn free_idle_witnesses(&mut self, id: JobId) {
        let idle = self.jobs[id].partitions.extract_if(.., |_, partition| {
            matches!(partition.state, PartitionState::Pending(_) | PartitionState::Ready(_))
        });
        for (_, partition) in idle.collect::<Vec<_>>() {
            self.free_witness(id, partition.state.into_witness());
        }
    }

    pub(super) fn release_key(&mut self, id: JobId) {
        if let Some(lease) = self.jobs[id].lease.take() {
            self.keys.release(lease.key, (!lease.is_backfill).then_some(self.now));
        }
    }

    /// Starts decoding, witness generation and packing. Decoding a request and making a witness each use
    /// all threads. So only one of each runs at a time, which finishes the oldest job's work soonest. But
    /// a job never waits for the work of a less urgent job.
    pub(super) fn start_host_work(&mut self) {
        let first_submitted = self.jobs.in_stage(Stage::Submitted).next().map(|(id, _)| id);
        if let Some(id) = first_submitted
            && !self.any_as_urgent(id, |job| job.stage == Stage::Decoding)
        {
            let job = &mut self.jobs[id];
            job.stage = Stage::Decoding;
            self.actions.push(Action::Decode { id, job: job.payload.clone() });
        }

        let first_pending = self.jobs.in_stage(Stage::Running).find_map(|(id, job)| {
            Some((id, job.find_partition(|state| matches!(state, PartitionState::Pending(_)))?))
        });
        if let Some((id, partition)) = first_pending
            && !self.any_as_urgent(id, |job| job.is_synthesizing() || job.is_finishing_a_witness())
        {
            let may_begin = self.may_start_early(id);
            let job = &mut self.jobs[id];
            let spent = job.set_state(partition, PartitionState::Synthesizing).into_witness();
            self.actions.push(Action::MakeWitness {
                id,
                job: job.payload.clone(),
                partition,
                spent,
                may_begin,
            });
        }

        let is_proved = |job: &ScheduledJob<P>| {
            job.stage == Stage::Running
                && job.partitions.is_empty()
                && !job.has_unstarted_partitions()
        };
        for id in self.jobs.select(is_proved) {
            let job = &mut self.jobs[id];
            match self.keys[job.key()].resident() {
                Some(_) if job.purpose != Purpose::Proof => self.end(id, Ok(())),
                Some(key) => {
                    job.stage = Stage::Packing;
                    self.actions.push(Action::Pack {
                        id,
                        job: job.payload.clone(),
                        key: key.clone(),
                    });
                }
                None => {}
            }
        }
    }

    fn any_as_urgent(&self, id: JobId, matches: impl Fn(&ScheduledJob<P>) -> bool) -> bool {
        let mut as_urgent =
            self.jobs.all().take_while(|(other, _)| other.priority() >= id.priority());
        as_urgent.any(|(_, job)| matches(job))
    }

    /// Records what each job is waiting for now, for its [`JobTimes`]. Only waits before its first call
    /// count.
    pub(super) fn account_waits(&mut self) {
        for (_, job) in self.jobs.all_mut() {
            let is_loading = |key| self.keys[key].is_loading();
            let wait = match job.stage {
                _ if job.has_ended || job.has_reached_a_device || job.is_synthesizing() => None,
                Stage::Queued if self.keys.find(&job.needs().key.name).is_some_and(is_loading) => {
                    Some(Wait::Key)
                }
                Stage::Running if is_loading(job.key()) => Some(Wait::Key),
                Stage::ReadingFiles => Some(Wait::Key),
                Stage::Submitted | Stage::Queued | Stage::Running => Some(Wait::Queue),
                _ => None,
            };
            if job.wait.map(|(wait, _)| wait) != wait {
                job.times = job.times(self.now);
                job.wait = wait.map(|wait| (wait, self.now));
            }
        }
    }
}
