//! A client for a daemon.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use proofbay_filecoin::Request;
use tonic::Code;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::Address;
use crate::files::{read_pem, read_token};
use crate::rpc::STOPPED_MESSAGE;
use crate::rpc::control::control_client::ControlClient;
use crate::rpc::control::*;
use crate::rpc::cuzk::await_proof_response::Status;
use crate::rpc::cuzk::proving_engine_client::ProvingEngineClient;
use crate::rpc::cuzk::{AwaitProofResponse, CancelProofRequest, ProveRequest};

/// Each pause of a patient call is a quarter of its wait so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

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
        let (endpoint, bearer) = Self::endpoint(address, credentials)?;
        let channel = endpoint.connect().await.map_err(|error| {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause();
            anyhow!("cannot reach a daemon at {address}: {cause}; start `proofbay serve`, or check --addr")
        })?;
        Ok(Self(InterceptedService::new(channel, bearer)))
    }

    /// Connects at the first call, and again whenever the connection has been lost.
    pub fn connect_lazily(address: &Address, credentials: Credentials) -> Result<Self> {
        let (endpoint, bearer) = Self::endpoint(address, credentials)?;
        // A call is silent until its proof is ready, so only a ping finds a machine that has died.
        let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(60));
        Ok(Self(InterceptedService::new(endpoint.connect_lazy(), bearer)))
    }

    fn endpoint(address: &Address, credentials: Credentials) -> Result<(Endpoint, Bearer)> {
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
        Ok((endpoint.connect_timeout(Duration::from_secs(10)), bearer))
    }

    /// The daemon's state now.
    pub async fn state(&self) -> Result<State> {
        call(async || self.control().get_state(GetStateRequest {}).await).await
    }

    /// Has the daemon take only PoSts or, with `false`, everything again.
    pub async fn set_draining(&self, is_draining: bool) -> Result<State> {
        match is_draining {
            true => call(async || self.control().drain(DrainRequest {}).await).await,
            false => call(async || self.control().resume(ResumeRequest {}).await).await,
        }
    }

    /// Has the daemon change its backend, and returns the one that then serves.
    pub async fn swap_backend(&self, request: SwapBackendRequest) -> Result<Backend> {
        call(async || self.control().swap_backend(request.clone()).await).await
    }

    /// Has the daemon return to its last good backend, and returns that.
    pub async fn roll_back_backend(&self) -> Result<Backend> {
        call(async || self.control().roll_back_backend(RollBackBackendRequest {}).await).await
    }

    /// The latest jobs, newest first.
    pub async fn jobs(&self, request: ListJobsRequest) -> Result<JobList> {
        call(async || self.control().list_jobs(request).await).await
    }

    /// One job, with its attempts and phases.
    pub async fn job(&self, id: &str) -> Result<Job> {
        call(async || self.control().get_job(JobRef { id: id.into() }).await).await
    }

    /// The file of a failed job's request.
    pub async fn request_file(&self, id: &str) -> Result<Vec<u8>> {
        Ok(call(async || self.control().get_request_file(JobRef { id: id.into() }).await)
            .await?
            .contents)
    }

    /// Ends a job, unless it has ended.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        let request = || CancelProofRequest { job_id: id.into() };
        call(async || self.proving().cancel_proof(request()).await).await.map(drop)
    }

    /// The result of a job that has completed. Dropping the future cancels the job.
    pub async fn prove(&self, request: &Request) -> Result<AwaitProofResponse> {
        self.prove_within(request, Duration::ZERO).await
    }

    /// As [`Self::prove`]. While the daemon is away, draining or full, the job is sent again, for up to
    /// `patience` from the first refusal.
    pub async fn prove_within(
        &self,
        request: &Request,
        patience: Duration,
    ) -> Result<AwaitProofResponse> {
        let mut first_refusal = None;
        let result = loop {
            let send = || async {
                self.proving().prove(ProveRequest { submit: Some(request.clone().into()) }).await
            };
            let status = match resending(send).await {
                Ok(response) => match response.result.unwrap_or_default() {
                    result if result.error_message.starts_with(STOPPED_MESSAGE) => {
                        tonic::Status::unavailable(STOPPED_MESSAGE)
                    }
                    result => break result,
                },
                Err(status) => status,
            };
            let is_first = first_refusal.is_none();
            let waited = first_refusal.get_or_insert_with(Instant::now).elapsed();
            let may_pass = matches!(status.code(), Code::Unavailable | Code::ResourceExhausted)
                || std::error::Error::source(&status).is_some();
            if !may_pass || waited >= patience {
                return Err(status_to_error(status));
            } else if is_first {
                tracing::warn!(
                    request.request_id,
                    "waiting for the daemon: {}",
                    status_to_error(status)
                );
            }
            tokio::time::sleep((waited / 4).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        };
        let error = result.error_message.replace(char::is_control, " ");
        ensure!(result.status() == Status::Completed, error);
        Ok(result)
    }

    fn control(&self) -> ControlClient<InterceptedService<Channel, Bearer>> {
        ControlClient::new(self.0.clone()).max_decoding_message_size(usize::MAX)
    }

    fn proving(&self) -> ProvingEngineClient<InterceptedService<Channel, Bearer>> {
        ProvingEngineClient::new(self.0.clone())
    }
}

async fn call<T>(call: impl AsyncFn() -> tonic::Result<tonic::Response<T>>) -> Result<T> {
    resending(|| call()).await.map_err(status_to_error)
}

/// Makes a call, and makes it again if a closing connection kept it from the daemon. gRPC's Go and
/// C++ clients do that by themselves.
async fn resending<T, F>(call: impl Fn() -> F) -> tonic::Result<T>
where
    F: Future<Output = tonic::Result<tonic::Response<T>>>,
{
    let mut retries = 3;
    loop {
        match call().await {
            Err(status) if retries > 0 && was_never_taken(&status) => retries -= 1,
            outcome => return outcome.map(tonic::Response::into_inner),
        }
    }
}

fn was_never_taken(status: &tonic::Status) -> bool {
    let mut causes =
        std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.any(|cause| {
        let is_unsent = |error: &hyper::Error| error.is_canceled() || error.is_closed();
        let is_refused = |error: &h2::Error| {
            error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)
                || error.reason() == Some(h2::Reason::REFUSED_STREAM)
        };
        cause.downcast_ref().is_some_and(is_unsent) || cause.downcast_ref().is_some_and(is_refused)
    })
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
