//! The eight calls of `cuzk.v1.ProvingEngine`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proofbay_engine::{Condition, Failure, JobClass};
use proofbay_filecoin::CircuitId;
use proofbay_prover::filecoin::usual_class;
use tonic::{Request, Response, Result, Status};

use super::Daemon;
use super::access::{self, Right};
use super::request_limits::take_arrival;
use crate::jobs::{CancelOnDrop, JobRecord, Wants};
use crate::net::Role;
use proofbay_client::proto::cuzk::proving_engine_server::ProvingEngine;
use proofbay_client::proto::cuzk::srs_status::Tier;
use proofbay_client::proto::cuzk::*;

pub(crate) struct ProvingService(pub(super) Arc<Daemon>);

impl ProvingService {
    fn find(&self, id: &str) -> Result<Arc<JobRecord>> {
        self.0.jobs.table.expire(self.0.lifecycle.config().keep_results);
        self.0.jobs.table.find(id).ok_or_else(|| {
            let id: String = id.chars().take(40).collect();
            Status::not_found(format!(
                "there is no job {id:?}; its result has expired or the daemon has restarted, so submit it again"
            ))
        })
    }
}

fn circuit(name: &str) -> Result<CircuitId> {
    let name: String = name.chars().take(40).collect();
    name.parse().map_err(|error| Status::invalid_argument(format!("circuit_id: {error}")))
}

#[tonic::async_trait]
impl ProvingEngine for ProvingService {
    async fn submit_proof(
        &self,
        request: Request<SubmitProofRequest>,
    ) -> Result<Response<SubmitProofResponse>> {
        let (_, extensions, request) = request.into_parts();
        let job = self.0.jobs.submit(request, take_arrival(&extensions)?, Wants::Id)?;
        let mut guard = CancelOnDrop(Some(&job));
        let admitted = job.admitted.wait().await.clone();
        guard.0.take();
        admitted.map(Response::new)
    }

