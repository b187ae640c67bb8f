//! From a request to a job, and from the job to its result.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use proofbay_client::proto::STOPPED_MESSAGE;
use proofbay_client::proto::cuzk::await_proof_response::Status;
use proofbay_client::proto::cuzk::{AwaitProofResponse, SubmitProofRequest, SubmitProofResponse};
use proofbay_engine::{Failure, JobHandle, Reservation, WaitReason};
use proofbay_plugin_api::Priority;

use super::message::{from_message, priority, to_message};
use super::request::Request;
use super::{JobRecord, Jobs, OpenCall, refusal};
use crate::config::{CircuitName, KeyName, Kind, kind_name};
use crate::lifecycle::Lifecycle;
use crate::lifecycle::machine::{Admission, Epoch, KeyFailure};
use crate::net::connections::Caller;
use crate::observe::timing::TIMING_TARGET;
use crate::observe::ulimit;

/// A job that is blocked logs what it waits for after this long, and again each time its age doubles.
const FIRST_WAIT_NOTICE: Duration = Duration::from_secs(5);

/// What was reserved and learned while a request's bytes were read.
pub(crate) struct Arrival {
    /// The request's share of the memory budget. The request stays in memory until its job ends, so that
    /// another backend or daemon can prove it if need be.
    pub(crate) reservation: Reservation,
    /// `None` if the request's first bytes did not show its kind.
    pub(crate) call: Option<OpenCall>,
    pub(crate) caller: Caller,
}

/// What a call waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wants {
    Proof,
    /// Only the job's id, as in `SubmitProof`. The id must be valid in the daemon that the client will ask
    /// next, so a job that is passed on returns the next daemon's id.
    Id,
}

/// One stay of a job in the engine. Dropping this takes the job out of the engine.
struct Turn {
    lifecycle: Arc<Lifecycle>,
    record: Arc<JobRecord>,
    handle: Arc<JobHandle>,
    epoch: Epoch,
}

impl Jobs {
    /// Starts a job. [`JobRecord::admitted`] is set once the job has entered a queue.
    pub(crate) fn submit(
        self: &Arc<Self>,
        request: SubmitProofRequest,
        arrival: Arrival,
        wants: Wants,
    ) -> tonic::Result<Arc<JobRecord>> {
        let request = from_message(request);
        let kind = request.kind();
        let label = JobRecord::label_of(&request.request_id);
        let note_refusal = |status: &_| {
            self.note_refusal(kind.as_ref().ok().map(|&it| it.into()), Some(&label), status)
        };
        let start = || {
            let kind = *kind
                .as_ref()
                .map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
            let priority = priority(kind, request.priority).ok_or_else(|| {
                let asked = request.priority;
                tonic::Status::invalid_argument(format!("priority: is {asked}; set it from 0 to 4"))
            })?;
            let mut record =
                JobRecord::new(self.table.new_id(), kind.into(), &label, arrival.caller);
            record.miner_id = request.miner_id;
            record.sector_number = request.sector_number;
            self.start(record, Request::Filecoin(request.into()), priority, arrival, wants)
        };
        start().inspect_err(note_refusal)
    }

    /// Starts a job for a circom circuit. `sent` is an input or a witness.
    pub(crate) fn submit_circom(
        self: &Arc<Self>,
        name: CircuitName,
        request_id: &str,
        sent: Bytes,
        arrival: Arrival,
    ) -> tonic::Result<Arc<JobRecord>> {
        let record = JobRecord::new(self.table.new_id(), Kind::Circom, request_id, arrival.caller);
        record.circuit.get_or_init(|| KeyName::Circom(name));
        self.start(
            record,
            Request::Circom(name, sent),
            Kind::Circom.usual_priority(),
            arrival,
            Wants::Proof,
        )
    }

    fn start(
        self: &Arc<Self>,
        record: JobRecord,
        request: Request,
        priority: Priority,
        Arrival { reservation, call, .. }: Arrival,
        wants: Wants,
    ) -> tonic::Result<Arc<JobRecord>> {
        let kind = record.kind;
        let call =
            call.filter(|call| call.kind == kind).map_or_else(|| self.open_call(kind), Ok)?;
        let record = Arc::new(record);
        self.table.insert(record.clone());
        self.history.iter().for_each(|history| history.record(record.describe(None)));
        let (jobs, own_record) = (self.clone(), record.clone());
        self.tasks.spawn(async move {
            let _held_to_the_end = (reservation, call);
            jobs.run(own_record, request, priority, wants).await;
        });
        Ok(record)
    }

