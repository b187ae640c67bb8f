//! The calls of `proofbay.v1.Control`.

use std::sync::Arc;

use proofbay_prover::backend::locate;
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Result, Status};

use crate::rpc::control::control_server::Control;
use crate::rpc::control::{Backend, GetStateRequest, State, SwapBackendRequest};
use crate::{Daemon, backend, state};

pub(crate) struct ControlService(pub(super) Arc<Daemon>);

#[tonic::async_trait]
impl Control for ControlService {
    async fn get_state(&self, _: Request<GetStateRequest>) -> Result<Response<State>> {
        Ok(self.0.state().into())
    }

    async fn swap_backend(
        &self,
        request: Request<SwapBackendRequest>,
    ) -> Result<Response<Backend>> {
        let peer = request.extensions().get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
        let deny = |reason: String| {
            tracing::warn!("refused a swap: {reason}");
            Status::permission_denied(reason)
        };
        may_swap(peer.map(|peer| peer.uid()), rustix::process::geteuid().as_raw()).map_err(deny)?;

        let SwapBackendRequest { backend, options } = request.into_inner();
        let config = self.0.config();
        let failed = |error: anyhow::Error| {
            let message = format!("{error:#}; the backend before it serves on");
            tracing::error!("cannot swap: {message}");
            Status::failed_precondition(message)
        };
        let path = locate(&backend).map_err(|error| failed(error.into()))?;
        let path =
            path.map(|path| backend::resolve_allowed(&path, &config)).transpose().map_err(deny)?;
        let mut choice = backend::choice(path.as_deref(), &config).map_err(failed)?;
        let options = options.into_iter().map(|option| (option.name, option.value));
        choice.options = Some(options.collect::<Vec<_>>()).filter(|options| !options.is_empty());
        Ok(state::backend(self.0.swap(choice).await.map_err(failed)?).into())
    }
}

/// Loading a library is running code as the daemon's user. Only a Unix socket tells who is asking.
fn may_swap(peer: Option<u32>, own: u32) -> std::result::Result<(), String> {
    match peer {
        Some(user) if user == own || user == 0 => Ok(()),
        Some(user) => Err(format!("user {user} may not swap the backend; ask as user {own} or as root")),
        None => Err("a swap is taken only on a Unix socket; add one to daemon.listen, or change backend.path and send SIGHUP".into()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_daemons_user_and_root_may_swap() {
        let allowed =
            [Some(1000), Some(0), Some(1001), None].map(|peer| super::may_swap(peer, 1000).is_ok());
        assert_eq!(allowed, [true, true, false, false]);
    }
}
