//! Backups: an urgent job that is late, or has no healthy device, is also started somewhere else.
//!
//! This is request hedging. A backup is a second entry in the queue, with the original's payload and a
//! witness of its own. The original and its backups are called *copies*. Each copy goes to the free
//! executor that has failed the job least often. In a tie, the first backup prefers a device, and a later
//! backup prefers the *standby*, which is the built-in CPU backend. The first verified proof ends all
//! copies.
//!
//! More backups are started for as long as some executor has no copy of the job. After that, the
//! [last resort](super::last_resort) applies.

use std::time::Duration;

use super::call_times::Work;
use super::job::{PartitionState, Purpose, ScheduledJob, Stage};
use super::state::Backups;
use super::{DeviceId, DeviceState, JobId, Payloads, Scheduler};
use crate::{Event, Failure, STANDBY_DEVICE};

/// A job is late after this many times the usual duration of its calls, clamped to the range from
/// `MIN_DELAY` to `MAX_DELAY`. The upper bound is raised to twice the usual duration if that is more,
/// because a backup would only slow down a CPU that is already proving the job.
const LATENESS_FACTOR: u32 = 4;
const MIN_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(3);
/// The delay under a key that has no usual time yet.
const FIRST_DELAY: Duration = Duration::from_secs(2);

impl<P: Payloads> Scheduler<P> {
    pub(super) fn start_backups(&mut self) {
        for id in self.jobs_with_backups() {
            let next_due = self.now + self.backup_delay(id);
            self.backups_mut(id).due.get_or_insert(next_due);
            if let Some(reason) = self.reason_for_backup(id)
                && self.has_room(id, self.jobs[id].needs().witness_bytes)
            {
                self.backups_mut(id).due = Some(next_due);
                self.start_backup(id, reason);
            }
        }
    }

