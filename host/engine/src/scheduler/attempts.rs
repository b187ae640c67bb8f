//! What follows a call: verifying its proofs or, after a failure, retrying and blaming the device.

use std::time::Duration;

use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::executor::{Fault, KeyId};

use super::call_times::Work;
use super::job::PartitionState;
use super::state::{Attempt, Call, CanaryRun, Incident};
use super::{Action, CallId, DeviceId, JobId, Payloads, Scheduler, Task};
use crate::{Event, Failure, Rejection, STANDBY_DEVICE};

pub(super) const MAX_ATTEMPTS: usize = 4;
const MAX_TRIAL_ATTEMPTS: usize = 2;
/// How long a partition waits for device memory to become free, unless the [shortage](super::shortage) is
/// permanent. The wait costs no attempts.
const MAX_MEMORY_WAIT: Duration = Duration::from_secs(600);
/// A canary fails once a partition has waited this long for device memory. By then the previous backend
/// has released its memory.
const CANARY_MEMORY_WAIT: Duration = Duration::from_secs(15);
/// While a partition waits for memory, each pause between tries is half of the wait so far, within these
/// bounds.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// The times of a call that returned proofs.
#[derive(Clone, Copy)]
pub(crate) struct CallTimes {
    /// The time spent getting the key onto the device.
    pub(crate) loading: Duration,
    pub(crate) proving: Duration,
}

/// The result of the host's check of a backend's proof.
pub(crate) enum Verdict {
    Valid,
    Rejected(Rejection),
    /// The host could not check the proof.
    Unchecked(Failure),
}

impl<P: Payloads> Scheduler<P> {
    /// Records the end of a call. `tasks` are the tasks that the call was given. `device_keys` are the
    /// keys that are on the device now, or `None` if the executor has exited.
    pub(crate) fn call_ended(
        &mut self,
        id: CallId,
        tasks: Vec<Task<P>>,
        outcome: Result<CallTimes, Fault>,
        device_keys: Option<&[KeyId]>,
    ) {
        let call = self.calls.remove(&id).expect("a call ends once");
        self.update_device(&call, outcome.as_ref().err(), device_keys);

        let incident = device_keys.map_or(Incident::Crash(call.generation), |_| Incident::Call(id));
        let proving = outcome.as_ref().map_or(Duration::ZERO, |t| t.proving / tasks.len() as u32);
        let Call { device, ordinal, started_early, .. } = call;
        if call.is_overdue && self.is_serving(device) && self.jobs[call.partitions[0].0].has_ended {
            self.canary.iter_mut().for_each(CanaryRun::call_overtaken);
        }
        let mut previous_job = None;
        for (&(id, partition), task) in call.partitions.iter().zip(tasks) {
            let attempt =
                Attempt { number: task.attempt, device, ordinal, incident, proving, started_early };
            let job = &mut self.jobs[id];
            match &outcome {
                Ok(times) if !job.has_ended => {
                    if previous_job.replace(id) != Some(id) {
                        job.times.key += times.loading;
                    }
                    job.set_state(partition, PartitionState::Verifying(attempt));
                    let key = self.keys[job.key()].resident().expect("it is leased").clone();
                    self.actions.push(Action::Verify { id, key, task });
                }
                _ => {
                    job.set_state(partition, PartitionState::Ready(task.witness));
                    // The engine chose to join these jobs, so a lack of memory costs them no attempt.
                    // The device's batch limit has been halved, and the jobs go again.
                    let has_joined = job.class.joins_ready_jobs && call.partitions.len() > 1;
                    if let Err(fault) = &outcome
                        && !was_interrupted(&call, fault)
                        && !(has_joined && fault.class() == ErrorClass::OUT_OF_MEMORY)
                    {
                        self.attempt_failed(id, partition, attempt, fault.class(), describe(fault));
                    }
                }
            }
        }
    }

    pub(crate) fn proof_checked(&mut self, id: JobId, task: Task<P>, verdict: Verdict) {
        let partition = task.partition;
        let state = self.jobs[id].set_state(partition, PartitionState::Ready(task.witness));
        let PartitionState::Verifying(attempt) = state else {
            unreachable!("it was being verified")
        };
        match verdict {
            Verdict::Valid => self.partition_proved(id, partition, attempt),
            Verdict::Rejected(wrong) if self.is_backends_fault(attempt.device, &wrong) => {
                self.attempt_failed(
                    id,
                    partition,
                    attempt,
                    ErrorClass::INTERNAL,
                    wrong.to_string(),
                );
            }
            Verdict::Rejected(rejection) => {
                self.end(id, Err(Failure::Rejected(partition, rejection.to_string())));
            }
            Verdict::Unchecked(failure) => self.end(id, Err(failure)),
        }
    }

    /// Whether a rejected proof is charged to the backend that made it, and its partition proved again.
    fn is_backends_fault(&self, device: DeviceId, rejection: &Rejection) -> bool {
        match rejection {
            Rejection::WrongProof => true,
            // A suspicion is enough to fail a canary, since a needless rollback loses no job. The canary may
            // already have been replaced while this proof was being verified.
            Rejection::Unexplained(_) => self.is_canary(device) || self.device(device).is_none(),
            _ => false,
        }
    }

