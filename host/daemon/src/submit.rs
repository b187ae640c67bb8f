//! From a request on the wire to a job that runs, and from its end to its result.

use std::sync::Arc;
use std::time::Duration;

use proofbay_engine::{DecodedRequest, Failure, JobHandle, Obstacle, TIMING_TARGET};
use proofbay_filecoin::{Job, Kind, Request, WitnessPath};
use proofbay_prover::filecoin::{FilecoinRequest, engine_kind};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::jobs::JobRecord;
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::cuzk::{AwaitProofResponse, SubmitProofRequest};
use crate::uploads::Upload;
use crate::{Daemon, request_limits, rpc, ulimit};

/// After this long, and after each doubling of it, a job that is held up says by what.
const FIRST_WAIT_NOTICE: Duration = Duration::from_secs(5);

impl Daemon {
    /// Starts a job, and says how many are ahead of it.
    pub(crate) fn submit(
        self: &Arc<Self>,
        request: SubmitProofRequest,
        extensions: &tonic::Extensions,
    ) -> tonic::Result<(Arc<JobRecord>, usize)> {
        let request = Request::from(request);
        let kind = request.kind().ok();
        let label = JobRecord::label_of(&request);
        self.accept(request, extensions)
            .inspect_err(|status| self.note_refusal(kind, Some(&label), status))
    }

    pub(crate) fn no_room(&self, failure: &Failure) -> tonic::Status {
        self.metrics.refused.inc();
        tonic::Status::resource_exhausted(failure.to_string())
    }

    /// Logs and counts a request that never became a job.
    pub(crate) fn note_refusal(
        &self,
        kind: Option<Kind>,
        request_id: Option<&str>,
        status: &tonic::Status,
    ) {
        tracing::warn!(
            request_id,
            kind = kind.map(rpc::kind_name),
            "refused a job: {}",
            status.message()
        );
        kind.inspect(|&kind| self.metrics.count_refusal(kind));
    }

    fn accept(
        self: &Arc<Self>,
        request: Request,
        extensions: &tonic::Extensions,
    ) -> tonic::Result<(Arc<JobRecord>, usize)> {
        let kind =
            request.kind().map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
        let priority = rpc::priority(kind, request.priority).ok_or_else(|| {
            let asked = request.priority;
            tonic::Status::invalid_argument(format!("priority: is {asked}; set it from 0 to 4"))
        })?;
        let _stage = self.intake.stage.read();
        self.check_intake(kind)?;

        let id = self.jobs.new_id();
        let reservation =
            extensions.get::<Arc<Upload>>().and_then(|upload| upload.take_reservation());
        let reservation = reservation.ok_or_else(request_limits::displaced)?;
        let handle = self
            .engine
            .accept(id.clone(), engine_kind(kind), priority, reservation)
            .map_err(|failure| self.no_room(&failure))?;
        let position = handle.position();
        let record = Arc::new(JobRecord::new(id, kind, &request, handle.clone()));
        handle.set_request_id(record.label.clone());
        self.jobs.insert(record.clone());
        if let Some(history) = &self.history {
            history.record(record.describe(None));
        }
        let JobRecord { id: job, label: request_id, .. } = &*record;
        tracing::info!(
            job,
            request_id,
            attempt = 1,
            kind = rpc::kind_name(kind),
            position,
            "accepted"
        );

        let long_work = (kind != Kind::WinningPoSt).then(|| self.intake.long_work.token());
        self.intake.all_work.spawn(self.clone().run(
            record.clone(),
            handle,
            request.into(),
            long_work,
        ));
        Ok((record, position))
    }

    async fn run(
        self: Arc<Self>,
        record: Arc<JobRecord>,
        handle: Arc<JobHandle>,
        request: Arc<Request>,
        _long_work: Option<TaskTrackerToken>,
    ) {
        let kept_request = self.history.as_ref().map(|_| request.clone());
        let decode = {
            let daemon = self.clone();
            let record = record.clone();
            move || {
                let job = Job::new(&request, WitnessPath::Native)?;
                let circuit = *record.circuit.get_or_init(|| job.circuit());
                daemon.check_cpu_size(circuit)?;
                Ok(Arc::new(FilecoinRequest::new(job, daemon.key(circuit)))
                    as Arc<dyn DecodedRequest>)
            }
        };
        let cancelled = async {
            let reason = record.cancelled.wait().await;
            match self.waiting_for(&record) {
                Some(obstacle) => format!("{reason}; it was waiting for {obstacle}"),
                None => reason.to_string(),
            }
        };
        let result = tokio::select! {
            biased;
            reason = cancelled => record.response(Status::Cancelled, reason),
            outcome = self.engine.prove(handle.clone(), decode) => match outcome {
                Ok(proof) => AwaitProofResponse { proof, ..record.response(Status::Completed, String::new()) },
                Err(failure) => record.response(Status::Failed, ulimit::explain(failure.to_string())),
            },
            never = self.log_waits(&record, &handle) => match never {},
        };

        log(&result, &record.label, handle.attempt());
        drop(handle);
        self.metrics.count(record.kind, &result);
        if let Some(history) = &self.history {
            history.record(record.describe(Some(&result)));
            if let Some(request) = kept_request.filter(|_| result.status() == Status::Failed) {
                history.keep_request(record.id.clone(), request);
            }
        }
        self.jobs.finish(&record, result);
        self.jobs.expire(self.config().keep_results);
    }

    /// Waiting in the queue is usual, and is not logged.
    async fn log_waits(&self, record: &JobRecord, handle: &JobHandle) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(record.age().max(FIRST_WAIT_NOTICE)).await;
            if record.obstacle() != Some(Obstacle::Queue)
                && let Some(obstacle) = self.waiting_for(record)
            {
                let JobRecord { id: job, label: request_id, .. } = record;
                let attempt = handle.attempt();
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

fn log(result: &AwaitProofResponse, request_id: &str, attempt: usize) {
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
        Status::Completed => tracing::info!(
            target: TIMING_TARGET,
            job, request_id, attempt, queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms,
            "CUZK_TIMING: queue_wait_ms={queue_wait_ms} srs_load_ms={srs_load_ms} synthesis_ms={synthesis_ms} gpu_compute_ms={gpu_compute_ms} total_ms={total_ms} job={job} attempt={attempt} request_id={request_id:?}"
        ),
        Status::Failed => tracing::error!(job, request_id, attempt, "failed: {message}"),
        _ => tracing::info!(job, request_id, attempt, "cancelled: {message}"),
    }
}
