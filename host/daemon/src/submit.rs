//! From a request on the wire to a job that runs, and from its end to its result.

use std::sync::Arc;

use proofbay_engine::{DecodedRequest, Failure, JobHandle, TIMING_TARGET};
use proofbay_filecoin::{Job, Kind, Request, SectorSize, WitnessPath};
use proofbay_prover::filecoin::{FilecoinRequest, engine_kind};

use crate::jobs::JobRecord;
use crate::request_limits::ReservedMemory;
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::cuzk::{AwaitProofResponse, SubmitProofRequest};
use crate::{Daemon, rpc};

impl Daemon {
    /// Starts a job, and says how many are ahead of it.
    pub(crate) fn submit(
        self: &Arc<Self>,
        request: SubmitProofRequest,
        extensions: &tonic::Extensions,
    ) -> tonic::Result<(Arc<JobRecord>, usize)> {
        let request = Request::from(request);
        let kind =
            request.kind().map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
        let priority = rpc::priority(kind, request.priority).ok_or_else(|| {
            let asked = request.priority;
            tonic::Status::invalid_argument(format!("priority: is {asked}; set it from 0 to 4"))
        })?;
        let stopping = self.stopping.read();
        if *stopping {
            return Err(tonic::Status::unavailable(
                "the daemon is stopping; send the job again later",
            ));
        }

        let id = self.jobs.new_id();
        let label: String = request.request_id.chars().take(200).collect();
        let reservation = ReservedMemory::take(extensions)
            .ok_or_else(|| tonic::Status::internal("no memory was reserved for the request"))?;
        let handle = self
            .engine
            .accept(id.clone(), engine_kind(kind), priority, reservation)
            .map_err(|failure| self.refuse(&failure))?;
        let position = handle.position();
        let record = self.jobs.insert(id, &label, kind, handle.clone());
        let kind = rpc::kind_name(kind);
        tracing::info!(job = record.id, request_id = ?label, kind, position, "accepted");
        tokio::spawn(self.clone().run(record.clone(), handle, request));
        Ok((record, position))
    }

    pub(crate) fn refuse(&self, failure: &Failure) -> tonic::Status {
        tracing::warn!("refused a job: {failure}");
        self.metrics.refused.inc();
        tonic::Status::resource_exhausted(failure.to_string())
    }

    async fn run(
        self: Arc<Self>,
        record: Arc<JobRecord>,
        handle: Arc<JobHandle>,
        request: Request,
    ) {
        let config = self.config();
        let fell_back_to_cpu = self.fell_back_to_cpu();
        let decode = move || {
            let job = Job::new(&request, WitnessPath::Native)?;
            let circuit = job.circuit();
            if fell_back_to_cpu
                && circuit.size >= SectorSize::GiB32
                && circuit.kind != Kind::WinningPoSt
            {
                return Err(format!(
                    "no NVIDIA card was found, and {circuit} takes hours on a CPU; check the driver, or to go on anyway set backend.path = \"cpu\""
                )
                .into());
            }
            Ok(Arc::new(FilecoinRequest::new(job, config.key(circuit))?) as Arc<dyn DecodedRequest>)
        };
        let outcome = tokio::select! {
            biased;
            reason = record.cancelled.wait() => Err((Status::Cancelled, reason.to_string())),
            outcome = self.engine.prove(handle, decode) => {
                outcome.map_err(|failure| (Status::Failed, failure.to_string()))
            }
        };
        let result = match outcome {
            Ok(proof) => {
                AwaitProofResponse { proof, ..record.response(Status::Completed, String::new()) }
            }
            Err((status, message)) => record.response(status, message),
        };
        log(&result);
        self.metrics.count(record.kind, &result);
        self.jobs.finish(&record, result);
        self.jobs.expire(self.config().keep_results);
    }
}

fn log(result: &AwaitProofResponse) {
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
            job, queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms,
            "CUZK_TIMING: queue_wait_ms={queue_wait_ms} srs_load_ms={srs_load_ms} synthesis_ms={synthesis_ms} gpu_compute_ms={gpu_compute_ms} total_ms={total_ms} job={job}"
        ),
        Status::Failed => tracing::error!(job, "failed: {message}"),
        _ => tracing::info!(job, "cancelled: {message}"),
    }
}
