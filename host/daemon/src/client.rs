//! A client for a daemon.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use proofbay_filecoin::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::Address;
use crate::files::{read_pem, read_token};
use crate::rpc::control::control_client::ControlClient;
use crate::rpc::control::{Backend, GetStateRequest, Setting, State, SwapBackendRequest};
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::cuzk::proving_engine_client::ProvingEngineClient;
use crate::rpc::cuzk::{AwaitProofResponse, ProveRequest};

/// The files with which a client and a daemon authenticate each other.
pub struct Credentials {
    /// The authority that must have signed the daemon's certificate. With it, TCP uses TLS.
    pub tls_ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub tls_identity: Option<(PathBuf, PathBuf)>,
    /// The file that holds the daemon's bearer token.
    pub token_file: Option<PathBuf>,
}

/// A connection to a daemon.
pub struct Client(InterceptedService<Channel, Bearer>);

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        self.0.clone().map(|value| request.metadata_mut().insert("authorization", value));
        Ok(request)
    }
}

impl Client {
    /// Fails at once if no daemon answers.
    pub async fn connect(address: &Address, credentials: Credentials) -> Result<Self> {
        let token = credentials.token_file.as_deref().map(read_token).transpose()?;
        let bearer = Bearer(token.map(|token| format!("Bearer {token}").parse()).transpose()?);
        let endpoint = match (address, &credentials.tls_ca) {
            (Address::Tcp(address), Some(authority)) => {
                let mut tls = ClientTlsConfig::new()
                    .ca_certificate(Certificate::from_pem(read_pem(authority)?));
                if let Some((certificate, key)) = &credentials.tls_identity {
                    tls = tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
                }
                Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?
            }
            (Address::Tcp(address), None) => Endpoint::from_shared(format!("http://{address}"))?,
            (unix, _) => Endpoint::from_shared(unix.to_string())?,
        };
        let channel =
            endpoint.connect_timeout(Duration::from_secs(10)).connect().await.map_err(|error| {
                let error = anyhow::Error::from(error);
                let cause = error.root_cause();
                anyhow!(
                    "cannot reach a daemon at {address}: {cause}; start `proofbay serve`, or check --addr"
                )
            })?;
        Ok(Self(InterceptedService::new(channel, bearer)))
    }

    /// The daemon's state now.
    pub async fn state(&self) -> Result<State> {
        let state = ControlClient::new(self.0.clone()).get_state(GetStateRequest {}).await;
        Ok(state.map_err(status_to_error)?.into_inner())
    }

    /// Has the daemon change its backend, and returns the one that then serves.
    pub async fn swap_backend(
        &self,
        backend: String,
        options: Vec<(String, String)>,
    ) -> Result<Backend> {
        let options = options.into_iter().map(|(name, value)| Setting { name, value }).collect();
        let request = SwapBackendRequest { backend, options };
        let serving = ControlClient::new(self.0.clone()).swap_backend(request).await;
        Ok(serving.map_err(status_to_error)?.into_inner())
    }

    /// The result of a job that has completed. Dropping the future cancels the job.
    pub async fn prove(&self, request: Request) -> Result<AwaitProofResponse> {
        let request = ProveRequest { submit: Some(request.into()) };
        let reply = ProvingEngineClient::new(self.0.clone()).prove(request).await;
        let result = reply.map_err(status_to_error)?.into_inner().result.unwrap_or_default();
        let error = result.error_message.replace(char::is_control, " ");
        ensure!(result.status() == Status::Completed, error);
        Ok(result)
    }
}

/// Turns a gRPC status into an error message for the user.
fn status_to_error(status: tonic::Status) -> anyhow::Error {
    let message = status.message().replace(char::is_control, " ");
    match std::error::Error::source(&status) {
        // tonic first complains that the proxy's error page is no gRPC message.
        None if message.contains("status: 503") => {
            anyhow!("the proxy has no daemon that can work (503)")
        }
        None => anyhow!("{message} ({:?})", status.code()),
        Some(_) => anyhow!(
            "the connection failed: {}; the daemon may have stopped, or may need --tls-ca and a client certificate",
            anyhow::Error::from(status).root_cause()
        ),
    }
}
