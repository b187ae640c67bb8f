//! From a request on the wire to a job that runs, and from its end to its result.

use std::sync::Arc;

use proofbay_engine::{Assignment, Failure, TIMING_TARGET, Ticket};
use proofbay_filecoin::{Kind, Request, SectorSize};

use super::Daemon;
use super::door::Reserved;
use super::filecoin::{self, Decoded};
use super::jobs::Record;
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::cuzk::{AwaitProofResponse, SubmitProofRequest};

impl Daemon {
    /// Starts a job, and says how many are ahead of it.
    pub(super) fn submit(
        self: &Arc<Self>,
        request: SubmitProofRequest,
        reserved: &tonic::Extensions,
    ) -> tonic::Result<(Arc<Record>, usize)> {
        let request = Request::from(request);
        let kind =
            request.kind().map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
        let priority = filecoin::priority(kind, request.priority).ok_or_else(|| {
            let asked = request.priority;
            tonic::Status::invalid_argument(format!("priority: is {asked}; set it from 0 to 4"))
        })?;
        let stopping = self.stopping.read();
        if *stopping {
            return Err(tonic::Status::unavailable(
                "the daemon is stopping; send the job again later",
            ));
        }

        let (id, engine_kind) = (self.jobs.new_id(), filecoin::engine_kind(kind));
        let label: String = request.request_id.chars().take(200).collect();
        let reservation = Reserved::take(reserved)
            .ok_or_else(|| tonic::Status::internal("the request came past the door"))?;
        let ticket = self
            .engine
            .accept(id.clone(), engine_kind, priority, reservation)
            .map_err(|failure| self.refuse(&failure))?;
        let (position, record) =
            (ticket.position(), self.jobs.open(id, &label, kind, ticket.clone()));
        tracing::info!(job = record.id, request_id = ?label, kind = engine_kind.name, position, "accepted");
        tokio::spawn(self.clone().run(record.clone(), ticket, request));
        Ok((record, position))
    }

    pub(super) fn refuse(&self, failure: &Failure) -> tonic::Status {
        tracing::warn!("refused a job: {failure}");
        self.metrics.refused.inc();
        tonic::Status::resource_exhausted(failure.to_string())
    }

    async fn run(self: Arc<Self>, record: Arc<Record>, ticket: Arc<Ticket>, request: Request) {
        let (config, is_unchosen_cpu) = (self.config(), self.is_unchosen_cpu());
        let decode = move || {
            let decoded = Decoded::new(&request, &config)?;
            let circuit = decoded.circuit();
            if is_unchosen_cpu
                && circuit.size >= SectorSize::GiB32
                && circuit.kind != Kind::WinningPoSt
            {
                return Err(format!(
                    "no NVIDIA card was found, and {circuit} takes hours on a CPU; check the driver, or to go on anyway set backend.path = \"cpu\""
                )
                .into());
            }
            Ok(Arc::new(decoded) as Arc<dyn Assignment>)
        };
        let outcome = tokio::select! {
            biased;
            reason = record.cancelled.wait() => Err((Status::Cancelled, reason.to_string())),
            outcome = self.engine.prove(ticket, decode) => {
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
        self.jobs.close(&record, result);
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
