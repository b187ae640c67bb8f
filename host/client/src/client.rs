//! A client for a daemon.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tonic::Code;
use tonic::body::Body;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;

use crate::Address;
use crate::backoff::Backoff;
use crate::circuit_body::circuit_body;
use crate::files::{read_pem, read_token};
use crate::proto::STOPPED_MESSAGE;
use crate::proto::circuits::circuits_client::CircuitsClient;
use crate::proto::circuits::{CircuitProof, CircuitRequest};
use crate::proto::control::control_client::ControlClient;
use crate::proto::control::*;
use crate::proto::cuzk::await_proof_response::Status;
use crate::proto::cuzk::proving_engine_client::ProvingEngineClient;
use crate::proto::cuzk::{
    AwaitProofResponse, CancelProofRequest, ProveRequest, SubmitProofRequest,
};

/// The longest pause between two tries of `prove_within`.
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// The time limit for connecting. The TLS handshake gets the same time again.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The time limits of calls. `QUESTION_LIMIT` is for calls that the daemon answers at once. `SLOW_CALL_LIMIT`
/// is for slow calls, such as a change of backend, which can involve reading a key and making a proof with
/// it. Only the wait for a proof has no limit.
const QUESTION_LIMIT: Duration = Duration::from_secs(30);
const SLOW_CALL_LIMIT: Duration = Duration::from_secs(900);

/// The files with which a client and a daemon authenticate each other.
#[derive(Default)]
pub struct Credentials {
    /// The certificate authority that must have signed the daemon's certificate. If this is set, TCP
    /// connections use TLS.
    pub tls_ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub tls_identity: Option<(PathBuf, PathBuf)>,
    /// The file that holds the daemon's bearer token.
    pub token_file: Option<PathBuf>,
}

/// A connection to a daemon.
pub struct Client {
    channel: InterceptedService<Channel, Bearer>,
    /// If set, this replaces the usual time limit of every call except a request for a proof.
    limit: Option<Duration>,
}

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        self.0.clone().map(|value| request.metadata_mut().insert("authorization", value));
        Ok(request)
    }
}

