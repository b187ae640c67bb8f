//! What the daemon knows of one job.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use proofbay_engine::{Event, JobHandle, JobTimes, Obstacle, device_name};
use proofbay_filecoin::{CircuitId, Kind, Request};
use proofbay_runtime::clock;
use tokio::sync::SetOnce;

use crate::rpc::control::{Attempt, Job, PhaseTime};
use crate::rpc::cuzk::AwaitProofResponse;
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::kind_name;

const MAX_ATTEMPTS: usize = 500;
/// Backends name their own phases.
const MAX_PHASES: usize = 64;
const MAX_LABEL_CHARS: usize = 200;

pub(crate) struct JobRecord {
    pub(crate) id: String,
    /// The start of its `request_id`, which is a user's text.
    pub(crate) label: String,
    pub(crate) kind: Kind,
    pub(crate) circuit: OnceLock<CircuitId>,
    miner_id: u64,
    sector_number: u64,
    /// On the clock of the engine's events.
    pub(crate) accepted: Duration,
    accepted_date: SystemTime,
    /// Dropped when the job ends, which frees its queue slot and its memory reservation.
    handle: Mutex<Option<Arc<JobHandle>>>,
    attempts: Mutex<VecDeque<Attempt>>,
    phases: Mutex<Vec<PhaseTime>>,
    /// Set to cancel the job, with the reason.
    pub(crate) cancelled: SetOnce<&'static str>,
    pub(crate) result: SetOnce<AwaitProofResponse>,
}

impl JobRecord {
    pub(crate) fn new(id: String, kind: Kind, request: &Request, handle: Arc<JobHandle>) -> Self {
        Self {
            id,
            label: Self::label_of(request),
            kind,
            circuit: OnceLock::new(),
            miner_id: request.miner_id,
            sector_number: request.sector_number,
            accepted: clock(),
            accepted_date: SystemTime::now(),
            handle: Mutex::new(Some(handle)),
            attempts: Mutex::default(),
            phases: Mutex::default(),
            cancelled: SetOnce::new(),
            result: SetOnce::new(),
        }
    }

    pub(crate) fn label_of(request: &Request) -> String {
        request.request_id.chars().take(MAX_LABEL_CHARS).collect()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.handle.lock().as_ref().is_some_and(|handle| handle.is_running())
    }

    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        self.handle.lock().as_ref()?.obstacle()
    }

    pub(crate) fn age(&self) -> Duration {
        clock() - self.accepted
    }

    pub(super) fn finish(&self, result: AwaitProofResponse) {
        self.handle.lock().take();
        let _ = self.result.set(result);
    }

    /// An answer with the job's times so far.
    pub(crate) fn response(&self, status: Status, error_message: String) -> AwaitProofResponse {
        let JobTimes { queue, key, witness, backend, total, .. } =
            self.handle.lock().as_ref().map(|handle| handle.times()).unwrap_or_default();
        let [queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms] =
            [queue, key, witness, backend, total].map(|time| time.as_millis() as u64);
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
            circuit: self.circuit.get().map(CircuitId::to_string).unwrap_or_default(),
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
            _ => {}
        }
    }

    fn add_phase(&self, name: String, duration: Duration) {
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