    async fn run(
        &self,
        record: Arc<JobRecord>,
        request: Request,
        priority: Priority,
        wants: Wants,
    ) {
        let cancelled = async {
            let reason = record.cancelled.wait().await;
            let message = match self.waiting_for(&record) {
                Some(obstacle) => format!("{reason}; it was waiting for {obstacle}"),
                None => reason.to_string(),
            };
            record.response(Status::Cancelled, message)
        };
        let result = tokio::select! {
            biased;
            result = cancelled => result,
            result = self.result(&record, &request, priority, wants) => result,
            never = self.log_waits(&record) => match never {},
        };

        log(&result, &record);
        // A job that was passed on is counted in the next daemon's metrics, not here.
        if !record.is_passed_on() {
            self.lifecycle.metrics.count(record.kind, &result);
        }
        if let Some(history) = &self.history {
            history.record(record.describe(Some(&result)));
            if result.status() == Status::Failed
                && !record.is_passed_on()
                && let Request::Filecoin(request) = request
            {
                history.keep_request(record.id.clone(), request);
            }
        }
        self.table.finish(&record, result);
        self.table.expire(self.lifecycle.config().keep_results);
    }

    /// Runs a job until it has a result. The job goes through admission again if it must leave the engine
    /// because the daemon is stopping, or if it failed under a backend that has since been replaced.
    async fn result(
        &self,
        record: &Arc<JobRecord>,
        request: &Request,
        priority: Priority,
        wants: Wants,
    ) -> AwaitProofResponse {
        loop {
            let turn = match self.admit(record, priority).await {
                Ok(turn) => turn,
                Err(admission) => {
                    return self.answer_elsewhere(record, request, admission, wants).await;
                }
            };
            let (epoch, kind) = (turn.epoch, record.kind);
            let must_leave = self.lifecycle.until(|machine| {
                machine.is_stopping() && machine.must_leave(kind, turn.handle.is_running())
            });
            let outcome = tokio::select! {
                biased;
                () = must_leave => continue,
                outcome = self.prove(record, turn.handle.clone(), request) => outcome,
            };
            drop(turn);
            match outcome {
                Ok(proof) => {
                    // If a backup ran, the proof may be the standby's, which says nothing about the serving
                    // backend.
                    if !record.has_had_backup() {
                        self.note_key(record, epoch, Ok(()));
                    }
                    return AwaitProofResponse {
                        proof,
                        ..record.response(Status::Completed, String::new())
                    };
                }
                Err(failure) if self.should_retry(record, epoch, &failure).await => {}
                Err(failure) => {
                    return record.response(
                        Status::Failed,
                        ulimit::explain(crate::config::explain(&failure)),
                    );
                }
            }
        }
    }

    /// Waits until the engine has accepted the job. If the engine never will, returns the [`Admission`] that
    /// says why.
    async fn admit(&self, record: &Arc<JobRecord>, priority: Priority) -> Result<Turn, Admission> {
        let kind = record.kind;
        let _turn = self.turns.wait((kind, priority)).await;
        loop {
            // Check the admission and accept the job under the lifecycle's lock, so that the daemon cannot
            // stop between the two steps.
            let taken = self.lifecycle.update_quietly(|machine| match machine.admission(kind) {
                Admission::Take => {
                    let accepted = self.engine.accept(record.id.clone(), kind.class(priority));
                    let handle = accepted.map_err(|_queue_is_full| Admission::Take)?;
                    machine.job_taken(kind);
                    Ok((handle, machine.epoch()))
                }
                other => Err(other),
            });
            match taken {
                Ok((handle, epoch)) => {
                    record.enter_engine(handle.clone());
                    let JobRecord { id: job, label: request_id, .. } = &**record;
                    let position = handle.position();
                    tracing::info!(
                        job,
                        request_id,
                        attempt = 1,
                        kind = kind_name(kind),
                        position,
                        "accepted"
                    );
                    let lifecycle = self.lifecycle.clone();
                    return Ok(Turn { lifecycle, record: record.clone(), handle, epoch });
                }
                Err(admission @ (Admission::Take | Admission::Hold(_))) => tokio::select! {
                    () = self.lifecycle.until(|machine| machine.admission(kind) != admission) => {}
                    () = self.engine.until_room_in_queue(priority), if admission == Admission::Take => {}
                },
                Err(admission) => return Err(admission),
            }
        }
    }

