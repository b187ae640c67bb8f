//! Backups: an urgent job that is late, or has no sound device, is also started somewhere else.
//!
//! This is request hedging. A backup is a second entry in the queue, with the original's payload and
//! a witness of its own. The first goes to a device that the job has not tried or, if none can take
//! it now, to the *standby*, which is the built-in CPU backend. A later one tries the standby first.
//! The first verified proof ends all copies.

use std::time::Duration;

use proofbay_plugin_api::Priority;

use super::job::{Job, Purpose, Stage};
use super::{DeviceId, DeviceState, JobId, Payloads, Scheduler};
use crate::{Event, Failure};

/// A job is late after so many times its key's usual call, within the next two bounds. The upper
/// one gives way to twice the usual call, since a backup only slows a CPU that is already at work.
const LATENESS_FACTOR: u32 = 4;
const MIN_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(3);
/// The delay under a key that has no usual time yet.
const FIRST_DELAY: Duration = Duration::from_secs(2);

/// What an original job records for all its copies.
#[derive(Default)]
pub(super) struct Backups {
    count: usize,
    /// When the next is due.
    due: Option<Duration>,
    /// The devices that have had a call of any copy.
    pub(super) tried: Vec<DeviceId>,
}

impl<P: Payloads> Scheduler<P> {
    pub(super) fn start_backups(&mut self) {
        let running = self.jobs.in_stage(Stage::Running);
        let urgent = running.take_while(|(id, _)| id.priority() >= Priority::HIGH);
        let eligible = urgent.filter(|&(id, job)| {
            self.may_back_up(id, job) && self.keys[job.key()].resident().is_some()
        });
        for id in eligible.map(|(id, _)| id).collect::<Vec<_>>() {
            let next_due = self.now + self.backup_delay(id);
            let original = self.original(id);
            let due = *self.jobs[original].backups.due.get_or_insert(next_due);
            if let Some(reason) = self.reason_for_backup(id, due) {
                self.jobs[original].backups.due = Some(next_due);
                self.start_backup(id, reason);
            }
        }
    }

    pub(super) fn backup_timeouts(&self) -> impl Iterator<Item = Duration> {
        let running = self.jobs.in_stage(Stage::Running);
        running.filter_map(|(id, _)| self.jobs[self.original(id)].backups.due)
    }

    /// Whether a job that no device can prove will still get a backup.
    pub(super) fn awaits_first_backup(&self, id: JobId, job: &Job<P>) -> bool {
        self.may_back_up(id, job) && job.backup_of.is_none() && job.backups.count == 0
    }

    /// The job that the engine's user knows. It stays for as long as any of its copies is live.
    pub(super) fn original(&self, id: JobId) -> JobId {
        self.jobs[id].backup_of.unwrap_or(id)
    }

    /// Those of an original and its backups that have not ended.
    pub(super) fn live_copies(&self, original: JobId) -> Vec<JobId> {
        let job = &self.jobs[original];
        if job.backups.count == 0 {
            return Vec::from_iter((!job.has_ended).then_some(original));
        }
        let copies = self.jobs.live().filter(|&(id, job)| job.backup_of.unwrap_or(id) == original);
        copies.map(|(id, _)| id).collect()
    }

    /// Ends one copy that its devices have failed. The job fails only with its last copy.
    pub(super) fn give_up(&mut self, id: JobId, failure: Failure) {
        if !self.jobs[id].has_ended && self.live_copies(self.original(id)).len() > 1 {
            self.jobs[id].has_ended = true;
        }
        self.end(id, Err(failure));
    }

    /// Whether an earlier backup has not helped. The fault is then likely the driver's, and so every
    /// device's.
    pub(super) fn prefers_standby(&self, id: JobId) -> bool {
        self.jobs[self.original(id)].backups.count > 1
    }

    /// The standby, if it works or may again soon.
    pub(super) fn usable_standby(&self) -> Option<&DeviceState<P::Executor>> {
        self.standby.as_ref().filter(|standby| !standby.is_retired())
    }

    /// Only a non-evictable key is small enough for the CPU to meet a deadline.
    fn may_back_up(&self, id: JobId, job: &Job<P>) -> bool {
        id.priority() >= Priority::HIGH
            && self.usable_standby().is_some()
            && job.purpose == Purpose::Proof
            && !job.needs().key.evictable
    }

    fn backup_delay(&self, id: JobId) -> Duration {
        let needs = self.jobs[id].needs();
        let usual = self.call_times.usual(&needs.key.name);
        usual.map(|usual| usual * needs.partitions as u32).map_or(FIRST_DELAY, |usual| {
            (LATENESS_FACTOR * usual).clamp(MIN_DELAY, MAX_DELAY.max(2 * usual))
        })
    }

    fn reason_for_backup(&self, id: JobId, due: Duration) -> Option<&'static str> {
        let original = self.original(id);
        let backups = &self.jobs[original].backups;
        let one_is_waiting = self
            .live_copies(original)
            .into_iter()
            .any(|copy| copy != original && self.jobs[copy].needs_more_calls());
        if one_is_waiting
            || backups.tried.contains(&self.usable_standby()?.id)
            || !self.has_room(id, self.jobs[id].needs().witness_bytes)
        {
            None
        } else if self.now >= due {
            Some("it is late")
        } else if backups.count == 0 && self.lacks_sound_device(&self.jobs[id]) {
            Some("no sound device is ready for it")
        } else {
            None
        }
    }

    /// Whether a job has failed twice, or every device is down, is stalled or has failed it.
    fn lacks_sound_device(&self, job: &Job<P>) -> bool {
        let failures = || job.partitions.values().map(|partition| &partition.failures);
        let is_sound = |device: &DeviceState<_>| {
            device.can_prove(job.kind)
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
            call.is_overdue |= call.partitions.iter().any(|(job, _)| copies.contains(job));
        }
        self.jobs[original].backups.count += 1;

        let job = &self.jobs[id];
        let lease = job.lease.expect("the job is running");
        let name = job.name.clone();
        let backup = Job {
            backup_of: Some(original),
            needs: job.needs.clone(),
            is_released: true,
            ..Job::new(job.payload.clone(), name.clone(), job.kind, self.now)
        };
        let backup = self.jobs.push(backup, id.priority(), false);
        self.start_job(backup, lease);
        self.grant_witness(backup);
        self.emit_for(id, Event::BackupStarted { job: name, reason });
    }
}
