//! Admission: which jobs get a key and memory for witnesses.
//!
//! Two resources are scarce. *Slots* limit how many witnesses are made ahead of the devices, and the
//! budget limits memory. Jobs get both in queue order, and a job that lacks either blocks the jobs behind
//! it.
//!
//! There are two exceptions, so that no device idles needlessly. A job whose key is still being read
//! blocks nobody. And later jobs may overtake a job that waits for another key to be idle long enough to
//! be evicted.

use std::time::Duration;

use bytesize::ByteSize;
use proofbay_plugin_api::Priority;
use proofbay_runtime::executor::KeyId;

use super::job::{Lease, PartitionState, Purpose, ScheduledJob, Stage};
use super::{Action, JobId, Kind, Payloads, Scheduler};
use crate::Failure;
use crate::memory::lockable_share;

/// A pool of slots. A kind with reserved devices has its own pool, named after the kind. All other kinds
/// share the pool `None`.
type Pool = Option<&'static str>;

/// What the jobs seen so far in one pass over the queue are waiting for.
#[derive(Default)]
struct Blocked {
    pools: Vec<Pool>,
    memory: MemoryWait,
    /// The keys that cannot be loaded until other keys have been idle long enough to be evicted.
    keys: Vec<KeyId>,
    /// The keys that the budget can never hold.
    too_large: Vec<KeyId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum MemoryWait {
    #[default]
    None,
    /// A job waits for `eviction_min_idle` to pass. Later jobs may run in the meantime.
    ForIdleTime,
    /// A job waits for running jobs to end. Later jobs get no memory.
    ForJobs,
}

impl<P: Payloads> Scheduler<P> {
    pub(super) fn admit_jobs(&mut self) {
        let mut blocked = Blocked::default();
        for id in self.jobs.select(|job| matches!(job.stage, Stage::Queued | Stage::Running)) {
            if self.jobs[id].stage == Stage::Queued
                && let Err(failure) = self.try_admit(id, &mut blocked)
            {
                self.end(id, Err(failure));
            }
            while self.jobs[id].stage == Stage::Running && self.try_add_witness(id, &mut blocked) {}
        }
        // Forget the keys that were too large. The next job estimates such a key again, because it may
        // have been prepared by then.
        for key in blocked.too_large {
            if self.keys[key].counted_bytes() == 0 {
                self.keys.forget(&self.keys[key].spec.name.clone());
            }
        }
    }

    /// Starts a queued job if its turn has come, and there is room for its key and one witness.
    fn try_admit(&mut self, id: JobId, blocked: &mut Blocked) -> Result<(), Failure> {
        let key = self.find_or_estimate_key(id);
        if self.keys[key].is_loading() {
            return Ok(());
        }
        self.check_could_fit(id, key).inspect_err(|failure| {
            self.blame_key(key, failure);
            blocked.too_large.push(key);
        })?;
        if self.is_over_size_limit(key) {
            return Ok(());
        }

        let is_preload = self.jobs[id].purpose == Purpose::Preload;
        if is_preload && !self.jobs[id].class.has_deadline {
            if self.make_room(id, key) {
                self.start_job(id, Lease { key, is_backfill: false, is_stale: false });
            } else if self.keys.freeing_bytes() + self.budget.freeing_witness_bytes == 0 {
                return Err(Failure::NoRoomForKey(self.keys[key].spec.name.clone()));
            }
            return Ok(());
        }

        if blocked.memory == MemoryWait::ForJobs
            || blocked.keys.contains(&key)
            || !self.has_slot(id, key, blocked)
        {
            return Ok(());
        }
        if self.make_room(id, key) {
            let is_backfill = blocked.memory == MemoryWait::ForIdleTime;
            self.start_job(id, Lease { key, is_backfill, is_stale: false });
            if !is_preload {
                self.grant_witness(id);
            }
        } else if self.waits_for_idle_time(id, key) {
            blocked.memory = MemoryWait::ForIdleTime;
            blocked.keys.push(key);
        } else {
            blocked.memory = MemoryWait::ForJobs;
        }
        Ok(())
    }