    /// Whether a failed job should run again. It should if the backend may be to blame and another backend
    /// has replaced it. If a change of backend is under way, this first waits for the outcome.
    async fn should_retry(&self, record: &JobRecord, epoch: Epoch, failure: &Failure) -> bool {
        if !failure.may_be_backend_fault() {
            return false;
        }
        if !matches!(failure, Failure::AllRetired(_)) {
            self.note_key(record, epoch, Err(KeyFailure::new(failure)));
        }
        self.lifecycle.until(|machine| !machine.is_changing_backend()).await;
        self.lifecycle.read(|machine| machine.has_changed_backend(epoch))
    }

    fn note_key(&self, record: &JobRecord, epoch: Epoch, outcome: Result<(), KeyFailure>) {
        if let Some(&circuit) = record.circuit.get() {
            self.lifecycle.update_quietly(|machine| machine.key_used(circuit, epoch, outcome));
        }
    }

    /// The result of a job that this daemon will not prove.
    async fn answer_elsewhere(
        &self,
        record: &JobRecord,
        request: &Request,
        admission: Admission,
        wants: Wants,
    ) -> AwaitProofResponse {
        let answer = match refusal(admission) {
            Some(refusal) => Err(refusal),
            None => tokio::select! {
                answer = self.pass_on(record, request, wants) => answer,
                () = self.lifecycle.until(|machine| machine.admission(record.kind) == Admission::Stopped) => {
                    Err(crate::net::relay::stopped())
                }
            },
        };
        answer.unwrap_or_else(|status| {
            let result = match status.code() {
                tonic::Code::Unavailable => {
                    record.response(Status::Cancelled, STOPPED_MESSAGE.into())
                }
                _ => record.response(Status::Failed, status.message().into()),
            };
            let _ = record.admitted.set(Err(status));
            result
        })
    }

    async fn pass_on(
        &self,
        record: &JobRecord,
        request: &Request,
        wants: Wants,
    ) -> tonic::Result<AwaitProofResponse> {
        let JobRecord { id: job, label: request_id, .. } = record;
        tracing::info!(
            job,
            request_id,
            attempt = record.attempt(),
            "passing it on to the next daemon"
        );
        record.pass_on();
        let request = match request {
            Request::Filecoin(request) => &**request,
            Request::Circom(name, sent) => return self.pass_on_circom(record, *name, sent).await,
        };
        let message = || to_message(request.clone());
        if wants == Wants::Proof || record.admitted.initialized() {
            let result = self.relay.prove(message).await?;
            return Ok(AwaitProofResponse { job_id: job.clone(), ..result });
        }
        let submitted: SubmitProofResponse = self.relay.submit(message).await?;
        let message = format!("the next daemon has it, as {}", submitted.job_id);
        let _ = record.admitted.set(Ok(submitted));
        Ok(record.response(Status::Cancelled, message))
    }

    /// Logs what a blocked job waits for, at growing intervals. An ordinary wait in the queue is not logged.
    async fn log_waits(&self, record: &JobRecord) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(record.age().max(FIRST_WAIT_NOTICE)).await;
            if record.wait_reason() != Some(WaitReason::Queue)
                && let Some(obstacle) = self.waiting_for(record)
            {
                let JobRecord { id: job, label: request_id, .. } = record;
                let attempt = record.attempt();
                tracing::warn!(
                    job,
                    request_id,
                    attempt,
                    "after {:.0?}, it waits for {obstacle}",
                    record.age()
                );
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.record.leave_engine();
        self.lifecycle.update_quietly(|machine| machine.job_left(self.record.kind));
    }
}

fn log(result: &AwaitProofResponse, record: &JobRecord) {
    let (request_id, attempt) = (&*record.label, record.attempt());
    let AwaitProofResponse {
        job_id: job,
        queue_wait_ms,
        srs_load_ms,
        synthesis_ms,
        gpu_compute_ms,
        total_ms,
        ..
    } = result;
    let message = result.error_message.replace(char::is_control, " ");
    match result.status() {
        Status::Completed if record.is_passed_on() => {
            tracing::info!(job, request_id, attempt, "the next daemon has proved it");
        }
        Status::Completed => tracing::info!(
            target: TIMING_TARGET,
            job, request_id, attempt, queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms,
            "CUZK_TIMING: queue_wait_ms={queue_wait_ms} srs_load_ms={srs_load_ms} synthesis_ms={synthesis_ms} gpu_compute_ms={gpu_compute_ms} total_ms={total_ms} job={job} attempt={attempt} request_id={request_id:?}"
        ),
        Status::Failed => tracing::error!(job, request_id, attempt, "failed: {message}"),
        _ => tracing::info!(job, request_id, attempt, "cancelled: {message}"),
    }
}
