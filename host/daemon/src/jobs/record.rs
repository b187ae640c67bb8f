//! What the daemon knows of one job.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use proofbay_engine::{Event, JobHandle, JobTimes, WaitReason, device_name};
use proofbay_runtime::clock;
use tokio::sync::SetOnce;

use crate::config::{KeyName, Kind, kind_name};
use crate::net::connections::Caller;
use proofbay_client::proto::control::{Attempt, Job, PhaseTime};
use proofbay_client::proto::cuzk::await_proof_response::Status;
use proofbay_client::proto::cuzk::{AwaitProofResponse, SubmitProofResponse};

const MAX_ATTEMPTS: usize = 500;
/// A limit on the distinct phase names of a job. It is needed because backends choose the names.
const MAX_PHASES: usize = 64;
const MAX_LABEL_CHARS: usize = 200;

pub(crate) struct JobRecord {
    pub(crate) id: String,
    /// The first [`MAX_LABEL_CHARS`] characters of the job's `request_id`. This is untrusted text from the
    /// client.
    pub(crate) label: String,
    pub(crate) kind: Kind,
    pub(crate) circuit: OnceLock<KeyName>,
    pub(super) miner_id: u64,
    pub(super) sector_number: u64,
    /// When the job was accepted, on the clock that the engine's events use.
    pub(crate) accepted: Duration,
    accepted_date: SystemTime,
    pub(crate) caller: Caller,
    place: Mutex<Place>,
    has_had_backup: AtomicBool,
    /// This field and the next two are only for circom jobs. Their reply needs a gRPC code for a failure, the
    /// reason for a refused input, and whether the key is a production key.
    failure_code: OnceLock<tonic::Code>,
    refusal: OnceLock<String>,
    has_production_key: AtomicBool,
    attempts: Mutex<VecDeque<Attempt>>,
    phases: Mutex<Vec<PhaseTime>>,
    /// Set to cancel the job, with the reason.
    pub(crate) cancelled: SetOnce<&'static str>,
    /// Set once the job has entered a queue, in this daemon or the next, or once it is clear that it never
    /// will.
    pub(crate) admitted: SetOnce<tonic::Result<SubmitProofResponse>>,
    pub(crate) result: SetOnce<AwaitProofResponse>,
}

/// Cancels a job when dropped, unless the job was first taken out of the `Option`. A handler holds this guard
/// because its future is dropped when the client disconnects or the call's deadline passes.
pub(crate) struct CancelOnDrop<'a>(pub(crate) Option<&'a JobRecord>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|job| drop(job.cancelled.set("the client dropped its call")));
    }
}

/// Where a job is.
#[derive(Default)]
struct Place {
    /// Set while the engine has the job.
    handle: Option<Arc<JobHandle>>,
    /// How long the job had waited when the engine last took it.
    waited: Duration,
    /// `times` and `attempt` are copied from the handle each time the job leaves the engine.
    times: JobTimes,
    attempt: usize,
    is_passed_on: bool,
}

impl JobRecord {
    pub(crate) fn new(id: String, kind: Kind, request_id: &str, caller: Caller) -> Self {
        Self {
            id,
            label: Self::label_of(request_id),
            kind,
            circuit: OnceLock::new(),
            miner_id: 0,
            sector_number: 0,
            accepted: clock(),
            accepted_date: SystemTime::now(),
            caller,
            place: Mutex::default(),
            has_had_backup: false.into(),
            failure_code: OnceLock::new(),
            refusal: OnceLock::new(),
            has_production_key: false.into(),
            attempts: Mutex::default(),
            phases: Mutex::default(),
            cancelled: SetOnce::new(),
            admitted: SetOnce::new(),
            result: SetOnce::new(),
        }
    }

    pub(crate) fn label_of(request_id: &str) -> String {
        request_id.chars().take(MAX_LABEL_CHARS).collect()
    }

    pub(super) fn fails_with(&self, code: tonic::Code) {
        self.failure_code.get_or_init(|| code);
    }

    /// Stores the reason why an input or a witness was refused. Only the sender gets that reason, because
    /// even a signal's name or a failing constraint can reveal a secret. Returns a neutral message for the
    /// log and the history.
    pub(super) fn refuse(&self, cause: String) -> String {
        self.refusal.get_or_init(|| cause);
        "its input or witness was refused; only its sender is told why".into()
    }

    pub(crate) fn refusal(&self) -> Option<&String> {
        self.refusal.get()
    }

    pub(crate) fn failure_code(&self) -> tonic::Code {
        self.failure_code.get().copied().unwrap_or(tonic::Code::Internal)
    }

    pub(super) fn set_production_key(&self, is_production: bool) {
        self.has_production_key.store(is_production, Ordering::Relaxed);
    }

    pub(crate) fn has_production_key(&self) -> bool {
        self.has_production_key.load(Ordering::Relaxed)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.handle().is_some_and(|handle| handle.is_running())
    }

    pub(crate) fn is_in_engine(&self) -> bool {
        self.handle().is_some()
    }

    pub(super) fn is_passed_on(&self) -> bool {
        self.place.lock().is_passed_on
    }

    pub(super) fn has_had_backup(&self) -> bool {
        self.has_had_backup.load(Ordering::Relaxed)
    }

    /// The highest attempt number that any of the job's partitions has reached, counting from 1.
    pub(super) fn attempt(&self) -> usize {
        self.handle().map_or_else(|| self.place.lock().attempt.max(1), |handle| handle.attempt())
    }