    pub(super) fn start_job(&mut self, id: JobId, lease: Lease) {
        self.jobs[id].stage = Stage::Running;
        self.jobs[id].lease = Some(lease);
        self.keys.acquire(lease.key, (!lease.is_backfill).then_some(self.now));
        if self.keys[lease.key].resident().is_none() {
            let job = self.jobs[id].payload.clone();
            let circuit = self.keys.start_reading(lease.key, self.lockable_bytes(id, lease.key));
            self.actions.push(Action::ReadKey { key_id: lease.key, job, circuit });
        }
    }

    /// How much of a key that is about to be read may be page-locked. This is 0 unless the key is a
    /// mapped file that streams to the device.
    fn lockable_bytes(&self, id: JobId, key: KeyId) -> u64 {
        let entry = &self.keys[key];
        let used = self.keys.total_bytes() + self.budget.witness_bytes();
        let needed = entry.cost.bytes + self.jobs[id].needs().witness_bytes;
        let spare = self.budget.working_limit(Priority::NORMAL).saturating_sub(used + needed);
        let streamed = if entry.cost.streams { entry.cost.mapped_bytes } else { 0 };
        streamed.min(lockable_share(spare, entry.spec.class))
    }

    /// Lets a running job hold one more witness concurrently, if a slot and memory are free.
    fn try_add_witness(&mut self, id: JobId, blocked: &mut Blocked) -> bool {
        let job = &self.jobs[id];
        let key = job.key();
        // While the key is being read, the witnesses of the first call are enough.
        let has_enough = self.keys[key].resident().is_none()
            && job.partitions.len() >= self.own_batch_size(job, key);
        let granted = job.has_unstarted_partitions()
            && !has_enough
            && blocked.memory != MemoryWait::ForJobs
            && self.has_slot(id, key, blocked)
            && self.has_room(id, job.needs().witness_bytes);
        if granted {
            self.grant_witness(id);
        }
        granted
    }

    pub(super) fn grant_witness(&mut self, id: JobId) {
        self.budget.live_witness_bytes += self.jobs[id].needs().witness_bytes;
        self.jobs[id].start_partition(None);
    }

    /// Whether a slot is free for another witness of this job. If not, the later jobs in the same pool
    /// are blocked too.
    fn has_slot(&self, id: JobId, key: KeyId, blocked: &mut Blocked) -> bool {
        let job = &self.jobs[id];
        let pool = self.pool(job.class.kind);
        if blocked.pools.contains(&pool) {
            return false;
        }
        let batch = self.shared_batch_size().max(self.own_batch_size(job, key));
        let calls = self.settings.lookahead.saturating_add(1);
        let slots = calls.saturating_mul(batch * self.device_count(job.class.kind));
        let has_slot = self.slots_in_use(id, key, pool) < slots;
        if !has_slot {
            blocked.pools.push(pool);
        }
        has_slot
    }

    /// The number of witnesses that count against a job's slots: those of the running jobs in its pool
    /// that have the same or a higher priority, and whose key is in memory.
    fn slots_in_use(&self, id: JobId, key: KeyId, pool: Pool) -> usize {
        let rivals = self.jobs.in_stage(Stage::Running).filter(|(other, job)| {
            other.priority() >= id.priority()
                && self.pool(job.class.kind) == pool
                && self.keys[job.key()].resident().is_some()
        });
        let partitions = rivals.clone().flat_map(|(_, job)| job.partitions.values());

        // Calls are dispatched before jobs are admitted. So if a device is still idle, the existing
        // witnesses are in other devices' calls or wait for a batch to fill, and the idle device needs
        // another witness.
        let is_starving = self.has_idle_device(self.jobs[id].class.kind, key)
            && !rivals.clone().any(|(_, job)| job.has_witness_coming());
        let counted = partitions.filter(|partition| match partition.state {
            PartitionState::Ready(_) | PartitionState::Proving if is_starving => {
                partition.failures.is_paused(self.now)
            }
            _ => true,
        });
        counted.count()
    }

    fn pool(&self, kind: Kind) -> Pool {
        let is_reserved =
            self.devices.iter().any(|device| device.reserved_for.contains(&kind.name));
        is_reserved.then_some(kind.name)
    }

