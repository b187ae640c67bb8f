//! Passing a call on to the next daemon.
//!
//! A call cannot move to another connection, and gRPC clients do not resend a large request by themselves. So
//! a daemon that can no longer prove a call sends the request to its successor as a client, and returns the
//! successor's answer.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use proofbay_client::Address;
use proofbay_client::proto::STOPPED_MESSAGE;
use proofbay_client::proto::circuits::circuits_client::CircuitsClient;
use proofbay_client::proto::circuits::{CircuitProof, CircuitRequest};
use proofbay_client::proto::cuzk::proving_engine_client::ProvingEngineClient;
use proofbay_client::proto::cuzk::{
    AwaitProofResponse, ProveRequest, SubmitProofRequest, SubmitProofResponse,
};
use tokio::time::{Instant, sleep};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Result, Status};

use super::private::{self, Purpose, is_own_user_or_root};

/// How long a call waits for the next daemon to appear. This equals `TimeoutStartSec` in the shipped systemd
/// unit.
const PATIENCE: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Finds the next daemon by this one's gRPC addresses.
pub(crate) struct Relay(pub(crate) Vec<Address>);

impl Relay {
    pub(crate) async fn prove(
        &self,
        request: impl Fn() -> SubmitProofRequest,
    ) -> Result<AwaitProofResponse> {
        let request = &request;
        self.call(|channel| async move {
            let response = ProvingEngineClient::new(channel)
                .prove(ProveRequest { submit: Some(request()) })
                .await?;
            match response.into_inner().result.unwrap_or_default() {
                result if result.error_message.starts_with(STOPPED_MESSAGE) => Err(stopped()),
                result => Ok(result),
            }
        })
        .await
    }

    pub(crate) async fn submit(
        &self,
        request: impl Fn() -> SubmitProofRequest,
    ) -> Result<SubmitProofResponse> {
        let request = &request;
        self.call(|channel| async move {
            ProvingEngineClient::new(channel)
                .submit_proof(request())
                .await
                .map(Response::into_inner)
        })
        .await
    }

    pub(crate) async fn prove_circuit(&self, request: &CircuitRequest) -> Result<CircuitProof> {
        self.call(|channel| async move {
            let mut client = CircuitsClient::new(channel).max_decoding_message_size(usize::MAX);
            client.prove(request.clone()).await.map(Response::into_inner)
        })
        .await
    }

    /// Makes a call to the next daemon. If that daemon dies or stops before it answers, the call is repeated
    /// with the daemon after it.
    async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(channel) = self.connect().await {
                match call(channel).await {
                    Err(status) if is_lost(&status) => deadline = Instant::now() + PATIENCE,
                    answer => return answer,
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
        Err(stopped())
    }

    async fn connect(&self) -> Option<Channel> {
        for address in &self.0 {
            let Some(stream) = private::connect(address, Purpose::Calls).await else { continue };
            let peer = stream.peer_cred().ok()?;
            // For a moment after a take-over, this daemon still listens on the name itself, and must not pass
            // the call to itself.
            if is_own_user_or_root(peer.uid()) && peer.pid() != Some(std::process::id() as i32) {
                let mut stream = Some(TokioIo::new(stream));
                let connector = tower::service_fn(move |_| {
                    std::future::ready(stream.take().ok_or("the connection has been lost"))
                });
                let endpoint = Endpoint::from_static("http://localhost");
                return endpoint.connect_with_connector(connector).await.ok();
            }
        }
        None
    }
}

pub(crate) fn stopped() -> Status {
    Status::unavailable(
        "the daemon has stopped, and no other has taken its place; send the job again",
    )
}

fn is_lost(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}
