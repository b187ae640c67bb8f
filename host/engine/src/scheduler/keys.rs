//! What the scheduler does as keys are estimated, read and freed.

use std::time::SystemTime;

use proofbay_plugin_api::Priority;
use proofbay_runtime::executor::KeyId;

use super::job::Stage;
use super::{Action, JobId, Payloads, Scheduler};
use crate::keys::{KeyCost, KeyState, Unused};
use crate::{Event, Failure};

impl<P: Payloads> Scheduler<P> {
    /// Records the result of [`Action::EstimateKey`]. `asker` is the job that the action named.
    pub(crate) fn key_estimated(
        &mut self,
        key: KeyId,
        asker: JobId,
        outcome: Result<(P::Circuit, KeyCost), Failure>,
    ) {
        match outcome {
            Ok((circuit, cost)) => self.keys.set_estimated(key, circuit, cost),
            // Only the asker fails. Each other job that needs the key estimates it again, and may find it
            // repaired.
            Err(failure) => {
                self.keys.set_failed(key);
                if self.jobs.get(asker).is_some() {
                    self.end(asker, Err(failure));
                }
            }
        }
    }

    /// Records the result of [`Action::ReadKey`]. `outcome` includes the modification time that the key's
    /// file had just before it was read.
    pub(crate) fn key_read(
        &mut self,
        key: KeyId,
        outcome: Result<(P::Key, Option<SystemTime>), Failure>,
    ) {
        match outcome {
            Ok((loaded, modified)) => {
                self.keys.set_resident(key, loaded, modified);
                self.key_loaded(key);
            }
            Err(failure) => {
                self.keys.set_failed(key);
                for id in self.jobs.select(|job| job.lease.is_some_and(|lease| lease.key == key)) {
                    self.end(id, Err(failure.clone()));
                }
            }
        }
    }

    /// Restarts a key's idle time, once the key has been read or put on the devices. Otherwise a key
    /// that is slow to load would look idle, and could be evicted as soon as it has loaded.
    ///
    /// The idle time is not restarted while a [backfill](super::job::Lease::is_backfill) job holds the
    /// key, because that would delay the older job that waits to evict a key.
    pub(crate) fn key_loaded(&mut self, key: KeyId) {
        let mut leases = self.jobs.live().filter_map(|(_, job)| job.lease);
        if !leases.any(|lease| lease.key == key && lease.is_backfill) {
            self.keys.mark_used(key, self.now);
        }
    }

    /// Handles a key that was estimated as a mapped file, but turns out to need copying. Its jobs queue
    /// again, so that the key is estimated as a copy.
    pub(crate) fn key_not_mappable(&mut self, key: KeyId) {
        let name = self.keys[key].spec.name.clone();
        self.keys.forget(&name);
        self.keys.not_mappable.insert(name);
        self.keys.set_failed(key);
        self.keys.revoke(key);
        let leases = self.jobs.all_mut().filter_map(|(_, job)| job.lease.as_mut());
        leases.filter(|lease| lease.key == key).for_each(|lease| lease.is_stale = true);
    }

    /// Revokes a key whose mapped file has changed while jobs may be using it.
    pub(crate) fn key_damaged(&mut self, key: KeyId) {
        if !self.keys[key].is_revoked {
            self.keys.revoke(key);
            let name = self.keys[key].spec.name.clone();
            self.actions.push(Action::Emit(Event::KeyChanged { name }));
        }
    }

    pub(crate) fn key_freed(&mut self, key: KeyId) {
        self.keys.remove(key);
    }

    /// How many requested jobs hold a lease on a key. Preloads, trials and backups are not counted.
    pub(crate) fn key_users(&self, key: KeyId) -> usize {
        let users = self.jobs.live().filter(|(_, job)| job.is_requested());
        users.filter(|(_, job)| job.lease.is_some_and(|lease| lease.key == key)).count()
    }

    /// Invalidates every key, so that it is read again. Only a job that has reached a device keeps its
    /// old key.
    pub(crate) fn forget_keys(&mut self) {
        self.keys.invalidate_all();
        let leases = self.jobs.all_mut().filter_map(|(_, job)| job.lease.as_mut());
        leases.for_each(|lease| lease.is_stale = true);
    }

    pub(super) fn requeue_jobs_with_stale_keys(&mut self) {
        let stale = self.jobs.select(|job| {
            let Some(lease) = job.lease.filter(|_| job.stage == Stage::Running) else {
                return false;
            };
            let is_unused = lease.is_stale && job.backup_of.is_none() && !job.has_reached_a_device;
            // The proofs that the job already has are made again too, because the next key may have
            // another verifying key.
            let is_stuck = self.keys[lease.key].is_revoked && job.needs_more_calls();
            (is_unused || is_stuck) && !job.has_work_under_way()
        });
        for id in stale {
            self.free_idle_witnesses(id);
            self.release_key(id);
            self.jobs[id].next_partition = 0;
            self.jobs[id].stage = Stage::Queued;
        }
    }

    /// After the budget has been lowered, evicts idle keys until the remaining keys fit.
    pub(super) fn evict_keys_over_budget(&mut self) {
        let limit = self.budget.working_limit(Priority::CRITICAL);
        while self.keys.total_bytes() - self.keys.freeing_bytes() > limit
            && let Some(victim) = self.keys.eviction_candidate(None, Some(self.now))
        {
            self.evict(victim, None);
        }
    }

    pub(super) fn evict(&mut self, victim: KeyId, for_key: Option<String>) {
        self.keys.invalidate(victim);
        let name = self.keys[victim].spec.name.clone();
        self.actions.push(Action::Emit(Event::KeyEvicted { name, for_key }));
    }

    pub(super) fn is_over_size_limit(&self, key: KeyId) -> bool {
        let entry = &self.keys[key];
        let bytes = entry.cost.bytes + entry.cost.mapped_bytes;
        entry.spec.is_evictable() && entry.resident().is_none() && bytes > self.key_size_limit
    }

    /// Publishes that the key is at fault, so that any job under it would meet `failure`.
    pub(super) fn blame_key(&mut self, key: KeyId, failure: &Failure) {
        let name = self.keys[key].spec.name.clone();
        self.actions.push(Action::Emit(Event::KeyFailed { name, failure: failure.clone() }));
    }

    pub(super) fn find_or_estimate_key(&mut self, id: JobId) -> KeyId {
        let job = &self.jobs[id];
        if let Some(key_id) = self.keys.find(&job.needs().key.name) {
            return key_id;
        }
        let key_id = self.keys.insert(job.needs().key.clone());
        if matches!(self.keys[key_id].state, KeyState::Estimating) {
            self.actions.push(Action::EstimateKey { key_id, id, job: job.payload.clone() });
        }
        key_id
    }

    pub(super) fn free_unused_keys(&mut self) {
        let is_wanted = |name: &str| {
            self.jobs.in_stage(Stage::Queued).any(|(_, job)| job.needs().key.name == name)
        };
        for unused in self.keys.take_unused(is_wanted) {
            self.actions.push(match unused {
                Unused::Circuit(circuit) => Action::FreeCircuit(circuit),
                Unused::Key(key_id, key) => {
                    let devices = self.devices.iter().chain(&self.standby);
                    let executors = devices.filter_map(|device| device.executor.clone()).collect();
                    Action::FreeKey { key_id, key, executors }
                }
            });
        }
    }
}