    /// Fails if the job would not fit even after all other jobs had ended and all evictable keys were
    /// evicted.
    fn check_could_fit(&self, id: JobId, key: KeyId) -> Result<(), Failure> {
        let entry = &self.keys[key];
        let staying = self.keys.bytes_of_others(key, |other| other.spec.class.keeps_key);
        let room = self.budget.working_limit(id.priority()).saturating_sub(staying);
        let needed = entry.cost.bytes.saturating_add(self.jobs[id].needs().witness_bytes);
        if needed > room {
            let [needed, room, total] = [needed, room, self.budget.total].map(ByteSize);
            return Err(Failure::NeverFits { name: entry.spec.name.clone(), needed, room, total });
        }
        Ok(())
    }

    /// Returns whether a job's key and first witness fit now. If they do not, this starts evicting idle
    /// keys, whose memory is freed later.
    fn make_room(&mut self, id: JobId, key: KeyId) -> bool {
        let entry = &self.keys[key];
        let wanted = entry.cost.bytes.saturating_sub(entry.counted_bytes())
            + self.jobs[id].needs().witness_bytes;
        let freeing = |scheduler: &Self| {
            scheduler.keys.freeing_bytes() + scheduler.budget.freeing_witness_bytes
        };
        while self.shortfall(id, wanted) > freeing(self) {
            let idle_since = self.idle_since(id);
            let Some(victim) = self.keys.eviction_candidate(Some(key), idle_since) else { break };
            self.evict(victim, Some(self.keys[key].spec.name.clone()));
        }
        // After the budget has been lowered, the key's own page-locked memory can be what leaves no room.
        // The key is then evicted, and read again with less of it locked.
        let entry = &self.keys[key];
        let staying = self.keys.bytes_of_others(key, |other| other.spec.class.keeps_key);
        let limit = self.budget.working_limit(id.priority());
        if entry.lockable_bytes > 0
            && entry.is_idle()
            && staying + entry.counted_bytes() + wanted > limit
        {
            self.evict(key, None);
        }
        self.has_room(id, wanted)
    }

    pub(super) fn has_room(&self, id: JobId, bytes: u64) -> bool {
        self.shortfall(id, bytes) == 0
    }

    /// By how much the job's memory limit would be exceeded if another `bytes` were used.
    fn shortfall(&self, id: JobId, bytes: u64) -> u64 {
        let used = self.keys.total_bytes() + self.budget.witness_bytes();
        used.saturating_add(bytes).saturating_sub(self.budget.working_limit(id.priority()))
    }

    /// Whether a job would lack room even after all running jobs had ended, because other keys were used
    /// too recently to be evicted.
    fn waits_for_idle_time(&self, id: JobId, key: KeyId) -> bool {
        let idle_since = self.idle_since(id);
        let staying = self.keys.bytes_of_others(key, |other| !other.may_evict(idle_since));
        let needed = self.keys[key].cost.bytes + self.jobs[id].needs().witness_bytes;
        staying + needed > self.budget.working_limit(id.priority())
    }

    /// A job may evict keys that were last used at this time or before.
    fn idle_since(&self, id: JobId) -> Option<Duration> {
        self.now.checked_sub(self.min_idle(&self.jobs[id]))
    }

    /// How long a key must have been idle for this job to evict it. A job with a deadline does not wait,
    /// because the deadline outweighs the cost of reading the other key again.
    fn min_idle(&self, job: &ScheduledJob<P>) -> Duration {
        match job.class.has_deadline {
            true => Duration::ZERO,
            false => self.settings.eviction_min_idle,
        }
    }

    /// The times at which each key will have been idle long enough to be evicted. Empty if no job is
    /// queued.
    pub(super) fn eviction_timeouts(&self) -> impl Iterator<Item = Duration> {
        let is_wanted = self.jobs.in_stage(Stage::Queued).next().is_some();
        let keys = self.keys.current().filter(move |_| is_wanted);
        keys.map(|(_, entry)| entry.last_used.saturating_add(self.settings.eviction_min_idle))
    }
}
