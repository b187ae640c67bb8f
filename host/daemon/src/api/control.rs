//! The calls of `proofbay.v1.Control`. Each has passed the [guards](super::access) already.

use std::sync::Arc;

use tonic::{Request, Response, Result, Status};

use super::Daemon;
use crate::lifecycle::NotAllowed;
use proofbay_client::proto::control::control_server::Control;
use proofbay_client::proto::control::*;

const DEFAULT_LIST_LENGTH: u32 = 50;

pub(crate) struct ControlService(pub(super) Arc<Daemon>);

impl ControlService {
    fn set_draining(&self, is_draining: bool) -> Result<Response<State>> {
        match (self.0.lifecycle.update(|machine| machine.set_draining(is_draining)), is_draining) {
            (true, true) => {
                tracing::warn!(
                    "drained: every job but a PoSt waits for `proofbay resume` or the next daemon"
                )
            }
            (true, false) => tracing::info!("resumed: every kind is taken"),
            _ => {}
        }
        Ok(self.0.state().into())
    }

    fn backend_after(&self, outcome: anyhow::Result<()>) -> Result<Response<Backend>> {
        outcome.map_err(|error| {
            let message =
                format!("{error:#}; `proofbay status` shows the backend that keeps serving");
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
        Ok(self.0.jobs.list(failed, limit as usize).await.into())
    }

    async fn get_job(&self, request: Request<JobRef>) -> Result<Response<Job>> {
        self.0.jobs.find(&request.get_ref().id).await.map(Response::new)
    }

    async fn swap_backend(
        &self,
        request: Request<SwapBackendRequest>,
    ) -> Result<Response<Backend>> {
        let SwapBackendRequest { backend, options, canary, no_canary } = request.into_inner();
        let options = options.into_iter().map(|option| (option.name, option.value)).collect();
        let canary = (canary > 0 || no_canary).then_some(canary as usize);
        self.backend_after(self.0.lifecycle.swap(backend, options, canary).await)
    }

    async fn roll_back_backend(
        &self,
        _: Request<RollBackBackendRequest>,
    ) -> Result<Response<Backend>> {
        self.backend_after(self.0.lifecycle.roll_back().await)
    }

    async fn reload(&self, _: Request<ReloadRequest>) -> Result<Response<Reloaded>> {
        self.0.lifecycle.reload().await.map(Response::new).map_err(|error| {
            Status::failed_precondition(format!("the daemon keeps its old config: {error:#}"))
        })
    }

    async fn get_request_file(&self, request: Request<JobRef>) -> Result<Response<RequestFile>> {
        let history = self.0.jobs.history.as_ref().ok_or_else(|| {
            Status::failed_precondition("this daemon keeps no requests; give it a daemon.state_dir")
        })?;
        let contents = history.request(request.into_inner().id).await;
        Ok(RequestFile {
            contents: contents.map_err(|error| Status::not_found(format!("{error:#}")))?,
        }
        .into())
    }
}