    async fn await_proof(
        &self,
        request: Request<AwaitProofRequest>,
    ) -> Result<Response<AwaitProofResponse>> {
        let AwaitProofRequest { job_id, timeout_ms } = request.into_inner();
        let job = self.find(&job_id)?;
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms) };
        let result = tokio::time::timeout(limit, job.result.wait()).await.cloned();
        let timeout = |_| {
            let obstacle = self
                .0
                .jobs
                .waiting_for(&job)
                .map_or(String::new(), |it| format!(", and waits for {it}"));
            let message =
                format!("the job has not ended within {timeout_ms} ms{obstacle}; await it again");
            job.response(await_proof_response::Status::Timeout, message)
        };
        Ok(result.unwrap_or_else(timeout).into())
    }

    async fn prove(&self, request: Request<ProveRequest>) -> Result<Response<ProveResponse>> {
        let missing = || Status::invalid_argument("submit: is missing; it holds the request");
        let (_, extensions, request) = request.into_parts();
        let request = request.submit.ok_or_else(missing)?;
        let job = self.0.jobs.submit(request, take_arrival(&extensions)?, Wants::Proof)?;
        let _guard = CancelOnDrop(Some(&job));
        let result = job.result.wait().await.clone();
        job.admitted.wait().await.clone()?;
        Ok(ProveResponse { result: Some(result) }.into())
    }

    async fn cancel_proof(
        &self,
        request: Request<CancelProofRequest>,
    ) -> Result<Response<CancelProofResponse>> {
        let job = self.find(&request.get_ref().job_id)?;
        // Job ids are easy to guess, so cancelling another caller's job needs the `Control` right.
        let caller = access::caller(request.extensions())?;
        let right = if caller == job.caller { Right::Use } else { Right::Control };
        access::check(
            right,
            caller,
            request.metadata().as_ref(),
            Role::Grpc,
            &self.0.lifecycle.config(),
        )?;
        tracing::info!(job = job.id, request_id = job.label, "{caller} has called CancelProof");
        let was_running = job.is_running();
        let _ = job.cancelled.set("CancelProof was called");
        job.result.wait().await;
        Ok(CancelProofResponse { was_running }.into())
    }

    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>> {
        let status = self.0.lifecycle.engine().status();
        let queues = self.0.queues();
        let gpu = |device: proofbay_engine::DeviceStatus| GpuStatus {
            ordinal: device.ordinal,
            // `GpuStatus` has no field for a device's condition, so it goes in the name.
            name: match device.condition {
                Condition::Retired => format!("{} (retired)", device.name),
                _ => device.name,
            },
            vram_total_bytes: device.memory_bytes,
            vram_free_bytes: device.free_bytes,
            current_proof_kind: device.job.as_ref().map_or("", |(_, kind)| kind.name).into(),
            current_job_id: device.job.map(|(id, _)| id).unwrap_or_default(),
        };
        let key = |key: proofbay_engine::KeyStatus| SrsStatus {
            tier: match (key.on_device, key.is_read) {
                (true, _) => Tier::Hot,
                (_, true) => Tier::Warm,
                _ => Tier::Cold,
            } as i32,
            circuit_id: key.name,
            size_bytes: key.bytes,
            ref_count: key.users as u32,
        };
        let queue = |queue: &proofbay_client::proto::control::Queue| QueueStatus {
            proof_kind: queue.kind.clone(),
            pending: queue.pending,
            in_progress: queue.running,
        };
        Ok(Response::new(GetStatusResponse {
            gpus: status.devices.into_iter().map(gpu).collect(),
            loaded_srs: status.keys.into_iter().map(key).collect(),
            queues: queues.iter().map(queue).collect(),
            total_proofs_completed: queues.iter().map(|queue| queue.completed).sum(),
            total_proofs_failed: queues.iter().map(|queue| queue.failed).sum(),
            uptime_seconds: self.0.started.elapsed().as_secs(),
            pinned_memory_bytes: status.key_bytes + status.witness_bytes + status.request_bytes,
            pinned_memory_limit_bytes: status.budget_bytes,
        }))
    }

    async fn get_metrics(
        &self,
        _: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>> {
        Ok(GetMetricsResponse { prometheus_text: self.0.lifecycle.metrics.render(&self.0.state()) }
            .into())
    }

    async fn preload_srs(
        &self,
        request: Request<PreloadSrsRequest>,
    ) -> Result<Response<PreloadSrsResponse>> {
        let circuit = circuit(&request.get_ref().circuit_id)?;
        let key = Arc::new(self.0.lifecycle.key(circuit));
        // No job is waiting for this key, so it evicts only keys that have been idle for long.
        let class = JobClass { has_deadline: false, ..usual_class(circuit.kind) };
        let start = Instant::now();
        let already_loaded = self.0.lifecycle.engine().preload(key, class).await.map_err(
            |failure| match failure {
                Failure::NeverFits { .. }
                | Failure::NoDeviceFits { .. }
                | Failure::NoRoomForKey(_) => {
                    Status::resource_exhausted(crate::config::explain(&failure))
                }
                _ => Status::failed_precondition(crate::config::explain(&failure)),
            },
        )?;
        let load_time_ms = if already_loaded { 0 } else { start.elapsed().as_millis() as u64 };
        Ok(PreloadSrsResponse { already_loaded, load_time_ms }.into())
    }

    async fn evict_srs(
        &self,
        request: Request<EvictSrsRequest>,
    ) -> Result<Response<EvictSrsResponse>> {
        let freed = self
            .0
            .lifecycle
            .engine()
            .evict(&circuit(&request.get_ref().circuit_id)?.to_string())
            .await;
        let freed = freed
            .map_err(|failure| Status::failed_precondition(crate::config::explain(&failure)))?;
        Ok(EvictSrsResponse { was_loaded: freed.is_some(), freed_bytes: freed.unwrap_or(0) }.into())
    }
}