    pub(super) fn backup_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.jobs_with_backups().into_iter().filter_map(|id| self.backups(id).due)
    }

    /// The running jobs that are eligible for a backup now. Backups themselves are included.
    pub(super) fn jobs_with_backups(&self) -> Vec<JobId> {
        let running = self.jobs.in_stage(Stage::Running);
        let eligible = running
            .filter(|&(id, job)| self.may_back_up(id) && self.keys[job.key()].resident().is_some());
        eligible.map(|(id, _)| id).collect()
    }

    /// The record of backups that all copies of a job share. The original holds it.
    pub(super) fn backups(&self, id: JobId) -> &Backups {
        &self.jobs[self.original(id)].backups
    }

    pub(super) fn backups_mut(&mut self, id: JobId) -> &mut Backups {
        let original = self.original(id);
        &mut self.jobs[original].backups
    }

    /// The original of a copy, which is the job that the engine's user knows. The original stays in the
    /// queue for as long as any of its copies is live.
    pub(super) fn original(&self, id: JobId) -> JobId {
        self.jobs[id].backup_of.unwrap_or(id)
    }

    /// The copies of a job that have not ended, among the original and its backups.
    pub(super) fn live_copies(&self, original: JobId) -> Vec<JobId> {
        let job = &self.jobs[original];
        if job.backups.count == 0 {
            return Vec::from_iter((!job.has_ended).then_some(original));
        }
        let copies = self.jobs.live().filter(|&(id, job)| job.backup_of.unwrap_or(id) == original);
        copies.map(|(id, _)| id).collect()
    }

    /// Ends one copy that could not be proved. The job itself fails only when its last copy does.
    pub(super) fn give_up(&mut self, id: JobId, failure: Failure) {
        if !self.jobs[id].has_ended && self.live_copies(self.original(id)).len() > 1 {
            self.jobs[id].has_ended = true;
        }
        self.end(id, Err(failure));
    }

    /// How many faults a job with backups has met on a device. For any other job it is 0.
    pub(super) fn faults_on(&self, id: JobId, device: DeviceId) -> usize {
        self.backups(id).faults.iter().filter(|&&other| other == device).count()
    }

    /// Returns the standby if this copy should go there instead of to `device`, the best free device.
    pub(super) fn standby_for(
        &self,
        id: JobId,
        device: Option<DeviceId>,
    ) -> Option<&DeviceState<P::Executor>> {
        let standby = self.standby.as_ref().filter(|standby| {
            self.may_back_up(id)
                && standby.executor.is_some()
                && !self.is_busy(standby.id)
                && !self.has_used_up(id, standby.id)
        })?;
        // Backups are started before calls are dispatched. So if a backup is still wanted here, there was
        // no memory for its witness, and the original goes to the standby instead.
        let may_go = self.jobs[id].backup_of.is_some() || self.reason_for_backup(id).is_some();
        // If an earlier backup has not helped, the fault is probably in the driver, and so affects every
        // device.
        let wins_ties = self.backups(id).count > 1;
        let is_better = device.is_none_or(|device| {
            let on_standby = self.faults_on(id, standby.id);
            let on_device = self.faults_on(id, device);
            on_standby < on_device || on_standby == on_device && wins_ties
        });
        (may_go && is_better).then_some(standby)
    }

    /// Whether a job is eligible for backups. The standby exists, working or not, for as long as backups
    /// are on, so its presence stands for that setting.
    pub(super) fn may_back_up(&self, id: JobId) -> bool {
        let job = &self.jobs[id];
        job.class.is_backed_up && self.standby.is_some() && job.purpose == Purpose::Proof
    }

    pub(super) fn backup_delay(&self, id: JobId) -> Duration {
        let needs = self.jobs[id].needs();
        let usual =
            self.call_times.usual(&Work { key: needs.key.name.clone(), started_early: false });
        usual.map(|usual| usual * needs.partitions as u32).map_or(FIRST_DELAY, |usual| {
            (LATENESS_FACTOR * usual).clamp(MIN_DELAY, MAX_DELAY.max(2 * usual))
        })
    }

    fn reason_for_backup(&self, id: JobId) -> Option<&'static str> {
        let backups = self.backups(id);
        let reason = if backups.due.is_some_and(|due| self.now >= due) {
            "it is late"
        } else if backups.count == 0 && self.lacks_sound_device(&self.jobs[id]) {
            "no sound device is ready for it"
        } else {
            return None;
        };
        self.would_backup_help(id).then_some(reason)
    }

    /// Whether some executor has no copy of the job, either running or on its way there. A backup is also
    /// useless once any copy may have its proof.
    fn would_backup_help(&self, id: JobId) -> bool {
        let original = self.original(id);
        let copies = self.live_copies(original);
        let waiting = copies.iter().filter(|&&copy| self.jobs[copy].needs_more_calls());
        let lacks_copy = |device: &DeviceState<_>| {
            let is_coming = |&copy: &JobId| copy != original || device.ordinal != STANDBY_DEVICE;
            !self.calls_on(device.id).any(|call| call.is_of_any(&copies))
                && !waiting.clone().any(is_coming)
        };
        !copies.iter().any(|&copy| may_have_proof(&self.jobs[copy]))
            && self.remaining_executors(id).any(lacks_copy)
    }

    /// Whether a job that still needs a device cannot rely on one: a partition has failed twice, the
    /// canary has failed, or every device is down, is stalled or has already failed this job.
    fn lacks_sound_device(&self, job: &ScheduledJob<P>) -> bool {
        let failures = || job.partitions.values().map(|partition| &partition.failures);
        let is_sound = |device: &DeviceState<_>| {
            device.can_prove(job.class.kind)
                && !self.is_stalled(device.id)
                && !failures().any(|failures| failures.happened_on(device.id))
        };
        job.needs_more_calls()
            && (failures().any(|failures| failures.count > 1)
                || self.has_canary_failed()
                || !self.devices.iter().any(is_sound))
    }

    /// `id` is any live copy of the job.
    fn start_backup(&mut self, id: JobId, reason: &'static str) {
        let original = self.original(id);
        let copies = self.live_copies(original);
        for call in self.calls.values_mut() {
            call.is_overdue |= call.is_of_any(&copies);
        }
        self.jobs[original].backups.count += 1;

        let job = &self.jobs[id];
        let lease = job.lease.expect("the job is running");
        let name = job.name.clone();
        let backup = ScheduledJob {
            backup_of: Some(original),
            needs: job.needs.clone(),
            is_released: true,
            ..ScheduledJob::new(job.payload.clone(), name.clone(), job.class, self.now)
        };
        let backup = self.jobs.push(backup, false);
        self.start_job(backup, lease);
        self.grant_witness(backup);
        self.emit_for(id, Event::BackupStarted { job: name, reason });
    }
}

/// Whether a copy has all its proofs, or has one that is being verified.
fn may_have_proof<P: Payloads>(job: &ScheduledJob<P>) -> bool {
    job.stage >= Stage::Running && job.partitions.is_empty()
        || job.find_partition(|state| matches!(state, PartitionState::Verifying(_))).is_some()
}