impl Client {
    /// Connects now, and fails without retrying if no daemon answers.
    pub async fn connect(address: &Address, credentials: Credentials) -> Result<Self> {
        let (endpoint, bearer) = Self::endpoint(address, credentials)?;
        let channel = endpoint.connect().await.map_err(|error| {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause();
            let remedy = match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(io::ErrorKind::PermissionDenied) => {
                    "this user may not open the socket, so join its group, or set the daemon's daemon.socket_group and daemon.socket_mode"
                }
                _ => "start `proofbay serve`, or check --addr",
            };
            anyhow!("cannot reach a daemon at {address}: {cause}; {remedy}")
        })?;
        Ok(Self { channel: InterceptedService::new(channel, bearer), limit: None })
    }

    /// Connects at the first call, and again whenever the connection has been lost.
    pub fn connect_lazily(address: &Address, credentials: Credentials) -> Result<Self> {
        let (endpoint, bearer) = Self::endpoint(address, credentials)?;
        // A call is silent until its proof is ready, so only a ping can detect that the daemon's machine
        // has died.
        let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(60));
        Ok(Self { channel: InterceptedService::new(endpoint.connect_lazy(), bearer), limit: None })
    }

    /// Sets the time limit of every call except a request for a proof. `None` restores the usual limits.
    pub fn with_limit(self, limit: Option<Duration>) -> Self {
        Self { limit, ..self }
    }

    fn endpoint(address: &Address, credentials: Credentials) -> Result<(Endpoint, Bearer)> {
        let token = credentials.token_file.as_deref().map(read_token).transpose()?;
        let bearer = Bearer(token.map(|token| format!("Bearer {token}").parse()).transpose()?);
        let endpoint = match (address, &credentials.tls_ca) {
            (Address::Tcp(address), Some(authority)) => {
                let mut tls = ClientTlsConfig::new()
                    .timeout(CONNECT_LIMIT)
                    .ca_certificate(Certificate::from_pem(read_pem(authority)?));
                if let Some((certificate, key)) = &credentials.tls_identity {
                    tls = tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
                }
                Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?
            }
            (Address::Tcp(address), None) => Endpoint::from_shared(format!("http://{address}"))?,
            (unix, _) => Endpoint::from_shared(unix.to_string())?,
        };
        Ok((endpoint.connect_timeout(CONNECT_LIMIT), bearer))
    }

    /// The daemon's state now.
    pub async fn state(&self) -> Result<State> {
        self.call(QUESTION_LIMIT, async || self.control().get_state(GetStateRequest {}).await).await
    }

    /// With `true`, makes the daemon hold back new jobs other than PoSts. With `false`, ends that hold.
    pub async fn set_draining(&self, is_draining: bool) -> Result<State> {
        match is_draining {
            true => {
                self.call(QUESTION_LIMIT, async || self.control().drain(DrainRequest {}).await)
                    .await
            }
            false => {
                self.call(QUESTION_LIMIT, async || self.control().resume(ResumeRequest {}).await)
                    .await
            }
        }
    }

    /// Makes the daemon change its backend, and returns the backend that is serving afterwards.
    pub async fn swap_backend(&self, request: SwapBackendRequest) -> Result<Backend> {
        self.call(SLOW_CALL_LIMIT, async || self.control().swap_backend(request.clone()).await)
            .await
    }

    /// Makes the daemon go back to its last good backend, and returns that backend.
    pub async fn roll_back_backend(&self) -> Result<Backend> {
        self.call(SLOW_CALL_LIMIT, async || {
            self.control().roll_back_backend(RollBackBackendRequest {}).await
        })
        .await
    }

    /// Makes the daemon read its config again. This fails if the daemon keeps the old config.
    pub async fn reload(&self) -> Result<Reloaded> {
        self.call(SLOW_CALL_LIMIT, async || self.control().reload(ReloadRequest {}).await).await
    }

    /// The latest jobs, newest first.
    pub async fn jobs(&self, request: ListJobsRequest) -> Result<JobList> {
        self.call(QUESTION_LIMIT, async || self.control().list_jobs(request).await).await
    }

    /// One job, with its attempts and phases.
    pub async fn job(&self, id: &str) -> Result<Job> {
        self.call(QUESTION_LIMIT, async || self.control().get_job(JobRef { id: id.into() }).await)
            .await
    }

    /// The request of a failed job, as the contents of a request file.
    pub async fn request_file(&self, id: &str) -> Result<Vec<u8>> {
        Ok(self
            .call(SLOW_CALL_LIMIT, async || {
                self.control().get_request_file(JobRef { id: id.into() }).await
            })
            .await?
            .contents)
    }

    /// Cancels a job, unless it has already ended.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        let request = || CancelProofRequest { job_id: id.into() };
        self.call(QUESTION_LIMIT, async || self.proving().cancel_proof(request()).await)
            .await
            .map(drop)
    }

    /// Submits a job and waits for its result. This fails unless the job completes. Dropping the future
    /// cancels the job.
    pub async fn prove(&self, request: &SubmitProofRequest) -> Result<AwaitProofResponse> {
        self.prove_within(request, Duration::ZERO).await
    }

    /// Like [`Self::prove`], but sends the job again while the daemon is unreachable or temporarily refuses
    /// it. The retries stop when `patience` has passed since the first failure.
    pub async fn prove_within(
        &self,
        request: &SubmitProofRequest,
        patience: Duration,
    ) -> Result<AwaitProofResponse> {
        let mut backoff = None;
        let result = loop {
            let send = || async {
                self.proving().prove(ProveRequest { submit: Some(request.clone()) }).await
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
            let is_first = backoff.is_none();
            let backoff = backoff.get_or_insert_with(|| Backoff::new(MAX_PAUSE));
            let is_transient = matches!(status.code(), Code::Unavailable | Code::ResourceExhausted)
                || std::error::Error::source(&status).is_some();
            if !is_transient || backoff.waited() >= patience {
                return Err(status_to_error(status));
            } else if is_first {
                tracing::warn!(
                    request.request_id,
                    "waiting for the daemon: {}",
                    status_to_error(status)
                );
            }
            backoff.pause().await;
        };
        let error = result.error_message.replace(char::is_control, " ");
        ensure!(result.status() == Status::Completed, error);
        Ok(result)
    }

    /// The proof for a circom circuit. Dropping the future cancels the job.
    pub async fn prove_circuit(&self, request: &CircuitRequest) -> Result<CircuitProof> {
        // tonic encodes an empty request, and the real one takes its place.
        let fill = |call: hyper::Request<Body>| call.map(|_| circuit_body(request));
        let send = || async {
            let client = CircuitsClient::new(self.channel.clone().map_request(fill));
            client.max_decoding_message_size(usize::MAX).prove(CircuitRequest::default()).await
        };
        resending(send).await.map_err(status_to_error)
    }

    /// With an `AsyncFn` bound, the compiler could not show that the future is `Send`.
    async fn call<T, F>(&self, usual_limit: Duration, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let limit = self.limit.unwrap_or(usual_limit);
        let answer = tokio::time::timeout(limit, resending(call)).await.map_err(|_| {
            anyhow!("the daemon has not answered within {limit:?}, and may yet do what was asked; look at its log, or raise --timeout")
        })?;
        answer.map_err(status_to_error)
    }

    fn control(&self) -> ControlClient<InterceptedService<Channel, Bearer>> {
        ControlClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn proving(&self) -> ProvingEngineClient<InterceptedService<Channel, Bearer>> {
        ProvingEngineClient::new(self.channel.clone())
    }
}

/// Makes a call, and retries it if the connection was closing and the daemon never took the call. gRPC's Go
/// and C++ clients do this by themselves.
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
        // Search the whole message: tonic begins it by complaining that the proxy's error page is not a
        // gRPC message.
        None if message.contains("status: 503") => {
            anyhow!("the proxy has no daemon that can work (503)")
        }
        None if message.contains("status: 403") => {
            anyhow!("the proxy does not pass this call (403); give the daemon's own address")
        }
        None if message.contains("HTTP status code 404") => {
            anyhow!(
                "that address does not speak gRPC; give the daemon's daemon.listen, not its status_listen"
            )
        }
        None => anyhow!("{message} ({:?})", status.code()),
        Some(_) => anyhow!(
            "the connection failed: {}; check that a daemon runs at --addr, and over TCP whether it needs --tls-ca and a client certificate",
            anyhow::Error::from(status).root_cause()
        ),
    }
}
