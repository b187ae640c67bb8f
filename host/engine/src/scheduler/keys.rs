//! What the scheduler does as keys are measured, read and freed.

use std::time::SystemTime;

use proofbay_runtime::executor::KeyId;

use super::job::Stage;
use super::{Action, JobId, Payloads, Scheduler};
use crate::Failure;
use crate::keys::{KeyCost, KeyState, Unused};

impl<P: Payloads> Scheduler<P> {
    /// `asker` is the job that the action named.
    pub(crate) fn key_measured(
        &mut self,
        key: KeyId,
        asker: JobId,
        outcome: Result<(P::Circuit, KeyCost), Failure>,
    ) {
        match outcome {
            Ok((circuit, cost)) => self.keys.set_measured(key, circuit, cost),
            // Each of the other jobs that need the key tries for itself, and may find it repaired.
            Err(failure) => {
                self.keys.set_failed(key);
                if self.jobs.get(asker).is_some() {
                    self.end(asker, Err(failure));
                }
            }
        }
    }

    /// `outcome` has the time at which the key's file had last changed, before it was read.
    pub(crate) fn key_read(
        &mut self,
        key: KeyId,
        outcome: Result<(P::Key, Option<SystemTime>), Failure>,
    ) {
        match outcome {
            Ok((loaded, modified)) => self.keys.set_resident(key, loaded, modified),
            Err(failure) => {
                self.keys.set_failed(key);
                for id in self.jobs.select(|job| job.lease.is_some_and(|lease| lease.key == key)) {
                    self.end(id, Err(failure.clone()));
                }
            }
        }
    }

    pub(crate) fn key_freed(&mut self, key: KeyId) {
        self.keys.remove(key);
    }

    /// The proving jobs that hold a lease on a key.
    pub(crate) fn key_users(&self, key: KeyId) -> usize {
        let users = self.jobs.live().filter(|(_, job)| !job.is_preload);
        users.filter(|(_, job)| job.lease.is_some_and(|lease| lease.key == key)).count()
    }

    pub(super) fn find_or_measure_key(&mut self, id: JobId) -> KeyId {
        let job = &self.jobs[id];
        if let Some(key_id) = self.keys.find(&job.needs().key.name) {
            return key_id;
        }
        let key_id = self.keys.insert(job.needs().key.clone());
        if matches!(self.keys[key_id].state, KeyState::Measuring) {
            self.actions.push(Action::MeasureKey { key_id, id, job: job.payload.clone() });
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
                    let devices = self.devices.iter();
                    let executors = devices.filter_map(|device| device.executor.clone()).collect();
                    Action::FreeKey { key_id, key, executors }
                }
            });
        }
    }
}
