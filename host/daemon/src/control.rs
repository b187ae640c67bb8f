//! The calls of `proofbay.v1.Control`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tonic::{Request, Response, Result, Status};

use crate::Daemon;
use crate::access::require_owner;
use crate::backend::NotAllowed;
use crate::rpc::control::control_server::Control;
use crate::rpc::control::*;

const DEFAULT_LIST_LENGTH: u32 = 50;

pub(crate) struct ControlService(pub(super) Arc<Daemon>);

impl ControlService {
    fn set_draining(&self, is_draining: bool) -> Result<Response<State>> {
        match (self.0.intake.is_draining.swap(is_draining, Ordering::Relaxed), is_draining) {
            (false, true) => {
                tracing::warn!("drained: only PoSts are taken until `proofbay resume`")
            }
            (true, false) => tracing::info!("resumed: every kind is taken"),
            _ => {}
        }
        Ok(self.0.state().into())
    }

    /// Runs in a task of its own, so that a caller who leaves does not leave the change half done.
    async fn change_backend(
        &self,
        change: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> Result<Response<Backend>> {
        let outcome =
            tokio::spawn(change).await.map_err(|error| Status::internal(error.to_string()))?;
        outcome.map_err(|error| {
            let message = format!("{error:#}; the backend in use serves on");
            tracing::error!("cannot swap: {message}");
            match error.is::<NotAllowed>() {
                true => Status::permission_denied(message),
                false => Status::failed_precondition(message),
            }
        })?;
        Ok(self.0.state().backend.unwrap_or_default().into())
    }
}

#[tonic::async_trait]
impl Control for ControlService {
    async fn get_state(&self, _: Request<GetStateRequest>) -> Result<Response<State>> {
        Ok(self.0.state().into())
    }

    async fn drain(&self, _: Request<DrainRequest>) -> Result<Response<State>> {
        self.set_draining(true)
    }

    async fn resume(&self, _: Request<ResumeRequest>) -> Result<Response<State>> {
        self.set_draining(false)
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Result<Response<JobList>> {
        let ListJobsRequest { failed, limit } = request.into_inner();
        let limit = if limit == 0 { DEFAULT_LIST_LENGTH } else { limit };
        Ok(self.0.list_jobs(failed, limit as usize).await.into())
    }

    async fn get_job(&self, request: Request<JobRef>) -> Result<Response<Job>> {
        self.0.find_job(&request.get_ref().id).await.map(Response::new)
    }

    async fn swap_backend(
        &self,
        request: Request<SwapBackendRequest>,
    ) -> Result<Response<Backend>> {
        require_owner(request.extensions(), "a swap")?;
        let SwapBackendRequest { backend, options, canary } = request.into_inner();
        let options = options.into_iter().map(|option| (option.name, option.value)).collect();
        let daemon = self.0.clone();
        self.change_backend(async move { daemon.swap(backend, options, canary as usize).await })
            .await
    }

    async fn roll_back_backend(
        &self,
        request: Request<RollBackBackendRequest>,
    ) -> Result<Response<Backend>> {
        require_owner(request.extensions(), "a rollback")?;
        let daemon = self.0.clone();
        self.change_backend(async move { daemon.roll_back().await }).await
    }

    async fn get_request_file(&self, request: Request<JobRef>) -> Result<Response<RequestFile>> {
        require_owner(request.extensions(), "saving a request")?;
        let history = self.0.history.as_ref().ok_or_else(|| {
            Status::failed_precondition("this daemon keeps no requests; set daemon.state_dir")
        })?;
        let contents = history.request(request.into_inner().id).await;
        Ok(RequestFile {
            contents: contents.map_err(|error| Status::not_found(format!("{error:#}")))?,
        }
        .into())
    }
}