    pub(super) fn enter_engine(&self, handle: Arc<JobHandle>) {
        handle.set_request_id(self.label.clone());
        let queue_position = handle.position() as u32;
        *self.place.lock() = Place { handle: Some(handle), waited: self.age(), ..Place::default() };
        let job_id = self.id.clone();
        let _ = self.admitted.set(Ok(SubmitProofResponse {
            job_id,
            queue_position,
            ..Default::default()
        }));
    }

    /// Drops the engine's handle, which frees the job's place in the queue.
    pub(super) fn leave_engine(&self) {
        let mut place = self.place.lock();
        if let Some(handle) = place.handle.take() {
            place.times = handle.times();
            place.attempt = handle.attempt();
        }
    }

    pub(super) fn pass_on(&self) {
        self.place.lock().is_passed_on = true;
    }

    fn handle(&self) -> Option<Arc<JobHandle>> {
        self.place.lock().handle.clone()
    }

    pub(crate) fn wait_reason(&self) -> Option<WaitReason> {
        self.handle()?.wait_reason()
    }

    pub(crate) fn age(&self) -> Duration {
        clock() - self.accepted
    }

    pub(super) fn finish(&self, result: AwaitProofResponse) {
        let _ = self
            .admitted
            .set(Ok(SubmitProofResponse { job_id: self.id.clone(), ..Default::default() }));
        let _ = self.result.set(result);
    }

    /// An answer with the job's times so far.
    pub(crate) fn response(&self, status: Status, error_message: String) -> AwaitProofResponse {
        let place = self.place.lock();
        let JobTimes { queue, key, witness, backend, .. } =
            place.handle.as_ref().map_or(place.times, |handle| handle.times());
        let queue = if self.admitted.initialized() { place.waited + queue } else { self.age() };
        let [queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms] =
            [queue, key, witness, backend, self.age()].map(|time| time.as_millis() as u64);
        AwaitProofResponse {
            job_id: self.id.clone(),
            status: status.into(),
            proof: Vec::new(),
            error_message,
            queue_wait_ms,
            srs_load_ms,
            synthesis_ms,
            gpu_compute_ms,
            total_ms,
        }
    }

    pub(crate) fn state(&self, result: Option<&AwaitProofResponse>) -> String {
        match result {
            Some(result) => result.status().as_str_name().to_lowercase(),
            None if self.is_running() => "running".into(),
            None => "pending".into(),
        }
    }

    /// The job as it is now, or as it has ended with `result`.
    pub(crate) fn describe(&self, result: Option<&AwaitProofResponse>) -> Job {
        let times =
            result.cloned().unwrap_or_else(|| self.response(Status::Unknown, String::new()));
        let since_epoch = self.accepted_date.duration_since(SystemTime::UNIX_EPOCH);
        Job {
            id: self.id.clone(),
            request_id: self.label.clone(),
            kind: kind_name(self.kind).into(),
            circuit: self.circuit.get().map(KeyName::to_string).unwrap_or_default(),
            miner_id: self.miner_id,
            sector_number: self.sector_number,
            state: self.state(result),
            error: times.error_message,
            waiting_for: String::new(),
            accepted_unix_ms: since_epoch.unwrap_or_default().as_millis() as u64,
            queue_wait_ms: times.queue_wait_ms,
            srs_load_ms: times.srs_load_ms,
            synthesis_ms: times.synthesis_ms,
            gpu_compute_ms: times.gpu_compute_ms,
            total_ms: times.total_ms,
            attempts: self.attempts.lock().clone().into(),
            phases: self.phases.lock().clone(),
            has_request: false,
        }
    }

    pub(super) fn observe(&self, event: &Event) {
        match event {
            Event::Phase(event) => self.add_phase(event.phase.to_string(), event.duration),
            Event::AttemptStarted { partition, attempt, device, backend, .. } => {
                let mut attempts = self.attempts.lock();
                if attempts.len() == MAX_ATTEMPTS {
                    attempts.pop_front();
                }
                attempts.push_back(Attempt {
                    partition: *partition as u32,
                    number: *attempt as u32,
                    device: device_name(*device),
                    backend: backend.to_string(),
                    start_ms: self.age().as_millis() as u64,
                    outcome: "unfinished".into(),
                    ..Attempt::default()
                });
            }
            Event::PartitionProved { partition, attempt, .. } => {
                self.end_attempt(*partition, *attempt, "proved", "");
            }
            Event::AttemptFailed { partition, attempt, error, .. } => {
                self.end_attempt(*partition, *attempt, "failed", error);
            }
            Event::BackupStarted { .. } => self.has_had_backup.store(true, Ordering::Relaxed),
            _ => {}
        }
    }

    pub(super) fn add_phase(&self, name: String, duration: Duration) {
        let mut phases = self.phases.lock();
        if phases.len() < MAX_PHASES && phases.iter().all(|phase| phase.name != name) {
            phases.push(PhaseTime { name: name.clone(), count: 0, us: 0 });
        }
        if let Some(phase) = phases.iter_mut().find(|phase| phase.name == name) {
            phase.count = phase.count.saturating_add(1);
            phase.us = phase.us.saturating_add(duration.as_micros() as u64);
        }
    }

    fn end_attempt(&self, partition: usize, number: usize, outcome: &str, error: &str) {
        let mut attempts = self.attempts.lock();
        let wanted = (partition as u32, number as u32);
        if let Some(attempt) = attempts.iter_mut().rfind(|a| (a.partition, a.number) == wanted) {
            attempt.duration_ms = self.age().as_millis() as u64 - attempt.start_ms;
            attempt.outcome = outcome.into();
            attempt.error = error.into();
        }
    }
}