    fn update_device(&mut self, call: &Call, fault: Option<&Fault>, keys: Option<&[KeyId]>) {
        let now = self.now;
        let is_idle = !self.is_busy(call.device);
        let Some(device) = self.device_mut(call.device) else { return };
        if is_idle {
            device.busy = device.busy_time(now);
            device.busy_since = None;
        }
        match fault.map(Fault::class) {
            None => device.batch_limit.succeeded(call.partitions.len()),
            Some(ErrorClass::OUT_OF_MEMORY) => {
                device.batch_limit.ran_out_of_memory(call.partitions.len());
            }
            Some(_) => {}
        }
        if device.restarts == call.generation && device.executor.is_some() {
            match keys {
                Some(_) if call.ordinal == STANDBY_DEVICE => {}
                Some(keys) => self.keys.set_device_keys(call.device, keys),
                None => drop(self.take_executor(call.device)),
            }
        }
    }

    fn partition_proved(&mut self, id: JobId, partition: usize, attempt: Attempt) {
        let is_serving = self.is_serving(attempt.device);
        let job = &self.jobs[id];
        let key = job.needs().key.name.clone();
        self.keys.mark_verified(job.key());
        if !job.is_trial() {
            if let Some(device) = self.device_mut(attempt.device) {
                device.strikes = 0;
                device.proofs += 1;
            }
            let work = Work { key: key.clone(), started_early: attempt.started_early };
            // A job that has shared its call with other clients' jobs has no time of its own. Without
            // a record under its key, no canary is timed by it.
            if is_serving && !self.jobs[id].class.joins_ready_jobs {
                self.call_times.record(&work, attempt.proving);
            }
            if is_serving {
                self.canary.iter_mut().for_each(|run| run.partition_proved(&work, attempt.proving));
            }
        } else if !is_serving {
            // This proof came from a replaced backend, and shows nothing about the serving one. So the
            // trial is repeated.
            return;
        }
        let job = &self.jobs[id];
        let event = Event::PartitionProved {
            job: job.name.clone(),
            partition,
            partitions: job.needs().partitions,
            attempt: attempt.number,
            key,
            duration: attempt.proving,
        };
        self.emit_progress(id, event);

        let job = &mut self.jobs[id];
        job.times.backend += attempt.proving;
        let spent = job.partitions.remove(&partition).and_then(|done| done.state.into_witness());
        match job.has_unstarted_partitions() {
            true => job.start_partition(spent),
            false => self.free_witness(id, spent),
        }
    }

    /// Handles a failed attempt, after the partition has been made ready again. Decides whether and when
    /// the partition is retried, and what is to blame.
    fn attempt_failed(
        &mut self,
        id: JobId,
        partition: usize,
        Attempt { number, device, ordinal, incident, .. }: Attempt,
        class: ErrorClass,
        error: String,
    ) {
        let failure =
            |attempts, trouble| Failure::Attempts { partition, attempts, ordinal, trouble };
        if self.jobs[id].has_ended || !self.settings.retry {
            return self.end(id, Err(failure(1, error)));
        }
        let event = Event::AttemptFailed {
            job: self.jobs[id].name.clone(),
            partition,
            attempt: number,
            device: ordinal,
            error: error.clone(),
        };
        self.emit_progress(id, event);
        let is_trial = self.jobs[id].is_trial();
        if self.keys[self.jobs[id].key()].is_revoked || is_trial && !self.is_serving(device) {
            return;
        }
        let may_pass = class == ErrorClass::OUT_OF_MEMORY
            && !self.judge_shortage(id, partition, device)
            && self.jobs[id].partition(partition).failures.memory_wait < CANARY_MEMORY_WAIT;
        if !may_pass && self.fail_canary(device, &error) {
            return;
        }
        let has_backups = self.may_back_up(id);
        if has_backups {
            self.backups_mut(id).faults.push(device);
        }
        let job = &mut self.jobs[id];
        let key = job.key();
        let key_has_verified = self.keys[key].has_verified;
        let failures = &mut job.partition(partition).failures;
        failures.devices.push(device);

        if class == ErrorClass::OUT_OF_MEMORY && failures.memory_wait < MAX_MEMORY_WAIT {
            let pause = (failures.memory_wait / 2).clamp(MIN_PAUSE, MAX_PAUSE);
            failures.memory_wait += pause;
            failures.paused_until = self.now + pause;
            return;
        }
        failures.count += 1;
        let max_attempts = if is_trial { MAX_TRIAL_ATTEMPTS } else { MAX_ATTEMPTS };
        let attempts = failures.count;
        let is_last = if has_backups {
            self.use_attempt(id, device, |attempts| failure(attempts, error.clone()));
            self.has_used_up(id, device)
        } else {
            attempts >= max_attempts
        };

        // Declining work is no strike against a device. And under a key that has never given a valid
        // proof, the key may be at fault, so only the last attempt counts as a strike.
        let declined = [ErrorClass::BAD_INPUT, ErrorClass::UNSUPPORTED, ErrorClass::OUT_OF_MEMORY];
        if !declined.contains(&class)
            && !is_trial
            && (key_has_verified || is_last)
            && self
                .device_mut(device)
                .is_some_and(|d| d.last_incident.replace(incident) != Some(incident))
        {
            self.strike(device, error.clone());
        }
        // A job with backups goes on while it has attempts on any other executor.
        if is_last && !has_backups {
            let failure = failure(attempts, error);
            if !key_has_verified {
                self.blame_key(key, &failure);
            }
            self.give_up(id, failure);
        }
    }
}

/// Whether a call ended because the host stopped it. That does not count as a failure.
fn was_interrupted(call: &Call, fault: &Fault) -> bool {
    matches!(fault, Fault::ShutDown) || call.is_preempted && fault.class() == ErrorClass::CANCELLED
}

/// A backend's error with its class, as in "out of memory: …".
fn describe(fault: &Fault) -> String {
    match fault {
        Fault::Backend(error) => error.to_string(),
        fault => fault.to_string(),
    }
}
